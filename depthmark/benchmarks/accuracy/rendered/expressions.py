"""The benchmarks on rendered people who hold an expression, move away, or replace each other."""

from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker, angle_deg, distances, in_mm, mean
from depthmark.benchmarks.accuracy.rendered.subjects import (
    MODES,
    SEED,
    Figures,
    SyntheticSubject,
    score,
    subjects_of,
)
from depthmark.benchmarks.accuracy.sides import asymmetry_slopes, eye_openings, side_differences
from depthmark.face import Face
from depthmark.geometry import square_pinhole
from depthmark.models.spec import INNER
from depthmark.synthetic.person import GroundTruth
from depthmark.synthetic.sensor_noise import Sensor
from depthmark.synthetic.sequences import Camera, RenderedFrame, render_sequence

# Each state is rendered a few times, with fresh noise, and those frames are shown in turn.
_RENDERS = 10
_REST_FRAMES, _HOLD_FRAMES, _SETTLING_FRAMES = 60, 120, 10
_SHAPES = {"brow_raise": "browOuterUp", "blink": "eyeBlink", "smile": "mouthSmile"}

_ONE_SIDED_STILLS = 12
# A one-sided face has one shape of each row on that side, at up to this weight.
_ONE_SIDED = (
    {"mouthSmile": 0.8, "mouthFrown": 1.6},
    {"eyeBlink": 1.0},
    {"browOuterUp": 1.0, "browInnerUp": 1.4, "browDown": 1.2},
)

_DISTANCES_MM = (400, 600, 800, 1000, 1200)
# A RealSense D435 at 848x480, whose disparities have a noise of 0.065 px.
STEREO = Sensor("stereo", 425, 3.06, 2, 2.5, 2.0, 0.8, baseline_mm=50, step_at_1m_mm=1.47)
_STEREO_FRAME_MM = 400


def _for(frames: int, renders: list[RenderedFrame]) -> list[RenderedFrame]:
    return list(islice(cycle(renders), frames))


def _true_in_head_mm(truth: GroundTruth) -> np.ndarray:
    return (truth.points_mm - truth.origin_mm) @ truth.rotation


def _reading_mm(name: str, points_head_mm: np.ndarray) -> float:
    """Return the length that an expression changes: the eyes' opening, or two points' height."""
    if name == "blink":
        return float(eye_openings(points_head_mm).mean())
    return float(points_head_mm[..., [19, 24] if name == "brow_raise" else [48, 54], 1].mean())


def held(subject: SyntheticSubject) -> Figures:
    """Yield how a held expression is reported, and how far it moves the head's frame."""
    shapes = ({f"{shape}Left": 1, f"{shape}Right": 1} for shape in _SHAPES.values())
    states = [subject.placed(), *(subject.placed(**weights) for weights in shapes)]
    renders = subject.alone([state for state in states for _ in range(_RENDERS)])
    rest, *moved = (renders[n : n + _RENDERS] for n in range(0, len(renders), _RENDERS))
    for name, changed in zip(_SHAPES, moved, strict=True):
        true_mm = [_reading_mm(name, _true_in_head_mm(r[0].truths[0])) for r in (rest, changed)]
        take = _for(_REST_FRAMES, rest) + _for(_HOLD_FRAMES, changed)
        starts = (
            _REST_FRAMES - _RENDERS,
            _REST_FRAMES + _SETTLING_FRAMES,
            len(take) - _RENDERS,
            len(take) + _SETTLING_FRAMES,
        )
        take += _for(_SETTLING_FRAMES + _RENDERS, rest)
        for mode in MODES:
            faces = [each[0] for each in subject.tracked(take, mode) if each]
            if len(faces) < len(take) or any(face.points_mm is None for face in faces):
                continue
            spells = [faces[start : start + _RENDERS] for start in starts]
            before, early, late, after = (
                _reading_mm(name, np.array([face.points_head_mm for face in spell]))
                for spell in spells
            )
            old, new = (np.mean([f.pose.matrix for f in spells[n]], axis=0) for n in (0, 2))
            label = f"{mode} {name}"
            yield f"{label} share", (early - before) / (true_mm[1] - true_mm[0])
            yield f"{label} drift_mm", abs(late - early)
            yield f"{label} after_image_mm", abs(after - before)
            yield f"{label} head_frame_mm", distances(new[:3, 3], old[:3, 3])
            yield f"{label} head_frame_deg", angle_deg(old, new)
            yield f"{label} within_2.5_sigma", _within_sigma(spells[1][-1], changed[0].truths[0])


