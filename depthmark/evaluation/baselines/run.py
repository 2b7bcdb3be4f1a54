"""Trains a paper's recipe and scores it beside our weights, for `depthmark evaluate --baseline`."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from depthmark._version import __version__
from depthmark.datasets.base import Dataset, Sample
from depthmark.datasets.photos import training_photos
from depthmark.datasets.registry import read_dataset
from depthmark.datasets.rendered import write_rendered_scans
from depthmark.datasets.splits import by_person, own_labels, own_names
from depthmark.errors import DepthmarkError, requires_extra
from depthmark.evaluation import metrics
from depthmark.evaluation.run import score_dataset
from depthmark.jobs import JobSpec, Parallelism, plan, run_batch
from depthmark.utils.console import echo
from depthmark.utils.files import figures_json, write_all
from depthmark.utils.text import printable

FORMAT = 1
_WANG_SETS = ("bosphorus", "bu-3dfe", "texas", "frgc", "own", "rendered")
_GAO_SETS = ("lfpw", "helen", "imm", "bioid")
OPTIONS = {
    **dict.fromkeys(("maps", "backbone", "start", "input_px", "augment", "heads"), "wang"),
    **dict.fromkeys(("layers", "steps"), "gao"),
}
_HEADS = 300
_BIOID_RUN = 64  # BioID names no people, but neighbouring images mostly show the same one.


def run_baseline(
    paper: str,
    name: str,
    folder: Path,
    out: Path,
    overwrite: bool,
    options: dict[str, Any],
    parallelism: Parallelism,
) -> None:
    """Train and score one recipe on one data set, and write its figures as JSON.

    Args:
        paper: "wang" or "gao".
        name: The data set's name, or "rendered".
        folder: The data set, or the head model for "rendered".
        out: The folder for the figures, the checkpoints and the cached features.
        overwrite: Whether earlier figures may be replaced.
        options: Values for those of `OPTIONS` that belong to this paper.
        parallelism: Where the jobs run.

    Raises:
        DepthmarkError: The set or an option does not suit the paper, or a file cannot be read.
    """
    if foreign := [option for option in options if OPTIONS[option] != paper]:
        raise DepthmarkError(f"--{min(foreign).replace('_', '-')} is not for --baseline {paper}")
    if name not in (sets := _WANG_SETS if paper == "wang" else _GAO_SETS):
        raise DepthmarkError(f"--baseline {paper} runs on {', '.join(sets)}")
    run = _wang if paper == "wang" else _gao
    variant, figures = run(name, folder, out, parallelism, **options)
    about = {"version": FORMAT, "dataset": name, "depthmark": __version__}
    path = out / f"{variant}.json"
    write_all({path: figures_json(about | figures)}, overwrite)
    rows = {"The baseline, on all points": figures["over_points"]}
    rows |= {
        f"On shared points, {name}": each for name, each in figures["on_shared_points"].items()
    }
    for title, summary in rows.items():
        if summary["mean"] is not None:
            echo(f"{title}: {summary['mean']:.2f}, with {summary['missed']} missed")
    echo(printable(f"The figures are in {path}"))


def _beside_ours(
    dataset: Dataset,
    parts: list[list[Sample]],
    errors: np.ndarray,
    out: Path,
    parallelism: Parallelism,
) -> dict[str, Any]:
    """Summarise the baseline's errors, and the shipped weights' errors on the same test files.

    `errors` is (test files, points), with NaN where a file has no label.
    """
    names, test = own_names(parts[0]), parts[2]
    shared = [sample for sample in test if sample.labels]
    scored = (
        score_dataset(dataset._replace(samples=shared), out, True, None, parallelism)[0]
        if shared
        else []
    )
    is_shared = np.array([[name in sample.shared for name in names] for sample in test])

    def summary(values: Any) -> dict[str, Any]:
        values = np.asarray(values)
        return metrics.summary(values[~np.isnan(values)].tolist() or [np.inf], dataset)

    return {
        "error": dataset.error,
        "files": dict(zip(("training", "validation", "test"), map(len, parts), strict=True)),
        "over_points": summary(errors),
        "over_files": summary(np.nanmean(errors, axis=1)),
        "by_point": dict(zip(names, map(summary, errors.T), strict=True)),
        "on_shared_points": {
            "baseline": summary(errors[is_shared]),
            "shipped": summary([error for each in scored for error in each.exact_errors]),
        },
        "published": [each._asdict() for each in dataset.published],
    }


def _cache(
    recipe: str,
    folder: Path,
    parallelism: Parallelism,
    stage: str,
    work: Callable[..., Any],
    samples: list[Sample],
    extra_inputs: list[np.ndarray],
) -> list[Path]:
    batch = JobSpec(work, (".npz",), recipe, folder / stage, overwrite=True)
    jobs = plan([sample.path for sample in samples])
    jobs = [
        replace(job, extra_inputs=(array,)) for job, array in zip(jobs, extra_inputs, strict=True)
    ]
    # One process already uses all cores, and each further one would load the backbone again.
    if len(run_batch(batch, jobs, replace(parallelism, workers=parallelism.workers or 1))) < len(
        jobs
    ):
        raise DepthmarkError("repair or remove those files, and run it again: the rest is cached")
    return [batch.output(job, ".npz") for job in jobs]


def _wang(
    name: str, folder: Path, out: Path, parallelism: Parallelism, heads: int = 0, **options: Any
) -> tuple[str, dict[str, Any]]:
    with requires_extra("baselines", "--baseline"):
        from depthmark.evaluation.baselines.wang.recipe import WangConfig, run_wang

    if heads and name != "rendered":
        raise DepthmarkError("--heads is for the set called rendered")
    if name == "rendered":
        write_rendered_scans(folder, out / "rendered-heads", heads or _HEADS)
        dataset = read_dataset("own", out / "rendered-heads", any_scheme=False)
    else:
        dataset = _near_frontal(read_dataset(name, folder, any_scheme=True))
    if "maps" in options:
        options["maps"] = tuple(sorted(set(options["maps"].lower().replace(",", " ").split())))
    recipe, parts = WangConfig(dataset.kind, **options), by_person(dataset.samples)
    with requires_extra("baselines", "--baseline"):
        echo(recipe.estimate(parts))

    features = re.sub(r"[^\w.]+", "-", f"{recipe.backbone.removeprefix('timm/')}-{recipe.input_px}")
    cache = partial(
        _cache, f"{recipe.backbone} {recipe.input_px}", out / "features" / features, parallelism
    )
    outcome = run_wang(recipe, parts, cache)
    labels = np.array([own_labels(sample, outcome.names) for sample in parts[2]])
    stages, subsets = (
        {key: np.linalg.norm(points - labels, axis=2) for key, points in each.items()}
        for each in (outcome.stages, outcome.subsets)
    )
    maps = "all" if len(recipe.maps) == len(WangConfig.maps) else "+".join(recipe.maps)
    return f"wang-{features}-{maps}-{recipe.start}", {
        "recipe": asdict(recipe),
        "by_stage": {stage: np.nanmean(errors) for stage, errors in stages.items()},
        "global_stage_by_maps": {key: np.nanmean(errors) for key, errors in subsets.items()},
        **_beside_ours(dataset, parts, stages["refined"], out, parallelism),
    }


def _near_frontal(dataset: Dataset) -> Dataset:
    """Return the paper's nearly frontal subset, with the points that at least half of it has."""
    if dataset.kind == "photo":
        raise DepthmarkError("--baseline wang needs scans, and these labels have no z")
    # These classes of Bosphorus are turned by over 10 degrees.
    turned = ("YR_R2", "YR_R3", "YR_R4", "YR_R9", "YR_L", "CR_")
    samples = [
        sample for sample in dataset.samples if not sample.groups.get("pose", "").startswith(turned)
    ]
    usual = [
        n
        for n in own_names(samples)
        if 2 * sum(n in sample.native_labels for sample in samples) >= len(samples)
    ]
    samples = [
        c._replace(native_labels={n: c.native_labels[n] for n in usual if n in c.native_labels})
        for c in samples
    ]
    return dataset._replace(samples=[sample for sample in samples if sample.native_labels])


