"""The colour route's first stage, which places the mean shape from five anchor patches."""

import torch
from torch import Tensor, nn

from depthmark.models.layers import conv_block
from depthmark.models.spec import NUM_LANDMARKS

_PATCH_PX = 16
# These are the patches' top left corners at 32 px: for the eyes, nose and mouth corners.
_ANCHORS_PX = ((2, 2), (14, 2), (8, 8), (3, 14), (13, 14))
_FEATURES = 32
_SHAPE_UNIT_MM = 50.0


class AffineStart(nn.Module):
    """Estimates the affine map of the mean shape. Each group of channels serves one anchor."""

    mean_shape: Tensor

    def __init__(self) -> None:
        super().__init__()
        anchors = len(_ANCHORS_PX)
        self.register_buffer("mean_shape", torch.zeros(NUM_LANDMARKS, 2))
        self.patch_networks = nn.Sequential(
            conv_block(anchors, anchors * 16, groups=anchors),
            nn.MaxPool2d(2),
            conv_block(anchors * 16, anchors * 16, groups=anchors),
            nn.MaxPool2d(2),
            nn.Conv2d(anchors * 16, anchors * _FEATURES, _PATCH_PX // 4, groups=anchors),
            nn.BatchNorm2d(anchors * _FEATURES),
            nn.ReLU(),
            nn.Dropout(0.05),
            nn.Flatten(),
        )
        self.head = nn.Linear(anchors * _FEATURES, 6)
        nn.init.zeros_(self.head.weight)
        self.head.bias.data = torch.eye(2, 3).flatten()

    def forward(self, coarse: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (B, 2, 3) map and the (B, 68, 2) mapped shape, for (B, 1, 32, 32) crops."""
        patches = [coarse[..., y : y + _PATCH_PX, x : x + _PATCH_PX] for x, y in _ANCHORS_PX]
        affine = self.head(self.patch_networks(torch.cat(patches, dim=1))).reshape(-1, 2, 3)
        linear, shift = affine[..., :2], affine[..., 2:] * _SHAPE_UNIT_MM
        shape = (linear @ self.mean_shape.T + shift).transpose(1, 2)
        return torch.cat([linear, shift], dim=2), shape
