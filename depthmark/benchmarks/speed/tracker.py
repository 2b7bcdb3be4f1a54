"""The Speed benchmark: the tracker against MediaPipe Face Mesh, in alternating runs."""

import json
import statistics
import subprocess
from collections import defaultdict
from dataclasses import fields
from itertools import islice, product
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from depthmark.benchmarks.speed import timing
from depthmark.capture.sources import open_source
from depthmark.config import Settings
from depthmark.engine.tracker import Tracker
from depthmark.errors import DepthmarkError
from depthmark.face import Face
from depthmark.frame import Frame

WIDTH, HEIGHT = 848, 480
_MAX_FRAMES = 90
_RUNS = 3
_PACES = {"flat_out": (1000, 0.0), "at_30_hz": (150, 1 / 30)}  # calls, and their period
_PEERS = {"depth": "lean", "color": "lean", "fused": "refined"}  # that each mode is set against
_read_every_field = attrgetter(*(field.name for field in fields(Face)))


def bench_frames(clip: str) -> list[Frame]:
    """The clip, scaled and padded to 848x480, and played there and back."""
    frames = []
    with open_source(clip) as source:
        for frame in islice(source, _MAX_FRAMES):
            if frame.depth is None or frame.color is None or frame.color_K is not None:
                raise DepthmarkError(f"{clip}: the bench needs colour that is aligned with depth")
            assert frame.K is not None
            height, width = frame.depth.shape
            zoom = min(WIDTH / width, HEIGHT / height)
            left, top = (WIDTH - 1 - zoom * (width - 1)) / 2, (HEIGHT - 1 - zoom * (height - 1)) / 2
            fit = np.array([[zoom, 0, left], [0, zoom, top], [0, 0, 1]])
            depth = cv2.warpAffine(frame.depth, fit[:2], (WIDTH, HEIGHT), flags=cv2.INTER_NEAREST)
            color = cv2.warpAffine(frame.color, fit[:2], (WIDTH, HEIGHT))
            frames.append(
                Frame(depth=depth, depth_scale=frame.depth_scale, K=fit @ frame.K, color=color)
            )
    return frames + frames[-2:0:-1]


def time_tracker(
    frames: list[Frame], tracker: Tracker, calls: int, period_s: float
) -> dict[str, float]:
    def call(number: int) -> int:
        given = frames[number % len(frames)]
        frame = Frame(
            depth=given.depth, depth_scale=given.depth_scale, K=given.K, color=given.color
        )
        return len([_read_every_field(face) for face in tracker.process(frame).faces])

    return timing.time_calls(call, calls, period_s)


def time_peer(
    python: Path, kind: str, images: Path, calls: int, period_s: float
) -> dict[str, float]:
    command = [python, timing.__file__, kind, images, calls, period_s]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise DepthmarkError(
            f"{python} cannot run MediaPipe ({cause}): it needs mediapipe==0.10.21"
        )
    return json.loads(done.stdout.splitlines()[-1])


def speed(frames: list[Frame], peer_python: Path | None, settings: Settings) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    peers = [pair for pair in _PEERS.items() if settings.mode in ("auto", pair[0])]
    with TemporaryDirectory() as folder:
        images = Path(folder) / "images.npy"
        if peer_python:
            np.save(images, np.array([frame.color for frame in frames]))
        for pace, (calls, period_s) in _PACES.items():
            runs: dict[str, list[dict[str, float]]] = defaultdict(list)
            for _, (mode, peer) in product(range(_RUNS), peers):
                if peer_python:
                    theirs = time_peer(peer_python, peer, images, calls, period_s)
                    runs[f"mediapipe_{peer}"].append(theirs)
                for max_faces in (1, 4):
                    tracker = Tracker(mode, settings.backend, max_faces, weights=settings.weights)
                    ours = time_tracker(frames, tracker, calls, period_s)
                    if peer_python:
                        ours["times_faster"] = theirs["mean_ms"] / ours["mean_ms"]
                    runs[f"{mode}_max_faces_{max_faces}"].append(ours)
            figures[pace] = {
                name: {key: statistics.median(run[key] for run in each) for key in each[0]}
                for name, each in runs.items()
            }
    return figures
