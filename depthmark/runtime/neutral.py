"""Saves a person's resting face from a camera or a file: `depthmark neutral`."""

import logging
from collections.abc import Iterator
from pathlib import Path

from depthmark.capture.base import Source
from depthmark.capture.sources import open_source
from depthmark.config import Settings
from depthmark.errors import error_context
from depthmark.frame import Frame
from depthmark.runtime.track import make_tracker
from depthmark.utils.files import check_free

log = logging.getLogger(__name__)


def save_neutral(
    source: str, out: Path, settings: Settings, span_s: tuple[float, float], overwrite: bool
) -> None:
    """Write the resting face that a source shows.

    Args:
        source: A camera's name or a file, as `open_source` takes it.
        out: The file to write.
        settings: The tracker's and the source's settings.
        span_s: When the rest starts, counted from the source's first frame, and how long it lasts.
        overwrite: Whether `out` may be replaced.

    Raises:
        DepthmarkError: `out` exists, or the source does not show one whole face at rest.
    """
    check_free(out, overwrite)
    tracker = make_tracker(settings.model_copy(update={"neutral": None}))
    with open_source(source, profile=settings.profile, **settings.source_overrides()) as frames:
        if frames.live:
            tracker.warm_up()
            log.warning("look straight ahead, and keep the face at rest for %g s", sum(span_s))
        with error_context(source):
            tracker.save_neutral(_within(frames, *span_s), out, overwrite=overwrite)
    print(f"Measure from it with --neutral {out}")


def _within(source: Source, start_s: float, duration_s: float) -> Iterator[Frame]:
    first_ns = None
    for frame in source:
        first_ns = frame.timestamp_ns or 0 if first_ns is None else first_ns
        time_s = ((frame.timestamp_ns or 0) - first_ns) / 1e9
        if time_s > start_s + duration_s:
            return
        if time_s >= start_s:
            yield frame
