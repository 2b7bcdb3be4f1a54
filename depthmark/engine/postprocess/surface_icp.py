"""One person's upper face as a surface that is learned from depth, and each frame's fit to it.

The surface is a depth image, taken by a camera inside the skull that looks out through the face.
Its lengths are in the skull's frame, on a head of average size. The fit is point-to-plane ICP.

A raised brow or a smile moves much of that surface, and a rigid fit would follow it. So the fit
also solves for the weights of a few expressions, and only what is left moves the pose.
"""

import numpy as np

from depthmark.engine.core.view import dot, pose_from_axes
from depthmark.utils.compiled import compiled

CAMERA_MM = (-5.0, 75.0)  # The y and z of the camera inside the skull.
CELLS_PER_TANGENT, ROWS, COLUMNS = 22.0, 28, 48
TOP_TANGENT = -0.85  # The bottom row is above the lips.
# Each mode is the sum of the blendshapes whose names start so.
MODES = (
    "browInnerUp", "browOuterUpLeft", "browOuterUpRight", "browDown", "mouthSmileLeft",
    "mouthSmileRight",
)  # fmt: skip
_MODES, _UNKNOWNS = len(MODES), 6 + len(MODES)
_NEAREST_MM, _FARTHEST_MM = 35.0, 135.0
# Readings are taken on a lattice across the line of sight, around this point of the face.
_PITCH_MM, _ACROSS, _DOWN, _MIDDLE_MM = 4.0, 35, 30, (0.0, -22.0, -10.0)
_ROUNDS, _CONVERGED_MM = 2, 1.0  # After a step that is so small, another round adds nothing.
_FACE_RADIUS_MM = 60.0
_USELESS_SIGMA_MM = 15.0  # Skin that moves so freely says nothing about the pose.
_MIN_WEIGHT, _MAX_WEIGHT = 0.05, 100.0  # These count a cell's readings.
_STRAY_MM = 8.0  # A reading that is so far off the surface is of a hand or of hair.
_MIN_READINGS = 60
_READINGS_PER_ERROR = 4.0  # Neighbouring readings share their noise.
_MIN_SCATTER_MM = 0.2
# How well the network knows the pose, for each mm of its median sigma.
_PRIOR_RADIANS, _PRIOR_MM = 0.022, 1.2
_MAX_MODE_WEIGHT = 3.0


@compiled(inline="always")
def _triple(vector: np.ndarray) -> tuple[float, float, float]:
    return vector[0], vector[1], vector[2]


