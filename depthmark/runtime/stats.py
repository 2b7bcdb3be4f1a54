"""Counts what the engine does, for the status topic and the status line."""

import statistics
import time
from dataclasses import dataclass, field

from depthmark.face import Result
from depthmark.streaming.outputs.base import RunMetadata
from depthmark.streaming.status import SourceStatus, Status
from depthmark.streaming.wire import FrameMessage

_NO_FRAMES_AFTER_S = 1.0
_STATES = ("tracking", "no face", "no frames")


@dataclass
class _Counts:
    last_frame: tuple[int, int] | None = None  # These are its index and its timestamp.
    seen_at_s: float = 0.0
    reported_at_s: float = 0.0  # The last frame before the previous status came at this time.
    faces: int = 0
    dropped: int = 0
    unrecorded: int = 0
    fps: float = 0.0
    latency_ms: float = 0.0
    latencies_ms: list[float] = field(default_factory=list)


class EngineStats:
    """Keeps the counts behind the engine's status.

    Attributes:
        rejected: The messages that were dropped as unusable. The engine raises this count.
        sources: The counts of each source, by its name.
    """

    def __init__(self, run_id: str, about: RunMetadata) -> None:
        self.rejected = 0
        self.sources: dict[str, _Counts] = {}
        self._run_id, self._about = run_id, about._asdict()

    def is_repeat(self, frame_message: FrameMessage) -> bool:
        """Return whether the frame was just processed. A restarted capture sends it again."""
        frame = frame_message.frame
        counts = self.sources.get(frame.source)
        return counts is not None and counts.last_frame == (frame.index, frame.timestamp_ns)

    def count(self, frame_message: FrameMessage, result: Result) -> None:
        """Count a processed frame, its latency, and any frames dropped before it."""
        counts = self.sources.get(result.source) or self.sources.setdefault(
            result.source, _Counts()
        )
        if frame_message.live and counts.last_frame:
            counts.dropped += max(result.frame_index - counts.last_frame[0] - 1, 0)
        now_s = time.monotonic()
        if now_s - counts.seen_at_s > _NO_FRAMES_AFTER_S:
            counts.reported_at_s = now_s  # A rate is measured between frames, so start anew.
        else:
            counts.latencies_ms.append((time.time_ns() - frame_message.captured_ns) / 1e6)
        counts.last_frame, counts.seen_at_s = (result.frame_index, result.timestamp_ns), now_s
        counts.faces, counts.unrecorded = len(result.faces), frame_message.unrecorded

    def status(self, disconnects: int, results: int) -> Status:
        """Return the status, given the engine's counts of disconnects and published results."""
        sources = {name: _summarise(counts) for name, counts in self.sources.items()}
        state = min((s.state for s in sources.values()), key=_STATES.index, default="no frames")
        return Status(
            self._run_id,
            time.time_ns(),
            state,
            self.rejected,
            disconnects,
            sources,
            self._about,
            results,
        )


def _summarise(counts: _Counts) -> SourceStatus:
    if counts.latencies_ms:
        counts.fps = len(counts.latencies_ms) / max(counts.seen_at_s - counts.reported_at_s, 1e-6)
        counts.latency_ms = statistics.median(counts.latencies_ms)
        counts.reported_at_s, counts.latencies_ms = counts.seen_at_s, []
    if time.monotonic() - counts.seen_at_s > _NO_FRAMES_AFTER_S:
        return SourceStatus("no frames", 0.0, 0.0, 0, counts.dropped, counts.unrecorded)
    state = "tracking" if counts.faces else "no face"
    return SourceStatus(
        state, counts.fps, counts.latency_ms, counts.faces, counts.dropped, counts.unrecorded
    )


def status_line(status: Status) -> str:
    """Return a status as one line for the terminal."""
    parts = []
    for name, source in status.sources.items():
        text = f"{source.fps:.1f} fps, latency {source.latency_ms:.1f} ms, faces {source.faces}"
        text = "no frames" if source.state == "no frames" else text
        text += f", dropped {source.dropped}"
        text += f", unrecorded {source.unrecorded}" if source.unrecorded else ""
        parts.append(f"{name if name.isprintable() else ascii(name)}: {text}")
    parts += [f"rejected {status.rejected}"] if status.rejected else []
    return " | ".join(parts) or "no frames"
