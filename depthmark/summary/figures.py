"""Declares each figure of a summary once, for the table and the report."""

from math import nan
from typing import NamedTuple

SIDES = ("right", "left")  # They are the subject's own.

# The points whose mean stands for each part of the face that moves, on the right and on the left.
PARTS = {
    "mouth_corner": ([48], [54]),
    "brow": ([18, 19, 20], [23, 24, 25]),
    "upper_lip": ([49, 50], [52, 53]),
    "lower_lip": ([58, 59], [55, 56]),
}
UPPER_LIDS, LOWER_LIDS = ([37, 38], [43, 44]), ([40, 41], [46, 47])


class Estimate(NamedTuple):
    """A value with its standard uncertainty. Both are NaN if it could not be measured."""

    value: float = nan
    sd: float = nan


type Estimates = dict[str, Estimate]  # The keys are the table's columns.


class Figure(NamedTuple):
    """Something that is measured in each event.

    Attributes:
        name: The column's name, without its side and its unit.
        unit: The end of the column's name, or "" for a plain number.
        title: What the report calls it.
        sided: Whether it has a column for each side.
        has_ratio: Whether it also has a column for the smaller side over the larger.
    """

    name: str
    unit: str
    title: str
    sided: bool = True
    has_ratio: bool = False

    @property
    def columns(self) -> list[str]:
        """Its columns: the right side, the left side and the ratio, as far as it has them."""
        column = f"{self.name}_{self.unit}" if self.unit else self.name
        columns = [f"{side}_{column}" for side in SIDES] if self.sided else [column]
        return columns + [f"{self.name}_ratio"] * self.has_ratio


def _of_each_part(name: str, unit: str) -> tuple[Figure, ...]:
    return tuple(
        Figure(f"{part}_{name}", unit, part.replace("_", " ").capitalize(), has_ratio=True)
        for part in PARTS
    )


FIGURES = {
    "Excursion, mm": _of_each_part("excursion", "mm"),
    "Peak speed, mm/s": _of_each_part("peak_speed", "mm_s"),
    "Eyes": (
        Figure("eye_opening", "mm", "Opening, mm"),
        Figure("eye_closure_gap", "mm", "Narrowest gap, mm"),
        Figure("blink_count", "", "Blinks"),
        Figure("blink_completeness", "", "Completeness"),
    ),
    "Repeated movement": (
        Figure("repetition_count", "", "Repetitions", sided=False),
        Figure("repetition_rate", "hz", "Rate, Hz", sided=False),
        Figure("repetition_cv", "", "Irregularity (CV)", sided=False),
        Figure("repetition_amplitude", "mm", "Amplitude, mm", sided=False),
    ),
    "As in Emotrics, mm": (
        Figure("brow_height", "mm", "Brow height"),
        Figure("mrd1", "mm", "MRD 1"),
        Figure("mrd2", "mm", "MRD 2"),
        Figure("commissure_excursion", "mm", "Commissure"),
        Figure("smile_angle", "deg", "Smile angle, °"),
        Figure("dental_show", "mm", "Dental show"),
    ),
    "At rest, left less right, mm": (
        Figure("rest_mouth_corner_asymmetry", "mm", "Corner height", sided=False),
        Figure("rest_brow_asymmetry", "mm", "Brow height", sided=False),
        Figure("rest_eye_opening_asymmetry", "mm", "Eye opening", sided=False),
        Figure("rest_lip_deviation", "mm", "Lip off centre", sided=False),
    ),
}
COLUMNS = [column for group in FIGURES.values() for figure in group for column in figure.columns]
