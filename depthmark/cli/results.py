"""The results that `track` and `subscribe` write."""

import hashlib
import logging
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from depthmark.cli.output import json_line
from depthmark.config import Settings
from depthmark.errors import DepthmarkError
from depthmark.face import Result
from depthmark.frame import Frame
from depthmark.text import printable

if TYPE_CHECKING:
    from depthmark.cli.jobs import Batch

log = logging.getLogger(__name__)

_MOST_OPEN_FILES = 16


def track_files(files: list[str], settings: Settings, quiet: bool = False) -> Iterator[Result]:
    from depthmark.cli.engine_loop import make_tracker

    if len(set(files)) < len(files):
        raise DepthmarkError("name each file once")
    with closing(_in_turn(files, settings)) as turns:
        file, first = next(turns)  # bad input fails before the networks load
        tracker = make_tracker(settings)
        if first.start_ns is not None:  # of a file, so that two runs give identical output
            seed = f"{tracker.weights_hash} {first.timestamp_ns}".encode()
            tracker.run_id = hashlib.sha256(seed + first.first_image.tobytes()).hexdigest()[:32]
        in_hand: str | None = None

        def frames() -> Iterator[Frame]:
            nonlocal in_hand
            for in_hand, frame in chain([(file, first)], turns):
                yield frame
                in_hand = None

        try:
            yield from tracker.process_many(frames())
        except DepthmarkError as error:
            if in_hand is None:  # a reader's own errors name the file
                raise
            raise DepthmarkError(f"{in_hand}: {error}") from error
    if not quiet:
        log.warning("ran %s", tracker.backend)


def _track_job(settings: Settings, path: Path, _name: str) -> list[tuple[str, Iterator[bytes]]]:
    return [(".jsonl", map(json_line, track_files([str(path)], settings, quiet=True)))]


def track_batch(settings: Settings, out: Path, overwrite: bool) -> "Batch":
    from depthmark.cli.jobs import Batch
    from depthmark.models.weight_files import route_folders, weights_hash

    recipe = settings.model_dump_json() + weights_hash(route_folders(settings.weights))
    if isinstance(settings.intrinsics, Path):
        recipe += repr(settings.intrinsics.read_bytes())
    return Batch(partial(_track_job, settings), (".jsonl",), recipe, out, overwrite)


def _in_turn(files: list[str], settings: Settings) -> Generator[tuple[str, Frame], None, None]:
    """A frame of each file in turn, so that they can share batches. Few are open at a time."""
    from depthmark.capture.sources import open_source

    def read(file: str) -> Generator[tuple[str, Frame], None, None]:
        with open_source(file, **settings.about_files()) as source:
            for frame in source:
                if len(files) > 1:  # files in different folders may have one name
                    name = file if frame.source == source.name else f"{file}/{frame.source}"
                    frame.source = printable(name)
                yield file, frame

    unopened = map(read, files)
    readers = deque(islice(unopened, _MOST_OPEN_FILES))
    try:
        while readers:
            if turn := next(readers[0], None):
                readers.rotate(-1)
                yield turn
            else:
                readers.popleft()
                readers.extend(islice(unopened, 1))
    finally:
        for reader in readers:
            reader.close()


def subscription(
    endpoint: str, latest: bool, keys: Path | None, count: int | None, timeout_s: float | None
) -> Iterator[Result]:
    from depthmark.streaming.subscriber import Subscriber

    with Subscriber(endpoint, latest, keys) as subscriber:
        if (first := subscriber.recv(timeout_s)) is None:
            raise DepthmarkError(f"{endpoint}: no result within {timeout_s:g} s")
        try:
            yield first
            yield from islice(iter(lambda: subscriber.recv(timeout_s), None), count and count - 1)
        finally:
            if subscriber.missed and not latest:
                log.warning("%s: missed %d results", endpoint, subscriber.missed)
