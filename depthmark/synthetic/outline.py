"""A photo's jaw line is the visible outline: on the far side of a turned head, it is the cheek."""

import numpy as np

from depthmark.models.spec import JAW
from depthmark.synthetic.head_model import HeadModel

_INWARD = np.linspace(0.97, 0.45, 9)  # shares of the jaw point's distance from the midline
_SIDES = np.sign(np.arange(-8, 9))[:, None]


def cheek_lines(model: HeadModel) -> np.ndarray:
    """(17, N) vertices: each jaw landmark, then the skin at its height towards the nose."""
    lines = []
    for number, (x, y, z) in enumerate(model.neutral[JAW]):
        targets = np.stack([x * _INWARD, np.full(len(_INWARD), y)], axis=1)
        gaps = np.linalg.norm(model.neutral[:, None, :2] - targets, axis=2)
        # Of the vertices near a target, the front one: the mouth's lining lies behind it.
        gaps += (
            0.1 * model.neutral[:, 2:] + 1e3 * (~model.is_skin | (model.neutral[:, 2] > z))[:, None]
        )
        lines.append([number, *gaps.argmin(axis=0)])
    return np.array(lines)


def outermost(cheeks: np.ndarray, down: np.ndarray) -> np.ndarray:
    """For each line of (..., 17, N, 2) image points, which lies on the outline.

    `down` (..., 2) is the head's own, in the image.
    """
    down = down[..., None, None, :]
    rightward = cheeks[..., 0] * down[..., 1] - cheeks[..., 1] * down[..., 0]
    return (rightward * _SIDES).argmax(axis=-1)
