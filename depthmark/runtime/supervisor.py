"""Starts the processes of the live system, restarts them, and leaves none behind."""

import ctypes
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from multiprocessing.sharedctypes import RawValue
from typing import Any, ClassVar

from depthmark.errors import DepthmarkError
from depthmark.utils.console import BAD_INPUT, reporting_errors, start_logging
from depthmark.utils.processes import await_parent

log = logging.getLogger(__name__)

_TICK_S = 0.05
_STARTING_S = 3600.0  # The first start compiles, and building for TensorRT can be slow.
_STOPPING_S = 2.0
_EXITING_S = 30.0  # On a busy computer, Python may take seconds to unload its libraries.
_MAX_CRASHES = 5  # One more crash in a row, with no frame in between, ends the command.
_STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class WorkerState(ctypes.Structure):
    """Memory that a worker shares with the supervisor. Subclasses add what outlives a restart."""

    _fields_: ClassVar[Any] = (
        ("beats", ctypes.c_uint64),
        ("timeout_s", ctypes.c_double),
        ("frames", ctypes.c_uint64),
        ("restarts", ctypes.c_uint64),
        ("stop", ctypes.c_bool),
        ("finished", ctypes.c_bool),
    )

    def heartbeat(self, timeout_s: float = 0.0) -> bool:
        """Tell the supervisor that this worker is alive, and return whether it should go on.

        Args:
            timeout_s: How long the next heartbeat may take, if that is longer than usual.
        """
        self.timeout_s = timeout_s
        self.beats += 1
        return not self.stop


class Worker:
    """A function that runs in a process of its own, and is restarted if it crashes or hangs.

    Args:
        name: What messages call the process.
        state: The type of the memory that it shares. The attribute of this name holds the memory.
        target: The function. It is called with the shared memory and then the `arguments`.
        restarts: Whether it is restarted. If not, a crash or a hang ends the command.
    """

    def __init__(
        self,
        name: str,
        state: type[WorkerState],
        target: Callable[..., None],
        *arguments: Any,
        restarts: bool = True,
    ):
        self.name, self._restarts = name, restarts
        self.state: Any = RawValue(state)
        self._target, self._arguments = target, arguments
        self._process: BaseProcess | None = None
        self._crashes = self._hangs = self._frames_at_start = self._beats = 0
        self._silent_s = 0.0

    def start(self) -> None:
        """Start a new process."""
        self.state.timeout_s = _STARTING_S
        self._frames_at_start, self._silent_s = self.state.frames, 0.0
        self._process = multiprocessing.get_context("spawn").Process(
            target=_work, args=(self._target, self.state, *self._arguments), name=self.name
        )
        # The child inherits an ignored signal, so Ctrl-C cannot interrupt its imports.
        with _handling([signal.SIGINT], signal.SIG_IGN):
            self._process.start()

    def check(self, hang_timeout_s: float) -> None:
        """Restart the process if it has crashed or hung. Call this once in each tick.

        Silence is counted in ticks and not in seconds, so that a laptop's sleep is not a hang.

        Raises:
            DepthmarkError: The process may not be restarted, or has crashed too often.
            SystemExit: The process met bad input, and has said so itself.
        """
        assert self._process is not None
        if self.state.finished:
            return
        self._count_silence()
        if self.state.frames != self._frames_at_start:
            self._crashes = 0
        exit_code = self._process.exitcode
        if exit_code == BAD_INPUT:
            raise SystemExit(BAD_INPUT)
        if exit_code is None:
            # A worker that never gets a frame done may just be slow, so it is given longer.
            if self._silent_s <= max(self.state.timeout_s, hang_timeout_s * 2**self._hangs):
                return
            self._hangs = self._hangs + 1 if self.state.frames == self._frames_at_start else 0
            cause = f"hung for {self._silent_s:.1f} s"
        elif self.state.finished:
            return
        else:
            self._crashes += 1
            cause = f"ended with code {exit_code}"
        if not self._restarts:
            raise DepthmarkError(f"the {self.name} process {cause}")
        if self._crashes > _MAX_CRASHES:
            raise DepthmarkError(f"the {self.name} process {cause}, {self._crashes} times in a row")
        log.warning("the %s process %s; restarting it", self.name, cause)
        self.end(0)
        self.state.restarts += 1
        self.start()

    def has_failed(self) -> bool:
        """Return whether the process ended by reporting bad input."""
        return self._process is not None and self._process.exitcode == BAD_INPUT

    def wait_while_working(self, signals: list[int]) -> None:
        """Wait for a stopped worker for as long as it shows life, or until `signals` grows."""
        if (
            self._process is None
            or self._process.pid is None
            or self.state.timeout_s == _STARTING_S
        ):
            return
        self._process.join(_STOPPING_S)
        if self._process.is_alive():
            log.warning("waiting for the %s process to finish; Ctrl-C gives up", self.name)
        earlier_signals = len(signals)
        while self._process.is_alive() and len(signals) == earlier_signals:
            self._process.join(_TICK_S)
            if self._count_silence() > self.state.timeout_s:
                break

    def _count_silence(self) -> float:
        """Count one tick, and return how long the worker has shown no life."""
        self._silent_s = self._silent_s + _TICK_S if self.state.beats == self._beats else 0.0
        self._beats = self.state.beats
        return self._silent_s

    def end(self, grace_s: float) -> None:
        """Give the process `grace_s` and its own timeout to end by itself, and then kill it."""
        if self._process is not None and self._process.pid is not None:
            if grace_s and self.state.timeout_s != _STARTING_S:
                self._process.join(grace_s)
                self._process.join(self.state.timeout_s)  # It may be writing to a slow disk.
            self._process.kill()
            self._process.join()


