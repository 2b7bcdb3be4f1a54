import cv2
import numpy as np
import pytest
from helpers import DEMO, demo_frame

from depthmark import Frame, Tracker
from depthmark.geometry import project
from depthmark.models.spec import EYE_POINTS


def still(mode, frame):
    (face,) = Tracker(mode, smooth=False).process(frame).faces
    return face


@pytest.mark.parametrize("mode", ["color", "fused"])
def test_each_iris_lies_between_its_own_lids(mode):
    face = still(mode, demo_frame(color=DEMO["color"][0]))
    assert np.abs(face.iris_px - face.points_px[EYE_POINTS].mean(axis=1)).max() < 2
    assert np.linalg.norm(face.gaze_by_eye, axis=1) == pytest.approx([1, 1], abs=1e-3)
    assert face.gaze[2] < -0.9, "the demo's head looks towards the camera"
    if mode == "fused":
        assert project(face.iris_mm, DEMO["K"]) == pytest.approx(face.iris_px, abs=0.5)


def test_depth_alone_invents_no_eyes():
    face = still("depth", demo_frame())
    assert (face.iris_px, face.iris_mm, face.gaze, face.gaze_by_eye) == (None,) * 4


def test_a_mirror_image_has_the_mirrored_gaze():
    color = DEMO["color"][10]
    face, mirrored = (still("color", Frame(color=c)) for c in (color, cv2.flip(color, 1)))
    assert abs(face.gaze[0]) > 0.2, "the head is turned in this frame"
    assert mirrored.gaze == pytest.approx(face.gaze * (-1, 1, 1), abs=0.08)
    assert mirrored.iris_px[::-1, 0] == pytest.approx(423 - face.iris_px[:, 0], abs=0.7)
