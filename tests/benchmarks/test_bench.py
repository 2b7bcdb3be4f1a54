"""The bench's parts, cut short. These check what is timed, and never how fast it is."""

import json
from pathlib import Path

import pytest
from helpers import run

from depthmark import Tracker
from depthmark.benchmarks.speed import crowds, files, live, tracker
from depthmark.benchmarks.speed.sample_files import SAMPLE_FILES
from depthmark.benchmarks.speed.tracker import bench_frames
from depthmark.config import Settings


@pytest.fixture(scope="module")
def clip():
    return bench_frames("demo")[:4]


def test_memory_is_that_of_the_real_processes():
    done = run("bench", "memory", "--soak-frames", 1000)
    assert done.returncode == 0, done.stderr
    memory = json.loads(done.stdout)["memory"]
    assert memory["engine_mb_after_frames"]["1000"] > memory["capture_mb_after_frames"]["1000"] > 10


def test_a_first_start_is_given_an_empty_cache(monkeypatch):
    start = live._start

    def with_the_usual_cache(settings, **variables):  # A real first start would take too long.
        assert not any(Path(variables["DEPTHMARK_CACHE"]).iterdir())
        return start(settings)

    monkeypatch.setattr(live, "_start", with_the_usual_cache)
    figures = live.measure_first_start(Settings())
    assert figures["start_s"] > 0
    assert figures["engine_mb"] > 100


@pytest.mark.parametrize("mode", ["depth", "color"])
def test_a_crowd_has_as_many_faces_as_its_name_says(clip, mode):
    for faces in (1, 4, 10):
        frame = crowds._crowd(clip[0], (1280, 720), faces)
        assert len(Tracker(mode, max_faces=12).process(frame).faces) == faces
    assert not Tracker(mode).process(crowds.faceless(clip[0])).faces


def test_each_kind_of_file_is_tracked_whole(clip, monkeypatch):
    track_files, faces = files.track_files, []

    def counting(paths, settings, *more):
        track_files(paths, settings, *more)
        lines = settings.out[0].read_text().splitlines()
        faces.append([len(json.loads(line)["faces"]) for line in lines])

    monkeypatch.setattr(files, "_LENGTHS", (2, 3))
    monkeypatch.setattr(files, "track_files", counting)
    assert len(files.files(clip, Settings())) == len(SAMPLE_FILES)
    assert faces == [[1] * 2, [1] * 3] * len(SAMPLE_FILES)


def test_each_output_is_timed_for_one_face_and_ten(clip, monkeypatch):
    monkeypatch.setattr(files, "_RESULTS", 3)
    figures = files.outputs(clip, Settings())
    assert set(figures["1 faces"]) == set(figures["10 faces"]) > {"csv", "vmc", "overlay"}


def test_speed_sets_each_mode_against_its_peer_with_default_settings(clip, monkeypatch):
    asked, trackers, make_tracker = [], [], tracker.make_tracker

    def peer(_python, _images, kind, _calls, period_s):
        asked.append((kind, period_s))
        return {"mean_ms": 1e6, "cpu_ms": 2e6}

    monkeypatch.setattr(tracker, "_RUNS", 1)
    monkeypatch.setattr(tracker, "_PACES", {"at_30_hz": (2, tracker._PACES["at_30_hz"][1])})
    monkeypatch.setattr(tracker, "time_peer", peer)
    monkeypatch.setattr(tracker, "make_tracker", lambda s: trackers.append(s) or make_tracker(s))
    figures = tracker.speed(clip, "python", Settings())["at_30_hz"]
    assert asked == [("lean", 1 / 30), ("refined", 1 / 30), ("refined", 1 / 30)]
    for mode, settings in zip(("depth", "color", "fused"), trackers, strict=True):
        assert settings.model_dump(exclude_defaults=True) == {"mode": mode}
        assert figures[mode]["found"] == 1
        assert figures[mode]["times_faster"] == 1e6 / figures[mode]["mean_ms"]
        assert figures[mode]["times_less_cpu"] == 2e6 / figures[mode]["cpu_ms"]
