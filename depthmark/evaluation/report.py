"""Writes a data set's results as one HTML page, which loads nothing and runs nothing."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import cv2
import numpy as np

from depthmark.capture.readers.image_file import read_image
from depthmark.datasets.base import InputKind, Point
from depthmark.datasets.biwi import read_frame
from depthmark.evaluation.metrics import Scored
from depthmark.evaluation.predictions import surface_of
from depthmark.geometry import project
from depthmark.names import GROUPS, POINT_NAMES
from depthmark.scans.outputs import shaded
from depthmark.scans.views import head_through, render, transformed

WORST = 12  # This many of the worst files are listed.
_PICTURE_PX = 360
_OURS_BGR, _LABELS_BGR, _ERROR_BGR = (0, 220, 0), (0, 0, 255), (0, 230, 255)
# Each curve has a caption, a colour, and dashes that tell it apart in black and white.
_CURVES = {
    "files": ("Files, by the mean of their errors", "#0072b2", "none"),
    "points": ("Single errors", "#c25100", "7 4"),
}
# A set's point is one of ours, or the mean of a group of ours.
_IBUG_NAMES = {Point((number,)).name: name for number, name in enumerate(POINT_NAMES)} | {
    Point(tuple(range(group.start, group.stop))).name: f"middle of {name}"
    for name, group in GROUPS.items()
}
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<style>
body { font: 15px/1.4 system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
td, th { padding: 0.2em 0.7em; border-bottom: 1px solid #ddd; text-align: left }
td { overflow-wrap: break-word; vertical-align: top }
thead th { position: sticky; top: 0; background: #fff; box-shadow: inset 0 -1px #555 }
.figures :is(td, th) + * { text-align: right; white-space: nowrap }
.figures td:first-child, figcaption { overflow-wrap: anywhere }
svg, img { max-width: 100% }
.pictures { display: grid; grid-template-columns: repeat(4, 1fr); gap: 0.8em }
figure { margin: 0 }
tr, figure, svg, .short { break-inside: avoid }
h2, h2 + p { break-after: avoid }
@media print {
  body { font-size: 9.5pt; margin: 0; padding: 0 }
  td, th { padding: 0.2em 0.5em }
  thead th { position: static; box-shadow: none; border-color: #555 }
}
</style>"""


def page(results: dict[str, Any], worst: list[Scored], pictures: dict[str, bytes]) -> str:
    """Return the report as HTML. All text from the data set stays text.

    Args:
        results: What results.json holds.
        worst: The files with the largest errors, the worst first.
        pictures: A PNG for some or none of those files, by the file's name.
    """
    title, auc_limit = escape(f"depthmark on {results['dataset']}"), results["auc_limit"]
    unit = escape(results["error"])
    about = {
        "Files": results["split"],
        "Error": results["error"],
        "Version": f"{results['depthmark']}, with the weights {results['weights']}",
        "Unreadable files": f"{len(results['unreadable'])}, which count as missed",
        "Missing labels or photos": f"{len(results['unpaired'])}, which are left out",
    }
    parts = [
        f"{_HEAD}<title>{title}</title><h1>{title}</h1><table>",
        *(f"<tr><th>{name}</th><td>{escape(text)}</td></tr>" for name, text in about.items()),
        "</table><h2>Overall</h2>",
        "<p>A file in which no face was found is missed. Means leave misses out. The shares within "
        "each limit, and the area under the curve (AUC), count them as failures.</p>",
        _summaries("Over", results["overall"], auc_limit),
        _chart(results["curves"], results["error"]),
    ]
    if results["published"]:
        header = ["Method", "Figure", "How its protocol differs"]
        rows = [list(each.values()) for each in results["published"]]
        parts += ["<h2>Published results</h2>", _table(header, rows, has_figures=False)]
    for group, summaries in results["by_group"].items():
        parts += [f"<h2>By {escape(group)}</h2>", _summaries(group.title(), summaries, auc_limit)]
    parts += _by_point(results["by_point"], worst, auc_limit)
    parts += ["<h2>The worst files</h2>", f"<p>The error is the {unit}.</p>"]
    return "\n".join([*parts, *_worst(worst, pictures)])


