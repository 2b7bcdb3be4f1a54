"""Through the real SDK, with its software device for a camera."""

import json
import re
import sqlite3
import sys
import time
from contextlib import closing, contextmanager
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import (
    DEMO,
    ROOT,
    assert_one_line_error,
    damage,
    damaged,
    error_mm,
    run,
    shared_data,
    take,
)
from hypothesis import given, settings
from packaging.requirements import Requirement

from depthmark import DepthmarkError, Tracker, open_source
from depthmark.capture.realsense import sdk
from depthmark.capture.realsense.camera import RealSenseCamera
from depthmark.capture.realsense.profiles import choices
from depthmark.capture.realsense.sdk import load_sdk, usable_streams


@pytest.fixture(scope="module")
def software(rs):
    import software_camera

    return software_camera


@pytest.fixture(scope="module")
def db3(software, tmp_path_factory):
    path = tmp_path_factory.mktemp("sdk") / "take.db3"
    software.SoftwareCamera().record(
        path, [{"number": n, "timestamp_ms": 500 + 33.25 * n} for n in range(40)]
    )
    return path


def assert_on_the_right_colour_pixels(rs, software, face, true_mm):
    lens = software.lens(software.COLOR_K, software.COLOR_SIZE, software.DISTORTION)
    to_color = software.DEPTH_TO_COLOR

    def pixels(points_mm):
        moved = points_mm @ to_color[:3, :3].T + to_color[:3, 3]
        return np.array([rs.rs2_project_point_to_pixel(lens, point) for point in moved.tolist()])

    assert error_mm(face, true_mm) < 4
    assert np.abs(face.points_px - pixels(face.points_mm)).max() < 0.05
    assert np.linalg.norm(face.points_px - pixels(true_mm), axis=1).mean() < 3


@pytest.mark.parametrize("consumer_s", [0, 0.04])
def test_replay_is_frame_exact_however_slow_the_consumer(db3, consumer_s):
    count = 0
    for number, frame in enumerate(open_source(db3)):
        time.sleep(consumer_s)
        assert np.array_equal(frame.depth, DEMO["depth"][number] * 10)
        assert frame.depth_scale == 0.0001
        assert frame.timestamp_ns == pytest.approx((500 + 33.25 * number) * 1e6, abs=1000)
        assert (frame.color[0, 0, 0], frame.infrared[0, 0]) == (number, number)
        count += 1
    assert count == 40


def test_two_runs_on_a_file_are_identical(db3):
    first = run("track", db3).stdout
    assert len(first.splitlines()) == 40
    assert first == run("track", db3).stdout


def test_a_recorded_face_lands_on_the_right_colour_pixels(rs, software, db3):
    tracker = Tracker()
    with open_source(db3) as source:  # leaving early must not hang
        for frame, true_mm in zip(source, DEMO["true_points_mm"][:12], strict=False):
            assert_on_the_right_colour_pixels(
                rs, software, tracker.process(frame).faces[0], true_mm
            )


def test_colour_at_another_rate_is_paired_by_time_across_a_clock_wrap(software, tmp_path):
    emissions = []
    for number in range(12):
        time_ms = 33 * number + (4_000_000 if number < 6 else 0)
        emissions.append({"number": number, "timestamp_ms": time_ms, "fields": ["depth"]})
        if number % 3 == 1:
            emissions.append({"number": number, "timestamp_ms": time_ms + 2, "fields": ["color"]})
    software.SoftwareCamera().record(tmp_path / "a.db3", emissions)
    paired = [frame.color[0, 0, 0] for frame in open_source(tmp_path / "a.db3")]
    assert paired == [1, 1, 1, 4, 4, 4, 7, 7, 7, 10, 10, 10]


def test_a_real_bag_gives_two_lines(rs):
    done = run("track", shared_data("clips/d435-no-face.bag"))
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(line["timestamp_ns"], line["faces"]) for line in lines] == [
        (360_815_089_000, []),
        (360_981_765_000, []),
    ]


@pytest.mark.parametrize("name", ["a.bag", "a.db3"])
def test_a_cut_off_recording_gets_one_line(db3, tmp_path, name):
    (tmp_path / name).write_bytes(db3.read_bytes()[:50_000])
    assert_one_line_error(run("track", tmp_path / name), name, "cut off")


