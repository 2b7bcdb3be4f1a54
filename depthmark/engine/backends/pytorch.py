"""Runs a network with PyTorch. TensorRT runs through here too, and only replaces the graph."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from depthmark.engine.core.batching import Inputs, Network, Outputs
from depthmark.models.deploy import Packed, load_network
from depthmark.models.networks import NETWORKS

type Graph = Callable[[Tensor], Tensor]
# This compiles a network for the shape of one input, given how its graph would be run.
type Compile = Callable[[Path, nn.Module, Tensor, Callable[[Graph], Network]], Graph]

# A CUDA graph has one shape, so a batch is padded to the next of these sizes.
BATCH_SIZES = (1, 8, 64)
_START_BATCH_SIZES = (8,)  # The affine start seldom runs, and each size costs a build.
_WARM_UP_RUNS = 3


def _in_full_precision(graph: Graph, given: Tensor) -> Tensor:
    """Run a graph without TF32, which would round the attribute maps' sums to ten bits."""
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return graph(given)


class Buffered:
    """A graph with its buffers. On a GPU, both transfers and every kernel are one CUDA graph."""

    def __init__(self, graph: Graph, example: Tensor) -> None:
        self._graph, self._on_device, is_cuda = graph, example, example.is_cuda
        output = _in_full_precision(graph, example)
        self._given, self._got = (
            torch.zeros(each.shape, pin_memory=is_cuda) for each in (example, output)
        )
        self.given, self.got = self._given.numpy(), self._got.numpy()
        self._recorded = self._record() if is_cuda else None

    def run(self) -> None:
        """Run the graph on the inputs in `given`, and leave its outputs in `got`."""
        if self._recorded is None:
            self._step()
        else:
            self._recorded.replay()
            torch.cuda.current_stream().synchronize()

    def _step(self) -> None:
        self._on_device.copy_(self._given, non_blocking=True)
        self._got.copy_(_in_full_precision(self._graph, self._on_device), non_blocking=True)

    def _record(self) -> torch.cuda.CUDAGraph:
        stream, recorded = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        # Libraries allocate memory on their first use, which is forbidden during a capture.
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_RUNS):
                self._step()
        with torch.cuda.graph(recorded, stream=stream):
            self._step()
        return recorded


class BatchedNetwork:
    """Runs examples through the smallest graph that holds them. `graphs` are in order of size."""

    def __init__(self, graphs: list[Buffered], shapes: dict[str, tuple[int, ...]]) -> None:
        self.graphs, self._lock = graphs, threading.Lock()  # All calls share the buffers.
        stops = np.cumsum([math.prod(shape) for shape in shapes.values()]).tolist()
        self._fields = list(
            zip(
                shapes,
                shapes.values(),
                map(slice, [0, *stops[:-1]], stops, strict=True),
                strict=True,
            )
        )

    def __call__(self, examples: Sequence[Inputs]) -> list[Outputs]:
        """Return the outputs of each example."""
        outputs: list[Outputs] = []
        while waiting := examples[len(outputs) :]:
            graph = next((g for g in self.graphs if len(g.given) >= len(waiting)), self.graphs[-1])
            with self._lock:
                for row, inputs in zip(graph.given, waiting, strict=False):
                    np.concatenate(inputs, axis=None, out=row)
                graph.run()
                rows = graph.got[: len(waiting)].copy()
            outputs += [
                {name: row[columns].reshape(shape) for name, shape, columns in self._fields}
                for row in rows
            ]
        return outputs


class DetectorNetwork:
    """Runs a detector. Its input has any size, so it has no fixed buffers and no CUDA graph."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self._graph, self._device = graph, device

    def __call__(self, examples: Sequence[Inputs]) -> list[Outputs]:
        """Return the cells of each pyramid level."""
        levels = (torch.from_numpy(level).to(self._device) for (level,) in examples)
        return [{"cells": _in_full_precision(self._graph, x).numpy(force=True)} for x in levels]


def torch_network(stem: Path, device: torch.device, compile_: Compile | None = None) -> Network:
    """Load the network in `stem`.safetensors onto a device, and compile it if asked to."""
    path, kind = stem.with_suffix(".safetensors"), NETWORKS[stem.name]
    network = load_network(path)

    def ready(module: nn.Module, example: Tensor, runner: Callable[[Graph], Network]) -> Graph:
        module = module.to(device)
        return compile_(path, module, example, runner) if compile_ else module

    if kind.any_size:
        as_detector = partial(DetectorNetwork, device=device)
        return as_detector(ready(network, kind.example_inputs()[0].to(device), as_detector))

    outputs = network(*kind.example_inputs())
    shapes = {name: tuple(each.shape) for name, each in zip(kind.outputs, outputs, strict=True)}
    packed = Packed(network, kind.inputs)

    def buffered(batch_size: int) -> Buffered:
        example = torch.zeros(batch_size, sum(packed.widths), device=device)
        graph = ready(packed, example, lambda g: BatchedNetwork([Buffered(g, example)], shapes))
        return Buffered(graph, example)

    sizes = _START_BATCH_SIZES if stem.name == "affine_start" else BATCH_SIZES
    return BatchedNetwork(list(map(buffered, sizes)), shapes)
