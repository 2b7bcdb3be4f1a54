"""The head model's fit, on faces that are built from the model, so that the truth is exact."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import DEMO, demo_frame, save_clip, shared_data

from depthmark import MESH_TRIANGLES, DepthmarkError, Frame, Tracker, mesh
from depthmark.benchmarks.accuracy.real.head_fit import mesh_gaps_mm
from depthmark.cli.main import main
from depthmark.engine.core.camera_model import CameraModel
from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.engine.core.view import CAMERA_DOWN, look_at
from depthmark.engine.head_fit.fitter import HeadFit
from depthmark.engine.head_fit.neutral import average_neutral
from depthmark.engine.postprocess.make_face import make_face
from depthmark.geometry import project, rigid_transform, rotation_from_angles, square_pinhole
from depthmark.models.spec import EXPRESSIONS
from depthmark.names import BLENDSHAPES, GAZE_SHAPES, POINT_NAMES
from depthmark.synthetic.canvas import Canvas

MODEL, K = mesh.load_mesh_model(), square_pinhole(500, 100, 100)
NO_OFFSETS = np.zeros((68, 3))


def posed(person=0, angles_deg=(0, 0, 0), modality="fused", gaze_deg=None, **weights):
    """Return a measurement of one of the model's people, its depth, and its true vertices."""
    identity = np.random.default_rng(person).normal(size=mesh.IDENTITY_MODES) * (person > 0)
    shapes = np.array([weights.get(name, 0) for name in MODEL.shape_names], np.float32)
    pose = rigid_transform(rotation_from_angles(*angles_deg), (0, -25, 600))
    in_head_mm = MODEL.mean_mm + np.tensordot(np.r_[identity, shapes], MODEL.modes_mm, 1)
    vertices_mm, canvas = in_head_mm @ pose[:3, :3].T + pose[:3, 3], Canvas(K, 200, 200)
    canvas.mesh(pose, np.float32(in_head_mm), MESH_TRIANGLES.copy(), np.ones(len(in_head_mm), "u1"))
    face = Measurement(
        modality=modality,
        score=1.0,
        median_sigma_mm=1.0,
        can_start_track=True,
        can_keep_track=True,
        points_mm=vertices_mm[:68].copy(),
        sigma_mm=np.ones(68, np.float32),
        visible=np.ones(68, bool),
        pose=pose,
        expression=np.zeros(len(EXPRESSIONS), np.float32),
        centre_mm=pose[:3, 3],
        next_view=look_at(pose[:3, 3], CAMERA_DOWN, 1.0),
        converged=True,
    )
    if gaze_deg is not None:
        gaze = pose[:3, :3] @ rotation_from_angles(*gaze_deg, 0) @ (0, 0, -1)
        irises_mm = vertices_mm[[[37, 40], [43, 46]]].mean(axis=1)
        face = face._replace(gaze_by_eye=np.array([gaze, gaze]), iris_mm=irises_mm)
    return face, DepthImage(canvas.depth_mm, 1.0, K), vertices_mm


def shown(fit, frames, **how):
    face, depth, _ = posed(**how)
    return [fit.update(face, depth) for _ in range(frames)][-1]


def active(fitted, least=0.2):
    return {name for name, weight in fitted.blendshapes.items() if weight > least}


def test_the_mesh_is_one_symmetric_surface_whose_first_vertices_are_the_landmarks():
    rest_mm, targets = mesh.rig(None)
    assert 1000 <= len(rest_mm) == len(np.unique(MESH_TRIANGLES)) <= 2500
    assert mesh.MESH_FILE.stat().st_size < 2_000_000
    edges = np.stack([MESH_TRIANGLES, np.roll(MESH_TRIANGLES, 1, axis=1)], axis=2).reshape(-1, 2)
    assert len(np.unique(edges, axis=0)) == len(edges), "neighbours wind the same way"
    assert rest_mm[[36, 45]].sum(axis=0) == pytest.approx(0, abs=1e-3)
    assert np.sort(rest_mm[:, 0]) == pytest.approx(np.sort(-rest_mm[:, 0]), abs=0.5)
    assert rest_mm[:, 2].argmin() in np.flatnonzero(np.abs(rest_mm - rest_mm[30]).max(axis=1) < 8)
    assert targets.keys() >= set(BLENDSHAPES)


