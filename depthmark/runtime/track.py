"""Tracks files, and writes their results."""

import hashlib
import logging
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthmark.config import TRACKER_SETTINGS, Settings
from depthmark.defaults import DEMO_CLIP
from depthmark.errors import DepthmarkError
from depthmark.face import Result
from depthmark.frame import Frame
from depthmark.runtime.writers import check_outputs, open_outputs, run_metadata
from depthmark.streaming.outputs.files import ABOUT_SUFFIX, FORMATS
from depthmark.utils.prefetch import prefetch
from depthmark.utils.text import printable

if TYPE_CHECKING:
    from depthmark.engine.tracker import Tracker
    from depthmark.jobs import Job, JobSpec
log = logging.getLogger(__name__)

_MAX_OPEN_FILES = 16
_MAX_CAUSES = 5
_PIECE_BYTES = 2**20


def track_files(files: list[str], settings: Settings, overwrite: bool, quiet: bool = False) -> None:
    """Track every frame of the files, and write the results to the outputs of the settings.

    Args:
        files: Whatever `open_source` takes.
        settings: The tracker's settings and the outputs. Without outputs, results are printed.
        overwrite: Whether existing outputs may be replaced.
        quiet: Whether this is one job of a batch. The batch names no back end, and itself
            tracks the other inputs in a folder.

    Raises:
        DepthmarkError: An output cannot be written, or an input could not be read whole. A bad
            input or overlay does not stop the rest, so the error then comes at the end. A folder
            that holds further inputs counts as not read whole.
    """
    check_outputs(settings, files, overwrite)
    if len(set(files)) < len(files):
        raise DepthmarkError("name each file once")
    failures: dict[str, str] = {}  # For each input that failed, the cause.
    overlay_failures: list[str] = []
    with ExitStack() as stack:
        write = stack.enter_context(open_outputs(settings, run_metadata(settings), True))
        overlay = None
        if settings.overlay:
            from depthmark.viewing.overlay import Overlay

            overlay = Overlay(settings.overlay)
            stack.callback(_noting_failure, overlay_failures, overlay.close)
        backend = None
        for file, frame, result, backend in _tracked(files, settings, failures):  # noqa: B007
            write(result)
            if overlay:
                _noting_failure(
                    overlay_failures, overlay.show, frame, result, Path(file).expanduser()
                )
    if not quiet:
        failures = _unread_inputs(files, settings) | failures
    if failures or overlay_failures:
        causes = [*overlay_failures, *islice(failures.values(), _MAX_CAUSES)]
        count = f"{len(failures)} of {len(files)} inputs failed: " if failures and files[1:] else ""
        raise DepthmarkError(count + "; ".join(causes))
    if not quiet:
        log.warning("ran %s", backend)


def _noting_failure(failures: list[str], action: Callable[..., None], *arguments: object) -> None:
    try:
        action(*arguments)
    except DepthmarkError as error:
        failures.append(str(error))


def _unread_inputs(files: list[str], settings: Settings) -> dict[str, str]:
    """Return a message for each folder that holds more than one sequence or set of photos."""
    named = [*map(Path, files), *settings.out, *filter(None, [settings.overlay])]
    known = {path.expanduser().resolve() for path in named}
    messages = {}
    for file in files:
        if file == "demo" or not (folder := Path(file).expanduser()).is_dir():
            continue
        if unread := [path for path in inputs_in(folder) if path.resolve() not in known]:
            messages[file] = (
                f"{folder}: it holds other inputs that were not tracked ({len(unread)}, such as "
                f"{unread[0].relative_to(folder)}): name them too, or use --out-dir"
            )
    return messages


def _tracked(
    files: list[str], settings: Settings, failures: dict[str, str]
) -> Iterator[tuple[str, Frame, Result, str]]:
    """Yield each frame with its file, its result and the back end. Note each file that fails."""
    with closing(_in_turn(files, settings, failures)) as turns:
        if (first := next(turns, None)) is None:  # Bad input fails before the networks load.
            return
        tracker, (_, frame) = make_tracker(settings, sources=len(files)), first
        if frame.start_ns is not None:  # Two runs on a file then give identical output.
            seed = f"{tracker.weights_hash} {frame.timestamp_ns}".encode()
            tracker.run_id = hashlib.sha256(seed + frame.first_image.tobytes()).hexdigest()[:32]
        remaining = chain([first], turns)
        waiting: deque[tuple[str, Frame]] = deque()

        def frames() -> Iterator[Frame]:
            for turn in remaining:
                waiting.append(turn)
                yield turn[1]

        while True:
            try:
                for result in tracker.process_many(frames()):
                    yield *waiting.popleft(), result, tracker.backend
                return
            except DepthmarkError as error:
                # The tracker gives every earlier result before it refuses a frame.
                if len(waiting) != 1:
                    raise
                file, _ = waiting.pop()
                failures[file] = f"{file}: {error}"


