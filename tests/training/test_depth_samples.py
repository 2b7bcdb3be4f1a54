from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import DEMO, shared_data

from depthmark.geometry import square_pinhole
from depthmark.synthetic import occluders
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.person import Placement, load_people
from depthmark.synthetic.sequences import expression
from depthmark.training.depth import detector_recipe, landmarker_recipe
from depthmark.training.depth.mining import RoomMiner
from depthmark.training.depth.samples import render_pair


@pytest.fixture(scope="module")
def people():
    return load_people(shared_data("ict-facekit"))


@pytest.fixture(scope="module")
def pairs(people):
    rng = np.random.default_rng(1)
    samples = [render_pair(people, rng)[()] for _ in range(36)]
    return [sample for sample in samples if sample["windows"]["present"].all()]


def test_rendered_labels_lie_on_the_rendered_skin_also_when_mirrored(pairs):
    rng = np.random.default_rng(1)
    batch = {name: v.numpy() for name, v in landmarker_recipe.make_batch(pairs, rng).items()}
    for half in (slice(None, len(pairs) - 1), slice(len(pairs), None)):
        points, crops = batch["points"][half], batch["crop"][half]
        columns, rows = (
            (points[..., :2] / 3 + 31.5).round().astype(int).clip(0, 63).transpose(2, 0, 1)
        )
        under = crops[np.arange(len(crops))[:, None], 0, rows, columns]
        # A blurred surface lies off the skin by design, so the limit is for the sharper sensors.
        is_seen = (
            batch["visible"][half] * batch["blur_group"][half][:, :2].sum(1, keepdims=True) > 0
        )
        gap_mm = np.median(np.abs(under - points[..., 2])[is_seen])
        assert gap_mm < 2.5
        for shift, axis in product((-1, 1), (1, 2)):
            beside = np.roll(crops[:, 0], shift, axis)[
                np.arange(len(crops))[:, None], rows, columns
            ]
            assert gap_mm < np.median(np.abs(beside - points[..., 2])[is_seen])
        for right, left in ((0, 16), (17, 26), (31, 35), (36, 45), (41, 46), (48, 54), (60, 64)):
            assert (
                ((points[:, left] - points[:, right]) * batch["axes"][half][:, 0]).sum(1) > 0
            ).all()


def test_a_pair_shows_one_person_twice(pairs):
    windows = np.array([pair["windows"] for pair in pairs])
    in_head_mm = (windows["points_mm"] - windows["origin_mm"][:, :, None]) @ windows["rotation"]
    is_same_expression = (windows["expression"][:, 0] == windows["expression"][:, 1]).all(axis=1)
    gaps_mm = np.abs(in_head_mm[:, 0] - in_head_mm[:, 1]).max(axis=(1, 2))
    assert 8 < is_same_expression.sum() < len(pairs) - 8
    assert np.median(gaps_mm[is_same_expression]) < 0.01
    assert np.median(gaps_mm[~is_same_expression]) > 2
    assert np.allclose(windows["size"][:, 0], windows["size"][:, 1])


def test_an_error_that_both_views_share_costs_a_pair_nothing(pairs):
    batch = landmarker_recipe.make_batch(pairs, np.random.default_rng(0))
    downwards = batch["axes"][:, 1:] * batch["log_size"].exp()[:, None, None]

    def cost(slides_mm):
        points = batch["points"] + downwards * slides_mm.repeat(len(pairs))[:, None, None]
        estimate = SimpleNamespace(points=points, origin=batch["origin"], axes=batch["axes"])
        return landmarker_recipe.pair_losses(estimate, batch, torch.ones(len(points)))["points"]

    assert cost(torch.tensor([2.0, 2.0])) == pytest.approx(0, abs=1e-3)
    assert cost(torch.tensor([2.0, -1.0])) == pytest.approx(3, abs=1e-3)


def test_shrinkage_counts_only_spans_in_sight():
    sizes = torch.linspace(0.7, 1.2, 40)[:, None, None]
    truth = torch.from_numpy(DEMO["true_points_mm"][9]).float() * sizes
    visible, measured = torch.ones(40, 68), 0.8 * truth + 0.2 * truth.mean(dim=0)
    visible[0, 54], measured[0, 54] = 0, 999
    batch = {"points": truth, "visible": visible, "size": torch.ones(40), "present": torch.ones(40)}
    assert landmarker_recipe.shrinkage(measured, batch)[:3].tolist() == pytest.approx(
        [0.2, 0.2, 0.2], abs=0.005
    )


def test_masks_hide_the_mouth_and_leave_the_eyes(people):
    placement = Placement(np.array([0, 0, 500.0]), np.eye(3), 1.0, expression())
    pose, hidden, shown = people.head_pose(placement), [], []
    for seed in range(20):
        canvas, rng = Canvas(square_pinhole(250, 64, 64), 128, 128), np.random.default_rng(seed)
        points_mm = people.draw(canvas, rng, placement, bare=True).points_mm
        occluders.face_mask(canvas, rng, pose, points_mm - pose[:3, 3])
        hidden.append(~canvas.sees(points_mm)[48:])
        shown.append(canvas.sees(points_mm)[36:48])
    assert np.mean(hidden) > 0.95 and np.mean(shown) > 0.95


def test_a_mined_room_gives_both_networks_decoys_on_its_clutter():
    rng, miner = np.random.default_rng(0), RoomMiner()
    rooms = [miner.mine(rng)[()] for _ in range(4)]
    crops, levels = (r.make_batch(rooms, rng) for r in (landmarker_recipe, detector_recipe))
    assert not crops["present"].any() and not levels["faces"][..., 2:].any()
    assert crops["crop"][:, 1, 24:40, 24:40].mean() > 0.5
    assert levels["level"][:, 0].mean() > 0.2
