"""Decides which route looks where, and returns faces in the depth camera's frame."""

import math
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from depthmark.engine.color.route import load_color_route
from depthmark.engine.core.batching import Network, Task, gather, overlap
from depthmark.engine.core.route import CONVERGED_MM, ONE_PASS, STARTING_PASSES, TRACKING_PASSES
from depthmark.engine.core.types import CameraImage, DepthImage, Measurement, SensorData
from depthmark.engine.core.view import CAMERA_DOWN, look_at
from depthmark.engine.depth.route import DepthRoute
from depthmark.engine.tracking.fusion import fuse
from depthmark.engine.tracking.image_scaling import RELIEF_RANGE_MM, place_in_depth, scale_by_depth
from depthmark.engine.tracking.image_views import (
    has_projector_dots,
    lit_image,
    usable_views,
    would_show,
)
from depthmark.engine.tracking.occupancy import is_metric, is_unoccupied
from depthmark.engine.tracking.quality import is_barely_a_face, is_convincing
from depthmark.engine.tracking.rejections import RejectionCache
from depthmark.engine.tracking.scheduler import SearchKind
from depthmark.geometry import QUARTER_TURNS

# A search ends once more than this many detections have come to nothing.
_SPARE_DETECTIONS = {"depth": 2, "image": 2, "coarse": 0, "exhaustive": 16}
_DEPTH_ROUTE_RANGE_MM = 1900.0
_CLEAR_SIGMA_MM = 3.0  # A known face this clear in depth is kept whatever the image shows.


class Search(NamedTuple):
    """What one search for new faces is told.

    Attributes:
        quarter_turns: It looks for the faces that this many quarter turns make upright.
        known: The faces that the frame has so far.
        max_faces: How many faces the frame may have in all.
        rejected: The detections that came to nothing lately. The search adds to it.
    """

    quarter_turns: int
    known: list[Measurement]
    max_faces: int
    rejected: RejectionCache


class _ImageOpinion(NamedTuple):
    """What the images show where depth has a face."""

    seen: tuple[Measurement, CameraImage] | None  # The face as the first image to show it has it.
    rules_it_out: bool = False  # Whether none shows it, though one is lit well enough.


