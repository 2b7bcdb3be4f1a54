"""Turns a cropped scan that faces +z into the five attribute maps of Wang et al. (2018)."""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from depthmark.errors import DepthmarkError
from depthmark.geometry import project, rotation_from_angles
from depthmark.models.attribute_maps import AttributeMaps
from depthmark.models.spec import CROP_PITCH_MM, PATCH_MM
from depthmark.scans.surface import Surface
from depthmark.scans.views import FIELD_MM, Head, render, transformed

# The paper's six views of a scan each have a turn in degrees, and may be mirrored.
VARIANTS = ((0, False), (0, True), (-15, False), (-15, True), (15, False), (15, True))
GRID_PX = round(FIELD_MM)  # This makes a pixel one millimetre wide.
PATCH_PX = PATCH_MM
_Y_UP = np.diag([1.0, -1, -1])
_FACE_SIDES_MM = (80, 2 * FIELD_MM)


class Grid(NamedTuple):
    """A scan rendered as a depth image.

    Attributes:
        depth_mm: The depth, with each hole filled from the nearest reading.
        is_known: Which pixels the scan covers.
        K: The intrinsics of the virtual camera.
        to_camera: The 4x4 transform from the scan to that camera.
    """

    depth_mm: np.ndarray
    is_known: np.ndarray
    K: np.ndarray
    to_camera: np.ndarray

    def box(self) -> tuple[np.ndarray, float]:
        """Return the centre and the side of the square around the scan, in pixels."""
        left, top, width, height = cv2.boundingRect(self.is_known.astype(np.uint8))
        return np.array([left + (width - 1) / 2, top + (height - 1) / 2]), max(width, height)

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Project (N, 3) points of the scan into the grid."""
        return project(transformed(points, self.to_camera), self.K)

    def to_scan(self, pixels: np.ndarray) -> np.ndarray:
        """Return the points under (N, 2) pixels. As in the paper, z is read from the scan."""
        columns, rows = pixels.round().astype(int).clip(0, GRID_PX - 1).T
        rays = np.c_[pixels, np.ones(len(pixels))] @ np.linalg.inv(self.K).T
        return transformed(rays * self.depth_mm[rows, columns, None], np.linalg.inv(self.to_camera))

    def maps(self) -> np.ndarray:
        """Return the (5, H, W) attribute maps. All but the range lie between -1 and 1."""
        # The maps expect the product's coarser pixels, so the relief is scaled to keep its slopes.
        relief = (self.depth_mm - self.depth_mm.mean()) * CROP_PITCH_MM
        maps = AttributeMaps()(torch.tensor(np.array([[relief, 1 + 0 * relief]], np.float32)))
        return maps[0].numpy() * np.array([1, 1, 1, 1, 2], np.float32)[:, None, None]


def make_grid(surface: Surface, variant: int) -> Grid:
    """Render one of the `VARIANTS` of a scan.

    Raises:
        DepthmarkError: The scan is not in millimetres, or is not cropped to the face.
    """
    low, high = np.percentile(surface.vertices, (0.1, 99.9), axis=0)
    if not _FACE_SIDES_MM[0] < (high - low)[:2].max() < _FACE_SIDES_MM[1]:
        raise DepthmarkError("the paper's recipe needs a scan in mm that is cropped to the face")
    yaw_deg, is_mirrored = VARIANTS[variant]
    rotation = np.diag([1 - 2 * is_mirrored, 1, 1]) @ rotation_from_angles(yaw_deg, 0, 0)
    to_camera = Head((low + high) / 2, _Y_UP, 1.0).to_camera(rotation)
    depth_mm, _, K = render(surface, to_camera, GRID_PX)
    is_known = depth_mm > 0
    _, nearest = cv2.distanceTransformWithLabels(
        (~is_known).astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return Grid(depth_mm[is_known][nearest.astype(int) - 1], is_known, K, to_camera)


def cut_squares(grid: Grid, centres_px: np.ndarray, side_px: float, input_px: int) -> np.ndarray:
    """Return the maps around N centres, as (N, 5, input_px, input_px) values from 0 to 1.

    The range is normalised within each square.
    """
    step = side_px / input_px
    layers = [cv2.GaussianBlur(each, (0, 0), max(step / 2, 0.3)) for each in grid.maps()]
    layers.append(grid.is_known.astype(np.float32))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    moves = (np.c_[step * np.eye(2), at - step * (input_px - 1) / 2] for at in centres_px)
    size, border = (input_px, input_px), cv2.BORDER_REPLICATE
    squares = np.array(
        [[cv2.warpAffine(each, m, size, None, flags, border) for each in layers] for m in moves]
    )
    ranges = squares[:, :1] - squares[:, :1].min(axis=(2, 3), keepdims=True)
    squares[:, :1] = 1 - 2 * ranges / (ranges.max(axis=(2, 3), keepdims=True) + 1e-6)
    return (squares[:, :-1] + 1) / 2 * squares[:, -1:]
