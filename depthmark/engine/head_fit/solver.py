"""One Gauss-Newton step of the face model's fit, with bounded and sparse expression weights."""

import math

import numpy as np

from depthmark.engine.head_fit.options import FAST, PART
from depthmark.engine.head_fit.residuals import FIRST_PROBE, POSE_TERMS, point_rows, probe_rows
from depthmark.mesh import GAZE_RANGE_DEG, IDENTITY, SHAPES, TRANSFORM, WEIGHTS
from depthmark.models.spec import EXPRESSIONS
from depthmark.utils.compiled import compiled

NUM_EXPRESSIONS = len(EXPRESSIONS)

_TRANSFORM, _IDENTITY, _WEIGHTS = TRANSFORM.start, IDENTITY.start, WEIGHTS.start
_GAZE_RANGE_RADIANS, _MAX_GAZE_WEIGHT = math.radians(GAZE_RANGE_DEG), 1.5
_SWEEPS, _CONVERGED_WEIGHT = 150, 2e-4
_STILL_WEIGHT = 0.1  # A larger change of a weight passes unsmoothed.
_CLEAR_WEIGHT = 0.5  # The pull towards 0 is halved at this weight.
_MAX_WEIGHT = 2.0  # Real faces move further than the model's shapes.


@compiled(**FAST)
def step(
    modes_mm: np.ndarray,
    point_modes_mm: np.ndarray,
    probe_modes_mm: np.ndarray,
    normals: np.ndarray,
    probe_landmarks: np.ndarray,
    rows: np.ndarray,
    axes: np.ndarray,
    systems: np.ndarray,
    to_model: np.ndarray,
    identity_prior: np.ndarray,
    point_noise: np.ndarray,
    shape_priors: np.ndarray,
    noise: np.ndarray,
    rest_mm: np.ndarray,
    rest_view: np.ndarray,
    rest_expression: np.ndarray,
    shape_mm: np.ndarray,
    correction: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray,
    pose: np.ndarray,
    points_mm: np.ndarray,
    sigma_mm: np.ndarray,
    visible: np.ndarray,
    expression: np.ndarray,
    gaze_by_eye: np.ndarray,
    offsets_mm: np.ndarray,
    ratios: np.ndarray,
    head_scale: float,
    memory: float,
) -> float:
    """Improve the fit in place, and return the chi-square that is left in the landmarks.

    The arguments are the fields of an `expression.Problem`, those of `priors.Priors`, the
    attributes of an `expression.ExpressionFit`, and from `pose` on those of the `Measurement`.
    These follow them:

    Args:
        offsets_mm: (68, 3), from the model's landmarks to the measured ones.
        ratios: (N,) from `read_depth`, or empty without depth.
        head_scale: The scale that `correction` is expected to have.
        memory: The share of a small change of a weight that smoothing holds back.
    """
    identity_modes, system = len(identity_prior), systems[0]
    first_shape = POSE_TERMS + identity_modes
    unknowns = first_shape + NUM_EXPRESSIONS
    _read_gaze(weights, gaze_by_eye, pose, rest_view)
    _add_modes(shape_mm, rest_mm, point_modes_mm[identity_modes:], weights)
    scale, turn_squared = _locate_camera(to_model, pose, correction, rest_view)
    point_rows(
        rows, axes, point_modes_mm, shape_mm, to_model, points_mm, offsets_mm, sigma_mm, visible,
        point_noise, noise[0], turn_squared, scale,
    )  # fmt: skip
    probe_rows(
        rows, axes[4], probe_modes_mm, shape_mm, to_model, ratios, normals, probe_landmarks,
        visible, noise[1], noise[2],
    )  # fmt: skip
    _normal_equations(system, rows, FIRST_PROBE + len(ratios))

    for i in range(3):  # The rotation is drawn towards the measured pose.
        j, k = (i + 1) % 3, (i + 2) % 3
        system[i, i] += noise[3]
        system[i, unknowns] -= (correction[k, j] - correction[j, k]) / (2 * scale) * noise[3]
        system[3 + i, 3 + i] += 0.01
    system[6, 6] += noise[4]
    system[6, unknowns] += math.log(head_scale / scale) * noise[4]
    system[7, 7] += noise[5]
    for i in range(identity_modes):
        system[POSE_TERMS + i, unknowns] += identity_prior[i, identity_modes]
        for j in range(identity_modes):
            system[POSE_TERMS + i, POSE_TERMS + j] += identity_prior[i, j]
    for n in range(NUM_EXPRESSIONS):
        sparsity, to_zero, to_network = shape_priors[0, n], shape_priors[1, n], shape_priors[2, n]
        expected = expression[n] - rest_expression[n] if expression[n] > rest_expression[n] else 0.0
        pull = to_network * expected - (to_zero + to_network) * weights[n]
        # Reweighting the L1 penalty keeps it from shrinking a shape that is clearly active.
        system[first_shape + n, unknowns] += pull - sparsity / (1 + weights[n] / _CLEAR_WEIGHT)
        system[first_shape + n, first_shape + n] += to_zero + to_network

    change = axes[4]
    _solve(change, systems[1], system, first_shape, weights)
    _turn(correction, change)
    _add_modes(rest_mm, rest_mm, modes_mm[:identity_modes], change[POSE_TERMS:])
    _add_modes(shape_mm, rest_mm, modes_mm[identity_modes:], weights)
    for n in range(12):
        coefficients[_TRANSFORM + n] = correction[n >> 2, n & 3]
    for n in range(identity_modes):
        coefficients[_IDENTITY + n] += change[POSE_TERMS + n]
    for n in range(SHAPES):
        back = coefficients[_WEIGHTS + n] - weights[n]
        jump = back * back / (_STILL_WEIGHT * _STILL_WEIGHT)
        coefficients[_WEIGHTS + n] = weights[n] + back * memory / (1 + jump * jump)
    return _misfit(rows, change)


