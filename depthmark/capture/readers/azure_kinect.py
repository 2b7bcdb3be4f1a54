"""Reads the .mkv files of the Azure Kinect recorder: depth, infrared, colour and calibration."""

import json
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from depthmark.capture.base import Fields, Losses
from depthmark.capture.readers.container import DECODER_OPTIONS, Demuxer, to_ns
from depthmark.errors import DepthmarkError, error_context
from depthmark.frame import DEFAULT_PERIOD_NS
from depthmark.geometry import pinhole

_TRACKS = {"DEPTH": "depth", "IR": "infrared", "COLOR": "color"}
# The narrow modes crop the sensor. For each: the side of the whole sensor, and the crop's corner.
_NARROW_MODES_PX = {(640, 576): (1024, 192, 180), (320, 288): (512, 96, 90)}
_LOOK_AHEAD = 3  # A depth image waits for this many more, so that its partners have been read.
_BAD_VALUES = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def is_azure_kinect(demuxer: Demuxer) -> bool:
    """Return whether the container has an Azure Kinect's depth track."""
    return "depth" in _tracks(demuxer)


def read_azure_kinect(demuxer: Demuxer) -> Generator[Fields]:
    """Yield each depth image with the infrared and colour images that are nearest in time.

    Raises:
        DepthmarkError: The calibration is missing or unreadable. If the file is damaged, the error
            comes after the last frame, and says how many are missing.
    """
    tracks = _tracks(demuxer)
    if any(stream.codec_context is None for stream in tracks.values()):
        raise DepthmarkError("it is damaged: one of its tracks has an unknown format")
    with error_context("calibration.json", *_BAD_VALUES, description="it is damaged"):
        calibration = _calibration(demuxer, tracks)
    with error_context("K4A_START_OFFSET_NS", ValueError, description="it must be a number"):
        offset_ns = int(demuxer.container.metadata.get("K4A_START_OFFSET_NS", 0))
    if "color" in tracks:
        tracks["color"].codec_context.options = {**DECODER_OPTIONS, "err_detect": "explode"}

    losses, reformatter = Losses(), VideoReformatter()
    count = first_ns = time_ns = 0
    for count, packets in enumerate(_captures(demuxer, tracks), 1):
        time_ns = _time_ns(packets["depth"])
        first_ns = time_ns if count == 1 else first_ns
        with losses.skipping():
            fields = calibration["depth"] | {"timestamp_ns": time_ns + offset_ns}
            fields |= {name: _gray16(p) for name, p in packets.items() if name != "color"}
            if "color" in packets:
                fields |= calibration["color"] | {
                    "color": _rgb(packets["color"], reformatter),
                    "color_timestamp_ns": _time_ns(packets["color"]) + offset_ns,
                }
            yield fields | {"index": count - 1}
    if demuxer.is_damaged:
        end_ns = max((demuxer.container.duration or 0) * 1000, time_ns)
        rate_hz = float(tracks["depth"].average_rate or 1e9 / DEFAULT_PERIOD_NS)
        unread = max(round((end_ns - first_ns) / 1e9 * rate_hz) + 1 - count, 0)
        losses.add("it is cut off or damaged", unread)
        count += unread
    losses.check(count)


def _tracks(demuxer: Demuxer) -> dict[str, VideoStream]:
    """Return the image tracks by their `Frame` field. Any video may have a track titled DEPTH."""
    streams = demuxer.container.streams
    tags = [*demuxer.container.metadata, *(tag for s in streams for tag in s.metadata)]
    if not any(tag.startswith("K4A_") for tag in tags):
        return {}
    return {_TRACKS[t]: s for s in streams.video if (t := s.metadata.get("title")) in _TRACKS}


