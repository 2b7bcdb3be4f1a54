"""A live webcam, which is reopened whenever it is unplugged."""

import logging
import os
import re
import time
from collections.abc import Callable, Generator
from itertools import count

import cv2

from depthmark.capture.base import POLL_S, MakeFrame, Source
from depthmark.errors import DepthmarkError
from depthmark.frame import Frame

log = logging.getLogger(__name__)

_BACK_OFF_POLLS = (1, 2, 4, 8)
_MJPG = cv2.VideoWriter.fourcc(*"MJPG")
_PROFILE = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS)


def silence_opencv() -> None:
    """Turn off OpenCV's own log, since we say what is wrong in one line."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class Webcam(Source):
    """The colour frames of one webcam, read through OpenCV.

    Args:
        number: The camera's number, as the user typed it.
        profile: Its mode, such as "1280x720@30". It takes the nearest that it has.
        make_frame: Builds each frame, with the user's calibration.
        wait: Whether to wait for a missing camera, and not to fail.
        open_device: Opens a camera by its number, in place of OpenCV.

    Raises:
        DepthmarkError: There is no such camera, or it may not be opened.
    """

    def __init__(
        self,
        number: str,
        profile: str | None,
        make_frame: MakeFrame,
        wait: bool = False,
        open_device: Callable[[int], cv2.VideoCapture] = cv2.VideoCapture,
    ) -> None:
        if not re.fullmatch(r"\d{1,3}", number):
            raise DepthmarkError(f"a webcam is named by its number, as in webcam:1, not {number!r}")
        self._number = int(number)
        super().__init__(f"webcam:{self._number}", live=True)
        self._profile, self._make_frame, self._open_device = profile, make_frame, open_device
        silence_opencv()
        self._device = self._open()
        if not (wait or self._device.isOpened()):
            raise DepthmarkError(
                f"{self.name}: no such webcam, or no access to it: plug one in, close other "
                "programs that use it and allow this one the camera, or try --camera demo"
            )

    def _open(self) -> cv2.VideoCapture:
        device = self._open_device(self._number)
        if self._profile:
            # USB 2 carries large modes only as MJPG. Linux fits the size to the format that is
            # set first, and Windows' DirectShow forgets any format that is not set last.
            device.set(cv2.CAP_PROP_FOURCC, _MJPG)
            for setting, value in zip(_PROFILE, re.split("[x@]", self._profile), strict=True):
                device.set(setting, int(value))
            device.set(cv2.CAP_PROP_FOURCC, _MJPG)
        return device

    def _frames(self) -> Generator[Frame | None]:
        indices, failures = count(), 0
        try:
            while True:
                self.is_opening = True
                yield None
                if not self._device.isOpened():
                    self._device = self._open()
                while (bgr := self._device.read()[1]) is not None:
                    self.is_opening, failures, now_ns = False, 0, time.time_ns()
                    stamp = {"source": self.name, "index": next(indices), "timestamp_ns": now_ns}
                    yield self._make_frame(stamp | {"color": cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)})
                self._device.release()
                if not failures:
                    log.warning("%s: no frames arrive; reopening it", self.name)
                for _ in range(_BACK_OFF_POLLS[min(failures, len(_BACK_OFF_POLLS) - 1)]):
                    time.sleep(POLL_S)
                    yield None
                failures += 1
        finally:
            self._device.release()

    def close(self) -> None:
        """Release the camera, also if no frame was ever asked for."""
        super().close()
        self._device.release()
