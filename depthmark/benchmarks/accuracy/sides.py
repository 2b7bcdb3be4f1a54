"""The left-right differences that the Asymmetry benchmark scores, on photos and on renders."""

import numpy as np

from depthmark.benchmarks.accuracy.common import distances

_FEATURES = ("corner_slope", "eye_slope", "brow_slope")


def eye_openings(points: np.ndarray) -> np.ndarray:
    """Return (..., 2) openings of the right and the left eye, from (..., 68, 2 or 3) points."""
    upper, lower = points[..., [[37, 38], [43, 44]], :], points[..., [[40, 41], [46, 47]], :]
    return distances(upper.mean(axis=-2), lower.mean(axis=-2))


def side_differences(points: np.ndarray) -> np.ndarray:
    """Return (..., 3): left less right for the corners' height, eyes' opening and brows' height.

    The points are (..., 68, 2), as seen from the front. Heights are taken at right angles to the
    line through the outer eye corners, so they do not depend on the head's roll.
    """
    across = points[..., 45, :] - points[..., 36, :]
    up = across[..., ::-1] * (1, -1) / np.linalg.norm(across, axis=-1, keepdims=True)
    heights, openings = (points * up[..., None, :]).sum(axis=-1), eye_openings(points)
    corners = heights[..., 54] - heights[..., 48]
    brows = heights[..., 22:27].mean(axis=-1) - heights[..., 17:22].mean(axis=-1)
    return np.stack([corners, openings[..., 1] - openings[..., 0], brows], axis=-1)


def asymmetry_slopes(true: np.ndarray, measured: np.ndarray) -> dict[str, float | None]:
    """Return each feature's slope through zero, from two (N, 3) arrays of `side_differences`."""
    return {
        name: float(x @ y / (x @ x)) if x.any() else None
        for name, x, y in zip(_FEATURES, true.T, measured.T, strict=True)
    }
