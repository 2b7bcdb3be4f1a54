"""`depthmark evaluate` on a data set: landmark every file, score, and write the report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from depthmark import __version__
from depthmark.cli.console import say
from depthmark.cli.jobs import Batch, plan, run_batch
from depthmark.cli.output import check_free
from depthmark.evaluation import metrics, report
from depthmark.evaluation.datasets import biwi, own, photos, scans
from depthmark.evaluation.datasets.case import Dataset
from depthmark.evaluation.predictions import predict
from depthmark.models.weight_files import route_folders, weights_hash
from depthmark.text import printable

RESULTS_FORMAT = 1
DATASETS: dict[str, Callable[[Path], Dataset]] = {
    "bosphorus": scans.bosphorus,
    "bu-3dfe": scans.bu3dfe,
    "frgc": own.own,
    "texas": scans.texas,
    "biwi": biwi.biwi,
    "300-w": photos.w300,
    "lfpw": photos.lfpw,
    "helen": photos.helen,
    "imm": photos.imm,
    "bioid": photos.bioid,
    "own": own.own,
}


def evaluate_dataset(
    name: str,
    folder: Path,
    out: Path,
    overwrite: bool,
    with_images: bool,
    weights: Path | None,
    **where: Any,
) -> int:
    """The number of files that could not be read."""
    dataset = DATASETS[name](folder)
    route = "color" if dataset.kind == "photo" else "depth"
    digest = weights_hash(route_folders(weights, route))
    work = partial(predict, dataset.kind, weights)
    batch = Batch(work, (".json",), digest, out / "predictions", overwrite)
    jobs = plan([case.path for case in dataset.cases], lambda folder: [folder])
    finished = set(run_batch(batch, jobs, **where))

    scored = []
    for job, case in zip(jobs, dataset.cases, strict=True):
        faces = orjson.loads(batch.output(job, ".json").read_bytes()) if job in finished else []
        scored.append(metrics.score_case(printable(job.name), case, faces, dataset.kind == "photo"))
    unreadable = [printable(job.name) for job in jobs if job not in finished]
    about = {
        "version": RESULTS_FORMAT,
        "dataset": name,
        "depthmark": __version__,
        "weights": digest,
    }
    results = about | {"unreadable": unreadable} | metrics.results(dataset, scored)
    worst = sorted(scored, key=lambda each: -each.error)[: report.WORST]
    shown = (each for each in worst if with_images and each.name not in unreadable)
    pictures = {each.name: report.picture(dataset.kind, each) for each in shown}
    contents = {
        out / "results.json": orjson.dumps(results, option=orjson.OPT_INDENT_2),
        out / "report.html": report.page(results, worst, pictures).encode(),
    }
    for path, content in contents.items():
        if path.is_file() and path.read_bytes() != content:
            check_free(path, overwrite)
    out.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
    say(printable(f"The report is {out / 'report.html'}"))
    return len(unreadable)
