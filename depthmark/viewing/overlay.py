"""Writes a video of the frames with their landmarks, and with the input's sound."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from depthmark.capture.readers.container import open_container
from depthmark.capture.sources import is_video
from depthmark.errors import DepthmarkError, error_context
from depthmark.face import Result
from depthmark.frame import DEFAULT_PERIOD_NS, Frame
from depthmark.utils.files import append_whole, create_file
from depthmark.viewing.drawing import draw
from depthmark.viewing.soundtrack import Soundtrack

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Format:
    container: str
    video_codec: str
    audio_codec: str
    container_options: dict[str, str] = field(default_factory=dict)


# An MP4 is written in fragments, so that it plays after a kill or a full disk. Closing it turns
# it into an ordinary one.
_FRAGMENTS = {"movflags": "hybrid_fragmented+frag_keyframe+delay_moov"}
_CLUSTERS = {"cluster_time_limit": "1000"}
_FORMATS = {
    ".mp4": _Format("mp4", "libx264", "aac", _FRAGMENTS),
    ".mov": _Format("mov", "libx264", "aac", _FRAGMENTS),
    ".mkv": _Format("matroska", "libx264", "aac", _CLUSTERS),
    ".webm": _Format("webm", "libvpx", "libopus", _CLUSTERS),
    ".avi": _Format("avi", "mjpeg", "pcm_s16le"),
}
_ENCODER_OPTIONS = {
    "libx264": {"preset": "ultrafast", "tune": "zerolatency", "crf": "21", "threads": "1"},
    "libvpx": {"deadline": "realtime", "cpu-used": "-8", "crf": "12", "b": "12M", "threads": "1"},
    "mjpeg": {"qmin": "3", "qmax": "3"},
}
_BT_601 = 6  # FFmpeg's number for the colour space that OpenCV converts to.
_TICK_S = Fraction(1, 90_000)
_FRAMES_FOR_RATE = 10
_RATES_HZ = (1, 240)
_LONGEST_GAP_S = 5


class _Picture(NamedTuple):
    frame_index: int
    time_s: float
    rgb: np.ndarray


class Overlay:
    """A video of the first camera that it is shown. Only its owner can read the file.

    Args:
        path: The video, whose suffix chooses the format. It is created with the first frames.

    Raises:
        DepthmarkError: The suffix is not that of a format that it can write.
    """

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise DepthmarkError(f"{path}: --overlay writes one of {', '.join(_FORMATS)}")
        self._path = path
        self._source: str | None = None
        self._input: Path | None = None
        self._waiting: list[_Picture] = []  # The first few, until they have told the frame rate.
        self._video: _Video | None = None
        self._resources = ExitStack()
        self._has_warned = self._has_failed = False

    def show(self, frame: Frame, result: Result, input_path: Path | None = None) -> None:
        """Draw a result on its frame, and add that to the video.

        Args:
            frame: The frame.
            result: What the tracker found in it.
            input_path: The file that the frame is from. If it is a video, its sound is kept.

        Raises:
            DepthmarkError: The file cannot be written. What it holds so far still plays, and
                later frames are ignored.
        """
        if self._source is None:
            self._source, self._input = result.source, input_path
        if result.source != self._source:
            if not self._has_warned:
                log.warning("%s shows only %r", self._path, self._source)
            self._has_warned = True
        elif not self._has_failed:
            self._waiting.append(_Picture(result.frame_index, result.time_s, draw(frame, result)))
            if self._video or len(self._waiting) == _FRAMES_FOR_RATE:
                with self._reporting_errors():
                    self._write_waiting()

    def close(self) -> None:
        """Finish the file.

        Raises:
            DepthmarkError: The file cannot be written, or some of the input's sound is missing.
        """
        with self._resources:
            if not self._has_failed:
                with self._reporting_errors():
                    self._write_waiting()
                    if self._video:
                        self._video.finish()

    def _write_waiting(self) -> None:
        if self._waiting and not self._video:
            self._video = _Video(self._path, self._waiting, self._input, self._resources)
        while self._video and self._waiting:
            self._video.add(self._waiting.pop(0))

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        self._has_failed = True
        with error_context(self._path, av.FFmpegError, ValueError, description="FFmpeg failed"):
            yield
        self._has_failed = False


class _Video:
    """Encodes pictures at their own times. A picture is repeated for each dropped frame."""

    def __init__(
        self, path: Path, first: list[_Picture], input_path: Path | None, resources: ExitStack
    ) -> None:
        format_ = _FORMATS[path.suffix.lower()]
        if format_.video_codec not in av.codecs_available:
            raise DepthmarkError(f"this PyAV lacks {format_.video_codec}: write .webm or .avi")
        span_s = first[-1].time_s - first[0].time_s
        rate_hz = (
            (first[-1].frame_index - first[0].frame_index) / span_s
            if span_s > 0
            else 1e9 / DEFAULT_PERIOD_NS
        )
        self._rate_hz = Fraction(round(100 * min(max(rate_hz, _RATES_HZ[0]), _RATES_HZ[1])), 100)
        # AVI has no timestamps: each of its frames lasts for one tick.
        self._tick_s = 1 / self._rate_hz if format_.container == "avi" else _TICK_S
        height, width = (side + side % 2 for side in first[0].rgb.shape[:2])
        self._size = width, height

        source = None
        if input_path and is_video(input_path):
            source = resources.enter_context(open_container(input_path))
        self._file = _GuardedFile(resources.enter_context(create_file(path, buffering=0)))
        options = {"flush_packets": "1", **format_.container_options}
        self._output = av.open(self._file, "w", format_.container, container_options=options)
        resources.callback(self._output.close)
        self._stream: Any = self._output.add_stream(
            format_.video_codec, self._rate_hz, _ENCODER_OPTIONS[format_.video_codec]
        )
        codec: Any = self._stream.codec_context
        codec.width, codec.height, codec.time_base = width, height, self._tick_s
        codec.gop_size = round(self._rate_hz)
        self._is_jpeg = format_.video_codec == "mjpeg"
        codec.pix_fmt, codec.colorspace = "yuv420p", _BT_601
        codec.color_range = ColorRange.JPEG if self._is_jpeg else ColorRange.MPEG
        self._sound = None
        if source and source.container.streams.audio:
            self._sound = Soundtrack(source, self._output, format_.audio_codec)

        self._last: tuple[_Picture, av.VideoFrame] | None = None
        self._time_s = 0.0  # Of the last frame, in the overlay.
        self._last_tick = -1

    def add(self, picture: _Picture) -> None:
        """Encode a picture, and the sound up to its time."""
        if self._last is None:
            self._time_s = max(picture.time_s, 0) if self._sound else 0
        else:
            last, last_frame = self._last
            step_s = picture.time_s - last.time_s
            # Without sound to keep in step with, a long pause is shortened.
            step_s = max(step_s, 0) if self._sound else min(max(step_s, 0), _LONGEST_GAP_S)
            steps = min(
                picture.frame_index - last.frame_index, round(_LONGEST_GAP_S * self._rate_hz)
            )
            for step in range(1, steps):
                self._encode(last_frame, self._time_s + step_s * step / steps)
            self._time_s += step_s or float(1 / self._rate_hz)
        self._last = picture, self._convert(picture.rgb)
        self._encode(self._last[1], self._time_s)

    def _convert(self, rgb: np.ndarray) -> av.VideoFrame:
        if rgb.shape[1::-1] != self._size:
            rgb = cv2.resize(rgb, self._size)
        planes: np.ndarray = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        if self._is_jpeg:
            return frame.reformat(src_color_range=ColorRange.MPEG, dst_color_range=ColorRange.JPEG)
        return frame

    def _encode(self, frame: av.VideoFrame, time_s: float) -> None:
        self._last_tick = max(round(time_s / self._tick_s), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, self._tick_s
        if self._sound:
            self._sound.write_until(time_s)
        self._mux(frame)

    def _mux(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = round(1 / self._rate_hz / self._tick_s)
            self._output.mux(packet)
        self._check_written()

    def _check_written(self) -> None:
        if error := self._file.error:
            raise DepthmarkError(
                f"{error.strerror}, so it lacks the frames from about {self._time_s:.0f} s on"
            )

    def finish(self) -> None:
        """Write what the encoders still hold, and the file's index."""
        if self._sound:
            self._sound.finish(self._time_s + float(1 / self._rate_hz))
        self._mux(None)
        self._output.close()
        self._check_written()
        if self._sound:
            self._sound.check_complete()


class _GuardedFile:
    """A file that ignores all writes after one has failed, so that what it holds stays playable.

    FFmpeg would otherwise go on to rewrite the header for an index that did not fit.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: OSError | None = None
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def write(self, data: bytes) -> int:
        if self.error is None:
            try:
                append_whole(self._file, data)
            except OSError as error:
                self.error = error
        return len(data)
