"""Unseen people before random sensors, for the benchmarks that need films."""

from typing import Any, NamedTuple

import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker
from depthmark.face import Face
from depthmark.geometry import rotation_from_angles, square_pinhole
from depthmark.models.spec import EXPRESSIONS
from depthmark.synthetic.person import PersonRenderer, Placement
from depthmark.synthetic.sensor_noise import random_sensor
from depthmark.synthetic.sequences import (
    Camera,
    Placements,
    RenderedFrame,
    expression,
    render_sequence,
)

SEED = 20270107  # far from any training seed
_RANGE_MM = (400, 800)


class SyntheticSubject(NamedTuple):
    people: PersonRenderer
    number: int
    new_tracker: NewTracker

    def _draws(self) -> np.random.Generator:
        return np.random.default_rng([SEED, self.number])

    def placed(self, yaw_deg: float = 0.0, **weights: float) -> Placement:
        rng = self._draws().spawn(1)[0]
        centre_mm = np.array([0, 0, rng.uniform(*_RANGE_MM)])
        rotation = rotation_from_angles(*rng.normal((yaw_deg, 0, 0), 5))
        return Placement(centre_mm, rotation, rng.uniform(0.9, 1.08), expression(**weights))

    def render_sequence(
        self, casts: list[Placements], width_mm: float = 330, **more: Any
    ) -> list[RenderedFrame]:
        """The frame is cut to `width_mm` at the sitter's distance."""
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
        return self.render_sequence([{SEED + self.number: each} for each in placements], **more)

    def tracked(self, shots: list[RenderedFrame], mode: str) -> list[list[Face]]:
        tracker = self.new_tracker(mode=mode, smooth=True)
        return [tracker.process(shot.frame).faces for shot in shots]

    def weight_for(self, shape: str, point: int, down_mm: float) -> float:
        moves_mm = self.people.model.expression[EXPRESSIONS.index(shape)].reshape(-1, 3)
        return down_mm / (moves_mm[point, 1] * self.placed().size)
