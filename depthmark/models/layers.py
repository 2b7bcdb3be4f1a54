"""Building blocks that the networks share."""

from torch import Tensor, nn


def conv_block(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """Return a convolution with batch normalisation and a ReLU. It divides the size by `stride`."""
    padding = (kernel - stride + 1) // 2
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Sequential):
    """A sequence of layers with a skip connection around it."""

    def forward(self, features: Tensor) -> Tensor:
        """Return the features plus the layers' output."""
        return features + super().forward(features)