def test_the_shipped_model_is_what_its_script_builds():
    from depthmark.training.mesh_model import build_mesh_model

    built = build_mesh_model(shared_data("ict-facekit"))
    assert (built["triangles"] == MESH_TRIANGLES).all()
    assert built["mean_mm"] == pytest.approx(MODEL.mean_mm, abs=1e-3)
    assert (built["modes_mm"][mesh.IDENTITY_MODES :] == MODEL.modes_mm[mesh.IDENTITY_MODES :]).all()


def test_stored_coefficients_keep_their_meaning():
    weights = np.sin(np.arange(mesh.IDENTITY_MODES + mesh.SHAPES)) / 4
    vertices_mm = mesh.head_mesh_mm(np.r_[1, np.eye(3, 4).ravel(), weights])
    stored_mm = [1.29, 106.6, -21.48, 38.76, 83.03, -3.48]
    assert vertices_mm[[8, 1000]].ravel() == pytest.approx(stored_mm, abs=0.01)
    with pytest.raises(DepthmarkError, match="upgrade"):
        mesh.head_mesh_mm(np.r_[2, np.eye(3, 4).ravel(), weights])


def test_the_mesh_is_built_without_numba():
    program = (
        "import sys; from depthmark import MESH_TRIANGLES, mesh; mesh.rig(None);"
        "assert not {'numba', 'onnxruntime', 'cv2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("angles_deg", [(0, 0, 0), (35, -15, 100)])
def test_the_mesh_finds_each_vertex_of_an_unknown_face_and_leaves_the_points(angles_deg):
    face, depth, true_mm = posed(1, angles_deg, jawOpen=0.5, mouthSmileLeft=0.7)
    before_mm = face.points_mm.copy()
    reported = make_face(0, face, HeadFit(None).update(face, depth), CameraModel(K), None)
    assert np.linalg.norm(reported.mesh_mm - true_mm, axis=1).mean() < 1.0
    assert (face.points_mm == before_mm).all()


@pytest.mark.parametrize("mode", ["depth", "fused"])
def test_the_tracker_s_mesh_lies_on_the_depth(mode):
    frame = demo_frame(9, color=DEMO["color"][9])
    (face,) = Tracker(mode).process(frame).faces
    gaps_mm, facing = mesh_gaps_mm(face, frame)
    assert np.median(gaps_mm[facing > 0.5]) < 1.0
    assert Tracker("color").process(frame).faces[0].mesh_mm is None


@pytest.mark.parametrize("name", sorted(set(EXPRESSIONS) & set(BLENDSHAPES) - {"mouthClose"}))
def test_each_shape_is_read_on_its_own_side(name):
    shown(fit := HeadFit(None), 3, person=2)
    weights = shown(fit, 5, person=2, **{name: 1.0}).blendshapes
    assert max(weights, key=weights.get) == name
    twin = name.replace("Left", "Right") if "Left" in name else name.replace("Right", "Left")
    assert twin == name or weights[twin] < 0.1


@pytest.mark.parametrize("modality", ["fused", "color"])
def test_weights_do_not_follow_the_pose(modality):
    fit = HeadFit(NO_OFFSETS)
    for angles_deg in [(0, 0, 0), (0, 20, 0), (0, -20, 0), (30, 0, 40), (-30, 10, 0)]:
        fitted = shown(fit, 3, person=3, angles_deg=angles_deg, modality=modality)
        assert fitted.blendshapes["jawOpen"] < 0.03
        assert not active(fitted)


def test_a_wrongly_assumed_focal_length_is_no_expression():
    face = posed(modality="color", angles_deg=(35, 0, 0))[0]
    # A long lens took the photo from 3 m, and the points are put on the rays of a short one.
    to_face_mm = face.points_mm - face.centre_mm
    to_face_mm[:, :2] *= (1 + to_face_mm[:, 2:] / 300) / (1 + to_face_mm[:, 2:] / 3000)
    pose = rigid_transform(face.pose[:3, :3], (0, 0, 300))
    near = face._replace(points_mm=to_face_mm + pose[:3, 3], pose=pose)
    shown(fit := HeadFit(NO_OFFSETS), 1, modality="color")
    from_rest = HeadFit(NO_OFFSETS, average_neutral([fit.as_neutral()]))
    assert not active(from_rest.update(near, None), 0.02)


def test_a_mouth_that_narrows_has_not_moved_to_either_side():
    weights = shown(HeadFit(None), 3, mouthLeft=0.8, mouthRight=0.8).blendshapes
    assert max(weights["mouthLeft"], weights["mouthRight"]) < 0.1


def test_the_identity_learns_from_the_first_frames_and_then_only_now_and_then():
    fit, turns = HeadFit(None), [(yaw_deg, 0, 0) for yaw_deg in range(-40, 41, 2)]
    coefficients = np.array(
        [shown(fit, 1, person=7, angles_deg=a).mesh_coefficients for a in turns]
    )
    has_learned = np.diff(coefficients[:, mesh.IDENTITY], axis=0).any(axis=1)
    assert has_learned[:2].all() and 1 <= has_learned[2:].sum() <= 4


def test_a_held_expression_neither_fades_nor_leaves_an_after_image():
    fit, held = HeadFit(None), {"browOuterUpLeft": 0.8, "mouthSmileRight": 0.8}
    before = shown(fit, 5, person=4)
    early, late = shown(fit, 5, person=4, **held), shown(fit, 600, person=4, **held)
    assert early.blendshapes["browOuterUpLeft"] > 0.5
    assert late.blendshapes == pytest.approx(early.blendshapes, abs=0.01)
    assert shown(fit, 3, person=4).blendshapes == pytest.approx(before.blendshapes, abs=0.01)


@pytest.mark.parametrize("modality", ["fused", "color"])
def test_nothing_passes_to_someone_who_takes_a_face_s_place(modality):
    shown(fit := HeadFit(NO_OFFSETS), 10, person=5, modality=modality)
    after, alone = (
        shown(each, 1, person=8, modality=modality) for each in (fit, HeadFit(NO_OFFSETS))
    )
    assert after.blendshapes == alone.blendshapes
    assert np.array_equal(after.mesh_coefficients, alone.mesh_coefficients)


def test_a_resting_droop_is_reported_until_it_is_saved_as_the_neutral_face():
    droop, fit = {"person": 6, "mouthFrownLeft": 1.5}, HeadFit(None)
    assert shown(fit, 300, **droop).blendshapes["mouthFrownLeft"] > 0.6
    from_rest = HeadFit(None, average_neutral([fit.as_neutral()]))
    assert not active(shown(from_rest, 1, **droop), 0.05)
    smiling = shown(from_rest, 3, **droop, mouthSmileRight=0.8)
    assert active(smiling) == {"mouthSmileRight"}
    assert smiling.action_units["AU12"] == pytest.approx(2, abs=0.4)


@pytest.mark.parametrize(
    ("gaze_deg", "expected"),
    [
        ((15, 0), {"eyeLookOutRight", "eyeLookInLeft"}),  # towards the subject's right
        ((0, 15), {"eyeLookDownRight", "eyeLookDownLeft"}),
        ((0, -15), {"eyeLookUpRight", "eyeLookUpLeft"}),
    ],
)
def test_the_gaze_gives_its_shapes_and_turns_the_mesh_s_eyes(gaze_deg, expected):
    face, depth, _ = posed(0, (20, 10, 30), gaze_deg=gaze_deg, **dict.fromkeys(expected, 0.5))
    fitted = HeadFit(None).update(face, depth)
    assert active(fitted, 0.1) == expected, "lids that follow the gaze are no blink"
    assert [fitted.blendshapes[name] for name in expected] == pytest.approx([0.5] * 2, abs=0.01)
    targets = mesh.rig(None)[1]
    is_pupil = mesh.MESH_COLORS.max(axis=1) < 30
    moves_mm = sum(targets[name] for name in expected)[is_pupil].mean(axis=0) @ face.pose[:3, :3].T
    assert (
        moves_mm @ (face.gaze_by_eye[0] + face.pose[:3, 2]) > 0.9 * np.linalg.norm(moves_mm) * 0.26
    )


def test_a_shut_eye_has_a_blink_but_no_gaze_and_no_iris():
    face, depth, _ = posed(gaze_deg=(10, 0), eyeBlinkRight=1.0)
    face.gaze_by_eye[0] = face.iris_mm[0] = np.nan
    reported = make_face(0, face, HeadFit(None).update(face, depth), CameraModel(K), None)
    assert reported.blendshapes["eyeBlinkRight"] > 0.7
    assert reported.blendshapes.keys() & GAZE_SHAPES == {n for n in GAZE_SHAPES if "Left" in n}
    assert np.isnan(reported.iris_px[0]).all() and np.isfinite(reported.mesh_mm).all()
    assert reported.iris_px[1] == pytest.approx(project(face.iris_mm[1], K))
    assert reported.gaze == pytest.approx(face.gaze_by_eye[1])


def test_what_was_not_measured_is_left_out():
    face, depth, _ = posed()
    right_half = np.array([not name.startswith("left_") for name in POINT_NAMES])
    seen = HeadFit(None).update(face._replace(visible=right_half), depth).blendshapes
    for shape in ("mouthSmile", "mouthFrown", "eyeBlink", "browDown"):
        assert (f"{shape}Right" in seen, f"{shape}Left" in seen) == (True, False)
    one_lid = HeadFit(None).update(face._replace(lids_measured=(False, True)), depth)
    assert not [name for name in one_lid.blendshapes if "eye" in name and "Right" in name]
    assert "eyeBlinkLeft" in one_lid.blendshapes and "AU45" not in one_lid.action_units
    flat = HeadFit(NO_OFFSETS).update(face._replace(modality="color"), depth)
    assert flat.mesh_coefficients is None and "cheekPuff" not in flat.blendshapes


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code or 0


def test_the_command_saves_a_neutral_face_that_track_measures_from(tmp_path):
    # Someone whose mouth is open at rest.
    clip = save_clip(tmp_path / "rest.npz", depth=DEMO["depth"][[9] * 4])
    saved, out = tmp_path / "rest.json", tmp_path / "out.jsonl"
    assert command("neutral", clip, "--out", saved) == 0
    assert command("neutral", clip, "--out", saved) == 2, "it replaces nothing by itself"
    assert json.loads(saved.read_text())["version"] == 1
    saved.write_text(json.dumps(json.loads(saved.read_text()), indent=2), "utf-8-sig", None, "\r\n")
    assert command("track", clip, "--neutral", saved, "--out", out) == 0
    (face,) = json.loads(out.read_text().splitlines()[-1])["faces"]
    assert max(face["blendshapes"].values()) < 0.1
    assert Tracker().process(demo_frame(9)).faces[0].blendshapes["jawOpen"] > 0.3


@pytest.mark.parametrize("saved_with", ["depth", "color", "fused"])
def test_a_neutral_face_serves_every_mode(tmp_path, saved_with):
    rest, smile = (demo_frame(n, color=DEMO["color"][n]) for n in (0, 27))
    Tracker(saved_with).save_neutral([rest], path := tmp_path / "rest.json")
    for mode in ("depth", "color", "fused"):
        tracker = Tracker(mode, neutral=path)
        weights = tracker.process(rest).faces[0].blendshapes
        unsaved = GAZE_SHAPES if saved_with == "depth" else ()  # Depth shows no resting gaze.
        assert max(weights[name] for name in weights if name not in unsaved) < 0.3
        tracker.reset()
        assert tracker.process(smile).faces[0].action_units["AU12"] > 2


def test_only_one_whole_face_at_rest_makes_a_neutral_face(tmp_path):
    path, color, covered = tmp_path / "rest.json", DEMO["color"][0], DEMO["depth"][0].copy()
    covered[139:200, 150:274] = 490
    for frames, cause in (
        ([Frame(color=0 * color)], "no face"),
        ([Frame(color=np.hstack([color, color]))], "several faces"),
        ([demo_frame(), *[demo_frame(depth=covered)] * 3], "hidden"),
        ([demo_frame(n) for n in range(2, 17)], "not at rest"),
    ):
        with pytest.raises(DepthmarkError, match=cause):
            Tracker().save_neutral(frames, path)
    shown(turned := HeadFit(None), 1, angles_deg=(40, 0, 0))
    with pytest.raises(DepthmarkError, match="turned"):
        average_neutral([turned.as_neutral()])
    assert not path.exists()


def test_a_bad_neutral_file_is_named_with_its_fault(tmp_path):
    Tracker().save_neutral([demo_frame()], path := tmp_path / "rest.json")
    good = json.loads(path.read_text())
    for text, cause in (
        ("", "not a file that"),
        ("[" * 100_000, "not a file that"),
        ("[1]", "not a file that"),
        (json.dumps(good)[:-40], "not a file that"),
        (json.dumps(good | {"version": 2}), "version 2: upgrade"),
        (json.dumps(good | {"points_mm": good["points_mm"][1:]}), "points_mm should hold 68 by 3"),
        (json.dumps(good | {"expression": [None] * 45}), "expression should hold"),
    ):
        path.write_text(text)
        with pytest.raises(DepthmarkError, match=f"rest.json: .*{cause}"):
            Tracker(neutral=path)
    with pytest.raises(DepthmarkError, match=r"missing\.json"):
        Tracker(neutral=tmp_path / "missing.json")
