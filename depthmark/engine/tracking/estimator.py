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
from depthmark.engine.core.batching import Network, Task, gather
from depthmark.engine.core.route import CONVERGED_MM, ONE_PASS, STARTING_PASSES, TRACKING_PASSES
from depthmark.engine.core.types import CameraImage, DepthImage, Measurement, SensorData
from depthmark.engine.core.view import CAMERA_DOWN, CropView, look_at
from depthmark.engine.depth.route import DepthRoute
from depthmark.engine.tracking.fusion import RELIEF_RANGE_MM, fuse, place_in_depth, scale_by_depth
from depthmark.engine.tracking.rejections import RejectionCache
from depthmark.geometry import QUARTER_TURNS

_SPARE_DETECTIONS = 2
_DEPTH_ROUTE_RANGE_MM = 1900.0


class TrackSet(Protocol):
    """The faces that a frame has so far."""

    def is_empty(self) -> bool: ...

    def is_full(self) -> bool: ...

    def is_unoccupied(self, centre_mm: np.ndarray, is_metric: bool) -> bool: ...

    def add(self, face: Measurement) -> None: ...


class FaceEstimator:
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

    def track(self, sensors: SensorData, last: Measurement) -> Task[Measurement | None]:
        """The face that was at `last` a moment ago."""
        was_in_depth = last.modality in ("depth", "fused")
        if was_in_depth and (face := (yield from self._track_in_depth(sensors, last))):
            return face
        for image, view in _views(sensors, last):
            by_image = yield from self.color.measure(image, view, TRACKING_PASSES)
            if by_image.can_keep_track:
                return (yield from self._add_depth(sensors, image, by_image, last))
        if sensors.depth is not None and not was_in_depth:  # the light went as depth came back
            by_depth = yield from self.depth.measure(sensors.depth, last.next_view, STARTING_PASSES)
            return by_depth if by_depth.can_start_track else None
        return None

    def _track_in_depth(self, sensors: SensorData, last: Measurement) -> Task[Measurement | None]:
        """A fused face has seldom moved far, so the image need not wait for depth to centre it."""
        if sensors.depth is None:
            return None
        looks = [self.depth.measure(sensors.depth, last.next_view, TRACKING_PASSES)]
        if seen := next(_views(sensors, last), None) if last.modality == "fused" else None:
            looks.append(self.color.measure(*seen, ONE_PASS))
        by_depth, *early = yield from gather(looks)
        if not by_depth.can_keep_track:
            return None
        moved_mm = math.dist(by_depth.centre_mm.tolist(), last.centre_mm.tolist())
        if seen and early[0].can_keep_track and moved_mm < CONVERGED_MM:
            return fuse(by_depth, early[0], seen[0], self.color.offsets_mm) or by_depth
        return (yield from self._add_image(sensors, by_depth))

    def detect_in_depth(
        self, sensors: SensorData, track_set: TrackSet, quarter_turns: int, rejected: RejectionCache
    ) -> Task[None]:
        """Adds faces where there is none yet, of those that so many quarter turns make upright."""
        if (depth := sensors.depth) is None:
            return
        spare = _SPARE_DETECTIONS
        for centre_mm, head_scale, logit in self.depth.detect(depth, quarter_turns):
            if not track_set.is_unoccupied(centre_mm, True):
                continue
            view = look_at(centre_mm, QUARTER_TURNS[quarter_turns] @ CAMERA_DOWN, head_scale)
            look = self.depth.measure(depth, view, STARTING_PASSES)
            face = yield from _unless_rejected(look, rejected, centre_mm, logit)
            if (
                face
                and track_set.is_unoccupied(face.centre_mm, True)
                and (
                    face.can_start_track or (yield from self._is_confirmed_by_image(sensors, face))
                )
            ):
                track_set.add((yield from self._average_augmented(sensors, depth, face)))
            else:
                spare -= 1
            if spare < 0 or track_set.is_full():
                return

    def _is_confirmed_by_image(self, sensors: SensorData, by_depth: Measurement) -> Task[bool]:
        is_near = by_depth.centre_mm[2] < RELIEF_RANGE_MM
        return is_near and (yield from self._add_image(sensors, by_depth)).can_start_track

    def detect_in_images(
        self,
        sensors: SensorData,
        track_set: TrackSet,
        quarter_turns: int,
        rejected: RejectionCache,
        coarse_only: bool,
    ) -> Task[None]:
        if not sensors.images:
            return
        is_lit = len(sensors.images) == 1 or not is_dark(sensors.images[0].pixels)
        image = sensors.images[0 if is_lit else 1]
        spare, to_depth = 0 if coarse_only else _SPARE_DETECTIONS, image.camera.to_depth[:3]
        low_threshold = track_set.is_empty() and not coarse_only
        for centre_mm, logit in self.color.detect(image, low_threshold, quarter_turns, coarse_only):
            if not track_set.is_unoccupied(to_depth @ (*centre_mm, 1), False):
                continue
            look = self._first_measurement(image, centre_mm, quarter_turns)
            face = yield from _unless_rejected(look, rejected, centre_mm, logit)
            is_new = face and track_set.is_unoccupied(to_depth @ (*face.centre_mm, 1), False)
            if (
                face
                and is_new
                and face.can_start_track
                and not _has_projector_dots(sensors, image, face.next_view)
            ):
                face = yield from self.color.average_augmented(image, face)
                track_set.add((yield from self._add_depth(sensors, image, face, last=None)))
                spare += 1  # a crowd has more near misses
            else:
                spare -= 1
            if spare < 0 or track_set.is_full():
                return

    def _first_measurement(
        self, image: CameraImage, centre_mm: np.ndarray, quarter_turns: int
    ) -> Task[Measurement]:
        view = yield from self.color.first_view(image, centre_mm, quarter_turns)
        return (yield from self.color.measure(image, view, STARTING_PASSES))

    def _add_image(self, sensors: SensorData, by_depth: Measurement) -> Task[Measurement]:
        for image, view in _views(sensors, by_depth):
            by_image = yield from self.color.measure(image, view, ONE_PASS)
            if by_image.can_keep_track:
                return fuse(by_depth, by_image, image, self.color.offsets_mm) or by_depth
        return by_depth

    def _average_augmented(
        self, sensors: SensorData, depth: DepthImage, first: Measurement
    ) -> Task[Measurement]:
        """A new face from depth, with both routes' further looks taken side by side."""
        in_depth = self.depth.average_augmented(depth, first)
        for image, view in _views(sensors, first):
            by_image = yield from self.color.measure(image, view, TRACKING_PASSES)
            if by_image.can_keep_track:
                in_image = self.color.average_augmented(image, by_image)
                by_depth, by_image = yield from gather([in_depth, in_image])
                return fuse(by_depth, by_image, image, self.color.offsets_mm) or by_depth
        return (yield from in_depth)

    def _add_depth(
        self,
        sensors: SensorData,
        image: CameraImage,
        by_image: Measurement,
        last: Measurement | None,
    ) -> Task[Measurement]:
        depth, offsets_mm, to_depth = sensors.depth, self.color.offsets_mm, image.camera.to_depth
        unscaled = by_image.moved(to_depth)
        if depth is None or not (placed := place_in_depth(by_image, to_depth, depth)):
            return unscaled
        if (distance_mm := placed.centre_mm[2]) < _DEPTH_ROUTE_RANGE_MM:
            by_depth = yield from self.depth.measure(depth, placed.next_view, STARTING_PASSES)
            if (
                by_depth.can_keep_track
                if distance_mm < RELIEF_RANGE_MM
                else by_depth.can_start_track
            ):
                by_depth = (
                    by_depth if last else (yield from self.depth.average_augmented(depth, by_depth))
                )
                if fused := fuse(by_depth, by_image, image, offsets_mm):
                    return fused
        if by_image.can_start_track:
            return scale_by_depth(placed, depth, offsets_mm) or unscaled
        # The surface may be a hand's. Once the face's size is measured, that gives its distance.
        was_scaled = last is not None and last.modality == "color_scaled"
        return (was_scaled and scale_by_depth(unscaled, depth, offsets_mm)) or unscaled


def _unless_rejected(
    look: Task[Measurement], rejected: RejectionCache, centre_mm: np.ndarray, logit: float
) -> Task[Measurement | None]:
    """The face at a proposal, if one is likely."""
    if not rejected.has(centre_mm, logit):
        if (face := (yield from look)).can_keep_track:
            return face
        rejected.add(centre_mm, logit)
    return None


def _views(sensors: SensorData, face: Measurement) -> Iterator[tuple[CameraImage, CropView]]:
    """The images that may show it, each with the view of it from that camera."""
    for image in sensors.images:
        view = face.moved(image.camera.from_depth).next_view
        has_another = image is not sensors.images[-1]
        if has_another and is_dark(face_region(image, view)):
            continue
        if not _has_projector_dots(sensors, image, view):
            yield image, view


def _has_projector_dots(sensors: SensorData, image: CameraImage, view: CropView) -> bool:
    """Beside depth, a face under a projector's dots could only make the result worse."""
    is_at_risk = sensors.depth is not None and image.is_infrared
    return is_at_risk and has_dots(face_region(image, view, DOT_REGION_PX))
