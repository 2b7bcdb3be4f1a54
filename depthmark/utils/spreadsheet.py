"""Reads tables that people type or save in a spreadsheet."""

import csv
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TextIO

from depthmark.errors import DepthmarkError, error_context

_SEPARATORS = (",", ";", "\t", "|", " ")
_MAX_TITLE_LINES, _MAX_HEADER_CHARACTERS = 50, 2**16
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., '\u00a0\u202f])\d{3}(\1\d{3})*(?!\1)[.,]\d+")

type Row = tuple[int, dict[str, str]]  # These are the line's number, and its cells by column.


class NoHeaderError(DepthmarkError):
    """No line near the top of a file names the columns that are needed."""


def column_name(typed: str) -> str:
    """Return a heading in lower case with underscores, so that "Start (s)" becomes start_s."""
    return "_".join(re.findall(r"[^\W_]+", typed.lower()))


def find_header(
    file: TextIO, needed: Collection[str], aliases: Mapping[str, str] = {}
) -> tuple[list[str], str, int]:
    """Read past any title, up to and including the line that names the needed columns.

    Args:
        file: A text file that was opened with `newline=""`.
        needed: The names of the columns, as `column_name` gives them.
        aliases: The usual name for each other name that people give to a column.

    Returns:
        The headings as they were typed, the separator of the cells, and the line's number.

    Raises:
        NoHeaderError: There is no such line.
    """
    lines = iter(lambda: file.readline(_MAX_HEADER_CHARACTERS), "")
    for number, line in enumerate(islice(lines, _MAX_TITLE_LINES), 1):
        for separator in _SEPARATORS:
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if {aliases.get(name, name) for name in map(column_name, header)} >= set(needed):
                return [heading.strip() for heading in header], separator, number
    raise NoHeaderError(f"a line near its top must name the columns {', '.join(needed)}")


def read_table(
    path: Path,
    needed: Collection[str],
    optional: Collection[str],
    max_bytes: int,
    aliases: Mapping[str, str] = {},
) -> list[Row]:
    """Return the rows of a UTF-8 table, with any separator and with or without a title.

    Args:
        path: The file.
        needed: The columns that it must have.
        optional: The other columns to return, if it has them.
        max_bytes: The size of the largest file to read.
        aliases: The usual name for each other name that people give to a column.

    Returns:
        The rows that are not empty. Cells that a short row lacks are empty.

    Raises:
        DepthmarkError: The file is unreadable or too large, or its columns are unclear.
    """
    with error_context(path, UnicodeError, csv.Error, description="save it as CSV in UTF-8"):
        if path.stat().st_size > max_bytes:
            raise DepthmarkError(f"it may have at most {max_bytes} bytes")
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, separator, first = find_header(file, needed, aliases)
            names = [aliases.get(name, name) for name in map(column_name, header)]
            places = {name: names.index(name) for name in (*needed, *optional) if name in names}
            if twice := [name for name in places if names.count(name) > 1]:
                raise DepthmarkError(f"it has two columns for {twice[0]}")
            width = max(place for place, heading in enumerate(header) if heading) + 1
            rows = []
            for line, cells in _filled_rows(file, separator, first):
                if any(cells[width:]):
                    raise DepthmarkError(
                        f"line {line}: it has {len(cells)} cells, and the header names {width}"
                    )
                if cells[:width] != header[:width]:  # Pasted tables repeat their header.
                    cells += [""] * (width - len(cells))
                    rows.append((line, {name: cells[place] for name, place in places.items()}))
            return rows


def _filled_rows(file: TextIO, separator: str, first: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield first + reader.line_num, cells


class NumberParser:
    """Parses the numbers of one table, which may have decimal points or decimal commas.

    Args:
        cells: All the table's numbers, which show which decimal mark it uses.
    """

    def __init__(self, cells: Iterable[str]) -> None:
        marks = {
            (max(".,", key=cell.rfind), bool(_THOUSANDS.fullmatch(cell)))
            for cell in cells
            if "." in cell or "," in cell
        }
        used, certain = {mark for mark, _ in marks}, {mark for mark, doubt in marks if not doubt}
        self._doubtful = used - certain if len(used) > 1 else set()

    def __call__(self, text: str) -> float:
        """Return the value of a cell, or raise `DepthmarkError` if it is no clear number."""
        plain = text.replace("\N{MINUS SIGN}", "-")
        if _THOUSANDS.fullmatch(plain) and plain[-4] in self._doubtful:
            raise DepthmarkError(
                f"{text!r} could be a decimal or thousands, since the table has both points and "
                "commas in its numbers: use one decimal mark, and no thousands separator"
            )
        if grouped := _GROUPED.fullmatch(plain):
            plain = plain.replace(grouped[1], "")
        try:
            number = float(plain.replace(",", "."))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise DepthmarkError(f"{text!r:.40} is not a number")
        return number
