"""Writes ROS bags as a camera's driver and the recorder would, for benchmarks and tests."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2

from depthmark.capture.ros.bag import TRANSFORMS, message_types
from depthmark.frame import DEFAULT_PERIOD_NS, Frame

type Published = tuple[str, int, Any]  # This is a topic, the time of recording, and a message.

_START_NS = 1_700_000_000 * 10**9
_ENCODINGS = {("uint16", 2): "16UC1", ("float32", 2): "32FC1", ("uint8", 2): "mono8"}


class Driver:
    """Builds the messages that a camera's driver publishes, for a bag that is saved at `path`."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_ros1 = path, path.suffix == ".bag"
        self._store = message_types(self._is_ros1)

    def message(self, name: str, *values: Any, **fields: Any) -> Any:
        """Return a message of a type such as "sensor_msgs/Image"."""
        return self._store.types[name.replace("/", "/msg/")](*values, **fields)

    def header(self, stamp_ns: int, frame_id: str) -> Any:
        """Return a header, which in ROS 1 also has a sequence number."""
        stamp = self.message("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
        return self.message("std_msgs/Header", *[0] * self._is_ros1, stamp, frame_id)

    def image(self, header: Any, pixels: np.ndarray, encoding: str | None = None) -> Any:
        """Return a raw image. By default its encoding follows from the pixels."""
        encoding = encoding or _ENCODINGS.get((pixels.dtype.name, pixels.ndim), "rgb8")
        rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8)
        layout = (*pixels.shape[:2], encoding, pixels.dtype.byteorder == ">", rows.shape[1])
        return self.message("sensor_msgs/Image", header, *layout, rows.ravel())

    def compressed(self, header: Any, format_: str, data: bytes) -> Any:
        """Return a compressed image that holds `data`."""
        values = np.frombuffer(data, np.uint8)
        return self.message("sensor_msgs/CompressedImage", header, format_, values)

    def camera_info(
        self, header: Any, shape: tuple[int, ...], K: np.ndarray, distortion: np.ndarray | None
    ) -> Any:
        """Return the calibration of an image of `shape`."""
        D = np.zeros(5) if distortion is None else np.array(distortion, float)
        model = "rational_polynomial" if len(D) == 8 else "plumb_bob"
        matrices = (K.ravel(), np.eye(3).ravel(), np.c_[K, np.zeros(3)].ravel())
        roi = self.message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        return self.message(
            "sensor_msgs/CameraInfo", header, *shape[:2], model, D, *matrices, 0, 0, roi
        )

    def transforms(self, links: Iterable[tuple[str, str, np.ndarray]]) -> Any:
        """Return the message for each parent, its child, and the 4x4 from the child in mm."""
        stamped = []
        for parent, child, to_parent in links:
            turn = cv2.Rodrigues(to_parent[:3, :3])[0].ravel()
            half_angle = np.linalg.norm(turn) / 2
            quaternion = (*(turn * np.sinc(half_angle / np.pi) / 2), np.cos(half_angle))
            transform = self.message(
                "geometry_msgs/Transform",
                self.message("geometry_msgs/Vector3", *to_parent[:3, 3] / 1000),
                self.message("geometry_msgs/Quaternion", *quaternion),
            )
            header = self.header(0, parent)
            stamped.append(self.message("geometry_msgs/TransformStamped", header, child, transform))
        return self._store.types[TRANSFORMS](stamped)

    def publish(self, frames: Iterable[Frame], compressed: bool = False) -> Iterator[Published]:
        """Yield the frames' messages: raw images, or else PNG for depth and JPEG for colour."""
        for number, frame in enumerate(frames):
            assert frame.K is not None
            stamp_ns = _START_NS + (frame.timestamp_ns or number * DEFAULT_PERIOD_NS)
            if frame.depth_to_color is not None and not number:
                link = ("color", "depth", frame.depth_to_color)
                yield "/tf_static", stamp_ns, self.transforms([link])
            depth_lens = "depth", frame.K, frame.depth_distortion
            color_lens = "color", frame.color_K, frame.color_distortion
            for name, pixels, (frame_id, K, distortion) in (
                ("depth", _in_ros_units(frame), depth_lens),
                ("ir", frame.infrared, depth_lens),
                ("color", frame.color, depth_lens if frame.color_K is None else color_lens),
            ):
                if pixels is None or K is None:
                    continue
                header, topic = self.header(stamp_ns, frame_id), f"/camera/{name}/image_raw"
                info = self.camera_info(header, pixels.shape, K, distortion)
                yield f"/camera/{name}/camera_info", stamp_ns, info
                if compressed and name == "depth":
                    data = bytes(12) + cv2.imencode(".png", pixels)[1].tobytes()
                    image = self.compressed(header, "16UC1; compressedDepth png", data)
                    yield f"{topic}/compressedDepth", stamp_ns, image
                elif compressed and name == "color":
                    data = cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes()
                    image = self.compressed(header, "rgb8; jpeg compressed bgr8", data)
                    yield f"{topic}/compressed", stamp_ns, image
                else:
                    yield topic, stamp_ns, self.image(header, pixels)

    def save(self, messages: Iterable[Published]) -> Path:
        """Record the messages as a .bag, .db3 or .mcap file, or else as a ROS 2 bag's folder."""
        if self._is_ros1:
            self._record(rosbag1.Writer(self._path), self._store.serialize_ros1, messages)
            return self._path
        suffix, plugins = self._path.suffix, rosbag2.StoragePlugin
        with TemporaryDirectory(dir=self._path.parent) as scratch:
            folder = Path(scratch, "take")
            plugin = plugins.SQLITE3 if suffix == ".db3" else plugins.MCAP
            writer = rosbag2.Writer(folder, version=9, storage_plugin=plugin)
            self._record(writer, self._store.serialize_cdr, messages)
            shutil.move(folder / f"take{suffix}" if suffix else folder, self._path)
        return self._path

    def _record(self, writer: Any, serialize: Any, messages: Iterable[Published]) -> None:
        connections = {}
        with writer:
            for topic, recorded_ns, message in messages:
                kind = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=self._store)
                writer.write(connections[topic], recorded_ns, serialize(message, kind))


def _in_ros_units(frame: Frame) -> np.ndarray | None:
    """Return depth as whole millimetres if it is in them, and otherwise as metres."""
    if frame.depth is None or (frame.depth.dtype == np.uint16 and frame.depth_scale == 0.001):
        return frame.depth
    return (frame.depth * np.float32(frame.depth_scale or 0)).astype(np.float32)


def save_ros_bag(frames: Iterable[Frame], path: Path, compressed: bool = False) -> Path:
    """Save frames as a .bag, .db3 or .mcap file, or as a bag's folder if `path` has no suffix."""
    driver = Driver(path)
    return driver.save(driver.publish(frames, compressed))
