"""Depth as people save it: every layout and container gives the same frames, or a clear error."""

import gc
import os
from dataclasses import replace
from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np
import psutil
import pytest
from helpers import DEMO, damage, damaged, demo_frame, save_clip, shared_data
from hypothesis import given, settings
from PIL import Image

from depthmark import DepthmarkError, Tracker, open_source
from depthmark.benchmarks.speed import sample_files
from depthmark.benchmarks.speed.sample_files import SAMPLE_FILES
from depthmark.frame import DEFAULT_PERIOD_NS

FLAGS = {"depth_scale": 0.001, "intrinsics": (330, 330, 211.5, 119.5)}
DEPTH, COLOR = DEMO["depth"][:6], DEMO["color"][:6]
SIX = [demo_frame(n, color=COLOR[n], index=n, timestamp_ns=n * DEFAULT_PERIOD_NS) for n in range(6)]
IMAGES = {
    "depth": DEPTH,
    "metres": (DEPTH / 1000).astype(np.float32),
    "color": COLOR,
    "ir16": COLOR[..., 1].astype(np.uint16) * 200,
    "ir8": COLOR[..., 1],
    "jet": np.array([cv2.applyColorMap((d // 8).astype(np.uint8), 2) for d in DEPTH]),
}


def write(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, image)
    else:
        cv2.imwrite(str(path), image[..., ::-1] if image.ndim == 3 else image)
    return path


def lay_out(folder, layout, numbers=range(8, 14)):
    for name, kind in layout.items():
        for number, image in zip(numbers, IMAGES[kind], strict=False):
            write(folder / name.format(number), image)
    return folder


def points_mm(frames, mode="auto"):
    return np.array([r.faces[0].points_mm for r in Tracker(mode).process_many(frames)])


@cache
def expected_mm(mode):
    return points_mm(SIX, mode)


def assert_same_points(frames, mode):
    assert np.linalg.norm(points_mm(frames, mode) - expected_mm(mode), axis=2).max() < 0.5


@pytest.mark.parametrize(
    "layout",
    [
        {"depth/{}.png": "depth", "rgb/{}.png": "color", "depth_colormap/{}.png": "jet"},
        {"depth/{}.png": "depth", "rgb/{}.png": "color", "depth_color/{}.png": "jet"},
        {"DepthRaw/{}.tiff": "depth", "Color/{}.bmp": "color", "colorized/{}.png": "jet"},
        {"aligned_depth_to_color/{}.png": "depth", "image_raw/{}.png": "color"},
        {"depth/{}.png": "depth", "color_aligned_to_depth/depth_{}.png": "color"},
        {"depth/{}.npy": "metres", "color/{}.npy": "color", "confidence/{}.png": "ir16"},
        {"depth/{}.png": "depth", "depth/{}_vis.png": "jet", "rgb/{}.png": "color"},
        {"{}_d.png": "depth", "{}_c_rgb.png": "color", "{}_ir.png": "ir16"},
        {
            "{}.pgm": "depth",
            "rgb/{}.ppm": "color",
            "ir_left/{}.png": "ir8",
            "ir_right/{}.png": "ir8",
        },
        {"frame-{}.depth.png": "depth", "frame-{}.color.png": "color", "frame-{}.depth.jpg": "jet"},
        {"ir_test_{}_depth.tif": "metres", "ir_test_{}_color.png": "color"},
        {"depth_image_{}.png": "depth", "color_image_{}.png": "color"},
    ],
    ids=lambda layout: "+".join(layout),
)
def test_every_layout_gives_the_same_frames_and_points(tmp_path, layout):
    unit = {"depth_scale": 1} if "metres" in layout.values() else {}
    frames = list(open_source(lay_out(tmp_path, layout), **FLAGS | unit))
    assert np.allclose([f.depth * f.depth_scale * 1000 for f in frames], DEPTH, atol=0.01)
    assert np.array_equal([f.color for f in frames], COLOR)
    if infrared := next((k for n, k in layout.items() if "_ir." in n or "ir_left" in n), None):
        assert np.array_equal([f.infrared for f in frames], IMAGES[infrared])
    else:
        assert frames[0].infrared is None
    assert_same_points(frames, "auto")


@pytest.mark.parametrize("name", [name for name, kind in SAMPLE_FILES.items() if kind.has_depth])
def test_every_container_gives_the_same_points(tmp_path, name):
    SAMPLE_FILES[name].save(SIX, tmp_path / name)
    frames = list(open_source(tmp_path / name, **FLAGS))
    assert [frame.color is not None for frame in frames] == [SAMPLE_FILES[name].has_color] * 6
    # Snapshots are stills, so they are joined here. JPEG changes colour, so depth is compared.
    assert_same_points([replace(frame, source="one") for frame in frames], "depth")


def test_an_azure_kinect_file_gives_the_same_fused_points_by_its_own_calibration(tmp_path):
    sample_files.save_azure_kinect(SIX, tmp_path / "a.mkv", lossless=True)
    assert_same_points([replace(f, infrared=None) for f in open_source(tmp_path / "a.mkv")], "auto")


def test_infrared_beside_depth_is_not_played_as_depth(tmp_path):
    lay_out(tmp_path, {"{}_d.png": "depth", "{}_ir.png": "ir16"})
    assert np.array_equal([frame.depth for frame in open_source(tmp_path, **FLAGS)], DEPTH)


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        ({"{}_a.png": "depth", "{}_b.png": "ir16"}, "8_a.png and .*8_b.png could be the depth"),
        ({"depth_{}.png": "depth", "depth_{}.npy": "metres"}, "could be the depth"),
        ({"depth/{}.png": "depth", "rgb/{}.png": "color", "color/{}.png": "jet"}, "the color"),
        ({"depth_a/{}.png": "depth", "depth_b/{}.png": "depth", "rgb/{}.png": "color"}, "depth_b"),
        ({"depth_{}.png": "depth", "{}.png": "color"}, "unclear how .*8.png goes with"),
        ({"depth/{}.png": "jet", "rgb/{}.png": "color"}, "only a picture of depth"),
        ({"depth_a/{}.png": "depth", "depth_b/{}.png": "depth"}, "--out-dir"),
    ],
)
def test_an_ambiguous_layout_is_an_error(tmp_path, layout, words):
    with pytest.raises(DepthmarkError, match=words):
        open_source(lay_out(tmp_path, layout), **FLAGS)


def test_streams_that_dropped_different_frames_are_not_paired_wrongly(tmp_path):
    lay_out(tmp_path, {"depth/{}.png": "depth"}, (0, 1, 2, 4, 5, 6))
    lay_out(tmp_path, {"rgb/{}.png": "color"}, (0, 1, 2, 3, 4, 6))
    with pytest.raises(DepthmarkError, match=r"4\.png would go with 3\.png"):
        open_source(tmp_path, **FLAGS)


def test_images_named_by_unix_time_keep_their_times_and_pair_by_them(tmp_path):
    lay_out(tmp_path, {"depth/1305031102.{}.png": "depth"}, ("160407", "226738", "262886"))
    lay_out(tmp_path, {"rgb/1305031102.{}.png": "color"}, ("143102", "175304", "211214", "275326"))
    frames = list(open_source(tmp_path, **FLAGS))
    assert [f.timestamp_ns - f.start_ns for f in frames] == [0, 66_331_000, 102_479_000]
    assert np.array_equal([frame.color for frame in frames], COLOR[1:4])


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm", "a.npy"])
def test_one_depth_image_by_itself(tmp_path, name):
    (frame,) = open_source(write(tmp_path / name, DEPTH[0]), **FLAGS)
    assert np.array_equal(frame.depth, DEPTH[0])
    with pytest.raises(DepthmarkError, match=r"--intrinsics.*--depth-scale"):
        open_source(write(tmp_path / f"depth_{name}", DEPTH[0]))


def test_a_16_bit_image_of_unknown_kind_is_an_error_with_both_ways_out(tmp_path):
    with pytest.raises(DepthmarkError, match=r"pass --depth-scale.*rename it to a_ir\.png"):
        open_source(write(tmp_path / "a.png", DEPTH[0]))
    (frame,) = open_source((tmp_path / "a.png").rename(tmp_path / "a_ir.png"))
    assert frame.depth is None and frame.color.shape[:2] == DEPTH[0].shape


@pytest.mark.parametrize("is_text", [False, True])
def test_a_pgm_is_not_stretched_by_its_stated_maximum(tmp_path, is_text):
    values = " ".join(map(str, DEPTH[0].ravel())).encode() if is_text else DEPTH[0].astype(">u2")
    header = f"P{2 if is_text else 5}\n# from a Kinect\n424 240\n10000\n".encode()
    (tmp_path / "a.pgm").write_bytes(header + bytes(values))
    assert np.array_equal(next(iter(open_source(tmp_path / "a.pgm", **FLAGS))).depth, DEPTH[0])


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "f4"])
def test_every_page_of_a_tiff_is_read(tmp_path, dtype):
    first, *rest = (Image.fromarray(depth.astype(dtype)) for depth in DEPTH)
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    assert np.array_equal([f.depth for f in open_source(tmp_path / "a.tif", **FLAGS)], DEPTH)


