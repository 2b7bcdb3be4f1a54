"""Builds the shipped face model, `depthmark/mesh.npz`, from ICT-FaceKit.

python -m depthmark.training.mesh_model ICT-FaceKit depthmark/mesh.npz
"""

import sys
from pathlib import Path

import numpy as np
import trimesh
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from depthmark.geometry import rotation_from_angles
from depthmark.mesh import GAZE_RANGE_DEG, IDENTITY_MODES
from depthmark.models.spec import EXPRESSIONS
from depthmark.names import GAZE_SHAPES
from depthmark.synthetic.head_model import TO_HEAD_AXES_MM, read_ict_facekit

_FACE_VERTICES = 6706  # ICT-FaceKit numbers the face first, and then the ears, scalp and neck.
_SKIN_VERTICES, _PROBES = 1860, 512
_MM_PER_RADIAN = 1.5  # Curved skin counts as this much longer, and so gets more vertices.
_UNDER_JAW_MM = 12.0
_LINING_MM = 3.0  # Skin so far behind the front surface lines the lips or the lids.

_SKIN, _WHITE, _IRIS, _PUPIL = (214, 170, 148), (240, 238, 232), (88, 66, 48), (16, 14, 14)
_EYE_RINGS = ((9, _PUPIL), (21, _IRIS), (25, _WHITE), (48, _WHITE), (78, _WHITE))  # in degrees
_RING_VERTICES = 10

# Real faces leave ICT-FaceKit's modes. These are the deviations of what is added to them.
_SIZE_FRACTION, _STRETCH_FRACTIONS = 0.03, (0.025, 0.02, 0.04)
_BUMP_MM, _BUMP_REACH_MM = 0.9, 18.0


