"""A person's saved resting face: how it is averaged from frames, written and read.

The file is JSON. It holds what was measured, and not the fitted identity, so a resting droop is
part of the neutral face and reads as a weight of 0.
"""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import orjson

from depthmark.engine.core.types import Modality
from depthmark.errors import DepthmarkError, error_context
from depthmark.mesh import load_mesh_model
from depthmark.models.spec import EXPRESSIONS, INNER, NUM_LANDMARKS

FORMAT, FORMAT_VERSION = "depthmark neutral face", 1
_MAX_FILE_BYTES, _MAX_VALUE = 1_000_000, 1000
_MAX_TURN_DEG = 30.0
_MAX_MOVEMENT_MM = 2.5  # of the three points that move most, in the typical frame


class Neutral(NamedTuple):
    """A face at rest, in the head's frame and scaled to a head of average size.

    Attributes:
        modality: The sensors that it was measured with.
        places_mm: The (68 + N, 3) landmarks and probes. A probe without depth is NaN.
        view: The (3, 3) directions of the camera's ray, and of the right and the left eye's gaze.
        expression: What the landmarker took its expression for.
    """

    modality: Modality
    places_mm: np.ndarray
    view: np.ndarray
    expression: np.ndarray


def average_neutral(frames: list[Neutral]) -> Neutral:
    """Return the median of one person's frames, which leaves out their blinks.

    Raises:
        DepthmarkError: The face is turned away, partly hidden, or not at rest.
    """
    modality = Counter(frame.modality for frame in frames).most_common(1)[0][0]
    _, *fields = zip(*(frame for frame in frames if frame.modality == modality), strict=True)
    places_mm, view, expression = (_median(np.array(field)) for field in fields)
    if np.isnan(places_mm[:NUM_LANDMARKS]).any():
        raise DepthmarkError("part of the face is hidden: the brows, eyes and mouth must show")
    if view[0, 2] < np.cos(np.radians(_MAX_TURN_DEG)):
        raise DepthmarkError(f"the face is turned more than {_MAX_TURN_DEG:.0f}° from the camera")
    moves_mm = np.linalg.norm((np.array(fields[0]) - places_mm)[:, INNER, :2], axis=2)
    movement_mm = np.sort(_median(moves_mm))[-3:].mean()
    if movement_mm > _MAX_MOVEMENT_MM:
        raise DepthmarkError(f"the face is not at rest: parts of it move by {movement_mm:.1f} mm")
    view[np.isnan(view[:, 0])] = 0, 0, -1
    return Neutral(modality, places_mm, view, expression)


def _median(frames: np.ndarray) -> np.ndarray:
    """Return the median over the first axis, or NaN where most of the frames have no value."""
    is_known = np.isfinite(frames).mean(axis=0) >= 0.5
    return np.where(is_known, np.nanmedian(np.where(is_known, frames, 0), axis=0), np.nan)


def encode_neutral(neutral: Neutral, weights_hash: str) -> bytes:
    """Return the file's content. `weights_hash` records which networks measured the face."""
    content = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "weights": weights_hash,
        "modality": neutral.modality,
        "points_mm": neutral.places_mm[:NUM_LANDMARKS].astype(float).round(3).tolist(),
        "surface_mm": neutral.places_mm[NUM_LANDMARKS:].astype(float).round(3).tolist(),
        "view": neutral.view.round(5).tolist(),
        "expression": neutral.expression.astype(float).round(4).tolist(),
    }
    return orjson.dumps(content, option=orjson.OPT_APPEND_NEWLINE)


def read_neutral(path: Path) -> tuple[Neutral, str]:
    """Return a saved neutral face, and the hash of the weights that measured it.

    Raises:
        DepthmarkError: The file is missing, damaged, or of a later version.
    """
    description = "not a file that `depthmark neutral` wrote"
    with error_context(path, ValueError, KeyError, TypeError, description=description):
        with path.open("rb") as file:
            text = file.read(_MAX_FILE_BYTES).decode("utf-8-sig")
        content = orjson.loads(text)
        if content["format"] != FORMAT or content["modality"] not in get_args(Modality.__value__):
            raise DepthmarkError(description)
        if content["version"] != FORMAT_VERSION:
            raise DepthmarkError(f"it has version {content['version']}: upgrade depthmark")
        surface_mm = _numbers(content, "surface_mm", (len(load_mesh_model().probes), 3), True)
        return Neutral(
            content["modality"],
            np.r_[_numbers(content, "points_mm", (NUM_LANDMARKS, 3)), surface_mm],
            _numbers(content, "view", (3, 3)).clip(-1, 1),
            _numbers(content, "expression", (len(EXPRESSIONS),)),
        ), str(content["weights"])


def _numbers(content: Any, key: str, shape: tuple[int, ...], has_gaps: bool = False) -> np.ndarray:
    values = np.array(content[key], float)
    if (
        values.shape != shape
        or not ((abs(values) < _MAX_VALUE) | has_gaps & np.isnan(values)).all()
    ):
        raise ValueError(f"{key} should hold {' by '.join(map(str, shape))} numbers")
    return values
