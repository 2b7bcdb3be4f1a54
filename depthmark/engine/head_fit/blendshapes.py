"""Turns the fitted weights into the blendshapes and action units that were in sight."""

import math
from functools import cache

import numpy as np

from depthmark.engine.core.types import Measurement
from depthmark.mesh import IDENTITY_MODES, arkit_name, load_mesh_model
from depthmark.models.spec import EXPRESSIONS, MIRRORED_POINTS, NUM_LANDMARKS
from depthmark.names import ACTION_UNITS, BLENDSHAPES, GAZE_SHAPES
from depthmark.utils.compiled import compiled

_SHAPES = (*EXPRESSIONS, *GAZE_SHAPES)
_MAX_INTENSITY = 5.0
# The shapes whose mean is each action unit. AU25 is the gap between the model's lips.
_ACTION_UNIT_SHAPES = {
    "AU01": "browInnerUp", "AU02": "browOuterUp", "AU04": "browDown", "AU05": "eyeWide",
    "AU06": "cheekSquint", "AU07": "eyeSquint", "AU09": "noseSneer", "AU10": "mouthUpperUp",
    "AU12": "mouthSmile", "AU14": "mouthDimple", "AU15": "mouthFrown", "AU16": "mouthLowerDown",
    "AU17": "mouthShrugLower", "AU18": "mouthPucker", "AU20": "mouthStretch",
    "AU22": "mouthFunnel", "AU24": "mouthPress", "AU25": "jawOpen", "AU26": "jawOpen",
    "AU28": "mouthRoll", "AU45": "eyeBlink",
}  # fmt: skip
_PARTED_LIPS_MM, _DROPPED_JAW_WEIGHT = 15.0, 0.6  # where AU25 and AU26 reach their greatest

# The points that show each shape, or the left one of a pair. Over half of them must be in sight.
_SHOWN_BY = {
    "browDown": (22, 23, 24), "browInnerUp": (22, 23), "browOuterUp": (24, 25, 26),
    "cheekPuff": (54,), "cheekSquint": (35, 46, 54), "eye": (43, 44, 46, 47),
    "mouthLowerDown": (55, 56, 57), "mouthUpperUp": (51, 52, 53), "noseSneer": (34, 35, 52),
    "mouthRollLower": (56, 57, 58), "mouthShrugLower": (56, 57, 58),
    "mouthRollUpper": (50, 51, 52), "mouthShrugUpper": (50, 51, 52), "mouthDimple": (54,),
    "mouthFrown": (54,), "mouthPress": (54,), "mouthSmile": (54,), "mouthStretch": (54,),
    "": (48, 51, 54, 57),
}  # fmt: skip
# These move mostly along the line of sight, or only between the points, so they need depth.
_DEPTH_ONLY = (
    "cheek", "jawForward", "jawLeft", "jawRight", "mouthClose", "mouthDimple", "mouthPress",
    "mouthRoll", "mouthShrug",
)  # fmt: skip
# What a shape needs to have been measured, as bits.
_DEPTH, _LIDS, _GAZE = 1, {"Right": 2, "Left": 4}, {"Right": 8, "Left": 16}

_BLINKS = (_SHAPES.index("eyeBlinkRight"), _SHAPES.index("eyeBlinkLeft"))
_UPPER_LIDS, _LOWER_LIDS = np.array([(37, 38), (43, 44)]), np.array([(40, 41), (46, 47)])
_BLINK_MM, _MAX_BLINK_GAIN = 7.9, 1.8  # how far the model's blink closes the lids


def _supporting_points(shape: str) -> np.ndarray:
    points = np.array(next(each for start, each in _SHOWN_BY.items() if shape.startswith(start)))
    return np.isin(range(NUM_LANDMARKS), MIRRORED_POINTS[points] if "Right" in shape else points)


def _needs(shape: str) -> int:
    side = "Right" if "Right" in shape else "Left"
    if shape.startswith("eye"):
        return _GAZE[side] if shape in GAZE_SHAPES else _LIDS[side]
    return _DEPTH * shape.startswith(_DEPTH_ONLY)


