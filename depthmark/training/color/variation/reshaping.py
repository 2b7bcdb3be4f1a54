"""Move a labelled face's points: to another person's shape, another pose and another expression.

Each lid, brow and mouth corner also moves by itself, so that a network cannot learn to copy one
side of the face from the other. Only labels change here, and `warp.py` makes the pixels follow.
"""

import numpy as np
from numpy.random import Generator

from depthmark.geometry import rotation_from_angles
from depthmark.models.spec import BROW_POINTS, EXPRESSIONS, EYE_POINTS, NUM_LANDMARKS
from depthmark.synthetic.expressions import random_expression, vivid_expression
from depthmark.synthetic.head_model import HeadModel
from depthmark.synthetic.person import spread_mm
from depthmark.training.color.variation.drawing import head_down, head_rotation

_BLINKS = [EXPRESSIONS.index(f"eyeBlink{side}") for side in ("Right", "Left")]
_IS_LID_SHAPE = np.array([name.startswith("eye") for name in EXPRESSIONS])
_JAW_OPEN = EXPRESSIONS.index("jawOpen")
_UPPER_LIPS, _LOWER_LIPS = [61, 62, 63], [67, 66, 65]
_MIN_GAP_MM = 0.1  # Two edges that met exactly could not be told apart by the warp.


def _room(sample: np.ndarray) -> float:
    """Return 1 for a frontal face. A turned one can change less before its nose hides its cheek."""
    return float(sample["axes"][0, 0]) ** 5


class Reshaper:
    """Changes the labels of a sample in place, with the head model's modes and freehand."""

    def __init__(self, model: HeadModel) -> None:
        self._identity_mm, self._expression_mm = (
            modes[:, : NUM_LANDMARKS * 3].reshape(-1, NUM_LANDMARKS, 3)
            for modes in (model.identity, model.expression)
        )
        self._neutral_mm = model.neutral[:NUM_LANDMARKS]

    def change_person(self, sample: np.ndarray, rng: Generator) -> None:
        """Give the face other proportions, now and then a child's."""
        moves_mm = np.tensordot(
            rng.normal(0, rng.uniform(0, 0.7) * _room(sample), len(self._identity_mm)),
            self._identity_mm,
            1,
        )
        if rng.random() < 0.2:  # A child's face is short below the eyes, with a small, flat nose.
            childish, (x_mm, y_mm, z_mm) = rng.uniform(0.05, 0.22), self._neutral_mm.T
            moves_mm[:, 1] -= childish * (y_mm + 30).clip(0) * np.interp(y_mm, (0, 75), (1.2, 0.8))
            moves_mm[:, 2] += 1.5 * childish * (-105 - z_mm).clip(0)
            moves_mm[48:, 0] -= 0.6 * childish * x_mm[48:]
        for eye in EYE_POINTS:  # An eye keeps its shape, since its pixels are copied whole.
            moves_mm[eye] = moves_mm[eye].mean(axis=0)
        moves_mm[_UPPER_LIPS] = moves_mm[_LOWER_LIPS]
        zoom = spread_mm(self._neutral_mm) / spread_mm(self._neutral_mm + moves_mm)
        moves_mm = (moves_mm - moves_mm.mean(axis=0)) @ head_rotation(sample).T
        self._move_skull(sample, (sample["points"] + moves_mm) * zoom)

    def turn(self, sample: np.ndarray, rng: Generator) -> None:
        """Turn the head a little."""
        yaw_deg, pitch_deg = rng.normal(0, (9, 10)).clip(-22, 22) * _room(sample)
        rotation = rotation_from_angles(yaw_deg, pitch_deg, 0)
        self._move_skull(sample, sample["points"] @ rotation.T)
        for name in ("axes", "gaze"):
            sample[name] = sample[name] @ rotation.T

    def change_expression(self, sample: np.ndarray, rng: Generator) -> None:
        """Add an expression of the head model's, or a shout. The lids are left alone."""
        weights = vivid_expression(rng)[0] if rng.random() < 0.4 else random_expression(rng)
        if rng.random() < 0.15:
            weights[_JAW_OPEN] = rng.uniform(0.2, 1.1)
        weights = np.minimum(weights, (1.3 - sample["expression"]).clip(0)) * ~_IS_LID_SHAPE
        moves_mm = np.tensordot(weights, self._expression_mm, 1) @ head_rotation(sample).T
        moves_mm[EYE_POINTS] = 0
        sample["points"] += moves_mm
        sample["expression"] += weights

    @staticmethod
    def _move_skull(sample: np.ndarray, points_mm: np.ndarray) -> None:
        moves_mm = points_mm - sample["points"]
        sample["irises"] += moves_mm[EYE_POINTS, :2].mean(axis=1)
        sample["origin"] += moves_mm[[36, 45]].mean(axis=0)
        sample["points"] = points_mm


def move_sides(sample: np.ndarray, rng: Generator, can_widen_eyes: bool) -> None:
    """Move each brow, mouth corner and lid, by itself or with its twin."""
    points_mm, down, rotation = sample["points"], head_down(sample), head_rotation(sample)
    is_paired, seed = rng.random() < 0.35, int(rng.integers(2**32))
    for side, (eye, brow, corner) in enumerate(zip(EYE_POINTS, BROW_POINTS, (48, 54), strict=True)):
        draw = np.random.default_rng([seed, side * (not is_paired)])
        inward = rotation[:, 0] * (1 - 2 * side)
        if draw.random() < 0.4:
            rises_mm = draw.uniform(-6, 11) + np.linspace(-1, 1, 5) * draw.normal(0, 1.8)
            points_mm[brow] += inward * draw.normal(0, 0.8) - np.outer(rises_mm, rotation[:, 1])
        if draw.random() < 0.3:
            reach = 1 / (
                1
                + (
                    np.linalg.norm(points_mm[48:] - points_mm[corner], axis=1)
                    / draw.uniform(14, 30)
                )
                ** 3
            )
            points_mm[48:] += np.outer(
                reach, inward * draw.normal(0, 3) + rotation[:, 1] * draw.normal(0, 4.5)
            )
        if draw.random() < 0.5:
            closure = 1.0 if draw.random() < 0.3 else draw.uniform(-0.4 * can_widen_eyes, 1)
            lower_share = draw.choice([draw.uniform(0, 0.15), draw.uniform(0, 0.6)], p=[0.7, 0.3])
            upper, lower = eye[[1, 2]], eye[[5, 4]]
            gaps_mm = (points_mm[lower] - points_mm[upper]) * closure
            points_mm[upper] += gaps_mm * (1 - lower_share)
            points_mm[lower] -= gaps_mm * lower_share
            blink = sample["expression"][_BLINKS[side]]
            sample["expression"][_BLINKS[side]] = max(blink + closure * (1 - blink), 0)
        # A lowered brow stops short of the lid.
        clearance_mm = ((points_mm[eye[[0, 1, 1, 2, 3]], :2] - points_mm[brow, :2]) @ down).min()
        points_mm[brow, :2] -= down * max(6 - clearance_mm, 0)
    for uppers, lowers in (
        (_UPPER_LIPS, _LOWER_LIPS),
        (EYE_POINTS[:, [1, 2]].ravel(), EYE_POINTS[:, [5, 4]].ravel()),
    ):
        gaps_mm = (points_mm[lowers, :2] - points_mm[uppers, :2]) @ down
        points_mm[lowers, :2] += np.outer((_MIN_GAP_MM - gaps_mm).clip(0), down)
