"""Capture and engine as separate commands. Keys work on loopback just as beyond it."""

import os
import time

import numpy as np
import pytest
import zmq
from helpers import (
    DEMO,
    DEPTHMARK,
    STARTING_S,
    assert_one_line_error,
    free_endpoint,
    fresh_result,
    run,
    save_clip,
    take,
    wait_until,
)

from depthmark import Frame, Result, Subscriber
from depthmark.streaming import wire
from depthmark.streaming.keys import make_keys


@pytest.fixture
def frames():
    return free_endpoint()


@pytest.fixture
def engine(start, frames, endpoint):
    return lambda *more: start(
        *DEPTHMARK, "engine", "--frames", frames, "--publish", endpoint, *more
    )


@pytest.mark.alone
def test_one_engine_serves_captures_that_come_and_go(start, engine, frames, tmp_path, subscriber):
    start(*DEPTHMARK, "capture", "--camera", "demo", "--frames", frames)
    first = engine()
    take(subscriber, 1)
    assert (
        run("capture", "--replay", save_clip(tmp_path / "a.npz"), "--frames", frames).returncode
        == 0
    )
    results = list(iter(lambda: subscriber.recv(0), None))
    assert [r.frame_index for r in results if r.source == "a.npz"] == [0, 1, 2, 3, 4]
    assert len({(r.source, r.faces[0].id) for r in results}) == 2
    assert first.stop() == 0
    engine()
    assert fresh_result(subscriber, STARTING_S).run_id != results[0].run_id


def test_a_capture_hears_of_the_frames_that_the_engine_could_not_use(engine, frames, tmp_path):
    running = engine("--mode", "color")
    done = run("capture", "--replay", save_clip(tmp_path / "a.npz"), "--frames", frames)
    assert_one_line_error(done, "could not use 5 of 5 frames", "neither color nor infrared")
    assert running.stop() == 0


def test_only_listed_clients_get_in(start, engine, frames, endpoint, tmp_path):
    keys = tmp_path / "keys"
    assert run("keys", keys, "camera", "viewer").returncode == 0
    make_keys(keys, ["former"])
    (keys / "engine" / "clients" / "former.key").unlink()
    engine("--keys", keys / "engine")
    replay = [*DEPTHMARK, "capture", "--replay", save_clip(tmp_path / "a.npz"), "--frames", frames]
    intruders = start(*replay, "--keys", keys / "former"), start(*replay)
    start(*DEPTHMARK, "capture", "--camera", "demo", "--frames", frames, "--keys", keys / "camera")
    with (
        Subscriber(endpoint, keys=keys / "viewer") as viewer,
        Subscriber(endpoint, keys=keys / "former") as former,
        Subscriber(endpoint) as keyless,
    ):
        take(viewer, 1)
        wait_until(lambda: all("turns this client away" in i.output for i in intruders), 30)
        assert [former.recv(0.7), former.status, keyless.recv(0.7), keyless.status] == [None] * 4
        assert list(viewer.status.sources) == ["demo"]


def test_keys_are_private_and_never_replaced(tmp_path):
    make_keys(tmp_path, ["a"])
    secrets = {path: path.read_bytes() for path in tmp_path.rglob("*.key_secret")}
    assert_one_line_error(run("keys", tmp_path, "a"), "never replaced")
    assert_one_line_error(run("keys", tmp_path, "../b"), "cannot name a client")
    make_keys(tmp_path, ["b"])
    assert len(secrets) == 2
    for path, secret in secrets.items():
        assert path.read_bytes() == secret
        assert os.name != "posix" or path.stat().st_mode & 0o077 == 0


def test_bad_messages_are_dropped_and_counted(start, engine, frames, subscriber):
    running = engine()
    start(*DEPTHMARK, "capture", "--camera", "demo", "--frames", frames)
    take(subscriber, 1)
    frame = Frame(depth=DEMO["depth"][0], depth_scale=1, K=DEMO["K"], index=0, timestamp_ns=0)
    wrong_unit = wire.encode_frame_message(wire.FrameMessage(frame, 0, False))
    messages = [[b""], [b"\xc1junk"], wrong_unit[:1], wrong_unit]
    messages.append([wrong_unit[0], np.zeros(wire.MAX_FRAME_BYTES + 1, np.uint8)])
    with zmq.Context.instance().socket(zmq.DEALER) as sender:
        sender.linger = 0
        sender.connect(frames)
        for message in messages:
            sender.send_multipart(message)
        wait_until(lambda: subscriber.status and subscriber.status.rejected == len(messages), 10)
        sender.send(np.zeros(2 * wire.MAX_FRAME_BYTES + 1, np.uint8))
        wait_until(lambda: subscriber.status.disconnects == 1, 10)
    assert fresh_result(subscriber, 3)
    assert "restarting" not in running.output


def test_a_subscriber_outlives_junk_and_an_oversized_message(endpoint):
    good = wire.encode_result(Result("run", "a", 3, 0, 0.0, []), 0)
    with zmq.Context.instance().socket(zmq.XPUB) as publisher, Subscriber(endpoint) as subscriber:
        publisher.linger = 0
        publisher.bind(endpoint)
        while publisher.recv() != b"\1" + wire.RESULT_TOPIC:
            pass
        for size_bytes in (5, wire.MAX_PUBLISHED_BYTES + 1, 3 * wire.MAX_PUBLISHED_BYTES):
            publisher.send(wire.RESULT_TOPIC + bytes(size_bytes))
        time.sleep(0.3)
        assert wait_until(lambda: publisher.send(good) or subscriber.recv(0.1), 3).frame_index == 3
        assert subscriber.rejected == 2
