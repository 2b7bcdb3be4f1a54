"""Cuts a take into its events, and gathers every figure of each."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass

import numpy as np

from depthmark.summary import signals
from depthmark.summary.events import Event
from depthmark.summary.figures import LOWER_LIDS, PARTS, SIDES, UPPER_LIDS, Estimates
from depthmark.summary.measures import shape
from depthmark.summary.measures.eyes import Eyes
from depthmark.summary.measures.movement import MovingPart, measure_part
from depthmark.summary.measures.rhythm import Rhythm
from depthmark.summary.take import Rest, Status, Take

WHOLE_TAKE = "whole take"
_CURVE_STEPS = 150  # A curve keeps the least and the most of each of this many spans.
_NOTED_LOW_SCORE_FRACTION = 0.2
_SEEN = {
    f"{side}_{part}": points
    for part, sides in (PARTS | {"eye": np.hstack([UPPER_LIDS, LOWER_LIDS]).tolist()}).items()
    for side, points in zip(SIDES, sides, strict=True)
}
COUNT_COLUMNS = (
    "frames",
    "frames_missing",
    *(f"frames_{s.name.lower()}" for s in list(Status)[1:]),
)
COUNT_COLUMNS += (
    "frames_hidden",
    "usable_fraction",
    *(f"{part}_usable_fraction" for part in _SEEN),
)

# Each chart's title has a (K, 2) line of times and values for each side, or just one line.
type Curves = dict[str, list[np.ndarray]]


@dataclass(frozen=True)
class EventSummary:
    """One row of the table.

    Attributes:
        label: The event's label.
        trial: Which of the take's events with that label it is, counted from 1.
        start_s: When it began.
        end_s: When it ended.
        counts: The value of each of `COUNT_COLUMNS`.
        estimates: The figures that could be measured, by their columns.
        repetition_signal: The signal in which a repeated movement was found, or "".
        curves: What the report draws.
    """

    label: str
    trial: int
    start_s: float
    end_s: float
    counts: dict[str, float]
    estimates: Estimates
    repetition_signal: str
    curves: Curves


@dataclass(frozen=True)
class TakeSummary:
    """Everything that is reported about one take.

    Attributes:
        file: The name of its results within the study.
        source: The camera or the file that was tracked.
        face_ids: The ids of the person who was measured.
        reference: What movement is measured from: "rest", or the take's "median".
        depthmark: The version that tracked it, or "" if that is not known.
        weights: The hash of the weights that tracked it, or "".
        notes: Sentences about anything that limits its figures.
        span_s: When it began and ended.
        events: Its events, in the order of time.
        curves: The curves of the whole take.
    """

    file: str
    source: str
    face_ids: tuple[int, ...]
    reference: str
    depthmark: str
    weights: str
    notes: list[str]
    span_s: tuple[float, float]
    events: list[EventSummary]
    curves: Curves


def summarize_take(take: Take, events: list[Event], file: str, about: dict) -> TakeSummary:
    """Measure a take in each of its events, or as a whole if it has none.

    Args:
        take: The take.
        events: The events of its file. Those of another camera are passed over.
        file: The name of its results within the study.
        about: The contents of the results' `.about.json`.
    """
    events = [event for event in events if event.source in ("", take.source)]
    events = sorted(events or [Event(WHOLE_TAKE, take.time_s[0], None)], key=lambda e: e.start_s)
    starts_s, spans_s = [*(event.start_s for event in events), take.end_s], []
    for event in events:
        next_s = max(starts_s[bisect_right(starts_s, event.start_s, hi=len(events))], event.start_s)
        spans_s.append((float(event.start_s), next_s if event.end_s is None else event.end_s))
    at_rest = [take.between(*s) for s, event in zip(spans_s, events, strict=True) if event.is_rest]
    face, trials, summaries = _MeasuredFace(take, Rest(take, at_rest)), Counter[str](), []
    for event, span_s in zip(events, spans_s, strict=True):
        trials[event.label] += 1
        summaries.append(face.summarize(event.label, trials[event.label], *span_s))
    return TakeSummary(
        file=file,
        source=take.source,
        face_ids=take.face_ids,
        reference="rest" if at_rest else "median",
        depthmark=str(about.get("depthmark") or ""),
        weights=str(about.get("weights") or ""),
        notes=_notes(take, face, summaries),
        span_s=(float(take.time_s[0]), take.end_s),
        events=summaries,
        curves=face.curves(slice(0, len(take.time_s))),
    )


def _notes(take: Take, face: _MeasuredFace, events: list[EventSummary]) -> list[str]:
    notes = []
    if take.other_faces:
        measured = ", ".join(map(str, take.face_ids[:8])) or "none"
        notes.append(
            f"It has faces with other ids than the one measured ({measured}): --face-id chooses."
        )
    if not (take.status == Status.GOOD).any():
        notes.append("No frame has a usable face with millimetres, so every figure is empty.")
    elif np.isnan(face.at_rest_mm).all():
        notes.append("Too few frames at rest are usable, so nothing is measured from rest.")
    if (doubtful := np.mean(take.status == Status.LOW_SCORE)) > _NOTED_LOW_SCORE_FRACTION:
        notes.append(f"In {doubtful:.0%} of its frames, the face's score is under --min-score.")
    if take.is_depth_only:
        notes.append("It was tracked from depth alone, which cannot measure lids and brows.")
    if outside := [e for e in events if e.counts["frames_missing"] == e.counts["frames"]]:
        notes.append(
            f"The take lasts from {take.time_s[0]:.1f} to {take.end_s:.1f} s, and has no frame in "
            f"{len(outside)} of its events, such as {outside[0].label} at {outside[0].start_s:g} s."
        )
    return notes


class _MeasuredFace:
    """Holds the signals of a whole take, so that each event only has to cut its part out."""

    def __init__(self, take: Take, rest: Rest) -> None:
        self._take, self._eyes, self._rhythm = take, Eyes(take, rest), Rhythm(take, rest)
        self._parts = {
            name: [MovingPart(take, rest, points) for points in sides]
            for name, sides in PARTS.items()
        }
        self._is_seen = {
            part: np.isfinite(take.points_mm[:, points, 0]).all(axis=1)
            for part, points in _SEEN.items()
        }
        self.at_rest_mm = rest.median(take.points_mm)
        # The irises at rest stand for those of every event, in which the eyes may be shut.
        irises_mm = rest.median(take.iris_mm)
        between_corners_mm = self.at_rest_mm[np.array(shape.EYE_CORNERS)].mean(axis=1)
        self._has_irises = bool(np.isfinite(irises_mm).all())
        self._eyes_mm = irises_mm if self._has_irises else between_corners_mm
        self._asymmetry = shape.resting_asymmetry(
            shape.front_view(self.at_rest_mm, between_corners_mm), rest.median(take.sigma_mm)
        )

    def summarize(self, label: str, trial: int, start_s: float, end_s: float) -> EventSummary:
        """Return the figures of one event."""
        frames = self._take.between(start_s, end_s)
        counts = self._counts(frames, start_s, end_s)
        min_frames = max(signals.MIN_FRAMES, signals.MIN_USABLE_FRACTION * counts["frames"])
        signal, estimates = self._rhythm.measure(frames, min_frames)
        for name, sides in self._parts.items():
            estimates |= measure_part(name, sides, frames, min_frames)
        estimates |= self._eyes.measure(frames, min_frames, int(counts["frames"]))
        is_rest = Event(label, start_s, end_s).is_rest
        estimates |= self._emotrics(frames, min_frames, is_rest) | self._asymmetry
        estimates = {name: each for name, each in estimates.items() if np.isfinite(each.value)}
        curves = self.curves(frames)
        return EventSummary(label, trial, start_s, end_s, counts, estimates, signal, curves)

    def _counts(self, frames: slice, start_s: float, end_s: float) -> dict[str, float]:
        """Count the frames that an event should have, and those that were left out, by cause."""
        take = self._take
        status = take.status[frames]
        edges_s = np.r_[start_s - take.period_s / 2, take.time_s[frames], end_s + take.period_s / 2]
        steps = np.diff(edges_s) / take.period_s
        missing = int((steps[steps > 1.6] - 1).round().sum())
        total = max(len(status) + missing, 1)
        seen = [is_seen[frames] for is_seen in self._is_seen.values()]
        good, *others = np.bincount(status, minlength=len(Status)).tolist()
        usable = int(np.all(seen, axis=0).sum())
        fractions = [count / total for count in (usable, *(int(each.sum()) for each in seen))]
        values = [total, total - len(status), *others, good - usable, *fractions]
        return dict(zip(COUNT_COLUMNS, values, strict=True))

    def _emotrics(self, frames: slice, min_frames: float, is_rest: bool) -> Estimates:
        """Measure the face with its mouth and its brows at their peaks, as a photo would be."""
        points_mm = self._take.points_mm[frames]
        face_mm = signals.median(points_mm, min_frames)
        for name, group in (("mouth_corner", slice(48, 68)), ("brow", slice(17, 27))):
            right, left = self._parts[name]
            moved_mm = right.distance_mm[frames] + left.distance_mm[frames]
            if not is_rest:
                is_known = np.isfinite(face_mm[group]) & (np.isfinite(moved_mm).sum() >= min_frames)
                peak = signals.plateau(moved_mm, right.noise_mm) if is_known.any() else slice(0)
                face_mm[group] = np.where(is_known, signals.median(points_mm[peak, group]), np.nan)
        front_mm, eyes_mm = (shape.front_view(mm, self._eyes_mm) for mm in (face_mm, self._eyes_mm))
        sigma_mm = signals.median(self._take.sigma_mm[frames])
        return shape.emotrics(front_mm, sigma_mm, eyes_mm, self._has_irises)

    def curves(self, frames: slice) -> Curves:
        """Return the lines of the report's charts."""
        values_mm = {
            "Mouth corners, mm from rest": [s.distance_mm for s in self._parts["mouth_corner"]],
            "Brows, mm from rest": [side.distance_mm for side in self._parts["brow"]],
            "Eye opening, mm": list(self._eyes.opening_mm.T),
            "Mouth opening, mm": [self._rhythm.signals_mm["mouth_opening"]],
        }
        time_s, period_s = self._take.time_s[frames], self._take.period_s
        return {
            title: [_thinned(time_s, mm[frames], period_s) for mm in lines]
            for title, lines in values_mm.items()
        }


def _thinned(time_s: np.ndarray, values: np.ndarray, period_s: float) -> np.ndarray:
    """Return a (K, 2) line that keeps a signal's peaks, with a row of NaN at each gap."""
    width, pieces = -(-len(values) // _CURVE_STEPS), [np.empty((0, 2))]
    for run in signals.unbroken_runs(time_s, np.isfinite(values), period_s):
        spans = np.pad(run, (0, -len(run) % width), "edge").reshape(-1, width)
        rows, in_spans = np.arange(len(spans)), values[spans]
        kept = np.union1d(
            spans[rows, in_spans.argmin(axis=1)], spans[rows, in_spans.argmax(axis=1)]
        )
        pieces += [np.c_[time_s[kept], values[kept]], np.full((1, 2), np.nan)]
    return np.vstack(pieces)
