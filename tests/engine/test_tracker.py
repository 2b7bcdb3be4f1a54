import logging
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import DEMO, demo_frame, error_mm

import depthmark
from depthmark import DepthmarkError, Frame, Tracker
from depthmark.models.spec import WEIGHTS_DIR
from depthmark.synthetic.sensor_noise import smooth_noise

TRUTH_MM = DEMO["true_points_mm"]


def people_at(number, *shifts_px):
    """The demo's person several times side by side, in a wider frame."""
    depth = np.zeros((240, 824), np.uint16)
    for shift_px in shifts_px:
        depth[:, 350 + shift_px : 474 + shift_px] = DEMO["depth"][number][:, 150:274]
    return demo_frame(depth=depth, K=DEMO["K"] + [[0, 0, 200], [0, 0, 0], [0, 0, 0]])


def test_the_demo_is_tracked_in_millimetres_under_one_id():
    tracker = Tracker()
    results = [tracker.process(frame) for frame in depthmark.open_source("demo")]
    assert [result.frame_index for result in results] == list(range(len(TRUTH_MM)))
    assert results[30].time_s == pytest.approx(1.0)
    assert [[face.id for face in result.faces] for result in results] == [[0]] * len(results)
    errors = [error_mm(r.faces[0], true_mm) for r, true_mm in zip(results, TRUTH_MM, strict=True)]
    assert np.mean(errors) < 2.5
    assert max(errors) < 4


def test_pose_and_expression_follow_the_rendered_head():
    turned, open_mouthed, smiling = (Tracker().process(demo_frame(n)).faces[0] for n in (18, 9, 27))
    assert turned.pose.yaw_deg == pytest.approx(-30, abs=4)
    assert np.abs(turned.points_head_mm[[36, 45]].mean(axis=0)).max() < 3
    assert turned.points_head_mm[36, 0] < -35 < 35 < turned.points_head_mm[45, 0]
    assert turned.visible[30]
    assert open_mouthed.blendshapes["jawOpen"] == pytest.approx(0.5, abs=0.15)
    assert smiling.blendshapes["mouthSmileLeft"] > 0.4 > open_mouthed.blendshapes["mouthSmileLeft"]


@pytest.mark.parametrize(("zoom_x", "zoom_y"), [(0.6, 0.6), (3, 3), (2, 1)])
def test_any_resolution_gives_the_same_millimetres(zoom_x, zoom_y):
    fit = np.array([[zoom_x, 0, 0], [0, zoom_y, 0], [0, 0, 1]], float)
    size = int(424 * zoom_x), int(240 * zoom_y)
    depth = cv2.warpAffine(DEMO["depth"][0], fit[:2], size, flags=cv2.INTER_NEAREST)
    (face,) = Tracker().process(demo_frame(depth=depth, K=fit @ DEMO["K"])).faces
    assert error_mm(face, TRUTH_MM[0]) < 3


@pytest.mark.parametrize("hole", [0, np.nan, np.inf, -1])
def test_float_metres_equal_integer_millimetres(hole):
    metres = np.where(DEMO["depth"][0] > 0, DEMO["depth"][0] / 1000, hole)
    (face,) = Tracker().process(demo_frame(depth=np.asfortranarray(metres), depth_scale=1)).faces
    assert error_mm(face, Tracker().process(demo_frame()).faces[0].points_mm) < 0.05


def test_faces_are_found_followed_and_dropped():
    tracker = Tracker()

    def ids(frames, *shifts_px):
        for _ in range(frames):
            faces = tracker.process(people_at(0, *shifts_px)).faces
        return [face.id for face in sorted(faces, key=lambda face: face.points_mm[30, 0])]

    assert ids(1, 0) == [0]
    assert ids(8, -130, 0) == [1, 0]
    assert ids(1, -130) == [1]
    assert ids(1, -130, 0) == [1, 0], "back after a moment"
    assert ids(45, -130) == [1]
    assert ids(8, -130, 0) == [1, 0], "back after a second and a half"
    assert ids(65, -130) == [1]
    assert ids(8, -130, 0) == [1, 2], "an id is never used again"
    tracker.reset()
    assert ids(1, 0) == [3]


def test_max_faces_is_a_limit():
    frame = people_at(0, -130, 0, 130)
    assert [len(Tracker(max_faces=n).process(frame).faces) for n in (1, 2, 4)] == [1, 2, 3]


def test_each_source_has_its_own_tracks():
    tracker = Tracker()
    results = [tracker.process(demo_frame(n, source=name)) for n in (0, 1) for name in "ab"]
    seen = [(r.source, r.frame_index, r.faces[0].id) for r in results]
    assert seen == [("a", 0, 0), ("b", 0, 1), ("a", 1, 0), ("b", 1, 1)]


@pytest.mark.parametrize("jump_ns", [-(2**32) * 1000, 10**13, -33_333_333])
def test_a_clock_that_jumps_does_not_upset_tracking(jump_ns):
    tracker = Tracker()
    for number in range(12):
        timestamp_ns = number * 33_333_333 + jump_ns * (number > 5)
        (face,) = tracker.process(demo_frame(number, timestamp_ns=timestamp_ns)).faces
        assert face.id == 0
        assert error_mm(face, TRUTH_MM[number]) < 4


def test_smoothing_steadies_a_still_face():
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 1.5, (25, 240, 424)) * (DEMO["depth"][0] > 0)

    def jitter_mm(tracker):
        faces = [tracker.process(demo_frame(depth=DEMO["depth"][0] + n)).faces[0] for n in noise]
        return np.linalg.norm(np.diff([face.points_mm for face in faces], axis=0), axis=2).mean()

    assert jitter_mm(Tracker()) < 0.5 * jitter_mm(Tracker(smooth=False))


