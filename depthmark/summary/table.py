"""Writes a study's summary as one tidy CSV, with a row for each take and event."""

from collections.abc import Iterator
from math import isfinite

from depthmark.summary.figures import COLUMNS, Estimate
from depthmark.summary.measures.by_event import COUNT_COLUMNS, TakeSummary
from depthmark.utils.text import csv_bytes

FORMAT = 1  # This is the version of the table's layout, which a new column does not change.
HEADER = [
    *("file", "source", "label", "trial", "start_s", "end_s"),
    *(f"{column}{suffix}" for column in COLUMNS for suffix in ("", "_sd")),
    "repetition_signal",
    *COUNT_COLUMNS,
    *("face_ids", "reference", "notes", "depthmark", "weights", "format"),
]


def _cell(value: float) -> float | str:
    if not isfinite(value):
        return ""
    return value if isinstance(value, int) else round(float(value), 3) + 0.0  # This avoids -0.0.


def _rows(take: TakeSummary) -> Iterator[list[object]]:
    ids, notes = " ".join(map(str, take.face_ids)), " ".join(take.notes)
    for event in take.events:
        figures = (value for name in COLUMNS for value in event.estimates.get(name, Estimate()))
        yield [
            *(take.file, take.source, event.label, event.trial),
            *map(_cell, (event.start_s, event.end_s, *figures)),
            event.repetition_signal,
            *map(_cell, event.counts.values()),
            *(ids, take.reference, notes, take.depthmark, take.weights, FORMAT),
        ]


def table_csv(takes: list[TakeSummary]) -> bytes:
    """Return the table. A figure that could not be measured is an empty cell."""
    return csv_bytes(HEADER, (row for take in takes for row in _rows(take)))
