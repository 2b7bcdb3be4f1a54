"""The head model's fit on real faces: the mesh against the depth, and the weights at rest."""

import re
import statistics
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker, metric_faces, spaced
from depthmark.benchmarks.accuracy.real.kinect import read_stills
from depthmark.capture.sources import open_source
from depthmark.engine.tracker import Tracker
from depthmark.errors import DepthmarkError
from depthmark.face import Face
from depthmark.frame import Frame
from depthmark.geometry import project
from depthmark.mesh import MESH_TRIANGLES
from depthmark.names import ACTION_UNIT_PRESENT

_MIN_FACING = 0.5  # The skin counts if it is turned less than 60° from the camera.
# How each set names a person's photos: the neutral one, the smiling one, and others at rest.
_PHOTO_SETS = {
    "imm": {
        "neutral": "*-1?.jpg",
        "smiling": "*-2?.jpg",
        "other_light": "*-5?.jpg",
        "turned": "*-3?.jpg",
    },
    "london": {
        "neutral": "neutral_front/*.jpg",
        "smiling": "smiling_front/*.jpg",
        "turned": "neutral_left_3quarter/*.jpg",
    },
}
_REST_WEIGHT, _REST_WEIGHT_WITHOUT_NEUTRAL = 0.2, 0.3


def mesh(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return the mesh's gap to the depth, on the clips' mannequin or on the Kinect stills."""
    is_clip = (folder / "mannequin.npz").exists()
    if is_clip:
        frames = list(open_source(folder / "mannequin.npz"))[:limit]
    else:
        frames = [still.frame for still in spaced(list(read_stills(folder)), limit)]
    return {
        mode: _score_mesh(frames, new_tracker(mode=mode), is_clip) for mode in ("fused", "depth")
    }


def _score_mesh(frames: list[Frame], tracker: Tracker, is_clip: bool) -> dict[str, Any]:
    gaps_mm = []
    for frame in frames:
        if not is_clip:
            tracker.reset()
        gaps_mm += [mesh_gaps_mm(face, frame) for face in metric_faces(tracker, frame)[:1]]
    figures: dict[str, Any] = {"frames": len(frames), "found": len(gaps_mm)}
    if gaps_mm:
        along_z_mm, facing = np.concatenate(gaps_mm, axis=1)
        figures["median_mm"] = np.median(along_z_mm[facing > _MIN_FACING])
        figures["with_grazing_skin_mm"] = np.median(along_z_mm)
    return figures


def mesh_gaps_mm(face: Face, frame: Frame) -> np.ndarray:
    """Return (2, N) for the vertices that face the camera and have a reading under them.

    The first row is the gap in z to that reading, and the second the cosine to the camera's ray.
    """
    assert frame.depth is not None and frame.K is not None and frame.depth_scale is not None
    vertices_mm = face.mesh_mm
    assert vertices_mm is not None
    a, b, c = vertices_mm[MESH_TRIANGLES.T]
    normals = np.zeros_like(vertices_mm)
    np.add.at(normals, MESH_TRIANGLES, np.cross(b - a, c - a)[:, None])
    lengths = np.linalg.norm(normals, axis=1) * np.linalg.norm(vertices_mm, axis=1)
    facing = -(normals * vertices_mm).sum(axis=1) / lengths
    pixels = project(vertices_mm, frame.K).round().astype(int)
    kept = (facing > 0) & ((pixels >= 0) & (pixels < frame.depth.shape[::-1])).all(axis=1)
    under_mm = frame.depth[pixels[kept, 1], pixels[kept, 0]] * frame.depth_scale * 1000
    return np.array([np.abs(under_mm - vertices_mm[kept, 2]), facing[kept]])[:, under_mm > 0]


def neutral(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return the share of people whose weights are low at rest, and whose smile raises AU12.

    `folder` is the IMM set or the London set. A person with a missing face counts as a failure.
    """
    people = spaced(_people(folder), limit)
    passed: dict[str, list[bool]] = defaultdict(list)
    plain = new_tracker(mode="color", max_faces=1)
    with TemporaryDirectory() as scratch:
        for person in people:
            frames = {kind: next(iter(open_source(path))) for kind, path in person.items()}
            unaided = _still(plain, frames["neutral"])
            passed["without_neutral"].append(_rests(unaided, _REST_WEIGHT_WITHOUT_NEUTRAL))
            faces: dict[str, Face | None] = dict.fromkeys(frames)
            if unaided:
                plain.reset()
                plain.save_neutral([frames["neutral"]], path := Path(scratch, "n"), overwrite=True)
                tracker = new_tracker(mode="color", max_faces=1, neutral=path)
                faces = {kind: _still(tracker, frame) for kind, frame in frames.items()}
            smile, rest = (
                face.action_units.get("AU12", np.nan) if face else np.nan
                for face in (faces.pop("smiling"), faces["neutral"])
            )
            passed["AU12_higher_when_smiling"].append(smile > rest)
            passed["AU12_present_when_smiling"].append(smile >= ACTION_UNIT_PRESENT)
            for kind, face in faces.items():
                passed[f"{kind}_at_rest"].append(_rests(face, _REST_WEIGHT))
    return {"people": len(people)} | {name: np.mean(each) for name, each in passed.items()}


def _people(folder: Path) -> list[dict[str, Path]]:
    for patterns in _PHOTO_SETS.values():
        people: dict[str, dict[str, Path]] = defaultdict(dict)
        for kind, pattern in patterns.items():
            for path in sorted(folder.glob(pattern)):
                people[re.split("[-_]", path.name)[0]][kind] = path
        if whole := [photos for photos in people.values() if len(photos) == len(patterns)]:
            return whole
    raise DepthmarkError(f"{folder} holds neither the IMM set nor the Face Research Lab London Set")


def _still(tracker: Tracker, frame: Frame) -> Face | None:
    tracker.reset()
    return next(iter(tracker.process(frame).faces), None)


def _rests(face: Face | None, most: float) -> bool:
    return face is not None and max(face.blendshapes.values(), default=1) <= most


def nod(folder: Path, new_tracker: NewTracker) -> dict[str, Any]:
    """Return how much `jawOpen` varies in again.mkv, where a person nods with shut lips.

    The person is the face that is followed longest. Any others are counted beside it.
    """
    tracker = new_tracker(mode="auto", smooth=True)
    found = [f for r in tracker.process_many(open_source(folder / "again.mkv")) for f in r.faces]
    person = statistics.mode(face.id for face in found) if found else None
    faces = [face for face in found if face.id == person]
    weights = [face.blendshapes["jawOpen"] for face in faces if "jawOpen" in face.blendshapes]
    if not weights:
        return {"frames": 0}
    return {
        "frames": len(weights),
        "other_faces": len(found) - len(faces),
        "pitch_range_deg": np.ptp([face.pose.pitch_deg for face in faces]),
        "jaw_open_range": np.ptp(weights),
        "jaw_open_most": max(weights),
    }
