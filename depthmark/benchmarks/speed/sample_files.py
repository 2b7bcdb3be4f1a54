"""Saves frames in each kind of file that depthmark reads, for the benchmark and for tests."""

import json
from collections.abc import Callable
from contextlib import closing
from fractions import Fraction
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from depthmark.benchmarks.speed.sample_bags import save_ros_bag
from depthmark.capture.recorder import Recorder
from depthmark.capture.recording import new_recording
from depthmark.frame import Frame


def save_npz(frames: list[Frame], path: Path) -> None:
    """Save depth and colour in one compressed .npz file."""
    arrays: Any = {name: [getattr(frame, name) for frame in frames] for name in ("depth", "color")}
    np.savez_compressed(path, **arrays)


def save_npy(frames: list[Frame], path: Path) -> None:
    """Save the depth as one array."""
    np.save(path, np.stack([_depth(frame) for frame in frames]))


def save_tiff_stack(frames: list[Frame], path: Path) -> None:
    """Save the depth as the pages of one TIFF."""
    cv2.imwritemulti(str(path), [_depth(frame) for frame in frames])


def save_recording(frames: list[Frame], folder: Path) -> None:
    """Save the frames as `depthmark record` does."""
    counters: Any = SimpleNamespace(saved=0, unrecorded=0)
    with new_recording(folder), closing(Recorder(folder, counters)) as recorder:
        for frame in frames:
            while not recorder.wait_for_room():
                pass
            recorder.add(frame)


def save_photos(frames: list[Frame], folder: Path) -> None:
    """Save the colour as numbered JPEG files."""
    folder.mkdir()
    for number, frame in enumerate(frames):
        cv2.imwrite(str(folder / f"{number}.jpg"), np.flip(np.asarray(frame.color), 2))


def save_depth_images(suffix: str, frames: list[Frame], folder: Path) -> None:
    """Save the depth as numbered images with that suffix, beside the colour as JPEG."""
    save_photos(frames, folder)
    write: Any = np.save if suffix == ".npy" else cv2.imwrite
    for number, frame in enumerate(frames):
        write(str(folder / f"depth-{number}{suffix}"), _depth(frame))


def save_snapshots(frames: list[Frame], folder: Path) -> None:
    """Save the depth as the RealSense Viewer's snapshots."""
    folder.mkdir()
    for number, frame in enumerate(frames):
        (fx, _, cx), (_, fy, cy), _ = np.asarray(frame.K)
        height, width = _depth(frame).shape
        _depth(frame).astype("<u2").tofile(folder / f"{number}_Depth.raw")
        (folder / f"{number}_Depth_metadata.csv").write_text(
            f"Frame Info: \nType,Depth\nFormat,Z16\nFrame Number,{number}\n"
            f"Timestamp (ms),{(frame.timestamp_ns or 0) / 1e6:.2f}\n"
            f"Resolution x,{width}\nResolution y,{height}\nBytes per pixel,2\n\n"
            f"Intrinsic:,\nFx,{fx}\nFy,{fy}\nPPx,{cx}\nPPy,{cy}\nDistorsion,Brown Conrady\n"
        )


def save_video(frames: list[Frame], path: Path) -> None:
    """Save the colour as H.264 at 30 Hz."""
    with av.open(str(path), "w") as file:
        images = [np.asarray(frame.color) for frame in frames]
        stream = _add_track(file, "libx264", "yuv420p", images[0], {"preset": "veryfast"})
        for number, image in enumerate(images):
            _add_image(file, stream, image, "rgb24", number)
        file.mux(stream.encode())


def save_depth_video(frames: list[Frame], path: Path) -> None:
    """Save the depth as a lossless 16-bit video."""
    with av.open(str(path), "w") as file:
        stream = _add_track(file, "ffv1", "gray16le", _depth(frames[0]), {})
        for number, frame in enumerate(frames):
            _add_image(file, stream, _depth(frame), "gray16le", number)
        file.mux(stream.encode())


