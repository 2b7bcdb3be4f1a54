"""Writes a study's summary as one HTML page, which has no script and loads nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from html import escape
from pathlib import Path

import numpy as np

from depthmark._version import __version__
from depthmark.summary.charts import chart
from depthmark.summary.figures import FIGURES, Estimate
from depthmark.summary.measures.by_event import Curves, EventSummary, TakeSummary

_MIN_TOP_MM = 6.0  # On a smaller scale, noise would look like movement.
_WARN_BELOW_FRACTION = 0.8
_LEFT_OUT = {
    "frames_missing": "not in the results",
    "frames_no_face": "without the face",
    "frames_no_depth": "without depth",
    "frames_low_score": "with a low score",
    "frames_hidden": "with points unseen",
}
_KEY = " ".join(
    f'<svg class="key"><path class="{side}" d="M0 4H24"/></svg> {side}'
    for side in ("right", "left")
)


def report_html(takes: list[TakeSummary], problems: list[str], min_score: float) -> str:
    """Return the page, which has a section for each label with its takes side by side.

    Args:
        takes: The study's takes.
        problems: What is missing from them.
        min_score: The least score that a usable frame had.
    """
    sources = Counter(take.file for take in takes)
    names = [escape(t.file + f" ({t.source})" * (sources[t.file] > 1)) for t in takes]
    by_label: dict[str, list[tuple[int, EventSummary]]] = defaultdict(list)
    for number, take in enumerate(takes):
        for event in take.events:
            by_label[event.label.casefold()].append((number, event))
    labels = [escape(events[0][1].label) for events in by_label.values()]
    sections = [_section("takes", "Whole takes", _take_cards(takes, names))]
    for place, events in enumerate(by_label.values()):
        sections.append(_section(f"e{place}", labels[place], _event_cards(events, names)))
    links = "".join(f'<a href="#e{place}">{label}</a>' for place, label in enumerate(labels))
    boxes = "".join(
        f'<label><input type="checkbox" id="t{number}" checked> {name}</label>'
        for number, name in enumerate(names)
    )
    hiding = "".join(
        f"body:has(#t{n}:not(:checked)) .t{n} {{ display: none; }}\n" for n in range(len(takes))
    )
    if len({(take.depthmark, take.weights) for take in takes if take.weights}) > 1:
        problems = [
            "These takes were tracked with different versions or weights, whose figures differ. "
            "Track their recordings again before you compare them.",
            *problems,
        ]
    items = "".join(f"<li>{escape(problem)}</li>" for problem in problems)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Summary of facial movement</title>
<style>{Path(__file__).with_suffix(".css").read_text(encoding="utf-8")}{hiding}</style></head><body>
<h1>Summary of facial movement</h1>
<p class="notice">This is a research tool. It is not a medical device, and has not been validated
for diagnosis or treatment.</p>
<p>Left and right are the subject's own. After ± comes one standard uncertainty, and a ratio is the
smaller side over the larger. Frames with a score under {min_score:g} or with hidden points are left
out, and a dash marks what could not be measured. The same figures are in summary.csv. Written by
depthmark {__version__}.</p>
{f'<ul class="problems">{items}</ul>' if items else ""}
<nav><p>Events: {links}</p></nav>
{f"<form><p>Compare: {boxes}</p></form>" if len(takes) > 1 else ""}
{"".join(sections)}
</body></html>
"""


def _section(anchor: str, title: str, cards: Iterable[str]) -> str:
    heading = f"<h2>{title} <small>{_KEY}</small></h2>"
    return f'<section id="{anchor}">{heading}<div class="cards">{"".join(cards)}</div></section>\n'


def _tops_mm(curves: list[Curves]) -> dict[str, float]:
    """Return the top of each chart's scale, which all the takes in a section share."""
    return {
        title: max(
            np.fmax.reduce(line[:, 1], initial=_MIN_TOP_MM)
            for each in curves
            for line in each[title]
        )
        for title in curves[0]
    }


def _take_cards(takes: list[TakeSummary], names: list[str]) -> Iterable[str]:
    tops_mm = _tops_mm([take.curves for take in takes])
    for number, take in enumerate(takes):
        bands = [(event.label, event.start_s, event.end_s) for event in take.events]
        start_s, end_s = take.span_s
        charts = (
            chart(title, lines, start_s, end_s - start_s, tops_mm[title], bands)
            for title, lines in take.curves.items()
        )
        origin = f"Tracked by depthmark {escape(take.depthmark)}. " * bool(take.depthmark)
        if take.reference != "rest":
            origin += 'No event is called "rest", so movement is measured from the median face.'
        notes = "".join(f'<p class="warning">{escape(note)}</p>' for note in take.notes)
        yield _card(number, names[number], f"{''.join(charts)}<p>{origin}</p>{notes}")


def _event_cards(events: list[tuple[int, EventSummary]], names: list[str]) -> Iterable[str]:
    tops_mm = _tops_mm([event.curves for _, event in events])
    longest_s = max(0.1, *(event.end_s - event.start_s for _, event in events))
    measured = {column for _, event in events for column in event.estimates}
    has_trials = any(event.trial > 1 for _, event in events)
    for number, event in events:
        charts = (
            chart(title, lines, event.start_s, longest_s, tops_mm[title])
            for title, lines in event.curves.items()
        )
        usable = event.counts["usable_fraction"]
        span = f"From {event.start_s:.1f} to {event.end_s:.1f} s, {usable:.0%} of frames usable"
        kind = ' class="warning"' * (usable < _WARN_BELOW_FRACTION)
        body = f"<p{kind}>{span}</p>{''.join(charts)}{_table(event, measured)}{_footnote(event)}"
        yield _card(number, names[number] + f", trial {event.trial}" * has_trials, body)


def _card(number: int, title: str, body: str) -> str:
    return f'<article class="t{number}"><h3>{title}</h3>{body}</article>\n'


def _table(event: EventSummary, measured: set[str]) -> str:
    """Return an event's figures, without the groups that no take in the section has."""
    rows = []
    for title, figures in FIGURES.items():
        if measured.isdisjoint(column for figure in figures for column in figure.columns):
            continue
        sides = '<th class="right">Right</th><th class="left">Left</th>' * figures[0].sided
        ratio = "<th>Ratio</th>" if figures[0].has_ratio else "<th></th>" * figures[0].sided
        width = 1 if figures[0].sided else 4
        rows.append(f'<tr class="group"><th colspan="{width}">{title}</th>{sides}{ratio}</tr>')
        for figure in figures:
            cells = "".join(_cell(name, event.estimates.get(name)) for name in figure.columns)
            rows.append(f"<tr><th>{figure.title}</th>{cells}</tr>")
    return f"<table>{''.join(rows)}</table>"


def _cell(column: str, estimate: Estimate | None) -> str:
    if estimate is None:
        return "<td>\N{EN DASH}</td>"
    is_coarse = column.endswith(("_count", "_mm_s", "_deg"))
    decimals = 0 if is_coarse else 1 if column.endswith("_mm") else 2
    value, sd = (f"{round(each, decimals) + 0.0:.{decimals}f}" for each in estimate)
    return f"<td>{value} <small>±{sd}</small></td>"


def _footnote(event: EventSummary) -> str:
    causes = [
        f"{event.counts[key]} {cause}" for key, cause in _LEFT_OUT.items() if event.counts[key]
    ]
    text = f"Of {event.counts['frames']} frames: {', '.join(causes)}. " * bool(causes)
    if signal := event.repetition_signal:
        text += f"The movement that repeats is the {signal.replace('_', ' ')}."
    return f"<p>{text}</p>" * bool(text)
