"""Writes a trained network as the two files that the back ends load."""

import logging
import warnings
from pathlib import Path

import torch
from safetensors.torch import save
from torch import nn

from depthmark.models.detector import Detector
from depthmark.models.landmarker import Estimate
from depthmark.models.spec import CROP_PX, DETECTOR_CHANNELS, WEIGHTS_FORMAT


def example_input(network: nn.Module) -> torch.Tensor:
    if isinstance(network, Detector):
        return torch.zeros(1, DETECTOR_CHANNELS, 64, 96)
    return torch.zeros(1, 2, CROP_PX, CROP_PX)


def export(network: nn.Module, stem: Path) -> None:
    """`stem`.safetensors for PyTorch, and `stem`.onnx for ONNX Runtime."""
    network = network.eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    metadata = {"depthmark_format": str(WEIGHTS_FORMAT)}
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".safetensors").write_bytes(save(network.state_dict(), metadata))

    is_detector = isinstance(network, Detector)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            network,
            (example_input(network),),
            input_names=["input"],
            output_names=["cells"] if is_detector else Estimate._fields,
            dynamic_shapes=({2: "height", 3: "width"},) if is_detector else None,
            verbose=False,
        )
    assert program is not None
    # The exporter notes a stack trace, with this machine's paths, on every node.
    graph = program.model.graph
    for node in graph:
        node.metadata_props.clear()
    graph.metadata_props.clear()
    program.model.metadata_props.update(metadata)
    program.save(stem.with_suffix(".onnx"), external_data=False)
