"""Opens whichever source a name or path stands for, and finds the sources in a tree of folders."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from depthmark.capture.base import Fields, FileSource, MakeFrame, Reader, Source
from depthmark.capture.calibration import read_calibration
from depthmark.capture.cameras import check_cameras, is_camera, open_camera
from depthmark.capture.mirror import unmirror
from depthmark.capture.readers.depth_folder import (
    depth_sequence_in,
    intrinsics_files,
    read_depth_folder,
)
from depthmark.capture.readers.depth_image import read_depth_file, read_header, read_npy
from depthmark.capture.readers.folder_layout import role_of
from depthmark.capture.readers.image_file import IMAGE_SUFFIXES
from depthmark.capture.readers.npz import read_npz
from depthmark.capture.readers.photos import PHOTO_SUFFIXES, photos_among, read_photos
from depthmark.capture.readers.realsense_snapshot import (
    read_snapshots,
    snapshot_of,
    snapshots_among,
)
from depthmark.capture.recording import MANIFEST, chunks, is_recording, read_recording
from depthmark.capture.ros.reader import BAG_SUFFIXES, bag_in, read_bag
from depthmark.defaults import DEMO_CLIP
from depthmark.errors import DepthmarkError, error_context
from depthmark.frame import IMAGE_FIELDS, Frame
from depthmark.geometry import pinhole
from depthmark.utils.folders import is_unreadable, visible_entries, walk_files

type Intrinsics = str | Path | Sequence[float] | None
# From a folder to the entries that make up one input. There are none if it is of another kind.
type Claim = Callable[[Path], list[Path]]


def _read_video(path: Path, as_depth: bool = False) -> Generator[Fields]:
    from depthmark.capture.readers.video import read_video  # Only a video needs FFmpeg loaded.

    return read_video(path, as_depth)


def _refuse(path: Path) -> Generator[Fields]:
    raise DepthmarkError(f"{path.suffix} files cannot be read: export depth images or a video")


def _recording_in(folder: Path) -> list[Path]:
    if not is_recording(folder):
        return []
    parts = [*folder.glob("camera-*"), *chunks(folder), folder / MANIFEST, folder / "source.txt"]
    return [part for part in parts if part.exists()]


_VIDEO_SUFFIXES = "3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv".split()
FILE_READERS: dict[str, Reader] = {
    ".npz": read_npz,
    ".npy": read_npy,
    ".raw": read_snapshots,
    **dict.fromkeys(BAG_SUFFIXES, read_bag),
    **{f".{suffix}": _read_video for suffix in _VIDEO_SUFFIXES},
    **dict.fromkeys(PHOTO_SUFFIXES, read_photos),
    # These hold depth too, so a batch reports them and does not pass them over.
    **dict.fromkeys((".exr", ".oni", ".r3d", ".rrf", ".svo", ".svo2", ".xef"), _refuse),
}
# The first reader that claims anything in a folder reads it.
FOLDER_READERS: tuple[tuple[Claim, Reader], ...] = (
    (_recording_in, read_recording),
    (bag_in, read_bag),
    (lambda folder: snapshots_among(visible_entries(folder)), read_snapshots),
    (depth_sequence_in, read_depth_folder),
    (lambda folder: photos_among(visible_entries(folder)), read_photos),
)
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
    topics: Sequence[str] = (),
) -> Source:
    """Open a camera, a file or a folder as a source of frames.

    Args:
        source: "realsense", "realsense:SERIAL", "webcam", "webcam:NUMBER", "demo", or the path of
            a recording, a bag, an .npz, a video, a depth image, a photo, or a folder of images.
        depth_scale: Metres per unit of depth. It replaces a file's own.
        intrinsics: A JSON file, or fx, fy, cx, cy. They replace a file's own.
        profile: A camera's mode, such as "848x480@30".
        mirrored: Whether to flip the frames of a file or a webcam back.
        topics: The image topics of a ROS bag to play. Without any, they are chosen by their types.

    Returns:
        The source. Iterating over a damaged file gives what can be read, and then a DepthmarkError.

    Raises:
        DepthmarkError: It cannot be opened, is ambiguous, or has depth without calibration.
    """
    if isinstance(source, str) and source != "demo" and is_camera(source):
        overrides = {"depth_scale": depth_scale, "intrinsics": intrinsics, "mirrored": mirrored}
        check_cameras([source], overrides | {"topics": topics or None})
        return open_camera(source, profile, frame_maker(depth_scale, intrinsics, mirrored))
    path = DEMO_CLIP if source == "demo" else Path(source).expanduser()
    with error_context(path):
        read = _reader(path, is_calibrated=depth_scale is not None or intrinsics is not None)
        if intrinsics is None and read is read_depth_folder:
            found = intrinsics_files(path)
            intrinsics = found[0] if len(found) == 1 else None  # Two could be either camera's.
        if read is read_bag:
            read = partial(read_bag, topics=topics, has_intrinsics=intrinsics is not None)
        elif topics:
            raise DepthmarkError("topics are given, but it is not a ROS bag")
    name = "demo" if source == "demo" else path.resolve().name
    return FileSource(name, path, read, frame_maker(depth_scale, intrinsics, mirrored))


def frame_maker(depth_scale: float | None, intrinsics: Intrinsics, mirrored: bool) -> MakeFrame:
    """Return a function that makes a frame of a reader's fields and `open_source`'s arguments."""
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


def sources_in(folder: Path) -> list[Path]:
    """Return every input in a tree of folders, including those that will fail to open.

    A recording, a depth sequence and a folder's photos are one input each.
    """
    found: list[Path] = []
    claimed: set[Path] = set()

    def visit(folder: Path, entries: list[Path]) -> list[Path]:
        try:
            parts = _claim(folder)[0]
        except DepthmarkError, OSError:  # Opening it will report this.
            parts = [folder, *(e for e in entries if e.suffix.lower() in (*IMAGE_SUFFIXES, ".npy"))]
        if parts and claimed.isdisjoint(entries):  # Or else it is the depth/ or rgb/ of its parent.
            found.append(folder)
            claimed.update(parts)
        return [entry for entry in entries if entry not in claimed]

    for path in walk_files(folder, visit):
        if is_unreadable(path) or _is_input(path):
            found.append(path)
    return found


def parts_of(source: Path) -> list[Path]:
    """Return the files and folders whose content decides a source's frames."""
    if source.is_dir():
        return _claim(source)[0]
    if raw := snapshot_of(source):
        return [part for part in sorted(source.parent.iterdir()) if snapshot_of(part) == raw]
    return [source]


