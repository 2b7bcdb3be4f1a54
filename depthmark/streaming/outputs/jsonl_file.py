"""JSON Lines: a line for each frame."""

from typing import BinaryIO

import orjson

from depthmark.face import Result
from depthmark.streaming.wire import result_map

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE


class JsonLinesFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, result: Result) -> None:
        self._file.write(orjson.dumps(result_map(result), option=_OPTIONS))
        self._file.flush()

    def close(self) -> None:
        self._file.close()
