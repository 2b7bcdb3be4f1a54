"""Makes users' text safe for the terminal, for JSON and for spreadsheets."""

import csv
import io
from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(file_name: str) -> str:
    """Return a file's name with a question mark for each byte that is not valid text."""
    return file_name.encode(errors="replace").decode()


def one_line(text: str) -> str:
    """Return the text with a space for each line break or control character."""
    return "".join(c if c.isprintable() else " " for c in text)


def csv_bytes(header: list[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Return a table as CSV. Text that a spreadsheet would run as a formula gets a quote first."""

    def cell(value: object) -> object:
        is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
        return f"'{value}" if is_formula else value

    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(cell, row) for row in rows)])
    return text.getvalue().encode()


def unescape_cell(cell: str) -> str:
    """Return a cell's text without the quote that `csv_bytes` puts before a formula."""
    is_escaped = cell.startswith("'") and cell[1:].lstrip().startswith(_FORMULA_STARTS)
    return cell[1:] if is_escaped else cell
