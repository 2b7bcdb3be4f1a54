"""Reads lenses from `CameraInfo` messages, and the cameras' places from static transforms."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from depthmark.capture.ros.bag import TRANSFORMS, Bag
from depthmark.errors import DepthmarkError
from depthmark.geometry import pinhole, rigid_transform, rotation_from_quaternion

_OPENCV_MODELS = ("plumb_bob", "rational_polynomial", "")
_TRANSFORM_TYPES = (TRANSFORMS, "tf/msg/tfMessage")
_MAX_TRANSFORM_MESSAGES = 500  # Older drivers repeat their fixed transforms on /tf.


class Lens(NamedTuple):
    """What a `CameraInfo` says about one image. Two equal lenses compare as equal."""

    focal_and_centre_px: tuple[float, float, float, float]  # These are fx, fy, cx and cy.
    distortion: tuple[float, ...] | None
    baseline_mm: float  # It is not zero for the second camera of a rectified stereo pair.

    @property
    def K(self) -> np.ndarray:
        """Return the 3x3 intrinsics."""
        return pinhole(*self.focal_and_centre_px)


def read_lens(info: Any, shape: tuple[int, ...], is_rectified: bool) -> Lens | None:
    """Return the lens of an image of `shape`, or None if the camera was never calibrated.

    Raises:
        DepthmarkError: The calibration is for another size of image, or for a fisheye lens.
    """
    if info is None:
        return None
    # ROS 1 spells the matrices in capitals.
    D, K, P = (getattr(info, n if hasattr(info, n) else n.upper()).tolist() for n in "dkp")
    if is_rectified and P[0]:
        fx, fy, cx, cy, baseline_mm = P[0], P[5], P[2], P[6], 1000 * P[3] / P[0]
    else:
        fx, fy, cx, cy, baseline_mm = K[0], K[4], K[2], K[5], 0.0
    if not fx:
        return None

    roi, bin_x, bin_y = info.roi, info.binning_x or 1, info.binning_y or 1
    width, height = (roi.width or info.width) // bin_x, (roi.height or info.height) // bin_y
    if width and (height, width) != shape[:2]:
        raise DepthmarkError(
            f"the intrinsics in its CameraInfo are for {width}x{height} pixels, "
            f"but the image has {shape[1]}x{shape[0]}"
        )
    cx, cy = (cx - roi.x_offset + 0.5) / bin_x - 0.5, (cy - roi.y_offset + 0.5) / bin_y - 0.5
    distortion = None if is_rectified else _distortion(info.distortion_model, D)
    return Lens((fx / bin_x, fy / bin_y, cx, cy), distortion, baseline_mm)


def _distortion(model: str, coefficients: list[float]) -> tuple[float, ...] | None:
    if not any(coefficients):
        return None
    if model not in _OPENCV_MODELS or any(coefficients[8:]):
        raise DepthmarkError(
            f"its lens model {model!r:.40} with {len(coefficients)} coefficients is not "
            "supported: record the rectified image (image_rect) instead"
        )
    return tuple((coefficients + [0.0] * 8)[: 8 if any(coefficients[5:]) else 5])


class TransformTree:
    """The coordinate frames of a bag, each placed in its parent."""

    def __init__(self, bag: Bag) -> None:
        self._parents: dict[str, tuple[str, np.ndarray]] = {}
        topics = [name for name, it in bag.topics.items() if it.message_type in _TRANSFORM_TYPES]
        for topic in sorted(topics, key=lambda name: "static" not in name):
            for message in islice(bag.messages([topic]), _MAX_TRANSFORM_MESSAGES):
                for link in message.body.transforms if message.body else ():
                    self._add(link)

    def _add(self, link: Any) -> None:
        if (child := link.child_frame_id.lstrip("/")) not in self._parents:
            q, t = link.transform.rotation, link.transform.translation
            rotation = rotation_from_quaternion(q.x, q.y, q.z, q.w)
            to_parent = rigid_transform(rotation, np.array([t.x * 1000, t.y * 1000, t.z * 1000]))
            self._parents[child] = link.header.frame_id.lstrip("/"), to_parent

    def between(self, source: str, target: str) -> np.ndarray | None:
        """Return the 4x4 transform in mm from one frame to another, or None if none links them."""
        from_source, from_target = self._ancestors(source), self._ancestors(target)
        for frame, up in from_source.items():
            if (down := from_target.get(frame)) is not None:
                rotation = down[:3, :3].T
                return rigid_transform(rotation @ up[:3, :3], rotation @ (up - down)[:3, 3])
        return None

    def _ancestors(self, frame: str) -> dict[str, np.ndarray]:
        """Return the transform from `frame` to itself and to each frame above it, nearest first."""
        frame, transform = frame.lstrip("/"), np.eye(4)
        ancestors = {frame: transform}
        while frame in self._parents and self._parents[frame][0] not in ancestors:
            frame, to_parent = self._parents[frame]
            ancestors[frame] = transform = to_parent @ transform
        return ancestors
