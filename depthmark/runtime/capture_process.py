"""The capture process: it reads each frame, sends it to the engine and records it."""

import ctypes
import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from depthmark.capture.base import POLL_S, Source
from depthmark.capture.cameras import open_camera
from depthmark.capture.playback import Playback
from depthmark.capture.recorder import Recorder
from depthmark.capture.sources import frame_maker, open_source
from depthmark.config import Settings
from depthmark.errors import DepthmarkError
from depthmark.frame import DEFAULT_PERIOD_NS, Frame
from depthmark.runtime.engine_process import EngineState
from depthmark.runtime.supervisor import WorkerState
from depthmark.streaming.frames import MAX_CAUSE_BYTES, FrameSender
from depthmark.streaming.wire import FrameMessage
from depthmark.utils.console import echo

_OPENING_S = 15.0
_ENGINE_POLL_S = 0.005
# A shorter silence may be a late frame, or a webcam that slows down in dim light.
_MIN_GAP_NS, _MIN_GAP_PERIODS = 500_000_000, 3
_MIN_FIRST_GAP_NS = 1_500_000_000  # This holds until the camera's rate is known.
_PERIOD_GAIN = 0.1


class CaptureState(WorkerState):
    """What the supervisor keeps of a source while its capture process is restarted."""

    next_index: int
    start_ns: int
    last_ns: int
    _fields_ = (
        ("name", ctypes.c_char * 300),  # This names the camera, once it has been opened.
        ("next_index", ctypes.c_uint64),
        ("start_ns", ctypes.c_int64),
        ("last_ns", ctypes.c_int64),
        ("period_ns", ctypes.c_double),
        ("missed", ctypes.c_uint64),  # The camera should have given these frames, and did not.
        ("captured", ctypes.c_uint64),  # The source gave these frames.
        ("saved", ctypes.c_uint64),  # These frames are on the disk.
        ("unrecorded", ctypes.c_uint64),  # The disk did not take these.
        ("refused", ctypes.c_uint64),  # The engine could not use these.
        ("refusal", ctypes.c_char * (MAX_CAUSE_BYTES + 1)),  # This is why it refused the last.
    )

    def count_refusal(self, cause: bytes) -> None:
        """Note that the engine could not use a frame."""
        self.refused += 1
        self.refusal = cause

    def number_frame(self, frame: Frame, skipped: int) -> None:
        """Give a camera's frame its place in the run, so that `index` shows every gap.

        Args:
            frame: The frame, whose `index` and `start_ns` are set.
            skipped: The frames that the camera itself says it dropped since its last one. It
                cannot count those of a time when it was unplugged, or this process was not running.
        """
        assert frame.timestamp_ns is not None
        if in_gap := self.frames_in_gap(frame.timestamp_ns):
            skipped = max(skipped, in_gap)
        elif self.last_ns and frame.timestamp_ns > self.last_ns:
            period_ns = (frame.timestamp_ns - self.last_ns) / (skipped + 1)
            self.period_ns += (period_ns - self.period_ns) * (_PERIOD_GAIN if self.period_ns else 1)
        frame.index = self.next_index + skipped
        frame.start_ns = self.start_ns = self.start_ns or frame.timestamp_ns
        self.missed += skipped
        self.next_index, self.last_ns = frame.index + 1, frame.timestamp_ns

    def frames_in_gap(self, now_ns: int) -> int:
        """Return how many frames a camera has missed if it gave none from its last until now."""
        limit_ns = max(_MIN_GAP_NS, _MIN_GAP_PERIODS * self.period_ns)
        silence_ns = now_ns - self.last_ns if self.last_ns else 0
        if silence_ns <= (limit_ns if self.period_ns else _MIN_FIRST_GAP_NS):
            return 0
        return round(silence_ns / (self.period_ns or DEFAULT_PERIOD_NS)) - 1

    def recording_losses(self, end_ns: int) -> Counter[str]:
        """Return the frames that a recording which ended at `end_ns` lacks, by their cause."""
        return +Counter(
            {
                "the camera dropped them, or it or its capture process was stopped": (
                    self.missed + self.frames_in_gap(end_ns)
                ),
                "the disk was full or too slow": self.unrecorded,
                "the capture process died before it had saved them": (
                    self.captured - self.saved - self.unrecorded
                ),
            }
        )


