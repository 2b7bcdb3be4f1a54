"""Turns the fitted weights into the blendshapes and action units that were in sight."""

import math
from functools import cache
from itertools import compress

import numpy as np

from depthmark.engine.core.types import Measurement
from depthmark.engine.head_fit.options import FAST
from depthmark.mesh import IDENTITY_MODES, WEIGHTS, arkit_name, load_mesh_model
from depthmark.models.spec import EXPRESSIONS, MIRRORED_POINTS, NUM_LANDMARKS
from depthmark.names import ACTION_UNITS, BLENDSHAPES, GAZE_SHAPES
from depthmark.utils.compiled import compiled

_SHAPES = (*EXPRESSIONS, *GAZE_SHAPES)
_MAX_INTENSITY = 5.0
_FIRST_WEIGHT, _FIRST_ACTION_UNIT = WEIGHTS.start, len(BLENDSHAPES)
_OUTPUTS = len(BLENDSHAPES) + len(ACTION_UNITS)
# The shapes whose mean is each action unit. AU25 is the gap between the model's lips.
# Only those that pass the benchmark `blendshapes` are in `ACTION_UNITS`.
_ACTION_UNIT_SHAPES = {
    "AU01": "browInnerUp", "AU02": "browOuterUp", "AU04": "browDown", "AU05": "eyeWide",
    "AU06": "cheekSquint", "AU07": "eyeSquint", "AU09": "noseSneer", "AU10": "mouthUpperUp",
    "AU12": "mouthSmile", "AU14": "mouthDimple", "AU15": "mouthFrown", "AU16": "mouthLowerDown",
    "AU17": "mouthShrugLower", "AU18": "mouthPucker", "AU20": "mouthStretch",
    "AU22": "mouthFunnel", "AU24": "mouthPress", "AU25": "jawOpen", "AU26": "jawOpen",
    "AU28": "mouthRoll", "AU45": "eyeBlink",
}  # fmt: skip
_OPPOSED = ("jaw", "mouth")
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
_DEPTH, _RIGHT_LIDS, _RIGHT_GAZE = 1, 2, 8  # Each eye's bit is followed by the left one's.

_RIGHT_BLINK, _LEFT_BLINK = _SHAPES.index("eyeBlinkRight"), _SHAPES.index("eyeBlinkLeft")
_UPPER_LIDS, _LOWER_LIDS = np.array([(37, 38), (43, 44)]), np.array([(40, 41), (46, 47)])
_BLINK_MM, _MAX_BLINK_GAIN = 7.9, 1.8  # how far the model's blink closes the lids


def _supporting_points(shape: str) -> np.ndarray:
    points = np.array(next(each for start, each in _SHOWN_BY.items() if shape.startswith(start)))
    return np.isin(range(NUM_LANDMARKS), MIRRORED_POINTS[points] if "Right" in shape else points)


def _needs(shape: str) -> int:
    if shape.startswith("eye"):
        return (_RIGHT_GAZE if shape in GAZE_SHAPES else _RIGHT_LIDS) << ("Left" in shape)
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
    for pair in _OPPOSED:  # Only what is left over of the two is a movement to one side.
        left, right = (BLENDSHAPES.index(f"{pair}{side}") for side in ("Left", "Right"))
        gains[[left, right]] -= gains[[right, left]]
    lips_mm = load_mesh_model().modes_mm[IDENTITY_MODES:, :, 1]
    gains[len(BLENDSHAPES) + ACTION_UNITS.index("AU25")] = (
        lips_mm[:, 66] - lips_mm[:, 62]
    ) / _PARTED_LIPS_MM
    gains[len(BLENDSHAPES) + ACTION_UNITS.index("AU26")] /= _DROPPED_JAW_WEIGHT
    needs = np.bitwise_or.reduce(members * [_needs(shape) for shape in _SHAPES], axis=1)
    return gains, members @ _SUPPORT, needs


