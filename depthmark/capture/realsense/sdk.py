"""What live RealSense cameras and their recordings share: the SDK, calibration and pixels."""

import platform
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np

from depthmark.capture.base import Fields
from depthmark.errors import DepthmarkError
from depthmark.geometry import pinhole, rigid_transform

# The formats of each `Frame` field, best first, and how to get RGB from them.
FORMATS: dict[str, dict[str, int | None]] = {
    "depth": {"z16": None},
    "color": {
        "rgb8": None,
        "bgr8": cv2.COLOR_BGR2RGB,
        "rgba8": cv2.COLOR_RGBA2RGB,
        "bgra8": cv2.COLOR_BGRA2RGB,
        "yuyv": cv2.COLOR_YUV2RGB_YUYV,
    },
    "infrared": {"y8": None},  # Y16 is not rectified, so its pixels are not the depth's.
}
_SYSTEMS_WITH_WHEELS = (("linux", "x86_64"), ("win32", "AMD64"))
_BROWN_CONRADY = ("brown_conrady", "inverse_brown_conrady", "modified_brown_conrady")


class Stream(NamedTuple):
    """One mode that a sensor offers, and the field of a `Frame` that it would fill."""

    sensor: Any
    profile: Any
    field: str
    size: tuple[int, int]
    fps: int
    format: str


class StreamImage(NamedTuple):
    """One image of a stream, copied out of the SDK."""

    timestamp_ns: int
    pixels: np.ndarray
    number: int
    depth_scale: float | None


def load_sdk() -> Any:
    """Import and return pyrealsense2, or raise a DepthmarkError that says how to get it."""
    try:
        import pyrealsense2
    except ModuleNotFoundError:
        raise DepthmarkError(f"the RealSense SDK is missing: {_how_to_get_sdk()}") from None
    except ImportError as error:
        remedy = "install libusb (Debian and Ubuntu: sudo apt install libusb-1.0-0)"
        raise DepthmarkError(f"the RealSense SDK cannot load ({error}): {remedy}") from None
    return pyrealsense2


def _how_to_get_sdk() -> str:
    if (sys.platform, platform.machine()) in _SYSTEMS_WITH_WHEELS:
        return "pip install pyrealsense2"
    return "it has no wheel for this system, so build librealsense with its Python bindings"


def device_info(device: Any, name: str) -> str:
    """Return one of the device's `camera_info` texts, or "" if it has none of that name."""
    key = getattr(load_sdk().camera_info, name)
    return device.get_info(key) if device.supports(key) else ""


def usable_streams(device: Any) -> list[Stream]:
    """Return every mode of the device that a `Frame` can take."""
    streams = []
    for sensor in device.query_sensors():
        for profile in sensor.get_stream_profiles():
            field, format_name = profile.stream_type().name, profile.format().name
            is_right_imager = field == "infrared" and profile.stream_index() > 1
            if format_name in FORMATS.get(field, ()) and not is_right_imager:
                video = profile.as_video_stream_profile()
                size = video.width(), video.height()
                streams.append(Stream(sensor, profile, field, size, profile.fps(), format_name))
    return streams


def calibration(streams: dict[str, Stream]) -> Fields:
    """Return a frame's calibration fields. The streams' device must still be alive."""
    depth = streams["depth"].profile
    K, distortion = _lens(depth)
    if distortion.any():
        raise DepthmarkError("its depth is not rectified: only the D400 family is supported")
    if "color" not in streams:
        return {"K": K}
    color_K, color_distortion = _lens(streams["color"].profile)
    extrinsics = depth.get_extrinsics_to(streams["color"].profile)
    rotation = np.reshape(extrinsics.rotation, (3, 3)).T  # The SDK stores columns.
    return {
        "K": K,
        "color_K": color_K,
        "color_distortion": color_distortion,
        "depth_to_color": rigid_transform(rotation, np.multiply(extrinsics.translation, 1000)),
    }


def _lens(profile: Any) -> tuple[np.ndarray, np.ndarray]:
    lens = profile.as_video_stream_profile().get_intrinsics()
    distortion = np.array(lens.coeffs) * (lens.model.name != "none")
    if distortion.any() and lens.model.name not in _BROWN_CONRADY:
        raise DepthmarkError(f"its lens model {lens.model.name} is not supported")
    return pinhole(lens.fx, lens.fy, lens.ppx, lens.ppy), distortion


def copy_image(frame: Any, stream: Stream, clock_ns: Callable[[Any], int]) -> StreamImage:
    """Copy an SDK frame, with the time that `clock_ns` reads from it.

    A view would hold the frame, and the SDK drops frames silently once its whole pool is held.
    """
    timestamp_ns, pixels = clock_ns(frame), np.asanyarray(frame.get_data())
    conversion = FORMATS[stream.field][stream.format]
    if conversion is None:
        pixels = pixels.copy()
    else:
        pixels = cv2.cvtColor(pixels.view(np.uint8).reshape(*pixels.shape[:2], -1), conversion)
    depth_scale = None
    if stream.field == "depth":  # The SDK's float32 turns 0.001 into 0.0010000000475.
        depth_scale = float(f"{frame.as_depth_frame().get_units():.7g}")
    return StreamImage(timestamp_ns, pixels, frame.frame_number, depth_scale)


def frame_fields(images: dict[str, StreamImage], calibrated: Fields) -> Fields:
    """Return the fields of a `Frame`, from one image of each stream and their calibration."""
    depth = images["depth"]
    fields = calibrated | {field: image.pixels for field, image in images.items()}
    fields |= {"depth_scale": depth.depth_scale, "timestamp_ns": depth.timestamp_ns}
    if "color" in images:
        return fields | {"color_timestamp_ns": images["color"].timestamp_ns}
    return {name: value for name, value in fields.items() if "color" not in name}
