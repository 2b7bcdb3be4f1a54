"""Declares a face's measured fields once, for the wire format and every output.

To add a measurement, give `Face` its attribute and add a row to `FIELDS`. It then reaches
subscribers, JSON Lines, the .npz, and the last columns of the CSV and of Lab Streaming Layer.
"""

from dataclasses import dataclass

import numpy as np

from depthmark.mesh import COEFFICIENT_COUNT
from depthmark.names import ACTION_UNITS, BLENDSHAPES, DISTANCES, POINT_NAMES

# Programs may read columns by their position, so these stay first and in this order.
FIRST_BLENDSHAPES = tuple(
    """browDownLeft browDownRight browInnerUp browOuterUpLeft browOuterUpRight cheekPuff
    eyeBlinkLeft eyeBlinkRight jawForward jawOpen mouthDimpleLeft mouthDimpleRight mouthFrownLeft
    mouthFrownRight mouthFunnel mouthLeft mouthLowerDownLeft mouthLowerDownRight mouthPucker
    mouthRight mouthRollLower mouthRollUpper mouthShrugLower mouthSmileLeft mouthSmileRight
    mouthStretchLeft mouthStretchRight mouthUpperUpLeft mouthUpperUpRight noseSneerLeft
    noseSneerRight""".split()
)
_ALL_BLENDSHAPES = tuple(dict.fromkeys((*FIRST_BLENDSHAPES, *BLENDSHAPES)))


@dataclass(frozen=True)
class Field:
    """An array or a dictionary of `Face`.

    Attributes:
        name: The attribute of `Face`, the key on the wire, and the array in an .npz.
        columns: The label of each of an item's values in a table, with `{}` for the item.
        items: What the first axis runs over, or the dictionary's keys. None means the points.
        unit: The unit of the values, as Lab Streaming Layer spells it.
        dtype: The type of the array.
        keys_array: For a dictionary, the array of an .npz that lists its keys.
        nullable: Whether the array may be None.
        required: Whether every message has the key. An earlier engine lacks the newer fields.
    """

    name: str
    columns: tuple[str, ...]
    items: tuple[str, ...] | None = None
    unit: str = "none"
    dtype: type = np.float32
    keys_array: str | None = None
    nullable: bool = True
    required: bool = False

    def shape(self, point_count: int) -> tuple[int, ...]:
        """Return the shape of the array for a face with that many points."""
        count = point_count if self.items is None else len(self.items)
        return (count, len(self.columns)) if len(self.columns) > 1 else (count,)

    def labels(self, point_names: tuple[str, ...]) -> list[str]:
        """Return a label for each value, in the order of the flattened array."""
        items = point_labels(point_names) if self.items is None else self.items
        return [column.format(item) for item in items for column in self.columns]


FIELDS = (
    Field("points_mm", ("X_{}", "Y_{}", "Z_{}"), unit="mm", required=True),
    Field("points_px", ("x_{}", "y_{}"), unit="pixels", nullable=False, required=True),
    Field("points_head_mm", ("head_X_{}", "head_Y_{}", "head_Z_{}"), unit="mm", required=True),
    Field("sigma_mm", ("sigma_{}",), unit="mm", required=True),
    Field("visible", ("visible_{}",), dtype=np.bool_, nullable=False, required=True),
    Field(
        "distances_mm", ("{}_mm",), (*DISTANCES,), "mm", keys_array="distance_names", required=True
    ),
    Field("blendshapes", ("{}",), _ALL_BLENDSHAPES, keys_array="blendshape_names", required=True),
    # OpenFace names these columns so.
    Field("gaze_by_eye", ("gaze_{}_x", "gaze_{}_y", "gaze_{}_z"), ("0", "1")),
    Field("gaze", ("gaze_{}",), ("x", "y", "z")),
    Field("iris_px", ("{}_iris_x", "{}_iris_y"), ("right", "left"), "pixels"),
    Field("iris_mm", ("{}_iris_X", "{}_iris_Y", "{}_iris_Z"), ("right", "left"), "mm"),
    Field("action_units", ("{}_r",), ACTION_UNITS, keys_array="action_unit_names"),
    Field("mesh_coefficients", ("mesh_{}",), tuple(map(str, range(COEFFICIENT_COUNT)))),
)


def point_labels(names: tuple[str, ...]) -> list[str]:
    """Return what stands for each point in a label: its number as in OpenFace, or its own name."""
    return list(map(str, range(len(names)) if names == POINT_NAMES else names))
