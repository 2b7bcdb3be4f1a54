import json
import logging
import shutil
from importlib.util import find_spec
from itertools import islice

import numpy as np
import pytest
import torch
from helpers import (
    DEMO,
    DEPTHMARK,
    assert_one_line_error,
    demo_frame,
    free_endpoint,
    run,
    save_clip,
    shared_data,
    take,
)
from typer.testing import CliRunner

from depthmark import DepthmarkError, Frame, Tracker, open_source
from depthmark.cli.main import app
from depthmark.engine.backends import pytorch
from depthmark.engine.backends import select as backends
from depthmark.engine.backends.gpu import Gpu
from depthmark.engine.self_check import demo_gap_mm
from depthmark.models.deploy import with_half_layers
from depthmark.models.networks import NETWORKS
from depthmark.models.spec import WEIGHTS_DIR

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
needs_no_tensorrt = pytest.mark.skipif(bool(find_spec("torch_tensorrt")), reason="it is installed")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    torch.set_num_threads(1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("depthmark.engine.backends.cache.cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr("depthmark.engine.backends.choice.cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def gap_mm(ours, theirs):
    pairs = [
        p for a, b in zip(ours, theirs, strict=True) for p in zip(a.faces, b.faces, strict=True)
    ]
    assert pairs
    assert all((a.id, a.route) == (b.id, b.route) for a, b in pairs)
    return np.mean([np.linalg.norm(a.points_mm - b.points_mm, axis=1) for a, b in pairs])


@pytest.mark.parametrize("clip", ["demo", "mannequin", "kinect1-face", "still-glasses"])
def test_torch_agrees_with_onnx_runtime(clip):
    with open_source(clip if clip == "demo" else shared_data(f"clips/{clip}.npz")) as source:
        frames = list(islice(source, 40))
    results = (list(map(Tracker(backend=name).process, frames)) for name in ("torch", "onnx"))
    assert gap_mm(*results) <= 0.05


def test_faces_and_cameras_share_batches_and_get_their_own_results(monkeypatch):
    sizes, call = [], pytorch.BatchedNetwork.__call__
    monkeypatch.setattr(
        pytorch.BatchedNetwork,
        "__call__",
        lambda self, examples: sizes.append(len(examples)) or call(self, examples),
    )
    frames = [
        demo_frame(depth=np.tile(DEMO["depth"][n + 20 * camera][:, 106:318], 2), source=f"{camera}")
        for n in range(3)
        for camera in range(3)
    ]
    batched = list(Tracker("depth", "torch").process_many(frames))
    assert sizes[-2:] == [6, 6], "two faces in each of three cameras"
    assert gap_mm(batched, list(map(Tracker("depth", "onnx").process, frames))) <= 0.05
    assert [(r.source, r.frame_index) for r in batched] == [(c, n) for n in range(3) for c in "012"]


def test_a_bad_frame_costs_none_before_it_in_its_batch():
    frames = [demo_frame(source="a"), Frame(color=DEMO["color"][0], source="b")]
    results = Tracker("depth", "torch").process_many(frames)
    assert next(results).faces
    with pytest.raises(DepthmarkError, match="no depth"):
        next(results)


def test_track_takes_several_files_and_names_its_back_end(tmp_path):
    (tmp_path / "other").mkdir()
    files = [save_clip(tmp_path / "a.npz", 3), save_clip(tmp_path / "other" / "a.npz", 1)]
    done = run("track", *files, "--backend", "torch")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    seen = [(line["source"], line["frame_index"], line["faces"][0]["id"]) for line in lines]
    assert seen == [(str(files[f]), index, f) for f, index in ((0, 0), (1, 0), (0, 1), (0, 2))]
    assert done.stderr.startswith("depthmark: ran torch on ")


def test_an_engine_on_torch_serves_two_cameras(start, endpoint, subscriber, tmp_path):
    frames = free_endpoint()
    options = ["--publish", endpoint, "--frames", frames, "--wait-for-subscriber"]
    engine = start(*DEPTHMARK, "engine", *options, "--backend", "torch", "--mode", "depth")
    for name in "ab":
        start(
            *DEPTHMARK,
            "capture",
            "--frames",
            frames,
            "--replay",
            save_clip(tmp_path / f"{name}.npz"),
        )
    seen = sorted((r.source, r.frame_index, len(r.faces)) for r in take(subscriber, 10))
    assert seen == [(f"{name}.npz", index, 1) for name in "ab" for index in range(5)]
    assert engine.output.count("running torch on ") == 1


class HalfCompiler:
    """Stands in for TensorRT: the same half-precision layers, run by PyTorch."""

    def __init__(self, identity="card 1", error=0.0):
        self.identity, self.error, self.graphs = identity, error, []

    def build(self, network, example):
        self.graphs.append(with_half_layers(network))
        return bytes([len(self.graphs) - 1])

    def load(self, engine):
        if engine[0] >= len(self.graphs):
            raise RuntimeError("it was built by another runtime")
        return lambda given: self.graphs[engine[0]](given) + self.error


@pytest.mark.parametrize("name", NETWORKS)
def test_half_precision_passes_the_self_check(name, monkeypatch, cache):
    monkeypatch.setattr(pytorch, "BATCH_SIZES", (8,))
    backends.compiling(HalfCompiler(), CPU, demo_gap_mm)(WEIGHTS_DIR / name)
    assert len(list(cache.iterdir())) == 1


def test_the_cache_rebuilds_only_what_is_stale_or_damaged(cache, tmp_path):
    compiler, weights = HalfCompiler(), shutil.copytree(WEIGHTS_DIR, tmp_path / "weights")

    def builds():
        before = len(compiler.graphs)
        backends.compiling(compiler, CPU, demo_gap_mm)(weights / "detector")
        return len(compiler.graphs) - before

    assert [builds(), builds()] == [1, 0]
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    for harmed in (b"", whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1])):
        entry.write_bytes(harmed)
        assert [builds(), builds()] == [1, 0]
    compiler.graphs.clear()
    assert [builds(), builds()] == [1, 0], "one that no longer loads"
    compiler.identity = "card 2"
    assert [builds(), builds()] == [1, 0]
    content = bytearray((weights / "detector.safetensors").read_bytes())
    content[-4] ^= 1
    (weights / "detector.safetensors").write_bytes(content)
    assert [builds(), builds()] == [1, 0]
    assert [path.suffix for path in cache.iterdir()] == [".engine"] * 3


