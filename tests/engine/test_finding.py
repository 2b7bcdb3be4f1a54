from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import DEMO, shared_data

from depthmark import Frame, Tracker
from depthmark.capture.sources import open_source

K = DEMO["K"]
DEPTH, COLOR = DEMO["depth"][0], DEMO["color"][0]
STRIPES = np.broadcast_to((np.arange(DEPTH.shape[1]) % 40 * 4 + 50)[:, None], COLOR.shape)


def frame(depth=DEPTH, color=COLOR):
    color = None if color is None else np.ascontiguousarray(color, np.uint8)
    return Frame(depth=depth, depth_scale=0.001, K=K, color=color)


@pytest.mark.parametrize(
    ("color", "faces"),
    [(STRIPES, 0), (np.full_like(COLOR, 128), 0), (STRIPES // 12, 1), (COLOR | 255, 1), (None, 1)],
    ids=["lit", "plain", "dark", "overexposed", "absent"],
)
def test_only_a_well_lit_image_can_rule_out_the_face_that_depth_finds(color, faces):
    assert len(Tracker().process(frame(color=color)).faces) == faces


@pytest.mark.parametrize("mode", ["auto", "color"])
@pytest.mark.parametrize("clip", ["d400-aeroplane.npz", "d435-no-face.npz"])
def test_real_clutter_is_no_face(clip, mode):
    tracker = Tracker(mode)
    for each in open_source(shared_data("clips") / clip):
        assert not tracker.process(each).faces
        tracker.reset()


@pytest.mark.parametrize("mode", ["depth", "color"])
def test_a_face_that_jumps_keeps_its_id_and_leaves_no_track_behind(mode):
    tracker, seen = Tracker(mode, smooth=False), []
    px_per_mm = K[1, 1] / DEMO["true_points_mm"][0, :, 2].mean()
    for rise_mm in (0, 0, 0, None, None, 300, 300):
        rise_px = round((rise_mm or 0) * px_per_mm)
        depth, color = (
            cv2.copyMakeBorder(image, 400 - rise_px, rise_px, 0, 0, cv2.BORDER_CONSTANT)
            * (rise_mm is not None)
            for image in (DEPTH, COLOR)
        )
        tall_K = K + np.outer((0, 1, 0), (0, 0, 250))
        faces = tracker.process(replace(frame(), depth=depth, color=color, K=tall_K)).faces
        seen.append([face.id for face in faces])
    assert seen == [[0], [0], [0], [], [], [0], [0]]
