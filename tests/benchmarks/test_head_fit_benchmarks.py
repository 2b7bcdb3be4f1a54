"""The head fit's benchmarks give known answers for known faces."""

import cv2
import numpy as np
import pytest
from helpers import DEMO, shared_data

from depthmark.benchmarks.accuracy.rendered.head_fit import surface_gaps_mm
from depthmark.benchmarks.accuracy.run import evaluate


def test_the_gap_is_to_the_surface_and_not_to_its_vertices():
    corners_mm = np.array([(0, 0, 0), (3, 0, 0), (0, 3, 0)], float)
    triangles_mm = np.array([corners_mm + np.array([3 * n, 0, 500]) for n in range(20)])
    gaps_mm = surface_gaps_mm(np.array([(31, 1, 502.0), (-4, 0, 503)]), triangles_mm)
    assert gaps_mm == pytest.approx([2, 5])


def test_a_person_fails_whose_rest_is_a_smile_and_whose_smile_is_a_rest(tmp_path):
    rest, smile = DEMO["color"][[0, 27], ..., ::-1]
    for person, (smiling, other) in enumerate([(smile, rest), (rest, smile)]):
        for number, photo in {1: rest, 2: smiling, 3: other, 5: other}.items():
            cv2.imwrite(str(tmp_path / f"0{person}-{number}m.jpg"), photo)
    figures = evaluate("neutral", tmp_path)
    assert (figures["people"], figures["neutral_at_rest"]) == (2, 1)
    assert figures["AU12_higher_when_smiling"] == figures["other_light_at_rest"] == 0.5


def test_the_weights_of_the_jaw_and_the_gaze_follow_a_rendered_person():
    figures = evaluate("blendshapes", shared_data("ict-facekit"), limit=1)
    correlations = figures["followed"]["blendshapes"]
    assert figures["followed"]["found"] == figures["frames"]
    assert correlations["jawOpen"] > 0.9
    assert max(correlations["eyeLookInLeft"], correlations["eyeLookOutLeft"]) > 0.7
