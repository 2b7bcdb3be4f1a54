"""A training run's folder. Whatever it already holds is not made again."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from depthmark.errors import DepthmarkError
from depthmark.models.landmarker import Readout
from depthmark.training.export import export
from depthmark.training.expression_head import BATCHES, refit_expressions
from depthmark.training.loop import Recipe, fit
from depthmark.training.shards import Render, render_set

SPLITS: tuple[Literal["training"], Literal["validation"]] = ("training", "validation")
_VALIDATION_FRACTION = 0.05
_MAX_VALIDATION_RENDERS = 3000


@dataclass(frozen=True)
class Run:
    """A run's folder and options.

    Attributes:
        renders: How many samples each set has, in place of the full recipe's number.
        steps: How long each network learns, likewise.
        start: A folder of weights to continue from, for each network that it has.
    """

    folder: Path
    seed: int
    renders: int | None
    steps: int | None
    threads: int
    overwrite: bool
    device: str = "cpu"
    start: Path | None = None

    @property
    def weights(self) -> Path:
        """The folder that the finished weights go into."""
        return self.folder / "weights"

    def claim(self, networks: Iterable[str], **choices: object) -> None:
        """Start the run, or check that the folder holds this very run to resume.

        Args:
            networks: The names of those that it will write.
            choices: The options that a resumed run must share.

        Raises:
            DepthmarkError: The folder holds another run or finished weights, or there is no GPU.
        """
        if self.start and not any(self.start.glob("*.safetensors")):
            raise DepthmarkError(f"{self.start}: it holds no .safetensors weights to start from")
        if self.device == "cuda" and not torch.cuda.is_available():
            raise DepthmarkError("--device cuda needs an NVIDIA GPU, and a PyTorch that sees it")
        for name in networks:
            if (path := self.weights / f"{name}.onnx").exists() and not self.overwrite:
                raise DepthmarkError(f"{path} exists: pass --overwrite to replace it")
        record, run = self.folder / "run.json", {"format": 1, "seed": self.seed, **choices}
        if not record.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps(run), encoding="utf-8")
        elif (earlier := json.loads(record.read_bytes())) != run:
            raise DepthmarkError(
                f"{self.folder} holds a run with {earlier}: use those, or another --out"
            )
        torch.set_num_threads(self.threads)

    def shard_folder(self, name: str, split: str) -> Path:
        """Return the folder of one set's shards."""
        return self.folder / "renders" / f"{name}-{split}"

    def render(
        self, name: str, number: int, full_count: int, render: Render, load: Callable[[str], Any]
    ) -> dict[str, list[np.ndarray]]:
        """Return each split's shards. `number` seeds them, and `load(split)` gives materials."""
        count = self.renders or full_count
        counts = (count, min(int(count * _VALIDATION_FRACTION) + 1, _MAX_VALIDATION_RENDERS))
        return {
            split: render_set(
                render,
                partial(load, split),
                self.shard_folder(name, split),
                counts[place],
                [self.seed, number, place],
                self.threads,
            )
            for place, split in enumerate(SPLITS)
        }

    def fit(
        self,
        name: str,
        full_steps: int,
        make_recipe: Callable[[], Recipe],
        shards: dict[str, list[np.ndarray]],
    ) -> nn.Module:
        """Train the network of that name, and return it. A finished one is only loaded."""
        torch.manual_seed(self.seed)
        recipe, checkpoint = make_recipe(), self.folder / f"{name}.checkpoint"
        recipe = replace(
            recipe, batch_size=min(recipe.batch_size, self.renders or recipe.batch_size)
        )
        if self.start and (start := self.start / f"{name}.safetensors").exists():
            recipe.network.load_state_dict(load_file(start))
        steps, workers = self.steps or full_steps, self.threads * (self.device == "cuda")
        training, validation = (shards[split] for split in SPLITS)
        fit(recipe, training, validation, checkpoint, steps, self.seed, self.device, workers)
        if isinstance(recipe.network, Readout):
            refit_expressions(recipe, training, min(steps, BATCHES), self.device, workers)
        return recipe.network

    def export(self, networks: dict[str, nn.Module]) -> None:
        """Write the weights. Call it last, so that resuming a run has nothing to overwrite."""
        for name, network in networks.items():
            export(network, self.weights / name)
