"""The advice for each computer on which the gpu extra alone would not help. No GPU is needed."""

from types import SimpleNamespace

import pytest
import torch

from depthmark import DepthmarkError, Tracker
from depthmark.engine.backends import gpu, select
from depthmark.engine.backends.gpu import Gpu

MODERN = Gpu(13_000, (8, 6))


@pytest.mark.parametrize(
    ("card", "system", "first_words"),
    [
        (MODERN, "linux", "in depthmark's clone"),
        (MODERN, "win32", "first install PyTorch 2.15 for CUDA 13"),
        (Gpu(12_080, (8, 6)), "linux", "first update the NVIDIA driver to version 580"),
        (Gpu(13_000, (6, 1)), "linux", "TensorRT needs a Turing card"),
        (Gpu(12_060, (8, 7), is_jetson=True), "linux", "build PyTorch and torch-tensorrt for"),
    ],
)
def test_the_hint_names_the_first_obstacle(monkeypatch, card, system, first_words):
    monkeypatch.setattr(gpu, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(select, "nvidia_gpu", lambda: card)
    monkeypatch.setattr(select, "_missing", lambda _: "torch_tensorrt")
    assert select.gpu_hint().partition("no TensorRT: ")[2].startswith(first_words)


@pytest.mark.parametrize(
    ("card", "torch_cuda", "words"),
    [
        (None, "13.0", "no driver reports one"),
        (MODERN, None, "does not see the GPU: first install PyTorch 2.15 for CUDA 13"),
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
