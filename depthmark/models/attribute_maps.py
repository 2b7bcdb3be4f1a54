"""The five attribute maps of Wang et al. (2018): range, three normals and the shape index."""

import math

import torch
from torch import Tensor, nn

from depthmark.models.spec import CROP_PITCH_MM

MAP_NAMES = ("range", "normal_x", "normal_y", "normal_z", "shape_index")
RANGE_UNIT_MM = 50.0
_WINDOW_WEIGHTS = (1.0, 4.0, 6.0, 4.0, 1.0)  # A flat window would blur the eyelids and lips away.
# This floor gives a plane a shape index. It is a clamp, since the ONNX exporter would drop so small
# an addend.
_FLAT_CURVATURE_PER_MM = 1e-4


def _derivative_kernels() -> Tensor:
    """Return (5, 1, 5, 5) filters for z_x, z_y (plane fit) and z_xx, z_xy, z_yy (quadric fit)."""
    offsets_mm = torch.arange(-2, 3, dtype=torch.float64) * CROP_PITCH_MM
    y, x = (axis.flatten() for axis in torch.meshgrid(offsets_mm, offsets_mm, indexing="ij"))
    taps = torch.tensor(_WINDOW_WEIGHTS, dtype=torch.float64)
    root_weight = torch.outer(taps, taps).flatten().sqrt()
    # The window is symmetric, so the quadric's linear terms are exactly those of the fitted plane.
    terms = torch.stack([x, y, x * x / 2, x * y, y * y / 2, torch.ones_like(x)], dim=1)
    fit = torch.linalg.pinv(terms * root_weight[:, None]) * root_weight
    return fit[:5].reshape(5, 1, 5, 5).float()


class AttributeMaps(nn.Module):
    """Computes the maps of a depth crop, in the order of `MAP_NAMES`. It has no learned weights.

    Normals face the camera, so `normal_z` is negative. The shape index is the paper's equation 3
    less 0.5: -0.5 on a cap that bulges towards the camera, 0 on a saddle, 0.5 in a cup. Every map
    is 0 where there is no reading.
    """

    kernels: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("kernels", _derivative_kernels(), persistent=False)

    def forward(self, crop: Tensor) -> Tensor:
        """Return (B, 5, H, W) maps, for (B, 2, H, W) crops of depth in mm and its validity."""
        depth_mm, valid = crop.split(1, dim=1)
        zx, zy, zxx, zxy, zyy = nn.functional.conv2d(depth_mm, self.kernels, padding=2).split(1, 1)
        form_e, form_g = 1 + zx * zx, 1 + zy * zy
        metric = form_e + form_g - 1
        # These are the mean and Gaussian curvature times metric^1.5 and metric^3, which keeps their
        # ratio.
        mean = (form_e * zyy + form_g * zxx) * 0.5 - zx * zy * zxy
        gaussian = (zxx * zyy - zxy * zxy) * metric
        half_gap = (mean * mean - gaussian).clamp(min=_FLAT_CURVATURE_PER_MM**2).sqrt()
        shape_index = torch.atan(mean / half_gap) * (valid * (-1 / math.pi))
        unit = valid / metric.sqrt()
        range_map = depth_mm * (valid * (1 / RANGE_UNIT_MM))
        return torch.cat([range_map, zx * unit, zy * unit, -unit, shape_index], dim=1)
