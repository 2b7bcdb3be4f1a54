"""The capture process: read a frame, record it, send it."""

import ctypes
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from depthmark.capture.base import POLL_S, Source
from depthmark.capture.playback import Playback
from depthmark.capture.recorder import Recorder
from depthmark.capture.sources import frame_maker, is_camera, open_source
from depthmark.capture.webcam import Webcam
from depthmark.config import Settings
from depthmark.frame import Frame
from depthmark.runtime.engine_process import EngineState
from depthmark.runtime.supervisor import WorkerState
from depthmark.streaming.frames import FrameSender
from depthmark.streaming.wire import FrameMessage
from depthmark.utils.console import echo

_OPENING_S = 15.0
_ENGINE_POLL_S = 0.005


class CaptureState(WorkerState):
    _fields_ = (
        ("next_index", ctypes.c_uint64),
        ("start_ns", ctypes.c_int64),
        ("saved", ctypes.c_uint64),
        ("unrecorded", ctypes.c_uint64),
        ("serial", ctypes.c_char * 64),
    )


Opener = Callable[[CaptureState], Source]


@dataclass(frozen=True)
class CaptureTarget:
    """A local `engine`, or a remote one at `endpoint`, or neither; and perhaps a recording."""

    engine: EngineState | None = None
    endpoint: str | None = None
    keys: Path | None = None
    record: Path | None = None
    duration_s: float = float("inf")


def open_replay(settings: Settings, paced: bool, state: CaptureState) -> Source:
    assert settings.replay is not None
    file = open_source(settings.replay, **settings.source_overrides())
    return Playback(file, settings.loop, skip=state.frames, paced=paced)


def open_camera(settings: Settings, camera: str, state: CaptureState) -> Source:
    if camera == "demo":
        return Playback(open_source(camera), loop=True, live=True)
    if is_camera("webcam", camera):
        make_frame = frame_maker(**settings.source_overrides())
        return Webcam(camera, settings.profile, make_frame, wait=bool(state.frames))
    from depthmark.capture.realsense.camera import RealSenseCamera

    # After a restart it must be the same camera, which may be unplugged just now.
    serial = state.serial.decode()
    source = RealSenseCamera(serial or camera.partition(":")[2], settings.profile, bool(serial))
    state.serial = source.name.partition(":")[2].encode()
    return source


def run_capture(state: CaptureState, opener: Opener, target: CaptureTarget) -> None:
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
            sender = stack.enter_context(closing(FrameSender(endpoint, target.keys)))
        if target.record:
            recorder = Recorder(target.record, state)
            stack.callback(recorder.close)
        if target.engine is None and not state.restarts:
            places = filter(None, (endpoint, target.record))
            echo(f"{source.name} -> {', '.join(map(str, places))}")
        _stream(state, source, sender, recorder, target.duration_s)
        state.heartbeat(_OPENING_S)
    state.finished = True


def _stream(
    state: CaptureState,
    source: Source,
    sender: FrameSender | None,
    recorder: Recorder | None,
    duration_s: float,
) -> None:
    def catch_up() -> None:
        """A file waits for its consumers. Only then does a restart skip what it has played."""
        while state.heartbeat() and sender and not sender.wait_until_processed(POLL_S):
            pass
        while state.heartbeat() and recorder and not recorder.wait_for_room():
            pass

    first_index, played = state.next_index, state.frames
    for frame in source.poll():
        if not state.heartbeat(_OPENING_S * source.is_opening):
            return
        if frame is None:
            continue
        if source.live:
            _continue_run(frame, state, first_index)
        else:
            catch_up()
        assert frame.timestamp_ns is not None and frame.start_ns is not None
        if frame.timestamp_ns - frame.start_ns >= duration_s * 1e9:
            break
        state.frames, played = played, played + 1
        if sender:
            captured_ns = frame.timestamp_ns if source.live else time.time_ns()
            sender.offer(FrameMessage(frame, captured_ns, source.live, state.unrecorded))
        if recorder:
            recorder.add(frame)
    catch_up()


def _continue_run(frame: Frame, state: CaptureState, first_index: int) -> None:
    """A camera's count and start time carry on across restarts of this process."""
    frame.index = first_index + (frame.index or 0)
    state.next_index = frame.index + 1
    frame.start_ns = state.start_ns = state.start_ns or frame.timestamp_ns
