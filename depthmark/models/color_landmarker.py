"""The colour route's landmarker: it estimates shape parameters, and refines them from patches."""

import torch
from torch import Tensor, nn

from depthmark.models.landmarker import (
    FEATURES,
    TOKEN,
    Estimate,
    GlobalStage,
    Mixer,
    Patches,
    Readout,
)
from depthmark.models.spec import IMAGE_CROP_PX, IMAGE_PITCH_MM, LBP_MODES, NUM_LANDMARKS

SHAPE_PARAMETERS = 48
_HIDDEN = 96
_POSITION_UNIT_MM = 40.0
_ROUND_UNIT_MM = 3.0


class PatchRound(nn.Module):
    """Reads a patch of one level around each landmark into that landmark's token."""

    def __init__(self, level_px: int, patch_px: int) -> None:
        super().__init__()
        self.patches = Patches(level_px, IMAGE_PITCH_MM * IMAGE_CROP_PX / level_px, patch_px)
        # Normalising each patch removes the local lighting.
        self.contrast = nn.LayerNorm(patch_px**2, eps=0.02, elementwise_affine=False)
        self.from_patch = nn.Linear(patch_px**2 + 5, _HIDDEN, bias=False)
        self.landmark_bias = nn.Parameter(torch.zeros(NUM_LANDMARKS, _HIDDEN))
        self.to_token = nn.Linear(_HIDDEN, TOKEN, bias=False)
        self.mixers = nn.Sequential(Mixer(), Mixer())

    def forward(self, level: Tensor, points: Tensor, tokens: Tensor) -> Tensor:
        """Return the (B, 68, TOKEN) tokens, updated from the patches around `points`."""
        patches, within_px = self.patches(level, points[..., :2])
        seen = torch.cat([self.contrast(patches), within_px * 4, points / _POSITION_UNIT_MM], dim=2)
        hidden = torch.relu(self.from_patch(seen) + self.landmark_bias)
        return self.mixers(tokens + self.to_token(hidden))


class ColorLandmarker(Readout):
    """Estimates a face from a grey crop's pyramid and its LBP codes.

    A point's third coordinate is only its likely depth, since an image does not measure that.
    """

    mean_shape: Tensor
    shape_modes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean_shape", torch.zeros(NUM_LANDMARKS * 3))
        self.register_buffer("shape_modes", torch.zeros(SHAPE_PARAMETERS, NUM_LANDMARKS * 3))
        self.global_stage = GlobalStage(1 + LBP_MODES, first_kernel=6)
        self.shape_head = nn.Linear(FEATURES, SHAPE_PARAMETERS)
        self.from_global = nn.Linear(FEATURES, TOKEN)
        self.landmark_bias = nn.Parameter(torch.randn(NUM_LANDMARKS, TOKEN) * 0.3)
        self.wide_round = PatchRound(IMAGE_CROP_PX // 2, 12)
        self.wide_norm = nn.LayerNorm(TOKEN)
        self.wide_head = nn.Linear(TOKEN, 3)
        self.fine_round = PatchRound(IMAGE_CROP_PX, 12)
        for head in (self.shape_head, self.wide_head):
            nn.init.zeros_(head.weight)
        self.add_readout()

    def stages(self, fine: Tensor, middle: Tensor, codes: Tensor) -> tuple[Estimate, Tensor]:
        """Return the estimate, and the points after the wide round, which training also scores."""
        features = self.global_stage(torch.cat([middle, codes * (1 / 255)], dim=1))
        shape = self.shape_head(features) @ self.shape_modes + self.mean_shape
        global_points = shape.reshape(-1, NUM_LANDMARKS, 3)
        tokens = self.from_global(features)[:, None] + self.landmark_bias
        tokens = self.wide_round(middle, global_points.detach(), tokens)
        closer = global_points.detach() + self.wide_head(self.wide_norm(tokens)) * _ROUND_UNIT_MM
        tokens = self.fine_round(fine, closer.detach(), tokens)
        return self.read_out(tokens, features, closer.detach(), global_points), closer

    def forward(self, fine: Tensor, middle: Tensor, codes: Tensor) -> Estimate:
        """Estimate from the (B, 1, 128, 128) and (B, 1, 64, 64) levels and (B, 3, 64, 64) codes."""
        return self.stages(fine, middle, codes)[0]
