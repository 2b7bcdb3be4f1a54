"""Grows the forests with scikit-learn, and solves for each face component's weight."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.random import Generator
from sklearn.ensemble import RandomForestRegressor
from torch import nn
from tqdm import tqdm

from depthmark.engine.color.forests import LEAF_UNIT_PX, STARTS, Forests
from depthmark.engine.color.hog import hog_codes
from depthmark.engine.color.pyramid import Pyramid
from depthmark.models.spec import COMPONENTS, NUM_LANDMARKS
from depthmark.training.color.recipes import TRACKED_ERROR, examples, landmarker_inputs
from depthmark.training.color.samples import to_crop_px
from depthmark.training.loop import as_tensors

_TREES, _DEPTH = 8, 8
_SCATTER_PX = 1.6  # Training patches are scattered this far around the true point.
_PATCHES_PER_CROP = 4
_CHUNK = 100


def _crops(
    faces: list[np.void], backgrounds: list[np.ndarray], rng: Generator
) -> Iterator[tuple[list[Pyramid], np.ndarray]]:
    """Yield pyramids and their true points, a few at a time."""
    for start in range(0, len(faces), _CHUNK):
        chunk = faces[start : start + _CHUNK]
        errors = rng.normal(0, TRACKED_ERROR, (len(chunk), 4))
        pyramids, labels = examples(chunk, errors, backgrounds, rng)
        yield pyramids, labels["points"][..., :2]


def grow_forests(
    faces: list[np.void], backgrounds: list[np.ndarray], rng: Generator, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a forest for each landmark, and return `Forests.bits` and `Forests.leaves`."""
    all_codes, steps_px = [], []
    for pyramids, points in _crops(faces, backgrounds, rng):
        for (fine, *_), true_px in zip(pyramids, to_crop_px(points), strict=True):
            starts_px = rng.normal(true_px, _SCATTER_PX, (_PATCHES_PER_CROP, NUM_LANDMARKS, 2))
            codes, centres_px = hog_codes(fine, starts_px.reshape(-1, 2))
            all_codes.append(codes.reshape(_PATCHES_PER_CROP, NUM_LANDMARKS, -1))
            steps_px.append(true_px - centres_px.reshape(starts_px.shape))
    by_landmark = (np.concatenate(each).swapaxes(0, 1) for each in (all_codes, steps_px))
    forests = [
        to_arrays(fit_forest(codes, steps, int(rng.integers(2**31)), threads))
        for codes, steps in tqdm(zip(*by_landmark, strict=True), "forests", NUM_LANDMARKS)
    ]
    bits, leaves = map(np.array, zip(*forests, strict=True))
    return bits, leaves


def fit_forest(
    codes: np.ndarray, steps_px: np.ndarray, seed: int, threads: int
) -> RandomForestRegressor:
    """Fit one landmark's forest. A code is a pattern and not a quantity, so nodes test its bits."""
    forest = RandomForestRegressor(
        _TREES,
        max_depth=_DEPTH,
        min_samples_leaf=8,
        max_features=0.3,
        random_state=seed,
        n_jobs=threads,
    )
    return forest.fit(np.unpackbits(codes, axis=1, bitorder="little"), steps_px.clip(-3.9, 3.9))


def to_arrays(forest: RandomForestRegressor) -> tuple[np.ndarray, np.ndarray]:
    """Return a forest as full trees. A branch that ends early continues with copies of its leaf."""
    bits, leaves = [], []
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        nodes, levels = np.zeros(1, int), []
        for _ in range(_DEPTH):
            levels.append(tree.feature[nodes].clip(0))
            children = np.c_[tree.children_left[nodes], tree.children_right[nodes]]
            nodes = np.where(children < 0, nodes[:, None], children).ravel()
        bits.append(np.concatenate(levels))
        leaves.append(np.round(tree.value[nodes, :, 0] / LEAF_UNIT_PX))
    return np.array(bits, np.uint8), np.array(leaves, np.int8)


def component_weights(
    start: np.ndarray,
    local: np.ndarray,
    truth: np.ndarray,
    components: dict[str, np.ndarray] = COMPONENTS,
) -> np.ndarray:
    """Return the (N,) weights of `local` with the least error, for (faces, N, 2) shapes.

    This is equation 9 of Gao et al. All the points of a face component share one weight.
    """
    weights = np.zeros(start.shape[1])
    for points in components.values():
        step, wanted = (local - start)[:, points], (truth - start)[:, points]
        weights[points] = (step * wanted).sum() / max((step**2).sum(), 1e-9)
    return weights.clip(0, 1)


@torch.no_grad()
def weigh_forests(
    forests: Forests,
    landmarker: nn.Module,
    affine_start: nn.Module,
    faces: list[np.void],
    backgrounds: list[np.ndarray],
    rng: Generator,
) -> np.ndarray:
    """Return `Forests.weights`. The faces must be unseen, or the networks would seem perfect."""
    shapes: dict[str, list[tuple[np.ndarray, ...]]] = {name: [] for name in STARTS}
    for pyramids, truth in _crops(faces, backgrounds, rng):
        starts = landmarker(**as_tensors(landmarker_inputs(pyramids)))._asdict()
        coarse = torch.from_numpy(np.array([levels[2] for levels in pyramids])[:, None])
        starts["affine_points"] = affine_start(coarse)[1]
        for name, rows in shapes.items():
            for (fine, *_), start, true in zip(pyramids, starts[name].numpy(), truth, strict=True):
                rows.append((start[:, :2], forests.local_shape(fine, start), true))
    return np.array([component_weights(*np.array(rows).swapaxes(0, 1)) for rows in shapes.values()])
