"""`depthmark scan`."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from depthmark.jobs import Job, JobSpec, Parallelism, run_batch
from depthmark.models.weight_files import route_folders, weights_hash
from depthmark.scans import outputs
from depthmark.scans.landmarks import Scan, landmark_file
from depthmark.scans.surface import READERS, format_of
from depthmark.utils.files import check_free, replacing
from depthmark.utils.folders import is_unreadable, walk_files
from depthmark.utils.text import printable

_MESH_SUFFIX = ".mesh.ply"
_SUFFIXES = (".json", ".csv", ".mrk.json", ".png", _MESH_SUFFIX)
_HEADER_BYTES = 512


def scans_in(folder: Path) -> list[Path]:
    """Return the scans in a tree of folders, with any broken link or unreadable folder."""
    found = (p for p in walk_files(folder) if format_of(p) in READERS or is_unreadable(p))
    return sorted(path for path in found if not _is_our_mesh(path))


def _is_our_mesh(path: Path) -> bool:
    """Return whether an earlier run wrote this file, in an output folder among the scans."""
    stem = str(path).removesuffix(_MESH_SUFFIX)
    return path.name.endswith(_MESH_SUFFIX) and Path(f"{stem}.mrk.json").exists()


def _hash(weights: Path | None) -> str:
    return weights_hash(route_folders(weights, "depth"))


def _described(scan: Scan, name: str, digest: str) -> dict[str, Any]:
    return outputs.scan_map(scan) | {"file": printable(name), "weights": digest}


def scan_as_json(path: Path, weights: Path | None) -> bytes:
    """Landmark one scan, and return the JSON that `depthmark scan` prints."""
    scan, _ = landmark_file(path, weights)
    return outputs.as_json(_described(scan, path.name, _hash(weights)))


def _work(
    weights: Path | None, digest: str, path: Path, name: str
) -> Iterator[tuple[str, Iterable[bytes]]]:
    scan, surface = landmark_file(path, weights)
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    described = outputs.as_json(_described(scan, name, digest))
    contents = (
        described,
        outputs.as_csv(scan),
        outputs.as_markups(scan, header),
        outputs.as_preview(scan, surface),
        outputs.as_ply(scan, header),
    )
    return ((suffix, [content]) for suffix, content in zip(_SUFFIXES, contents, strict=True))


def scan_all(
    jobs: list[Job], out: Path, overwrite: bool, weights: Path | None, parallelism: Parallelism
) -> list[Job]:
    """Landmark the scans as a resumable batch, write its tables, and return the finished jobs."""
    digest = _hash(weights)
    batch = JobSpec(partial(_work, weights, digest), _SUFFIXES, digest, out, overwrite)
    finished = run_batch(batch, jobs, parallelism)
    if finished and len(jobs) > 1:
        scans = [orjson.loads(batch.output(job, ".json").read_bytes()) for job in finished]
        _extend(out / "scans.csv", outputs.as_table(scans), overwrite)
        _extend(out / "scans.tps", outputs.as_tps(scans), overwrite)
    return finished


def _extend(path: Path, content: bytes, overwrite: bool) -> None:
    """Write a table. It may replace one whose lines it all keeps, as when a resume adds scans."""
    if path.is_file() and not set(path.read_bytes().splitlines()) <= set(content.splitlines()):
        check_free(path, overwrite)
    with replacing(path) as file:
        file.write(content)
