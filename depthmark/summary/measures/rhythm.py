"""Measures the rate and the regularity of a repeated movement, such as "pa-pa-pa"."""

from itertools import pairwise
from math import hypot, sqrt
from typing import NamedTuple

import numpy as np

from depthmark.summary import signals
from depthmark.summary.figures import Estimate, Estimates
from depthmark.summary.take import Rest, Take

_MIN_REPETITIONS = 3
# A stroke must be this long, this far above the noise, and this share of the signal's range.
_MIN_STROKE_MM, _MIN_STROKE_SDS, _MIN_STROKE_FRACTION = 1.5, 6.0, 0.25


class _Strokes(NamedTuple):
    """The rising strokes of a signal, and the times from each to the next where no gap is."""

    lengths_mm: list[float]
    intervals_s: list[float]


def _turning_points(values: list[float], least: float) -> list[int]:
    """Return the indices of alternating lows and highs that are at least `least` apart."""
    points, low, high, direction = [], 0, 0, 0
    for n, value in enumerate(values):
        low, high = n if value <= values[low] else low, n if value > values[high] else high
        if direction <= 0 and value - values[low] >= least:
            points.append(low)
            direction, high = 1, n
        elif direction >= 0 and values[high] - value >= least:
            points.append(high)
            direction, low = -1, n
    return points + [high if direction > 0 else low] * bool(direction)


class Rhythm:
    """The signals in which a repeated movement may show, over a whole take.

    Args:
        take: The take.
        rest: Its frames at rest.

    Attributes:
        signals_mm: The (N,) values of each signal by its name, or NaN.
    """

    def __init__(self, take: Take, rest: Rest) -> None:
        self._take, mm = take, take.points_mm
        self.signals_mm = {
            "mouth_opening": (mm[:, 66, 1] - mm[:, 62, 1]).clip(0),
            "mouth_width": np.linalg.norm(mm[:, 54] - mm[:, 48], axis=1),
            "brow_height": -mm[:, [19, 24], 1].mean(axis=1),
        }
        self._noise_mm = {name: rest.noise_mm(each) for name, each in self.signals_mm.items()}

    def measure(self, frames: slice, min_frames: float) -> tuple[str, Estimates]:
        """Return the signal that repeats most in an event and its figures, if any repeats."""
        found = {name: self._strokes(name, frames, min_frames) for name in self.signals_mm}
        found = {name: s for name, s in found.items() if len(s.intervals_s) >= _MIN_REPETITIONS - 1}
        if not found:
            return "", {}
        name = max(found, key=lambda name: sum(found[name].lengths_mm))
        lengths_mm, intervals_s = map(np.array, found[name])
        rate_hz, count = 1 / intervals_s.mean(), len(intervals_s)
        cv = intervals_s.std(ddof=1) * rate_hz
        # A stroke is timed to about a quarter of a frame, and strokes may lie in the gaps.
        timing_cv = self._take.period_s / 4 * rate_hz
        gaps = len(lengths_mm) - count - 1
        hidden_s = np.isnan(self.signals_mm[name][frames]).sum() * self._take.period_s
        length_mm, length_sd_mm = lengths_mm.mean(), lengths_mm.std() / sqrt(len(lengths_mm))
        return name, {
            "repetition_count": Estimate(len(lengths_mm), hypot(0.5, gaps, hidden_s * rate_hz)),
            "repetition_rate_hz": Estimate(
                rate_hz, rate_hz * hypot(cv / sqrt(count), timing_cv / count)
            ),
            "repetition_cv": Estimate(cv, hypot(cv / sqrt(2 * (count - 1)), timing_cv / 2)),
            "repetition_amplitude_mm": Estimate(
                length_mm, hypot(length_sd_mm, signals.GAIN_SD * length_mm)
            ),
        }

    def _strokes(self, name: str, frames: slice, min_frames: float) -> _Strokes:
        values_mm, time_s = self.signals_mm[name][frames], self._take.time_s[frames]
        strokes, is_known = _Strokes([], []), np.isfinite(values_mm)
        if is_known.sum() < min_frames:
            return strokes
        range_mm = np.ptp(np.percentile(values_mm[is_known], [2, 98]))
        noise_mm = self._noise_mm[name]
        least_mm = max(_MIN_STROKE_MM, _MIN_STROKE_SDS * noise_mm, _MIN_STROKE_FRACTION * range_mm)
        for run in signals.unbroken_runs(time_s, is_known, self._take.period_s):
            mm = signals.without_spikes(values_mm[run, None])[:, 0].tolist()
            run_s, halfway_s = time_s[run].tolist(), []
            for low, high in pairwise(_turning_points(mm, float(least_mm))):
                if mm[high] > mm[low]:
                    # The steep middle of a stroke is timed far better than its flat ends.
                    half_mm = (mm[low] + mm[high]) / 2
                    n = next(n for n in range(low, high) if mm[n + 1] >= half_mm)
                    share = (half_mm - mm[n]) / (mm[n + 1] - mm[n])
                    halfway_s.append(run_s[n] + share * (run_s[n + 1] - run_s[n]))
                    strokes.lengths_mm.append(mm[high] - mm[low])
            strokes.intervals_s.extend(np.diff(halfway_s).tolist())
        return strokes
