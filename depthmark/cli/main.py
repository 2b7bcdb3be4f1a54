"""The `depthmark` command. Each subcommand imports only what it uses, so that it starts fast."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Context, Option

from depthmark import __version__
from depthmark.cli import options as o
from depthmark.cli.console import BAD_INPUT, fail, reporting_errors, start_logging
from depthmark.config import load_settings
from depthmark.endpoints import DEFAULT_PUBLISH
from depthmark.errors import DepthmarkError, needing

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def root(context: Context, version: Annotated[bool, Option("--version")] = False) -> None:
    """68 facial landmarks, in millimetres, from a depth camera."""
    if context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())


@app.command()
def live(
    context: Context,
    camera: o.Camera = None,
    profile: o.Profile = None,
    replay: o.Replay = None,
    loop: o.Loop = None,
    depth_scale: o.DepthScale = None,
    intrinsics: o.Intrinsics = None,
    mirrored: o.Mirrored = None,
    record: o.Record = None,
    publish: o.Publish = None,
    keys: o.Keys = None,
    wait_for_subscriber: o.WaitForSubscriber = None,
    out: o.Out = None,
    send: o.Send = None,
    overlay: o.Overlay = None,
    view: o.View = None,
    view_port: o.ViewPort = None,
    overwrite: o.Overwrite = False,
    mode: o.Mode = None,
    backend: o.Backend = None,
    max_faces: o.MaxFaces = None,
    smooth: o.Smooth = None,
    weights: o.Weights = None,
    config: o.Config = None,
) -> None:
    """Start capture and engine, and publish landmarks."""
    from depthmark.cli.live import openers, run_live

    settings = o.settings_from(context)
    run_live(settings, openers(settings), overwrite=overwrite)


@app.command()
def capture(
    context: Context,
    camera: o.Camera = None,
    profile: o.Profile = None,
    replay: o.Replay = None,
    loop: o.Loop = None,
    depth_scale: o.DepthScale = None,
    intrinsics: o.Intrinsics = None,
    mirrored: o.Mirrored = None,
    record: o.Record = None,
    frames: o.Frames = None,
    keys: o.Keys = None,
    config: o.Config = None,
) -> None:
    """Send frames to a `depthmark engine`."""
    from depthmark.cli.live import Destination, openers, run_captures

    settings = o.settings_from(context)
    destination = Destination(endpoint=settings.frames, keys=settings.keys)
    run_captures(settings, openers(settings), destination, [])


@app.command()
def engine(
    context: Context,
    frames: o.Frames = None,
    publish: o.Publish = None,
    keys: o.Keys = None,
    wait_for_subscriber: o.WaitForSubscriber = None,
    out: o.Out = None,
    send: o.Send = None,
    overlay: o.Overlay = None,
    view: o.View = None,
    view_port: o.ViewPort = None,
    overwrite: o.Overwrite = False,
    mode: o.Mode = None,
    backend: o.Backend = None,
    max_faces: o.MaxFaces = None,
    smooth: o.Smooth = None,
    weights: o.Weights = None,
    config: o.Config = None,
) -> None:
    """Take frames from any number of `depthmark capture`s, and publish landmarks."""
    from depthmark.cli.live import run_engine_alone

    run_engine_alone(o.settings_from(context), overwrite)


@app.command()
def record(
    context: Context,
    record: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    camera: o.Camera = None,
    profile: o.Profile = None,
    replay: o.Replay = None,
    depth_scale: o.DepthScale = None,
    intrinsics: o.Intrinsics = None,
    mirrored: o.Mirrored = None,
    duration_s: Annotated[float | None, Option(min=0, help="Or until Ctrl-C.")] = None,
    config: o.Config = None,
) -> None:
    """Record frames without tracking them."""
    from depthmark.cli.live import Destination, openers, run_captures

    settings = o.settings_from(context)
    destination = Destination() if duration_s is None else Destination(duration_s=duration_s)
    run_captures(settings, openers(settings, paced=False), destination, [])


@app.command()
def track(
    context: Context,
    files: Annotated[list[str], Argument(help="Recordings, videos, photos, folders, or demo.")],
    out: o.Out = None,
    out_dir: Annotated[Path | None, Option(help="A file for each input, resumably.")] = None,
    format_: Annotated[
        Literal["jsonl", "csv", "npz"] | None,
        Option("--format", help="Of those. jsonl by default."),
    ] = None,
    send: o.Send = None,
    overlay: o.Overlay = None,
    workers: o.Workers = None,
    cluster: o.Cluster = None,
    overwrite: o.Overwrite = False,
    depth_scale: o.DepthScale = None,
    intrinsics: o.Intrinsics = None,
    mirrored: o.Mirrored = None,
    mode: o.Mode = None,
    backend: o.Backend = None,
    max_faces: o.MaxFaces = None,
    smooth: o.Smooth = None,
    weights: o.Weights = None,
    config: o.Config = None,
) -> None:
    """Track every frame of the files, as fast as possible. Without an output, print JSON Lines."""
    from depthmark.cli.results import inputs_in, track_batch, track_files

    settings = o.settings_from(context)
    if out_dir and not (settings.out or settings.send or settings.overlay):
        from depthmark.cli.jobs import plan, run_batch

        jobs = plan(list(map(Path, files)), inputs_in)
        batch = track_batch(settings, out_dir.absolute(), f".{format_ or 'jsonl'}", overwrite)
        raise _exit(jobs, run_batch(batch, jobs, workers, cluster))
    if out_dir or workers or cluster or format_:
        raise DepthmarkError(
            "--workers, --cluster and --format need --out-dir, which replaces the other outputs"
        )
    track_files(files, settings, overwrite)


@app.command()
def scan(
    paths: Annotated[list[Path], Argument(help="Meshes, point clouds, or folders of them.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Or print one scan as JSON.")] = None,
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    cluster: o.Cluster = None,
    weights: o.Weights = None,
) -> None:
    """Put the landmarks on 3D scans."""
    from depthmark.cli.jobs import plan
    from depthmark.cli.scan import scan_all, scan_as_json, scans_in

    jobs, weights = plan(paths, scans_in), weights and weights.absolute()
    if out:
        where = {"workers": workers, "cluster": cluster}
        raise _exit(jobs, scan_all(jobs, out.absolute(), overwrite, weights, **where))
    if len(jobs) > 1 or cluster:
        raise DepthmarkError("several scans, and --cluster, need --out DIR")
    sys.stdout.buffer.write(scan_as_json(jobs[0].path, weights))


def _exit(jobs: list[Any], finished: list[Any]) -> SystemExit:
    return SystemExit(BAD_INPUT if set(jobs) - set(finished) else 0)


@app.command()
def subscribe(
    endpoint: Annotated[str, Argument()] = DEFAULT_PUBLISH,
    latest: Annotated[bool, Option("--latest", help="Skip to the newest result.")] = False,
    count: Annotated[int | None, Option(min=1, help="Stop after this many results.")] = None,
    timeout_s: Annotated[
        float | None, Option(min=0, help="Stop after this long a silence.")
    ] = None,
    keys: o.Keys = None,
    out: o.Out = None,
    send: o.Send = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Print an engine's results as JSON Lines, or write or send them."""
    from depthmark.cli.results import run_subscription

    settings = load_settings(publish=endpoint, keys=keys, out=out, send=send)
    run_subscription(settings, latest, count, timeout_s, overwrite)


