"""Guesses a scan's unit of length, which its file does not state, to rule out impossible faces."""

from depthmark.engine.core.route import SIZE_LIMITS
from depthmark.scans.views import Head

_UNIT_NAMES = {1000.0: "metres", 1.0: "millimetres"}
_OTHER_UNITS_MM = (10.0, 25.4)  # A face of a human size in centimetres or inches is believed too.
_SCAN_RADII_MM = (50.0, 20_000.0)  # These are the radii of a face alone and of a hall.
_EYE_SPAN_MM = 90.0


def likely_units(radius: float) -> list[float]:
    """Return the mm per unit, of metres and millimetres, at which this radius is a scan's."""
    return [mm for mm in _UNIT_NAMES if _SCAN_RADII_MM[0] < radius * mm < _SCAN_RADII_MM[1]]


def size_problem(head: Head, radius: float) -> str | None:
    """Return why no person has this head's size in a scan of this radius, or None if one may."""
    units_mm = likely_units(radius)
    head_scales = [mm / head.mm_per_unit for mm in (*_UNIT_NAMES, *_OTHER_UNITS_MM)]
    if not units_mm or any(SIZE_LIMITS[0] <= each <= SIZE_LIMITS[1] for each in head_scales):
        return None
    span_mm = _EYE_SPAN_MM * units_mm[0] / head.mm_per_unit
    return (
        f"if its unit is {_UNIT_NAMES[units_mm[0]]}, the only shape like one has its eye corners "
        f"{span_mm:.0f} mm apart. If that is a face, scale the file to its true size"
    )
