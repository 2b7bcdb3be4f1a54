"""Figures and reports: printed, or in files that are not replaced by accident."""

from pathlib import Path
from typing import Any

import numpy as np
import orjson

from depthmark.errors import DepthmarkError

_READABLE = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE | orjson.OPT_INDENT_2


def check_free(path: Path | None, overwrite: bool) -> None:
    if path is not None and path.is_file() and not overwrite:
        raise DepthmarkError(f"{path} exists: pass --overwrite to replace it")


def write_all(contents: dict[Path, bytes], overwrite: bool) -> None:
    """None is written if any would replace a different file."""
    for path, content in contents.items():
        if path.is_file() and path.read_bytes() != content:
            check_free(path, overwrite)
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def events_path(results: Path) -> Path:
    """Return the file that holds the events of a file of results: take.events.csv for take.npz."""
    return results.with_suffix(".events.csv")


def print_figures(figures: dict[str, Any]) -> None:
    print(figures_json(figures).decode(), end="")


def figures_json(figures: dict[str, Any]) -> bytes:
    def rounded(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: rounded(item) for name, item in value.items()}
        return round(float(value), 3) if isinstance(value, float | np.floating) else value

    return orjson.dumps(rounded(figures), option=_READABLE)
