"""The parts of `depthmark bench` that time the live system's real processes and sockets."""

import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil

from depthmark.capture.base import Source
from depthmark.capture.sources import open_source
from depthmark.config import Settings
from depthmark.errors import DepthmarkError
from depthmark.face import Result
from depthmark.frame import DEFAULT_PERIOD_NS, Frame
from depthmark.runtime.live import run_live
from depthmark.streaming.subscriber import Subscriber
from depthmark.utils.console import reporting_errors

_FIRST_RESULT_S, _NEXT_RESULT_S = 120.0, 10.0
_STREAM_RATES_HZ, _STREAM_S = (30, 90), 20
_RECORDING_HZ, _RECORDING_S = 30, 30
_AUDIENCE_HZ, _AUDIENCE_S = 30, 8
_SOAK_SAMPLES = 10


class _BenchCamera(Source):
    """Plays the clip at 848x480 and `rate_hz`. Without a rate, it plays it as it is, unpaced."""

    def __init__(self, clip: str, rate_hz: float | None, _state: object) -> None:
        from depthmark.benchmarks.speed.tracker import bench_frames

        super().__init__("bench", live=rate_hz is not None)
        self._clip = bench_frames(clip) if rate_hz else list(open_source(clip))
        self._rate_hz = rate_hz

    def _frames(self) -> Generator[Frame]:
        start_s = time.monotonic()
        for index, frame in zip(count(), cycle(self._clip)):
            timestamp_ns = index * DEFAULT_PERIOD_NS
            if self._rate_hz:
                time.sleep(max(start_s + index / self._rate_hz - time.monotonic(), 0))
                timestamp_ns = time.time_ns()
            yield replace(
                frame, source=self.name, index=index, timestamp_ns=timestamp_ns, start_ns=0
            )


def _free_endpoint() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def _serve(settings: Settings, clip: str, rate_hz: float | None) -> None:
    os.dup2(2, 1)  # Standard output is for the figures, so the status line goes with the errors.
    with reporting_errors():
        run_live(settings, [partial(_BenchCamera, clip, rate_hz)])


def _results(subscriber: Subscriber) -> Iterator[Result]:
    timeout_s = _FIRST_RESULT_S
    while result := subscriber.recv(timeout_s):
        timeout_s = _NEXT_RESULT_S
        yield result
    raise DepthmarkError(f"the engine gave no result for {timeout_s:g} s")


def _memory_mb(live_pid: int | None) -> dict[str, float]:
    """Return the resident memory of the engine and of capture."""
    workers = psutil.Process(live_pid).children()
    is_engine = [any(c.status == "LISTEN" for c in w.net_connections()) for w in workers]
    return {
        "engine" if listens else "capture": worker.memory_info().rss / 1e6
        for worker, listens in zip(workers, is_engine, strict=True)
    }


@contextmanager
def _running(
    clip: str, rate_hz: float | None, settings: Settings, **changes: Any
) -> Iterator[tuple[Iterator[Result], Callable[[], dict[str, float]]]]:
    """Run the live system, and yield its results and a function for its processes' memory in MB."""
    changes = {"publish": _free_endpoint(), "wait_for_subscriber": True} | changes
    chosen = settings.model_copy(update=changes)
    live = multiprocessing.get_context("spawn").Process(target=_serve, args=(chosen, clip, rate_hz))

    with Subscriber(chosen.publish) as subscriber:
        live.start()
        try:
            yield _results(subscriber), partial(_memory_mb, live.pid)
        finally:
            live.terminate()
            live.join()


def _latency(results: Iterator[Result], frames: int) -> dict[str, Any]:
    latencies_ms, with_face = [], 0
    for result in results:
        latencies_ms.append((time.time_ns() - result.timestamp_ns) / 1e6)
        with_face += bool(result.faces)
        if result.frame_index >= frames - 1:
            break
    return {
        "frames": result.frame_index + 1,
        "with_face": with_face,
        "dropped": result.frame_index + 1 - len(latencies_ms),
    } | _spread(latencies_ms)


