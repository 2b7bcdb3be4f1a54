"""What every data set's reader gives."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from depthmark.errors import DepthmarkError, error_context
from depthmark.models.spec import NUM_LANDMARKS

InputKind = Literal["scan", "texas", "photo", "biwi"]  # how a file is landmarked


class Point(NamedTuple):
    ibug_indices: tuple[int, ...]  # it is the mean of these points of ours
    is_approximate: bool = False  # defined otherwise, so scored apart
    own_name: str = ""

    @property
    def name(self) -> str:
        numbers = (
            f"{self.ibug_indices[0]}-{self.ibug_indices[-1]}"
            if len(self.ibug_indices) > 1
            else str(self.ibug_indices[0])
        )
        return "≈" * self.is_approximate + (self.own_name or numbers)


def scheme(exact: Mapping[Any, int], approximate: Mapping[Any, int] = {}) -> dict[Any, Point]:
    """From a set's own numbers or names to ours."""
    return {
        key: Point((ours,), key in approximate) for key, ours in {**exact, **approximate}.items()
    }


IBUG = scheme({number: number for number in range(NUM_LANDMARKS)})


class Sample(NamedTuple):
    path: Path
    labels: dict[Point, np.ndarray]  # or for BIWI, none
    groups: dict[str, str]  # such as pose: yaw
    unit: float = 1.0  # of the error, in the labels' units
    rotation: np.ndarray | None = None
    native_labels: Mapping[str, np.ndarray] = {}  # every label, by the set's own name or number
    person: str = ""
    shared: frozenset[str] = frozenset()  # the names in `own` that are exactly points of ours


class Published(NamedTuple):
    method: str
    figure: str
    differs: str  # how its protocol does


class Dataset(NamedTuple):
    kind: InputKind
    samples: list[Sample]
    split: str
    error: str  # what the figures are in
    thresholds: tuple[float, ...]
    auc_limit: float
    published: tuple[Published, ...] = ()


def labelled(
    path: Path, its_scheme: dict[Any, Point], labels: Any, groups: dict[str, str], person: str = ""
) -> Sample:
    """`labels` is an array, or a mapping by name from which some may be missing."""
    labels = labels if isinstance(labels, dict) else dict(enumerate(labels))
    ours = {point: labels[key] for key, point in its_scheme.items() if key in labels}
    own = {str(key): place for key, place in labels.items()}
    shared = frozenset(str(key) for key, point in its_scheme.items() if not point.is_approximate)
    return Sample(path, ours, groups, native_labels=own, person=person, shared=shared)


def files(folder: Path, *patterns: str) -> list[Path]:
    """At any depth and in any case, without the dot files that macOS leaves."""
    with error_context(folder):
        folder.stat()
    found = (
        p for p in folder.rglob("[!.]*") if any(Path(p.name.lower()).match(x) for x in patterns)
    )
    return sorted(found)


def read_text(path: Path, parse: Callable[[str], Any]) -> Any:
    with error_context(
        path, ValueError, IndexError, description="it does not have the documented layout"
    ):
        return parse(path.read_text(encoding="utf-8-sig"))


def numbers(words: Iterable[str], *shape: int) -> np.ndarray:
    return np.asarray_chkfinite(list(words), float).reshape(shape)


def require(samples: list[Sample], folder: Path, what: str) -> list[Sample]:
    if not samples:
        raise DepthmarkError(f"{folder}: it holds no {what}")
    return samples
