"""A training run's folder. Whatever it already holds is not made again."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from depthmark.errors import DepthmarkError
from depthmark.models.landmarker import Readout
from depthmark.training.export import export
from depthmark.training.expression_head import BATCHES, refit_expressions
from depthmark.training.loop import Recipe, fit
from depthmark.training.shards import Render, render_set

SPLITS = ("training", "validation")
_VALIDATION_FRACTION = 0.05
_MAX_VALIDATION_RENDERS = 3000


@dataclass(frozen=True)
class Run:
    """`renders` and `steps`, if given, replace the full recipe's."""

    folder: Path
    seed: int
    renders: int | None
    steps: int | None
    threads: int
    overwrite: bool
    device: str = "cpu"

    @property
    def weights(self) -> Path:
        return self.folder / "weights"

    def claim(self, networks: Iterable[str], **choices: object) -> None:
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
        return self.folder / "renders" / f"{name}-{split}"

    def render(
        self, name: str, number: int, full_count: int, render: Render, load: Callable[[str], Any]
    ) -> dict[str, list[np.ndarray]]:
        """Each split's shards. `number` seeds them, and `load(split)` gives their materials."""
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
        torch.manual_seed(self.seed)
        recipe, checkpoint = make_recipe(), self.folder / f"{name}.checkpoint"
        steps = self.steps or full_steps
        fit(
            recipe,
            shards["training"],
            shards["validation"],
            checkpoint,
            steps,
            self.seed,
            self.device,
        )
        if isinstance(recipe.network, Readout):
            refit_expressions(recipe, shards["training"], min(steps, BATCHES))
        return recipe.network

    def export(self, networks: dict[str, nn.Module]) -> None:
        """Call it last, so that a run cut short has nothing that resuming would overwrite."""
        for name, network in networks.items():
            export(network, self.weights / name)
