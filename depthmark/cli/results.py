"""The results that `track` and `subscribe` write."""

import hashlib
import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from depthmark.config import Settings
from depthmark.errors import DepthmarkError
from depthmark.face import Result

log = logging.getLogger(__name__)


def track_file(file: str, settings: Settings) -> Iterator[Result]:
    from depthmark.capture.sources import open_source
    from depthmark.cli.engine_loop import make_tracker

    options = {"depth_scale": settings.depth_scale, "intrinsics": settings.intrinsics}
    with open_source(file, **options) as source:  # type: ignore[arg-type]
        tracker = make_tracker(settings)
        for number, frame in enumerate(source):
            if number == 0 and not source.live and frame.depth is not None:
                # Not random, so that two runs on a file give identical output.
                seed = (
                    f"{tracker.weights_hash} {frame.timestamp_ns}".encode() + frame.depth.tobytes()
                )
                tracker.run_id = hashlib.sha256(seed).hexdigest()[:32]
            try:
                result = tracker.process(frame)
            except DepthmarkError as error:
                raise DepthmarkError(f"{file}: {error}") from error
            yield result


def subscription(
    endpoint: str, latest: bool, keys: Path | None, count: int | None, timeout_s: float | None
) -> Iterator[Result]:
    from depthmark.streaming.subscriber import Subscriber

    with Subscriber(endpoint, latest, keys) as subscriber:
        if (first := subscriber.recv(timeout_s)) is None:
            raise DepthmarkError(f"{endpoint}: no result within {timeout_s:g} s")
        try:
            yield first
            yield from islice(iter(lambda: subscriber.recv(timeout_s), None), count and count - 1)
        finally:
            if subscriber.missed and not latest:
                log.warning("%s: missed %d results", endpoint, subscriber.missed)
