import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from depthmark import geometry
from depthmark.engine.core.camera_model import to_pixels
from depthmark.engine.core.view import CAMERA_DOWN, look_at, pose_from_axes, to_crop, unproject
from depthmark.engine.depth.crop import fill_crop
from depthmark.models.spec import CROP_PITCH_MM, CROP_PX

angles = st.tuples(st.floats(-179, 179), st.floats(-89, 89), st.floats(-179, 179))


@given(angles)
def test_angles_follow_the_stated_order_and_come_back(angles_deg):
    rotation = geometry.rotation_from_angles(*angles_deg)
    ry, rx, rz = (
        cv2.Rodrigues(np.eye(3)[axis] * np.radians(angle))[0]
        for axis, angle in zip((1, 0, 2), angles_deg, strict=True)
    )
    assert np.allclose(rotation, ry @ rx @ rz)
    assert np.allclose(geometry.angles_from_rotation(rotation), angles_deg, atol=1e-6)
    pose = pose_from_axes(rotation[:, 0] * 0.7, rotation[:, 1] * 1.1, np.ones(3))
    assert np.allclose(pose, geometry.rigid_transform(rotation, np.ones(3)), atol=1e-6)


def test_distortion_matches_opencv():
    points = np.random.default_rng(0).normal((0, 0, 600), 90, (50, 3))
    K, distortion = (
        geometry.square_pinhole(600, 320, 240),
        np.array([0.1, -0.2, 0.003, -0.002, 0.05]),
    )
    expected = cv2.projectPoints(points, np.zeros(3), np.zeros(3), K, distortion)[0][:, 0]
    assert np.allclose(to_pixels(points, np.eye(4), K, distortion), expected)


@given(st.floats(150, 1200), st.floats(300, 1400), st.floats(0.65, 1.2), st.floats(-1, 1))
def test_a_crop_of_a_plane_with_holes_lies_on_that_plane(focal_px, distance_mm, size, lean):
    K = geometry.square_pinhole(focal_px, 300.5, 260)
    centre_mm, normal = np.array([0.1, -0.05, 1]) * distance_mm, np.array([0.3, -0.2, 1])
    rays = np.stack([*np.mgrid[:480, :640][::-1], np.ones((480, 640))], -1) @ np.linalg.inv(K).T
    depth_mm = (normal @ centre_mm / (rays @ normal)).astype(np.float32)
    depth_mm[::40, ::40] = np.nan
    view = look_at(centre_mm, CAMERA_DOWN + (lean, 0, 0), size)
    crop = np.empty((2, CROP_PX, CROP_PX), np.float32)
    fill_crop(crop, depth_mm, 1.0, K, view)

    rows, columns = np.nonzero(crop[1])
    across = (np.stack([columns, rows], axis=1) - (CROP_PX - 1) / 2) * CROP_PITCH_MM
    points = np.column_stack([across, crop[0, rows, columns]])
    points_mm = unproject(points, *view)
    assert len(points) > 500
    assert np.median(np.abs((points_mm - centre_mm) @ normal)) < 0.02
    assert np.allclose(to_crop(points_mm, view), points, atol=1e-6)
