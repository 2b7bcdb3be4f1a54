"""One step of gradient descent, taken directly on a CPU and replayed as a CUDA graph on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from depthmark.models.deploy import learned_stacks
from depthmark.training.muon import Muon

Batch = dict[str, Tensor]
Losses = Callable[[nn.Module, Batch], dict[str, Tensor]]  # It gives "loss", and figures to report.

_MAX_GRADIENT_NORM = 10.0
_STEPS_BEFORE_CAPTURE = 3  # Libraries allocate on first use, which a capture forbids.


class Stepper:
    """Trains a network on its device, with Muon for the hidden layers and AdamW for the rest.

    Our networks are so small that a GPU would mostly wait for Python to launch their kernels. So
    `losses` must be fit for a CUDA graph: every batch has the same shapes, and nothing in it copies
    to or from the CPU.
    """

    def __init__(self, network: nn.Module, losses: Losses, weight_decay: float) -> None:
        self._network, self._losses = network, losses
        self._device = next(network.parameters()).device
        self._rate = torch.zeros((), device=self._device)
        hidden: list[Tensor] = []
        others: list[Tensor] = []
        for name, weight in network.named_parameters():
            is_hidden = name.endswith("weight") and weight.ndim > 1 and "head" not in name
            (hidden if is_hidden else others).append(weight)
        is_cuda = self._device.type == "cuda"
        self.optimisers = [
            Muon(hidden, self._rate, weight_decay),
            torch.optim.AdamW(others, self._rate, (0.9, 0.99), weight_decay=0, capturable=is_cuda),
        ]
        self._batch: Batch = {}
        self._graph: torch.cuda.CUDAGraph | None = None
        self._loss, self._steps = self._rate, 0

    def step(self, batch: Batch, learning_rate: float) -> Tensor:
        """Learn from a batch that is on the CPU, and return its loss on the network's device."""
        self._rate.fill_(learning_rate)
        self._network.train()
        if self._device.type != "cuda":
            with _in_bfloat16(self._network):
                return self._descend(batch)
        self._batch = self._batch or {name: each.to(self._device) for name, each in batch.items()}
        for name, values in batch.items():
            self._batch[name].copy_(values, non_blocking=True)
        self._steps += 1
        if self._steps <= _STEPS_BEFORE_CAPTURE:
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                self._loss = self._descend(self._batch)
            torch.cuda.synchronize()
            return self._loss
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            # The loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._loss = self._descend(self._batch)
        self._graph.replay()
        return self._loss.clone()

    def _descend(self, batch: Batch) -> Tensor:
        self._network.zero_grad()
        loss = self._losses(self._network, batch)["loss"]
        loss.backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), _MAX_GRADIENT_NORM)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self._rate  # Loading a checkpoint replaces it.
            optimiser.step()
        return loss.detach()


@contextmanager
def _in_bfloat16(network: nn.Module) -> Iterator[None]:
    """Use bfloat16 on a CPU that has it, where it is 1.4 times as fast. Others only emulate it."""
    has_it = torch.cpu.get_capabilities().get("avx512_bf16")
    stacks = [getattr(*place) for place in learned_stacks(network)] if has_it else []
    for layers in stacks:
        layers.forward = partial(_cast_forward, layers.forward)
    try:
        yield
    finally:
        for layers in stacks:
            del layers.forward


def _cast_forward(forward: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    with torch.autocast("cpu", torch.bfloat16):
        return forward(features).float()
