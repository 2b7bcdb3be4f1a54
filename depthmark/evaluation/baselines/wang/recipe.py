"""Runs the recipe of Wang et al. (2018): a global and a local stage on frozen features."""

import io
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from tqdm import tqdm

from depthmark.datasets.base import InputKind, Sample
from depthmark.datasets.splits import own_labels, own_names
from depthmark.errors import DepthmarkError, error_context
from depthmark.evaluation.baselines.mirror_pairs import mirror_twins
from depthmark.evaluation.baselines.wang import maps as wang_maps
from depthmark.evaluation.baselines.wang.features import extractor
from depthmark.evaluation.baselines.wang.regression import inner_products, regress
from depthmark.evaluation.predictions import surface_of
from depthmark.models.attribute_maps import MAP_NAMES

_FOLDS = 4
_REACH_PX = wang_maps.PATCH_PX  # The local stage can move a point this far.

type Pieces = list[tuple[str, Iterable[bytes]]]
# This runs a job on each scan and its array, unless it is cached, and returns the .npz files.
type Cache = Callable[[str, Callable[..., Pieces], list[Sample], list[np.ndarray]], list[Path]]


@dataclass(frozen=True)
class WangConfig:
    """The options of one run, which docs/baselines.md describes, and the jobs that they define."""

    kind: InputKind
    backbone: str = "timm/vgg16.tv_in1k"
    input_px: int = 224
    maps: tuple[str, ...] = MAP_NAMES
    start: Literal["global", "mean"] = "global"
    augment: int = len(wang_maps.VARIANTS)

    def __post_init__(self) -> None:
        if not self.maps or set(self.maps) - set(MAP_NAMES):
            raise DepthmarkError(f"--maps takes any of {','.join(MAP_NAMES)}")

    @property
    def map_numbers(self) -> list[int]:
        """The indices of the chosen maps in `MAP_NAMES`."""
        return [number for number, name in enumerate(MAP_NAMES) if name in self.maps]

    def _features(self, squares: np.ndarray) -> np.ndarray:
        features = extractor(self.backbone)(squares.reshape(-1, *squares.shape[-2:]))
        return features.reshape(*squares.shape[:-2], -1).astype(np.float16)

    def _grids(self, path: Path, count: int) -> list[wang_maps.Grid]:
        surface = surface_of(self.kind, path)
        with error_context(path):
            return [wang_maps.make_grid(surface, variant) for variant in range(count)]

    def global_work(self, path: Path, _name: str, labels: np.ndarray) -> Pieces:
        """Return an .npz with the features of all five maps, for each view of one scan.

        `labels` is (views, N, 3). Keeping every map lets runs with other maps share the cache.
        """
        grids = self._grids(path, len(labels))
        boxes = [grid.box() for grid in grids]
        squares = [
            wang_maps.cut_squares(grid, centre[None], side, self.input_px)[0]
            for grid, (centre, side) in zip(grids, boxes, strict=True)
        ]
        return _as_npz(
            features=self._features(np.array(squares)),
            boxes=np.array([(*centre, side) for centre, side in boxes]),
            labels_px=np.array([g.to_pixels(each) for g, each in zip(grids, labels, strict=True)]),
        )

    def local_work(self, path: Path, _name: str, starts_px: np.ndarray) -> Pieces:
        """Return an .npz with the features of the patch around each of (views, N, 2) starts.

        Each point has its own array, so that it can be read without the others.
        """
        squares = [
            wang_maps.cut_squares(grid, centres_px, wang_maps.PATCH_PX, self.input_px)
            for grid, centres_px in zip(self._grids(path, len(starts_px)), starts_px, strict=True)
        ]
        features = self._features(np.array(squares)[:, :, self.map_numbers]).swapaxes(0, 1)
        return _as_npz(**{str(number): each for number, each in enumerate(features)})

    def estimate(self, parts: list[list[Sample]]) -> str:
        """Time the backbone on this computer, and return a sentence on what the run will cost."""
        images = np.random.default_rng(0).random((8, self.input_px, self.input_px), np.float32)
        self._features(images[:1])
        start_s = time.perf_counter()
        features = self._features(images)
        each_s = (time.perf_counter() - start_s) / len(images)
        scans = self.augment * len(parts[0]) + len(parts[1]) + len(parts[2])
        passes = scans * (len(MAP_NAMES) + len(self.maps) * len(own_names(parts[0])))
        return (
            f"{passes:,} passes of {self.backbone} take about "
            f"{tqdm.format_interval(passes * each_s)} here ([hours:]minutes:seconds), and "
            f"{passes * features[0].nbytes / 1e9:.1f} GB. Those that are cached are not run again."
        )


def _as_npz(**arrays: Any) -> Pieces:
    np.savez(file := io.BytesIO(), **arrays)
    return [(".npz", [file.getvalue()])]


