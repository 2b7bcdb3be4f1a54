"""Finds the jaw line as photos are labelled: the visible outline, which may be the far cheek."""

import numpy as np

from depthmark.models.spec import JAW
from depthmark.synthetic.head_model import HeadModel

# These are fractions of a jaw point's distance from the midline.
_INWARD = np.linspace(0.97, 0.45, 9)
_SIDES = np.sign(np.arange(-8, 9))[:, None]


def cheek_lines(model: HeadModel) -> np.ndarray:
    """Return (17, N) vertices: each jaw landmark, then the skin at its height towards the nose."""
    lines = []
    for number, (x, y, z) in enumerate(model.neutral[JAW]):
        targets = np.stack([x * _INWARD, np.full(len(_INWARD), y)], axis=1)
        gaps = np.linalg.norm(model.neutral[:, None, :2] - targets, axis=2)
        # Of the vertices near a target, take the front one. The mouth's lining is behind it.
        gaps += (
            0.1 * model.neutral[:, 2:] + 1e3 * (~model.is_skin | (model.neutral[:, 2] > z))[:, None]
        )
        lines.append([number, *gaps.argmin(axis=0)])
    return np.array(lines)


def outermost(cheeks: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Return which point of each of the (..., 17, N, 2) projected cheek lines is on the outline.

    `down` (..., 2) is the head's downward direction in the image.
    """
    down = down[..., None, None, :]
    rightward = cheeks[..., 0] * down[..., 1] - cheeks[..., 1] * down[..., 0]
    return (rightward * _SIDES).argmax(axis=-1)
