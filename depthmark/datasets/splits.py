"""Prepares a data set for learning: it lists the set's own points, and splits the set by person."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from depthmark.datasets.base import Dataset, Point, Sample
from depthmark.errors import DepthmarkError
from depthmark.models.scheme import Scheme, check_names

USUAL_FRACTIONS = (0.7, 0.15, 0.15)  # These are for training, validation and testing.


def own_names(samples: list[Sample]) -> tuple[str, ...]:
    """Return the names of the set's own points, by number or else as they first appear."""
    names = tuple(dict.fromkeys(name for sample in samples for name in sample.native_labels))
    check_names(names)
    return tuple(sorted(names, key=int)) if all(map(str.isdecimal, names)) else names


def own_labels(sample: Sample, names: tuple[str, ...]) -> np.ndarray:
    """Return the (N, 2 or 3) labels of the named points, with NaN for one that has none."""
    missing = np.nan * next(iter(sample.native_labels.values()))
    return np.array([sample.native_labels.get(name, missing) for name in names])


def by_person(
    samples: list[Sample], shares: tuple[float, ...] = USUAL_FRACTIONS
) -> list[list[Sample]]:
    """Split the samples so that no person is in two parts. The order of the files does not matter.

    Args:
        samples: The samples, which must all name their person.
        shares: The fraction of the people for each part. Each gets at least one person.

    Raises:
        DepthmarkError: A sample names no person, or there are fewer people than parts.
    """
    if nameless := next((sample for sample in samples if not sample.person), None):
        raise DepthmarkError(
            f"{nameless.path}: the split is by person, and its labels name none: "
            "give labels.csv a person column"
        )
    people = sorted({sample.person for sample in samples}, key=lambda name: _digest(name.encode()))
    if len(people) < len(shares):
        raise DepthmarkError(f"a split by person needs {len(shares)} people, not {len(people)}")
    counts = [max(round(share * len(people)), 1) for share in shares[1:]]
    counts[-1] -= max(sum(counts) + 1 - len(people), 0)
    parts = np.repeat(range(len(shares)), [len(people) - sum(counts), *counts])
    part_of = dict(zip(people, parts, strict=True))
    return [
        [sample for sample in samples if part_of[sample.person] == n] for n in range(len(shares))
    ]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Return a short hash of a file's content, or "" if it cannot be read."""
    with suppress(OSError):  # The code that uses the file reports the error.
        return _digest(path.read_bytes())
    return ""


def with_points(sample: Sample, names: tuple[str, ...]) -> Sample:
    """Return the sample, labelled for predictions that come in the order of `names`."""
    numbered = (Point((number,), own_name=name) for number, name in enumerate(names))
    return sample._replace(
        labels={p: sample.native_labels[p.name] for p in numbered if p.name in sample.native_labels}
    )


def for_scheme(dataset: Dataset, scheme: Scheme) -> Dataset:
    """Return the set for scoring fine-tuned weights: with their points, and only unseen people.

    Raises:
        DepthmarkError: The weights learned from everyone, or share no point with the set.
    """
    known = set(scheme.learned_from)
    seen = {c.person or c.path for c in dataset.samples if file_digest(c.path) in known}
    unseen = [sample for sample in dataset.samples if (sample.person or sample.path) not in seen]
    if not unseen:
        raise DepthmarkError("these weights learned from everyone in this set")
    samples = [with_points(sample, scheme.names) for sample in unseen]
    if not any(sample.labels for sample in samples):
        raise DepthmarkError(
            f"these weights give other points than this set has, such as {scheme.names[0]!r}"
        )
    split = (
        f"{len(samples)} of its {len(dataset.samples)} labelled files, with the fine-tuned "
        "weights' own points. Everyone whom they learned from is left out."
    )
    return dataset._replace(samples=samples, split=split)
