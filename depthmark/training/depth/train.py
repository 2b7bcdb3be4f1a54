"""`depthmark train`: render faces, mine empty rooms, fit both depth networks and export them."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from depthmark.models.landmarker import Fusion
from depthmark.synthetic.person import PersonRenderer, load_people
from depthmark.training.depth.detector_recipe import detector_recipe
from depthmark.training.depth.landmarker_recipe import landmarker_recipe
from depthmark.training.depth.mining import RoomMiner
from depthmark.training.depth.samples import render_pair, render_tile
from depthmark.training.run import Run

# The full recipe: the number of samples, and of steps. A network's place here seeds its samples.
FULL_SIZE = {"landmarker": (176_000, 30_000), "detector": (64_000, 20_000)}
_ROOMS = 16_000
_ROOM_FRACTIONS = {"landmarker": 0.12, "detector": 0.3}  # How much of each batch is from rooms.

Shards = dict[str, list[np.ndarray]]  # They are listed by split.


def _people(head_model: Path, _split: str) -> PersonRenderer:
    return load_people(head_model)


def _mix(faces: Shards, rooms: Shards, room_fraction: float) -> Shards:
    """Repeat shards so that rooms get their fraction of the training and validation batches."""
    slots = 25 * len(faces["training"])
    room_slots = round(slots * room_fraction / (1 - room_fraction))
    repeated = [rooms["training"][slot % len(rooms["training"])] for slot in range(room_slots)]
    # Validation reads its shards in order, and each of its batches should hold both kinds.
    face_pieces = [piece for shard in faces["validation"] for piece in np.array_split(shard, 10)]
    count = int(sum(map(len, face_pieces)) * room_slots / slots) + 1
    room_pieces = np.array_split(rooms["validation"][0][:count], len(face_pieces))
    pieces = [piece for pair in zip(face_pieces, room_pieces, strict=True) for piece in pair]
    return {
        "training": faces["training"] * 25 + repeated,
        "validation": [piece for piece in pieces if len(piece)],
    }


def train_depth(run: Run, head_model: Path, networks: Iterable[str], fusion: Fusion) -> None:
    """Train the named depth networks, and write them to `run.weights`.

    Args:
        run: The run's folder and options. Whatever the folder already holds is not made again.
        head_model: The ICT-FaceKit repository, or its FaceXModel folder.
        networks: "landmarker", "detector" or both.
        fusion: How the landmarker combines its five maps.

    Raises:
        DepthmarkError: If the head model cannot be read, or the folder holds another run.
    """
    load_people(head_model)  # Fail now, with one line, rather than in every worker.
    run.claim(networks, fusion=fusion)
    rooms = run.render("rooms", len(FULL_SIZE), _ROOMS, RoomMiner.mine, RoomMiner)
    trained = {}
    for name in networks:
        renders, steps = FULL_SIZE[name]
        recipe = partial(landmarker_recipe, fusion) if name == "landmarker" else detector_recipe
        render = render_pair if name == "landmarker" else render_tile
        number = list(FULL_SIZE).index(name)
        faces = run.render(name, number, renders, render, partial(_people, head_model))
        trained[name] = run.fit(name, steps, recipe, _mix(faces, rooms, _ROOM_FRACTIONS[name]))
    run.export(trained)
