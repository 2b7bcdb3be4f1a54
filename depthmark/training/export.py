"""Writes a trained network as the two files that the back ends load."""

import logging
import warnings
from pathlib import Path

import torch
from safetensors.torch import save
from torch import nn

from depthmark.models.networks import NETWORKS
from depthmark.models.spec import WEIGHTS_FORMAT


def export(network: nn.Module, stem: Path) -> None:
    """Write `stem`.safetensors for PyTorch, and `stem`.onnx for ONNX Runtime."""
    network = network.eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    metadata = {"depthmark_format": str(WEIGHTS_FORMAT)}
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".safetensors").write_bytes(save(network.state_dict(), metadata))

    kind = NETWORKS[stem.name]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            network,
            kind.example_inputs(),
            output_names=kind.outputs,
            dynamic_shapes=({2: "height", 3: "width"},) if kind.any_size else None,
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