def picture(kind: InputKind, scored: Scored) -> bytes:
    """Return a PNG of one file, with a line from each of its labels to our point.

    Args:
        kind: What sort of file it is.
        scored: The file, with its labels and our points.

    Raises:
        DepthmarkError: The file cannot be read.
    """
    path, labels = scored.sample.path, np.array(list(scored.sample.labels.values()))
    ours = labels[:0]
    if scored.points is not None and len(labels):
        means = (scored.points[list(p.ibug_indices)].mean(axis=0) for p in scored.sample.labels)
        ours = np.array(list(means))
    if kind == "photo":
        image = cv2.cvtColor(read_image(path), cv2.COLOR_RGB2BGR)
    elif kind == "biwi":  # It has labels for the pose alone, so all our points are drawn.
        frame = read_frame(path)
        image = cv2.cvtColor(shaded(frame.first_image, np.asarray(frame.K)), cv2.COLOR_GRAY2BGR)
        ours = ours if scored.points is None else scored.points
    else:
        head = head_through(labels if scored.points is None else scored.points)
        to_camera = head.to_camera(np.eye(3))
        depth_mm, _, K = render(surface_of(kind, path), to_camera, 2 * _PICTURE_PX)
        image = cv2.cvtColor(shaded(depth_mm, K), cv2.COLOR_GRAY2BGR)
        ours, labels = (project(transformed(points, to_camera), K) for points in (ours, labels))
    return cv2.imencode(".png", _draw(image, ours.reshape(-1, 2), labels.reshape(-1, 2)))[
        1
    ].tobytes()


def _draw(image: np.ndarray, ours_px: np.ndarray, labels_px: np.ndarray) -> np.ndarray:
    """Return a square crop around the points, with the points and the errors drawn on it."""
    both_px = np.concatenate([ours_px, labels_px])
    both_px = both_px if len(both_px) else np.array([(0, 0), image.shape[1::-1]])
    zoom = _PICTURE_PX / (1.5 * np.ptp(both_px, axis=0).max() + 1)
    shift = _PICTURE_PX / 2 - zoom * (both_px.min(axis=0) + both_px.max(axis=0)) / 2
    image = cv2.warpAffine(image, np.c_[zoom * np.eye(2), shift], (_PICTURE_PX, _PICTURE_PX))
    ours, labels = ((px * zoom + shift).round().astype(int).tolist() for px in (ours_px, labels_px))
    for our_point, label in zip(ours, labels, strict=False):  # Either of them may be empty.
        cv2.line(image, our_point, label, _ERROR_BGR, 2, cv2.LINE_AA)
    for centres, color in ((labels, _LABELS_BGR), (ours, _OURS_BGR)):
        for centre in centres:
            cv2.circle(image, centre, 3, color, -1, cv2.LINE_AA)
    return image


