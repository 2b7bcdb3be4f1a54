"""Receives the results and the status that an engine publishes."""

import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import zmq

from depthmark.defaults import DEFAULT_PUBLISH
from depthmark.errors import DepthmarkError
from depthmark.face import Result
from depthmark.streaming import wire
from depthmark.streaming.sockets import KEEPALIVE, ReconnectingSocket
from depthmark.streaming.status import Status

log = logging.getLogger(__name__)

_CHECK_LINK_S = 0.1
_STATUS_LIFE_S = 2.0


class Subscriber:
    """Receives an engine's results. It may start before the engine, and reconnects by itself.

    Args:
        endpoint: Where the engine publishes.
        latest: Whether to return only the newest result, and not each in order.
        keys: This client's folder from `depthmark keys`, for an engine on another computer.
        max_queued: How many unread results may wait here. Further ones are missed.

    Attributes:
        missed: The results that were published since the first that it got, and never returned.
        rejected: The malformed messages that it dropped.

    Raises:
        DepthmarkError: The endpoint or the keys are unusable.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_PUBLISH,
        latest: bool = False,
        keys: str | Path | None = None,
        max_queued: int = 1000,
    ) -> None:
        self.missed = 0
        self.rejected = 0
        self._last: tuple[str, int] | None = None
        self._status: Status | None = None
        self._status_at_s = 0.0

        def link(topic: bytes, conflate: bool) -> ReconnectingSocket:
            options = {zmq.CONFLATE: conflate, zmq.MAXMSGSIZE: 2 * wire.MAX_PUBLISHED_BYTES}
            options[zmq.RCVHWM] = max_queued
            folder = Path(keys) if keys else None
            return ReconnectingSocket(
                zmq.Context.instance(), zmq.SUB, endpoint, folder, options | KEEPALIVE, topic
            )

        # Two sockets, or conflation would let a status push out a result.
        self._results = link(wire.RESULT_TOPIC, latest)
        self._statuses = link(wire.STATUS_TOPIC, True)

    def recv(self, timeout_s: float | None = None) -> Result | None:
        """Wait for the next result and return it, or return None if `timeout_s` passes first."""
        deadline_s = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while True:
            wait_s = min(max(deadline_s - time.monotonic(), 0), _CHECK_LINK_S)
            data = self._receive(self._results, wait_s)
            if data is not None and (result := self._accept(data)):
                return result
            if time.monotonic() >= deadline_s:
                return None

    @property
    def status(self) -> Status | None:
        """The engine's newest status, or None if the engine is gone or silent."""
        if (data := self._receive(self._statuses, 0)) is not None:
            try:
                self._status, self._status_at_s = wire.decode_status(data), time.monotonic()
            except DepthmarkError as error:
                self._reject(error)
            # It may have waited long to be read, while the engine died.
            if self._statuses.poll_disconnects()[1]:
                self._statuses.reopen()
                if self._status and self._status.state != "stopped":
                    self._status = None
        return self._status if time.monotonic() - self._status_at_s < _STATUS_LIFE_S else None

    def count_unread(self) -> int:
        """Return how many results followed the last one returned, once their engine has stopped.

        No later result can reveal these as a gap, so `missed` does not include them.
        """
        status = self.status
        if not (
            status and self._last and (status.state, status.run_id) == ("stopped", self._last[0])
        ):
            return 0
        return max(status.results - self._last[1] - 1, 0)

    def _receive(self, link: ReconnectingSocket, wait_s: float) -> bytes | None:
        if link.socket.poll(math.ceil(wait_s * 1000)):
            return link.socket.recv()
        if link.poll_disconnects()[1] and not link.socket.poll(0):
            if link is self._results:
                link.warn_if_refused()
            link.reopen()
        return None

    def _accept(self, data: bytes) -> Result | None:
        try:
            result, sequence = wire.decode_result(data)
        except DepthmarkError as error:
            self._reject(error)
            return None
        if self._last and self._last[0] == result.run_id:
            self.missed += max(sequence - self._last[1] - 1, 0)
        self._last = result.run_id, sequence
        return result

    def _reject(self, error: DepthmarkError) -> None:
        self.rejected += 1
        if self.rejected == 1:
            log.warning("%s: dropped %s", self._results.endpoint, error)

    def __iter__(self) -> Iterator[Result]:
        """Return the results one by one, without end."""
        return iter(self.recv, None)

    def close(self) -> None:
        """Disconnect. Leaving a `with` block does this too."""
        self._results.close()
        self._statuses.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
