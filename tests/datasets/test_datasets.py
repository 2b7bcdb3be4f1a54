"""Each reader, on the demo's face written in its set's layout, and on the real samples."""

import gzip
import json
import shutil
import struct
import subprocess

import cv2
import numpy as np
import pytest
from helpers import DEMO, assert_one_line_error, bnt, demo_mesh, pts_text, run, shared_data, vrml

from depthmark import DepthmarkError
from depthmark.datasets.base import IBUG, Point, Sample
from depthmark.datasets.biwi import angles_deg
from depthmark.datasets.photos import photo_set
from depthmark.datasets.registry import DATASETS, read_dataset
from depthmark.evaluation import metrics
from depthmark.evaluation.run import evaluate_dataset
from depthmark.geometry import project, rotation_from_angles
from depthmark.jobs import Parallelism

UPRIGHT = np.array([1, -1, -1])  # the sets have y up and z towards the scanner
GRID_MM, MESH = demo_mesh()
GRID_MM, TRUTH_MM = GRID_MM * UPRIGHT, DEMO["true_points_mm"][0] * UPRIGHT
TRUTH_PX = project(DEMO["true_points_mm"][0], DEMO["K"])


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        content if isinstance(content, bytes) else content.replace("\n", "\r\n").encode()
    )


def photo(suffix=".png"):
    return cv2.imencode(suffix, DEMO["color"][0][..., ::-1])[1].tobytes()


def rows(values, between=" "):
    return "".join(between.join(map(str, row)) + "\n" for row in values)


def in_order(count, truth, places):
    """A set's points: `places` has the iBUG number of some, and the rest are nonsense."""
    points = np.ones((count, truth.shape[1]))
    points[list(places)] = truth[list(places.values())]
    return points


def bosphorus(folder):
    named = {
        "Outer left eye corner": 36,
        "Nose saddle left": 28,
        "Nose tip": 30,
        "Right mouth corner": 54,
    }
    labels = "".join(f"{name}\n{rows([TRUTH_MM[n]])}" for name, n in named.items())
    for name in ("bs000_YR_R10_0", "bs000_IGN_INV_0"):
        write(folder / "bs000" / f"{name}.bnt", bnt(GRID_MM))
        write(folder / "bs000" / f"{name}.lm3", f"# Bosphorus\n\n4 landmarks:\n{labels}")
    return {"36", "30", "54"}, {"pose": ["YR_R10"], "occlusion": ["none"]}


def bu3dfe(folder):
    places = {0: 39, 4: 36, 8: 42, 12: 45, 48: 48, 51: 51, 54: 54, 57: 57, 39: 31, 44: 35, 75: 8}
    write(folder / "F0001/F0001_HA03WH_F3D.wrl", vrml(MESH.vertices * UPRIGHT, MESH.faces))
    labels = np.c_[np.arange(83), in_order(83, TRUTH_MM, places)]
    write(folder / "F0001/F0001_HA03WH_F3D.bnd", rows(labels, "\t\t"))
    return {"36", "57", "≈8"}, {"expression": ["HA"], "intensity": ["03"]}


def frgc(folder):
    planes = [
        np.isfinite(GRID_MM[..., 2]) * 1,
        *np.nan_to_num(GRID_MM, nan=-999999).transpose(2, 0, 1),
    ]
    text = f"{len(GRID_MM)} rows\n{GRID_MM.shape[1]} columns\npixels (flag X Y Z):\n"
    write(
        folder / "02463d562.abs.gz",
        gzip.compress((text + rows(p.ravel() for p in planes)).encode()),
    )
    labels = (["02463d562.abs.gz", n, *TRUTH_MM[n], "neutral"] for n in (30, 39))
    write(folder / "labels.csv", "file,point,x,y,z,expression\n" + rows(labels, ","))
    return {"30", "39"}, {"expression": ["neutral"]}


def texas(folder):
    to_pixels = np.array([[1 / 0.32, 0], [0, -1 / 0.32], [0, 0]])
    centre = np.array([250, 375]) - TRUTH_MM[30] @ to_pixels
    grey = np.zeros((751, 501), np.uint8)
    for corners in MESH.triangles * UPRIGHT:
        level = 250 - (TRUTH_MM[30, 2] - corners[:, 2].mean()) / 0.32
        cv2.fillConvexPoly(grey, np.int32((corners @ to_pixels + centre).round()), max(level, 0))
    name = "0996_115_20050912193203"
    write(
        folder / f"PreprocessedImages/Clean_{name}_Range.png",
        cv2.imencode(".png", grey)[1].tobytes(),
    )
    places = {3: 36, 4: 39, 7: 42, 8: 45, 14: 48, 15: 54, 18: 30, 10: 31, 11: 35, 17: 27}
    labels = in_order(25, TRUTH_MM @ to_pixels + centre + 1, places)
    write(folder / f"ManualFiducialPoints/Fiducial_{name}.txt", rows(labels, "\t"))
    return {"36", "30", "≈27"}, {}


