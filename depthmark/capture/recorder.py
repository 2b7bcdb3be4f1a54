"""Writes frames to a recording, on a thread of its own."""

import logging
import os
import threading
import time
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Protocol
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from depthmark.capture.base import POLL_S
from depthmark.capture.readers.npz import RECORDING_FORMAT
from depthmark.capture.recording import camera_folder, chunks
from depthmark.frame import FIELD_NDIM, Frame
from depthmark.utils.files import create_file

log = logging.getLogger(__name__)

_CHUNK_S = 0.25
_MAX_UNSAVED_S = 0.9  # A kill then loses under a second.
_MAX_WAITING_BYTES = 2**27  # A file can give frames far faster than any camera.
_WARN_EVERY_S = 5.0


def _layout(frame: Frame) -> tuple[object, ...]:
    """Return the frame's source, shapes and types. Frames that agree in them can share a chunk."""
    values = (getattr(frame, name) for name in FIELD_NDIM)
    shapes = (None if v is None else (np.shape(v), np.asarray(v).dtype) for v in values)
    return frame.source, *shapes


class RecorderCounters(Protocol):
    """The numbers of frames that the recorder has written, and that it had to leave out."""

    saved: int
    unrecorded: int


class Recorder:
    """Adds frames to a folder that `new_recording` has claimed, and counts them in `counters`."""

    def __init__(self, folder: Path, counters: RecorderCounters) -> None:
        self._folder, self._counters = folder, counters
        self._next_chunk: dict[str, tuple[Path, int]] = {}
        self._waiting: list[Frame] = []
        self._waiting_bytes = 0
        self._waiting_since_s = 0.0
        self._writing_since_s: float | None = None
        self._warned_at_s = -_WARN_EVERY_S
        self._closing = False
        self._changed = threading.Condition()
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)
        self._writer.start()

    def wait_for_room(self) -> bool:
        """Wait up to `POLL_S` for room for another frame, and return whether there is any."""
        with self._changed:
            return self._changed.wait_for(lambda: self._has_room(_MAX_UNSAVED_S / 2), POLL_S)

    def add(self, frame: Frame) -> None:
        """Queue a frame without waiting. If the disk is behind, the frame is counted as lost."""
        with self._changed:
            if not self._has_room(_MAX_UNSAVED_S):
                self._lose(1, "the disk cannot keep up")
                return
            if not self._waiting:
                self._waiting_since_s = time.monotonic()
            self._waiting.append(frame)
            images = (frame.depth, frame.color, frame.infrared)
            self._waiting_bytes += sum(image.nbytes for image in images if image is not None)
            if len(self._waiting) == 1 or self._waiting_bytes >= _MAX_WAITING_BYTES:
                self._changed.notify_all()

    def close(self) -> None:
        """Write the frames that are still queued, and wait until they are on the disk."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._writer.join()

    def _has_room(self, unsaved_s: float) -> bool:
        oldest_s = self._writing_since_s
        in_time = oldest_s is None or time.monotonic() - oldest_s < unsaved_s
        return in_time and self._waiting_bytes < _MAX_WAITING_BYTES

    def _lose(self, frames: int, cause: str) -> None:
        with self._changed:
            self._counters.unrecorded += frames
        if time.monotonic() - self._warned_at_s >= _WARN_EVERY_S:
            self._warned_at_s = time.monotonic()
            log.warning(
                "%s: %s; %d frames lost so far", self._folder, cause, self._counters.unrecorded
            )

    def _write_until_closed(self) -> None:
        while frames := self._next_frames():
            # The sort is stable, and keeps several cameras from cutting each other's chunks.
            for _, alike in groupby(sorted(frames, key=lambda frame: frame.source), _layout):
                chunk = list(alike)
                try:
                    self._write(chunk)
                    self._counters.saved += len(chunk)
                except OSError as error:
                    self._lose(len(chunk), error.strerror or str(error))

    def _next_frames(self) -> list[Frame]:
        with self._changed:
            self._writing_since_s = None
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._waiting or self._closing)
            self._changed.wait_for(
                lambda: self._closing or self._waiting_bytes >= _MAX_WAITING_BYTES,
                self._waiting_since_s + _CHUNK_S - time.monotonic(),
            )
            frames, self._waiting, self._waiting_bytes = self._waiting, [], 0
            self._writing_since_s = self._waiting_since_s
            self._changed.notify_all()
            return frames

    def _write(self, frames: list[Frame]) -> None:
        source = frames[0].source
        if source not in self._next_chunk:  # A restarted capture goes on after the last chunk.
            folder = camera_folder(self._folder, source)
            self._next_chunk[source] = (
                folder,
                max((int(c.stem) + 1 for c in chunks(folder)), default=0),
            )
        folder, number = self._next_chunk[source]
        unfinished = folder / f"{number:06}.part"
        try:
            with create_file(unfinished) as file:
                with ZipFile(file, "w") as archive:
                    _write_arrays(archive, frames)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(unfinished.with_suffix(".npz"))
        finally:
            with suppress(OSError):
                unfinished.unlink()
        self._next_chunk[source] = folder, number + 1


def _write_arrays(archive: ZipFile, frames: list[Frame]) -> None:
    """Write what `np.savez` would, without first copying the frames into one array."""
    with archive.open("depthmark_format.npy", "w") as member:
        np.save(member, RECORDING_FORMAT)
    for name in FIELD_NDIM:
        if (first := getattr(frames[0], name)) is None:
            continue
        shape, dtype = (len(frames), *np.shape(first)), np.asarray(first).dtype
        with archive.open(f"{name}.npy", "w") as member:
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            npy.write_array_header_1_0(member, header)
            for frame in frames:
                member.write(np.ascontiguousarray(getattr(frame, name), dtype).data.cast("B"))
