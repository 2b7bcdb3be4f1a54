"""The interface of everything that gives frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from weakref import WeakSet

from depthmark.errors import DepthmarkError, error_context
from depthmark.frame import DEFAULT_PERIOD_NS, Frame
from depthmark.utils.text import printable

Fields = dict[str, Any]  # a `Frame`'s arguments
Reader = Callable[[Path], Generator[Fields, None, None]]
MakeFrame = Callable[[Fields], Frame]

POLL_S = 0.1


class Source(ABC):
    """Iterate over it for frames, inside `with` to release it early."""

    def __init__(self, name: str, live: bool) -> None:
        self.name = name
        self.live = live  # if so it cannot wait, and a slow consumer loses frames
        self.is_opening = False  # if so the next poll may take seconds, and is no hang
        self._running: WeakSet[Generator[Frame | None, None, None]] = WeakSet()

    @abstractmethod
    def _frames(self) -> Generator[Frame | None, None, None]: ...

    def poll(self) -> Generator[Frame | None, None, None]:
        """Frames, and None after each `POLL_S` of waiting for one."""
        frames = self._frames()
        self._running.add(frames)
        return frames

    def __iter__(self) -> Iterator[Frame]:
        return (frame for frame in self.poll() if frame is not None)

    def close(self) -> None:
        for frames in list(self._running):
            frames.close()

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class FileSource(Source):
    """Every frame of a file or folder, one in memory at a time. Bad input fails as it opens."""

    def __init__(self, name: str, path: Path, read: Reader, make_frame: MakeFrame) -> None:
        super().__init__(printable(name), live=False)
        self._path, self._read, self._make_frame = path, read, make_frame
        with closing(self._frames()) as frames:
            if next(frames, None) is None:
                raise DepthmarkError(f"{path}: it holds no frames")

    def _frames(self) -> Generator[Frame, None, None]:
        starts_ns: dict[str, int] = {}
        with error_context(self._path), closing(self._read(self._path)) as records:
            for index, fields in enumerate(records):
                defaults: Fields = {"source": self.name, "index": index}
                frame = self._make_frame(defaults | fields)
                if frame.timestamp_ns is None:
                    frame.timestamp_ns = index * DEFAULT_PERIOD_NS
                if frame.start_ns is None:
                    frame.start_ns = starts_ns.setdefault(frame.source, frame.timestamp_ns)
                yield frame
