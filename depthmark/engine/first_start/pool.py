"""Hands kernels out to worker processes, and shows their progress.

The workers are plain subprocesses, because `multiprocessing` would run a user's script again.
"""

import os
import subprocess
import sys
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
from tqdm import tqdm

_MAX_WORKERS = 8  # With more, the largest kernel alone sets the time.
_WORKER_BYTES = 500 << 20
_BAR = "compiling |{bar}| {n}/{total}"  # The slowest come first, so an estimate would mislead.


class _ProgressBar(tqdm):
    """Leaves no thread behind, and leaves the start method of `multiprocessing` open to choose."""

    monitor_interval = 0
    _lock = threading.RLock()


def compile_in_workers(modules: list[list[str]]) -> bool:
    """Compile each module's lines of the kernel list, and return whether every line was answered.

    A worker gets a whole module at a time, since its kernels call the same functions.
    """
    waiting, total = deque(modules), sum(map(len, modules))

    def feed(worker: subprocess.Popen[bytes]) -> int:
        assert worker.stdin and worker.stdout
        answered = 0
        with suppress(IndexError, OSError):  # Nothing is left, or the worker has ended.
            while True:
                for line in waiting.popleft():
                    worker.stdin.write(f"{line}\n".encode())
                    if not worker.stdout.readline():
                        return answered
                    answered += 1
                    progress.update()
        return answered

    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    fit_in_memory = max(psutil.virtual_memory().available // _WORKER_BYTES, 1)
    count = min(os.process_cpu_count() or 1, fit_in_memory, len(modules), _MAX_WORKERS)
    with ExitStack() as stack:
        progress = stack.enter_context(
            _ProgressBar(total=total, bar_format=_BAR, leave=False, disable=not is_terminal)
        )
        workers = [stack.enter_context(_start_worker()) for _ in range(count)]
        threads = stack.enter_context(ThreadPoolExecutor(_MAX_WORKERS))
        for worker in workers:
            stack.callback(worker.kill)  # After Ctrl-C, this frees the threads.
        return sum(threads.map(feed, workers)) == total


def _start_worker() -> subprocess.Popen[bytes]:
    """Start a worker that imports from the same places as this process."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "depthmark.engine.first_start.worker"],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # A real fault shows again when the engine compiles the kernel.
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
