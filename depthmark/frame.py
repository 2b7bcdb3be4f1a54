"""The `Frame`: one moment's images from a camera, with their calibration."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from depthmark.errors import DepthmarkError

MAX_SIDE_PX = 4096
MAX_COLOR_SIDE_PX = 12_000  # A phone takes photos that are 8,064 px wide.
DEFAULT_PERIOD_NS = 33_333_333  # Frames that carry no time are taken to come at 30 Hz.
_MAX_TANGENT = 4.0  # No pinhole camera sees further than 76 degrees from its axis.
_LENS_SIZES = (4, 5, 8)
_UINT16, _FLOAT64 = np.dtype(np.uint16), np.dtype(float)

IMAGE_FIELDS = ("depth", "infrared", "color")  # `K` is for the first of them that a frame has.
# The number of dimensions that each measured field has, in one frame.
FIELD_NDIM = {
    "depth": 2,
    "depth_scale": 0,
    "K": 2,
    "depth_distortion": 1,
    "color": 3,
    "infrared": 2,
    "timestamp_ns": 0,
    "color_K": 2,
    "color_distortion": 1,
    "depth_to_color": 2,
    "color_timestamp_ns": 0,
    "index": 0,
}


@dataclass(kw_only=True, eq=False)
class Frame:
    """The images that a camera took at one moment, with their calibration.

    A frame needs at least one of `depth`, `color` and `infrared`. It is checked as it is made.

    Attributes:
        depth: (H, W) distances along the camera's axis, with 0 or NaN for no reading. It is kept
            as uint16, or else converted to float32.
        depth_scale: The metres in one unit of `depth`. Depth needs it.
        K: The (3, 3) intrinsics of the depth camera, and of any image that is aligned with it.
            Depth needs them.
        depth_distortion: The lens that goes with `K`, in OpenCV's order: k1, k2, p1, p2, then
            perhaps k3, then perhaps k4, k5, k6.
        color: (H, W, 3) RGB as uint8. It is aligned with `depth` unless `color_K` is given.
        infrared: (H, W) uint8 or uint16, in the depth camera's pixels.
        timestamp_ns: When the frame was taken. Without it, frames are taken to come at 30 Hz.
        color_K: The (3, 3) intrinsics of a separate colour camera.
        color_distortion: That camera's lens, in the same form as `depth_distortion`.
        depth_to_color: The (4, 4) transform in mm from the depth camera's frame to that camera's.
        color_timestamp_ns: When the colour image was taken, if not with the depth.
        source: The camera's name. Each source is tracked by itself.
        index: The frame's number. Without it, the tracker counts.
        start_ns: The time that `Result.time_s` counts from. By default it is the first frame's.

    Raises:
        DepthmarkError: A field has the wrong shape, type or range, or lacks one that it needs.
    """

    depth: np.ndarray | None = None
    depth_scale: float | None = None
    K: np.ndarray | None = None
    depth_distortion: np.ndarray | None = None
    color: np.ndarray | None = None
    infrared: np.ndarray | None = None
    timestamp_ns: int | None = None
    color_K: np.ndarray | None = None
    color_distortion: np.ndarray | None = None
    depth_to_color: np.ndarray | None = None
    color_timestamp_ns: int | None = None
    source: str = ""
    index: int | None = None
    start_ns: int | None = None

    def __post_init__(self) -> None:
        if self.depth is None and self.color is None and self.infrared is None:
            raise DepthmarkError("a frame needs depth, color or infrared")
        if self.depth is not None:
            self._check_depth()
        if self.infrared is not None:
            self.infrared = _image("infrared", self.infrared, (), ("uint8", "uint16"))
            self._check_aligned("infrared", self.infrared, "")
        if self.color is not None:
            self._check_color()
        if self.depth is None and self.K is not None:
            is_for_an_image = self.infrared is not None or self.color_K is None
            self.K = _intrinsics("K", self.K, self.first_image.shape if is_for_an_image else (1, 1))
        if self.depth_distortion is not None:
            if self.K is None:
                raise DepthmarkError("depth_distortion needs the intrinsics K")
            self.depth_distortion = _distortion("depth_distortion", self.depth_distortion)
        for name in ("timestamp_ns", "color_timestamp_ns", "index", "start_ns"):
            if (value := getattr(self, name)) is not None:
                setattr(self, name, _whole_number(name, value))

    @property
    def first_image(self) -> np.ndarray:
        """The depth, or else the infrared image, or else the colour image."""
        if self.depth is not None:
            return self.depth
        return next(image for name in IMAGE_FIELDS if (image := getattr(self, name)) is not None)

    def _check_depth(self) -> None:
        depth = _image("depth", self.depth, (), ())
        is_ready = depth.dtype is _UINT16 and depth.flags.c_contiguous
        if not is_ready:
            depth = np.ascontiguousarray(depth, None if depth.dtype == _UINT16 else np.float32)
        self.depth = depth
        if self.depth_scale is None:
            raise DepthmarkError("depth_scale is missing: give metres per unit, 0.001 for mm")
        if type(self.depth_scale) is not float:
            self.depth_scale = float(_numbers("depth_scale", self.depth_scale, ()))
        if not 1e-12 <= self.depth_scale <= 1e6:
            raise DepthmarkError(f"depth_scale must be metres per unit, not {self.depth_scale}")
        if self.K is None:
            raise DepthmarkError("the intrinsics K are missing")
        self.K = _intrinsics("K", self.K, depth.shape)

    def _check_color(self) -> None:
        self.color = _image("color", self.color, (3,), ("uint8",))
        if self.color_K is None:
            if self.depth_to_color is not None or self.color_distortion is not None:
                raise DepthmarkError("depth_to_color and color_distortion need color_K")
            self._check_aligned("color", self.color, ": give color_K and depth_to_color")
            return
        self.color_K = _intrinsics("color_K", self.color_K, self.color.shape)
        if self.color_distortion is not None:
            self.color_distortion = _distortion("color_distortion", self.color_distortion)
        if self.depth_to_color is not None:
            self.depth_to_color = _numbers("depth_to_color", self.depth_to_color, (4, 4))
            if self.depth_to_color[3].tolist() != [0, 0, 0, 1]:
                raise DepthmarkError(
                    "depth_to_color must end in the row 0 0 0 1: is it transposed?"
                )

    def _check_aligned(self, name: str, image: np.ndarray, remedy: str) -> None:
        if self.depth is not None and image.shape[:2] != self.depth.shape:
            raise DepthmarkError(f"{name} is {image.shape} but depth is {self.depth.shape}{remedy}")


def _image(name: str, value: Any, channels: tuple[int, ...], dtypes: tuple[str, ...]) -> np.ndarray:
    image = value if type(value) is np.ndarray else np.asarray(value)
    _check_layout(name, image.shape, image.dtype, channels, dtypes)
    return image


@lru_cache(64)  # A camera's frames are all alike, and a check is slow while the caches are cold.
def _check_layout(
    name: str,
    shape: tuple[int, ...],
    dtype: np.dtype,
    channels: tuple[int, ...],
    dtypes: tuple[str, ...],
) -> None:
    if len(shape) != 2 + len(channels) or shape[2:] != channels:
        wanted = ", ".join(["H", "W", *map(str, channels)])
        raise DepthmarkError(f"{name} must have the shape ({wanted}), not {shape}")
    limit_px = MAX_COLOR_SIDE_PX if name == "color" else MAX_SIDE_PX
    if not 0 < min(shape) <= max(shape) <= limit_px:
        raise DepthmarkError(f"{name} is {shape}: each side must be 1 to {limit_px} px")
    if not (dtype in dtypes if dtypes else dtype.kind in "uif"):
        wanted = " or ".join(dtypes) or "integer or float"
        raise DepthmarkError(f"{name} must be {wanted}, not {dtype}")


def _numbers(name: str, value: Any, shape: tuple[int, ...] | None) -> np.ndarray:
    """Return a copy of the value as an array of finite floats."""
    if type(value) is np.ndarray and value.dtype is _FLOAT64 and value.shape == shape:
        _check_finite(name, value.tobytes())
        return value.copy()
    try:
        numbers = np.array(value, float, order="C")
    except TypeError, ValueError, OverflowError:
        raise DepthmarkError(f"{name} must be made of numbers") from None
    if shape not in (None, numbers.shape):
        raise DepthmarkError(f"{name} must have the shape {shape}, not {numbers.shape}")
    _check_finite(name, numbers.tobytes())
    return numbers


@lru_cache(64)
def _check_finite(name: str, floats: bytes) -> None:
    if not np.isfinite(np.frombuffer(floats)).all():
        raise DepthmarkError(f"{name} must be finite")


def _distortion(name: str, value: Any) -> np.ndarray:
    coefficients = _numbers(name, value, None).squeeze()  # OpenCV returns them as a row.
    if coefficients.ndim != 1 or len(coefficients) not in _LENS_SIZES:
        raise DepthmarkError(
            f"{name} must be 4, 5 or 8 numbers in OpenCV's order, not the shape {np.shape(value)}"
        )
    return coefficients


def _intrinsics(name: str, value: Any, image_shape: tuple[int, ...]) -> np.ndarray:
    K = _numbers(name, value, (3, 3))
    _check_pinhole(name, K.tobytes(), image_shape)
    return K


@lru_cache(64)
def _check_pinhole(name: str, floats: bytes, image_shape: tuple[int, ...]) -> None:
    K = np.frombuffer(floats).reshape(3, 3)
    (fx, _, cx), (_, fy, cy), last_row = K.tolist()
    if last_row != [0, 0, 1] or fx <= 0 or fy <= 0:
        raise DepthmarkError(f"{name} must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]: {K.tolist()}")
    height, width = image_shape[:2]
    if max(cx, width - cx) > _MAX_TANGENT * fx or max(cy, height - cy) > _MAX_TANGENT * fy:
        raise DepthmarkError(
            f"the intrinsics {name} must be in pixels of the {width}x{height} image: {K.tolist()}"
        )


def _whole_number(name: str, value: Any) -> int:
    try:
        number = int(value)
    except TypeError, ValueError, OverflowError:
        raise DepthmarkError(f"{name} must be a whole number") from None
    if abs(number) >= 2**62:
        raise DepthmarkError(f"{name} is out of range: {number}")
    return number
