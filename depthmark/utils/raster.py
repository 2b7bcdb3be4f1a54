"""Draws triangles into a z-buffer."""

import numba
import numpy as np

from depthmark.utils.compiled import compiled

FAR_MM = 1e5  # An empty pixel has this depth.
NO_PAINTS = np.empty((0, 0), np.float32)
_NEAR_MM = 50.0


@compiled(error_model="numpy", fastmath=True)
def rasterise(
    depth_mm: np.ndarray,
    material: np.ndarray,
    paint: np.ndarray,
    projection: np.ndarray,
    vertices: np.ndarray,
    triangles: np.ndarray,
    materials: np.ndarray,
    paints: np.ndarray,
) -> None:
    """Draw a mesh into the buffers, in place, wherever it is nearer than what they hold.

    Args:
        depth_mm: The (H, W) z-buffer.
        material: The (H, W) buffer of each pixel's material.
        paint: The (H, W, P) buffer of values that are interpolated between vertices.
        projection: The 3x4 matrix from the mesh's frame to pixels.
        vertices: The (V, 3) vertices.
        triangles: The (T, 3) indices of each triangle's vertices.
        materials: A material for each vertex, or one for all.
        paints: The (V, P) values of the vertices, or `NO_PAINTS` for zeros.
    """
    height, width = depth_mm.shape
    screen = np.empty((len(vertices), 3))
    for n in range(len(vertices)):
        for i in range(3):
            screen[n, i] = projection[i, 3]
            for j in range(3):
                screen[n, i] += projection[i, j] * vertices[n, j]
        inverse_z = 1 / screen[n, 2] if screen[n, 2] > _NEAR_MM else 0.0
        screen[n, 0] *= inverse_z
        screen[n, 1] *= inverse_z
        screen[n, 2] = inverse_z
    for t in range(len(triangles)):
        a, b, c = triangles[t, 0], triangles[t, 1], triangles[t, 2]
        ax, bx, cx = screen[a, 0], screen[b, 0], screen[c, 0]
        ay, by, cy = screen[a, 1], screen[b, 1], screen[c, 1]
        left, right = max(int(np.ceil(min(ax, bx, cx))), 0), min(int(max(ax, bx, cx)), width - 1)
        top, bottom = max(int(np.ceil(min(ay, by, cy))), 0), min(int(max(ay, by, cy)), height - 1)
        if left > right or top > bottom:
            continue
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        az, bz, cz = screen[a, 2], screen[b, 2], screen[c, 2]
        if abs(area) < 1e-9 or min(az, bz, cz) == 0:
            continue
        nearest_mm, per_area = 1 / max(az, bz, cz), 1 / area
        for y in range(top, bottom + 1):
            for x in range(left, right + 1):
                row, column = numba.uint32(y), numba.uint32(x)
                wb = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) * per_area
                wc = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) * per_area
                if (min(wb, wc, 1 - wb - wc) >= -1e-7) & (nearest_mm < depth_mm[row, column]):
                    z = 1 / (az + wb * (bz - az) + wc * (cz - az))
                    if z < depth_mm[row, column]:
                        depth_mm[row, column] = z
                        material[row, column] = materials[min(a, len(materials) - 1)]
                        for i in range(paint.shape[2]):
                            paint[row, column, i] = (
                                paints[a, i] * (1 - wb - wc) + paints[b, i] * wb + paints[c, i] * wc
                                if len(paints)
                                else 0
                            )
