"""The residuals of the face model's fit and their Jacobian, each over its standard deviation.

The model is compared with M places: the 68 landmarks, and then N probes on the skin. A landmark
gives three residuals, two across the camera's ray and one along it. A probe gives one, the
point-to-plane distance to the depth.

`rows` is the transposed Jacobian. It has a row for each unknown, then one for the residuals, and
then three of padding. The unknowns are a small rotation, a shift, a change of scale and one of
perspective, then perhaps the identity, and then the expression. The perspective is not kept. It
only stops a wrongly assumed focal length from reading as an expression when the head turns.
"""

import math

import numpy as np

from depthmark.engine.head_fit.options import FAST, PART
from depthmark.models.spec import NUM_LANDMARKS
from depthmark.utils.compiled import compiled

POSE_TERMS = 8
# Points that face each other across an eye or the mouth err alike, so the gap between them is
# known better than either. Each gap is a further residual, after those of the landmarks.
GAPS = np.array([(37, 41), (38, 40), (43, 47), (44, 46), (61, 67), (62, 66), (63, 65)], np.uint8)
_FIRST_GAP, FIRST_PROBE = 3 * NUM_LANDMARKS, 224

_MAX_DEPTH_STEP_MM = 15.0  # Neighbouring readings that differ by more lie on two surfaces.
_MIN_FACING = 0.25  # Depth is unreliable on skin that is seen at a grazing angle.
_MAX_GAP_MM = 12.0  # A reading so far from the model is of hair or of a hand.
_HIDDEN_GAIN = 2.0  # on the deviation of a landmark that is out of sight


@compiled(**PART)
def _transform(affine: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        affine[0, 0] * x + affine[0, 1] * y + affine[0, 2] * z + affine[0, 3],
        affine[1, 0] * x + affine[1, 1] * y + affine[1, 2] * z + affine[1, 3],
        affine[2, 0] * x + affine[2, 1] * y + affine[2, 2] * z + affine[2, 3],
    )


@compiled(**FAST)
def read_depth(
    readings: np.ndarray,
    mm_per_unit: float,
    K: np.ndarray,
    pose: np.ndarray,
    correction: np.ndarray,
    shape_mm: np.ndarray,
    ratios: np.ndarray,
) -> None:
    """Write into `ratios` (N,) the depth under each probe over the probe's own z, or else 0.

    This is apart from the step, so that only it is compiled for each type of `readings`.
    """
    for n in range(len(ratios)):
        place = NUM_LANDMARKS + n
        x, y, z = _transform(
            correction,
            np.float64(shape_mm[0, place]),
            np.float64(shape_mm[1, place]),
            np.float64(shape_mm[2, place]),
        )
        x, y, z = _transform(pose, x, y, z)
        column, row, ratios[n] = x / z * K[0, 0] + K[0, 2], y / z * K[1, 1] + K[1, 2], 0
        if z > 0 and 0 <= column < readings.shape[1] - 1 and 0 <= row < readings.shape[0] - 1:
            left, top = int(column), int(row)
            a, b = readings[top, left] * mm_per_unit, readings[top, left + 1] * mm_per_unit
            c, d = readings[top + 1, left] * mm_per_unit, readings[top + 1, left + 1] * mm_per_unit
            low, high = min(min(a, b), min(c, d)), max(max(a, b), max(c, d))
            upper, lower = a + (column - left) * (b - a), c + (column - left) * (d - c)
            ratio = (upper + (row - top) * (lower - upper)) / z
            if low > 0 and high - low < _MAX_DEPTH_STEP_MM and 0.5 < ratio < 2:
                ratios[n] = ratio


@compiled(**PART)
def _pose_terms(
    rows: np.ndarray, column: int, shape_mm: np.ndarray, n: int, a: float, b: float, c: float
) -> None:
    """Write how place `n` moves along (a, b, c) with each term of the pose."""
    x, y, z = shape_mm[0, n], shape_mm[1, n], shape_mm[2, n]
    rows[0, column], rows[1, column], rows[2, column] = y * c - z * b, z * a - x * c, x * b - y * a
    rows[3, column], rows[4, column], rows[5, column] = a, b, c
    rows[6, column] = x * a + y * b + z * c


