"""One back end's parity, latency and throughput."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from depthmark.benchmarks.speed.timing import time_calls
from depthmark.benchmarks.speed.tracker import bench_frames, time_tracker
from depthmark.engine.backends.select import FRAMES_IN_BATCH, ONNX, select_backend
from depthmark.engine.core.batching import Inputs, Load, Network
from depthmark.engine.self_check import demo_gap_mm, demo_points_mm
from depthmark.engine.tracker import Tracker
from depthmark.frame import Frame
from depthmark.models.weight_files import ROUTE_FILES, route_folders

_CALLS, _PACED_CALLS, _BATCHES = 500, 45, 20


def _real_input(route: str, folder: Path, landmarker: str) -> Inputs:
    seen: list[Inputs] = []

    def load(stem: Path) -> Network:
        network = ONNX.load(stem)

        def watched(examples: Any) -> Any:
            seen.extend(examples)
            return network(examples)

        return watched if stem.name == landmarker else network

    demo_points_mm(route, folder, load)
    return seen[-1]


def _score_route(route: str, folder: Path, load: Load) -> dict[str, Any]:
    name = Path(ROUTE_FILES[route][0]).stem
    network, example = load(folder / name), _real_input(route, folder, name)
    one_face = time_calls(lambda _: bool(network([example])), _CALLS, 0)
    figures = {
        "gap_to_onnx_mm": demo_gap_mm(route, folder, load, ONNX.load),
        "one_face_ms": one_face["mean_ms"],
        "one_face_p99_ms": one_face["p99_ms"],
    }
    if graphs := getattr(network, "graphs", None):
        largest = graphs[-1]
        largest.given[:] = np.concatenate(example, axis=None)
        batch_ms = time_calls(lambda _: bool(largest.run()), _BATCHES, 0)["mean_ms"]
        figures |= {
            "batch": len(largest.given),
            "faces_per_s": len(largest.given) / batch_ms * 1000,
        }
    return figures


def _score_frames(name: str, weights: Path | None, frames: list[Frame]) -> dict[str, float]:
    """Time whole frames through a tracker: one source at a camera's pace, and many in a loop."""
    tracker = Tracker(backend=name, weights=weights)
    figures = {"frame_at_30_hz_ms": time_tracker(frames, tracker, _PACED_CALLS, 1 / 30)["mean_ms"]}

    def call(number: int) -> int:
        copies = (replace(frames[number], source=str(n)) for n in range(FRAMES_IN_BATCH))
        return sum(len(result.faces) for result in tracker.process_many(copies))

    batch_ms = time_calls(call, _BATCHES, 0)["mean_ms"]
    return figures | {f"frame_of_{FRAMES_IN_BATCH}_sources_ms": batch_ms / FRAMES_IN_BATCH}


def score_backend(name: str, weights: Path | None) -> dict[str, Any]:
    """Time each route's landmarker with both transfers, and whole frames beside ONNX Runtime's."""
    folders, frames = route_folders(weights).items(), bench_frames("demo")
    name = Tracker(weights=weights).backend.partition(" ")[0] if name == "auto" else name
    backend, figures = select_backend(
        name,
        lambda chosen: {r: _score_route(r, folder, cache(chosen.load)) for r, folder in folders},
        demo_gap_mm,
    )
    whole = {each: _score_frames(each, weights, frames) for each in dict.fromkeys([name, "onnx"])}
    return {"name": backend.name, "device": backend.device, **figures, "whole_frames": whole}
