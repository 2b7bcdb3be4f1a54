import multiprocessing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import DEMO, demo_frame, error_mm, posix_only

from depthmark import Frame, Tracker
from depthmark.benchmarks.accuracy.real.robustness import seen_from_aside
from depthmark.models.spec import JAW

TRUTH_MM = DEMO["true_points_mm"]
BLACK = np.zeros_like(DEMO["color"][0])
NO_DEPTH = np.zeros_like(DEMO["depth"][0])


def lit(number=0, **changes):
    return demo_frame(number, **{"color": DEMO["color"][number]} | changes)


def infrared(number=0):
    return cv2.cvtColor(DEMO["color"][number], cv2.COLOR_RGB2GRAY)


def only_face(frame, mode="auto"):
    (face,) = Tracker(mode).process(frame).faces
    return face


def farther(frame, times):
    """The same person, whose relief the sensor then blurs away."""
    height, width = frame.depth.shape
    body_mm = np.where(frame.depth > 0, 560 * times, 0)
    noise_mm = np.random.default_rng(0).normal(0, 8, (height, width)) * (body_mm > 0)
    K = frame.K * [[times, 1, 1], [1, times, 1], [1, 1, 1]]
    return replace(frame, depth=body_mm + noise_mm, K=K)


def test_fusion_is_the_default_and_moves_neither_the_jaw_nor_hidden_points():
    fusing, by_depth, hidden = Tracker(smooth=False), Tracker("depth", smooth=False), 0
    for number in range(24):
        fusing.reset()  # Along a track, the anchors correct every point.
        by_depth.reset()
        (fused,), (plain,) = (t.process(lit(number)).faces for t in (fusing, by_depth))
        assert (fused.route, plain.route, fused.pose.assumed) == ("fused", "depth", False)
        moved = (abs(fused.points_mm - plain.points_mm) > 1e-3).any(axis=1)
        assert moved.sum() > 30
        assert not moved[JAW].any()
        assert not moved[~plain.visible].any()
        assert (fused.sigma_mm <= plain.sigma_mm + 1e-5).all()
        assert (fused.sigma_mm > 0.3 * plain.sigma_mm).all(), "an image cannot mend the range"
        hidden += (~plain.visible[17:]).sum()
    assert hidden > 0


@posix_only
def test_a_forked_process_can_go_on_fusing():
    tracker = Tracker()
    for number in range(2):
        tracker.process(lit(number))
    child = multiprocessing.get_context("fork").Process(
        target=tracker.process, args=[lit(2)], daemon=True
    )
    child.start()
    child.join(10)
    assert child.exitcode == 0


def test_fusion_beats_noisy_depth():
    rng, errors_mm = np.random.default_rng(0), {"depth": [], "fused": []}
    for number in range(0, 72, 6):
        depth = DEMO["depth"][number]
        frame = lit(number, depth=depth + rng.normal(0, 6, depth.shape) * (depth > 0))
        for mode, errors in errors_mm.items():
            faces = Tracker(mode).process(frame).faces
            errors += [error_mm(face, TRUTH_MM[number]) for face in faces]
    assert len(errors_mm["fused"]) >= len(errors_mm["depth"]) > 6
    assert np.mean(errors_mm["fused"]) < np.mean(errors_mm["depth"])


def test_a_colour_camera_aside_with_a_distorting_lens_gives_the_aligned_result():
    aside, distortion = seen_from_aside(lit(9)), np.array([0.3, -0.1, 0.01, -0.01, 0])
    pixels = np.indices(aside.color.shape[:2], np.float32)[::-1].transpose(1, 2, 0)
    seen = cv2.undistortPoints(pixels.reshape(-1, 1, 2), aside.color_K, distortion, P=aside.color_K)
    color = cv2.remap(aside.color, seen.reshape(pixels.shape), None, cv2.INTER_LINEAR)
    face = only_face(replace(aside, color=color, color_distortion=distortion))
    assert face.route == "fused"
    assert error_mm(face, only_face(lit(9)).points_mm) < 0.5


@pytest.mark.parametrize(
    ("period_ms", "lag_ms", "route"),
    [(33, 16, "fused"), (33, -17, "depth"), (11, 7, "depth"), (66, 30, "fused")],
)
def test_colour_from_over_half_a_frame_away_is_not_fused(period_ms, lag_ms, route):
    tracker = Tracker()
    for index in (0, 1, 4):  # a dropped frame makes the period no longer
        now_ns = 10**9 + index * period_ms * 10**6
        frame = lit(index=index, timestamp_ns=now_ns, color_timestamp_ns=now_ns + lag_ms * 10**6)
        (face,) = tracker.process(frame).faces
    assert face.route == route


