"""The parts of `depthmark bench` that time `track` on each kind of file, and each output."""

import socket
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from depthmark.benchmarks.speed.sample_files import SAMPLE_FILES
from depthmark.config import Settings
from depthmark.face import Result
from depthmark.frame import DEFAULT_PERIOD_NS, Frame
from depthmark.runtime.track import make_tracker, track_files
from depthmark.runtime.writers import open_outputs, run_metadata
from depthmark.streaming import wire
from depthmark.viewing.overlay import Overlay

_LENGTHS = (30, 300)  # These are numbers of frames.
_RESULTS, _CROWDS = 300, (1, 10)


def _timed(clip: list[Frame], count: int) -> list[Frame]:
    frames = enumerate(islice(cycle(clip), count))
    return [replace(frame, index=n, timestamp_ns=n * DEFAULT_PERIOD_NS) for n, frame in frames]


def _ms(work: Callable[..., object], *arguments: object) -> float:
    start_s = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - start_s) * 1000


def files(clip: list[Frame], settings: Settings) -> dict[str, Any]:
    """Return the time that `track` takes for each kind of file, once and for each frame.

    The code is already loaded, and the results go to a JSON Lines file.
    """
    figures = {}
    make_tracker(settings).warm_up()
    pinhole = tuple(np.asarray(clip[0].K)[[0, 1, 0, 1], [0, 1, 2, 2]].tolist())
    for name, (save, has_depth, has_color) in SAMPLE_FILES.items():
        if not has_depth and settings.mode in ("depth", "fused"):
            continue
        if not has_color and settings.mode in ("color", "fused"):
            continue
        told = {"depth_scale": clip[0].depth_scale, "intrinsics": pinhole} if has_depth else {}
        times_ms = []
        for length in _LENGTHS:
            with TemporaryDirectory() as folder:
                save(_timed(clip, length), path := Path(folder, name))
                chosen = settings.model_copy(update={"out": (Path(folder, "out.jsonl"),), **told})
                times_ms.append(_ms(track_files, [str(path)], chosen, False, True))
        frame_ms, file_ms = np.polyfit(_LENGTHS, times_ms, 1)
        figures[name] = {"file_ms": file_ms, "frame_ms": frame_ms}
    return figures


def outputs(clip: list[Frame], settings: Settings) -> dict[str, Any]:
    """Return each output's time for a result in milliseconds, including opening and closing it."""
    frames, about = _timed(clip, _RESULTS), run_metadata(settings)
    tracked = list(map(make_tracker(settings).process, frames))

    def write_all(results: list[Result], where: dict[str, Any]) -> None:
        with open_outputs(settings.model_copy(update=where), about) as write:
            for result in results:
                write(result)

    def draw_all(results: list[Result], path: Path) -> None:
        with closing(Overlay(path)) as overlay:
            for frame, result in zip(frames, results, strict=True):
                overlay.show(frame, result)

    figures = {}
    for faces in _CROWDS:
        results = [replace(result, faces=result.faces * faces) for result in tracked]
        messages = [wire.encode_result(result, 0) for result in results]
        with TemporaryDirectory() as folder, socket.socket(type=socket.SOCK_DGRAM) as receiver:
            receiver.bind(("127.0.0.1", 0))
            places: dict[str, dict[str, Any]] = {
                suffix: {"out": (Path(folder, f"out.{suffix}"),)}
                for suffix in ("jsonl", "csv", "npz", "glb")
            }
            for scheme in ("opentrack", "livelink", *["vmc"] * bool(find_spec("pythonosc"))):
                places[scheme] = {"send": (f"{scheme}://127.0.0.1:{receiver.getsockname()[1]}",)}
            times_ms = {
                **{name: _ms(write_all, results, where) for name, where in places.items()},
                "overlay": _ms(draw_all, results, Path(folder, "out.mp4")),
                "publishing": _ms(list, (wire.encode_result(result, 0) for result in results)),
                "subscribing": _ms(list, map(wire.decode_result, messages)),
            }
        figures[f"{faces} faces"] = {name: ms / _RESULTS for name, ms in times_ms.items()}
    return figures
