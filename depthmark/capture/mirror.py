"""Undoes a selfie camera's flip."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from depthmark.frame import IMAGE_FIELDS, Frame

_FLIP_X = np.diag([-1.0, 1, 1, 1])


def unmirror(frame: Frame) -> Frame:
    """Return the frame with its images flipped left to right, and its calibration to match."""
    changes: dict[str, Any] = {
        name: cv2.flip(image, 1)
        for name in IMAGE_FIELDS
        if (image := getattr(frame, name)) is not None
    }
    for name, image in (("K", frame.first_image), ("color_K", frame.color)):
        if image is not None and (K := getattr(frame, name)) is not None:
            changes[name] = K.copy()
            changes[name][0, 2] = image.shape[1] - 1 - K[0, 2]
    for name in ("depth_distortion", "color_distortion"):
        if (distortion := getattr(frame, name)) is not None:
            changes[name] = distortion.copy()
            changes[name][3] *= -1  # Only p2 depends on the direction of x.
    if frame.depth_to_color is not None:
        changes["depth_to_color"] = _FLIP_X @ frame.depth_to_color @ _FLIP_X
    return replace(frame, **changes)
