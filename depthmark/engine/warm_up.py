"""Runs all compiled code once, with each kind of array that numba compiles separately."""

import copy
import math

import numpy as np

from depthmark.engine.color.lighting import has_dots
from depthmark.engine.core.batching import Task, gather
from depthmark.engine.core.camera_model import IDENTITY, CameraModel
from depthmark.engine.core.route import ONE_PASS
from depthmark.engine.core.types import CameraImage, DepthImage, SensorData
from depthmark.engine.core.view import CAMERA_DOWN, look_at
from depthmark.engine.head_fit.fitter import HeadFit
from depthmark.engine.postprocess.make_face import make_face
from depthmark.engine.postprocess.skull import SkullTracker
from depthmark.engine.postprocess.smoothing import smooth
from depthmark.engine.tracking.change_detector import ChangeDetector
from depthmark.engine.tracking.estimator import FaceEstimator
from depthmark.engine.tracking.fusion import fuse
from depthmark.engine.tracking.image_scaling import place_in_depth
from depthmark.engine.tracking.quality import assess
from depthmark.engine.tracking.track import Track
from depthmark.geometry import square_pinhole

_USUAL_SIZE = (480, 848)  # At this size, the detector also allocates its memory.


def warm_up(estimator: FaceEstimator) -> Task[None]:
    """Run each of the estimator's stages on blank frames, so that no real frame waits for it."""
    camera, centre_mm = CameraModel(square_pinhole(100, 32, 32)), np.array([0, 0, 700.0])
    view = look_at(centre_mm, CAMERA_DOWN, 1.0)
    faces = []
    blank = np.zeros((64, 64), np.uint16)
    sensors = SensorData(DepthImage(blank, 1.0, camera.K), [CameraImage(blank, camera)])
    if "depth" in estimator.routes:
        for dtype in (np.uint16, np.float32):
            wall = DepthImage(np.full((64, 64), 700, dtype), 1.0, camera.K)
            wall.readings.flags.writeable = False
            estimator.depth.detect(wall)
            face = yield from estimator.depth.measure(wall, view, ONE_PASS)
            SkullTracker().apply(face, wall)
            HeadFit(None).update(face, wall)
        faces.append((yield from estimator.depth.average_augmented(wall, face)))
    if "color" in estimator.routes:
        color = copy.copy(estimator.color)
        color.min_logit_for_eyes = -math.inf  # The eye network must run, though there is no face.
        for pixels in (np.zeros((*_USUAL_SIZE, 3), np.uint8), np.zeros((64, 64), np.uint16)):
            image = CameraImage(pixels, camera)
            list(estimator.color.detect(image, low_threshold=True))
            view = yield from estimator.color.first_view(image, centre_mm)
            face = yield from color.measure(image, view, ONE_PASS)
        has_dots(image.pixels)
        changes = ChangeDetector()
        for _ in range(2):
            changes.has_changed([image], [face])
        faces.append((yield from estimator.color.average_augmented(image, face)))
        if "depth" in estimator.routes:
            yield from gather(
                [
                    estimator.depth.average_augmented(wall, faces[0]),
                    estimator.color.average_augmented(image, face),
                ]
            )
            place_in_depth(face, IDENTITY, wall)
            fuse(faces[0], face, image, estimator.color.offsets_mm)
    for face in faces:
        assess(face, sensors)
        Track(0, face, face).move_to(face)
        fitted = HeadFit(np.zeros_like(face.points_mm)).update(face, None)
        make_face(0, smooth(face, face.moved(IDENTITY, 1.1), 0.1), fitted, camera, None)
