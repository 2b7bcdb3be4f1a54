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
from depthmark.runtime.engine_process import EngineVitals
from depthmark.runtime.supervisor import Vitals
from depthmark.streaming.frames import FrameSender
from depthmark.streaming.wire import Delivery
from depthmark.utils.console import say

_OPENING_S = 15.0
_ENGINE_POLL_S = 0.005


class CaptureVitals(Vitals):
    _fields_ = (
        ("next_index", ctypes.c_uint64),
        ("start_ns", ctypes.c_int64),
        ("saved", ctypes.c_uint64),
        ("unrecorded", ctypes.c_uint64),
        ("serial", ctypes.c_char * 64),
    )


Opener = Callable[[CaptureVitals], Source]


@dataclass(frozen=True)
class Destination:
    """A local `engine`, or a remote one at `endpoint`, or neither; and perhaps a recording."""

    engine: EngineVitals | None = None
    endpoint: str | None = None
    keys: Path | None = None
    record: Path | None = None
    duration_s: float = float("inf")


def open_replay(settings: Settings, paced: bool, vitals: CaptureVitals) -> Source:
    assert settings.replay is not None
    file = open_source(settings.replay, **settings.about_files())
    return Playback(file, settings.loop, skip=vitals.frames, paced=paced)


def open_camera(settings: Settings, camera: str, vitals: CaptureVitals) -> Source:
    if camera == "demo":
        return Playback(open_source(camera), loop=True, live=True)
    if is_camera("webcam", camera):
        make_frame = frame_maker(**settings.about_files())
        return Webcam(camera, settings.profile, make_frame, wait=bool(vitals.frames))
    from depthmark.capture.realsense.camera import RealSenseCamera

    # After a restart it must be the same camera, which may be unplugged just now.
    serial = vitals.serial.decode()
    source = RealSenseCamera(serial or camera.partition(":")[2], settings.profile, bool(serial))
    vitals.serial = source.name.partition(":")[2].encode()
    return source


def run_capture(vitals: CaptureVitals, opener: Opener, destination: Destination) -> None:
    with ExitStack() as stack:
        source = stack.enter_context(opener(vitals))
        endpoint, sender, recorder = destination.endpoint, None, None
        if destination.engine is not None:
            while vitals.beat() and not destination.engine.ready:
                time.sleep(_ENGINE_POLL_S)
            endpoint = destination.engine.frames_endpoint.decode()
        if vitals.stop:
            return
        if endpoint:
            sender = stack.enter_context(closing(FrameSender(endpoint, destination.keys)))
        if destination.record:
            recorder = Recorder(destination.record, vitals)
            stack.callback(recorder.close)
        if destination.engine is None and not vitals.restarts:
            places = filter(None, (endpoint, destination.record))
            say(f"{source.name} -> {', '.join(map(str, places))}")
        _stream(vitals, source, sender, recorder, destination.duration_s)
        vitals.beat(_OPENING_S)
    vitals.finished = True


def _stream(
    vitals: CaptureVitals,
    source: Source,
    sender: FrameSender | None,
    recorder: Recorder | None,
    duration_s: float,
) -> None:
    def catch_up() -> None:
        """A file waits for its consumers. Only then does a restart skip what it has played."""
        while vitals.beat() and sender and not sender.wait_until_processed(POLL_S):
            pass
        while vitals.beat() and recorder and not recorder.wait_for_room():
            pass

    first_index, played = vitals.next_index, vitals.frames
    for frame in source.poll():
        if not vitals.beat(_OPENING_S * source.is_opening):
            return
        if frame is None:
            continue
        if source.live:
            _continue_run(frame, vitals, first_index)
        else:
            catch_up()
        assert frame.timestamp_ns is not None and frame.start_ns is not None
        if frame.timestamp_ns - frame.start_ns >= duration_s * 1e9:
            break
        vitals.frames, played = played, played + 1
        if sender:
            captured_ns = frame.timestamp_ns if source.live else time.time_ns()
            sender.offer(Delivery(frame, captured_ns, source.live, vitals.unrecorded))
        if recorder:
            recorder.add(frame)
    catch_up()


def _continue_run(frame: Frame, vitals: CaptureVitals, first_index: int) -> None:
    """A camera's count and start time carry on across restarts of this process."""
    frame.index = first_index + (frame.index or 0)
    vitals.next_index = frame.index + 1
    frame.start_ns = vitals.start_ns = vitals.start_ns or frame.timestamp_ns
