"""Writes the matrices by which `engine.likeness` tells a face's movement from the network's errors.

python -m depthmark.training.movement ICT-FaceKit depthmark/models/weights/movement.npy
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator, default_rng

from depthmark.engine.tracker import Tracker
from depthmark.frame import Frame
from depthmark.geometry import square_pinhole
from depthmark.models.spec import NUM_LANDMARKS
from depthmark.synthetic import scene
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.person import PersonRenderer, load_people
from depthmark.synthetic.sensor_noise import random_sensor, simulate_depth

_MODES = 40
_VIVIDNESS = 2.0  # on the expressions' variance: a little noise is better than a damped movement
_CORNERS, _DROOP_MM = ((48, 60), (54, 64)), 4.0  # each may also sink by itself
_VIEWS_OF_EACH, _EXPRESSIONS_EACH = 6, 20
_FRAME_MM, _LOST_MM = 340, 5.0
_MIN_ERROR_MM = 0.7  # of each point by itself: else the filter would magnify an image's noise


def _errors_mm(people: PersonRenderer, tracker: Tracker, rng: Generator) -> list[np.ndarray]:
    """In the head's frame, of one person from several sides, less the error that all share."""
    sensor, who = random_sensor(rng), rng.integers(2**31)
    centre_mm, errors_mm = np.array([0, 0, scene.log_uniform(rng, 330, 1200)]), []
    side_px = round(_FRAME_MM * sensor.focal_px / centre_mm[2])
    K = square_pinhole(sensor.focal_px, side_px / 2, side_px / 2)
    first = scene.training_placement(rng, centre_mm, 1.0)
    for _ in range(_VIEWS_OF_EACH):
        canvas, turned = Canvas(K, side_px, side_px), scene.random_placement(rng, centre_mm, 1.0)
        truth = people.draw(canvas, default_rng(who), replace(first, rotation=turned.rotation))
        frame = Frame(depth=simulate_depth(canvas, sensor, rng), depth_scale=0.001, K=K)
        tracker.reset()
        for face in tracker.process(frame).faces:
            errors_mm.append(((face.points_mm - truth.points_mm) @ truth.rotation).ravel())
    kept_mm = [each for each in errors_mm if each.std() < _LOST_MM]
    return [each - np.mean(kept_mm, axis=0) for each in kept_mm]


def movement_filter(people: PersonRenderer, count: int) -> np.ndarray:
    """(2, modes, 204): what reads each mode from a departure, and how that mode moves the points.

    Together they are the Wiener filter for expressions among errors, from `count` people.
    """
    rng, tracker = default_rng(0), Tracker("depth", max_faces=1)
    errors_mm = [each for _ in range(count) for each in _errors_mm(people, tracker, rng)]
    noise = np.cov(errors_mm, rowvar=False) + _MIN_ERROR_MM**2 * np.eye(3 * NUM_LANDMARKS)
    moves_mm = [
        people.movement_mm(scene.training_placement(rng, np.ones(3), 1.0))[:NUM_LANDMARKS].ravel()
        for _ in range(count * _EXPRESSIONS_EACH)
    ]
    droops_mm = np.zeros((len(_CORNERS), NUM_LANDMARKS, 3))
    droops_mm[[[0], [1]], _CORNERS, 1] = _DROOP_MM
    droops = sum(np.outer(droop_mm, droop_mm) for droop_mm in droops_mm)
    signal = _VIVIDNESS * np.cov(moves_mm, rowvar=False) + droops
    variances, modes = np.linalg.eigh(signal)
    modes = modes[:, -_MODES:] * np.sqrt(variances[-_MODES:])
    return np.array([np.linalg.solve(modes @ modes.T + noise, modes).T, modes.T], np.float32)


if __name__ == "__main__":
    np.save(sys.argv[2], movement_filter(load_people(Path(sys.argv[1])), 400))
