"""The engine's health, published twice a second."""

from dataclasses import dataclass


@dataclass
class SourceStatus:
    state: str  # "tracking", "no face" or "no frames"
    fps: float
    latency_ms: float  # the median from capture to publication
    faces: int
    dropped: int  # frames that were never processed
    unrecorded: int  # frames that the recorder lost


@dataclass
class Status:
    run_id: str
    timestamp_ns: int
    state: str  # the best of the sources' states, or "stopped" as the engine ends
    rejected: int  # malformed, oversized or unusable messages
    disconnects: int  # captures that left, or were cut off for a far oversized message
    sources: dict[str, SourceStatus]
    about: dict  # the fields of a `RunMetadata`
