"""Decides which route looks where. Every result is in the depth camera's frame."""

import math
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from depthmark.engine.color.crop import face_region
from depthmark.engine.color.forests import read_forests
from depthmark.engine.color.lighting import DOT_REGION_PX, has_dots, is_dark
from depthmark.engine.color.route import ColorRoute
from depthmark.engine.core.batching import Network, Task, together
from depthmark.engine.core.route import ONE_PASS, SETTLED_MM, STARTING_PASSES, TRACKING_PASSES
from depthmark.engine.core.types import Depth, Image, Measurement, Scene
from depthmark.engine.core.view import CAMERA_DOWN, View, look_at
from depthmark.engine.depth.route import DepthRoute
from depthmark.engine.tracking.fusion import RELIEF_RANGE_MM, fuse, place_in_depth, ranged
from depthmark.engine.tracking.rejections import Dismissals
from depthmark.geometry import QUARTER_TURNS

_SPARE_PROPOSALS = 2
_DEPTH_ROUTE_RANGE_MM = 1900.0


class Roster(Protocol):
    """The faces that a frame has so far."""

    def is_empty(self) -> bool: ...

    def is_full(self) -> bool: ...

    def is_free(self, centre_mm: np.ndarray, is_metric: bool) -> bool: ...

    def add(self, face: Measurement) -> None: ...


