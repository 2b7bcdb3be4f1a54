import numpy as np
import pytest
import torch
from helpers import DEMO
from safetensors.torch import load_file

from depthmark.engine.backend import OnnxBackend
from depthmark.engine.crop import CAMERA_DOWN, fill_crop, look_at
from depthmark.engine.pyramid import detector_input, make_level
from depthmark.models.detector import Detector
from depthmark.models.landmarker import Landmarker
from depthmark.models.spec import CROP_PX, WEIGHTS_DIR
from depthmark.training.export import example_input

# Each has a converter in torch-tensorrt 2.13 (dynamo/conversion/aten_ops_converters.py).
CONVERTED = """
_native_batch_norm_legit_no_training _to_copy add addmm atan bmm cat clamp clone convolution div
expand gather mm mul native_layer_norm neg permute relu round rsqrt select slice split_with_sizes
sqrt squeeze sub sum unsqueeze view
""".split()
REMOVED = {"alias", "_assert_tensor_metadata"}  # by its lowering passes


@pytest.mark.parametrize("network", [Landmarker("stacked"), Landmarker("per-map"), Detector()])
def test_only_operators_that_torch_tensorrt_converts(network):
    graph = (
        torch.export.export(network.eval(), (example_input(network),)).run_decompositions().graph
    )
    used = {str(node.target).split(".")[1] for node in graph.nodes if "aten." in str(node.target)}
    assert "convolution" in used
    assert used - REMOVED <= set(CONVERTED)


def shipped(network, name):
    network.load_state_dict(load_file(WEIGHTS_DIR / f"{name}.safetensors"))
    return network.eval().requires_grad_(False)


def test_the_shipped_onnx_files_are_the_pytorch_networks():
    backend, crops = OnnxBackend(WEIGHTS_DIR), np.empty((6, 2, CROP_PX, CROP_PX), np.float32)
    for crop, depth, true_mm in zip(
        crops, DEMO["depth"][::12], DEMO["true_points_mm"][::12], strict=True
    ):
        fill_crop(crop, depth, 1.0, DEMO["K"], look_at(true_mm.mean(0, float), CAMERA_DOWN, 1.0))
    batch = shipped(Landmarker(), "landmarker")(torch.from_numpy(crops))
    for number, crop in enumerate(crops):
        for name, values in backend.landmark(crop[None]).items():
            assert np.abs(values[0] - getattr(batch, name)[number].numpy()).mean() < 0.01

    level = detector_input(make_level(DEMO["depth"][0], 1.0, DEMO["K"], 80.0).pitch_mm, 80.0)
    cells = shipped(Detector(), "detector")(torch.from_numpy(level)[None])[0]
    assert np.allclose(backend.detect(level), cells, atol=1e-3)
