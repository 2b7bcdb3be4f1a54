"""One person's forehead, nose and cheekbones, learned from depth, and each frame's fit to them.

The relief is a depth image, taken by a camera inside the skull that looks out through the face.
Lengths are in the head's frame, on a head of average size.
"""

import numpy as np

from depthmark.engine.core.view import dot
from depthmark.utils.compiled import compiled

_EYE_MM = (-5.0, 75.0)  # that camera's y and z
_CELLS_PER_TANGENT, _ROWS, _COLUMNS = 22.0, 28, 48
_TOP_TANGENT = -0.85  # the bottom is above the lips, which move
_NEAREST_MM, _FARTHEST_MM = 35.0, 135.0
# The readings that are taken: a lattice across the line of sight, around a point of the face.
_PITCH_MM, _ACROSS, _DOWN, _MIDDLE_MM = 4.5, 33, 25, (0.0, -10.0, -10.0)
_ROUNDS = 2
_MIN_WEIGHT, _MAX_WEIGHT = 0.05, 100.0
_STRAY_MM = 8.0  # a reading so far off is of a hand or of hair
_MIN_READINGS = 60
_READINGS_PER_ERROR = 6.0  # neighbours share their noise
_PRIOR_RADIANS, _PRIOR_MM = 0.022, 1.2  # how well the network knows the pose


def new_surface_model() -> np.ndarray:
    """(rows, columns, 2): the distance, and the weight of the readings behind it."""
    return np.zeros((_ROWS, _COLUMNS, 2))


