"""What is built on the points: names, distances, blendshapes, ids, and any way up."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import DEMO, demo_frame, error_mm

from depthmark import Frame, Tracker
from depthmark.benchmarks.accuracy.real.robustness import turned
from depthmark.benchmarks.speed.crowds import faceless
from depthmark.engine.color.route import ColorRoute
from depthmark.engine.core.route import Route
from depthmark.geometry import QUARTER_TURNS, rotation_from_angles, turned_pixel
from depthmark.models.spec import MIRRORED_POINTS
from depthmark.names import BLENDSHAPES, DISTANCES, GAZE_SHAPES, GROUPS, POINT_NAMES

TRUTH_MM = DEMO["true_points_mm"]


def lit(number=0):
    return demo_frame(number, color=DEMO["color"][number])


def test_each_name_has_its_twin_and_left_is_the_subject_s():
    assert len(set(POINT_NAMES)) == 68
    for name, twin, (x_mm, *_) in zip(POINT_NAMES, MIRRORED_POINTS, TRUTH_MM[0], strict=True):
        if name.startswith("left_"):
            assert POINT_NAMES[twin] == name.replace("left_", "right_")
            assert x_mm > TRUTH_MM[0, twin, 0], "the subject's left is on the image's right"
        else:
            assert name.startswith("right_") or POINT_NAMES[twin] == name
    for group in ("left_eye", "right_eye", "left_brow", "right_brow"):
        assert all(name.startswith(group) for name in POINT_NAMES[GROUPS[group]])


def test_points_and_groups_by_name():
    (face,) = Tracker().process(lit()).faces
    assert (face["nose_tip"] == face.points_mm[30]).all()
    assert (face["left_eye"] == face.points_mm[42:48]).all()
    assert [face.index(name) for name in ("chin", "left_mouth_corner", "lower_lip")] == [8, 54, 57]
    with pytest.raises(KeyError, match="did you mean nose_tip"):
        face["nosetip"]
    (flat,) = Tracker().process(Frame(color=DEMO["color"][0])).faces
    assert (flat["nose_tip"], flat.distances_mm, flat.pose.assumed) == (None, {}, True)
    assert {*face.blendshapes, *GAZE_SHAPES} == set(BLENDSHAPES)
    assert face.blendshapes.keys() > flat.blendshapes.keys() > {"jawOpen"}


@pytest.mark.parametrize("number", [0, 9, 27])
def test_distances_are_the_true_ones(number):
    (face,) = Tracker().process(lit(number)).faces
    for name, points in DISTANCES.items():
        own_mm, true_mm = (
            np.linalg.norm(np.diff(each[list(points)].reshape(2, 2, 3).mean(axis=1), axis=0))
            for each in (face.points_mm, TRUTH_MM[number])
        )
        assert face.distances_mm[name] == pytest.approx(own_mm, abs=1e-3)
        assert own_mm == pytest.approx(true_mm, abs=4, rel=0.1)


def test_what_a_board_hides_is_missing_and_the_rest_is_not():
    tracker, depth = Tracker("depth"), DEMO["depth"][0].copy()
    without_lids = {name for name in DISTANCES if "eye_opening" not in name}
    assert tracker.process(demo_frame()).faces[0].distances_mm.keys() == without_lids
    depth[139:200, 150:274] = 490
    (face,) = tracker.process(demo_frame(depth=depth)).faces
    assert not face.visible[GROUPS["mouth"]].any()
    assert face.visible[GROUPS["eyes"]].all()
    assert {name for name in without_lids if "mouth" not in name} == face.distances_mm.keys()
    assert "browOuterUpLeft" in face.blendshapes
    assert not [name for name in face.blendshapes if name.startswith(("mouth", "jaw", "eye"))]


@pytest.mark.parametrize("turns", range(-4, 5))
def test_a_pixel_turns_with_its_image(turns):
    image = np.arange(15).reshape(3, 5)
    x, y = turned_pixel(4, 1, image.shape, turns)
    assert np.rot90(image, turns)[y, x] == image[1, 4]


@pytest.mark.parametrize("mode", ["depth", "color", "fused"])
@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_camera_any_way_up_gives_the_same_face(mode, turns):
    tracker, frame = Tracker(mode, smooth=False), turned(lit(), turns)
    (upright,) = tracker.process(replace(lit(), source="upright")).faces
    (still,) = tracker.process(replace(frame, source="still")).faces
    tracker.process(replace(frame, depth=0 * frame.depth, color=0 * frame.color))
    (later,) = [tracker.process(frame).faces for _ in range(10)][-1]
    for face in (still, later):
        expected_px = np.transpose(
            turned_pixel(*upright.points_px.T, DEMO["depth"][0].shape, turns)
        )
        assert np.linalg.norm(face.points_px - expected_px, axis=1).mean() < 1
        rotation = QUARTER_TURNS[turns] @ face.pose.matrix[:3, :3]
        assert rotation == pytest.approx(upright.pose.matrix[:3, :3], abs=0.06)
        if mode != "color":
            assert error_mm(face, upright.points_mm @ QUARTER_TURNS[turns]) < 1.5


def rolled(roll_deg):
    move = cv2.getRotationMatrix2D(DEMO["K"][:2, 2].tolist(), -roll_deg, 1)
    depth, color = (
        cv2.warpAffine(DEMO[name][0], move, (424, 240), flags=cv2.INTER_NEAREST)
        for name in ("depth", "color")
    )
    return demo_frame(depth=depth, color=color)


@pytest.mark.parametrize("roll_deg", [45, 135, -135, -60])
def test_a_head_between_the_quarter_turns_is_found(roll_deg):
    (face,) = Tracker().process(rolled(roll_deg)).faces
    assert error_mm(face, TRUTH_MM[0] @ rotation_from_angles(0, 0, roll_deg).T) < 3


def test_someone_who_lies_beside_a_followed_face_is_found():
    depth = np.hstack([DEMO["depth"][0][:, 92:332], np.rot90(DEMO["depth"][0][:, 92:332])])
    tracker, K = Tracker(), DEMO["K"] + [[0, 0, 28], [0, 0, 0], [0, 0, 0]]
    faces = [tracker.process(demo_frame(depth=depth, K=K)).faces for _ in range(100)][-1]
    assert [round(abs(face.pose.roll_deg) / 90) for face in faces] == [0, 1]


@pytest.mark.parametrize("mode", ["depth", "color"])
def test_clutter_is_not_looked_at_in_every_frame_and_a_face_in_its_place_is_found_at_once(
    mode, monkeypatch
):
    looks, look = [], Route._infer
    monkeypatch.setattr(Route, "_infer", lambda *given: looks.append(1) or look(*given))
    tracker, counts = Tracker(mode), []
    for _ in range(2):
        assert tracker.process(faceless(lit())).faces == []
        counts.append(len(looks))
    assert 0 < counts[0] == counts[1]
    assert len(tracker.process(lit()).faces) == 1


@pytest.mark.parametrize(
    ("mode", "zoom", "most_frames"), [("depth", 1, 2), ("color", 1, 2), ("color", 0.55, 8)]
)
def test_a_face_that_enters_an_empty_scene_is_soon_found(mode, zoom, most_frames):
    move = np.array([[zoom, 0, 0], [0, zoom, 0.0]])
    depth, color = (cv2.warpAffine(DEMO[name][0], move, (848, 480)) for name in ("depth", "color"))
    tracker, frame = Tracker(mode), demo_frame(depth=depth, color=color)
    for empty_frames in range(8, 16):
        tracker.reset()
        for _ in range(empty_frames):
            tracker.process(replace(frame, depth=0 * depth, color=0 * color))
        assert any(tracker.process(frame).faces for _ in range(most_frames))


@pytest.mark.parametrize(("left_px", "most_frames"), [(560, 8), (290, 32)], ids=["apart", "close"])
def test_only_a_change_calls_for_a_close_search_and_a_small_newcomer_is_one(
    left_px, most_frames, monkeypatch
):
    kinds, detect = [], ColorRoute.detect
    monkeypatch.setattr(ColorRoute, "detect", lambda *a: kinds.append(a[4]) or detect(*a))
    tracker, rng = Tracker("color"), np.random.default_rng(0)
    small = cv2.resize(DEMO["color"][0][40:180, 162:262], None, fx=0.55, fy=0.55)

    def faces(number, is_joined):
        color = np.pad(DEMO["color"][number % 72], ((240, 0), (0, 424), (0, 0)), "edge")
        if is_joined:
            color[400:, left_px:][: len(small), : small.shape[1]] = small
        return tracker.process(Frame(color=color + rng.integers(0, 6, color.shape, np.uint8))).faces

    assert [len(faces(number, False)) for number in range(38)] == [1] * 38
    assert kinds == [False, False, True, True, True, False, False], "whether each was coarse"
    assert any(len(faces(38 + number, True)) == 2 for number in range(most_frames))


def test_a_scene_that_never_rests_is_searched_closely_every_second_time(monkeypatch):
    kinds, detect = [], ColorRoute.detect
    monkeypatch.setattr(ColorRoute, "detect", lambda *a: kinds.append(a[4]) or detect(*a))
    tracker, color = Tracker("color"), np.pad(DEMO["color"][0], ((0, 0), (0, 424), (0, 0)), "edge")
    for number in range(30):
        color[:, 600:] = 8 * number
        assert len(tracker.process(Frame(color=color)).faces) == 1
    assert kinds == [False, False, False, True, False], "whether each was coarse"


def two_people(near_px, far_px, period_ns, number):
    """The demo's head twice: as it is, and behind that, a third farther away."""
    depth, color = np.zeros((240, 640), np.uint16), np.zeros((240, 640, 3), np.uint8)
    for shift_px, zoom in ((far_px, 0.75), (near_px, 1)):
        move = np.array([[zoom, 0, 320 + shift_px - 212 * zoom], [0, zoom, 120 * (1 - zoom)]])
        head = np.where(np.abs(np.arange(424) - 212) < 60, DEMO["depth"][0], 0)
        its_depth, its_color = (
            cv2.warpAffine(image, move, (640, 240), flags=cv2.INTER_NEAREST)
            for image in (head, DEMO["color"][0])
        )
        is_there = its_depth > 0
        depth[is_there] = its_depth[is_there] + round(560 / zoom - 560)
        color[is_there] = its_color[is_there]
    K = DEMO["K"] + [[0, 0, 108], [0, 0, 0], [0, 0, 0]]
    return demo_frame(depth=depth, color=color, K=K, timestamp_ns=number * period_ns)


@pytest.mark.parametrize("mode", ["depth", "color", "fused"])
@pytest.mark.parametrize(("pause_frames", "period_ns"), [(0, 33_333_333), (90, 11_111_111)])
def test_ids_hold_as_two_people_cross_and_one_is_hidden_for_a_second(mode, pause_frames, period_ns):
    path = np.r_[np.linspace(-110, 0, 16), [0] * pause_frames, np.linspace(0, 110, 16), [110] * 9]
    tracker, owners, counts = Tracker(mode), set(), []
    for number, at_px in enumerate(path):
        faces = tracker.process(two_people(at_px, -at_px, period_ns, number)).faces
        owners |= {(face.id, np.ptp(face.points_px[:, 1]) > 66) for face in faces}
        counts.append(len(faces))
    assert (counts[0], min(counts), counts[-1]) == (2, 1, 2)
    assert len(owners) == 2, "each of the two sizes has one id"
