"""Makes random facial expressions, as weights in the order of `EXPRESSIONS`."""

from typing import NamedTuple

import numpy as np

from depthmark.models.spec import EXPRESSION_GROUPS, EXPRESSIONS

_ONE_SIDED_FRACTION = 0.3
# This is how often each shape is active. Mouth shapes are rare, since their sum tears the lips.
_CHANCE = {
    "jawOpen": 0.45, "mouthSmile": 0.25, "eyeBlink": 0.25, "browInnerUp": 0.15,
    "browOuterUp": 0.15, "browDown": 0.15, "eyeSquint": 0.15, "eyeWide": 0.12,
    "mouthLowerDown": 0.14, "mouthUpperUp": 0.12, "mouthPucker": 0.1, "mouthFrown": 0.12,
    "mouthStretch": 0.1, "cheekPuff": 0.04, "jawForward": 0.05, "mouthClose": 0.05,
}  # fmt: skip
_OPPOSED = ("jaw", "mouth")  # The left and right shapes of these cancel each other.

# Real faces, above all those with a palsy, move further than the model's shapes. For each shape,
# this is how often it is added to a vivid expression, and its greatest weight.
_VIVID = {
    "mouthFrown": (0.33, 2.6), "mouthLowerDown": (0.14, 2.4), "mouthSmile": (0.14, 1.2),
    "mouthStretch": (0.06, 1.3), "mouthUpperUp": (0.05, 1.2), "browInnerUp": (0.17, 1.8),
    "browOuterUp": (0.14, 1.3), "browDown": (0.17, 1.5), "eyeBlink": (0.15, 1.0),
    "eyeWide": (0.07, 1.3), "cheekPuff": (0.06, 1.2), "mouthPucker": (0.07, 1.3),
    "jawOpen": (0.09, 1.4),
}  # fmt: skip
_VIVID_ONE_SIDED_FRACTION = 0.6
_FREEHAND = ("mouthFrown", "mouthSmile", "mouthStretch", "browInnerUp", "browOuterUp")
_FREEHAND_FRACTION = 0.45

# Each entry is a single action of one lid, brow or mouth corner, or of the jaw. It gives the
# greatest weight of each shape that the action sets.
_ACTIONS = (
    {"eyeBlink": 1.0}, {"eyeBlink": 1.0}, {"eyeWide": 1.3}, {"eyeSquint": 1.0, "cheekSquint": 1.0},
    {"browInnerUp": 1.5, "browOuterUp": 1.3}, {"browInnerUp": 1.5, "browOuterUp": 1.3},
    {"browInnerUp": 1.8}, {"browOuterUp": 1.3}, {"browDown": 1.5},
    {"mouthSmile": 1.2}, {"mouthSmile": 1.2, "cheekSquint": 0.7}, {"mouthFrown": 2.6},
    {"mouthFrown": 2.6}, {"mouthStretch": 1.3}, {"mouthPucker": 1.2}, {"jawOpen": 1.2},
    {"jawOpen": 1.1, "mouthFunnel": 0.7},
)  # fmt: skip


class Pull(NamedTuple):
    """A variation of a shape, in which the skin is pulled along with its most moved landmark."""

    shape: int
    gains: np.ndarray  # These scale that landmark's movement along x, y and z.
    radius_mm: float


def random_expression(rng: np.random.Generator) -> np.ndarray:
    """Return the weights of an everyday expression, in which a few shapes are active."""
    weights = dict.fromkeys(EXPRESSIONS, 0.0)
    strength = 0.15 if rng.random() < 0.25 else 1.0
    for name, shapes in EXPRESSION_GROUPS.items():
        if rng.random() > _CHANCE.get(name, 0.07):
            continue
        weight = strength * rng.random() ** (1.5 if name == "jawOpen" else 1)
        if name in _OPPOSED or rng.random() < _ONE_SIDED_FRACTION:
            weights[shapes[rng.integers(len(shapes))]] = weight
        else:
            weights.update({shape: weight * rng.uniform(0.85, 1) for shape in shapes})
    weights["mouthClose"] *= weights["jawOpen"]  # This shape only undoes an open jaw.
    return np.array(list(weights.values()), np.float32)


def vivid_expression(rng: np.random.Generator) -> tuple[np.ndarray, tuple[Pull, ...]]:
    """Return the weights and pulls of a strong expression, which is often one-sided."""
    weights, pulls = random_expression(rng) * np.float32(rng.random() < 0.5), []
    for name, (chance, most) in _VIVID.items():
        if rng.random() > chance:
            continue
        shapes = [EXPRESSIONS.index(shape) for shape in EXPRESSION_GROUPS[name]]
        shapes = [int(rng.choice(shapes))] if rng.random() < _VIVID_ONE_SIDED_FRACTION else shapes
        weights[shapes] = most * rng.uniform(0.15, 1) * rng.uniform(0.85, 1, len(shapes))
        if name in _FREEHAND and rng.random() < _FREEHAND_FRACTION:
            gains = rng.uniform((-0.3, 1, -0.3), (1.2, 1, 1.2))
            pulls += [Pull(shape, gains, rng.uniform(8, 20)) for shape in shapes]
    return weights, tuple(pulls)


def add_action(
    rng: np.random.Generator, weights: np.ndarray, pulls: tuple[Pull, ...]
) -> tuple[np.ndarray, tuple[Pull, ...]]:
    """Return the expression with one lid, brow or mouth corner moved, or sometimes both sides."""
    action, weights = _ACTIONS[rng.integers(len(_ACTIONS))], weights.copy()
    sides = [rng.integers(2)] if rng.random() < _VIVID_ONE_SIDED_FRACTION else [0, 1]
    strength = min(rng.uniform(0.3, 1.2), 1)
    for name, most in action.items():
        group = EXPRESSION_GROUPS[name]
        for shape in {EXPRESSIONS.index(group[side % len(group)]) for side in sides}:
            weights[shape] = most * strength
            if name in _FREEHAND and rng.random() < _FREEHAND_FRACTION:
                gains = rng.uniform((-0.6, 0.7, -0.3), (1.2, 1.1, 1.2))
                pulls += (Pull(shape, gains, rng.uniform(8, 20)),)
    return weights, pulls
