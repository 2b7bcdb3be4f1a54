"""Defines what every output does, and what it is told before the first result."""

from typing import Any, NamedTuple, Protocol

from depthmark.face import Result


class RunMetadata(NamedTuple):
    """Says where results come from.

    Attributes:
        depthmark: The engine's version.
        weights: The hash of its weights.
        settings: The settings that shape its results.
        names: The names of the points.
        terms: What limits the use of its weights, or None if they are free.

    The first three are None only if a subscriber's engine ended before it sent any status.
    """

    depthmark: str | None
    weights: str | None
    settings: dict[str, Any] | None
    names: tuple[str, ...]
    terms: str | None = None


class Output(Protocol):
    """A file or another program that takes results."""

    def write(self, result: Result) -> None:
        """Take the next result, or raise `OSError`."""

    def close(self) -> None:
        """Finish what was written, or raise `OSError`."""


class FileOutput(Output, Protocol):
    """An output that stores results.

    Attributes:
        saved: How many results the file holds. After an error, it tells the user what is missing.
    """

    saved: int