@compiled(**PART)
def _locate_camera(
    to_model: np.ndarray, pose: np.ndarray, correction: np.ndarray, rest_view: np.ndarray
) -> tuple[float, float]:
    """Write the (3, 4) transform from the camera's frame to the model's.

    Return the model's scale, and the square of the angle between the camera's ray now and at rest.
    """
    square = along_mm = distance_squared = 0.0
    for i in range(3):
        square += correction[0, i] * correction[0, i]
    for i in range(3):
        camera_mm = 0.0
        for j in range(3):
            term = 0.0
            for k in range(3):
                term += correction[k, i] * pose[j, k] / square
            to_model[i, j] = term
            camera_mm -= term * pose[j, 3] + correction[j, i] * correction[j, 3] / square
        to_model[i, 3] = camera_mm
        along_mm += camera_mm * rest_view[0, i]
        distance_squared += camera_mm * camera_mm
    return math.sqrt(square), 2 + 2 * along_mm / math.sqrt(distance_squared)


@compiled(**PART)
def _turn(correction: np.ndarray, change: np.ndarray) -> None:
    """Apply a change of pose, by Cayley's formula, which keeps the rotation exact."""
    a, b, c = change[0] * 0.5, change[1] * 0.5, change[2] * 0.5
    square = a * a + b * b + c * c
    gain = math.exp(change[6]) / (1 + square)
    for i in range(3):
        x, y, z = correction[i, 0], correction[i, 1], correction[i, 2]
        along = a * x + b * y + c * z
        correction[i, 0] = gain * ((1 - square) * x + 2 * (along * a + y * c - z * b))
        correction[i, 1] = gain * ((1 - square) * y + 2 * (along * b + z * a - x * c))
        correction[i, 2] = gain * ((1 - square) * z + 2 * (along * c + x * b - y * a))
        correction[i, 3] += x * change[3] + y * change[4] + z * change[5]


@compiled(**PART)
def _read_gaze(
    weights: np.ndarray, gaze_by_eye: np.ndarray, pose: np.ndarray, rest_view: np.ndarray
) -> None:
    """Write each eye's weights for in, out, up and down, which are 0 if it was not measured."""
    for eye in range(2):
        x = y = z = 0.0
        for i in range(3):
            along = gaze_by_eye[eye, i]
            x, y, z = x + pose[i, 0] * along, y + pose[i, 1] * along, z + pose[i, 2] * along
        across = math.atan2(x, -z) - math.atan2(rest_view[1 + eye, 0], -rest_view[1 + eye, 2])
        inward = across * (1 - 2 * eye)
        down = math.atan2(y, math.sqrt(x * x + z * z)) - math.asin(rest_view[1 + eye, 1])
        angles = inward, -inward, -down, down
        for n in range(4):
            weight = min(angles[n] / _GAZE_RANGE_RADIANS, _MAX_GAZE_WEIGHT)
            weights[NUM_EXPRESSIONS + 4 * eye + n] = weight if angles[n] > 0 else 0.0


