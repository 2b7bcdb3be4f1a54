"""The benchmarks on rendered heads: Synthetic and Response."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from depthmark.benchmarks.accuracy.common import (
    NewTracker,
    both_stages,
    distances,
    find,
    in_mm,
    mean,
    slope,
)
from depthmark.benchmarks.accuracy.rendered.subjects import MODES
from depthmark.engine.head_fit.blendshapes import name_true_weights
from depthmark.engine.tracker import Tracker
from depthmark.face import Face
from depthmark.frame import Frame
from depthmark.geometry import angles_from_rotation, square_pinhole
from depthmark.names import DISTANCES
from depthmark.synthetic import scene
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.head_model import load_head_model
from depthmark.synthetic.person import GroundTruth, PersonRenderer
from depthmark.synthetic.sensor_noise import random_sensor, simulate_depth
from depthmark.synthetic.sequences import photograph

# These seeds are far from any training seed. Neither set may ever be eased.
SYNTHETIC_SEED, RESPONSE_SEED = 20270102, 20270103
SYNTHETIC_FRAMES, RESPONSE_FRAMES = 1000, 400
_RANGE_MM = (200.0, 1500.0)
_RESPONSE_SIZES = (0.7, 1.15)
_SPANS = {"eye_corners": (36, 45), "mouth_width": (48, 54), "mouth_opening": (62, 66)}


class Render(NamedTuple):
    """A rendered still, with its true points, those that are in sight, and its kind of sensor."""

    frame: Frame
    truth: GroundTruth
    visible: np.ndarray
    sensor: str


def renders(
    people: PersonRenderer, seed: int, count: int, for_response: bool = False
) -> Iterator[Render]:
    """Yield whole frames at each sensor's own resolution, 58 by 58 degrees.

    Response leaves out whatever covers the face, since a hidden mouth has no measurable opening.
    Its frames also have a colour image.
    """
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        while True:
            sensor = random_sensor(rng)
            side_px = round(1.1 * sensor.focal_px)
            canvas = Canvas(
                square_pinhole(sensor.focal_px, side_px / 2, side_px / 2), side_px, side_px
            )
            distance_mm = scene.log_uniform(rng, *_RANGE_MM)
            reach = max(0.5 - 110 / distance_mm, 0)  # This keeps the face inside the frame.
            centre_mm = scene.random_position(rng, distance_mm, (reach, reach))
            placement = scene.random_placement(rng, centre_mm, scene.random_size(rng))
            if for_response:
                placement = replace(placement, size=rng.uniform(*_RESPONSE_SIZES))
                truth = people.draw(canvas, rng, placement, bare=True)
            else:
                truth = scene.draw_face_scene(canvas, people, rng, placement)[0]
            visible = canvas.sees(truth.points_mm)
            if visible.sum() >= scene.MIN_VISIBLE_POINTS:
                break
        depth_mm = simulate_depth(canvas, sensor, rng)
        color = photograph(canvas, truth) if for_response else None
        frame = Frame(depth=depth_mm, depth_scale=0.001, K=canvas.K, color=color)
        yield Render(frame, truth, visible, sensor.kind)


def _find(tracker: Tracker, render: Render) -> Face | None:
    return find(tracker, render.frame, lambda f: distances(in_mm(f), render.truth.points_mm).mean())


def _groups(render: Render) -> list[str]:
    centre_mm = render.truth.points_mm.mean(axis=0)
    yaw_deg = abs(angles_from_rotation(scene.facing_camera(centre_mm).T @ render.truth.rotation)[0])
    return [
        "all",
        f"sensor {render.sensor}",
        "yaw " + ("0-30" if yaw_deg < 30 else "30-60" if yaw_deg < 60 else "60-90"),
        "range "
        + ("0.2-0.5" if centre_mm[2] < 500 else "0.5-1" if centre_mm[2] < 1000 else "1-1.5"),
    ]


def synthetic(
    head_model: Path, new_tracker: NewTracker, limit: int | None = None
) -> dict[str, Any]:
    """Return depth's 3D error on the Synthetic set, or on its first `limit` stills."""
    people = PersonRenderer(load_head_model(head_model))
    return score_synthetic(renders(people, SYNTHETIC_SEED, limit or SYNTHETIC_FRAMES), new_tracker)


