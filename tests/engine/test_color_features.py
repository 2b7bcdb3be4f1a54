"""The colour route's hand-made stages, against the paper's equations."""

import math

import cv2
import numpy as np
import pytest

from depthmark import DepthmarkError
from depthmark.engine.color.forests import LEAF_UNIT_PX, read_forests, steps_px
from depthmark.engine.color.grey import cut_grey
from depthmark.engine.color.hog import MODES, hog_codes
from depthmark.engine.color.lbp import lbp_images
from depthmark.engine.color.pyramid import local_contrast
from depthmark.models.spec import COMPONENTS, WEIGHTS_DIR
from depthmark.training.color.forest_fit import component_weights, fit_forest, to_arrays

Y, X = np.indices((21, 21), np.float32)


@pytest.mark.parametrize(
    ("image", "code"),
    [
        (0 * X, 0),  # no gradient, so no orientation
        (3 * X, 0b1111_0000),  # one orientation, and no magnitude is strictly the median
        (X**2, 0b1111_1011),  # the magnitude grows along every direction but north
        (Y**2, 0b1111_1110),  # or but east
        ((X + Y) ** 2, 0b1111_1101),  # or but north-east
        ((X - 10) ** 2, 0),  # a valley's floor
    ],
)
def test_lbp_of_cases_worked_by_hand(image, code):
    assert lbp_images(image)[:, 10, 10].tolist() == [code] * 3


def test_lbp_modes_reach_one_and_three_pixels():
    """Around a cone's tip 5 px to the west, the gradient turns by 11 degrees in one pixel north
    and by 31 in three. Only the first is within pi/8, and only east stays so in three.
    """
    original, central, average = lbp_images(np.hypot(X - 5, Y - 10))[:, 10, 10].astype(int) >> 4
    assert (original, central, average) == (0b1111, 0b0001, 0b0001)


@pytest.mark.parametrize("seed", range(3))
def test_lbp_is_equations_3_to_6(seed):
    image = np.random.default_rng(seed).random((21, 21), np.float32).cumsum(axis=seed % 2)
    gradient = (np.roll(image, -1, 1) - np.roll(image, 1, 1)) + 1j * (
        np.roll(image, -1, 0) - np.roll(image, 1, 0)
    )

    def value(mode, x, y):
        block = gradient[y - 1 : y + 2, x - 1 : x + 2] if mode == 2 else gradient[y, x]
        return np.abs(block).mean(), np.angle(block.mean())

    codes = lbp_images(image)
    for mode, y, x in np.ndindex(3, 11, 11):
        x, y, reach, expected = x + 5, y + 5, 3 if mode else 1, 0
        m0, v0 = value(mode, x, y)
        for bit, (dx, dy) in enumerate([(1, 0), (1, -1), (0, -1), (-1, -1)]):
            (m1, v1), (m2, v2) = (value(mode, x + s * dx, y + s * dy) for s in (reach, -reach))
            turns = [abs(math.remainder(v - v0, 2 * math.pi)) for v in (v1, v2)]
            expected += 2**bit * ((m1 - m0) * (m0 - m2) > 0) + 16 * 2**bit * (
                max(turns) <= np.pi / 8
            )
        assert codes[mode, y, x] == expected


def hog(image):
    codes, centres_px = hog_codes(image.astype(np.float32), np.array([[9.7, 9.2]]))
    assert centres_px.tolist() == [[9.5, 9.5]], "the blocks start at 4, 8 and 12"
    return {mode: code for mode, code in zip(MODES, codes[0].tolist(), strict=True) if code}


def test_hog_of_cases_worked_by_hand():
    assert hog(0 * X) == hog(5 * X) == {}, "equal histograms"
    # An edge down the left blocks points along x, in bin 0. They are 3 of 3 black and 0 of 3 white
    # in vertical 1, and 2 of 3 black and 0 of 3 white in ascending. Elsewhere white has its share.
    assert hog(X > 5) == {"vertical 1": 1, "ascending": 1}
    assert hog(X <= 5) == {"vertical 1": 1 << 4, "ascending": 1 << 4}
    # An edge along the middle blocks points along y, in bin 2.
    assert hog(Y > 9) == {"horizontal 2": 1 << 2, "centre 1": 1 << 2, "centre 2": 1 << 2}


