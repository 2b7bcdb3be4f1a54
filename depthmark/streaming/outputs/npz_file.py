"""Writes an .npz with an array for each column, which `np.load` opens even while it grows.

Each array is stored with room to spare. New rows are written into that room, and then the count in
the array's header is raised. When the room is used up, and at the end, a copy replaces the file.
"""

import io
import threading
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import numpy as np

from depthmark.face import Result
from depthmark.streaming.fields import FIELDS
from depthmark.streaming.outputs.table import Table
from depthmark.utils.files import check_rewritable, move_into_place, replacing, unfinished_path

_FIRST_ROWS = 256
_PIECE_BYTES = 2**20
# A reader that nears a member's end checks its CRC, which is out of date until the last copy.
_UNREAD_BYTES = 2**14
_SAVE_AFTER_S = 0.25


def _header(column: np.dtype, rows: int) -> bytes:
    """Return an array's header. NumPy pads it to the same length for any number of rows."""
    fields = {"descr": column.base.str, "fortran_order": False, "shape": (rows, *column.shape)}
    np.lib.format.write_array_header_1_0(text := io.BytesIO(), fields)
    return text.getvalue()


class NpzFile:
    """Collects rows, and saves them a quarter of a second after the first of them arrives.

    Args:
        path: The file. An earlier one is kept if this one cannot be started.
        names: The names of the points.

    Raises:
        OSError: The file cannot be started.
        DepthmarkError: The path is a pipe or a device.
    """

    def __init__(self, path: Path, names: tuple[str, ...]) -> None:
        check_rewritable(path)
        self.saved = 0
        self._path, self._table = path.resolve(), Table(names)
        # This is the newest copy, which is hidden until it can be renamed.
        self._current = self._path
        self._labels = {"point_names": names}
        self._labels |= {f.keys_array: f.items for f in FIELDS if f.keys_array and f.items}
        self._columns = {name: self._table.row[name] for name in self._table.row.names or ()}
        # Each column's rows start at this offset in the file.
        self._starts = dict.fromkeys(self._columns, 0)
        self._saved_rows = self._room = 0
        self._waiting: list[np.ndarray] = []
        self._lock = threading.Lock()
        self._failure: OSError | None = None
        self._copy(_FIRST_ROWS)

    def write(self, result: Result) -> None:
        """Take a result, or raise the `OSError` with which saving earlier ones failed."""
        if self._failure:
            raise self._failure
        with self._lock:
            self._waiting.append(self._table.rows(result))
            if len(self._waiting) == 1:  # A timer saves it, since no other result may follow.
                threading.Timer(_SAVE_AFTER_S, self._save).start()

    def _save(self) -> None:
        with self._lock:
            try:
                self._append()
            except OSError as error:
                self._failure = error

    def close(self) -> None:
        """Save the last rows and give the file its final size and checksums, or raise `OSError`."""
        with self._lock:
            try:
                self._append()
                self._copy(self._saved_rows, spare_bytes=0)
            finally:
                self._waiting = []
                if self._current != self._path:
                    move_into_place(self._current, self._path)

    def _append(self) -> None:
        self._fill_room()
        if self._waiting:
            self._copy(2 * (self._saved_rows + sum(map(len, self._waiting))))
            self._fill_room()
        self._try_to_rename()

    def _fill_room(self) -> None:
        """Save as many whole results as fit. That needs no more of the disk, which may be full."""
        ends = np.cumsum([len(rows) for rows in self._waiting])
        if not (fitting := int(np.sum(ends <= self._room - self._saved_rows))):
            return
        rows = np.concatenate(self._waiting[:fitting])
        count = self._saved_rows + len(rows)
        with self._current.open("r+b") as file:
            for name, column in self._columns.items():
                file.seek(self._starts[name] + self._saved_rows * column.itemsize)
                file.write(rows[name].tobytes())
            headers = {name: _header(column, count) for name, column in self._columns.items()}
            for name, header in headers.items():
                file.seek(self._starts[name] - len(header))
                file.write(header)
        self._saved_rows, self._waiting = count, self._waiting[fitting:]
        self.saved += fitting

    def _copy(self, room: int, spare_bytes: int = _UNREAD_BYTES) -> None:
        """Copy the saved rows into a new file that has room for `room` rows."""
        hidden, starts = unfinished_path(self._path), {}
        with (
            replacing(hidden) as new,
            self._current.open("rb") if self._saved_rows else io.BytesIO() as old,
            ZipFile(new, "w") as zipped,
        ):
            for name, labels in self._labels.items():
                with zipped.open(ZipInfo(f"{name}.npy"), "w") as member:
                    np.save(member, np.array(labels))
            for name, column in self._columns.items():
                with zipped.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    member.write(_header(column, self._saved_rows))
                    starts[name] = new.tell()
                    old.seek(self._starts[name])
                    for size in _pieces(self._saved_rows * column.itemsize):
                        member.write(old.read(size))
                    for size in _pieces((room - self._saved_rows) * column.itemsize + spare_bytes):
                        member.write(bytes(size))
        self._current, self._starts, self._room = hidden, starts, room
        self._try_to_rename()

    def _try_to_rename(self) -> None:
        """Put the newest copy in place. On Windows, that waits until readers close the old one."""
        if self._current != self._path:
            with suppress(PermissionError):
                self._current = self._current.replace(self._path)


def _pieces(size_bytes: int) -> list[int]:
    return [min(size_bytes - done, _PIECE_BYTES) for done in range(0, size_bytes, _PIECE_BYTES)]
