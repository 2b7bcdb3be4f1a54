import cv2
import numpy as np
import pytest
import torch
from helpers import DEMO, assert_one_line_error, demo_frame, pts_text, run, run_side_by_side

from depthmark import Tracker
from depthmark.datasets import w300
from depthmark.geometry import project

TINY = ["--renders", 20, "--steps", 2, "--threads", 1]


@pytest.fixture
def data(tmp_path):
    """The demo, laid out as 300-W's training set, and noise for photos without faces."""
    for number in range(45):
        folder = tmp_path / "300w" / w300.FOLDERS["training"][number % 3]
        folder.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / f"{number}_1.png"), DEMO["color"][number][..., ::-1])
        labels_px = project(DEMO["true_points_mm"][number], DEMO["K"])
        (folder / f"{number}_1.pts").write_text(pts_text(labels_px))
    (tmp_path / "empty").mkdir()
    for number, noise in enumerate(
        np.random.default_rng(0).integers(0, 255, (4, 60, 80), np.uint8)
    ):
        cv2.imwrite(str(tmp_path / "empty" / f"{number}.jpg"), noise)
    return tmp_path


def test_each_route_s_training_makes_weights_that_the_tracker_loads(egg, data):
    commands = {
        "depth": ["train", egg / "ICT-FaceKit", "--out", data / "depth", *TINY],
        "color": ["train", "color", data / "300w", "--out", data / "color", *TINY],
    }
    assert_one_line_error(run(*commands["color"]), "--head-model")
    commands["color"] += ["--head-model", egg, "--backgrounds", data / "empty"]
    for route, done in zip(commands, run_side_by_side(*commands.values()), strict=True):
        assert done.returncode == 0, done.stderr
        assert "2/2" in done.stderr, "the progress bar"
        weights = data / route / "weights"
        for mode in commands:
            is_shipped = Tracker(mode, weights=weights).weights_hash == Tracker(mode).weights_hash
            assert is_shipped == (mode != route)
        untrained = Tracker(route, weights=weights)
        assert untrained.process(demo_frame(color=DEMO["color"][0])).faces == []
        assert not any(b"site-packages" in path.read_bytes() for path in weights.iterdir())

    assert_one_line_error(run(*commands["depth"]), "--overwrite")
    assert_one_line_error(run(*commands["depth"], "--seed", 1, "--overwrite"), "another --out")
    assert_one_line_error(run("train", data / "none", "--out", data), "none", "ICT-FaceKit")


def test_training_sees_no_test_photo(data):
    assert not any("test" in name or "ibug" in name for name in w300.FOLDERS["training"])
    seen, kept = (set(w300.backgrounds(data / "empty", held_out)) for held_out in (False, True))
    assert (len(seen), len(kept), seen & kept) == (2, 2, set())


def test_train_on_cuda(egg, tmp_path):
    command = ["train", egg, "--out", tmp_path, "--only", "detector", "--renders", 20, "--steps", 2]
    done = run(*command, "--device", "cuda")
    if torch.cuda.is_available():
        assert (tmp_path / "weights" / "detector.onnx").exists(), done.stderr
    else:
        assert_one_line_error(done, "NVIDIA GPU")
