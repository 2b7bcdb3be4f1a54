"""The eye network: lids, brow, iris and gaze from a close window on one eye at a time.

It never sees the other eye, so it cannot make a one-sided face look even.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from depthmark.models.landmarker import Patches
from depthmark.models.layers import Residual, conv_block
from depthmark.models.spec import EYE_WINDOW_PITCH_MM, EYE_WINDOW_POINTS, EYE_WINDOW_PX

_FEATURES = 192
_PATCH_PX, _HIDDEN, _TOKEN = 14, 96, 16
_OUTPUTS = (EYE_WINDOW_POINTS * 2, EYE_WINDOW_POINTS, 2, 1)  # These are the fields of an estimate.
_POSITION_UNIT_MM = 6.0
# The six lid points, the five of the brow and the iris, on an average right eye.
_MEAN_SHAPE_MM = (
    (-13, 10), (-5, 6), (5, 6), (13, 11), (5, 13), (-5, 13),
    (-25, -5), (-16, -11), (-5, -13), (7, -11), (18, -7),
    (0, 9),
)  # fmt: skip


class EyeEstimate(NamedTuple):
    """For E eyes in each example. Lengths are in mm from the middle of the window."""

    points: Tensor  # (B, E, 12, 2)
    log_sigma: Tensor  # (B, E, 12)
    gaze: Tensor  # (B, E, 2): the x and y of a unit vector.
    iris_logit: Tensor  # (B, E): whether the iris is in sight.


class _Refinement(nn.Module):
    """Corrects a rough estimate from a patch around each of its points.

    The convolutions step by four pixels, which is too coarse for the edge of a lid or an iris.
    """

    def __init__(self) -> None:
        super().__init__()
        self.patches = Patches(EYE_WINDOW_PX, EYE_WINDOW_PITCH_MM, _PATCH_PX)
        self.contrast = nn.LayerNorm(_PATCH_PX**2, eps=0.05, elementwise_affine=False)
        self.from_patch = nn.Linear(_PATCH_PX**2 + 2, _HIDDEN, bias=False)
        self.point_bias = nn.Parameter(torch.randn(EYE_WINDOW_POINTS, _HIDDEN) * 0.3)
        self.to_token = nn.Linear(_HIDDEN, _TOKEN)
        self.join = nn.Linear(_FEATURES + 2 + EYE_WINDOW_POINTS * (_TOKEN + 2), _FEATURES)
        self.head = nn.Linear(_FEATURES + EYE_WINDOW_POINTS * (_TOKEN + 2), sum(_OUTPUTS))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, windows: Tensor, features: Tensor, points: Tensor, shifts: Tensor) -> Tensor:
        patches, within_px = self.patches(windows, points)
        seen = torch.cat([self.contrast(patches), within_px * 4], dim=2)
        tokens = self.to_token(torch.relu(self.from_patch(seen) + self.point_bias))
        tokens = torch.cat([tokens.flatten(1), shifts], dim=1)
        joined = torch.relu(self.join(torch.cat([features, tokens], dim=1)))
        return self.head(torch.cat([joined, tokens], dim=1)) * (1 / _POSITION_UNIT_MM)


class EyeNetwork(nn.Module):
    """(B, E, 64, 64) windows and (B, E * 2, 1, 1) head directions -> `EyeEstimate`.

    A left eye is mirrored to look like a right one. A head direction is the x and y of the unit
    vector that the face points along, which says where the eyeball lies behind the lids.
    """

    mean_shape: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean_shape", torch.tensor(_MEAN_SHAPE_MM, dtype=torch.float32))
        self.features = nn.Sequential(
            conv_block(1, 32, kernel=6, stride=4),
            conv_block(32, 64, stride=2),
            Residual(conv_block(64, 64)),
            conv_block(64, 64, stride=2),
            Residual(conv_block(64, 64)),
            nn.Flatten(),
            nn.Linear(64 * (EYE_WINDOW_PX // 16) ** 2, _FEATURES, bias=False),
            nn.BatchNorm1d(_FEATURES),
            nn.ReLU(),
        )
        self.head = nn.Linear(_FEATURES + 2, sum(_OUTPUTS))
        self.refinement = _Refinement()
        nn.init.zeros_(self.head.weight)

    def stages(self, windows: Tensor, head_directions: Tensor) -> tuple[EyeEstimate, Tensor]:
        """Return the estimate, and the rough (B * E, 12, 2) points, for training."""
        eyes, windows = windows.shape[1], windows.reshape(-1, 1, EYE_WINDOW_PX, EYE_WINDOW_PX)
        features = torch.cat([self.features(windows), head_directions.reshape(-1, 2)], dim=1)
        outputs = self.head(features)
        shifts = outputs.split(_OUTPUTS, dim=1)[0]
        rough = self._points(shifts)
        outputs = outputs + self.refinement(windows, features, rough.detach(), shifts.detach())
        shifts, log_sigma, gaze, iris_logit = outputs.unflatten(0, (-1, eyes)).split(_OUTPUTS, 2)
        return EyeEstimate(self._points(shifts), log_sigma, gaze, iris_logit[..., 0]), rough

    def forward(self, windows: Tensor, head_directions: Tensor) -> EyeEstimate:
        """Estimate each eye by itself."""
        return self.stages(windows, head_directions)[0]

    def _points(self, shifts: Tensor) -> Tensor:
        return shifts.unflatten(-1, (-1, 2)) * _POSITION_UNIT_MM + self.mean_shape