def test_damage_in_the_middle_is_not_taken_for_the_end(software, tmp_path):
    emissions = [{"number": n, "timestamp_ms": 50 * n} for n in range(9)]
    software.SoftwareCamera(modes=software.MODES[:1]).record(tmp_path / "a.db3", emissions)
    with closing(sqlite3.connect(tmp_path / "a.db3")) as database, database:
        images = database.execute("SELECT id FROM messages WHERE length(data) > 5000").fetchall()
        database.execute("UPDATE messages SET data = x'ff' WHERE id = ?", images[5])
    indices = []
    with pytest.raises(DepthmarkError, match="damaged"):
        for frame in open_source(tmp_path / "a.db3"):
            indices.append(frame.index)
    assert indices == [0, 1, 2, 3, 4]


@pytest.fixture(scope="module")
def small_db3(software, tmp_path_factory):
    path = tmp_path_factory.mktemp("sdk") / "small.db3"
    camera = software.SoftwareCamera(modes=software.MODES[:1])
    camera.record(path, [{"number": n, "timestamp_ms": 33 * n} for n in range(2)])
    return path.read_bytes()


@settings(max_examples=20)
@given(damage)
def test_a_damaged_recording_gives_frames_or_a_clear_error(small_db3, tmp_path_factory, harm):
    (path := tmp_path_factory.mktemp("damaged") / "a.db3").write_bytes(damaged(small_db3, *harm))
    try:
        assert 1 <= len(list(open_source(path))) <= 2
    except DepthmarkError as error:
        assert "a.db3" in str(error)


@pytest.mark.alone
def test_a_live_camera_gives_all_its_streams_and_unix_times(rs, software, tmp_path):
    ports = [software.Port(tmp_path, serial) for serial in ("111", "222")]
    with RealSenseCamera("222", devices=lambda: [d for p in ports for d in p.devices()]) as camera:
        frames = list(islice(camera, 10))
    for port in ports:
        port.close()
    frame = frames[-1]
    assert frame.source == "realsense:222"
    assert 0 < time.time_ns() - frame.timestamp_ns < 2e9
    assert sum(f.color[0, 0, 0] == f.infrared[0, 0] for f in frames) >= 8
    true_mm = DEMO["true_points_mm"][frame.infrared[0, 0] % 72]
    assert_on_the_right_colour_pixels(rs, software, Tracker().process(frame).faces[0], true_mm)


@pytest.mark.alone
def test_several_cameras_each_name_their_results(rs, rig, tmp_path, subscriber):
    live = rig(serials=["111", "222"], record=tmp_path / "take")
    seen = set()
    for _ in range(20):
        seen |= {
            (result.source, face.id) for result in take(subscriber, 10) for face in result.faces
        }
        if len(seen) > 1:
            break
    assert live.stop() == 0
    assert sorted(face_id for _, face_id in seen) == [0, 1]
    sources = {"realsense:111", "realsense:222"}
    assert (
        {source for source, _ in seen}
        == {f.source for f in open_source(tmp_path / "take")}
        == sources
    )


VGA, WIDE, HD, SMALL = (640, 480), (848, 480), (1280, 720), (480, 270)


@pytest.mark.parametrize(
    ("usb", "modes", "profile", "expected"),
    [
        ("3.2", [(HD, 30), (WIDE, 90), (WIDE, 30), (VGA, 30)], None, (WIDE, 30)),
        ("3.2", [(HD, 30), (WIDE, 90), (WIDE, 30)], "848x480@90", (WIDE, 90)),
        ("2.1", [(HD, 6), (WIDE, 10), (VGA, 30), (VGA, 15), (SMALL, 60)], None, (VGA, 15)),
        ("2.1", [(HD, 6)], None, (HD, 6)),
    ],
)
def test_a_profile_is_chosen_from_what_the_port_offers(software, usb, modes, profile, expected):
    offered = [(field, *mode) for mode in modes for field in ("depth", "infrared", "color")]
    camera = software.SoftwareCamera(usb=usb, modes=offered)
    options = choices(usable_streams(camera.device), usb == "2.1", profile)
    assert (options[0]["depth"].size, options[0]["depth"].fps) == expected
    assert any(list(streams) == ["depth"] for streams in options), "a last resort"


