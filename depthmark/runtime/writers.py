"""Where a command's results go: standard output, files and senders."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from depthmark._version import __version__
from depthmark.config import TRACKER_SETTINGS, Settings
from depthmark.errors import DepthmarkError, error_context
from depthmark.face import Result
from depthmark.models.scheme import read_scheme
from depthmark.models.weight_files import route_folders, weights_hash
from depthmark.names import POINT_NAMES
from depthmark.streaming.outputs.base import Output, RunMetadata
from depthmark.streaming.outputs.files import open_file
from depthmark.streaming.outputs.jsonl_file import JsonLinesFile
from depthmark.streaming.outputs.senders import open_sender
from depthmark.utils.files import check_free

Write = Callable[[Result], None]


def run_metadata(settings: Settings) -> RunMetadata:
    """With the settings that shape a result, and no path."""
    folders = route_folders(settings.weights, settings.mode)
    values = (
        settings.model_dump(include=TRACKER_SETTINGS - {"weights"}) | settings.source_overrides()
    )
    if isinstance(settings.intrinsics, Path):
        values["intrinsics"] = os.fsencode(settings.intrinsics.name).decode(errors="replace")
    scheme = read_scheme(folders)
    return RunMetadata(
        __version__, weights_hash(folders), values, scheme.names if scheme else POINT_NAMES
    )


def check_outputs(settings: Settings, inputs: Iterable[str | Path], overwrite: bool) -> None:
    paths = [*settings.out, *filter(None, [settings.overlay])]
    if len({path.resolve() for path in paths}) < len(paths):
        raise DepthmarkError("name each output once")
    for path in paths:
        if path.exists() and any(Path(each).exists() and path.samefile(each) for each in inputs):
            raise DepthmarkError(f"{path} is the input: give the output another name")
        check_free(path, overwrite)
        if not path.parent.is_dir():
            raise DepthmarkError(f"{path}: its folder does not exist")


@contextmanager
def open_outputs(settings: Settings, about: RunMetadata, or_print: bool = False) -> Iterator[Write]:
    """A file is touched only once there is a result, so bad input costs no earlier output."""
    with ExitStack() as stack:
        senders = [open_sender(url, about, stack) for url in settings.send]
        if or_print and not (settings.out or senders or settings.overlay):
            senders.append(JsonLinesFile(open(sys.stdout.fileno(), "wb", 0, closefd=False)))  # noqa: SIM115
        files: dict[Path, Output] = {}

        def close(path: Path) -> None:
            with error_context(path):
                files[path].close()

        def write(result: Result) -> None:
            for sender in senders:
                sender.write(result)
            for path in settings.out:
                with error_context(path):
                    if path not in files:
                        files[path] = open_file(path, about)
                        stack.callback(close, path)
                    files[path].write(result)

        yield write
