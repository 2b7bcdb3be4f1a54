from dataclasses import replace

import psutil
import pytest
from helpers import DEPTHMARK, STARTING_S, is_running, run, save_clip, wait_until

from depthmark import DepthmarkError
from depthmark.capture.sources import sources_in
from depthmark.jobs import JobSpec, plan


def shout(path, name):
    if path.read_bytes() == b"bad":
        raise DepthmarkError("it is bad")
    return [(".txt", [path.read_bytes().upper()])]


def test_a_resume_skips_only_what_was_finished_alike(tmp_path):
    (source := tmp_path / "a").write_text("one")
    (job,), batch = (
        plan([source], None),
        JobSpec(shout, (".txt",), "recipe", tmp_path / "out", False),
    )
    output, replacing = tmp_path / "out" / "a.txt", replace(batch, overwrite=True)
    assert [batch.run(job), batch.run(job), replacing.run(job)] == [True, False, False]
    output.unlink()
    assert batch.run(job)
    for change in (lambda: source.write_text("two"), lambda: output.write_text("my notes")):
        change()
        with pytest.raises(DepthmarkError, match="--overwrite"):
            batch.run(job)
        assert [replacing.run(job), batch.run(job), output.read_text()] == [True, False, "TWO"]
    assert replace(replacing, recipe="other weights").run(job)
    source.write_text("bad")
    with pytest.raises(DepthmarkError, match="it is bad"):
        replacing.run(job)
    assert output.read_text() == "TWO", "a failure costs no earlier output"


def test_names_mirror_the_tree(tmp_path):
    for name in (
        "a/x.mp4",
        "a/x.npz",
        "b/x.mp4",
        "b/p.jpg",
        "c/recording.json",
        "c/0.npz",
        "b/n.txt",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def names(*arguments):
        jobs = plan([tmp_path / each for each in arguments], sources_in)
        return [job.name for job in dict.fromkeys(jobs)]

    assert names(".") == ["a/x.mp4", "a/x.npz", "b", "b/x.mp4", "c"]
    assert names("a/x.mp4", "b/../b/x.mp4", "a") == ["a/x.mp4", "b/x.mp4", "a/x.npz"]
    assert (names("c"), names("a/x.mp4")) == (["c"], ["x.mp4"])


@pytest.fixture
def clips(tmp_path):
    (tmp_path / "clips").mkdir()
    for number in range(12):
        save_clip(tmp_path / "clips" / f"{number}.npz", 72)
    return tmp_path / "clips"


def assert_all_tracked(out, clips):
    expected = run("track", clips / "7.npz", "--mode", "depth").stdout
    assert (out / "7.npz.jsonl").read_text() == expected
    assert [len(path.read_text().splitlines()) for path in out.glob("*.jsonl")] == [72] * 12


def test_a_killed_job_leaves_no_worker_and_is_resumed(start, clips, tmp_path):
    command = ["track", clips, "--out-dir", tmp_path / "out", "--mode", "depth", "--workers", 2]
    first = start(*DEPTHMARK, *command)
    wait_until(lambda: len(list(tmp_path.glob("out/*.jsonl"))) > 2, STARTING_S)
    family = first.family()
    first.process.kill()
    wait_until(lambda: not any(map(is_running, family)), 5)
    done = run(*command)
    again, before = (int(word) for word in done.stdout.split() if word.isdigit() and word != "0")
    assert (done.returncode, again + before) == (0, 12)
    assert_all_tracked(tmp_path / "out", clips)


def test_a_cluster_finishes_though_a_worker_is_killed(start, clips, tmp_path):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, local_directory=tmp_path, **options) as cluster:
        where = ["--cluster", cluster.scheduler_address, "--out-dir", tmp_path / "out"]
        job = start(*DEPTHMARK, "track", clips, "--mode", "depth", *where)
        wait_until(lambda: list(tmp_path.glob("out/*.jsonl")), STARTING_S)
        psutil.Process(cluster.workers[0].pid).kill()
        assert len(list(tmp_path.glob("out/*.jsonl"))) < 12, "it was killed midway"
        assert job.process.wait(STARTING_S) == 0
    assert_all_tracked(tmp_path / "out", clips)