def _front_skin(neutral_mm: np.ndarray, triangles: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return the face's triangles, without the throat and the linings of the lips and lids."""
    jaw_mm = np.linspace(neutral_mm[landmarks[:16]], neutral_mm[landmarks[1:17]], 9).reshape(-1, 3)
    gaps_mm, nearest = KDTree(jaw_mm).query(neutral_mm)
    is_cut = (gaps_mm > _UNDER_JAW_MM) & ((neutral_mm - jaw_mm[nearest]) @ (0, 0.3, 1) > 0)
    is_cut &= neutral_mm[:, 1] > 40
    is_cut[_FACE_VERTICES:] = True
    for rim in (np.r_[36:42], np.r_[42:48], np.r_[60:68]):
        rim_mm = neutral_mm[landmarks[rim]]
        low, high = rim_mm.min(axis=0) - (1, 9, 0), rim_mm.max(axis=0) + (1, 9, 0)
        is_behind_rim = ((neutral_mm > low) & (neutral_mm < high))[:, :2].all(axis=1)
        rim_z_mm = np.polyval(np.polyfit(rim_mm[:, 0], rim_mm[:, 2], 2), neutral_mm[:, 0])
        is_cut |= is_behind_rim & (neutral_mm[:, 2] > rim_z_mm + _LINING_MM)
    return triangles[~is_cut[triangles].any(axis=1)]


def _thin(poses_mm: np.ndarray, triangles: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Add to the seeds by geodesic farthest-point sampling, and join those whose cells touch.

    Returns the new triangles, in the old numbering of the vertices.
    """
    skin = trimesh.Trimesh(poses_mm[0], triangles, process=False)
    (start, end), count = skin.edges_unique.T, len(skin.vertices)
    lengths_mm = np.linalg.norm(poses_mm[:, start] - poses_mm[:, end], axis=2).max(axis=0)
    bends = np.linalg.norm(skin.vertex_normals[start] - skin.vertex_normals[end], axis=1)
    graph = csr_array((lengths_mm + _MM_PER_RADIAN * bends, (start, end)), (count, count))
    # The border is sampled more densely, and no other cell may reach it, or it would get notches.
    border = np.unique(skin.edges_unique[np.bincount(skin.edges_unique_inverse) == 1])
    priority = np.ones(count)
    priority[border] = 1.3
    chosen = seeds.tolist()
    gaps_mm = np.nan_to_num(dijkstra(graph, False, chosen, min_only=True), posinf=0)
    while len(chosen) < _SKIN_VERTICES // 2:
        chosen.append(int((gaps_mm * priority).argmax()))
        gaps_mm = np.minimum(gaps_mm, dijkstra(graph, False, chosen[-1], limit=gaps_mm.max()))
    cells = dijkstra(graph, False, chosen, True, min_only=True)[2]
    on_border = np.intersect1d(chosen, border)
    along = dijkstra(
        graph[border][:, border], False, border.searchsorted(on_border), True, min_only=True
    )[2]
    cells[border] = np.where(along >= 0, border[along.clip(0)], cells[border])
    corners = cells[triangles]
    corners = corners[((corners != np.roll(corners, 1, axis=1)) & (corners >= 0)).all(axis=1)]
    return corners[np.unique(np.sort(corners), axis=0, return_index=True)[1]]


def _thin_symmetrically(
    poses_mm: np.ndarray, triangles: np.ndarray, landmarks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the kept vertices, with the landmarks first, and the triangles between them."""
    twins = KDTree(poses_mm[0]).query(poses_mm[0] * (-1, 1, 1))[1]
    is_left = poses_mm[0, :, 0] > -0.01
    half = triangles[is_left[triangles].all(axis=1)]
    half = _thin(
        poses_mm, half, np.unique(np.where(is_left, np.arange(len(twins)), twins)[landmarks])
    )
    whole = np.r_[half, twins[half[:, ::-1]]]
    # This drops the triangles that stick out of the border.
    whole = whole[(np.bincount(whole.ravel())[whole] > 1).all(axis=1)]
    kept = np.r_[landmarks, np.setdiff1d(whole, landmarks)]
    number = np.zeros(len(twins), int)
    number[kept] = range(len(kept))
    return kept, number[whole]


def _eye_cap() -> tuple[np.ndarray, np.ndarray, list[tuple[int, int, int]]]:
    """Return the directions, triangles and colours of an eyeball's front, in rings."""
    around = np.linspace(0, 2 * np.pi, _RING_VERTICES, endpoint=False)
    directions, colors, triangles = [(0.0, 0.0, -1.0)], [_PUPIL], []
    for ring, (angle_deg, color) in enumerate(_EYE_RINGS):
        sin, cos = np.sin(np.radians(angle_deg)), np.cos(np.radians(angle_deg))
        directions += [(sin * np.cos(angle), sin * np.sin(angle), -cos) for angle in around]
        colors += [color] * _RING_VERTICES
        for n in range(_RING_VERTICES):
            a, b = (1 + ring * _RING_VERTICES + m % _RING_VERTICES for m in (n, n + 1))
            inner_a, inner_b = a - _RING_VERTICES, b - _RING_VERTICES
            triangles += [(inner_a, b, a), (inner_a, inner_b, b)] if ring else [(0, b, a)]
    return np.array(directions), np.array(triangles), colors


def _eye_turns(side: str, from_centre_mm: np.ndarray) -> np.ndarray:
    """Return how each gaze shape moves one eyeball's vertices, as (8, V, 3)."""
    inward = 1 if side == "Left" else -1
    angles = {"Down": (0, 1), "Up": (0, -1), "In": (inward, 0), "Out": (-inward, 0)}
    moves_mm = np.zeros((len(GAZE_SHAPES), *from_centre_mm.shape))
    for way, (yaw, pitch) in angles.items():
        rotation = rotation_from_angles(yaw * GAZE_RANGE_DEG, pitch * GAZE_RANGE_DEG, 0)
        moves_mm[GAZE_SHAPES.index(f"eyeLook{way}{side}")] = from_centre_mm @ (
            rotation.T - np.eye(3)
        )
    return moves_mm


def _identity_modes(mean_mm: np.ndarray, given_mm: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return the principal components of the given modes and of further smooth variation."""
    stretches = [mean_mm * scale for scale in (_SIZE_FRACTION, *np.diag(_STRETCH_FRACTIONS))]
    # A Gaussian process along the normals, which is mostly the same on both sides of the face.
    squares = ((mean_mm[:, None] - mean_mm) ** 2).sum(axis=2)
    mirrored = ((mean_mm[:, None] - mean_mm * (-1, 1, 1)) ** 2).sum(axis=2)
    kernel = sum(
        s * np.exp(q / (-2 * _BUMP_REACH_MM**2)) for s, q in ((1, squares), (0.8, mirrored))
    )
    variances, fields = np.linalg.eigh(kernel)
    bumps = (fields[:, -150:] * np.sqrt(variances[-150:].clip(0))).T[..., None] * normals * _BUMP_MM
    modes = np.concatenate([given_mm, stretches, bumps])
    # The pose is fitted separately, so rigid movement must not count in choosing the components.
    rigid = [
        *(np.cross(axis, mean_mm) for axis in np.eye(3)),
        *(0 * mean_mm + a for a in np.eye(3)),
    ]
    rigid_axes = np.linalg.qr(np.reshape(rigid, (6, -1)).T)[0]
    flat = modes.reshape(len(modes), -1)
    mixes = np.linalg.svd(flat - flat @ rigid_axes @ rigid_axes.T, full_matrices=False)[0]
    modes = np.tensordot(mixes[:, :IDENTITY_MODES].T, modes, 1)
    return modes - modes[:, [36, 45]].mean(axis=1, keepdims=True)


def _probes(mean_mm: np.ndarray, normals: np.ndarray, moves_mm: np.ndarray) -> np.ndarray:
    """Choose vertices of smooth skin that a depth camera can see. Any first few are well spread."""
    from_rims_mm = np.linalg.norm(mean_mm[:, None] - mean_mm[np.r_[36:48, 60:68]], axis=2)
    gaps_mm = np.where((from_rims_mm.min(axis=1) > 4) & (normals[:, 2] < 0.1), 1e3, 0)
    # They are densest where an expression moves the skin in or out, which is all that depth sees.
    rises_mm = np.abs((moves_mm[: len(EXPRESSIONS)] * normals).sum(axis=2))
    density = 1 + 1.5 * (rises_mm / rises_mm.max(axis=1, keepdims=True)).max(axis=0)
    chosen = [30]
    while len(chosen) < _PROBES:
        gaps_mm = np.minimum(gaps_mm, np.linalg.norm(mean_mm - mean_mm[chosen[-1]], axis=1))
        chosen.append(int((gaps_mm * density).argmax()))
    return np.array(chosen, np.int32)


def build_mesh_model(ict_facekit: Path) -> dict[str, np.ndarray]:
    """Return the arrays of `mesh.npz`, from the ICT-FaceKit repository or its .npz."""
    ict = read_ict_facekit(ict_facekit)
    shape_names, given_names = (*EXPRESSIONS, *GAZE_SHAPES), ict["expression_names"].tolist()
    neutral_mm, identity_mm, shapes_mm = (
        array.astype(float) * TO_HEAD_AXES_MM
        for array in (
            ict["neutral"],
            ict["identity"],
            ict["expression"][[given_names.index(name) for name in shape_names]],
        )
    )
    landmarks = ict["landmark_vertices"]
    neutral_mm -= neutral_mm[landmarks[[36, 45]]].mean(axis=0)
    skin = _front_skin(neutral_mm, ict["triangles"], landmarks)
    stretching = [shape_names.index(name) for name in ("jawOpen", "eyeBlinkLeft", "eyeBlinkRight")]
    poses_mm = np.array([neutral_mm, neutral_mm + 0.6 * shapes_mm[stretching].sum(axis=0)])
    kept, triangles = _thin_symmetrically(poses_mm, skin, landmarks)
    normals = trimesh.Trimesh(neutral_mm, skin, process=False).vertex_normals[kept]
    mean_mm, given_mm, moves_mm = neutral_mm[kept], identity_mm[:, kept], shapes_mm[:, kept]
    probes, colors = _probes(mean_mm, normals, moves_mm), [_SKIN] * len(kept)

    directions, cap, cap_colors = _eye_cap()
    material = ict["material_names"][ict["triangle_material"]]
    for side in ("Right", "Left"):
        ball = np.unique(ict["triangles"][material == f"M_Sclera{side}"])
        terms = np.c_[2 * neutral_mm[ball], np.ones(len(ball))]
        centre_mm = np.linalg.lstsq(terms, (neutral_mm[ball] ** 2).sum(axis=1))[0][:3]
        radii_mm = np.linalg.norm(neutral_mm[ball] - centre_mm, axis=1)
        nearest = (directions @ ((neutral_mm[ball] - centre_mm).T / radii_mm)).argmax(axis=1)
        from_centre_mm = directions * np.median(radii_mm)
        turns_mm = np.zeros((len(shape_names), len(directions), 3))
        turns_mm[len(EXPRESSIONS) :] = _eye_turns(side, from_centre_mm)
        triangles = np.r_[triangles, cap + len(mean_mm)]
        mean_mm, normals = np.r_[mean_mm, centre_mm + from_centre_mm], np.r_[normals, directions]
        given_mm = np.concatenate([given_mm, identity_mm[:, ball[nearest]]], axis=1)
        moves_mm, colors = np.concatenate([moves_mm, turns_mm], axis=1), colors + cap_colors

    modes_mm = np.concatenate([_identity_modes(mean_mm, given_mm, normals), moves_mm])
    return {
        "mean_mm": mean_mm.astype(np.float32),
        "modes_mm": modes_mm.astype(np.float16),
        "shape_names": np.array(shape_names),
        "triangles": triangles.astype(np.int32),
        "colors": np.array(colors, np.uint8),
        "probes": probes,
        "probe_normals": normals[probes].astype(np.float32),
    }


if __name__ == "__main__":
    np.savez_compressed(sys.argv[2], allow_pickle=False, **build_mesh_model(Path(sys.argv[1])))