def _in_turn(
    files: list[str], settings: Settings, failures: dict[str, str]
) -> Generator[tuple[str, Frame]]:
    """Yield a frame of each file in turn, so that they share batches. Few are open at a time."""
    from depthmark.capture.sources import open_source

    def read(file: str) -> Generator[tuple[str, Frame]]:
        try:
            # Decoding takes longer than tracking. A camera's next frame might never come.
            with (
                open_source(file, **settings.source_overrides()) as source,
                closing(prefetch(iter(source))) as early,
            ):
                for frame in source if source.live else early:
                    if len(files) > 1:  # Files in different folders may have one name.
                        name = file if frame.source == source.name else f"{file}/{frame.source}"
                        frame.source = printable(name)
                    yield file, frame
                    if file in failures:
                        return
        except DepthmarkError as error:
            failures[file] = str(error)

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


def inputs_in(folder: Path) -> list[Path]:
    """Return the inputs in a tree of folders, without the results that an earlier run wrote."""
    from depthmark.capture.sources import sources_in

    return [path for path in sources_in(folder) if not os.path.exists(f"{path}{ABOUT_SUFFIX}")]  # noqa: PTH110


def track_jobs(files: list[str]) -> list[Job]:
    """Return a batch's job for the demo if it is named, and for each input in or below the rest.

    Raises:
        DepthmarkError: There is no input, or another input would get the demo's output file.
    """
    from depthmark.jobs import Job, plan

    paths = [Path(file) for file in files if file != "demo"]
    jobs = plan(paths, inputs_in) if paths else []
    if "demo" not in files:
        return jobs
    if any(job.name == "demo" for job in jobs):
        raise DepthmarkError("one of the inputs is also called demo: track them separately")
    return [Job(DEMO_CLIP, "demo"), *jobs]


def track_batch(settings: Settings, out: Path, suffix: str, overwrite: bool) -> JobSpec:
    """Return the job that tracks one input into a file with `suffix` below the folder `out`."""
    from depthmark.capture.sources import parts_of
    from depthmark.jobs import RECORDS, JobSpec
    from depthmark.models.weight_files import route_folders, weights_hash

    if suffix not in FORMATS:
        names = ", ".join(known[1:] for known in FORMATS)
        raise DepthmarkError(f"--format should be one of {names}, not {suffix[1:]!r}")
    recipe = settings.model_dump_json() + weights_hash(route_folders(settings.weights))
    if isinstance(settings.intrinsics, Path):
        recipe += repr(settings.intrinsics.read_bytes())
    if settings.neutral:
        recipe += repr(settings.neutral.read_bytes())
    work = partial(_track_job, settings, out / RECORDS, suffix)
    return JobSpec(work, (suffix, suffix + ABOUT_SUFFIX), recipe, out, overwrite, parts_of)


def _track_job(
    settings: Settings, scratch: Path, suffix: str, path: Path, name: str
) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yield an input's results and their metadata, and only then raise if the input was damaged."""
    out = scratch / f"{name}.part{suffix}"  # A resume then replaces what a kill has left.
    out.parent.mkdir(parents=True, exist_ok=True)
    written = {ending: Path(f"{out}{ending}") for ending in ("", ABOUT_SUFFIX)}

    def clear() -> None:
        for its_path in written.values():
            its_path.unlink(missing_ok=True)

    clear()
    failures: list[str] = []
    try:
        chosen = settings.model_copy(update={"out": (out,)})
        source = "demo" if path == DEMO_CLIP else str(path)
        _noting_failure(failures, track_files, [source], chosen, True, True)
        if not failures or all(map(Path.exists, written.values())):
            for ending, its_path in written.items():
                with its_path.open("rb") as file:
                    yield suffix + ending, iter(partial(file.read, _PIECE_BYTES), b"")
    finally:
        clear()
    if failures:
        raise DepthmarkError(failures[0])


def make_tracker(settings: Settings, **run: Any) -> Tracker:
    """Return a tracker with these settings. `run` holds further arguments of `Tracker`."""
    from depthmark.engine.tracker import Tracker  # Only the engine's process loads the networks.

    return Tracker(**settings.model_dump(include=TRACKER_SETTINGS), **run)