@compiled(error_model="numpy")
def readings(
    depth: np.ndarray,
    mm_per_unit: float,
    K: np.ndarray,
    pose: np.ndarray,
    across: np.ndarray,
    head_scale: float,
) -> np.ndarray:
    """(N, 3) on and around the upper face. The rows of `across` are right and down in the view."""
    found, count = np.empty((_ACROSS * _DOWN, 3)), 0
    middle, place = np.empty(3), np.empty(3)
    for i in range(3):
        middle[i] = (
            pose[i, 3] + (pose[i, 1] * _MIDDLE_MM[1] + pose[i, 2] * _MIDDLE_MM[2]) * head_scale
        )
    for row in range(_DOWN):
        for column in range(_ACROSS):
            u, v = (
                (column - _ACROSS // 2) * _PITCH_MM * head_scale,
                (row - _DOWN // 2) * _PITCH_MM * head_scale,
            )
            for i in range(3):
                place[i] = middle[i] + u * across[0, i] + v * across[1, i]
            x = np.rint(place[0] / place[2] * K[0, 0] + K[0, 2])
            y = np.rint(place[1] / place[2] * K[1, 1] + K[1, 2])
            if not (0 <= x < depth.shape[1] and 0 <= y < depth.shape[0]):
                continue
            z_mm = depth[np.uint32(y), np.uint32(x)] * mm_per_unit
            if abs(z_mm - middle[2]) < _FARTHEST_MM:
                place[0] = (x - K[0, 2]) / K[0, 0] * z_mm - pose[0, 3]
                place[1] = (y - K[1, 2]) / K[1, 1] * z_mm - pose[1, 3]
                place[2] = z_mm - pose[2, 3]
                for i in range(3):
                    found[count, i] = dot(pose[:, i], place) / head_scale
                count += 1
    return found[:count]


@compiled(error_model="numpy", inline="always")
def apply_pose_delta(point: np.ndarray, pose_delta: np.ndarray) -> tuple[float, float, float]:
    """A nudge is a small turn about x, y and z in radians, and a shift."""
    return (
        point[0] + pose_delta[1] * point[2] - pose_delta[2] * point[1] + pose_delta[3],
        point[1] + pose_delta[2] * point[0] - pose_delta[0] * point[2] + pose_delta[4],
        point[2] + pose_delta[0] * point[1] - pose_delta[1] * point[0] + pose_delta[5],
    )


@compiled(error_model="numpy", inline="always")
def _place(x: float, y: float, z: float) -> tuple[bool, float, float, float]:
    """Whether the relief covers a point, and its distance, row and column."""
    distance = _EYE_MM[1] - z
    row = ((y - _EYE_MM[0]) / distance - _TOP_TANGENT) * _CELLS_PER_TANGENT
    column = x / distance * _CELLS_PER_TANGENT + (_COLUMNS - 1) / 2
    is_covered = 0 <= row < _ROWS - 1 and 0 <= column < _COLUMNS - 1
    return is_covered and _NEAREST_MM < distance < _FARTHEST_MM, distance, row, column


@compiled(error_model="numpy", fastmath={"contract", "reassoc", "arcp"})
def fit(
    surface_model: np.ndarray, points: np.ndarray, usual: np.ndarray, median_sigma_mm: float
) -> np.ndarray:
    """The nudge that lays the points on the relief. Where that tells little, it stays `usual`."""
    pose_delta, terms = usual.copy(), np.empty((8, len(points)), np.float32)
    for _ in range(_ROUNDS):
        count = _linearise(terms, surface_model, points, pose_delta)
        if count < _MIN_READINGS:
            break
        gaps, weights = terms[6, :count], terms[7, :count]
        scatter_mm = 0.2 + np.abs(gaps).mean()
        for n, gap in enumerate(gaps):
            weights[n] /= _READINGS_PER_ERROR * (scatter_mm**2 + gap**2)
        system = np.zeros((6, 7))
        for i in range(6):
            for j in range(i, 7):
                total, first, second = np.float32(0), terms[i], terms[j]
                for n in range(count):
                    total += weights[n] * first[n] * second[n]
                system[i, j] = total
            system[i, :i] = system[:i, i]
            prior = 1 / ((_PRIOR_RADIANS if i < 3 else _PRIOR_MM) * median_sigma_mm) ** 2
            system[i, i] += prior
            system[i, 6] += prior * (usual[i] - pose_delta[i])
        pose_delta += _solve(system)
    return pose_delta


@compiled(error_model="numpy", fastmath={"contract", "arcp"})
def _linearise(
    terms: np.ndarray, surface_model: np.ndarray, points: np.ndarray, pose_delta: np.ndarray
) -> int:
    """For each usable point: how its gap to the surface follows a nudge, that gap, and a weight."""
    count = 0
    for n in range(len(points)):
        x, y, z = apply_pose_delta(points[n], pose_delta)
        is_covered, distance, row, column = _place(x, y, z)
        if not is_covered:
            continue
        top, left = int(row), int(column)
        weight = min(
            min(surface_model[top, left, 1], surface_model[top, left + 1, 1]),
            min(surface_model[top + 1, left, 1], surface_model[top + 1, left + 1, 1]),
        )
        a, b = surface_model[top, left, 0], surface_model[top, left + 1, 0]
        c, d = surface_model[top + 1, left, 0], surface_model[top + 1, left + 1, 0]
        upper, lower = a + (column - left) * (b - a), c + (column - left) * (d - c)
        cells_per_mm = _CELLS_PER_TANGENT / distance
        nx, ny = (
            (b - a + (row - top) * (d - c - b + a)) * cells_per_mm,
            (lower - upper) * cells_per_mm,
        )
        nz = 1 + (nx * x + ny * (y - _EYE_MM[0])) / distance
        unit = 1 / np.sqrt(nx * nx + ny * ny + nz * nz)
        gap = distance - upper - (row - top) * (lower - upper)
        if weight > _MIN_WEIGHT and abs(gap) < _STRAY_MM:
            nx, ny, nz = nx * unit, ny * unit, nz * unit
            terms[0, count], terms[3, count] = y * nz - z * ny, nx
            terms[1, count], terms[4, count] = z * nx - x * nz, ny
            terms[2, count], terms[5, count] = x * ny - y * nx, nz
            terms[6, count], terms[7, count] = gap * unit, weight / (weight + 1)
            count += 1
    return count


@compiled(error_model="numpy")
def _solve(system: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix and its last column. Numba's own solver would need SciPy."""
    for i in range(len(system)):
        for j in range(len(system)):
            share = system[j, i] / system[i, i] * (j != i)
            for k in range(i, len(system) + 1):
                system[j, k] -= share * system[i, k]
    return system[:, -1] / np.diag(system)


@compiled(error_model="numpy", fastmath={"contract", "arcp"})
def learn(surface_model: np.ndarray, points: np.ndarray, pose_delta: np.ndarray) -> None:
    for n in range(len(points)):
        x, y, z = apply_pose_delta(points[n], pose_delta)
        is_covered, distance, row, column = _place(x, y, z)
        if not is_covered:
            continue
        for at_row in (int(row), int(row) + 1):
            for at_column in (int(column), int(column) + 1):
                cell = surface_model[at_row, at_column]
                share = (1 - abs(row - at_row)) * (1 - abs(column - at_column))
                if cell[1] > _MIN_WEIGHT and abs(distance - cell[0]) > 2 * _STRAY_MM:
                    cell[1] *= 1 - 0.2 * share  # one of the two was of a hand
                else:
                    cell[1] = min(cell[1] + share, _MAX_WEIGHT)
                    cell[0] += (distance - cell[0]) * share / (cell[1] + 1e-9)