def biwi(folder):
    depth, runs = DEMO["depth"][18].ravel(), b""
    edges = [0, *(np.flatnonzero(np.diff(np.r_[False, depth > 0, False]))), len(depth), len(depth)]
    for empty, start, stop in zip(edges[::2], edges[1::2], edges[2::2], strict=False):
        runs += struct.pack("<ii", start - empty, stop - start) + depth[start:stop].tobytes()
    write(folder / "01/frame_00003_depth.bin", struct.pack("<ii", 424, 240) + runs)
    write(
        folder / "01/depth.cal",
        rows(DEMO["K"]) + "\n0 0 0 0\n\n" + rows(np.eye(3)) + "\n0 0 0\n\n424 240\n",
    )
    write(
        folder / "01/frame_00003_pose.txt", rows(rotation_from_angles(-30, 0, 0)) + "\n30 15 560\n"
    )
    return {"yaw", "pitch", "roll"}, {"sequence": ["01"]}


def w300(folder):
    for place in ("ibug", "lfpw/testset", "lfpw/trainset", "afw"):
        write(folder / place / "a.png", photo())
        write(folder / place / "a.pts", pts_text(TRUTH_PX))
    return {"0", "67"}, {"subset": ["challenging", "common"], "pose": ["frontal"]}


def helen(folder):
    places = {144: 36, 134: 39, 114: 42, 124: 45, 58: 48, 64: 51, 71: 54, 79: 57, 86: 60, 93: 62}
    points = in_order(194, TRUTH_PX, places | {99: 64, 107: 66, 46: 31, 49: 33, 52: 35})
    for number, place in enumerate(("test", "train_1")):
        write(folder / place / f"10{number}_1.jpg", photo(".jpg"))
        write(folder / f"annotation/{number}.txt", f"10{number}_1\n" + rows(points, " , "))
    return {"36", "66", "≈8"}, {"expression": ["mouth closed"]}


def own(folder):
    write(folder / "Zoë" / "a.png", photo())
    labels = (
        ["Zoë\\a.png", n, *(f"{v:.2f}".replace(".", ",") for v in TRUTH_PX[n])] for n in (36, 45)
    )
    write(
        folder / "labels.csv", "\ufeffFile;Point;X;Y\n" + rows(labels, ";") + "Zoë/a.png;8;;\n;;;\n"
    )
    return {"36", "45"}, {}


def results_of(name, folder, out, with_images=False):
    assert evaluate_dataset(name, folder, out, False, with_images, None, Parallelism(1)) == 0
    return json.loads((out / "results.json").read_text())


@pytest.mark.parametrize(
    ("name", "make"),
    [("bosphorus", bosphorus), ("bu-3dfe", bu3dfe), ("frgc", frgc), ("texas", texas),
     ("biwi", biwi), ("300-w", w300), ("helen", helen), ("own", own)],
)  # fmt: skip
def test_a_set_in_its_documented_layout(tmp_path, name, make):
    points, groups = make(tmp_path / "set")
    results = results_of(name, tmp_path / "set", tmp_path / "out", with_images=True)
    files = results["overall"]["files"]
    assert (files["count"], files["missed"]) == (2 if name == "300-w" else 1, 0)
    assert files["mean"] < 4.5
    assert points <= results["by_point"].keys()
    assert {group: list(results["by_group"][group]) for group in groups} == groups
    assert (tmp_path / "out" / "report.html").read_text("utf-8").count("<img") == files["count"]


@pytest.mark.parametrize(
    ("name", "folder", "count"),
    [("imm", "imm", 240), ("bioid", "bioid-sample", 8), ("lfpw", "300w/lfpw", 224)],
)
def test_the_real_samples(tmp_path, name, folder, count):
    results = results_of(name, shared_data(folder), tmp_path)
    files = results["overall"]["files"]
    assert results["by_point"]["36"]["deviation"] < 4, "no file has its eye corners swapped"
    assert files["count"] == count
    assert files["missed"] <= count / 50
    assert files["mean"] < 6


def imm(folder):
    points = in_order(58, TRUTH_PX, {21: 36, 25: 39, 17: 42, 13: 45}) / (424, 240)
    write(folder / "01-1m.jpg", photo(".jpg"))
    write(folder / "01-1m.asf", "58\n" + rows(np.c_[np.zeros((58, 2)), points]))


def bioid(folder):
    write(folder / "BioID_0000.pgm", b"")
    write(folder / "points_20/bioid_0000.pts", pts_text(TRUTH_PX[:20]))


