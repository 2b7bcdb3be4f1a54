"""Writes or sends on the results of a running engine."""

import time
from itertools import chain, islice

from depthmark.config import Settings
from depthmark.errors import DepthmarkError, error_context
from depthmark.face import Result
from depthmark.names import POINT_NAMES
from depthmark.runtime.writers import check_outputs, open_outputs
from depthmark.streaming.outputs.base import RunMetadata
from depthmark.streaming.status import Status

_STATUS_WITHIN_S = 1.5
_QUEUED_RESULTS = 20_000  # This is about ten minutes of one camera.


def run_subscription(
    settings: Settings, latest: bool, count: int | None, timeout_s: float | None, overwrite: bool
) -> None:
    """Hand an engine's results to the settings' outputs, or print them.

    Args:
        settings: Their `publish` is the engine's endpoint.
        latest: Whether to skip to the newest result each time, which then counts as no loss.
        count: Stop after this many results.
        timeout_s: Stop after this long without a result.
        overwrite: Whether existing files may be replaced.

    Raises:
        DepthmarkError: No result came, some were missed, or an output failed.
    """
    from depthmark.streaming.subscriber import Subscriber

    check_outputs(settings, [], overwrite)
    with Subscriber(settings.publish, latest, settings.keys, _QUEUED_RESULTS) as subscriber:
        if (first := subscriber.recv(timeout_s)) is None:
            raise DepthmarkError(f"{settings.publish}: no result within {timeout_s:g} s")
        deadline_s = time.monotonic() + _STATUS_WITHIN_S * bool(settings.out or settings.send)
        while not (status := subscriber.status) and time.monotonic() < deadline_s:
            time.sleep(0.02)
        others = islice(iter(lambda: subscriber.recv(timeout_s), None), count and count - 1)
        written = unread = 0
        try:
            with open_outputs(settings, _metadata(status, first), True) as write:
                for result in chain([first], others):
                    write(result)
                    written += 1
            unread = 0 if written == count else subscriber.count_unread()
        except KeyboardInterrupt:
            if latest or not subscriber.missed:
                raise
        if not latest and (missing := subscriber.missed + unread):
            raise DepthmarkError(
                f"{settings.publish}: {missing} of {written + missing} results are missing, "
                "because the output was too slow or the connection broke"
            )


def _metadata(status: Status | None, first: Result) -> RunMetadata:
    """Return what the engine says about its run, or the little that its first result shows."""
    if status is None:
        return RunMetadata(None, None, None, first.faces[0].names if first.faces else POINT_NAMES)
    with error_context("the engine's status", KeyError, TypeError, description="it is malformed"):
        about = RunMetadata(*(status.about[name] for name in RunMetadata._fields))
        return about._replace(names=tuple(about.names))
