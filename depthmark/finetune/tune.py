"""Tunes a landmarker's local refinement to the user's labels.

Every other output is held close to the shipped network's, so that tracking and the pose work as
before.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from depthmark.engine.color.pyramid import face_pyramid
from depthmark.finetune.examples import Examples
from depthmark.finetune.scheme_fit import Seen, fit_scheme
from depthmark.models.landmarker import Estimate
from depthmark.models.scheme import Scheme
from depthmark.training.color.recipes import landmarker_inputs

_TUNED = ("local_stage.", "fine_round.", "landmark_head")
_BATCH, _CHUNK = 32, 128
_LEARNING_RATE = 5e-4
_VALIDATE_EVERY = 50
# This is how firmly each output is held to its earlier value.
_HOLDS = {
    "points": 0.15, "log_sigma": 1, "visible_logit": 0.2, "presence_logit": 0.2, "log_size": 5,
    "axes": 10, "expression": 10,
}  # fmt: skip
# This radius holds 90% of a unit Gaussian, by its number of axes.
_RADIUS_OF_90_PERCENT = {3: 2.5, 2: 2.146}


class Tuned(NamedTuple):
    """The result of fine-tuning.

    Attributes:
        network: The tuned landmarker.
        scheme: Where the user's points lie among its own.
        curve: The validation error at each checked step, in mm on a head of average size.
    """

    network: nn.Module
    scheme: Scheme
    curve: dict[int, float]


def _estimate(network: nn.Module, crops: np.ndarray) -> Estimate:
    if crops.dtype == np.uint8:
        inputs = list(landmarker_inputs(list(map(face_pyramid, crops))).values())
    else:
        inputs = [crops.astype(np.float32)]
    device = next(network.parameters()).device
    return network(*(torch.from_numpy(each).to(device) for each in inputs))


@torch.no_grad()
def _estimate_all(network: nn.Module, crops: np.ndarray) -> Estimate:
    chunks = [_estimate(network, crops[at : at + _CHUNK]) for at in range(0, len(crops), _CHUNK)]
    return Estimate(*map(torch.cat, zip(*chunks, strict=True)))


def _rotations(estimate: Estimate) -> Tensor:
    right, down = nn.functional.normalize(estimate.axes.detach(), dim=2).unbind(1)
    return torch.stack([right, down, torch.linalg.cross(right, down)], dim=2)


def _seen(estimate: Estimate, examples: Examples) -> Seen:
    return Seen(estimate.points.cpu().numpy(), _rotations(estimate).cpu().numpy(), examples.labels)


def _errors(scheme: Scheme, estimate: Estimate, labels: np.ndarray) -> Tensor:
    """Return the distance from each existing label to its estimate."""
    blend, offsets_mm, wanted = map(
        estimate.points.new_tensor, (scheme.blend, scheme.offsets_mm, labels)
    )
    placed = blend @ estimate.points + offsets_mm @ _rotations(estimate).mT
    return (placed[..., : labels.shape[2]] - wanted)[wanted[..., 0].isfinite()].norm(dim=1)


def tune(
    network: nn.Module,
    names: tuple[str, ...],
    training: Examples,
    validation: Examples,
    steps: int,
    seed: int,
) -> Tuned:
    """Fit a scheme for the named points, and then train the network in place for `steps` steps.

    It keeps the step with the lowest validation error, which may be the untrained network.
    """
    before = _estimate_all(network, training.crops)
    unseen = _estimate_all(network, validation.crops)
    scheme = fit_scheme(names, _seen(before, training), _seen(unseen, validation))
    tuned = [
        w.requires_grad_() for name, w in network.named_parameters() if name.startswith(_TUNED)
    ]
    optimiser, rng = torch.optim.Adam(tuned), np.random.default_rng(seed)
    curve = {0: _errors(scheme, unseen, validation.labels).mean().item()}
    best: tuple[Any, Estimate] = copy.deepcopy(network.state_dict()), unseen
    for step in trange(1, steps + 1, desc="fine-tuning", mininterval=1):
        chosen = rng.integers(len(training.crops), size=_BATCH)
        estimate = _estimate(network, training.crops[chosen])
        errors = _errors(scheme, estimate, training.labels[chosen])
        loss = errors.sum() / max(len(errors), 1)
        for name, hold in _HOLDS.items():
            loss += hold * (getattr(estimate, name) - getattr(before, name)[chosen]).abs().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(step / 20, 1 - (step - 1) / steps)
        optimiser.step()
        if step % _VALIDATE_EVERY == 0 or step == steps:
            unseen = _estimate_all(network, validation.crops)
            curve[step] = _errors(scheme, unseen, validation.labels).mean().item()
            if curve[step] == min(curve.values()):
                best = copy.deepcopy(network.state_dict()), unseen
    network.load_state_dict(best[0])
    gain = _sigma_gain(scheme, best[1], validation.labels)
    return Tuned(network.cpu(), scheme._replace(sigma_gain=gain), curve)


def _sigma_gain(scheme: Scheme, estimate: Estimate, labels: np.ndarray) -> float:
    sigmas = estimate.log_sigma.exp().cpu().numpy()[:, scheme.nearest][np.isfinite(labels[..., 0])]
    ratios = _errors(scheme, estimate, labels).cpu().numpy() / sigmas
    return float(np.quantile(ratios, 0.9) / _RADIUS_OF_90_PERCENT[labels.shape[2]])
