"""Runs one job for each of many inputs: on every core or on a Dask cluster, and resumably."""

import hashlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import active_children, get_context
from pathlib import Path

import numpy as np
import orjson
from tqdm import tqdm

from depthmark._version import __version__
from depthmark.errors import DepthmarkError, error_context, requires_extra
from depthmark.utils.console import echo
from depthmark.utils.files import check_free
from depthmark.utils.processes import await_parent
from depthmark.utils.text import one_line

RECORDS = ".depthmark"
_CLUSTER_TIMEOUT_S = 10

# From an input, its name in the tree and what its job is given: each output's suffix, and its
# content in pieces.
Work = Callable[..., Iterable[tuple[str, Iterable[bytes]]]]


@dataclass(frozen=True)
class Job:
    path: Path
    name: str  # below the folder that all the inputs share
    extra_inputs: tuple[np.ndarray, ...] = field(default=(), compare=False)  # such as its labels


@dataclass(frozen=True)
class Parallelism:
    """Where jobs run: in processes on this computer, or on a Dask cluster."""

    workers: int | None = None  # one for each core if None
    cluster: str | None = None  # the scheduler's address


def plan(
    arguments: list[Path], expand: Callable[[Path], Iterable[Path]] = lambda folder: [folder]
) -> list[Job]:
    """`expand` lists the inputs in a folder. A name keeps its suffix, so that none collide."""
    arguments = [Path(os.path.abspath(path.expanduser())) for path in arguments]  # noqa: PTH100
    found = [each for path in arguments for each in (expand(path) if path.is_dir() else [path])]
    if not found:
        raise DepthmarkError(f"there is nothing to work on in {', '.join(map(str, arguments))}")
    with error_context("the inputs", ValueError, description="they must be on one drive"):
        root = os.path.commonpath([*arguments, *(path.parent for path in found)])
    return [Job(path, path.relative_to(root).as_posix()) for path in found]


@dataclass(frozen=True)
class JobSpec:
    """`recipe` is all besides the input that decides an output: the weights and the settings."""

    work: Work
    suffixes: tuple[str, ...]
    recipe: str
    out: Path
    overwrite: bool

    def output(self, job: Job, suffix: str) -> Path:
        return self.out / (job.name + suffix)

    def run(self, job: Job) -> bool:
        """False if it had been done already."""
        record = self.out / RECORDS / (job.name + self.suffixes[0])
        outputs = [self.output(job, suffix) for suffix in self.suffixes]
        with error_context(job.path):
            extra_inputs = "".join(array.tobytes().hex() for array in job.extra_inputs)
            key = _digest([job.path], f"{__version__} {self.recipe}{extra_inputs}")
        earlier = _read_record(record)
        if earlier == {"key": key, "outputs": _digest_if_there(outputs)}:
            return False
        if earlier != {"key": key, "outputs": "unfinished"}:
            for path in outputs:
                check_free(path, self.overwrite)
        unfinished = []
        try:
            for suffix, pieces in self.work(job.path, job.name, *job.extra_inputs):
                unfinished.append(record.with_name(f"{record.name}{suffix}.part"))
                _write(unfinished[-1], pieces)
            _write(record, [orjson.dumps({"key": key, "outputs": "unfinished"})])
            outputs[0].parent.mkdir(parents=True, exist_ok=True)
            for part, path in zip(unfinished, outputs, strict=True):
                part.replace(path)
            _write(record, [orjson.dumps({"key": key, "outputs": _digest_if_there(outputs)})])
        finally:
            for part in unfinished:
                part.unlink(missing_ok=True)
        return True


def _write(path: Path, pieces: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(pieces)


def _read_record(path: Path) -> object:
    with suppress(OSError, ValueError):
        return orjson.loads(path.read_bytes())
    return None


def _digest(paths: list[Path], salt: str = "") -> str:
    """Of the content, since copying a tree changes its times."""
    digest = hashlib.sha256(salt.encode(errors="replace"))
    for path in paths:
        for each in sorted(p for p in path.rglob("*") if p.is_file()) if path.is_dir() else [path]:
            digest.update(os.fsencode(each.name))
            with each.open("rb") as file:
                while piece := file.read(2**20):
                    digest.update(piece)
    return digest.hexdigest()


def _digest_if_there(outputs: list[Path]) -> str:
    return _digest(outputs) if all(path.is_file() for path in outputs) else "missing"


def run_batch(batch: JobSpec, jobs: list[Job], parallelism: Parallelism) -> list[Job]:
    """Those that have their outputs. Each of the others is reported."""
    jobs, finished, skipped = list(dict.fromkeys(jobs)), [], 0
    progress = tqdm(total=len(jobs), unit="file", disable=None)
    for job, outcome in _outcomes(batch, jobs, parallelism):
        progress.update()
        if isinstance(outcome, str):
            progress.write(f"depthmark: error: {one_line(outcome)}", sys.stderr)
        else:
            finished.append(job)
            skipped += not outcome
    progress.close()
    echo(
        f"{len(finished) - skipped} done, {skipped} done before, {len(jobs) - len(finished)} failed"
    )
    return finished


def _attempt(batch: JobSpec, job: Job) -> bool | str:
    """What `Batch.run` gives, or else why it failed."""
    try:
        return batch.run(job)
    except DepthmarkError as error:
        return str(error)
    except OSError as error:
        return f"{error.filename or job.path}: {error.strerror}"


def _outcomes(
    batch: JobSpec, jobs: list[Job], parallelism: Parallelism
) -> Iterator[tuple[Job, bool | str]]:
    workers, cluster = parallelism.workers, parallelism.cluster
    if not cluster and 1 in (len(jobs), workers):
        yield from ((job, _attempt(batch, job)) for job in jobs)
        return
    with (
        _cluster(cluster)
        if cluster
        else _processes(min(len(jobs), workers or os.cpu_count() or 1)) as pool
    ):
        futures = {pool.submit(_attempt, batch, job): job for job in jobs}
        for future in as_completed(futures):
            job, crash = futures[future], future.exception()
            yield (
                job,
                f"{job.path}: its worker failed ({crash!r:.200})" if crash else future.result(),
            )


def _start_worker() -> None:
    def end_with_parent() -> None:
        await_parent()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    with ProcessPoolExecutor(count, get_context("spawn"), _start_worker) as pool:
        try:
            yield pool
        except BaseException:
            for process in active_children():  # what they leave unfinished, a resume does again
                process.kill()
            raise


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    with requires_extra("cluster", "--cluster"):
        from distributed import Client
    with error_context(address, ValueError, description="not a Dask scheduler's address"):
        client = Client(address, timeout=_CLUSTER_TIMEOUT_S)
    with client:
        yield client.get_executor(pure=False)
