"""Runs all compiled code once, with each kind of array that numba compiles for apart."""

import logging
from itertools import product

import numpy as np
from numba.core.event import Event, Listener

from depthmark.engine.color.lighting import has_dots
from depthmark.engine.core.batching import Task, together
from depthmark.engine.core.camera_model import SAME_PLACE, Lens
from depthmark.engine.core.route import ONE_PASS
from depthmark.engine.core.types import Depth, Image
from depthmark.engine.core.view import CAMERA_DOWN, look_at
from depthmark.engine.postprocess.make_face import make_face
from depthmark.engine.postprocess.shape_filter import Likeness
from depthmark.engine.postprocess.smoothing import smooth
from depthmark.engine.tracking.estimator import Observer
from depthmark.engine.tracking.fusion import fuse, place_in_depth
from depthmark.geometry import intrinsics

_USUAL_SIZE = (480, 848)  # so that the detector has its memory too

log = logging.getLogger(__name__)


class CompileNotice(Listener):
    """Explains the long silence of a start that finds no compiled code."""

    is_given = False

    def on_start(self, event: Event) -> None:
        if not self.is_given:
            log.warning("compiling, on this first start only: it takes up to a minute")
        self.is_given = True

    def on_end(self, event: Event) -> None:
        pass


def warm_up(observer: Observer) -> Task[None]:
    lens, centre_mm = Lens(intrinsics(100, 32, 32)), np.array([0, 0, 700.0])
    view = look_at(centre_mm, CAMERA_DOWN, 1.0)
    faces = []
    if "depth" in observer.routes:
        for dtype, writeable in product((np.uint16, np.float32), (True, False)):
            wall = Depth(np.full((64, 64), 700, dtype), 1.0, lens.K)
            wall.readings.flags.writeable = writeable
            observer.depth.propose(wall)
            face = yield from observer.depth.measure(wall, view, ONE_PASS)
            Likeness(1.0).steady(face, wall)
        faces.append((yield from observer.depth.confirm(wall, face)))
    if "color" in observer.routes:
        for pixels in (np.zeros((*_USUAL_SIZE, 3), np.uint8), np.zeros((64, 64), np.uint16)):
            image = Image(pixels, lens)
            list(observer.color.propose(image, is_eager=True))
            view = yield from observer.color.first_view(image, centre_mm)
            face = yield from observer.color.measure(image, view, ONE_PASS)
        has_dots(image.pixels)
        faces.append((yield from observer.color.confirm(image, face)))
        if "depth" in observer.routes:
            yield from together(
                [observer.depth.confirm(wall, faces[0]), observer.color.confirm(image, face)]
            )
            place_in_depth(face, SAME_PLACE, wall)
            fuse(faces[0], face, image, observer.color.offsets_mm)
    for face in faces:
        make_face(0, smooth(face, face.moved(SAME_PLACE, 1.1), 0.1), lens, None)
