"""Takes in one camera's frames: numbers and times them, and picks what the mode may use."""

from typing import NamedTuple

import numpy as np

from depthmark.engine.color.crop import assumed_intrinsics, color_camera_model, depth_camera_model
from depthmark.engine.core.camera_model import CameraModel, undistort_depth
from depthmark.engine.core.types import CameraImage, DepthImage, SensorData
from depthmark.errors import DepthmarkError
from depthmark.frame import DEFAULT_PERIOD_NS, Frame

_PERIODS_NS = (10**6, 250 * 10**6)  # Any other step between frames is a pause or a jump.
_ANY_CAMERA_M = (0.04, 20.0)
_SAMPLES_PER_SIDE = 48
_MIN_READINGS = 25


class PreparedFrame(NamedTuple):
    """A frame as the rest of the engine takes it.

    Attributes:
        frame_index: The frame's own number, or else the next.
        timestamp_ns: The frame's own time, or else that of its number at 30 Hz.
        time_s: The time since the source's first frame.
        elapsed_s: The time since the frame before.
        sensors: The images that the mode may use. Depth has no lens distortion left.
        camera: The camera that pixels are reported for.
    """

    frame_index: int
    timestamp_ns: int
    time_s: float
    elapsed_s: float
    sensors: SensorData
    camera: CameraModel


class Preprocessor:
    """Prepares the frames of one source, in order, for a tracker in `mode`."""

    def __init__(self, mode: str) -> None:
        self._mode = mode
        self._next_index = self._last_ns = 0
        self._start_ns: int | None = None
        self._period_ns = DEFAULT_PERIOD_NS
        self._checked_scale: float | None = None
        self._had_depth = False
        # The size and the intrinsics of the latest frame that had them.
        self._known: tuple[tuple[int, ...], np.ndarray] | None = None

    def prepare(self, frame: Frame) -> PreparedFrame:
        """Return the source's next frame, prepared.

        Raises:
            DepthmarkError: It lacks what the mode needs, or its `depth_scale` is impossible.
        """
        depth = None if self._mode == "color" else self._depth(frame)
        if self._mode == "color" and frame.color is None and frame.infrared is None:
            raise DepthmarkError("mode is color, but the frame has neither color nor infrared")

        index = self._next_index if frame.index is None else frame.index
        now_ns = index * DEFAULT_PERIOD_NS if frame.timestamp_ns is None else frame.timestamp_ns
        elapsed_ns = now_ns - self._last_ns
        period_ns = elapsed_ns // max(index + 1 - self._next_index, 1)
        if self._start_ns is not None and _PERIODS_NS[0] < period_ns < _PERIODS_NS[1]:
            self._period_ns = period_ns
        self._next_index, self._last_ns = index + 1, now_ns
        if frame.start_ns is not None:
            self._start_ns = frame.start_ns
        elif self._start_ns is None:
            self._start_ns = now_ns

        K = self._intrinsics(frame)
        camera = color_camera_model(frame, K)
        images = [] if self._mode == "depth" else self._images(frame, K, camera, depth is not None)
        time_s = (now_ns - self._start_ns) / 1e9
        return PreparedFrame(
            index, now_ns, time_s, elapsed_ns * 1e-9, SensorData(depth, images), camera
        )

    def _depth(self, frame: Frame) -> DepthImage | None:
        if frame.depth is None or frame.depth_scale is None or frame.K is None:
            # Once there has been depth, fusion rides out its absence.
            if self._mode == "depth" or (self._mode == "fused" and not self._had_depth):
                raise DepthmarkError(f"mode is {self._mode}, but the frame has no depth")
            return None
        self._had_depth = True
        # One plausible frame clears the unit. Later nonsense is a covered lens, not a mistake.
        scale = frame.depth_scale
        if self._checked_scale != scale and _check_unit(frame.depth, scale):
            self._checked_scale = scale
        readings, K = undistort_depth(frame.depth, frame.K, frame.depth_distortion)
        # Frames from a socket are read-only. If all are, numba compiles for only the one kind.
        readings = readings.view()
        readings.setflags(write=False)
        return DepthImage(readings, scale * 1000, K)

    def _intrinsics(self, frame: Frame) -> np.ndarray:
        """Return the frame's K, or else that of the last frame of its size, or an assumed one."""
        size = frame.first_image.shape[:2]
        if frame.K is None and frame.color is not None:
            size = frame.color.shape[:2]
        if frame.K is not None:
            self._known = size, frame.K
        elif self._known is None or self._known[0] != size:
            self._known = size, assumed_intrinsics(size)
        return self._known[1]

    def _images(
        self, frame: Frame, K: np.ndarray, camera: CameraModel, beside_depth: bool
    ) -> list[CameraImage]:
        images = []
        if frame.color is not None:
            lag_ns = 0
            if beside_depth and None not in (frame.color_timestamp_ns, frame.timestamp_ns):
                lag_ns = abs((frame.color_timestamp_ns or 0) - self._last_ns)
            if 2 * lag_ns <= self._period_ns:
                images.append(CameraImage(frame.color, camera))
        if frame.infrared is not None and (
            frame.color is None
            or (frame.color_K is None and frame.color.shape[:2] == frame.infrared.shape)
            or (frame.color_K is not None and frame.K is not None)
        ):  # Otherwise nothing says where its pixels lie in the colour image.
            images.append(CameraImage(frame.infrared, depth_camera_model(frame, K)))
        return images


def depth_range_m(depth: np.ndarray, depth_scale: float) -> tuple[float, float] | None:
    """Return the nearest and farthest readings, without strays, or None if there are too few."""
    step = max(1, min(depth.shape) // _SAMPLES_PER_SIDE)
    readings = depth[::step, ::step]
    readings = np.sort(readings[(readings > 0) & np.isfinite(readings)])
    if len(readings) < _MIN_READINGS:
        return None
    stray = len(readings) // 100
    return float(readings[stray]) * depth_scale, float(readings[-1 - stray]) * depth_scale


def _check_unit(depth: np.ndarray, depth_scale: float) -> bool:
    """Raise if no camera gives such depth, and return whether there were readings to tell by."""
    if (range_m := depth_range_m(depth, depth_scale)) is None:
        return False
    near_m, far_m = range_m
    if near_m > _ANY_CAMERA_M[1] or far_m < _ANY_CAMERA_M[0]:
        raise DepthmarkError(
            f"with depth_scale {depth_scale:g} the depth runs from {near_m:.3g} to {far_m:.3g} m, "
            "which no camera measures: depth_scale is metres per unit, 0.001 for mm"
        )
    return True
