import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import shared_data

from depthmark.geometry import square_pinhole
from depthmark.models.spec import MIRRORED_POINTS
from depthmark.synthetic.canvas import Canvas, Material
from depthmark.synthetic.head_model import load_head_model
from depthmark.synthetic.person import PersonRenderer
from depthmark.synthetic.sensor_noise import random_sensor, simulate_depth
from depthmark.training import loop
from depthmark.training.depth.detector_recipe import detector_recipe
from depthmark.training.depth.samples import render_tile


def test_the_authors_folder_and_the_npz_give_one_model(egg):
    from_npz, from_folder = load_head_model(egg), load_head_model(egg / "ICT-FaceKit")
    assert from_npz.neutral[:, 2].min() == pytest.approx(-110, abs=1)
    for name, values in vars(from_npz).items():
        assert np.allclose(getattr(from_folder, name), values, atol=1e-3), name


def test_the_canvas_draws_true_depth_and_hides_what_is_behind():
    canvas = Canvas(square_pinhole(200, 50, 50), 101, 101)
    canvas.plane(np.array([0, 0, 900.0]), np.array([0.5, 0, 1]))
    canvas.solid(np.eye(4), (0, 0, 500), (40, 40, 40), Material.OBJECT)
    assert canvas.depth_mm[50, 50] == pytest.approx(460, abs=0.5)
    assert canvas.depth_mm[50, 100] == pytest.approx(900 / 1.125)
    points_mm = np.array([[0, 0, 900], [120, 0, 840], [900, 0, 450.0]]) - (0, 0, 0.5)
    assert canvas.sees(points_mm).tolist() == [False, True, False]


def test_every_sensor_adds_noise_but_no_bias():
    canvas, kinds = Canvas(square_pinhole(250, 32, 32), 64, 64), set()
    canvas.plane(np.array([0, 0, 800.0]), np.array([0, 0, 1.0]))
    for seed in range(40):
        rng = np.random.default_rng(seed)
        depth_mm = simulate_depth(canvas, sensor := random_sensor(rng), rng)
        kinds.add(sensor.kind)
        assert depth_mm[depth_mm > 0].mean() == pytest.approx(800, abs=0.7)
        assert 0 < depth_mm[depth_mm > 0].std() < 5
    assert kinds == {"structured", "flight", "stereo", "scanner"}


def test_mirroring_swaps_each_landmark_with_its_twin():
    points_mm = load_head_model(shared_data("ict-facekit")).neutral[:68]
    assert np.allclose(points_mm[MIRRORED_POINTS] * (-1, 1, 1), points_mm, atol=0.1)


def test_a_resumed_run_equals_an_unbroken_one(egg, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_STEPS", 4)
    people, rng = PersonRenderer(load_head_model(egg)), np.random.default_rng(0)
    shards = [np.stack([render_tile(people, rng) for _ in range(20)])]
    torch.set_num_threads(1)

    def fit(name, interrupt_at=None):
        torch.manual_seed(0)
        recipe, calls = detector_recipe(), []

        def make_batch(*arguments):
            calls.append(1)
            if len(calls) == interrupt_at:
                raise KeyboardInterrupt
            return recipe.make_batch(*arguments)

        loop.fit(replace(recipe, make_batch=make_batch), shards, shards, tmp_path / name, 10, 0)
        return recipe.network.state_dict(), len(calls)

    with pytest.raises(KeyboardInterrupt):
        fit("broken", interrupt_at=7)
    (resumed, resumed_calls), (unbroken, unbroken_calls) = fit("broken"), fit("unbroken")
    assert resumed_calls == unbroken_calls - 4
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    curve = [
        json.loads(line)["training_loss"]
        for line in (tmp_path / "unbroken.jsonl").read_text().splitlines()
    ]
    assert curve[-1] < curve[0]