def _within_sigma(face: Face, truth: GroundTruth) -> float:
    errors_mm = distances(in_mm(face), truth.points_mm)
    return float(np.mean((errors_mm < 2.5 * np.asarray(face.sigma_mm))[INNER]))


def replaced(subject: SyntheticSubject) -> Figures:
    """Yield how far a person who takes another's place, with no gap, is from being alone."""
    placement = subject.placed()
    first = subject.render_sequence([{SEED - 1 - subject.number: placement}] * _RENDERS)
    second = subject.alone([placement] * _RENDERS)
    for mode in MODES:
        after = subject.tracked(_for(_REST_FRAMES, first) + _for(2 * _RENDERS, second), mode)[-1]
        alone = subject.tracked(_for(2 * _RENDERS, second), mode)[-1]
        for one, other in zip(after, alone, strict=False):
            yield f"{mode} points_mm", distances(in_mm(one), in_mm(other)).mean()
            yield f"{mode} pose_deg", angle_deg(one.pose.matrix, other.pose.matrix)


def expressions(
    head_model: Path, new_tracker: NewTracker, limit: int | None = None
) -> dict[str, Any]:
    """Return the figures of `held` and `replaced`, over at most `limit` people."""
    subjects = subjects_of(head_model, new_tracker, limit)
    return {part.__name__: score(part, subjects) for part in (held, replaced)}


def _one_sided(subject: SyntheticSubject) -> list[RenderedFrame]:
    rng, stills = np.random.default_rng([SEED, subject.number, 2]), []
    for _ in range(_ONE_SIDED_STILLS):
        shapes = [(str(rng.choice(list(row))), row) for row in _ONE_SIDED]
        side = str(rng.choice(["Left", "Right"]))
        weights = {shape + side: row[shape] * rng.uniform(0.3, 1) for shape, row in shapes}
        stills.append({int(rng.integers(2**31)): subject.placed(rng.uniform(-15, 15), **weights)})
    return subject.render_sequence(stills)


def asymmetry(
    head_model: Path, new_tracker: NewTracker, limit: int | None = None
) -> dict[str, Any]:
    """Return Asymmetry's slopes on one-sided stills, twelve before each of `limit` sensors."""
    stills = [s for each in subjects_of(head_model, new_tracker, limit) for s in _one_sided(each)]
    figures = {}
    for mode in MODES:
        tracker, pairs = new_tracker(mode=mode), []
        for still in stills:
            tracker.reset()
            for face in tracker.process(still.frame).faces[:1]:
                if face.points_head_mm is not None:
                    pairs.append((_true_in_head_mm(still.truths[0]), face.points_head_mm))
        true, measured = side_differences(np.reshape(pairs, (-1, 2, 68, 3))[..., :2]).swapaxes(0, 1)
        found = {"stills": len(stills), "found": len(pairs) / len(stills)}
        figures[mode] = found | asymmetry_slopes(true, measured)
    return figures


def eye_spans(subject: SyntheticSubject) -> Figures:
    """Yield the error of the eye span at each distance, from a stereo camera's depth alone."""
    errors_mm = []
    for distance_mm in _DISTANCES_MM:
        side_px = round(_STEREO_FRAME_MM * STEREO.focal_px / distance_mm)
        K = square_pinhole(STEREO.focal_px, side_px / 2, side_px / 2)
        camera = Camera(K, side_px, side_px, STEREO, subject.number)
        placement = replace(subject.placed(), centre_mm=np.array([0.0, 0.0, distance_mm]))
        casts = [{SEED + subject.number: placement}] * _RENDERS
        take = list(render_sequence(subject.people, camera, casts))
        found = [in_mm(faces[0]) for faces in subject.tracked(take, "depth") if faces]
        span_mm = mean([distances(*points_mm[[36, 45]]).item() for points_mm in found]) or np.nan
        errors_mm.append(span_mm - distances(*take[0].truths[0].points_mm[[36, 45]]))
        yield f"error_mm at {distance_mm / 1000} m", errors_mm[-1]
    yield "change_mm", abs(errors_mm[-1] - errors_mm[0])


def eye_span(head_model: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return the figures of `eye_spans`, over at most `limit` people."""
    return score(eye_spans, subjects_of(head_model, new_tracker, limit))
