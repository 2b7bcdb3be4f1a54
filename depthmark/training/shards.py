"""Training sets, made once by several processes and kept on disk."""

from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from threadpoolctl import threadpool_limits
from tqdm import tqdm

_SHARD_SAMPLES = 250

Render = Callable[[Any, Generator], np.ndarray]

_materials: list[Any] = []  # This holds what a worker's `load` gave.


def use_one_thread() -> None:
    """Keep a worker process's libraries from starting threads, since each core has a worker."""
    threadpool_limits(1)
    cv2.setNumThreads(0)


def _start_worker(load: Callable[[], Any]) -> None:
    use_one_thread()
    _materials.append(load())


def save_array(path: Path, array: np.ndarray) -> None:
    """Write an array whole, or not at all."""
    unfinished = path.with_suffix(".part")
    with unfinished.open("wb") as file:
        np.save(file, array)
    unfinished.replace(path)


def _render_shard(render: Render, seed: list[int], samples: int, path: Path) -> None:
    rng = np.random.default_rng([*seed, int(path.stem)])
    save_array(path, np.stack([render(_materials[-1], rng) for _ in range(samples)]))


def render_set(
    render: Render,
    load: Callable[[], Any],
    folder: Path,
    samples: int,
    seed: list[int],
    workers: int,
) -> list[np.ndarray]:
    """Render the shards that `folder` lacks, from what `load` gives. All are mapped from disk."""
    folder.mkdir(parents=True, exist_ok=True)
    size = min(samples, _SHARD_SAMPLES)
    paths = [folder / f"{shard:05}.npy" for shard in range(-(-samples // size))]
    if missing := [p for p in paths if not p.exists() or len(np.load(p, mmap_mode="r")) != size]:
        # Starting a process takes longer than a single small shard.
        pool: Executor = (
            ProcessPoolExecutor(workers, get_context("spawn"), _start_worker, (load,))
            if len(missing) > 1
            else ThreadPoolExecutor(1, initializer=lambda: _materials.append(load()))
        )
        with pool:
            jobs = pool.map(partial(_render_shard, render, seed, size), missing)
            list(tqdm(jobs, f"rendering {folder.name}", len(missing), unit="shard"))
        _materials.clear()
    return [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
