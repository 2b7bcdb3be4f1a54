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
from depthmark.utils.files import check_free, check_rewritable, create_file, move_into_place
from depthmark.utils.folders import walk_files
from depthmark.utils.processes import await_parent
from depthmark.utils.text import one_line

RECORDS = ".depthmark"
_PARTIAL = ".partial"
_CLUSTER_TIMEOUT_S = 10

# A job's work takes the input's path, its name in the tree and any extra inputs. It yields each
# output's suffix and its content in pieces. If it then raises, those outputs are kept as partial.
type Work = Callable[..., Iterable[tuple[str, Iterable[bytes]]]]


@dataclass(frozen=True)
class Job:
    """One input of a batch.

    Attributes:
        path: The file or folder.
        name: Its path below the folder that all the inputs share.
        extra_inputs: Arrays that the work needs too, such as the input's labels.
    """

    path: Path
    name: str
    extra_inputs: tuple[np.ndarray, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Parallelism:
    """Where jobs run: in processes on this computer, or on a Dask cluster."""

    workers: int | None = None  # None means one for each core.
    cluster: str | None = None  # This is the scheduler's address.


def _itself(path: Path) -> list[Path]:
    return [path]


def plan(arguments: list[Path], expand: Callable[[Path], Iterable[Path]] = _itself) -> list[Job]:
    """Return a job for each input. A job's name keeps the file's suffix, so that none collide.

    Args:
        arguments: The files and folders that the user named.
        expand: Lists the inputs in a folder.

    Raises:
        DepthmarkError: A folder holds no input, or the inputs are on different drives.
    """
    arguments = [Path(os.path.abspath(path.expanduser())) for path in arguments]  # noqa: PTH100
    listed = [list(expand(path)) if path.is_dir() else [path] for path in arguments]
    if not any(listed):
        raise DepthmarkError(f"there is nothing to work on in {', '.join(map(str, arguments))}")
    # A named folder without inputs is a job too, so that it is counted as failed.
    found = [
        each for path, inputs in zip(arguments, listed, strict=True) for each in inputs or [path]
    ]
    with error_context("the inputs", ValueError, description="they must be on one drive"):
        root = os.path.commonpath([*arguments, *(path.parent for path in found)])
    return [Job(path, path.relative_to(root).as_posix()) for path in found]


@dataclass(frozen=True)
class JobSpec:
    """What a batch does with each input, and where it puts the outputs.

    Attributes:
        work: Makes the outputs of one input.
        suffixes: What each output adds to the input's name, in the order that `work` yields them.
        recipe: All besides the input that decides an output, such as the weights and the settings.
        out: The folder of the outputs.
        overwrite: Whether to replace an output that an identical job did not write.
        parts_of: Lists the files and folders that make up an input.
    """

    work: Work
    suffixes: tuple[str, ...]
    recipe: str
    out: Path
    overwrite: bool
    parts_of: Callable[[Path], list[Path]] = _itself

    def output(self, job: Job, suffix: str) -> Path:
        """Return the path of one of a job's outputs."""
        return self.out / (job.name + suffix)

    def run(self, job: Job) -> bool:
        """Write a job's outputs, and return False if an earlier run had written them already.

        Raises:
            DepthmarkError: The input is bad, or another file is in an output's place.
            OSError: An output cannot be written.
        """
        record = self.out / RECORDS / (job.name + self.suffixes[0])
        outputs = [self.output(job, suffix) for suffix in self.suffixes]
        with error_context(job.path):
            extra_inputs = "".join(array.tobytes().hex() for array in job.extra_inputs)
            key = _digest(self.parts_of(job.path), f"{__version__} {self.recipe}{extra_inputs}")
        earlier = _read_record(record)
        if earlier == {"key": key, "outputs": _digest_if_there(outputs)}:
            return False
        if earlier != {"key": key, "outputs": "unfinished"}:
            for path in outputs:
                check_free(path, self.overwrite)
        unfinished = []
        try:
            try:
                for suffix, pieces in self.work(job.path, job.name, *job.extra_inputs):
                    unfinished.append(record.with_name(f"{record.name}{suffix}.part"))
                    _write(unfinished[-1], pieces)
            except DepthmarkError as error:
                if len(unfinished) < len(outputs):
                    raise
                raise DepthmarkError(f"{error}; {self._keep_partial(job, unfinished)}") from error
            _write(record, [orjson.dumps({"key": key, "outputs": "unfinished"})])
            _move(unfinished, outputs)
            _write(record, [orjson.dumps({"key": key, "outputs": _digest_if_there(outputs)})])
        finally:
            for part in unfinished:
                part.unlink(missing_ok=True)
        record, partial = self._partial(job)
        if _read_record(record) == _digest_if_there(partial):
            for path in (*partial, record):
                path.unlink()
        return True

    def _partial(self, job: Job) -> tuple[Path, list[Path]]:
        """Return the record and the paths of the outputs of an input that was read only in part."""
        paths = [self.output(job, _PARTIAL + suffix) for suffix in self.suffixes]
        return self.out / RECORDS / (job.name + _PARTIAL + self.suffixes[0]), paths

    def _keep_partial(self, job: Job, unfinished: list[Path]) -> str:
        """Move outputs to names that say that they are incomplete, and return what was done."""
        record, partial = self._partial(job)
        is_ours = _read_record(record) == _digest_if_there(partial)
        if not (is_ours or self.overwrite) and any(path.exists() for path in partial):
            return f"pass --overwrite to save the rest in {partial[0]}"
        _move(unfinished, partial)
        _write(record, [orjson.dumps(_digest(partial))])
        return f"the rest is in {partial[0]}"


def _write(path: Path, pieces: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with create_file(path) as file:
        file.writelines(pieces)


def _move(unfinished: list[Path], outputs: list[Path]) -> None:
    outputs[0].parent.mkdir(parents=True, exist_ok=True)
    for path in outputs:
        check_rewritable(path)
    for part, path in zip(unfinished, outputs, strict=True):
        move_into_place(part, path)


def _read_record(path: Path) -> object:
    with suppress(OSError, ValueError):
        return orjson.loads(path.read_bytes())
    return None


def _digest(paths: list[Path], salt: str = "") -> str:
    """Return a hash of the names and content of files. Copying a tree would change their times."""
    digest = hashlib.sha256(salt.encode(errors="replace"))
    for path in paths:
        for each in walk_files(path) if path.is_dir() else [path]:
            digest.update(os.fsencode(each.name))
            if len(paths) > 1 and not os.access(each, os.R_OK):
                continue  # The work reports this file, and still reads the others.
            with each.open("rb") as file:
                while piece := file.read(2**20):
                    digest.update(piece)
    return digest.hexdigest()


def _digest_if_there(outputs: list[Path]) -> str:
    return _digest(outputs) if all(path.is_file() for path in outputs) else "missing"


def run_batch(batch: JobSpec, jobs: list[Job], parallelism: Parallelism) -> list[Job]:
    """Run the jobs, print a line for each that fails, and return those that have their outputs."""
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
    """Return what `JobSpec.run` returns, or else why it failed."""
    try:
        return batch.run(job)
    except DepthmarkError as error:
        return str(error)
    except OSError as error:
        return f"{error.filename or job.path}: {error.strerror}"
    except Exception as error:  # A bug that one input meets must not cost the others.
        return _crash_message(job, error)


def _crash_message(job: Job, error: BaseException) -> str:
    return f"{job.path}: its worker failed ({error!r:.200})"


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
        else _processes(min(len(jobs), workers or os.process_cpu_count() or 1)) as pool
    ):
        futures = {pool.submit(_attempt, batch, job): job for job in jobs}
        for future in as_completed(futures):
            job, crash = futures[future], future.exception()
            yield job, _crash_message(job, crash) if crash else future.result()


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
            for process in active_children():  # A resume redoes what they leave unfinished.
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
