"""One Gauss-Newton step of the face model's fit, with bounded and sparse expression weights.

The model is compared with M places: the 68 landmarks, and then N probes on the skin. A landmark
gives three residuals, two across the camera's ray and one along it. A probe gives one, the
point-to-plane distance to the depth. The unknowns are a small rotation, a shift and a change of
scale, then perhaps the identity, and then the expression.

A `placement` is the (3, 4) similarity transform from the model to the camera's frame.
"""

import math
from typing import Any

import numpy as np

from depthmark.mesh import GAZE_RANGE_DEG, IDENTITY_MODES
from depthmark.models.spec import EXPRESSIONS, NUM_LANDMARKS
from depthmark.utils.compiled import compiled

POSE_TERMS, NUM_EXPRESSIONS = 7, len(EXPRESSIONS)
# Points that face each other across an eye or the mouth err alike, so the gap between them is
# known better than either. Each gap is a further row, after those of the landmarks.
GAPS = np.array([(37, 41), (38, 40), (43, 47), (44, 46), (61, 67), (62, 66), (63, 65)])
_GAP_ROW, _PROBE_ROW = 3 * NUM_LANDMARKS, 224  # where those rows begin

_MAX_DEPTH_STEP_MM = 15.0  # Neighbouring readings that differ by more lie on two surfaces.
_MIN_FACING = 0.25  # Depth is unreliable on skin that is seen at a grazing angle.
_SWEEPS, _CONVERGED_WEIGHT = 150, 2e-4
_MAX_GAP_MM = 12.0  # A reading so far from the model is of hair or of a hand.
_HIDDEN_GAIN = 2.0  # on the deviation of a landmark that is out of sight
_STILL_WEIGHT = 0.1  # A larger change of a weight passes unsmoothed.
_CLEAR_WEIGHT = 0.5  # The pull towards 0 is halved at this weight.
_MAX_WEIGHT = 2.0  # Real faces move further than the model's shapes.
_FAST: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp"}}
# These are called only from compiled code, and compile faster without the wrappers.
_PART = _FAST | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


@compiled(**_FAST)
def read_depth(
    readings: np.ndarray,
    mm_per_unit: float,
    K: np.ndarray,
    pose: np.ndarray,
    correction: np.ndarray,
    shape_mm: np.ndarray,
    ratios: np.ndarray,
) -> None:
    """Write into `ratios` (N,) the depth under each probe over the probe's own z, or else 0."""
    placement = _compose(pose, correction)
    for n in range(len(ratios)):
        x, y, z = _transform(placement, shape_mm, NUM_LANDMARKS + n)
        column, row, ratios[n] = x / z * K[0, 0] + K[0, 2], y / z * K[1, 1] + K[1, 2], 0
        if z > 0 and 0 <= column < readings.shape[1] - 1 and 0 <= row < readings.shape[0] - 1:
            left, top = int(column), int(row)
            a, b = float(readings[top, left]), float(readings[top, left + 1])
            c, d = float(readings[top + 1, left]), float(readings[top + 1, left + 1])
            low, high = min(min(a, b), min(c, d)), max(max(a, b), max(c, d))
            upper, lower = a + (column - left) * (b - a), c + (column - left) * (d - c)
            ratio = (upper + (row - top) * (lower - upper)) * mm_per_unit / z
            if low > 0 and (high - low) * mm_per_unit < _MAX_DEPTH_STEP_MM and 0.5 < ratio < 2:
                ratios[n] = ratio


