"""Holds the table of file formats, and opens a file of results by its suffix."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import orjson

from depthmark.streaming.outputs.base import FileOutput, RunMetadata
from depthmark.streaming.outputs.csv_file import CsvFile
from depthmark.streaming.outputs.glb_file import GlbFile
from depthmark.streaming.outputs.jsonl_file import JsonLinesFile
from depthmark.streaming.outputs.npz_file import NpzFile
from depthmark.utils.files import create_file, replacing

FORMAT = 1  # This is the version of the files' layout. A new column or array does not change it.
ABOUT_SUFFIX = ".about.json"


def _open_csv(path: Path, about: RunMetadata) -> FileOutput:
    file = create_file(path, buffering=0)
    try:
        return CsvFile(file, about.names)
    except OSError:
        file.close()
        if _is_stored(path):
            with suppress(OSError):
                path.unlink()  # Nothing was written to it.
        raise


FORMATS: dict[str, Callable[[Path, RunMetadata], FileOutput]] = {
    ".jsonl": lambda path, about: JsonLinesFile(create_file(path, buffering=0)),
    ".csv": _open_csv,
    ".npz": lambda path, about: NpzFile(path, about.names),
    ".glb": lambda path, about: GlbFile(path),
}


def open_file(path: Path, about: RunMetadata) -> FileOutput:
    """Start a private file of results, and write beside it where they come from.

    Args:
        path: The file or pipe. A suffix that is not in `FORMATS` means JSON Lines.
        about: The run's metadata.

    Raises:
        OSError: The file cannot be started. No empty file is left behind.
        DepthmarkError: The format cannot be written to a pipe.
    """
    open_format = FORMATS.get(path.suffix.lower(), FORMATS[".jsonl"])
    if not _is_stored(path):
        return open_format(path, about)
    described = orjson.dumps({"version": FORMAT, **about._asdict()}, option=orjson.OPT_INDENT_2)
    with replacing(Path(f"{path}{ABOUT_SUFFIX}")) as file:
        file.write(described)
        file.flush()  # A full disk shows now, before an earlier output is emptied.
        return open_format(path, about)


def _is_stored(path: Path) -> bool:
    """Return whether the path is or will be an ordinary file, and not a pipe or a stream's name."""
    is_stream = path.absolute().parent in (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
    return not is_stream and (path.is_file() or not path.exists())
