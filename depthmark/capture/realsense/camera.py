"""A live RealSense D400 camera, which is reopened whenever it is unplugged or stalls."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing, suppress
from itertools import count
from typing import Any

from depthmark.capture.base import POLL_S, Fields, Source
from depthmark.capture.realsense.profiles import choices, mode_name
from depthmark.capture.realsense.sdk import (
    Stream,
    StreamImage,
    calibration,
    copy_image,
    device_info,
    frame_fields,
    load_sdk,
    usable_streams,
)
from depthmark.errors import DepthmarkError, error_context
from depthmark.frame import Frame

log = logging.getLogger(__name__)

_FIRST_FRAME_S, _STALL_S = 5.0, 1.0
_SILENT_SPELLS_TO_RESET = 3
_BACK_OFF_S = (0.1, 0.2, 0.4, 0.8)
_PARTNER_WAIT_S = 0.008  # Depth waits this long for the colour and infrared of its moment.
_STALE_PARTNER_NS = 10**9
_CLOCK_TRUST_NS = 500_000_000
_MAX_MISSED_FRAMES = 1000  # A larger step means that the frame counter was reset.
_NO_ACCESS = "cannot start it: close other programs that use it, and check its udev rules"
_WITHOUT_COLOR = "points_px is in the depth image, not the colour image"


def _host_time_ns(frame: Any) -> int:
    """Return the device's time if the SDK maps it to this computer's clock, or else now."""
    now_ns, device_ns = time.time_ns(), round(frame.timestamp * 1e6)
    is_mapped = frame.frame_timestamp_domain.name != "hardware_clock"
    return (
        min(device_ns, now_ns)
        if is_mapped and abs(now_ns - device_ns) < _CLOCK_TRUST_NS
        else now_ns
    )


class RealSenseCamera(Source):
    """The depth, colour and infrared frames of one camera.

    Args:
        serial: The camera's serial number. By default it is the lowest that is plugged in.
        profile: The depth stream's mode, such as "848x480@30". By default the best is chosen.
        wait: Whether to wait for a missing camera, and not to fail.
        devices: Lists the cameras that are plugged in, in place of the SDK.

    Raises:
        DepthmarkError: The SDK or the camera is missing, or the camera lacks the profile.
    """

    def __init__(
        self,
        serial: str | None = None,
        profile: str | None = None,
        wait: bool = False,
        devices: Callable[[], Iterable[Any]] | None = None,
    ) -> None:
        self._rs = load_sdk()
        self._serial, self._profile, self._wait = serial, profile, wait
        with error_context(
            f"realsense:{serial}" if serial else "realsense", RuntimeError, description=_NO_ACCESS
        ):
            self._devices = devices or self._rs.context().query_devices
            if not (wait and serial):
                device = self._find()
                self._serial = device_info(device, "serial_number")
                self._choices(device)
        super().__init__(f"realsense:{self._serial}", live=True)

    def _find(self) -> Any:
        found = {device_info(device, "serial_number"): device for device in self._devices()}
        if not found:
            raise DepthmarkError(
                "no RealSense camera found: plug a D400 into a USB 3 port (on Linux, install "
                "librealsense's udev rules too), or try --camera demo. The SDK no longer sees "
                "an L515 or an SR300"
            )
        if self._serial and self._serial not in found:
            raise DepthmarkError(
                f"no camera has that serial number, only {', '.join(sorted(found))}"
            )
        return found[self._serial or min(found)]

    def _choices(self, device: Any) -> list[dict[str, Stream]]:
        is_usb2 = device_info(device, "usb_type_descriptor").startswith("2")
        return choices(usable_streams(device), is_usb2, self._profile)

    def _frames(self) -> Generator[Frame | None]:
        index, last_ns, choice, failures, reported = -1, 0, 0, 0, ""
        for attempt in count():
            self.is_opening = True
            yield None
            try:
                with closing(self._open(choice)) as session:
                    for step, fields in session.frames():
                        if fields is None:
                            yield None
                            continue
                        index, failures, reported = index + step, 0, ""
                        last_ns = fields["timestamp_ns"] = max(fields["timestamp_ns"], last_ns + 1)
                        yield Frame(**fields, source=self.name, index=index)
                cause = "no frames arrive"
                if index < 0:  # Only a mode that has never worked is given up.
                    choice += 1
                if failures % _SILENT_SPELLS_TO_RESET == _SILENT_SPELLS_TO_RESET - 1:
                    _quietly(self._find().hardware_reset)
            except (RuntimeError, DepthmarkError) as error:
                cause = " ".join(str(error).split())
                if attempt == 0 and not self._wait:
                    raise DepthmarkError(f"{self.name}: {_NO_ACCESS} ({cause})") from error
            if cause != reported:
                log.warning("%s: %s; reopening", self.name, reported := cause)
            for _ in range(round(_BACK_OFF_S[min(failures, len(_BACK_OFF_S) - 1)] / POLL_S)):
                yield None
                time.sleep(POLL_S)
            failures += 1

    def _open(self, first_choice: int) -> _Session:
        self.is_opening = False
        device = self._find()
        options = self._choices(device)
        first_choice %= len(options)
        causes: dict[str, str] = {}  # This holds why each stream could not be opened.
        for streams in options[:first_choice]:
            causes |= dict.fromkeys(streams, "no frames arrived while it was open")
        for streams in options[first_choice:] + options[:first_choice]:
            try:
                session = _Session(self.name, device, streams)
            except RuntimeError as error:
                refusal, detail = error, " ".join(str(error).split())
                causes |= dict.fromkeys(streams, f"another program may be using it ({detail})")
            else:
                self._report_streams(device, streams, causes)
                return session
        raise refusal

    def _report_streams(
        self, device: Any, streams: dict[str, Stream], causes: dict[str, str]
    ) -> None:
        modes = ", ".join(f"{field} {mode_name(stream)}" for field, stream in streams.items())
        log.info("%s: opened %s", self.name, modes)
        for field in sorted({stream.field for stream in usable_streams(device)} - set(streams)):
            cause = causes.get(field, "none of its modes fits beside depth on this USB port")
            effect = f"; {_WITHOUT_COLOR}" if field == "color" else ""
            log.warning("%s: the %s stream did not open: %s%s", self.name, field, cause, effect)


class _Session:
    """One spell of streaming. The SDK's threads deliver images, and `frames` pairs them up."""

    def __init__(self, name: str, device: Any, streams: dict[str, Stream]) -> None:
        self._name, self._device, self._streams = name, device, streams
        self._images = {field: deque[StreamImage](maxlen=4) for field in streams}
        self._arrived = threading.Condition()
        self._calibrated = calibration(streams)
        sensors = {id(stream.sensor): stream.sensor for stream in streams.values()}
        with ExitStack() as started:
            for sensor in sensors.values():
                sensor.open([s.profile for s in streams.values() if s.sensor is sensor])
                started.callback(_quietly, sensor.close)
                sensor.start(self._on_frame)
                started.callback(_quietly, sensor.stop)
            if "color" in streams:
                self._hold_frame_rate(streams["color"].sensor, started)
            self.close = started.pop_all().close

    def _hold_frame_rate(self, sensor: Any, undo: ExitStack) -> None:
        """Stop auto-exposure from slowing the colour stream in dim light, until `undo` closes.

        A slower stream leaves some depth frames without colour, and the route would alternate.
        """
        option = load_sdk().option.auto_exposure_priority
        try:
            if sensor.supports(option) and (previous := sensor.get_option(option)):
                sensor.set_option(option, 0)
                undo.callback(_quietly, lambda: sensor.set_option(option, previous))
        except RuntimeError as error:
            log.warning("%s: colour may slow down in dim light (%s)", self._name, error)

    def _on_frame(self, frame: Any) -> None:
        stream = self._streams[frame.profile.stream_type().name]
        image = copy_image(frame, stream, _host_time_ns)
        with self._arrived:
            self._images[stream.field].append(image)
            self._arrived.notify()

    def frames(self) -> Generator[tuple[int, Fields | None]]:
        """Yield each frame's step in number and its fields, until the camera falls silent."""
        colour_due_s = time.monotonic() + _STALL_S
        silence_left_s, last_number, lacked_colour = _FIRST_FRAME_S, None, False
        while silence_left_s > 0:
            images = self._next_images()
            silence_left_s = _STALL_S if images else silence_left_s - POLL_S
            # The colour sensor starts later, and `points_px` should not change images mid-run.
            lacks_colour = "color" in self._streams and "color" not in images
            if not images or (lacks_colour and time.monotonic() < colour_due_s):
                yield 0, None
                continue
            if lacks_colour and not lacked_colour:
                log.warning("%s: no colour frames arrive; %s", self._name, _WITHOUT_COLOR)
            lacked_colour = lacks_colour
            number = images["depth"].number
            step = 1 if last_number is None else number - last_number
            last_number = number
            yield (
                step if 0 < step < _MAX_MISSED_FRAMES else 1,
                frame_fields(images, self._calibrated),
            )

    def _next_images(self) -> dict[str, StreamImage]:
        with self._arrived:
            if not self._arrived.wait_for(lambda: self._images["depth"], POLL_S):
                return {}
            depth = self._images["depth"].popleft()
            partners = {field: held for field, held in self._images.items() if field != "depth"}

            def gap_ns(image: StreamImage) -> int:
                return abs(image.timestamp_ns - depth.timestamp_ns)

            def is_paired(field: str) -> bool:
                half_period_ns = 0.5e9 / self._streams[field].fps
                return any(gap_ns(image) <= half_period_ns for image in partners[field])

            self._arrived.wait_for(lambda: all(map(is_paired, partners)), _PARTNER_WAIT_S)
            nearest = {field: min(held, key=gap_ns) for field, held in partners.items() if held}
        return {f: i for f, i in nearest.items() if gap_ns(i) < _STALE_PARTNER_NS} | {
            "depth": depth
        }


def _quietly(command: Callable[[], None]) -> None:
    with suppress(RuntimeError):  # An unplugged camera refuses everything.
        command()
