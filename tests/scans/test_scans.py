import csv
import gzip
import json

import cv2
import numpy as np
import pytest
import trimesh
from helpers import DEMO, assert_one_line_error, bnt, damage, damaged, demo_mesh, run, vrml
from hypothesis import given, settings

from depthmark import DepthmarkError, landmark_scan
from depthmark.geometry import rotation_from_angles
from depthmark.models.spec import INNER
from depthmark.scans.landmarks import landmark_surface
from depthmark.scans.surface import Surface, read_surface

GRID_MM, MESH = demo_mesh()
TRUTH_MM = DEMO["true_points_mm"][0]


def gap_mm(a, b):
    return np.linalg.norm(a - b, axis=1)[INNER].mean()


def save(path):
    if path.name.startswith("cloud"):
        trimesh.PointCloud(MESH.vertices).export(path)
    elif path.suffix == ".bnt":
        path.write_bytes(bnt(GRID_MM))
    elif path.suffix == ".wrl":
        text = vrml(MESH.vertices.round(3), MESH.faces, "rotation 0 0 1 0 scale 1 1 1")
        path.write_bytes(gzip.compress(text) if "zipped" in path.name else text)
    elif path.suffix == ".glb":  # its nodes place their meshes
        scene, move = (
            trimesh.Scene(),
            trimesh.transformations.rotation_matrix(1, (1, 2, 3), (9, 0, 0)),
        )
        scene.add_geometry(MESH.copy().apply_transform(np.linalg.inv(move)), transform=move)
        scene.export(path)
    else:
        MESH.export(path, path.suffix[1:].lower())
    return path


@pytest.fixture(scope="module")
def plain():
    return landmark_surface(Surface(np.array(MESH.vertices), np.int32(MESH.faces)))


def test_the_points_are_right_and_on_the_surface(plain):
    assert gap_mm(plain.points, TRUTH_MM) < 2.2
    assert not plain.over_hole[INNER].any()
    for point in plain.points[~plain.over_hole]:
        closest = trimesh.triangles.closest_point(
            MESH.triangles, np.tile(point, (len(MESH.faces), 1))
        )
        assert np.linalg.norm(closest - point, axis=1).min() < 0.15


@pytest.mark.parametrize(
    "name",
    ["a.ply", "a.OBJ", "a.stl", "a.glb", "a.wrl", "zipped.wrl", "a.bnt", "cloud.ply", "cloud.xyz"],
)
def test_every_format_gives_the_same_points(tmp_path, plain, name):
    limit_mm = 1 if name.startswith("cloud") or name == "a.bnt" else 0.2
    assert gap_mm(landmark_scan(save(tmp_path / name)).points, plain.points) < limit_mm


@pytest.mark.parametrize("scale", [0.001, 0.1, 37])
def test_any_placement_and_unit_gives_the_same_points(plain, scale):
    rng = np.random.default_rng(int(scale * 1000))
    rotation, shift = (
        rotation_from_angles(*rng.uniform(-180, 180, 3)),
        rng.normal(0, 1e4, 3) * scale,
    )
    scan = landmark_surface(
        Surface(MESH.vertices @ rotation.T * scale + shift, np.int32(MESH.faces))
    )
    assert np.linalg.norm((scan.points - shift) @ rotation / scale - plain.points, axis=1).max() < 1
    assert scan.sigma / scale == pytest.approx(plain.sigma, rel=0.1)


def test_a_head_on_a_whole_body_is_found(plain):
    body = trimesh.creation.capsule(
        1150, 170, transform=trimesh.transformations.rotation_matrix(np.pi / 2, (1, 0, 0))
    )
    whole = MESH + body.apply_translation((0, 930, 660))
    scan = landmark_surface(Surface(np.array(whole.vertices), np.int32(whole.faces)))
    assert gap_mm(scan.points, plain.points) < 0.5


def test_a_point_over_a_hole_is_flagged_and_left_in_its_place(plain):
    kept = np.linalg.norm(MESH.triangles_center - plain.points[19], axis=1) > 7
    scan = landmark_surface(Surface(np.array(MESH.vertices), np.int32(MESH.faces[kept])))
    assert np.flatnonzero(scan.over_hole[INNER]).tolist() == [19 - 17]
    assert np.linalg.norm(scan.points[19] - plain.points[19]) < 2


