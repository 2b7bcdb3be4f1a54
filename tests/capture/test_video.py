"""Videos as cameras and phones write them, whole and damaged, and Azure Kinect recordings."""

import subprocess
import sys
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from helpers import DEMO, demo_frame, shared_data
from videos import BEEP_S, CODECS, SMALL, read_sound, write_video

from depthmark import DepthmarkError, Tracker, open_source
from depthmark.benchmarks.speed.sample_files import save_azure_kinect


def read(path, **options):
    """The frames, and the error that followed them."""
    frames = []
    try:
        frames.extend(open_source(path, **options))
    except DepthmarkError as error:
        return frames, str(error)
    return frames, None


def time_s(frame):
    return (frame.timestamp_ns - frame.start_ns) / 1e9


def difference(a, b):
    return np.abs(a.astype(float) - b).mean()


@pytest.mark.parametrize("suffix", CODECS)
def test_times_match_the_sound_even_if_it_starts_earlier_and_ends_later(tmp_path, suffix):
    start_s = 0 if suffix == ".avi" else 0.5  # AVI has no start times.
    path = write_video(tmp_path / f"a{suffix}", SMALL[:30], sound_s=4, start_s=start_s)
    frames, error = read(path)
    assert (error, [frame.index for frame in frames]) == (None, list(range(30)))
    encoder_delay_s = read_sound(path)[0] - BEEP_S
    expected_s = start_s + encoder_delay_s + np.arange(30) / 30
    assert list(map(time_s, frames)) == pytest.approx(expected_s, abs=0.002)
    assert difference(frames[20].color, SMALL[20]) < 6


