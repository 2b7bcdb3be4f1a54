"""Landmarks one file of a data set, without seeing its labels."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from depthmark.capture.readers.image_file import read_image
from depthmark.datasets.base import InputKind
from depthmark.datasets.biwi import read_frame
from depthmark.datasets.scans import texas_grid
from depthmark.engine.tracker import Tracker
from depthmark.face import Face
from depthmark.frame import Frame
from depthmark.scans.landmarks import landmark_surface
from depthmark.scans.range_images import grid_mesh
from depthmark.scans.search import NoFaceError
from depthmark.scans.surface import Surface, checked, read_surface

_MAX_FACES = 16  # The labelled face may be one of many.
_UNIT_WITHIN = 1.5


def surface_of(kind: InputKind, path: Path) -> Surface:
    """Read a scan, or a range image of the Texas set, as a surface."""
    return checked(*grid_mesh(texas_grid(path))) if kind == "texas" else read_surface(path)


@lru_cache(1)
def _tracker(mode: str, weights: Path | None) -> Tracker:
    return Tracker(mode, "onnx", _MAX_FACES, smooth=False, weights=weights)


def faces_in(still: Frame, mode: str, weights: Path | None) -> list[Face]:
    """Return the faces in a still, with nothing remembered from earlier ones."""
    tracker = _tracker(mode, weights)
    tracker.reset()
    return tracker.process(still).faces


def predict(
    kind: InputKind, weights: Path | None, path: Path, _name: str
) -> list[tuple[str, list[bytes]]]:
    """Return the faces in a file as JSON, in the form that a batch's job yields."""
    faces: list[dict[str, Any]] = []
    if kind in ("photo", "biwi"):
        frame = Frame(color=read_image(path)) if kind == "photo" else read_frame(path)
        for face in faces_in(frame, "color" if kind == "photo" else "depth", weights):
            faces.append({"points": face.points_px, "rotation": face.pose.matrix[:3, :3].copy()})
    else:
        with suppress(NoFaceError):
            scan = landmark_surface(surface_of(kind, path), weights)
            faces.append({"points": scan.points, "mm_per_unit": _unit_mm(scan.head.mm_per_unit)})
    return [(".json", [orjson.dumps(faces, option=orjson.OPT_SERIALIZE_NUMPY)])]


def _unit_mm(if_average: float) -> float:
    """Return a scan's unit in mm, given the unit that would make its head of average size.

    It is mm, cm or m if one of those is near. Otherwise errors are scaled to an average head.
    """
    fitting = (
        unit for unit in (1, 10, 1000) if abs(np.log(if_average / unit)) < np.log(_UNIT_WITHIN)
    )
    return float(next(fitting, if_average))
