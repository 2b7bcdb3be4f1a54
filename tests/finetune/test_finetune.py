import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import DEMO, ROOT, demo_frame, demo_mesh, run, save_clip
from safetensors.numpy import load_file

from depthmark import DepthmarkError, Tracker, landmark_scan
from depthmark.datasets.base import Sample
from depthmark.datasets.registry import read_dataset
from depthmark.datasets.splits import by_person
from depthmark.evaluation.run import evaluate_dataset
from depthmark.finetune.run import run_finetune
from depthmark.finetune.scheme_fit import Seen, fit_scheme
from depthmark.geometry import project, rotation_from_angles
from depthmark.jobs import Parallelism, plan
from depthmark.models.spec import WEIGHTS_DIR
from depthmark.scans.batch import scan_all
from depthmark.streaming.wire import decode_result, encode_result
from depthmark.training.run import Run

STORED = ROOT / "tests" / "data" / "scheme-format-1"
NAMES = ("glabella", "nose tip", "below the lip")


def own_points(points):
    return np.array([points[21:23].mean(axis=0), points[30], (2 * points[57] + points[8]) / 3])


def write_labels(folder, labels):
    """`labels` has each file's person and points."""
    lines = [
        ",".join(map(str, [file, person, name, *point]))
        for file, (person, points) in labels.items()
        for name, point in zip(NAMES, points, strict=True)
    ]
    axes = "x,y,z"[: 2 * len(next(iter(labels.values()))[1][0]) - 1]
    (folder / "labels.csv").write_text("\n".join([f"file,person,point,{axes}", *lines]))


def finetune(folder, steps):
    run = Run(folder / "run", 0, 48, steps, 1, False)
    failed = run_finetune(run, "own", folder)
    return failed, json.loads((run.folder / "report" / "results.json").read_bytes())


def test_scans_in_an_own_scheme_give_weights_that_find_its_points(tmp_path):
    labels, rng = {}, np.random.default_rng(0)
    for number in range(5):
        mesh, rotation = demo_mesh()[1], rotation_from_angles(*rng.uniform(-180, 180, 3)) / 1000
        mesh.vertices = mesh.vertices @ rotation
        mesh.export(tmp_path / f"{number}.ply")
        labels[f"{number}.ply"] = f"P{number}", own_points(DEMO["true_points_mm"][0]) @ rotation
    write_labels(tmp_path, labels)
    failed, results = finetune(tmp_path, 20)
    assert (failed, tuple(results["by_point"])) == (0, NAMES)
    with (tmp_path / "run" / "split.csv").open() as file:
        unseen = [row["file"] for row in csv.DictReader(file) if row["split"] == "test"]
    assert list(results["files"]) == unseen, "no one whom it learned from is scored"

    (face,) = Tracker(weights=tmp_path / "run").process(demo_frame(20)).faces
    assert face.names == NAMES
    misses_mm = face.points_mm - own_points(DEMO["true_points_mm"][20])
    assert np.linalg.norm(misses_mm, axis=1).max() < 3.5
    assert face.pose.yaw_deg == pytest.approx(-30, abs=4)
    tuned, shipped = (
        load_file(f / "landmarker.safetensors") for f in (tmp_path / "run/weights", WEIGHTS_DIR)
    )
    changed = {name.partition(".")[0] for name in tuned if (tuned[name] != shipped[name]).any()}
    assert changed == {"local_stage", "landmark_head"}


def test_photos_tune_the_colour_route_and_a_bad_file_is_reported(tmp_path, capsys):
    labels = {}
    for number in range(0, 72, 6):
        cv2.imwrite(str(tmp_path / f"{number}.png"), DEMO["color"][number, ..., ::-1])
        points_px = project(own_points(DEMO["true_points_mm"][number]), DEMO["K"])
        labels[f"{number}.png"] = number // 12, points_px + 900 * (number == 6)
    write_labels(tmp_path, labels)
    failed, results = finetune(tmp_path, 4)
    assert failed == 1
    assert "6.png: a label lies off its face" in capsys.readouterr().err
    assert results["overall"]["points"]["mean"] < 4, "percent of the labels' box"
    tracker = Tracker("color", weights=tmp_path / "run" / "weights")
    (face,) = tracker.process(demo_frame(3, color=DEMO["color"][3])).faces
    expected_px = project(own_points(DEMO["true_points_mm"][3]), DEMO["K"])
    assert face.points_px == pytest.approx(expected_px, abs=2)