def test_a_cache_that_cannot_be_written_is_done_without(cache, caplog):
    cache.write_bytes(b"a file in the folder's place")
    backends.compiling(HalfCompiler(), CPU, demo_gap_mm)(WEIGHTS_DIR / "detector")
    assert "builds again" in caplog.text


@pytest.mark.parametrize("error", [0.1, np.nan])
def test_a_graph_that_strays_is_refused_also_from_the_cache(error):
    compiler = HalfCompiler(error=error)
    for _ in range(2):
        with pytest.raises(DepthmarkError, match=r"landmarker is .* mm from float32"):
            backends.compiling(compiler, CPU, demo_gap_mm)(WEIGHTS_DIR / "landmarker")
    assert len(compiler.graphs) == 1


@pytest.mark.parametrize(
    ("has_gpu", "missing", "broken", "chosen"),
    [
        (False, (), (), "onnx"),
        (True, (), (), "tensorrt"),
        (True, ("tensorrt",), (), "torch"),
        (True, (), ("tensorrt",), "torch"),
        (True, (), ("tensorrt", "torch"), "onnx"),
        (True, ("tensorrt", "torch"), (), "onnx"),
    ],
)
def test_auto_takes_the_fastest_that_works(monkeypatch, caplog, has_gpu, missing, broken, chosen):
    monkeypatch.setattr(backends, "nvidia_gpu", lambda: Gpu(13_000, (8, 6)) if has_gpu else None)
    monkeypatch.setattr(backends, "_missing", lambda name: "torch" if name in missing else None)
    monkeypatch.setattr(backends, "_open", lambda name, *_, **__: backends.ONNX._replace(name=name))

    def start(backend):
        if backend.name in broken:
            raise RuntimeError("out of memory")
        return backend.name

    work = backends.Work("one face", {"tensorrt": 1, "torch": 2, "onnx": 3}.get)
    with caplog.at_level(logging.INFO):
        assert backends.select_backend("auto", start, demo_gap_mm, work)[0].name == chosen
    assert caplog.messages[-1] == f"running {chosen} on the CPU"
    assert caplog.text.count("out of memory") == len(broken)
    assert ("[gpu]" in (backends.gpu_hint() or "")) == ("tensorrt" in missing)
    for name in broken:
        with pytest.raises(DepthmarkError, match=f"backend {name}: .*out of memory"):
            backends.select_backend(name, start, demo_gap_mm)


def test_auto_times_each_kind_of_work_once(monkeypatch):
    monkeypatch.setattr(backends, "nvidia_gpu", lambda: Gpu(13_000, (8, 6)))
    monkeypatch.setattr(backends, "_missing", lambda name: None)
    monkeypatch.setattr(backends, "_open", lambda name, *_, **__: backends.ONNX._replace(name=name))
    started = []

    def choose(description, fastest):
        started.clear()
        work = backends.Work(description, lambda _: float(started[-1] != fastest))
        return backends.select_backend("auto", lambda b: started.append(b.name), None, work)[0].name

    assert (choose("one face", "onnx"), choose("many", "torch")) == ("onnx", "torch")
    assert (choose("one face", "tensorrt"), started) == ("onnx", ["onnx"])
    assert (choose("many", "tensorrt"), started) == ("torch", ["torch"])


@needs_no_tensorrt
def test_a_back_end_asked_for_by_name_never_falls_back():
    for command in (
        ["track", "demo"],
        ["bench"],
        ["live", "--camera", "demo", "--publish", free_endpoint()],
    ):
        assert_one_line_error(run(*command, "--backend", "tensorrt"), "torch_tensorrt", "[gpu]")


def test_bench_gives_a_back_end_s_parity_latency_and_throughput(monkeypatch):
    monkeypatch.setattr("depthmark.benchmarks.speed.timing._WARM_UP_CALLS", 1)
    for count in ("_CALLS", "_PACED_CALLS", "_BATCHES"):
        monkeypatch.setattr(f"depthmark.benchmarks.speed.backend.{count}", 2)
    printed = CliRunner().invoke(app, ["bench", "--backend", "torch"], catch_exceptions=False)
    figures = json.loads(printed.stdout)["backend"]
    assert set(figures["whole_frames"]) == {"torch", "onnx"}
    for route in ("depth", "color"):
        assert figures[route]["gap_to_onnx_mm"] <= 0.05
        assert figures[route]["faces_per_s"] > 0 < figures[route]["one_face_ms"]


@needs_gpu
def test_tensorrt_agrees_with_onnx_runtime():
    pytest.importorskip("torch_tensorrt")
    frames = list(open_source("demo"))
    results = (list(map(Tracker(backend=name).process, frames)) for name in ("tensorrt", "onnx"))
    assert gap_mm(*results) <= 0.1
