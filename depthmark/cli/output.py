"""Where a command's data goes: standard output, or a file that is not replaced by accident."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import orjson

from depthmark.errors import DepthmarkError
from depthmark.face import Result
from depthmark.streaming.wire import result_map

_JSON_LINE = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE


def check_free(path: Path | None, overwrite: bool) -> None:
    if path is not None and path.is_file() and not overwrite:
        raise DepthmarkError(f"{path} exists: pass --overwrite to replace it")


@contextmanager
def opened(path: Path | None, overwrite: bool) -> Iterator[BinaryIO]:
    if path is None:
        yield sys.stdout.buffer
        return
    check_free(path, overwrite)
    try:
        with path.open("wb") as file:
            yield file
    except OSError as error:
        raise DepthmarkError(f"{path}: {error.strerror}") from error


def json_line(result: Result) -> bytes:
    return orjson.dumps(result_map(result), option=_JSON_LINE)


def write_json_lines(results: Iterable[Result], path: Path | None, overwrite: bool) -> None:
    """The file is touched only once there is a result, so bad input costs no earlier output."""
    check_free(path, overwrite)
    results = iter(results)
    if (result := next(results, None)) is None:
        return
    with opened(path, overwrite) as file:
        while result is not None:
            file.write(json_line(result))
            file.flush()
            result = next(results, None)


def write_all(contents: dict[Path, bytes], overwrite: bool) -> None:
    """None is written if any would replace a different file."""
    for path, content in contents.items():
        if path.is_file() and path.read_bytes() != content:
            check_free(path, overwrite)
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def print_figures(figures: dict[str, Any]) -> None:
    print(figures_json(figures).decode(), end="")


def figures_json(figures: dict[str, Any]) -> bytes:
    def rounded(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: rounded(item) for name, item in value.items()}
        return round(float(value), 3) if isinstance(value, float | np.floating) else value

    return orjson.dumps(rounded(figures), option=_JSON_LINE | orjson.OPT_INDENT_2)
