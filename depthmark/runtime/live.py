"""Puts capture and engine processes together, as each command needs them."""

import uuid
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from depthmark.capture.recording import new_recording
from depthmark.capture.sources import is_camera
from depthmark.config import Settings
from depthmark.errors import DepthmarkError
from depthmark.runtime.capture_process import (
    CaptureState,
    CaptureTarget,
    Opener,
    open_camera,
    open_replay,
    run_capture,
)
from depthmark.runtime.engine_process import EngineState, MakeTracker, run_engine
from depthmark.runtime.sink_processes import reporting_losses, sink_workers
from depthmark.runtime.supervisor import Worker, supervise
from depthmark.runtime.track import make_tracker
from depthmark.runtime.writers import check_outputs
from depthmark.utils.console import echo

_CAMERAS = ("realsense", "webcam")


def openers(settings: Settings, paced: bool = True) -> list[Opener]:
    """One for each source that the settings name."""
    cameras = settings.camera
    if bool(cameras) == bool(settings.replay):
        raise DepthmarkError("give either --camera realsense, webcam or demo, or --replay FILE")
    if settings.replay:
        return [partial(open_replay, settings, paced)]
    for camera in cameras:
        if camera != "demo" and not any(is_camera(kind, camera) for kind in _CAMERAS):
            raise DepthmarkError(
                f"camera should be realsense, realsense:SERIAL, webcam, webcam:NUMBER or demo: "
                f"{camera!r}"
            )
    counts = {kind: sum(is_camera(kind, camera) for camera in cameras) for kind in _CAMERAS}
    if len(set(cameras)) < len(cameras) or any(k in cameras and n > 1 for k, n in counts.items()):
        raise DepthmarkError(
            "with several cameras, name each once: --camera realsense:SERIAL or webcam:NUMBER"
        )
    if settings.depth_scale or (not counts["webcam"] and any(settings.source_overrides().values())):
        raise DepthmarkError(
            "depth_scale is for files, and intrinsics and mirrored for files and webcams: "
            "a depth camera knows its own"
        )
    return [partial(open_camera, settings, camera) for camera in cameras]


def _engine_and_sinks(
    settings: Settings, alone: bool, new_tracker: MakeTracker, overwrite: bool
) -> list[Worker]:
    check_outputs(settings, filter(None, [settings.replay]), overwrite)
    sinks = sink_workers(settings)
    arguments = settings, uuid.uuid4().hex, alone, new_tracker, [sink.state for sink in sinks]
    return [Worker("engine", EngineState, run_engine, *arguments), *sinks]


def run_live(
    settings: Settings,
    sources: list[Opener],
    new_tracker: MakeTracker = make_tracker,
    overwrite: bool = False,
) -> None:
    workers = _engine_and_sinks(settings, False, new_tracker, overwrite)
    with reporting_losses(workers[0], workers[1:]):
        run_captures(settings, sources, CaptureTarget(engine=workers[0].state), workers)


def run_engine_alone(settings: Settings, overwrite: bool) -> None:
    workers = _engine_and_sinks(settings, True, make_tracker, overwrite)
    with reporting_losses(workers[0], workers[1:]):
        supervise([], workers, settings.hang_timeout_s)


def run_captures(
    settings: Settings, sources: list[Opener], target: CaptureTarget, others: list[Worker]
) -> None:
    target = replace(target, record=settings.record)
    captures = [Worker("capture", CaptureState, run_capture, s, target) for s in sources]
    with new_recording(settings.record) if settings.record else nullcontext():
        supervise(captures, others, settings.hang_timeout_s)
    if settings.record:
        saved = sum(capture.state.saved for capture in captures)
        if lost := sum(capture.state.unrecorded for capture in captures):
            raise DepthmarkError(
                f"{settings.record}: {lost} frames were lost, and {saved} recorded"
            )
        echo(f"{settings.record}: {saved} frames recorded")
