"""The movement benchmarks give known answers for known trackers."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from helpers import DEMO

from depthmark import Frame, Pose
from depthmark.benchmarks.accuracy.real.lids import drooped
from depthmark.benchmarks.accuracy.real.movement import score_slide
from depthmark.benchmarks.accuracy.real.photos import Photo
from depthmark.benchmarks.accuracy.sides import asymmetry_slopes, side_differences
from depthmark.geometry import project, rotation_from_angles, square_pinhole

TRUE_PX = project(DEMO["true_points_mm"][0].astype(float), DEMO["K"])
LABELS_PX = (TRUE_PX - TRUE_PX.mean(axis=0)) * 3 + 160


def dot_at(point_px):
    y, x = np.indices((320, 320))
    spot = np.exp(-((x - point_px[0]) ** 2 + (y - point_px[1]) ** 2) / 2)
    return cv2.merge([(255 * spot).astype(np.uint8)] * 3)


def centre_of(color):
    moments = cv2.moments(color[..., 0])
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


class DotTracker:
    """Reports a share of a dot's movement, less a running mean of it."""

    def __init__(self, point, share, forgetting):
        self.point, self.share, self.forgetting = point, share, forgetting

    def reset(self):
        self.mean_px = np.zeros(2)

    def process(self, frame):
        moved_px, points_px = centre_of(frame.color) - LABELS_PX[self.point], LABELS_PX.copy()
        self.mean_px += self.forgetting * (moved_px - self.mean_px)
        points_px[self.point] += self.share * (moved_px - self.mean_px)
        return SimpleNamespace(faces=[SimpleNamespace(points_px=points_px)])


@pytest.mark.parametrize(("feature", "point"), [("brow", 24), ("corner", 54)])
@pytest.mark.parametrize(("share", "forgetting"), [(1, 0), (0.5, 0), (1, 0.01)])
def test_movement_of_a_tracker_with_known_faults(feature, point, share, forgetting):
    K, depth = square_pinhole(1000, 160, 160), np.full((320, 320), 500)
    frame = Frame(depth=depth, depth_scale=0.001, K=K, color=dot_at(LABELS_PX[point]))
    face = SimpleNamespace(
        points_px=LABELS_PX, points_mm=np.full((68, 3), 500.0), pose=Pose.from_matrix(np.eye(4))
    )
    scores = score_slide(DotTracker(point, share, forgetting), frame, face, feature, is_left=True)
    early, late = (1 - forgetting) ** np.array([10, 150])
    assert scores == pytest.approx(
        {
            "share": share * early,
            "drift_mm": 6 * (early - late),
            "after_image_mm": 6 * (1 - late) * early,
            "other_side_mm": 0,
            "nose_tip_mm": 0,
        },
        abs=0.05,  # The dot has only 8 bits.
    )


@pytest.mark.parametrize("point", [19, 24, 48, 54])
def test_a_drooped_photo_s_labels_follow_its_pixels(point):
    color, labels_px = drooped(Photo(dot_at(LABELS_PX[point]), LABELS_PX), np.random.default_rng(0))
    assert centre_of(color) == pytest.approx(labels_px[point], abs=0.3)
    assert (abs(side_differences(labels_px) - side_differences(LABELS_PX)) > 1.5).all()


def test_asymmetry_does_not_depend_on_roll():
    sides = np.array([LABELS_PX, LABELS_PX, LABELS_PX])
    sides[1, [54, 43, 44, 24], 1] += 6
    sides[2, [54, 43, 44, 24], 1] += 3
    rolled = sides @ rotation_from_angles(0, 0, 25)[:2, :2]
    rest, true, half = side_differences(rolled)[:, None]
    assert true - rest == pytest.approx(np.array([[-6, -6, -1.2]]), rel=0.05)
    slopes = asymmetry_slopes(true - rest, half - rest)
    assert list(slopes.values()) == pytest.approx([0.5] * 3, abs=0.02)
