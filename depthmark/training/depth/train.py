"""`depthmark train`: render, fit both depth networks, export."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from depthmark.models.landmarker import Fusion
from depthmark.synthetic.person import PersonRenderer, load_people
from depthmark.training.depth.detector_recipe import detector_recipe
from depthmark.training.depth.landmarker_recipe import landmarker_recipe
from depthmark.training.depth.samples import render_tile, render_window
from depthmark.training.run import Run

# The full recipe: the number of renders, and of steps. A network's place here seeds its renders.
FULL_SIZE = {"landmarker": (240_000, 27_000), "detector": (60_000, 16_000)}


def _people(head_model: Path, _split: str) -> PersonRenderer:
    return load_people(head_model)


def train_depth(run: Run, head_model: Path, networks: Iterable[str], fusion: Fusion) -> None:
    load_people(head_model)  # fail now, with one line, rather than in every worker
    run.claim(networks, fusion=fusion)
    trained = {}
    for name in networks:
        renders, steps = FULL_SIZE[name]
        recipe = partial(landmarker_recipe, fusion) if name == "landmarker" else detector_recipe
        render = render_window if name == "landmarker" else render_tile
        number = list(FULL_SIZE).index(name)
        shards = run.render(name, number, renders, render, partial(_people, head_model))
        trained[name] = run.fit(name, steps, recipe, shards)
    run.export(trained)
