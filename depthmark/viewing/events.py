"""Writes the start and the end of each task that the operator marks, beside the results."""

import csv
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from depthmark.config import Settings
from depthmark.errors import DepthmarkError, error_context
from depthmark.utils.files import check_free, events_path, replacing
from depthmark.utils.text import csv_bytes

log = logging.getLogger(__name__)

_COLUMNS = ["label", "start_s", "end_s", "source"]


def event_files(settings: Settings) -> list[Path]:
    """Return where a take's events belong: beside each file of results, and its recording."""
    # Results may also go to a pipe or a device, which has nothing beside it.
    results = [
        path
        for path in settings.out
        if (path.is_file() or not path.exists()) and not path.absolute().is_relative_to("/dev")
    ]
    if settings.record:
        results.append(Path(f"{settings.record.absolute()}.csv"))
    return list(dict.fromkeys(events_path(path).absolute() for path in results))


def check_event_files(settings: Settings, overwrite: bool) -> None:
    """Check, before a live take starts, that its events can be written and will be its own.

    Raises:
        DepthmarkError: Tasks have no file to go to, their file exists and `overwrite` is false,
            or the events of a take that is being replaced would be left beside the new results.
    """
    paths = event_files(settings)
    if settings.tasks:
        if not paths:
            raise DepthmarkError("--tasks writes events beside the results, so give --out FILE too")
        for path in paths:
            if path.resolve() in [out.resolve() for out in settings.out]:
                raise DepthmarkError(f"{path} is where the events go: give --out another name")
            check_free(path, overwrite)
    elif not settings.replay:  # The events of a file still hold when it is tracked again.
        for out in settings.out:
            if out.is_file() and (path := events_path(out)).exists():
                raise DepthmarkError(
                    f"{path} belongs to the take that would be replaced: remove it, or pass --tasks"
                )


@dataclass
class Event:
    """One performance of a task, on the clock of one camera. `end_s` is None while it lasts."""

    label: str
    start_s: float
    end_s: float | None
    source: str


class EventLog:
    """The events of one take. At most one task is under way at a time.

    Each change replaces the files in one step, so they are whole whenever the process is killed.
    Each camera has its own clock, so methods take `clocks`: the newest `time_s` of each source.

    Args:
        tasks: The labels that can be marked.
        paths: The files to write, which all get the same rows.

    Attributes:
        events: What has been marked, oldest first.
        problem: Why the newest change could not be saved, or "" if it was.
        names_sources: Whether the files have a `source` column, as several cameras need.
    """

    def __init__(self, tasks: Sequence[str], paths: Sequence[Path]) -> None:
        self.tasks, self.paths = tasks, paths
        self.events: list[Event] = []
        self.problem = ""
        self.names_sources = False

    def begin(self) -> None:
        """Remove the events of the earlier take that this one replaces."""
        for path in self.paths:
            with error_context(path):
                path.unlink(missing_ok=True)

    def resume(self, source: str) -> None:
        """Read back what this take had saved before the viewer's process was restarted.

        Args:
            source: The camera of the rows that name none.

        Raises:
            DepthmarkError: The file has been changed so that it cannot be read.
        """
        if not (self.paths and (path := self.paths[0]).exists()):
            return
        labels = {f"'{task}": task for task in self.tasks if f"'{task}" not in self.tasks}
        with (
            error_context(path, ValueError, KeyError, TypeError, description="it has been changed"),
            path.open(encoding="utf-8", newline="") as file,
        ):
            for row in csv.DictReader(file):
                label = labels.get(row["label"], row["label"])
                end_s = float(row["end_s"]) if row["end_s"] else None
                self.events.append(
                    Event(label, float(row["start_s"]), end_s, row.get("source", source))
                )
                self.names_sources |= "source" in row

    @property
    def under_way(self) -> Event | None:
        """The event that has started and not ended, if there is one."""
        return self.events[-1] if self.events and self.events[-1].end_s is None else None

    def start(self, label: str, clocks: Mapping[str, float], sources: Sequence[str]) -> None:
        """Start a task on the cameras `sources`, and end any other. A repeat changes nothing."""
        if (
            sources
            and label in self.tasks
            and not (self.under_way and self.under_way.label == label)
        ):
            self._end(clocks)
            self.events += [Event(label, clocks[source], None, source) for source in sources]
            self._save()

    def end(self, clocks: Mapping[str, float]) -> None:
        """End the task that is under way, if there is one."""
        if self.under_way:
            self._end(clocks)
            self._save()

    def remove_last(self) -> None:
        """Remove the task that was started last, with its row for each camera."""
        if self.events:
            label, removed = self.events[-1].label, set[str]()
            while self.events and self.events[-1].label == label:
                if self.events[-1].source in removed:
                    break
                removed.add(self.events.pop().source)
            self._save()

    def close(self, clocks: Mapping[str, float]) -> None:
        """End the task that is under way, and make sure that everything is saved.

        Raises:
            DepthmarkError: A file cannot be written. The message holds the rows.
        """
        self.end(clocks)
        if self.problem:
            self._save()
        if self.problem:
            rows = "; ".join(self._csv().decode().splitlines())
            raise DepthmarkError(f"{self.problem}, so these events are not saved: {rows}")

    def _end(self, clocks: Mapping[str, float]) -> None:
        for event in self.events:
            if event.end_s is None:
                event.end_s = clocks.get(event.source)
        # A task that ends on the frame on which it started was a slip of the finger.
        self.events = [e for e in self.events if e.end_s is None or e.end_s > e.start_s]

    def _csv(self) -> bytes:
        rows = [
            (e.label, round(e.start_s, 6), "" if e.end_s is None else round(e.end_s, 6), e.source)
            for e in self.events
        ]
        count = len(_COLUMNS) if self.names_sources else len(_COLUMNS) - 1
        return csv_bytes(_COLUMNS[:count], (row[:count] for row in rows))

    def _save(self) -> None:
        """Write every file. A failure must not end the take, so the next change tries again."""
        self.problem = ""
        for path in self.paths:
            try:
                with error_context(path), replacing(path) as file:
                    file.write(self._csv())
            except DepthmarkError as error:
                self.problem = str(error)
                log.warning("the events are not saved: %s", error)
