"""Defines the losses that both routes' landmarkers have, besides those of their points."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from depthmark.models.landmarker import Estimate
from depthmark.models.spec import EXPRESSION_GROUPS, EXPRESSIONS, MIRRORED_POINTS, NUM_LANDMARKS
from depthmark.training.loop import Batch, on_device

_MIRRORED_EXPRESSIONS = [
    EXPRESSIONS.index(name) for group in EXPRESSION_GROUPS.values() for name in reversed(group)
]
# A network would average these subtle movements away. Each has the points of the left side that
# show it, and the weight that it adds to their errors.
_SUBTLE = {
    "mouthFrown": ([54, 64], 2.5),
    "mouthLowerDown": ([55, 56, 57, 65, 66], 0.5),
    "browInnerUp": ([22, 23, 24], 0.5),
    "browOuterUp": ([24, 25, 26], 0.5),
    "browDown": ([22, 23, 24], 0.5),
}
_CORNERS, _CORNER_WEIGHT = [48, 54, 60, 64], 2.5


def _emphases() -> Tensor:
    table = torch.zeros(len(EXPRESSIONS), NUM_LANDMARKS)
    for group, (points, weight) in _SUBTLE.items():
        left, right = map(EXPRESSIONS.index, EXPRESSION_GROUPS[group])
        table[left, points] = table[right, MIRRORED_POINTS[points]] = weight
    return table


_EMPHASES = _emphases()
_BASE_WEIGHTS = torch.ones(NUM_LANDMARKS).index_fill(0, torch.tensor(_CORNERS), _CORNER_WEIGHT)


def point_weights(batch: Batch) -> Tensor:
    """Return the (B, 68) weights of the points' errors."""
    expression = batch["expression"].clamp(max=2)
    base, emphases = (on_device(each, expression.device) for each in (_BASE_WEIGHTS, _EMPHASES))
    return base + expression @ emphases


def mirror_labels(labels: dict[str, np.ndarray]) -> None:
    """Change a batch's labels in place, to match crops that are flipped from left to right."""
    labels["points"][:] = labels["points"][:, MIRRORED_POINTS] * (-1, 1, 1)
    labels["origin"][:, 0] *= -1
    labels["axes"] *= np.array([(1, -1, -1), (-1, 1, 1)])
    labels["visible"][:] = labels["visible"][:, MIRRORED_POINTS]
    labels["expression"][:] = labels["expression"][:, _MIRRORED_EXPRESSIONS]


def on_faces(batch: Batch, values: Tensor) -> Tensor:
    """Return the mean of the values over the batch's faces, leaving out its decoys."""
    present = batch["present"]
    return values[..., None].flatten(1).mean(dim=1) @ present / present.sum().clamp(min=1)


def expression_errors(estimate: Tensor, truth: Tensor) -> Tensor:
    """Return the squared errors of the weights. An idle shape may go below 0, which reads as 0."""
    return (torch.where(truth > 0, estimate, estimate.relu()) - truth) ** 2


def face_losses(estimate: Estimate, batch: Batch, axis_error: Tensor) -> dict[str, Tensor]:
    """Return the loss of all outputs but the points, and figures to report.

    `axis_error` is each point's error, scaled so that its mean is the sigma along one axis.
    """
    spread = axis_error.detach() * torch.exp(-estimate.log_sigma)
    presence = cross_entropy(estimate.presence_logit, batch["present"])
    axes_error = on_faces(batch, (estimate.axes - batch["axes"]).norm(dim=-1))
    weighted = (
        (0.5, spread + estimate.log_sigma),  # This is a Laplace likelihood of the distance.
        (1, cross_entropy(estimate.visible_logit, batch["visible"], reduction="none")),
        (5, (estimate.log_size - batch["log_size"]).abs()),
        (0.05, (estimate.origin - batch["origin"]).norm(dim=-1)),
        (70, expression_errors(estimate.expression, batch["expression"])),
    )
    loss = sum(weight * on_faces(batch, values) for weight, values in weighted)
    return {
        "loss": loss + 3 * presence + 6 * axes_error,
        "axes_deg": torch.rad2deg(axes_error),
        "presence": presence,
    }
