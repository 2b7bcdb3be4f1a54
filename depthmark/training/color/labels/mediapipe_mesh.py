"""Run MediaPipe Face Mesh on photos, as a script in the Python that has MediaPipe.

MediaPipe pins numpy, so it lives in an environment of its own, and this file imports nothing from
depthmark. The photos' paths come on standard input, one to a line. The only argument names the
.npy file to write: (photos, 2, 478, 2) pixels, for each photo and for its mirror image, with NaN
where no face was found.
"""

import sys
from typing import Any

import cv2
import numpy as np

VERTICES = 478


def _mesh_px(face_mesh: Any, rgb: np.ndarray) -> np.ndarray:
    face_mesh.process(np.zeros((64, 64, 3), np.uint8))  # This ends the last photo's track.
    face_mesh.process(rgb)
    # The second pass is cropped around the first one's mesh, and is more accurate.
    faces = face_mesh.process(rgb).multi_face_landmarks
    if not faces:
        return np.full((VERTICES, 2), np.nan)
    return np.array([(each.x, each.y) for each in faces[0].landmark]) * rgb.shape[1::-1] - 0.5


def main() -> None:
    """Label each photo that standard input names."""
    import mediapipe

    face_mesh = mediapipe.solutions.face_mesh.FaceMesh(max_num_faces=1, refine_landmarks=True)
    meshes_px = []
    for path in sys.stdin.read().splitlines():
        bgr = np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR))
        rgb = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
        meshes_px.append([_mesh_px(face_mesh, each) for each in (rgb, cv2.flip(rgb, 1))])
    np.save(sys.argv[1], np.array(meshes_px, np.float32))


if __name__ == "__main__":
    main()
