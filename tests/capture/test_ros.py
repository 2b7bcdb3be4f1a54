"""ROS 1 and ROS 2 bags, written by `rosbags` as drivers publish them, and three real ones."""

import shutil
import sqlite3
import struct
import tracemalloc
from contextlib import closing
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import DEMO, assert_one_line_error, damage, damaged, demo_frame, run, shared_data
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags import rosbag2

from depthmark import DepthmarkError, Tracker, open_source
from depthmark.benchmarks.speed.sample_bags import Driver, save_ros_bag
from depthmark.capture.ros.bag import message_types
from depthmark.capture.ros.images import decode_image
from depthmark.capture.sources import sources_in
from depthmark.geometry import rigid_transform, rotation_from_angles, square_pinhole

CONTAINERS = ["take.bag", "take.db3", "take.mcap", "take"]
START_NS, PERIOD_NS = 1_700_000_000 * 10**9, 33_333_333
DEPTH, K = np.arange(500, 548, dtype=np.uint16).reshape(6, 8), square_pinhole(10, 3.5, 2.5)
COLOR = np.full((6, 8, 3), (200, 100, 50), np.uint8)
SIX = [demo_frame(n, color=DEMO["color"][n], timestamp_ns=n * PERIOD_NS) for n in range(6)]


def small(count=3, **changes):
    return [demo_frame(**{"depth": DEPTH + n, "K": K} | changes) for n in range(count)]


def camera(driver, topic, pixels, frame_id="depth", encoding=None, K=K, stamp_ns=START_NS):
    """One image, and unless K is None the CameraInfo beside it."""
    header = driver.header(stamp_ns, frame_id)
    yield topic, stamp_ns, driver.image(header, pixels, encoding)
    if K is not None:
        info = driver.camera_info(header, pixels.shape, K, None)
        yield f"{topic.rpartition('/')[0]}/camera_info", stamp_ns, info


def until_error(path, match):
    frames = []
    with pytest.raises(DepthmarkError, match=match):
        frames.extend(open_source(path))
    return frames


@pytest.fixture(scope="module")
def track():
    tracker = Tracker()

    def points_mm(frames):
        tracker.reset()
        faces = [tracker.process(frame).faces[0] for frame in frames]
        assert {face.route for face in faces} == {"fused"}
        return np.array([face.points_mm for face in faces])

    return points_mm


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_points_and_the_headers_times(tmp_path, track, name):
    driver = Driver(tmp_path / name)
    late = ((topic, ns + 9 * 10**9, message) for topic, ns, message in driver.publish(SIX))
    frames = list(open_source(driver.save(late)))
    assert [frame.timestamp_ns - START_NS for frame in frames] == [f.timestamp_ns for f in SIX]
    assert np.array_equal(track(frames), track(SIX))


def test_compressed_images_and_metres_give_the_same_points(tmp_path, track):
    in_metres = [replace(frame, depth=frame.depth / 1000, depth_scale=1.0) for frame in SIX]
    for path in (
        save_ros_bag(SIX, tmp_path / "a.bag", True),
        save_ros_bag(in_metres, tmp_path / "b"),
    ):
        assert np.linalg.norm(track(open_source(path)) - track(SIX), axis=2).mean() < 0.1


@pytest.mark.parametrize("name", CONTAINERS[:2])
def test_both_lenses_and_a_chain_of_transforms_are_read(tmp_path, name):
    to_color = rigid_transform(rotation_from_angles(4, -2, 3), [30, -4, 2])
    to_body = rigid_transform(rotation_from_angles(90, 0, -90), [100, 200, 300])
    (frame,) = small(
        1,
        depth_distortion=np.arange(1, 9) / 100,
        infrared=DEPTH * 2,
        color=np.tile(COLOR, (2, 2, 1)),
        color_K=square_pinhole(21, 7.5, 5.5),
        color_distortion=np.arange(1, 6) / 100,
    )
    driver = Driver(tmp_path / name)
    links = [("body", "/depth", to_body), ("/body", "color", to_body @ np.linalg.inv(to_color))]
    tf = "/tf_static", START_NS, driver.transforms(links)
    (read,) = open_source(driver.save([*driver.publish([frame]), tf]))
    for field in "depth K depth_distortion infrared color color_K color_distortion".split():
        assert np.array_equal(getattr(read, field), getattr(frame, field)), field
    assert np.allclose(read.depth_to_color, to_color)


def test_colour_that_nothing_places_is_an_error_with_a_way_out(tmp_path):
    path = save_ros_bag(small(color=COLOR, color_K=square_pinhole(12, 4, 3)), tmp_path / "a.mcap")
    until_error(path, "no transform from 'depth' to 'color'.* --topic /camera/depth/image_raw")
    frames = list(open_source(path, topics=["camera/depth/image_raw"]))
    assert [frame.color for frame in frames] == [None] * 3