@compiled(error_model="numpy", fastmath={"contract"})
def readings(
    depth: np.ndarray,
    mm_per_unit: float,
    K: np.ndarray,
    pose: np.ndarray,
    across: np.ndarray,
    head_scale: float,
) -> np.ndarray:
    """Return (N, 3) points of the depth frame on and around the upper face, in the camera's frame.

    The first two rows of `across` are right and down, as the camera sees the face.
    """
    found, count = np.empty((_ACROSS * _DOWN, 3)), 0
    middle, height, width = np.empty(3), depth.shape[0], depth.shape[1]
    for i in range(3):
        offset_mm = pose[i, 1] * _MIDDLE_MM[1] + pose[i, 2] * _MIDDLE_MM[2]
        middle[i] = pose[i, 3] + offset_mm * head_scale
    # Plain numbers stay in registers, where an array's items would be read again for each point.
    fx, fy, cx, cy, per_fx, per_fy = K[0, 0], K[1, 1], K[0, 2], K[1, 2], 1 / K[0, 0], 1 / K[1, 1]
    right, down = _triple(across[0]), _triple(across[1])
    x_mm, y_mm, middle_mm = _triple(middle)
    for row in range(_DOWN):
        v = (row - _DOWN // 2) * _PITCH_MM * head_scale
        for column in range(_ACROSS):
            u = (column - _ACROSS // 2) * _PITCH_MM * head_scale
            per_mm = 1 / (middle_mm + u * right[2] + v * down[2])
            x = np.rint((x_mm + u * right[0] + v * down[0]) * per_mm * fx + cx)
            y = np.rint((y_mm + u * right[1] + v * down[1]) * per_mm * fy + cy)
            if not (0 <= x < width and 0 <= y < height):
                continue
            z_mm = depth[np.uint32(y), np.uint32(x)] * mm_per_unit
            found[count, 0], found[count, 1] = (x - cx) * per_fx * z_mm, (y - cy) * per_fy * z_mm
            found[count, 2] = z_mm
            count += z_mm > 0 and abs(z_mm - middle_mm) < _FARTHEST_MM
    return found[:count]


@compiled
def moved_pose(pose: np.ndarray, step: np.ndarray, share: float) -> np.ndarray:
    """Return a (4, 4) pose, moved by a share of a small step.

    A step is a rotation about the pose's own x, y and z in radians, and a shift along them in mm.
    """
    right, down, origin_mm = np.empty(3), np.empty(3), np.empty(3)
    for i in range(3):
        right[i] = pose[i, 0] + share * (step[2] * pose[i, 1] - step[1] * pose[i, 2])
        down[i] = pose[i, 1] + share * (step[0] * pose[i, 2] - step[2] * pose[i, 0])
        origin_mm[i] = pose[i, 3] + share * dot(pose[i], step[3:])
    return pose_from_axes(right, down, origin_mm)


@compiled
def step_between(pose: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the (6,) step with which `moved_pose` takes a pose to a nearby one."""
    step = np.empty(6)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        step[i] = (dot(pose[:, k], other[:, j]) - dot(pose[:, j], other[:, k])) / 2
        step[3 + i] = dot(pose[:, i], other[:, 3]) - dot(pose[:, i], pose[:, 3])
    return step


@compiled
def length_mm(step: np.ndarray) -> float:
    """Return about how far a step moves the points of the face."""
    return _FACE_RADIUS_MM * np.sqrt(dot(step, step)) + np.sqrt(dot(step[3:], step[3:]))


@compiled(error_model="numpy", inline="always")
def _project(x: float, y: float, z: float) -> tuple[bool, float, float]:
    """Return whether the surface covers a point, and the point's row and column."""
    distance = CAMERA_MM[1] - z
    cells_per_mm = CELLS_PER_TANGENT / distance
    row = (y - CAMERA_MM[0]) * cells_per_mm - TOP_TANGENT * CELLS_PER_TANGENT
    column = x * cells_per_mm + (COLUMNS - 1) / 2
    is_covered = 0 <= row < ROWS - 1 and 0 <= column < COLUMNS - 1
    return is_covered and _NEAREST_MM < distance < _FARTHEST_MM, row, column


@compiled(error_model="numpy", fastmath={"contract", "arcp"}, no_cpython_wrapper=True)
def _at_rest(
    readings_mm: np.ndarray,
    pose: np.ndarray,
    head_scale: float,
    mode_weights: np.ndarray,
    movement: np.ndarray,
) -> np.ndarray:
    """Take readings into the skull's frame, and undo the expression.

    Return (N, 6) for those that the surface covers: their x, y and z, their row and column, and
    the row of `movement` that was used.
    """
    rows, count = np.empty((len(readings_mm), 6)), 0
    right, down, back = _triple(pose[:, 0]), _triple(pose[:, 1]), _triple(pose[:, 2])
    origin_mm, per_scale = _triple(pose[:, 3]), 1 / head_scale
    for n in range(len(readings_mm)):
        a = (readings_mm[n, 0] - origin_mm[0]) * per_scale
        b = (readings_mm[n, 1] - origin_mm[1]) * per_scale
        c = (readings_mm[n, 2] - origin_mm[2]) * per_scale
        x = a * right[0] + b * right[1] + c * right[2]
        y = a * down[0] + b * down[1] + c * down[2]
        z = a * back[0] + b * back[1] + c * back[2]
        is_covered, row, column = _project(x, y, z)
        if not is_covered:
            continue
        cell = np.uint32(int(row + 0.5) * COLUMNS + int(column + 0.5))
        if movement[cell, 3 * _MODES] > _USELESS_SIGMA_MM:
            continue
        for mode in range(_MODES):
            x -= mode_weights[mode] * movement[cell, 3 * mode]
            y -= mode_weights[mode] * movement[cell, 3 * mode + 1]
            z -= mode_weights[mode] * movement[cell, 3 * mode + 2]
        is_covered, row, column = _project(x, y, z)
        rows[count, 0], rows[count, 1], rows[count, 2] = x, y, z
        rows[count, 3], rows[count, 4], rows[count, 5] = row, column, cell
        count += is_covered
    return rows[:count]


@compiled(error_model="numpy", fastmath={"contract", "reassoc", "arcp"})
def fit(
    surface: np.ndarray,
    readings_mm: np.ndarray,
    pose: np.ndarray,
    head_scale: float,
    mode_weights: np.ndarray,
    movement: np.ndarray,
    prior: np.ndarray,
    median_sigma_mm: float,
) -> tuple[np.ndarray, float]:
    """Lay the readings on the surface, by robust point-to-plane ICP with a prior on the pose.

    Args:
        surface: (ROWS, COLUMNS, 2): each cell's distance, and the weight of the readings behind it.
        readings_mm: The result of `readings`.
        pose: The skull's (4, 4) pose to start from.
        head_scale: The head's size, where the average is 1.
        mode_weights: The weights of `MODES` to start from. They are updated in place.
        movement: For each cell, each mode's (x, y, z) move, and last the deviation of any other.
        prior: The skull's pose as the network has it.
        median_sigma_mm: How uncertain the network is.

    Returns:
        The pose, and the readings' mean distance from the surface. If too few readings are on the
        surface, these are `prior` and 0.
    """
    terms, scatter_mm = np.empty((_UNKNOWNS + 3, len(readings_mm)), np.float32), 0.0
    system = np.empty((_UNKNOWNS, _UNKNOWNS + 1))
    for _ in range(_ROUNDS):
        resting = _at_rest(readings_mm, pose, head_scale, mode_weights, movement)
        count = _linearise(terms, surface, resting, head_scale, movement)
        if count < _MIN_READINGS:
            return prior, 0.0
        gaps, weights, variances = terms[_UNKNOWNS], terms[_UNKNOWNS + 1], terms[_UNKNOWNS + 2]
        total_mm = total_weight = 0.0
        for n in range(count):
            weight = weights[n] / (1 + variances[n])
            total_mm += weight * abs(gaps[n])
            total_weight += weight
        scatter_mm = _MIN_SCATTER_MM + total_mm / total_weight
        for n in range(count):
            weights[n] /= _READINGS_PER_ERROR * (scatter_mm**2 + gaps[n] ** 2 + variances[n])
        to_prior = step_between(pose, prior)
        for i in range(_UNKNOWNS):
            for j in range(i, _UNKNOWNS + 1):
                total, first, second = np.float32(0), terms[i], terms[j]
                for n in range(count):
                    total += weights[n] * first[n] * second[n]
                system[i, j] = total
            for j in range(i):
                system[i, j] = system[j, i]
            deviation = (_PRIOR_RADIANS if i < 3 else _PRIOR_MM) * median_sigma_mm
            precision = 1 / (deviation if i < 6 else _MAX_MODE_WEIGHT) ** 2
            system[i, i] += precision
            system[i, _UNKNOWNS] += precision * (to_prior[i] if i < 6 else -mode_weights[i - 6])
        step = _solve(system)
        pose = moved_pose(pose, step, 1.0)
        for mode in range(_MODES):
            weight = mode_weights[mode] + step[6 + mode]
            mode_weights[mode] = min(max(weight, -_MAX_MODE_WEIGHT), _MAX_MODE_WEIGHT)
        if length_mm(step) < _CONVERGED_MM:
            break
    return pose, scatter_mm


@compiled(error_model="numpy", fastmath={"contract", "arcp"}, no_cpython_wrapper=True)
def _linearise(
    terms: np.ndarray,
    surface: np.ndarray,
    resting: np.ndarray,
    head_scale: float,
    movement: np.ndarray,
) -> int:
    """Fill one column of `terms` for each reading that is on the surface, and return their number.

    A column holds how fast each unknown closes the reading's gap to the surface, then that gap,
    the weight of the surface there, and the variance of any movement that the modes leave out.
    """
    count = 0
    for n in range(len(resting)):
        x, y, z = resting[n, 0], resting[n, 1], resting[n, 2]
        row, column, cell = resting[n, 3], resting[n, 4], np.uint32(resting[n, 5])
        top, left, distance = int(row), int(column), CAMERA_MM[1] - z
        weight = min(
            min(surface[top, left, 1], surface[top, left + 1, 1]),
            min(surface[top + 1, left, 1], surface[top + 1, left + 1, 1]),
        )
        a, b = surface[top, left, 0], surface[top, left + 1, 0]
        c, d = surface[top + 1, left, 0], surface[top + 1, left + 1, 0]
        upper, lower = a + (column - left) * (b - a), c + (column - left) * (d - c)
        cells_per_mm = CELLS_PER_TANGENT / distance
        nx = (b - a + (row - top) * (d - c - b + a)) * cells_per_mm
        ny = (lower - upper) * cells_per_mm
        nz = 1 + (nx * x + ny * (y - CAMERA_MM[0])) / distance
        unit = 1 / np.sqrt(nx * nx + ny * ny + nz * nz)
        gap = upper + (row - top) * (lower - upper) - distance
        if weight > _MIN_WEIGHT and abs(gap) < _STRAY_MM:
            nx, ny, nz = nx * unit, ny * unit, nz * unit
            terms[0, count], terms[3, count] = y * nz - z * ny, nx / head_scale
            terms[1, count], terms[4, count] = z * nx - x * nz, ny / head_scale
            terms[2, count], terms[5, count] = x * ny - y * nx, nz / head_scale
            for mode in range(_MODES):
                along = nx * movement[cell, 3 * mode] + ny * movement[cell, 3 * mode + 1]
                terms[6 + mode, count] = along + nz * movement[cell, 3 * mode + 2]
            terms[_UNKNOWNS, count], terms[_UNKNOWNS + 1, count] = gap * unit, weight / (weight + 1)
            terms[_UNKNOWNS + 2, count] = movement[cell, 3 * _MODES] ** 2
            count += 1
    return count


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _solve(system: np.ndarray) -> np.ndarray:
    """Solve a positive definite system whose last column is its right side, by Gauss-Jordan.

    numba's own solver would need SciPy.
    """
    size, solution = len(system), np.empty(len(system))
    for i in range(size):
        for j in range(size):
            share = system[j, i] / system[i, i] * (j != i)
            for k in range(i, size + 1):
                system[j, k] -= share * system[i, k]
    for i in range(size):
        solution[i] = system[i, size] / system[i, i]
    return solution


@compiled(error_model="numpy", fastmath={"contract", "arcp"})
def learn(
    surface: np.ndarray,
    readings_mm: np.ndarray,
    pose: np.ndarray,
    head_scale: float,
    mode_weights: np.ndarray,
    movement: np.ndarray,
    known_weight: float,
) -> None:
    """Average the readings into the surface, in place. The other arguments are those of `fit`.

    A cell that has `known_weight` readings is left as it is. Otherwise a held expression, or the
    fit's own error, would slowly become the surface and take the pose with it.
    """
    resting = _at_rest(readings_mm, pose, head_scale, mode_weights, movement)
    for n in range(len(resting)):
        distance, row, column = CAMERA_MM[1] - resting[n, 2], resting[n, 3], resting[n, 4]
        for at_row in (int(row), int(row) + 1):
            for at_column in (int(column), int(column) + 1):
                known, weight = surface[at_row, at_column, 0], surface[at_row, at_column, 1]
                share = (1 - abs(row - at_row)) * (1 - abs(column - at_column))
                if weight > _MIN_WEIGHT and abs(distance - known) > 2 * _STRAY_MM:
                    weight *= 1 - 0.2 * share  # One of the two was of a hand.
                    weight *= weight > _MIN_WEIGHT  # A cell that has faded starts afresh.
                elif weight < known_weight:
                    weight = min(weight + share, _MAX_WEIGHT)
                    known += (distance - known) * share / (weight + 1e-9)
                surface[at_row, at_column, 0], surface[at_row, at_column, 1] = known, weight
