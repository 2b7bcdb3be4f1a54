"""`depthmark train`: render, fit both depth networks, export."""

import json
from collections.abc import Iterable
from pathlib import Path

import torch

from depthmark.errors import DepthmarkError
from depthmark.models.landmarker import Fusion
from depthmark.training.detector_recipe import detector_recipe
from depthmark.training.export import export
from depthmark.training.head_model import load_head_model
from depthmark.training.landmarker_recipe import landmarker_recipe
from depthmark.training.loop import fit
from depthmark.training.renders import render_set, render_tile, render_window

# The full recipe: the number of renders, and of steps. A network's place here seeds its renders.
FULL_SIZE = {"landmarker": (240_000, 27_000), "detector": (60_000, 16_000)}
_VALIDATION_SHARE = 0.05
_MOST_VALIDATION_RENDERS = 3000


def train(
    head_model: Path,
    folder: Path,
    networks: Iterable[str],
    *,
    seed: int,
    renders: int | None,
    steps: int | None,
    fusion: Fusion,
    threads: int,
    overwrite: bool,
) -> Path:
    """Start or resume the run in `folder`, and return the folder of its weights."""
    load_head_model(head_model)  # fail now, with one line, rather than in every worker
    weights = folder / "weights"
    for name in networks:
        if (weights / f"{name}.onnx").exists() and not overwrite:
            raise DepthmarkError(f"{weights / name}.onnx exists: pass --overwrite to replace it")
    _claim(folder, {"format": 1, "seed": seed, "fusion": fusion})
    torch.set_num_threads(threads)
    trained = {}
    for name in networks:
        torch.manual_seed(seed)
        recipe = landmarker_recipe(fusion) if name == "landmarker" else detector_recipe()
        render = render_window if name == "landmarker" else render_tile
        count = renders or FULL_SIZE[name][0]
        held_out = min(int(count * _VALIDATION_SHARE) + 1, _MOST_VALIDATION_RENDERS)
        training, validation = (
            render_set(
                render,
                head_model,
                folder / "renders" / f"{name}-{split}",
                samples,
                [seed, list(FULL_SIZE).index(name), number],
                threads,
            )
            for number, (split, samples) in enumerate(
                [("training", count), ("validation", held_out)]
            )
        )
        checkpoint = folder / f"{name}.checkpoint"
        fit(recipe, training, validation, checkpoint, steps or FULL_SIZE[name][1], seed)
        trained[name] = recipe.network
    # Exporting last means that a run cut short has nothing that resuming would overwrite.
    for name, network in trained.items():
        export(network, weights / name)
    return weights


def _claim(folder: Path, run: dict[str, object]) -> None:
    record = folder / "run.json"
    if not record.exists():
        folder.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(run), encoding="utf-8")
    elif (earlier := json.loads(record.read_bytes())) != run:
        raise DepthmarkError(f"{folder} holds a run with {earlier}: use those, or another --out")
