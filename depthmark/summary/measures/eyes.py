"""Measures each eye's opening, the gap that remains when it closes, and its blinks."""

from math import hypot, sqrt

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from depthmark.summary import signals
from depthmark.summary.figures import LOWER_LIDS, SIDES, UPPER_LIDS, Estimate, Estimates
from depthmark.summary.take import Rest, Take

_MAX_BLINK_S = 0.6  # An eye that stays down for longer is held shut, or squints.
# A dip is a blink if it takes this share of the eye's opening. The first and the last of these
# give the count's uncertainty, and the first is also where a blink begins and ends.
_MAYBE, _BLINK, _SURELY = 0.2, 0.3, 0.4
_MIN_BLINK_MM, _MIN_BLINK_SDS = 1.5, 5.0


def _dips_mm(opening_mm: np.ndarray, width: int) -> np.ndarray:
    """Return the depth of dips that are briefer than `width` frames: a black top-hat filter."""
    padded = np.pad(opening_mm, width - 1, "edge")
    highest = sliding_window_view(padded, width).max(axis=1)
    return sliding_window_view(highest, width).min(axis=1) - opening_mm


class Eyes:
    """Both eyes over a whole take.

    A blink is found in either eye, and then measured in both. A paralysed lid, which hardly
    moves, thus gets a low completeness where it would otherwise get none.

    Args:
        take: The take.
        rest: Its frames at rest.

    Attributes:
        opening_mm: The (N, 2) heights between the right and the left eye's lids, or NaN.
    """

    def __init__(self, take: Take, rest: Rest) -> None:
        self._take = take
        down_mm = take.points_mm[..., 1].astype(float)
        self.opening_mm = (down_mm[:, LOWER_LIDS] - down_mm[:, UPPER_LIDS]).mean(axis=2).clip(0)
        self._sigma_mm = (take.sigma_mm[:, LOWER_LIDS] + take.sigma_mm[:, UPPER_LIDS]).mean(2) / 2
        self._noise_mm = np.array([rest.noise_mm(each) for each in self.opening_mm.T])
        self._find_blinks()

    def _find_blinks(self) -> None:
        """Set the frame of each blink, and each eye's opening before it and at its lowest."""
        take, dips_mm = self._take, np.full(self.opening_mm.shape, np.nan)
        width = max(round(_MAX_BLINK_S / take.period_s), 2)
        for side, opening_mm in enumerate(self.opening_mm.T):
            for run in signals.unbroken_runs(take.time_s, np.isfinite(opening_mm), take.period_s):
                dips_mm[run, side] = _dips_mm(opening_mm[run], width)
        open_mm = self.opening_mm + dips_mm
        least_mm = np.fmax(_MIN_BLINK_SDS * self._noise_mm, _MIN_BLINK_MM)
        closure = np.where(dips_mm >= least_mm, dips_mm / np.fmax(open_mm, least_mm), 0)
        deepest = closure.max(axis=1)
        index = np.flatnonzero(deepest >= _MAYBE)
        is_apart = np.diff(take.time_s[index]) > 2.5 * take.period_s
        blinks = np.split(index, np.flatnonzero(is_apart) + 1) if index.size else []
        self._blink_frames = np.array([blink[deepest[blink].argmax()] for blink in blinks], int)
        self._closure = np.reshape([closure[blink].max(axis=0) for blink in blinks], (-1, 2))
        lowest_mm = [np.fmin.reduce(self.opening_mm[blink]) for blink in blinks]
        self._lowest_mm = np.reshape(lowest_mm, (-1, 2))
        # The top-hat filter follows the peaks of the noise, which would inflate a still eye's dip.
        self._open_mm = open_mm[self._blink_frames] - self._noise_mm

    def measure(self, frames: slice, min_frames: float, frame_count: int) -> Estimates:
        """Return each eye's figures for an event, which should have `frame_count` frames."""
        blinks = np.arange(*np.searchsorted(self._blink_frames, [frames.start, frames.stop]))
        estimates: Estimates = {}
        for side, name in enumerate(SIDES):
            if (usable := np.isfinite(self.opening_mm[frames, side]).sum()) >= min_frames:
                figures = self._measure_eye(side, frames, blinks, usable / frame_count)
                estimates |= {f"{name}_{figure}": value for figure, value in figures.items()}
        return estimates

    def _measure_eye(
        self, side: int, frames: slice, blinks: np.ndarray, usable: float
    ) -> Estimates:
        opening_mm, period_s = self.opening_mm[frames, side], self._take.period_s
        noise_mm, sigma_mm = self._noise_mm[side], signals.median(self._sigma_mm[frames, side])
        is_known = np.isfinite(opening_mm)

        def over(values_mm: np.ndarray) -> Estimate:
            error_mm = signals.standard_error(noise_mm, len(values_mm) * period_s)
            return Estimate(float(signals.median(values_mm)), hypot(error_mm, float(sigma_mm)))

        at_most, count, at_least = (
            int((self._closure[blinks, side] >= limit).sum()) for limit in (_MAYBE, _BLINK, _SURELY)
        )
        unseen = count * (1 / min(usable, 1) - 1)
        narrowest_mm = opening_mm[signals.plateau(-opening_mm, noise_mm)]
        estimates = {
            "eye_opening_mm": over(opening_mm[is_known]),
            "eye_closure_gap_mm": over(narrowest_mm),
            "blink_count": Estimate(count, hypot((at_most - at_least) / 2, unseen, sqrt(unseen))),
        }
        blinks = blinks[self._closure[blinks].max(axis=1, initial=0) >= _BLINK]
        blinks = blinks[self._open_mm[blinks, side] > _MIN_BLINK_MM]
        if blinks.size:
            lowest_mm, open_mm = self._lowest_mm[blinks, side], self._open_mm[blinks, side]
            shares = (1 - lowest_mm / open_mm).clip(0, 1)
            sd = hypot(shares.std() / sqrt(len(shares)), sigma_mm / open_mm.mean())
            estimates["blink_completeness"] = Estimate(float(shares.mean()), sd)
            # A blink is at its lowest for one frame or so, which the plateau would discard.
            if signals.median(lowest_mm) < estimates["eye_closure_gap_mm"].value:
                estimates["eye_closure_gap_mm"] = over(lowest_mm)
        return estimates
