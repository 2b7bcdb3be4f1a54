"""Each limit on a published figure lies within about a tenth of it."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, assert_one_line_error, run, run_side_by_side, shared_data

from depthmark import Frame, Pose, Tracker
from depthmark.benchmarks.accuracy.real.clips import score_orbit
from depthmark.benchmarks.accuracy.rendered import stills, takes
from depthmark.benchmarks.accuracy.rendered.subjects import SyntheticSubject
from depthmark.benchmarks.accuracy.run import evaluate
from depthmark.geometry import rigid_transform, rotation_from_angles, square_pinhole
from depthmark.synthetic.head_model import load_head_model
from depthmark.synthetic.person import PersonRenderer


def figures(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def measured():
    data = {
        "response": [shared_data("ict-facekit")],
        "clips": [shared_data("clips")],
        "kinect": [shared_data("kinect-faces")],
        "scenes": [shared_data("300w"), "--backgrounds", shared_data("photos-without-faces")],
        "videos": [shared_data("videos")],
        "scans": [shared_data("scans")],
    }
    commands = (["evaluate", name, *its] for name, its in data.items())
    return dict(zip(data, run_side_by_side(*commands), strict=True))


def test_slide_surface_and_pose_of_a_tracker_with_known_errors():
    frame = Frame(depth=np.full((99, 99), 500), depth_scale=0.001, K=square_pinhole(300, 49, 49))
    points_mm = np.column_stack([np.random.default_rng(0).uniform(-30, 30, (68, 2)), [503] * 68])
    cameras = [rigid_transform(rotation_from_angles(0, 0, 25 * n), [n, 0, 0]) for n in range(4)]
    faces = (
        SimpleNamespace(
            points_mm=(points_mm + (2 * sign, 0, 0)) @ camera[:3, :3].T + camera[:3, 3],
            visible=np.ones(68, bool),
            pose=Pose.from_matrix(
                camera @ rigid_transform(rotation_from_angles(5 * sign, 0, 0), 0)
            ),
        )
        for sign, camera in zip((1, -1, 1, -1), cameras, strict=True)
    )
    tracker = SimpleNamespace(process=lambda _: SimpleNamespace(faces=[next(faces)]))
    scores = score_orbit([frame] * 4, np.linalg.inv(cameras), tracker)
    assert [scores[name] for name in ("slide_mm", "surface_mm", "pose_deg")] == pytest.approx(
        [2, 3, 5]
    )


def test_real_clips(measured):
    scores = figures(measured["clips"])
    assert scores["found"] == 90
    assert scores["slide_mm"] <= min(1.3, scores["global_stage"]["slide_mm"])
    assert scores["surface_mm"] <= 1.2
    faces = scores["faces_in_each_frame"]
    assert (faces["d435-no-face.npz"], faces["d400-aeroplane.npz"]) == ({"0": 6}, {"0": 4})
    assert (faces["kinect1-face.npz"], faces["still-glasses.npz"]) == ({"1": 3}, {"1": 8})

    fused = scores["fused"]
    for mode in (scores, fused):
        assert mode["pose_deg"] <= 1.0
        assert mode["jitter_mm"] <= 0.22
        assert mode["smoothed"]["slide_mm"] <= mode["slide_mm"] + 0.1
        for turn in mode["turned_camera"].values():
            assert turn["first_frame"] < 10
            assert turn["worst_gap_mm"] <= 1.85
    assert fused["found"] == 90
    assert fused["slide_mm"] <= 1.35
    assert fused["moved_color_camera"]["fused"] >= 85
    assert fused["moved_color_camera"]["worst_mm"] <= 0.85
    assert fused["lights_off"]["ids"] == 1
    assert fused["lights_off"]["worst_mm"] <= 1.25
    assert fused["faces_in_each_frame"]["d435-no-face.npz"] == {"0": 6}
    assert fused["faces_in_each_frame"]["d400-aeroplane.npz"] == {"0": 4}
    assert min(person["frames"] for person in fused["far_people"].values()) >= 4
    distances_mm = sorted(person["distance_mm"] for person in fused["far_people"].values())
    assert distances_mm == pytest.approx([2190, 2415], abs=25), "though a hand passes one"


def test_real_kinect_stills(measured):
    scores = figures(measured["kinect"])
    assert scores["found"] >= 0.99
    assert scores["error_mm"] <= min(3.2, scores["global_stage"]["error_mm"])
    assert scores["fused"]["found"] >= 0.99
    assert scores["fused"]["error_mm"] <= 2.05


@pytest.mark.parametrize(
    ("weights", "min_found", "max_nmes"),
    [(None, 0.98, (3.2, 5.3)), (ROOT / "research-weights", 0.98, (2.6, 4.5))],
)
def test_300w(weights, min_found, max_nmes):
    scores = evaluate("300w", shared_data("300w"), weights=weights)
    for subset, max_nme in zip(("common", "challenging"), max_nmes, strict=True):
        assert scores[subset]["found"] >= min_found
        assert scores[subset]["nme"] <= max_nme


def test_lids_on_real_photos():
    scores = evaluate("lids", shared_data("300w"))
    assert scores["slope"] >= 0.74
    assert scores["shut_excess_mm"] <= 1.5


def test_movement_on_real_faces():
    """It takes the first few of the published stills, for time."""
    scores = evaluate("movement", shared_data("kinect-faces"), limit=8)
    for feature, min_share in (("brow", 0.7), ("corner", 0.87)):
        assert scores[feature]["tracked"] == 8
        assert scores[feature]["share"] >= min_share
        assert max(scores[feature][name] for name in ("drift_mm", "after_image_mm")) <= 0.25


def test_irises_gaze_and_profiles_of_the_people_kept_out_of_training():
    scores = evaluate("eyes", shared_data("free-faces"))
    assert scores["irises"]["found"] == 40
    assert scores["irises"]["error_mm"] <= 0.44
    assert scores["into_the_lens"]["gaze_deg"] <= 3.3
    assert evaluate("profiles", shared_data("free-faces"))["found"] >= 0.9


def test_whole_scenes_and_photos_without_faces(measured):
    scores = figures(measured["scenes"])
    assert min(scores["found"].values()) >= 0.94
    assert scores["false_faces"] <= scores["photos_without_faces"] / 100


def test_videos_with_passing_hands(measured):
    scores = figures(measured["videos"])
    del scores["weights"]
    assert [(list(s["faces_in_each_frame"]), s["ids"]) for s in scores.values()] == [(["1"], 1)] * 4


def test_labelled_scans(measured):
    scores = figures(measured["scans"])
    assert scores["error_mm"] <= 2.9
    assert max(scores[name]["worst_placement_gap_mm"] for name in ("menpo", "flame", "rvcg")) <= 0.2


def test_response(measured):
    scores = figures(measured["response"])
    for span in ("eye_corners", "mouth_width", "mouth_opening"):
        assert 0.93 <= scores[f"{span}_slope"] <= 1.05


def test_filmed_heads():
    """The lips vary much between people, so they are scored on all sixteen."""
    people = PersonRenderer(load_head_model(shared_data("ict-facekit")))
    subjects = [SyntheticSubject(people, number, Tracker) for number in range(16)]
    lips, droop = takes.score(takes.lips, subjects), takes.score(takes.droop, subjects[:8])
    trust = takes.stills(subjects[:3])
    for mode in ("depth", "fused"):
        for part in ("jaw", "lip"):
            assert lips[f"{mode} {part}_amplitude"]["mean"] >= 0.85
            assert abs(lips[f"{mode} {part}_late_frames"]["most"]) < 0.5
        assert droop[f"{mode} frown_mm"]["mean"] >= 6
        assert abs(droop[f"{mode} frown_other_corner_mm"]["mean"]) < 1.5
        assert trust[mode]["within_2.5_sigma"] >= 0.9


def test_the_synthetic_set_has_not_changed():
    """It shares the training renderer, so a change there could ease it unnoticed."""
    people = PersonRenderer(load_head_model(shared_data("ict-facekit")))
    first = list(stills.renders(people, stills.SYNTHETIC_SEED, 4))
    seen = [
        (*r.truth.points_mm[30], r.visible.sum(), 100 * (r.frame.depth > 0).mean()) for r in first
    ]
    expected = [
        (225.6, 294.2, 1338.3, 63, 99.7),
        (-26.2, 115.5, 567.9, 62, 16.1),
        (276.0, -98.3, 869.7, 34, 20.6),
        (-234.1, -11.6, 723.2, 58, 17.6),
    ]
    assert np.allclose(seen, expected, atol=0.2)


def test_a_missing_data_set_gets_one_line(tmp_path):
    for name, words in [
        ("kinect", "labels.json"),
        ("clips", "mannequin"),
        ("synthetic", "FaceKit"),
        ("300w", "testset"),
    ]:
        assert_one_line_error(run("evaluate", name, tmp_path), tmp_path, words)
