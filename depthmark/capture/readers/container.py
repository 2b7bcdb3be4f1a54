"""Opens a media container with PyAV, and reads its packets while watching for damage.

Importing this module loads FFmpeg, so only code that is about to read or write a video imports it.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Stream

from depthmark.errors import DepthmarkError
from depthmark.frame import MAX_COLOR_SIDE_PX

# FFmpeg picks a format by content. This list leaves out playlists, which can name other hosts.
_FORMATS = "mov,matroska,avi,asf,mpeg,mpegts,flv,ogg,mxf,mpegvideo,m4v,h264,hevc,mjpeg,jpeg_pipe"
_OPTIONS = {
    "format_whitelist": _FORMATS,
    "protocol_whitelist": "file",
    "fflags": "+sortdts",  # An AVI is then read by its index, so that a hole shifts no times.
}
DECODER_OPTIONS = {
    "max_pixels": str(MAX_COLOR_SIDE_PX**2 // 2),
    # A decoder reports damage through its results. Its threads must not call Python to log it.
    "log_level_offset": str(av.logging.TRACE),
}


class Demuxer:
    """Splits an open container into its packets.

    Attributes:
        container: The PyAV container.
        is_damaged: Whether any sign of damage has been seen so far.
    """

    def __init__(self, container: InputContainer, is_damaged: bool) -> None:
        self.container, self.is_damaged = container, is_damaged

    def packets(self, *streams: Stream) -> Iterator[av.Packet | None]:
        """Yield the streams' whole packets in file order, and None at each damaged place."""
        packets = self.container.demux(streams)
        while True:
            # Matroska skips over damage, and says so only in FFmpeg's log.
            with av.logging.Capture() as log:
                try:
                    packet = next(packets, None)
                    is_corrupt = packet is not None and packet.is_corrupt
                except av.FFmpegError:
                    packet, is_corrupt = None, True
            if is_corrupt or _has_error(log, self.container):
                self.is_damaged = True
                yield None
            if packet is None:
                return
            if packet.size and not is_corrupt:
                yield packet

    def origin_ns(self) -> int | None:
        """Return the time at which a player starts: that of the first sound or picture."""
        streams = (*self.container.streams.video, *self.container.streams.audio)
        starts_ns = [to_ns(s.start_time, s) for s in streams if s.start_time is not None]
        return min(starts_ns, default=None)


@contextmanager
def open_container(path: Path) -> Iterator[Demuxer]:
    """Open a video file for reading.

    Raises:
        DepthmarkError: The file is not a video, or FFmpeg fails on it inside the `with` block.
        OSError: The file cannot be opened.
    """
    _listen_to_ffmpeg()
    path.open("rb").close()  # The system's own error names the cause best.
    try:
        with av.logging.Capture() as log:
            container = av.open(f"file:{path}", "r", None, dict(_OPTIONS))
        with container:
            # Opening reads the first packets. Other formats log errors about sound headers too.
            is_matroska = "matroska" in container.format.name
            yield Demuxer(container, is_matroska and _has_error(log, container))
    except av.FFmpegError as error:
        raise DepthmarkError(f"it is cut off, damaged or not a video ({error.strerror})") from error


def to_ns(ticks: int, stream: Stream) -> int:
    """Convert a time from the stream's own unit to nanoseconds."""
    tick_s = stream.time_base
    return round(Fraction(ticks * tick_s.numerator * 10**9, tick_s.denominator))


def _has_error(log: list[tuple[int, str, str]], container: InputContainer) -> bool:
    return any(
        level <= av.logging.ERROR and name == container.format.name for level, name, _ in log
    )


def _listen_to_ffmpeg() -> None:
    """Turn on FFmpeg's error log, which PyAV discards by default, without printing it."""
    av.logging.set_skip_repeated(False)  # Two files may have the same damage.
    if av.logging.get_level() is None:
        logging.getLogger("libav").addHandler(logging.NullHandler())
        logging.getLogger("libav").propagate = False
    av.logging.set_level(max(av.logging.get_level() or 0, av.logging.ERROR))
