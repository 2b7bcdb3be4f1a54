"""Chooses what runs the networks."""

import logging
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from depthmark.engine.backends.gpu import gpu_advice, hardware_obstacle, nvidia_gpu
from depthmark.engine.backends.onnx_runtime import OnnxNetwork
from depthmark.engine.core.batching import Load, Network
from depthmark.errors import DepthmarkError, error_context
from depthmark.models.weight_files import ROUTE_FILES

if TYPE_CHECKING:
    import torch

    from depthmark.engine.backends.cache import Compiler

log = logging.getLogger(__name__)

_NEEDS = {"tensorrt": ("torch", "safetensors", "torch_tensorrt"), "torch": ("torch", "safetensors")}
_FRAMES_IN_BATCH = 16

T = TypeVar("T")
# From a route, its folder and two ways to load its networks: how far apart their points are, in mm.
Compare = Callable[[str, Path, Load, Load], float]


class Backend(NamedTuple):
    name: str
    device: str
    load: Load
    frames_in_batch: int

    def __str__(self) -> str:
        return f"{self.name} on {self.device}"


ONNX = Backend("onnx", "the CPU", lambda stem: OnnxNetwork(stem.with_suffix(".onnx")), 1)


def _missing(name: str) -> str | None:
    return next((module for module in _NEEDS[name] if not find_spec(module)), None)


def gpu_hint() -> str | None:
    """Return how to get TensorRT, if this computer has an NVIDIA GPU and lacks it."""
    if (gpu := nvidia_gpu()) and _missing("tensorrt"):
        return f"this computer has an NVIDIA GPU, but no TensorRT: {gpu_advice(gpu)}"
    return None


def select_backend(name: str, start: Callable[[Backend], T], compare: Compare) -> tuple[Backend, T]:
    """`start` loads the networks. "auto" is the first of TensorRT, CUDA and the CPU that works."""
    if name != "auto":
        return _try(name, start, compare, needs_gpu=name == "tensorrt")
    for candidate in _NEEDS if nvidia_gpu() else ():
        if not _missing(candidate):
            try:
                return _try(candidate, start, compare, needs_gpu=True)
            except DepthmarkError as error:
                log.warning("passing over %s", error)
    return _try("onnx", start, compare, needs_gpu=False)


def _try(
    name: str, start: Callable[[Backend], T], compare: Compare, needs_gpu: bool
) -> tuple[Backend, T]:
    if name == "onnx":
        backend, started = ONNX, start(ONNX)
    else:
        with error_context(f"backend {name}", Exception, description="it does not work here"):
            backend = _open(name, compare, needs_gpu)
            started = start(backend)
    log.info("running %s", backend)
    return backend, started


def _open(name: str, compare: Compare, needs_gpu: bool) -> Backend:
    gpu = nvidia_gpu()
    if module := _missing(name):
        raise DepthmarkError(f"it needs {module}: {gpu_advice(gpu)}")
    if name == "tensorrt" and gpu and (obstacle := hardware_obstacle(gpu)):
        raise DepthmarkError(obstacle)
    import torch

    from depthmark.engine.backends.pytorch import torch_network
    from depthmark.engine.backends.tensorrt import TensorRT

    has_cuda = torch.cuda.is_available()
    if needs_gpu and not has_cuda:
        if not gpu:
            raise DepthmarkError("it needs an NVIDIA GPU, and no driver reports one")
        advice = gpu_advice(gpu, has_cpu_only_torch=torch.version.cuda is None)
        raise DepthmarkError(f"PyTorch does not see the GPU: {advice}")
    device = torch.device("cuda" if has_cuda else "cpu")
    load = (
        compiling(TensorRT(), device, compare)
        if name == "tensorrt"
        else partial(torch_network, device=device)
    )
    return Backend(
        name, torch.cuda.get_device_name() if has_cuda else "the CPU", load, _FRAMES_IN_BATCH
    )


def compiling(compiler: "Compiler", device: "torch.device", compare: Compare) -> Load:
    """Loads each network through the cache. A new graph is checked with all others in float32."""
    from depthmark.engine.backends.cache import EngineCache
    from depthmark.engine.backends.pytorch import torch_network

    def gap_mm(weights: Path, compiled: Network) -> float:
        route = next(r for r, names in ROUTE_FILES.items() if f"{weights.stem}.onnx" in names)

        def load(stem: Path) -> Network:
            return compiled if stem.name == weights.stem else ONNX.load(stem)

        return compare(route, weights.parent, load, ONNX.load)

    return partial(torch_network, device=device, compile_=EngineCache(compiler, gap_mm).compile)
