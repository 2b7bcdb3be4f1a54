import json
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest
from helpers import (
    DEMO,
    DEPTHMARK,
    ROOT,
    assert_one_line_error,
    damage,
    damaged,
    demo_frame,
    run,
    take,
)
from hypothesis import given, settings
from PIL import Image

from depthmark import DepthmarkError, Tracker, open_source
from depthmark.benchmarks.accuracy.real.robustness import seen_from_aside
from depthmark.capture.mirror import unmirror
from depthmark.capture.sources import frame_maker
from depthmark.capture.webcam import Webcam
from depthmark.engine.core.camera_model import to_pixels

PHOTO = DEMO["color"][18]
NAME = "Zoë 写真 %d"


def save_video(path, frames=12, fps=12.5, codec="mp4v"):
    plain = path.with_name("plain" + path.suffix)
    video = cv2.VideoWriter(str(plain), cv2.VideoWriter.fourcc(*codec), fps, (424, 240))
    for color in DEMO["color"][:frames]:
        video.write(color[..., ::-1].copy())
    video.release()
    return plain.rename(path)


def track(*arguments):
    done = run("track", *arguments)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def difference(a, b):
    return np.abs(a.astype(float) - b).mean()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, orientation):
    stored = {
        1: PHOTO, 2: PHOTO[:, ::-1], 3: PHOTO[::-1, ::-1], 4: PHOTO[::-1], 5: PHOTO.swapaxes(0, 1),
        6: np.rot90(PHOTO), 7: PHOTO[::-1, ::-1].swapaxes(0, 1), 8: np.rot90(PHOTO, -1),
    }  # fmt: skip
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored[orientation]).save(tmp_path / f"{NAME}.JPG", exif=exif, quality=95)
    (frame,) = open_source(tmp_path / f"{NAME}.JPG")
    assert difference(frame.color, PHOTO) < 2
    assert frame.source == f"{NAME}.JPG"


@pytest.mark.parametrize(
    "kind",
    ["L.png", "LA.png", "RGBA.png", "P.png", "I;16.ir.png", "CMYK.jpg", "RGBA.webp", "L.tif"],
)
def test_any_kind_of_image_gives_the_same_face(tmp_path, kind):
    mode, image = kind.partition(".")[0], Image.fromarray(PHOTO)
    if mode == "I;16":
        image = Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 16)
    image.convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / kind)
    (found,), (clean,) = (
        Tracker().process(frame).faces
        for frame in (
            *open_source(tmp_path / kind),
            replace(demo_frame(color=PHOTO), depth=None, K=None),
        )
    )
    assert np.abs(found.points_px - clean.points_px).mean() < 0.4


def test_what_alpha_hides_is_not_seen(tmp_path):
    Image.fromarray(np.dstack([PHOTO, np.zeros((240, 424), np.uint8)])).save(tmp_path / "a.png")
    assert np.ptp(next(iter(open_source(tmp_path / "a.png"))).color) == 0


def test_each_photo_of_a_folder_is_searched_afresh_and_named(tmp_path):
    two = np.hstack([PHOTO[:, 106:318], PHOTO[:, 106:318]])
    for name, pixels in (("p10.png", two), ("p9.jpg", PHOTO), (f"{NAME}.bmp", 0 * PHOTO)):
        Image.fromarray(pixels).save(tmp_path / name)
    for litter in ("._p9.jpg", "p9.HEIC", "Thumbs.db", "notes.txt"):
        (tmp_path / litter).write_bytes(b"junk")
    seen = [(line["source"], line["frame_index"], len(line["faces"])) for line in track(tmp_path)]
    assert seen == [("p9.jpg", 0, 1), ("p10.png", 1, 2), (f"{NAME}.bmp", 2, 0)]


def test_a_24_megapixel_photo(tmp_path):
    Image.fromarray(PHOTO).resize((6360, 3600)).save(tmp_path / "large.jpg")
    (face,) = Tracker().process(*open_source(tmp_path / "large.jpg")).faces
    (small,) = Tracker("color").process(demo_frame(color=PHOTO, depth=None, K=None)).faces
    assert np.abs((face.points_px + 0.5) / 15 - 0.5 - small.points_px).mean() < 0.5


def test_a_video_is_tracked_with_its_own_times(tmp_path):
    lines = track(save_video(tmp_path / f"{NAME}.MP4"))
    assert [line["time_s"] for line in lines] == pytest.approx(np.arange(12) / 12.5)
    faces = [(f["id"], f["route"], f["points_mm"]) for line in lines for f in line["faces"]]
    assert faces == [(0, "color", None)] * 12


def test_a_phone_s_video_has_uneven_times_and_lies_on_its_side():
    """The file is five frames of the demo in H.264, stored turned, with a rotation to undo that."""
    frames = list(open_source(ROOT / "tests" / "data" / "phone.mov"))
    assert [frame.timestamp_ns / 1e6 for frame in frames] == pytest.approx([0, 80, 240, 480, 800])
    assert difference(frames[0].color, DEMO["color"][0]) < 5


