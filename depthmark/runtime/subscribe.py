"""Writes or sends on the results of a running engine."""

import logging
import time
from itertools import chain, islice

from depthmark.config import Settings
from depthmark.errors import DepthmarkError, error_context
from depthmark.face import Result
from depthmark.names import POINT_NAMES
from depthmark.runtime.writers import check_outputs, open_outputs
from depthmark.streaming.outputs.base import RunMetadata
from depthmark.streaming.status import Status

log = logging.getLogger(__name__)

_STATUS_WITHIN_S = 1.5


def run_subscription(
    settings: Settings, latest: bool, count: int | None, timeout_s: float | None, overwrite: bool
) -> None:
    from depthmark.streaming.subscriber import Subscriber

    check_outputs(settings, [], overwrite)
    with Subscriber(settings.publish, latest, settings.keys) as subscriber:
        if (first := subscriber.recv(timeout_s)) is None:
            raise DepthmarkError(f"{settings.publish}: no result within {timeout_s:g} s")
        deadline_s = time.monotonic() + _STATUS_WITHIN_S * bool(settings.out or settings.send)
        while not (status := subscriber.status) and time.monotonic() < deadline_s:
            time.sleep(0.02)
        others = islice(iter(lambda: subscriber.recv(timeout_s), None), count and count - 1)
        try:
            with open_outputs(settings, _metadata(status, first), True) as write:
                for result in chain([first], others):
                    write(result)
        finally:
            if subscriber.missed and not latest:
                log.warning("%s: missed %d results", settings.publish, subscriber.missed)


def _metadata(status: Status | None, first: Result) -> RunMetadata:
    """Return what the engine says about its run, or the little that its first result shows."""
    if status is None:
        return RunMetadata(None, None, None, first.faces[0].names if first.faces else POINT_NAMES)
    with error_context("the engine's status", KeyError, TypeError, description="it is malformed"):
        about = RunMetadata(*(status.about[name] for name in RunMetadata._fields))
        return about._replace(names=tuple(about.names))
