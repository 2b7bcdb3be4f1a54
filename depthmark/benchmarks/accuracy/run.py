"""The accuracy benchmarks by name. Each goes through the public API, from the whole frame."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from depthmark.benchmarks.accuracy.common import NewTracker
from depthmark.benchmarks.accuracy.real import clips, kinect, photos, scans
from depthmark.benchmarks.accuracy.rendered import stills, takes
from depthmark.engine.tracker import Tracker
from depthmark.errors import DepthmarkError
from depthmark.models.weight_files import ROUTE_FILES, route_folders

_BENCHMARKS: dict[str, Callable[[Path, NewTracker], dict[str, Any]]] = {
    "synthetic": stills.synthetic,
    "response": stills.response,
    "movement": takes.movement,
    "kinect": kinect.kinect,
    "clips": clips.clips,
    "300w": photos.landmarks,
    "stages": photos.stages,
    "videos": photos.videos,
}
NAMES = (*_BENCHMARKS, "scenes", "scans", "meshes")


def evaluate(
    name: str, folder: Path, backgrounds: Path | None, weights: Path | None
) -> dict[str, Any]:
    folders = route_folders(weights)
    if folders.pop("scheme", None):  # the benchmarks are of the 68 points that underlie it
        with TemporaryDirectory() as networks:
            for route, its_folder in folders.items():
                for file in ROUTE_FILES[route]:
                    shutil.copy(its_folder / file, networks)
            return evaluate(name, folder, backgrounds, Path(networks))
    new_tracker = partial(Tracker, mode="depth", smooth=False, weights=weights)
    if (name == "scenes") != (backgrounds is not None):
        raise DepthmarkError("scenes, and only scenes, needs --backgrounds: photos without faces")
    if name in ("scans", "meshes"):
        return {"weights": new_tracker().weights_hash} | getattr(scans, name)(folder, weights)
    score = partial(photos.scenes, backgrounds) if backgrounds else _BENCHMARKS[name]
    return {"weights": new_tracker(mode="auto").weights_hash} | score(folder, new_tracker)