def _gao(
    name: str, folder: Path, out: Path, parallelism: Parallelism, layers: str = "", steps: int = 0
) -> tuple[str, dict[str, Any]]:
    with requires_extra("baselines", "--baseline"):
        from depthmark.evaluation.baselines.gao.recipe import LAYERS, STEPS, run_gao

    counts = layers.replace(",", " ").split()
    if not all(count.isdecimal() and 0 < int(count) <= 50 for count in counts):
        raise DepthmarkError(f"--layers takes numbers from 1 to 50, like 1,3,6, not {layers!r}")
    dataset, steps = read_dataset(name, folder, any_scheme=False), steps or STEPS
    if name in ("lfpw", "helen"):
        parts = [*by_person(training_photos(folder), (0.9, 0.1)), dataset.samples]
    else:  # The paper learns from a quarter of the set.
        run = min(_BIOID_RUN, len(dataset.samples) // 4 + 1)
        samples = [
            c._replace(person=c.person or str(n // run)) for n, c in enumerate(dataset.samples)
        ]
        parts = by_person(samples, (0.2, 0.05, 0.75))
    learned = b"".join(
        np.array(list(sample.native_labels.values())).tobytes() for sample in parts[0]
    )
    checkpoints = out / "checkpoints" / f"{hashlib.sha256(learned).hexdigest()[:8]}-{steps}"
    figures, errors = run_gao(parts, checkpoints, tuple(map(int, counts)) or LAYERS, steps)
    return f"gao-{name}", {"steps": steps} | figures | _beside_ours(
        dataset, parts, errors, out, parallelism
    )
