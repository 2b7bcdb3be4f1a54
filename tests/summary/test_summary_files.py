"""What `depthmark summarize` reads and writes."""

import csv
import re
import shutil
from contextlib import suppress
from html.parser import HTMLParser

import numpy as np
import pytest
from acted import EVENTS, palsy, results_of, save
from helpers import ROOT, damage, damaged, posix_only, save_clip
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from depthmark.errors import DepthmarkError
from depthmark.summary.events import Event, read_events
from depthmark.summary.run import measure_study, summarize

SUFFIXES = (".csv", ".npz", ".jsonl")
STORED = ROOT / "tests" / "data" / "results-format-1"


@pytest.fixture(scope="module")
def results():
    return results_of(*palsy(0.1))[:100]


def table_in(folder):
    with (folder / "summary.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def assert_same_figures(takes):
    for take in takes[1:]:
        for event, first in zip(take.events, takes[0].events, strict=True):
            assert event.counts == first.counts and event.estimates.keys() == first.estimates.keys()
            for name, estimate in event.estimates.items():
                within = max(estimate.sd / 4, 0.002)  # The CSV rounds the points.
                assert estimate == approx(first.estimates[name], abs=within), name


def test_every_format_gives_the_same_figures(tmp_path, results):
    for suffix in (*SUFFIXES, ".txt", ".glb"):
        save(tmp_path / f"take{suffix}", results)
    resaved = (tmp_path / "take.csv").read_text().replace(",", ";").replace(".", ",")
    (tmp_path / "resaved.csv").write_text(resaved, encoding="utf-8-sig")
    (tmp_path / "resaved.events.csv").write_text(EVENTS)
    study = measure_study([tmp_path])
    assert (len(study.takes), study.problems, study.passed_over) == (5, [], [])
    assert "left_mrd1_mm" in study.takes[0].events[1].estimates
    assert_same_figures(study.takes)


def test_the_results_of_version_0_3_0_are_read():
    takes = measure_study([STORED]).takes
    assert [take.depthmark for take in takes] == ["0.3.0"] * 3
    assert_same_figures(takes)
    with np.load(STORED / "demo.npz") as stored:
        opening_mm = np.median(stored["distances_mm"][:, -1])
    (event,) = takes[0].events
    assert event.estimates["left_eye_opening_mm"].value == approx(opening_mm, abs=0.5)
    assert event.counts["frames"] == 11 and "left_mrd1_mm" not in event.estimates


@pytest.mark.parametrize(
    "text",
    [
        "label,start_s,end_s\nrest,0,1.5\nbig smile,62.25,\n",
        "\ufeffsep=;\r\nVisit 1, Dr. A;;\r\n;;\r\nLabel;Start (s);End (s)\r\nrest;0;1,5\r\n"
        "big smile;62,250;\r\n;;\r\n",
        "end\tnotes\ttask\tstart\n1,5\tcalm\trest\t0\n\t\tbig smile\t62,25\n",
        'label,start_s,end_s,\n"rest","0","1,5",\n"big smile","62,25",,\n',
        "label | start_s | end_s\nrest | 0 s | 1.5 s\nlabel|start_s|end_s\nbig smile | 1:02.25\n",
        'label start_s end_s\rrest  0:00:00  0:00:01,5\r"big smile" 6.225e1\r',
    ],
)
def test_events_are_read_however_they_were_typed(tmp_path, text):
    (path := tmp_path / "events.csv").write_bytes(text.encode())
    assert read_events(path) == [Event("rest", 0, 1.5), Event("big smile", 62.25, None)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("label,start_ms,end_ms\nrest,0,1500", "must name the columns label, start_s, end_s"),
        ("label,start_s,end_s\nrest,0,5,1,5", "line 2: it has 5 cells"),
        ("Title\nlabel,start_s,end_s\nrest,2,1", "line 3: it starts at 2 s, and ends at 1 s"),
        ("label,start_s,end_s\nrest,,1", "line 2: its start_s is empty"),
        ("label,start_s,end_s\nrest,0,soon", "line 2: 'soon' is not a number"),
        ("label,start_s,end_s\nrest,0,inf", "'inf' is not a number"),
        ("label,start_s,end_s\nrest,1.7e9,1.8e9", "seconds since the take began"),
        ('label,start_s,end_s\nrest,0.5,"1,200"', "decimal or thousands"),
        ("label,start,start_s,end_s\nrest,0,0,1", "two columns for start_s"),
        ("file,label,start_s,end_s\na,rest,0,1\n,smile,1,2", "line 3: its file is empty"),
        ("label,start_s,end_s\nlächeln,0,1", "UTF-8"),
    ],
)
def test_unclear_events_are_refused_with_their_cause(tmp_path, text, words):
    (path := tmp_path / "events.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(DepthmarkError, match=re.escape(words)):
        read_events(path)


def test_an_event_without_an_end_lasts_until_the_next_or_the_end(tmp_path, results):
    path = save(tmp_path / "take.npz", results, "label,start_s,end_s\nsmile,1,\nrest,0,\n")
    spans = [(e.label, e.end_s, e.counts["frames"]) for e in measure_study([path]).takes[0].events]
    assert spans == [("rest", 1, 30), ("smile", approx(100 / 30), 70)]


def test_a_study_shares_one_events_file(tmp_path, results):
    for name in ("p1/visit", "p2/visit", "p10/other"):
        save(tmp_path / f"{name}.npz", results, "label,start_s,end_s\nown,0,1\n")
    events = tmp_path / "marks.csv"
    events.write_text("file,label,start_s,end_s\nP1\\visit,a,0,1\np2/visit.npz,b,0,1\n")
    study = measure_study([tmp_path], events)
    labels = [(take.file, take.events[0].label) for take in study.takes]
    assert labels == [("p1/visit.npz", "a"), ("p2/visit.npz", "b"), ("p10/other.npz", "own")]
    assert study.problems == study.passed_over == measure_study([tmp_path / "p1"], events).problems
    events.write_text("file,label,start_s,end_s\nother,a,0,1\nohter,b,1,2\n")
    assert measure_study([tmp_path], events).problems == [f"{events}: no results are called ohter"]
    events.write_text("file,label,start_s,end_s\nvisit,a,0,1\n")
    with pytest.raises(DepthmarkError, match="give more of its path"):
        measure_study([tmp_path], events)


def test_what_cannot_be_read_is_named_and_the_rest_is_kept(tmp_path, results):
    study = tmp_path / "study"
    for suffix in SUFFIXES:
        whole = save(study / f"cut{suffix}", results).read_bytes()
        (study / f"cut{suffix}").write_bytes(whole[:-300])
    save_clip(study / "frames.npz")
    (study / "people.csv").write_text("name,age\n")
    with pytest.raises(DepthmarkError, match=r"3 things.*line 101.*line 100.*npz: it is damaged"):
        summarize([study], tmp_path / "out")
    assert {row["file"] for row in table_in(tmp_path / "out")} == {"cut.csv", "cut.jsonl"}
    assert "cut.npz: it is damaged" in (tmp_path / "out" / "summary.html").read_text("utf-8")
    assert measure_study([study]).passed_over == ["frames.npz", "people.csv"]
    assert "holds no results" in measure_study([study / "frames.npz"]).problems[0]


def test_an_npz_whose_writer_was_killed_is_read(tmp_path, results):
    with np.load(save(tmp_path / "take.npz", results)) as stored:
        np.savez(tmp_path / "cut.npz", **dict(stored) | {"visible": stored["visible"][:-2]})
    assert measure_study([tmp_path / "cut.npz"]).takes[0].events[0].counts["frames"] == 98


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_results_that_cannot_be_measured_say_why(tmp_path, suffix):
    def problem(results, **options):
        return measure_study([save(tmp_path / f"take{suffix}", results, **options)]).problems[0]

    results = results_of(*(each[:6] for each in palsy()))
    assert "runs backwards" in problem(results + results)
    for result in results:
        result.faces[0].points_head_mm = result.faces[0].sigma_mm = None
    assert "need depth" in problem(results)
    for result in results:
        result.faces[0].names = names = tuple(f"p{n}" for n in range(68))
    assert "fine-tuned" in problem(results, names=names)
    (tmp_path / f"take{suffix}.about.json").write_text('{"version": 2}')
    assert "later depthmark" in measure_study([tmp_path / f"take{suffix}"]).problems[0]


@settings(max_examples=60)
@given(st.sampled_from((*SUFFIXES, ".events.csv")), damage)
def test_any_damage_gives_a_summary_or_a_clear_error(tmp_path, suffix, how):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "demo.events.csv").write_text("label,start_s,end_s\nrest,0.5,0.75\nsmile,0.75,\n")
    (path := tmp_path / f"demo{suffix}").write_bytes(damaged(path.read_bytes(), *how))
    with suppress(DepthmarkError):
        summarize([tmp_path / f"demo{suffix.removeprefix('.events')}"], tmp_path, overwrite=True)
        assert table_in(tmp_path)[0]["frames"].isdecimal()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@posix_only