def test_a_second_video_track_is_reported_after_the_first_is_read(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        for track in [file.add_stream("ffv1", 30, width=60, height=60) for _ in range(2)]:
            file.mux(track.encode(av.VideoFrame.from_ndarray(SMALL[0], "rgb24")) + track.encode())
    frames, error = read(tmp_path / "a.mkv")
    assert len(frames) == 1 and "2 video tracks, and only the first was read" in error


def test_a_silent_video_starts_at_zero(tmp_path):
    frames, _ = read(write_video(tmp_path / "a.mkv", SMALL[:2], start_s=0.5))
    assert list(map(time_s, frames)) == [0, 0.033]


@pytest.mark.parametrize("harm", ["cut", "hole"])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
def test_damage_costs_only_the_spoilt_frames_and_is_counted(tmp_path, suffix, harm, capfd):
    path = write_video(tmp_path / f"a{suffix}")
    whole, data = read(path)[0], bytearray(path.read_bytes())
    if harm == "cut":
        del data[len(data) * 92 // 100 :]
    else:
        data[len(data) // 2 : len(data) // 2 + 2500] = bytes(2500)
    path.write_bytes(data)
    frames, error = read(path)
    assert 35 <= len(frames) < 60
    assert harm == "cut" or frames[-1].index == 59, "it plays on after the hole"
    for frame in frames:
        assert frame.timestamp_ns == whole[frame.index].timestamp_ns
        assert np.array_equal(frame.color, whole[frame.index].color), "no frame is smeared"
    assert "cut off or damaged" in error
    if (suffix, harm) != (".ts", "cut"):  # It does not state its length.
        assert f"{60 - len(frames)} of 60 frames are missing" in error
    assert capfd.readouterr().err == ""


def test_an_mp4_that_is_cut_between_two_frames(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    with av.open(str(path)) as file:
        last = [packet.pos for packet in file.demux() if packet.size][-1]
    path.write_bytes(path.read_bytes()[:last])
    assert "1 of 60 frames is missing" in read(path)[1]


def test_a_trimmed_mp4_is_not_damaged(tmp_path):
    """A phone trims by an edit list, and leaves the frames before the cut in the file."""
    frames, error = read(write_video(tmp_path / "a.mp4", start_s=-0.5))
    assert (len(frames), error, time_s(frames[0])) == (45, None, 0)
    assert difference(frames[0].color, SMALL[15]) < 4


def test_pixels_that_are_not_square_give_the_face_its_true_width(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(424, 360)

    stored = [cv2.resize(DEMO["color"][0], (360, 240), interpolation=cv2.INTER_AREA)]
    (frame,), _ = read(write_video(tmp_path / "a.mp4", stored, prepare=widen))
    (seen,), (true,) = (
        Tracker("color").process(each).faces
        for each in (frame, demo_frame(color=DEMO["color"][0], depth=None, K=None))
    )
    assert np.ptp(seen.points_px, 0) == pytest.approx(np.ptp(true.points_px, 0), rel=0.02)


@pytest.mark.parametrize("mirrors", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_and_flips_are_applied(tmp_path, turns, mirrors):
    def turn(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrors)

    stored = SMALL[0, :40]
    (frame,), _ = read(write_video(tmp_path / "a.mov", [stored], prepare=turn))
    shown = np.rot90(stored, turns)
    assert difference(frame.color, shown[:, ::-1] if mirrors else shown) < 4


def test_a_title_that_is_not_utf_8(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", SMALL[:2], prepare=lambda s: s.metadata.update(title="MXller")
    )
    path.write_bytes(path.read_bytes().replace(b"MXller", b"M\xfcller"))
    assert len(read(path)[0]) == 2


def test_a_playlist_that_is_named_like_a_video_opens_no_other_file(tmp_path):
    write_video(tmp_path / "other.ts", SMALL[:2])
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.ts\n")
    frames, error = read(tmp_path / "a.mp4")
    assert (frames, "not a video" in error) == ([], True)


def test_a_video_needs_nothing_that_some_opencv_wheels_lack(tmp_path, monkeypatch):
    monkeypatch.delattr(cv2, "VideoCapture")
    assert len(read(write_video(tmp_path / "a.mp4", SMALL[:2]))[0]) == 2


def test_pyav_is_loaded_only_for_a_video():
    code = (
        "import sys, depthmark, depthmark.cli.main, depthmark.runtime.live\n"
        "next(iter(depthmark.open_source('demo')))\n"
        "sys.exit('av' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_real_azure_kinect_recording():
    (frame,) = open_source(shared_data("other-cameras/azure-kinect.mkv"))
    assert (frame.depth.shape, frame.infrared.shape) == ((576, 640), (576, 640))
    assert (frame.color.shape, frame.depth_scale) == ((720, 1280, 3), 0.001)
    assert frame.timestamp_ns == frame.color_timestamp_ns == 336_277_000 + 463_945_000
    assert frame.K[[0, 1, 0, 1], [0, 1, 2, 2]] == pytest.approx(
        [504.6, 504.7, 332.8, 348.8], abs=0.1
    )

    # With the right calibration, the colour that each depth pixel sees resembles its infrared.
    rows, columns = np.nonzero(frame.depth[::2, ::2])
    pixels = 2.0 * np.stack([columns, rows], 1)
    rays = cv2.undistortPoints(pixels[:, None], frame.K, frame.depth_distortion)[:, 0]
    points_mm = np.c_[rays, np.ones(len(rays))] * frame.depth[2 * rows, 2 * columns, None]

    def likeness(transform, shift_px):
        moved_mm = points_mm @ transform[:3, :3].T + transform[:3, 3]
        still = np.zeros(3)
        seen = cv2.projectPoints(moved_mm, still, still, frame.color_K, frame.color_distortion)[0]
        x, y = (seen[:, 0] + shift_px).round().astype(int).T
        inside = (x >= 0) & (x < 1280) & (y >= 0) & (y < 720)
        images = np.full((2, 288, 320), np.nan)
        images[0, rows[inside], columns[inside]] = frame.color[y[inside], x[inside], 0]
        images[1] = frame.infrared[::2, ::2]
        edges = np.abs(np.gradient(np.log(images + 5), axis=(1, 2))).sum(0).reshape(2, -1)
        return np.corrcoef(edges[:, np.isfinite(edges[0])])[0, 1]

    shifts_px = [(8, 0), (-8, 0), (0, 8), (0, -8)]
    wrong = [likeness(frame.depth_to_color, shift_px) for shift_px in shifts_px]
    assert likeness(frame.depth_to_color, (0, 0)) > max(*wrong, likeness(np.eye(4), (0, 0)))


@pytest.fixture
def kinect(tmp_path):
    small = {"K": [[100, 0, 30], [0, 100, 30], [0, 0, 1]]}
    depths = DEMO["depth"][:20, 60:180:2, 152:272:2]
    frames = [demo_frame(depth=d, color=c, **small) for d, c in zip(depths, SMALL, strict=False)]
    save_azure_kinect(frames, tmp_path / "take.mkv")
    return tmp_path / "take.mkv", frames


def test_each_kinect_depth_image_has_its_own_infrared_and_colour(kinect):
    for frame, saved in zip(open_source(kinect[0]), kinect[1], strict=True):
        assert np.array_equal(frame.depth, saved.depth)
        assert np.array_equal(frame.infrared, saved.color[..., 1])
        assert frame.color_timestamp_ns == frame.timestamp_ns
        assert np.allclose([frame.K, frame.color_K], saved.K)


def test_a_cut_off_kinect_recording_says_how_much_is_missing(kinect):
    path, data = kinect[0], kinect[0].read_bytes()
    path.write_bytes(data[: len(data) // 2])
    frames, error = read(path)
    # The Kinect's recorder states the last frame's start as the length, and FFmpeg its end.
    assert (len(frames), "11 of 21 frames are missing" in error) == (10, True)


def test_a_kinect_recording_without_its_calibration_is_not_played_as_colour(kinect):
    kinect[0].write_bytes(kinect[0].read_bytes().replace(b"calibration.json", b"something-e.json"))
    assert "calibration.json: it is missing" in read(kinect[0])[1]