@app.command()
def doctor(
    context: Context,
    publish: o.Publish = None,
    frames: o.Frames = None,
    view_port: o.ViewPort = None,
    keys: o.Keys = None,
    backend: o.Backend = None,
    weights: o.Weights = None,
    config: o.Config = None,
) -> None:
    """Check the cameras, the ports and the back end, and say what to do about each fault."""
    from depthmark.cli.doctor import run_doctor

    raise SystemExit(0 if run_doctor(o.settings_from(context)) else BAD_INPUT)


@app.command("keys")
def make_keys(
    folder: Annotated[Path, Argument(metavar="DIR")],
    clients: Annotated[list[str], Argument(help="A name for each capture and subscriber.")],
) -> None:
    """Make the keys that let an engine work across computers. Run it again to add clients."""
    from depthmark.streaming import keys

    keys.make_keys(folder, clients)
    for name in (keys.ENGINE, *clients):
        print(f"{name}: --keys {folder / name}")


@app.command()
def train(
    data: Annotated[
        list[str],
        Argument(metavar="[NAME] DIR", help="ICT-FaceKit; 300-W after `color`; or labelled data."),
    ],
    out: Annotated[Path, Option(help="The run's folder. A run that is there is resumed.")],
    finetune: Annotated[
        bool, Option("--finetune", help="Learn the points of DIR/labels.csv, or of a named set.")
    ] = False,
    head_model: Annotated[Path | None, Option(help="For color: ICT-FaceKit.")] = None,
    backgrounds: Annotated[Path | None, Option(help="For color: photos without faces.")] = None,
    only: Annotated[Literal["landmarker", "detector"] | None, Option(help="For depth.")] = None,
    fusion: Annotated[Literal["stacked", "per-map"], Option(help="For depth's maps.")] = "stacked",
    seed: Annotated[int, Option(min=0)] = 0,
    renders: Annotated[int | None, Option(min=1, help="Fewer than the full recipe's.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Other than the full recipe's.")] = None,
    device: Annotated[Literal["cpu", "cuda"], Option(help="Where the networks learn.")] = "cpu",
    threads: Annotated[int, Option(min=1)] = min(os.cpu_count() or 1, 8),
    overwrite: o.Overwrite = False,
) -> None:
    """Train the depth networks on rendered heads, the colour route on 300-W, or your own points."""
    with needing("train", "training"):
        from depthmark.cli.finetune import run_finetune
        from depthmark.training.color.train import train_color
        from depthmark.training.run import Run
        from depthmark.training.train import FULL_SIZE, train_depth

    run = Run(out, seed, renders, steps, threads, overwrite, device)
    failed = 0
    match data:
        case [*name, folder] if (
            finetune and len(name) < 2 and not (head_model or backgrounds or only)
        ):
            failed = run_finetune(run, name[0] if name else "own", Path(folder))
        case ["color", photos] if head_model and backgrounds and not (only or finetune):
            train_color(run, Path(photos), head_model, backgrounds)
        case [model] if model != "color" and not (head_model or backgrounds or finetune):
            train_depth(run, Path(model), [only] if only else list(FULL_SIZE), fusion)
        case _:
            raise DepthmarkError(
                "give either `train ICT-FaceKit`, `train --finetune [NAME] DIR`, or "
                "`train color 300W --head-model ICT-FaceKit --backgrounds PHOTOS`"
            )
    print(f"Use them with --weights {run.weights}")
    raise SystemExit(BAD_INPUT if failed else 0)


