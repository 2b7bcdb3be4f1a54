"""The accuracy benchmarks by name. Each goes through the public API, from the whole frame."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from depthmark.benchmarks.accuracy import eyes, score
from depthmark.benchmarks.accuracy.real import (
    clips,
    hard_faces,
    kinect,
    lids,
    movement,
    photos,
    scans,
)
from depthmark.benchmarks.accuracy.real import head_fit as real_fit
from depthmark.benchmarks.accuracy.rendered import expressions, rooms, stills, study, takes
from depthmark.benchmarks.accuracy.rendered import head_fit as rendered_fit
from depthmark.engine.tracker import Tracker
from depthmark.errors import DepthmarkError
from depthmark.models.weight_files import ROUTE_FILES, locate, route_folders
from depthmark.synthetic.head_model import is_head_model

type Benchmark = Callable[..., dict[str, Any]]


def _by_folder(on_real_faces: Benchmark, on_renders: Benchmark) -> Benchmark:
    """Return a benchmark that runs on renders if its folder is the head model's."""

    def benchmark(folder: Path, *arguments: Any, **options: Any) -> dict[str, Any]:
        return (on_renders if is_head_model(folder) else on_real_faces)(
            folder, *arguments, **options
        )

    return benchmark


_BENCHMARKS: dict[str, Benchmark] = {
    "synthetic": stills.synthetic,
    "response": stills.response,
    "movement": _by_folder(movement.movement, takes.movement),
    "lids": lids.lids,
    "asymmetry": _by_folder(lids.asymmetry, expressions.asymmetry),
    "expressions": expressions.expressions,
    "eye-span": expressions.eye_span,
    "eyes": eyes.eyes,
    "study": study.study,
    "mesh": _by_folder(real_fit.mesh, rendered_fit.mesh),
    "blendshapes": rendered_fit.blendshapes,
    "neutral": real_fit.neutral,
    "nod": real_fit.nod,
    "rooms": rooms.rooms,
    "masks": hard_faces.masks,
    "profiles": hard_faces.profiles,
    "cut-faces": hard_faces.cut_faces,
    "score": _by_folder(score.on_photos, score.on_renders),
    "kinect": kinect.kinect,
    "clips": clips.clips,
    "300w": photos.landmarks,
    "stages": photos.stages,
    "videos": photos.videos,
}
NAMES = (*_BENCHMARKS, "scenes", "scans", "meshes")


def evaluate(
    name: str,
    folder: Path,
    backgrounds: Path | None = None,
    weights: Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Run one benchmark.

    Args:
        name: One of `NAMES`.
        folder: The benchmark's data set, or the head model for one on renders.
        backgrounds: The photos without faces that "scenes" needs.
        weights: A folder of weights to score in place of the shipped ones.
        options: Passed to the benchmark. Most take `limit`, which scores only that many stills or
            people, for a quick look. "eyes" also takes `head_model`.

    Returns:
        The figures, and the hash of the weights.

    Raises:
        DepthmarkError: A folder does not hold what the benchmark needs.
    """
    folders = route_folders(weights)
    if folders.pop("scheme", None):  # The benchmarks score the 68 points that underlie a scheme.
        with TemporaryDirectory() as networks:
            for route, its_folder in folders.items():
                for file in ROUTE_FILES[route]:
                    shutil.copy(locate(its_folder, file), networks)
            return evaluate(name, folder, backgrounds, Path(networks), **options)
    new_tracker = partial(Tracker, mode="depth", smooth=False, weights=weights)
    if (name == "scenes") != (backgrounds is not None):
        raise DepthmarkError("scenes, and only scenes, needs --backgrounds: photos without faces")
    if name in ("scans", "meshes"):
        return {"weights": new_tracker().weights_hash} | getattr(scans, name)(folder, weights)
    benchmark = partial(photos.scenes, backgrounds) if backgrounds else _BENCHMARKS[name]
    figures = benchmark(folder, new_tracker, **options)
    return {"weights": new_tracker(mode="auto").weights_hash} | figures
