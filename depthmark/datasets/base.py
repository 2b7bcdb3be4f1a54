"""Defines what every data set's reader returns, and the helpers that the readers share."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from depthmark.errors import DepthmarkError, error_context
from depthmark.models.spec import NUM_LANDMARKS

type InputKind = Literal["scan", "texas", "photo", "biwi"]  # This decides how a file is landmarked.


class Point(NamedTuple):
    """One of a data set's landmarks, in terms of our points.

    Attributes:
        ibug_indices: The landmark is the mean of these points of ours.
        is_approximate: Whether the set defines it differently, so that it is left out of totals.
        own_name: Its name in the scheme of fine-tuned weights, if it has one.
    """

    ibug_indices: tuple[int, ...]
    is_approximate: bool = False
    own_name: str = ""

    @property
    def name(self) -> str:
        """The name in reports, such as "36", "36-41", or "≈8" for an approximate point."""
        numbers = (
            f"{self.ibug_indices[0]}-{self.ibug_indices[-1]}"
            if len(self.ibug_indices) > 1
            else str(self.ibug_indices[0])
        )
        return "≈" * self.is_approximate + (self.own_name or numbers)


def scheme(exact: Mapping[Any, int], approximate: Mapping[Any, int] = {}) -> dict[Any, Point]:
    """Return the `Point` for each of a set's numbers or names, given their iBUG numbers."""
    return {
        key: Point((ours,), key in approximate) for key, ours in {**exact, **approximate}.items()
    }


IBUG = scheme({number: number for number in range(NUM_LANDMARKS)})


class Sample(NamedTuple):
    """One labelled file of a data set.

    Attributes:
        path: The scan, photo or depth frame.
        labels: The position of each landmark that we also have. BIWI has none.
        groups: The file's class in each breakdown of the report, such as {"pose": "frontal"}.
        unit: The length, in the labels' units, that counts as an error of 1.
        rotation: The head's true 3x3 rotation, if the set labels poses.
        native_labels: Every label, by the set's own name or number.
        person: Who it shows, if the set says so.
        shared: The names in `native_labels` that are defined exactly like points of ours.
    """

    path: Path
    labels: dict[Point, np.ndarray]
    groups: dict[str, str]
    unit: float = 1.0
    rotation: np.ndarray | None = None
    native_labels: Mapping[str, np.ndarray] = {}
    person: str = ""
    shared: frozenset[str] = frozenset()


class Published(NamedTuple):
    """A figure from a paper, and how that paper's protocol differs from ours."""

    method: str
    figure: str
    differs: str


class Dataset(NamedTuple):
    """A data set's samples, and how its results are usually reported.

    Attributes:
        kind: What sort of files it has.
        samples: The labelled files.
        split: A sentence for the report on which files are scored.
        error: The name and unit of the error.
        thresholds: The errors at which success rates are reported.
        auc_limit: The error up to which the area under the error curve is taken.
        published: Figures from papers, for comparison.
        unpaired: Files that are left out because their labels, or their photo, are missing.
    """

    kind: InputKind
    samples: list[Sample]
    split: str
    error: str
    thresholds: tuple[float, ...]
    auc_limit: float
    published: tuple[Published, ...] = ()
    unpaired: tuple[Path, ...] = ()

    def with_unpaired(self, inputs: Iterable[Path], labels: Iterable[Path] = ()) -> Dataset:
        """Return the set with a note of the files that belong to none of its samples.

        Args:
            inputs: Every scan or photo that should have labels.
            labels: Every label file that should lie beside a photo of the same name.
        """
        used = {sample.path.with_suffix("") for sample in self.samples}
        left_out = (path for path in (*inputs, *labels) if path.with_suffix("") not in used)
        return self._replace(unpaired=tuple(left_out))

    def check_paired(self) -> None:
        """Raise a DepthmarkError that counts the unpaired files, if there are any."""
        if count := len(self.unpaired):
            raise DepthmarkError(
                f"{count} of {count + len(self.samples)} files cannot be used, because their "
                f"labels or their photo are missing: the first is {self.unpaired[0]}"
            )


def labelled(
    path: Path, its_scheme: dict[Any, Point], labels: Any, groups: dict[str, str], person: str = ""
) -> Sample:
    """Return a sample whose labels are translated to our points.

    Args:
        path: The labelled file.
        its_scheme: The set's points, as `scheme` returns them.
        labels: An array of all its points, or a mapping by name from which some may be missing.
        groups: The file's class in each breakdown.
        person: Who it shows.
    """
    labels = labels if isinstance(labels, dict) else dict(enumerate(labels))
    ours = {point: labels[key] for key, point in its_scheme.items() if key in labels}
    own = {str(key): place for key, place in labels.items()}
    shared = frozenset(str(key) for key, point in its_scheme.items() if not point.is_approximate)
    return Sample(path, ours, groups, native_labels=own, person=person, shared=shared)


def files(folder: Path, *patterns: str) -> list[Path]:
    """Return the visible files at any depth whose names, in lower case, match a pattern."""
    with error_context(folder):
        folder.stat()
    found = (
        p for p in folder.rglob("[!.]*") if any(Path(p.name.lower()).match(x) for x in patterns)
    )
    return sorted(found)


def read_text(path: Path, parse: Callable[[str], Any]) -> Any:
    """Return what `parse` makes of a text file, or raise a DepthmarkError that names the file."""
    with error_context(
        path, ValueError, IndexError, description="it does not have the documented layout"
    ):
        return parse(path.read_text(encoding="utf-8-sig"))


def numbers(words: Iterable[str], *shape: int) -> np.ndarray:
    """Return the words as an array of that shape. Anything but finite numbers is a ValueError."""
    return np.asarray_chkfinite(list(words), float).reshape(shape)


def require(samples: list[Sample], folder: Path, what: str) -> list[Sample]:
    """Return the samples, or raise a DepthmarkError that says that the folder holds no `what`."""
    if not samples:
        raise DepthmarkError(f"{folder}: it holds no {what}")
    return samples
