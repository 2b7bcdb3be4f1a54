from types import SimpleNamespace

import numpy as np
import pytest
from helpers import DEMO, shared_data

from depthmark.benchmarks.accuracy.real import hard_faces
from depthmark.benchmarks.accuracy.real.photos import Photo
from depthmark.benchmarks.accuracy.rendered import rooms
from depthmark.benchmarks.accuracy.score import roc_area
from depthmark.geometry import project
from depthmark.names import GROUPS


def tracker_that(find):
    return SimpleNamespace(reset=lambda: None, process=lambda f: SimpleNamespace(faces=find(f)))


@pytest.mark.parametrize(
    ("scores", "area"),
    [([1, 2, 3, 4], 1), ([4, 3, 2, 1], 0), ([1, 1, 1, 1], 0.5), ([1, 3, 2, 4], 0.75)],
)
def test_the_roc_area_of_cases_worked_by_hand(scores, area):
    assert roc_area(np.array(scores), np.array([True, True, False, False])) == area


@pytest.mark.parametrize("seed", range(4))
def test_the_drawn_mask_covers_the_mouth_and_leaves_the_eyes(seed):
    labels_px = project(DEMO["true_points_mm"][0], DEMO["K"])
    photo = Photo(DEMO["color"][0], labels_px)
    is_covered = (hard_faces.wearing_mask(photo, np.random.default_rng(seed)) != photo.color).any(2)
    columns, rows = labels_px.round().astype(int).T
    assert is_covered[rows, columns][GROUPS["mouth"]].all()
    assert not is_covered[rows, columns][GROUPS["eyes"]].any()


def test_rooms_counts_the_frames_with_a_face_in_each_mode():
    def new_tracker(mode="depth"):
        return tracker_that(lambda _: ["one", "another"] * (mode == "depth"))

    figures = rooms.rooms(None, new_tracker, limit=2)
    assert figures == {"frames": 10, "frames_with_a_face": {"default": 0, "depth": 10}}


def test_cut_faces_catches_a_tracker_that_calls_every_point_visible():
    rays = np.c_[np.random.default_rng(0).uniform(-0.1, 0.1, (68, 2)), np.ones(68)]
    tracker = tracker_that(
        lambda frame: [SimpleNamespace(points_px=project(rays, frame.K), visible=np.ones(68, bool))]
    )
    counts = hard_faces.cut_faces(shared_data("clips"), lambda mode: tracker, limit=1)["depth"]
    assert counts["found"] == counts["cuts"] == 12
    assert counts["outside_but_visible"] == counts["outside"] > 12 * 10
