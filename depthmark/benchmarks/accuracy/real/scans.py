"""The benchmarks on 3D scans: labelled meshes, any placement, rendered heads, and time."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import trimesh
from numpy.random import Generator

from depthmark.benchmarks.accuracy.common import distances, mean
from depthmark.errors import error_context
from depthmark.geometry import rotation_from_angles
from depthmark.models.spec import INNER, NUM_LANDMARKS
from depthmark.scans.landmarks import landmark_scan, landmark_surface
from depthmark.scans.surface import Surface, read_surface
from depthmark.synthetic.expressions import random_expression
from depthmark.synthetic.head_model import load_head_model

# For each scan: its unit in mm, the rows of its labels, and the points that those are.
_LABELLED = {
    "menpo": (1, np.r_[29:34, 43:48, 34:43, 17:29, 48:68], np.r_[17:68]),
    "flame": (1000, np.r_[0:51], np.r_[17:68]),
    "rvcg": (1, np.r_[0:7], np.array([36, 39, 42, 45, 30, 48, 54])),
}
_PLACEMENTS = 4
_HEADS, _TIMED = 40, (100_000, 1_000_000)
_SEED = 20270105


def placement_gap_mm(surface: Surface, rng: Generator, weights: Path | None) -> float:
    """Return how far the points move on average, under a random rotation, shift and unit."""
    turn, scale = rotation_from_angles(*rng.uniform(-180, 180, 3)), 10 ** rng.uniform(-3, 3)
    shift = rng.normal(0, 10, 3) * np.ptp(surface.vertices) * scale
    moved = surface._replace(vertices=surface.vertices @ turn.T * scale + shift)
    before, after = (landmark_surface(each, weights) for each in (surface, moved))
    back = (after.points - shift) @ turn / scale
    return float(distances(back, before.points).mean() * before.head.mm_per_unit)


def scans(folder: Path, weights: Path | None) -> dict[str, Any]:
    """Return the error on each labelled scan, and how much it depends on the scan's placement."""
    figures: dict[str, Any] = {}
    rng = np.random.default_rng(_SEED)
    for name, (unit_mm, rows, points) in _LABELLED.items():
        surface = read_surface(folder / f"{name}.ply")
        with error_context(
            folder / f"{name}.csv", ValueError, IndexError, description="not its labels"
        ):
            labels = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)[rows]
        found = landmark_surface(surface, weights).points[points]
        gaps_mm = [placement_gap_mm(surface, rng, weights) for _ in range(_PLACEMENTS)]
        figures[name] = {
            "error_mm": distances(found, labels).mean() * unit_mm,
            "worst_placement_gap_mm": max(gaps_mm),
        }
    return {"error_mm": mean([each["error_mm"] for each in figures.values()])} | figures


def meshes(head_model: Path, weights: Path | None) -> dict[str, Any]:
    """Return the error on unseen rendered heads, and the time for a file of each of two sizes."""
    model, rng, errors_mm = load_head_model(head_model), np.random.default_rng(_SEED), []
    for _ in range(_HEADS):
        shift = rng.normal(size=len(model.identity)) @ model.identity
        vertices = model.neutral + (shift + random_expression(rng) @ model.expression).reshape(
            -1, 3
        )
        vertices = vertices @ rotation_from_angles(*rng.uniform(-180, 180, 3))
        found = landmark_surface(Surface(vertices, model.triangles), weights)
        errors_mm.append(distances(found.points, vertices[:NUM_LANDMARKS]))
    errors = np.array(errors_mm)
    figures = {
        "heads": _HEADS,
        "error_mm": errors.mean(),
        "inner_error_mm": errors[:, INNER].mean(),
    }
    mesh = trimesh.Trimesh(vertices, model.triangles, process=False)
    return figures | {f"s_for_{count}_triangles": _time_s(mesh, count, weights) for count in _TIMED}


def _time_s(mesh: trimesh.Trimesh, triangles: int, weights: Path | None) -> float:
    while (lacking := triangles - len(mesh.faces)) > 0:
        mesh = mesh.subdivide(np.arange(min(len(mesh.faces), lacking // 3 + 1)))
    with TemporaryDirectory() as folder:
        mesh.export(path := Path(folder) / "head.ply")
        start_s = time.perf_counter()
        landmark_scan(path, weights=weights)
        return time.perf_counter() - start_s
