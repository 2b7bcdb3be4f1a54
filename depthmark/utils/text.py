"""Users' text, made safe for where it goes."""

import csv
import io
from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(file_name: str) -> str:
    """A name may hold bytes that are no text."""
    return file_name.encode(errors="replace").decode()


def one_line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def csv_bytes(header: list[str], rows: Iterable[Iterable[object]]) -> bytes:
    """A spreadsheet would run a cell of text that starts like a formula."""

    def cell(value: object) -> object:
        is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
        return f"'{value}" if is_formula else value

    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(cell, row) for row in rows)])
    return text.getvalue().encode()
