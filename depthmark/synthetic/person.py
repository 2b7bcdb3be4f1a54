"""Draws one random person, and returns where their landmarks are."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from depthmark.geometry import rigid_transform, rotation_from_angles
from depthmark.models.spec import NUM_LANDMARKS
from depthmark.synthetic import props
from depthmark.synthetic.canvas import Canvas, Material
from depthmark.synthetic.expressions import Pull
from depthmark.synthetic.head_model import HeadModel, load_head_model
from depthmark.synthetic.outline import cheek_lines
from depthmark.synthetic.shape_variation import feature_moves

_SKULL_CENTRE_MM = np.array([0, -35, -5], np.float32)
_NECK_MM = np.array([0.0, 70.0, 10.0])
_CHILD_BELOW_SIZE = 0.88


@dataclass(frozen=True)
class Placement:
    """Where a person is, and what their face does.

    Attributes:
        centre_mm: Where the average face's landmarks would be centred, in the camera's frame.
        rotation: The 3x3 rotation from the head's frame to the camera's.
        size: The scale of the head, where 1 is the head model's own.
        expression: A weight for each of `EXPRESSIONS`.
        paints: (V, N) values for each vertex, which are drawn into `Canvas.paint`.
        pulls: Variations that replace some of the expression's shapes.
        features_mm: The amount of each feature of `shape_variation.py`.
    """

    centre_mm: np.ndarray
    rotation: np.ndarray
    size: float
    expression: np.ndarray
    paints: np.ndarray | None = None
    pulls: tuple[Pull, ...] = ()
    features_mm: np.ndarray | None = None


@dataclass(frozen=True)
class GroundTruth:
    """What is true of a drawn person. Positions are in the camera's frame.

    Attributes:
        points_mm: The (68, 3) landmarks.
        rotation: The 3x3 rotation from the head's frame to the camera's.
        origin_mm: The point midway between the outer eye corners at rest.
        size: The spread of this person's landmarks at rest, relative to the average face's.
        expression: A weight for each of `EXPRESSIONS`.
        cheeks_mm: The (17, N, 3) lines on the cheeks, in which `outline.py` finds the outline.
        eyeballs_mm: The (2, 3) points that the right and the left eye turn about.
    """

    points_mm: np.ndarray
    rotation: np.ndarray
    origin_mm: np.ndarray
    size: float
    expression: np.ndarray
    cheeks_mm: np.ndarray
    eyeballs_mm: np.ndarray


def ramp(values: np.ndarray, width: float) -> np.ndarray:
    """Return `values / width`, limited to between 0 and 1."""
    return np.clip(values * np.float32(1 / width), 0, 1)


def spread_mm(points: np.ndarray) -> float:
    """Return the root mean square distance of points from their centre."""
    return float(points.var(axis=0).sum()) ** 0.5


class PersonRenderer:
    """Draws random people from a head model, with hair, a body and accessories."""

    def __init__(self, model: HeadModel) -> None:
        self.model = model
        outward = model.neutral - _SKULL_CENTRE_MM
        self.outward = outward / np.linalg.norm(outward, axis=1, keepdims=True)
        self._x, self._y, self._z = np.ascontiguousarray(model.neutral.T)
        self._azimuth_deg = np.degrees(np.abs(np.arctan2(outward[:, 0], -outward[:, 2])))
        # The hairline falls past the temple and the ear to the nape.
        self._hairline_fall = np.interp(
            self._azimuth_deg, (0, 40, 70, 100, 125, 180), (0, 0.03, 0.35, 0.45, 0.9, 1)
        ).astype(np.float32)
        below_jaw = self._y - np.interp(self._z, (-100, -40, 60), (95, 75, 30)).astype(np.float32)
        self._follows_body = ramp(below_jaw, 60)[:, None]
        self._follows_body[:NUM_LANDMARKS] = 0
        from_lips = np.hypot(self._x / 29, (self._y - 34) / 12)
        cheek_line = 12 - np.abs(self._x) * 0.2
        self._beard = model.is_skin * ramp(self._y - cheek_line, 14) * ramp(from_lips - 1, 0.5)
        self._beard *= ramp(-self._z - 25, 20) * ramp(112 - self._y, 25)
        self._average_mm = model.neutral[:NUM_LANDMARKS]
        self._feature_moves = feature_moves(model.neutral)
        self.cheeks = cheek_lines(model)
        counts = model.is_eyeball.sum(axis=1, keepdims=True).clip(1)
        self._eyeball_means = (model.is_eyeball / counts).astype(np.float32)

    def draw(
        self, canvas: Canvas, rng: Generator, placement: Placement, bare: bool = False
    ) -> GroundTruth:
        """Draw a person, and return the truth about their face.

        Args:
            canvas: What to draw on.
            rng: It alone decides who it is, so one seed gives one person in every placement.
            placement: Where they are, and their expression.
            bare: Whether to leave out the beard, long hair, and all that is worn on the head.
        """
        vertices = self._at_rest(rng, placement)
        at_rest = vertices[:NUM_LANDMARKS].copy()
        vertices += self.movement_mm(placement)
        landmarks, cheeks = vertices[:NUM_LANDMARKS].astype(float), vertices[self.cheeks]

        scaled, pose = placement.rotation * placement.size, self.head_pose(placement)
        turn = rotation_from_angles(*rng.normal(0, (22, 12, 8)))
        body = rigid_transform(turn, _NECK_MM - turn @ _NECK_MM)
        bend = (body - np.eye(4)).astype(np.float32)
        vertices += self._follows_body * (vertices @ bend[:3, :3].T + bend[:3, 3])
        if rng.random() < 0.9:
            props.torso(canvas, rng, pose @ body)

        materials = np.full(len(vertices), Material.SKIN, np.uint8)
        growth_mm = self._hair_mm(rng) if rng.random() < 0.85 else np.zeros_like(self._x)
        if not bare and rng.random() < 0.12:
            growth_mm += self._beard_mm(rng)
        vertices += self.outward * growth_mm[:, None]
        materials[growth_mm > 1.5] = Material.HAIR
        canvas.mesh(pose, vertices, self.model.triangles, materials, placement.paints)
        if not bare:
            _dress(canvas, rng, pose, at_rest, landmarks)

        return GroundTruth(
            points_mm=landmarks @ scaled.T + pose[:3, 3],
            rotation=placement.rotation,
            origin_mm=scaled @ at_rest[[36, 45]].mean(axis=0) + pose[:3, 3],
            size=placement.size * spread_mm(at_rest) / spread_mm(self._average_mm),
            expression=placement.expression,
            cheeks_mm=cheeks @ scaled.T + pose[:3, 3],
            eyeballs_mm=self._eyeball_means @ vertices @ scaled.T + pose[:3, 3],
        )

    def bare_vertices_mm(self, rng: Generator, placement: Placement) -> np.ndarray:
        """Return the hairless head that `draw` draws with this `rng`, in the camera's frame."""
        vertices = self._at_rest(rng, placement) + self.movement_mm(placement)
        pose = self.head_pose(placement)
        return vertices @ pose[:3, :3].T + pose[:3, 3]

    def _at_rest(self, rng: Generator, placement: Placement) -> np.ndarray:
        vertices = self._identity(rng, placement.size)
        if placement.features_mm is not None:
            vertices += np.tensordot(placement.features_mm, self._feature_moves, 1)
        return vertices

    def head_pose(self, placement: Placement) -> np.ndarray:
        """Return the 4x4 transform, with scale, from the head model's frame to the camera's."""
        scaled = placement.rotation * placement.size
        return rigid_transform(scaled, placement.centre_mm - scaled @ self._average_mm.mean(axis=0))

    def movement_mm(self, placement: Placement) -> np.ndarray:
        """Return how far the placement's expression moves each of the (V, 3) vertices."""
        weights, pulled_mm = placement.expression.copy(), np.float32(0)
        for shape, gains, radius_mm in placement.pulls:
            moves_mm = self.model.expression[shape].reshape(-1, 3)[:NUM_LANDMARKS] * weights[shape]
            lead = np.linalg.norm(moves_mm, axis=1).argmax()
            squares = ((self.model.neutral - self.model.neutral[lead]) ** 2).sum(axis=1)
            reach = np.exp(squares / (-2 * radius_mm**2)) * ~self.model.is_teeth
            pulled_mm, weights[shape] = pulled_mm + np.outer(reach, moves_mm[lead] * gains), 0
        active = np.flatnonzero(weights)
        return (weights[active] @ self.model.expression[active]).reshape(-1, 3) + pulled_mm

    def _identity(self, rng: Generator, size: float) -> np.ndarray:
        weights = rng.normal(0, rng.uniform(0.8, 1.25), len(self.model.identity))
        shift = weights.astype(np.float32) @ self.model.identity
        vertices = self.model.neutral + shift.reshape(-1, 3)
        # Real faces leave the model's 100 modes: bend it in ways that they cannot.
        waves = rng.normal(0, 2 * np.pi / 170, (3, 6)).astype(np.float32)
        phases = rng.uniform(0, 2 * np.pi, 6).astype(np.float32)
        amplitudes_mm = rng.normal(0, 0.4, (6, 3)).astype(np.float32)
        vertices += np.sin(vertices @ waves + phases) @ amplitudes_mm
        vertices = vertices @ np.diag(rng.normal(1, (0.025, 0.02, 0.04))).astype(np.float32)
        # A child's face is short below the eyes, and its nose is flat.
        childish = max(0.0, _CHILD_BELOW_SIZE - size) * rng.uniform(0, 0.6)
        vertices[:, 1] -= childish * np.clip(self._y + 30, 0, 110)
        vertices[:, 2] += 1.5 * childish * np.maximum(-105 - self._z, 0)
        return vertices

    def _hair_mm(self, rng: Generator) -> np.ndarray:
        has_fringe = rng.random() < 0.3
        front_y = rng.uniform(-80, -48) if has_fringe else rng.uniform(-125, -90)
        line_y = front_y + (45 - front_y) * self._hairline_fall + rng.normal(0, 0.12) * self._x
        line_y += rng.uniform(0, 6) * np.sin(self._x * rng.uniform(0.05, 0.3) + rng.uniform(0, 7))
        cover = ramp(line_y - self._y, rng.uniform(6, 45)) * self.model.is_skin
        return cover * np.float32(np.exp(rng.uniform(np.log(4), np.log(35))))

    def _beard_mm(self, rng: Generator) -> np.ndarray:
        sides = ramp(rng.choice([40, 120]) - np.abs(self._x), 15)
        length = 0.4 + ramp(self._y - 35, 40)
        return self._beard * sides * length * np.float32(np.exp(rng.uniform(0.7, 2.7)))


def _dress(
    canvas: Canvas, rng: Generator, pose: np.ndarray, at_rest: np.ndarray, landmarks: np.ndarray
) -> None:
    if rng.random() < 0.3:
        props.long_hair(canvas, rng, pose)
    if rng.random() < 0.18:
        props.glasses(canvas, rng, pose, at_rest)
    if rng.random() < 0.06:
        props.mask(canvas, rng, pose, landmarks)
    if rng.random() < 0.06:
        props.hat(canvas, rng, pose)


def load_people(head_model: Path) -> PersonRenderer:
    """Return a renderer of people from the ICT-FaceKit model at that path."""
    return PersonRenderer(load_head_model(head_model))