class Observer:
    """A mode loads only the routes that it uses, and its scenes hold nothing for the other."""

    def __init__(
        self,
        folders: dict[str, Path],
        load: Callable[[Path], Network],
        refine: bool = True,
        without: Collection[str] = (),
    ) -> None:
        """`folders` has each route's weights."""
        self.routes = tuple(folders)
        if "depth" in folders:
            self.depth = DepthRoute(lambda name: load(folders["depth"] / name), refine)
        if "color" in folders:
            self.color = ColorRoute(
                lambda name: load(folders["color"] / name),
                read_forests(folders["color"] / "forests.npz"),
                without if refine else {*without, "patches", "forests"},
            )

    def follow(self, scene: Scene, last: Measurement) -> Task[Measurement | None]:
        """The face that was at `last` a moment ago."""
        was_in_depth = last.basis in ("depth", "fused")
        if was_in_depth and (face := (yield from self._follow_in_depth(scene, last))):
            return face
        for image, view in _views(scene, last):
            by_image = yield from self.color.measure(image, view, TRACKING_PASSES)
            if by_image.is_likely:
                return (yield from self._add_depth(scene, image, by_image, last))
        if scene.depth is not None and not was_in_depth:  # the light went as depth came back
            by_depth = yield from self.depth.measure(scene.depth, last.next_view, STARTING_PASSES)
            return by_depth if by_depth.is_sure else None
        return None

    def _follow_in_depth(self, scene: Scene, last: Measurement) -> Task[Measurement | None]:
        """A fused face has seldom moved far, so the image need not wait for depth to centre it."""
        if scene.depth is None:
            return None
        looks = [self.depth.measure(scene.depth, last.next_view, TRACKING_PASSES)]
        if seen := next(_views(scene, last), None) if last.basis == "fused" else None:
            looks.append(self.color.measure(*seen, ONE_PASS))
        by_depth, *early = yield from together(looks)
        if not by_depth.is_likely:
            return None
        moved_mm = math.dist(by_depth.centre_mm.tolist(), last.centre_mm.tolist())
        if seen and early[0].is_likely and moved_mm < SETTLED_MM:
            return fuse(by_depth, early[0], seen[0], self.color.offsets_mm) or by_depth
        return (yield from self._add_image(scene, by_depth))

    def discover_in_depth(
        self, scene: Scene, roster: Roster, turns: int, dismissed: Dismissals
    ) -> Task[None]:
        """Adds faces where there is none yet, of those that so many quarter turns make upright."""
        if (depth := scene.depth) is None:
            return
        spare = _SPARE_PROPOSALS
        for centre_mm, size, logit in self.depth.propose(depth, turns):
            if not roster.is_free(centre_mm, True):
                continue
            view = look_at(centre_mm, QUARTER_TURNS[turns] @ CAMERA_DOWN, size)
            look = self.depth.measure(depth, view, STARTING_PASSES)
            face = yield from _unless_dismissed(look, dismissed, centre_mm, logit)
            if (
                face
                and roster.is_free(face.centre_mm, True)
                and (face.is_sure or (yield from self._is_vouched_for(scene, face)))
            ):
                roster.add((yield from self._confirm(scene, depth, face)))
            else:
                spare -= 1
            if spare < 0 or roster.is_full():
                return

    def _is_vouched_for(self, scene: Scene, by_depth: Measurement) -> Task[bool]:
        is_near = by_depth.centre_mm[2] < RELIEF_RANGE_MM
        return is_near and (yield from self._add_image(scene, by_depth)).is_sure

    def discover_in_images(
        self, scene: Scene, roster: Roster, turns: int, dismissed: Dismissals, is_glance: bool
    ) -> Task[None]:
        if not scene.images:
            return
        is_lit = len(scene.images) == 1 or not is_dark(scene.images[0].pixels)
        image = scene.images[0 if is_lit else 1]
        spare, to_depth = 0 if is_glance else _SPARE_PROPOSALS, image.lens.to_depth[:3]
        is_eager = roster.is_empty() and not is_glance
        for centre_mm, logit in self.color.propose(image, is_eager, turns, is_glance):
            if not roster.is_free(to_depth @ (*centre_mm, 1), False):
                continue
            look = self._first_look(image, centre_mm, turns)
            face = yield from _unless_dismissed(look, dismissed, centre_mm, logit)
            is_new = face and roster.is_free(to_depth @ (*face.centre_mm, 1), False)
            if face and is_new and face.is_sure and not _is_spoilt(scene, image, face.next_view):
                face = yield from self.color.confirm(image, face)
                roster.add((yield from self._add_depth(scene, image, face, last=None)))
                spare += 1  # a crowd has more near misses
            else:
                spare -= 1
            if spare < 0 or roster.is_full():
                return

    def _first_look(self, image: Image, centre_mm: np.ndarray, turns: int) -> Task[Measurement]:
        view = yield from self.color.first_view(image, centre_mm, turns)
        return (yield from self.color.measure(image, view, STARTING_PASSES))

    def _add_image(self, scene: Scene, by_depth: Measurement) -> Task[Measurement]:
        for image, view in _views(scene, by_depth):
            by_image = yield from self.color.measure(image, view, ONE_PASS)
            if by_image.is_likely:
                return fuse(by_depth, by_image, image, self.color.offsets_mm) or by_depth
        return by_depth

    def _confirm(self, scene: Scene, depth: Depth, first: Measurement) -> Task[Measurement]:
        """A new face from depth, with both routes' further looks taken side by side."""
        in_depth = self.depth.confirm(depth, first)
        for image, view in _views(scene, first):
            by_image = yield from self.color.measure(image, view, TRACKING_PASSES)
            if by_image.is_likely:
                in_image = self.color.confirm(image, by_image)
                by_depth, by_image = yield from together([in_depth, in_image])
                return fuse(by_depth, by_image, image, self.color.offsets_mm) or by_depth
        return (yield from in_depth)

    def _add_depth(
        self, scene: Scene, image: Image, by_image: Measurement, last: Measurement | None
    ) -> Task[Measurement]:
        depth, offsets_mm, to_depth = scene.depth, self.color.offsets_mm, image.lens.to_depth
        unranged = by_image.moved(to_depth)
        if depth is None or not (placed := place_in_depth(by_image, to_depth, depth)):
            return unranged
        if (distance_mm := placed.centre_mm[2]) < _DEPTH_ROUTE_RANGE_MM:
            by_depth = yield from self.depth.measure(depth, placed.next_view, STARTING_PASSES)
            if by_depth.is_likely if distance_mm < RELIEF_RANGE_MM else by_depth.is_sure:
                by_depth = by_depth if last else (yield from self.depth.confirm(depth, by_depth))
                if fused := fuse(by_depth, by_image, image, offsets_mm):
                    return fused
        if by_image.is_sure:
            return ranged(placed, depth, offsets_mm) or unranged
        # The surface may be a hand's. Once the face's size is measured, that gives its distance.
        was_ranged = last is not None and last.basis == "ranged"
        return (was_ranged and ranged(unranged, depth, offsets_mm)) or unranged


def _unless_dismissed(
    look: Task[Measurement], dismissed: Dismissals, centre_mm: np.ndarray, logit: float
) -> Task[Measurement | None]:
    """The face at a proposal, if one is likely."""
    if not dismissed.has(centre_mm, logit):
        if (face := (yield from look)).is_likely:
            return face
        dismissed.add(centre_mm, logit)
    return None


def _views(scene: Scene, face: Measurement) -> Iterator[tuple[Image, View]]:
    """The images that may show it, each with the view of it from that camera."""
    for image in scene.images:
        view = face.moved(image.lens.from_depth).next_view
        has_another = image is not scene.images[-1]
        if has_another and is_dark(face_region(image, view)):
            continue
        if not _is_spoilt(scene, image, view):
            yield image, view


def _is_spoilt(scene: Scene, image: Image, view: View) -> bool:
    """Beside depth, a face under a projector's dots could only make the result worse."""
    is_at_risk = scene.depth is not None and image.is_infrared
    return is_at_risk and has_dots(face_region(image, view, DOT_REGION_PX))
