"""The tasks that an operator marks, and the file that they go to."""

import re
from pathlib import Path

import pytest
from helpers import posix_only
from made_up import publish

from depthmark.config import load_settings, make_settings
from depthmark.errors import DepthmarkError
from depthmark.viewing.events import EventLog, check_event_files, event_files
from depthmark.viewing.page import Page

TASKS = ("rest", "smile", '=a "b"; é')


@pytest.fixture
def path(tmp_path):
    return tmp_path / "take.events.csv"


@pytest.fixture
def page(path):
    return Page(EventLog(TASKS, [path]), None)


def lines(path):
    return path.read_text("utf-8").splitlines()


def mark_at(page, time_s, mark, task=""):
    publish(page, time_s)
    page.mark(mark, task)


def test_each_mark_is_in_the_file_at_once_on_the_clock_of_the_results(page, path):
    mark_at(page, 1, "start", "rest")
    assert lines(path) == ["label,start_s,end_s", "rest,1,"]
    mark_at(page, 2, "start", "rest")  # A second page repeats it.
    mark_at(page, 3.25, "start", "smile")
    mark_at(page, 4, "start", "not a task")
    mark_at(page, 5, "end")
    mark_at(page, 6, "start", "rest")
    page.mark("end", "")  # No frame has passed, so this one is dropped.
    mark_at(page, 7, "start", "smile")
    publish(page, 8)
    page.close()
    assert lines(path)[1:] == ["rest,1,3.25", "smile,3.25,5", "smile,7,8"]


def test_without_frames_no_task_starts_and_one_ends_at_the_last_frame(page, path):
    page.mark("start", "rest")
    assert not path.exists()
    mark_at(page, 1, "start", "rest")
    publish(page, 2, age_s=5)
    page.mark("end", "")
    page.mark("start", "smile")
    assert lines(path)[1:] == ["rest,1,2"]


def test_a_task_ends_when_its_cameras_clock_starts_anew(page, path):
    mark_at(page, 10, "start", "rest")
    publish(page, 11)
    publish(page, 10.99)  # A file's timestamps may be a little out of order.
    publish(page, 12)
    publish(page, 0)
    assert lines(path)[1:] == ["rest,10,12"]


def test_several_cameras_each_get_a_row_on_their_own_clock(page, path):
    for time_s, task in enumerate(["rest", "smile"]):
        publish(page, time_s + 0.5, source="side")
        mark_at(page, time_s, "start", task)
    page.mark("remove", "")
    assert lines(path) == ["label,start_s,end_s,source", "rest,0.5,1.5,side", "rest,0,1,camera"]


def test_a_restarted_viewer_carries_on_with_what_was_saved(page, path):
    mark_at(page, 1.5, "start", "rest")
    mark_at(page, 2.5, "start", TASKS[2])
    events = EventLog(TASKS, [path])
    events.resume("camera")
    assert events.under_way.label == TASKS[2]
    mark_at(Page(events, None), 3.5, "end")
    assert lines(path)[1:] == ["rest,1.5,2.5", '"\'=a ""b""; é",2.5,3.5']


def test_a_failed_save_is_retried_and_at_last_reported_with_the_rows(tmp_path):
    path = tmp_path / "unplugged" / "take.events.csv"
    events = EventLog(TASKS, [path])
    events.start("rest", {"camera": 1}, ["camera"])
    assert "take.events.csv" in events.problem
    with pytest.raises(DepthmarkError, match=r"not saved: .*rest,1,2"):
        events.close({"camera": 2})
    path.parent.mkdir()
    events.close({"camera": 2})
    assert (lines(path)[1:], events.problem) == (["rest,1,2"], "")


@posix_only
def test_events_go_beside_each_file_of_results_and_a_recording(tmp_path):
    out = [tmp_path / name for name in ("a.1.csv", "a.1.npz", "b.jsonl")] + [Path("/dev/stdout")]
    paths = event_files(make_settings(out=out, record=tmp_path / "c.2"))
    assert paths == [tmp_path / f"{stem}.events.csv" for stem in ("a.1", "b", "c.2")]


def test_no_take_replaces_or_inherits_the_events_of_another(tmp_path, path):
    def check(overwrite=False, **values):
        check_event_files(make_settings(**{"out": tmp_path / "take.csv"} | values), overwrite)

    with pytest.raises(DepthmarkError, match="--out"):
        check(tasks="rest", out=())
    path.write_text("label,start_s,end_s\n")
    check()  # Someone has typed the events of a take that is still to come.
    with pytest.raises(DepthmarkError, match="--overwrite"):
        check(tasks="rest")
    check(tasks="rest", overwrite=True)
    (tmp_path / "take.csv").touch()
    check(replay="take.npz", overwrite=True)
    with pytest.raises(DepthmarkError, match="belongs to the take that would be replaced"):
        check(overwrite=True)


@pytest.mark.parametrize(
    "text", ["rest, big smile,", "[rest, big smile]", '\n- rest\n- "big smile"']
)
def test_tasks_can_be_typed_in_any_of_the_usual_ways(tmp_path, text):
    (tmp_path / "a.yaml").write_text(f"tasks: {text}")
    assert load_settings(tmp_path / "a.yaml").tasks == ("rest", "big smile")


@pytest.mark.parametrize(
    ("tasks", "words"),
    [
        ("rest,Rest", "name each task once"),
        (" ,", "1 to 36"),
        (",".join(map(str, range(37))), "1 to 36"),
        ("a" * 61, "at most 60"),
        ("a\nb", "one line"),
    ],
)
def test_tasks_that_cannot_be_buttons_are_refused(tasks, words):
    with pytest.raises(DepthmarkError, match=f"^tasks should .*{re.escape(words)}"):
        make_settings(tasks=tasks)
