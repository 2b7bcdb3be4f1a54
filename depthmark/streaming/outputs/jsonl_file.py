"""Writes JSON Lines, with one line for each frame."""

from typing import BinaryIO

import orjson

from depthmark.face import Result
from depthmark.streaming.wire import result_map
from depthmark.utils.files import append_whole

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE


class JsonLinesFile:
    """Writes each result with the keys that it has on the wire. NaN becomes null.

    Args:
        file: An unbuffered file, which this object closes.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.saved = file, 0

    def write(self, result: Result) -> None:
        """Append a result's line whole, or raise `OSError`."""
        append_whole(self._file, orjson.dumps(result_map(result), option=_OPTIONS))
        self.saved += 1

    def close(self) -> None:
        """Close the file."""
        self._file.close()
