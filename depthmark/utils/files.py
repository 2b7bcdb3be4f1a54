"""Writes files so that they are private, whole, and never replaced by accident."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import orjson

from depthmark.errors import DepthmarkError

_READABLE = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE | orjson.OPT_INDENT_2
_PRIVATE, _SHARED = 0o600, 0o666  # The umask narrows both further.


def create_file(path: Path, private: bool = True, buffering: int = -1) -> BinaryIO:
    """Open a new or emptied file for writing, without ever widening its permissions.

    Args:
        path: The file. A pipe or a device is opened as it is.
        private: Whether only the owner may read it, as befits anything that shows a face.
        buffering: As for `open`.

    Raises:
        OSError: The file cannot be opened.
    """
    if private and path.is_file():
        with suppress(OSError):  # Some file systems have no permissions.
            path.chmod(path.stat().st_mode & _PRIVATE)
    return _open(path, "wb", _PRIVATE if private else _SHARED, buffering)


def _open(path: Path, mode: str, permissions: int, buffering: int = -1) -> Any:
    return open(path, mode, buffering, opener=lambda name, flags: os.open(name, flags, permissions))


@contextmanager
def replacing(path: Path, private: bool = True) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only once it is complete.

    After an error, any earlier file is untouched and nothing is left behind. The new file has no
    permission that the earlier one lacked.

    Args:
        path: The file. A link is followed, and a pipe or a device is written to directly.
        private: Whether only the owner may read it, as befits anything that shows a face.

    Yields:
        A hidden file beside `path`, which is open for writing.

    Raises:
        OSError: The file cannot be written.
    """
    if path.exists() and not path.is_file():
        with create_file(path) as file:
            yield file
        return
    path, permissions = path.resolve(), _PRIVATE if private else _SHARED
    if path.exists():
        check_rewritable(path)
        permissions &= stat.S_IMODE(path.stat().st_mode)
    unfinished = unfinished_path(path)
    try:
        unfinished.unlink(missing_ok=True)  # A killed run may have left one.
        with _open(unfinished, "xb", permissions) as file:
            yield file
        move_into_place(unfinished, path)
    except OSError as error:
        if error.filename in (unfinished, str(unfinished)):
            error.filename = str(path)  # The user never named the hidden file.
        raise
    finally:
        with suppress(OSError):
            unfinished.unlink()


def unfinished_path(path: Path) -> Path:
    """Return the hidden name that a file has until it is complete."""
    return path.with_name(f".{path.name}.part")


def move_into_place(finished: Path, path: Path) -> None:
    """Rename `finished` to `path`, or copy it there if the system forbids the renaming."""
    try:
        finished.replace(path)
    except PermissionError:  # Windows cannot replace a file that another program has open.
        with finished.open("rb") as source, create_file(path, private=False) as target:
            shutil.copyfileobj(source, target)
        finished.unlink()


def check_rewritable(path: Path) -> None:
    """Check that a new file may take the place of whatever is at `path`.

    Raises:
        DepthmarkError: It is a pipe or a device.
        PermissionError: It is read-only, which renaming would ignore.
    """
    if path.exists() and not path.is_file():
        raise DepthmarkError("this format needs an ordinary file, not a pipe or a device")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


def append_whole(file: BinaryIO, data: bytes) -> None:
    """Append all of `data` to an unbuffered file, or else none of it, so no line is cut short.

    Raises:
        OSError: The disk is full or the pipe is closed. A pipe may have taken part of the data.
    """
    done = 0
    try:
        while done < len(data):
            if (count := file.write(data[done:])) is None:
                raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
            done += count
    except OSError:
        if done:
            with suppress(OSError):
                file.truncate(file.tell() - done)
        raise


def check_free(path: Path | None, overwrite: bool) -> None:
    """Raise `DepthmarkError` if `path` is an existing file and `overwrite` is not set."""
    if path is not None and path.is_file() and not overwrite:
        raise DepthmarkError(f"{path} exists: pass --overwrite to replace it")


def write_all(contents: dict[Path, bytes], overwrite: bool, private: bool = True) -> None:
    """Write several files, or none if one would replace different content without `overwrite`.

    Args:
        contents: The bytes for each path. Missing folders are made.
        overwrite: Whether an existing file with other content may be replaced.
        private: Whether only the owner may read the files.

    Raises:
        DepthmarkError: A file is in the way, or cannot be written.
    """
    for path, content in contents.items():
        if path.is_file() and path.read_bytes() != content:
            check_free(path, overwrite)
    for done, (path, content) in enumerate(contents.items()):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, private) as file:
                file.write(content)
        except OSError as error:
            missing = f"{len(contents) - done} of {len(contents)} files were not written"
            raise DepthmarkError(f"{path}: {error.strerror}, so {missing}") from error


def events_path(results: Path) -> Path:
    """Return the file that holds the events of a file of results: take.events.csv for take.npz."""
    return results.with_suffix(".events.csv")


def print_figures(figures: dict[str, Any]) -> None:
    """Print figures to standard output as JSON."""
    print(figures_json(figures).decode(), end="")


def figures_json(figures: dict[str, Any]) -> bytes:
    """Return figures as indented JSON, with three decimals."""

    def rounded(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: rounded(item) for name, item in value.items()}
        return round(float(value), 3) if isinstance(value, float | np.floating) else value

    return orjson.dumps(rounded(figures), option=_READABLE)
