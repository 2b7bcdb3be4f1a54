"""Time-of-flight lenses bend rays, and the face's millimetres must not show it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import DEMO, demo_frame
from hypothesis import given, settings
from hypothesis import strategies as st

from depthmark import DepthmarkError, Frame, Tracker
from depthmark.capture.mirror import unmirror
from depthmark.engine.core.camera_model import to_pixels, undistort_depth
from depthmark.geometry import rotation_from_angles, square_pinhole
from depthmark.streaming import wire

# An Azure Kinect's depth camera, in its narrow mode.
K, SIZE = square_pinhole(504.6, 332.8, 348.8), (640, 576)
LENS = np.array([0.5479, -0.02097, 2.056e-5, -7.21e-5, -0.002652, 0.8897, 0.08613, -0.01391])


def seen_off_axis(distortion, number=0):
    """A frame of the demo, from a camera with that lens which is turned 20 degrees away."""
    turn = rotation_from_angles(18, 9, 0)
    tangents = cv2.initInverseRectificationMap(K, distortion, None, np.eye(3), SIZE, cv2.CV_32FC2)[
        0
    ]
    rays = np.dstack([tangents, np.ones(SIZE[::-1])]) @ turn
    sources = (rays @ DEMO["K"][:2].T / rays[..., 2:]).astype(np.float32)
    depth = np.where(DEMO["depth"][number] > 0, DEMO["depth"][number], np.nan).astype(np.float32)
    color = cv2.remap(DEMO["color"][number], sources, None, cv2.INTER_LINEAR)
    return Frame(
        depth=np.nan_to_num(cv2.remap(depth, sources, None, cv2.INTER_LINEAR) / rays[..., 2]),
        depth_scale=0.001,
        K=K,
        depth_distortion=distortion,
        infrared=cv2.cvtColor(color, cv2.COLOR_RGB2GRAY),
    )


@pytest.fixture(scope="module")
def frames():
    return replace(seen_off_axis(np.zeros(5)), depth_distortion=None), seen_off_axis(LENS)


@pytest.mark.parametrize("mode", ["depth", "fused"])
def test_a_face_20_degrees_off_axis_is_within_1_mm_of_the_undistorted_one(frames, mode):
    straight, bent = frames
    tracker = Tracker(mode)
    unaware = replace(bent, depth_distortion=None, source="unaware")
    expected, face, wrong = (
        tracker.process(frame).faces[0]
        for frame in (straight, replace(bent, source="bent"), unaware)
    )
    assert face.route == mode
    assert np.linalg.norm(face.points_mm - expected.points_mm, axis=1).mean() < 1
    assert np.linalg.norm(wrong.points_mm - expected.points_mm, axis=1).mean() > 5
    in_image_px = cv2.projectPoints(face.points_mm, np.zeros(3), np.zeros(3), K, LENS)[0][:, 0]
    assert np.abs(face.points_px - in_image_px).max() < 0.01


@pytest.mark.parametrize("count", [4, 5, 8])
def test_projection_matches_opencv_and_mirrors(count):
    points_mm = np.random.default_rng(0).uniform(-200, 200, (50, 3)) + (0, 0, 700)
    lens = LENS[:count] * [1, 1, 100, 100, 1, 1, 1, 1][:count]
    expected_px = cv2.projectPoints(points_mm, np.zeros(3), np.zeros(3), K, lens)[0][:, 0]
    assert np.allclose(to_pixels(points_mm, np.eye(4), K, lens), expected_px, atol=1e-3)
    mirrored = unmirror(demo_frame(K=K, depth_distortion=lens[None]))
    seen_px = to_pixels(points_mm * (-1, 1, 1), np.eye(4), mirrored.K, mirrored.depth_distortion)
    assert np.allclose(seen_px, expected_px * (-1, 1) + (423, 0), atol=1e-3)


def test_undistortion_keeps_the_whole_view_once():
    numbered = np.arange(1, 1 + SIZE[0] * SIZE[1], dtype=np.float32).reshape(SIZE[::-1])
    assert np.isin(numbered, undistort_depth(numbered, K, LENS)[0]).mean() > 0.999
    # This polynomial folds back 46 degrees from the axis, and would pass the middle again.
    numbered[:] = 0
    numbered[330:340, 318:328] = 1
    assert undistort_depth(numbered, K, np.array([-0.3, 0, 0, 0]))[0].sum() == 100


def test_depth_without_distortion_is_not_touched():
    for distortion in (None, np.zeros(8)):
        depth, same_K = undistort_depth(DEMO["depth"][0], K, distortion)
        assert np.shares_memory(depth, DEMO["depth"])
        assert same_K is K


@settings(max_examples=40)
@given(st.lists(st.floats(-1e300, 1e300) | st.floats(-3, 3), min_size=8, max_size=8))
def test_any_lens_gives_an_image_of_bounded_size(coefficients):
    small_K = square_pinhole(50, 31.5, 23.5)
    depth, new_K = undistort_depth(np.ones((48, 64), np.uint16), small_K, np.array(coefficients))
    assert 0 < depth.size <= 100 * 132
    assert np.isfinite(new_K).all()


def test_the_wire_carries_both_lenses():
    lenses = {"depth_distortion": LENS, "color_distortion": LENS[::-1]}
    frame = demo_frame(color=DEMO["color"][0], color_K=K, index=0, timestamp_ns=0, **lenses)
    parts = wire.encode_frame_message(wire.FrameMessage(frame, 0, True))
    arrived = wire.decode_frame_message([bytes(part) for part in parts]).frame
    np.testing.assert_equal(vars(arrived), vars(frame))


@pytest.mark.parametrize("coefficients", [[0.1] * 3, [0.1] * 14, np.zeros((2, 4)), 0.1])
def test_other_numbers_of_coefficients_are_refused(coefficients):
    with pytest.raises(DepthmarkError, match="depth_distortion must be 4, 5 or 8"):
        demo_frame(depth_distortion=coefficients)
