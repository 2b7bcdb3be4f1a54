import json
import os
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from helpers import (
    DEMO,
    DEPTHMARK,
    ROOT,
    STARTING_S,
    assert_one_line_error,
    damage,
    damaged,
    fresh_result,
    posix_only,
    run,
    save_clip,
    take,
    wait_until,
)
from hypothesis import given

from depthmark import DepthmarkError, Frame, open_source
from depthmark.capture.recorder import Recorder
from depthmark.capture.recording import new_recording


def small_frame(number, **changes):
    """With every field, and values that follow from its number."""
    fields = {
        "depth": np.arange(24, dtype=np.uint16).reshape(4, 6) + number,
        "depth_scale": 0.0001,
        "K": DEMO["K"],
        "color": np.full((5, 7, 3), number, np.uint8),
        "infrared": np.full((4, 6), number, np.uint8),
        "color_K": DEMO["K"] * [[2], [2], [1]],
        "color_distortion": np.arange(5) / 100,
        "depth_to_color": np.eye(4),
        "timestamp_ns": 2**60 + number,
        "color_timestamp_ns": 2**60 - number,
        "start_ns": 2**60,
        "index": 2 * number,
        "source": "realsense:111",
    }
    return Frame(**fields | changes)


def record(folder, frames):
    counters = SimpleNamespace(saved=0, unrecorded=0)
    with new_recording(folder):
        recorder = Recorder(folder, counters)
        for frame in frames:
            recorder.add(frame)
        recorder.close()
    return counters


def assert_same(frames, expected):
    np.testing.assert_equal(list(map(vars, frames)), list(map(vars, expected)))


def test_every_field_comes_back_exactly_though_the_layout_changes(tmp_path):
    frames = [
        small_frame(0),
        small_frame(1, source="other/é", start_ns=2**60 + 1),
        small_frame(2, infrared=None, depth_distortion=np.arange(8), color_distortion=np.ones(4)),
        small_frame(3, depth=np.full((4, 6), np.nan)),
    ]
    assert vars(record(tmp_path, frames)) == {"saved": 4, "unrecorded": 0}
    assert_same(open_source(tmp_path), frames)
    assert_same(open_source(tmp_path / "camera-other-"), frames[1:2])


def test_sources_whose_names_differ_only_in_symbols_stay_apart(tmp_path):
    frames = [small_frame(n, source="左右"[n % 2], start_ns=2**60 + n % 2) for n in range(4)]
    record(tmp_path, frames)
    assert_same(open_source(tmp_path), frames)


def test_missing_and_damaged_chunks_are_counted_and_the_rest_is_played(tmp_path):
    frames = [small_frame(n, infrared=np.ones((4, 6), f"u{n % 2 + 1}")) for n in range(6)]
    record(tmp_path, frames)  # Each frame differs in layout from the last, so each is a chunk.
    (folder := tmp_path / "camera-realsense-111").joinpath("000001.npz").unlink()
    (folder / "000003.npz").write_bytes(b"")
    played = []
    with pytest.raises(DepthmarkError, match=r"2 of its chunks.*000001\.npz is missing"):
        played.extend(open_source(tmp_path))
    assert_same(played, [frames[n] for n in (0, 2, 4, 5)])


def test_format_1_still_opens():
    assert_same(
        open_source(ROOT / "tests" / "data" / "recording-format-1"), map(small_frame, range(3))
    )


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    record(tmp_path, [small_frame(0)])
    (tmp_path / "recording.json").write_text('{"depthmark_format": 3}')
    with pytest.raises(DepthmarkError, match="upgrade"):
        open_source(tmp_path)


@given(damage)
def test_a_damaged_manifest_gives_the_frames_or_a_clear_error(tmp_path_factory, harm):
    record(folder := tmp_path_factory.mktemp("take"), [small_frame(0)])
    manifest = folder / "recording.json"
    manifest.write_bytes(damaged(manifest.read_bytes(), *harm))
    try:
        assert_same(open_source(folder), [small_frame(0)])
    except DepthmarkError as error:
        assert "recording" in str(error)