def test_changing_a_result_does_not_change_the_next():
    ours, untouched = Tracker(), Tracker()
    face = ours.process(demo_frame()).faces[0]
    untouched.process(demo_frame())
    for array in (face.points_mm, face.sigma_mm, face.pose.matrix):
        array[:] = 0
    expected = untouched.process(demo_frame()).faces[0]
    assert error_mm(ours.process(demo_frame()).faces[0], expected.points_mm) == 0


@pytest.mark.parametrize(
    "depth",
    [
        np.zeros((240, 424), np.uint16),
        np.full((240, 424), np.nan),
        np.full((240, 424), 700, np.uint16),
        np.random.default_rng(0).integers(0, 1500, (240, 424)),
    ],
)
def test_holes_walls_and_noise_have_no_face(depth):
    tracker = Tracker()
    assert tracker.process(demo_frame(depth=depth)).faces == []
    assert len(tracker.process(demo_frame()).faces) == 1
    assert tracker.process(demo_frame(depth=depth)).faces == []


def test_lumpy_things_have_no_face():
    tracker, with_faces = Tracker(), 0
    rows, columns = np.mgrid[:240, :424]
    for seed in range(60):
        rng = np.random.default_rng(seed)
        radius_px = rng.uniform(35, 65) + 5 * smooth_noise(rng, (240, 424), 12)
        bulge_px = np.sqrt((radius_px**2 - (rows - 120) ** 2 - (columns - 212) ** 2).clip(0))
        depth_mm = (650 - 1.8 * bulge_px + 3 * smooth_noise(rng, (240, 424), 5)) * (bulge_px > 0)
        tracker.reset()
        with_faces += bool(tracker.process(demo_frame(depth=depth_mm)).faces)
    assert with_faces <= 1


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (17, 9)])
def test_a_tiny_frame_has_no_face(shape):
    frame = Frame(depth=np.full(shape, 700), depth_scale=0.001, K=np.diag([300, 300, 1]))
    assert Tracker().process(frame).faces == []


@pytest.mark.parametrize("depth_scale", [1, 1000, 1e-6])
def test_a_wrong_unit_is_an_error_that_names_depth_scale(depth_scale):
    with pytest.raises(DepthmarkError, match="depth_scale"):
        Tracker().process(demo_frame(depth_scale=depth_scale))


def test_a_unit_that_puts_everything_out_of_range_is_pointed_out(caplog):
    with caplog.at_level(logging.WARNING):
        assert Tracker().process(demo_frame(depth_scale=0.01)).faces == []
    assert "depth_scale 0.01" in caplog.text


def test_a_covered_lens_later_on_is_no_error():
    tracker = Tracker()
    tracker.process(demo_frame())
    assert tracker.process(demo_frame(depth=np.full((240, 424), 65535, np.uint16))).faces == []


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"depth_scale": None}, "depth_scale is missing"),
        ({"depth_scale": 0}, "depth_scale"),
        ({"depth_scale": np.nan}, "depth_scale"),
        ({"K": None}, "intrinsics"),
        ({"K": DEMO["K"].T}, "K must be"),
        ({"K": np.eye(3)}, "in pixels"),
        ({"K": np.eye(4)}, "shape"),
        ({"depth": DEMO["depth"]}, r"\(H, W\)"),
        ({"depth": np.zeros((1, 5000))}, "4096"),
        ({"depth": np.zeros((4, 4), bool)}, "integer or float"),
        ({"color": np.zeros((240, 424, 3))}, "uint8"),
        ({"color": np.zeros((9, 9, 3), np.uint8)}, "color_K"),
        ({"infrared": np.zeros((9, 9), np.uint8)}, "infrared"),
        ({"timestamp_ns": "noon"}, "timestamp_ns"),
    ],
)
def test_a_bad_frame_names_its_fault(changes, words):
    with pytest.raises(DepthmarkError, match=words):
        replace(demo_frame(), **changes)


def test_bad_arguments_are_named(tmp_path):
    (tmp_path / "landmarker.onnx").write_bytes(b"junk")
    for name, value in [("mode", "dept"), ("backend", "cuda"), ("max_faces", 0)]:
        with pytest.raises(DepthmarkError, match=name):
            Tracker(**{name: value})
    with pytest.raises(DepthmarkError, match=r"detector\.onnx: No such file"):
        Tracker(weights=tmp_path)
    shutil.copy(WEIGHTS_DIR / "detector.onnx", tmp_path)
    with pytest.raises(DepthmarkError, match=r"landmarker\.onnx: not an ONNX model"):
        Tracker(weights=tmp_path)
    with pytest.raises(DepthmarkError, match="holds neither"):
        Tracker(weights=tmp_path / "elsewhere")
    for mode in ("depth", "fused"):
        with pytest.raises(DepthmarkError, match="no depth"):
            Tracker(mode).process(Frame(color=DEMO["color"][0]))
    with pytest.raises(DepthmarkError, match="neither color nor infrared"):
        Tracker("color").process(demo_frame())


def python(code):
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    return subprocess.check_output([sys.executable, "-c", code], text=True, env=environment).split()


def test_a_subscriber_loads_no_engine():
    loaded = python("import sys; from depthmark import Subscriber; print(*sys.modules)")
    assert "zmq" in loaded
    assert not {"numba", "onnxruntime", "cv2", "torch"} & set(loaded)


def test_telemetry_is_off_before_onnx_runtime_loads_and_torch_never_loads():
    seen = python(
        "import os, sys\n"
        "sys.addaudithook(lambda event, args: event == 'import' and args[0] in "
        "('onnxruntime', 'torch') and print(args[0], os.environ.get('ORT_DISABLE_TELEMETRY')))\n"
        "import depthmark; depthmark.Tracker()"
    )
    assert seen == ["onnxruntime", "1"]
