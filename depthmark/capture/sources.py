"""Opens whichever source a name or path stands for."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from depthmark.capture.base import Fields, FileSource, MakeFrame, Reader, Source
from depthmark.capture.calibration import read_calibration
from depthmark.capture.mirror import unmirror
from depthmark.capture.readers.image_file import IMAGE_SUFFIXES
from depthmark.capture.readers.npz import read_npz
from depthmark.capture.readers.photos import UNREADABLE_SUFFIXES, read_photos
from depthmark.capture.readers.png_folder import holds_depth, read_png_folder, visible_entries
from depthmark.capture.readers.video import read_video
from depthmark.capture.realsense.file import read_realsense_file
from depthmark.capture.recording import is_recording, read_recording
from depthmark.capture.webcam import Webcam
from depthmark.defaults import DEMO_CLIP
from depthmark.errors import DepthmarkError, error_context
from depthmark.frame import IMAGE_FIELDS, Frame
from depthmark.geometry import pinhole

Intrinsics = str | Path | Sequence[float] | None

_VIDEO_SUFFIXES = ".mp4 .m4v .mov .mkv .webm .avi .wmv .mpg .mpeg .mts .ts .3gp .flv .ogv".split()
_READERS: dict[str, Reader] = {
    ".npz": read_npz,
    **dict.fromkeys((".bag", ".db3"), read_realsense_file),
    **dict.fromkeys(_VIDEO_SUFFIXES, read_video),
    **dict.fromkeys(IMAGE_SUFFIXES + UNREADABLE_SUFFIXES, read_photos),
}
_DEPTH_NEEDS = {
    "K": "the intrinsics K (pass --intrinsics FILE.json or fx,fy,cx,cy)",
    "depth_scale": "depth_scale (pass --depth-scale in metres per unit, 0.001 for mm)",
}


def open_source(
    source: str | Path,
    *,
    depth_scale: float | None = None,
    intrinsics: Intrinsics = None,
    profile: str | None = None,
    mirrored: bool = False,
) -> Source:
    """Frames from "realsense", "realsense:SERIAL", "webcam", "webcam:NUMBER", "demo", or a path.

    A path is an .npz, .bag or .db3 file, a video, a photo, a recording's folder, or a folder of
    depth PNGs or of photos. `depth_scale` (metres per unit) and `intrinsics` (a JSON file, or fx,
    fy, cx, cy) replace a file's own. `profile` is a camera's mode, such as "848x480@30".
    `mirrored` flips the frames of a file or a webcam back.
    """
    if isinstance(source, str) and is_camera("realsense", source):
        from depthmark.capture.realsense.camera import RealSenseCamera

        if mirrored:
            raise DepthmarkError("mirrored is for files and webcams: a RealSense never mirrors")
        return RealSenseCamera(source.partition(":")[2] or None, profile)
    if isinstance(source, str) and is_camera("webcam", source):
        return Webcam(source, profile, frame_maker(depth_scale, intrinsics, mirrored))
    path = DEMO_CLIP if source == "demo" else Path(source).expanduser()
    with error_context(path):
        read = _reader(path)
        if intrinsics is None and read is read_png_folder:
            intrinsics = _intrinsics_file(path)
    name = "demo" if source == "demo" else path.resolve().name
    return FileSource(name, path, read, frame_maker(depth_scale, intrinsics, mirrored))


def is_camera(kind: str, name: str) -> bool:
    return name.partition(":")[0] == kind


def frame_maker(depth_scale: float | None, intrinsics: Intrinsics, mirrored: bool) -> MakeFrame:
    """Completes what a reader gives with what the user says."""
    calibrate: Callable[[tuple[int, ...]], Fields] | None = None
    if isinstance(intrinsics, str | Path):
        calibrate = lru_cache(1)(partial(read_calibration, Path(intrinsics)))
    elif intrinsics is not None and len(intrinsics) != 4:
        raise DepthmarkError("intrinsics should be a JSON file, or the four numbers fx, fy, cx, cy")

    def make_frame(fields: Fields) -> Frame:
        if calibrate:
            fields |= calibrate(np.shape(next(fields[n] for n in IMAGE_FIELDS if n in fields)))
        elif intrinsics is not None:
            fields["K"] = pinhole(*intrinsics)  # type: ignore[misc]
        if depth_scale is not None:
            if "depth" not in fields:
                raise DepthmarkError("depth_scale is given, but it holds no 16-bit depth")
            fields["depth_scale"] = depth_scale
        missing = [need for name, need in _DEPTH_NEEDS.items() if name not in fields]
        if missing and "depth" in fields:
            raise DepthmarkError("it does not give " + ", nor ".join(missing))
        return unmirror(Frame(**fields)) if mirrored else Frame(**fields)

    return make_frame


def sources_in(folder: Path) -> Iterator[Path]:
    """All in a tree that `open_source` takes. A folder's photos are one source."""
    if is_recording(folder) or holds_depth(folder):
        yield folder
        return
    entries = visible_entries(folder)
    readers = [None if entry.is_dir() else _READERS.get(entry.suffix.lower()) for entry in entries]
    if read_photos in readers:
        yield folder
    for entry, read in zip(entries, readers, strict=True):
        if entry.is_dir() and not entry.is_symlink():
            yield from sources_in(entry)
        elif read not in (None, read_photos):
            yield entry


def _reader(path: Path) -> Reader:
    if path.is_dir():
        if is_recording(path):
            return read_recording
        return read_png_folder if holds_depth(path) else read_photos
    if not path.stat().st_size:
        raise DepthmarkError("it is empty")
    if path.suffix.lower() not in _READERS:
        raise DepthmarkError("expected an .npz, .bag or .db3 file, a video, a photo or a folder")
    return _READERS[path.suffix.lower()]


def _intrinsics_file(folder: Path) -> Path | None:
    """The one JSON file that says in its name what it is. Two could be either camera's."""
    found = [path for path in folder.glob("[!.]*.json") if "intrinsic" in path.name.lower()]
    return found[0] if len(found) == 1 else None
