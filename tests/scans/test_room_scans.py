import re

import numpy as np
import pytest
from helpers import DEMO, demo_mesh

from depthmark.geometry import rotation_from_angles, square_pinhole
from depthmark.models.spec import INNER
from depthmark.scans import search
from depthmark.scans.landmarks import landmark_surface
from depthmark.scans.surface import Surface, checked
from depthmark.scans.units import size_problem
from depthmark.scans.views import Head
from depthmark.synthetic.canvas import Canvas, Material
from depthmark.synthetic.rooms.room import draw_room
from depthmark.synthetic.sensor_artifacts import random_stereo_sensor, simulate_flawed_depth

MESH, TRUTH_MM = demo_mesh()[1], DEMO["true_points_mm"][0]
TO_VIEWER = np.array([1, -1, -1]) / 1000


def viewer_export(has_person):
    """A room's points in metres, with the camera looking along -z, as the RealSense Viewer has."""
    rng, canvas = np.random.default_rng(2), Canvas(square_pinhole(260, 240, 135), 480, 270)
    draw_room(canvas, rng, 1900)
    if has_person:
        vertices, triangles = np.float32(MESH.vertices), np.int32(MESH.faces)
        canvas.mesh(np.eye(4), vertices, triangles, np.uint8([Material.SKIN]))
    depth_mm = simulate_flawed_depth(canvas, random_stereo_sensor(rng), rng)
    rows, columns = np.nonzero(depth_mm)
    rays = np.c_[columns, rows, np.ones(len(rows))] @ np.linalg.inv(canvas.K).T
    return rays * depth_mm[rows, columns, None] * TO_VIEWER


def cloud(points):
    return checked(points, np.empty((0, 3), int))


@pytest.mark.parametrize("angles_deg", [(0, 0, 0), (70, 20, 10)], ids=["as exported", "turned"])
def test_the_person_in_a_whole_room_is_found(angles_deg):
    turn = rotation_from_angles(*angles_deg)
    scan = landmark_surface(cloud(viewer_export(True) @ turn))
    assert np.linalg.norm(scan.points @ turn.T / TO_VIEWER - TRUTH_MM, axis=1)[INNER].mean() < 4


def test_an_empty_room_has_no_face(monkeypatch):
    monkeypatch.setattr(search, "_RADII_MM", (290, 650))  # These scales made faces of furniture.
    with pytest.raises(search.NoFaceError):
        landmark_surface(cloud(viewer_export(False)))


@pytest.mark.parametrize(
    ("eye_span", "radius", "words"),
    [(0.33, 2, "metres.* 330 mm"), (30, 400, "millimetres.* 30 mm"), (0.09, 2, ""), (9, 12, "")],
)
def test_a_size_is_impossible_only_in_every_usual_unit(eye_span, radius, words):
    problem = size_problem(Head(np.zeros(3), np.eye(3), 90 / eye_span), radius)
    assert bool(problem) == bool(words) and re.search(words, problem or "")


def test_a_coarse_mesh_gives_its_face_or_says_that_it_is_too_coarse():
    cells = np.round(MESH.vertices / 9)
    _, first, merged = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    coarse = Surface(np.array(MESH.vertices[first]), np.int32(merged.ravel()[MESH.faces]))
    assert len(coarse.vertices) < 2000
    assert np.linalg.norm(landmark_surface(coarse).points - TRUTH_MM, axis=1)[INNER].mean() < 4
    with pytest.raises(search.NoFaceError, match="too coarse"):
        landmark_surface(cloud(coarse.vertices[:200]))
