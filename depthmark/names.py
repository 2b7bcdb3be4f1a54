"""Names the points, groups, distances, blendshapes and action units.

Left and right are the subject's own.
"""

_BROW = ("outer", "outer_middle", "middle", "inner_middle", "inner")
_EYE = ("outer", "upper_outer", "upper_inner", "inner", "lower_inner", "lower_outer")

POINT_NAMES = (
    *(f"right_jaw_{n}" for n in range(8, 0, -1)),
    "chin",
    *(f"left_jaw_{n}" for n in range(1, 9)),
    *(f"right_brow_{part}" for part in _BROW),
    *(f"left_brow_{part}" for part in reversed(_BROW)),
    "nose_root", "nose_bridge_upper", "nose_bridge_lower", "nose_tip",
    "right_nostril_outer", "right_nostril_inner", "nose_base", "left_nostril_inner",
    "left_nostril_outer",
    *(f"right_eye_{part}" for part in _EYE),
    *(f"left_eye_{_EYE[n]}" for n in (3, 2, 1, 0, 5, 4)),
    "right_mouth_corner", "right_upper_lip", "right_upper_lip_peak", "upper_lip",
    "left_upper_lip_peak", "left_upper_lip", "left_mouth_corner", "left_lower_lip_side",
    "left_lower_lip", "lower_lip", "right_lower_lip", "right_lower_lip_side",
    "right_inner_mouth_corner", "right_inner_upper_lip", "inner_upper_lip", "left_inner_upper_lip",
    "left_inner_mouth_corner", "left_inner_lower_lip", "inner_lower_lip", "right_inner_lower_lip",
)  # fmt: skip

GROUPS = {
    "jaw": slice(0, 17),
    "brows": slice(17, 27),
    "right_brow": slice(17, 22),
    "left_brow": slice(22, 27),
    "nose": slice(27, 36),
    "eyes": slice(36, 48),
    "right_eye": slice(36, 42),
    "left_eye": slice(42, 48),
    "mouth": slice(48, 68),
    "outer_lips": slice(48, 60),
    "inner_lips": slice(60, 68),
}

# Each distance runs from the middle of its first two points to the middle of its last two.
DISTANCES = {
    "outer_eye_corners": (36, 36, 45, 45),
    "inner_eye_corners": (39, 39, 42, 42),
    "mouth_width": (48, 48, 54, 54),
    "mouth_opening": (62, 62, 66, 66),
    "right_eye_opening": (37, 38, 40, 41),
    "left_eye_opening": (43, 44, 46, 47),
}

GAZE_SHAPES = tuple(
    f"eyeLook{way}{side}" for side in ("Right", "Left") for way in ("In", "Out", "Up", "Down")
)
_SIDED = (
    "browDown", "browOuterUp", "cheekSquint", "eyeBlink", "jaw", "mouth",
    "mouthDimple", "mouthFrown", "mouthLowerDown", "mouthPress", "mouthSmile", "mouthStretch",
    "mouthUpperUp", "noseSneer",
)  # fmt: skip
_CENTRAL = (
    "browInnerUp", "cheekPuff", "jawForward", "jawOpen", "mouthClose", "mouthFunnel", "mouthPucker",
    "mouthRollLower", "mouthRollUpper", "mouthShrugLower", "mouthShrugUpper",
)  # fmt: skip
# These are the names that ARKit uses.
BLENDSHAPES = tuple(
    sorted([*GAZE_SHAPES, *_CENTRAL, *(n + side for n in _SIDED for side in ("Left", "Right"))])
)

# The action units of FACS that are reported, and the intensity from which one counts as present.
ACTION_UNITS = tuple(
    f"AU{n:02}" for n in (1, 2, 4, 9, 10, 12, 14, 15, 16, 17, 18, 20, 22, 25, 26, 28, 45)
)
ACTION_UNIT_PRESENT = 1.0

MAX_POINTS, MAX_NAME_CHARACTERS = 200, 48  # These limit a scheme of the user's own.