@compiled(**_PART)
def _compose(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (3, 4) affine transform that applies `second`, and then `first`."""
    both = np.empty((3, 4))
    for i in range(3):
        for j in range(4):
            both[i, j] = first[i, 3] if j == 3 else 0.0
            for k in range(3):
                both[i, j] += first[i, k] * second[k, j]
    return both


@compiled(inline="always")
def _transform(affine: np.ndarray, points: np.ndarray, n: int) -> tuple[float, float, float]:
    x, y, z = points[0, n], points[1, n], points[2, n]
    return (
        affine[0, 0] * x + affine[0, 1] * y + affine[0, 2] * z + affine[0, 3],
        affine[1, 0] * x + affine[1, 1] * y + affine[1, 2] * z + affine[1, 3],
        affine[2, 0] * x + affine[2, 1] * y + affine[2, 2] * z + affine[2, 3],
    )


@compiled(**_FAST)
def step(
    modes_mm: np.ndarray,
    probe_modes_mm: np.ndarray,
    normals: np.ndarray,
    probe_landmarks: np.ndarray,
    point_noise: np.ndarray,
    shape_priors: np.ndarray,
    noise: np.ndarray,
    identity_prior: np.ndarray,
    rest_mm: np.ndarray,
    rest_view: np.ndarray,
    shape_mm: np.ndarray,
    correction: np.ndarray,
    weights: np.ndarray,
    pose: np.ndarray,
    head_scale: float,
    points_mm: np.ndarray,
    sigma_mm: np.ndarray,
    visible: np.ndarray,
    expression: np.ndarray,
    gaze_by_eye: np.ndarray,
    ratios: np.ndarray,
    memory: float,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Improve `rest_mm`, `shape_mm`, `correction` and `weights` in place, by one step.

    Args:
        modes_mm: (modes, 3, M). This and the next three are the fields of `expression.Basis`.
        probe_modes_mm: (modes, N).
        normals: (3, N).
        probe_landmarks: (N,).
        point_noise: This and the next two are the fields of `priors.Priors`.
        shape_priors: See there.
        noise: See there.
        identity_prior: (K, K + 1), the normal equations of what is known of the identity's change.
            With K = 0, the identity stays as it is.
        rest_mm: (3, M), the face without expression.
        rest_view: (3, 3), the camera's ray and each eye's gaze at rest, in the head's frame.
        shape_mm: (3, M), the face with its expression.
        correction: (3, 4), the similarity transform from the model to the head's frame.
        weights: (2, shapes), the expression and gaze as they are fitted, and as they are smoothed.
        pose: (4, 4). This and the next six are of the `Measurement`.
        head_scale: The scale that `correction` is expected to have.
        points_mm: (68, 3).
        sigma_mm: (68,).
        visible: (68,).
        expression: The network's weights, as a prior.
        gaze_by_eye: (2, 3), with NaN for an eye that was not measured.
        ratios: (N,) from `read_depth`, or empty without depth.
        memory: The share of a small change of a weight that smoothing holds back.

    Returns:
        The normal equations, with the priors; their solution; and the chi-square that is left in
        the landmarks.
    """
    for eye in range(2):
        _read_gaze(weights[0, NUM_EXPRESSIONS + 4 * eye :], eye, gaze_by_eye, pose, rest_view)
    _add_expression(shape_mm, rest_mm, modes_mm, weights[0], len(points_mm))
    first_mode, first_shape = IDENTITY_MODES - len(identity_prior), POSE_TERMS + len(identity_prior)
    unknowns, scale = first_shape + NUM_EXPRESSIONS, _length(correction[0])
    rows = np.zeros((unknowns + 4, (_PROBE_ROW + len(ratios) + 31) // 32 * 32), np.float32)
    to_model = _invert(_compose(pose, correction))
    _point_rows(
        rows, modes_mm[first_mode:], shape_mm, to_model, points_mm, sigma_mm, visible, point_noise,
        noise[0], rest_view[0],
    )  # fmt: skip
    _probe_rows(
        rows, probe_modes_mm[first_mode:], shape_mm, to_model, ratios, normals, probe_landmarks,
        visible, noise[1], noise[2],
    )  # fmt: skip
    system = _normal_equations(rows)

    for i in range(3):  # The rotation is drawn towards the measured pose.
        j, k = (i + 1) % 3, (i + 2) % 3
        system[i, i] += noise[3] ** -2
        system[i, unknowns] -= (correction[k, j] - correction[j, k]) / (2 * scale * noise[3] ** 2)
        system[3 + i, 3 + i] += 0.01
    system[6, 6] += noise[4] ** -2
    system[6, unknowns] += math.log(head_scale / scale) / noise[4] ** 2
    for i in range(len(identity_prior)):
        system[POSE_TERMS + i, unknowns] += identity_prior[i, -1]
        for j in range(len(identity_prior)):
            system[POSE_TERMS + i, POSE_TERMS + j] += identity_prior[i, j]
    for n in range(NUM_EXPRESSIONS):
        sparsity, to_zero, to_network = shape_priors[0, n], shape_priors[1, n], shape_priors[2, n]
        system[first_shape + n, first_shape + n] += to_zero + to_network
        pull = to_network * max(expression[n], 0) - (to_zero + to_network) * weights[0, n]
        # Reweighting the L1 penalty keeps it from shrinking a shape that is clearly active.
        pull -= sparsity / (1 + weights[0, n] / _CLEAR_WEIGHT)
        system[first_shape + n, unknowns] += pull

    change = _solve(system.copy(), first_shape, weights[0])
    for term in range(unknowns):
        for row in range(_PROBE_ROW):
            rows[unknowns, row] -= change[term] * rows[term, row]
    misfit = 0.0
    for row in range(_PROBE_ROW):
        misfit += rows[unknowns, row] ** 2
    _turn(correction, change)
    for mode in range(len(identity_prior)):
        _add_mode(rest_mm, modes_mm[mode], change[POSE_TERMS + mode], rest_mm.shape[1])
    _add_expression(shape_mm, rest_mm, modes_mm, weights[0], shape_mm.shape[1])
    for n in range(weights.shape[1]):
        back = weights[1, n] - weights[0, n]
        weights[1, n] = weights[0, n] + back * memory / (1 + (back / _STILL_WEIGHT) ** 4)
    return system, change, misfit


@compiled(inline="always")
def _length(vector: np.ndarray) -> float:
    return math.sqrt(vector[0] ** 2 + vector[1] ** 2 + vector[2] ** 2)


@compiled(**_PART)
def _invert(similarity: np.ndarray) -> np.ndarray:
    inverse, square = np.zeros((3, 4)), _length(similarity[0]) ** 2
    for i in range(3):
        for j in range(3):
            inverse[i, j] = similarity[j, i] / square
            inverse[i, 3] -= inverse[i, j] * similarity[j, 3]
    return inverse


@compiled(**_PART)
def _turn(correction: np.ndarray, change: np.ndarray) -> None:
    """Apply a change of pose, by Cayley's formula, which keeps the rotation exact."""
    moved, square = np.empty((3, 4)), _length(change) ** 2 / 4
    gain = math.exp(change[6]) / (1 + square)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        moved[i, i] = gain * (1 - square + change[i] ** 2 / 2)
        moved[j, k] = gain * (change[j] * change[k] / 2 - change[i])
        moved[k, j] = gain * (change[j] * change[k] / 2 + change[i])
        moved[i, 3] = change[3 + i]
    moved = _compose(correction, moved)
    for i in range(3):
        for j in range(4):
            correction[i, j] = moved[i, j]


@compiled(**_PART)
def _read_gaze(
    weights: np.ndarray, eye: int, gaze_by_eye: np.ndarray, pose: np.ndarray, rest_view: np.ndarray
) -> None:
    """Write one eye's weights for in, out, up and down, which are 0 if it was not measured."""
    x, y, z, rest = 0.0, 0.0, 0.0, rest_view[1 + eye]
    for i in range(3):
        along = gaze_by_eye[eye, i]
        x, y, z = x + pose[i, 0] * along, y + pose[i, 1] * along, z + pose[i, 2] * along
    inward = (math.atan2(x, -z) - math.atan2(rest[0], -rest[2])) * (1 - 2 * eye)
    down = math.atan2(y, math.hypot(x, z)) - math.asin(rest[1])
    for n, angle in enumerate((inward, -inward, -down, down)):
        weights[n] = min(math.degrees(angle) / GAZE_RANGE_DEG, 1.5) if angle > 0 else 0


@compiled(**_PART)
def _add_mode(shape_mm: np.ndarray, mode_mm: np.ndarray, weight: np.float32, count: int) -> None:
    for i in range(3):
        for n in range(count):
            shape_mm[i, n] += weight * mode_mm[i, n]


@compiled(**_PART)
def _add_expression(
    shape_mm: np.ndarray, rest_mm: np.ndarray, modes_mm: np.ndarray, weights: np.ndarray, count: int
) -> None:
    for i in range(3):
        for n in range(count):
            shape_mm[i, n] = rest_mm[i, n]
    for n in range(len(weights)):
        if weights[n]:
            _add_mode(shape_mm, modes_mm[IDENTITY_MODES + n], weights[n], count)


@compiled(inline="always")
def _pose_terms(
    rows: np.ndarray, row: int, shape_mm: np.ndarray, n: int, a: float, b: float, c: float
) -> None:
    """Write how place `n` moves along (a, b, c) with each term of the pose."""
    x, y, z = shape_mm[0, n], shape_mm[1, n], shape_mm[2, n]
    rows[0, row], rows[1, row], rows[2, row] = y * c - z * b, z * a - x * c, x * b - y * a
    rows[3, row], rows[4, row], rows[5, row], rows[6, row] = a, b, c, x * a + y * b + z * c


@compiled(**_PART)
def _point_rows(
    rows: np.ndarray,
    modes_mm: np.ndarray,
    shape_mm: np.ndarray,
    to_model: np.ndarray,
    points_mm: np.ndarray,
    sigma_mm: np.ndarray,
    visible: np.ndarray,
    point_noise: np.ndarray,
    along_ray_mm: float,
    rest_ray: np.ndarray,
) -> None:
    """Write the landmarks' and the gaps' Jacobian and residuals, each over its deviation."""
    unknowns, per_mm = len(rows) - 4, _length(to_model[0])
    axes, gains = np.empty((3, _GAP_ROW), np.float32), np.zeros(_PROBE_ROW, np.float32)
    camera = to_model[:, 3]
    cosine = -(camera[0] * rest_ray[0] + camera[1] * rest_ray[1] + camera[2] * rest_ray[2])
    turn_squared = 2 - 2 * cosine / _length(camera)
    for n in range(NUM_LANDMARKS + len(GAPS)):
        point = n if n < NUM_LANDMARKS else GAPS[n - NUM_LANDMARKS, 0]
        variance = (point_noise[0, n] * sigma_mm[point] * per_mm) ** 2 + point_noise[1, n] ** 2
        variance += point_noise[2, n] ** 2 * turn_squared
        variance *= 1 if visible[point] else _HIDDEN_GAIN**2
        if n >= NUM_LANDMARKS:
            gains[_GAP_ROW + n - NUM_LANDMARKS] = 1 / math.sqrt(variance)
            continue
        x, y, z = _transform(to_model, points_mm.T, n)
        a, b, c = x - camera[0], y - camera[1], z - camera[2]
        level, length = math.hypot(a, c), math.sqrt(a * a + b * b + c * c)
        across = (c / level, 0.0, -a / level)
        down = (-a * b / (level * length), level / length, -c * b / (level * length))
        for axis, (u, v, w) in enumerate((across, down, (a / length, b / length, c / length))):
            row = axis * NUM_LANDMARKS + n
            axes[0, row], axes[1, row], axes[2, row] = u, v, w
            gains[row] = 1 / math.sqrt(variance + (axis == 2) * along_ray_mm**2)
            _pose_terms(rows, row, shape_mm, n, u, v, w)
            gap_mm = (x - shape_mm[0, n]) * u + (y - shape_mm[1, n]) * v + (z - shape_mm[2, n]) * w
            rows[unknowns, row] = gap_mm
    for term in range(unknowns + 1):
        column = rows[term]
        if POSE_TERMS <= term < unknowns:
            mode_mm = modes_mm[term - POSE_TERMS]
            for axis in range(3):
                part = column[axis * NUM_LANDMARKS :]
                for i in range(3):
                    directions, moves_mm = axes[i, axis * NUM_LANDMARKS :], mode_mm[i]
                    for n in range(NUM_LANDMARKS):
                        part[n] += directions[n] * moves_mm[n]
        for n in range(len(GAPS)):
            upper, lower = NUM_LANDMARKS + GAPS[n, 0], NUM_LANDMARKS + GAPS[n, 1]
            column[_GAP_ROW + n] = column[lower] - column[upper]
        for row in range(_PROBE_ROW):
            column[row] *= gains[row]


@compiled(**_PART)
def _probe_rows(
    rows: np.ndarray,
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
    """Write the probes' Jacobian and residuals, with Cauchy weights by the residuals' scatter."""
    unknowns, count, total_mm = len(rows) - 4, 1, 1.0
    gaps_mm, gains = rows[unknowns, _PROBE_ROW:], np.zeros(len(ratios), np.float32)
    for n in range(len(ratios)):
        place, along_mm, square = NUM_LANDMARKS + n, 0.0, 0.0
        for i in range(3):
            ray_mm = shape_mm[i, place] - to_model[i, 3]
            along_mm, square = along_mm + ray_mm * normals[i, n], square + ray_mm**2
        gap_mm, facing = along_mm * (ratios[n] - 1), -along_mm / math.sqrt(square)
        if facing > _MIN_FACING and abs(gap_mm) < _MAX_GAP_MM and visible[probe_landmarks[n]]:
            gaps_mm[n], gains[n], count, total_mm = gap_mm, 1, count + 1, total_mm + abs(gap_mm)
    scatter_mm = total_mm / count
    for n in range(len(ratios)):
        outlying = 1 + (gaps_mm[n] / (2 * scatter_mm + 0.5)) ** 2
        gains[n] /= math.sqrt((floor_mm**2 + (scatter_gain * scatter_mm) ** 2) * outlying)
        gaps_mm[n] *= gains[n]
        a, b, c = normals[0, n] * gains[n], normals[1, n] * gains[n], normals[2, n] * gains[n]
        _pose_terms(rows, _PROBE_ROW + n, shape_mm, NUM_LANDMARKS + n, a, b, c)
    for term in range(POSE_TERMS, unknowns):
        part, moves_mm = rows[term, _PROBE_ROW:], probe_modes_mm[term - POSE_TERMS]
        for n in range(len(ratios)):
            part[n] = moves_mm[n] * gains[n]


@compiled(**_PART)
def _normal_equations(rows: np.ndarray) -> np.ndarray:
    """Return the products of the terms, two by four at a time. Numba's `@` would need SciPy."""
    size = len(rows) - 3
    system = np.empty((size, size), np.float32)
    for i in range(0, size, 2):
        for j in range(i, size, 4):
            pa = pb = pc = pd = qa = qb = qc = qd = np.float32(0)
            for n in range(rows.shape[1]):
                p, q = rows[i, n], rows[i + 1, n]
                a, b, c, d = rows[j, n], rows[j + 1, n], rows[j + 2, n], rows[j + 3, n]
                pa, pb, pc, pd = pa + p * a, pb + p * b, pc + p * c, pd + p * d
                qa, qb, qc, qd = qa + q * a, qb + q * b, qc + q * c, qd + q * d
            for k, total in enumerate((pa, pb, pc, pd, qa, qb, qc, qd)):
                if max(i + k // 4, j + k % 4) < size:
                    system[i + k // 4, j + k % 4] = system[j + k % 4, i + k // 4] = total
    return system


@compiled(**_PART)
def _solve(system: np.ndarray, free: int, weights: np.ndarray) -> np.ndarray:
    """Return the change that solves the normal equations, and add its last part to `weights`.

    The first `free` unknowns are eliminated. The others keep the weights within their bounds, and
    are found by projected coordinate descent.
    """
    size = len(system) - 1
    for i in range(free):
        pivot = system[i, i:]
        for j in range(i + 1, size):
            row, share = system[j, i:], system[j, i] / pivot[0]
            for k in range(len(row)):
                row[k] -= share * pivot[k]
    change, slopes = np.zeros(size, np.float32), np.empty(NUM_EXPRESSIONS, np.float32)
    for n in range(NUM_EXPRESSIONS):
        slopes[n] = system[free + n, size]
    for _ in range(_SWEEPS):
        largest = 0.0
        for n in range(NUM_EXPRESSIONS):
            curvatures = system[free + n, free:]
            weight = np.float32(min(max(weights[n] + slopes[n] / curvatures[n], 0), _MAX_WEIGHT))
            moved = weight - weights[n]
            if moved:
                weights[n], largest = weight, max(largest, abs(moved))
                change[free + n] += moved
                for k in range(NUM_EXPRESSIONS):
                    slopes[k] -= moved * curvatures[k]
        if largest < _CONVERGED_WEIGHT:
            break
    for i in range(free - 1, -1, -1):
        for j in range(i + 1, size):
            change[i] -= system[i, j] * change[j]
        change[i] = (change[i] + system[i, size]) / system[i, i]
    return change
