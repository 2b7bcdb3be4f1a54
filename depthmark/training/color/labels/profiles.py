"""Label the photos from the side, on which MediaPipe fails, with our own half-trained landmarker.

It has seen profiles only as renders. Its mean over many crops is still a better label than any
one of its estimates, and the photos then teach it what real hair, ears and necks look like.
"""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from depthmark.datasets.w300 import read_grey
from depthmark.engine.color.pyramid import face_pyramid
from depthmark.models.spec import IMAGE_CROP_PX, IMAGE_PITCH_MM
from depthmark.training.color.recipes import landmarker_inputs
from depthmark.training.color.samples import PHOTO_PX, SPAN_MM, blank_sample, cut_square
from depthmark.training.loop import as_tensors, to_device

# Where the search starts, as fractions of the photo's width and height, and the mm that it spans.
_STARTS = np.array(list(product((0.2, 0.35, 0.65, 0.8), (0.45, 0.6), (360, 480))))
_SEARCH_PASSES, _AVERAGED_CROPS = 4, 16
_MAX_FRONTAL_COS = 0.6
_KEPT_FRACTION = 0.85  # The photos on which the crops disagree most are left out.


@torch.no_grad()
def _estimate(
    landmarker: nn.Module, grey: np.ndarray, centres_px: np.ndarray, px_per_mm: np.ndarray
) -> dict[str, np.ndarray]:
    """Run on one crop for each centre and scale. Points and origins come back in pixels."""
    spans_px = px_per_mm * IMAGE_CROP_PX * IMAGE_PITCH_MM
    squares = [
        cut_square(grey, *at, IMAGE_CROP_PX) for at in zip(centres_px, spans_px, strict=True)
    ]
    inputs = as_tensors(landmarker_inputs([face_pyramid(crop) for crop, _ in squares]))
    estimate = landmarker(**to_device(inputs, next(landmarker.parameters()).device))
    seen = {name: values.numpy(force=True) for name, values in estimate._asdict().items()}
    shifts_px = np.array([(*centre_px, 0) for _, centre_px in squares])
    seen["points"] = seen["points"] * px_per_mm[:, None, None] + shifts_px[:, None]
    seen["origin"] = seen["origin"] * px_per_mm[:, None] + shifts_px
    return seen | {"px_per_mm": px_per_mm * np.exp(seen["log_size"].clip(-0.3, 0.3))}


def _label(landmarker: nn.Module, photo: Path) -> tuple[np.ndarray, float]:
    """Return the photo's sample, and how far the crops' points scatter, in mm."""
    grey = read_grey(photo)
    centres_px, px_per_mm = _STARTS[:, :2] * grey.shape[::-1], grey.shape[1] / _STARTS[:, 2]
    for _ in range(_SEARCH_PASSES):
        seen = _estimate(landmarker, grey, centres_px, px_per_mm)
        centres_px, px_per_mm = seen["points"][..., :2].mean(axis=1), seen["px_per_mm"]
    best = seen["log_sigma"].mean(axis=1).argmin()
    jitter = np.random.default_rng(0).normal(0, (3, 3, 0.04), (_AVERAGED_CROPS, 3))
    centres_px = centres_px[best] + jitter[:, :2] * px_per_mm[best]
    seen = _estimate(landmarker, grey, centres_px, px_per_mm[best] * np.exp(jitter[:, 2]))
    mean: dict[str, Any] = {name: values.mean(axis=0) for name, values in seen.items()}

    sample, scale = blank_sample(PHOTO_PX), mean["px_per_mm"]
    middle_px = mean["points"].mean(axis=0)
    sample["pixels"], middle_px[:2] = cut_square(grey, middle_px[:2], SPAN_MM * scale, PHOTO_PX)
    for name in ("points", "origin"):
        sample[name] = (mean[name] - middle_px) / scale
    sample["axes"] = mean["axes"] / np.linalg.norm(mean["axes"], axis=1, keepdims=True)
    sample["expression"], sample["visible"] = mean["expression"].clip(0), mean["visible_logit"] > 0
    sample["present"] = abs(sample["axes"][0, 0]) < _MAX_FRONTAL_COS
    return sample, float(seen["points"][..., :2].std(axis=0).mean() / scale)


def label_profiles(landmarker: nn.Module, photos: list[Path]) -> np.ndarray:
    """Return a sample for each photo that the landmarker sees steadily as a profile."""
    if not photos:
        return blank_sample(PHOTO_PX)[None][:0]
    labelled, scatters_mm = zip(
        *(_label(landmarker.eval(), photo) for photo in photos), strict=True
    )
    samples = np.stack(labelled)
    return samples[samples["present"] & (scatters_mm <= np.quantile(scatters_mm, _KEPT_FRACTION))]
