"""Encodes a scan's landmarks and mesh as the files that other programs read."""

from collections.abc import Iterable
from itertools import compress
from typing import Any

import cv2
import numpy as np
import orjson

from depthmark.geometry import project, rotation_from_angles
from depthmark.mesh import MESH_TRIANGLES, MESH_VERSION
from depthmark.models.spec import COMPONENTS
from depthmark.names import POINT_NAMES
from depthmark.scans.landmarks import Scan
from depthmark.scans.surface import Surface
from depthmark.scans.views import around, render, transformed
from depthmark.utils.text import csv_bytes, one_line

FORMAT = 1
_MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.3.json#"
)
_PARTS = {int(point): part for part, points in COMPONENTS.items() for point in points}
_PREVIEW_PX, _PREVIEW_YAWS_DEG = 400, (45, 0, -45)
_ON_SURFACE_BGR, _OVER_HOLE_BGR = (40, 200, 0), (0, 0, 255)


def scan_map(scan: Scan) -> dict[str, Any]:
    """Return the scan's landmarks as plain values, for its JSON file."""
    fields = {name: getattr(scan, name).tolist() for name in ("points", "sigma", "over_hole")}
    own = {} if scan.names is POINT_NAMES else {"names": scan.names}
    return {"version": FORMAT, "doubt_mm": scan.doubt_mm, **fields, **own}


def _labels(scan: Scan) -> list[tuple[str, str]]:
    """Return each point's label, and its part of the face."""
    if scan.names is POINT_NAMES:
        return [(str(n), _PARTS[n]) for n in range(len(scan.names))]
    return [(name, "") for name in scan.names]


def as_json(values: dict[str, Any]) -> bytes:
    """Return the values as one line of JSON."""
    return orjson.dumps(values, option=orjson.OPT_APPEND_NEWLINE)


def as_csv(scan: Scan) -> bytes:
    """Return a CSV file with one row for each point."""
    rows = zip(
        _labels(scan),
        scan.points.tolist(),
        scan.sigma.tolist(),
        scan.over_hole.tolist(),
        strict=True,
    )
    return csv_bytes(
        ["point", "part", "x", "y", "z", "sigma", "over_hole"],
        ([*labels, *point, sigma, int(hole)] for labels, point, sigma, hole in rows),
    )


def as_markups(scan: Scan, file_header: bytes) -> bytes:
    """Return the points as 3D Slicer's markups. `file_header` is the start of the scan's file."""
    points = [
        {
            "label": label,
            "description": ", ".join(filter(None, (part, "over a hole" * hole))),
            "position": point,
        }
        for (label, part), point, hole in zip(
            _labels(scan), scan.points.tolist(), scan.over_hole.tolist(), strict=True
        )
    ]
    system = _slicer_axes(file_header)
    markup = {"type": "Fiducial", "coordinateSystem": system, "controlPoints": points}
    return as_json({"@schema": _MARKUPS_SCHEMA, "markups": [markup]})


def _slicer_axes(file_header: bytes) -> str:
    """Return the axes that 3D Slicer takes a scan to have. What we write must agree with them."""
    return "RAS" if b"SPACE=RAS" in file_header else "LPS"


def as_ply(scan: Scan, file_header: bytes) -> bytes:
    """Return the fitted mesh as a PLY file. `file_header` is the start of the scan's file."""
    assert scan.mesh is not None
    lines = [
        "ply",
        "format ascii 1.0",
        f"comment depthmark mesh {MESH_VERSION}, SPACE={_slicer_axes(file_header)}",
        f"element vertex {len(scan.mesh)}",
        *(f"property double {axis}" for axis in "xyz"),
        f"element face {len(MESH_TRIANGLES)}",
        "property list uchar int vertex_indices",
        "end_header",
        *(f"{x:.9g} {y:.9g} {z:.9g}" for x, y, z in scan.mesh.tolist()),
        *(f"3 {a} {b} {c}" for a, b, c in MESH_TRIANGLES.tolist()),
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def as_preview(scan: Scan, surface: Surface) -> bytes:
    """Return a PNG of three shaded views of the scan, with its points."""
    surface, panels = around(surface, scan.head), []
    for yaw_deg in _PREVIEW_YAWS_DEG:
        to_camera = scan.head.to_camera(rotation_from_angles(yaw_deg, 0, 0))
        depth_mm, _, K = render(surface, to_camera, _PREVIEW_PX)
        panel = cv2.cvtColor(shaded(depth_mm, K), cv2.COLOR_GRAY2BGR)
        points_mm = transformed(scan.points, to_camera)
        pixels = project(points_mm, K).round().astype(int).clip(0, _PREVIEW_PX - 1).tolist()
        for (x, y), z_mm, over_hole in zip(pixels, points_mm[:, 2], scan.over_hole, strict=True):
            if not 0 < depth_mm[y, x] < z_mm - 10:  # Otherwise it is on the far side.
                color = _OVER_HOLE_BGR if over_hole else _ON_SURFACE_BGR
                cv2.circle(panel, (x, y), 2, color, -1, cv2.LINE_AA)
        panels.append(panel)
    return cv2.imencode(".png", np.hstack(panels))[1].tobytes()


def shaded(depth_mm: np.ndarray, K: np.ndarray) -> np.ndarray:
    """Return a depth image as a uint8 picture that is lit from the camera."""
    slopes = np.array(np.gradient(depth_mm.astype(np.float32))) * K[0, 0] / np.maximum(depth_mm, 1)
    facing = 1 / np.sqrt(1 + (slopes**2).sum(axis=0))
    return ((50 + 190 * facing) * (depth_mm > 0)).astype(np.uint8)


def _least_certain_first(scans: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(scans, key=lambda scan: (-scan["doubt_mm"], scan["file"]))


def as_table(scans: list[dict[str, Any]]) -> bytes:
    """Return a CSV file with a row for each scan, given as its `scan_map` with a `file` key."""
    names = scans[0].get("names", range(len(POINT_NAMES)))
    header = ["file", "doubt_mm", "over_hole", *(f"{a}_{n}" for n in names for a in "xyz")]
    rows = (
        [s["file"], s["doubt_mm"], " ".join(map(str, compress(names, s["over_hole"])))]
        + np.ravel(s["points"]).tolist()
        for s in _least_certain_first(scans)
    )
    return csv_bytes(header, rows)


def as_tps(scans: Iterable[dict[str, Any]]) -> bytes:
    """Return the same scans as `as_table` in the TPS format of morphometrics programs."""
    lines = []
    for scan in _least_certain_first(scans):
        points = (" ".join(map(np.format_float_positional, point)) for point in scan["points"])
        lines += [f"LM3={len(scan['points'])}", *points, f"ID={one_line(scan['file'])}"]
    return "".join(f"{line}\n" for line in lines).encode()
