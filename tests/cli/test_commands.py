import json

import numpy as np
import pytest
from helpers import DEMO, assert_one_line_error, run, save_clip


def test_track_writes_a_line_for_each_frame_and_the_same_each_time(tmp_path):
    depth = DEMO["depth"][:4].copy()
    depth[2] = 0
    clip, out = save_clip(tmp_path / "a.npz", depth=depth), tmp_path / "a.jsonl"
    assert run("track", clip, "--out", out, "--mode", "depth").returncode == 0
    assert run("track", clip, "--mode", "depth").stdout == out.read_text()
    lines = list(map(json.loads, out.read_text().splitlines()))
    assert [(line["frame_index"], len(line["faces"])) for line in lines] == [
        (0, 1),
        (1, 1),
        (2, 0),
        (3, 1),
    ]
    assert set(lines[0]) == {
        "version",
        "run_id",
        "source",
        "frame_index",
        "timestamp_ns",
        "time_s",
        "faces",
    }
    assert np.abs(lines[0]["faces"][0]["points_mm"] - DEMO["true_points_mm"][0]).mean() < 2


def test_track_replaces_nothing_unasked_and_nothing_for_bad_input(tmp_path):
    clip, out = save_clip(tmp_path / "a.npz"), tmp_path / "a.jsonl"
    out.write_text("earlier")
    assert_one_line_error(run("track", clip, "--out", out), out, "--overwrite")
    assert_one_line_error(run("track", clip, "--out", clip, "--overwrite"), "is the input")
    wrong_unit = run("track", clip, "--out", out, "--overwrite", "--depth-scale", 1)
    assert_one_line_error(wrong_unit, clip, "depth_scale")
    assert out.read_text() == "earlier"
    assert run("track", clip, "--out", out, "--overwrite").returncode == 0
    assert len(out.read_text().splitlines()) == 5


def test_a_settings_file_reaches_the_tracker(tmp_path):
    clip = save_clip(tmp_path / "a.npz", K=None, depth_scale=None)
    (tmp_path / "s.yaml").write_text(
        "depth_scale: 0.001\nintrinsics: [330, 330, 211.5, 119.5]\nsmooth: no"
    )
    flags = ["--depth-scale", "0.001", "--intrinsics", "330,330,211.5,119.5"]
    from_file = run("track", clip, "--config", tmp_path / "s.yaml").stdout
    assert from_file == run("track", clip, *flags, "--no-smooth").stdout
    assert from_file != run("track", clip, *flags).stdout


@pytest.mark.parametrize("command", ["track", "live"])
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_bytes(save_clip(path).read_bytes()[:100_000]), "cut off"),
        (lambda path: save_clip(path, depth=None), "depth"),
        (lambda path: save_clip(path, K=None), "intrinsics"),
        (lambda path: save_clip(path, depth_scale=1), "depth_scale"),
    ],
)
def test_a_bad_file_gets_one_line(tmp_path, endpoint, command, make, words):
    make(path := tmp_path / "bad.npz")
    arguments = [path] if command == "track" else ["--replay", path, "--publish", endpoint]
    assert_one_line_error(run(command, *arguments), "bad.npz", words)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "--camera"),
        (["--camera", "webcm"], "webcm"),
        (["--camera", "demo", "--replay", "a.npz"], "either"),
        (["--camera", "realsense", "--camera", "realsense:1"], "name each once"),
        (["--camera", "demo", "--mode", "dept"], "mode"),
        (["--camera", "demo", "--max-faces", "x"], "--max-faces"),
        (["--camra", "demo"], "--camra"),
        (["--camera", "demo", "--config", "missing.yaml"], "missing.yaml"),
        (["--camera", "demo", "--keys", "missing"], "depthmark keys"),
    ],
)
def test_a_bad_option_gets_one_line(endpoint, arguments, words):
    assert_one_line_error(run("live", "--publish", endpoint, *arguments), words)


def test_subscribe_says_when_nothing_comes(endpoint):
    assert_one_line_error(run("subscribe", endpoint, "--timeout-s", 0.2), endpoint, "no result")