def test_a_wrong_serial_or_profile_lists_the_right_ones(software):
    camera = software.SoftwareCamera()
    with pytest.raises(DepthmarkError, match=r"realsense:9: .* only 111"):
        RealSenseCamera("9", devices=lambda: [camera.device])
    with pytest.raises(DepthmarkError, match="only 424x240@30"):
        RealSenseCamera(profile="1x1@1", devices=lambda: [camera.device])


def test_a_camera_in_use_says_so(software):
    camera = software.SoftwareCamera()
    sensor, profile = camera.streams["depth"]
    sensor.open(profile)
    with pytest.raises(DepthmarkError, match="close other programs"):
        next(iter(RealSenseCamera(devices=lambda: [camera.device])))


@contextmanager
def streaming(camera, fields=None):
    """A live source on that software camera, which emits a frame whenever one is awaited."""
    with RealSenseCamera(devices=lambda: [camera.device]) as source:

        def frames():
            for number, frame in enumerate(source.poll()):
                if frame is not None:
                    yield frame
                camera.emit(number, 0, fields=fields)

        yield frames()


def test_colour_keeps_its_rate_in_dim_light_and_the_setting_is_restored(rs, software, caplog):
    caplog.set_level("INFO")
    camera, option = software.SoftwareCamera(), rs.option.auto_exposure_priority
    sensor = camera.streams["color"][0]
    with streaming(camera) as frames:
        assert next(frames).color is not None
        assert sensor.get_option(option) == 0
    assert sensor.get_option(option) == 1
    (message,) = caplog.messages
    assert "opened depth 424x240@30, color 640x360@30, infrared 424x240@30" in message


def test_colour_that_another_program_holds_is_named(software, caplog):
    camera = software.SoftwareCamera()
    sensor, profile = camera.streams["color"]
    sensor.open(profile)
    with streaming(camera) as frames:
        frame = next(frames)
    assert (frame.color, frame.infrared.shape) == (None, frame.depth.shape)
    (message,) = caplog.messages
    assert "color stream did not open: another program" in message
    assert "points_px is in the depth image" in message


def test_colour_that_opens_but_stays_silent_is_named_once(software, caplog):
    with streaming(software.SoftwareCamera(), ["depth", "infrared"]) as frames:
        assert [frame.color for frame in islice(frames, 3)] == [None] * 3
    (message,) = caplog.messages
    assert "no colour frames arrive; points_px is in the depth image" in message


@pytest.mark.parametrize(
    ("system", "machine", "has_wheel"),
    [
        ("linux", "x86_64", True),
        ("win32", "AMD64", True),
        ("linux", "aarch64", False),
        ("darwin", "arm64", False),
    ],
)
def test_the_sdk_is_required_and_advised_only_where_it_has_a_wheel(
    monkeypatch, system, machine, has_wheel
):
    where = {"sys_platform": system, "platform_machine": machine}
    lines = re.findall('"(pyrealsense2>.*)",', (ROOT / "pyproject.toml").read_text())
    assert any(Requirement(line).marker.evaluate(where) for line in lines) == has_wheel
    monkeypatch.setitem(sys.modules, "pyrealsense2", None)
    monkeypatch.setattr(sdk, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(sdk.platform, "machine", lambda: machine)
    with pytest.raises(DepthmarkError, match="pip install" if has_wheel else "build librealsense"):
        load_sdk()


@pytest.mark.alone
def test_no_camera_is_said_quickly_with_the_remedy(rs, endpoint):
    if len(rs.context().query_devices()):
        pytest.skip("a camera is plugged in")
    start_s = time.monotonic()
    done = run("live", "--camera", "realsense", "--publish", endpoint)
    assert time.monotonic() - start_s < 5
    assert_one_line_error(done, "no RealSense camera", "USB 3")


def test_no_libusb_is_said_with_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "pyrealsense2.py").write_text("raise ImportError('libusb-1.0.so.0: cannot open')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pyrealsense2", raising=False)
    with pytest.raises(DepthmarkError, match=r"apt install libusb-1\.0-0"):
        load_sdk()