def test_images_are_paired_by_their_headers_however_late_they_were_recorded(tmp_path):
    driver, messages = Driver(tmp_path / "a.db3"), []
    for n in range(60):
        stamp_ns = START_NS + n * PERIOD_NS
        messages += camera(driver, "/depth/image", DEPTH, stamp_ns=stamp_ns)
        if n % 3 == 1:
            color = camera(driver, "/rgb/image", COLOR * 0 + n, stamp_ns=stamp_ns + 1000)
            messages += [(topic, ns + 400_000_000, message) for topic, ns, message in color]
    frames = list(open_source(driver.save(messages)))
    assert [frame.color[0, 0, 0] for frame in frames] == [n // 3 * 3 + 1 for n in range(60)]
    assert frames[2].color_timestamp_ns == START_NS + PERIOD_NS + 1000


def test_colour_on_another_clock_is_not_dropped_in_silence(tmp_path):
    driver = Driver(tmp_path / "a.db3")
    messages = list(camera(driver, "/depth/image", DEPTH, stamp_ns=START_NS))
    messages += camera(driver, "/rgb/image", COLOR, stamp_ns=START_NS + 3600 * 10**9)
    path = driver.save(messages)
    with pytest.raises(DepthmarkError, match=r"/rgb/image could not be used.*frames read: 1"):
        list(open_source(path))
    assert len(list(open_source(path, topics=["/depth/image"]))) == 1


def test_topics_are_chosen_by_type_and_asked_for_by_name_if_several_fit(tmp_path):
    driver, grey = Driver(tmp_path / "a.bag"), DEPTH.astype(np.uint8)
    right = rigid_transform(np.eye(3), [50, 0, 0])
    links = [("depth", "infra1", np.eye(4)), ("depth", "infra2", right)]
    jpeg = cv2.imencode(".jpg", COLOR * 0)[1].tobytes()
    header = driver.header(START_NS, "depth")
    messages = [
        ("/tf_static", START_NS, driver.transforms(links)),
        ("/chatter", START_NS, driver.message("std_msgs/String", "hello")),
        ("/color/image_raw/compressed", START_NS, driver.compressed(header, "jpeg", jpeg)),
        *camera(driver, "/color/image_raw", COLOR),
        *camera(driver, "/depth/image_rect_raw", DEPTH),
        *camera(driver, "/depth/colormap", COLOR * 0, K=None),
        *camera(driver, "/confidence/image", DEPTH * 0),
        *camera(driver, "/infra1/image_rect_raw", grey, "infra1"),
        *camera(driver, "/infra2/image_rect_raw", grey * 0, "infra2"),
    ]
    (frame,) = open_source(driver.save(messages))
    np.testing.assert_equal((frame.depth, frame.color, frame.infrared), (DEPTH, COLOR, grey))

    messages += camera(driver, "/aligned_depth_to_color/image_raw", DEPTH + 1)
    path = Driver(tmp_path / "b.bag").save(messages)
    until_error(path, r"--topic.* /aligned_depth_to_color/image_raw \(depth\).* /depth/image_rect")
    (frame,) = open_source(path, topics=["/aligned_depth_to_color/image_raw", "/color/image_raw"])
    np.testing.assert_equal((frame.depth, frame.color, frame.infrared), (DEPTH + 1, COLOR, None))
    done = run("track", path, "--topic", "/color/image_raw", "--topic", "/depth/image")
    assert_one_line_error(done, "no images on /depth/image,", "/depth/image_rect_raw")


def test_camera_info_is_fitted_to_the_image_or_named_as_wrong(tmp_path):
    def save(name, topic="/depth/image_raw", **changes):
        driver = Driver(tmp_path / f"{name}.db3")
        image, (info_topic, _, info) = camera(driver, topic, DEPTH)
        return driver.save([image, (info_topic, START_NS, replace(info, **changes))])

    roi = message_types(False).types["sensor_msgs/msg/RegionOfInterest"](4, 2, 12, 16, False)
    full_K = square_pinhole(20, 11.5, 7.5).ravel()
    binned = save("binned", width=24, height=16, k=full_K, binning_x=2, binning_y=2, roi=roi)
    rectified = save("rectified", "/depth/image_rect", k=full_K, d=np.ones(5))
    for path in binned, rectified:
        (frame,) = open_source(path)
        np.testing.assert_equal((frame.K, frame.depth_distortion), (K, None))
    until_error(larger := save("larger", width=12, height=9), "intrinsics .* 12x9 pixels, .* 8x6")
    assert next(iter(open_source(larger, intrinsics=(9, 9, 4, 3)))).K[0, 0] == 9
    until_error(save("fisheye", distortion_model="equidistant", d=np.ones(4)), "equidistant")
    until_error(save("uncalibrated", k=np.zeros(9)), "--intrinsics")


def rvl(depth):
    """The format of Wilson's "Fast lossless depth image compression", written plainly."""
    numbers, last = [], 0
    runs = [list(run) for _, run in groupby(depth.ravel().tolist(), bool)]
    runs = [[]] * bool(runs[0][0]) + runs + [[]]
    for holes, readings in zip(runs[::2], runs[1::2], strict=False):
        numbers += [len(holes), len(readings)]
        for value in readings:
            numbers.append(2 * (value - last) if value >= last else 2 * (last - value) - 1)
            last = value
    digits = "".join(
        f"{int(digit) + 8 * (place < len(f'{number:o}') - 1):x}"
        for number in numbers
        for place, digit in enumerate(reversed(f"{number:o}"))
    )
    words = np.frombuffer(bytes.fromhex(digits + "0" * (-len(digits) % 8)), ">u4")
    return struct.pack("<II", *depth.shape[::-1]) + words.astype("<u4").tobytes()


def test_each_encoding_is_decoded(tmp_path):
    driver = Driver(tmp_path)
    header = driver.header(1, "")

    def png(pixels):
        return cv2.imencode(".png", pixels)[1].tobytes()

    padded = replace(driver.image(header, np.c_[DEPTH, DEPTH]), width=8)
    bayer = np.tile(np.array([[200, 100], [100, 50]], np.uint8), (3, 4))
    yuv = cv2.cvtColor(COLOR, cv2.COLOR_RGB2YUV_UYVY)
    inverse = np.round(10100 / (DEPTH / 1000) - 1009).astype(np.uint16)
    quantised = struct.pack("<iff", 0, 10100, -1009) + png(inverse)
    real = DEMO["depth"][0]
    for message, expected, tolerance in [
        (padded, DEPTH, 0),
        (driver.image(header, DEPTH.astype(">u2"), "16UC1"), DEPTH, 0),
        (driver.image(header, COLOR[..., ::-1], "bgr8"), COLOR, 0),
        (driver.image(header, np.dstack([COLOR[..., ::-1], bayer]), "bgra8"), COLOR, 0),
        (driver.image(header, bayer, "bayer_rggb8"), COLOR, 0),
        (driver.image(header, yuv, "yuv422"), COLOR, 2),
        (driver.compressed(header, "rgb8; png compressed bgr8", png(COLOR[..., ::-1])), COLOR, 0),
        (driver.compressed(header, "rgb8; png compressed rgb8", png(COLOR)), COLOR, 0),
        (driver.compressed(header, "32FC1; compressedDepth", quantised), DEPTH / 1000, 2e-5),
        (driver.compressed(header, "16UC1; compressedDepth rvl", bytes(12) + rvl(real)), real, 0),
    ]:
        assert np.abs(decode_image(message).astype(float) - expected).max() <= tolerance


def test_real_bags_agree_in_all_three_encodings():
    options = {"intrinsics": (215, 215, 212, 120)}
    frames = []
    for name, transport in ("raw", ""), ("compressed", "/compressed"), ("compressedDepth",) * 2:
        path = shared_data(f"other-cameras/ros1-{name}.bag")
        topic = f"/spot/depth/frontleft/image/{transport.lstrip('/')}".rstrip("/")
        frames += open_source(path, topics=[topic], **options)
    assert [frame.timestamp_ns for frame in frames] == [1_648_052_478_022_095_060] * 3
    assert frames[0].depth.any()
    assert all(np.array_equal(frame.depth, frames[0].depth) for frame in frames)
    until_error(path, "--intrinsics")
    raw, jpeg = (
        next(iter(open_source(path.with_name(name), topics=[topic]))).color.astype(int)
        for name, topic in [
            ("ros1-raw.bag", "/spot/camera/hand_color/image"),
            ("ros1-compressed.bag", "/spot/camera/hand_color/image/compressed"),
        ]
    )
    assert np.abs((raw - jpeg).mean(axis=(0, 1))).max() < 1
    assert np.abs((raw - jpeg[..., ::-1]).mean(axis=(0, 1))).max() > 2


def test_damaged_images_are_counted_and_the_rest_is_played(tmp_path):
    path = save_ros_bag(small(9, color=COLOR), tmp_path / "a.db3")
    with closing(sqlite3.connect(path)) as database, database:
        query = "SELECT m.id FROM messages m, topics t WHERE t.id = topic_id AND name = ?"
        for topic, number in ("depth", 0), ("depth", 4), ("color", 6):
            ids = sorted(database.execute(query, [f"/camera/{topic}/image_raw"]))
            database.execute("UPDATE messages SET data = x'ff' WHERE id = ?", ids[number])
    frames = until_error(path, "2 of 9 on /camera/depth/image_raw, 1 of 9 on /camera/color/")
    assert [frame.index for frame in frames] == [1, 2, 3, 5, 6, 7, 8]
    assert [frame.index for frame in frames if frame.color is None] == [6]


@pytest.mark.parametrize("name", ["a.bag", "a.mcap"])
def test_a_bag_plays_on_after_a_hole_and_says_how_much_is_missing(tmp_path, name):
    frames = [replace(SIX[0], timestamp_ns=n * PERIOD_NS) for n in range(20)]
    data = bytearray((path := save_ros_bag(frames, tmp_path / name)).read_bytes())
    middle = data.index(struct.pack("<II", *divmod(START_NS + 9 * PERIOD_NS, 10**9)))
    data[middle - 200 : middle + 300_000] = b"\xff" * 300_200
    path.write_bytes(data)
    played = until_error(path, r"damaged or missing: \d of 20 on /camera/depth/image_raw")
    assert 14 <= len(played) < 20
    assert played[-1].timestamp_ns == START_NS + 19 * PERIOD_NS


@pytest.mark.parametrize(("name", "remedy"), [("a.bag", "rosbag reindex"), ("a.mcap", "recover")])
def test_a_cut_off_bag_names_the_repair(tmp_path, name, remedy):
    path = save_ros_bag(small(), tmp_path / name)
    path.write_bytes(path.read_bytes()[:-200])
    until_error(path, f"cut off.*{remedy}")


def test_messages_left_in_a_killed_recorders_log_are_not_lost_in_silence(tmp_path):
    path = save_ros_bag(small(), tmp_path / "a.db3")
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute(
            "INSERT INTO messages SELECT NULL, topic_id, timestamp, data FROM messages"
        )
        assert len(until_error(path, "a.db3-wal")) == 3
    assert len(list(open_source(path))) == 6


def test_compressed_folders_odd_names_and_batches(tmp_path):
    driver, store = Driver(tmp_path), message_types(False)
    for mode in rosbag2.CompressionMode.FILE, rosbag2.CompressionMode.MESSAGE:
        writer = rosbag2.Writer(tmp_path / mode.name, version=8)
        writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
        driver._record(writer, store.serialize_cdr, driver.publish(small()))
    shutil.move(tmp_path / "MESSAGE", tmp_path / "take #2, 50%?.bag")
    found = list(sources_in(tmp_path))
    assert [path.name for path in found] == ["FILE", "take #2, 50%?.bag"]
    assert [len(list(open_source(path))) for path in found] == [3, 3]


@pytest.mark.parametrize("name", CONTAINERS[:3])
def test_ten_times_the_frames_take_no_more_memory(tmp_path, name):
    peaks = []
    for count in 12, 120:
        frames = (replace(SIX[0], timestamp_ns=n * PERIOD_NS) for n in range(count))
        source = open_source(save_ros_bag(frames, tmp_path / f"{count}{name}"))
        tracemalloc.start()
        assert sum(1 for _ in source) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + SIX[0].color.nbytes * 2


@pytest.fixture(scope="module", params=[*CONTAINERS[:3], "compressed.bag"])
def sample(request, tmp_path_factory):
    frames = small(2, color=COLOR, color_K=K * [[2], [2], [1]], depth_to_color=np.eye(4))
    path = tmp_path_factory.mktemp("bags") / request.param
    return path, save_ros_bag(frames, path, "compressed" in request.param).read_bytes()


@settings(max_examples=100)
@given(damage | st.binary(min_size=1))
def test_any_bytes_give_frames_or_a_clear_error(sample, harm):
    path, data = sample
    path.write_bytes(harm if isinstance(harm, bytes) else damaged(data, *harm))
    try:
        assert 1 <= len(list(islice(open_source(path), 9))) <= 2
    except DepthmarkError as error:
        assert path.name in str(error)


@given(st.sampled_from(["png", "rvl"]), damage)
def test_any_compressed_depth_gives_pixels_or_a_clear_error(kind, harm):
    driver = Driver(Path())
    data = (
        rvl(DEPTH * (DEPTH % 5 > 0)) if kind == "rvl" else cv2.imencode(".png", DEPTH)[1].tobytes()
    )
    format_, data = f"32FC1; compressedDepth {kind}", damaged(bytes(12) + data, *harm)
    try:
        assert decode_image(driver.compressed(driver.header(1, ""), format_, data)).size
    except DepthmarkError as error:
        assert "image" in str(error)
