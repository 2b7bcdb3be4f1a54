"""A video of the frames with their landmarks."""

import logging
from pathlib import Path

import cv2
import numpy as np

from depthmark.errors import DepthmarkError
from depthmark.face import Result
from depthmark.frame import DEFAULT_PERIOD_NS, Frame
from depthmark.viewing.drawing import draw

log = logging.getLogger(__name__)

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
_FRAMES_FOR_RATE = 10
_RATES_HZ = (1, 240)
_LONGEST_GAP_S = 5


class Overlay:
    """Of the first camera that it is shown. A frame is repeated for those that were dropped."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in CODECS:
            raise DepthmarkError(f"{path}: --overlay writes one of {', '.join(CODECS)}")
        self._path = path
        self._source: str | None = None
        self._waiting: list[tuple[int, float, np.ndarray]] = []  # until the rate is known
        self._writer: cv2.VideoWriter | None = None
        self._last: tuple[int, np.ndarray] | None = None
        self._has_warned = False

    def show(self, frame: Frame, result: Result) -> None:
        self._source = result.source if self._source is None else self._source
        if result.source != self._source:
            if not self._has_warned:
                log.warning("%s shows only %r", self._path, self._source)
            self._has_warned = True
            return
        picture = cv2.cvtColor(draw(frame, result), cv2.COLOR_RGB2BGR)
        self._waiting.append((result.frame_index, result.time_s, picture))
        if self._writer or len(self._waiting) == _FRAMES_FOR_RATE:
            self._write_waiting()

    def _write_waiting(self) -> None:
        self._writer = writer = self._writer or self._open()
        for index, _, picture in self._waiting:
            if self._last:
                for _ in range(
                    min(index - self._last[0] - 1, round(_LONGEST_GAP_S * self._rate_hz))
                ):
                    writer.write(self._last[1])
            self._last = index, cv2.resize(picture, self._size)
            writer.write(self._last[1])
        self._waiting = []

    def _open(self) -> cv2.VideoWriter:
        (first, start_s, picture), (last, end_s, _) = self._waiting[0], self._waiting[-1]
        rate_hz = (last - first) / (end_s - start_s) if end_s > start_s else 1e9 / DEFAULT_PERIOD_NS
        self._rate_hz = round(min(max(rate_hz, _RATES_HZ[0]), _RATES_HZ[1]), 2)
        self._size = [side + side % 2 for side in picture.shape[1::-1]]
        self._path.write_bytes(b"")  # OpenCV would not say why it cannot
        codec = cv2.VideoWriter.fourcc(*CODECS[self._path.suffix.lower()])
        writer = cv2.VideoWriter(str(self._path.absolute()), codec, self._rate_hz, self._size)
        if not writer.isOpened():
            raise DepthmarkError(f"{self._path}: this OpenCV cannot write that kind of video")
        return writer

    def close(self) -> None:
        if self._waiting:
            self._write_waiting()
        if self._writer:
            self._writer.release()
