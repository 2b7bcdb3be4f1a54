"""Implements Gao's local stage: a forest for each landmark, on HOG codes or pixel differences."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from sklearn.ensemble import RandomForestRegressor

from depthmark.engine.color.hog import PATCH_PX, hog_codes
from depthmark.engine.color.pyramid import face_pyramid
from depthmark.evaluation.baselines.gao.crops import FaceCrop
from depthmark.models.spec import IMAGE_CROP_PX, IMAGE_MIDDLE_PX, IMAGE_PITCH_MM
from depthmark.training.color.samples import to_crop_px

TREES, _DEPTH = 60, 5
_SCATTER_MM = 3.0  # Training patches are scattered this far around the true point.
_PAIRS_PX = np.random.default_rng(0).integers(-PATCH_PX // 2, PATCH_PX // 2 + 1, (2, 80, 2))

# This takes an image and (N, 2) places, and returns (N, features) and the patches' centres.
type Describe = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def _hog_bits(level: np.ndarray, points_px: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    codes, centres_px = hog_codes(level, points_px)
    return np.unpackbits(codes, axis=1), centres_px


def _differences(level: np.ndarray, points_px: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centres_px = points_px.round()
    pixels = (centres_px[:, None, None] + _PAIRS_PX).astype(int).clip(0, IMAGE_CROP_PX - 1)
    values = level[pixels[..., 1], pixels[..., 0]]
    return values[:, 0] - values[:, 1], centres_px


# The paper splits on each code as a number. The product splits on its bits.
FEATURES: dict[str, Describe] = {
    "hog": hog_codes,
    "hog_bits": _hog_bits,
    "pixel_differences": _differences,
}


def _describe(
    name: str, faces: list[FaceCrop], shapes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, faces, features) and the patches' (N, faces, 2) centres in the crop."""
    described = (
        FEATURES[name](face_pyramid(face.crop())[0], shape_px)
        for face, shape_px in zip(faces, to_crop_px(shapes), strict=True)
    )
    features, centres_px = (np.stack(each, axis=1) for each in zip(*described, strict=True))
    return features, (centres_px - IMAGE_MIDDLE_PX) * IMAGE_PITCH_MM


def local_shapes(
    name: str, training: list[FaceCrop], faces: list[FaceCrop], starts: np.ndarray, rng: Generator
) -> np.ndarray:
    """Fit the forests on `training`, and refine the shapes `starts` of `faces` with them.

    Returns:
        A (trees, faces, N, 2) array: the shapes after one tree, after two, and so on.
    """
    truth = np.array([face.labels() for face in training])
    features, centres = _describe(name, training, rng.normal(truth, _SCATTER_MM))
    by_landmark = zip(features, truth.swapaxes(0, 1) - centres, strict=True)
    shapes = []
    for seen, centre in zip(*_describe(name, faces, starts), strict=True):
        forest = RandomForestRegressor(TREES, max_depth=_DEPTH, max_features="sqrt", random_state=0)
        trees = forest.fit(*next(by_landmark)).estimators_
        steps = np.cumsum([tree.predict(seen) for tree in trees], axis=0)
        shapes.append(centre + steps / np.arange(1, TREES + 1)[:, None, None])
    return np.stack(shapes, axis=2)
