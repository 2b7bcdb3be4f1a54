import shutil

import cv2
import numpy as np
import pytest
from helpers import DEMO, demo_frame

from depthmark import DepthmarkError, Frame, Tracker
from depthmark.engine.color.route import STAGES
from depthmark.engine.core.batching import run
from depthmark.engine.core.camera_model import CameraModel
from depthmark.engine.core.types import CameraImage
from depthmark.geometry import project
from depthmark.models.spec import INNER, WEIGHTS_DIR
from depthmark.models.weight_files import ROUTE_FILES
from depthmark.streaming.wire import decode_result, encode_result

TRUTH_PX = project(DEMO["true_points_mm"], DEMO["K"])
FACE_PX = np.ptp(TRUTH_PX[0, :, 0])


def error_px(face, true_px):
    return np.linalg.norm(face.points_px - true_px, axis=1)[INNER].mean()


def faces_in(**fields):
    return Tracker(max_faces=8).process(Frame(**fields)).faces


def test_colour_alone_gives_pixels_and_never_invents_a_scale():
    tracker = Tracker()
    results = [tracker.process(Frame(color=color)) for color in DEMO["color"]]
    for result, true_px in zip(results, TRUTH_PX, strict=True):
        (face,) = result.faces
        assert (face.id, face.route, face.pose.assumed) == (0, "color", True)
        assert face.points_mm is face.points_head_mm is face.sigma_mm is None
        assert error_px(face, true_px) < 2.5
    assert results[18].faces[0].pose.yaw_deg == pytest.approx(-30, abs=8)
    assert (
        results[9].faces[0].blendshapes["jawOpen"]
        > 0.3
        > results[0].faces[0].blendshapes["jawOpen"]
    )
    (received,) = decode_result(encode_result(results[0], 0))[0].faces
    assert (received.points_mm, received.sigma_mm, received.pose.assumed) == (None, None, True)
    assert np.array_equal(received.points_px, results[0].faces[0].points_px)


def test_mode_color_ignores_depth():
    (face,) = Tracker("color").process(demo_frame(color=DEMO["color"][0])).faces
    assert (face.route, face.points_mm) == ("color", None)


def test_a_scene_of_faces_from_40_px_up():
    scene, truths_px, left = np.full((720, 1400, 3), 80, np.uint8), [], 0
    for width_px, number in ((40, 0), (57, 18), (85, 36), (130, 54), (300, 9)):
        zoom = width_px / FACE_PX
        head = cv2.resize(DEMO["color"][number][30:220, 130:300], None, fx=zoom, fy=zoom)
        scene[: len(head), left : left + head.shape[1]] = head
        truths_px.append((TRUTH_PX[number] - (130, 30) + 0.5) * zoom - 0.5 + (left, 0))
        left += head.shape[1]
    faces = sorted(faces_in(color=scene), key=lambda face: face.points_px[30, 0])
    for face, true_px in zip(faces, truths_px, strict=True):
        assert error_px(face, true_px) < 0.035 * np.ptp(true_px[:, 0])


@pytest.mark.parametrize("waited", range(1, 10, 2))
def test_a_second_face_is_found_within_eight_frames(waited):
    tracker, head = Tracker(), DEMO["color"][0][:, 106:318]
    for beside in [np.full_like(head, 70)] * waited + [head] * 8:
        faces = tracker.process(Frame(color=np.hstack([head, beside]))).faces
    assert [face.id for face in faces] == [0, 1]


@pytest.mark.parametrize("roll_deg", [-35, 35])
def test_a_tilted_face_is_found(roll_deg):
    turn = cv2.getRotationMatrix2D((212, 120), roll_deg, 1)
    (face,) = faces_in(color=cv2.warpAffine(DEMO["color"][0], turn, (424, 240)))
    assert error_px(face, TRUTH_PX[0] @ turn[:, :2].T + turn[:, 2]) < 2.5
    assert face.pose.roll_deg == pytest.approx(4 - roll_deg, abs=4)


@pytest.mark.parametrize("gain", [1, 4, 250])
def test_infrared_at_any_gain(gain):
    grey = cv2.cvtColor(DEMO["color"][0], cv2.COLOR_RGB2GRAY)
    (face,) = faces_in(infrared=grey.astype(np.uint16) * gain)
    assert error_px(face, faces_in(color=DEMO["color"][0])[0].points_px) < 0.2


def test_smoothing_steadies_a_still_face():
    noise = np.random.default_rng(0).normal(0, 6, (25, 240, 424, 1))
    frames = [Frame(color=(DEMO["color"][0] + n).clip(0, 255).astype(np.uint8)) for n in noise]

    def jitter_px(tracker):
        points_px = [tracker.process(frame).faces[0].points_px for frame in frames]
        return np.linalg.norm(np.diff(points_px, axis=0), axis=2).mean()

    assert jitter_px(Tracker()) < 0.5 * jitter_px(Tracker(smooth=False))


@pytest.mark.parametrize("seed", range(12))
def test_blanks_noise_and_tiny_images_have_no_face(seed):
    rng = np.random.default_rng(seed)
    coarse = rng.integers(0, rng.choice([1, 256]), (*rng.integers(1, 60, 2), 3), np.uint8)
    color = cv2.resize(coarse, rng.choice([1, 31, 33, 400], 2).tolist())[:, ::-1]
    tracker = Tracker()
    assert len(tracker.process(Frame(color=DEMO["color"][0])).faces) == 1
    assert tracker.process(Frame(color=color)).faces == []


@pytest.mark.parametrize("stage", sorted(set(STAGES) - {"affine_start"}))
def test_every_stage_has_a_say(stage):
    frame = Frame(color=DEMO["color"][0])
    whole, lesser = (
        Tracker(without=left_out).process(frame).faces[0] for left_out in ((), [stage])
    )
    assert 0 < error_px(lesser, whole.points_px) < 5


def test_the_affine_start_centres_a_rough_proposal():
    turn = cv2.getRotationMatrix2D((212, 120), 25, 1)
    image = CameraImage(cv2.warpAffine(DEMO["color"][0], turn, (424, 240)), CameraModel(DEMO["K"]))
    true_px = turn @ (*TRUTH_PX[0].mean(axis=0), 1)
    rough_mm = np.linalg.inv(DEMO["K"]) @ (*true_px + (9, -7), 1) * 620
    view = run(Tracker("color")._estimator.color.first_view(image, rough_mm))
    assert np.linalg.norm(project(view.rotation[2], DEMO["K"]) - true_px) < 5
    assert np.degrees(np.arcsin(view.rotation[1, 0])) == pytest.approx(21, abs=8)


def test_mode_depth_needs_no_colour_weights_and_a_folder_may_hold_one_route(tmp_path):
    for name in ROUTE_FILES["depth"]:
        shutil.copy(WEIGHTS_DIR / name, tmp_path)
    assert Tracker(weights=tmp_path).weights_hash == Tracker().weights_hash
    (tmp_path / "color_landmarker.onnx").write_bytes(b"junk")
    assert Tracker("depth", weights=tmp_path).process(demo_frame()).faces
    with pytest.raises(DepthmarkError, match="forests"):
        Tracker(weights=tmp_path)
