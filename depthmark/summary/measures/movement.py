"""Measures how far and how fast each part of the face moves from rest."""

from math import asin, hypot, pi, sqrt

import numpy as np

from depthmark.summary import signals
from depthmark.summary.figures import SIDES, Estimate, Estimates
from depthmark.summary.take import Rest, Take

_SPEED_SPAN_S = 1 / 15  # Over a shorter span, a speed is mostly noise.
_MAX_COVERED_FRACTION = 0.9
# The ratio between two sides that have moved less than this would be a ratio of noise.
_MIN_RATIO_EXCURSION_MM = 2.0


class MovingPart:
    """One part of one side of the face, such as the left brow, over a whole take.

    Args:
        take: The take.
        rest: Its frames at rest.
        points: The points whose mean is the part's position.

    Attributes:
        position_mm: The (N, 3) positions in the head's frame, with NaN where it is not usable.
        moved_mm: The (N, 3) displacements from rest, which are all NaN if rest was not seen.
        distance_mm: The (N,) lengths of those.
        noise_mm: The standard deviation of the position along one axis, at rest.
    """

    def __init__(self, take: Take, rest: Rest, points: list[int]) -> None:
        self._take, self._rest = take, rest
        self.position_mm = take.points_mm[:, points].mean(axis=1, dtype=float)
        self.noise_mm = rest.noise_mm(self.position_mm)
        self._sigma_mm = take.sigma_mm[:, points].mean(axis=1)
        reach = max(round(_SPEED_SPAN_S / take.period_s / 2), 1)
        self._span_s = 2 * reach * take.period_s
        self._velocity_mm_s = np.full(self.position_mm.shape, np.nan)
        is_known = np.isfinite(self.position_mm[:, 0])
        for run in signals.unbroken_runs(take.time_s, is_known, take.period_s):
            self.position_mm[run] = signals.without_spikes(self.position_mm[run])
            before, after = run[: -2 * reach], run[2 * reach :]
            # Frames that arrive close together were not exposed so.
            elapsed_s = np.maximum(take.time_s[after] - take.time_s[before], 0.75 * self._span_s)
            steps_mm = self.position_mm[after] - self.position_mm[before]
            self._velocity_mm_s[run[reach:-reach]] = steps_mm / elapsed_s[:, None]
        self.moved_mm = self.position_mm - rest.median(self.position_mm)
        self.distance_mm = np.linalg.norm(self.moved_mm, axis=1)

    def excursion(self, frames: slice, min_frames: float) -> Estimate:
        """Return the distance from rest to the farthest place that the part reaches."""
        if np.isfinite(distance_mm := self.distance_mm[frames]).sum() < min_frames:
            return Estimate()
        moved_mm = self.moved_mm[frames]
        farthest = signals.plateau(distance_mm, 0)
        middle = farthest[np.argsort(distance_mm[farthest])[len(farthest) // 2]]
        direction = moved_mm[middle] / max(distance_mm[middle], 1e-9)
        peak = signals.plateau(moved_mm @ direction, self.noise_mm)
        # Averaging the vectors, and not their lengths, keeps noise from reading as movement.
        excursion_mm = float(np.linalg.norm(signals.median(moved_mm[peak])))
        sd_mm = hypot(
            signals.standard_error(self.noise_mm, len(peak) * self._take.period_s),
            signals.standard_error(self.noise_mm, self._rest.duration_s),
            signals.GAIN_SD * excursion_mm,
            signals.CHANGING_SIGMA_FRACTION * float(signals.median(self._sigma_mm[frames][peak])),
        )
        return Estimate(excursion_mm, sd_mm)

    def peak_speed(self, frames: slice, min_frames: float) -> Estimate:
        """Return the highest speed along the part's main direction of movement, either way."""
        velocity_mm_s, path_mm = self._velocity_mm_s[frames], self.position_mm[frames]
        if np.isfinite(velocity_mm_s[:, 0]).sum() < min_frames:
            return Estimate()
        path_mm = path_mm[np.isfinite(path_mm[:, 0])]
        direction = np.linalg.eigh(np.cov(path_mm.T)).eigenvectors[:, -1]
        peak_mm_s = float(np.nanmax(np.abs(velocity_mm_s @ direction)))
        # A difference over a span reads a brief stroke too slow. This is exact for half a cosine.
        covered = peak_mm_s * self._span_s / max(np.ptp(path_mm @ direction), 1e-9)
        peak_mm_s /= float(np.sinc(asin(min(covered, _MAX_COVERED_FRACTION)) / pi))
        # The tracker smooths less while a point moves, so the noise at rest would be too little.
        sigma_mm = signals.CHANGING_SIGMA_FRACTION * float(signals.median(self._sigma_mm[frames]))
        noise_mm_s = sqrt(2) * hypot(self.noise_mm, sigma_mm) / self._span_s
        return Estimate(peak_mm_s, hypot(noise_mm_s, signals.GAIN_SD * peak_mm_s))


def measure_part(name: str, sides: list[MovingPart], frames: slice, min_frames: float) -> Estimates:
    """Return the excursion and the peak speed of a part's right and left side, and their ratios."""
    excursions = [side.excursion(frames, min_frames) for side in sides]
    speeds = [side.peak_speed(frames, min_frames) for side in sides]
    has_moved = np.max([each.value for each in excursions]) >= _MIN_RATIO_EXCURSION_MM
    estimates = {}
    for figure, unit, pair in (("excursion", "mm", excursions), ("peak_speed", "mm_s", speeds)):
        for side, estimate in zip(SIDES, pair, strict=True):
            estimates[f"{side}_{name}_{figure}_{unit}"] = estimate
        if has_moved and np.max([each.value for each in pair]) > 0:
            estimates[f"{name}_{figure}_ratio"] = signals.smaller_over_larger(*pair)
    return estimates
