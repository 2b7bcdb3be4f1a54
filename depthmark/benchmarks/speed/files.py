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
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np

from depthmark.capture.recorder import Recorder
from depthmark.capture.recording import new_recording
from depthmark.config import Settings
from depthmark.face import Result
from depthmark.frame import DEFAULT_PERIOD_NS, Frame
from depthmark.runtime.track import make_tracker, track_files
from depthmark.runtime.writers import open_outputs, run_metadata
from depthmark.streaming import wire
from depthmark.viewing.overlay import Overlay

_LENGTHS = (30, 300)  # in frames
_RESULTS, _CROWDS = 300, (1, 10)


def _save_npz(frames: list[Frame], path: Path) -> None:
    arrays: Any = {name: [getattr(frame, name) for frame in frames] for name in ("depth", "color")}
    np.savez_compressed(path, **arrays)


def _save_recording(frames: list[Frame], folder: Path) -> None:
    counters: Any = SimpleNamespace(saved=0, unrecorded=0)
    with new_recording(folder), closing(Recorder(folder, counters)) as recorder:
        for frame in frames:
            while not recorder.wait_for_room():
                pass
            recorder.add(frame)


def _save_photos(frames: list[Frame], folder: Path) -> None:
    folder.mkdir()
    for frame in frames:
        cv2.imwrite(str(folder / f"{frame.index}.jpg"), np.flip(np.asarray(frame.color), 2))


def _save_pngs(frames: list[Frame], folder: Path) -> None:
    _save_photos(frames, folder)
    for frame in frames:
        cv2.imwrite(str(folder / f"depth-{frame.index}.png"), np.asarray(frame.depth, np.uint16))


def _save_video(frames: list[Frame], path: Path) -> None:
    with closing(Overlay(path)) as video:
        for number, frame in enumerate(frames):
            video.show(frame, Result("", "", number, 0, number * DEFAULT_PERIOD_NS / 1e9, []))


# Each by its name, and whether it has depth.
_KINDS = {
    "compressed.npz": (_save_npz, True),
    "recording": (_save_recording, True),
    "depth-pngs": (_save_pngs, True),
    "video.mp4": (_save_video, False),
    "photos": (_save_photos, False),
}


def _timed(clip: list[Frame], count: int) -> list[Frame]:
    frames = enumerate(islice(cycle(clip), count))
    return [replace(frame, index=n, timestamp_ns=n * DEFAULT_PERIOD_NS) for n, frame in frames]


def _ms(work: Callable[..., object], *arguments: object) -> float:
    start_s = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - start_s) * 1000


def files(clip: list[Frame], settings: Settings) -> dict[str, Any]:
    """`track` into JSON Lines, with the code loaded: its time for a file, and for each frame."""
    figures = {}
    make_tracker(settings).warm_up()
    pinhole = tuple(np.asarray(clip[0].K)[[0, 1, 0, 1], [0, 1, 2, 2]].tolist())
    for name, (save, has_depth) in _KINDS.items():
        if not has_depth and settings.mode in ("depth", "fused"):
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
    """Each output's time for a result, in ms. That includes opening and closing it."""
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
                for suffix in ("jsonl", "csv", "npz")
            }
            for scheme in ("opentrack", "vmc") if find_spec("pythonosc") else ("opentrack",):
                places[scheme] = {"send": (f"{scheme}://127.0.0.1:{receiver.getsockname()[1]}",)}
            times_ms = {
                **{name: _ms(write_all, results, where) for name, where in places.items()},
                "overlay": _ms(draw_all, results, Path(folder, "out.mp4")),
                "publishing": _ms(list, (wire.encode_result(result, 0) for result in results)),
                "subscribing": _ms(list, map(wire.decode_result, messages)),
            }
        figures[f"{faces} faces"] = {name: ms / _RESULTS for name, ms in times_ms.items()}
    return figures
