"""Statistics for compiled code, where NumPy's own take seconds to compile."""

import numpy as np

from depthmark.utils.compiled import compiled


@compiled
def median(values: np.ndarray) -> float:
    """Return the middle one of a few finite float32 values, or the upper of two, or NaN if none."""
    found = np.nan
    for candidate in values:
        below = 0
        for i in range(len(values)):
            below += values[i] < candidate
        if below <= len(values) // 2 and not candidate <= found:
            found = candidate
    return found
