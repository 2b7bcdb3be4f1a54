"""Opens whichever source a name or path stands for."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from depthmark.capture.calibration import read_calibration
from depthmark.capture.npz import read_npz
from depthmark.capture.realsense_file import read_realsense_file
from depthmark.capture.recording import is_recording, read_recording
from depthmark.capture.source import Fields, FileSource, Reader, Source
from depthmark.errors import DepthmarkError, blaming
from depthmark.geometry import pinhole

DEMO_CLIP = Path(__file__).parent / "demo.npz"


def open_source(
    source: str | Path,
    *,
    depth_scale: float | None = None,
    intrinsics: str | Path | Sequence[float] | None = None,
    profile: str | None = None,
) -> Source:
    """Frames from "realsense", "realsense:SERIAL", "demo", or a path.

    A path is an .npz, .bag or .db3 file, a recording's folder, or a folder of depth PNGs.
    `depth_scale` (metres per unit) and `intrinsics` (a JSON file, or fx, fy, cx, cy) replace a
    file's own. `profile` is a camera's depth mode, such as "848x480@30".
    """
    if isinstance(source, str) and is_realsense(source):
        from depthmark.capture.realsense_camera import RealSenseCamera

        return RealSenseCamera(source.partition(":")[2] or None, profile)
    path = DEMO_CLIP if source == "demo" else Path(source).expanduser()
    with blaming(path):
        read = _reader(path)
        if intrinsics is None and path.is_dir() and read is not read_recording:
            intrinsics = _intrinsics_file(path)
    if isinstance(intrinsics, str | Path):
        calibrate = lru_cache(1)(partial(read_calibration, Path(intrinsics)))
    elif intrinsics is not None and len(intrinsics) != 4:
        raise DepthmarkError("intrinsics should be a JSON file, or the four numbers fx, fy, cx, cy")

    def complete(fields: Fields) -> Fields:
        if isinstance(intrinsics, str | Path):
            fields |= calibrate(np.shape(fields["depth"]))
        elif intrinsics is not None:
            fields["K"] = pinhole(*intrinsics)
        if depth_scale is not None:
            fields["depth_scale"] = depth_scale
        if missing := [need for name, need in _NEEDS.items() if name not in fields]:
            raise DepthmarkError("it does not give " + ", nor ".join(missing))
        return fields

    return FileSource("demo" if source == "demo" else path.resolve().name, path, read, complete)


_NEEDS = {
    "K": "the intrinsics K (pass --intrinsics FILE.json or fx,fy,cx,cy)",
    "depth_scale": "depth_scale (pass --depth-scale in metres per unit, 0.001 for mm)",
}


def is_realsense(name: str) -> bool:
    return name.partition(":")[0] == "realsense"


def _reader(path: Path) -> Reader:
    # PNGs need OpenCV, which is slow to load, so their reader is imported late.
    size_bytes, suffix = path.stat().st_size, path.suffix.lower()
    if path.is_dir():
        if is_recording(path):
            return read_recording
        from depthmark.capture.png_folder import read_png_folder

        return read_png_folder
    if not size_bytes:
        raise DepthmarkError("it is empty")
    if suffix == ".npz":
        return read_npz
    if suffix in (".bag", ".db3"):
        return read_realsense_file
    raise DepthmarkError("expected an .npz, .bag or .db3 file, a recording or a folder of PNGs")


def _intrinsics_file(folder: Path) -> Path | None:
    """The one JSON file that says in its name what it is. Two could be either camera's."""
    found = [path for path in folder.glob("[!.]*.json") if "intrinsic" in path.name.lower()]
    return found[0] if len(found) == 1 else None
