"""Find and measure faces in a colour or infrared image, in that camera's own frame."""

import copy
import math
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import cv2
import numpy as np

from depthmark.engine.color.crop import cut_crop
from depthmark.engine.color.detector import detect_faces
from depthmark.engine.color.eyes import measure_eyes
from depthmark.engine.color.forests import STARTS, Forests, read_forests
from depthmark.engine.color.lbp import lbp_images
from depthmark.engine.color.pyramid import FACE_MM, face_pyramid
from depthmark.engine.core.batching import Load, Network, Outputs, Task, infer
from depthmark.engine.core.camera_model import NO_DISTORTION
from depthmark.engine.core.route import Route
from depthmark.engine.core.types import CameraImage
from depthmark.engine.core.view import (
    CAMERA_DOWN,
    CropView,
    look_at,
    snap,
    unproject,
)
from depthmark.errors import DepthmarkError
from depthmark.geometry import QUARTER_TURNS
from depthmark.models.spec import IMAGE_CROP_PX, LBP_MODES, NUM_LANDMARKS
from depthmark.models.weight_files import locate

STAGES = ("affine_start", "lbp", "global", "patches", "forests", "weights", "eyes")
_NO_CODES = np.zeros((LBP_MODES, IMAGE_CROP_PX // 2, IMAGE_CROP_PX // 2), np.float32)
# Each detection costs a run of the landmarker, so the low threshold is only for a first face.
_MIN_LOGITS, _EXHAUSTIVE_MIN_LOGIT = {True: -2.0, False: 0.0}, -5.0
_COARSE_PX = 30_000  # This is the largest level that a coarse search takes in.


class ColorRoute(Route[CameraImage]):
    """Measures faces in an image, with the stages of Gao et al. (2019) and the eye network.

    An image has no scale, so a view's `head_scale` is taken as given, and its distance follows.

    Args:
        load: Gives the network of a name.
        forests: The local alignment's forests.
        without: The `STAGES` to leave out, to measure what each adds.

    Raises:
        DepthmarkError: `without` names something that is not a stage.
    """

    modality = "color"
    start_limits, keep_limits = (0.99, 4.0), (0.5, 7.0)
    clear_sigma_mm = 2.2
    min_logit_for_eyes = 0.0  # What is no face is not worth a closer look.

    def __init__(
        self, load: Callable[[str], Network], forests: Forests, without: Collection[str]
    ) -> None:
        if unknown := set(without) - set(STAGES):
            raise DepthmarkError(f"{min(unknown)!r} is not one of {', '.join(STAGES)}")
        self._landmarker, self._detector = load("color_landmarker"), load("color_detector")
        self._affine_start, self._forests, self._without = load("affine_start"), forests, without
        self._eyes = load("eyes")
        start = 2 if "global" in without else 1 if "patches" in without else 0
        self._start = STARTS[start]
        weights = np.ones(NUM_LANDMARKS) if "weights" in without else forests.weights[start]
        self._local_shares = weights.astype(float)
        self.offsets_mm = forests.offsets_mm

    def without(self, *stages: str) -> ColorRoute:
        """Return a route with the same networks that also leaves out "lbp" or "forests"."""
        route = copy.copy(self)
        route._without = {*self._without, *stages}
        return route

    def detect(
        self,
        image: CameraImage,
        low_threshold: bool,
        quarter_turns: int = 0,
        coarse_only: bool = False,
        exhaustive: bool = False,
    ) -> Iterator[tuple[np.ndarray, float]]:
        """Yield each face's centre, were it of average size, and its logit, the likeliest first."""
        K, distortion, _ = image.camera
        (fx, _, cx), (_, fy, cy), _ = K.tolist()
        most_px = _COARSE_PX if coarse_only else math.inf
        min_logit = _EXHAUSTIVE_MIN_LOGIT if exhaustive else _MIN_LOGITS[low_threshold]
        for detection in detect_faces(
            self._detector, image.pixels, min_logit, quarter_turns, most_px, exhaustive
        ):
            logit, x_px, y_px, width_px = detection
            x, y, z_mm = (x_px - cx) / fx, (y_px - cy) / fy, fx * FACE_MM / width_px
            if distortion is not NO_DISTORTION:
                x, y = cv2.undistortPoints(np.array([[[x_px, y_px]]]), K, distortion)[0, 0]
            yield np.array([x * z_mm, y * z_mm, z_mm]), logit

    def first_view(
        self, image: CameraImage, centre_mm: np.ndarray, quarter_turns: int = 0
    ) -> Task[CropView]:
        """Return the view of a detection, centred by laying the mean shape on it."""
        view = look_at(centre_mm, QUARTER_TURNS[quarter_turns] @ CAMERA_DOWN, 1.0)
        if "affine_start" in self._without:
            return view
        coarse = face_pyramid(cut_crop(image, view))[2]
        start = yield from infer(self._affine_start, coarse[None, None])
        # A turned face is narrower, so only its height tells its size and roll.
        _, down, shift = start["affine"][0].T.astype(float)
        centre_mm = unproject(np.array([[*shift, 0]], np.float32), *view)[0]
        scale = min(max(math.hypot(*down), 0.5), 2)
        return look_at(centre_mm / scale, down @ view.rotation[:2], 1.0)

    def _estimate(
        self, sensed: CameraImage, view: CropView, mirrored: bool
    ) -> Task[tuple[Outputs, CropView]]:
        rotation, distance_mm = snap(*view)
        view = CropView(rotation, distance_mm, view.head_scale)
        crop = cut_crop(sensed, view)
        fine, middle, coarse = face_pyramid(cv2.flip(crop, 1) if mirrored else crop)
        codes = _NO_CODES if "lbp" in self._without else lbp_images(middle)
        output = yield from infer(
            self._landmarker, fine[None, None], middle[None, None], codes[None]
        )
        if self._start == "affine_points":
            start = yield from infer(self._affine_start, coarse[None, None])
            output[self._start] = np.concatenate(
                [start["shape"], output["points"][..., 2:]], axis=2
            )
        output["points"] = points = output[self._start]
        if "forests" not in self._without:
            self._forests.refine(fine, points[0], self._local_shares)
        # A face that looks larger than was assumed is nearer.
        nearer = math.exp(-output["log_size"].item())
        view = CropView(view.rotation, view.distance_mm * nearer, view.head_scale * nearer)
        if output["presence_logit"].item() > self.min_logit_for_eyes:
            moves_points = "eyes" not in self._without
            yield from measure_eyes(self._eyes, sensed, view, output, mirrored, moves_points)
        return output, view


def load_color_route(
    folder: Path, load: Load, refine: bool, without: Collection[str]
) -> ColorRoute:
    """Return the route with a folder's weights. Without `refine`, it stops at the global stage."""
    without = set(without) if refine else {*without, "patches", "forests", "eyes"}
    if locate(folder, "eyes").parent != folder:
        # The shipped eye network may define its points otherwise, so it gives only irises and gaze.
        without.add("eyes")
    forests = read_forests(folder / "forests.npz")
    return ColorRoute(lambda name: load(locate(folder, name)), forests, without)
