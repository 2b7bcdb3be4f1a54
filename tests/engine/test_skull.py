"""What the tracker learns of a person, and that none of it hides movement."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import DEMO, demo_frame, shared_data

from depthmark import Tracker
from depthmark.engine.core.camera_model import CameraModel
from depthmark.engine.core.types import CameraImage
from depthmark.engine.postprocess import surface_icp
from depthmark.engine.postprocess.skull import SkullTracker
from depthmark.engine.postprocess.smoothing import smooth
from depthmark.engine.tracking.fusion import fuse
from depthmark.geometry import rigid_transform, rotation_from_angles
from depthmark.models.spec import MOVEMENT_FILE
from depthmark.synthetic.head_model import load_head_model
from depthmark.training.movement import movement_table

NO_OFFSETS = np.zeros((68, 3))
ASIDE = rigid_transform(rotation_from_angles(7, -3, 4), np.array([-59.0, 0, 0]))


@pytest.fixture(scope="module")
def measured():
    """The demo's first measurement by depth, and its depth frame."""
    given = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SkullTracker, "apply", lambda _, *both: given.extend(both) or both[0])
        Tracker("depth").process(demo_frame())
    return given


@pytest.fixture
def skull(measured):
    learned = SkullTracker()
    for _ in range(40):
        learned.apply(*measured)
    return learned


def lowered(face, points, down_mm):
    points_mm = face.points_mm.copy()
    points_mm[points] += down_mm * face.pose[:3, 1]
    return face._replace(points_mm=points_mm)


def down_mm(before, after):
    return (after.points_mm - before.points_mm) @ before.pose[:3, 1]


def fused_with(face, seen, to_image=None, is_infrared=False):
    camera = CameraModel(np.eye(3), from_depth=np.eye(4) if to_image is None else to_image)
    image = CameraImage(np.zeros((1, 1) if is_infrared else (1, 1, 3)), camera)
    seen = seen._replace(sigma_mm=np.ones(68, np.float32)).moved(camera.from_depth)
    return fuse(face, seen.moved(np.eye(4), 1.2), image, NO_OFFSETS)  # An image knows no scale.


@pytest.mark.parametrize("to_image", [None, ASIDE])
@pytest.mark.parametrize(("points", "moved_mm"), [(np.r_[17:22], -7), ([43, 44], 7)])
def test_a_brow_or_lid_that_only_the_image_sees_passes_alone(measured, points, moved_mm, to_image):
    face = measured[0]
    passed_mm = down_mm(face, fused_with(face, lowered(face, points, moved_mm), to_image))
    assert passed_mm[points] == pytest.approx(moved_mm, rel=0.06)
    assert abs(np.delete(passed_mm, points)).max() < 0.15


def test_infrared_shifts_the_whole_face_and_a_second_camera_does_not(measured):
    face = measured[0]
    seen = lowered(face, np.r_[:68], 3)
    assert down_mm(face, fused_with(face, seen, is_infrared=True)) == pytest.approx(3, abs=0.15)
    assert down_mm(face, fused_with(face, seen)) == pytest.approx(0, abs=0.15)


@pytest.mark.parametrize("to_image", [None, ASIDE])
def test_an_iris_is_put_at_the_depth_of_its_eye(measured, to_image):
    face = measured[0]
    iris_mm = np.array([face.points_mm[36:42].mean(axis=0), [np.nan] * 3])
    gaze = np.array([[0.6, 0, -0.8], [np.nan] * 3])
    fused = fused_with(face, face._replace(iris_mm=iris_mm, gaze_by_eye=gaze), to_image)
    assert fused.iris_mm == pytest.approx(iris_mm, abs=0.01, nan_ok=True)
    assert fused.gaze_by_eye == pytest.approx(gaze, nan_ok=True)
    reopened = fused._replace(iris_mm=iris_mm[[0, 0]], gaze_by_eye=gaze[[0, 0]])
    assert np.isfinite(smooth(fused, reopened, 1 / 30).eyes).all()


def test_an_eye_that_the_image_does_not_show_is_not_measured(measured):
    face = measured[0]
    fused = fused_with(face, face._replace(visible=np.arange(68) != 43))
    assert (face.lids_measured, fused.lids_measured) == ((False, False), (True, False))
    assert not fused.visible[43]
    assert fused.total_sigma_mm[43] == face.total_sigma_mm[43] > 1.5 * fused.total_sigma_mm[38]


