"""The last seconds of one camera's results, from which the live page's plots are made."""

import math
import time
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from depthmark.face import Face, Result
from depthmark.frame import Frame
from depthmark.streaming.outputs.one_face import OneFace

LIVE_S = 1.0  # Nothing older than this is shown as live.
PLOT_S = 10.0
_MAX_SAMPLES = 3000
_MAX_JITTER_S = 0.5
_RATE_S = 2.0  # The frame rate is averaged over this time.
_GAP_PERIODS = 2.5  # A curve breaks where two or more frames in a row are missing.


class Plot(NamedTuple):
    """One of the page's plots.

    Attributes:
        title: What is plotted, with its unit.
        curves: The caption of each curve, by its name in a face's pose, distances or blendshapes.
        min_span: The least range of the y axis, so that noise does not look like movement.
        needs_depth: Whether the plot is left out for a camera that has no depth.
    """

    title: str
    curves: dict[str, str]
    min_span: float
    needs_depth: bool = False


PLOTS = (
    Plot("Eye opening, mm", {"right_eye_opening": "right", "left_eye_opening": "left"}, 8, True),
    Plot("Mouth, mm", {"mouth_width": "width", "mouth_opening": "opening"}, 20, True),
    Plot("Head pose, degrees", {"yaw_deg": "yaw", "pitch_deg": "pitch", "roll_deg": "roll"}, 20),
    Plot(
        "Blendshapes, 0 to 1",
        {name: name for name in ("mouthSmileRight", "mouthSmileLeft", "jawOpen", "browInnerUp")},
        0.5,
    ),
)
_CURVES = [name for plot in PLOTS for name in plot.curves]
_NOT_MEASURED = [math.nan] * len(_CURVES)


class Snapshot(NamedTuple):
    """A frame with its result, and the `time.monotonic()` at which the engine published that."""

    frame: Frame
    result: Result
    published_s: float


class _Sample(NamedTuple):
    time_s: float
    published_s: float
    values: dict[int, list[float]]  # Each face's value of each curve, by the face's id.


class CameraHistory:
    """What one camera has sent lately.

    Attributes:
        newest: Its newest result.
        nearest_id: The face to show if the user has chosen none, or None until there has been one.
        has_depth: Whether any of its frames has had depth, or None while that is not known.
    """

    def __init__(self, first: Result) -> None:
        self.newest = first
        self.nearest_id: int | None = None
        self.has_depth: bool | None = None
        self._one_face = OneFace()
        self._snapshot: Snapshot | None = None
        self._samples: deque[_Sample] = deque(maxlen=_MAX_SAMPLES)

    def add(self, result: Result, frame: Frame | None, published_s: float) -> None:
        """Add a result that was published at `published_s`, with its frame if that was sent."""
        if self.is_restarted_by(result):
            self._samples.clear()
        self.newest = result
        if face := self._one_face.pick(result):
            self.nearest_id = face.id
        if frame:
            self._snapshot = Snapshot(frame, result, published_s)
            self.has_depth = self.has_depth or frame.depth is not None
        values = {face.id: _curve_values(face) for face in result.faces}
        self._samples.append(_Sample(result.time_s, published_s, values))
        while self._samples[0].time_s < result.time_s - PLOT_S:
            self._samples.popleft()

    def is_restarted_by(self, result: Result) -> bool:
        """Return whether a result's clock has started anew, and has not merely jittered."""
        return result.time_s < self.newest.time_s - _MAX_JITTER_S

    @property
    def silent_s(self) -> float:
        """How long ago the newest result was published."""
        return time.monotonic() - self._samples[-1].published_s

    @property
    def is_live(self) -> bool:
        """Whether results are arriving."""
        return self.silent_s < LIVE_S

    @property
    def now_s(self) -> float:
        """The time on the results' clock, which runs on while no results arrive."""
        return self.newest.time_s + (0 if self.is_live else self.silent_s)

    @property
    def snapshot(self) -> Snapshot | None:
        """The newest frame, or None if it is too old to be shown as live."""
        is_live = self._snapshot and time.monotonic() - self._snapshot.published_s < LIVE_S
        return self._snapshot if is_live else None

    def fps(self) -> float | None:
        """Return the rate at which results have been published, or None if it is not known yet."""
        since_s = time.monotonic() - _RATE_S
        times_s = [each.published_s for each in self._samples if each.published_s > since_s]
        span_s = times_s[-1] - times_s[0] if times_s else 0
        return (len(times_s) - 1) / span_s if span_s > 0 else None

    def plots(self, face_id: int | None, with_mm: bool) -> dict[str, Any]:
        """Return one face's curves as the page draws them, with NaN wherever they must break.

        Args:
            face_id: The face whose values are plotted.
            with_mm: Whether to include the plots that need depth.
        """
        times_s = np.array([each.time_s for each in self._samples])
        values = np.array(
            [_NOT_MEASURED if face_id is None else each.values.get(face_id, _NOT_MEASURED)
             for each in self._samples]
        )  # fmt: skip
        if len(steps_s := np.diff(times_s)):
            gaps = 1 + np.flatnonzero(steps_s > min(_GAP_PERIODS * np.median(steps_s), LIVE_S))
            times_s = np.insert(times_s, gaps, times_s[gaps])
            values = np.insert(values, gaps, math.nan, axis=0)
        columns = dict(zip(_CURVES, np.ascontiguousarray(values.T.round(3)), strict=True))
        charts = [
            {
                "title": plot.title,
                "min_span": plot.min_span,
                "curves": {caption: columns[name] for name, caption in plot.curves.items()},
            }
            for plot in PLOTS
            if with_mm or not plot.needs_depth
        ]
        span_s = [self.now_s - PLOT_S, self.now_s]
        return {"span_s": span_s, "times_s": times_s.round(3), "charts": charts}


def _curve_values(face: Face) -> list[float]:
    values = vars(face.pose) | face.distances_mm | face.blendshapes
    return [values.get(name, math.nan) for name in _CURVES]