def _read(paths: list[Path], member: str) -> np.ndarray:
    def read(path: Path) -> np.ndarray:
        with np.load(path) as arrays:
            return arrays[member]

    return np.concatenate(list(map(read, paths)))


class Outcome(NamedTuple):
    """The predictions for the test scans.

    Attributes:
        names: The names of the N points.
        stages: The (scans, N, 3) points after each stage.
        subsets: The same after the global stage, for each subset of the maps.
    """

    names: tuple[str, ...]
    stages: dict[str, np.ndarray]
    subsets: dict[str, np.ndarray]


def _variant_labels(
    parts: list[list[Sample]], names: tuple[str, ...], most: int
) -> list[np.ndarray]:
    labels = [np.array([own_labels(sample, names) for sample in part]) for part in parts]
    twins = mirror_twins(np.nanmean(labels[0] - np.nanmean(labels[0], 1, keepdims=True), axis=0))
    orders = [twins if mirrored else np.arange(len(names)) for _, mirrored in wang_maps.VARIANTS]
    if not all(map(len, orders[:most])):
        raise DepthmarkError("these points have no mirror twins: pass --augment 1")
    return [*labels[0][:, orders[:most]], *labels[1][:, None], *labels[2][:, None]]


def run_wang(recipe: WangConfig, parts: list[list[Sample]], cache: Cache) -> Outcome:
    """Fit both stages, given the training, validation and test scans in `parts`."""
    samples, names = [sample for part in parts for sample in part], own_names(parts[0])
    labels = _variant_labels(parts, names, recipe.augment)
    counts = list(map(len, labels))
    part = np.repeat(np.repeat(range(3), list(map(len, parts))), counts)
    is_training, is_validation, is_test = part == 0, part == 1, part == 2
    fitted = np.flatnonzero(is_training)

    paths = cache("global", recipe.global_work, samples, labels)
    labels_px, boxes = _read(paths, "labels_px"), _read(paths, "boxes")[:, None]
    wanted = ((labels_px - boxes[..., :2]) / boxes[..., 2:] + 0.5).reshape(len(part), -1)
    each_map = [inner_products(f, is_training) for f in _read(paths, "features").swapaxes(0, 1)]

    def in_pixels(shapes: np.ndarray) -> np.ndarray:
        return (shapes.reshape(-1, len(names), 2) - 0.5) * boxes[..., 2:] + boxes[..., :2]

    def global_px(maps: Iterable[int], rows: np.ndarray = fitted) -> np.ndarray:
        products = np.mean([each_map[number][:, rows] for number in maps], axis=0)
        return in_pixels(regress(products, wanted, rows, is_validation, "sigmoid"))

    subsets = [each for size in range(5) for each in combinations(range(5), size + 1)]
    by_subset = {maps: global_px(maps) for maps in tqdm(subsets, "global stage", disable=None)}
    stages = {
        "mean_shape": in_pixels(np.nanmean(wanted[fitted], axis=0)),
        "global": by_subset[tuple(recipe.map_numbers)],
    }
    starts_px = stages["global" if recipe.start == "global" else "mean_shape"].copy()
    # On the scans that it was fitted to, the global stage would leave nothing to refine.
    people = np.unique(
        np.repeat([sample.person for sample in samples], counts)[fitted], return_inverse=True
    )[1]
    for fold in range(_FOLDS if recipe.start == "global" and people.any() else 0):
        held = people % _FOLDS == fold
        starts_px[fitted[held]] = global_px(recipe.map_numbers, fitted[~held])[fitted[held]]
    starts_px = starts_px.round()  # Otherwise floating-point noise would invalidate the cache.

    stage = f"local-{recipe.start}-{'+'.join(MAP_NAMES[n] for n in recipe.map_numbers)}"
    paths = cache(stage, recipe.local_work, samples, np.split(starts_px, np.cumsum(counts)[:-1]))
    steps = ((labels_px - starts_px) / _REACH_PX).clip(-1, 1)
    for number in tqdm(range(len(names)), "local stage", disable=None):
        features = _read(paths, str(number)).swapaxes(0, 1)
        products = sum(inner_products(each, is_training) for each in features) / len(features)
        step = regress(np.asarray(products), steps[:, number], fitted, is_validation, "tanh")
        starts_px[:, number] += step * _REACH_PX
    stages["refined"] = starts_px

    stages |= {"+".join(MAP_NAMES[n] for n in maps): px for maps, px in by_subset.items()}
    on_scans = np.array(
        [
            wang_maps.make_grid(surface_of(recipe.kind, sample.path), 0).to_scan(px.reshape(-1, 2))
            for sample, px in zip(
                parts[2], np.stack(list(stages.values()), 1)[is_test], strict=True
            )
        ]
    ).reshape(len(parts[2]), len(stages), len(names), 3)
    found = list(zip(stages, on_scans.swapaxes(0, 1), strict=True))
    return Outcome(names, dict(found[:3]), dict(found[3:]))
