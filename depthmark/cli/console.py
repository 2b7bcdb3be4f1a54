"""What the commands say on standard error: notes, errors and the status line."""

import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from depthmark.errors import DepthmarkError

BAD_INPUT = 2


def _line_start() -> str:
    """On a terminal, wipes the status line."""
    return f"\r{' ' * (shutil.get_terminal_size().columns - 1)}\r" if sys.stderr.isatty() else ""


def start_logging() -> None:
    logging.basicConfig(format=f"{_line_start()}depthmark: %(message)s")
    logging.getLogger("depthmark").setLevel(logging.INFO)


def show_status(line: str) -> None:
    with suppress(OSError):  # a closed terminal must not stop the stream
        if sys.stderr.isatty():
            sys.stderr.write(_line_start() + line[: shutil.get_terminal_size().columns - 1])
        else:
            sys.stderr.write(line + "\n")
        sys.stderr.flush()


def fail(message: object) -> SystemExit:
    text = "".join(c if c.isprintable() else " " for c in str(message))
    print(f"{_line_start()}depthmark: error: {text}", file=sys.stderr)
    return SystemExit(BAD_INPUT)


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except DepthmarkError as error:
        raise fail(error) from None
