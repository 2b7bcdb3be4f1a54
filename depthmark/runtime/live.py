"""Starts the processes of the commands `live`, `capture`, `engine` and `record`."""

import uuid
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from depthmark.capture.cameras import CAMERA_NAMES, check_cameras
from depthmark.capture.recording import new_recording
from depthmark.config import Settings
from depthmark.errors import DepthmarkError
from depthmark.runtime.capture_process import (
    CaptureState,
    CaptureTarget,
    Opener,
    resume_camera,
    resume_replay,
    run_capture,
)
from depthmark.runtime.engine_process import EngineState, MakeTracker, run_engine
from depthmark.runtime.sink_processes import reporting_losses, sink_workers
from depthmark.runtime.supervisor import Worker, supervise
from depthmark.runtime.track import make_tracker
from depthmark.runtime.writers import check_outputs
from depthmark.utils.console import echo
from depthmark.viewing.events import check_event_files


def openers(settings: Settings, paced: bool = True) -> list[Opener]:
    """Return a function for each source in the settings, which opens it in its capture process.

    Args:
        settings: They name either cameras or a file to replay.
        paced: Whether a file plays at its recorded pace, or else as fast as it can.

    Raises:
        DepthmarkError: The sources are missing or unknown, or a setting does not fit them.
    """
    if bool(settings.camera) == bool(settings.replay):
        raise DepthmarkError(f"give either --camera ({CAMERA_NAMES}) or --replay FILE")
    if settings.replay:
        return [partial(resume_replay, settings, paced)]
    check_cameras(settings.camera, settings.source_overrides())
    return [partial(resume_camera, settings, camera) for camera in settings.camera]


def _engine_and_sinks(
    settings: Settings, alone: bool, new_tracker: MakeTracker, overwrite: bool
) -> list[Worker]:
    check_outputs(settings, filter(None, [settings.replay]), overwrite)
    check_event_files(settings, overwrite)
    sinks = sink_workers(settings)
    arguments = settings, uuid.uuid4().hex, alone, new_tracker, [sink.state for sink in sinks]
    return [Worker("engine", EngineState, run_engine, *arguments), *sinks]


def run_live(
    settings: Settings,
    sources: list[Opener],
    new_tracker: MakeTracker = make_tracker,
    overwrite: bool = False,
) -> None:
    """Run captures, an engine and its outputs, until the sources end or the command is stopped.

    Args:
        settings: The tracker, the endpoints, the outputs and the recording.
        sources: The sources to capture, as `openers` gives them.
        new_tracker: Makes the tracker inside the engine's process.
        overwrite: Whether outputs that exist may be replaced.

    Raises:
        DepthmarkError: An output is in the way, a process failed, or frames or results were lost.
        SystemExit: A process met bad input, and has said so itself.
    """
    workers = _engine_and_sinks(settings, False, new_tracker, overwrite)
    with reporting_losses(workers[0], workers[1:]):
        run_captures(settings, sources, CaptureTarget(engine=workers[0].state), workers)


def run_engine_alone(settings: Settings, overwrite: bool) -> None:
    """Run an engine for any captures that connect, until it is stopped. It fails as `run_live`."""
    workers = _engine_and_sinks(settings, True, make_tracker, overwrite)
    with reporting_losses(workers[0], workers[1:]):
        supervise([], workers, settings.hang_timeout_s)


def run_captures(
    settings: Settings, sources: list[Opener], target: CaptureTarget, others: list[Worker]
) -> None:
    """Run a capture process for each source, beside the `others`, until they end or are stopped.

    Raises:
        DepthmarkError: The recording cannot start or lacks frames, or the engine refused frames.
    """
    target = replace(target, record=settings.record)
    captures = [Worker("capture", CaptureState, run_capture, s, target) for s in sources]
    with new_recording(settings.record) if settings.record else nullcontext():
        stopped_ns = supervise(captures, others, settings.hang_timeout_s)
    states = [capture.state for capture in captures]
    if settings.record:
        _report_recording(settings.record, states, stopped_ns, target.duration_s)
    if refused := sum(state.refused for state in states):
        cause = next(state.refusal for state in states if state.refused).decode(errors="replace")
        captured = sum(state.captured for state in states)
        raise DepthmarkError(f"the engine could not use {refused} of {captured} frames: {cause}")


def _report_recording(
    folder: Path, states: list[CaptureState], stopped_ns: int, duration_s: float
) -> None:
    """Say how many frames were recorded, or raise an error that counts the lost ones."""
    losses = Counter[str]()
    for state in states:
        losses += state.recording_losses(int(min(stopped_ns, state.start_ns + duration_s * 1e9)))
    saved = sum(state.saved for state in states)
    causes = [f"{count} because {cause}" for cause, count in losses.items()]
    silent = [state.name.decode() or "the source" for state in states if not state.captured]
    if losses or silent:
        lost = f"{losses.total()} frames were lost, and " if losses else ""
        causes += [f"{name} gave no frame" for name in silent]
        raise DepthmarkError(f"{folder}: {lost}{saved} recorded: {'; '.join(causes)}")
    echo(f"{folder}: {saved} frames recorded")