def _captures(demuxer: Demuxer, tracks: dict[str, VideoStream]) -> Iterator[dict[str, av.Packet]]:
    """Yield each depth packet with the nearest packet of each other track, by `Frame` field."""
    names = {stream.index: name for name, stream in tracks.items()}
    recent: dict[str, deque[av.Packet]] = {name: deque(maxlen=3 * _LOOK_AHEAD) for name in tracks}
    waiting = recent.pop("depth")

    def oldest() -> dict[str, av.Packet]:
        depth = waiting.popleft()
        time_ns = _time_ns(depth)
        return {"depth": depth} | {
            name: min(packets, key=lambda packet: abs(_time_ns(packet) - time_ns))
            for name, packets in recent.items()
            if packets
        }

    for packet in demuxer.packets(*tracks.values()):
        if packet is not None:
            recent.get(names[packet.stream_index], waiting).append(packet)
        if len(waiting) > _LOOK_AHEAD:
            yield oldest()
    while waiting:
        yield oldest()


def _time_ns(packet: Any) -> int:
    return to_ns(packet.pts or 0, packet.stream)


def _gray16(packet: Any) -> np.ndarray:
    width, height = _size(packet.stream)
    if packet.size != 2 * width * height:
        raise DepthmarkError(f"the image at {_time_ns(packet) / 1e9:.1f} s has the wrong size")
    return np.frombuffer(packet, ">u2").reshape(height, width).astype(np.uint16)


def _rgb(packet: av.Packet, reformatter: VideoReformatter) -> np.ndarray:
    try:
        (frame,) = packet.decode()
    except (av.FFmpegError, ValueError) as error:
        at_s = _time_ns(packet) / 1e9
        raise DepthmarkError(f"the colour image at {at_s:.1f} s is damaged") from error
    return np.ascontiguousarray(reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray())


def _size(stream: Any) -> tuple[int, int]:
    return stream.codec_context.width, stream.codec_context.height


def _calibration(demuxer: Demuxer, tracks: dict[str, VideoStream]) -> dict[str, Fields]:
    """Return the `Frame` fields that go with depth and with colour, at the recorded sizes."""
    files = [s for s in demuxer.container.streams.attachments if s.name == "calibration.json"]
    if not files:
        raise DepthmarkError("it is missing from this Azure Kinect recording")
    listed = json.loads(files[0].data.rstrip(b"\0"))["CalibrationInformation"]["Cameras"]
    cameras = {c["Location"].removeprefix("CALIBRATION_CameraLocation"): c for c in listed}

    size = _size(tracks["depth"])
    side, left, top = _NARROW_MODES_PX.get(size, (size[0], 0, 0))
    K, distortion = _lens(cameras["D0"], (side, side), (left, top))
    fields = {"depth": {"K": K, "depth_distortion": distortion, "depth_scale": 0.001}}
    if "color" in tracks:
        # The colour sensor is 4:3, and the 16:9 modes crop its top and bottom alike.
        width, height = _size(tracks["color"])
        K, distortion = _lens(
            cameras["PV0"], (width, width * 0.75), (0, (width * 0.75 - height) / 2)
        )
        transform = np.eye(4)
        transform[:3, :3] = np.reshape(cameras["PV0"]["Rt"]["Rotation"], (3, 3))
        transform[:3, 3] = np.multiply(cameras["PV0"]["Rt"]["Translation"], 1000)
        fields["color"] = {
            "color_K": K,
            "color_distortion": distortion,
            "depth_to_color": transform,
        }
    return fields


def _lens(
    camera: dict[str, Any], sensor_px: tuple[float, float], crop_px: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the intrinsics, and the eight distortion coefficients in OpenCV's order.

    The file gives the intrinsics as fractions of the whole sensor, measured from its corner.
    """
    cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1 = camera["Intrinsics"]["ModelParameters"]
    (width, height), (left, top) = map(float, sensor_px), crop_px
    K = pinhole(fx * width, fy * height, cx * width - left - 0.5, cy * height - top - 0.5)
    return K, np.array([k1, k2, p1, p2, k3, k4, k5, k6], float)