def test_infrared_serves_when_colour_is_absent_or_dark():
    without_colour = only_face(demo_frame(infrared=infrared()))
    in_the_dark = only_face(lit(color=DEMO["color"][0] // 20, infrared=infrared()))
    assert without_colour.route == in_the_dark.route == "fused"
    assert error_mm(in_the_dark, without_colour.points_mm) == 0
    assert error_mm(only_face(lit(infrared=infrared())), only_face(lit()).points_mm) == 0


@pytest.mark.parametrize(
    ("spacing_px", "dot_px", "brightness"), [(4, 0.5, 1), (9, 0.8, 0.4), (9, 1.0, 3), (14, 1.5, 1)]
)
def test_a_projector_s_dots_never_make_it_worse_than_depth(spacing_px, dot_px, brightness):
    rng, (fusing, by_depth) = np.random.default_rng(0), (Tracker(), Tracker("depth"))
    dots = cv2.GaussianBlur(1.0 * (rng.random((240, 424)) < spacing_px**-2), (0, 0), dot_px)
    light = 0.5 + 0.5 * brightness * dots * 2 * np.pi * dot_px**2
    for number in range(0, 20, 2):
        dotted = rng.normal(infrared(number) * light, 1).clip(0, 255).astype(np.uint8)
        (fused,), (plain,) = (
            t.process(lit(number, color=BLACK, infrared=dotted)).faces for t in (fusing, by_depth)
        )
        assert error_mm(fused, plain.points_mm) == 0


@pytest.mark.parametrize("aside", [False, True])
def test_one_id_through_darkness_and_lost_depth(aside):
    tracker = Tracker("fused")
    spells = [
        ({}, "fused"),
        ({"color": "black"}, "depth"),
        ({}, "fused"),
        ({"depth": NO_DEPTH}, "color"),
        ({}, "fused"),
        ({"depth": None}, "color"),
        ({"color": "black"}, "depth"),
        ({"depth": None, "K": None}, "color"),
        ({"color": None}, "depth"),
    ]
    for number in range(2 * len(spells)):
        frame, (changes, route) = lit(number), spells[number // 2]
        frame = seen_from_aside(frame) if aside else frame
        if changes.get("color") == "black":
            changes = {"color": np.zeros_like(frame.color)}
        (face,) = tracker.process(replace(frame, **changes)).faces
        assert (face.id, face.route) == (0, route), number
        assert face.points_mm is None if route == "color" else error_mm(face, TRUTH_MM[number]) < 4


def test_each_route_finds_a_face_for_the_other():
    """The colour detector does not reach a face of 20 px. Depth's is switched off."""
    tiny = cv2.resize(DEMO["color"][0], None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    color_K = np.diag([0.25, 0.25, 1]) @ DEMO["K"] - [[0, 0, 0.375], [0, 0, 0.375], [0, 0, 0]]
    assert Tracker().process(Frame(color=tiny)).faces == []
    assert only_face(lit(color=tiny, color_K=color_K)).route == "fused"

    blinded = Tracker()
    blinded._estimator.depth.detect = lambda depth, turns: []
    (face,) = blinded.process(lit()).faces
    assert error_mm(face, only_face(lit()).points_mm) < 0.6


@pytest.mark.parametrize(
    ("distance_mm", "tilt", "noise_mm", "bend_per_mm"),
    [(560, 0, 0, 0), (560, 0.5, 1, 0), (450, 0, 3, 0), (300, 0, 1, 0), (600, 0, 1, 1 / 250)],
)
def test_a_printed_photo_gets_no_metric_points(distance_mm, tilt, noise_mm, bend_per_mm):
    x = (np.arange(424) - 211.5) / 330
    paper_mm = distance_mm / (1 - tilt * x) + bend_per_mm * (x * distance_mm) ** 2 / 2
    tracker, rng = Tracker(), np.random.default_rng(0)
    for _ in range(3):
        (face,) = tracker.process(lit(depth=rng.normal(paper_mm, noise_mm, (240, 424)))).faces
        assert (face.id, face.route, face.points_mm) == (0, "color", None)


@pytest.mark.parametrize("aside", [False, True])
def test_far_away_the_distance_is_depth_s_and_the_shape_is_colour_s(aside):
    frame = farther(lit(), 4)
    face, near = only_face(seen_from_aside(frame) if aside else frame), only_face(lit())
    assert face.route == "fused"
    assert np.median(face.points_mm[17:, 2]) == pytest.approx(2240, abs=15)
    eyes_mm = [np.linalg.norm(f.points_mm[36] - f.points_mm[45]) for f in (face, near)]
    assert eyes_mm[0] == pytest.approx(eyes_mm[1], rel=0.1)
    assert face.points_mm[30, 2] < face.points_mm[36, 2] - 20, "the nose stands out"
    assert face.sigma_mm.min() > 2 * np.median(near.sigma_mm)


def test_a_far_face_s_doubtful_distance_makes_its_pixels_lag_no_more():
    smoothed, raw = Tracker(), Tracker(smooth=False)
    for number in range(12):
        (a,), (b,) = (t.process(farther(lit(number), 4)).faces for t in (smoothed, raw))
        assert np.linalg.norm(a.points_px - b.points_px, axis=1).mean() < 0.7


def test_a_far_poster_of_a_giant_face_gets_no_metric_points():
    assert only_face(lit(depth=np.full((240, 424), 2000))).points_mm is None
