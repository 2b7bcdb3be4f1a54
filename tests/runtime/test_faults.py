"""Each fault is injected into real processes. Results must flow again within 3 s of its end."""

import threading
import time

import numpy as np
import pytest
from helpers import STARTING_S, fresh_result, posix_only, save_clip, take, wait_until

from depthmark import DepthmarkError
from depthmark.runtime.supervisor import Worker, WorkerState, supervise

RECOVERY_S = 3


@pytest.mark.parametrize("fault", ["unplugged", "stalled"])
@pytest.mark.alone
def test_a_lost_camera_is_reopened(rs, rig, tmp_path, subscriber, fault):
    live = rig(serials=["111"])
    before = fresh_result(subscriber, STARTING_S)
    (tmp_path / fault).touch()
    wait_until(lambda: subscriber.status.state == "no frames", 5)
    time.sleep(2)  # into the longest back-off
    (tmp_path / fault).unlink()
    after = fresh_result(subscriber, RECOVERY_S)
    assert (after.source, after.run_id) == ("realsense:111", before.run_id)
    assert after.frame_index > before.frame_index
    assert "reopening" in live.output
    assert "restarting" not in live.output


@pytest.mark.alone
def test_a_capture_that_restarts_while_unplugged_waits_for_the_camera(
    rs, rig, tmp_path, subscriber
):
    live = rig(serials=["111"])
    fresh_result(subscriber, STARTING_S)
    (tmp_path / "unplugged").touch()
    live.worker("capture").kill()
    wait_until(lambda: "no RealSense camera found" in live.output, 20)
    (tmp_path / "unplugged").unlink()
    assert fresh_result(subscriber, RECOVERY_S)


@pytest.mark.alone
def test_a_device_clock_that_wraps_or_jumps_changes_nothing(rs, rig, tmp_path, subscriber):
    rig(serials=["111"])
    results = [fresh_result(subscriber, STARTING_S)]
    for fault in ("clock-wrapped", "clock-jumped"):
        (tmp_path / fault).touch()
        results += take(subscriber, 15)
        (tmp_path / fault).unlink()
    steps_s = np.diff([result.time_s for result in results])
    assert 0 < steps_s.min() <= steps_s.max() < 0.5
    assert {tuple(face.id for face in result.faces) for result in results} == {(0,)}


@posix_only
@pytest.mark.parametrize("fault", ["kill", "suspend"])
@pytest.mark.parametrize("name", ["capture", "engine"])
@pytest.mark.alone
def test_a_crashed_or_hung_process_is_restarted(rig, subscriber, name, fault):
    live = rig(camera="demo")
    before = take(subscriber, 10)[-1]
    worker = live.worker(name)
    getattr(worker, fault)()
    wait_until(lambda: f"the {name} process" in live.output, 3)  # a hang ends when it is killed
    after = fresh_result(subscriber, RECOVERY_S)
    assert not worker.is_running()
    assert after.run_id == before.run_id
    assert after.frame_index > before.frame_index
    assert after.time_s - before.time_s == pytest.approx(
        (after.timestamp_ns - before.timestamp_ns) / 1e9
    )
    if name == "engine":
        assert after.faces[0].id > before.faces[0].id


@pytest.mark.parametrize("name", ["capture", "engine"])
def test_a_replay_loses_no_frame_to_a_crash(rig, tmp_path, subscriber, name):
    live = rig(replay=save_clip(tmp_path / "a.npz", 60), wait_for_subscriber=True)
    indices = [result.frame_index for result in take(subscriber, 5)]
    live.worker(name).kill()
    while indices[-1] < 59:
        indices.append(take(subscriber, 1)[0].frame_index)
    assert list(dict.fromkeys(indices)) == list(range(60))
    assert len(indices) <= 61
    assert live.process.wait(10) == 0


def fail_and_exit_slowly(state):
    state.heartbeat()
    threading.Timer(2, lambda: None).start()  # Python waits for this thread before it exits.
    raise DepthmarkError("the input is bad")


def test_a_slow_exit_after_bad_input_is_no_hang():
    worker = Worker("engine", WorkerState, fail_and_exit_slowly)
    with pytest.raises(SystemExit, match="2"):
        supervise([worker], [], hang_timeout_s=1)
    assert worker.state.restarts == 0


def test_warming_up_is_no_hang(rig, subscriber):
    live = rig(camera="demo", warm_up_s=3)
    assert take(subscriber, 1)[0].faces
    assert "restarting" not in live.output


@pytest.mark.alone
def test_a_slow_engine_skips_to_the_newest_frame_and_counts(rig, subscriber):
    rig(camera="demo", engine_s=0.1, wait_for_subscriber=True)
    results, ages_s = take(subscriber, 1), []
    for _ in range(25):
        results += take(subscriber, 1)
        ages_s.append((time.time_ns() - results[-1].timestamp_ns) / 1e9)
    assert max(ages_s) < 2 * 0.1 + 1 / 30
    skipped = results[-1].frame_index - results[0].frame_index - 25
    assert skipped > 40
    assert subscriber.status.sources["demo"].dropped == pytest.approx(skipped, abs=15)


def test_a_slow_engine_skips_nothing_of_a_file(rig, tmp_path, subscriber):
    rig(replay=save_clip(tmp_path / "a.npz", 12), engine_s=0.1, wait_for_subscriber=True)
    assert [result.frame_index for result in take(subscriber, 12)] == list(range(12))
