import json
import tracemalloc
import zipfile
from contextlib import suppress

import cv2
import numpy as np
import pytest
from helpers import DEMO, damage, damaged, save_clip
from hypothesis import given, settings
from hypothesis import strategies as st

from depthmark import DepthmarkError, open_source

DEPTH, K = DEMO["depth"][:3], DEMO["K"]
PINHOLE = (330, 330, 211.5, 119.5)
OPEN3D = {"width": 424, "height": 240, "intrinsic_matrix": K.T.ravel().tolist()}
REALSENSE = dict(zip(("fx", "fy", "ppx", "ppy"), PINHOLE, strict=True), width=424, height=240)
VIEWER = {f"rectified.1.{key}": str(value) for key, value in REALSENSE.items()}
VIEWER |= {f"rectified.0.{key}": str(2 * value) for key, value in REALSENSE.items()}


def assert_is_demo(source, frames=3):
    read = list(source)
    assert [frame.index for frame in read] == list(range(frames))
    for frame, depth_mm in zip(read, DEMO["depth"], strict=False):
        assert np.allclose(
            np.nan_to_num(frame.depth) * frame.depth_scale * 1000, depth_mm, atol=0.01
        )
        assert np.array_equal(frame.K, K)
    return read


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "arrays",
    [
        {},
        {"depth": DEPTH.astype(np.int64)},
        {"depth": DEPTH.astype(">u2")},
        {"depth": np.where(DEPTH > 0, DEPTH / 1000, np.nan), "depth_scale": 1},
        {"depth": np.asfortranarray(DEPTH), "K": np.asfortranarray(K)},
        {"depth": DEPTH[..., None], "depth_scale": [0.001]},
        {"K": np.stack([K] * 3), "depth_scale": [0.001] * 3},
        {"index": ["a", "b", "c"], "notes": np.array({"pickled": 1})},
    ],
)
def test_npz_as_people_save_it(tmp_path, save, arrays):
    save(tmp_path / "a.npz", **{"depth": DEPTH, "depth_scale": 0.001, "K": K} | arrays)
    assert_is_demo(open_source(tmp_path / "a.npz"))


def test_npz_with_one_frame(tmp_path):
    path = save_clip(tmp_path / "one.npz", depth=DEPTH[0], color=DEMO["color"][0], t=2.5)
    (frame,) = assert_is_demo(open_source(path), 1)
    assert np.array_equal(frame.color, DEMO["color"][0])
    assert (frame.timestamp_ns, frame.source) == (2_500_000_000, "one.npz")


def test_times_are_the_recorded_ones_or_30_hz(tmp_path):
    def times(**arrays):
        return [f.timestamp_ns for f in open_source(save_clip(tmp_path / "a.npz", 2, **arrays))]

    assert times() == [0, 33_333_333]
    assert times(t=[1, 1.25]) == [10**9, 1_250_000_000]
    assert times(timestamp_ns=[2**60 + 1, 2**60 + 2]) == [2**60 + 1, 2**60 + 2]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"depth": None}, "no array named depth"),
        ({"K": None}, "--intrinsics"),
        ({"depth_scale": None}, "--depth-scale"),
        ({"depth": DEPTH[:0]}, "no frames"),
        ({"depth": DEPTH[0, 0]}, "depth has the shape"),
        ({"t": [0, 1]}, "5 frames but t has 2"),
        ({"color": DEMO["color"][0]}, "5 frames but color has 1"),
        ({"t": [np.nan] * 5}, "t must be seconds"),
        ({"K": np.array({"fx": 1})}, "K must hold numbers"),
        ({"depthmark_format": 99}, "upgrade"),
    ],
)
def test_a_bad_npz_is_named_with_its_fault(tmp_path, arrays, words):
    with pytest.raises(DepthmarkError, match=rf"bad\.npz: .*{words}"):
        open_source(save_clip(tmp_path / "bad.npz", **arrays))


def test_arguments_supply_or_replace_the_unit_and_intrinsics(tmp_path):
    path = save_clip(tmp_path / "a.npz", 3, K=None, depth_scale=1)
    assert_is_demo(open_source(path, depth_scale=0.001, intrinsics=PINHOLE))


def test_a_long_file_plays_in_constant_memory(tmp_path):
    depth = np.broadcast_to(DEPTH[0], (500, 240, 424))
    np.savez_compressed(tmp_path / "long.npz", depth=depth, depth_scale=0.001, K=K)
    tracemalloc.start()
    assert sum(1 for _ in open_source(tmp_path / "long.npz")) == 500
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < depth.nbytes / 30


def test_a_frame_that_claims_to_be_huge_is_refused(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive,
        archive.open("depth.npy", "w") as f,
    ):
        header = {"descr": "<u2", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(f, header)
    with pytest.raises(DepthmarkError, match="too large"):
        open_source(tmp_path / "huge.npz")


def write_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1].tobytes())


