"""An .npz with an array for each column, which `np.load` opens at any moment of its writing.

Each array is stored with room to spare. Rows are written into that room, and then the count in
the array's header. When the room is used up, and at the end, a new file replaces the old.
"""

import io
import threading
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import numpy as np

from depthmark.face import Result
from depthmark.names import BLENDSHAPES, DISTANCES
from depthmark.streaming.outputs.table import Table

_FIRST_ROWS = 256
_PIECE_BYTES = 2**20
# A reader that nears a member's end checks its CRC, which is out of date until the last copy.
_UNREAD_BYTES = 2**14
_SAVE_AFTER_S = 0.25


def _header(column: np.dtype, rows: int) -> bytes:
    """NumPy pads it so that its length is the same for any number of rows."""
    fields = {"descr": column.base.str, "fortran_order": False, "shape": (rows, *column.shape)}
    np.lib.format.write_array_header_1_0(text := io.BytesIO(), fields)
    return text.getvalue()


class NpzFile:
    def __init__(self, path: Path, names: tuple[str, ...]) -> None:
        self._path, self._table = path, Table(names)
        self._labels = {
            "point_names": names,
            "distance_names": tuple(DISTANCES),
            "blendshape_names": BLENDSHAPES,
        }
        self._columns = {name: self._table.row[name] for name in self._table.row.names or ()}
        self._starts = dict.fromkeys(self._columns, 0)  # of each column's rows in the file
        self._saved = self._room = 0
        self._waiting: list[np.ndarray] = []
        self._lock = threading.Lock()
        self._failure: OSError | None = None
        path.touch()
        self._copy(_FIRST_ROWS)

    def write(self, result: Result) -> None:
        if self._failure:
            raise self._failure
        with self._lock:
            self._waiting.append(self._table.rows(result))
            if len(self._waiting) == 1:  # on a timer, since no other result may follow
                threading.Timer(_SAVE_AFTER_S, self._save).start()

    def _save(self) -> None:
        with self._lock:
            try:
                self._append()
            except OSError as error:
                self._failure = error

    def close(self) -> None:
        with self._lock:
            self._append()
            self._copy(self._saved, spare_bytes=0)

    def _append(self) -> None:
        if not self._waiting:
            return
        rows = np.concatenate(self._waiting)
        if (count := self._saved + len(rows)) > self._room:
            self._copy(2 * count)
        with self._path.open("r+b") as file:
            for name, column in self._columns.items():
                file.seek(self._starts[name] + self._saved * column.itemsize)
                file.write(rows[name].tobytes())
            headers = {name: _header(column, count) for name, column in self._columns.items()}
            for name, header in headers.items():
                file.seek(self._starts[name] - len(header))
                file.write(header)
        self._saved, self._waiting = count, []

    def _copy(self, room: int, spare_bytes: int = _UNREAD_BYTES) -> None:
        unfinished, starts = self._path.with_name(f".{self._path.name}.part"), {}
        with (
            self._path.open("rb") as old,
            unfinished.open("wb") as new,
            ZipFile(new, "w") as zipped,
        ):
            for name, labels in self._labels.items():
                with zipped.open(ZipInfo(f"{name}.npy"), "w") as member:
                    np.save(member, np.array(labels))
            for name, column in self._columns.items():
                with zipped.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    member.write(_header(column, self._saved))
                    starts[name] = new.tell()
                    old.seek(self._starts[name])
                    for size in _pieces(self._saved * column.itemsize):
                        member.write(old.read(size))
                    for size in _pieces((room - self._saved) * column.itemsize + spare_bytes):
                        member.write(bytes(size))
        unfinished.replace(self._path)
        self._starts, self._room = starts, room


def _pieces(size_bytes: int) -> list[int]:
    return [min(size_bytes - done, _PIECE_BYTES) for done in range(0, size_bytes, _PIECE_BYTES)]