class FaceEstimator:
    """Measures known faces and detects new ones. It keeps nothing from frame to frame.

    A mode loads only the routes that it uses, and its `SensorData` holds nothing for the other.

    Args:
        folders: The folder of each route's weights.
        load: Loads a network from its path without the suffix.
        refine: False stops at the global estimate.
        without: Stages of the colour route to leave out.
    """

    def __init__(
        self,
        folders: dict[str, Path],
        load: Callable[[Path], Network],
        refine: bool = True,
        without: Collection[str] = (),
    ) -> None:
        self.routes = tuple(folders)
        if "depth" in folders:
            self.depth = DepthRoute(lambda name: load(folders["depth"] / name), refine)
        if "color" in folders:
            self.color = load_color_route(folders["color"], load, refine, without)
            # On a tracked fused face, these two stages change no figure.
            self._color_beside_depth = self.color.without("lbp", "forests")

    def track(self, sensors: SensorData, last: Measurement) -> Task[Measurement | None]:
        """Return the face that was at `last` a moment ago, or None if it is no longer there."""
        was_in_depth = last.modality in ("depth", "fused")
        if was_in_depth and (face := (yield from self._track_in_depth(sensors, last))):
            return face
        for image, view in usable_views(sensors, last):
            by_image = yield from self.color.measure(image, view, TRACKING_PASSES)
            if by_image.can_keep_track:
                return (yield from self._add_depth(sensors, image, by_image, last))
        if sensors.depth is not None and not was_in_depth:  # The light went as depth came back.
            by_depth = yield from self.depth.measure(sensors.depth, last.next_view, STARTING_PASSES)
            return (
                (yield from self._add_image(sensors, by_depth))
                if by_depth.can_start_track
                else None
            )
        return None

    def detect_in_depth(self, sensors: SensorData, search: Search) -> Task[list[Measurement]]:
        """Return the new faces that the depth detector leads to."""
        if (depth := sensors.depth) is None:
            return []
        faces, spare = list(search.known), _SPARE_DETECTIONS["depth"]
        down = QUARTER_TURNS[search.quarter_turns] @ CAMERA_DOWN
        for centre_mm, head_scale, logit in self.depth.detect(depth, search.quarter_turns):
            if not is_unoccupied(faces, centre_mm, True):
                continue
            look = self.depth.measure(depth, look_at(centre_mm, down, head_scale), STARTING_PASSES)
            first = yield from _unless_rejected(look, search.rejected, centre_mm, logit)
            if (
                first
                and is_unoccupied(faces, first.centre_mm, True)
                and (face := (yield from self._start_from_depth(sensors, depth, first)))
                and is_convincing(face, sensors)
            ):
                faces.append(face)
            else:
                spare -= 1
            if spare < 0 or len(faces) >= search.max_faces:
                break
        return faces[len(search.known) :]

    def detect_in_images(
        self, sensors: SensorData, search: Search, kind: SearchKind
    ) -> Task[list[Measurement]]:
        """Return the new faces that the image detector leads to, in a search of that kind."""
        if not sensors.images:
            return []
        image, faces = lit_image(sensors), list(search.known)
        coarse_only, exhaustive = kind == "coarse", kind == "exhaustive"
        spare, to_depth = _SPARE_DETECTIONS[kind], image.camera.to_depth[:3]
        low_threshold, quarter_turns = not (faces or coarse_only), search.quarter_turns
        detections = self.color.detect(image, low_threshold, quarter_turns, coarse_only, exhaustive)
        for centre_mm, logit in detections:
            if not is_unoccupied(faces, to_depth @ (*centre_mm, 1), False):
                continue
            look = self._first_measurement(image, centre_mm, quarter_turns)
            face = yield from _unless_rejected(look, search.rejected, centre_mm, logit)
            if (
                face
                and face.can_start_track
                and is_unoccupied(faces, to_depth @ (*face.centre_mm, 1), False)
                and not has_projector_dots(sensors, image, face.next_view)
            ):
                face = yield from self.color.average_augmented(image, face)
                face = yield from self._add_depth(sensors, image, face, last=None)
                is_new = is_unoccupied(faces, face.centre_mm, is_metric(face))
                is_doubtful = faces and is_barely_a_face(face, sensors)
                if is_new and not is_doubtful and is_convincing(face, sensors):
                    faces.append(face)
                spare += 1  # A crowd has more near misses.
            else:
                spare -= 1
            if spare < 0 or len(faces) >= (1 if exhaustive else search.max_faces):
                break
        return faces[len(search.known) :]

    def _track_in_depth(self, sensors: SensorData, last: Measurement) -> Task[Measurement | None]:
        """Follow a face by depth, and add the image.

        A fused face has seldom moved far, so its image need not wait for depth to centre it.
        """
        if sensors.depth is None:
            return None
        in_depth = self.depth.measure(sensors.depth, last.next_view, TRACKING_PASSES)
        if seen := next(usable_views(sensors, last), None) if last.modality == "fused" else None:
            in_image = self._color_beside_depth.measure(*seen, ONE_PASS)
            by_depth, by_image = yield from overlap(in_depth, in_image)
        else:
            by_depth = yield from in_depth
        if not by_depth.can_keep_track:
            return None
        if seen and by_image.can_keep_track:
            moved_mm = math.dist(by_depth.centre_mm.tolist(), last.centre_mm.tolist())
            if moved_mm < CONVERGED_MM:
                return self._fuse(by_depth, by_image, seen[0])
        return (yield from self._add_image(sensors, by_depth)) if sensors.images else by_depth

    def _add_image(self, sensors: SensorData, by_depth: Measurement) -> Task[Measurement | None]:
        """Return a known face with what the images add, or None if it has slid off the face."""
        opinion = yield from self._ask_images(sensors, by_depth, ONE_PASS)
        if opinion.seen:
            return self._fuse(by_depth, *opinion.seen)
        if opinion.rules_it_out and by_depth.median_sigma_mm > _CLEAR_SIGMA_MM:
            return by_depth._replace(can_start_track=False) if by_depth.can_start_track else None
        return by_depth

    def _start_from_depth(
        self, sensors: SensorData, depth: DepthImage, first: Measurement
    ) -> Task[Measurement | None]:
        """Return the new face that depth has found, unless it is too doubtful to start a track.

        An image can confirm a face of which depth is unsure, and rule out one of which it is sure.
        """
        if not first.can_start_track and first.centre_mm[2] >= RELIEF_RANGE_MM:
            return None
        opinion = yield from self._ask_images(sensors, first, TRACKING_PASSES)
        in_depth = self.depth.average_augmented(depth, first)
        if opinion.seen is None:
            is_face = first.can_start_track and not opinion.rules_it_out
            return (yield from in_depth) if is_face else None
        by_image, image = opinion.seen
        if not self._fuse(first, by_image, image).can_start_track:
            return None
        in_image = self.color.average_augmented(image, by_image)
        by_depth, by_image = yield from gather([in_depth, in_image])
        return self._fuse(by_depth, by_image, image)

    def _ask_images(
        self, sensors: SensorData, by_depth: Measurement, passes: range
    ) -> Task[_ImageOpinion]:
        rules_it_out = False
        for image, view in usable_views(sensors, by_depth):
            by_image = yield from self.color.measure(image, view, passes)
            if by_image.can_keep_track:
                return _ImageOpinion((by_image, image))
            if by_image.score < self.color.keep_limits[0] and would_show(image, view, by_depth):
                rules_it_out = True
        return _ImageOpinion(None, rules_it_out)

    def _fuse(
        self, by_depth: Measurement, by_image: Measurement, image: CameraImage
    ) -> Measurement:
        return fuse(by_depth, by_image, image, self.color.offsets_mm) or by_depth

    def _first_measurement(
        self, image: CameraImage, centre_mm: np.ndarray, quarter_turns: int
    ) -> Task[Measurement]:
        view = yield from self.color.first_view(image, centre_mm, quarter_turns)
        return (yield from self.color.measure(image, view, STARTING_PASSES))

    def _add_depth(
        self,
        sensors: SensorData,
        image: CameraImage,
        by_image: Measurement,
        last: Measurement | None,
    ) -> Task[Measurement]:
        """Return an image's face, made as metric as the depth under it allows."""
        depth, offsets_mm, to_depth = sensors.depth, self.color.offsets_mm, image.camera.to_depth
        unscaled = by_image.moved(to_depth)
        if depth is None or not (placed := place_in_depth(by_image, to_depth, depth)):
            return unscaled
        if (distance_mm := placed.centre_mm[2]) < _DEPTH_ROUTE_RANGE_MM:
            by_depth = yield from self.depth.measure(depth, placed.next_view, STARTING_PASSES)
            is_near = distance_mm < RELIEF_RANGE_MM
            if by_depth.can_keep_track if is_near else by_depth.can_start_track:
                if last is None:
                    by_depth = yield from self.depth.average_augmented(depth, by_depth)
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
    """Return what `look` measures at a detection, if it may be a face and was not just rejected."""
    if not rejected.has(centre_mm, logit):
        if (face := (yield from look)).can_keep_track:
            return face
        rejected.add(centre_mm, logit)
    return None
