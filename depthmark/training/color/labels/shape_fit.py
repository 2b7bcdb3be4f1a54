"""Fit the head model to labelled photos.

That labels each photo with a pose, a size and a relief. What is left over in every photo alike is
the offset between the photos' definition of each point and the head model's.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from depthmark.models.spec import EXPRESSIONS, INNER, JAW, MIRRORED_POINTS, NUM_LANDMARKS
from depthmark.synthetic.outline import outermost
from depthmark.synthetic.person import PersonRenderer

_STEPS = 400
_LABEL_NOISE_MM = torch.tensor([3.0] * 17 + [1.8] * 10 + [1.0] * 41)
# People smile for photos. If that were costly, the offsets would take on the average smile.
_USUAL = ("jawOpen", "mouthSmile", "mouthUpperUp", "mouthLowerDown", "eyeBlink", "eyeSquint")
_EXPRESSION_COSTS = torch.tensor([1.0 if name.startswith(_USUAL) else 6.0 for name in EXPRESSIONS])
# The edges of the lids and the inner lips have no offset up or down, so that shut ones meet.
_FREE_OFFSETS = torch.ones(NUM_LANDMARKS, 3)
_FREE_OFFSETS[[*range(36, 48), *range(60, 68)], 1:] = 0


def fit_heads(people: PersonRenderer, labels_px: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fit to each photo's (68, 2) labels, and the (68, 3) offsets in the head's frame.

    A vertex v falls on the pixel (rotation @ v)[:2] * px_per_mm + shift_px.
    """
    model, count = people.model, len(labels_px)
    used = np.r_[people.cheeks.ravel(), np.arange(NUM_LANDMARKS)[INNER]]
    its_landmark = np.r_[np.arange(17).repeat(people.cheeks.shape[1]), used[people.cheeks.size :]]
    modes = torch.from_numpy(np.concatenate([model.identity, model.expression]))
    modes = modes.unflatten(1, (-1, 3))[:, used].flatten(1)
    neutral = torch.from_numpy(model.neutral[used])

    centre_px = labels_px[:, INNER].mean(axis=1, keepdims=True)
    unit_px = (
        labels_px.std(axis=1).mean(axis=1) / model.neutral[:NUM_LANDMARKS, :2].std(axis=0).mean()
    )
    labels = torch.tensor((labels_px - centre_px) / unit_px[:, None, None], dtype=torch.float32)
    across = normalize(labels[:, 45] - labels[:, 36], dim=1)
    axes = torch.zeros(count, 2, 3)
    axes[:, 0, :2], axes[:, 1, 0], axes[:, 1, 1] = across, -across[:, 1], across[:, 0]
    log_scale, shift = torch.zeros(count, 1, 1), torch.zeros(count, 1, 2)
    identity = torch.zeros(count, len(model.identity))
    expression, half_offsets = torch.zeros(count, len(EXPRESSIONS)), torch.zeros(NUM_LANDMARKS, 3)
    rates = [(axes, 0.02), (log_scale, 0.01), (shift, 0.5), (identity, 0.1), (expression, 0.03)]
    optimiser = torch.optim.Adam(
        [{"params": p.requires_grad_(), "lr": lr} for p, lr in [*rates, (half_offsets, 0.03)]]
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.02, _STEPS)
    pivot = neutral[people.cheeks.size :].mean(dim=0)
    for step in range(_STEPS + 1):
        offsets = half_offsets + half_offsets[MIRRORED_POINTS] * torch.tensor([-1, 1, 1])
        offsets = offsets * _FREE_OFFSETS
        rotation = _rotation(axes)
        shape = (torch.cat([identity, expression], dim=1) @ modes).reshape(count, -1, 3)
        turned = (shape + neutral + offsets[its_landmark] - pivot) @ rotation.mT
        points = _on_outline(turned, rotation, people.cheeks.shape)
        if step == _STEPS:
            break
        miss = (points[..., :2] * log_scale.exp() + shift - labels) / _LABEL_NOISE_MM[:, None]
        loss = (
            (1 + (miss**2).sum(dim=2)).sqrt().sum()
            + 0.5 * (identity**2).sum()
            + ((expression + expression**2) * _EXPRESSION_COSTS).sum()
            + 0.01 * count * (offsets**2 * torch.tensor([0.1, 0.1, 1])).sum()
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        expression.data.clamp_(0, 1)

    with torch.no_grad():
        shift = shift - (rotation @ pivot)[:, None, :2] * log_scale.exp()
        values = {
            "rotation": rotation.numpy(force=True),
            "px_per_mm": log_scale.exp().flatten().numpy() * unit_px,
            "shift_px": shift[:, 0].numpy() * unit_px[:, None] + centre_px[:, 0],
            "identity": identity.numpy(force=True),
            "expression": expression.numpy(force=True),
            "points_mm": (points + (rotation @ pivot)[:, None]).numpy(),  # turned
        }
    fits = np.zeros(count, [(name, "f4", value.shape[1:]) for name, value in values.items()])
    for name, value in values.items():
        fits[name] = value
    return fits, offsets.numpy(force=True)


def _rotation(axes: Tensor) -> Tensor:
    right = normalize(axes[:, 0], dim=1)
    forward = normalize(torch.linalg.cross(right, axes[:, 1]), dim=1)
    return torch.stack([right, torch.linalg.cross(forward, right), forward], dim=2)


def _on_outline(turned: Tensor, rotation: Tensor, lines: tuple[int, ...]) -> Tensor:
    cheeks, inner = turned.split([lines[0] * lines[1], NUM_LANDMARKS - JAW.stop], dim=1)
    cheeks = cheeks.unflatten(1, lines)
    which = outermost(cheeks.numpy(force=True), rotation[:, :, 1].numpy(force=True))
    jaw = cheeks.take_along_dim(torch.from_numpy(which)[..., None, None], dim=2)[:, :, 0]
    return torch.cat([jaw, inner], dim=1)
