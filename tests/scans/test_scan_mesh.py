import numpy as np
import pytest
import trimesh
from helpers import demo_mesh

from depthmark import MESH_TRIANGLES
from depthmark.benchmarks.accuracy.rendered.head_fit import surface_gaps_mm
from depthmark.cli.main import main
from depthmark.geometry import rigid_transform, rotation_from_angles
from depthmark.scans.batch import scans_in


def test_every_scan_gets_the_same_vertices_in_its_own_units_and_axes(tmp_path):
    head, to_metres = demo_mesh()[1], rigid_transform(rotation_from_angles(70, 20, 160) / 1000, 3)
    meshes_mm = []
    for name, placement in (("mm.ply", np.eye(4)), ("metres.ply", to_metres)):
        head.copy().apply_transform(placement).export(tmp_path / name)
        with pytest.raises(SystemExit) as ended:
            main(["scan", str(tmp_path / name), "--out", str(tmp_path), "--workers", "1"])
        assert not ended.value.code
        mesh = trimesh.load(tmp_path / f"{name}.mesh.ply", process=False)
        assert (mesh.faces == MESH_TRIANGLES).all()
        meshes_mm.append(mesh.apply_transform(np.linalg.inv(placement)).vertices)
    assert np.median(surface_gaps_mm(meshes_mm[0], head.triangles)) < 1.2
    assert np.linalg.norm(meshes_mm[0] - meshes_mm[1], axis=1).mean() < 1
    assert [path.name for path in scans_in(tmp_path)] == ["metres.ply", "mm.ply"]
