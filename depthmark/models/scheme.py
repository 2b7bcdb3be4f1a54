"""A landmark scheme of the user's own: where each of its points lies among the networks' 68."""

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
    names: tuple[str, ...]
    blend: np.ndarray  # (N, 68), whose rows sum to 1
    offsets_mm: np.ndarray  # (N, 3), in the frame of a head of average size
    nearest: np.ndarray  # (N,): the point of the 68 whose sigma and visibility each takes
    sigma_gain: float
    learned_from: tuple[str, ...]  # a digest of each file, so that none is ever scored

    def place(self, points: np.ndarray, from_head: np.ndarray) -> np.ndarray:
        """(68, 3) -> (N, 3). `from_head` turns and scales a step on the head into their frame."""
        return self.blend @ points + self.offsets_mm @ from_head.T


def check_names(names: tuple[str, ...]) -> None:
    if not 0 < len(names) == len(set(names)) <= MAX_POINTS:
        raise DepthmarkError(f"a scheme has from 1 to {MAX_POINTS} points, not {len(names)}")
    for name in names:
        if not (name.isprintable() and 0 < len(name) <= MAX_NAME_CHARACTERS):
            raise DepthmarkError(
                f"a point's name is one line of up to {MAX_NAME_CHARACTERS} characters, "
                f"not {name!r:.80}"
            )


def write_scheme(scheme: Scheme, folder: Path) -> None:
    values = {"version": FORMAT, **scheme._asdict()}
    (folder / FILE_NAME).write_bytes(orjson.dumps(values, default=np.ndarray.tolist))


def read_scheme(folders: dict[str, Path]) -> Scheme | None:
    """Of `route_folders`. None stands for iBUG's 68."""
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
