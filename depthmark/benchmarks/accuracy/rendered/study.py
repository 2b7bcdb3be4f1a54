"""The benchmark of `depthmark summarize`, on rendered people who perform a clinic's tasks.

Each take goes the whole way: it is rendered, tracked with default settings, stored and summarised.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker
from depthmark.benchmarks.accuracy.rendered.expressions import STEREO
from depthmark.benchmarks.accuracy.rendered.subjects import SEED, SyntheticSubject, subjects_of
from depthmark.frame import DEFAULT_PERIOD_NS
from depthmark.geometry import rotation_from_angles, square_pinhole
from depthmark.names import POINT_NAMES
from depthmark.streaming.outputs.base import RunMetadata
from depthmark.streaming.outputs.files import open_file
from depthmark.summary.figures import LOWER_LIDS, PARTS, SIDES, UPPER_LIDS, Estimate, Estimates
from depthmark.summary.run import measure_study
from depthmark.synthetic.sequences import Camera, RenderedFrame, expression, render_sequence
from depthmark.utils.files import events_path
from depthmark.utils.text import csv_bytes

_PEOPLE, _RANGE_MM, _FRAME_MM = 10, (450, 600), 300
_WEAK_FRACTIONS = (0.2, 0.6)  # The weak side makes this share of each movement.
_PERIOD_S = DEFAULT_PERIOD_NS / 1e9
# A state that is held is rendered a few times with fresh noise, and those frames are shown in turn.
_REST_RENDERS, _HOLD_RENDERS, _REST_FRAMES, _HOLD_FRAMES, _PAUSE_FRAMES = 20, 12, 60, 24, 8
_RAMP = (1 - np.cos(np.linspace(0, np.pi, 7)[1:-1])) / 2
# Each task has these blendshapes on both sides, and is scored by these parts of the face.
_TASKS = {
    "smile": ({"mouthSmile": 0.9}, ("mouth_corner",)),
    "brows": ({"browOuterUp": 0.8, "browInnerUp": 0.8}, ("brow",)),
    "teeth": ({"mouthUpperUp": 0.8, "mouthLowerDown": 0.9}, ("upper_lip", "lower_lip")),
}
_INCOMPLETE_MM = 3.0
_BLINK, _BLINKS, _WEAK_BLINK_FRACTION = (0.3, 0.8, 1.0, 0.8, 0.5, 0.2), 3, 0.5
_SYLLABLE, _SYLLABLES, _SYLLABLE_JAW = (0.0, 0.25, 0.75, 1.0, 0.75, 0.25), 10, 0.3

type Weights = dict[str, float]
type Values = Iterator[tuple[str, float]]


class _Visit(NamedTuple):
    """One person, seated before a stereo camera. Each `seat` has another place and other noise."""

    subject: SyntheticSubject
    seat: int

    def render(self, states: list[Weights]) -> list[RenderedFrame]:
        """Return a frame for each set of blendshapes. The head sways by half a degree."""
        rng = np.random.default_rng([SEED, self.subject.number, 3, self.seat])
        distance_mm, angles_deg = rng.uniform(*_RANGE_MM), rng.normal(0, (5, 5, 3))
        side_px = round(_FRAME_MM * STEREO.focal_px / distance_mm)
        K = square_pinhole(STEREO.focal_px, side_px / 2, side_px / 2)
        camera = Camera(K, side_px, side_px, STEREO, int(rng.integers(2**31)))
        seated = replace(self.subject.placed(), centre_mm=np.array([0, 0, distance_mm]))
        casts = []
        for n, weights in enumerate(states):
            rotation = rotation_from_angles(*angles_deg + 0.5 * np.sin(n / np.array([4, 5, 7])))
            placement = replace(seated, rotation=rotation, expression=expression(**weights))
            casts.append({SEED + self.subject.number: placement})
        return list(render_sequence(self.subject.people, camera, casts))

    def summarize(self, tasks: dict[str, list[RenderedFrame]], path: Path) -> dict[str, Estimates]:
        """Track the tasks in turn into `path`, and return the summary's figures for each."""
        tracker, events, count = self.subject.new_tracker(mode="fused", smooth=True), [], 0
        with closing(open_file(path, RunMetadata(None, None, None, POINT_NAMES))) as file:
            for label, shots in tasks.items():
                events.append((label, count * _PERIOD_S, (count + len(shots)) * _PERIOD_S))
                for shot in shots:
                    frame = replace(shot.frame, index=count, timestamp_ns=count * DEFAULT_PERIOD_NS)
                    file.write(tracker.process(frame))
                    count += 1
        events_path(path).write_bytes(csv_bytes(["label", "start_s", "end_s"], events))
        (take,) = measure_study([path]).takes
        return {event.label: defaultdict(Estimate, event.estimates) for event in take.events}


