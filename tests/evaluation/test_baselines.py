"""The papers' own recipes, on the demo's face, at a size that takes seconds."""

import json

import cv2
import numpy as np
import pytest
import torch
from helpers import DEMO, assert_one_line_error, bnt, demo_mesh, pts_text, run

from depthmark import DepthmarkError
from depthmark.evaluation.baselines.gao import forests
from depthmark.evaluation.baselines.gao.crops import FaceCrop
from depthmark.evaluation.baselines.mirror_pairs import mirror_twins
from depthmark.evaluation.baselines.run import run_baseline
from depthmark.evaluation.baselines.wang import features as wang_features
from depthmark.evaluation.baselines.wang.regression import inner_products, regress
from depthmark.geometry import project, rotation_from_angles
from depthmark.jobs import Parallelism
from depthmark.models.spec import MIRRORED_POINTS

HERE = Parallelism(1)
NAMED = {
    "Outer left eye corner": 36,
    "Outer right eye corner": 45,
    "Nose tip": 30,
    "Chin middle": 8,
}


def test_twins_are_found_in_a_symmetric_scheme_only():
    assert (
        mirror_twins(DEMO["true_points_mm"][0] @ rotation_from_angles(0, 0, 4)) == MIRRORED_POINTS
    ).all()
    assert len(mirror_twins(DEMO["true_points_mm"][0, [36, 39, 48, 8]])) == 0


@pytest.mark.parametrize(
    ("activation", "squash"), [("tanh", np.tanh), ("sigmoid", lambda x: 1 / (1 + np.exp(-x)))]
)
def test_a_regressor_learns_a_layer_of_its_kind(activation, squash):
    rng, part = np.random.default_rng(0), np.repeat(range(3), [200, 40, 40])
    features = rng.normal(5, 1, (280, 12))
    truth = squash((features - 5) @ rng.normal(0, 0.3, (12, 2)) + 0.4)
    wanted = np.where(rng.random((280, 1)) < 0.2, np.nan, truth)
    wanted[part == 2] = 9  # which must not matter
    products = inner_products(features, part == 0)
    predicted = regress(products, wanted, np.flatnonzero(part == 0), part == 1, activation)
    assert np.abs(predicted - truth)[part == 2].mean() < 0.05 * truth.std()


def test_wang_on_bosphorus_s_layout_refines_caches_and_leaves_out_profiles(tmp_path, capsys):
    rng, grid_mm = np.random.default_rng(0), demo_mesh()[0][:150] - (0, 0, 560)
    grid_mm[np.nan_to_num(grid_mm[..., 2]) > 60] = np.nan
    for number in range(15):
        linear = rotation_from_angles(*rng.normal(0, 7, 3)) * (1, -1, -1)
        cut = grid_mm[rng.integers(35) :]
        points = (DEMO["true_points_mm"][0] - (0, 0, 560)) @ linear
        stem = tmp_path / f"bs{number:03}_{'N_N' if number else 'YR_R90'}_0"
        stem.with_suffix(".bnt").write_bytes(bnt(cut @ linear))
        lines = [f"{name}\n{' '.join(map(str, points[n]))}" for name, n in NAMED.items()]
        stem.with_suffix(".lm3").write_text("\n".join(["4 landmarks:", *lines]))

    def wang(**options):
        options = {"backbone": "hog", "input_px": 32, "augment": 2} | options
        run_baseline("wang", "bosphorus", tmp_path, tmp_path / "out", False, options, HERE)
        return capsys.readouterr().out.splitlines()

    assert "passes of hog take about" in wang()[0], "the estimate comes first"
    figures = json.loads((tmp_path / "out" / "wang-hog-32-all-global.json").read_bytes())
    assert figures["files"] == {"training": 10, "validation": 2, "test": 2}
    assert len(figures["global_stage_by_maps"]) == 31
    assert figures["by_stage"]["refined"] < 0.7 * figures["by_stage"]["mean_shape"]
    shared = figures["on_shared_points"]
    assert shared["baseline"]["count"] == shared["shipped"]["count"] == 6, "the chin is not ours"
    lines = wang(maps="normal_z, range", start="mean")
    assert lines[1:3] == ["0 done, 14 done before, 0 failed", "14 done, 0 done before, 0 failed"]
    assert (tmp_path / "out" / "wang-hog-32-normal_z+range-mean.json").exists()
    with pytest.raises(DepthmarkError, match="shape_index"):
        wang(maps="curvature")


