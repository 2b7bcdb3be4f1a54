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
        """The 128 px level and (68, 2 or 3) points -> (68, 2), all in crop coordinates."""
        return _local_shape(fine, points, self.bits, self.leaves)


def read_forests(path: Path) -> Forests:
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
def _local_shape(
    fine: np.ndarray, points: np.ndarray, bits: np.ndarray, leaves: np.ndarray
) -> np.ndarray:
    codes, centres_px = hog_codes(fine, points / IMAGE_PITCH_MM + IMAGE_MIDDLE_PX)
    return (centres_px + steps_px(codes, bits, leaves) - IMAGE_MIDDLE_PX) * IMAGE_PITCH_MM


@compiled
def steps_px(codes: np.ndarray, bits: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """(N, 10) codes -> (N, 2), the mean over each landmark's trees."""
    landmarks, trees, nodes = bits.shape
    steps, at = np.zeros((landmarks, 2)), np.empty(trees, np.uint32)
    for n in range(landmarks):
        at[:] = 0
        while at[0] < nodes:  # level by level, so that the trees' reads overlap
            for tree in range(trees):
                bit = bits[n, tree, at[tree]]
                at[tree] = 2 * at[tree] + 1 + (codes[n, bit >> 3] >> (bit & 7) & 1)
        for tree in range(trees):
            for i in range(2):
                steps[n, i] += leaves[n, tree, at[tree] - nodes, i]
    return steps * (LEAF_UNIT_PX / trees)
