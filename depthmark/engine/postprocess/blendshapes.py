"""From the networks' expression outputs to ARKit's weights, for those that can be seen."""

import numpy as np

from depthmark.models.spec import EXPRESSION_GROUPS, EXPRESSIONS, MIRRORED_POINTS, NUM_LANDMARKS
from depthmark.names import BLENDSHAPES
from depthmark.utils.compiled import compiled

_LEFT_EYE, _LIPS = (43, 44, 46, 47), (48, 51, 54, 57)
# The points that show each group of shapes, or its left one. Over half must be in sight.
_SHOWN_BY = {
    "browDown": (22, 23, 24), "browInnerUp": (22, 23), "browOuterUp": (24, 25, 26),
    "cheekPuff": (54,), "eyeBlink": _LEFT_EYE,
    "mouthLowerDown": (55, 56, 57), "mouthUpperUp": (51, 52, 53), "noseSneer": (34, 35, 52),
    "mouthRollLower": (56, 57, 58), "mouthShrugLower": (56, 57, 58),
    "mouthRollUpper": (50, 51, 52),
    "mouthDimple": (54,), "mouthFrown": (54,), "mouthSmile": (54,), "mouthStretch": (54,),
}  # fmt: skip
# These move mostly along the line of sight, and an image does not show them.
_DEPTH_ONLY = ("cheekPuff", "jawForward", "mouthDimple", "mouthRoll", "mouthShrug")
_IN_IMAGES = np.array([not name.startswith(_DEPTH_ONLY) for name in EXPRESSIONS])


def _supporting_points() -> np.ndarray:
    shown = np.zeros((len(EXPRESSIONS), NUM_LANDMARKS), bool)
    for group, shapes in EXPRESSION_GROUPS.items():
        points = np.array(_SHOWN_BY.get(group, _LIPS))
        for shape, its_points in zip(shapes, (points, MIRRORED_POINTS[points]), strict=False):
            shown[EXPRESSIONS.index(shape), its_points] = True
    return shown


# Each weight is the mean of two outputs. They differ where ARKit has one name for both sides.
_SOURCES = np.array(
    [
        [
            EXPRESSIONS.index(name if name in EXPRESSIONS else name + side)
            for side in ("Left", "Right")
        ]
        for name in BLENDSHAPES
    ]
)
_WITNESSES = _supporting_points()[_SOURCES].any(axis=1)
# From an image's share in each point to its share in each expression.
IMAGE_FRACTIONS = (
    _supporting_points()
    * _IN_IMAGES[:, None]
    / _supporting_points().sum(1, np.float32, keepdims=True)
)
ALL_VISIBLE = np.ones(NUM_LANDMARKS, bool)

# The networks know how much a pair of shapes moves, but the points know better which side does.
# For each: two points of the left side that it moves, two that they move against, and how far down
# they go at a weight of 1, as measured on an average head.
_SIDES = {
    "eyeBlink": (43, 44, 46, 47, 4.5),
    "browDown": (22, 23, 42, 45, 3.0),
    "browOuterUp": (25, 26, 42, 45, -4.5),
    "mouthSmile": (54, 64, 42, 45, -8.0),
}
_SIDED_SHAPES = np.array([EXPRESSIONS.index(f"{group}Left") for group in _SIDES])
_SIDED_POINTS = np.array([row[:4] for row in _SIDES.values()])
_SIDED_DOWN_MM = np.array([row[4] for row in _SIDES.values()])


@compiled
def split_left_right(
    expression: np.ndarray, points_head_mm: np.ndarray, visible: np.ndarray, size: float
) -> np.ndarray:
    """Shares each pair's sum out anew. A crooked face at rest has nothing to share."""
    shared = expression.copy()
    for n, left in enumerate(_SIDED_SHAPES):
        lower_mm, is_seen = 0.0, True
        for place, point in enumerate(_SIDED_POINTS[n]):
            twin = MIRRORED_POINTS[point]
            is_seen &= visible[point] & visible[twin]
            lower_mm += (points_head_mm[point, 1] - points_head_mm[twin, 1]) * (0.5 - place // 2)
        if is_seen:
            both = max(expression[left], 0) + max(expression[left + 1], 0)
            gap = min(max(lower_mm / (_SIDED_DOWN_MM[n] * size), -both), both)
            shared[left], shared[left + 1] = (both + gap) / 2, (both - gap) / 2
    return shared


def to_blendshapes(
    expression: np.ndarray, visible: np.ndarray, has_depth: bool
) -> dict[str, float]:
    """`expression` is in the order of `EXPRESSIONS`."""
    weights = _weights(expression, visible, has_depth, _SOURCES, _WITNESSES, _IN_IMAGES).tolist()
    return {name: weight for name, weight in zip(BLENDSHAPES, weights, strict=False) if weight >= 0}


@compiled
def _weights(
    expression: np.ndarray,
    visible: np.ndarray,
    has_depth: bool,
    sources: np.ndarray,
    witnesses: np.ndarray,
    in_images: np.ndarray,
) -> np.ndarray:
    """From 0 to 1, or -1 for one that is not seen."""
    weights, limited = np.full(len(sources), -1, np.float32), expression.clip(0, 1)
    for n, (first, second) in enumerate(sources):
        votes = 0
        for point in range(NUM_LANDMARKS):
            votes += witnesses[n, point] * (2 * visible[point] - 1)
        if votes > 0 and (has_depth or in_images[first]):
            weights[n] = (limited[first] + limited[second]) / 2
    return weights