def _table(
    header: Sequence[str], rows: Sequence[Sequence[object]], has_figures: bool = True
) -> str:
    """Return a table whose header is repeated on each printed page. A short one is not split."""

    def row(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    classes = "figures " * has_figures + "short" * (len(rows) <= WORST)
    body = "".join(row("td", cells) for cells in rows)
    return (
        f'<table class="{classes}"><thead>{row("th", header)}</thead><tbody>{body}</tbody></table>'
    )


def _summaries(title: str, summaries: dict[str, dict[str, Any]], auc_limit: float) -> str:
    limits = next(iter(summaries.values()))["within"]
    header = [title, "Count", "Missed", "Mean ± SD", *(f"≤ {limit}" for limit in limits)]
    rows = [
        [name, s["count"], s["missed"]]
        + ["" if s["mean"] is None else f"{s['mean']:.2f} ± {s['deviation']:.2f}"]
        + [f"{share:.1%}" for share in s["within"].values()]
        + [f"{s['auc']:.3f}"]
        for name, s in summaries.items()
    ]
    return _table([*header, f"AUC to {auc_limit:g}"], rows)


def _by_point(by_point: dict[str, Any], files: list[Scored], auc_limit: float) -> list[str]:
    points = [point for each in files for point in each.sample.labels]
    if any(each.sample.rotation is not None for each in files):
        return ["<h2>By angle</h2>", _summaries("Angle", by_point, auc_limit)]
    # Fine-tuned weights have their own names for points, and those may be numbers too.
    names = {} if any(point.own_name for point in points) else _IBUG_NAMES
    named = {f"{key} {names.get(key.lstrip('≈'), '')}".strip(): s for key, s in by_point.items()}
    notes = ["The numbers are iBUG's, from 0. Left and right are the person's own."] * bool(names)
    if any(key.startswith("≈") for key in by_point):
        notes.append("A point marked ≈ is defined differently in this set, so it is in no total.")
    return ["<h2>By point</h2>", f"<p>{' '.join(notes)}</p>", _summaries("Point", named, auc_limit)]


def _worst(worst: list[Scored], pictures: dict[str, bytes]) -> list[str]:
    errors = {s.name: "missed" if s.points is None else f"{s.error:.2f}" for s in worst}
    parts = [_table(["File", "Error"], list(errors.items()))]
    if pictures:
        parts += [
            "<h2>Their pictures</h2>",
            "<p>Our points are green, and the labels are red. Each error is a yellow line.</p>",
            '<div class="pictures">',
        ]
        for name, png in pictures.items():
            image = f'<img alt="" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
            error = "Missed" if errors[name] == "missed" else f"Error {errors[name]}"
            parts.append(
                f"<figure>{image}<figcaption><b>{error}</b><br>{escape(name)}</figcaption></figure>"
            )
        parts.append("</div>")
    return parts


def _chart(curves: dict[str, list[float]], unit: str) -> str:
    """Return the cumulative error distribution as SVG."""
    left, top, width, height, title = 70, 40, 500, 250, "Cumulative error distribution"
    middle, bottom, most = left + width // 2, top + height, curves["error"][-1]

    def text(x: float, y: float, words: str, style: str = 'text-anchor="middle"') -> str:
        return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'

    parts = [
        text(middle, top - 16, title, 'text-anchor="middle" font-size="15" font-weight="bold"'),
        text(middle, bottom + 42, f"Error ({unit})"),
        text(
            -(top + height // 2),
            16,
            "Share with at most this error",
            'text-anchor="middle" transform="rotate(-90)"',
        ),
    ]
    for step in range(6):
        x, y = left + width * step // 5, bottom - height * step // 5
        parts += [
            f'<path d="M{x} {top}V{bottom}M{left} {y}h{width}" stroke="#ddd"/>',
            text(x, bottom + 18, f"{most * step / 5:g}"),
            text(left - 6, y + 5, f"{20 * step}%", 'text-anchor="end"'),
        ]
    for number, (name, (caption, color, dashes)) in enumerate(_CURVES.items()):
        stroke = f'fill="none" stroke="{color}" stroke-width="2" stroke-dasharray="{dashes}"'
        line = " ".join(
            f"{left + width * error / most:.1f},{bottom - height * share:.1f}"
            for error, share in zip(curves["error"], curves[name], strict=True)
        )
        x, y = left + 330 * number, bottom + 68
        parts += [
            f'<polyline points="{line}" {stroke}/>',
            f'<path d="M{x} {y - 4}h29" {stroke}/>',
            text(x + 36, y, caption, ""),
        ]
    size = 'viewBox="0 0 600 370" width="600" font-size="13"'
    return f'<svg role="img" aria-label="{title}" {size}>{"".join(parts)}</svg>'
