"""A data set's results as one HTML page, which loads nothing and runs nothing."""

import base64
from collections.abc import Iterable
from html import escape
from typing import Any

import cv2
import numpy as np

from depthmark.capture.readers.image_file import read_image
from depthmark.datasets.base import InputKind
from depthmark.datasets.biwi import read_frame
from depthmark.evaluation.metrics import Scored
from depthmark.evaluation.predictions import surface_of
from depthmark.geometry import project
from depthmark.scans.outputs import shaded
from depthmark.scans.views import head_through, render, transformed

WORST = 12
_PICTURE_PX = 240
_OURS_BGR, _LABELS_BGR = (0, 200, 0), (0, 0, 255)
_CURVES = {"files": "#1b6ca8", "points": "#d9730d"}
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<style>
body { font: 15px/1.4 sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0 }
td, th { padding: 0.2em 0.8em; border-bottom: 1px solid #ddd; text-align: left }
figure { display: inline-block; width: 240px; margin: 0.3em; overflow-wrap: anywhere }
</style>"""


def _table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def _summaries(title: str, summaries: dict[str, dict[str, Any]], auc_limit: float) -> str:
    limits = next(iter(summaries.values()))["within"]
    header = [title, "Count", "Missed", "Mean ± deviation", *(f"≤ {t}" for t in limits)]
    rows = (
        [name, s["count"], s["missed"]]
        + ["" if s["mean"] is None else f"{s['mean']:.2f} ± {s['deviation']:.2f}"]
        + [f"{share:.1%}" for share in s["within"].values()]
        + [f"{s['auc']:.3f}"]
        for name, s in summaries.items()
    )
    return _table([*header, f"AUC to {auc_limit:g}"], rows)


def _chart(curves: dict[str, list[float]], unit: str) -> str:
    most, parts = curves["error"][-1], []
    for step in range(6):
        x, y = 50 + 100 * step, 270 - 50 * step
        parts += [
            f'<path d="M{x} 20V270M50 {y}H550" stroke="#ddd"/>',
            f'<text x="{x}" y="288" text-anchor="middle">{most * step / 5:g}</text>',
            f'<text x="44" y="{y + 5}" text-anchor="end">{20 * step}%</text>',
        ]
    for row, (name, color) in enumerate(_CURVES.items()):
        steps = zip(curves["error"], curves[name], strict=True)
        line = " ".join(f"{50 + 500 * e / most:.1f},{270 - 250 * share:.1f}" for e, share in steps)
        parts += [
            f'<polyline points="{line}" fill="none" stroke="{color}" stroke-width="2"/>',
            f'<text x="465" y="{240 + 18 * row}" fill="{color}">{name}</text>',
        ]
    parts.append(f'<text x="300" y="310" text-anchor="middle">{escape(unit)}</text>')
    return f'<svg viewBox="0 0 570 320" width="570" font-size="13">{"".join(parts)}</svg>'


def picture(kind: InputKind, scored: Scored) -> bytes:
    """A PNG of one file, with our points and its labels."""
    path, labels = scored.sample.path, np.array(list(scored.sample.labels.values()))
    drawn = [np.empty((0, labels.shape[-1])) if scored.points is None else scored.points, labels]
    if kind == "photo":
        image = cv2.cvtColor(read_image(path), cv2.COLOR_RGB2BGR)
    elif kind == "biwi":
        frame = read_frame(path)
        image = cv2.cvtColor(shaded(frame.first_image, np.asarray(frame.K)), cv2.COLOR_GRAY2BGR)
    else:
        to_camera = head_through(labels if scored.points is None else scored.points).to_camera(
            np.eye(3)
        )
        depth_mm, _, K = render(surface_of(kind, path), to_camera, 2 * _PICTURE_PX)
        image = cv2.cvtColor(shaded(depth_mm, K), cv2.COLOR_GRAY2BGR)
        drawn = [project(transformed(points, to_camera), K) for points in drawn]
    drawn = [points.reshape(-1, 2) for points in drawn]
    everything = (
        np.concatenate(drawn) if any(map(len, drawn)) else np.array([(0, 0), image.shape[1::-1]])
    )
    zoom = _PICTURE_PX / (1.5 * np.ptp(everything, axis=0).max() + 1)
    shift = _PICTURE_PX / 2 - zoom * (everything.min(axis=0) + everything.max(axis=0)) / 2
    image = cv2.warpAffine(image, np.c_[zoom * np.eye(2), shift], (_PICTURE_PX, _PICTURE_PX))
    for points, color in zip(drawn, (_OURS_BGR, _LABELS_BGR), strict=True):
        for centre in (points * zoom + shift).round().astype(int).tolist():
            cv2.circle(image, centre, 1, color, -1, cv2.LINE_AA)
    return cv2.imencode(".png", image)[1].tobytes()


def page(results: dict[str, Any], worst: list[Scored], pictures: dict[str, bytes]) -> str:
    title, auc_limit = escape(f"depthmark on {results['dataset']}"), results["auc_limit"]

    def error(scored: Scored) -> str:
        return "missed" if scored.points is None else f"{scored.error:.2f}"

    parts = [
        f"{_HEAD}<title>{title}</title><h1>{title}</h1>",
        _table(
            ["Files", results["split"]],
            [
                ["Error", results["error"]],
                ["Version", f"{results['depthmark']}, weights {results['weights']}"],
                ["Unreadable, so missed", len(results["unreadable"])],
            ],
        ),
        "<p>Means leave misses out. Shares and AUC count them as failures. Points have iBUG's "
        "numbers, or with fine-tuned weights their own. One marked ≈ is defined otherwise in this "
        "set, so it is in no total.</p>",
        _summaries("Over", results["overall"], auc_limit),
        _chart(results["curves"], results["error"]),
    ]
    if results["published"]:
        rows = (each.values() for each in results["published"])
        parts += ["<h2>Published</h2>", _table(["Method", "Figure", "Its protocol differs"], rows)]
    for group, summaries in [*results["by_group"].items(), ("point", results["by_point"])]:
        parts += [f"<h2>By {escape(group)}</h2>", _summaries(group.title(), summaries, auc_limit)]
    parts += ["<h2>The worst</h2>", _table(["File", "Error"], ([s.name, error(s)] for s in worst))]
    parts += ["<p>Ours are green, and the labels red.</p>"] * bool(pictures)
    for name, png in pictures.items():
        image = f'<img alt="" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        parts.append(f"<figure>{image}<figcaption>{escape(name)}</figcaption></figure>")
    return "\n".join(parts)
