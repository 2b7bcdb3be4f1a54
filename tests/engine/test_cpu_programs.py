"""The compiled steps must give what ONNX Runtime gives for the same file."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from depthmark import DepthmarkError
from depthmark.engine.backends.cpu import network as cpu_network
from depthmark.engine.backends.cpu.network import CompiledNetwork
from depthmark.engine.backends.onnx_runtime import OnnxNetwork
from depthmark.engine.backends.select import ONNX
from depthmark.engine.self_check import demo_gap_mm
from depthmark.models.spec import WEIGHTS_DIR, WEIGHTS_FORMAT


def write_graph(path, shape, nodes, **constants):
    """The graph takes "x" and gives "y". A node has an operator, inputs, output and attributes."""
    graph = helper.make_graph(
        [helper.make_node(op, given.split(), [got], **more) for op, given, got, more in nodes],
        "test",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    helper.set_model_props(model, {"depthmark_format": str(WEIGHTS_FORMAT)})
    onnx.save(model, path)
    return path


def assert_same(path, x, tolerance):
    ours, theirs = (runner(path)([(x,)])[0]["y"] for runner in (CompiledNetwork, OnnxNetwork))
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize("seed", range(30))
def test_convolutions_of_any_shape(tmp_path, seed):
    rng = np.random.default_rng(seed)
    batch, groups, inputs, outputs, side, stride = rng.integers(1, [3, 4, 6, 40, 5, 4]).tolist()
    shape = [batch, groups * inputs, *rng.integers(5, 20, 2).tolist()]
    attributes = {"group": groups, "strides": [stride, 1], "pads": rng.integers(0, 2, 4).tolist()}
    nodes = [("Conv", "x w b" if seed % 2 else "x w", "c", attributes), ("Relu", "c", "y", {})]
    w = rng.standard_normal((groups * outputs, inputs, side, side), np.float32)
    path = write_graph(tmp_path / "a.onnx", shape, nodes, w=w, b=w[:, 0, 0, 0].copy())
    assert_same(path, rng.standard_normal(shape, np.float32), 1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_norms_products_and_broadcasts_of_any_shape(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(2, 80, 2).tolist()
    nodes = [
        ("LayerNormalization", "x row row", "normal", {"axis": -1, "epsilon": 0.02}),
        ("Transpose", "normal", "turned", {"perm": [0, 2, 1]}),
        ("MatMul", "x turned", "square", {}),
        ("MatMul", "square x", "mixed", {}),
        ("Sub", "column mixed", "shifted", {}),
        ("Concat", "x shifted", "y", {"axis": 1}),
    ]
    row, column = (rng.standard_normal(shape, np.float32) for shape in (columns, (rows, 1)))
    path = write_graph(tmp_path / "a.onnx", [1, rows, columns], nodes, row=row, column=column)
    assert_same(path, rng.standard_normal((1, rows, columns), np.float32), 1e-5)


def test_the_arctangent_holds_over_its_whole_range(tmp_path):
    x = np.tan(np.linspace(-1.5707, 1.5707, 999)).astype(np.float32)
    assert_same(write_graph(tmp_path / "a.onnx", x.shape, [("Atan", "x", "y", {})]), x, 1e-6)


@pytest.mark.parametrize("route", ["depth", "color"])
def test_sixteen_bit_weights_do_not_move_the_points(route):
    def in_onnx_runtime(stem):
        return OnnxNetwork(stem.with_suffix(".onnx"))

    assert 0 < demo_gap_mm(route, WEIGHTS_DIR, ONNX.load, in_onnx_runtime) < 0.01


def test_a_call_leaves_nothing_behind_for_the_next():
    network = CompiledNetwork(WEIGHTS_DIR / "landmarker.onnx")
    crop = np.random.default_rng(0).random((1, 2, 64, 64), np.float32)
    first, *wild, again = network([(crop * factor,) for factor in (1, np.nan, np.inf, 1e9, 1)])
    assert np.isnan(wild[0]["points"]).all()
    np.testing.assert_equal(again, first)


def test_a_damaged_program_in_the_cache_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu_network, "module_folder", lambda *_: tmp_path / "cache")
    content = (WEIGHTS_DIR / "landmarker.onnx").read_bytes()
    whole = cpu_network.load_program(content)
    (path,) = (tmp_path / "cache").iterdir()
    stored = path.read_bytes()
    for damaged in (stored, stored[:5000], stored[:9000] + b"junk" + stored[9004:]):
        path.write_bytes(damaged)
        np.testing.assert_equal(cpu_network.load_program(content), whole)


def test_an_operator_of_another_network_is_refused_by_name(tmp_path):
    path = write_graph(tmp_path / "a.onnx", [3], [("Tanh", "x", "y", {})])
    with pytest.raises(DepthmarkError, match=r"a\.onnx: has the operator Tanh"):
        CompiledNetwork(path)


@pytest.mark.parametrize(("features", "lanes"), [("", 16), ("+avx512f", 32)])
def test_the_tiles_of_each_kind_of_processor_give_the_same_points(tmp_path, features, lanes):
    script = (  # The features only choose the tile. The code is for any processor.
        "import sys, numpy as np, pathlib\n"
        "from numba.core.codegen import JITCPUCodegen\n"
        f"JITCPUCodegen.magic_tuple = lambda _: ('test', 'generic', {features!r})\n"
        "from depthmark.engine.backends.cpu.network import LANES, CompiledNetwork\n"
        f"assert LANES == {lanes}\n"
        "network = CompiledNetwork(pathlib.Path(sys.argv[1]))\n"
        "np.save('points', network([(np.load('crop.npy'),)])[0]['global_points'])"
    )
    path, crop = WEIGHTS_DIR / "landmarker.onnx", np.ones((1, 2, 64, 64), np.float32)
    crop[0, 0] = np.hypot(*np.mgrid[-32:32, -32:32]) ** 2 / 30
    np.save(tmp_path / "crop.npy", crop)
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", script, path], cwd=tmp_path, env=environment, check=True)
    expected = OnnxNetwork(path)([(crop,)])[0]["global_points"]
    np.testing.assert_allclose(np.load(tmp_path / "points.npy"), expected, atol=0.02)
