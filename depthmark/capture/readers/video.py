"""Reads a video as a player shows it: upright, with square pixels, and timed against its sound."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import chain, pairwise
from pathlib import Path

import av
import cv2
import numpy as np
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from depthmark.capture.base import Fields, Losses
from depthmark.capture.readers.azure_kinect import is_azure_kinect, read_azure_kinect
from depthmark.capture.readers.container import DECODER_OPTIONS, Demuxer, open_container, to_ns
from depthmark.errors import DepthmarkError
from depthmark.frame import DEFAULT_PERIOD_NS, MAX_COLOR_SIDE_PX

_DEPTH_PIXELS = ("gray16le", "gray16be")
_TRANSPORT_PACKET_BYTES = (188, 192, 204)


def read_video(path: Path, as_depth: bool = False) -> Generator[Fields]:
    """Yield every intact frame of a video, or of an Azure Kinect recording.

    Args:
        path: The file.
        as_depth: Whether 16-bit grey frames are depth, rather than pictures.

    Raises:
        DepthmarkError: The file is not a video. If it is damaged or has further video tracks,
            the error comes after the last frame, and says what is missing.
    """
    with open_container(path) as demuxer:
        if is_azure_kinect(demuxer):
            yield from read_azure_kinect(demuxer)
            return
        stream = picture_streams(demuxer)[0]
        video, display = _Decoder(demuxer, stream), None
        with closing(video.frames()) as frames:
            for frame, index, time_ns in frames:
                fields: Fields = {"index": index, "timestamp_ns": time_ns, "start_ns": 0}
                if as_depth and frame.format.name in _DEPTH_PIXELS:
                    yield fields | {"depth": frame.to_ndarray().copy()}
                else:
                    display = display or _Display(stream, frame)
                    yield fields | {"color": display.rgb(frame)}
        video.check_complete()
        if (count := len(picture_streams(demuxer))) > 1:
            raise DepthmarkError(
                f"it has {count} video tracks, and only the first was read: copy each to a file "
                "of its own, as `ffmpeg -i FILE -map 0:v:1 -c copy second.mkv` does for the second"
            )


def picture_streams(demuxer: Demuxer) -> list[VideoStream]:
    """Return the video streams that are not cover pictures.

    Raises:
        DepthmarkError: There is none, or FFmpeg has no decoder for the first.
    """
    streams = demuxer.container.streams.video
    moving = [stream for stream in streams if not stream.disposition & Disposition.attached_pic]
    if not moving:
        raise DepthmarkError("it is cut off, damaged or not a video (it has no video stream)")
    if moving[0].codec_context is None:
        raise DepthmarkError("its video codec is unknown: convert it to H.264")
    return moving


class _Decoder:
    """Decodes a stream, and leaves out the frames that damage has spoilt.

    A frame is stored as changes to earlier ones, so damage smears the picture until the next key
    frame. Landmarks on those frames would be wrong, so they count as missing.
    """

    def __init__(self, demuxer: Demuxer, stream: VideoStream) -> None:
        self._demuxer, self._stream = demuxer, stream
        self._format = demuxer.container.format.name.split(",")[0]
        rate_hz = stream.average_rate or stream.guessed_rate
        self._period_ns = max(round(1e9 / float(rate_hz)), 1) if rate_hz else DEFAULT_PERIOD_NS
        self._origin_ns = demuxer.origin_ns()
        self._damaged_at_ns: int | None = None
        self._has_gap = False
        self._packet_count = self._frame_count = self._next_index = self._next_ns = 0
        self._last_dts = 0
        self._avi_ticks: deque[int] = deque()

    def frames(self) -> Generator[tuple[av.VideoFrame, int, int]]:
        """Yield each intact frame with its number in the file and its time in nanoseconds."""
        codec = self._stream.codec_context
        codec.options, codec.thread_type = dict(DECODER_OPTIONS), "AUTO"
        is_smeared, held_back = False, 0
        try:
            for packet in chain(self._packets(), [None]):
                try:
                    frames = codec.decode(packet)
                except av.FFmpegError:
                    # The frames that the decoder still holds for reordering predate the damage.
                    is_smeared, held_back = True, codec.reorder_depth
                    self._note_damage()
                    continue
                for frame in frames:
                    ticks = self._ticks(frame)
                    if frame.is_corrupt or (is_smeared and (held_back > 0 or not frame.key_frame)):
                        is_smeared, held_back = True, held_back - 1
                        self._note_damage()
                    else:
                        is_smeared = False
                        yield frame, *self._place(ticks)
        finally:
            with suppress(av.FFmpegError, ValueError):
                codec.flush_buffers()  # This waits for the decoder's threads without the GIL.

    def _packets(self) -> Iterator[av.Packet]:
        """Yield the stream's packets, except those between damage and the next key frame."""
        awaits_key_frame, packets = False, self._demuxer.packets(self._stream)
        if self._ends_mid_packet():  # The decoder does not always notice that its last one is cut.
            packets = chain((packet for packet, _ in pairwise(packets)), [None])
        for packet in packets:
            if packet is None:
                awaits_key_frame = True
                self._note_damage()
                continue
            self._packet_count += not packet.is_discard
            self._last_dts = packet.dts or self._last_dts
            if packet.is_keyframe or not awaits_key_frame:
                awaits_key_frame = False
                if self._format == "avi":
                    packet.pts = self._last_dts
                    self._avi_ticks.append(self._last_dts)
                yield packet

    def _ticks(self, frame: av.VideoFrame) -> int | None:
        """Return a frame's time. AVI stores none, so its frames take the packets' in order."""
        ticks = self._avi_ticks
        while frame.key_frame and ticks and ticks[0] < (frame.pts or 0):
            ticks.popleft()  # That packet gave no frame.
        return ticks.popleft() if ticks else frame.pts

    def _note_damage(self) -> None:
        self._has_gap = True
        if self._damaged_at_ns is None:
            self._damaged_at_ns = self._next_ns

    def _place(self, ticks: int | None) -> tuple[int, int]:
        """Return the next frame's number and time. Numbers skip the frames lost to damage."""
        time_ns = self._next_ns
        if ticks is not None:
            if self._origin_ns is None:
                self._origin_ns = to_ns(ticks, self._stream)
            time_ns = to_ns(ticks, self._stream) - self._origin_ns
        lost = round((time_ns - self._next_ns) / self._period_ns) if self._has_gap else 0
        index = self._next_index + max(lost, 0)
        self._next_index, self._next_ns = index + 1, time_ns + self._period_ns
        self._frame_count += 1
        return index, time_ns

    def check_complete(self) -> None:
        """Raise a DepthmarkError if the file was damaged, or ended before its last frame."""
        unread = self._unread_count()
        if not (unread or self._demuxer.is_damaged or self._has_gap or self._ends_mid_packet()):
            return
        at_ns = self._next_ns if self._damaged_at_ns is None else self._damaged_at_ns
        tail = round((self._stated_end_ns() - self._next_ns) / self._period_ns)
        total = max(self._packet_count + unread, self._next_index + max(tail, 0))
        losses = Losses()
        losses.add(f"it is cut off or damaged at {at_ns / 1e9:.1f} s", total - self._frame_count)
        losses.check(total)

    def _unread_count(self) -> int:
        """Return how many of the frames that an MP4 or AVI lists were not in the file."""
        if self._format == "mov":
            listed = sum(e.size > 0 and not e.is_discard for e in self._stream.index_entries)
            return max(listed - self._packet_count, 0)
        if self._format == "avi":  # Its header counts ticks, and a frame may last for two.
            return max(self._stream.frames - 1 - self._last_dts, 0) // 2
        return 0

    def _ends_mid_packet(self) -> bool:
        """Return whether a transport stream is cut off. It states no length to check against."""
        size_bytes = self._demuxer.container.size or 0
        return self._format == "mpegts" and all(size_bytes % n for n in _TRANSPORT_PACKET_BYTES)

    def _stated_end_ns(self) -> int:
        """Return when the picture ends according to the file's header, or 0 if it does not say."""
        if self._format == "avi":
            return to_ns(self._stream.frames, self._stream)
        if self._format not in ("matroska", "flv"):
            return 0
        end_s = (self._demuxer.container.duration or 0) / av.time_base  # It includes the sound.
        with suppress(KeyError, ValueError):
            hours, minutes, seconds = self._stream.metadata["DURATION"].split(":")
            end_s = min(end_s, int(hours) * 3600 + int(minutes) * 60 + float(seconds))
        return round(end_s * 1e9) - (self._origin_ns or 0)


