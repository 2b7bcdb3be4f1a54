"""The interface of everything that gives frames, and what all file readers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

from depthmark.capture.clock import FileClock
from depthmark.errors import DepthmarkError, error_context
from depthmark.frame import DEFAULT_PERIOD_NS, Frame
from depthmark.utils.text import printable

type Fields = dict[str, Any]  # The arguments of one `Frame`.
type Reader = Callable[[Path], Generator[Fields]]
type MakeFrame = Callable[[Fields], Frame]

POLL_S = 0.1


class Source(ABC):
    """A camera or a file. Iterate over it for frames, inside `with` to release it early.

    Attributes:
        name: The `source` of its frames.
        live: Whether frames arrive in real time, so that a slow consumer loses some.
        is_opening: Whether the next poll may take seconds without being a hang.
    """

    def __init__(self, name: str, live: bool) -> None:
        self.name = name
        self.live = live
        self.is_opening = False
        self._running: WeakSet[Generator[Frame | None]] = WeakSet()

    @abstractmethod
    def _frames(self) -> Generator[Frame | None]: ...

    def poll(self) -> Generator[Frame | None]:
        """Yield the frames, and None after each `POLL_S` of waiting for one."""
        frames = self._frames()
        self._running.add(frames)
        return frames

    def __iter__(self) -> Iterator[Frame]:
        return (frame for frame in self.poll() if frame is not None)

    def close(self) -> None:
        """End every iteration, and release the camera or the file."""
        for frames in list(self._running):
            frames.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _MissingFramesError(DepthmarkError):
    """An error that already says how many frames are missing."""


class Losses:
    """Counts the frames that a reader cannot read, so that it can go on and report them last."""

    def __init__(self) -> None:
        self._count = 0
        self._first_cause: str | None = None

    def add(self, cause: str, count: int = 1) -> None:
        """Note that `count` frames are lost. A count of 0 means that the number is unknown."""
        self._count += max(count, 0)
        self._first_cause = self._first_cause or cause

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """Count one frame as lost if the block raises a DepthmarkError, and carry on."""
        try:
            yield
        except DepthmarkError as error:
            self.add(str(error))

    def check(self, total: int) -> None:
        """Raise a DepthmarkError if any of the `total` frames was lost, with the first cause."""
        if self._first_cause is None:
            return
        if not self._count or total <= 1:
            raise DepthmarkError(self._first_cause)
        verb = "is" if self._count == 1 else "are"
        raise _MissingFramesError(
            f"{self._count} of {total} frames {verb} missing: {self._first_cause}"
        )


class FileSource(Source):
    """Every frame of a file or folder, with one in memory at a time.

    Args:
        name: The `source` of the frames, unless the reader gives its own.
        path: The file or folder.
        read: Yields the fields of each frame.
        make_frame: Completes those fields, and builds the frame.

    Raises:
        DepthmarkError: The first frame cannot be read. Later damage is raised by the iteration.
    """

    def __init__(self, name: str, path: Path, read: Reader, make_frame: MakeFrame) -> None:
        super().__init__(printable(name), live=False)
        self._path, self._read, self._make_frame = path, read, make_frame
        with closing(self._frames()) as frames:
            if next(frames, None) is None:
                raise DepthmarkError(f"{path}: it holds no frames")

    def _frames(self) -> Generator[Frame]:
        clocks: dict[str, FileClock] = {}
        count = 0
        with error_context(self._path), closing(self._read(self._path)) as records:
            try:
                for fields in records:
                    frame = self._make_frame({"source": self.name, "index": count} | fields)
                    if frame.timestamp_ns is None:
                        frame.timestamp_ns = (frame.index or 0) * DEFAULT_PERIOD_NS
                    if frame.source not in clocks:
                        start_ns = frame.timestamp_ns if frame.start_ns is None else frame.start_ns
                        clocks[frame.source] = FileClock(frame.source, start_ns)
                    frame.start_ns = clocks[frame.source].start_ns(frame.timestamp_ns)
                    yield frame
                    count += 1
            except DepthmarkError as error:
                if isinstance(error, _MissingFramesError) or not count:
                    raise
                raise DepthmarkError(f"{error}; frames read: {count}") from error
