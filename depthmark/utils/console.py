"""Prints what the commands say: progress on standard output, and errors on standard error."""

import logging
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from depthmark.errors import DepthmarkError
from depthmark.utils.text import one_line

BAD_INPUT = 2
# This flag is an environment variable, so that worker processes inherit it.
_RESERVED = "_DEPTHMARK_STDOUT_RESERVED"


def _wipe(stream: TextIO) -> str:
    """Return what clears the status line, if the stream is a terminal."""
    return f"\r{' ' * (shutil.get_terminal_size().columns - 1)}\r" if stream.isatty() else ""


def start_logging() -> None:
    """Prepare this process's standard streams, and send its warnings to standard error."""
    _replace_closed_streams()
    logging.basicConfig(format=f"{_wipe(sys.stderr)}depthmark: %(message)s")


def _replace_closed_streams() -> None:
    """Take the number of each closed stream, or else the next file would, and be printed into.

    Standard output's stand-in refuses writes, so that results sent there are reported as lost.
    """
    for name, flags in (("stdin", os.O_RDONLY), ("stdout", os.O_RDONLY), ("stderr", os.O_WRONLY)):
        if getattr(sys, name) is None:
            os.set_inheritable(number := os.open(os.devnull, flags), True)
            setattr(sys, name, os.fdopen(number, "r" if name == "stdin" else "w"))


def is_standard_output(path: Path) -> bool:
    """Return whether a path, such as /dev/stdout, leads to this process's standard output."""
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(1))
    return False


def reserve_standard_output() -> None:
    """Keep standard output for results, by sending progress to standard error from now on."""
    os.environ[_RESERVED] = "1"


def _progress_stream() -> TextIO:
    return sys.stderr if _RESERVED in os.environ else sys.stdout


def echo(line: str, end: str = "\n") -> None:
    """Print a line of progress. A closed terminal or pipe is ignored, so that the run goes on."""
    _print(_progress_stream(), line, end)


def _print(stream: TextIO, line: str, end: str = "\n") -> None:
    try:
        print(_wipe(stream) + line, end=end, file=stream, flush=True)
    except UnicodeError:
        pass
    except OSError:
        _discard_unwritten(stream)


def _discard_unwritten(stream: TextIO) -> None:
    """Empty a failed stream's buffer, which Python would try again at exit, with a traceback."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        original = os.dup(number := stream.fileno())
        os.dup2(nowhere.fileno(), number)
        stream.flush()
        os.dup2(original, number)
        os.close(original)


class StatusLine:
    """Shows a line of status from a thread, since a paused terminal blocks whoever writes to it.

    Attributes:
        overwrites: Whether each line replaces the last, as it does on a terminal.
    """

    def __init__(self) -> None:
        self.overwrites = _progress_stream().isatty()
        self._writer: threading.Thread | None = None

    def show(self, line: str) -> None:
        """Show a line, or drop it if the last one is still being written."""
        if self._writer is None or not self._writer.is_alive():
            width = shutil.get_terminal_size().columns - 1
            arguments = (line[:width], "") if self.overwrites else (line,)
            self._writer = threading.Thread(target=echo, args=arguments, daemon=True)
            self._writer.start()


def fail(message: object) -> SystemExit:
    """Print an error as one line, and return the exit to raise."""
    _print(sys.stderr, f"depthmark: error: {one_line(str(message))}")
    return SystemExit(BAD_INPUT)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn a `DepthmarkError` into one line and the exit code 2."""
    try:
        yield
    except DepthmarkError as error:
        raise fail(error) from None


@contextmanager
def reporting_system_errors() -> Iterator[None]:
    """Turn an `OSError` into one line and the exit code 2, also if it strikes printed output."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except OSError as error:
        _discard_unwritten(sys.stdout)
        cause = error.strerror or error
        raise fail(f"{error.filename}: {cause}" if error.filename else f"output: {cause}") from None
