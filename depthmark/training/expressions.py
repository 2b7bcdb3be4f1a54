"""Random facial expressions, as weights in the order of `EXPRESSIONS`."""

import numpy as np

from depthmark.models.spec import EXPRESSION_GROUPS, EXPRESSIONS

_ONE_SIDED_SHARE = 0.3
# How often each shape is active. Few mouth shapes at once, since their sum tears the lips.
_CHANCE = {
    "jawOpen": 0.45, "mouthSmile": 0.25, "eyeBlink": 0.25, "browInnerUp": 0.15,
    "browOuterUp": 0.15, "browDown": 0.15, "eyeSquint": 0.15, "eyeWide": 0.12,
    "mouthLowerDown": 0.14, "mouthUpperUp": 0.12, "mouthPucker": 0.1, "mouthFrown": 0.12,
    "mouthStretch": 0.1, "cheekPuff": 0.04, "jawForward": 0.05, "mouthClose": 0.05,
}  # fmt: skip
_OPPOSED = ("jaw", "mouth")  # their left and right shapes cancel


def random_expression(rng: np.random.Generator) -> np.ndarray:
    weights = dict.fromkeys(EXPRESSIONS, 0.0)
    strength = 0.15 if rng.random() < 0.25 else 1.0
    for name, shapes in EXPRESSION_GROUPS.items():
        if rng.random() > _CHANCE.get(name, 0.07):
            continue
        weight = strength * rng.random() ** (1.5 if name == "jawOpen" else 1)
        if name in _OPPOSED or rng.random() < _ONE_SIDED_SHARE:
            weights[shapes[rng.integers(len(shapes))]] = weight
        else:
            weights.update({shape: weight * rng.uniform(0.85, 1) for shape in shapes})
    weights["mouthClose"] *= weights["jawOpen"]  # it only undoes an open jaw
    return np.array(list(weights.values()), np.float32)