class _Display:
    """Applies a stream's pixel shape, rotation and flips to its frames."""

    def __init__(self, stream: VideoStream, first: av.VideoFrame) -> None:
        self._reformatter = VideoReformatter()
        self._stretch = float(stream.sample_aspect_ratio or 1)
        side_data = first.side_data.get("DISPLAYMATRIX")
        # The matrix shows the stored pixel (x, y) at (a x + c y, b x + d y).
        matrix = np.frombuffer(bytes(side_data), np.int32) if side_data else np.eye(3).ravel()
        a, b, c, d = matrix[[0, 1, 3, 4]].tolist()
        self._transposes = abs(b) > abs(a)
        self._flips_x, self._flips_y = (c < 0, b < 0) if self._transposes else (a < 0, d < 0)

    def rgb(self, frame: av.VideoFrame) -> np.ndarray:
        """Return the frame as an (H, W, 3) uint8 image."""
        width = round(frame.width * self._stretch)
        if not 0 < width <= MAX_COLOR_SIDE_PX:
            raise DepthmarkError(f"it is {width} px wide: the limit is {MAX_COLOR_SIDE_PX}")
        converted = self._reformatter.reformat(frame, width, None, "rgb24", threads=1)
        image: np.ndarray = converted.to_ndarray()
        if self._transposes:
            image = cv2.transpose(image)
        if self._flips_x:
            image = cv2.flip(image, 1)
        if self._flips_y:
            image = cv2.flip(image, 0)
        return np.ascontiguousarray(image)
