"""Speed at three resolutions, with no face, one, four and ten."""

import statistics
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from depthmark.benchmarks.speed.tracker import time_peer, time_tracker
from depthmark.config import Settings
from depthmark.engine.tracker import Tracker
from depthmark.frame import Frame
from depthmark.geometry import square_pinhole

_SIZES = ((424, 240), (848, 480), (1280, 720))
_GRIDS = {1: (1, 1), 4: (4, 1), 10: (5, 2)}  # The columns and the rows.
_FRAMES, _CALLS, _FIRSTS = 24, 96, 5
_SHUFFLED_PX = 16
_KEPT_WIDTH, _KEPT_HEIGHT = 0.36, 0.8  # This much around the frame's middle holds the head.


def _crowd(frame: Frame, size: tuple[int, int], faces: int) -> Frame:
    """Return copies of the frame's middle. Smaller ones are set back, to keep their size."""
    assert not (frame.depth is None or frame.color is None or frame.K is None)
    (height, width), (columns, rows) = frame.depth.shape, _GRIDS[faces]
    shrink = min(1, 1 / (columns * _KEPT_WIDTH), 1 / (rows * _KEPT_HEIGHT))
    zoom, cell = shrink * size[0] / width, (size[0] // columns, size[1] // rows)
    fit = np.c_[zoom * np.eye(2), (np.array(cell) - zoom * np.array([width, height])) / 2]
    depth, color = (
        cv2.warpAffine(image, fit, cell, flags=cv2.INTER_NEAREST)
        for image in (frame.depth, frame.color)
    )
    set_back = np.median(depth[depth > 0]) * (1 / shrink - 1)
    depth = (depth + set_back * (depth > 0)).astype(depth.dtype)
    return Frame(
        depth=np.tile(depth, (rows, columns)),
        depth_scale=frame.depth_scale,
        K=square_pinhole(frame.K[0, 0] * size[0] / width, size[0] / 2, size[1] / 2),
        color=np.tile(color, (rows, columns, 1)),
    )


def faceless(frame: Frame) -> Frame:
    """Return the frame in shuffled bands, which leave as much to search and nothing to find."""
    assert frame.depth is not None and frame.color is not None
    rng, band_px = np.random.default_rng(0), _SHUFFLED_PX * len(frame.depth) // 480
    rows, columns = (
        np.argsort(rng.permutation(side)[np.arange(side) // band_px], kind="stable")
        for side in frame.depth.shape
    )
    depth, color = (np.ascontiguousarray(i[rows][:, columns]) for i in (frame.depth, frame.color))
    return Frame(depth=depth, depth_scale=frame.depth_scale, K=frame.K, color=color)


def _first_frame(tracker: Tracker, frame: Frame) -> dict[str, float]:
    times_ms = []
    for _ in range(_FIRSTS):
        tracker.reset()
        start_s = time.perf_counter()
        tracker.process(frame)
        times_ms.append((time.perf_counter() - start_s) * 1000)
    return {"first_frame_ms": statistics.median(times_ms)}


def crowds(clip: list[Frame], peer_python: Path | None, settings: Settings) -> dict[str, Any]:
    """Time each crowd in a loop, with `max_faces` at its size, or at the default for no face."""
    figures: dict[str, Any] = {}
    modes = ("depth", "color", "fused") if settings.mode == "auto" else (settings.mode,)
    for size, faces in product(_SIZES, (0, *_GRIDS)):
        frames = [_crowd(frame, size, faces or 1) for frame in clip[:_FRAMES]]
        frames = frames if faces else list(map(faceless, frames))
        frames += frames[-2:0:-1]
        row = figures["{}x{}, {} faces".format(*size, faces)] = {}
        for mode in modes:
            most = faces or settings.max_faces
            tracker = Tracker(mode, settings.backend, most, weights=settings.weights)
            tracker.warm_up()
            row[mode] = _first_frame(tracker, frames[0]) | time_tracker(frames, tracker, _CALLS, 0)
        if peer_python and not faces:
            with TemporaryDirectory() as folder:
                np.save(images := Path(folder, "images.npy"), np.array([f.color for f in frames]))
                row["mediapipe_lean"] = time_peer(peer_python, images, "lean", _CALLS, 0)
    return figures