def test_mirrored_keeps_left_on_the_subject_s_left(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "plain.png")
    Image.fromarray(PHOTO[:, ::-1]).save(tmp_path / "selfie.png")
    assert (
        track(tmp_path / "selfie.png", "--mirrored")[0]["faces"]
        == (track(tmp_path / "plain.png")[0]["faces"])
    )


def test_unmirroring_flips_the_calibration_with_the_images():
    frame = seen_from_aside(demo_frame(color=PHOTO, K=DEMO["K"] + [[0, 0, 9], [0] * 3, [0] * 3]))
    frame = replace(frame, color_distortion=[0.1, 0.02, 0.01, 0.02, 0])
    back, points_mm = unmirror(frame), DEMO["true_points_mm"][0].astype(float)
    assert np.array_equal(back.depth, frame.depth[:, ::-1])
    assert back.K[0, 2] == 211.5 - 9
    before, after = (
        to_pixels(points, f.depth_to_color, f.color_K, f.color_distortion)
        for f, points in ((frame, points_mm), (back, points_mm * (-1, 1, 1)))
    )
    assert np.allclose(after, before * (-1, 1) + (frame.color.shape[1] - 1, 0), atol=1e-3)


def test_a_video_is_published_recorded_and_played_again(tmp_path, start, endpoint, subscriber):
    video, take_folder = save_video(tmp_path / "a.mp4", 6), tmp_path / "take"
    options = ["--publish", endpoint, "--wait-for-subscriber", "--record", take_folder]
    live = start(*DEPTHMARK, "live", "--replay", video, *options)
    assert [result.faces[0].points_mm for result in take(subscriber, 6)] == [None] * 6
    assert live.process.wait(20) == 0
    for played, original in zip(open_source(take_folder), open_source(video), strict=True):
        assert np.array_equal(played.color, original.color)
        assert played.timestamp_ns == original.timestamp_ns


def test_a_webcam_that_is_unplugged_is_reopened(tmp_path):
    """OpenCV reads a video as it does a camera, and its end looks like a pulled plug."""
    plugged_in = iter([save_video(tmp_path / "a.mp4", 3), tmp_path / "none", tmp_path / "a.mp4"])
    camera = Webcam(
        "1",
        None,
        frame_maker(None, (330, 330, 200, 120), mirrored=True),
        open_device=lambda _: cv2.VideoCapture(str(next(plugged_in))),
    )
    with camera:
        frames = list(islice(camera, 6))
    assert [(frame.source, frame.index) for frame in frames] == [("webcam:1", n) for n in range(6)]
    assert frames[3].timestamp_ns - frames[2].timestamp_ns > 2e8
    assert difference(frames[4].color, DEMO["color"][1][:, ::-1]) < 5
    assert frames[0].K[0, 2] == 223


def test_bad_colour_input_gets_one_line(tmp_path):
    assert_one_line_error(run("record", tmp_path / "take", "--camera", "webcam:77"), "plug one in")
    (tmp_path / "a.mp4").write_bytes(save_video(tmp_path / "b.mp4").read_bytes()[:3000])
    assert_one_line_error(run("track", tmp_path / "a.mp4"), "a.mp4", "cut off")
    assert_one_line_error(run("track", tmp_path / "b.mp4", "--mode", "depth"), "no depth")

    whole = save_video(tmp_path / "c.mkv", 60).read_bytes()
    Image.fromarray(PHOTO).save(tmp_path / "d.jpg")
    Image.new("1", (13_000, 8)).save(tmp_path / "wide.png")
    for name, content, words in [
        ("c.mkv", whole[: len(whole) // 2], "cut off or damaged at"),
        ("d.jpg", (tmp_path / "d.jpg").read_bytes()[:-2000], "cut off"),
        ("e.jpg", b"<html>", "not an image"),
        ("f.heic", b"ftypheic", "export it as JPEG"),
        ("wide.png", (tmp_path / "wide.png").read_bytes(), "limit"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(DepthmarkError, match=words):
            list(open_source(tmp_path / name))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    for suffix in (".jpg", ".png", ".tif", ".webp"):
        Image.fromarray(PHOTO[::8, ::8]).save(folder / f"sample{suffix}")
    save_video(folder / "sample.mp4", 2)
    return folder


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".mp4"])
@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@given(damage)
@settings(max_examples=40)
def test_any_damage_gives_frames_or_a_clear_error(samples, suffix, harm):
    path = samples / f"damaged{suffix}"
    path.write_bytes(damaged((samples / f"sample{suffix}").read_bytes(), *harm))
    try:
        assert all(frame.color.ndim == 3 for frame in open_source(path))
    except DepthmarkError as error:
        assert path.name in str(error)