def test_depth_in_a_lossless_16_bit_video(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        stream = file.add_stream("ffv1", 30, width=424, height=240, pix_fmt="gray16le")
        for number, depth in enumerate(DEPTH):
            frame = av.VideoFrame.from_ndarray(depth, "gray16le")
            frame.pts, frame.time_base = number, Fraction(1, 30)
            file.mux(stream.encode(frame))
    assert np.array_equal([f.depth for f in open_source(tmp_path / "a.mkv", **FLAGS)], DEPTH)


@pytest.mark.parametrize("name", ["", "7_Depth.raw", "7_Depth.png", "7_Depth_metadata.csv"])
def test_a_real_snapshot_of_the_realsense_viewer(name):
    path = shared_data("other-cameras/realsense-viewer") / name
    (frame,) = open_source(path, depth_scale=0.001)
    assert (frame.depth.shape, np.median(frame.depth)) == ((480, 640), 956)
    assert frame.K[:2].tolist() == [[600.862976, 0, 319.605743], [0, 600.862976, 244.78125]]
    assert frame.timestamp_ns == 1_771_194_467_954_410_000
    with pytest.raises(DepthmarkError, match=r"does not give depth_scale"):
        open_source(path)


@pytest.mark.parametrize(
    ("name", "bad"),
    [("depth-pngs", "depth-0.png"), ("depth-tiffs", "2.jpg"), ("photos", "3.jpg"),
     ("snapshots", "1_Depth.raw")],
)  # fmt: skip
def test_one_bad_image_costs_only_its_own_frame(tmp_path, name, bad, capfd):
    SAMPLE_FILES[name].save(SIX, folder := tmp_path / name)
    (folder / bad).write_bytes((folder / bad).read_bytes()[:2000])
    indices = []
    with pytest.raises(DepthmarkError, match=f"1 of 6 frames is missing: {bad}: it"):
        source = open_source(folder, **(FLAGS if SAMPLE_FILES[name].has_depth else {}))
        indices.extend(frame.index for frame in source)
    assert indices == [n for n in range(6) if str(n) not in bad]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("times_s", "expected_s"),
    [
        ([4294.9, 4294.95, 0.032704, 0.082704], [0, 0.05, 0.1, 0.15]),  # 32 bits of microseconds
        ([2147.4, 2147.45, -2147.467296, -2147.417296], [0, 0.05, 0.1, 0.15]),  # the same, signed
        ([500, 500.1, 3, 3.1], [0, 0.1, 0.2, 0.3]),  # a restart
        ([5, 5.1, 1.7e9, 1.7e9 + 0.1], [0, 0.1, 0.2, 0.3]),  # a change to the host's clock
        ([900, 900.1, 0, 900.3], [0, 0.1, 0.2, 0.3]),  # one stray time
        ([0, 0.2, 0.1, 3600], [0, 0.2, 0.1, 3600]),  # disorder and a pause are real
    ],
)
def test_time_runs_on_when_a_clock_wraps_or_jumps(tmp_path, times_s, expected_s):
    frames = list(open_source(save_clip(tmp_path / "a.npz", 4, t=times_s)))
    results = list(Tracker("depth").process_many(frames))
    assert [result.time_s for result in results] == pytest.approx(expected_s, abs=1e-6)
    assert [result.timestamp_ns / 1e9 for result in results] == pytest.approx(times_s)


