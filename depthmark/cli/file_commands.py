"""The commands that work on files."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from depthmark.cli import options as o
from depthmark.defaults import MIN_SCORE
from depthmark.errors import DepthmarkError
from depthmark.utils.console import BAD_INPUT


def track(
    context: Context,
    files: Annotated[list[str], Argument(help="Recordings, videos, photos, folders, or demo.")],
    out: o.Out = None,
    out_dir: Annotated[Path | None, Option(help="Write a file here for each input.")] = None,
    format_: Annotated[
        str | None, Option("--format", help="For --out-dir: csv, npz, glb, or by default jsonl.")
    ] = None,
    send: o.Send = None,
    overlay: o.Overlay = None,
    workers: o.Workers = None,
    cluster: o.Cluster = None,
    overwrite: o.Overwrite = False,
    depth_scale: o.DepthScale = None,
    intrinsics: o.Intrinsics = None,
    mirrored: o.Mirrored = None,
    topic: o.Topic = None,
    mode: o.Mode = None,
    backend: o.Backend = None,
    max_faces: o.MaxFaces = None,
    smooth: o.Smooth = None,
    weights: o.Weights = None,
    neutral: o.Neutral = None,
    config: o.Config = None,
) -> None:
    """Track every frame of the files, as fast as possible. Without an output, print JSON Lines."""
    from depthmark.runtime.track import track_batch, track_files, track_jobs

    settings = o.settings_from(context)
    if out_dir and not (settings.out or settings.send or settings.overlay):
        from depthmark.jobs import Parallelism, run_batch

        jobs = track_jobs(files)
        batch = track_batch(settings, out_dir.absolute(), f".{format_ or 'jsonl'}", overwrite)
        raise _exit(jobs, run_batch(batch, jobs, Parallelism(workers, cluster)))
    if out_dir or workers or cluster or format_:
        raise DepthmarkError(
            "--workers, --cluster and --format need --out-dir, which replaces the other outputs"
        )
    track_files(files, settings, overwrite)


def neutral(
    context: Context,
    source: Annotated[str, Argument(help="A camera, such as realsense, or a recording or photo.")],
    file: Annotated[Path, Option("--out", help="The JSON file to write.")],
    start_s: Annotated[float, Option(min=0, help="When the rest starts.")] = 0,
    duration_s: Annotated[float, Option(min=0, max=60, help="How long it lasts.")] = 3,
    overwrite: o.Overwrite = False,
    profile: o.Profile = None,
    depth_scale: o.DepthScale = None,
    intrinsics: o.Intrinsics = None,
    mirrored: o.Mirrored = None,
    mode: o.Mode = None,
    backend: o.Backend = None,
    max_faces: o.MaxFaces = None,
    weights: o.Weights = None,
    config: o.Config = None,
) -> None:
    """Save a person's resting face, from which --neutral measures blendshapes and action units."""
    from depthmark.runtime.neutral import save_neutral

    save_neutral(source, file, o.settings_from(context), (start_s, duration_s), overwrite)


def summarize(
    results: Annotated[list[Path], Argument(help="Files of results, or folders of them.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where summary.csv and summary.html go.")],
    events: Annotated[
        Path | None,
        Option(metavar="FILE", help="A table of label, start_s, end_s. Default: NAME.events.csv."),
    ] = None,
    min_score: Annotated[
        float, Option(min=0, max=1, help="Leave out frames with a lower score.")
    ] = MIN_SCORE,
    face_id: Annotated[
        list[int] | None, Option(min=0, help="Whom to measure, if not the nearest. Repeatable.")
    ] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Measure the face in each event of a take or a study. This is a research tool."""
    from depthmark.summary.run import summarize

    summarize(results, out, events, min_score, face_id, overwrite)


def scan(
    paths: Annotated[list[Path], Argument(help="Meshes, point clouds, or folders of them.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Without it, print JSON.")] = None,
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    cluster: o.Cluster = None,
    weights: o.Weights = None,
) -> None:
    """Put the landmarks on 3D scans."""
    from depthmark.jobs import Parallelism, plan
    from depthmark.scans.batch import scan_all, scan_as_json, scans_in

    jobs, weights = plan(paths, scans_in), weights and weights.absolute()
    if out:
        parallelism = Parallelism(workers, cluster)
        raise _exit(jobs, scan_all(jobs, out.absolute(), overwrite, weights, parallelism))
    if len(jobs) > 1 or cluster:
        raise DepthmarkError("several scans, and --cluster, need --out DIR")
    sys.stdout.buffer.write(scan_as_json(jobs[0].path, weights))


def _exit(jobs: list[Any], finished: list[Any]) -> SystemExit:
    return SystemExit(BAD_INPUT if set(jobs) - set(finished) else 0)