def is_video(path: Path) -> bool:
    """Return whether a path is read as a video."""
    return FILE_READERS.get(path.suffix.lower()) is _read_video and path.is_file()


def _is_input(file: Path) -> bool:
    read = FILE_READERS.get(file.suffix.lower())
    if read is read_npy:
        with suppress(DepthmarkError, OSError):
            return read_header(file) is not None
    if read is read_snapshots or snapshot_of(file):
        return snapshot_of(file) == file
    return read is not None


def _claim(folder: Path) -> tuple[list[Path], Reader | None]:
    claims = ((claim(folder), read) for claim, read in FOLDER_READERS)
    return next(((parts, read) for parts, read in claims if parts), ([], None))


def _reader(path: Path, is_calibrated: bool) -> Reader:
    """Return the reader of a path. Calibration from the user says that 16-bit grey is depth."""
    if path.is_dir():
        if read := _claim(path)[1]:
            return read
        raise DepthmarkError(
            "it is no recording, and holds neither depth images nor photos: "
            "for the files below it, use track with --out-dir"
        )
    if not path.stat().st_size:
        raise DepthmarkError("it is empty")
    if snapshot_of(path):
        return read_snapshots
    if (read := FILE_READERS.get(path.suffix.lower())) is None:
        raise DepthmarkError("expected an .npz, .npy or bag file, a video, an image or a folder")
    if read is _read_video:
        return partial(_read_video, as_depth=is_calibrated)
    if path.suffix.lower() in IMAGE_SUFFIXES and (header := read_header(path)) and header.is_deep:
        return _deep_image_reader(path, is_calibrated)
    return read


def _deep_image_reader(path: Path, is_calibrated: bool) -> Reader:
    role = role_of(path.stem, is_deep=True)
    if role == "unnamed" and (folder := path.absolute().parent.name.lower()) in ("depth", "ir"):
        role = role_of(folder, is_deep=True)
    if role == "infrared":
        return read_photos
    if role == "depth" or is_calibrated:
        return read_depth_file
    raise DepthmarkError(
        "a 16-bit grey image may be depth or a photo: if it is depth, pass --depth-scale and "
        f"--intrinsics, and if it is a photo, rename it to {path.stem}_ir{path.suffix}"
    )
