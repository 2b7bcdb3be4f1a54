"""The depth route's landmarker: attribute maps, a global estimate, and local refinement."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from depthmark.models.attribute_maps import MAP_NAMES, RANGE_UNIT_MM, AttributeMaps
from depthmark.models.layers import Residual, conv_block
from depthmark.models.spec import CROP_PITCH_MM, CROP_PX, EXPRESSIONS, NUM_LANDMARKS, PATCH_MM

type Fusion = Literal["stacked", "per-map"]

_MAPS = len(MAP_NAMES)
FEATURES = 256
TOKEN = 64
_TOKEN_SUMMARY = 6
_PATCH_PX = round(PATCH_MM / CROP_PITCH_MM)
_RELIEF_UNIT_MM = 8.0
_GLOBAL_UNIT_MM = 30.0
_LOCAL_UNIT_MM = 3.0


class Estimate(NamedTuple):
    """What either landmarker gives for a batch of crops. Lengths are in crop coordinates.

    Attributes:
        points: The (B, 68, 3) landmarks.
        global_points: The same before local refinement.
        log_sigma: The (B, 68) logarithm of each point's standard deviation.
        visible_logit: The (B, 68) logit that each point is in sight.
        presence_logit: The (B,) logit that the crop shows a face.
        log_size: The (B,) logarithm of the head's size over the size that the crop assumed.
        origin: The (B, 3) origin of the head's frame.
        axes: The head's (B, 2, 3) x and y axes, which are not yet orthonormal.
        expression: A weight for each of `EXPRESSIONS`, which is not yet limited to 0 to 1.
    """

    points: Tensor
    global_points: Tensor
    log_sigma: Tensor
    visible_logit: Tensor
    presence_logit: Tensor
    log_size: Tensor
    origin: Tensor
    axes: Tensor
    expression: Tensor


class GlobalStage(nn.Sequential):
    """Turns a crop's maps into one fused feature vector.

    "per-map" is the paper's fusion: a separate tower for each map, concatenated at the end.
    "stacked" takes the maps as channels of one tower. The widths make them equally fast.
    """

    def __init__(self, maps: int, fusion: Fusion = "stacked", first_kernel: int = 4) -> None:
        groups, (fine, middle, coarse) = {
            "stacked": (1, (32, 64, 96)),
            "per-map": (maps, (40, 120, 200)),
        }[fusion]
        super().__init__(
            conv_block(maps, fine, first_kernel, stride=4, groups=groups),
            Residual(conv_block(fine, fine, groups=groups)),
            conv_block(fine, middle, stride=2, groups=groups),
            Residual(conv_block(middle, middle, groups=groups)),
            conv_block(middle, coarse, stride=2, groups=groups),
            Residual(conv_block(coarse, coarse, groups=groups)),
            conv_block(coarse, 40, kernel=1, groups=groups),
            nn.Flatten(),
            nn.Linear(40 * (CROP_PX // 16) ** 2, FEATURES, bias=False),
            nn.BatchNorm1d(FEATURES),
            nn.ReLU(),
        )


class Mixer(nn.Module):
    """Mixes the landmarks' tokens, so that a hidden point can follow its visible neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.across = nn.Parameter(torch.eye(NUM_LANDMARKS))
        self.norm = nn.LayerNorm(TOKEN)
        self.widen = nn.Linear(TOKEN, 2 * TOKEN, bias=False)
        self.landmark_bias = nn.Parameter(torch.zeros(NUM_LANDMARKS, 2 * TOKEN))
        self.narrow = nn.Linear(2 * TOKEN, TOKEN, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the (B, 68, TOKEN) tokens after one residual update."""
        hidden = torch.relu(self.widen(self.norm(tokens)) + self.landmark_bias)
        update = self.narrow(hidden)
        return tokens + self.across @ update


class Patches(nn.Module):
    """Cuts a patch around each landmark, on whole pixels, since interpolation is twice as slow."""

    offsets: Tensor

    def __init__(self, side_px: int, pitch_mm: float, patch_px: int) -> None:
        super().__init__()
        self.side_px, self.pitch_mm, self.patch_px = side_px, pitch_mm, patch_px
        steps = torch.arange(patch_px)
        offsets = (steps[:, None] * side_px + steps).flatten()
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, maps: Tensor, positions_mm: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (B, C * points, pixels) patches, and each point's offset within its patch."""
        channels, last_px = maps.shape[1], self.side_px - self.patch_px
        position_px = positions_mm * (1 / self.pitch_mm) + last_px / 2
        corner_px = position_px.round().clamp(0, last_px)
        column, row = corner_px.long().split(1, dim=2)
        index = (row * self.side_px + column + self.offsets).flatten(1)[:, None]
        gathered = maps.flatten(2).gather(2, index.expand(-1, channels, -1))
        count = channels * positions_mm.shape[1]
        return gathered.reshape(-1, count, self.patch_px**2), position_px - corner_px


class LocalStage(nn.Module):
    """Turns a patch of the maps around each landmark into a token, or feature vector, for it."""

    def __init__(self) -> None:
        super().__init__()
        self.cut = Patches(CROP_PX, CROP_PITCH_MM, _PATCH_PX)
        self.from_patch = nn.Linear(_MAPS * _PATCH_PX**2 + 5, TOKEN, bias=False)
        self.from_global = nn.Linear(FEATURES, TOKEN)
        self.landmark_bias = nn.Parameter(torch.randn(NUM_LANDMARKS, TOKEN) * 0.3)
        self.mixers = nn.Sequential(Mixer(), Mixer(), Mixer())

    def patches(self, maps: Tensor, points: Tensor) -> Tensor:
        """Return (B, 68, features): each patch, and its point's place in it and in the crop."""
        positions_mm, depth_mm = points.split([2, 1], dim=2)
        gathered, within_px = self.cut(maps, positions_mm)
        range_map, normal_x, normal_y, normal_z, shape_index = gathered.split(NUM_LANDMARKS, dim=1)
        relief = (range_map - depth_mm * (1 / RANGE_UNIT_MM)) * (RANGE_UNIT_MM / _RELIEF_UNIT_MM)
        # normal_z is 0 in a hole, where the range means nothing.
        relief = relief.clamp(-2, 2) * normal_z
        where = [within_px * 4, points * (1 / RANGE_UNIT_MM)]
        return torch.cat([relief, normal_x, normal_y, normal_z, shape_index, *where], dim=2)

    def forward(self, maps: Tensor, points: Tensor, features: Tensor) -> Tensor:
        """Return the (B, 68, TOKEN) tokens, given the global stage's points and features."""
        tokens = self.from_patch(self.patches(maps, points)) + self.landmark_bias
        return self.mixers(tokens + self.from_global(features)[:, None])


class Readout(nn.Module):
    """The last layers of either route's landmarker."""

    def add_readout(self) -> None:
        """Create the layers that `read_out` uses. A subclass calls this in its constructor."""
        self.point_norm = nn.LayerNorm(TOKEN)
        self.point_head = nn.Linear(TOKEN, 5)
        # As in the paper, each landmark also has a regressor of its own.
        self.landmark_head = nn.Parameter(torch.zeros(NUM_LANDMARKS, TOKEN, 3))
        self.summarise = nn.Linear(TOKEN, _TOKEN_SUMMARY)
        self.face_features = nn.Linear(FEATURES + NUM_LANDMARKS * (_TOKEN_SUMMARY + 3), 128)
        self.face_head = nn.Linear(128, 11 + len(EXPRESSIONS))
        for head in (self.point_head, self.face_head):
            nn.init.zeros_(head.weight)

    def read_out(
        self, tokens: Tensor, features: Tensor, start: Tensor, global_points: Tensor
    ) -> Estimate:
        """Return the estimate, in which each token moves its point from `start`."""
        tokens = self.point_norm(tokens)
        shift, log_sigma, visible_logit = self.point_head(tokens).split([3, 1, 1], dim=2)
        shift = shift + (tokens[:, :, None] * self.landmark_head.transpose(1, 2)).sum(dim=3)
        points = start + shift * _LOCAL_UNIT_MM

        summary = [self.summarise(tokens), points.detach() * (1 / RANGE_UNIT_MM)]
        face = torch.cat([features, torch.cat(summary, dim=2).flatten(1)], dim=1)
        face = self.face_head(torch.relu(self.face_features(face)))
        presence, size, origin, axes, expression = face.split([1, 1, 3, 6, len(EXPRESSIONS)], 1)
        return Estimate(
            points=points,
            global_points=global_points,
            log_sigma=log_sigma[:, :, 0],
            visible_logit=visible_logit[:, :, 0],
            presence_logit=presence[:, 0],
            log_size=size[:, 0] * 0.2,
            origin=(points[:, 36] + points[:, 45]).detach() * 0.5 + origin,
            axes=axes.reshape(-1, 2, 3),
            expression=expression,
        )


class Landmarker(Readout):
    """Estimates a face from a depth crop. `fusion` is as for `GlobalStage`."""

    def __init__(self, fusion: Fusion = "stacked") -> None:
        super().__init__()
        self.maps = AttributeMaps()
        self.global_stage = GlobalStage(_MAPS, fusion)
        self.global_head = nn.Linear(FEATURES, NUM_LANDMARKS * 3)
        self.local_stage = LocalStage()
        nn.init.zeros_(self.global_head.weight)
        self.add_readout()

    def forward(self, crop: Tensor) -> Estimate:
        """Return the estimate for (B, 2, 64, 64) crops of depth in mm and its validity."""
        maps = self.maps(crop)
        features = self.global_stage(maps)
        global_points = self.global_head(features).reshape(-1, NUM_LANDMARKS, 3) * _GLOBAL_UNIT_MM
        start = global_points.detach()
        tokens = self.local_stage(maps, start, features)
        return self.read_out(tokens, features, start, global_points)
