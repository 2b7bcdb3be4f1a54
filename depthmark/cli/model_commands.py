"""The commands that train and measure the networks."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from depthmark.cli import options as o
from depthmark.errors import DepthmarkError, requires_extra
from depthmark.utils.console import BAD_INPUT


def train(
    data: Annotated[
        list[str],
        Argument(metavar="[NAME] DIR", help="ICT-FaceKit; photos after `color`; or labelled data."),
    ],
    out: Annotated[Path, Option(help="The run's folder. A run that is there is resumed.")],
    finetune: Annotated[
        bool, Option("--finetune", help="Learn the points of DIR/labels.csv, or of a named set.")
    ] = False,
    head_model: Annotated[Path | None, Option(help="For color: ICT-FaceKit.")] = None,
    backgrounds: Annotated[Path | None, Option(help="For color: photos without faces.")] = None,
    mediapipe_python: Annotated[
        Path | None, Option(help="For color: a Python with MediaPipe, which labels the photos.")
    ] = None,
    weights: Annotated[Path | None, Option(metavar="DIR", help="Weights to continue from.")] = None,
    only: Annotated[
        Literal["landmarker", "detector"] | None, Option(help="For depth: train only this network.")
    ] = None,
    fusion: Annotated[
        Literal["stacked", "per-map"], Option(help="For depth: how the attribute maps are joined.")
    ] = "stacked",
    seed: Annotated[int, Option(min=0)] = 0,
    renders: Annotated[int | None, Option(min=1, help="How many samples to render.")] = None,
    steps: Annotated[int | None, Option(min=1, help="How many steps to train for.")] = None,
    device: Annotated[Literal["cpu", "cuda"], Option(help="Where the networks learn.")] = "cpu",
    threads: Annotated[int, Option(min=1)] = min(os.process_cpu_count() or 1, 8),
    overwrite: o.Overwrite = False,
) -> None:
    """Train the depth networks on renders, the colour route on photos, or your own points."""
    with requires_extra("train", "training"):
        from depthmark.finetune.run import run_finetune
        from depthmark.training.color.train import train_color
        from depthmark.training.depth.train import FULL_SIZE, train_depth
        from depthmark.training.run import Run

    run = Run(out, seed, renders, steps, threads, overwrite, device, weights)
    failed = 0
    match data:
        case [*name, folder] if (
            finetune and len(name) < 2 and not (head_model or backgrounds or only)
        ):
            failed = run_finetune(run, name[0] if name else "own", Path(folder))
        case ["color", photos] if head_model and not (only or finetune):
            train_color(run, Path(photos), head_model, backgrounds, mediapipe_python)
        case [model] if model != "color" and not (head_model or backgrounds or finetune):
            train_depth(run, Path(model), [only] if only else list(FULL_SIZE), fusion)
        case _:
            raise DepthmarkError(
                "give either `train ICT-FaceKit`, `train --finetune [NAME] DIR`, or "
                "`train color PHOTOS --head-model ICT-FaceKit`"
            )
    print(f"Use them with --weights {run.weights}")
    raise SystemExit(BAD_INPUT if failed else 0)


def evaluate(
    context: Context,
    name: Annotated[str, Argument(help="A data set (docs/datasets.md), or a benchmark.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="The data set, or the head model.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="For a data set's report.")] = None,
    with_images: Annotated[bool, Option("--with-images", help="Show the worst faces.")] = False,
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    cluster: o.Cluster = None,
    backgrounds: Annotated[Path | None, Option(help="For scenes: photos without faces.")] = None,
    head_model: Annotated[Path | None, Option(help="For eyes: ICT-FaceKit.")] = None,
    weights: o.Weights = None,
    baseline: Annotated[
        Literal["wang", "gao"] | None, Option(help="Train and score a paper's own recipe.")
    ] = None,
    maps: Annotated[str | None, Option(help="Wang: some of the maps, like range,normal_x.")] = None,
    backbone: Annotated[str | None, Option(help="Wang: a timm model, hog, lbp or sift.")] = None,
    start: Annotated[
        Literal["global", "mean"] | None, Option(help="Wang: the shape that is refined.")
    ] = None,
    input_px: Annotated[
        int | None, Option(min=32, max=512, help="Wang: the backbone's input size, 224 by default.")
    ] = None,
    augment: Annotated[
        int | None, Option(min=1, max=6, help="Wang: views of each scan, 6 by default.")
    ] = None,
    heads: Annotated[
        int | None, Option(min=3, help="Wang: heads to render, 300 by default.")
    ] = None,
    layers: Annotated[
        str | None, Option(help="Gao: network depths to compare, 1,3,6,12 by default.")
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, help="Gao: training steps for each network, 1500 by default.")
    ] = None,
) -> None:
    """Write a report on a data set, or print a benchmark's figures as JSON."""
    from depthmark.benchmarks.accuracy.run import NAMES, evaluate
    from depthmark.datasets.registry import DATASETS, dataset_name
    from depthmark.evaluation.baselines.run import OPTIONS, run_baseline
    from depthmark.evaluation.run import evaluate_dataset
    from depthmark.jobs import Parallelism
    from depthmark.utils.files import print_figures

    dataset, parallelism = dataset_name(name), Parallelism(workers, cluster)
    options = {key: value for key, value in context.params.items() if key in OPTIONS and value}
    if baseline or options:
        if not (baseline and out) or weights or with_images:
            raise DepthmarkError(
                "a paper's recipe needs --baseline and --out, and no --weights or --with-images"
            )
        run_baseline(
            baseline, dataset or name, folder, out.absolute(), overwrite, options, parallelism
        )
        return
    if dataset and out:
        weights = weights and weights.absolute()
        failed = evaluate_dataset(
            dataset, folder, out.absolute(), overwrite, with_images, weights, parallelism
        )
        raise SystemExit(BAD_INPUT if failed else 0)
    if out or name not in NAMES:
        raise DepthmarkError(
            f"give a data set and --out ({', '.join(DATASETS)}), "
            f"or a benchmark without it ({', '.join(NAMES)})"
        )
    if head_model and name != "eyes":
        raise DepthmarkError("only the benchmark `eyes` takes --head-model")
    given = {"head_model": head_model} if head_model else {}
    print_figures(evaluate(name, folder, backgrounds, weights, **given))


def bench(
    context: Context,
    parts: Annotated[
        list[str] | None,
        Argument(
            help="speed crowds files outputs summary first_start stream subscribers recording "
            "memory backend"
        ),
    ] = None,
    peer_python: Annotated[Path | None, Option(help="A Python that has MediaPipe.")] = None,
    clip: Annotated[str, Option(help="A file that shows one face, with colour.")] = "demo",
    soak_frames: Annotated[
        int, Option(min=1000, help="How many frames the memory part runs.")
    ] = 100_000,
    mode: o.Mode = None,
    backend: o.Backend = None,
    weights: o.Weights = None,
) -> None:
    """Measure speed, latency and memory, and print the figures as JSON.

    Without parts it runs them all, or with --backend only that back end's own.
    """
    from depthmark.benchmarks.speed.run import run_bench
    from depthmark.utils.files import print_figures

    parts = parts or (["backend"] if backend else None)
    print_figures(run_bench(parts, clip, peer_python, soak_frames, o.settings_from(context)))
