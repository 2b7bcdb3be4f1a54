"""The recording's layout on disk, and its reader.

recording.json                the format's version
<camera>/000000.npz, ...      a fraction of a second each
"""

import heapq
import json
import os
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

from depthmark.capture.base import Fields
from depthmark.capture.calibration import read_json
from depthmark.capture.readers.npz import RECORDING_FORMAT, check_format, read_npz
from depthmark.errors import DepthmarkError, error_context

MANIFEST = "recording.json"
_SOURCE_FILE = "source.txt"


def open_private(path: Path | str, flags: int) -> int:
    """An `opener` for files that only their owner can read."""
    return os.open(path, flags, 0o600)


@contextmanager
def new_recording(folder: Path) -> Iterator[None]:
    """Claim an empty folder. The claim is lifted if nothing gets recorded."""
    with error_context(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise DepthmarkError(
                "it is not empty, and a recording never overwrites: name a new one"
            )
        folder.chmod(0o700)
        with open(folder / MANIFEST, "x", encoding="utf-8", opener=open_private) as file:
            json.dump({"depthmark_format": RECORDING_FORMAT}, file)
    try:
        yield
    finally:
        if list(folder.glob("*")) == [folder / MANIFEST]:
            (folder / MANIFEST).unlink()


def camera_folder(recording: Path, source: str) -> Path:
    """The source's own folder, made if need be."""
    folder = recording / ("camera-" + re.sub(r"[^A-Za-z0-9]+", "-", source)[:80])
    folder.mkdir(0o700, exist_ok=True)
    if not chunks(folder):
        with open(folder / _SOURCE_FILE, "w", encoding="utf-8", opener=open_private) as file:
            file.write(source)
    return folder


def chunks(folder: Path) -> list[Path]:
    numbered = (path for path in folder.glob("*.npz") if path.stem.isdecimal())
    return sorted(numbered, key=lambda path: int(path.stem))


def is_recording(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or (folder / _SOURCE_FILE).exists()


def read_recording(folder: Path) -> Generator[Fields, None, None]:
    """All its cameras in order of time, or one if `folder` is that camera's own."""
    if not (folder / MANIFEST).exists():
        yield from _read_camera(folder)
        return
    with error_context(
        MANIFEST, ValueError, KeyError, TypeError, RecursionError, description="it is damaged"
    ):
        version = read_json(folder / MANIFEST)["depthmark_format"]
    check_format(version)
    cameras = [_read_camera(camera) for camera in sorted(folder.glob("camera-*")) if chunks(camera)]
    yield from heapq.merge(*cameras, key=lambda fields: fields.get("timestamp_ns", 0))


def _read_camera(folder: Path) -> Iterator[Fields]:
    source = (folder / _SOURCE_FILE).read_text(encoding="utf-8", errors="replace")
    for chunk in chunks(folder):
        with error_context(f"{folder.name}/{chunk.name}"):
            for fields in read_npz(chunk):
                yield fields | {"source": source}
