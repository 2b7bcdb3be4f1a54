"""Cuts a labelled file into crops as the tracker would take them, with the labels in each."""

import io
import zlib
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.capture.readers.image_file import read_image
from depthmark.datasets.base import InputKind
from depthmark.engine.color.crop import assumed_intrinsics, cut_crop
from depthmark.engine.core.batching import run
from depthmark.engine.core.camera_model import CameraModel
from depthmark.engine.core.types import CameraImage
from depthmark.engine.core.view import CropView, look_at, to_crop
from depthmark.engine.depth.crop import fill_crop
from depthmark.errors import DepthmarkError
from depthmark.evaluation.predictions import faces_in, surface_of
from depthmark.frame import Frame
from depthmark.geometry import rotation_from_angles
from depthmark.models.spec import CROP_PX
from depthmark.scans.landmarks import load_route
from depthmark.scans.search import VIEW_PX, NoFaceError, find_head
from depthmark.scans.views import CAMERA_MM, around, render, transformed
from depthmark.synthetic.canvas import Canvas, Material
from depthmark.synthetic.sensor_noise import random_sensor, simulate_depth
from depthmark.training.color.augment import degrade, relight
from depthmark.utils.raster import FAR_MM

_TURN_DEG = np.array([45, 25, 0])
# These are the deviations of a crop's centre (x, y and z in mm), roll (radians) and log size.
_TRACKED_ERROR = np.array([4, 4, 4, 0.06, 0.04])
_ASTRAY_ERROR = np.array([70, 70, 40, 1.5, 0.3])
# Some crops miss the face and have no labels, so that the network still knows what is no face.
_ASTRAY_ONE_IN = 6
_ON_THE_FACE_MM = 150.0


class Examples(NamedTuple):
    """The crops that fine-tuning learns from.

    Attributes:
        crops: (V, 2, 64, 64) depth crops, or (V, 128, 128) grey crops.
        labels: (V, N, 3 or 2) points in crop coordinates, with NaN where there is no label.
    """

    crops: np.ndarray
    labels: np.ndarray


def _jittered_view(
    centre_mm: np.ndarray, down: np.ndarray, number: int, rng: Generator
) -> CropView:
    error = rng.normal(0, _ASTRAY_ERROR if _is_negative(number) else _TRACKED_ERROR)
    down = rotation_from_angles(0, 0, np.degrees(error[3])) @ down
    return look_at(centre_mm + error[:3], down, float(np.exp(error[4])))


def _is_negative(number: int) -> bool:
    return number % _ASTRAY_ONE_IN == _ASTRAY_ONE_IN - 1


def _check_on_face(labels_mm: np.ndarray, centre_mm: np.ndarray) -> None:
    if np.nanmax(np.linalg.norm(labels_mm - centre_mm, axis=1)) > _ON_THE_FACE_MM:
        raise DepthmarkError("a label lies off its face: check the labels' units and axes")


def _of_scan(
    kind: InputKind, path: Path, labels: np.ndarray, rng: Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield views of a scan. Every second has a camera's noise, so that the weights work live."""
    surface = surface_of(kind, path)
    head = run(find_head(load_route(None)[0], surface))
    surface, centre_mm = around(surface, head), np.array([0, 0, CAMERA_MM])
    _check_on_face(transformed(labels, head.to_camera(np.eye(3))), centre_mm)
    for number in count():
        rotation = rotation_from_angles(*rng.uniform(-1, 1, 3) * _TURN_DEG)
        depth = render(surface, to_camera := head.to_camera(rotation), VIEW_PX)
        if number % 2:
            canvas, is_skin = Canvas(depth.K, VIEW_PX, VIEW_PX), depth.readings > 0
            canvas.depth_mm[:] = np.where(is_skin, depth.readings, FAR_MM)
            canvas.material[is_skin] = Material.SKIN
            depth = depth._replace(readings=simulate_depth(canvas, random_sensor(rng), rng))
        view = _jittered_view(centre_mm, rotation[:, 1], number, rng)
        fill_crop(crop := np.empty((2, CROP_PX, CROP_PX), np.float32), *depth, view)
        yield crop.astype(np.float16), to_crop(transformed(labels, to_camera), view)


def _of_photo(
    path: Path, labels_px: np.ndarray, rng: Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    pixels, middle_px = read_image(path), np.nanmean(labels_px, axis=0)
    if not (faces := faces_in(Frame(color=pixels), "color", None)):
        raise NoFaceError("no face was found in it")
    face = min(faces, key=lambda face: np.linalg.norm(face.points_px.mean(axis=0) - middle_px))
    image = CameraImage(pixels, CameraModel(assumed_intrinsics(pixels.shape)))
    places_px = np.c_[[face.points_px.mean(axis=0), *labels_px], np.ones(len(labels_px) + 1)]
    places_mm = places_px @ np.linalg.inv(image.camera.K).T * face.pose.position_mm[2]
    centre_mm, labels_mm = places_mm[0], places_mm[1:]
    _check_on_face(labels_mm, centre_mm)
    for number in count():
        view = _jittered_view(centre_mm, face.pose.matrix[:3, 1], number, rng)
        crop = cv2.convertScaleAbs(cut_crop(image, view))
        crop = degrade(relight(crop, rng), rng, max_shrinking=2) if number % 2 else crop
        yield crop, to_crop(labels_mm, view)[:, :2]


def make_examples(kind: InputKind, views: int, labels: np.ndarray, path: Path) -> bytes:
    """Return an .npz of `Examples` with `views` crops of one file.

    Raises:
        DepthmarkError: The file is unreadable, shows no face, or has a label far from its face.
    """
    rng = np.random.default_rng(zlib.crc32(labels.tobytes()))
    made = _of_photo(path, labels, rng) if kind == "photo" else _of_scan(kind, path, labels, rng)
    try:
        crops, in_crops = map(np.array, zip(*islice(made, views), strict=True))
    except DepthmarkError as error:
        raise DepthmarkError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    in_crops[list(map(_is_negative, range(views)))] = np.nan
    np.savez(file := io.BytesIO(), crops=crops, labels=in_crops.astype(np.float32))
    return file.getvalue()


def read_examples(paths: list[Path]) -> Examples:
    """Join the .npz files of `make_examples` into one set."""

    def read(path: Path) -> list[np.ndarray]:
        with np.load(path) as arrays:
            return [arrays[name] for name in Examples._fields]

    return Examples(*map(np.concatenate, zip(*map(read, paths), strict=True)))
