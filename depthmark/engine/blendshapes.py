"""From the networks' expression outputs to ARKit's weights, for those that can be seen."""

import numba
import numpy as np

from depthmark.models.spec import EXPRESSION_GROUPS, EXPRESSIONS, LANDMARKS, MIRRORED_POINTS
from depthmark.names import BLENDSHAPES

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
IN_IMAGES = np.array([not name.startswith(_DEPTH_ONLY) for name in EXPRESSIONS])


def _witnesses() -> np.ndarray:
    shown = np.zeros((len(EXPRESSIONS), LANDMARKS), bool)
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
_WITNESSES = _witnesses()[_SOURCES].any(axis=1)
ALL_VISIBLE = np.ones(LANDMARKS, bool)


def to_blendshapes(
    expression: np.ndarray, visible: np.ndarray, has_depth: bool
) -> dict[str, float]:
    """`expression` is in the order of `EXPRESSIONS`."""
    weights = _weights(expression, visible, has_depth, _SOURCES, _WITNESSES, IN_IMAGES).tolist()
    return {name: weight for name, weight in zip(BLENDSHAPES, weights, strict=False) if weight >= 0}


@numba.njit(cache=True)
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
        for point in range(LANDMARKS):
            votes += witnesses[n, point] * (2 * visible[point] - 1)
        if votes > 0 and (has_depth or in_images[first]):
            weights[n] = (limited[first] + limited[second]) / 2
    return weights
