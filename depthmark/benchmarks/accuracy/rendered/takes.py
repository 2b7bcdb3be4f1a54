"""The benchmarks on filmed heads: fast lips, one-sided expressions, covered faces, and ids.

Each runs with default settings, on depth alone and on depth with a doll's colours.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker, angle_deg, distances, in_mm, mean
from depthmark.benchmarks.accuracy.rendered.stills import blendshape_correlations
from depthmark.benchmarks.accuracy.rendered.subjects import (
    MODES,
    SEED,
    Figures,
    SyntheticSubject,
    score,
    subjects_of,
)
from depthmark.face import Face
from depthmark.geometry import project, rigid_transform
from depthmark.models.spec import EXPRESSIONS, INNER, NUM_LANDMARKS
from depthmark.synthetic import props, scene
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.expressions import Pull
from depthmark.synthetic.person import GroundTruth, Placement
from depthmark.synthetic.sequences import RenderedFrame

_STILLS = 30
_FPS, _LIP_HZ, _LIP_MM, _DROOP_MM = 30, 6, 10.0, 8.0
_HELD_FRAMES = 12
_LOWER_LIP, _CORNERS = 57, {"Right": 48, "Left": 54}
_SIDED = ("mouthSmile", "mouthFrown", "browOuterUp", "browDown", "eyeBlink")


def _in_head_mm(faces: list[list[Face]]) -> np.ndarray:
    """Return each frame's points in the head's frame, with NaN for one that has no metric face."""
    found = (each[0].points_head_mm if each else None for each in faces)
    return np.array([np.full((NUM_LANDMARKS, 3), np.nan) if p is None else p for p in found])


def lips(subject: SyntheticSubject) -> Figures:
    """Yield how a fast lower lip is followed, moved by the jaw or alone, on a turning head."""
    times_s = np.arange(2 * _FPS) / _FPS
    phases, yaws_deg = 2 * np.pi * _LIP_HZ * times_s, 25 * np.sin(np.pi * times_s)
    moves = {"jaw": ["jawOpen"], "lip": ["mouthLowerDownLeft", "mouthLowerDownRight"]}
    for name, shapes in moves.items():
        most = 1 / sum(1 / subject.weight_for(shape, _LOWER_LIP, _LIP_MM) for shape in shapes)
        shots = subject.alone(
            [
                subject.placed(yaw_deg, **dict.fromkeys(shapes, most * (1 - np.cos(phase)) / 2))
                for phase, yaw_deg in zip(phases, yaws_deg, strict=True)
            ]
        )
        for mode in MODES:
            measured_mm = _in_head_mm(subject.tracked(shots, mode))[:, _LOWER_LIP, 1]
            wave = -4 * np.mean((measured_mm - measured_mm.mean()) * np.exp(-1j * phases))
            yield f"{mode} {name}_amplitude", abs(wave) / _LIP_MM
            yield f"{mode} {name}_late_frames", -np.angle(wave) / (2 * np.pi * _LIP_HZ) * _FPS


def _held(
    subject: SyntheticSubject, changed: Placement
) -> Iterator[tuple[str, list[list[Face]], list[list[Face]]]]:
    """Yield each mode's faces at rest, and those after the change, once each has settled."""
    shots = subject.alone([subject.placed()] * _HELD_FRAMES + [changed] * _HELD_FRAMES)
    for mode in MODES:
        faces = subject.tracked(shots, mode)
        yield mode, faces[_HELD_FRAMES // 2 : _HELD_FRAMES], faces[-_HELD_FRAMES // 2 :]


def droop(subject: SyntheticSubject) -> Figures:
    """Yield how far one mouth corner is seen to sink, in a frown and when pulled straight down."""
    side, other = list(_CORNERS)[:: 1 - 2 * (subject.number % 2)]
    shape = f"mouthFrown{side}"
    frown = subject.placed(**{shape: subject.weight_for(shape, _CORNERS[side], _DROOP_MM)})
    pulled = replace(frown, pulls=(Pull(EXPRESSIONS.index(shape), np.array([0, 1, 0]), 15),))
    for name, changed in (("frown", frown), ("pull", pulled)):
        for mode, before, after in _held(subject, changed):
            down_mm = (_in_head_mm(after) - _in_head_mm(before)).mean(axis=0)[:, 1]
            yield f"{mode} {name}_mm", down_mm[_CORNERS[side]]
            yield f"{mode} {name}_other_corner_mm", down_mm[_CORNERS[other]]


def sides(subject: SyntheticSubject) -> Figures:
    """Yield how much each side's blendshape changes when only one side moves."""
    side, other = list(_CORNERS)[:: 1 - 2 * (subject.number % 2)]
    for shape in _SIDED:
        for mode, before, after in _held(subject, subject.placed(**{shape + side: 1})):
            for name, its_side in (("moved", side), ("other", other)):
                old, new = (
                    [face.blendshapes.get(shape + its_side, np.nan) for f in each for face in f]
                    for each in (before, after)
                )
                yield f"{mode} {shape}_{name}", np.mean(new or np.nan) - np.mean(old or np.nan)


def steady_pose(subject: SyntheticSubject) -> Figures:
    """Yield how far an expression moves the pose. "rest" shows how far noise alone does."""
    smile = {"mouthSmileLeft": 1.0, "mouthSmileRight": 1.0}
    for name, weights in (("rest", {}), ("open", {"jawOpen": 0.7}), ("smile", smile)):
        for mode, *held in _held(subject, subject.placed(**weights)):
            old, new = (np.mean([f[0].pose.matrix for f in each if f], axis=0) for each in held)
            yield f"{mode} {name}_deg", angle_deg(old, new)
            yield f"{mode} {name}_mm", np.linalg.norm(new[:3, 3] - old[:3, 3])


def _hand(canvas: Canvas, truth: GroundTruth) -> None:
    # The curled fingers just touch the face.
    place_mm = truth.points_mm[54] + truth.rotation @ (15, 45, -70)
    props.hand(canvas, np.random.default_rng(0), rigid_transform(truth.rotation, place_mm))


def _mask(canvas: Canvas, truth: GroundTruth) -> None:
    landmarks = (truth.points_mm - truth.origin_mm) @ truth.rotation
    pose = rigid_transform(truth.rotation, truth.origin_mm)
    props.mask(canvas, np.random.default_rng(0), pose, landmarks)


def hidden(subject: SyntheticSubject) -> Figures:
    """Yield the share of points 17-67 whose `visible` is right, hidden and in sight."""
    for name, cover, yaw_deg in (("hand", _hand, 0), ("mask", _mask, 0), ("profile", None, 80)):
        turning = [subject.placed(yaw) for yaw in np.linspace(0, yaw_deg, _HELD_FRAMES)]
        shots = subject.alone(turning[:1]) + subject.alone(turning, cover=cover)
        seen = shots[-1].canvas.sees(shots[-1].truths[0].points_mm)[INNER]
        for mode in MODES:
            faces = subject.tracked(shots, mode)[-1]
            yield f"{mode} {name}_found", len(faces)
            for face in faces:
                yield f"{mode} {name}_hidden_flagged", 1 - face.visible[INNER][~seen].mean()
                yield f"{mode} {name}_seen_kept", face.visible[INNER][seen].mean()


def ids(subject: SyntheticSubject) -> Figures:
    """Yield whether two people keep their ids as they cross, and as one is hidden for 1 s."""
    there = np.linspace(-1, 1, 36)
    paths = {"crossing": (there, -there), "hiding": (np.insert(there, 18, [0] * _FPS), np.zeros(1))}
    front = subject.placed()
    for name, (near, far) in paths.items():
        casts = [
            {
                SEED - 1 - subject.number: replace(front, centre_mm=front.centre_mm + (x, 0, 250)),
                SEED + subject.number: replace(front, centre_mm=front.centre_mm + (y, 0, 0)),
            }
            for y, x in np.broadcast(210 * near, 260 * far)
        ]
        shots = subject.render_sequence(casts[:1] * 2 + casts + casts[-1:] * 10, width_mm=660)
        for mode in (*MODES, "color"):
            seen = list(map(_ids_by_person, shots, subject.tracked(shots, mode), strict=True))
            owners = {pair for each in seen for pair in each.items()}
            yield f"{mode} {name}_held", seen[1] == seen[-1] and len(owners) == len(seen[1]) == 2


def _ids_by_person(shot: RenderedFrame, faces: list[Face]) -> dict[int, int]:
    true_px = np.array([project(truth.points_mm, shot.canvas.K) for truth in shot.truths])
    return {int(distances(true_px, face.points_px).mean(1).argmin()): face.id for face in faces}


def stills(subjects: list[SyntheticSubject]) -> dict[str, Any]:
    """Return how far sigma and each blendshape can be trusted, in any pose and expression."""
    shots = []
    for subject in subjects:
        rng, (_, _, z_mm) = (
            np.random.default_rng([SEED, subject.number, 1]),
            subject.placed().centre_mm,
        )
        placements = (
            scene.random_placement(rng, np.array([0, 0, z_mm]), 1) for _ in range(_STILLS)
        )
        shots += subject.render_sequence([{int(rng.integers(2**31)): each} for each in placements])
    figures = {}
    for mode in (*MODES, "color"):
        tracker, found = subjects[0].new_tracker(mode=mode), []
        for shot in shots:
            tracker.reset()
            found += [(face, shot.truths[0]) for face in tracker.process(shot.frame).faces[:1]]
        within = [
            np.mean(distances(in_mm(face), truth.points_mm) < 2.5 * face.sigma_mm)
            for face, truth in found
            if face.sigma_mm is not None
        ]
        figures[mode] = {
            "found": len(found) / len(shots),
            "within_2.5_sigma": mean(within),
            "blendshape_correlation": blendshape_correlations(found),
        }
    return figures


PARTS = (lips, droop, sides, steady_pose, hidden, ids)


def movement(head_model: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return the figures of every part, over at most `limit` people."""
    subjects = subjects_of(head_model, new_tracker, limit)
    return {part.__name__: score(part, subjects) for part in PARTS} | {"stills": stills(subjects)}