def save_azure_kinect(frames: list[Frame], path: Path, lossless: bool = False) -> None:
    """Save the frames as the Azure Kinect recorder does, with colour as JPEG unless `lossless`.

    Depth must be in millimetres, and colour aligned with it. Infrared is the colour's green.
    """
    (fx, _, cx), (_, fy, cy), _ = np.asarray(frames[0].K).tolist()
    height, width = _depth(frames[0]).shape

    def camera(location: str, sensor_height: float, top: float) -> dict[str, Any]:
        centre = [(cx + 0.5) / width, (cy + 0.5 + top) / sensor_height]
        return {
            "Location": f"CALIBRATION_CameraLocation{location}",
            "Intrinsics": {"ModelParameters": [*centre, fx / width, fy / sensor_height] + [0] * 10},
            "Rt": {"Rotation": np.eye(3).ravel().tolist(), "Translation": [0, 0, 0]},
        }

    cameras = [camera("D0", width, 0), camera("PV0", width * 0.75, (width * 0.75 - height) / 2)]
    calibration = json.dumps({"CalibrationInformation": {"Cameras": cameras}}).encode()
    gray = ("rawvideo", "gray16be")
    color = ("ffv1", "bgra") if lossless else ("mjpeg", "yuvj422p")
    with av.open(str(path), "w", container_options={"allow_raw_vfw": "1"}) as file:
        file.metadata["K4A_START_OFFSET_NS"] = str(frames[0].timestamp_ns or 0)
        tracks = {}
        for title, (codec, pixels) in {"COLOR": color, "DEPTH": gray, "IR": gray}.items():
            quality = {"qmin": "3", "qmax": "3"} if codec == "mjpeg" else {}
            tracks[title] = _add_track(file, codec, pixels, _depth(frames[0]), quality)
            tracks[title].metadata["title"] = title
            if codec == "rawvideo":
                tracks[title].codec_context.codec_tag = "b16g"
        file.add_attachment("calibration.json", "application/octet-stream", calibration)
        for number, frame in enumerate(frames):
            rgb = np.asarray(frame.color)
            _add_image(file, tracks["COLOR"], rgb, "rgb24", number)
            _add_image(file, tracks["DEPTH"], _depth(frame), "gray16be", number)
            _add_image(file, tracks["IR"], rgb[..., 1].astype(np.uint16), "gray16be", number)
        for track in tracks.values():
            file.mux(track.encode())


def _depth(frame: Frame) -> np.ndarray:
    return np.asarray(frame.depth, np.uint16)


def _add_track(
    file: Any, codec: str, pixels: str, like: np.ndarray, options: dict[str, str]
) -> Any:
    stream = file.add_stream(codec, 30, options)
    stream.codec_context.height, stream.codec_context.width = like.shape[:2]
    stream.codec_context.pix_fmt = pixels
    return stream


def _add_image(file: Any, stream: Any, image: np.ndarray, pixels: str, number: int) -> None:
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), pixels)
    frame.pts, frame.time_base = number, Fraction(1, 30)
    file.mux(stream.encode(frame))


class SampleFile(NamedTuple):
    """How to save one kind of file, and which images it keeps."""

    save: Callable[[list[Frame], Path], object]
    has_depth: bool = True
    has_color: bool = True


SAMPLE_FILES = {
    "compressed.npz": SampleFile(save_npz),
    "recording": SampleFile(save_recording),
    "depth-pngs": SampleFile(partial(save_depth_images, ".png")),
    "depth-tiffs": SampleFile(partial(save_depth_images, ".tif")),
    "depth-pgms": SampleFile(partial(save_depth_images, ".pgm")),
    "depth-npys": SampleFile(partial(save_depth_images, ".npy")),
    "stack.npy": SampleFile(save_npy, has_color=False),
    "stack.tif": SampleFile(save_tiff_stack, has_color=False),
    "depth.mkv": SampleFile(save_depth_video, has_color=False),
    "snapshots": SampleFile(save_snapshots, has_color=False),
    "azure-kinect.mkv": SampleFile(save_azure_kinect),
    "ros1.bag": SampleFile(save_ros_bag),
    "ros2.db3": SampleFile(save_ros_bag),
    "ros2.mcap": SampleFile(save_ros_bag),
    "ros2-compressed": SampleFile(partial(save_ros_bag, compressed=True)),
    "video.mp4": SampleFile(save_video, has_depth=False),
    "photos": SampleFile(save_photos, has_depth=False),
}
