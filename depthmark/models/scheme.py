"""Describes a user's own landmark scheme by where each of its points lies among our 68."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from depthmark.errors import DepthmarkError, error_context
from depthmark.models.spec import NUM_LANDMARKS
from depthmark.models.weight_files import ROUTE_FILES
from depthmark.names import MAX_NAME_CHARACTERS, MAX_POINTS

FORMAT = 1
(FILE_NAME,) = ROUTE_FILES["scheme"]


class Scheme(NamedTuple):
    """N named points, each of which is a weighted sum of our points plus an offset.

    Attributes:
        names: The points' names.
        blend: The (N, 68) weights. Each row sums to 1.
        offsets_mm: The (N, 3) offsets, in the frame of a head of average size.
        nearest: For each point, the one of our 68 whose sigma and visibility it takes.
        sigma_gain: The factor that calibrates those sigmas for this scheme.
        learned_from: A digest of each training file, so that evaluation can leave it out.
    """

    names: tuple[str, ...]
    blend: np.ndarray
    offsets_mm: np.ndarray
    nearest: np.ndarray
    sigma_gain: float
    learned_from: tuple[str, ...]

    def place(self, points: np.ndarray, from_head: np.ndarray) -> np.ndarray:
        """Return the (N, 3) points, given our 68 and the head's scaled rotation in their frame."""
        return self.blend @ points + self.offsets_mm @ from_head.T


def check_names(names: tuple[str, ...]) -> None:
    """Raise a DepthmarkError unless the names are distinct, printable and within the limits."""
    if not 0 < len(names) == len(set(names)) <= MAX_POINTS:
        raise DepthmarkError(f"a scheme has from 1 to {MAX_POINTS} points, not {len(names)}")
    for name in names:
        if not (name.isprintable() and 0 < len(name) <= MAX_NAME_CHARACTERS):
            raise DepthmarkError(
                f"a point's name is one line of up to {MAX_NAME_CHARACTERS} characters, "
                f"not {name!r:.80}"
            )


def write_scheme(scheme: Scheme, folder: Path) -> None:
    """Write the scheme into a folder of weights."""
    values = {"version": FORMAT, **scheme._asdict()}
    (folder / FILE_NAME).write_bytes(orjson.dumps(values, default=np.ndarray.tolist))


def read_scheme(folders: dict[str, Path]) -> Scheme | None:
    """Return the scheme of the weights that `route_folders` chose, or None for iBUG's 68.

    Raises:
        DepthmarkError: The scheme's file is damaged, or of another format.
    """
    if "scheme" not in folders:
        return None
    path = folders["scheme"] / FILE_NAME
    with error_context(
        path, ValueError, TypeError, LookupError, AttributeError, description="not a scheme"
    ):
        values = orjson.loads(path.read_bytes())
        if values["version"] != FORMAT:
            raise DepthmarkError(f"has format {values['version']}; this version reads {FORMAT}")
        check_names(names := tuple(values["names"]))
        return Scheme(
            names,
            np.asarray_chkfinite(values["blend"], float).reshape(len(names), NUM_LANDMARKS),
            np.asarray_chkfinite(values["offsets_mm"], float).reshape(len(names), 3),
            np.arange(NUM_LANDMARKS)[values["nearest"]].reshape(len(names)),
            float(values["sigma_gain"]),
            tuple(values["learned_from"]),
        )