def test_the_scheme_is_recovered_from_noisy_labels_with_gaps():
    rng = np.random.default_rng(0)

    def seen(count):
        turns = np.array([rotation_from_angles(*a) for a in rng.normal(0, 25, (count, 3))])
        points = (
            DEMO["true_points_mm"][0] - (0, 0, 560) + rng.normal(0, 3, (count, 68, 3))
        ) @ turns.swapaxes(1, 2)
        labels = np.array(list(map(own_points, points))) + (turns @ (1, 2, -4))[:, None]
        return Seen(points, turns, labels)

    training, validation, test = seen(300), seen(50), seen(1)
    training.labels[:] += rng.normal(0, 0.5, training.labels.shape)
    training.labels[::2, 0] = np.nan
    scheme = fit_scheme(NAMES, training, validation)
    assert scheme.place(test.points[0], test.rotations[0]) == pytest.approx(test.labels[0], abs=0.8)
    training.labels[:, 0] = np.nan
    with pytest.raises(DepthmarkError, match="glabella"):
        fit_scheme(NAMES, training, validation)


@pytest.mark.parametrize("people", [3, 4, 7, 105])
@pytest.mark.parametrize("shares", [(0.7, 0.15, 0.15), (0.2, 0.05, 0.75)])
def test_a_split_keeps_each_person_whole_and_no_part_empty(people, shares):
    samples = [Sample(Path(str(n)), {}, {}, person=f"p{n % people}") for n in range(3 * people)]
    parts = [{sample.person for sample in part} for part in by_person(samples, shares)]
    assert all(parts)
    assert sum(map(len, parts)) == people == len(set.union(*parts))
    assert [len(part) for part in parts] == pytest.approx(np.multiply(shares, people), abs=1.5)
    assert parts == [
        {sample.person for sample in part} for part in by_person(samples[::-1], shares)
    ]


def test_labels_that_cannot_be_split_or_matched_name_the_cause(tmp_path):
    def samples(*rows):
        (tmp_path / "labels.csv").write_bytes(
            "\n".join(["file,person,point,x,y,z", *rows]).encode()
        )
        return read_dataset("own", tmp_path, any_scheme=True).samples

    first, second = samples("a.ply,Zoe\u0308 ,Nose  Tip,1,2,3", "b.ply,zoë,07.0,1,2,3")
    assert (first.person, *first.native_labels, *second.native_labels) == (
        second.person,
        "nose tip",
        "7",
    )
    with pytest.raises(DepthmarkError, match="needs 3 people"):
        by_person([first, second])
    with pytest.raises(DepthmarkError, match="person column"):
        by_person(samples("a.ply,,n,1,2,3"))
    with pytest.raises(DepthmarkError, match=r"line 3: a\.ply is of both"):
        samples("a.ply,anna,n,1,2,3", "a.ply,ben,m,1,2,3")
    samples("a.ply,,n,1,2,3")
    with pytest.raises(DepthmarkError, match="other points than this set has"):
        evaluate_dataset("own", tmp_path, tmp_path, False, False, STORED, Parallelism(1))


def test_a_stored_scheme_serves_every_interface(tmp_path):
    (plain,), result = (
        Tracker().process(demo_frame()).faces,
        Tracker(weights=STORED).process(demo_frame()),
    )
    (face,) = decode_result(encode_result(result, 0))[0].faces
    assert face["glabella"] == pytest.approx(plain.points_mm[21:23].mean(axis=0), abs=1e-3)
    assert face.points_head_mm[1] - plain.points_head_mm[30] == pytest.approx((0, 0, -3), abs=0.3)
    assert face.sigma_mm == pytest.approx(2 * plain.sigma_mm[[21, 30]])
    assert face.distances_mm == plain.distances_mm

    done = run(
        "track", save_clip(tmp_path / "a.npz", 1), "--weights", STORED, "--out", tmp_path / "a.csv"
    )
    with (tmp_path / "a.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert float(row["Z_glabella"]) == pytest.approx(face["glabella"][2], abs=0.01), done.stderr

    for name in "ab":
        demo_mesh()[1].export(tmp_path / f"{name}.ply")
    scan = landmark_scan(tmp_path / "a.ply", weights=STORED)
    assert scan.points[0] == pytest.approx(face["glabella"], abs=3)
    scan_all(
        plan(sorted(tmp_path.glob("*.ply"))),
        tmp_path / "out",
        False,
        STORED,
        parallelism=Parallelism(1),
    )
    assert "\n'=ahead of the nose," in (tmp_path / "out" / "a.ply.csv").read_text()
    assert (tmp_path / "out" / "scans.tps").read_text().startswith("LM3=2\n")
    assert "x_glabella" in (tmp_path / "out" / "scans.csv").read_text()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "format 2"),
        ({"nearest": [0, 68]}, "not a scheme"),
        ({"blend": [1]}, "not a scheme"),
    ],
)
def test_a_damaged_scheme_is_named(tmp_path, change, words):
    values = json.loads((STORED / "scheme.json").read_bytes()) | change
    (tmp_path / "scheme.json").write_text(json.dumps(values))
    with pytest.raises(DepthmarkError, match=rf"scheme\.json.*{words}"):
        Tracker(weights=tmp_path)
