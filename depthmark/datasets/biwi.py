"""Reads the BIWI Kinect head pose database, which has poses and no landmarks."""

import struct
from pathlib import Path

import numpy as np

from depthmark.datasets.base import Dataset, Sample, files, numbers, read_text, require
from depthmark.errors import DepthmarkError, error_context
from depthmark.frame import MAX_SIDE_PX, Frame

ANGLES = ("pitch", "yaw", "roll")
_PAIR = struct.Struct("<II")
_YAW_BANDS_DEG = 30


def read_frame(path: Path) -> Frame:
    """Return the frame in a _depth.bin file, with the intrinsics of the depth.cal beside it.

    The depth is run-length coded: a count of empty pixels, a count of readings, and the readings.
    """
    K = read_text(path.with_name("depth.cal"), lambda text: numbers(text.split()[:9], 3, 3))
    with error_context(path, ValueError, struct.error, description="it is cut off or damaged"):
        data = path.read_bytes()
        width, height = _PAIR.unpack_from(data)
        if max(width, height) > MAX_SIDE_PX:
            raise DepthmarkError(f"it is {width}x{height}: the limit is {MAX_SIDE_PX} a side")
        depth, filled, offset = np.zeros(width * height, np.uint16), 0, _PAIR.size
        while filled < len(depth):
            empty, count = _PAIR.unpack_from(data, offset)
            filled += empty + count
            depth[filled - count : filled] = np.frombuffer(
                data, "<i2", count, offset + _PAIR.size
            ).clip(0)
            offset += _PAIR.size + 2 * count
        return Frame(depth=depth.reshape(height, width), depth_scale=0.001, K=K)


def angles_deg(rotation: np.ndarray) -> np.ndarray:
    """Return a rotation's `ANGLES`, by the convention of the literature on this set."""
    x, y, z = rotation
    return np.degrees(
        [np.arctan2(y[2], z[2]), np.arcsin(np.clip(x[2], -1, 1)), -np.arctan2(x[1], x[0])]
    )


def biwi(folder: Path) -> Dataset:
    """Read the BIWI database below a folder."""
    samples = []
    for pose in files(folder, "frame_*_pose.txt"):
        rotation = read_text(pose, lambda text: numbers(text.split(), 4, 3))[:3]
        band = int(abs(angles_deg(rotation)[1]) // _YAW_BANDS_DEG) * _YAW_BANDS_DEG
        groups = {"pose": f"yaw {band}-{band + _YAW_BANDS_DEG}", "sequence": pose.parent.name}
        depth = pose.with_name(pose.name.replace("pose.txt", "depth.bin"))
        samples.append(Sample(depth, {}, groups, rotation=rotation))
    require(samples, folder, "frame_NNNNN_pose.txt files")
    split = "Every labelled frame as a still, from depth alone. None was trained on."
    dataset = Dataset("biwi", samples, split, "absolute error, degrees", (5, 10, 15, 20), 20)
    return dataset.with_unpaired(files(folder, "frame_*_depth.bin"))
