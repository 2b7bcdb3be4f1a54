import numpy as np
import pytest
import torch

from depthmark.engine.backends.onnx_runtime import OnnxNetwork
from depthmark.engine.backends.pytorch import torch_network
from depthmark.engine.backends.tensorrt import export_half
from depthmark.models.deploy import Packed, load_network
from depthmark.models.landmarker import Landmarker
from depthmark.models.networks import NETWORKS
from depthmark.models.spec import WEIGHTS_DIR

# Each has a converter in torch-tensorrt 2.15 (dynamo/conversion/aten_ops_converters.py).
CONVERTED = """
_native_batch_norm_legit_no_training _to_copy add addmm atan bmm cat clamp clone convolution div
expand gather mm mul native_layer_norm neg permute relu round rsqrt select slice split_with_sizes
sqrt squeeze sub sum unsqueeze view
""".split()
LOWERED = {"alias", "_assert_tensor_metadata", "max_pool2d_with_indices"}  # by its own passes


@pytest.mark.parametrize("name", [*NETWORKS, "per-map"])
def test_the_graphs_for_tensorrt_have_only_operators_that_it_converts(name):
    kind = NETWORKS.get(name, NETWORKS["landmarker"])
    network, example = Landmarker(name) if name == "per-map" else kind.build(), None
    if kind.any_size:
        (example,) = kind.example_inputs()
    else:
        network = Packed(network, kind.inputs)
        example = torch.zeros(8, sum(network.widths))
    program = export_half(network, example).run_decompositions()
    calls = [node for node in program.graph.nodes if "aten." in str(node.target)]
    assert {str(node.target).split(".")[1] for node in calls} - LOWERED <= set(CONVERTED)
    assert program.graph_signature.user_inputs == ("given",)

    def types_of(*operators):
        return {n.meta["val"].dtype for n in calls if str(n.target).split(".")[1] in operators}

    assert torch.float16 in types_of("convolution")
    assert types_of("gather", "round", "atan", "sqrt") <= {torch.float32}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_shipped_onnx_files_are_the_pytorch_networks_at_any_batch_size(name):
    rng, stem = np.random.default_rng(0), WEIGHTS_DIR / name
    shapes = [tuple(each.shape) for each in NETWORKS[name].example_inputs()]
    examples = [tuple(rng.random(shape, np.float32) for shape in shapes) for _ in range(70)]
    expected = OnnxNetwork(stem.with_suffix(".onnx"))(examples)
    network = torch_network(stem, torch.device("cpu"))
    for count in (1, 3, 70):
        gaps = []
        for ours, theirs in zip(network(examples[:count]), expected[:count], strict=True):
            assert {k: v.shape for k, v in ours.items()} == {k: v.shape for k, v in theirs.items()}
            gaps.append(max(np.abs(ours[field] - values).max() for field, values in theirs.items()))
        # Now and then, rounding cuts a patch one pixel aside. Every other value must agree.
        assert np.count_nonzero(np.array(gaps) >= 0.02) <= count // 20, sorted(gaps)[-6:]


def test_weights_of_the_paper_s_fusion_load_too(tmp_path):
    from safetensors.torch import save_file

    state, path = Landmarker("per-map").state_dict(), tmp_path / "landmarker.safetensors"
    save_file(state, path, {"depthmark_format": "1"})
    torch.testing.assert_close(load_network(path).state_dict(), state)
