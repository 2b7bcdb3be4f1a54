"""ICT-FaceKit, read from its authors' folder or from one .npz, and thinned for fast rendering."""

import json
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from depthmark.errors import DepthmarkError
from depthmark.models.spec import EXPRESSIONS

# ICT-FaceKit has centimetres, y up and z towards the viewer.
TO_HEAD_AXES_MM = np.array([10, -10, -10], np.float32)
# The grid that each part's vertices are merged on. Lashes, fluid and eye overlays are left out.
_CELL_MM = {
    "M_Face": 2.6,
    "M_BackHead": 7.0,
    "M_GumsTongue": 7.0,
    "M_Teeth": 4.5,
    "M_ScleraLeft": 4.0,
    "M_ScleraRight": 4.0,
}
_FINE_CELL_MM = dict.fromkeys(("M_Face", "M_ScleraLeft", "M_ScleraRight"), 0.01)
_NEUTRAL_MESH = "generic_neutral_mesh.obj"


@dataclass(frozen=True)
class HeadModel:
    """In mm, with x to the subject's left, y down and z into the head.

    The first 68 vertices are the landmarks, and belong to no triangle.
    """

    neutral: np.ndarray  # (V, 3)
    identity: np.ndarray  # (modes, V * 3)
    expression: np.ndarray  # (len(EXPRESSIONS), V * 3)
    triangles: np.ndarray  # (T, 3)
    is_skin: np.ndarray  # (V,)
    is_teeth: np.ndarray
    is_gums: np.ndarray
    is_eyeball: np.ndarray  # Its (2, V) rows are the right eye and the left.


def is_head_model(path: Path) -> bool:
    """Return whether `path` is one of the places that `load_head_model` reads."""
    names = ("ict_facekit.npz", _NEUTRAL_MESH, f"FaceXModel/{_NEUTRAL_MESH}")
    return path.is_file() or any((path / name).exists() for name in names)


def load_head_model(path: Path, fine_face: bool = False) -> HeadModel:
    """Return the thinned model at `path`. A `fine_face` keeps all the vertices of the face."""
    arrays = read_ict_facekit(path)
    try:
        return _thin(arrays, _CELL_MM | _FINE_CELL_MM if fine_face else _CELL_MM)
    except (ValueError, KeyError) as error:
        raise _unusable(path, error) from error


def read_ict_facekit(path: Path) -> dict[str, np.ndarray]:
    """Return the full model's arrays, in its own units and axes, with ARKit's names for sides.

    Args:
        path: The ICT-FaceKit repository, its FaceXModel folder, ict_facekit.npz or its folder.

    Raises:
        DepthmarkError: The model is missing or damaged.
    """
    folders = [
        folder for folder in (path, path / "FaceXModel") if (folder / _NEUTRAL_MESH).exists()
    ]
    archive = path / "ict_facekit.npz" if path.is_dir() else path
    try:
        if folders:
            arrays = _read_folder(folders[0])
        elif archive.exists():
            with np.load(archive) as stored:
                arrays = dict(stored)
        else:
            raise FileNotFoundError(f"found neither {_NEUTRAL_MESH} nor ict_facekit.npz")
        names = [n.replace("_L", "Left").replace("_R", "Right") for n in arrays["expression_names"]]
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise _unusable(path, error) from error
    return arrays | {"expression_names": np.array(names)}


def _unusable(path: Path, error: Exception) -> DepthmarkError:
    return DepthmarkError(f"{path}: not a usable ICT-FaceKit head model: {error}")


def _read_folder(folder: Path) -> dict[str, np.ndarray]:
    # Mesh libraries split vertices by material and texture seam, which loses their numbering.
    def records(name: str) -> list[list[str]]:
        lines = (folder / name).read_text(encoding="utf-8-sig").splitlines()
        return [fields for fields in map(str.split, lines) if fields]

    def vertices(name: str) -> np.ndarray:
        return np.array([row[1:4] for row in records(name) if row[0] == "v"], np.float32)

    triangles, materials, material = [], [], ""
    for kind, *fields in records(_NEUTRAL_MESH):
        if kind == "usemtl":
            material = fields[0]
        elif kind == "f":
            corners = [int(field.split("/")[0]) - 1 for field in fields]
            for i in range(1, len(corners) - 1):
                triangles.append((corners[0], corners[i], corners[i + 1]))
                materials.append(material)
    material_names, triangle_material = np.unique(materials, return_inverse=True)
    index = json.loads((folder / "vertex_indices.json").read_text(encoding="utf-8-sig"))
    identities = sorted(file.name for file in folder.glob("identity*.obj"))
    if not identities:
        raise FileNotFoundError("it has no identity000.obj")
    neutral = vertices(_NEUTRAL_MESH)
    return {
        "neutral": neutral,
        "identity": np.stack([vertices(name) for name in identities]) - neutral,
        "expression": np.stack([vertices(f"{n}.obj") for n in index["expressions"]]) - neutral,
        "expression_names": np.array(index["expressions"]),
        "triangles": np.array(triangles),
        "triangle_material": triangle_material,
        "material_names": material_names,
        "landmark_vertices": np.array(index["idx_to_landmark_verts"]),
    }


def _thin(arrays: dict[str, np.ndarray], cells_mm: dict[str, float]) -> HeadModel:
    """Keep one vertex in each grid cell: the full mesh is far finer than any depth sensor."""
    names = arrays["expression_names"].tolist()
    expression = arrays["expression"][[names.index(name) for name in EXPRESSIONS]]
    # Merging with the jaw open keeps the two lips apart.
    open_mm = (arrays["neutral"] + expression[EXPRESSIONS.index("jawOpen")]) * TO_HEAD_AXES_MM
    material = arrays["material_names"][arrays["triangle_material"]]

    merged_into = np.arange(len(open_mm))
    part_names = np.full(len(open_mm), "", object)
    for name, cell_mm in reversed(cells_mm.items()):
        part = np.unique(arrays["triangles"][material == name])
        cells = np.round(open_mm[part] / cell_mm)
        _, first, cell = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        merged_into[part] = part[first][cell.ravel()]
        part_names[part] = name
    triangles = merged_into[arrays["triangles"][np.isin(material, list(_CELL_MM))]]
    triangles = triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
    used, corners = np.unique(triangles, return_inverse=True)

    landmarks = arrays["landmark_vertices"]
    kept = np.concatenate([landmarks, used])
    part_names = part_names[kept]
    part_names[: len(landmarks)] = ""

    def select(shapes: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(shapes[..., kept, :].astype(np.float32) * TO_HEAD_AXES_MM)

    return HeadModel(
        neutral=select(arrays["neutral"]),
        identity=select(arrays["identity"]).reshape(-1, len(kept) * 3),
        expression=select(expression).reshape(-1, len(kept) * 3),
        triangles=(corners.reshape(-1, 3) + len(landmarks)).astype(np.int32),
        is_skin=np.isin(part_names, ["M_Face", "M_BackHead"]),
        is_teeth=part_names == "M_Teeth",
        is_gums=part_names == "M_GumsTongue",
        is_eyeball=np.array([part_names == f"M_Sclera{side}" for side in ("Right", "Left")]),
    )
