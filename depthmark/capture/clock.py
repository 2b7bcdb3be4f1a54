"""Keeps `time_s` running when the clock in a file wraps around or is set anew."""

import logging

from depthmark.frame import DEFAULT_PERIOD_NS

log = logging.getLogger(__name__)

# Cameras count in 32 bits, signed or not, of nanoseconds, microseconds or milliseconds.
_WRAPS_NS = [2**bits * unit_ns for unit_ns in (1, 10**3, 10**6) for bits in (31, 32)]
_MAX_DISORDER_NS = 5 * 10**8  # A smaller step backwards is a frame out of order.
_MAX_PAUSE_NS = 365 * 86_400 * 10**9  # A larger step forwards is a change to another clock.
_MAX_STEP_AT_JUMP_NS = 60 * 10**9


class FileClock:
    """Moves a source's start time at each jump of its clock. Timestamps stay as recorded.

    Args:
        source: The source's name, for the warning.
        start_ns: The timestamp at which `time_s` is 0.
    """

    def __init__(self, source: str, start_ns: int) -> None:
        self._source = source
        self._start_ns = self._earlier_start_ns = start_ns
        self._last_ns: int | None = None
        self._period_ns = DEFAULT_PERIOD_NS
        self._has_warned = False

    def start_ns(self, timestamp_ns: int) -> int:
        """Return the start time to subtract from the next frame's timestamp."""
        step_ns = 0 if self._last_ns is None else timestamp_ns - self._last_ns
        self._last_ns = timestamp_ns
        undone_ns = step_ns + self._start_ns - self._earlier_start_ns
        if abs(step_ns) > _MAX_DISORDER_NS and abs(undone_ns) <= 2 * self._period_ns:
            self._start_ns = self._earlier_start_ns  # The last jump was one stray timestamp.
        elif not -_MAX_DISORDER_NS <= step_ns <= _MAX_PAUSE_NS:
            self._earlier_start_ns = self._start_ns
            self._start_ns += step_ns - self._true_step_ns(step_ns)
        elif step_ns > 0:
            self._period_ns = step_ns
        return self._start_ns

    def _true_step_ns(self, step_ns: int) -> int:
        """Return the time that passed across a jump: exact after a wrap, or else one period."""
        for wrap_ns in _WRAPS_NS:
            if 0 < step_ns + wrap_ns <= min(_MAX_STEP_AT_JUMP_NS, wrap_ns // 16):
                return step_ns + wrap_ns
        if not self._has_warned:
            log.warning(
                "%s: its clock jumps by %.1f s, which time_s counts as one frame",
                self._source,
                step_ns / 1e9,
            )
        self._has_warned = True
        return self._period_ns