@pytest.mark.parametrize(
    ("depth_name", "color_name"),
    [
        ("{}.png", None),
        ("{}.PNG", "{}.jpg"),
        ("depth/{}.png", "color/{}.png"),
        ("Depth/frame.{}.png", "RGB/é {}.png"),
        ("{}_depth.png", "{}_rgb.png"),
    ],
)
def test_png_folders_play_in_natural_order(tmp_path, depth_name, color_name):
    folder = tmp_path / "Müller 1"
    for number, depth in zip((2, 9, 10), DEPTH, strict=True):
        write_image(folder / depth_name.format(number), depth)
        if color_name:
            write_image(
                folder / color_name.format(number),
                np.full((240, 424, 3), (0, 0, 20 * number), np.uint8),
            )
    (folder / "._2.png").write_bytes(b"left by macOS")
    frames = assert_is_demo(open_source(folder, depth_scale=0.001, intrinsics=PINHOLE))
    if color_name:
        assert np.allclose(
            [f.color[0, 0] for f in frames], [(40, 0, 0), (180, 0, 0), (200, 0, 0)], atol=3
        )


def test_times_in_file_names_sort_as_times(tmp_path):
    for name, depth in zip(("7.05", "7.125", "7.5"), DEPTH, strict=True):
        write_image(tmp_path / f"{name}.png", depth)
    assert_is_demo(open_source(tmp_path, depth_scale=0.001, intrinsics=PINHOLE))


@pytest.fixture
def pngs(tmp_path):
    for number, depth in enumerate(DEPTH):
        write_image(tmp_path / "depth" / f"{number}.png", depth)
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "values",
    [
        OPEN3D | {"depth_scale": 999.99993896484375},
        {"intrinsic_matrix": K.tolist(), "depth_scale": 1000},
        REALSENSE | {"depth_scale": 0.001},
        VIEWER | {"depth_scale": "0.001"},
    ],
)
def test_intrinsics_files(pngs, values, encoding):
    (pngs / "camera_intrinsic.json").write_text(json.dumps(values), encoding)
    assert_is_demo(open_source(pngs))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps(OPEN3D), "depth_scale"),
        (json.dumps(OPEN3D | {"width": 848}), "is for 848x240, but the frames are 424x240"),
        ('{"fx": 1, "fx": 2}', "given twice"),
        ('{"fx": 330}', "not an Open3D or RealSense.*fy"),
        ("[" * 100_000, "not an Open3D or RealSense"),
    ],
    ids=lambda value: value[-20:],
)
def test_nothing_about_a_folder_is_guessed(pngs, text, words):
    with pytest.raises(DepthmarkError, match=r"--intrinsics.*--depth-scale"):
        open_source(pngs)
    (pngs / "k.json").write_text(text)
    with pytest.raises(DepthmarkError, match=words):
        open_source(pngs, intrinsics=pngs / "k.json")


@pytest.mark.parametrize(
    ("name", "image", "words"),
    [
        ("depth/1.png", np.zeros((240, 424), np.uint8), r"1\.png: it is not a 16-bit"),
        ("color/0.png", DEMO["color"][0], "3 depth images but 1 colour"),
    ],
)
def test_a_bad_folder_names_its_fault(pngs, name, image, words):
    write_image(pngs / name, image)
    with pytest.raises(DepthmarkError, match=words):
        list(open_source(pngs, depth_scale=0.001, intrinsics=PINHOLE))


@settings(max_examples=400)
@given(damage, st.sampled_from([np.savez, np.savez_compressed]))
def test_a_damaged_npz_gives_its_own_frames_or_a_clear_error(tmp_path, harm, save):
    path, depth = tmp_path / "a.npz", DEPTH[:, 100:104, 200:204]
    save(path, depth=depth, depth_scale=0.001, K=K, t=[0, 1, 2])
    path.write_bytes(damaged(path.read_bytes(), *harm))
    with suppress(DepthmarkError):
        assert np.array_equal([frame.depth for frame in open_source(path)], depth)


@settings(max_examples=200)
@given(damage)
def test_any_array_header_gives_frames_or_a_clear_error(tmp_path, harm):
    np.save(tmp_path / "depth.npy", DEPTH[:, :2, :2])
    path = save_clip(tmp_path / "a.npz", depth=None)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("depth.npy", damaged((tmp_path / "depth.npy").read_bytes(), *harm))
    with suppress(DepthmarkError):
        assert all(frame.depth.ndim == 2 for frame in open_source(path))


@settings(max_examples=200)
@given(damage, st.sampled_from(["0.png", "intrinsics.json"]))
def test_a_damaged_folder_gives_its_own_frames_or_a_clear_error(tmp_path, harm, name):
    depth = DEPTH[0, 100:108, 200:208]
    write_image(tmp_path / "0.png", depth)
    (tmp_path / "intrinsics.json").write_text(json.dumps({"intrinsic_matrix": K.tolist()}))
    (tmp_path / name).write_bytes(damaged((tmp_path / name).read_bytes(), *harm))
    with suppress(DepthmarkError):
        assert np.array_equal([f.depth for f in open_source(tmp_path, depth_scale=0.001)], [depth])
