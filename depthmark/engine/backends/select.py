"""Choose what runs the networks."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from depthmark.engine.backends.choice import recall, remember
from depthmark.engine.backends.gpu import gpu_advice, hardware_obstacle, nvidia_gpu
from depthmark.engine.backends.onnx_runtime import onnx_network
from depthmark.engine.core.batching import Load, Network
from depthmark.errors import DepthmarkError, error_context
from depthmark.models.weight_files import ROUTE_FILES

if TYPE_CHECKING:
    import torch

    from depthmark.engine.backends.cache import Compiler

log = logging.getLogger(__name__)

_NEEDS = {"tensorrt": ("torch", "safetensors", "torch_tensorrt"), "torch": ("torch", "safetensors")}
FRAMES_IN_BATCH = 16

# From a route, its folder and two ways to load its networks: how far apart their points are, in mm.
type Compare = Callable[[str, Path, Load, Load], float]


@dataclass(frozen=True)
class Work[T]:
    """What a back end is wanted for: words that identify it, and a function that times it."""

    description: str
    time_ms: Callable[[T], float]


class Backend(NamedTuple):
    """A way to run the networks, and how many sources' frames are worth batching on it."""

    name: str
    device: str
    load: Load
    frames_in_batch: int

    def __str__(self) -> str:
        return f"{self.name} on {self.device}"


ONNX = Backend("onnx", "the CPU", onnx_network, 1)


def _missing(name: str) -> str | None:
    return next((module for module in _NEEDS[name] if not find_spec(module)), None)


def gpu_hint() -> str | None:
    """Return how to get TensorRT, if this computer has an NVIDIA GPU and lacks it."""
    if (gpu := nvidia_gpu()) and _missing("tensorrt"):
        return f"this computer has an NVIDIA GPU, but no TensorRT: {gpu_advice(gpu)}"
    return None


def select_backend[T](
    name: str, start: Callable[[Backend], T], compare: Compare, work: Work[T] | None = None
) -> tuple[Backend, T]:
    """Return the back end of that name, and what `start` made with it.

    Args:
        name: A back end's name, or "auto" for the one that does `work` fastest. For one face at a
            time, a CPU may well beat a GPU.
        start: Loads the networks.
        compare: Checks each graph that TensorRT builds.
        work: What "auto" times, if there is a GPU. Without it, "auto" is the CPU.

    Raises:
        DepthmarkError: The back end that was named does not work here.
    """
    on_gpu = [each for each in _NEEDS if name == "auto" and nvidia_gpu() and not _missing(each)]
    if on_gpu and work:
        backend, started = _fastest([*on_gpu, "onnx"], start, compare, work)
    else:
        backend, started = _try(
            "onnx" if name == "auto" else name, start, compare, name == "tensorrt"
        )
    log.info("running %s", backend)
    return backend, started


def _fastest[T](
    names: list[str], start: Callable[[Backend], T], compare: Compare, work: Work[T]
) -> tuple[Backend, T]:
    """Start the back end that was remembered, or else time each one that works."""
    if (known := recall(work.description)) in names:
        names = list(dict.fromkeys([str(known), "onnx"]))
    timed = []
    for name in names:
        try:
            backend, started = _try(name, start, compare, needs_gpu=True)
        except DepthmarkError as error:
            if name == "onnx":
                raise
            log.warning("passing over %s", error)
            continue
        if known in names:
            return backend, started
        timed.append((work.time_ms(started), backend, started))
        log.warning("timed %s, on this first start only: %.1f ms a frame", backend, timed[-1][0])
    _, backend, started = min(timed, key=lambda each: each[0])
    if len(timed) > 1:  # A GPU that failed may only have been busy.
        remember(work.description, backend.name)
    return backend, started


def _try[T](
    name: str, start: Callable[[Backend], T], compare: Compare, needs_gpu: bool
) -> tuple[Backend, T]:
    if name == "onnx":
        return ONNX, start(ONNX)
    with error_context(f"backend {name}", Exception, description="it does not work here"):
        backend = _open(name, compare, needs_gpu)
        return backend, start(backend)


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
        name, torch.cuda.get_device_name() if has_cuda else "the CPU", load, FRAMES_IN_BATCH
    )


def compiling(compiler: Compiler, device: torch.device, compare: Compare) -> Load:
    """Return a loader that compiles through the cache, checking new graphs against float32."""
    from depthmark.engine.backends.cache import EngineCache
    from depthmark.engine.backends.pytorch import torch_network

    def gap_mm(weights: Path, compiled: Network) -> float:
        route = next(r for r, names in ROUTE_FILES.items() if f"{weights.stem}.onnx" in names)

        def load(stem: Path) -> Network:
            return compiled if stem.name == weights.stem else ONNX.load(stem)

        return compare(route, weights.parent, load, ONNX.load)

    return partial(torch_network, device=device, compile_=EngineCache(compiler, gap_mm).compile)
