"""Reads events, as the viewer writes them or as people type them, and gives each take its own."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from depthmark.errors import DepthmarkError, error_context
from depthmark.utils.spreadsheet import NumberParser, read_table
from depthmark.utils.text import unescape_cell

REST = "rest"
_MAX_BYTES, _MAX_TIME_S = 2**24, 10**7
_ALIASES = {
    **dict.fromkeys(("event", "task"), "label"),
    **{
        f"{edge}{more}": f"{edge}_s"
        for edge in ("start", "end")
        for more in ("", "_sec", "_seconds", "_time", "_time_s")
    },
    **dict.fromkeys(("filename", "file_name"), "file"),
}
_CLOCK = re.compile(r"(?:(\d{1,3}):)?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)")


class Event(NamedTuple):
    """One performance of a task, on the clock of the results' `time_s`.

    Attributes:
        label: The task's name, as the user wrote it.
        start_s: When it began.
        end_s: When it ended. None means at the start of the next event, or the end of the take.
        file: The results that it belongs to, or "" for all of them.
        source: The camera whose clock it is on, or "" for all of them.
    """

    label: str
    start_s: float
    end_s: float | None
    file: str = ""
    source: str = ""

    @property
    def is_rest(self) -> bool:
        """Whether this is the event from which movement is measured."""
        return self.label.casefold() == REST


def read_events(path: Path) -> list[Event]:
    """Return the events of a file, in its order.

    Raises:
        DepthmarkError: The file cannot be read, or a line is unclear. The message names the line.
    """
    rows = read_table(path, ("label", "start_s", "end_s"), ("file", "source"), _MAX_BYTES, _ALIASES)
    number = NumberParser(
        _without_unit(row[key]) for _, row in rows for key in ("start_s", "end_s")
    )
    names_files, events = any(row.get("file") for _, row in rows), []
    for line, row in rows:
        with error_context(f"{path}: line {line}"):
            for column in ("label", "start_s", "file")[: 3 if names_files else 2]:
                if not row[column]:
                    raise DepthmarkError(f"its {column} is empty")
            start_s = _seconds(row["start_s"], number)
            end_s = _seconds(row["end_s"], number) if row["end_s"] else None
            if end_s is not None and end_s <= start_s:
                raise DepthmarkError(f"it starts at {start_s:g} s, and ends at {end_s:g} s")
            label, file, source = (
                unescape_cell(row.get(column, "")) for column in ("label", "file", "source")
            )
            events.append(Event(unicodedata.normalize("NFC", label), start_s, end_s, file, source))
    return events


def _without_unit(text: str) -> str:
    return text.removesuffix("s").rstrip()


def _seconds(text: str, number: NumberParser) -> float:
    """Return the time in a cell, which holds seconds, or minutes and seconds as players show."""
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds = clock.groups("0")
        return 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
    if abs(time_s := number(_without_unit(text))) > _MAX_TIME_S:
        raise DepthmarkError(f"{text} is too large: times are seconds since the take began")
    return time_s


def _spelling(name: str) -> str:
    plain = unicodedata.normalize("NFC", name).replace("\\", "/").casefold()
    return PurePosixPath(plain).as_posix()


def _names_of(path: Path) -> Iterator[str]:
    """Yield each way to name a file: with any of its folders, and with or without its suffixes."""
    full = PurePosixPath(_spelling(path.as_posix()))
    for each in {full, full.with_suffix(""), full.with_suffix("").with_suffix("")}:
        yield from (PurePosixPath(*each.parts[n:]).as_posix() for n in range(len(each.parts)))


def assign_events(
    events: list[Event], results: list[Path], events_file: Path
) -> tuple[dict[Path, list[Event]], list[str]]:
    """Share out a study's events among its files of results.

    Args:
        events: The events. One that names no file goes to every file.
        results: The absolute paths of the results.
        events_file: Where the events come from.

    Returns:
        Each file's events, and the names in the `file` column that belong to no file at all.

    Raises:
        DepthmarkError: A name fits several takes.
    """
    named: dict[str, list[Path]] = defaultdict(list)
    for path in results:
        for name in _names_of(path):
            named[name].append(path)
    assigned: dict[Path, list[Event]] = {path: [] for path in results}
    unmatched = []
    for event in events:
        beside = _spelling((events_file.absolute().parent / event.file).as_posix())
        paths = (
            (named.get(beside) or named.get(_spelling(event.file), [])) if event.file else results
        )
        if event.file and len({path.with_suffix("") for path in paths}) > 1:
            raise DepthmarkError(
                f"{events_file}: {event.file} could be {paths[0]} or {paths[-1]}: "
                "give more of its path"
            )
        for path in paths:
            assigned[path].append(event)
        unmatched += [event.file] * (not paths)
    return assigned, _unknown(unmatched, {path.parent for path in (events_file, *results)})


def _unknown(names: list[str], folders: set[Path]) -> list[str]:
    """Leave out the names of takes that exist, since the user may summarise part of a study."""

    def exists(name: str) -> bool:
        paths = [folder / name.replace("\\", "/") for folder in folders]
        suffixes = ("", ".csv", ".npz", ".jsonl")
        return any(os.path.isfile(f"{p}{suffix}") for p in paths for suffix in suffixes)  # noqa: PTH113

    return [name for name in dict.fromkeys(names) if not exists(name)]