def test_the_outputs_are_private_and_keep_labels_as_text(tmp_path, results):
    label = "<img src=x onerror=alert(1)>"
    events = f"label,start_s,end_s\nrest,0,1\n=1+1,1,3\n{label},1,3\n{label},50,52\n"
    path, out = save(tmp_path / "<script>.npz", results, events), tmp_path / "out"
    summarize([path], out)
    rows, page = table_in(out), Page(out / "summary.html")
    assert [(row["label"], row["trial"]) for row in rows[1:]] == [
        ("'=1+1", "1"),
        (label, "1"),
        (label, "2"),
    ]
    assert float(rows[1]["left_mouth_corner_excursion_mm"]) == approx(4, abs=0.1)
    assert rows[3]["left_mouth_corner_excursion_mm"] == rows[3]["left_blink_count"] == ""
    assert all(re.fullmatch(r"[a-z][a-z0-9_]*", column) for column in rows[0])
    assert not page.tags & {"img", "image", "script", "link"} and "src" not in page.attributes
    assert label in page.text and "<script>.npz" in page.text and "research tool" in page.text
    assert {file.stat().st_mode & 0o077 for file in out.iterdir()} == {0}
    with pytest.raises(DepthmarkError, match="--overwrite"):
        summarize([path], out)
    with pytest.raises(DepthmarkError, match="one of the inputs"):
        summarize([save(out / "summary.csv", results).parent], out, overwrite=True)
