"""Hands a command's results to standard output, files and senders, and reports what they lack."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from depthmark._version import __version__
from depthmark.config import TRACKER_SETTINGS, Settings
from depthmark.errors import DepthmarkError, error_context
from depthmark.face import Result
from depthmark.models.scheme import read_scheme
from depthmark.models.weight_files import color_terms, route_folders, weights_hash
from depthmark.names import POINT_NAMES
from depthmark.streaming.outputs.base import FileOutput, RunMetadata
from depthmark.streaming.outputs.files import open_file
from depthmark.streaming.outputs.jsonl_file import JsonLinesFile
from depthmark.streaming.outputs.senders import open_sender
from depthmark.utils.console import is_standard_output, reserve_standard_output
from depthmark.utils.files import check_free

type Write = Callable[[Result], None]


def run_metadata(settings: Settings) -> RunMetadata:
    """Return the version, weights and settings that shape the results. No folder is named."""
    folders = route_folders(settings.weights, settings.mode)
    values = (
        settings.model_dump(include=TRACKER_SETTINGS - {"weights", "neutral"})
        | settings.source_overrides()
    )
    for name, path in (("intrinsics", settings.intrinsics), ("neutral", settings.neutral)):
        if isinstance(path, Path):
            values[name] = os.fsencode(path.name).decode(errors="replace")
    scheme = read_scheme(folders)
    return RunMetadata(
        __version__,
        weights_hash(folders),
        values,
        scheme.names if scheme else POINT_NAMES,
        color_terms(folders),
    )


def check_outputs(settings: Settings, inputs: Iterable[str | Path], overwrite: bool) -> None:
    """Raise `DepthmarkError` before any work for an output that cannot or must not be used."""
    paths = [*settings.out, *filter(None, [settings.overlay])]
    if len({path.resolve() for path in paths}) < len(paths):
        raise DepthmarkError("name each output once")
    for path in paths:
        if path.exists() and any(Path(each).exists() and path.samefile(each) for each in inputs):
            raise DepthmarkError(f"{path} is the input: give the output another name")
        check_free(path, overwrite)
        if path.is_dir():
            raise DepthmarkError(f"{path} is a folder: give the output a file's name")
        if is_standard_output(path):
            reserve_standard_output()
        if not path.parent.is_dir():
            raise DepthmarkError(f"{path}: its folder does not exist")


class _FileWriter:
    """Opens a file at its first result, and can say after an error how much the file took."""

    def __init__(self, name: object, open_output: Callable[[], FileOutput]) -> None:
        self._name, self._open = name, open_output
        self._output: FileOutput | None = None
        self._error: OSError | None = None
        self._given = 0
        self._stopped_at: Result | None = None

    def write(self, result: Result) -> None:
        self._given += 1
        with error_context(self._name):
            try:
                self._output = self._output or self._open()
                self._output.write(result)
            except OSError as error:
                self._error, self._stopped_at = error, result
                raise

    def close(self) -> None:
        if self._output:
            try:
                self._output.close()
            except OSError as error:
                self._error = self._error or error

    def loss(self) -> str | None:
        """Return a sentence on what the closed file lacks and why, or None if it is complete."""
        if not self._error:
            return None
        saved = self._output.saved if self._output else 0
        taken = f"only the first {saved}" if saved else "none"
        if last := self._stopped_at:
            place = f"frame {last.frame_index} ({last.time_s:.1f} s) of {last.source}"
            extent = f"it took {taken} of the results, and the run stopped at {place}"
        elif saved < self._given:
            extent = f"it took {taken} of the {self._given} results"
        else:
            extent = f"it could not be finished, although it took all {saved} results"
        return f"{self._name}: {self._error.strerror or self._error}, so {extent}"


def _open_standard_output() -> FileOutput:
    return JsonLinesFile(open(sys.stdout.fileno(), "wb", buffering=0, closefd=False))


@contextmanager
def open_outputs(settings: Settings, about: RunMetadata, or_print: bool = False) -> Iterator[Write]:
    """Open the settings' senders and files, and close them afterwards.

    A file is touched only once there is a result, so bad input never costs an earlier output.

    Args:
        settings: Their `out` and `send` name the outputs.
        about: The run's metadata.
        or_print: Whether to print JSON Lines if the settings name no output.

    Yields:
        A function that hands a result to every output.

    Raises:
        DepthmarkError: An output failed. The message says how much of it was kept, and why.
    """
    files = [_FileWriter(path, partial(open_file, path, about)) for path in settings.out]
    if or_print and not (settings.out or settings.send or settings.overlay):
        files.append(_FileWriter("standard output", _open_standard_output))
    with ExitStack() as stack:
        writers = [open_sender(url, about, stack).write for url in settings.send]
        writers += [file.write for file in files]

        def write(result: Result) -> None:
            for writer in writers:
                writer(result)

        try:
            yield write
        finally:  # A loss matters more than what ended the run, even if that was Ctrl-C.
            for file in files:
                file.close()
            if losses := [loss for file in files if (loss := file.loss())]:
                raise DepthmarkError("; ".join(losses))
