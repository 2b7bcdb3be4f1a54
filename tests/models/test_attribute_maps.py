import numpy as np
import pytest
import torch

from depthmark.models.attribute_maps import MAP_NAMES, RANGE_UNIT_MM, AttributeMaps
from depthmark.models.spec import CROP_PITCH_MM

Y, X = (np.mgrid[:33, :33] - 16) * CROP_PITCH_MM
INSIDE = np.s_[4:-4, 4:-4]


def maps_of(depth_mm, valid=None):
    crop = np.stack([depth_mm, np.ones_like(depth_mm) if valid is None else valid])
    maps = AttributeMaps()(torch.tensor(crop[None], dtype=torch.float32))[0].numpy()
    return dict(zip(MAP_NAMES, maps, strict=True))


def normals(maps):
    return np.stack([maps[f"normal_{axis}"][INSIDE] for axis in "xyz"], axis=-1)


def test_a_plane_has_one_normal_and_no_shape():
    depth_mm = 0.5 * X - 0.25 * Y + 7
    maps = maps_of(depth_mm)
    expected = np.array([0.5, -0.25, -1]) / np.sqrt(1.3125)
    assert np.abs(normals(maps) - expected).max() < 1e-4
    assert np.abs(maps["shape_index"][INSIDE]).max() < 0.01
    assert np.abs(maps["range"] * RANGE_UNIT_MM - depth_mm).max() < 1e-4


@pytest.mark.parametrize(("towards", "shape_index"), [(-1, -0.5), (1, 0.5)])
def test_a_sphere_has_radial_normals_and_is_a_cap_or_a_cup(towards, shape_index):
    height_mm = np.sqrt(90**2 - X**2 - Y**2)
    maps = maps_of(towards * (height_mm - 90))
    radial = np.stack([-towards * X, -towards * Y, -height_mm], axis=-1)[INSIDE] / 90
    assert np.abs(normals(maps) - radial).max() < 0.01
    assert np.abs(maps["shape_index"][INSIDE] - shape_index).max() < 0.01


@pytest.mark.parametrize(
    ("depth_mm", "shape_index"),
    [
        ((X**2 - Y**2) / 80, 0.0),
        (X * Y / 40, 0.0),
        (X**2 / 80, -0.25),
        ((3 * X**2 - Y**2) / 80, -np.arctan(2 / 4) / np.pi),
    ],
)
def test_saddles_and_a_ridge_follow_the_papers_equation(depth_mm, shape_index):
    assert maps_of(depth_mm)["shape_index"][16, 16] == pytest.approx(shape_index, abs=1e-3)


def test_every_map_is_zero_in_a_hole():
    maps = maps_of(X + X**2 / 80 + 20, valid=(X != 0).astype(float))
    assert not any(values[:, 16].any() for values in maps.values())
