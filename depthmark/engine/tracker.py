"""Frame in, faces out."""

import itertools
import uuid
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from numba.core.event import install_listener

from depthmark.config import MAX_SOURCES, make_settings
from depthmark.engine.backends.select import select_backend
from depthmark.engine.core.batching import gather, run
from depthmark.engine.postprocess.make_face import make_face
from depthmark.engine.postprocess.smoothing import smooth
from depthmark.engine.preprocess import PreparedFrame, Preprocessor
from depthmark.engine.self_check import demo_gap_mm
from depthmark.engine.tracking.estimator import FaceEstimator
from depthmark.engine.tracking.tracks import TrackManager
from depthmark.engine.warm_up import CompileNotice, warm_up
from depthmark.errors import DepthmarkError
from depthmark.face import Result
from depthmark.frame import Frame
from depthmark.models.scheme import read_scheme
from depthmark.models.weight_files import route_folders, weights_hash

_Waiting = dict[str, tuple[TrackManager, PreparedFrame]]  # by source


class Tracker:
    """Follows faces through the frames that it is given, for each `Frame.source` separately.

    refine: False stops at the global estimate, to measure what local refinement adds.
    without: stages of the colour route to leave out, likewise.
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
        without: Collection[str] = (),
        weights: str | Path | None = None,
        run_id: str | None = None,
        first_face_id: int = 0,
    ) -> None:
        self._settings = settings = make_settings(
            mode=mode,
            backend=backend,
            max_faces=max_faces,
            smooth=smooth,
            refine=refine,
            weights=weights,
        )
        folders = route_folders(settings.weights, settings.mode)
        self._scheme = read_scheme(folders)
        chosen_backend, self._estimator = select_backend(
            settings.backend,
            lambda chosen: FaceEstimator(folders, chosen.load, settings.refine, without),
            demo_gap_mm,
        )
        self.backend, self.frames_in_batch = str(chosen_backend), chosen_backend.frames_in_batch
        self._ids = itertools.count(first_face_id)
        self._cameras: OrderedDict[str, tuple[Preprocessor, TrackManager]] = OrderedDict()
        self.run_id = run_id or uuid.uuid4().hex
        self.weights_hash = weights_hash(folders)

    def process(self, frame: Frame) -> Result:
        preprocessor, tracks = self._camera(frame.source)
        return self._track({frame.source: (tracks, preprocessor.prepare(frame))})[0]

    def process_many(self, frames: Iterable[Frame]) -> Iterator[Result]:
        """The same as `process` on each. Neighbours from different sources share their batches."""
        waiting: _Waiting = {}
        try:
            for frame in frames:
                if frame.source in waiting:  # it starts from the landmarks of that one
                    yield from self._track(waiting)
                preprocessor, tracks = self._camera(frame.source)
                waiting[frame.source] = tracks, preprocessor.prepare(frame)
                if len(waiting) == self.frames_in_batch:
                    yield from self._track(waiting)
        except DepthmarkError:
            yield from self._track(waiting)  # the frames before a bad one are not lost
            raise
        yield from self._track(waiting)

    def reset(self, source: str | None = None) -> None:
        """Forget every face and start counting frames anew, for one source or for all."""
        for name in list(self._cameras) if source is None else [source]:
            self._cameras.pop(name, None)

    def warm_up(self) -> None:
        """Compile or load all code now, so that no frame waits for it."""
        with install_listener("numba:compile", CompileNotice()):
            run(warm_up(self._estimator))

    def _track(self, waiting: _Waiting) -> list[Result]:
        """Empties `waiting`."""
        taken = list(waiting.items())
        waiting.clear()
        run(gather([tracks.update(now.sensors, now.elapsed_s) for _, (tracks, now) in taken]))
        return [self._report(source, *its) for source, its in taken]

    def _report(self, source: str, tracks: TrackManager, now: PreparedFrame) -> Result:
        faces = []
        for track in tracks.assign_ids(self._ids):
            face = track.latest
            if self._settings.refine and now.sensors.depth and not face.is_shaped_by_image:
                face = track.shape_filter.apply(face, now.sensors.depth)
            if self._settings.smooth and track.reported is not None:
                face = smooth(track.reported, face, now.elapsed_s)
            track.reported = face
            faces.append(make_face(track.id, face, now.camera, self._scheme))
        return Result(self.run_id, source, now.frame_index, now.timestamp_ns, now.time_s, faces)

    def _camera(self, source: str) -> tuple[Preprocessor, TrackManager]:
        if source not in self._cameras:
            tracks = TrackManager(self._estimator, self._settings.max_faces)
            self._cameras[source] = Preprocessor(self._settings.mode), tracks
        self._cameras.move_to_end(source)
        if len(self._cameras) > MAX_SOURCES:
            self._cameras.popitem(last=False)
        return self._cameras[source]
