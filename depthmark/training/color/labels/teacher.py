"""Label photos with MediaPipe Face Mesh, taking each of our points as a blend of its vertices.

The blends are fitted to the photos whose points the sets' authors placed.
"""

import subprocess
from pathlib import Path

import numpy as np

from depthmark.capture.readers.image_file import read_image
from depthmark.errors import DepthmarkError, error_context
from depthmark.models.spec import MIRRORED_POINTS, NUM_LANDMARKS
from depthmark.training.color.labels import mediapipe_mesh
from depthmark.training.color.labels.templates import from_template

_MIRRORED = np.r_[MIRRORED_POINTS, NUM_LANDMARKS + 1, NUM_LANDMARKS]
_BLENDED_VERTICES = 7
_RIDGE_PX = 1.0
_IRIS_VERTICES = (468, 473)
# The points that were placed are all on shut mouths, where the nearest vertices might belong to
# either lip. So the inner lips, and likewise the lids, are blended from their own edge alone.
_EDGES = {
    (37, 38): (246, 161, 160, 159, 158, 157, 173),
    (40, 41): (7, 163, 144, 145, 153, 154, 155),
    (43, 44): (466, 388, 387, 386, 385, 384, 398),
    (46, 47): (249, 390, 373, 374, 380, 381, 382),
    (61, 62, 63): (80, 81, 82, 13, 312, 311, 310),
    (65, 66, 67): (88, 178, 87, 14, 317, 402, 318),
    (60,): (61, 76, 62, 78),
    (64,): (291, 306, 292, 308),
    (49, 50, 51, 52, 53): (185, 40, 39, 37, 0, 267, 269, 270, 409, 74, 73, 72, 11, 302, 303, 304),
    (55, 56, 57, 58, 59): (
        146,
        91,
        181,
        84,
        17,
        314,
        405,
        321,
        375,
        90,
        180,
        85,
        16,
        315,
        404,
        320,
    ),
    (48,): (61, 76, 62, 78, 57, 185, 146),
    (54,): (291, 306, 292, 308, 287, 409, 375),
    (68,): tuple(range(468, 473)),
    (69,): tuple(range(473, 478)),
}
_OWN_VERTICES = {point: np.array(edge) for points, edge in _EDGES.items() for point in points}


def run_mediapipe(python: Path, photos: list[Path], out: Path) -> None:
    """Write the photos' meshes to `out`, with the `python` that has MediaPipe.

    Raises:
        DepthmarkError: That Python cannot run MediaPipe.
    """
    with error_context(python):
        done = subprocess.run(
            [python, "-P", mediapipe_mesh.__file__, out],
            input="\n".join(map(str, photos)),
            capture_output=True,
            text=True,
        )
    if done.returncode:
        # MediaPipe's threads go on logging after Python's error, so that is not the last line.
        lines = done.stderr.strip().splitlines() or [f"it ended with code {done.returncode}"]
        reason = next((line for line in reversed(lines) if "Error" in line), lines[-1])
        raise DepthmarkError(f"{python} could not label the photos with MediaPipe: {reason}")


def fit_blends(meshes_px: np.ndarray, labels_px: np.ndarray) -> np.ndarray:
    """Solve for the (70, 478) weights that take (N, 478, 2) meshes to their (N, 70, 2) labels.

    This is ridge regression towards the nearest vertex, with each row summing to 1.
    """
    blends = np.zeros((labels_px.shape[1], meshes_px.shape[1]))
    for point, blend in enumerate(blends):
        misses_px = meshes_px - labels_px[:, point, None]
        vertices = _OWN_VERTICES.get(point, np.arange(_IRIS_VERTICES[0]))
        nearness = np.linalg.norm(misses_px[:, vertices], axis=2).mean(axis=0).argsort()
        vertices = vertices[nearness[:_BLENDED_VERTICES]]
        misses_px = misses_px[:, vertices].swapaxes(1, 2).reshape(-1, len(vertices))
        steps_px = misses_px[:, 1:] - misses_px[:, :1]
        ridge = np.eye(len(vertices) - 1) * _RIDGE_PX**2
        shares = np.linalg.solve(
            steps_px.T @ steps_px / len(steps_px) + ridge,
            -steps_px.T @ misses_px[:, 0] / len(steps_px),
        )
        blend[vertices] = np.r_[1 - shares.sum(), shares]
    return blends


def _mirrored(points_px: np.ndarray, width_px: int) -> np.ndarray:
    return points_px[_MIRRORED] * (-1, 1) + (width_px - 1, 0)


def label_photos(
    photos: list[Path], meshes_px: np.ndarray, templates: dict[Path, np.ndarray]
) -> dict[Path, np.ndarray]:
    """Give each photo in which MediaPipe found a face its (70, 2) points: the 68, then the irises.

    Args:
        photos: The photos that were given to `run_mediapipe`.
        meshes_px: What it wrote.
        templates: The authors' own points, for the photos that have them.

    Raises:
        DepthmarkError: None of the photos has the authors' points.
    """
    found = {p: each for p, each in zip(photos, meshes_px, strict=True) if np.isfinite(each).all()}
    widths_px = {photo: read_image(photo).shape[1] for photo in found}
    placed = {photo: from_template(templates[photo]) for photo in found if photo in templates}
    if not placed:
        raise DepthmarkError("no photo has its template of 189 points, as a .tem file beside it")
    both_ways = [(each, _mirrored(each, widths_px[photo])) for photo, each in placed.items()]
    blends = fit_blends(
        np.concatenate([found[photo] for photo in placed]), np.concatenate(both_ways)
    )
    labels = {}
    for photo, its_meshes_px in found.items():
        direct_px, mirrored_px = blends @ its_meshes_px
        labels[photo] = (direct_px + _mirrored(mirrored_px, widths_px[photo])) / 2
        if photo in placed:  # The two err independently, and by about as much.
            labels[photo] = (labels[photo] + placed[photo]) / 2
    return labels
