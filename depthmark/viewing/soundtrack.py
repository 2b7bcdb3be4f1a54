"""Copies the sound of an input video into the overlay, in step with its pictures."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer
from av.filter import Graph

from depthmark.capture.readers.container import DECODER_OPTIONS, Demuxer, to_ns
from depthmark.capture.readers.video import picture_streams
from depthmark.errors import DepthmarkError

_RATE_HZ = 48_000
_BITS_PER_S_AND_CHANNEL = 96_000
_MAX_SILENCE_S = 600  # A longer jump is a damaged timestamp.
_END_MARGIN_S = 1


class Soundtrack:
    """The first sound track of a video, encoded anew so that a browser can play it.

    Args:
        source: The video, which must have sound.
        output: The overlay, before anything has been written to it.
        codec: The name of the encoder.
    """

    def __init__(self, source: Demuxer, output: OutputContainer, codec: str) -> None:
        self._source, self._output = source, output
        self._input = source.container.streams.audio[0]
        channels = self._input.codec_context.layout.nb_channels if self._input.codec_context else 1
        self._stream: Any = output.add_stream(
            codec, _RATE_HZ, layout="stereo" if channels > 1 else "mono"
        )
        self._stream.codec_context.bit_rate = _BITS_PER_S_AND_CHANNEL * min(max(channels, 1), 2)
        self._origin_ns = source.origin_ns() or 0
        self._frames = self._decoded()
        self._resampler: Graph | None = None
        self._time_s = self._picture_s = 0.0  # How far each stream of the source has been read.
        self._damaged_at_s: float | None = None

    def write_until(self, time_s: float) -> None:
        """Write the sound up to that time of the source."""
        while self._time_s < time_s and (frame := next(self._frames, None)) is not None:
            self._encode(frame)

    def finish(self, time_s: float) -> None:
        """Write the sound up to the overlay's end, or all of it if the picture ends there too."""
        self.write_until(time_s)
        while self._picture_s < time_s + _END_MARGIN_S:
            if (frame := next(self._frames, None)) is None:
                break
            self._encode(frame)
        if self._resampler:
            self._encode(None)
        self._output.mux(self._stream.encode(None))

    def check_complete(self) -> None:
        """Raise a DepthmarkError if any of the sound could not be decoded."""
        if self._damaged_at_s is not None:
            raise DepthmarkError(
                f"it lacks sound from {self._damaged_at_s:.1f} s, where the input's is damaged "
                "or in an unknown format"
            )

    def _decoded(self) -> Iterator[av.AudioFrame]:
        """Yield the sound's frames, with times in samples from the start of the file."""
        if (codec := self._input.codec_context) is None:
            self._note_damage()
            return
        codec.options = dict(DECODER_OPTIONS)
        picture = picture_streams(self._source)[0]
        for packet in self._source.packets(self._input, picture):
            if packet is None:
                continue  # The reader of the pictures reports damage to the container.
            if packet.stream_index == picture.index:
                self._picture_s = self._seconds(packet.dts, picture, self._picture_s)
                continue
            try:
                frames = codec.decode(packet)
            except av.FFmpegError:
                frames = []
                self._note_damage()
            for frame in frames:
                start_s = self._seconds(frame.pts, self._input, self._time_s)
                if abs(start_s - self._time_s) > _MAX_SILENCE_S:
                    start_s = self._time_s
                frame.pts = round(start_s * frame.sample_rate)
                frame.time_base = Fraction(1, frame.sample_rate)
                self._time_s = start_s + frame.samples / frame.sample_rate
                yield frame

    def _seconds(self, ticks: int | None, stream: av.stream.Stream, default_s: float) -> float:
        return default_s if ticks is None else (to_ns(ticks, stream) - self._origin_ns) / 1e9

    def _note_damage(self) -> None:
        self._damaged_at_s = self._time_s if self._damaged_at_s is None else self._damaged_at_s

    def _encode(self, frame: av.AudioFrame | None) -> None:
        try:
            if frame is not None and self._resampler is None:
                self._resampler = self._new_resampler(frame)
            assert self._resampler is not None
            self._resampler.push(frame)
        except av.FFmpegError, ValueError:  # Its format has changed part-way.
            self._note_damage()
            return
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                self._output.mux(self._stream.encode(self._resampler.pull()))

    def _new_resampler(self, first: av.AudioFrame) -> Graph:
        """Return a filter that fills gaps with silence, so that the sound cannot slip."""
        graph, codec = Graph(), self._stream.codec_context
        graph.link_nodes(
            graph.add_abuffer(
                sample_rate=first.sample_rate,
                format=first.format,
                layout=first.layout,
                time_base=Fraction(1, first.sample_rate),
            ),
            graph.add("aresample", f"{_RATE_HZ}:async=1:first_pts=0:min_hard_comp=0.01"),
            graph.add("aformat", f"{codec.format.name}:{_RATE_HZ}:{codec.layout.name}"),
            graph.add("abuffersink"),
        ).configure()
        return graph
