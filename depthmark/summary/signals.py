"""Robust statistics of signals over time, in which NaN marks a frame that is not usable."""

from math import hypot, sqrt

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from depthmark.summary.figures import Estimate

# A figure needs this many usable frames, and this share of the frames that its event should have.
MIN_FRAMES, MIN_USABLE_FRACTION = 5, 1 / 3
# The tracker reads a movement too large or too small by about this share. Of a point's own sigma,
# most is a constant error that cancels in a movement, and about this share does not.
GAIN_SD, CHANGING_SIGMA_FRACTION = 0.1, 0.25

_PEAK_FRAMES = 3  # The median of these discards a single wild frame.
_PLATEAU_SDS = 3.0
_NOISE_MEMORY_S = 0.4  # Smoothing makes frames within this time of each other share their noise.
_MAX_GAP_S, _MAX_GAP_PERIODS = 0.15, 2.5
_SD_PER_MAD = 1.4826
_SPIKE_DEVIATIONS = 3.0


def median(values: np.ndarray, min_count: float = 1) -> np.ndarray:
    """Return the median along the first axis, or NaN where under `min_count` values are known."""
    if not len(values):
        return np.full(values.shape[1:], np.nan)
    ordered, count = np.sort(values, axis=0), np.isfinite(values).sum(axis=0, keepdims=True)
    lower, upper = (np.take_along_axis(ordered, at, 0)[0] for at in ((count - 1) // 2, count // 2))
    return np.where(count[0] >= min_count, (lower + upper) / 2, np.nan)


def spread(values: np.ndarray) -> np.ndarray:
    """Return the standard deviation along the first axis, from the median absolute deviation."""
    return _SD_PER_MAD * median(np.abs(values - median(values)))


def standard_error(noise: float, duration_s: float) -> float:
    """Return the standard error of the median of a signal that was measured for that long."""
    return noise / sqrt(max(duration_s / _NOISE_MEMORY_S, 1))


def plateau(values: np.ndarray, noise: float) -> np.ndarray:
    """Return the indices at which a signal is at its highest, as far as its noise lets one tell.

    The plain maximum would grow with the noise and with the length of the event, and the median
    over these frames does not. The signal must have at least one known value.
    """
    known = np.sort(values[np.isfinite(values)])
    return np.flatnonzero(values >= known[-_PEAK_FRAMES:][0] - _PLATEAU_SDS * noise)


def unbroken_runs(time_s: np.ndarray, is_known: np.ndarray, period_s: float) -> list[np.ndarray]:
    """Return the indices of the known frames, split wherever there is a gap in time."""
    index = np.flatnonzero(is_known)
    gaps = np.diff(time_s[index]) > max(_MAX_GAP_S, _MAX_GAP_PERIODS * period_s)
    return [run for run in np.split(index, np.flatnonzero(gaps) + 1) if len(run) >= MIN_FRAMES]


def without_spikes(positions: np.ndarray) -> np.ndarray:
    """Return (N, D) positions with each outlier replaced by the median around it: a Hampel filter.

    Depth has spikes of a frame or two. A plain median filter would also flatten fast speech.
    """
    padded = np.pad(positions, ((4, 4), (0, 0)), "reflect")
    windows = sliding_window_view(padded, 9, axis=0)
    middle = np.sort(windows[..., 2:7], axis=2)[..., 2]
    apart = np.linalg.norm(windows - middle[..., None], axis=1)
    # Speech at a quarter of the frame rate has five frames in nine on one side, so the usual
    # deviation is the sixth. With the median, the other side would pass for spikes.
    is_spike = apart[:, 4] > _SPIKE_DEVIATIONS * np.sort(apart, axis=1)[:, 5]
    return np.where(is_spike[:, None], middle, positions)


def smaller_over_larger(one: Estimate, other: Estimate) -> Estimate:
    """Return the ratio between the two sides, from 0 to 1. The larger must be above 0."""
    smaller, larger = sorted((one, other))
    ratio = smaller.value / larger.value
    return Estimate(ratio, hypot(smaller.sd, ratio * larger.sd) / larger.value)
