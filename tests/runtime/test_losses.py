"""Slow pipes, full disks and closed streams lose nothing, or say how much they lost."""

import csv
import json
import os
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest
import zmq
from helpers import (
    DEPTHMARK,
    STARTING_S,
    demo_frame,
    posix_only,
    result_with,
    save_clip,
    wait_until,
    whole_face,
)

from depthmark import DepthmarkError
from depthmark.config import Settings
from depthmark.names import POINT_NAMES
from depthmark.runtime import sink_processes
from depthmark.runtime.sink_processes import SinkSender, SinkState, reporting_losses, sink_workers
from depthmark.runtime.subscribe import run_subscription
from depthmark.runtime.writers import open_outputs
from depthmark.streaming import wire
from depthmark.streaming.outputs.base import RunMetadata
from depthmark.streaming.sockets import Server
from depthmark.streaming.status import Status
from depthmark.utils.files import create_file, replacing, write_all

pytestmark = posix_only

ABOUT = RunMetadata("0.4.0", "hash", {}, POINT_NAMES)
FACE, FRAME = whole_face(), wire.FrameMessage(demo_frame(), 0, False)
SUFFIXES = (".csv", ".jsonl", ".npz")


def write_results(path, count):
    with open_outputs(Settings(out=path), ABOUT) as write:
        for index in range(count):
            write(result_with(FACE, index=index))


def stored_indices(path):
    if path.suffix == ".npz":
        return dict(np.load(path))["frame_index"].tolist()
    lines = path.read_text().splitlines()
    if path.suffix == ".jsonl":
        return [json.loads(line)["frame_index"] for line in lines]
    rows = list(csv.DictReader(lines))
    assert all(None not in row.values() for row in rows), "a row is cut short"
    return [int(row["frame"]) - 1 for row in rows]


@contextmanager
def disk_that_takes(size_bytes):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def run_into_a_paused_pipe(tmp_path, count):
    """Play the engine, whose results nobody reads until it has ended. Return lines and loss."""
    os.mkfifo(pipe := tmp_path / "pipe")
    (sink,), engine = sink_workers(Settings(out=pipe)), SimpleNamespace(state=SinkState(frames=0))
    sink.start()
    try:
        wait_until(lambda: sink.state.ready, STARTING_S)
        with closing(Server(None)) as server:
            sender = SinkSender(server, sink.state)
            for index in range(count):
                sender.offer(wire.encode_result(result_with(FACE, index=index), index), FRAME)
            is_full, engine.state.frames = sender.would_lose_a_result(), count
        sink.state.stop = True
        with pipe.open("rb") as reader:
            lines = sum(1 for _ in reader)
        sink.wait_while_working([])
    finally:
        sink.end(0)
    return lines, is_full, reporting_losses(engine, [sink])


def test_a_pipe_that_is_read_only_after_the_engine_has_ended_gets_every_result(tmp_path):
    lines, is_full, report = run_into_a_paused_pipe(tmp_path, 2500)
    with report:
        assert (lines, is_full) == (2500, False)


def test_results_beyond_a_full_queue_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(sink_processes, "_QUEUED_RESULTS", 30)
    lines, is_full, report = run_into_a_paused_pipe(tmp_path, 100)
    with pytest.raises(DepthmarkError, match=r"70 of 100 results are missing.*keep up"), report:
        pass
    assert (lines, is_full) == (30, True), "a replay would have waited"


def test_a_replay_waits_for_the_overlay_but_never_for_the_viewer():
    with closing(Server(None)) as server:
        socket = server.bind(zmq.PULL, "tcp://127.0.0.1:*", {})
        state = SinkState(endpoint=socket.get(zmq.LAST_ENDPOINT), wanted_frames=1, keeps_all=True)
        sender = SinkSender(server, state)
        assert not sender.would_lose_a_result()
        sender.offer(b"result", FRAME)
        assert sender.would_lose_a_result()
        state.keeps_all = False
        assert not sender.would_lose_a_result()


def test_live_waits_for_its_pipe_and_says_what_giving_up_has_lost(tmp_path, endpoint):
    clip, errors = save_clip(tmp_path / "a.npz", 20), tmp_path / "errors"
    command = [*DEPTHMARK, "live", "--replay", clip, "--publish", endpoint, "--out", "/dev/stdout"]
    with (
        errors.open("wb") as log,
        subprocess.Popen([*command, "--mode", "depth"], stdout=subprocess.PIPE, stderr=log) as live,
    ):
        try:
            wait_until(lambda: "waiting for the outputs" in errors.read_text(), 2 * STARTING_S)
        finally:
            live.send_signal(signal.SIGINT)
        assert live.wait(20) == 2
        *lines, _ = live.stdout.read().split(b"\n")
    assert [json.loads(line)["frame_index"] for line in lines] == list(range(len(lines)))
    assert f"error: {20 - len(lines)} of 20 results are missing" in errors.read_text()


