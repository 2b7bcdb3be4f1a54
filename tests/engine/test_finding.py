import json
from dataclasses import replace
from itertools import count, islice

import cv2
import numpy as np
import pytest
from helpers import DEMO, shared_data

from depthmark import Frame, Tracker
from depthmark.benchmarks.accuracy.run import evaluate
from depthmark.capture.sources import open_source
from depthmark.engine.backends.select import ONNX
from depthmark.engine.core.batching import run
from depthmark.engine.core.types import SensorData
from depthmark.engine.depth.route import DepthRoute
from depthmark.engine.preprocess import Preprocessor
from depthmark.engine.tracking import estimator
from depthmark.engine.tracking.estimator import FaceEstimator
from depthmark.engine.tracking.quality import SCORE_FILE, is_convincing
from depthmark.engine.tracking.tracks import TrackManager
from depthmark.geometry import project
from depthmark.models.weight_files import route_folders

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


def measured(mode):
    """The demo's first face as one route has it, and its whole frame as the engine has that."""
    tracks = TrackManager(FaceEstimator(route_folders(None, mode), ONNX.load), 1)
    run(tracks.update(Preprocessor(mode).prepare(frame()).sensors, 0.03))
    return tracks.assign_ids(count())[0].latest, Preprocessor("auto").prepare(frame()).sensors


@pytest.mark.parametrize("mode", ["depth", "color"])
def test_a_doubtful_face_starts_no_track_if_the_other_sensor_could_have_confirmed_it(mode):
    clear, both = measured(mode)
    doubtful = clear._replace(sigma_mm=np.full_like(clear.sigma_mm, 6))
    (image,), depth = both.images, both.depth
    other_is_blind = {
        "depth": SensorData(depth, [image._replace(pixels=image.pixels // 20)]),
        "color": SensorData(depth._replace(readings=depth.readings * 0), [image]),
    }[mode]
    assert is_convincing(clear, both) and not is_convincing(doubtful, both)
    assert is_convincing(doubtful, other_is_blind)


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


@pytest.mark.parametrize("mode", ["auto", "depth", "color"])
@pytest.mark.parametrize(("axis", "side"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_no_point_beyond_an_edge_of_the_frame_is_visible(mode, axis, side):
    whole_px = project(DEMO["true_points_mm"][0], K)
    corners_px, along_px = np.array([(0, 0), DEPTH.shape[::-1]]), whole_px[:, axis]
    corners_px[side, axis] = along_px.min() + np.ptp(along_px) * abs(side - 0.22)
    (left, top), (right, bottom) = corners_px
    depth, color = (image[top:bottom, left:right].copy() for image in (DEPTH, COLOR))
    cut = replace(frame(depth, color), K=K - np.outer((left, top, 0), (0, 0, 1)))
    (face,) = Tracker(mode).process(cut).faces
    is_outside = ((face.points_px < 0) | (face.points_px > np.array(depth.shape[::-1]) - 1)).any(1)
    assert is_outside.sum() >= 3 and not face.visible[is_outside].any()
    assert face.visible.sum() > 25


def test_a_mouth_that_the_frame_cuts_off_has_no_opening():
    whole = next(islice(open_source(shared_data("clips") / "mannequin.npz"), 45, None))
    (before,) = Tracker().process(whole).faces
    bottom = round(before.points_px[62, 1])
    cut = replace(whole, depth=whole.depth[:bottom].copy(), color=whole.color[:bottom].copy())
    (face,) = Tracker().process(cut).faces
    assert not face.visible[before.points_px[:, 1] >= bottom].any()
    assert "mouth_opening" in before.distances_mm and "mouth_opening" not in face.distances_mm


@pytest.mark.parametrize("mode", ["auto", "depth", "color"])
def test_a_face_that_fills_the_frame_is_found(mode):
    true_px = project(DEMO["true_points_mm"][0], K)
    (left, top), (right, bottom) = true_px.min(0).astype(int), true_px.max(0).astype(int)
    depth, color = (image[top:bottom, left:right].copy() for image in (DEPTH, COLOR))
    filled = replace(frame(depth, color), K=K - np.outer((left, top, 0), (0, 0, 1)))
    (face,) = Tracker(mode).process(filled).faces
    errors_px = np.linalg.norm(face.points_px + (left, top) - true_px, axis=1)
    assert errors_px[17:].mean() < 0.05 * (right - left)


@pytest.mark.parametrize(
    ("color", "faces"), [(STRIPES, 0), (STRIPES // 12, 1)], ids=["lit", "dark"]
)
def test_a_track_of_which_depth_is_unsure_ends_if_a_lit_image_shows_no_face(
    color, faces, monkeypatch
):
    tracker = Tracker()
    assert tracker.process(frame()).faces
    monkeypatch.setattr(DepthRoute, "start_limits", (1, 0))
    monkeypatch.setattr(estimator, "_CLEAR_SIGMA_MM", 0)
    assert len(tracker.process(frame(color=color)).faces) == faces


def half_covered(image, value):
    covered = image.copy()
    covered[round(project(DEMO["true_points_mm"][0, 30], K)[1]) :] = value
    return covered


@pytest.mark.parametrize(
    ("mode", "worse"),
    [
        ("color", {"color": half_covered(COLOR, 150)}),
        ("color", {"color": cv2.GaussianBlur(COLOR, (0, 0), 4)}),
        (
            "color",
            {"color": COLOR // 20 + np.random.default_rng(0).integers(7, size=(*DEPTH.shape, 1))},
        ),
        (
            "color",
            {"color": cv2.resize(cv2.resize(COLOR, None, fx=0.2, fy=0.2), DEPTH.shape[::-1])},
        ),
        ("depth", {"depth": half_covered(DEPTH, 0)}),
    ],
    ids=["covered", "blurred", "dark", "far", "covered depth"],
)
def test_the_score_falls_as_a_face_gets_harder_to_see(mode, worse):
    tracker = Tracker(mode)
    (plain,), (harder,) = (tracker.process(frame(**images)).faces for images in ({}, worse))
    assert plain.score > 0.95 and 1 - harder.score > 2 * (1 - plain.score)


def test_the_score_was_calibrated_for_the_shipped_weights():
    assert json.loads(SCORE_FILE.read_bytes())["weights"] == Tracker().weights_hash, (
        "run python -m depthmark.training.score"
    )


def test_the_score_finds_the_worst_tenth_of_rendered_faces():
    assert evaluate("score", shared_data("ict-facekit"), limit=150)["roc_area"] >= 0.85
