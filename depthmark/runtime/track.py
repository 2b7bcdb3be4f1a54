"""Tracks files, and writes their results."""

import hashlib
import logging
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthmark.config import TRACKER_SETTINGS, Settings
from depthmark.errors import DepthmarkError
from depthmark.face import Result
from depthmark.frame import Frame
from depthmark.runtime.writers import check_outputs, open_outputs, run_metadata
from depthmark.streaming.outputs.files import ABOUT_SUFFIX
from depthmark.utils.prefetch import prefetch
from depthmark.utils.text import printable

if TYPE_CHECKING:
    from depthmark.engine.tracker import Tracker
    from depthmark.jobs import JobSpec

log = logging.getLogger(__name__)

_MAX_OPEN_FILES = 16
_PIECE_BYTES = 2**20


def track_files(files: list[str], settings: Settings, overwrite: bool, quiet: bool = False) -> None:
    check_outputs(settings, files, overwrite)
    with ExitStack() as stack:
        write, overlay = (
            stack.enter_context(open_outputs(settings, run_metadata(settings), True)),
            None,
        )
        if settings.overlay:
            from depthmark.viewing.overlay import Overlay

            overlay = stack.enter_context(closing(Overlay(settings.overlay)))
        for frame, result in _tracked(files, settings, quiet):
            write(result)
            if overlay:
                overlay.show(frame, result)


def _tracked(files: list[str], settings: Settings, quiet: bool) -> Iterator[tuple[Frame, Result]]:

    if len(set(files)) < len(files):
        raise DepthmarkError("name each file once")
    with closing(_in_turn(files, settings)) as turns:
        file, first = next(turns)  # bad input fails before the networks load
        tracker = make_tracker(settings)
        if first.start_ns is not None:  # of a file, so that two runs give identical output
            seed = f"{tracker.weights_hash} {first.timestamp_ns}".encode()
            tracker.run_id = hashlib.sha256(seed + first.first_image.tobytes()).hexdigest()[:32]
        in_hand: str | None = None
        waiting: deque[Frame] = deque()

        def frames() -> Iterator[Frame]:
            nonlocal in_hand
            for in_hand, frame in chain([(file, first)], turns):
                waiting.append(frame)
                yield frame
                in_hand = None

        try:
            yield from ((waiting.popleft(), result) for result in tracker.process_many(frames()))
        except DepthmarkError as error:
            if in_hand is None:  # a reader's own errors name the file
                raise
            raise DepthmarkError(f"{in_hand}: {error}") from error
    if not quiet:
        log.warning("ran %s", tracker.backend)


def _track_job(
    settings: Settings, scratch: Path, suffix: str, path: Path, name: str
) -> Iterator[tuple[str, Iterator[bytes]]]:
    out = scratch / f"{name}.part{suffix}"  # so that a resume replaces what a kill has left
    out.parent.mkdir(parents=True, exist_ok=True)
    written = {ending: Path(f"{out}{ending}") for ending in ("", ABOUT_SUFFIX)}
    try:
        track_files([str(path)], settings.model_copy(update={"out": (out,)}), True, quiet=True)
        for ending, its_path in written.items():
            with its_path.open("rb") as file:
                yield suffix + ending, iter(partial(file.read, _PIECE_BYTES), b"")
    finally:
        for its_path in written.values():
            its_path.unlink(missing_ok=True)


def inputs_in(folder: Path) -> list[Path]:
    """Without the .npz files that an earlier run wrote there."""
    from depthmark.capture.sources import sources_in

    return [path for path in sources_in(folder) if not Path(f"{path}{ABOUT_SUFFIX}").exists()]


def track_batch(settings: Settings, out: Path, suffix: str, overwrite: bool) -> "JobSpec":
    from depthmark.jobs import RECORDS, JobSpec
    from depthmark.models.weight_files import route_folders, weights_hash

    recipe = settings.model_dump_json() + weights_hash(route_folders(settings.weights))
    if isinstance(settings.intrinsics, Path):
        recipe += repr(settings.intrinsics.read_bytes())
    work = partial(_track_job, settings, out / RECORDS, suffix)
    return JobSpec(work, (suffix, suffix + ABOUT_SUFFIX), recipe, out, overwrite)


def _in_turn(files: list[str], settings: Settings) -> Generator[tuple[str, Frame], None, None]:
    """A frame of each file in turn, so that they can share batches. Few are open at a time."""
    from depthmark.capture.sources import open_source

    def read(file: str) -> Generator[tuple[str, Frame], None, None]:
        # Decoding takes longer than tracking. A camera's next frame might never come.
        with (
            open_source(file, **settings.source_overrides()) as source,
            closing(prefetch(iter(source))) as early,
        ):
            for frame in source if source.live else early:
                if len(files) > 1:  # files in different folders may have one name
                    name = file if frame.source == source.name else f"{file}/{frame.source}"
                    frame.source = printable(name)
                yield file, frame

    unopened = map(read, files)
    readers = deque(islice(unopened, _MAX_OPEN_FILES))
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


def make_tracker(settings: Settings, **run: Any) -> "Tracker":
    from depthmark.engine.tracker import Tracker  # only the engine's process loads the networks

    return Tracker(**settings.model_dump(include=TRACKER_SETTINGS), **run)
