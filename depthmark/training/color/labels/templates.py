"""Place the 68 points and the irises on WebMorph's template of 189 points.

Each group of points is spaced evenly along an outline of the template. The choice follows the
anatomy that iBUG's scheme describes, and is fitted to no other set's labels.
"""

import numpy as np
from scipy.interpolate import PchipInterpolator

from depthmark.datasets.free_faces import TEMPLATE_PUPILS

# An entry of an outline is one template point, or the mean of several.
Outline = list[int | tuple[int, ...]]

_RIGHT_BROW: Outline = [71, (72, 72, 83), 73, (74, 74, 74, 84), 75, 76]
_LEFT_BROW: Outline = [77, 78, (79, 79, 79, 85), 80, (81, 81, 86), 82]
# Each outline, with how far along it each of its points lies. They are in the order of the 68.
_OUTLINES: list[tuple[Outline, np.ndarray | tuple[float, ...]]] = [
    ([109, 110, 111, 125, 126, 127, 128, 129], np.arange(8) / 8),
    ([129, 130, 131, 132, 133, 114, 113, 112], np.arange(9) / 8),
    (_RIGHT_BROW, np.linspace(0.02, 0.96, 5)),
    (_LEFT_BROW, np.linspace(0.04, 0.98, 5)),
    ([(50, 56, 51, 57), (54, 60)], np.linspace(0, 1, 4)),
    ([64, (64, 55), 55, (55, 69), 69], np.linspace(0, 1, 5)),
    ([18, 19, 20, 21, 22], np.arange(3) / 3),
    ([22, 30, 29, 28, 18], np.arange(3) / 3),
    ([23, 24, 25, 26, 27], np.arange(3) / 3),
    ([27, 33, 32, 31, 23], np.arange(3) / 3),
    ([87, 88, 89], (0, 0.5, 1)),
    ([90, 91], (0,)),
    ([91, 92, 93], (0, 0.5, 1)),
    ([93, 108, 107, 106], (0.4, 0.75, 1)),
    ([106, 105, 104, 87], (0.25, 0.6)),
    ([87, 94, 95, 96], (0.15, 0.7, 1)),
    ([96, 97, 98, 93], (0.3, 0.85)),
    ([93, 103, 102, 101], (0.7, 1)),
    ([101, 100, 99, 87], (0.3,)),
]


def from_template(template_px: np.ndarray) -> np.ndarray:
    """Turn (189, 2) template points into (70, 2): the 68, then the right and the left iris."""
    groups = []
    for outline, fractions in _OUTLINES:
        knots_px = np.array([template_px[np.atleast_1d(entry)].mean(axis=0) for entry in outline])
        steps_px = np.linalg.norm(np.diff(knots_px, axis=0), axis=1) + 1e-3
        along = np.r_[0, steps_px.cumsum()] / steps_px.sum()
        groups.append(PchipInterpolator(along, knots_px)(fractions))
    return np.concatenate([*groups, template_px[TEMPLATE_PUPILS]])
