"""The manual of `depthmark summarize` is true: its example is run from its own text."""

import csv
import re
import shlex
from itertools import product

from helpers import ROOT, run
from pytest import approx

from depthmark.summary.figures import PARTS, SIDES
from depthmark.summary.table import HEADER

MANUAL = (ROOT / "docs" / "study.md").read_text(encoding="utf-8")


def test_the_worked_example_gives_the_table_that_it_shows(tmp_path, monkeypatch):
    example = MANUAL.split("## A worked example")[1]
    events, commands = re.findall(r"```\w+\n(.*?)```", example, re.DOTALL)[:2]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "events.csv").write_text(events)
    for program, *arguments in map(shlex.split, commands.splitlines()):
        done = run(*arguments)
        assert (program, done.returncode) == ("depthmark", 0), done.stderr

    lines = re.search(r"(^\|.*\n)+", example, re.MULTILINE)[0].splitlines()
    columns, _, *shown = (re.findall(r"[\w.]+", line) for line in lines)
    with (tmp_path / "summary" / "summary.csv").open(encoding="utf-8", newline="") as file:
        rows = [[row[column] for column in columns] for row in csv.DictReader(file)]
    for (label, *numbers), (shown_label, *shown_numbers) in zip(rows, shown, strict=True):
        assert (label, numbers[0]) == (shown_label, shown_numbers[0])
        assert list(map(float, numbers)) == approx(list(map(float, shown_numbers)), abs=1)
    assert "<h2>smile" in (tmp_path / "summary" / "summary.html").read_text(encoding="utf-8")


def test_the_manual_defines_every_column():
    defined = {
        name.replace("SIDE", side).replace("PART", part)
        for name, side, part in product(re.findall(r"`(\w+)`", MANUAL), SIDES, PARTS)
    }
    assert {column.removesuffix("_sd") for column in HEADER} <= defined