def score_synthetic(frames: Iterator[Render], new_tracker: NewTracker) -> dict[str, Any]:
    """Return the share found and the error, for all the frames and for each group of them."""
    trackers = both_stages(new_tracker)
    errors_mm: dict[str, list[float | None]] = defaultdict(list)
    within_sigma, right_visibility = [], []
    for render in frames:
        for stage, tracker in trackers.items():
            face, error_mm = _find(tracker, render), None
            if face is not None:
                errors = distances(in_mm(face), render.truth.points_mm)
                error_mm = float(errors.mean())
                if stage == "refined":
                    within_sigma.append(np.mean(errors < 2.5 * np.asarray(face.sigma_mm)))
                    right_visibility.append(np.mean(face.visible == render.visible))
            for group in _groups(render) if stage == "refined" else [stage]:
                errors_mm[group].append(error_mm)

    def summary(values: list[float | None]) -> dict[str, Any]:
        found = [value for value in values if value is not None]
        return {"frames": len(values), "found": len(found) / len(values), "error_mm": mean(found)}

    return {
        **summary(errors_mm.pop("all")),
        "within_2.5_sigma": mean(within_sigma),
        "visibility_right": mean(right_visibility),
        **{group: summary(values) for group, values in sorted(errors_mm.items())},
    }


def response(head_model: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return the slope of each measured distance against its true value, on `limit` stills.

    The top level is for depth alone, and takes three distances from the points, hidden or not.
    "reported" has each mode's slope for every key of `distances_mm`, where that is reported.
    """
    people = PersonRenderer(load_head_model(head_model))
    trackers, count = {mode: new_tracker(mode=mode) for mode in MODES}, limit or RESPONSE_FRAMES
    found: dict[str, list[tuple[Face, GroundTruth]]] = {mode: [] for mode in MODES}
    for render in renders(people, RESPONSE_SEED, count, for_response=True):
        for mode, tracker in trackers.items():
            if face := _find(tracker, render):
                found[mode].append((face, render.truth))
    figures: dict[str, Any] = {"frames": count, "found": len(found["depth"]) / count}
    pairs = np.reshape([(t.points_mm, in_mm(f)) for f, t in found["depth"]], (-1, 2, 68, 3))
    for name, (a, b) in _SPANS.items():
        figures[f"{name}_slope"] = slope(*distances(pairs[:, :, a], pairs[:, :, b]).T)
    return figures | {
        "reported": {mode: _reported_slopes(faces) for mode, faces in found.items()},
        "blendshape_correlation": blendshape_correlations(found["depth"]),
    }


def _reported_slopes(found: list[tuple[Face, GroundTruth]]) -> dict[str, float | None]:
    pairs = defaultdict(list)
    for face, truth in found:
        for name, measured_mm in face.distances_mm.items():
            ends_mm = truth.points_mm[np.reshape(DISTANCES[name], (2, 2))].mean(axis=1)
            pairs[name].append((distances(*ends_mm), measured_mm))
    return {name: slope(*np.array(pairs[name]).T) for name in DISTANCES if name in pairs}


def blendshape_correlations(found: list[tuple[Face, GroundTruth]]) -> dict[str, float]:
    """Return each weight's correlation with the truth, over the faces that report it."""
    pairs = defaultdict(list)
    for face, truth in found:
        true_weights = name_true_weights(truth.expression)
        for name, weight in face.blendshapes.items():
            pairs[name].append((weight, true_weights[name]))
    varied = {name: np.array(each).T for name, each in sorted(pairs.items())}
    return {name: np.corrcoef(each)[0, 1] for name, each in varied.items() if each.std(1).all()}
