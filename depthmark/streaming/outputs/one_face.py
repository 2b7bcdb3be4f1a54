"""Picks the face for an output that carries only one."""

import time

from depthmark.face import Face, Result

_GONE_AFTER_S = 2.5  # This is longer than the tracker keeps the id of a hidden face.


class OneFace:
    """Follows the nearest face that it first sees, until that id has ended.

    Args:
        face_id: The only id to follow, instead.
    """

    def __init__(self, face_id: int | None = None) -> None:
        self._id, self._is_pinned = face_id, face_id is not None
        self._camera: tuple[str, str] | None = None
        self._seen_at_s = self._heard_at_s = 0.0

    def is_about(self, result: Result) -> bool:
        """Return False for another camera's result, as long as this face's camera still sends."""
        is_silent = time.monotonic() - self._heard_at_s > _GONE_AFTER_S
        return self._camera in (None, (result.run_id, result.source)) or is_silent

    def pick(self, result: Result) -> Face | None:
        """Return the followed face in the next result, or None if it is not there."""
        if not self.is_about(result):
            return None
        camera, self._heard_at_s = (result.run_id, result.source), time.monotonic()
        face = next((face for face in result.faces if face.id == self._id), None)
        is_gone = camera != self._camera or abs(result.time_s - self._seen_at_s) > _GONE_AFTER_S
        if face is None and is_gone and not self._is_pinned:
            face = min(result.faces, key=lambda face: face.pose.position_mm[2], default=None)
        if face:
            self._id, self._camera, self._seen_at_s = face.id, camera, result.time_s
        elif is_gone:
            self._camera = None
        return face
