"""Decides which images can show a face that is expected at a place."""

from collections.abc import Iterator

from depthmark.engine.color.crop import face_region
from depthmark.engine.color.lighting import DOT_REGION_PX, has_dots, is_dark
from depthmark.engine.core.camera_model import to_pixels
from depthmark.engine.core.types import CameraImage, Measurement, SensorData
from depthmark.engine.core.view import CropView

# An image can rule a face out only if that face would be this wide, this fully inside the image,
# and between these levels of 255 on average.
_FACE_MM, _MIN_FACE_PX = 150.0, 28.0
_MIN_INSIDE_FRACTION = 0.6
_WELL_LIT_LEVELS = (35, 240)


def lit_image(sensors: SensorData) -> CameraImage:
    """Return the preferred image, or the other one if that is too dark. There must be one."""
    is_lit = len(sensors.images) == 1 or not is_dark(sensors.images[0].pixels)
    return sensors.images[0 if is_lit else 1]


def usable_views(sensors: SensorData, face: Measurement) -> Iterator[tuple[CameraImage, CropView]]:
    """Yield the images that may show the face, each with the view of it from that camera."""
    for image in sensors.images:
        view = face.moved(image.camera.from_depth).next_view
        has_another = image is not sensors.images[-1]
        if has_another and is_dark(face_region(image, view)):
            continue
        if not has_projector_dots(sensors, image, view):
            yield image, view


def has_projector_dots(sensors: SensorData, image: CameraImage, view: CropView) -> bool:
    """Return whether a projector's dots cover the face, so that depth is better off alone."""
    is_at_risk = sensors.depth is not None and image.is_infrared
    return is_at_risk and has_dots(face_region(image, view, DOT_REGION_PX))


def would_show(image: CameraImage, view: CropView, face: Measurement) -> bool:
    """Return whether the image would plainly show this face, if it were really there."""
    K, distortion, from_depth = image.camera
    if _FACE_MM * view.head_scale * K[0, 0] / view.distance_mm < _MIN_FACE_PX:
        return False
    pixels = to_pixels(face.points_mm, from_depth, K, distortion)
    is_inside = ((pixels >= 0) & (pixels < image.pixels.shape[1::-1])).all(axis=1)
    region = face_region(image, view)[::2, ::2]
    if is_inside.mean() < _MIN_INSIDE_FRACTION or region.size == 0:
        return False
    # Sixteen-bit infrared has no agreed white, so it can only be too dark.
    darkest, brightest = _WELL_LIT_LEVELS
    level = float(region.mean())
    return level > darkest and (level < brightest or region.itemsize > 1)