type Opener = Callable[[CaptureState], Source]


@dataclass(frozen=True)
class CaptureTarget:
    """Where frames go: to a local `engine` or a remote `endpoint`, to a recording, or to both."""

    engine: EngineState | None = None
    endpoint: str | None = None
    keys: Path | None = None
    record: Path | None = None
    duration_s: float = float("inf")


def resume_replay(settings: Settings, paced: bool, state: CaptureState) -> Source:
    """Open the file to replay, after the frames that an earlier process has played."""
    assert settings.replay is not None
    file = open_source(settings.replay, **settings.source_overrides())
    return Playback(file, settings.loop, skip=state.frames, paced=paced)


def resume_camera(settings: Settings, camera: str, state: CaptureState) -> Source:
    """Open a camera. After a restart it is the same one, which is awaited if it is unplugged."""
    make_frame = frame_maker(None, settings.intrinsics, settings.mirrored)
    known_name = state.name.decode()
    source = open_camera(known_name or camera, settings.profile, make_frame, wait=bool(known_name))
    state.name = source.name.encode()
    return source


def run_capture(state: CaptureState, opener: Opener, target: CaptureTarget) -> None:
    """Pass the frames of the source that `opener` opens to `target`, until either ends."""
    logging.getLogger("depthmark.capture").setLevel(logging.INFO)  # Cameras say what they opened.
    with ExitStack() as stack:
        source = stack.enter_context(opener(state))
        endpoint, sender, recorder = target.endpoint, None, None
        if target.engine is not None:
            while state.heartbeat() and not target.engine.ready:
                time.sleep(_ENGINE_POLL_S)
            endpoint = target.engine.frames_endpoint.decode()
        if state.stop:
            return
        if endpoint:
            sender = FrameSender(endpoint, target.keys, state.count_refusal)
            stack.callback(sender.close)
        if target.record:
            recorder = stack.enter_context(closing(Recorder(target.record, state)))
        if target.engine is None and not state.restarts:
            places = filter(None, (endpoint, target.record))
            echo(f"{source.name} -> {', '.join(map(str, places))}")
        stack.callback(state.heartbeat, _OPENING_S)  # Closing a camera or a recording takes time.
        try:
            _stream(state, source, sender, recorder, target.duration_s)
        except DepthmarkError:
            _catch_up(state, sender, recorder)  # The frames before a file's damage are not lost.
            raise
        _catch_up(state, sender, recorder)
    state.finished = True


def _stream(
    state: CaptureState,
    source: Source,
    sender: FrameSender | None,
    recorder: Recorder | None,
    duration_s: float,
) -> None:
    played, next_own_index = state.frames, 0
    for frame in source.poll():
        if not state.heartbeat(_OPENING_S * source.is_opening):
            return
        if source.live and state.start_ns:  # The duration also ends while a camera is away.
            now_ns = (frame and frame.timestamp_ns) or time.time_ns() - _MIN_GAP_NS
            if now_ns - state.start_ns >= duration_s * 1e9:
                return
        if frame is None:
            continue
        assert frame.index is not None and frame.timestamp_ns is not None
        if source.live:
            skipped, next_own_index = frame.index - next_own_index, frame.index + 1
            state.number_frame(frame, skipped)
        else:
            _catch_up(state, sender, recorder)
            if frame.timestamp_ns - (frame.start_ns or 0) >= duration_s * 1e9:
                return
        # A restart sends a file's last frame again, since the engine may not have got it.
        is_new = source.live or played >= state.captured
        state.frames, played = played, played + 1
        state.captured += is_new
        if sender:
            captured_ns = frame.timestamp_ns if source.live else time.time_ns()
            unrecorded = state.unrecorded + state.missed if recorder else 0
            sender.offer(FrameMessage(frame, captured_ns, source.live, unrecorded))
        if recorder and is_new:
            recorder.add(frame)


def _catch_up(state: CaptureState, sender: FrameSender | None, recorder: Recorder | None) -> None:
    """Wait until the engine has processed the last frame, and the recorder has room for another."""
    while state.heartbeat() and sender and not sender.wait_until_processed(POLL_S):
        pass
    while state.heartbeat() and recorder and not recorder.wait_for_room():
        pass
