"""Trains Gao's two networks on one data set: the affine start, and the shape parameters."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from depthmark.engine.color.lbp import lbp_images
from depthmark.engine.color.pyramid import face_pyramid
from depthmark.evaluation.baselines.gao.crops import BOX_ERROR, FaceCrop, boxed
from depthmark.models.affine_start import AffineStart
from depthmark.models.layers import Residual, conv_block
from depthmark.training.loop import Batch, Recipe, as_tensors, fit

_WIDTHS, _HIDDEN, _DROPOUT = (16, 32, 48), 256, 0.2
_SHAPE_PARAMETERS = 32
_BATCH, _LEARNING_RATE = 32, 4e-3
_ROLLED_BOX_ERROR = BOX_ERROR + (0, 0, 0.1, 0)
_ALIGNED_ERROR = np.array([2.5, 2.5, 0.04, 0.025])

type Inputs = Callable[[np.ndarray], np.ndarray]  # This turns a crop into a network's input.
INPUTS: dict[str, Inputs] = {
    "lbp": lambda crop: lbp_images(face_pyramid(crop)[1]) / np.float32(255),
    "pixels": lambda crop: face_pyramid(crop)[1][None],
}


def _coarse(crop: np.ndarray) -> np.ndarray:
    return face_pyramid(crop)[2][None]


class ShapeNetwork(nn.Module):
    """Three poolings and two dense layers, as in the paper, with any number of convolutions."""

    mean_shape: Tensor
    modes: Tensor

    def __init__(self, channels: int, layers: int, shapes: Tensor) -> None:
        super().__init__()
        variances, modes = torch.linalg.eigh(shapes.flatten(1).T.cov())
        modes = (modes * variances.clamp(min=0).sqrt()).T[-_SHAPE_PARAMETERS:]
        self.register_buffer("mean_shape", shapes.mean(dim=0))
        self.register_buffer("modes", modes.contiguous())
        stages: list[nn.Module] = []
        for stage, width in enumerate(_WIDTHS):
            if stage < layers:
                stages.append(conv_block(channels, width))
                channels = width
            stages.append(nn.MaxPool2d(2))
        stages += [Residual(conv_block(channels, channels)) for _ in range(layers - len(_WIDTHS))]
        stages.append(nn.Flatten())
        for inputs in (channels * 8 * 8, _HIDDEN):
            dense = nn.Linear(inputs, _HIDDEN, bias=False)
            stages += [dense, nn.BatchNorm1d(_HIDDEN), nn.ReLU(), nn.Dropout(_DROPOUT)]
        self.features, self.head = nn.Sequential(*stages), nn.Linear(_HIDDEN, len(modes))
        nn.init.zeros_(self.head.weight)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the shape parameters, and the (B, N, 2) shapes that they give."""
        parameters = self.head(self.features(images))
        return parameters, (parameters @ self.modes).unflatten(1, (-1, 2)) + self.mean_shape


def _batch(inputs: Inputs, error: np.ndarray, faces: list[Any], rng: Generator) -> Batch:
    faces = boxed(faces, rng, error)
    images, labels = [inputs(face.crop()) for face in faces], [face.labels() for face in faces]
    return as_tensors({"images": np.array(images), "labels": np.array(labels, np.float32)})


def _losses(network: nn.Module, batch: Batch) -> dict[str, Tensor]:
    return {"loss": (network(batch["images"])[1] - batch["labels"]).norm(dim=-1).mean()}


def _train(
    network: nn.Module,
    make_batch: Callable[..., Batch],
    faces: tuple[list[Any], list[Any]],
    checkpoint: Path,
    steps: int,
) -> None:
    recipe = Recipe(network, make_batch, _losses, _BATCH, _LEARNING_RATE)
    training, validation = ([np.fromiter(each, object)] for each in faces)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    fit(recipe, training, validation, checkpoint, steps, 0, device)


@torch.no_grad()
def _run(network: nn.Module, inputs: Inputs, faces: list[FaceCrop]) -> list[np.ndarray]:
    chunks = (faces[start : start + 256] for start in range(0, len(faces), 256))
    outputs = [network(torch.tensor(np.array([inputs(f.crop()) for f in c]))) for c in chunks]
    return [torch.cat(each).numpy() for each in zip(*outputs, strict=True)]


def train_start(
    faces: tuple[list[FaceCrop], list[FaceCrop]],
    mean_shape: np.ndarray,
    checkpoint: Path,
    steps: int,
) -> Callable[[list[FaceCrop]], list[FaceCrop]]:
    """Train the affine start on (training, validation) faces, and return its aligning function."""
    torch.manual_seed(0)
    network = AffineStart()
    network.mean_shape = torch.tensor(mean_shape, dtype=torch.float32)
    _train(network, partial(_batch, _coarse, _ROLLED_BOX_ERROR), faces, checkpoint, steps)
    return lambda faces: list(
        map(FaceCrop.aligned, faces, _run(network, _coarse, faces)[0], strict=True)
    )


def train_global(
    faces: tuple[list[FaceCrop], list[FaceCrop]],
    name: str,
    layers: int,
    checkpoint: Path,
    steps: int,
) -> Callable[[list[FaceCrop]], np.ndarray]:
    """Train the global stage on one of `INPUTS`, and return its function from faces to shapes."""
    torch.manual_seed(0)
    jostled = boxed(faces[0], np.random.default_rng(0), _ALIGNED_ERROR)
    shapes = torch.tensor(np.array([face.labels() for face in jostled], np.float32))
    network = ShapeNetwork(len(INPUTS[name](faces[0][0].crop())), layers, shapes)
    _train(network, partial(_batch, INPUTS[name], _ALIGNED_ERROR), faces, checkpoint, steps)
    return lambda faces: _run(network, INPUTS[name], faces)[1]