def supervise(captures: list[Worker], others: list[Worker], hang_timeout_s: float) -> int:
    """Run the workers until every capture has finished, or until Ctrl-C or SIGTERM.

    The others are stopped after the captures, and the first of them, the engine, before the rest.

    Returns:
        The Unix time in nanoseconds at which the captures were told to stop.

    Raises:
        DepthmarkError: A worker failed too often, or failed and cannot be restarted.
        SystemExit: A worker met bad input, and has said so itself.
    """
    signals: list[int] = []
    with _handling(_STOP_SIGNALS, lambda number, _: signals.append(number)):
        try:
            for worker in others + captures:
                worker.start()
            while not (captures and all(worker.state.finished for worker in captures)):
                time.sleep(_TICK_S)
                if signals:
                    break
                for worker in others + captures:
                    worker.check(hang_timeout_s)
        finally:
            stopped_ns = time.time_ns()
            for workers in (captures, others[:1]):
                for worker in workers:
                    worker.state.stop = True
                for worker in workers:
                    worker.end(_STOPPING_S)
            for worker in others[1:]:
                worker.state.stop = True
            for worker in others[1:]:  # They may have many results left to write.
                worker.wait_while_working(signals)
                worker.end(0)
    # A disk may turn out to be full only as a file is closed.
    if any(worker.has_failed() for worker in others + captures):
        raise SystemExit(BAD_INPUT)
    return stopped_ns


@contextmanager
def _handling(numbers: list[Any], handler: Any) -> Iterator[None]:
    # Under nohup, a hang-up must stay ignored.
    wanted = [n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


def _work(target: Callable[..., None], state: WorkerState, *arguments: Any) -> None:
    # These signals reach every process, but the supervisor decides the order of stopping.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    threading.Thread(target=_end_with_parent, args=(state,), daemon=True).start()
    start_logging()
    with reporting_errors():
        try:
            target(state, *arguments)
        except DepthmarkError:
            state.heartbeat(_EXITING_S)  # A restart would only meet the same bad input again.
            raise


def _end_with_parent(state: WorkerState) -> None:
    await_parent()
    state.stop = True
    time.sleep(0 if state.timeout_s == _STARTING_S else _STOPPING_S)
    os._exit(1)
