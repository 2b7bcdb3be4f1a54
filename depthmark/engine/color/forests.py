"""Gao's local alignment: a regression forest for each landmark, run from plain arrays."""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from depthmark.engine.color.hog import BINS, MODES, hog_codes
from depthmark.errors import DepthmarkError, error_context
from depthmark.models.spec import IMAGE_MIDDLE_PX, IMAGE_PITCH_MM, NUM_LANDMARKS
from depthmark.models.weight_files import check_format
from depthmark.utils.compiled import compiled

LEAF_UNIT_PX = 1 / 32
# What the forests may start from, each with its own row of weights.
STARTS = ("points", "global_points", "affine_points")


class Forests(NamedTuple):
    """Each tree is complete: node n has the children 2n + 1 and 2n + 2."""

    bits: np.ndarray  # (68, trees, nodes) uint8: the bit of the ten codes that a node asks for
    leaves: np.ndarray  # (68, trees, nodes + 1, 2) int8: the step to the landmark
    weights: np.ndarray  # (len(STARTS), 68): the local shape's share, alike within a component
    offsets_mm: np.ndarray  # (68, 3): from the depth route's points to ours, in the head's frame

    def local_shape(self, fine: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the forests' (68, 2) points, from the 128 px level and (68, 2 or 3) points."""
        moved = points.astype(np.float32, order="C")
        self.refine(fine, moved, np.ones(NUM_LANDMARKS))
        return moved[:, :2]

    def refine(self, fine: np.ndarray, points: np.ndarray, shares: np.ndarray) -> None:
        """Move each of the points in place, by its share of the way to the forests' point."""
        _refine(fine, points, shares, self.bits, self.leaves)


def read_forests(path: Path) -> Forests:
    """Return the forests in an .npz file, or raise `DepthmarkError`."""
    with (
        error_context(
            path, ValueError, KeyError, EOFError, BadZipFile, description="not a file of forests"
        ),
        np.load(path) as arrays,
    ):
        check_format(arrays["depthmark_format"])
        forests = Forests(*(arrays[name] for name in Forests._fields))
        _, trees, nodes = forests.bits.shape
        shapes = [(trees, nodes), (trees, nodes + 1, 2)]
        shapes = [
            *((NUM_LANDMARKS, *s) for s in shapes),
            (len(STARTS), NUM_LANDMARKS),
            (NUM_LANDMARKS, 3),
        ]
        # Compiled code checks no index.
        if [array.shape for array in forests] != shapes or forests.bits.max() >= BINS * len(MODES):
            raise DepthmarkError("its arrays do not fit together")
        return forests


@compiled
def _refine(
    fine: np.ndarray, points: np.ndarray, shares: np.ndarray, bits: np.ndarray, leaves: np.ndarray
) -> None:
    points_px = np.empty((len(points), 2))
    for n in range(len(points)):
        for i in range(2):
            points_px[n, i] = points[n, i] / IMAGE_PITCH_MM + IMAGE_MIDDLE_PX
    codes, centres_px = hog_codes(fine, points_px)
    moves_px = steps_px(codes, bits, leaves)
    for n in range(len(points)):
        for i in range(2):
            way_px = centres_px[n, i] + moves_px[n, i] - points_px[n, i]
            points[n, i] += shares[n] * way_px * IMAGE_PITCH_MM


@compiled(error_model="numpy")
def steps_px(codes: np.ndarray, bits: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """Return each landmark's (N, 2) mean step over its trees, from its (N, 10) codes."""
    landmarks, trees, nodes = bits.shape
    steps, at = np.zeros((landmarks, 2)), np.zeros((landmarks, trees), np.uint32)
    while at[0, 0] < nodes:  # All trees go down level by level, so that their reads overlap.
        for n in range(landmarks):
            for tree in range(trees):
                bit = bits[n, tree, at[n, tree]]
                at[n, tree] = 2 * at[n, tree] + 1 + (codes[n, bit >> 3] >> (bit & 7) & 1)
    for n in range(landmarks):
        x = y = 0
        for tree in range(trees):
            leaf = np.uint32(at[n, tree] - nodes)
            x, y = x + leaves[n, tree, leaf, 0], y + leaves[n, tree, leaf, 1]
        steps[n, 0], steps[n, 1] = x * LEAF_UNIT_PX / trees, y * LEAF_UNIT_PX / trees
    return steps
