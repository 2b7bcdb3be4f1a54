"""Draws the report's charts as inline SVG."""

from collections.abc import Sequence
from html import escape
from math import floor, log10

import numpy as np

_WIDTH, _HEIGHT = 300, 102
_LEFT, _RIGHT, _TOP, _BOTTOM = 24, 292, 26, 88
_CHARACTER_WIDTH = 5.5


def _round_step(least: float) -> float:
    """Return the smallest of 1, 2, 5, 10 and so on, or of their tenths, that is `least` or more."""
    unit = 10.0 ** floor(log10(least))
    return next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= least * 0.999)


def chart(
    title: str,
    lines: list[np.ndarray],
    start_s: float,
    duration_s: float,
    top_mm: float,
    bands: Sequence[tuple[str, float, float]] = (),
) -> str:
    """Return one chart of values over time.

    Args:
        title: What the values are, with their unit.
        lines: The (K, 2) times and values of the right and the left side, or of one signal. A row
            of NaN breaks a line.
        start_s: The time at the left edge.
        duration_s: The time that the chart spans.
        top_mm: The value that the chart must reach. It starts at 0.
        bands: The label, the start and the end of each event to shade.
    """
    step_mm = _round_step(top_mm / 3)
    steps = int(np.ceil(top_mm / step_mm))
    scale = np.array([(_RIGHT - _LEFT) / duration_s, (_TOP - _BOTTOM) / (steps * step_mm)])
    origin = np.array([_LEFT - start_s * scale[0], _BOTTOM])
    parts = [f'<text class="title" x="0" y="11">{escape(title)}</text>']
    for label, *span_s in bands:
        left, right = (origin[0] + scale[0] * np.array(span_s)).clip(_LEFT, _RIGHT)
        size = f'y="{_TOP}" width="{max(right - left - 1, 0):.1f}" height="{_BOTTOM - _TOP}"'
        parts.append(f'<rect x="{left:.1f}" {size}><title>{escape(label)}</title></rect>')
        if len(label) * _CHARACTER_WIDTH < right - left:
            parts.append(f'<text x="{left + 2:.1f}" y="{_TOP - 3}">{escape(label)}</text>')
    for value_mm in np.arange(steps + 1) * step_mm:
        y = _BOTTOM + value_mm * scale[1]
        parts.append(f'<path class="grid" d="M{_LEFT} {y:.1f}H{_RIGHT}"/>')
        parts.append(f'<text class="y" x="{_LEFT - 4}" y="{y + 3:.1f}">{value_mm:g}</text>')
    step_s = _round_step(duration_s / 5)
    for time_s in np.arange(np.ceil(start_s / step_s), (start_s + duration_s) / step_s) * step_s:
        x = origin[0] + time_s * scale[0]
        parts.append(f'<text class="x" x="{x:.1f}" y="{_HEIGHT - 3}">{time_s + 0:g} s</text>')
    for side, line in zip(("right", "left") if len(lines) > 1 else ("both",), lines, strict=True):
        path = "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in (origin + line * scale).tolist())
        path = path.removesuffix("nan,nan").replace("nan,nan", "M")
        parts += [f'<path class="{side}" d="{path}"/>'] * bool(len(line))
    if not any(map(len, lines)):
        parts.append(f'<text class="x" x="{_WIDTH / 2}" y="{_HEIGHT / 2}">Not measured</text>')
    head = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
    return f"{head}{''.join(parts)}</svg>"
