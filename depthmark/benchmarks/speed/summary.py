"""The part of `depthmark bench` that times `summarize` on studies of several sizes."""

import os
import time
from contextlib import closing, redirect_stdout
from dataclasses import replace
from io import StringIO
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from depthmark.config import Settings
from depthmark.face import Result
from depthmark.frame import DEFAULT_PERIOD_NS, Frame
from depthmark.names import POINT_NAMES
from depthmark.runtime.track import make_tracker
from depthmark.streaming.outputs.base import RunMetadata
from depthmark.streaming.outputs.files import open_file
from depthmark.summary.results import SUFFIXES
from depthmark.summary.run import summarize
from depthmark.utils.files import events_path
from depthmark.utils.text import csv_bytes

_STUDIES = ((3, 2), (30, 2), (1, 20))  # Each is a number of takes, and the minutes of each.
_EVENT_S = 10
_LABELS = ("rest", "smile", "brows", "eyes", "pucker", "speech")


def _write_study(
    results: list[Result], folder: Path, suffix: str, takes: int, minutes: int
) -> None:
    """Write one take that repeats the results, and link the others to it to spare the disk."""
    first, period_s = folder / f"0{suffix}", DEFAULT_PERIOD_NS / 1e9
    with closing(open_file(first, RunMetadata(None, None, None, POINT_NAMES))) as file:
        for n, result in enumerate(islice(cycle(results), round(60 * minutes / period_s))):
            file.write(replace(result, frame_index=n, time_s=n * period_s))
    starts_s = range(0, 60 * minutes, _EVENT_S)
    events = [(label, s, s + _EVENT_S) for s, label in zip(starts_s, cycle(_LABELS))]
    for number in range(takes):
        path = folder / f"{number}{suffix}"
        events_path(path).write_bytes(csv_bytes(["label", "start_s", "end_s"], events))
        if number:
            os.link(first, path)


def summaries(clip: list[Frame], settings: Settings) -> dict[str, Any]:
    """Return the seconds that `summarize` takes for each study, in each format of results."""
    tracker = make_tracker(settings)
    results, figures = [tracker.process(frame) for frame in clip], {}
    for suffix in SUFFIXES:
        for takes, minutes in _STUDIES:
            with TemporaryDirectory() as folder, redirect_stdout(StringIO()):
                _write_study(results, Path(folder), suffix, takes, minutes)
                start_s, start_cpu_s = time.perf_counter(), time.process_time()
                summarize([Path(folder)], Path(folder, "summary"))
                figures[f"{takes} x {minutes} min, {suffix}"] = {
                    "s": time.perf_counter() - start_s,
                    "cpu_s": time.process_time() - start_cpu_s,
                }
    return figures