def test_depth_alone_does_not_pass_off_lids_and_brows_as_measured():
    frame = demo_frame(color=DEMO["color"][0])
    (by_depth,), (fused,) = (Tracker(mode).process(frame).faces for mode in ("depth", "fused"))
    names = {"left_eye_opening", "right_eye_opening", "eyeBlinkLeft", "eyeBlinkRight"}
    assert names <= {*fused.distances_mm, *fused.blendshapes}
    assert not names & {*by_depth.distances_mm, *by_depth.blendshapes}
    assert 2.5 * by_depth.sigma_mm[[19, 24, 37, 38, 43, 44]].min() > 7.5, "a full raise or blink"


def test_a_first_frame_is_left_as_it_was_measured(measured):
    first = SkullTracker().apply(*measured)
    assert first.points_mm == pytest.approx(measured[0].points_mm, abs=1e-3)
    assert first.pose == pytest.approx(measured[0].pose, abs=1e-3)


@pytest.mark.parametrize("angles_deg", np.eye(3) * 1.5)
def test_a_slide_that_the_surface_does_not_share_is_taken_away(measured, skull, angles_deg):
    face, depth = measured
    slip = rigid_transform(rotation_from_angles(*angles_deg), [0.7, -0.7, 0.5])
    slid = face.moved(face.pose @ slip @ np.linalg.inv(face.pose))
    steadied = skull.apply(slid, depth)
    for field, part in (("points_mm", np.s_[17:48]), ("pose", np.s_[:3, :3])):
        true, before, after = (getattr(each, field)[part] for each in (face, slid, steadied))
        assert np.linalg.norm(after - true) < 0.7 * np.linalg.norm(before - true)


@pytest.mark.parametrize(
    ("points", "moved_mm"),
    [([54, 64], 1), ([48, 60], 8), ([30], 10), ([43, 44], 7), (np.r_[17:22], -2)],
)
def test_a_held_movement_passes_whole_with_no_drift_or_after_image(
    measured, skull, points, moved_mm
):
    face, depth = measured
    take = [face] + [lowered(face, points, moved_mm)] * 200 + [face] * 3
    reported = [skull.apply(face, depth)]
    for each in take:
        reported.append(smooth(reported[-1], skull.apply(each, depth), 1 / 30))
        assert not skull.is_new_person
    passed_mm = np.array([down_mm(reported[1], each) for each in reported[4:]])
    assert passed_mm[:-3, points] == pytest.approx(moved_mm, abs=0.2)
    assert abs(np.delete(passed_mm, points, axis=1)).max() < 0.1
    assert abs(passed_mm[-1]).max() < 0.1


def test_a_person_who_replaces_another_is_measured_as_if_alone():
    first = demo_frame(color=DEMO["color"][0])
    # The same depth through other intrinsics is a person with a face 10% wider.
    second = replace(first, K=first.K * [[1 / 1.1, 1, 1], [1, 1, 1], [1, 1, 1]])
    after, alone = Tracker(), Tracker()
    for _ in range(20):
        after.process(first)
    for _ in range(20):
        (face,), (expected,) = (tracker.process(second).faces for tracker in (after, alone))
    assert np.linalg.norm(face.points_mm - expected.points_mm, axis=1).mean() < 0.4
    assert face.distances_mm["outer_eye_corners"] == pytest.approx(
        expected.distances_mm["outer_eye_corners"], abs=0.5
    )


def test_a_hand_that_was_there_at_first_is_forgotten():
    x_mm, y_mm = np.mgrid[-40:40:2.0, -40:20:2.0].reshape(2, -1)
    surface, movement = np.zeros((surface_icp.ROWS, surface_icp.COLUMNS, 2)), np.load(MOVEMENT_FILE)
    for z_mm, frames in ((-45, 3), (-15, 20)):
        for _ in range(frames):
            readings_mm = np.c_[x_mm, y_mm, 0 * x_mm + z_mm]
            surface_icp.learn(surface, readings_mm, np.eye(4), 1.0, np.zeros(6), movement, 1.0)
    assert surface[10:14, 18:30, 0] == pytest.approx(90, abs=0.5)


def test_the_shipped_movement_table_is_the_head_model_s():
    table = movement_table(load_head_model(shared_data("ict-facekit")))
    assert np.allclose(np.load(MOVEMENT_FILE), table, atol=0.05)
