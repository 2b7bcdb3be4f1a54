"""Runs `depthmark train --finetune`: it makes examples, tunes, exports and evaluates."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import orjson

from depthmark.datasets.base import InputKind, Sample
from depthmark.datasets.registry import dataset_name, read_dataset
from depthmark.datasets.splits import by_person, file_digest, own_labels, own_names
from depthmark.errors import DepthmarkError
from depthmark.evaluation.run import evaluate_dataset
from depthmark.finetune.examples import make_examples, read_examples
from depthmark.finetune.tune import tune
from depthmark.jobs import JobSpec, Parallelism, plan, run_batch
from depthmark.models.deploy import load_network
from depthmark.models.scheme import write_scheme
from depthmark.models.weight_files import (
    ROUTE_FILES,
    color_terms,
    route_folders,
    weights_hash,
    write_terms,
)
from depthmark.training.run import Run
from depthmark.utils.console import echo
from depthmark.utils.text import csv_bytes

SETS = ("own", "bosphorus", "bu-3dfe", "frgc", "texas", "imm")  # These sets say who is who.
_STEPS = 800
# So many examples are wanted in all, and each file gives a number within these limits.
_EXAMPLES, _VIEWS = 6000, (6, 36)
_PARTS = ("training", "validation", "test")


def _work(
    kind: InputKind, views: int, path: Path, _name: str, labels: np.ndarray
) -> list[tuple[str, Iterable[bytes]]]:
    return [(".npz", [make_examples(kind, views, labels, path)])]


def run_finetune(run: Run, name: str, folder: Path) -> int:
    """Learn the points of a labelled data set, and write the weights and a report into the run.

    Args:
        run: The run's folder and options.
        name: One of `SETS`.
        folder: The data set.

    Returns:
        The number of files that could not be used.

    Raises:
        DepthmarkError: The set cannot be read, or cannot be split by person.
    """
    if (name := dataset_name(name) or name) not in SETS:
        raise DepthmarkError(f"--finetune takes a folder, after one of {', '.join(SETS)}")
    dataset = read_dataset(name, folder, any_scheme=True)
    names, (training, validation, test) = own_names(dataset.samples), by_person(dataset.samples)
    route = "color" if dataset.kind == "photo" else "depth"
    network_name = Path(ROUTE_FILES[route][0]).stem
    start = route_folders(run.start, route)[route]
    run.claim([network_name], finetune=route)

    samples = training + validation
    views = int(np.clip((run.renders or _EXAMPLES) // len(samples), *_VIEWS))
    recipe = f"{views} {weights_hash({route: start})}"
    batch = JobSpec(
        partial(_work, dataset.kind, views), (".npz",), recipe, run.folder / "examples", True
    )
    jobs = [
        replace(job, extra_inputs=(own_labels(sample, names),))
        for job, sample in zip(plan([sample.path for sample in samples]), samples, strict=True)
    ]
    finished = set(run_batch(batch, jobs, Parallelism(run.threads)))
    examples = []
    for part, its_jobs in zip(_PARTS, (jobs[: len(training)], jobs[len(training) :]), strict=False):
        if not (paths := [batch.output(job, ".npz") for job in its_jobs if job in finished]):
            raise DepthmarkError(f"no file of the people in the {part} split could be used")
        examples.append(read_examples(paths))

    shipped = load_network(start / f"{network_name}.safetensors").to(run.device)
    network, scheme, curve = tune(
        shipped, names, examples[0], examples[1], run.steps or _STEPS, run.seed
    )
    run.weights.mkdir(exist_ok=True)
    for file in ROUTE_FILES[route][1:]:
        for path in start.glob(f"{Path(file).stem}.*"):
            shutil.copyfile(path, run.weights / path.name)
    if terms := color_terms({route: start}):
        write_terms(terms, run.weights)
    digests = filter(None, (file_digest(sample.path) for sample in samples))
    write_scheme(scheme._replace(learned_from=tuple(sorted(digests))), run.weights)
    run.export({network_name: network})
    _record(run.folder, folder, (training, validation, test), curve)
    unread = evaluate_dataset(
        name,
        folder,
        run.folder / "report",
        True,
        False,
        run.weights,
        parallelism=Parallelism(run.threads),
    )
    return len(jobs) - len(finished) + unread


def _record(
    out: Path, folder: Path, parts: Iterable[list[Sample]], curve: dict[int, float]
) -> None:
    rows = (
        (sample.path.as_posix().removeprefix(f"{folder.as_posix()}/"), sample.person, part)
        for part, samples in zip(_PARTS, parts, strict=True)
        for sample in samples
    )
    (out / "split.csv").write_bytes(csv_bytes(["file", "person", "split"], rows))
    lines = (orjson.dumps({"step": step, "error_mm": error}) for step, error in curve.items())
    (out / "finetune.jsonl").write_bytes(b"".join(line + b"\n" for line in lines))
    echo(
        f"Validation error: {curve[0]:.2f} mm with the shipped network, "
        f"and {min(curve.values()):.2f} mm with the tuned one"
    )