@pytest.mark.alone
def test_a_live_recording_tracks_and_replays_as_it_was(start, tmp_path, endpoint, subscriber):
    folder = tmp_path / "take"
    live = start(*DEPTHMARK, "live", "--camera", "demo", "--record", folder, "--publish", endpoint)
    seen = take(subscriber, 20)
    assert live.stop() == 0
    frames = list(open_source(folder))
    assert f"{len(frames)} frames recorded" in live.output
    assert np.array_equal([frame.depth for frame in frames[:20]], DEMO["depth"][:20])
    assert np.array_equal([frame.color for frame in frames[:20]], DEMO["color"][:20])
    lines = [json.loads(line) for line in run("track", folder).stdout.splitlines()]
    assert [lines[r.frame_index]["timestamp_ns"] for r in seen] == [r.timestamp_ns for r in seen]

    fresh = tmp_path / "again"
    assert run("live", "--replay", folder, "--record", fresh, "--publish", endpoint).returncode == 0
    assert_same(open_source(fresh), frames)


@posix_only
def test_a_recording_is_private_and_never_overwritten(tmp_path):
    (folder := tmp_path / "take").mkdir(0o755)
    assert run("record", folder, "--camera", "demo", "--duration-s", 0.5).returncode == 0
    frames = list(open_source(folder))
    assert 5 < len(frames) < 25
    assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")])
    assert_one_line_error(run("record", folder, "--camera", "demo"), folder, "never overwrites")
    assert_same(open_source(folder), frames)


def test_recording_a_file_loses_nothing(tmp_path):
    clip = save_clip(tmp_path / "a.npz", 72)
    assert run("record", tmp_path / "take", "--replay", clip).returncode == 0
    assert_same(open_source(tmp_path / "take"), open_source(clip))


@posix_only
@pytest.mark.alone
def test_killing_every_process_loses_under_a_second(rig, tmp_path, subscriber):
    live = rig(camera="demo", record=tmp_path / "take")
    take(subscriber, 20)
    live.worker("capture").kill()  # and a restart carries the recording on
    wait_until(lambda: "restarting" in live.output, 5)
    fresh_result(subscriber, STARTING_S)
    take(subscriber, 45)
    killed_ns = time.time_ns()
    live.kill_all()
    frames = list(open_source(tmp_path / "take"))
    assert frames[0].index == 0
    assert (np.diff([frame.index for frame in frames]) > 0).all()
    assert killed_ns - frames[-1].timestamp_ns < 1e9


@posix_only
@pytest.mark.alone
def test_a_stopped_capture_leaves_a_gap_that_is_counted_and_indexed(start, tmp_path):
    recording = start(*DEPTHMARK, "record", folder := tmp_path / "take", "--camera", "demo")
    wait_until(lambda: len(list(folder.glob("*/*.npz"))) > 3, STARTING_S)
    recording.worker("capture").suspend()
    wait_until(lambda: "restarting" in recording.output, 5)
    before = len(list(folder.glob("*/*.npz")))
    wait_until(lambda: len(list(folder.glob("*/*.npz"))) > before, STARTING_S)
    assert recording.stop() == 2
    frames = list(open_source(folder))
    last, lost = frames[-1], frames[-1].index + 1 - len(frames)
    assert last.index == pytest.approx((last.timestamp_ns - last.start_ns) * 30e-9, rel=0.1)
    assert lost > 40
    assert f"{lost} frames were lost, and {len(frames)} recorded" in recording.output


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs Linux's prlimit")
@pytest.mark.alone
def test_a_disk_that_takes_no_more_costs_only_the_recording(rig, tmp_path, subscriber):
    live = rig(camera="demo", record=tmp_path / "take")
    last = take(subscriber, 40)[-1]
    live.worker("capture").rlimit(psutil.RLIMIT_FSIZE, (100_000, 100_000))
    wait_until(lambda: subscriber.status.sources["demo"].unrecorded > 10, 10)
    assert fresh_result(subscriber, 3)
    assert live.stop() == 2
    frames = list(open_source(tmp_path / "take"))
    assert [frame.index for frame in frames] == list(range(len(frames)))
    assert last.timestamp_ns - frames[-1].timestamp_ns < 1e9
    assert f"frames were lost, and {len(frames)} recorded" in live.output
    assert not list(tmp_path.rglob("*.part"))


def test_a_slow_disk_never_blocks_and_its_losses_are_counted(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(os, "fsync", lambda descriptor: time.sleep(1.2))

    def camera():
        for number in range(60):
            time.sleep(1 / 30)
            yield replace(small_frame(number), timestamp_ns=time.time_ns())

    counters = record(tmp_path, camera())
    frames = list(open_source(tmp_path))
    assert counters.unrecorded > 0
    assert (counters.saved, counters.unrecorded) == (len(frames), 60 - len(frames))
    assert "cannot keep up" in caplog.text
