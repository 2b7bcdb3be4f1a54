"""The Speed benchmark: the tracker against MediaPipe Face Mesh, in alternating runs."""

import json
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from depthmark.benchmarks.speed import timing
from depthmark.benchmarks.speed.timing import Timing
from depthmark.capture.sources import open_source
from depthmark.config import Settings
from depthmark.engine.tracker import Tracker
from depthmark.errors import DepthmarkError
from depthmark.face import Face
from depthmark.frame import Frame
from depthmark.runtime.track import make_tracker

WIDTH, HEIGHT = 848, 480
_MAX_FRAMES = 90
_RUNS = 3
# The searches for more faces repeat every 96 frames, so each run has whole rounds of them.
_PACES = {"at_30_hz": (192, 1 / 30), "in_a_loop": (960, 0.0)}  # The calls, and their period in s.
# The modes that give irises are set against the peer that gives them.
_PEERS = {"depth": "lean", "color": "refined", "fused": "refined"}
_read_every_field = attrgetter(*(field.name for field in fields(Face)))


def bench_frames(clip: str) -> list[Frame]:
    """Return the clip, scaled and padded to 848x480, and played there and back."""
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


def time_tracker(frames: list[Frame], tracker: Tracker, calls: int, period_s: float) -> Timing:
    """Time building each `Frame`, processing it, and reading every field but the mesh."""

    def call(number: int) -> int:
        given = frames[number % len(frames)]
        frame = Frame(
            depth=given.depth, depth_scale=given.depth_scale, K=given.K, color=given.color
        )
        return len([_read_every_field(face) for face in tracker.process(frame).faces])

    return timing.time_calls(call, calls, period_s)


def time_peer(python: Path, images: Path, kind: str, calls: int, period_s: float) -> Timing:
    """Time the `process` call of MediaPipe "lean" or "refined", on the images in an .npy file."""
    command = [python, timing.__file__, kind, images, calls, period_s]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise DepthmarkError(
            f"{python} cannot run MediaPipe ({cause}): it needs mediapipe==0.10.21"
        )
    return json.loads(done.stdout.splitlines()[-1])


def speed(frames: list[Frame], peer_python: Path | None, settings: Settings) -> dict[str, Any]:
    """Return each mode's figures at 30 Hz and in a loop, as the medians of alternating runs.

    Args:
        frames: A clip from `bench_frames` that shows one face.
        peer_python: A Python that has MediaPipe. Without one, there are no ratios.
        settings: The tracker's settings. The mode "auto" stands for all three modes.
    """
    modes: list[str] = list(_PEERS) if settings.mode == "auto" else [settings.mode]
    with TemporaryDirectory() as folder:
        images = Path(folder) / "images.npy"
        np.save(images, np.array([frame.color for frame in frames]))
        peer = partial(time_peer, peer_python, images) if peer_python else None
        return {
            name: _medians([_one_round(frames, modes, settings, peer, pace) for _ in range(_RUNS)])
            for name, pace in _PACES.items()
        }


def _one_round(
    frames: list[Frame],
    modes: list[str],
    settings: Settings,
    peer: Callable[..., Timing] | None,
    pace: tuple[int, float],
) -> dict[str, Timing]:
    """Time each mode once, each right after the peer that it is set against."""
    figures: dict[str, Timing] = {}
    for mode in modes:
        theirs = peer(_PEERS[mode], *pace) if peer else None
        tracker = make_tracker(settings.model_copy(update={"mode": mode}))
        tracker.warm_up()
        figures[mode] = ours = time_tracker(frames, tracker, *pace)
        if theirs:
            ours["times_faster"] = theirs["mean_ms"] / ours["mean_ms"]
            ours["times_less_cpu"] = theirs["cpu_ms"] / ours["cpu_ms"]
            figures[f"mediapipe_{_PEERS[mode]}"] = theirs
    return figures


def _medians(rounds: list[dict[str, Timing]]) -> dict[str, Timing]:
    return {
        name: {key: statistics.median(each[name][key] for each in rounds) for key in first}
        for name, first in rounds[0].items()
    }
