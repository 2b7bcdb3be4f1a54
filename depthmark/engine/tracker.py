"""The tracker, which takes frames and returns the faces in them."""

import itertools
import logging
import uuid
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path

from depthmark.config import MAX_SOURCES, make_settings
from depthmark.engine.backends.select import FRAMES_IN_BATCH, Backend, Work, select_backend
from depthmark.engine.calibration_check import CalibrationCheck
from depthmark.engine.core.batching import gather, run
from depthmark.engine.first_start.compile_ahead import compile_ahead
from depthmark.engine.head_fit.fitter import HeadFit
from depthmark.engine.head_fit.neutral import average_neutral, encode_neutral, read_neutral
from depthmark.engine.postprocess.make_face import make_face
from depthmark.engine.postprocess.smoothing import smooth, smoothing_memory
from depthmark.engine.preprocess import PreparedFrame, Preprocessor
from depthmark.engine.self_check import demo_gap_mm, tracking_ms
from depthmark.engine.tracking.estimator import FaceEstimator
from depthmark.engine.tracking.quality import assess
from depthmark.engine.tracking.tracks import TrackManager
from depthmark.engine.warm_up import warm_up
from depthmark.errors import DepthmarkError
from depthmark.face import Result
from depthmark.frame import Frame
from depthmark.models.scheme import read_scheme
from depthmark.models.weight_files import color_terms, route_folders, weights_hash
from depthmark.utils.files import write_all

log = logging.getLogger(__name__)

type _Waiting = dict[str, tuple[TrackManager, PreparedFrame]]  # by source


