"""Varies the features that the head model varies too little, by smooth local displacements."""

import numpy as np
from numpy.random import Generator

from depthmark.models.spec import MIRRORED_POINTS

_FORWARD, _OUTWARD = (0, 0, -1), (1, 0, 0)
# Each feature has the landmarks of the left side on which it is centred, its radius, its direction,
# and the mean and deviation of its displacement, all in mm. The right side mirrors it.
_FEATURES = {
    "shallow eye sockets": ((42, 45), 15, _FORWARD, 1.8, 2.0),
    "brow ridge": ((22, 24), 14, _FORWARD, -0.7, 1.5),
    "bridge of the nose": ((27, 28), 11, _FORWARD, -0.8, 1.2),
    "cheekbones": ((45, 35, 14), 20, _FORWARD, 1.5, 2.5),
    "mouth's width": ((54,), 15, _OUTWARD, 0.0, 2.2),
}


def feature_moves(neutral_mm: np.ndarray) -> np.ndarray:
    """Return the (features, V, 3) displacements of the vertices for 1 mm of each feature."""
    moves = np.zeros((len(_FEATURES), *neutral_mm.shape), np.float32)
    for move, (points, radius_mm, direction, _, _) in zip(moves, _FEATURES.values(), strict=True):
        for side, its_points in ((1, list(points)), (-1, MIRRORED_POINTS[list(points)])):
            squares = ((neutral_mm - neutral_mm[its_points].mean(axis=0)) ** 2).sum(axis=1)
            move += np.outer(
                np.exp(squares / (-2 * radius_mm**2)), np.multiply(direction, (side, 1, 1))
            )
    return moves


def random_features_mm(rng: Generator) -> np.ndarray:
    """Return a random amount of each feature."""
    means, deviations = np.array([feature[3:] for feature in _FEATURES.values()]).T
    return (means + deviations * rng.standard_normal(len(means))).astype(np.float32)
