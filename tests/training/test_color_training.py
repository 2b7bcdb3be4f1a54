import cv2
import numpy as np
import pytest
from helpers import DEMO, pts_text, shared_data

from depthmark import DepthmarkError
from depthmark.datasets import w300
from depthmark.geometry import angles_from_rotation, rotation_from_angles
from depthmark.models.spec import COMPONENTS
from depthmark.synthetic.person import load_people
from depthmark.training.color import recipes
from depthmark.training.color.eye_recipe import eye_recipe
from depthmark.training.color.labels.shape_fit import fit_heads
from depthmark.training.color.mouth_augment import drop_jaw
from depthmark.training.color.samples import PHOTO_PX, blank_sample, to_crop_px, to_sample_px
from depthmark.training.color.scenes import SCENE
from depthmark.training.depth import landmarker_recipe
from depthmark.training.depth.detector_recipe import detector_recipe
from depthmark.training.depth.samples import render_pair, render_tile
from depthmark.training.loop import to_device


def test_pts_files_count_from_one_however_they_are_saved(tmp_path):
    points_px, path = np.arange(136.0).reshape(68, 2), tmp_path / "a.pts"
    path.write_text(pts_text(points_px), encoding="utf-8-sig", newline="\r\n")
    assert np.array_equal(w300.read_pts(path), points_px)
    for text in (pts_text(points_px[:20]), pts_text(points_px * np.nan), ""):
        path.write_text(text)
        with pytest.raises(DepthmarkError, match="68 points"):
            w300.read_pts(path)


def test_the_fit_recovers_poses_and_a_constant_offset():
    people, rng = load_people(shared_data("ict-facekit")), np.random.default_rng(0)
    model, angles_deg = people.model, rng.normal(0, (15, 8, 10), (40, 3))
    shapes = (rng.normal(size=(40, 100)) @ model.identity).reshape(40, -1, 3)[
        :, :68
    ] + model.neutral[:68]
    shapes[:, COMPONENTS["eyebrows"], 1] += 4
    labels_px = [
        s @ rotation_from_angles(*a)[:2].T * 2 + 99 for s, a in zip(shapes, angles_deg, strict=True)
    ]
    fits, offsets_mm = fit_heads(people, np.array(labels_px))
    assert np.abs([angles_from_rotation(r) for r in fits["rotation"]] - angles_deg).mean() < 3
    brows_mm, eyes_mm = (offsets_mm[COMPONENTS[part], 1].mean() for part in ("eyebrows", "eyes"))
    assert brows_mm - eyes_mm == pytest.approx(4, abs=1)


def test_a_dropped_jaw_takes_its_labels_along():
    points = DEMO["true_points_mm"][9] - DEMO["true_points_mm"][9].mean(axis=0)
    for point, moves in ((30, False), (54, True), (57, True)):
        crop, moved = np.zeros((128, 128), np.uint8), points.copy()
        centre = np.round(to_crop_px(points[point]) * 16).astype(int).tolist()
        cv2.circle(crop, centre, 20, 255, -1, cv2.LINE_AA, 4)
        spot = cv2.moments(drop_jaw(crop, moved, 12.0))
        spot_px = spot["m10"] / spot["m00"], spot["m01"] / spot["m00"]
        assert spot_px == pytest.approx(to_crop_px(moved[point]), abs=0.5)
        assert (moved[point, 1] > points[point, 1] + 0.5) == moves


def marked_sample():
    """A face that is nothing but a bright spot on its right outer eye corner."""
    sample, points_mm = blank_sample(PHOTO_PX), DEMO["true_points_mm"][0]
    sample["points"], sample["present"] = points_mm - points_mm.mean(axis=0), True
    centre = np.round(to_sample_px(sample["points"][36], PHOTO_PX) * 16).astype(int).tolist()
    cv2.circle(sample["pixels"], centre, 80, 255, -1, cv2.LINE_AA, 4)
    return sample[()]


def test_labels_follow_the_pixels_through_cropping_and_mirroring(monkeypatch):
    monkeypatch.setattr(recipes, "_OCCLUDED_FRACTION", 0)
    monkeypatch.setattr(recipes, "_CUT_FRACTION", 0)
    rng = np.random.default_rng(0)
    errors = rng.normal(0, recipes.TRACKED_ERROR * 2, (20, 4))
    pyramids, labels = recipes.examples([marked_sample()] * 20, errors, [], rng)
    misses_px = [
        np.argwhere(fine > 0.6 * fine.max()).mean(axis=0)[::-1]
        - to_crop_px(points[36 if number % 2 else 45])
        for number, ((fine, *_), points) in enumerate(zip(pyramids, labels["points"], strict=True))
    ]
    assert np.median(np.abs(misses_px)) < 0.25


def test_every_loss_stays_on_its_batch_s_device(egg):
    """PyTorch's meta device stands in for a GPU: it too refuses to mix with the CPU."""
    rng, people = np.random.default_rng(0), load_people(egg)
    faces, greys = [marked_sample()] * 4, [np.zeros((9, 9), np.uint8)]
    for recipe, samples in [
        (landmarker_recipe.landmarker_recipe("stacked"), [render_pair(people, rng)[()]] * 2),
        (detector_recipe(), [render_tile(people, rng)[()]] * 2),
        (recipes.landmarker_recipe(faces, greys), faces),
        (recipes.start_recipe(faces, greys), faces),
        (eye_recipe(), faces),
        (recipes.scene_recipe(), list(np.zeros(2, SCENE))),
    ]:
        batch = to_device(recipe.make_batch(samples, rng), "meta")
        assert recipe.losses(recipe.network.to("meta"), batch)["loss"].is_meta
