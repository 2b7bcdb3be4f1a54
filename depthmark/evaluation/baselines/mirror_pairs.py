"""Mirrors the labels of any scheme, for augmentation."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def mirror_twins(mean_shape: np.ndarray) -> np.ndarray:
    """Return the index of each point's twin on the other side of an upright (N, 2 or 3) shape.

    The result is empty if the scheme is not symmetric.
    """
    centred = mean_shape[:, :2] - mean_shape[:, :2].mean(axis=0)
    gaps = np.linalg.norm(centred[:, None] * (-1, 1) - centred, axis=2)
    points, twins = linear_sum_assignment(gaps**2)
    is_symmetric = gaps[points, twins].max() < 0.1 * np.ptp(centred, axis=0).max()
    return twins if is_symmetric else twins[:0]
