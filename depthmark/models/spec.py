"""Defines what the networks take and give. It loads no PyTorch, so that the engine can import it.

Crop coordinates are millimetres on a head of average size: (u, v) across the crop, and depth
along the line of sight, all from the crop's centre. See `depthmark.engine.core.view`.
"""

from pathlib import Path

import numpy as np

WEIGHTS_DIR = Path(__file__).parent / "weights"
WEIGHTS_FORMAT = 1
MOVEMENT_FILE = WEIGHTS_DIR / "movement.npy"  # `depthmark.training.movement` writes it.

NUM_LANDMARKS = 68
CROP_PX = 64
CROP_PITCH_MM = 3.0
CROP_RANGE_MM = 130.0  # Anything farther behind the centre is background.
PATCH_MM = 30.0

# The colour route's crop spans the same 192 mm. Its pyramid halves it twice.
IMAGE_CROP_PX = 128
IMAGE_PITCH_MM = 1.5
IMAGE_MIDDLE_PX = (IMAGE_CROP_PX - 1) / 2
LBP_MODES = 3

# The eye network's window is centred above the middle of the eye's corners, to take in the brow.
EYE_WINDOW_PX = 64
EYE_WINDOW_PITCH_MM = 1.0
EYE_WINDOW_RISE_MM = 10.0
EYE_WINDOW_POINTS = 12  # Six are on the lids, five on the brow, and the last is the iris.
# The right side comes first. An eye runs from its outer corner along the upper lid, and back along
# the lower one. A brow runs from its outer end.
EYE_POINTS = np.array([(36, 37, 38, 39, 40, 41), (45, 44, 43, 42, 47, 46)])
BROW_POINTS = np.array([(17, 18, 19, 20, 21), (26, 25, 24, 23, 22)])

DETECTOR_STRIDE_PX = 8
DETECTOR_CHANNELS = 4

_SIDED = (
    "browDown", "browInnerUp", "browOuterUp", "cheekPuff", "cheekSquint", "eyeBlink", "eyeSquint",
    "eyeWide", "jaw", "mouth", "mouthDimple", "mouthFrown", "mouthLowerDown", "mouthPress",
    "mouthSmile", "mouthStretch", "mouthUpperUp", "noseSneer",
)  # fmt: skip
_CENTRAL = (
    "jawForward", "jawOpen", "mouthClose", "mouthFunnel", "mouthPucker", "mouthRollLower",
    "mouthRollUpper", "mouthShrugLower", "mouthShrugUpper",
)  # fmt: skip

# Each group is one central shape, or a left and a right one. Depth cannot see the gaze shapes.
EXPRESSION_GROUPS: dict[str, tuple[str, ...]] = {
    **{name: (f"{name}Left", f"{name}Right") for name in _SIDED},
    **{name: (name,) for name in _CENTRAL},
}
EXPRESSIONS = tuple(name for group in EXPRESSION_GROUPS.values() for name in group)

JAW, INNER = slice(0, 17), slice(17, 68)
COMPONENTS = {
    "contour": np.r_[0:3, 14:17],
    "cheeks": np.r_[3:6, 11:14],
    "chin": np.r_[6:11],
    "eyebrows": np.r_[17:27],
    "nose": np.r_[27:36],
    "eyes": np.r_[36:48],
    "mouth": np.r_[48:68],
}

# This gives each landmark's twin on the other side of the face.
MIRRORED_POINTS = np.r_[
    16:-1:-1, 26:16:-1, 27:31, 35:30:-1, 45:41:-1, 47, 46, 39:35:-1, 41, 40,
    54:47:-1, 59:54:-1, 64:59:-1, 67:64:-1,
]  # fmt: skip