def _spread(latencies_ms: list[float]) -> dict[str, Any]:
    return {
        "median_latency_ms": np.median(latencies_ms),
        "p99_latency_ms": np.percentile(latencies_ms, 99),
    }


def _start(settings: Settings, **variables: str) -> dict[str, float]:
    """Return the time from starting the command to its first result, and the memory by then."""
    endpoint = _free_endpoint()
    command = [sys.executable, "-m", "depthmark", "live", "--camera", "demo", "--publish", endpoint]
    for name, value in settings.model_dump(exclude_defaults=True).items():
        command += [f"--{name}", str(value)]
    with Subscriber(endpoint) as subscriber:
        start_s = time.monotonic()
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, env=os.environ | variables
        ) as live:
            try:
                next(_results(subscriber))
                elapsed_s = time.monotonic() - start_s
                return {"start_s": elapsed_s, "engine_mb": _memory_mb(live.pid)["engine"]}
            finally:
                live.terminate()


def measure_first_start(settings: Settings) -> dict[str, float]:
    """Return the time to the first result with an empty cache, and the engine's memory by then."""
    with TemporaryDirectory() as empty:
        return _start(settings, DEPTHMARK_CACHE=empty)


def measure_stream(clip: str, settings: Settings) -> dict[str, Any]:
    """Return the latency and memory of a stream at each rate, and the time to start one."""
    figures: dict[str, Any] = {}
    for rate_hz in _STREAM_RATES_HZ:
        with _running(clip, rate_hz, settings) as (results, memory_mb):
            latency = _latency(results, rate_hz * _STREAM_S)
            figures[f"at_{rate_hz}_hz"] = latency | {"engine_mb": memory_mb()["engine"]}
    return figures | {"start_s": statistics.median(_start(settings)["start_s"] for _ in range(3))}


def measure_subscribers(clip: str, settings: Settings, audience: int) -> dict[str, Any]:
    """Return the latency until all of `audience` subscribers have a result.

    They share one process, so they decode it one after another.
    """
    with ExitStack() as stack:
        endpoint = _free_endpoint()
        first, _ = stack.enter_context(_running(clip, _AUDIENCE_HZ, settings, publish=endpoint))
        others = [stack.enter_context(Subscriber(endpoint)) for _ in range(audience - 1)]
        streams, latencies_ms = [first, *map(_results, others)], []
        joined = max(next(stream).frame_index for stream in streams) + _AUDIENCE_HZ
        for stream in streams:
            next(result for result in stream if result.frame_index > joined)
        for results in islice(zip(*streams, strict=True), _AUDIENCE_HZ * _AUDIENCE_S):
            latencies_ms.append((time.time_ns() - results[0].timestamp_ns) / 1e6)
        return _spread(latencies_ms) | {"missed": sum(other.missed for other in others)}


def measure_recording(clip: str, settings: Settings) -> dict[str, Any]:
    """Return the latency while a 30 Hz stream is recorded, and how many frames were lost."""
    with TemporaryDirectory() as folder:
        with _running(clip, _RECORDING_HZ, settings, record=Path(folder)) as (results, _):
            figures = _latency(results, _RECORDING_HZ * _RECORDING_S)
        recorded = {frame.index for frame in open_source(folder)}
    return figures | {"unrecorded": len(set(range(figures["frames"])) - recorded)}


def measure_memory(clip: str, frames: int, settings: Settings) -> dict[str, Any]:
    """Return each process's memory at ten moments of a run of `frames` frames."""
    samples: dict[str, dict[str, float]] = {}
    with _running(clip, None, settings) as (results, memory_mb):
        for sample in range(1, _SOAK_SAMPLES + 1):
            due = frames * sample // _SOAK_SAMPLES
            next(result for result in results if result.frame_index >= due)
            for process, size_mb in memory_mb().items():
                samples.setdefault(f"{process}_mb_after_frames", {})[str(due)] = size_mb
    return samples
