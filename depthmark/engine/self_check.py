"""Compares two ways of running the networks, on the demo clip."""

import math
import statistics
import time
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

from depthmark.defaults import DEMO_CLIP, DEMO_DISTANCE_MM
from depthmark.engine.core.batching import Load, gather, run
from depthmark.engine.preprocess import Preprocessor
from depthmark.engine.tracking.estimator import FaceEstimator
from depthmark.engine.tracking.tracks import TrackManager
from depthmark.frame import Frame

_EVERY_FRAMES = 4
_TIMED_FRAMES, _CAMERA_PERIOD_S = 12, 1 / 30


@cache
def _demo_frames() -> list[Frame]:
    with np.load(DEMO_CLIP) as clip:
        images = zip(
            *(clip[name][::_EVERY_FRAMES].copy() for name in ("depth", "color")), strict=True
        )
        return [Frame(depth=d, depth_scale=0.001, K=clip["K"], color=c) for d, c in images]


def demo_points_mm(route: str, folder: Path, load: Load) -> list[np.ndarray]:
    """Return one route's points in some of the demo's frames, with the networks that `load` gives.

    Each frame is taken as a still, so that every network of the route has a part in each.
    """
    estimator = FaceEstimator({route: folder}, load)
    stills = [
        (TrackManager(estimator, 1), Preprocessor(route).prepare(frame).sensors)
        for frame in _demo_frames()
    ]
    run(gather([tracks.update(sensors, 0) for tracks, sensors in stills]))
    faces_mm = [t.latest.points_mm for tracks, _ in stills for t in tracks.assign_ids(count())]
    # Colour only assumes a distance, so its points are compared at that of the demo's head.
    return [p * (DEMO_DISTANCE_MM / p[:, 2].mean() if route == "color" else 1) for p in faces_mm]


def demo_gap_mm(route: str, folder: Path, load: Load, load_other: Load) -> float:
    """Return the mean distance between their points, or infinity unless both find all faces."""
    ours, theirs = (demo_points_mm(route, folder, each) for each in (load, load_other))
    if len(ours) != len(theirs) or not ours:
        return math.inf
    return float(np.linalg.norm(np.subtract(ours, theirs), axis=-1).mean())


def tracking_ms(estimator: FaceEstimator, sources: int) -> float:
    """Return the median time of a frame, when so many sources each show the demo's face.

    The frames come at a camera's pace, since caches cool and a GPU slows down between them.
    """
    mode = estimator.routes[0] if len(estimator.routes) == 1 else "auto"
    managers, times_ms = [TrackManager(estimator, 1) for _ in range(sources)], []
    for frame in _demo_frames()[:_TIMED_FRAMES]:
        sensors, start_s = Preprocessor(mode).prepare(frame).sensors, time.perf_counter()
        run(gather([tracks.update(sensors, _CAMERA_PERIOD_S) for tracks in managers]))
        times_ms.append((time.perf_counter() - start_s) * 1000 / sources)
        time.sleep(_CAMERA_PERIOD_S)
    return statistics.median(times_ms)
