"""Results of a made-up face whose every movement is known, so that no tracker is needed."""

from contextlib import closing

import numpy as np
from helpers import whole_face

from depthmark import Pose, Result, mesh
from depthmark.geometry import rigid_transform, rotation_from_angles
from depthmark.names import POINT_NAMES
from depthmark.streaming.outputs.base import RunMetadata
from depthmark.streaming.outputs.files import open_file

AT_REST_MM = mesh.rig(None)[0][:68].astype(float)
LIDS = {"right": ([37, 38], [41, 40]), "left": ([43, 44], [47, 46])}
for _upper, _lower in LIDS.values():
    AT_REST_MM[_upper, 1] = AT_REST_MM[_lower, 1] - 10
IRISES_MM = np.array([AT_REST_MM[upper + lower].mean(axis=0) for upper, lower in LIDS.values()])
EVENTS = "label,start_s,end_s\nrest,0,1\nsmile,1,3\nbrows,3,5\nclose,5,7\nblinks,7,10\npa,10,13\n"


def held(time_s, start_s, end_s, ramp_s=0.3):
    """Rises from 0 to 1 and falls again, with a peak slope of pi / 2 / ramp_s."""
    share = np.clip(np.minimum(time_s - start_s, end_s - time_s) / ramp_s, 0, 1)
    return (1 - np.cos(np.pi * share)) / 2


def palsy(noise_mm=0.0, rate_hz=30):
    """Returns the times and the points of a face that is weak on the left, acting `EVENTS`."""
    time_s = np.arange(13 * rate_hz) / rate_hz
    points_mm = np.tile(AT_REST_MM, (len(time_s), 1, 1))

    def move(points, by_mm, shares):
        points_mm[:, points] += shares[:, None, None] * np.array(by_mm)

    move([48], (-6, -8, 0), held(time_s, 1.2, 2.8))
    move([54], (0, -3.2, 2.4), held(time_s, 1.2, 2.8))
    move(range(17, 22), (0, -8, 0), held(time_s, 3.2, 4.8))
    move(range(22, 27), (0, -2, 0), held(time_s, 3.2, 4.8))
    move(LIDS["right"][0], (0, 10, 0), held(time_s, 5.2, 6.8))
    move(LIDS["left"][0], (0, 7, 0), held(time_s, 5.2, 6.8))
    blinks = sum(held(time_s, at_s - 0.1, at_s + 0.1, 0.1) for at_s in (7.5, 8.5, 9.5))
    move(LIDS["right"][0], (0, 10, 0), blinks)
    move(LIDS["left"][0], (0, 1.2, 0), blinks)
    speech = (time_s > 10) * (1 - np.cos(2 * np.pi * 4.3 * (time_s - 10))) / 2
    move([55, 56, 57, 58, 59, 65, 66, 67], (0, 9, 0), speech)
    return time_s, points_mm + np.random.default_rng(1).normal(0, noise_mm, points_mm.shape)


def face_at(points_mm, yaw_deg=0.0, position_mm=(10, 20, 600), **changes):
    rotation = rotation_from_angles(yaw_deg, 7, -5)
    fields = {
        "points_head_mm": points_mm.astype(np.float32),
        "pose": Pose.from_matrix(rigid_transform(rotation, np.array(position_mm, float))),
        "iris_mm": (IRISES_MM @ rotation.T + position_mm).astype(np.float32),
        "score": 0.99,
        "visible": np.ones(68, bool),
        "distances_mm": {"right_eye_opening": 10.0, "left_eye_opening": 10.0},
    }
    return whole_face(**fields | changes)


def results_of(time_s, points_mm, source="camera"):
    return [
        Result("run", source, n, round(at_s * 1e9), float(at_s), [face_at(mm, 10 * np.sin(at_s))])
        for n, (at_s, mm) in enumerate(zip(time_s, points_mm, strict=True))
    ]


def save(path, results, events=EVENTS, names=POINT_NAMES):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(open_file(path, RunMetadata("0.4.0", "abc", {}, names))) as file:
        for result in results:
            file.write(result)
    if events:
        path.with_suffix(".events.csv").write_text(events, encoding="utf-8")
    return path
