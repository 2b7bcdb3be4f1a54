"""Runs the parts of `depthmark bench`."""

import platform
from pathlib import Path
from typing import Any

import psutil

from depthmark.benchmarks.speed.live import (
    measure_first_start,
    measure_memory,
    measure_recording,
    measure_stream,
    measure_subscribers,
)
from depthmark.config import Settings
from depthmark.errors import DepthmarkError

_PARTS = (
    "speed crowds files outputs summary first_start stream subscribers recording memory backend"
).split()
_AUDIENCES = (1, 50)


def run_bench(
    parts: list[str] | None,
    clip: str,
    peer_python: Path | None,
    soak_frames: int,
    settings: Settings,
) -> dict[str, Any]:
    """Return the figures of each part, by its name.

    Args:
        parts: The parts to run, or None for all.
        clip: A source that shows one face, with colour that is aligned with its depth.
        peer_python: A Python that has MediaPipe, if it is to be timed too.
        soak_frames: How many frames the memory part runs for.
        settings: The tracker's settings.

    Raises:
        DepthmarkError: A part is unknown, or the clip does not suit.
    """
    from depthmark.benchmarks.speed.backend import score_backend
    from depthmark.benchmarks.speed.crowds import crowds
    from depthmark.benchmarks.speed.files import files, outputs
    from depthmark.benchmarks.speed.summary import summaries
    from depthmark.benchmarks.speed.tracker import bench_frames, speed

    if unknown := set(parts or ()) - set(_PARTS):
        raise DepthmarkError(f"{min(unknown)!r} is not one of {', '.join(_PARTS)}")
    frames = bench_frames(clip)
    measures = {
        "speed": lambda: speed(frames, peer_python, settings),
        "crowds": lambda: crowds(frames, peer_python, settings),
        "files": lambda: files(frames, settings),
        "outputs": lambda: outputs(frames, settings),
        "summary": lambda: summaries(frames, settings),
        "first_start": lambda: measure_first_start(settings),
        "stream": lambda: measure_stream(clip, settings),
        "subscribers": lambda: {str(n): measure_subscribers(clip, settings, n) for n in _AUDIENCES},
        "recording": lambda: measure_recording(clip, settings),
        "memory": lambda: measure_memory(clip, soak_frames, settings),
        "backend": lambda: score_backend(settings.backend, settings.weights),
    }
    machine = f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} logical cores"
    return {"machine": machine} | {part: measures[part]() for part in parts or _PARTS}
