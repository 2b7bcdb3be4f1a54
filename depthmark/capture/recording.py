"""The recording's layout on disk, and its reader.

recording.json                  the format's version
camera-NAME/source.txt          the source's name
camera-NAME/000000.npz, ...     chunks of about a quarter of a second each
"""

import hashlib
import heapq
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import orjson

from depthmark.capture.base import Fields
from depthmark.capture.calibration import read_json
from depthmark.capture.readers.npz import RECORDING_FORMAT, check_format, read_npz
from depthmark.errors import DepthmarkError, error_context
from depthmark.utils.files import create_file

MANIFEST = "recording.json"
_SOURCE_FILE = "source.txt"


@contextmanager
def new_recording(folder: Path) -> Iterator[None]:
    """Claim a new or empty folder for a recording, and give it up again if nothing is recorded.

    Raises:
        DepthmarkError: The folder holds something already, or cannot be written.
    """
    with error_context(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise DepthmarkError(
                "it is not empty, and a recording never overwrites: name a new one"
            )
        folder.chmod(0o700)
        (folder / MANIFEST).touch(
            0o600, exist_ok=False
        )  # Of two commands, only one gets past this.
    try:
        with error_context(folder):
            (folder / MANIFEST).write_bytes(orjson.dumps({"depthmark_format": RECORDING_FORMAT}))
        yield
    finally:
        if list(folder.glob("*")) == [folder / MANIFEST]:
            (folder / MANIFEST).unlink()


def camera_folder(recording: Path, source: str) -> Path:
    """Return the folder for one source's chunks, and make it if need be."""
    name, text = "camera-" + re.sub(r"[^A-Za-z0-9]+", "-", source)[:80], source.encode()
    folder, name_file = recording / name, recording / name / _SOURCE_FILE
    if name_file.exists() and name_file.read_bytes() != text:  # Two names differ only in symbols.
        folder = recording / f"{name}-{hashlib.sha256(text).hexdigest()[:12]}"
    folder.mkdir(0o700, exist_ok=True)
    if not chunks(folder):
        with create_file(folder / _SOURCE_FILE) as file:
            file.write(text)
    return folder


def chunks(folder: Path) -> list[Path]:
    """Return the finished chunks in a source's folder, in order."""
    # Unlike `glob`, `iterdir` fails on a folder that this user may not read.
    numbered = (p for p in folder.iterdir() if p.suffix == ".npz" and p.stem.isdecimal())
    return sorted(numbered, key=lambda path: int(path.stem))


def is_recording(folder: Path) -> bool:
    """Return whether `folder` is a recording, or the folder of one of its sources."""
    return (folder / MANIFEST).exists() or (folder / _SOURCE_FILE).exists()


def read_recording(folder: Path) -> Generator[Fields]:
    """Yield the frames of all its sources in order of time, or those of one source's folder.

    Raises:
        DepthmarkError: Its format is too new, or chunks are missing or damaged. The frames of all
            other chunks are yielded first.
    """
    cameras = [folder]
    if (folder / MANIFEST).exists():
        faults = (ValueError, KeyError, TypeError, RecursionError)
        with error_context(MANIFEST, *faults, description="it is damaged"):
            version = read_json(folder / MANIFEST)["depthmark_format"]
        check_format(version)
        cameras = [
            camera
            for camera in sorted(folder.glob("camera-*"))
            if camera.is_dir() and chunks(camera)
        ]
    losses: list[tuple[int, str]] = []
    streams = [_read_camera(camera, losses) for camera in cameras]
    yield from heapq.merge(*streams, key=lambda fields: fields.get("timestamp_ns", 0))
    if losses:
        count = sum(count for count, _ in losses)
        raise DepthmarkError(
            f"{count} of its chunks, each of about a quarter of a second, could not be read: "
            f"{losses[0][1]}"
        )


def _read_camera(folder: Path, losses: list[tuple[int, str]]) -> Iterator[Fields]:
    """Yield one source's frames, and add each number of lost chunks and its cause to `losses`."""
    source = (folder / _SOURCE_FILE).read_text(encoding="utf-8", errors="replace")
    expected = None  # Chunks that were removed from the start only shorten the take.
    for chunk in chunks(folder):
        if expected is not None and int(chunk.stem) > expected:
            losses.append(
                (int(chunk.stem) - expected, f"{folder.name}/{expected:06}.npz is missing")
            )
        expected = int(chunk.stem) + 1
        try:
            with error_context(f"{folder.name}/{chunk.name}"):
                for fields in read_npz(chunk):
                    yield fields | {"source": source}
        except DepthmarkError as error:
            losses.append((1, str(error)))
