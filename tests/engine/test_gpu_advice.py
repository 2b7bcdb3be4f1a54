"""The advice for each computer on which the gpu extra alone would not help. No GPU is needed."""

import sys
from types import SimpleNamespace

import pytest
import torch

from depthmark import DepthmarkError, Tracker
from depthmark.engine.backends import gpu, select, tensorrt
from depthmark.engine.backends.gpu import Gpu

MODERN = Gpu(13_000, (8, 6))


@pytest.mark.parametrize(
    ("card", "system", "python", "first_words"),
    [
        (MODERN, "linux", (3, 13), "in depthmark's clone"),
        (MODERN, "linux", (3, 14), "use Python 3.13"),
        (MODERN, "win32", (3, 12), "first install PyTorch 2.13 for CUDA 13"),
        (Gpu(12_080, (8, 6)), "linux", (3, 12), "first update the NVIDIA driver to version 580"),
        (Gpu(13_000, (6, 1)), "linux", (3, 12), "TensorRT needs a Turing card"),
        (Gpu(12_060, (8, 7), is_jetson=True), "linux", (3, 10), "install JetPack's own"),
    ],
)
def test_the_hint_names_the_first_obstacle(monkeypatch, card, system, python, first_words):
    monkeypatch.setattr(gpu, "sys", SimpleNamespace(platform=system, version_info=python))
    monkeypatch.setattr(select, "nvidia_gpu", lambda: card)
    monkeypatch.setattr(select, "_missing", lambda _: "torch_tensorrt")
    assert select.gpu_hint().partition("no TensorRT: ")[2].startswith(first_words)


@pytest.mark.parametrize(
    ("card", "torch_cuda", "words"),
    [
        (None, "13.0", "no driver reports one"),
        (MODERN, None, "does not see the GPU: first install PyTorch 2.13 for CUDA 13"),
        (Gpu(12_080, (8, 6)), "13.0", "does not see the GPU: first update the NVIDIA driver"),
        (Gpu(13_000, (6, 1)), "13.0", "needs a Turing card"),
    ],
)
def test_after_the_install_the_advice_is_not_to_repeat_it(monkeypatch, card, torch_cuda, words):
    monkeypatch.setattr(select, "nvidia_gpu", lambda: card)
    monkeypatch.setattr(select, "_missing", lambda _: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", torch_cuda)
    with pytest.raises(DepthmarkError, match=words):
        Tracker(backend="tensorrt")


def test_an_engine_is_built_with_the_graphs_own_types_on_jetson_too(monkeypatch):
    def convert(program, use_explicit_typing=False, **_):  # This is the default of version 2.8.
        return b"typed" if use_explicit_typing else b"all float32"

    dynamo = SimpleNamespace(convert_exported_program_to_serialized_trt_engine=convert)
    for name in ("torch_tensorrt", "tensorrt"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(dynamo=dynamo, __version__="2.8"))
    for name in ("get_device_name", "get_device_capability"):
        monkeypatch.setattr(torch.cuda, name, lambda: "Orin")
    monkeypatch.setattr(tensorrt, "export_half", lambda network, example: None)
    assert tensorrt.TensorRT().build(None, torch.zeros(1, 4)) == b"typed"
