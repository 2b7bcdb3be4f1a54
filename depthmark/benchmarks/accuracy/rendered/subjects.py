"""Unseen people before random sensors, for the benchmarks that need sequences."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker, mean
from depthmark.face import Face
from depthmark.geometry import rotation_from_angles, square_pinhole
from depthmark.models.spec import EXPRESSIONS
from depthmark.synthetic.person import PersonRenderer, Placement, load_people
from depthmark.synthetic.sensor_noise import random_sensor
from depthmark.synthetic.sequences import (
    Camera,
    Placements,
    RenderedFrame,
    expression,
    render_sequence,
)

SEED = 20270107  # This is far from any training seed.
PEOPLE, MODES = 16, ("depth", "fused")
_RANGE_MM = (400, 800)

type Figures = Iterator[tuple[str, Any]]


class SyntheticSubject(NamedTuple):
    """One seeded person, at a seeded place before a seeded sensor."""

    people: PersonRenderer
    number: int
    new_tracker: NewTracker

    def _draws(self) -> np.random.Generator:
        return np.random.default_rng([SEED, self.number])

    def placed(self, yaw_deg: float = 0.0, **weights: float) -> Placement:
        """Return the person's usual placement, turned by `yaw_deg` and with these blendshapes."""
        rng = self._draws().spawn(1)[0]
        centre_mm = np.array([0, 0, rng.uniform(*_RANGE_MM)])
        rotation = rotation_from_angles(*rng.normal((yaw_deg, 0, 0), 5))
        return Placement(centre_mm, rotation, rng.uniform(0.9, 1.08), expression(**weights))

    def render_sequence(
        self, casts: list[Placements], width_mm: float = 330, **more: Any
    ) -> list[RenderedFrame]:
        """Return the casts as this sensor sees them, cut to `width_mm` at the person's distance."""
        sensor = random_sensor(self._draws())
        width, height = (
            round(mm * sensor.focal_px / self.placed().centre_mm[2]) for mm in (width_mm, 330)
        )
        K = square_pinhole(sensor.focal_px, width / 2, height / 2)
        return list(
            render_sequence(
                self.people, Camera(K, width, height, sensor, self.number), casts, **more
            )
        )

    def alone(self, placements: list[Placement], **more: Any) -> list[RenderedFrame]:
        """Return one frame of this person for each placement."""
        return self.render_sequence([{SEED + self.number: each} for each in placements], **more)

    def tracked(self, shots: list[RenderedFrame], mode: str) -> list[list[Face]]:
        """Return each frame's faces, from a new tracker with smoothing on."""
        tracker = self.new_tracker(mode=mode, smooth=True)
        return [tracker.process(shot.frame).faces for shot in shots]

    def weight_for(self, shape: str, point: int, down_mm: float) -> float:
        """Return the weight at which a blendshape moves a point down by `down_mm`."""
        moves_mm = self.people.model.expression[EXPRESSIONS.index(shape)].reshape(-1, 3)
        return down_mm / (moves_mm[point, 1] * self.placed().size)


def subjects_of(
    head_model: Path, new_tracker: NewTracker, limit: int | None = None
) -> list[SyntheticSubject]:
    """Return the benchmarks' sixteen people, or the first `limit` of them."""
    people = load_people(head_model)
    return [SyntheticSubject(people, number, new_tracker) for number in range(PEOPLE)[:limit]]


def score(
    part: Callable[[SyntheticSubject], Figures], subjects: list[SyntheticSubject]
) -> dict[str, Any]:
    """Return each of a part's figures as its mean and range over the people who have it."""
    values: dict[str, list[float]] = defaultdict(list)
    for name, value in (figure for subject in subjects for figure in part(subject)):
        values[name] += [float(value)] * bool(np.isfinite(value))
    return {
        name: {"people": len(each), "mean": mean(each), "least": min(each), "most": max(each)}
        for name, each in sorted(values.items())
        if each
    }
