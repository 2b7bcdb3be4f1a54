"""Made-up results for the viewer's tests, which need no engine."""

import time

import numpy as np
from helpers import DEMO, demo_frame, free_endpoint, whole_face

from depthmark import Pose, Result, mesh
from depthmark.geometry import project, rigid_transform

FRAME = demo_frame(color=DEMO["color"][0])
DEMO_HEAD_MM = DEMO["true_points_mm"][0, [36, 45]].mean(axis=0)


def free_port():
    return int(free_endpoint().rpartition(":")[2])


def face_at(position_mm=DEMO_HEAD_MM, metric=True, **changes):
    """An average face that looks at the camera, by default where the demo's head is."""
    points_mm = mesh.load_mesh_model().mean_mm[:68] + position_mm
    iris_mm = np.stack([points_mm[36:42].mean(axis=0), points_mm[42:48].mean(axis=0)])
    fields = {
        "id": 0,
        "points_mm": points_mm,
        "points_px": project(points_mm, DEMO["K"]),
        "visible": np.ones(68, bool),
        "pose": Pose.from_matrix(rigid_transform(np.eye(3), np.array(position_mm)), not metric),
        "iris_mm": iris_mm,
        "iris_px": project(iris_mm, DEMO["K"]),
    }
    if not metric:
        fields |= dict.fromkeys(["points_mm", "iris_mm", "mesh_coefficients"])
        fields |= {"route": "color", "distances_mm": {}}
    return whole_face(**fields | changes)


def publish(page, time_s, *faces, source="camera", frame=None, age_s=0.0, run_id="run"):
    result = Result(run_id, source, round(time_s * 30), 0, time_s, list(faces))
    page.add(result, frame, time.monotonic() - age_s)