@pytest.mark.parametrize("seed", range(3))
def test_hog_is_equation_7(seed):
    image = np.random.default_rng(seed).random((21, 21), np.float32)
    along_y, along_x = (g[4:16, 4:16] for g in np.gradient(image))
    bins = (np.arctan2(along_y, along_x) % (2 * np.pi) // (np.pi / 4)).astype(int)
    found = hog(image)
    for mode, mask in MODES.items():
        blocks = np.array([list(row) for row in mask.split()]).repeat(4, 0).repeat(4, 1)
        black, white = (
            np.bincount(bins[region], np.hypot(along_x, along_y)[region], 8) / region.sum()
            for region in (blocks == "#", blocks == "o")
        )
        assert found.get(mode, 0) == (black > white) @ 2 ** np.arange(8)


def test_the_compiled_forest_is_scikit_learn_s():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 256, (600, 10), np.uint8)
    steps = np.c_[2.0 * (codes[:, 3] & 4 > 0), -1.0 * (codes[:, 9] > 127)] + rng.normal(
        0, 0.2, (600, 2)
    )
    forest = fit_forest(codes[:500], steps[:500], seed=0, threads=1)
    bits, leaves = (np.repeat(array[None], 100, axis=0) for array in to_arrays(forest))
    ours = steps_px(codes[500:], bits, leaves)
    theirs = forest.predict(np.unpackbits(codes[500:], axis=1, bitorder="little"))
    assert np.abs(ours - theirs).max() <= LEAF_UNIT_PX / 2
    assert np.abs(ours - steps[500:]).mean() < 0.3


def test_each_component_gets_its_least_squares_weight():
    rng = np.random.default_rng(0)
    truth, local_noise = rng.normal(size=(3000, 68, 2)), np.ones((68, 1))
    local_noise[COMPONENTS["eyes"]], local_noise[COMPONENTS["chin"]] = 0.5, 2
    start, local = rng.normal(truth, 1), rng.normal(truth, local_noise)
    expected = 1 / (1 + local_noise[:, 0] ** 2)
    assert component_weights(start, local, truth) == pytest.approx(expected, abs=0.02)
    assert sorted(np.concatenate(list(COMPONENTS.values()))) == list(range(68))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"depthmark_format": 2}, "format 2"),
        ({"leaves": np.zeros((68, 8, 3, 2), np.int8)}, "do not fit"),
        ({"bits": np.array([None])}, "not a file of forests"),
    ],
)
def test_unusable_forests_are_refused(tmp_path, change, words):
    np.savez(tmp_path / "forests.npz", **dict(np.load(WEIGHTS_DIR / "forests.npz")) | change)
    with pytest.raises(DepthmarkError, match=words):
        read_forests(tmp_path / "forests.npz")


@pytest.mark.parametrize("factor", [1, 2, 3, 16])
def test_grey_is_the_same_from_any_layout_and_is_opencv_s(factor):
    color = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)
    width, height = 80 // factor, 64 // factor
    grey = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
    region = grey[5 : 5 + height * factor, 7 : 7 + width * factor]
    expected = cv2.resize(region, (width, height), interpolation=cv2.INTER_AREA)
    for pixels in (color, color[..., ::-1].copy()[..., ::-1], grey, grey.astype(np.uint16)):
        assert cut_grey(pixels, 7, 5, width, height, factor) == pytest.approx(expected, abs=1)
        assert pixels.flags.writeable


@pytest.mark.parametrize("shape", [(16, 16), (53, 120)])
def test_local_contrast_is_that_of_opencv_s_blur(shape):
    level = np.random.default_rng(0).integers(0, 256, shape).astype(np.float32)
    mean = cv2.blur(level, (15, 15))
    expected = (level - mean) / (cv2.blur(abs(level - mean), (15, 15)) + 0.04 * mean + 0.5)
    assert local_contrast(level)[0] == pytest.approx(expected, abs=1e-4)
