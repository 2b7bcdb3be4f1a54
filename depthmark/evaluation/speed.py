"""The Speed yardstick: the tracker against MediaPipe Face Mesh (lean), in alternating runs."""

import json
import statistics
import subprocess
from dataclasses import fields
from itertools import islice
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from depthmark.capture.sources import open_source
from depthmark.engine.tracker import Tracker
from depthmark.errors import DepthmarkError
from depthmark.evaluation import timing
from depthmark.face import Face
from depthmark.frame import Frame

WIDTH, HEIGHT = 848, 480
_MOST_FRAMES = 90
_RUNS = 3
_PACES = {"flat_out": (1000, 0.0), "at_30_hz": (150, 1 / 30)}  # calls, and their period
_read_every_field = attrgetter(*(field.name for field in fields(Face)))


def bench_frames(clip: str) -> list[Frame]:
    """The clip, scaled and padded to 848x480, and played there and back."""
    frames = []
    with open_source(clip) as source:
        for frame in islice(source, _MOST_FRAMES):
            if frame.color is None or frame.color_K is not None:
                raise DepthmarkError(f"{clip}: the bench needs colour that is aligned with depth")
            assert frame.depth is not None and frame.K is not None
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


def _time_tracker(
    frames: list[Frame], tracker: Tracker, calls: int, period_s: float
) -> dict[str, float]:
    def call(number: int) -> bool:
        given = frames[number % len(frames)]
        frame = Frame(
            depth=given.depth, depth_scale=given.depth_scale, K=given.K, color=given.color
        )
        return bool([_read_every_field(face) for face in tracker.process(frame).faces])

    return timing.time_calls(call, calls, period_s)


def _time_peer(python: Path, images: Path, calls: int, period_s: float) -> dict[str, float]:
    command = [python, timing.__file__, images, calls, period_s]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise DepthmarkError(
            f"{python} cannot run MediaPipe ({cause}): it needs mediapipe==0.10.21"
        )
    return json.loads(done.stdout.splitlines()[-1])


def speed(frames: list[Frame], peer_python: Path | None, weights: Path | None) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    with TemporaryDirectory() as folder:
        images = Path(folder) / "images.npy"
        if peer_python:
            np.save(images, np.array([frame.color for frame in frames]))
        for pace, (calls, period_s) in _PACES.items():
            runs: dict[str, list[dict[str, float]]] = {}
            for _ in range(_RUNS):
                for max_faces in (1, 4):
                    tracker = Tracker(mode="depth", max_faces=max_faces, weights=weights)
                    run = _time_tracker(frames, tracker, calls, period_s)
                    runs.setdefault(f"max_faces_{max_faces}", []).append(run)
                if peer_python:
                    run = _time_peer(peer_python, images, calls, period_s)
                    runs.setdefault("mediapipe_lean", []).append(run)
            peers = runs.get("mediapipe_lean", [])
            for name in runs.keys() - {"mediapipe_lean"}:
                for ours, peer in zip(runs[name], peers, strict=False):
                    ours["times_faster"] = peer["mean_ms"] / ours["mean_ms"]
            figures[pace] = {
                name: {key: statistics.median(run[key] for run in each) for key in each[0]}
                for name, each in runs.items()
            }
    return figures
