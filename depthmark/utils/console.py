"""What the commands say: the status line on standard output, the rest on standard error."""

import logging
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from depthmark.errors import DepthmarkError
from depthmark.utils.text import one_line

BAD_INPUT = 2


def _wipe(stream: TextIO) -> str:
    """On a terminal, clears the status line."""
    return f"\r{' ' * (shutil.get_terminal_size().columns - 1)}\r" if stream.isatty() else ""


def start_logging() -> None:
    logging.basicConfig(format=f"{_wipe(sys.stderr)}depthmark: %(message)s")


def echo(line: str, end: str = "\n") -> None:
    with suppress(OSError, UnicodeError):  # a closed terminal must not stop the stream
        print(_wipe(sys.stdout) + line, end=end, flush=True)


class StatusLine:
    """Written from a thread, since a paused terminal blocks whoever writes to it."""

    def __init__(self) -> None:
        self.overwrites = sys.stdout.isatty()
        self._writer: threading.Thread | None = None

    def show(self, line: str) -> None:
        if self._writer is None or not self._writer.is_alive():
            width = shutil.get_terminal_size().columns - 1
            arguments = (line[:width], "") if self.overwrites else (line,)
            self._writer = threading.Thread(target=echo, args=arguments, daemon=True)
            self._writer.start()


def fail(message: object) -> SystemExit:
    print(f"{_wipe(sys.stderr)}depthmark: error: {one_line(str(message))}", file=sys.stderr)
    return SystemExit(BAD_INPUT)


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except DepthmarkError as error:
        raise fail(error) from None
