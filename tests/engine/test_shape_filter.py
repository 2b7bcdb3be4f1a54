"""What the tracker learns of a followed person."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import DEMO, demo_frame

from depthmark import Tracker
from depthmark.engine.postprocess import surface_icp
from depthmark.engine.postprocess.shape_filter import ShapeFilter
from depthmark.geometry import rigid_transform, rotation_from_angles


@pytest.fixture
def learned(monkeypatch):
    """The demo's first measurement, its depth, and a likeness that has long seen both."""
    given = []
    with monkeypatch.context() as patch:
        patch.setattr(ShapeFilter, "apply", lambda _, *both: given.extend(both) or both[0])
        Tracker("depth").process(demo_frame())
    shape_filter = ShapeFilter(given[0].next_view.head_scale)
    for _ in range(100):
        shape_filter.apply(*given)
    return *given, shape_filter


def test_a_first_frame_is_left_as_it_was_measured(learned):
    face, depth, _ = learned
    first = ShapeFilter(1.0).apply(face, depth)
    assert first.points_mm == pytest.approx(face.points_mm, abs=1e-3)
    assert first.pose == pytest.approx(face.pose, abs=1e-3)


@pytest.mark.parametrize("angles_deg", np.eye(3) * 1.5)
def test_a_slide_that_the_surface_does_not_share_is_taken_away(learned, angles_deg):
    face, depth, shape_filter = learned
    slip = rigid_transform(rotation_from_angles(*angles_deg), [0.7, -0.7, 0.5])
    slid = face.moved(face.pose @ slip @ np.linalg.inv(face.pose))
    steadied = shape_filter.apply(slid, depth)
    for field, part in (("points_mm", np.s_[17:]), ("pose", np.s_[:3, :3])):
        true, before, after = (getattr(each, field)[part] for each in (face, slid, steadied))
        assert np.linalg.norm(after - true) < 0.8 * np.linalg.norm(before - true)


@pytest.mark.parametrize(
    ("points", "down_mm"), [([54, 64], 2), ([48, 60], 8), ([30], 10), ([43, 44], 7)]
)
def test_a_droop_a_wink_and_any_large_movement_pass(learned, points, down_mm):
    face, depth, shape_filter = learned
    moved_mm = face.points_mm.copy()
    moved_mm[points] += down_mm * face.pose[:3, 1]
    steadied = shape_filter.apply(face._replace(points_mm=moved_mm), depth)
    passed_mm = (steadied.points_mm - face.points_mm)[points] @ face.pose[:3, 1]
    assert passed_mm == pytest.approx(down_mm, rel=0.15)


def test_a_hand_that_was_there_at_first_is_forgotten():
    x_mm, y_mm = np.mgrid[-40:40:2.0, -40:20:2.0].reshape(2, -1)
    learned = surface_icp.new_surface_model()
    for z_mm, frames in ((-45, 3), (-15, 20)):
        for _ in range(frames):
            surface_icp.learn(learned, np.c_[x_mm, y_mm, 0 * x_mm + z_mm], np.zeros(6))
    assert learned[12:22, 18:30, 0] == pytest.approx(90, abs=0.5)


def test_what_colour_mended_holds_in_the_dark():
    lit, tracker = demo_frame(color=DEMO["color"][0]), Tracker(smooth=False)
    fused = [tracker.process(lit).faces[0] for _ in range(5)][-1]
    (dark,) = tracker.process(replace(lit, color=0 * lit.color)).faces
    unlit = [tracker.process(demo_frame(source="unlit")).faces[0] for _ in range(6)][-1]
    assert (fused.route, dark.route) == ("fused", "depth")
    kept_mm, lost_mm = (np.linalg.norm(f.points_mm - fused.points_mm) for f in (dark, unlit))
    assert kept_mm < 0.7 * lost_mm