def _for(frames: int, renders: list[RenderedFrame]) -> list[RenderedFrame]:
    return list(islice(cycle(renders), frames))


def _scaled(weights: Weights, shares: Any) -> list[Weights]:
    return [{shape: share * weight for shape, weight in weights.items()} for share in shares]


def _performed(visit: _Visit, peaks: dict[str, Weights]) -> dict[str, list[RenderedFrame]]:
    """Return the frames of rest, and of each task as it rises, is held and is let go."""
    shares = [*_RAMP, *[1.0] * _HOLD_RENDERS]
    states: list[Weights] = [{}] * _REST_RENDERS
    shots = iter(visit.render(states + [s for w in peaks.values() for s in _scaled(w, shares)]))
    tasks = {"rest": _for(_REST_FRAMES, list(islice(shots, _REST_RENDERS)))}
    for label in peaks:
        ramp, hold = list(islice(shots, len(_RAMP))), list(islice(shots, _HOLD_RENDERS))
        pause = tasks["rest"][:_PAUSE_FRAMES]
        tasks[label] = pause + ramp + _for(_HOLD_FRAMES, hold) + ramp[::-1] + pause
    return tasks


def _true_mm(shots: list[RenderedFrame]) -> np.ndarray:
    """Return the (N, 68, 3) true points in the head's frame."""
    truths = [shot.truths[0] for shot in shots]
    return np.array([(truth.points_mm - truth.origin_mm) @ truth.rotation for truth in truths])


def _movements(subject: SyntheticSubject, group: str, folder: Path) -> Values:
    """Yield the errors of two visits in which a person makes the very same movements."""
    rng = np.random.default_rng([SEED, subject.number, 4])
    strengths = {"Right": 1.0, "Left": 1.0}
    if group == "weak":
        strengths[("Right", "Left")[subject.number % 2]] = rng.uniform(*_WEAK_FRACTIONS)
    peaks = {
        label: {s + side: w * share for s, w in shapes.items() for side, share in strengths.items()}
        for label, (shapes, _) in _TASKS.items()
    }
    earlier_mm: dict[str, float] = {}
    for seat in (1, 2):
        tasks = _performed(visit := _Visit(subject, seat + 2 * (group == "weak")), peaks)
        figures = visit.summarize(tasks, folder / f"p{subject.number:02}-{group}-{seat}.npz")
        for each in figures.values():
            yield "rhythm none_invented", "repetition_count" not in each
        for label, part in ((task, part) for task in _TASKS for part in _TASKS[task][1]):
            points_mm, true_mm = _true_mm(tasks[label]), []
            for side, points in zip(SIDES, PARTS[part], strict=True):
                path_mm = points_mm[:, points].mean(axis=1)
                true_mm.append(np.linalg.norm(path_mm - path_mm[0], axis=1).max())
                steps_mm = np.linalg.norm(np.diff(path_mm, axis=0), axis=1)
                true_mm_s = float(steps_mm.max()) / _PERIOD_S
                mm, sd_mm = figures[label][column := f"{side}_{part}_excursion_mm"]
                error_mm = abs(mm - true_mm[-1])
                yield f"{part} true_mm", true_mm[-1]
                yield f"{part} error_mm", error_mm
                yield f"{part} share", mm / true_mm[-1]
                yield f"{part} within_1_mm_or_15_percent", error_mm <= max(1, 0.15 * true_mm[-1])
                yield f"{part} within_2_sd", error_mm <= 2 * sd_mm
                speed = figures[label][f"{side}_{part}_peak_speed_mm_s"]
                yield f"{part} speed_share", speed.value / true_mm_s
                yield f"{part} speed_within_2_sd", abs(speed.value - true_mm_s) <= 2 * speed.sd
                if column in earlier_mm:
                    yield f"{part} visits_apart_mm", abs(mm - earlier_mm[column])
                    yield f"{part} visits_within_1_mm", abs(mm - earlier_mm[column]) <= 1
                earlier_mm[column] = mm
            ratio = figures[label][f"{part}_excursion_ratio"].value
            yield f"{part} ratio_error", (error := abs(ratio - min(true_mm) / max(true_mm)))
            yield f"{part} ratio_within_0.1", error <= 0.1


