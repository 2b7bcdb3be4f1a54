"""Landmarks and scores each file of a data set, and writes the report of `depthmark evaluate`."""

from functools import partial
from pathlib import Path

import orjson

from depthmark._version import __version__
from depthmark.datasets.base import Dataset
from depthmark.datasets.registry import read_dataset
from depthmark.datasets.splits import for_scheme
from depthmark.evaluation import metrics, report
from depthmark.evaluation.predictions import predict
from depthmark.jobs import JobSpec, Parallelism, plan, run_batch
from depthmark.models.scheme import read_scheme
from depthmark.models.weight_files import route_folders, weights_hash
from depthmark.utils.console import echo
from depthmark.utils.files import write_all
from depthmark.utils.text import printable

RESULTS_FORMAT = 1


def score_dataset(
    dataset: Dataset, out: Path, overwrite: bool, weights: Path | None, parallelism: Parallelism
) -> tuple[list[metrics.Scored], list[str], str]:
    """Landmark and score every sample, as a resumable batch below `out`.

    Returns:
        The scores, the names of the files that could not be read, and the hash of the weights.
    """
    route = "color" if dataset.kind == "photo" else "depth"
    digest = weights_hash(route_folders(weights, route))
    work = partial(predict, dataset.kind, weights)
    batch = JobSpec(work, (".json",), digest, out / "predictions", overwrite)
    jobs = plan([sample.path for sample in dataset.samples])
    finished = set(run_batch(batch, jobs, parallelism))
    scored = []
    for job, sample in zip(jobs, dataset.samples, strict=True):
        faces = orjson.loads(batch.output(job, ".json").read_bytes()) if job in finished else []
        scored.append(
            metrics.score_sample(printable(job.name), sample, faces, dataset.kind == "photo")
        )
    return scored, [printable(job.name) for job in jobs if job not in finished], digest


def evaluate_dataset(
    name: str,
    folder: Path,
    out: Path,
    overwrite: bool,
    with_images: bool,
    weights: Path | None,
    parallelism: Parallelism,
) -> int:
    """Write results.json and report.html for a data set.

    Args:
        name: A key of `DATASETS`.
        folder: The folder that holds the set.
        out: The folder for the report and the predictions.
        overwrite: Whether an earlier report may be replaced.
        with_images: Whether the report shows the faces with the largest errors.
        weights: A folder of weights, or None for the shipped ones.
        parallelism: Where the jobs run.

    Returns:
        The number of files that could not be read. Each has been reported already.

    Raises:
        DepthmarkError: The set cannot be read, or the report cannot be written. If only some files
            lack their labels, the error comes after the report on the rest.
    """
    scheme = read_scheme(route_folders(weights))
    dataset = read_dataset(name, folder, any_scheme=bool(scheme), allow_unpaired=True)
    if scheme and dataset.kind != "biwi":
        dataset = for_scheme(dataset, scheme)
    scored, unreadable, digest = score_dataset(dataset, out, overwrite, weights, parallelism)
    about = {
        "version": RESULTS_FORMAT,
        "dataset": name,
        "depthmark": __version__,
        "weights": digest,
    }
    unpaired = [printable(path.relative_to(folder).as_posix()) for path in dataset.unpaired]
    results = (
        about | {"unreadable": unreadable, "unpaired": unpaired} | metrics.results(dataset, scored)
    )
    worst = sorted(scored, key=lambda each: -each.error)[: report.WORST]
    shown = (each for each in worst if with_images and each.name not in unreadable)
    pictures = {each.name: report.picture(dataset.kind, each) for each in shown}
    contents = {
        out / "results.json": orjson.dumps(results, option=orjson.OPT_INDENT_2),
        out / "report.html": report.page(results, worst, pictures).encode(),
    }
    write_all(contents, overwrite)
    echo(printable(f"The report is {out / 'report.html'}"))
    dataset.check_paired()
    return len(unreadable)
