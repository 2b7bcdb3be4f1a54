"""The face detector: fully convolutional, run on each level of an image pyramid."""

from torch import Tensor, nn

from depthmark.models.layers import Residual, conv_block
from depthmark.models.spec import DETECTOR_CHANNELS


class Detector(nn.Module):
    """Finds faces of about one size in an image or a depth map."""

    def __init__(self, channels: int = DETECTOR_CHANNELS) -> None:
        super().__init__()
        self.features = nn.Sequential(
            conv_block(channels, 8, stride=2),
            conv_block(8, 16, stride=2),
            Residual(conv_block(16, 16)),
            conv_block(16, 32, stride=2),
            Residual(conv_block(32, 32)),
            Residual(conv_block(32, 32)),
            conv_block(32, 48, kernel=1),
        )
        self.head = nn.Conv2d(48, 4, 1)

    def forward(self, level: Tensor) -> Tensor:
        """Return (B, 4, H/8, W/8) cells for a (B, C, H, W) level.

        Each cell has the logit of a face, the x and y offset to its centre in cells, and the
        logarithm of the head's size.
        """
        return self.head(self.features(level))
