"""The eye network: lids, brow, iris and gaze from a close window on one eye at a time.

It never sees the other eye, so it cannot make a one-sided face look even.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from depthmark.models.layers import Residual, conv_block
from depthmark.models.spec import EYE_WINDOW_POINTS, EYE_WINDOW_PX

_FEATURES = 192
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
        self.head = nn.Linear(_FEATURES + 2, EYE_WINDOW_POINTS * 3 + 3)
        nn.init.zeros_(self.head.weight)

    def forward(self, windows: Tensor, head_directions: Tensor) -> EyeEstimate:
        """Estimate each eye by itself."""
        features = self.features(windows.reshape(-1, 1, EYE_WINDOW_PX, EYE_WINDOW_PX))
        outputs = self.head(torch.cat([features, head_directions.reshape(-1, 2)], dim=1))
        shifts, log_sigma, gaze, iris_logit = outputs.unflatten(0, (-1, windows.shape[1])).split(
            [EYE_WINDOW_POINTS * 2, EYE_WINDOW_POINTS, 2, 1], dim=2
        )
        points = shifts.unflatten(2, (-1, 2)) * _POSITION_UNIT_MM + self.mean_shape
        return EyeEstimate(points, log_sigma, gaze, iris_logit[..., 0])
