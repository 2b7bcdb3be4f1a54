"""A live RealSense D400 camera, reopened whenever it is unplugged or stalls."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing, suppress
from itertools import count
from typing import Any

from depthmark.capture.base import POLL_S, Fields, Source
from depthmark.capture.realsense.profiles import choices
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
_PARTNER_WAIT_S = 0.008  # for the colour and infrared of the same moment
_STALE_PARTNER_NS = 10**9
_CLOCK_TRUST_NS = 500_000_000
_MAX_MISSED_FRAMES = 1000  # a larger step is a frame counter that was reset
_NO_ACCESS = "cannot start it: close other programs that use it, and check its udev rules"


def _host_time_ns(frame: Any) -> int:
    """The device's time if the SDK maps it to this computer's clock, else the time of arrival."""
    now_ns, device_ns = time.time_ns(), round(frame.timestamp * 1e6)
    is_mapped = frame.frame_timestamp_domain.name != "hardware_clock"
    return (
        min(device_ns, now_ns)
        if is_mapped and abs(now_ns - device_ns) < _CLOCK_TRUST_NS
        else now_ns
    )


class RealSenseCamera(Source):
    """`devices` lists what is plugged in. With `wait`, a missing camera is no error."""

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
                "no RealSense camera found: plug one into a USB 3 port (on Linux, install "
                "librealsense's udev rules too), or try --camera demo"
            )
        if self._serial and self._serial not in found:
            raise DepthmarkError(
                f"no camera has that serial number, only {', '.join(sorted(found))}"
            )
        return found[self._serial or min(found)]

    def _choices(self, device: Any) -> list[dict[str, Stream]]:
        is_usb2 = device_info(device, "usb_type_descriptor").startswith("2")
        return choices(usable_streams(device), is_usb2, self._profile)

    def _frames(self) -> Generator[Frame | None, None, None]:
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
                if index < 0:  # a mode that has worked is kept, but one that never has is not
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

    def _open(self, first_choice: int) -> "_Session":
        self.is_opening = False
        device = self._find()
        options = self._choices(device)
        for number in range(len(options)):
            try:
                return _Session(device, options[(first_choice + number) % len(options)])
            except RuntimeError as error:
                refusal = error
        raise refusal


class _Session:
    """One spell of streaming. The SDK's threads deliver images, and `frames` pairs them up."""

    def __init__(self, device: Any, streams: dict[str, Stream]) -> None:
        self._device, self._streams = device, streams
        self._images = {field: deque[StreamImage](maxlen=4) for field in streams}
        self._arrived = threading.Condition()
        self._calibrated = calibration(streams)
        with ExitStack() as started:
            for sensor in {
                id(stream.sensor): stream.sensor for stream in streams.values()
            }.values():
                sensor.open([s.profile for s in streams.values() if s.sensor is sensor])
                started.callback(_quietly, sensor.close)
                sensor.start(self._on_frame)
                started.callback(_quietly, sensor.stop)
            self.close = started.pop_all().close

    def _on_frame(self, frame: Any) -> None:
        stream = self._streams[frame.profile.stream_type().name]
        image = copy_image(frame, stream, _host_time_ns)
        with self._arrived:
            self._images[stream.field].append(image)
            self._arrived.notify()

    def frames(self) -> Generator[tuple[int, Fields | None], None, None]:
        """Each frame's step from the last, and its fields. Ends when the camera falls silent."""
        colour_due_s = time.monotonic() + _STALL_S
        silence_left_s, last_number = _FIRST_FRAME_S, None
        while silence_left_s > 0:
            images = self._next_images()
            silence_left_s = _STALL_S if images else silence_left_s - POLL_S
            # The colour sensor starts later, and `points_px` should not change images mid-run.
            lacks_colour = "color" in self._streams and "color" not in images
            if not images or (lacks_colour and time.monotonic() < colour_due_s):
                yield 0, None
                continue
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
    with suppress(RuntimeError):  # an unplugged camera refuses everything
        command()
