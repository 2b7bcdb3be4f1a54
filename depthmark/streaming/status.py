"""Defines the engine's status, which it publishes twice a second."""

from dataclasses import dataclass


@dataclass
class SourceStatus:
    """How one camera or file is doing.

    Attributes:
        state: "tracking", "no face" or "no frames".
        fps: The frames processed in a second, since the last status.
        latency_ms: The median time from capture to publication, since the last status.
        faces: The number of faces in the last frame.
        dropped: The frames that were never processed.
        unrecorded: The frames that the recorder lost.
    """

    state: str
    fps: float
    latency_ms: float
    faces: int
    dropped: int
    unrecorded: int


@dataclass
class Status:
    """How the engine is doing.

    Attributes:
        run_id: The same as in the run's results.
        timestamp_ns: The Unix time of sending.
        state: The best of the sources' states, or "stopped" as the engine ends.
        rejected: The messages that were malformed, oversized or unusable.
        disconnects: The captures that left, or were cut off for a far oversized message.
        sources: The status of each source, by its name.
        about: The fields of the run's `RunMetadata`.
        results: The results that the run has published. An engine of 0.3.0 leaves it at 0.
    """

    run_id: str
    timestamp_ns: int
    state: str
    rejected: int
    disconnects: int
    sources: dict[str, SourceStatus]
    about: dict
    results: int = 0