@app.command()
def evaluate(
    context: Context,
    name: Annotated[str, Argument(help="A data set (docs/datasets.md), or a yardstick.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="The data set, or the head model.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="For a data set's report.")] = None,
    with_images: Annotated[bool, Option("--with-images", help="Show the worst faces.")] = False,
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    cluster: o.Cluster = None,
    backgrounds: Annotated[Path | None, Option(help="For scenes: photos without faces.")] = None,
    weights: o.Weights = None,
    baseline: Annotated[
        Literal["wang", "gao"] | None, Option(help="Train and score a paper's own recipe.")
    ] = None,
    maps: Annotated[str | None, Option(help="Wang: some of the maps, like range,normal_x.")] = None,
    backbone: Annotated[str | None, Option(help="Wang: a timm model, hog, lbp or sift.")] = None,
    start: Annotated[
        Literal["global", "mean"] | None, Option(help="Wang: its first shape.")
    ] = None,
    input_px: Annotated[int | None, Option(min=32, max=512, help="Wang: 224 by default.")] = None,
    augment: Annotated[int | None, Option(min=1, max=6, help="Wang: views of a scan, 6.")] = None,
    heads: Annotated[int | None, Option(min=3, help="Wang: how many to render, 300.")] = None,
    layers: Annotated[str | None, Option(help="Gao: depths to compare, 1,3,6,12.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Gao: for each network, 1500.")] = None,
) -> None:
    """Write a report on a data set, or print a yardstick's figures as JSON."""
    from depthmark.cli.baselines import OPTIONS, run_baseline
    from depthmark.cli.evaluate import DATASETS, dataset_name, evaluate_dataset
    from depthmark.cli.output import print_figures
    from depthmark.evaluation.yardsticks import NAMES, evaluate

    dataset, where = dataset_name(name), {"workers": workers, "cluster": cluster}
    options = {key: value for key, value in context.params.items() if key in OPTIONS and value}
    if baseline or options:
        if not (baseline and out) or weights or with_images:
            raise DepthmarkError(
                "a paper's recipe needs --baseline and --out, and no --weights or --with-images"
            )
        run_baseline(baseline, dataset or name, folder, out.absolute(), overwrite, options, **where)
        return
    if dataset and out:
        weights = weights and weights.absolute()
        failed = evaluate_dataset(
            dataset, folder, out.absolute(), overwrite, with_images, weights, **where
        )
        raise SystemExit(BAD_INPUT if failed else 0)
    if out or name not in NAMES:
        raise DepthmarkError(
            f"give a data set and --out ({', '.join(DATASETS)}), "
            f"or a yardstick without it ({', '.join(NAMES)})"
        )
    print_figures(evaluate(name, folder, backgrounds, weights))


@app.command()
def bench(
    context: Context,
    parts: Annotated[
        list[str] | None,
        Argument(help="speed crowds files outputs stream subscribers recording memory backend"),
    ] = None,
    peer_python: Annotated[Path | None, Option(help="A Python that has MediaPipe.")] = None,
    clip: Annotated[str, Option(help="A file that shows one face, with colour.")] = "demo",
    soak_frames: Annotated[int, Option(min=1000, help="For the memory part.")] = 100_000,
    mode: o.Mode = None,
    backend: o.Backend = None,
    weights: o.Weights = None,
) -> None:
    """Measure speed, latency and memory, and print the figures as JSON.

    Without parts it runs them all, or with --backend only that back end's own.
    """
    from depthmark.cli.bench import run_bench
    from depthmark.cli.output import print_figures

    parts = parts or (["backend"] if backend else None)
    print_figures(run_bench(parts, clip, peer_python, soak_frames, o.settings_from(context)))


def main(arguments: list[str] | None = None) -> None:
    # Our matrices are tiny, and OpenBLAS's idle threads would take a core from the networks.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    start_logging()
    with reporting_errors():
        try:
            sys.exit(app(arguments, prog_name="depthmark", standalone_mode=False))
        except typer.TyperException as error:
            raise fail(getattr(error, "format_message", error.__str__)()) from None
        except OSError as error:
            raise fail(f"{error.filename or 'output'}: {error.strerror or error}") from None
