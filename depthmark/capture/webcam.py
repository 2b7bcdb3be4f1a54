"""A live webcam, reopened whenever it is unplugged."""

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
_PROFILE = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS)


def silence_opencv() -> None:
    """Turn off OpenCV's own log, since we say what is wrong in one line."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    # OpenCV moved this function from the top level in 4.13.
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)


class Webcam(Source):
    """`name` is "webcam" or "webcam:NUMBER". With `wait`, a missing camera is no error."""

    def __init__(
        self,
        name: str,
        profile: str | None,
        make_frame: MakeFrame,
        wait: bool = False,
        open_device: Callable[[int], cv2.VideoCapture] = cv2.VideoCapture,
    ) -> None:
        if not (match := re.fullmatch(r"webcam(?::(\d{1,3}))?", name)):
            raise DepthmarkError(f"{name!r} should be webcam, or a number such as webcam:1")
        self._number = int(match[1] or 0)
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
            device.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))  # or USB 2 limits it
            for setting, value in zip(_PROFILE, re.split("[x@]", self._profile), strict=True):
                device.set(setting, int(value))
        return device

    def _frames(self) -> Generator[Frame | None, None, None]:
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
        super().close()
        self._device.release()
