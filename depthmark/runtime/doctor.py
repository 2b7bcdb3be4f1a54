"""The checks of `depthmark doctor`, which say what works here and what to do about the rest."""

import os
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import zmq

from depthmark.capture.realsense.profiles import choices
from depthmark.capture.realsense.sdk import device_info, load_sdk, usable_streams
from depthmark.capture.sources import open_source
from depthmark.config import Settings
from depthmark.defaults import DEMO_CLIP
from depthmark.engine.backends.gpu import nvidia_gpu
from depthmark.engine.backends.select import gpu_hint
from depthmark.errors import DepthmarkError, error_context
from depthmark.runtime.track import make_tracker
from depthmark.streaming.publisher import Publisher
from depthmark.streaming.sockets import Server
from depthmark.streaming.subscriber import Subscriber
from depthmark.utils.text import one_line

_TEST_FRAMES, _MAX_ERROR_MM, _FRAME_MS = 20, 4.0, 33
_REINSTALL = "Reinstall depthmark in a new virtual environment, and try without --weights."
_UDEV = (
    "On Linux, install librealsense's udev rules (99-realsense-libusb.rules), and plug it in again."
)


class Finding(NamedTuple):
    """The outcome of one check, and what the user can do about it."""

    level: Literal["ok", "note", "FAULT"]
    text: str
    remedy: str = ""


def realsense(devices: Callable[[], Iterable[Any]] | None = None) -> Iterator[Finding]:
    """Check the SDK, and each RealSense that `devices` or else the SDK lists."""
    try:
        rs = load_sdk()
        with error_context("USB", RuntimeError, description="it cannot be searched"):
            found = list((devices or rs.context().query_devices)())
    except DepthmarkError as error:
        yield Finding("note", f"RealSense: {error}", "Only its cameras and recordings need it.")
        return
    if not found:
        yield Finding("note", "no RealSense camera", f"Plug a D400 into a USB 3 port. {_UDEV}")
    for device in found:
        name, usb = (device_info(device, key) for key in ("serial_number", "usb_type_descriptor"))
        text = (
            f"realsense:{name}, {device_info(device, 'name')}, on USB {usb or 'of unknown speed'}"
        )
        try:
            with error_context(text, RuntimeError, description="it does not answer"):
                choices(usable_streams(device), usb.startswith("2"), None)
        except DepthmarkError as error:
            yield Finding("FAULT", str(error), f"Close other programs that use it. {_UDEV}")
            continue
        if usb.startswith("2"):
            remedy = "Use a USB 3 port and cable, without a hub, and push the plug in briskly."
            yield Finding("FAULT", f"{text}, which gives only slow, small frames", remedy)
        else:
            yield Finding("ok", text)


def webcams(devices: Path = Path("/dev")) -> Iterator[Finding]:
    """Check that each webcam may be opened, without opening it, which would switch it on."""
    if sys.platform != "linux":
        yield Finding("note", "webcams are listed on Linux only", "Try --camera webcam.")
    elif not (nodes := sorted(devices.glob("video[0-9]*"))):
        yield Finding("note", "no webcam", "Plug one in, or try --camera demo.")
    else:
        for node in nodes:
            name = f"webcam:{node.name.removeprefix('video')}"
            if os.access(node, os.R_OK | os.W_OK):
                yield Finding("ok", name)
            else:
                remedy = "Run `sudo usermod -aG video $USER`, and log in again."
                yield Finding("FAULT", f"{name} may not be opened by this user", remedy)


def ports(settings: Settings) -> Iterator[Finding]:
    """Check that the endpoints and the viewer's port are free."""
    for name in ("publish", "frames"):
        try:
            with closing(Server(settings.keys)) as server:
                server.bind(zmq.PUB, endpoint := getattr(settings, name), {})
            yield Finding("ok", f"--{name} {endpoint} is free")
        except DepthmarkError as error:
            remedy = f"Stop the depthmark or other program that has it, or give another --{name}."
            yield Finding("FAULT", f"--{name}: {error}", remedy)
    try:
        socket.create_server(("127.0.0.1", settings.view_port)).close()
        yield Finding("ok", f"--view-port {settings.view_port} is free")
    except OSError:
        remedy = "--view takes the next free one, and prints it."
        yield Finding("note", f"--view-port {settings.view_port} is in use", remedy)


def self_test(settings: Settings) -> Iterator[Finding]:
    """Track the start of the demo on the back end, and send a result to a subscriber."""
    if hint := gpu_hint():
        yield Finding("note", "the GPU is not used", hint)
    try:
        tracker = make_tracker(settings)
    except DepthmarkError as error:
        yield Finding("FAULT", str(error), f"--backend onnx needs no GPU. Otherwise: {_REINSTALL}")
        return
    if nvidia_gpu() and not hint and settings.backend == "auto" and "CPU" in tracker.backend:
        remedy = "Run `depthmark doctor --backend tensorrt` for the cause."
        yield Finding("FAULT", "the GPU's back ends are installed, but do not start", remedy)
    yield Finding("ok", f"back end: {tracker.backend}, weights {tracker.weights_hash}")
    tracker.warm_up()
    with open_source("demo") as source, np.load(DEMO_CLIP) as clip:
        frames, true_mm = list(islice(source, _TEST_FRAMES)), clip["true_points_mm"]
    start_s = time.perf_counter()
    results = list(map(tracker.process, frames))
    each_ms = (time.perf_counter() - start_s) * 1000 / len(frames)
    # Every mode and scheme has a pose, and from colour alone its direction holds.
    origins_mm = true_mm[: len(frames), [36, 45]].mean(axis=1)
    found_mm = np.array([r.faces[0].pose.position_mm if r.faces else [np.nan] * 3 for r in results])
    if settings.mode == "color":
        found_mm *= origins_mm[:, 2:] / found_mm[:, 2:]
    error_mm = np.linalg.norm(found_mm - origins_mm, axis=1).mean()
    text = f"self-test: the demo's head is placed to {error_mm:.1f} mm, in {each_ms:.1f} ms a frame"
    if not error_mm < _MAX_ERROR_MM:
        yield Finding("FAULT", "self-test: the demo's head is missed or misplaced", _REINSTALL)
    elif each_ms > _FRAME_MS:
        yield Finding("note", text, "Close other programs, or use --mode depth --max-faces 1.")
    else:
        yield Finding("ok", text)

    with closing(Server(None)) as server:
        publisher = Publisher(server, "tcp://127.0.0.1:*")
        with Subscriber(publisher.endpoint) as subscriber:
            publisher.was_subscribed(timeout_s=2)
            publisher.publish_result(results[0], 0)
            if subscriber.recv(timeout_s=2):
                yield Finding("ok", "self-test: a subscriber gets a result")
            else:
                remedy = "Let the firewall pass connections to 127.0.0.1."
                yield Finding("FAULT", "self-test: a subscriber gets nothing", remedy)


def run_doctor(settings: Settings) -> bool:
    """Print the findings of every check, and return whether none of them is a fault."""
    levels = set()
    for check in (realsense(), webcams(), ports(settings), self_test(settings)):
        for level, text, remedy in check:
            levels.add(level)
            print(f"{level:6}{one_line(text)}" + f"\n      {remedy}" * bool(remedy), flush=True)
    return "FAULT" not in levels