class Tracker:
    """Follows faces through the frames that it is given, for each `Frame.source` separately.

    Args:
        mode: What to measure with: "depth", "color", "fused", or "auto" for all that a frame has.
        backend: What runs the networks: "onnx", "torch", "tensorrt" or "auto".
        max_faces: The most faces to follow in one source.
        smooth: Whether to steady a still face over time.
        refine: False stops at the global estimate, to measure what local refinement adds.
        without: The stages of the colour route to leave out, to measure what they add.
        weights: A folder that `depthmark train` wrote, in place of the shipped weights.
        neutral: A file that `depthmark neutral` wrote. Every face's blendshapes and action units
            are then measured from that resting face.
        sources: How many sources `process_many` will get side by side. "auto" chooses the back end
            that is the fastest for so many.
        run_id: The id of an earlier tracker's run, to carry it on.
        first_face_id: The first id that the earlier tracker did not use.

    Attributes:
        backend: A description of the back end that was chosen.
        frames_in_batch: How many sources `process_many` runs at once.
        run_id: The id that every result carries.
        weights_hash: A short hash that identifies the weights.

    Raises:
        DepthmarkError: A setting is invalid, a file is unusable, or the back end cannot run.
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
        neutral: str | Path | None = None,
        sources: int = 1,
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
            neutral=neutral,
        )
        folders = route_folders(settings.weights, settings.mode)
        self._scheme = read_scheme(folders)
        if terms := color_terms(folders):
            log.warning("the weights in %s are %s", settings.weights, terms)
        self._neutral = None
        if settings.neutral:
            self._neutral, its_hash = read_neutral(settings.neutral.expanduser())
            if its_hash != self._all_weights_hash():
                log.warning("%s was saved with other weights: save it again", settings.neutral)
        self.weights_hash, sources = weights_hash(folders), min(max(sources, 1), FRAMES_IN_BATCH)

        def start(chosen: Backend) -> FaceEstimator:
            estimator = FaceEstimator(folders, chosen.load, settings.refine, without)
            compile_ahead()  # This comes second, so that unusable weights are refused at once.
            return estimator

        chosen_backend, self._estimator = select_backend(
            settings.backend,
            start,
            demo_gap_mm,
            Work(f"{sources} {self.weights_hash}", partial(tracking_ms, sources=sources)),
        )
        self.backend, self.frames_in_batch = str(chosen_backend), chosen_backend.frames_in_batch
        self._calibration = CalibrationCheck(self._estimator)
        self._ids = itertools.count(first_face_id)
        self._cameras: OrderedDict[str, tuple[Preprocessor, TrackManager]] = OrderedDict()
        self.run_id = run_id or uuid.uuid4().hex
        self._offsets_mm = self._estimator.color.offsets_mm if "color" in folders else None

    def process(self, frame: Frame) -> Result:
        """Find and measure the faces in the next frame of a source.

        Args:
            frame: The frame. Its `source` says which earlier frames it follows.

        Returns:
            The result for this frame, which may have no faces.

        Raises:
            DepthmarkError: The frame lacks what the mode needs, or its depth has a wrong unit.
        """
        preprocessor, tracks = self._camera(frame.source)
        now = preprocessor.prepare(frame)
        run(tracks.update(now.sensors, now.elapsed_s))
        return self._report(frame.source, tracks, now)

    def process_many(self, frames: Iterable[Frame]) -> Iterator[Result]:
        """Process many frames, and run neighbouring frames of different sources as one batch.

        Args:
            frames: The frames, in order within each source.

        Yields:
            The same results as `process` would return, in the same order.

        Raises:
            DepthmarkError: As for `process`, after the results of all the earlier frames.
        """
        waiting: _Waiting = {}
        try:
            for frame in frames:
                if frame.source in waiting:  # This frame starts from that one's landmarks.
                    yield from self._track(waiting)
                preprocessor, tracks = self._camera(frame.source)
                waiting[frame.source] = tracks, preprocessor.prepare(frame)
                if len(waiting) == self.frames_in_batch:
                    yield from self._track(waiting)
        except DepthmarkError:
            yield from self._track(waiting)  # The frames before a bad one are not lost.
            raise
        yield from self._track(waiting)

    def save_neutral(
        self, frames: Iterable[Frame], path: str | Path, *, overwrite: bool = False
    ) -> None:
        """Save one person's resting face, for `Tracker(neutral=path)`.

        Args:
            frames: A few seconds, or one photo, of a person who rests and looks straight ahead.
            path: The JSON file to write.
            overwrite: Whether it may replace an existing file.

        Raises:
            DepthmarkError: The frames do not show exactly one whole face at rest, or the file
                cannot be written.
        """
        resting = []
        for frame in frames:
            if len(self.process(frame).faces) > 1:
                raise DepthmarkError("it shows several faces, and a neutral face is of one person")
            tracks = self._camera(frame.source)[1].assign_ids(self._ids)
            resting += [track.head_fit.as_neutral() for track in tracks if track.head_fit]
        if not resting:
            raise DepthmarkError("no face was found to take the neutral face from")
        content = encode_neutral(average_neutral(resting), self._all_weights_hash())
        write_all({Path(path).expanduser(): content}, overwrite)

    def reset(self, source: str | None = None) -> None:
        """Forget every face and start counting frames anew, for one source or for all."""
        for name in list(self._cameras) if source is None else [source]:
            self._cameras.pop(name, None)

    def warm_up(self) -> None:
        """Load all compiled code now, so that no frame waits for it."""
        run(warm_up(self._estimator))

    def _track(self, waiting: _Waiting) -> list[Result]:
        """Return the results of the frames that wait, and empty `waiting`."""
        taken = list(waiting.items())
        waiting.clear()
        run(gather([tracks.update(now.sensors, now.elapsed_s) for _, (tracks, now) in taken]))
        return [self._report(source, *its) for source, its in taken]

    def _report(self, source: str, tracks: TrackManager, now: PreparedFrame) -> Result:
        faces, memory = [], smoothing_memory(now.elapsed_s) * self._settings.smooth
        followed = tracks.assign_ids(self._ids)
        self._calibration.check(source, now.sensors, [track.latest for track in followed])
        for track in followed:
            face = track.latest
            if self._settings.refine and now.sensors.depth and not face.is_shaped_by_image:
                face = track.skull.apply(face, now.sensors.depth)
                if track.skull.is_new_person:
                    track.reported = track.head_fit = None
            if self._settings.smooth and track.reported is not None:
                face = smooth(track.reported, face, now.elapsed_s)
            track.reported = face
            face = assess(face, now.sensors)
            track.head_fit = track.head_fit or HeadFit(self._offsets_mm, self._neutral)
            fitted = track.head_fit.update(face, now.sensors.depth, memory)
            faces.append(make_face(track.id, face, fitted, now.camera, self._scheme))
        return Result(self.run_id, source, now.frame_index, now.timestamp_ns, now.time_s, faces)

    def _all_weights_hash(self) -> str:
        """Return the hash of both routes' weights, which does not depend on the mode."""
        return weights_hash(route_folders(self._settings.weights))

    def _camera(self, source: str) -> tuple[Preprocessor, TrackManager]:
        if source not in self._cameras:
            tracks = TrackManager(self._estimator, self._settings.max_faces)
            self._cameras[source] = Preprocessor(self._settings.mode), tracks
        self._cameras.move_to_end(source)
        if len(self._cameras) > MAX_SOURCES:
            self._cameras.popitem(last=False)
        return self._cameras[source]
