"""Names a wrong `depth_scale` or wrong intrinsics, which would otherwise pass without a sign.

Neither can be seen in the numbers alone: a cropped image has its principal point off the centre,
and a child has a small face. So until a camera has shown a face of ordinary size, its depth is now
and then searched again under each likely mistake, and a mistake is named if it explains the face.
"""

import logging
import math
from dataclasses import dataclass

from depthmark.config import MAX_SOURCES
from depthmark.engine.core.batching import run
from depthmark.engine.core.route import STARTING_PASSES
from depthmark.engine.core.types import DepthImage, Measurement, SensorData
from depthmark.engine.core.view import CAMERA_DOWN, look_at
from depthmark.engine.preprocess import depth_range_m
from depthmark.engine.tracking.estimator import FaceEstimator
from depthmark.geometry import pinhole

log = logging.getLogger(__name__)

# Spans between the outer corners of the eyes.
_ORDINARY_MM = (74.0, 112.0)
_POSSIBLE_MM = (52.0, 125.0)  # This is wider than from a newborn's to the largest adult's.
_SCALE_FACTORS = (1 / 4.5, 4.5, 1 / 10, 10, 1 / 2, 2, 1 / 3, 3, 1 / 7, 7)
_MIN_RESOLUTION_RATIO = 1.2  # A lens's principal point lies much nearer to the centre than this.
_MAX_SIGMA_MM = 2.5  # Without an image to show a face, a lump must not pass for one.
_FACES_M = (0.15, 1.9)
_FIRST_WAIT_FRAMES = 15


@dataclass
class _Schedule:
    """Lets the first frame through, and then later ones at intervals that double."""

    frames: int = 0
    due: int = 0

    def is_due(self) -> bool:
        self.frames += 1
        if self.frames <= self.due:
            return False
        self.due = max(2 * self.frames, _FIRST_WAIT_FRAMES)
        return True


class CalibrationCheck:
    """Warns at most once for each source and calibration."""

    def __init__(self, estimator: FaceEstimator) -> None:
        self._estimator = estimator
        # The schedules for frames without and with a face, or None once the matter is settled.
        self._open: dict[tuple[object, ...], tuple[_Schedule, _Schedule] | None] = {}

    def check(self, source: str, sensors: SensorData, faces: list[Measurement]) -> None:
        """Look at one frame and the faces that were found in it, and warn if they call for it."""
        if (depth := sensors.depth) is None:
            return
        key = source, depth.mm_per_unit, depth.readings.shape
        if key not in self._open:
            if len(self._open) >= MAX_SOURCES:
                del self._open[next(iter(self._open))]
            self._open[key] = _Schedule(), _Schedule()
        if (schedules := self._open[key]) is None:
            return
        measured = [face for face in faces if face.modality != "color"]
        if any(_is_within(face, _ORDINARY_MM) for face in measured):
            self._open[key] = None
        # An image that shows no face settles nothing, and would not under another calibration.
        elif (faces or not sensors.images) and schedules[bool(faces)].is_due():
            mistake = self._find_mistake(depth, measured, math.inf if faces else _MAX_SIGMA_MM)
            if mistake:
                log.warning("%s%s", f"{source}: " if source else "", mistake)
            if mistake or measured:
                self._open[key] = None

    def _find_mistake(
        self, depth: DepthImage, measured: list[Measurement], max_sigma_mm: float
    ) -> str | None:
        unit = f"depth_scale {depth.mm_per_unit / 1000:g}"
        if ratio := _resolution_ratio(depth):
            fx, fy, _ = depth.K.diagonal() / ratio
            height, width = depth.readings.shape
            centre_px = (width - 1) / 2, (height - 1) / 2
            face = self._ordinary_face(depth._replace(K=pinhole(fx, fy, *centre_px)), max_sigma_mm)
            # Wrong intrinsics narrow a face but leave its relief, which the network finds odd.
            if face and all(face.median_sigma_mm < each.median_sigma_mm for each in measured):
                return (
                    f"the intrinsics seem to be for an image of about {2 * depth.K[0, 2] + 1:.0f}x"
                    f"{2 * depth.K[1, 2] + 1:.0f} pixels, not {width}x{height}, so the "
                    f"millimetres are wrong: {_describe(_eye_span_mm(face) / ratio)}"
                )
        if measured:
            if any(_is_within(face, _POSSIBLE_MM) for face in measured):
                return None
            size = _describe(_eye_span_mm(measured[0]))
            return f"{unit} or the intrinsics seem wrong, and so do the millimetres: {size}"
        for factor in _SCALE_FACTORS:
            scaled = depth._replace(mm_per_unit=depth.mm_per_unit * factor)
            if face := self._ordinary_face(scaled, max_sigma_mm):
                span_mm = _eye_span_mm(face) / factor
                if not _POSSIBLE_MM[0] <= span_mm <= _POSSIBLE_MM[1]:
                    return (
                        f"{unit} seems wrong, so there are no millimetres: {_describe(span_mm)} "
                        "(depth_scale is metres per unit; if it is right, check the intrinsics)"
                    )
        near_m, far_m = depth_range_m(depth.readings, depth.mm_per_unit / 1000) or _FACES_M
        if (near_m > _FACES_M[1] and max_sigma_mm < math.inf) or far_m < _FACES_M[0]:
            return (
                f"with {unit} the depth runs from {near_m:.3g} to {far_m:.3g} m, "
                "and depth alone finds faces from 0.2 to 1.5 m"
            )
        return None

    def _ordinary_face(self, depth: DepthImage, max_sigma_mm: float) -> Measurement | None:
        """Return the likeliest upright face in depth, if it is certain and of ordinary size."""
        route = self._estimator.depth
        for centre_mm, head_scale, _ in route.detect(depth)[:1]:
            view = look_at(centre_mm, CAMERA_DOWN, head_scale)
            face = run(route.measure(depth, view, STARTING_PASSES))
            is_certain = face.can_start_track and face.median_sigma_mm < max_sigma_mm
            if is_certain and _is_within(face, _ORDINARY_MM):
                return face
        return None


def _resolution_ratio(depth: DepthImage) -> float | None:
    """Return by how much the intrinsics' image would be larger, if they are not for this one."""
    height, width = depth.readings.shape
    low, high = sorted(((2 * depth.K[0, 2] + 1) / width, (2 * depth.K[1, 2] + 1) / height))
    if low > _MIN_RESOLUTION_RATIO:
        return low
    return high if 0 < low <= high < 1 / _MIN_RESOLUTION_RATIO else None


def _eye_span_mm(face: Measurement) -> float:
    return math.dist(face.points_mm[36], face.points_mm[45])


def _is_within(face: Measurement, limits_mm: tuple[float, float]) -> bool:
    return limits_mm[0] <= _eye_span_mm(face) <= limits_mm[1]


def _describe(span_mm: float) -> str:
    return f"a face's eyes span {span_mm:.0f} mm, where an adult's span about 90"