@cache
def _sparse_tables() -> tuple[np.ndarray, ...]:
    """Return the tables as lists of their entries that are not 0, which are far less to read."""
    gains, support, needs = _tables()
    terms, points = (np.argwhere(each).astype(np.uint8, order="C") for each in (gains, support))
    return terms, gains[gains != 0], points, needs.astype(np.uint8)


class WeightNamer:
    """Names one face's weights. It keeps its working memory from frame to frame."""

    def __init__(self) -> None:
        self._values, self._votes = np.empty(_OUTPUTS, np.float32), np.empty(_OUTPUTS, np.int8)
        self._arrays = (self._values, self._votes, *_sparse_tables())

    def name(
        self, coefficients: np.ndarray, rest_mm: np.ndarray, face: Measurement
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Return the blendshapes and the action units, without those that were not measured.

        Args:
            coefficients: The mesh's, which hold the weight of each of the model's shapes.
            rest_mm: The (3, M) resting face that they are measured from, with the landmarks first.
            face: The measurement, which says what was in sight.
        """
        right, left = face.lids_measured
        measured = _DEPTH * (not face.is_shaped_by_image) + _RIGHT_LIDS * (right + 2 * left)
        _read_outputs(*self._arrays, coefficients, rest_mm, face.visible, face.eyes[1], measured)
        values, is_measured = self._values.tolist(), self._votes.tolist()
        units = zip(ACTION_UNITS, values[_FIRST_ACTION_UNIT:], strict=True)
        return (
            dict(compress(zip(BLENDSHAPES, values, strict=False), is_measured)),
            dict(compress(units, is_measured[_FIRST_ACTION_UNIT:])),
        )


def name_true_weights(weights: np.ndarray) -> dict[str, float]:
    """Return every blendshape and action unit of a rendered face, whose weights are known."""
    values = (_tables()[0][:, : len(weights)] @ weights).clip(0, 1)
    values[len(BLENDSHAPES) :] *= _MAX_INTENSITY
    return dict(zip((*BLENDSHAPES, *ACTION_UNITS), values.tolist(), strict=True))


@compiled(**FAST)
def _read_outputs(
    values: np.ndarray,
    votes: np.ndarray,
    terms: np.ndarray,
    gains: np.ndarray,
    points: np.ndarray,
    needs: np.ndarray,
    coefficients: np.ndarray,
    rest_mm: np.ndarray,
    visible: np.ndarray,
    gaze_by_eye: np.ndarray,
    measured: int,
) -> None:
    """Write each output's value, and into `votes` whether it was measured."""
    for n in range(len(values)):
        values[n] = votes[n] = 0
    for eye in range(2):
        if not math.isnan(gaze_by_eye[eye, 0]):
            measured |= _RIGHT_GAZE << eye
    for n in range(len(terms)):
        shape, gain = terms[n, 1], np.float64(gains[n])
        # A narrow eye is shut after a shorter way, and must still reach 1.
        if (shape == _RIGHT_BLINK) | (shape == _LEFT_BLINK):
            eye, opening_mm = int(shape == _LEFT_BLINK), 0.0
            for k in range(2):
                opening_mm += rest_mm[1, _LOWER_LIDS[eye, k]] - rest_mm[1, _UPPER_LIDS[eye, k]]
            gain *= max(_BLINK_MM / max(opening_mm / 2, _BLINK_MM / _MAX_BLINK_GAIN), 1.0)
        values[terms[n, 0]] += gain * coefficients[_FIRST_WEIGHT + shape]
    for n in range(len(points)):
        votes[points[n, 0]] += 1 if visible[points[n, 1]] else -1
    for n in range(len(needs)):
        most = 1.0 if n < _FIRST_ACTION_UNIT else _MAX_INTENSITY
        values[n] = min(max(values[n] * most, 0.0), most)
        votes[n] = votes[n] > 0 and needs[n] & measured == needs[n]
