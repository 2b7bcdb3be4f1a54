"""`track` reads or counts every input, and keeps what it could read."""

import json
import os
import stat

import cv2
import numpy as np
import pytest
from helpers import DEMO, assert_one_line_error, posix_only, run, save_clip
from videos import SMALL, write_video

from depthmark import DepthmarkError
from depthmark.config import Settings
from depthmark.jobs import Parallelism, plan, run_batch
from depthmark.runtime.track import inputs_in, track_batch, track_files, track_jobs
from depthmark.scans.batch import scans_in

CALIBRATION = {"intrinsic_matrix": DEMO["K"].tolist(), "depth_scale": 1000}


def depth_folder(folder):
    for name, images in (("depth", DEMO["depth"]), ("rgb", DEMO["color"])):
        (folder / name).mkdir(parents=True)
        for number in range(2):
            cv2.imwrite(str(folder / name / f"{number}.png"), images[number])
    (folder / "intrinsics.json").write_text(json.dumps(CALIBRATION))
    return folder


def batch(folder, out, capsys, overwrite=False):
    """The summary, and the errors."""
    spec = track_batch(Settings(), out, ".jsonl", overwrite)
    run_batch(spec, plan([folder], inputs_in), Parallelism(workers=1))
    printed = capsys.readouterr()
    return printed.out.strip(), printed.err


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@posix_only
def test_a_batch_finds_inputs_beside_depth_below_it_and_behind_links(tmp_path, capsys):
    study, out = tmp_path / "study", tmp_path / "study" / "p01" / "results"
    save_clip(depth_folder(study / "p01") / "extra.npz", 2)
    depth_folder(study / "p01" / "again")
    (study / "p02").mkdir()
    save_clip(study / "p02" / "a.npz", 2)
    (study / "p03").symlink_to(depth_folder(tmp_path / "elsewhere"))
    (study / "p02" / "loop").symlink_to(study)
    np.save(study / "p02" / "landmarks.npy", np.zeros((100, 68, 3)))
    assert batch(study, out, capsys) == ("5 done, 0 done before, 0 failed", "")
    results = (path for path in out.rglob("*.jsonl") if ".depthmark" not in path.parts)
    written = {path.relative_to(out).as_posix(): len(lines(path)) for path in results}
    names = ["p01", "p01/extra.npz", "p01/again", "p02/a.npz", "p03"]
    assert written == {f"{name}.jsonl": 2 for name in names}
    assert stat.S_IMODE((out / "p01.jsonl").stat().st_mode) == 0o600

    # Only an input's own files decide whether it is done, and those behind a link count.
    cv2.imwrite(str(tmp_path / "elsewhere" / "depth" / "1.png"), DEMO["depth"][5])
    assert batch(study, out, capsys, True)[0] == "1 done, 4 done before, 0 failed"


@posix_only
def test_what_cannot_be_read_is_counted(tmp_path, capsys):
    (study := tmp_path / "study").mkdir()
    (study / "p01").symlink_to(tmp_path / "unplugged-disk")
    (study / "p02.svo").write_bytes(b"from a ZED")
    (study / "p03.npy").write_bytes(b"junk")
    (study / "notes.txt").write_text("This is no input.")
    summary, errors = batch(study, tmp_path / "out", capsys)
    assert summary == "0 done, 0 done before, 3 failed"
    assert [line.split("study/")[1][:3] for line in errors.splitlines()] == ["p01", "p02", "p03"]
    assert scans_in(study) == [study / "p01"]


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="needs a user who is not root")
def test_a_folder_that_cannot_be_listed_is_counted(tmp_path, capsys):
    (tmp_path / "study" / "p01").mkdir(0o000, parents=True)
    summary, errors = batch(tmp_path / "study", tmp_path / "out", capsys)
    (tmp_path / "study" / "p01").chmod(0o700)
    assert summary == "0 done, 0 done before, 1 failed"
    assert "p01: Permission denied" in errors


def test_a_batch_keeps_part_of_a_damaged_input_under_another_name(tmp_path, capsys):
    (study := tmp_path / "study").mkdir()
    video, out = write_video(study / "a.mp4", SMALL[:20]), tmp_path / "out"
    whole = video.read_bytes()
    video.write_bytes(whole[:-50])
    for _ in range(2):
        summary, errors = batch(study, out, capsys)
        assert summary == "0 done, 0 done before, 1 failed"
        kept = len(lines(out / "a.mp4.partial.jsonl"))
        assert f"{20 - kept} of 20 frames" in errors and "a.mp4.partial.jsonl" in errors
        assert kept > 15 and not (out / "a.mp4.jsonl").exists()
    video.write_bytes(whole)
    assert batch(study, out, capsys)[0] == "1 done, 0 done before, 0 failed"
    assert sorted(p.name for p in out.glob("a*")) == ["a.mp4.jsonl", "a.mp4.jsonl.about.json"]


def test_a_bad_file_among_several_costs_only_its_own_results(tmp_path):
    good, cut = save_clip(tmp_path / "good.npz", 5), depth_folder(tmp_path / "cut")
    (cut / "depth" / "0.png").write_bytes(b"")
    no_depth = write_video(tmp_path / "no-depth.mp4", SMALL[:3])
    files = [tmp_path / "typo.npz", no_depth, cut, good]
    done = run("track", *files, "--mode", "depth", "--out", tmp_path / "all.jsonl")
    assert_one_line_error(done, "3 of 4 inputs", "typo.npz", "no depth", "1 of 2 frames is missing")
    sources = [line["source"] for line in lines(tmp_path / "all.jsonl")]
    assert (sources.count(str(good)), sources.count(str(cut)), len(sources)) == (5, 1, 6)


@posix_only
def test_an_overlay_that_cannot_be_written_costs_no_results(tmp_path):
    (tmp_path / "a.mkv").symlink_to(tmp_path / "unplugged-disk" / "a.mkv")
    settings = Settings(out=(tmp_path / "a.jsonl",), overlay=tmp_path / "a.mkv")
    with pytest.raises(DepthmarkError, match=r"a\.mkv: No such file"):
        track_files([str(save_clip(tmp_path / "a.npz", 12))], settings, False)
    assert len(lines(tmp_path / "a.jsonl")) == 12


def test_a_folder_s_other_inputs_are_counted_as_unread(tmp_path):
    folder = depth_folder(tmp_path / "p01")
    extra, settings = save_clip(folder / "extra.npz"), Settings(out=(folder / "out.npz",))
    with pytest.raises(DepthmarkError, match=r"not tracked \(1, such as extra\.npz\)"):
        track_files([str(folder)], settings, False)
    assert len(np.load(folder / "out.npz")["frame_index"]) == 2
    track_files([str(folder), str(extra)], settings, True)
    assert len(np.load(folder / "out.npz")["frame_index"]) == 7


def test_a_batch_refuses_an_unknown_format(tmp_path):
    with pytest.raises(DepthmarkError, match="one of jsonl, csv, npz, glb, not 'xls'"):
        track_batch(Settings(), tmp_path, ".xls", False)


def test_a_batch_takes_the_demo(tmp_path):
    done = run(
        "track", "demo", save_clip(tmp_path / "a.npz"), "--out-dir", tmp_path, "--workers", 1
    )
    assert (done.returncode, done.stdout.strip()) == (0, "2 done, 0 done before, 0 failed")
    assert [line["source"] for line in lines(tmp_path / "demo.jsonl")] == ["demo"] * len(
        DEMO["depth"]
    )
    with pytest.raises(DepthmarkError, match="also called demo"):
        track_jobs(["demo", str(depth_folder(tmp_path / "demo"))])
