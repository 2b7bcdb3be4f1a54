"""Scores a data set's predictions. A missed face is in no mean, and fails at every threshold."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from depthmark.datasets.base import Dataset, Sample
from depthmark.datasets.biwi import ANGLES, angles_deg

# In a photo, a face with a larger error than this is not the labelled one.
_OTHER_FACE_BEYOND = 25.0
_CURVE_STEPS = 100


class Scored(NamedTuple):
    """One file's errors.

    Attributes:
        name: The file's name within the set.
        sample: The file and its labels.
        errors: The error of each point, infinite for a miss. Approximate points start with ≈.
        points: All our points, or None if the face was missed.
    """

    name: str
    sample: Sample
    errors: dict[str, float]
    points: np.ndarray | None

    @property
    def exact_errors(self) -> list[float]:
        """The errors of the points that the set defines as we do."""
        return [error for name, error in self.errors.items() if not name.startswith("≈")]

    @property
    def error(self) -> float:
        """The mean of the exact errors, which is infinite for a miss."""
        return float(np.mean(self.exact_errors or [math.inf]))


def score_sample(name: str, sample: Sample, faces: list[dict[str, Any]], is_photo: bool) -> Scored:
    """Score the predicted face that fits the sample's labels best."""

    def against(face: dict[str, Any]) -> Scored:
        points = np.array(face["points"])
        if sample.rotation is not None:
            turns = angles_deg(np.array(face["rotation"])) - angles_deg(sample.rotation)
            errors = dict(zip(ANGLES, np.abs((turns + 180) % 360 - 180).tolist(), strict=True))
        else:
            scale = face.get("mm_per_unit", 1) / sample.unit
            errors = {
                point.name: math.dist(points[list(point.ibug_indices)].mean(axis=0), label) * scale
                for point, label in sample.labels.items()
            }
        return Scored(name, sample, errors, points)

    best = min(map(against, faces), key=lambda scored: scored.error, default=None)
    if best is None or (is_photo and best.error > _OTHER_FACE_BEYOND):
        names = [point.name for point in sample.labels] if sample.rotation is None else ANGLES
        return Scored(name, sample, dict.fromkeys(names, math.inf), None)
    return best


def summary(values: list[float], dataset: Dataset) -> dict[str, Any]:
    """Return the count, misses, mean, deviation, success rates and AUC of some errors."""
    errors = np.array(values)
    found = errors[np.isfinite(errors)]
    return {
        "count": len(errors),
        "missed": len(errors) - len(found),
        "mean": float(found.mean()) if len(found) else None,
        "deviation": float(found.std()) if len(found) else None,
        "within": {f"{limit:g}": float((errors <= limit).mean()) for limit in dataset.thresholds},
        "auc": float((1 - errors / dataset.auc_limit).clip(0).mean()),
    }


def results(dataset: Dataset, scored: list[Scored]) -> dict[str, Any]:
    """Return the figures of results.json: overall, by point, by group and for each file."""
    by_point: dict[str, list[float]] = defaultdict(list)
    by_group: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for each in scored:
        for name, error in each.errors.items():
            by_point[name].append(error)
        for group, value in each.sample.groups.items():
            by_group[group][value].append(each.error)
    overall = {
        "files": [each.error for each in scored],
        "points": [error for each in scored for error in each.exact_errors] or [math.inf],
    }
    limits = np.linspace(0, max(dataset.thresholds), _CURVE_STEPS + 1)
    return {
        "split": dataset.split,
        "error": dataset.error,
        "auc_limit": dataset.auc_limit,
        "overall": {name: summary(errors, dataset) for name, errors in overall.items()},
        "by_point": {name: summary(errors, dataset) for name, errors in by_point.items()},
        "by_group": {
            group: {value: summary(values[value], dataset) for value in sorted(values)}
            for group, values in by_group.items()
        },
        "curves": {"error": limits.tolist()}
        | {
            name: (np.searchsorted(np.sort(errors), limits, "right") / len(errors)).tolist()
            for name, errors in overall.items()
        },
        "published": [each._asdict() for each in dataset.published],
        "files": {each.name: each.error if each.points is not None else None for each in scored},
    }
