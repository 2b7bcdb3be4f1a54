"""The face's mesh, built from the few coefficients that the tracker sends.

This module needs only NumPy, so that a subscriber can build the mesh too. The model in `mesh.npz`
derives from ICT-FaceKit, by `depthmark.training.mesh_model`. Stored results hold coefficients, so
a changed model needs a new `MESH_VERSION`, and the old one must stay readable.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from depthmark.errors import DepthmarkError

MESH_FILE = Path(__file__).with_name("mesh.npz")
MESH_VERSION = 1
IDENTITY_MODES, SHAPES = 80, 53
GAZE_RANGE_DEG = 30.0  # An eyeLook shape turns its eye this far at a weight of 1.

# The coefficients are the version, a 3x4 transform from the model to the head's frame, the
# identity in standard deviations, and the weight of each shape.
TRANSFORM = slice(1, 13)
IDENTITY = slice(TRANSFORM.stop, TRANSFORM.stop + IDENTITY_MODES)
WEIGHTS = slice(IDENTITY.stop, IDENTITY.stop + SHAPES)
COEFFICIENT_COUNT = WEIGHTS.stop

with np.load(MESH_FILE) as _arrays:
    # Each of the (T, 3) triangles runs anticlockwise, seen from outside.
    MESH_TRIANGLES: np.ndarray = _arrays["triangles"]
    # These (V, 3) RGB colours of skin and eyes are for drawing the mesh.
    MESH_COLORS: np.ndarray = _arrays["colors"]
MESH_TRIANGLES.flags.writeable = MESH_COLORS.flags.writeable = False


class MeshModel(NamedTuple):
    """A linear model of the face, in the head's frame and in millimetres.

    The first 68 vertices are the landmarks.
    """

    mean_mm: np.ndarray  # (V, 3)
    modes_mm: np.ndarray  # (IDENTITY_MODES + SHAPES, V, 3)
    shape_names: tuple[str, ...]
    probes: np.ndarray  # The fit compares these (N,) vertices with the depth.
    probe_normals: np.ndarray  # These (N, 3) vectors point out of the average face.


@cache
def load_mesh_model() -> MeshModel:
    """Return the shipped model, which is read on first use."""
    with np.load(MESH_FILE) as arrays:
        return MeshModel(
            arrays["mean_mm"],
            arrays["modes_mm"].astype(np.float32),
            tuple(arrays["shape_names"].tolist()),
            arrays["probes"],
            arrays["probe_normals"],
        )


def head_mesh_mm(coefficients: np.ndarray) -> np.ndarray:
    """Build the vertices of one face in one frame.

    Args:
        coefficients: A face's `mesh_coefficients`.

    Returns:
        The (V, 3) vertices in the head's frame, like `Face.points_head_mm`.

    Raises:
        DepthmarkError: The coefficients are not of this version's mesh.
    """
    coefficients, model = np.asarray(coefficients, np.float32), load_mesh_model()
    if coefficients.shape != (COEFFICIENT_COUNT,) or coefficients[0] != MESH_VERSION:
        raise DepthmarkError(
            f"expected the {COEFFICIENT_COUNT} coefficients of mesh version {MESH_VERSION}. "
            "If a newer depthmark made them, upgrade this one"
        )
    vertices_mm = model.mean_mm + np.tensordot(coefficients[IDENTITY.start :], model.modes_mm, 1)
    transform = coefficients[TRANSFORM].reshape(3, 4)
    return vertices_mm @ transform[:, :3].T + transform[:, 3]


def rig(coefficients: np.ndarray | None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Build a person's face at rest and its morph targets, for an animation program.

    Args:
        coefficients: A face's `mesh_coefficients`, or None for the average face.

    Returns:
        The (V, 3) vertices without any expression, and for each ARKit name the (V, 3) offsets at
        a weight of 1. All are in millimetres in the head's frame.

    Raises:
        DepthmarkError: The coefficients are not of this version's mesh.
    """
    model = load_mesh_model()
    rest_mm, linear = model.mean_mm.copy(), np.eye(3, dtype=np.float32)
    if coefficients is not None:
        at_rest = np.array(coefficients, np.float32)
        at_rest[WEIGHTS] = 0
        rest_mm, linear = head_mesh_mm(at_rest), at_rest[TRANSFORM].reshape(3, 4)[:, :3]
    targets: dict[str, np.ndarray] = {}
    for name, offsets_mm in zip(model.shape_names, model.modes_mm[IDENTITY_MODES:], strict=True):
        targets[arkit_name(name)] = targets.get(arkit_name(name), 0) + offsets_mm @ linear.T
    return rest_mm, targets


def arkit_name(shape: str) -> str:
    """Return ARKit's name for one of the model's shapes. It has one name for two of the pairs."""
    return next((name for name in ("browInnerUp", "cheekPuff") if shape.startswith(name)), shape)