@pytest.mark.parametrize(
    ("name", "make", "lone_file"),
    [("bosphorus", bosphorus, "bs001_N_N_0.bnt"), ("bu-3dfe", bu3dfe, "F0002_NE00WH_F3D.wrl"),
     ("texas", texas, "Clean_0001_001_2005_Range.png"), ("biwi", biwi, "frame_00004_depth.bin"),
     ("300-w", w300, "ibug/b.png"), ("300-w", w300, "ibug/b.pts"), ("helen", helen, "test/9.jpg"),
     ("imm", imm, "01-2m.jpg"), ("imm", imm, "01-2m.asf"), ("bioid", bioid, "BioID_0001.pgm")],
)  # fmt: skip
def test_a_file_without_its_labels_or_photo_is_counted(tmp_path, name, make, lone_file):
    make(tmp_path)
    count = len(read_dataset(name, tmp_path, False).samples)
    write(tmp_path / lone_file, b"")
    with pytest.raises(DepthmarkError, match=f"1 of {count + 1} files.*{lone_file}"):
        read_dataset(name, tmp_path, False)


def test_a_missing_label_file_is_in_the_report_and_the_exit_code(tmp_path):
    imm(tmp_path / "set")
    write(tmp_path / "set/01-2m.jpg", photo(".jpg"))
    done = run("evaluate", "imm", tmp_path / "set", "--out", tmp_path)
    assert_one_line_error(done, "1 of 2 files", "01-2m.jpg")
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["unpaired"], list(results["files"])) == (["01-2m.jpg"], ["01-1m.jpg"])
    assert "1, which are left out" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", DATASETS)
def test_a_folder_without_the_set_is_named(tmp_path, name):
    with pytest.raises(DepthmarkError, match=tmp_path.name):
        DATASETS[name](tmp_path)


def test_metrics_of_known_errors_count_a_miss_as_a_failure():
    labels = {IBUG[0]: np.zeros(2), IBUG[1]: np.zeros(2), Point((2,), True): np.zeros(2)}
    sample, points = Sample("a", labels, {"pose": "frontal"}, unit=0.5), np.zeros((68, 2))
    points[:3, 0] = 1, 3, 500
    found = [
        [{"points": points + 99}, {"points": points}],
        [{"points": 0 * points}],
        [{"points": points + 99}],
        [],
    ]
    scored = [metrics.score_sample(str(n), sample, faces, True) for n, faces in enumerate(found)]
    results = metrics.results(photo_set([], ""), scored)
    within = dict.fromkeys(("4", "5", "8", "10"), 0.5)
    expected = {"count": 4, "missed": 2, "mean": 2, "deviation": 2, "within": within, "auc": 0.375}
    assert results["overall"]["files"] == results["by_group"]["pose"]["frontal"] == expected
    assert results["overall"]["points"]["within"]["5"] == 3 / 8
    assert results["by_point"]["≈2"]["mean"] == 500
    assert results["files"] == {"0": 4, "1": 0, "2": None, "3": None}


def test_biwi_s_angles_split_the_transpose_as_z_y_x():
    a, b, c = (rotation_from_angles(*turn) for turn in ((0, 10, 0), (20, 0, 0), (0, 0, 30)))
    assert angles_deg((c @ b @ a).T) == pytest.approx([10, -20, -30])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("file,x,y\n", "columns"),
        ("file,point,x,y\na.png,68,1,2\n", "line 2: point must be"),
        ("file,point,x,y\na.png,3,1,2\na.png,3,1,2\n", "twice"),
        ("file,point,x,y\na.png,3,1,5,2,5\n", "6 cells"),
        ("file,point,x,y\na.png,3,1,\n", "not a number"),
        ("file,point,x,y\na.png,3,1,2\n", "36 and 45"),
        ("file,point,x,y\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_labels_are_named_with_their_fault(tmp_path, text, words):
    write(tmp_path / "labels.csv", text)
    with pytest.raises(DepthmarkError, match=words):
        DATASETS["own"](tmp_path)


def test_the_report_shows_no_face_unasked_and_keeps_names_as_text(tmp_path):
    name, out = "<img src=x onerror=document.title=1>&amp;", tmp_path / "out"
    for stem, content in ((name, photo()), ("cut", photo()[:999])):
        write(tmp_path / "set/ibug" / f"{stem}.png", content)
        write(tmp_path / "set/ibug" / f"{stem}.pts", pts_text(TRUTH_PX))
    command = ["evaluate", "300-W", tmp_path / "set", "--out", out]
    assert_one_line_error(run(*command), "cut.png")
    assert json.loads((out / "results.json").read_text())["overall"]["files"]["missed"] == 1
    assert "<img" not in (out / "report.html").read_text("utf-8")
    write(tmp_path / "set/ibug/cut.png", photo())
    assert_one_line_error(run(*command, "--workers", 1), "results.json", "--overwrite")

    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    options += [f"--user-data-dir={tmp_path / 'browser'}", (out / "report.html").as_uri()]
    page = subprocess.run([browser, *options], capture_output=True, text=True, timeout=60).stdout
    assert "<td>&lt;img src=x onerror=document.title=1&gt;&amp;amp;.png</td>" in page
    assert page.count("<polyline") == 2