def test_a_backbone_from_the_hub_is_frozen_and_sees_its_own_normalisation(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(DepthmarkError, match="not hog, lbp, sift or a timm model"):
        wang_features.extractor("no-such-network")
    import timm

    network = timm.create_model("resnet10t", num_classes=0)
    monkeypatch.setattr(timm, "create_model", lambda name, **options: {"a.b": network}[name])
    images = np.random.default_rng(0).random((3, 32, 32), np.float32)
    features = wang_features.extractor("timm/a.b")(images)
    rgb = (images[:1, None] - np.c_[[0.485, 0.456, 0.406]][..., None]) / np.c_[
        [0.229, 0.224, 0.225]
    ][..., None]
    assert features[:1] == pytest.approx(
        network(torch.tensor(rgb).float()).detach().numpy(), abs=1e-4
    )
    for name in ("hog", "lbp", "sift"):
        first, second, _ = wang_features.extractor(name)(images)
        assert (first != second).any()


def test_a_gao_crop_keeps_its_labels_on_its_pixels():
    pixels = cv2.circle(np.zeros((256, 256), np.uint8), (150, 110), 3, 255, -1)
    face = FaceCrop(pixels, np.array([[22.5, -17.5]]) * 1.5, 1.0, np.eye(3))
    for each in (face, face.mirrored([0])):
        each = each.moved(5, -3, 0.3, 0.1).aligned(np.array([[1.1, 0.1, 4], [0, 0.9, 2]]))
        moments = cv2.moments(each.crop())
        centre_px = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        assert each.errors((centre_px[None] - 63.5) * 1.5) < 0.2


def test_gao_on_lfpw_s_layout_makes_all_four_comparisons(tmp_path, monkeypatch):
    monkeypatch.setattr(forests, "TREES", 5)
    for number in range(0, 72, 2):
        stem = tmp_path / ("testset" if number % 12 == 4 else "trainset") / f"image_{number}"
        stem.parent.mkdir(exist_ok=True)
        cv2.imwrite(f"{stem}.png", DEMO["color"][number, ..., ::-1])
        stem.with_suffix(".pts").write_text(
            pts_text(project(DEMO["true_points_mm"][number], DEMO["K"]))
        )
    run_baseline(
        "gao", "lfpw", tmp_path, tmp_path / "out", False, {"steps": 60, "layers": "3"}, HERE
    )
    figures = json.loads((tmp_path / "out" / "gao-lfpw.json").read_bytes())
    assert figures["files"] == {"training": 27, "validation": 3, "test": 6}
    assert figures["start"]["affine"] < figures["start"]["mean_shape"]
    assert all(errors["3"] < figures["start"]["affine"] for errors in figures["by_layers"].values())
    assert all(errors["5"] < errors["1"] for errors in figures["by_trees"].values())
    stages = figures["by_component"]["all"]
    assert stages["integrated"]["mean"] < min(stages["global"]["mean"], stages["local"]["mean"])
    assert len(figures["by_component"]) == 8


def test_options_of_another_recipe_are_refused(tmp_path):
    assert_one_line_error(
        run("evaluate", "lfpw", tmp_path, "--out", tmp_path, "--maps", "range"), "--baseline"
    )
    with pytest.raises(DepthmarkError, match="--maps is not for --baseline gao"):
        run_baseline("gao", "lfpw", tmp_path, tmp_path, False, {"maps": "range"}, HERE)
    with pytest.raises(DepthmarkError, match="runs on bosphorus"):
        run_baseline("wang", "lfpw", tmp_path, tmp_path, False, {}, HERE)
