"""Writes rendered heads as a set of labelled scans, in the layout of a user's own labels."""

from pathlib import Path

import numpy as np
import trimesh

from depthmark.geometry import rotation_from_angles
from depthmark.models.spec import NUM_LANDMARKS
from depthmark.synthetic.expressions import random_expression
from depthmark.synthetic.head_model import load_head_model
from depthmark.utils.text import csv_bytes

# Wang's table 3 has the eye corners, the nose's tip and corners, the mouth's corners and the chin.
_POINTS = (36, 39, 42, 45, 30, 31, 35, 48, 54, 8)
_SEED = 20270106
_TURN_DEG = (8, 6, 4)
_TO_Y_UP = np.diag([1, -1, -1])


def write_rendered_scans(head_model: Path, folder: Path, count: int) -> None:
    """Write `count` meshes and their labels.csv into a folder.

    Each is another person, nearly frontal and with an expression, and is cut loosely to the face.
    """
    model, rows = load_head_model(head_model), []
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        rng, name = np.random.default_rng([_SEED, number]), f"head-{number:05}.ply"
        shift = rng.normal(size=len(model.identity)) @ model.identity
        head = model.neutral + (shift + random_expression(rng) @ model.expression).reshape(-1, 3)
        head = head @ rotation_from_angles(*rng.normal(0, _TURN_DEG)).T @ _TO_Y_UP
        from_centre_mm = np.linalg.norm(head - rng.normal(head[:NUM_LANDMARKS].mean(0), 6), axis=1)
        is_kept = (from_centre_mm < rng.uniform(95, 110))[model.triangles].all(axis=1)
        mesh = trimesh.Trimesh(head, model.triangles[is_kept], process=False)
        mesh.remove_unreferenced_vertices()
        mesh.export(folder / name)
        rows += [(name, number, point, *head[point].round(3).tolist()) for point in _POINTS]
    (folder / "labels.csv").write_bytes(csv_bytes(["file", "person", "point", *"xyz"], rows))
