"""The commands that run or follow a live stream."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from depthmark.cli import options as o
from depthmark.config import load_settings
from depthmark.defaults import DEFAULT_PUBLISH


def live(
    context: Context,
    camera: o.Camera = None,
    profile: o.Profile = None,
    replay: o.Replay = None,
    loop: o.Loop = None,
    depth_scale: o.DepthScale = None,
    intrinsics: o.Intrinsics = None,
    mirrored: o.Mirrored = None,
    topic: o.Topic = None,
    record: o.Record = None,
    publish: o.Publish = None,
    keys: o.Keys = None,
    wait_for_subscriber: o.WaitForSubscriber = None,
    out: o.Out = None,
    send: o.Send = None,
    overlay: o.Overlay = None,
    view: o.View = None,
    view_port: o.ViewPort = None,
    tasks: o.Tasks = None,
    overwrite: o.Overwrite = False,
    mode: o.Mode = None,
    backend: o.Backend = None,
    max_faces: o.MaxFaces = None,
    smooth: o.Smooth = None,
    weights: o.Weights = None,
    neutral: o.Neutral = None,
    config: o.Config = None,
) -> None:
    """Start capture and engine, and publish landmarks."""
    from depthmark.runtime.live import openers, run_live

    settings = o.settings_from(context)
    run_live(settings, openers(settings), overwrite=overwrite)


def capture(
    context: Context,
    camera: o.Camera = None,
    profile: o.Profile = None,
    replay: o.Replay = None,
    loop: o.Loop = None,
    depth_scale: o.DepthScale = None,
    intrinsics: o.Intrinsics = None,
    mirrored: o.Mirrored = None,
    topic: o.Topic = None,
    record: o.Record = None,
    frames: o.Frames = None,
    keys: o.Keys = None,
    config: o.Config = None,
) -> None:
    """Send frames to a `depthmark engine`."""
    from depthmark.runtime.live import CaptureTarget, openers, run_captures

    settings = o.settings_from(context)
    target = CaptureTarget(endpoint=settings.frames, keys=settings.keys)
    run_captures(settings, openers(settings), target, [])


def engine(
    context: Context,
    frames: o.Frames = None,
    publish: o.Publish = None,
    keys: o.Keys = None,
    wait_for_subscriber: o.WaitForSubscriber = None,
    out: o.Out = None,
    send: o.Send = None,
    overlay: o.Overlay = None,
    view: o.View = None,
    view_port: o.ViewPort = None,
    tasks: o.Tasks = None,
    overwrite: o.Overwrite = False,
    mode: o.Mode = None,
    backend: o.Backend = None,
    max_faces: o.MaxFaces = None,
    smooth: o.Smooth = None,
    weights: o.Weights = None,
    neutral: o.Neutral = None,
    config: o.Config = None,
) -> None:
    """Take frames from any number of `depthmark capture`s, and publish landmarks."""
    from depthmark.runtime.live import run_engine_alone

    run_engine_alone(o.settings_from(context), overwrite)


def record(
    context: Context,
    record: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    camera: o.Camera = None,
    profile: o.Profile = None,
    replay: o.Replay = None,
    depth_scale: o.DepthScale = None,
    intrinsics: o.Intrinsics = None,
    mirrored: o.Mirrored = None,
    topic: o.Topic = None,
    duration_s: Annotated[float | None, Option(min=0, help="Stop after this long.")] = None,
    config: o.Config = None,
) -> None:
    """Record frames without tracking them."""
    from depthmark.runtime.live import CaptureTarget, openers, run_captures

    settings = o.settings_from(context)
    target = CaptureTarget() if duration_s is None else CaptureTarget(duration_s=duration_s)
    run_captures(settings, openers(settings, paced=False), target, [])


def subscribe(
    endpoint: Annotated[str, Argument()] = DEFAULT_PUBLISH,
    latest: Annotated[bool, Option("--latest", help="Skip to the newest result.")] = False,
    count: Annotated[int | None, Option(min=1, help="Stop after this many results.")] = None,
    timeout_s: Annotated[
        float | None, Option(min=0, help="Stop after this long a silence.")
    ] = None,
    keys: o.Keys = None,
    out: o.Out = None,
    send: o.Send = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Print an engine's results as JSON Lines, or write or send them."""
    from depthmark.runtime.subscribe import run_subscription

    settings = load_settings(publish=endpoint, keys=keys, out=out, send=send)
    run_subscription(settings, latest, count, timeout_s, overwrite)
