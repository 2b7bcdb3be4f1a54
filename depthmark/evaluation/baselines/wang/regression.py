"""Fits Wang's regressors (equations 12 and 13): one sigmoid or tanh layer with weight decay.

Gradient descent keeps the weights in the span of the training features, so it is run on their
inner products. The products of fused features are the sum of each map's products, which makes it
cheap to try a subset of the maps.
"""

from typing import Literal

import numpy as np

type Activation = Literal["sigmoid", "tanh"]

_ITERATIONS, _DECAY = 2000, 5e-5
_MOMENTUM, _POWER_STEPS = 0.97, 20
_VALIDATE_EVERY = 20


def inner_products(features: np.ndarray, is_training: np.ndarray) -> np.ndarray:
    """Return the (N, training) inner products of (N, features), scaled so that maps count alike."""
    features = features.astype(np.float32)
    features -= features[is_training].mean(axis=0)
    products = features @ features[is_training].T
    return products / max(products[is_training].diagonal().mean(), 1e-12)


def regress(
    products: np.ndarray,
    wanted: np.ndarray,
    fitted: np.ndarray,
    is_validation: np.ndarray,
    activation: Activation,
) -> np.ndarray:
    """Fit one layer by Nesterov's descent, and predict with the iteration that validates best.

    Args:
        products: The (N, M) inner products of every row with the M fitted rows.
        wanted: The (N, outputs) targets, with NaN where there is no label.
        fitted: The indices of the M rows to learn from.
        is_validation: Which rows choose the iteration.
        activation: The layer's activation.

    Returns:
        The (N, outputs) predictions.
    """
    gain, shift = (0.5, 0.5) if activation == "sigmoid" else (1.0, 0.0)

    def activated(sums: np.ndarray) -> np.ndarray:
        return np.tanh(sums * gain) * gain + shift

    products = products + np.float32(0.1)  # Adding a constant gives the layer a bias.
    own, checked = products[fitted], products[is_validation]
    is_known = np.isfinite(wanted)
    wanted = np.nan_to_num(wanted).astype(np.float32)
    rate = 1 / (gain**4 * _largest_eigenvalue(own) + _DECAY * len(own))
    weights = velocity = best = np.zeros((len(own), wanted.shape[1]), np.float32)
    least = np.inf
    for iteration in range(_ITERATIONS + 1):
        if iteration % _VALIDATE_EVERY == 0:
            misses = (activated(checked @ weights) - wanted[is_validation]) * is_known[
                is_validation
            ]
            if (error := (misses**2).sum()) < least:
                least, best = error, weights
        ahead = weights + _MOMENTUM * velocity
        outputs = activated(own @ ahead)
        slopes = gain**2 - (outputs - shift) ** 2
        gradient = (outputs - wanted[fitted]) * is_known[fitted] * slopes
        velocity = _MOMENTUM * velocity - rate * (gradient + _DECAY * len(own) * ahead)
        weights = weights + velocity
    return activated(products @ best)


def _largest_eigenvalue(matrix: np.ndarray) -> float:
    vector = np.random.default_rng(0).standard_normal(len(matrix), np.float32)
    for _ in range(_POWER_STEPS):
        vector = matrix @ (vector / np.linalg.norm(vector))
    return float(np.linalg.norm(vector))