def _closing_weight(visit: _Visit) -> Callable[[int, float], Weights]:
    """Return a function that gives the blendshape with which one eye leaves a given gap."""
    down_mm = _true_mm(visit.render([{}, {"eyeBlinkRight": 1, "eyeBlinkLeft": 1}]))[..., 1]
    open_mm, shut_mm = (down_mm[:, LOWER_LIDS] - down_mm[:, UPPER_LIDS]).mean(axis=2)
    return lambda side, gap_mm: {
        f"eyeBlink{SIDES[side].title()}": (open_mm - gap_mm)[side] / (open_mm - shut_mm)[side]
    }


def _eyes_and_rhythm(subject: SyntheticSubject, folder: Path) -> Values:
    """Yield the figures of a take in which each eye in turn fails to close, and of "pa-pa-pa"."""
    visit = _Visit(subject, 0)
    leaving = _closing_weight(visit)
    peaks = {f"{SIDES[n]} weak": leaving(n, _INCOMPLETE_MM) | leaving(1 - n, 0) for n in (0, 1)}
    tasks = _performed(visit, peaks)
    weak = subject.number % 2
    (half_shut,) = _scaled(leaving(weak, 0), [_WEAK_BLINK_FRACTION])
    states = _scaled(half_shut | leaving(1 - weak, 0), _BLINK)
    shots = visit.render(states + _scaled({"jawOpen": _SYLLABLE_JAW}, _SYLLABLE))
    tasks["blinks"] = (tasks["rest"][:20] + shots[: len(_BLINK)]) * _BLINKS + tasks["rest"][:20]
    tasks["pa"] = shots[len(_BLINK) :] * _SYLLABLES
    figures = visit.summarize(tasks, folder / f"p{subject.number:02}-eyes.npz")
    for n, side in enumerate(SIDES):
        incomplete_mm, full_mm = (
            figures[f"{SIDES[each]} weak"][f"{side}_eye_closure_gap_mm"].value
            for each in (n, 1 - n)
        )
        yield "closure full_mm", full_mm
        yield "closure incomplete_mm", incomplete_mm
        yield "closure told_apart", full_mm < _INCOMPLETE_MM / 2 < incomplete_mm
        kind = "half" if n == weak else "full"
        yield f"blinks {kind}_completeness", figures["blinks"][f"{side}_blink_completeness"].value
        yield (
            f"blinks {kind}_counted_rightly",
            figures["blinks"][f"{side}_blink_count"][0] == _BLINKS,
        )
        yield (
            "blinks false",
            sum(figures[task][f"{side}_blink_count"][0] for task in ("rest", "pa")),
        )
    true_hz = 1 / (len(_SYLLABLE) * _PERIOD_S)
    yield "rhythm rate_error_hz", abs(figures["pa"]["repetition_rate_hz"].value - true_hz)
    yield "rhythm cv", figures["pa"]["repetition_cv"].value


def _statistics(values: list[Any]) -> Any:
    """Return how many of some checks passed, or the mean and the range of some numbers."""
    if isinstance(values[0], bool | np.bool_):
        return {"passed": int(sum(values)), "of": len(values)}
    known = [float(value) for value in values if np.isfinite(value)]
    figures = {"mean": np.mean(known), "least": min(known), "most": max(known)} if known else {}
    return figures | {"empty": len(values) - len(known)}


def study(
    head_model: Path, new_tracker: NewTracker, limit: int | None = None, keep: Path | None = None
) -> dict[str, Any]:
    """Return the summary's errors against the truth. An empty figure fails its checks.

    Args:
        head_model: The folder of ICT-FaceKit.
        new_tracker: Makes a tracker with the weights that are being scored.
        limit: How many people to film, if not all ten.
        keep: A folder in which to keep the takes' results and events.
    """
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with nullcontext(str(keep)) if keep else TemporaryDirectory() as folder:
        for subject in subjects_of(head_model, new_tracker, limit or _PEOPLE):
            for name, value in (
                *_movements(subject, "healthy", Path(folder)),
                *_movements(subject, "weak", Path(folder)),
                *_eyes_and_rhythm(subject, Path(folder)),
            ):
                part, figure = name.split()
                values[part][figure].append(value)
    return {
        part: {figure: _statistics(each) for figure, each in figures.items()}
        for part, figures in values.items()
    }