def test_polygons_of_several_shapes_become_triangles(tmp_path):
    first, second = np.arange(600.0).reshape(-1, 3), np.ones((3, 3))
    (tmp_path / "a.wrl").write_bytes(
        vrml(first, [(0, 1, 2, 3, 4), (5, 6, 7)]) + vrml(second, [(0, 1, 2)])
    )
    expected = [[0, 1, 2], [0, 2, 3], [0, 3, 4], [5, 6, 7], [200, 201, 202]]
    assert read_surface(tmp_path / "a.wrl").triangles.tolist() == expected


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "a.ply",
            lambda: trimesh.creation.icosphere(4).export(file_type="ply"),
            "no face was found",
        ),
        ("a.xyz", lambda: b"1 1 1\n" * 300, "no face was found"),
        ("a.xyz", lambda: b"1 2 3\n4 5 6\n", "too few"),
        ("a.ply", lambda: b"", "bytes"),
        ("a.ply", lambda: MESH.export(file_type="ply")[:-999], "cut off"),
        ("a.bnt", lambda: bnt(GRID_MM)[:-8], "cut off"),
        ("a.wrl", lambda: vrml(MESH.vertices, MESH.faces)[:-99], "cut off"),
        ("a.wrl", lambda: vrml(MESH.vertices, [(0, 1, 10**6)]), "names a vertex"),
        ("a.wrl", lambda: vrml(MESH.vertices, MESH.faces, "translation 0 5 0"), "translation"),
        ("a.fbx", lambda: b"FBX", "expected one of"),
    ],
)
def test_a_bad_scan_is_named_with_its_fault(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content())
    with pytest.raises(DepthmarkError, match=f"{name}: .*{words}"):
        landmark_scan(tmp_path / name)


@pytest.mark.parametrize("name", ["a.ply", "a.glb", "a.stl", "a.wrl", "a.bnt"])
@given(damage)
@settings(max_examples=25)
def test_any_damage_gives_a_surface_or_a_clear_error(tmp_path_factory, name, harm):
    whole = tmp_path_factory.getbasetemp() / name
    path = whole.with_stem("damaged")
    path.write_bytes(damaged((whole if whole.exists() else save(whole)).read_bytes(), *harm))
    try:
        assert np.isfinite(read_surface(path).vertices).all()
    except DepthmarkError as error:
        assert path.name in str(error)


def test_a_batch_writes_every_format_and_goes_on_past_a_bad_file(tmp_path, plain):
    scans, out = tmp_path / "scans", tmp_path / "out"
    for folder in ("x", "=SUM(1)"):
        (scans / folder).mkdir(parents=True)
    save(scans / "x" / "a.ply")
    noisy = MESH.copy()
    noisy.vertices += np.random.default_rng(0).normal(0, 1, noisy.vertices.shape)
    noisy.export(scans / "=SUM(1)" / "a.ply")
    (scans / "bad.stl").write_bytes(b"junk")
    done = run("scan", scans, "--out", out)
    assert (done.returncode, done.stdout) == (2, "2 done, 0 done before, 1 failed\n")
    assert "bad.stl" in done.stderr

    points = json.loads((out / "x" / "a.ply.json").read_text())["points"]
    assert gap_mm(points, plain.points) < 0.2
    rows = list(csv.DictReader((out / "x" / "a.ply.csv").read_text().splitlines()))
    assert [[float(row[axis]) for axis in "xyz"] for row in rows] == points
    (markup,) = json.loads((out / "x" / "a.ply.mrk.json").read_text())["markups"]
    assert (markup["coordinateSystem"], [p["position"] for p in markup["controlPoints"]]) == (
        "LPS",
        points,
    )
    assert cv2.imread(str(out / "x" / "a.ply.png")).std() > 30
    table = list(csv.DictReader((out / "scans.csv").read_text().splitlines()))
    assert [row["file"] for row in table] == ["'=SUM(1)/a.ply", "x/a.ply"], "the noisy one first"
    assert float(table[1]["z_67"]) == points[67][2]
    tps = (out / "scans.tps").read_text().splitlines()
    assert (tps[70], tps[139], np.loadtxt(tps[71:139]).tolist()) == ("LM3=68", "ID=x/a.ply", points)

    save(scans / "bad.stl")
    assert (
        run("scan", scans, "--out", out, "--workers", 1).stdout
        == "1 done, 2 done before, 0 failed\n"
    )
    assert len((out / "scans.csv").read_text().splitlines()) == 4
    assert_one_line_error(run("scan", scans), "--out")