_SUPPORT = np.array([_supporting_points(shape) for shape in _SHAPES])
# From an image's share in each point to its share in each of the landmarkers' expression outputs.
IMAGE_FRACTIONS = np.array(
    [
        (_needs(shape) != _DEPTH) * row / row.sum()
        for shape, row in zip(_SHAPES, _SUPPORT, strict=True)
    ],
    np.float32,
)[: len(EXPRESSIONS)]


@cache
def _tables() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each blendshape's and action unit's gains on the shapes, its points and its needs."""
    members = np.array(
        [[arkit_name(shape) == name for shape in _SHAPES] for name in BLENDSHAPES]
        + [[shape.startswith(_ACTION_UNIT_SHAPES[au]) for shape in _SHAPES] for au in ACTION_UNITS]
    )
    gains = (members / members.sum(axis=1, keepdims=True)).astype(np.float32)
    lips_mm = load_mesh_model().modes_mm[IDENTITY_MODES:, :, 1]
    gains[len(BLENDSHAPES) + ACTION_UNITS.index("AU25")] = (
        lips_mm[:, 66] - lips_mm[:, 62]
    ) / _PARTED_LIPS_MM
    gains[len(BLENDSHAPES) + ACTION_UNITS.index("AU26")] /= _DROPPED_JAW_WEIGHT
    needs = np.bitwise_or.reduce(members * [_needs(shape) for shape in _SHAPES], axis=1)
    return gains, members @ _SUPPORT, needs


def name_weights(
    weights: np.ndarray, rest_mm: np.ndarray, face: Measurement
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the blendshapes and the action units, without those that were not measured.

    Args:
        weights: The weight of each of the model's shapes.
        rest_mm: The (3, M) resting face that they are measured from, with the landmarks first.
        face: The measurement, which says what was in sight.
    """
    right, left = face.lids_measured
    measured = (
        _DEPTH * (not face.is_shaped_by_image) + _LIDS["Right"] * right + _LIDS["Left"] * left
    )
    if face.gaze_by_eye is not None:
        right_x, left_x = face.gaze_by_eye[:, 0].tolist()
        measured += _GAZE["Right"] * (not math.isnan(right_x)) + _GAZE["Left"] * (
            not math.isnan(left_x)
        )
    values = _values(weights, rest_mm, face.visible, measured, *_tables()).tolist()
    return (
        {name: value for name, value in zip(BLENDSHAPES, values, strict=False) if value >= 0},
        {
            name: value * _MAX_INTENSITY
            for name, value in zip(ACTION_UNITS, values[len(BLENDSHAPES) :], strict=True)
            if value >= 0
        },
    )


def name_true_weights(weights: np.ndarray) -> dict[str, float]:
    """Return every blendshape and action unit of a rendered face, whose weights are known."""
    values = (_tables()[0][:, : len(weights)] @ weights).clip(0, 1)
    values[len(BLENDSHAPES) :] *= _MAX_INTENSITY
    return dict(zip((*BLENDSHAPES, *ACTION_UNITS), values.tolist(), strict=True))


@compiled(error_model="numpy", fastmath={"contract", "reassoc"})
def _values(
    weights: np.ndarray,
    rest_mm: np.ndarray,
    visible: np.ndarray,
    measured: int,
    gains: np.ndarray,
    support: np.ndarray,
    needs: np.ndarray,
) -> np.ndarray:
    """Return each output from 0 to 1, or -1 for one that was not measured."""
    values, weights = np.empty(len(gains), np.float32), weights.copy()
    for eye in range(2):  # A narrow eye is shut after a shorter way, and must still reach 1.
        opening_mm = 0.0
        for n in range(2):
            opening_mm += (rest_mm[1, _LOWER_LIDS[eye, n]] - rest_mm[1, _UPPER_LIDS[eye, n]]) / 2
        weights[_BLINKS[eye]] *= max(_BLINK_MM / max(opening_mm, _BLINK_MM / _MAX_BLINK_GAIN), 1)
    for n in range(len(gains)):
        total, votes = np.float32(0), 0
        for shape in range(len(weights)):
            total += gains[n, shape] * weights[shape]
        for point in range(NUM_LANDMARKS):
            votes += support[n, point] * (2 * visible[point] - 1)
        is_measured = votes > 0 and needs[n] & measured == needs[n]
        values[n] = min(max(total, 0), 1) if is_measured else -1
    return values
