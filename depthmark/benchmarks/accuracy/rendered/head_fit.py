"""The head model's fit on rendered heads: blendshapes, action units, and the mesh's surface."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from trimesh.triangles import closest_point

from depthmark.benchmarks.accuracy.common import NewTracker, distances, mean
from depthmark.benchmarks.accuracy.rendered.subjects import MODES, SEED, SyntheticSubject
from depthmark.engine.head_fit.blendshapes import name_true_weights
from depthmark.errors import DepthmarkError
from depthmark.face import Face
from depthmark.frame import Frame
from depthmark.geometry import rotation_from_angles
from depthmark.mesh import GAZE_RANGE_DEG
from depthmark.names import ACTION_UNITS, BLENDSHAPES, GAZE_SHAPES
from depthmark.synthetic.expressions import random_expression
from depthmark.synthetic.person import Placement, load_people
from depthmark.synthetic.sequences import RenderedFrame, photograph

_PEOPLE, _REST_FRAMES, _EXPRESSIONS, _GLANCES = 80, 3, 20, 4
_MAX_GLANCE_DEG = (30, 20)  # to each side, and up or down
_TURN_DEG = (18, 10, 7)  # the deviations of yaw, pitch and roll
_MIN_CORRELATION = 0.7
_MESH_PEOPLE, _MESH_EXPRESSIONS, _NEAR_TRIANGLES = 40, 2, 8

type _Shown = tuple[Frame, dict[str, float]]  # a frame, and the true weights that it is scored by


def _subjects(head_model: Path, new_tracker: NewTracker, count: int) -> list[SyntheticSubject]:
    people = load_people(head_model)
    return [SyntheticSubject(people, number, new_tracker) for number in range(count)]


def _random_placements(subject: SyntheticSubject, count: int) -> list[Placement]:
    rng, rest = np.random.default_rng([SEED, subject.number, 2]), subject.placed()
    return [
        replace(
            rest,
            rotation=rotation_from_angles(*rng.normal(0, _TURN_DEG)),
            expression=random_expression(rng),
        )
        for _ in range(count)
    ]


def _looking(shot: RenderedFrame, left_deg: float = 0.0, down_deg: float = 0.0) -> Frame:
    left, down = np.radians([left_deg, down_deg])
    gaze = np.array([np.sin(left) * np.cos(down), np.sin(down), -np.cos(left) * np.cos(down)])
    return replace(shot.frame, color=photograph(shot.canvas, shot.truths[0], gaze))


def _with_expression(shot: RenderedFrame) -> _Shown:
    truth = name_true_weights(shot.truths[0].expression)
    return _looking(shot), {name: truth[name] for name in truth if name not in GAZE_SHAPES}


def _with_glance(shot: RenderedFrame, rng: np.random.Generator) -> _Shown:
    """Return the frame with its eyes turned at random, and the true weights of the gaze."""
    left_deg, down_deg = rng.uniform(-1, 1, 2) * _MAX_GLANCE_DEG
    angles_deg = [left_deg, -left_deg, -down_deg, down_deg]  # the right eye's in, out, up and down
    weights = np.array(angles_deg)[[0, 1, 2, 3, 1, 0, 2, 3]].clip(0) / GAZE_RANGE_DEG
    return _looking(shot, left_deg, down_deg), dict(zip(GAZE_SHAPES, weights, strict=True))


def _measured(
    subject: SyntheticSubject, rest: list[Frame], shown: list[_Shown], neutral: Path
) -> Iterator[tuple[str, dict[str, float], Face]]:
    """Yield each face as a still, after frames at rest, and measured from a neutral face."""
    tracker = subject.new_tracker(mode="fused")
    for frame, truth in shown:
        tracker.reset()
        yield from (("still", truth, face) for face in tracker.process(frame).faces[:1])
    tracker.reset()
    try:
        tracker.save_neutral(rest, neutral, overwrite=True)
    except DepthmarkError:  # These frames then count as not found.
        return
    with_neutral = subject.new_tracker(mode="fused", neutral=neutral)
    for setting, its_tracker in (("followed", tracker), ("with_neutral", with_neutral)):
        for frame, truth in shown:
            # The head jumps from pose to pose as no real one can, so each is shown twice.
            _, result = its_tracker.process_many([frame] * 2)
            yield from ((setting, truth, face) for face in result.faces[:1])


def blendshapes(head_model: Path, new_tracker: NewTracker, limit: int = _PEOPLE) -> dict[str, Any]:
    """Return how each blendshape and action unit correlates with the truth, in fused mode.

    The shapes of the gaze are scored on frames of their own, in which the face is at rest.
    """
    pairs: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    found: dict[str, int] = defaultdict(int)
    with TemporaryDirectory() as scratch:
        for subject in _subjects(head_model, new_tracker, limit):
            at_rest, rng = subject.placed(), np.random.default_rng([SEED, subject.number, 3])
            placements = _random_placements(subject, _EXPRESSIONS + _GLANCES)
            placements[_EXPRESSIONS:] = [
                replace(each, expression=at_rest.expression) for each in placements[_EXPRESSIONS:]
            ]
            shots = subject.alone([at_rest] * _REST_FRAMES + placements)
            rest = [_looking(shot) for shot in shots[:_REST_FRAMES]]
            shown = [_with_expression(shot) for shot in shots[_REST_FRAMES:-_GLANCES]]
            shown += [_with_glance(shot, rng) for shot in shots[-_GLANCES:]]
            for setting, truth, face in _measured(subject, rest, shown, Path(scratch, "rest.json")):
                found[setting] += 1
                for name, value in (face.blendshapes | face.action_units).items():
                    if name in truth:
                        pairs[setting][name].append((value, truth[name]))
    return {"frames": limit * (_EXPRESSIONS + _GLANCES)} | {
        setting: {"found": found[setting]} | _correlations(pairs[setting]) for setting in pairs
    }


def _correlations(pairs: dict[str, list[tuple[float, float]]]) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for kind, names in (("blendshapes", BLENDSHAPES), ("action_units", ACTION_UNITS)):
        values = {name: np.transpose(pairs[name]) for name in names if pairs[name]}
        figures[kind] = {
            name: np.corrcoef(each)[0, 1] if each.std(axis=1).all() else 0.0
            for name, each in values.items()
        }
        figures[f"{kind}_that_pass"] = int(
            sum(each >= _MIN_CORRELATION for each in figures[kind].values())
        )
    return figures


def mesh(head_model: Path, new_tracker: NewTracker, limit: int = _MESH_PEOPLE) -> dict[str, Any]:
    """Return the mean distance from the mesh's vertices, hidden ones too, to the true surface."""
    errors_mm: dict[str, list[float]] = defaultdict(list)
    trackers = {mode: new_tracker(mode=mode) for mode in MODES}
    for subject in _subjects(head_model, new_tracker, limit):
        placements, model = _random_placements(subject, _MESH_EXPRESSIONS), subject.people.model
        skin = model.triangles[~(model.is_teeth | model.is_gums)[model.triangles].any(axis=1)]
        for placement, shot in zip(placements, subject.alone(placements), strict=True):
            rng = np.random.default_rng(SEED + subject.number)
            triangles_mm = subject.people.bare_vertices_mm(rng, placement)[skin]
            for mode, tracker in trackers.items():
                tracker.reset()
                meshes_mm = (face.mesh_mm for face in tracker.process(shot.frame).faces[:1])
                errors_mm[mode] += [
                    surface_gaps_mm(each, triangles_mm).mean()
                    for each in meshes_mm
                    if each is not None
                ]
    return {"frames": limit * _MESH_EXPRESSIONS} | {
        mode: {"found": len(each), "mean_mm": mean(each), "worst_mm": max(each, default=None)}
        for mode, each in errors_mm.items()
    }


def surface_gaps_mm(points_mm: np.ndarray, triangles_mm: np.ndarray) -> np.ndarray:
    """Return the distance from each (N, 3) point to the nearest of (T, 3, 3) small triangles."""
    origin_mm = points_mm.mean(axis=0)
    centres_mm = (triangles_mm.mean(axis=1) - origin_mm).astype(np.float32)
    costs = (centres_mm**2).sum(axis=1) - 2 * (points_mm - origin_mm).astype(
        np.float32
    ) @ centres_mm.T
    near = costs.argpartition(_NEAR_TRIANGLES)[:, :_NEAR_TRIANGLES]
    repeated_mm = points_mm.repeat(_NEAR_TRIANGLES, axis=0)
    gaps_mm = distances(closest_point(triangles_mm[near.ravel()], repeated_mm), repeated_mm)
    return np.nanmin(gaps_mm.reshape(near.shape), axis=1)
