"""Prepares trained networks for a GPU: one tensor in, one out, and perhaps half precision."""

import copy
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from depthmark.errors import error_context
from depthmark.models.landmarker import Landmarker
from depthmark.models.networks import NETWORKS
from depthmark.models.weight_files import check_format


def load_network(path: Path) -> nn.Module:
    """Return the network in a .safetensors file, ready for inference. The file's name says which.

    Raises:
        DepthmarkError: The file does not hold that network's weights, in this version's format.
    """
    with error_context(path, Exception, description="not the weights of that network"):
        with safe_open(path, "pt") as file:
            check_format((file.metadata() or {}).get("depthmark_format"))
        state, network = load_file(path), NETWORKS[path.stem].build()
        if path.stem == "landmarker" and state["global_stage.0.0.weight"].shape[1] == 1:
            network = Landmarker("per-map")
        network.load_state_dict(state)
    return network.eval().requires_grad_(False)


class Half(nn.Module):
    """Runs some layers in float16, with float32 inputs and outputs."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers.half()

    def forward(self, features: Tensor) -> Tensor:
        """Return the layers' output as float32."""
        return self.layers(features.half()).float()


def learned_stacks(network: nn.Module) -> Iterator[tuple[nn.Module, str]]:
    """Yield the parent and name of each layer that can run in float16. Lengths need float32."""
    for name, child in list(network.named_children()):
        if isinstance(child, nn.Sequential) or name in ("from_patch", "to_token"):
            yield network, name
        else:
            yield from learned_stacks(child)


def with_half_layers(network: nn.Module) -> nn.Module:
    """Return a copy of the network whose `learned_stacks` run in float16."""
    network = copy.deepcopy(network)
    for parent, name in learned_stacks(network):
        setattr(parent, name, Half(getattr(parent, name)))
    return network


class Packed(nn.Module):
    """Gives a network one flat input and output, so that a batch needs one transfer each way."""

    def __init__(self, network: nn.Module, inputs: tuple[tuple[int, int], ...]) -> None:
        super().__init__()
        self.network, self.inputs = network, inputs
        self.widths = [channels * side * side for channels, side in inputs]

    def forward(self, rows: Tensor) -> Tensor:
        """Return each example's outputs as one row, given its inputs as one row."""
        parts = zip(rows.split(self.widths, dim=1), self.inputs, strict=True)
        outputs = self.network(*(part.reshape(-1, count, s, s) for part, (count, s) in parts))
        return torch.cat([output.reshape(len(rows), -1) for output in outputs], dim=1)
