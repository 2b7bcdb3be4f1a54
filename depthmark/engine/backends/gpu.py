"""Asks the NVIDIA driver what this computer has, and says what it still needs for TensorRT."""

import ctypes
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from depthmark.errors import how_to_install

# These are the needs of torch-tensorrt 2.15, which the gpu extra installs.
_MIN_CUDA = 13_000  # The driver counts in thousandths, and has CUDA 13 from its version 580.
_MIN_CAPABILITY = (7, 5)
_CAPABILITY_ATTRIBUTES = (75, 76)  # CUDA's numbers for the major and the minor part.
_JETSON_MARK = Path("/etc/nv_tegra_release")


class Gpu(NamedTuple):
    """The first NVIDIA GPU: the newest CUDA that its driver runs, and its compute capability."""

    cuda_version: int
    capability: tuple[int, ...]
    is_jetson: bool = False


@cache
def nvidia_gpu() -> Gpu | None:
    """Return the first GPU, or None. It asks the driver, since importing PyTorch takes seconds."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    device, version, major, minor = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    for part, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(part), attribute, device)
    return Gpu(version.value, (major.value, minor.value), _JETSON_MARK.exists())


def hardware_obstacle(gpu: Gpu) -> str | None:
    """Return why no install can bring TensorRT to this card, or None if one can."""
    if gpu.capability >= _MIN_CAPABILITY or gpu.is_jetson:
        return None
    return (
        "TensorRT needs a Turing card or a newer one: for the torch back end on this card, "
        "install safetensors and a PyTorch that is built for CUDA 12.6"
    )


def gpu_advice(gpu: Gpu | None, has_cpu_only_torch: bool = False) -> str:
    """Return the next step towards TensorRT, which is the gpu extra only where that would work."""
    install = how_to_install("gpu")
    if gpu and gpu.is_jetson:
        return "build PyTorch and torch-tensorrt for JetPack and this Python, as docs/gpu.md says"
    if gpu and (obstacle := hardware_obstacle(gpu)):
        return obstacle
    if gpu and gpu.cuda_version < _MIN_CUDA:
        return "first update the NVIDIA driver to version 580 or later, which has CUDA 13"
    if has_cpu_only_torch or sys.platform == "win32":
        return (
            "first install PyTorch 2.15 for CUDA 13 as pytorch.org describes, since a build "
            f"for the CPU alone, such as PyPI's for Windows, cannot use the GPU; then, {install}"
        )
    return install
