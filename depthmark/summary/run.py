"""Runs `depthmark summarize`: finds the results and their events, measures, and writes."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from depthmark.capture.recording import MANIFEST
from depthmark.defaults import MIN_SCORE
from depthmark.errors import DepthmarkError, error_context
from depthmark.jobs import Job, plan
from depthmark.summary.events import Event, assign_events, read_events
from depthmark.summary.measures.by_event import TakeSummary, summarize_take
from depthmark.summary.report import report_html
from depthmark.summary.results import SUFFIXES, NotResultsError, about_path, read_results
from depthmark.summary.table import table_csv
from depthmark.summary.take import Status, takes_in
from depthmark.utils.console import echo
from depthmark.utils.files import check_free, events_path, write_all
from depthmark.utils.folders import is_unreadable, walk_files
from depthmark.utils.text import one_line, printable

log = logging.getLogger(__name__)

_TABLE, _REPORT = "summary.csv", "summary.html"


@dataclass
class Study:
    """The summaries of some takes, and what could not be summarised.

    Attributes:
        takes: The takes, in the order of their files.
        problems: A sentence for each file, or part of one, that is missing from them.
        passed_over: The files in a folder that hold something other than results.
    """

    takes: list[TakeSummary] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)


def measure_study(
    paths: list[Path],
    events_file: Path | None = None,
    min_score: float = MIN_SCORE,
    face_ids: list[int] | None = None,
) -> Study:
    """Measure every take in some results. One file that cannot be read does not stop the others.

    Args:
        paths: Files of results, or folders that hold them at any depth.
        events_file: The study's events. A take that has none in it uses those beside its results.
        min_score: The least score of a usable frame.
        face_ids: The ids of the person to measure, where the default choice is not right.

    Raises:
        DepthmarkError: The study's events are unclear, or there are no files.
    """
    jobs, study = list(dict.fromkeys(plan(paths, _results_in))), Study()
    assigned: dict[Path, list[Event]] = {}
    if events_file:
        if not (events := read_events(events_file)):
            raise DepthmarkError(f"{events_file}: it lists no events")
        assigned, unknown = assign_events(events, [job.path for job in jobs], events_file)
        study.problems += [f"{events_file}: no results are called {name}" for name in unknown]
    named = {path.expanduser().resolve() for path in paths}
    for job in tqdm(jobs, unit="file", disable=None, leave=False):
        try:
            _measure_file(job, assigned.get(job.path), min_score, face_ids, study)
        except NotResultsError as error:
            if job.path.resolve() in named or about_path(job.path).exists():
                study.problems.append(str(error))
            elif not (events_file and job.path.samefile(events_file)) and job.path.name != _TABLE:
                study.passed_over.append(job.name)
        except DepthmarkError as error:
            study.problems.append(str(error))
    return study


def _results_in(folder: Path) -> Iterator[Path]:
    def without_recordings(folder: Path, entries: list[Path]) -> list[Path]:
        is_recording = folder / MANIFEST in entries
        return [entry for entry in entries if not (is_recording and entry.is_dir())]

    for path in walk_files(folder, without_recordings):
        suffix = path.suffix.lower()
        # Results with any suffix but these are JSON Lines too, and an animation has no points.
        is_results = suffix in SUFFIXES or (suffix != ".glb" and about_path(path).exists())
        if (is_results and not path.name.lower().endswith(".events.csv")) or is_unreadable(path):
            yield path


def _measure_file(
    job: Job, events: list[Event] | None, min_score: float, face_ids: list[int] | None, study: Study
) -> None:
    if job.path.is_dir():
        raise DepthmarkError(f"{job.path}: it holds no results that can be read")
    rows, damaged, about = read_results(job.path)
    if not events and (beside := events_path(job.path)).exists():
        events = read_events(beside)
    if damaged:
        study.problems.append(
            f"{job.path}: {len(damaged)} of its lines are damaged and left out, "
            f"of which line {damaged[0]} is the first"
        )
    with error_context(job.path):
        takes = list(takes_in(rows, min_score, face_ids))
    if unknown := {event.source for event in events or ()} - {"", *(t.source for t in takes)}:
        study.problems.append(f"{job.path}: it has no source {min(unknown)}, which events name")
    for take in takes:
        study.takes.append(summarize_take(take, events or [], printable(job.name), about))
        if set(take.status.tolist()) - {Status.NO_FACE} == {Status.NO_DEPTH}:
            study.problems.append(f"{job.path}: its faces have no millimetres, which need depth")


def summarize(
    paths: list[Path],
    out: Path,
    events_file: Path | None = None,
    min_score: float = MIN_SCORE,
    face_ids: list[int] | None = None,
    overwrite: bool = False,
) -> None:
    """Write `summary.csv` and `summary.html` into the folder `out`.

    The other arguments are those of `measure_study`, and whether the two files may be replaced.

    Raises:
        DepthmarkError: Something is missing from the summary. All the rest has been written.
    """
    for output in (out / _TABLE, out / _REPORT):
        check_free(output, overwrite)
        is_input = output.resolve() in {path.resolve() for path in (*paths, events_file) if path}
        if is_input or about_path(output).exists():
            raise DepthmarkError(f"{output} is one of the inputs: give --out another folder")
    study = measure_study(paths, events_file, min_score, face_ids)
    if study.passed_over:
        count, first = len(study.passed_over), one_line(study.passed_over[0])
        log.warning("files that hold no results were passed over: %d, such as %s", count, first)
    if study.takes:
        report = report_html(study.takes, study.problems, min_score).encode(errors="replace")
        write_all({out / _TABLE: table_csv(study.takes), out / _REPORT: report}, overwrite)
        for take in study.takes:
            for note in take.notes:
                echo(one_line(f"{take.file}: {note}"))
        rows = sum(len(take.events) for take in study.takes)
        counts = f"Takes: {len(study.takes)}. Events: {rows}."
        echo(printable(f"{counts} The table is {out / _TABLE}, and the report {out / _REPORT}"))
    if len(study.problems) > 1:
        shown = "; ".join(study.problems[:5]) + "; and so on" * (len(study.problems) > 5)
        raise DepthmarkError(f"{len(study.problems)} things are missing from the summary: {shown}")
    if study.problems or not study.takes:
        raise DepthmarkError(study.problems[0] if study.problems else "there are no results")
