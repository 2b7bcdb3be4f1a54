"""How far the fit trusts the points, the depth and the landmarkers' own expression outputs.

The numbers were tuned on validation renders and photos, which no benchmark uses.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from depthmark.engine.core.types import Modality
from depthmark.models.spec import EXPRESSION_GROUPS

# A point's variance has three terms: its sigma times a gain, a lasting error of its definition, and
# an error that grows as the head turns. A neutral face removes most of the lasting error.
_SIGMA_GAIN = (1.4, 0.6)  # with depth, and from an image alone
_POINT_NOISE_MM = {
    # part: its rows; lasting and for each radian with depth; the same from an image alone
    "jaw": (np.r_[0:6, 11:17], 3.0, 1.0, 4.0, 30.0),
    "chin": (np.r_[6:11], 2.0, 1.0, 2.0, 10.0),
    "brows": (np.r_[17:27], 1.5, 1.0, 1.2, 4.0),
    "nose": (np.r_[27:36], 1.0, 1.0, 1.0, 4.0),
    "eyes": (np.r_[36:48], 0.8, 1.0, 0.8, 4.0),
    "lips": (np.r_[48:68], 1.0, 1.0, 1.0, 4.0),
    "gaps of the lids": (np.r_[68:72], 0.6, 0.3, 0.6, 1.0),
    "gaps of the lips": (np.r_[72:75], 0.6, 0.3, 0.6, 1.0),
}
_FROM_NEUTRAL_FRACTION = 0.5

# Each shape has an exponential prior, which keeps it at exactly 0 while the evidence is weak, and a
# Gaussian prior about the landmarker's output. These are the first's rate and the second's
# precision with depth, and then the same from an image alone.
_SHAPE_PRIORS = {
    "browDown": (6, 15, 6, 6),
    "browInnerUp": (7, 15, 6, 6),
    "browOuterUp": (8, 15, 6, 6),
    "cheekPuff": (14, 20, 6, 6),
    "cheekSquint": (7, 40, 6, 6),
    "eyeBlink": (11, 20, 6, 6),
    "eyeSquint": (3, 30, 6, 6),
    "eyeWide": (6, 20, 6, 6),
    "jaw": (16, 20, 6, 6),
    "mouth": (14, 40, 6, 6),
    "mouthDimple": (7, 18, 6, 6),
    "mouthFrown": (8, 18, 6, 6),
    "mouthLowerDown": (3.5, 15, 6, 6),
    "mouthPress": (3.5, 45, 6, 6),
    "mouthSmile": (10, 40, 6, 6),
    "mouthStretch": (14, 30, 6, 6),
    "mouthUpperUp": (10, 20, 6, 6),
    "noseSneer": (13, 30, 6, 6),
    "jawForward": (14, 20, 6, 6),
    "jawOpen": (8, 30, 6, 6),
    "mouthClose": (80, 60, 30, 6),
    "mouthFunnel": (11, 30, 6, 6),
    "mouthPucker": (11, 20, 6, 6),
    "mouthRollLower": (11, 50, 6, 6),
    "mouthRollUpper": (14, 50, 6, 6),
    "mouthShrugLower": (7, 45, 6, 6),
    "mouthShrugUpper": (11, 30, 6, 6),
}
_RIDGE = 2.0

_ALONG_RAY_MM, _SCALE_FRACTION = (0.5, 4.0), (0.002, 0.05)  # with depth, and from an image alone
_PERSPECTIVE_FRACTION = (0.001, 1.0)  # at a measured distance, and at an assumed one
_PROBE_FLOOR_MM, _PROBE_SCATTER_GAIN, _ROTATION_RADIANS = 0.7, 1.2, 0.04


class Priors(NamedTuple):
    """The tables above, for one kind of measurement, as the solver takes them.

    Attributes:
        point_noise: (3, 75): the three terms of each landmark's and each gap's deviation.
        shape_priors: (3, 45): each shape's rate, and its precisions about 0 and about the network.
        noise: The further deviation of a point along the camera's ray, a probe's least deviation,
            its gain on the probes' scatter, and the precisions of the measured rotation, scale and
            perspective.
    """

    point_noise: np.ndarray
    shape_priors: np.ndarray
    noise: np.ndarray


@cache
def priors_for(modality: Modality, neutral: Modality | None = None) -> Priors:
    """Return the priors for a face of one modality, perhaps measured from a neutral of another."""
    is_image = int(modality in ("color", "color_scaled"))
    columns = slice(2 * is_image, 2 * is_image + 2)
    point_noise = np.full((3, 75), _SIGMA_GAIN[is_image], np.float32)
    point_noise[0, 68:] /= 2
    for rows, *deviations_mm in _POINT_NOISE_MM.values():
        point_noise[1:, rows] = np.array(deviations_mm[columns])[:, None]
    if neutral == modality:  # Other sensors have other lasting errors.
        point_noise[1] *= _FROM_NEUTRAL_FRACTION
    rates, precisions = np.transpose(
        [
            _SHAPE_PRIORS[group][columns]
            for group, shapes in EXPRESSION_GROUPS.items()
            for _ in shapes
        ]
    )
    lacks_depth = is_image or neutral in ("color", "color_scaled")
    noise = (
        _ALONG_RAY_MM[lacks_depth],
        _PROBE_FLOOR_MM,
        _PROBE_SCATTER_GAIN,
        _ROTATION_RADIANS**-2,
        _SCALE_FRACTION[is_image or neutral is not None] ** -2,
        _PERSPECTIVE_FRACTION[modality == "color"] ** -2,
    )
    shape_priors = np.array([rates, np.full(len(rates), _RIDGE), precisions], np.float32)
    return Priors(point_noise, shape_priors, np.array(noise, np.float32))