@pytest.mark.parametrize(
    ("sequences", "published", "missing"), [((0, 1, 2), 3, 0), ((0, 3), 4, 2), ((0, 1), 5, 3)]
)
def test_subscribe_fails_for_a_gap_or_a_lost_end(tmp_path, endpoint, sequences, published, missing):
    settings = Settings(publish=endpoint, out=tmp_path / "a.jsonl")
    with ThreadPoolExecutor() as pool, closing(Server(None)) as server:
        socket = server.bind(zmq.XPUB, endpoint, {zmq.RCVTIMEO: 20_000})
        subscription = pool.submit(run_subscription, settings, False, None, 1.0, False)
        assert {socket.recv()[1:], socket.recv()[1:]} == {wire.RESULT_TOPIC, wire.STATUS_TOPIC}
        for sequence in sequences:
            socket.send(wire.encode_result(result_with(index=sequence), sequence))
        last = Status("run", 0, "stopped", 0, 0, {}, ABOUT._asdict(), published)
        socket.send(wire.encode_status(last))
        error = subscription.exception()
    assert f"{missing} of {published} results are missing" in str(error) if missing else not error
    assert stored_indices(tmp_path / "a.jsonl") == list(sequences)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_keeps_whole_rows_and_says_how_many(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    with pytest.raises(DepthmarkError) as error, disk_that_takes(2_000_000):
        write_results(path, 600)
    saved = int(re.search(r"File too large, so it took only the first (\d+)", str(error.value))[1])
    assert saved > 100 and stored_indices(path) == list(range(saved))
    assert {file.name for file in tmp_path.iterdir()} == {path.name, f"{path.name}.about.json"}


@pytest.mark.parametrize(
    ("name", "size_bytes"),
    [("a.npz", 50_000), ("a.csv", 3000), ("a.jsonl", 100), ("a.npz", 0), ("a.glb", 50_000)],
)
def test_a_disk_too_full_to_start_leaves_nothing_behind(tmp_path, name, size_bytes):
    with pytest.raises(DepthmarkError, match="none of the results"), disk_that_takes(size_bytes):
        write_results(tmp_path / name, 1)
    assert not list(tmp_path.iterdir())


def test_an_npz_that_cannot_start_keeps_the_earlier_one(tmp_path):
    write_results(path := tmp_path / "a.npz", 2)
    with pytest.raises(DepthmarkError), disk_that_takes(50_000):
        write_results(path, 1)
    assert stored_indices(path) == [0, 1]


@pytest.mark.parametrize("is_released", [True, False])
def test_an_npz_that_a_reader_locks_as_on_windows_loses_nothing(tmp_path, monkeypatch, is_released):
    path, locked, rename = tmp_path / "a.npz", threading.Event(), Path.replace

    def replace(source, target):
        if locked.is_set() and target == path:
            raise PermissionError(13, "Access is denied")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    with open_outputs(Settings(out=path), ABOUT) as write:
        for index in range(300):
            write(result_with(FACE, index=index))
            locked.set()
        wait_until(lambda: (tmp_path / ".a.npz.part").exists(), 20)
        assert stored_indices(path) == list(range(256)), "the reader's file stays readable"
        if is_released:
            locked.clear()
            write(result_with(FACE, index=300))
            wait_until(lambda: len(np.load(path)["mesh_coefficients"]) == 301, 20)
    assert stored_indices(path) == list(range(300 + is_released))
    with ZipFile(path) as archive:
        assert archive.testzip() is None
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".glb"])
@pytest.mark.parametrize("earlier_mode", [None, 0o600, 0o666])
def test_results_are_private_to_their_owner(tmp_path, suffix, earlier_mode):
    path = tmp_path / f"a{suffix}"
    if earlier_mode:
        path.touch()
        path.chmod(earlier_mode)
    write_results(path, 1)
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_overwriting_never_widens_permissions_and_follows_links(tmp_path):
    (path := tmp_path / "a").touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    create_file(link, private=False).close()
    write_all({link: b"new"}, overwrite=True, private=False)
    with pytest.raises(KeyboardInterrupt), replacing(link) as file:
        file.write(b"unfinished")
        raise KeyboardInterrupt
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
    assert link.is_symlink() and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("arguments", "redirection", "words"),
    [
        ("track demo --mode depth", ">&-", "standard output: Bad file descriptor, so it took none"),
        ("--version", ">&-", "Bad file descriptor"),
        ("--version", "", "Broken pipe"),
        ("track none.npz", "2>&-", None),
    ],
)
def test_a_closed_stream_gets_one_line_and_no_traceback(arguments, redirection, words):
    reader, writer = os.pipe()
    os.close(reader)
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *DEPTHMARK, *arguments.split()]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert done.returncode == 2
    assert [words in line for line in done.stderr.splitlines()] == ([True] if words else [])
