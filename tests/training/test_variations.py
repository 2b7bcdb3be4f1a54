import cv2
import numpy as np
import pytest
from helpers import DEMO

from depthmark.datasets import free_faces
from depthmark.models.spec import BROW_POINTS, EYE_POINTS, EYE_WINDOW_PITCH_MM, EYE_WINDOW_PX
from depthmark.training.color import eye_recipe
from depthmark.training.color.labels.teacher import fit_blends
from depthmark.training.color.samples import PHOTO_PX, blank_sample, to_sample_px
from depthmark.training.color.twins import slide
from depthmark.training.color.variation.drawing import filled
from depthmark.training.color.variation.reshaping import move_sides
from depthmark.training.color.variation.warp import warp_to


def frontal_sample():
    sample, points_mm = blank_sample(PHOTO_PX), DEMO["true_points_mm"][0]
    sample["points"], sample["visible"] = points_mm - points_mm.mean(axis=0), True
    sample["origin"] = sample["points"][[36, 45]].mean(axis=0)
    sample["irises"] = sample["points"][EYE_POINTS, :2].mean(axis=1)
    return sample


def mark(sample, point_mm):
    centre = np.round(to_sample_px(point_mm, PHOTO_PX) * 16).astype(int).tolist()
    cv2.circle(sample["pixels"], centre, 16, 255, -1, cv2.LINE_AA, 4)


def centroid_px(image):
    moments = cv2.moments(np.asarray(image, np.float32).clip(0))
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


@pytest.mark.parametrize("point", [19, 24, 48, 54])
def test_the_pixels_follow_a_point_that_moves_by_itself(point):
    source, rng, misses_px, moves_mm = frontal_sample(), np.random.default_rng(point), [], []
    mark(source, source["points"][point])
    for _ in range(12):
        move_sides(target := source.copy(), rng, can_widen_eyes=True)
        wanted_px = to_sample_px(target["points"][point], PHOTO_PX)
        misses_px.append(np.linalg.norm(centroid_px(warp_to(source, target)) - wanted_px))
        moves_mm.append(np.linalg.norm(target["points"][point] - source["points"][point]))
    assert max(moves_mm) > 4
    assert np.mean(misses_px) < 0.6


def test_the_sides_move_apart_and_lids_shut_but_never_cross():
    rng, openings_mm, brows_mm = np.random.default_rng(0), [], []
    for _ in range(200):
        move_sides(sample := frontal_sample(), rng, can_widen_eyes=True)
        heights_mm = sample["points"][:, 1]
        openings_mm.append(heights_mm[EYE_POINTS[:, 5]] - heights_mm[EYE_POINTS[:, 1]])
        brows_mm.append(heights_mm[BROW_POINTS].mean(axis=1))
    openings_mm = np.array(openings_mm)
    assert openings_mm.min() > 0
    assert ((openings_mm[:, 0] < 0.5) & (openings_mm[:, 1] > 5)).sum() > 5, "winks"
    assert np.corrcoef(np.transpose(brows_mm))[0, 1] < 0.6


def test_a_filled_outline_has_about_its_true_area():
    square_mm = np.array([(0, 0), (20, 0), (20, 10), (0, 10)]) + 0.3
    assert filled(square_mm).sum() == pytest.approx(200 * (PHOTO_PX / 280) ** 2, rel=0.08)


def test_an_eye_s_labels_follow_its_window_on_either_side(monkeypatch):
    monkeypatch.setattr(eye_recipe, "degrade", lambda image, *_, **__: image)
    sample = frontal_sample()
    for iris_mm in sample["irises"]:
        mark(sample, iris_mm)
    batch = eye_recipe.eye_recipe().make_batch([sample[()]] * 20, np.random.default_rng(0))
    wanted_px = batch["points"][:, -1].numpy() / EYE_WINDOW_PITCH_MM + (EYE_WINDOW_PX - 1) / 2
    found_px = [centroid_px(window[0]) for window in batch["windows"]]
    assert np.abs(found_px - wanted_px).mean() < 0.25
    assert (batch["points"][:, 0, 0] < batch["points"][:, 3, 0]).all(), "all look like right eyes"


def test_blends_recover_a_point_between_two_vertices():
    rng = np.random.default_rng(0)
    meshes_px = rng.uniform(0, 300, (478, 2)) + rng.normal(0, 8, (200, 478, 2))
    meshes_px[:, 1] = meshes_px[:, 0] + rng.normal(0, 8, (200, 2))
    labels_px = np.repeat(0.7 * meshes_px[:, :1] + 0.3 * meshes_px[:, 1:2], 70, axis=1)
    blends = fit_blends(meshes_px, labels_px)
    assert blends.sum(axis=1) == pytest.approx(1)
    assert blends[0, :2] == pytest.approx([0.7, 0.3], abs=0.02)


def test_no_person_is_in_two_splits_and_templates_are_read_as_webmorph_saves_them(tmp_path):
    for view, number in (("neutral_front", 3), ("smiling_left_profile", 6)):
        (folder := tmp_path / "london" / view).mkdir(parents=True)
        for person in range(102):
            (folder / f"{person:03}_{number:02}.jpg").touch()
    people = [
        {free_faces.person_of(photo) for photo in free_faces.portraits(tmp_path, split)}
        for split in ("training", "validation", "test")
    ]
    assert [len(each) for each in people] == [77, 5, 20]
    assert len(set.union(*people)) == 102

    photo, points_px = folder / "000_06.jpg", np.arange(378.0).reshape(189, 2)
    lines = ["189", *(f"{x}\t{y}" for x, y in points_px), "1", "0", "2", "0 1"]
    photo.with_suffix(".tem").write_text("\n".join(lines), newline="\r\n")
    assert np.array_equal(free_faces.read_templates(tmp_path)[photo], points_px)


def test_a_slid_patch_takes_its_point_along_and_leaves_far_ones():
    rng, sample = np.random.default_rng(0), frontal_sample()
    mark(sample, sample["points"][48])
    for _ in range(10):
        points_mm = sample["points"][:, :2]
        image, moved_mm = slide(sample["pixels"], points_mm, [48], 280 / PHOTO_PX, rng)
        assert centroid_px(image) == pytest.approx(to_sample_px(moved_mm[48], PHOTO_PX), abs=0.3)
        assert (moved_mm[48] != points_mm[48]).any() and (moved_mm[24] == points_mm[24]).all()


def test_a_drooped_lid_takes_its_edge_along_and_leaves_the_eye_below_it():
    eye_mm = np.array([(-13, 10), (-5, 5), (5, 5), (13, 10), (5, 14), (-5, 14.0)])
    rows_mm = np.arange(EYE_WINDOW_PX, dtype=np.float32) - (EYE_WINDOW_PX - 1) / 2
    heights_mm, rng = np.tile(rows_mm[:, None], EYE_WINDOW_PX), np.random.default_rng(0)
    for _ in range(10):
        points_mm = eye_mm.copy()
        came_from_mm = eye_recipe.droop_lid(heights_mm, points_mm, rng)[:, 36]
        is_below = rows_mm > points_mm[2, 1] + 0.5
        assert 5 < points_mm[2, 1] <= 14.1
        assert came_from_mm[is_below] == pytest.approx(rows_mm[is_below])
        assert came_from_mm[rows_mm < points_mm[2, 1] - 0.5].max() < 5.2, "the lid covers the rest"