@compiled(**PART)
def point_rows(
    rows: np.ndarray,
    axes: np.ndarray,
    point_modes_mm: np.ndarray,
    shape_mm: np.ndarray,
    to_model: np.ndarray,
    points_mm: np.ndarray,
    offsets_mm: np.ndarray,
    sigma_mm: np.ndarray,
    visible: np.ndarray,
    point_noise: np.ndarray,
    along_ray_mm: float,
    turn_squared: float,
    scale: float,
) -> None:
    """Write the landmarks' and the gaps' columns. `axes` gets each one's direction and gain."""
    unknowns = len(rows) - 4
    camera_x, camera_y, camera_z = to_model[0, 3], to_model[1, 3], to_model[2, 3]
    for n in range(NUM_LANDMARKS + len(GAPS)):
        point = n if n < NUM_LANDMARKS else GAPS[n - NUM_LANDMARKS, 0]
        noise_mm, bias_mm = point_noise[0, n] * sigma_mm[point] / scale, point_noise[1, n]
        variance = noise_mm * noise_mm + bias_mm * bias_mm
        variance += point_noise[2, n] * point_noise[2, n] * turn_squared
        variance *= 1.0 if visible[point] else _HIDDEN_GAIN * _HIDDEN_GAIN
        if n >= NUM_LANDMARKS:
            axes[3, _FIRST_GAP + n - NUM_LANDMARKS] = 1 / math.sqrt(variance)
            continue
        x, y, z = _transform(to_model, points_mm[n, 0], points_mm[n, 1], points_mm[n, 2])
        a, b, c = x - camera_x, y - camera_y, z - camera_z
        level, length = math.sqrt(a * a + c * c), math.sqrt(a * a + b * b + c * c)
        a, b, c, level = a / length, b / length, c / length, level / length
        directions = (
            (c / level, 0.0, -a / level),
            (-a * b / level, level, -c * b / level),
            (a, b, c),
        )
        x -= offsets_mm[n, 0] + shape_mm[0, n]
        y -= offsets_mm[n, 1] + shape_mm[1, n]
        z -= offsets_mm[n, 2] + shape_mm[2, n]
        nearer = shape_mm[0, n] * camera_x + shape_mm[1, n] * camera_y + shape_mm[2, n] * camera_z
        nearer /= length * length
        for axis in range(3):
            column, (u, v, w) = axis * NUM_LANDMARKS + n, directions[axis]
            axes[0, column], axes[1, column], axes[2, column] = u, v, w
            axes[3, column] = 1 / math.sqrt(variance + (axis == 2) * along_ray_mm * along_ray_mm)
            _pose_terms(rows, column, shape_mm, n, u, v, w)
            rows[7, column] = rows[6, column] * nearer
            rows[unknowns, column] = x * u + y * v + z * w
    for term in range(unknowns + 1):
        if POSE_TERMS <= term < unknowns:
            mode_mm = point_modes_mm[term - POSE_TERMS]
            for axis in range(3):
                for n in range(NUM_LANDMARKS):
                    column = axis * NUM_LANDMARKS + n
                    move_mm = axes[0, column] * mode_mm[0, n] + axes[1, column] * mode_mm[1, n]
                    rows[term, column] = move_mm + axes[2, column] * mode_mm[2, n]
        for n in range(len(GAPS)):
            upper, lower = NUM_LANDMARKS + GAPS[n, 0], NUM_LANDMARKS + GAPS[n, 1]
            rows[term, _FIRST_GAP + n] = rows[term, lower] - rows[term, upper]
        for column in range(FIRST_PROBE):
            rows[term, column] *= axes[3, column]


@compiled(**PART)
def probe_rows(
    rows: np.ndarray,
    gains: np.ndarray,
    probe_modes_mm: np.ndarray,
    shape_mm: np.ndarray,
    to_model: np.ndarray,
    ratios: np.ndarray,
    normals: np.ndarray,
    probe_landmarks: np.ndarray,
    visible: np.ndarray,
    floor_mm: float,
    scatter_gain: float,
) -> None:
    """Write the probes' columns and `gains`, with Cauchy weights by the residuals' scatter."""
    unknowns, count, total_mm = len(rows) - 4, 1.0, 1.0
    for n in range(len(ratios)):
        along_mm, square = 0.0, 0.0
        for i in range(3):
            ray_mm = shape_mm[i, NUM_LANDMARKS + n] - to_model[i, 3]
            along_mm, square = along_mm + ray_mm * normals[i, n], square + ray_mm * ray_mm
        gap_mm, facing = along_mm * (ratios[n] - 1), -along_mm / math.sqrt(square)
        rows[unknowns, FIRST_PROBE + n] = gains[n] = 0
        if facing > _MIN_FACING and abs(gap_mm) < _MAX_GAP_MM and visible[probe_landmarks[n]]:
            rows[unknowns, FIRST_PROBE + n], gains[n] = gap_mm, 1
            count, total_mm = count + 1, total_mm + abs(gap_mm)
    scatter_mm = total_mm / count
    variance = floor_mm * floor_mm + scatter_gain * scatter_gain * scatter_mm * scatter_mm
    for n in range(len(ratios)):
        outlying = rows[unknowns, FIRST_PROBE + n] / (2 * scatter_mm + 0.5)
        gain = gains[n] / math.sqrt(variance * (1 + outlying * outlying))
        gains[n] = gain
        rows[unknowns, FIRST_PROBE + n] *= gain
        a, b, c = normals[0, n] * gain, normals[1, n] * gain, normals[2, n] * gain
        _pose_terms(rows, FIRST_PROBE + n, shape_mm, NUM_LANDMARKS + n, a, b, c)
    for mode in range(unknowns - POSE_TERMS):
        for n in range(len(ratios)):
            rows[POSE_TERMS + mode, FIRST_PROBE + n] = probe_modes_mm[mode, n] * gains[n]
