"""Gao's multi-mode histograms of oriented gradients (equation 7): ten codes for each landmark."""

import numpy as np

from depthmark.engine.color.lbp import gradient
from depthmark.utils.compiled import compiled

BLOCK_PX = 4
PATCH_PX = 3 * BLOCK_PX
BINS = 8

# Which of a patch's 3x3 blocks are black (#) and white (o). They follow from the modes' names.
MODES = {
    "vertical 1": "#.o #.o #.o",
    "vertical 2": "o#o o#o o#o",
    "horizontal 1": "### ... ooo",
    "horizontal 2": "ooo ### ooo",
    "descending": ".## o.# oo.",
    "ascending": "##. #.o .oo",
    "T 1": "### o#o o#o",
    "T 2": "o#o o#o ###",
    "centre 1": "ooo o#o ooo",
    "centre 2": "o#o ### o#o",
}
# Black less white, each scaled by the other's area, so that regions of any size compare fairly.
_CONTRASTS = np.array(
    [
        [{"#": mask.count("o"), "o": -mask.count("#"), ".": 0}[b] for b in mask if b != " "]
        for mask in MODES.values()
    ],
    np.float32,
)


@compiled
def hog_codes(image: np.ndarray, points_px: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 10) codes, and the (N, 2) centres of their patches, which sit on whole pixels.

    Bit i stands for the orientations from i to i + 1 eighths of a turn, from x towards y.
    """
    field = gradient(image, np.int64(0))  # A literal would be compiled for separately.
    bins, magnitudes = _bins(field[0].ravel(), field[1].ravel()), field[2].ravel()
    codes = np.zeros((len(points_px), len(_CONTRASTS)), np.uint8)
    centres_px = np.empty((len(points_px), 2), np.float32)
    histograms = np.zeros((len(points_px), 9, BINS), np.float32)
    half_px = (PATCH_PX - 1) / 2
    for n in range(len(points_px)):
        left = min(max(round(points_px[n, 0] - half_px), 0), image.shape[1] - PATCH_PX)
        top = min(max(round(points_px[n, 1] - half_px), 0), image.shape[0] - PATCH_PX)
        centres_px[n, 0], centres_px[n, 1] = left + half_px, top + half_px
        for y in range(PATCH_PX):
            first = (top + y) * image.shape[1] + left
            for x in range(BLOCK_PX):
                for block in range(3):
                    at = np.uint32(first + block * BLOCK_PX + x)
                    histograms[n, y // BLOCK_PX * 3 + block, bins[at]] += magnitudes[at]
        for mode in range(len(_CONTRASTS)):
            code = 0
            for i in range(BINS):
                contrast = np.float32(0)
                for block in range(9):
                    contrast += _CONTRASTS[mode, block] * histograms[n, block, i]
                code |= int(contrast > 0) << i
            codes[n, mode] = code
    return codes, centres_px


@compiled(no_cpython_wrapper=True)
def _bins(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    bins = np.empty(len(xs), np.uint8)
    for i in range(len(xs)):
        second_half = (ys[i] < 0) | ((ys[i] == 0) & (xs[i] < 0))
        x, y = -xs[i] if second_half else xs[i], abs(ys[i])
        bins[i] = 4 * second_half + (y >= x) + (x <= 0) + (-x >= y)
    return bins
