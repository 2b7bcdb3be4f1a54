"""Crops faces as Gao et al. (2019) do: from a given box, with the set's own points."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.datasets.base import Sample
from depthmark.datasets.splits import own_labels
from depthmark.datasets.w300 import read_grey
from depthmark.models.spec import IMAGE_CROP_PX, IMAGE_MIDDLE_PX, IMAGE_PITCH_MM
from depthmark.training.color.samples import cut_square

_FACE_CROP_PX = 256
_BOX_MM = 135.0  # This is the side of the labels' box, in crop coordinates.
# These are the deviations of a detector's box: x and y in mm, roll in radians, and log size.
BOX_ERROR = np.array([6, 6, 0, 0.05])


class FaceCrop(NamedTuple):
    """A labelled face, and the transform that gives the network's crop of it.

    Attributes:
        pixels: A grey square around the face, larger than the crop but at the same scale.
        labels_mm: The (N, 2) labels, measured from the middle of that square.
        unit_mm: One percent of the length by which the set normalises its errors.
        to_crop: The 3x3 transform from the square to the crop, in mm.
    """

    pixels: np.ndarray
    labels_mm: np.ndarray
    unit_mm: float
    to_crop: np.ndarray

    def crop(self) -> np.ndarray:
        """Return the pixels of the network's crop."""
        linear, shift_px = self.to_crop[:2, :2], self.to_crop[:2, 2] / IMAGE_PITCH_MM
        shift_px = shift_px + IMAGE_MIDDLE_PX - linear.sum(axis=1) * (_FACE_CROP_PX - 1) / 2
        size = (IMAGE_CROP_PX, IMAGE_CROP_PX)
        return cv2.warpAffine(
            self.pixels, np.c_[linear, shift_px], size, borderMode=cv2.BORDER_REPLICATE
        )

    def labels(self) -> np.ndarray:
        """Return the (N, 2) labels in crop coordinates."""
        return self.labels_mm @ self.to_crop[:2, :2].T + self.to_crop[:2, 2]

    def errors(self, points: np.ndarray) -> np.ndarray:
        """Return the error of each of (N, 2) points in the crop, in the set's own measure."""
        misses_mm = (points - self.labels()) @ np.linalg.inv(self.to_crop[:2, :2]).T
        return np.linalg.norm(misses_mm, axis=1) / self.unit_mm

    def moved(self, x_mm: float, y_mm: float, roll: float, log_size: float) -> FaceCrop:
        """Return the face shifted, rolled by an angle in radians and scaled within its crop."""
        cos, sin = np.exp(log_size) * np.array([np.cos(roll), np.sin(roll)])
        move = np.array([[cos, -sin, x_mm], [sin, cos, y_mm], [0, 0, 1]])
        return self._replace(to_crop=move @ self.to_crop)

    def mirrored(self, twins: np.ndarray) -> FaceCrop:
        """Return the face flipped left to right, with each label swapped for its twin."""
        return self._replace(
            pixels=cv2.flip(self.pixels, 1), labels_mm=self.labels_mm[twins] * (-1, 1)
        )

    def aligned(self, affine: np.ndarray) -> FaceCrop:
        """Return the face with a 2x3 `affine` undone, which brings it onto the mean shape."""
        return self._replace(to_crop=np.linalg.inv(np.r_[affine, [[0, 0, 1]]]) @ self.to_crop)


def read_face(sample: Sample, names: tuple[str, ...]) -> FaceCrop:
    """Read a sample's photo, and cut out the face around the box of its labels."""
    labels_px = own_labels(sample, names)
    low, high = labels_px.min(axis=0), labels_px.max(axis=0)
    mm_per_px = _BOX_MM / (high - low).max()
    span_px = _FACE_CROP_PX * IMAGE_PITCH_MM / mm_per_px
    pixels, centre_px = cut_square(read_grey(sample.path), (low + high) / 2, span_px, _FACE_CROP_PX)
    return FaceCrop(pixels, (labels_px - centre_px) * mm_per_px, sample.unit * mm_per_px, np.eye(3))


def boxed(faces: list[FaceCrop], rng: Generator, error: np.ndarray = BOX_ERROR) -> list[FaceCrop]:
    """Return each face moved at random, as an inexact detector's box would frame it."""
    return [face.moved(*rng.normal(0, error)) for face in faces]