@compiled(**PART)
def _add_modes(
    shape_mm: np.ndarray, start_mm: np.ndarray, modes_mm: np.ndarray, weights: np.ndarray
) -> None:
    """Write `start_mm` plus the weighted modes, at the first places, which `modes_mm` covers."""
    for i in range(3):
        for n in range(modes_mm.shape[2]):
            shape_mm[i, n] = start_mm[i, n]
        for mode in range(len(modes_mm)):
            weight = weights[mode]
            if weight != 0:
                for n in range(modes_mm.shape[2]):
                    shape_mm[i, n] += weight * modes_mm[mode, i, n]


@compiled(**PART)
def _normal_equations(system: np.ndarray, rows: np.ndarray, columns: int) -> None:
    """Write the rows' products above the diagonal, two by four. Numba's `@` would need SciPy."""
    size = len(rows) - 3
    for i in range(0, size, 2):
        for j in range(i, size, 4):
            pa = pb = pc = pd = qa = qb = qc = qd = np.float32(0)
            for n in range(columns):
                p, q = rows[i, n], rows[i + 1, n]
                a, b, c, d = rows[j, n], rows[j + 1, n], rows[j + 2, n], rows[j + 3, n]
                pa, pb, pc, pd = pa + p * a, pb + p * b, pc + p * c, pd + p * d
                qa, qb, qc, qd = qa + q * a, qb + q * b, qc + q * c, qd + q * d
            totals = (pa, qa), (pb, qb), (pc, qc), (pd, qd)
            for k in range(4):
                system[i, j + k], system[i + 1, j + k] = totals[k]


@compiled(**PART)
def _solve(
    change: np.ndarray, reduced: np.ndarray, system: np.ndarray, free: int, weights: np.ndarray
) -> None:
    """Write the change that solves the normal equations, and add its last part to `weights`.

    The first `free` unknowns are eliminated. The others keep the weights within their bounds, and
    are found by projected coordinate descent.
    """
    size, width = free + NUM_EXPRESSIONS, len(system)
    for i in range(size + 1):
        change[i] = 0
        for j in range(i, width):
            system[j, i] = reduced[j, i] = reduced[i, j] = system[i, j]
    for i in range(free):
        for j in range(i + 1, size + 1):
            share = reduced[j, i] / reduced[i, i]
            for k in range(width):
                reduced[j, k] -= share * reduced[i, k]
    for _ in range(_SWEEPS):
        moving = 0
        for n in range(NUM_EXPRESSIONS):
            i = free + n
            if weights[n] > 0 or reduced[size, i] > 0:  # The last row holds the slopes.
                weight: float = np.float64(weights[n] + reduced[size, i] / reduced[i, i])
                weight = min(max(weight, 0.0), _MAX_WEIGHT)
                moved = np.float32(weight - weights[n])
                weights[n], moving = weight, moving + int(abs(moved) > _CONVERGED_WEIGHT)
                change[i] += moved
                for k in range(width):
                    reduced[size, k] -= moved * reduced[i, k]
        if moving == 0:
            break
    for i in range(free - 1, -1, -1):
        total = reduced[i, size]
        for j in range(size):
            total -= reduced[i, j] * change[j]
        change[i] = total / reduced[i, i]


@compiled(**PART)
def _misfit(rows: np.ndarray, change: np.ndarray) -> float:
    """Return the chi-square that `change` leaves in the landmarks."""
    unknowns, misfit = len(rows) - 4, np.float32(0)
    for term in range(unknowns):
        moved = change[term]
        if moved != 0:
            for n in range(FIRST_PROBE):
                rows[unknowns, n] -= moved * rows[term, n]
    for n in range(FIRST_PROBE):
        misfit += rows[unknowns, n] * rows[unknowns, n]
    return float(misfit)
