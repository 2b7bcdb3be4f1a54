"""The calls into torch-tensorrt. They are written against the source of its version 2.15."""

from importlib import import_module

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from depthmark.engine.backends.pytorch import Graph
from depthmark.models.deploy import with_half_layers

# torch-tensorrt names the input after `forward`'s argument, and numbers the outputs.
_INPUT, _OUTPUT = "given", "output0"
LEVEL_SIDES_PX = (16, 2048)  # A detector's engine takes images with sides in this range.
_USUAL_LEVEL_PX = (240, 424)


class _Named(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, given: Tensor) -> Tensor:
        return self.network(given)


def export_half(network: nn.Module, example: Tensor) -> ExportedProgram:
    """Precision follows the graph's own types. An image-shaped input may have any size."""
    sides = {axis: Dim.DYNAMIC(min=LEVEL_SIDES_PX[0], max=LEVEL_SIDES_PX[1]) for axis in (2, 3)}
    return torch.export.export(
        _Named(with_half_layers(network)).eval(),
        (example,),
        dynamic_shapes=(sides,) if example.ndim == 4 else None,
    )


class TensorRT:
    """Raises `ImportError` without the library."""

    def __init__(self) -> None:
        self._library = import_module("torch_tensorrt")
        self.identity = (
            torch.cuda.get_device_name(),
            torch.cuda.get_device_capability(),
            torch.version.cuda,
            *(import_module(name).__version__ for name in ("torch", "torch_tensorrt", "tensorrt")),
        )

    def build(self, network: nn.Module, example: Tensor) -> bytes:
        """Return one engine for the whole graph, as bytes. A saved program would be a pickle."""
        given = example
        if example.ndim == 4:
            least, most = ((*example.shape[:2], side, side) for side in LEVEL_SIDES_PX)
            usual = (*example.shape[:2], *_USUAL_LEVEL_PX)
            given = self._library.Input(
                min_shape=least, opt_shape=usual, max_shape=most, dtype=torch.float32
            )
        return self._library.dynamo.convert_exported_program_to_serialized_trt_engine(
            export_half(network, example),
            arg_inputs=[given],
            require_full_compilation=True,
            min_block_size=1,
            disable_tf32=True,
            use_fp32_acc=True,
        )

    def load(self, engine: bytes) -> Graph:
        """Return the module that runs a serialised engine."""
        return self._library.runtime.TorchTensorRTModule(engine, [_INPUT], [_OUTPUT])
