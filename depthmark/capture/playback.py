"""Plays a file in real time."""

import time
from collections.abc import Generator, Iterator
from copy import copy

from depthmark.capture.base import POLL_S, Source
from depthmark.frame import DEFAULT_PERIOD_NS, Frame

_LONGEST_PAUSE_NS = 5 * 10**9  # A longer step, or one backwards, plays as one frame.
_MAX_CATCH_UP_S = 0.25


class Playback(Source):
    """Plays a file at the pace at which it was recorded.

    Args:
        file: The file's source.
        loop: Whether to start again at the end.
        live: Whether to stand in for a camera, and stamp each frame with the present time.
        skip: The number of frames that an earlier process has played already.
        paced: Whether to wait for each frame's time. If not, the consumer sets the pace.
    """

    def __init__(
        self, file: Source, loop: bool, live: bool = False, skip: int = 0, paced: bool = True
    ) -> None:
        super().__init__(file.name, live)
        self._file, self._loop, self._skip, self._paced = file, loop, skip, paced

    def _frames(self) -> Generator[Frame | None]:
        due_s, last_ns = 0.0, None
        with self._file:
            for frame in self._laps():
                if frame is None or not self._paced:
                    yield frame
                    continue
                assert frame.timestamp_ns is not None
                step_ns = 0 if last_ns is None else frame.timestamp_ns - last_ns
                step_ns = step_ns if 0 <= step_ns <= _LONGEST_PAUSE_NS else DEFAULT_PERIOD_NS
                earliest_s = time.monotonic() - (0 if last_ns is None else _MAX_CATCH_UP_S)
                due_s, last_ns = max(due_s + step_ns / 1e9, earliest_s), frame.timestamp_ns
                while (wait_s := due_s - time.monotonic()) > POLL_S:
                    time.sleep(POLL_S)
                    yield None
                time.sleep(max(wait_s, 0))
                if self.live:
                    frame.timestamp_ns, frame.start_ns = time.time_ns(), None
                yield frame

    def _laps(self) -> Iterator[Frame | None]:
        """Yield the frames of each lap, with indices and times that run on from the last lap."""
        lap = lap_indices = lap_ns = 0
        skip = self._skip
        while True:
            count = indices = span_ns = 0
            self.is_opening = True
            yield None
            for frame in self._file:
                self.is_opening = False
                assert frame.index is not None and frame.timestamp_ns is not None
                count += 1
                indices = max(indices, frame.index + 1)
                span_ns = max(span_ns, frame.timestamp_ns - (frame.start_ns or 0))
                if skip:
                    skip -= 1
                    yield None
                    continue
                shifted = copy(frame)
                shifted.index = frame.index + lap * lap_indices
                shifted.timestamp_ns = frame.timestamp_ns + lap * lap_ns
                if frame.color_timestamp_ns is not None:
                    shifted.color_timestamp_ns = frame.color_timestamp_ns + lap * lap_ns
                yield shifted
            if not self._loop:
                return
            period_ns = span_ns // (count - 1) if span_ns and count > 1 else DEFAULT_PERIOD_NS
            skipped_laps, skip = divmod(skip, count)
            lap, lap_indices, lap_ns = lap + 1 + skipped_laps, indices, span_ns + period_ns
