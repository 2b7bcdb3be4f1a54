"""Frame in, faces out."""

import itertools
import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from depthmark.config import make_settings
from depthmark.engine.backend import OnnxBackend
from depthmark.engine.crop import CAMERA_DOWN, look_at
from depthmark.engine.depth_route import DepthRoute
from depthmark.engine.finder import propose_faces
from depthmark.engine.report import make_face
from depthmark.engine.smoothing import smooth
from depthmark.engine.tracks import Tracks
from depthmark.engine.units import check_unit
from depthmark.errors import DepthmarkError
from depthmark.face import Result
from depthmark.frame import DEFAULT_PERIOD_NS, Frame
from depthmark.geometry import intrinsics
from depthmark.models.spec import WEIGHTS_DIR


@dataclass
class _Camera:
    tracks: Tracks
    next_index: int = 0
    start_ns: int | None = None
    last_ns: int = 0
    checked_scale: float | None = None


class Tracker:
    """Follows faces through the frames that it is given, for each `Frame.source` separately.

    refine: False stops at the global estimate, to measure what local refinement adds.
    weights: a folder written by `depthmark train`, in place of the shipped weights.
    run_id, first_face_id: to carry on an earlier tracker's run.
    """

    def __init__(
        self,
        mode: str = "auto",
        backend: str = "auto",
        max_faces: int = 4,
        smooth: bool = True,
        *,
        refine: bool = True,
        weights: str | Path | None = None,
        run_id: str | None = None,
        first_face_id: int = 0,
    ) -> None:
        self._settings = make_settings(
            mode=mode,
            backend=backend,
            max_faces=max_faces,
            smooth=smooth,
            refine=refine,
            weights=weights,
        )
        self._backend = OnnxBackend(self._settings.weights or WEIGHTS_DIR)
        self._route = DepthRoute(self._backend, self._settings.refine)
        self._ids = itertools.count(first_face_id)
        self._cameras: dict[str, _Camera] = {}
        self.run_id = run_id or uuid.uuid4().hex
        self.weights_hash = self._backend.weights_hash

    def process(self, frame: Frame) -> Result:
        if frame.depth is None or frame.depth_scale is None or frame.K is None:
            raise DepthmarkError("the frame has no depth, and faces are tracked in depth")
        camera = self._cameras.get(frame.source) or self._add_camera(frame.source)
        # One plausible frame clears the unit. Later nonsense is a covered lens, not a mistake.
        if camera.checked_scale != frame.depth_scale and check_unit(frame.depth, frame.depth_scale):
            camera.checked_scale = frame.depth_scale

        index = camera.next_index if frame.index is None else frame.index
        now_ns = index * DEFAULT_PERIOD_NS if frame.timestamp_ns is None else frame.timestamp_ns
        elapsed_s = (now_ns - camera.last_ns) * 1e-9
        camera.next_index, camera.last_ns = index + 1, now_ns
        if frame.start_ns is not None:
            camera.start_ns = frame.start_ns
        elif camera.start_ns is None:
            camera.start_ns = now_ns

        faces = []
        for track in camera.tracks.update(frame.depth, frame.depth_scale * 1000, frame.K):
            if self._settings.smooth and track.reported is not None:
                track.reported = smooth(track.reported, track.latest, elapsed_s)
            else:
                track.reported = track.latest
            faces.append(make_face(track.id, track.reported, frame))
        time_s = (now_ns - camera.start_ns) / 1e9
        return Result(self.run_id, frame.source, index, now_ns, time_s, faces)

    def reset(self, source: str | None = None) -> None:
        """Forget every face and start counting frames anew, for one source or for all."""
        for name in list(self._cameras) if source is None else [source]:
            self._cameras.pop(name, None)

    def warm_up(self) -> None:
        """Compile or load all code now, so that no frame waits for it."""
        K, view = intrinsics(100, 32, 32), look_at(np.array([0, 0, 700.0]), CAMERA_DOWN, 1.0)
        for dtype, writeable in itertools.product((np.uint16, np.float32), (True, False)):
            wall = np.full((64, 64), 700, dtype)
            wall.flags.writeable = writeable  # numba compiles for each apart
            propose_faces(self._backend, wall, 1.0, K)
            measurement = self._route.measure(wall, 1.0, K, view, range(1, 2))
        measurement = self._route.confirm(wall, 1.0, K, measurement)
        make_face(0, smooth(measurement, measurement, 0.1), Frame(depth=wall, depth_scale=1, K=K))

    def _add_camera(self, source: str) -> _Camera:
        tracks = Tracks(self._backend, self._route, self._settings.max_faces, self._ids)
        return self._cameras.setdefault(source, _Camera(tracks))
