import json
import os
import re
import signal
import sys
import time

import numpy as np
import pytest
from helpers import (
    DEMO,
    DEPTHMARK,
    ROOT,
    STARTING_S,
    assert_one_line_error,
    error_mm,
    free_endpoint,
    fresh_result,
    is_running,
    posix_only,
    run,
    save_clip,
    take,
    wait_until,
)

from depthmark import Subscriber, Tracker, open_source

RUN_LIVE = [sys.executable, ROOT / "run_live.py"]


@pytest.mark.alone
def test_replay_delivers_every_frame_at_its_pace_and_exits(start, tmp_path, endpoint):
    clip = save_clip(tmp_path / "a.npz", 20, t=100 + np.arange(20) * 0.05)
    live = start(*RUN_LIVE, "--replay", clip, "--publish", endpoint, "--wait-for-subscriber")
    wait_until(lambda: "waiting for a subscriber" in live.output, STARTING_S)
    time.sleep(0.5)
    with Subscriber(endpoint) as subscriber:
        results = take(subscriber, 1)
        first_s = time.monotonic()
        results += take(subscriber, 19)
        assert time.monotonic() - first_s > 0.8
        assert live.process.wait(10) == 0
        assert (subscriber.missed, subscriber.status.state) == (0, "stopped")
    tracker = Tracker()
    for result, frame in zip(results, open_source(clip), strict=True):
        assert (result.frame_index, result.timestamp_ns) == (frame.index, frame.timestamp_ns)
        assert error_mm(result.faces[0], tracker.process(frame).faces[0].points_mm) < 1e-3
    assert results[-1].time_s == pytest.approx(0.95)
    assert all(word in live.output for word in ("fps", "latency", "faces 1", "dropped 0"))


def test_replay_waits_for_no_one_unasked(tmp_path, endpoint):
    assert (
        run("live", "--replay", save_clip(tmp_path / "a.npz"), "--publish", endpoint).returncode
        == 0
    )


def test_a_loop_counts_on(start, tmp_path, endpoint, subscriber):
    clip = save_clip(tmp_path / "a.npz", 3)
    start(*RUN_LIVE, "--replay", clip, "--loop", "--publish", endpoint, "--wait-for-subscriber")
    results = take(subscriber, 10)
    assert [result.frame_index for result in results] == list(range(10))
    assert [result.time_s for result in results] == pytest.approx(np.arange(10) / 30)


def test_two_instances_share_nothing_and_a_third_finds_its_port_in_use(start, tmp_path):
    endpoints = free_endpoint(), free_endpoint()
    start(*RUN_LIVE, "--camera", "demo", "--publish", endpoints[0])
    start(*RUN_LIVE, "--replay", save_clip(tmp_path / "a.npz"), "--loop", "--publish", endpoints[1])
    for endpoint, source in zip(endpoints, ("demo", "a.npz"), strict=True):
        lines = run("subscribe", endpoint, "--count", 5).stdout.splitlines()
        assert [json.loads(line)["source"] for line in lines] == [source] * 5
    third = run(
        "live", "--camera", "demo", "--publish", endpoints[0], "--record", tmp_path / "take"
    )
    assert_one_line_error(third, endpoints[0], "in use")
    assert not list((tmp_path / "take").iterdir()), "so the same command can be run again"


@posix_only
@pytest.mark.parametrize("when", ["starting", "streaming"])
@pytest.mark.parametrize("how", ["ctrl-c", "SIGTERM", "SIGKILL"])
def test_no_process_is_left_behind(start, endpoint, subscriber, how, when):
    live = start(*DEPTHMARK, "live", "--camera", "demo", "--publish", endpoint)
    wait_until(lambda: len(live.family()) == 4, STARTING_S)  # with multiprocessing's own helper
    take(subscriber, 1) if when == "streaming" else time.sleep(0.1)
    family = live.family()
    if how == "ctrl-c":
        os.killpg(live.process.pid, signal.SIGINT)
    else:
        live.process.send_signal(getattr(signal, how))
    assert live.process.wait(10) == (-9 if how == "SIGKILL" else 0)
    wait_until(lambda: not any(map(is_running, family)), 5)
    assert "Traceback" not in live.output


def test_status_tells_no_face_from_no_frames(start, tmp_path, endpoint, subscriber):
    depth = np.concatenate([DEMO["depth"][:30], np.zeros_like(DEMO["depth"][:31])])
    clip = save_clip(tmp_path / "a.npz", depth=depth, t=[*np.arange(60) / 30, 5])
    assert subscriber.status is None
    start(*RUN_LIVE, "--replay", clip, "--publish", endpoint)
    for state in ("tracking", "no face", "no frames"):
        wait_until(lambda s=state: subscriber.status and subscriber.status.state == s, STARTING_S)
    assert subscriber.status.sources["a.npz"].state == "no frames"


def test_a_dead_engine_has_no_status(start, endpoint, subscriber):
    live = start(*RUN_LIVE, "--camera", "demo", "--publish", endpoint)
    take(subscriber, 30)
    live.kill_all()
    time.sleep(1)
    assert subscriber.status is None


@pytest.mark.alone
def test_slow_late_and_dead_subscribers_delay_no_one(start, endpoint, subscriber):
    start(*RUN_LIVE, "--camera", "demo", "--publish", endpoint)
    dying = start(*DEPTHMARK, "subscribe", endpoint)
    with Subscriber(endpoint), Subscriber(endpoint, latest=True) as slow:  # the first never reads
        wait_until(lambda: dying.output, STARTING_S)
        dying.kill_all()
        fresh_result(subscriber, 10)
        ages_ms = []
        for _ in range(18):
            time.sleep(1 / 9)
            result = slow.recv(1)
            ages_ms.append((time.time_ns() - result.timestamp_ns) / 1e6)
        assert np.percentile(ages_ms, 90) < 70
        assert slow.missed > 25
    with Subscriber(endpoint) as late:
        assert fresh_result(late, 3).frame_index > 50
    assert fresh_result(subscriber, 3)
    assert subscriber.missed == 0


@pytest.mark.parametrize(
    "command", [(sys.executable, "subscribe.py"), ("node", "node/subscribe.mjs")], ids=["py", "js"]
)
def test_the_examples_print_nose_tips(start, endpoint, command):
    if command[0] == "node" and not (ROOT / "examples/node/node_modules").exists():
        pytest.skip("needs `npm install` in examples/node")
    start(*RUN_LIVE, "--camera", "demo", "--publish", endpoint)
    example = start(command[0], ROOT / "examples" / command[1], endpoint)
    line = wait_until(lambda: re.search(r"^(\d+) .*\[(.*)\]", example.output, re.M), STARTING_S)
    true_mm = DEMO["true_points_mm"][int(line[1]) % 72, 30]
    assert np.array(line[2].split(","), float) == pytest.approx(true_mm, abs=4)