# Bags and .npz files have these two tests in their own modules.
LONG_KINDS = ["depth-pgms", "stack.npy", "stack.tif", "snapshots", "azure-kinect.mkv", "video.mp4"]
LONG_KINDS += ["depth-tiffs", "depth-npys", "depth.mkv"]
DAMAGED_KINDS = [*LONG_KINDS, "depth-pngs"]


def flags_for(name, **changes):
    return FLAGS | changes if SAMPLE_FILES[name].has_depth else {}


@pytest.mark.parametrize("name", LONG_KINDS)
def test_ten_times_the_usual_length_takes_no_more_memory(tmp_path, name):
    """This counts the process's pages, since FFmpeg's memory is hidden from Python."""
    frames = [replace(SIX[0], index=n, timestamp_ns=n * DEFAULT_PERIOD_NS) for n in range(300)]
    SAMPLE_FILES[name].save(frames, tmp_path / name)
    process, sizes_mb = psutil.Process(), []
    gc.disable()  # Memory must not wait for the collector either.
    try:
        for _ in open_source(tmp_path / name, **flags_for(name)):
            sizes_mb.append(process.memory_info().rss / 1e6)
    finally:
        gc.enable()
    assert len(sizes_mb) == 300
    assert max(sizes_mb) - sizes_mb[30] < 10, "270 more frames of depth alone are 55 MB"


@pytest.fixture(scope="module")
def tiny_files(tmp_path_factory):
    folder, crop = tmp_path_factory.mktemp("tiny"), np.s_[100:132, 200:232]
    K = [[50, 0, 16], [0, 50, 16], [0, 0, 1]]
    frames = [replace(f, depth=f.depth[crop], color=f.color[crop].copy(), K=K) for f in SIX[:2]]
    for name in DAMAGED_KINDS:
        SAMPLE_FILES[name].save(frames, folder / name)
    return folder


@pytest.mark.parametrize("name", DAMAGED_KINDS)
@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@given(damage)
@settings(max_examples=int(os.environ.get("DEPTHMARK_TEST_EXAMPLES", 60)))
def test_any_damage_gives_frames_or_a_clear_error(tiny_files, name, harm):
    path, (edits, cut) = tiny_files / name, harm
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    file = files[(len(edits) + (cut or 0) + sum(value for _, value in edits)) % len(files)]
    whole = file.read_bytes()
    # Headers are where a changed byte matters most.
    edits = [(place % 1500 if value % 2 else place, value) for place, value in edits]
    file.write_bytes(damaged(whole, edits, cut))
    try:
        for frame in open_source(path, **flags_for(name, intrinsics=(50, 50, 16, 16))):
            assert frame.first_image.size
    except DepthmarkError as error:
        assert name in str(error) and "\n" not in str(error)
    finally:
        file.write_bytes(whole)
