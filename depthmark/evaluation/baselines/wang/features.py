"""Turns grey images into features, with a frozen ImageNet network or a classic descriptor."""

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import ModuleType

import cv2
import numpy as np
import torch
from skimage.feature import hog, local_binary_pattern

from depthmark.errors import error_context

# This takes (N, H, W) images from 0 to 1, and returns (N, features).
type Extractor = Callable[[np.ndarray], np.ndarray]

_PIXELS_IN_BATCH = 2**19
_CELLS, _LBP_PATTERNS = 4, 59


def _hog(image: np.ndarray) -> np.ndarray:
    return hog(image, pixels_per_cell=(len(image) // _CELLS,) * 2, cells_per_block=(2, 2))


def _lbp(image: np.ndarray) -> np.ndarray:
    codes = local_binary_pattern(image, 8, max(len(image) // 32, 1), "nri_uniform").astype(int)
    rows, columns = np.indices(image.shape) * _CELLS // len(image)
    bins = (rows * _CELLS + columns) * _LBP_PATTERNS + codes
    return np.sqrt(np.bincount(bins.ravel(), minlength=_CELLS**2 * _LBP_PATTERNS))


def _sift(image: np.ndarray) -> np.ndarray:
    middle_px = (len(image) - 1) / 2
    # A SIFT descriptor spans six times its key point's size.
    spanning = cv2.KeyPoint(middle_px, middle_px, len(image) / 6, 0)
    return cv2.SIFT.create().compute(image, [spanning])[1][0]


_HAND_MADE = {"hog": _hog, "lbp": _lbp, "sift": _sift}


def _by_hand(describe: Callable[[np.ndarray], np.ndarray], images: np.ndarray) -> np.ndarray:
    return np.array([describe(image) for image in (images * 255).round().astype(np.uint8)])


@lru_cache(1)
def extractor(backbone: str) -> Extractor:
    """Return the extractor named hog, lbp or sift, or a timm model from Hugging Face's hub."""
    if backbone.lower() in _HAND_MADE:
        return partial(_by_hand, _HAND_MADE[backbone.lower()])
    # If torchvision and PyTorch are of different builds, this module fails. timm does not need it.
    sys.modules.setdefault("torchvision._meta_registrations", ModuleType("unused"))
    import timm

    device = "cuda" if torch.cuda.is_available() else "cpu"
    with error_context(
        f"backbone {backbone}", Exception, description="not hog, lbp, sift or a timm model"
    ):
        network = timm.create_model(backbone.removeprefix("timm/"), pretrained=True, num_classes=0)
    mean, deviation = (
        torch.tensor(network.pretrained_cfg[name], device=device)[:, None, None]  # type: ignore[index]
        for name in ("mean", "std")
    )
    network = network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def extract(images: np.ndarray) -> np.ndarray:
        batches = torch.from_numpy(images[:, None]).split(_PIXELS_IN_BATCH // images[0].size + 1)
        with error_context(f"backbone {backbone}", Exception, description="try another --input-px"):
            features = [network((batch.to(device) - mean) / deviation) for batch in batches]
        return torch.cat(features).cpu().numpy()

    return extract
