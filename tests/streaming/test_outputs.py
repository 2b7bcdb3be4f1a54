import csv
import json
import shutil
import socket
import struct
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack, closing
from dataclasses import replace

import cv2
import numpy as np
import psutil
import pytest
from helpers import (
    DEMO,
    DEPTHMARK,
    ROOT,
    STARTING_S,
    assert_one_line_error,
    posix_only,
    run,
    save_clip,
    wait_until,
)
from pythonosc.osc_packet import OscPacket

from depthmark import DepthmarkError, Tracker, __version__, open_source
from depthmark.geometry import rotation_from_angles
from depthmark.names import POINT_NAMES
from depthmark.streaming.outputs.base import RunMetadata
from depthmark.streaming.outputs.files import open_file
from depthmark.streaming.outputs.one_face import OneFace
from depthmark.streaming.outputs.senders import open_sender

ABOUT = RunMetadata(__version__, "hash", {}, POINT_NAMES)
FRAMES, EMPTY, FLAT = 12, 4, 11  # the clip has one frame with no face, and one without depth


def receiver():
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**20)
    udp.bind(("127.0.0.1", 0))
    return udp


def address(udp):
    return "{}:{}".format(*udp.getsockname())


def packets(udp):
    udp.setblocking(False)
    received = []
    while True:
        try:
            received.append(udp.recv(2**16))
        except BlockingIOError:
            return received


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """One run into every output: its folder, the API's results, and the packets."""
    folder = tmp_path_factory.mktemp("outputs")
    depth, color = DEMO["depth"][:FRAMES].copy(), DEMO["color"][:FRAMES].copy()
    depth[EMPTY] = color[EMPTY] = depth[FLAT] = 0
    clip = save_clip(folder / "=1+1, é.npz", depth=depth, color=color)
    files = [part for s in ("csv", "npz", "jsonl") for part in ("--out", folder / f"a.{s}")]
    with receiver() as opentrack, receiver() as vmc:
        sends = [
            "--send",
            f"opentrack://{address(opentrack)}?flip=x,yaw",
            "--send",
            f"vmc://{address(vmc)}",
        ]
        done = run("track", clip, *files, *sends, "--overlay", folder / "a.mp4", "--max-faces", 2)
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
        results = list(map(Tracker(max_faces=2).process, open_source(clip)))
        return folder, results, packets(opentrack), packets(vmc)


def test_csv_has_openface_s_columns_and_conventions(tracked):
    rows, (face,) = read_csv(tracked[0] / "a.csv"), tracked[1][9].faces
    start = (
        "frame face_id timestamp confidence success pose_Tx pose_Ty pose_Tz pose_Rx pose_Ry pose_Rz"
    )
    points = [f"{axis}_{n}" for axis in "xyXYZ" for n in range(68)]
    assert list(rows[0])[:351] == start.split() + points
    assert [row["frame"] for row in rows] == [str(n + 1) for n in range(FRAMES)]
    assert (rows[9]["face_id"], rows[9]["success"], rows[9]["timestamp"]) == ("0", "1", "0.3")
    assert rows[9]["source"] == "'=1+1, é.npz", "a spreadsheet must not run it"

    def cells(*names):
        return [float(rows[9][name]) for name in names]

    expected = np.c_[face.points_px, face.points_mm].T.ravel()
    assert cells(*points) == pytest.approx(expected, abs=1e-3)
    assert cells("pose_Tx", "pose_Ty", "pose_Tz") == pytest.approx(face.pose.position_mm, abs=1e-3)
    x, y, z = np.degrees(cells("pose_Rx", "pose_Ry", "pose_Rz"))
    rotation = rotation_from_angles(0, x, 0) @ rotation_from_angles(y, 0, z)
    assert rotation == pytest.approx(face.pose.matrix[:3, :3], abs=1e-4)
    ours = [face.pose.yaw_deg, face.distances_mm["mouth_opening"], face.blendshapes["jawOpen"]]
    ours += [face.points_head_mm[57, 1], face.sigma_mm[5], float(face.visible[30])]
    names = "yaw_deg mouth_opening_mm jawOpen head_Y_57 sigma_5 visible_30"
    assert cells(*names.split()) == pytest.approx(ours, abs=1e-3)


def test_what_is_missing_is_empty_and_never_zero(tracked):
    rows, arrays = read_csv(tracked[0] / "a.csv"), np.load(tracked[0] / "a.npz")
    filled = {name for name, cell in rows[EMPTY].items() if cell}
    assert filled == {"frame", "timestamp", "success", "source", "timestamp_ns"}
    assert (rows[FLAT]["X_30"], rows[FLAT]["mouth_width_mm"], rows[FLAT]["pose_assumed"]) == (
        "",
        "",
        "1",
    )
    assert float(rows[FLAT]["x_30"]) > 0
    assert arrays["face_id"][EMPTY] == -1
    for name in ("points_mm", "points_px", "visible", "pose", "blendshapes", "score"):
        assert np.isnan(arrays[name][EMPTY]).all()
    assert np.isnan(arrays["points_mm"][FLAT]).all()


def test_npz_and_json_lines_hold_the_results_and_say_where_they_came_from(tracked):
    folder, results, *_ = tracked
    arrays, (face,) = np.load(folder / "a.npz"), results[9].faces
    assert zipfile.ZipFile(folder / "a.npz").testzip() is None
    assert arrays["frame_index"].tolist() == list(range(FRAMES))
    assert (arrays["points_mm"][9] == face.points_mm).all()
    weights = dict(zip(arrays["blendshape_names"], arrays["blendshapes"][9], strict=True))
    assert weights["jawOpen"] == face.blendshapes["jawOpen"]
    line = json.loads((folder / "a.jsonl").read_text(encoding="utf-8").splitlines()[9])
    assert line["faces"][0]["distances_mm"] == face.distances_mm
    for suffix in ("csv", "npz", "jsonl"):
        about = json.loads((folder / f"a.{suffix}.about.json").read_bytes())
        assert (about["depthmark"], about["weights"]) == (__version__, Tracker().weights_hash)
        assert (about["settings"]["max_faces"], about["settings"]["smooth"]) == (2, True)


def test_the_overlay_has_every_frame_with_its_points_on_the_face(tracked):
    video = cv2.VideoCapture(str(tracked[0] / "a.mp4"))
    pictures = [video.read()[1].astype(int) for _ in range(FRAMES)]
    assert (video.read()[0], video.get(cv2.CAP_PROP_FPS)) == (False, 30)
    green = [np.argwhere(p[..., 1] - p[..., [0, 2]].max(axis=2) > 40) for p in pictures]
    assert len(green[EMPTY]) == 0
    green_px = green[0][:, None, ::-1] * 424 / pictures[0].shape[1]
    gaps_px = np.linalg.norm(green_px - tracked[1][0].faces[0].points_px, axis=2)
    assert np.median(gaps_px.min(axis=0)) < 2, "most points are drawn"
    assert np.median(gaps_px.min(axis=1)) < 2, "and little else"


def test_opentrack_gets_centimetres_and_degrees(tracked):
    poses = [face.pose for result in tracked[1] for face in result.faces]
    assert len(poses) == FRAMES - 1
    for packet, pose in zip(tracked[2], poses, strict=True):
        x, y, z = pose.position_mm / 10
        expected = (-x, -y, z, -pose.yaw_deg, -pose.pitch_deg, pose.roll_deg)  # y and pitch are up
        assert struct.unpack("<6d", packet) == pytest.approx(expected)


def test_vmc_turns_the_avatar_s_head_and_opens_its_mouth(tracked):
    assert max(map(len, tracked[3])) < 1400
    frames = []
    for timed in (each for packet in tracked[3] for each in OscPacket(packet).messages):
        frames += [[]] * (timed.message.address == "/VMC/Ext/OK")
        frames[-1].append((timed.message.address.removeprefix("/VMC/Ext/"), *timed.message.params))
    assert [frame[0][1] for frame in frames] == [int(n != EMPTY) for n in range(FRAMES)]
    (face,), (_, _, bone, gaze, *shapes, last) = tracked[1][9].faces, frames[9]
    assert (bone[:2], gaze[:2], last) == (("Bone/Pos", "Head"), ("Set/Eye", 1), ("Blend/Apply",))
    x, y, z, w = bone[-4:]
    # Unity's forward, and ours: the subject faces -z, with their right at -x and up at -y.
    forward = (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y))
    assert forward == pytest.approx(-face.pose.matrix[:3, :3] @ (0, 0, -1), abs=1e-5)
    weights = {name: weight for _, name, weight in shapes}
    assert all(isinstance(weight, float) for weight in weights.values())
    assert weights["A"] == weights["JawOpen"] == pytest.approx(face.blendshapes["jawOpen"])


def test_an_output_of_one_face_stays_on_it(tracked):
    result, chooser = tracked[1][0], OneFace()

    def pick(time_s, *ids, chooser=chooser, **changes):
        pose = result.faces[0].pose
        faces = [
            replace(result.faces[0], id=n, pose=replace(pose, position_mm=[0, 0, 900 - n]))
            for n in ids
        ]
        face = chooser.pick(replace(result, time_s=time_s, faces=faces, **changes))
        return face and face.id

    assert [pick(0), pick(0.1, 3, 5), pick(0.2, 3, 5, 8)] == [None, 5, 5], "the nearest at first"
    assert [pick(1.5, 3, 8), pick(1.5, 9, source="other"), pick(2, 5, 8)] == [None, None, 5]
    assert pick(5, 3, 8) == 8, "only once its id has ended"
    pinned = OneFace(3)
    assert [pick(t, *ids, chooser=pinned) for t, ids in enumerate([(8,), (3, 8)] + [(8,)] * 4)] == [
        None,
        3,
        *[None] * 4,
    ]


def test_an_npz_opens_after_every_save_as_it_grows(tracked, tmp_path):
    path, result = tmp_path / "a.npz", tracked[1][0]
    with closing(open_file(path, ABOUT)) as output:
        for first, count in ((0, 1), (1, 256), (256, 1300)):
            for index in range(first, count):
                output.write(replace(result, frame_index=index))
            wait_until(lambda count=count: len(np.load(path)["blendshapes"]) == count, 5)
            arrays = dict(np.load(path))
            assert arrays["frame_index"].tolist() == list(range(count))
            assert (arrays["points_mm"] == result.faces[0].points_mm).all()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.npz", "a.npz.about.json"]


@posix_only
@pytest.mark.alone
def test_live_files_outlast_an_engine_s_crash_and_survive_kill_9(start, tmp_path, endpoint):
    files = [part for s in ("csv", "npz", "jsonl") for part in ("--out", tmp_path / f"a.{s}")]
    live = start(*DEPTHMARK, "live", "--camera", "demo", "--publish", endpoint, *files)
    table = tmp_path / "a.csv"
    wait_until(lambda: table.exists() and len(read_csv(table)) > 10, STARTING_S)
    port = int(endpoint.rpartition(":")[2])
    next(
        process
        for process in live.family()
        if any(
            c.laddr.port == port and c.status == psutil.CONN_LISTEN
            for c in process.net_connections()
        )
    ).kill()
    wait_until(lambda: read_csv(table)[-1]["face_id"] == "1", 20)
    time.sleep(1)
    killed_ns = time.time_ns()
    live.kill_all()

    rows, arrays = read_csv(table), dict(np.load(tmp_path / "a.npz"))
    lines = list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines()))
    assert rows[0]["face_id"] == "0"
    assert None not in rows[-1].values()
    for times_ns in (
        arrays["timestamp_ns"],
        *([int(r["timestamp_ns"]) for r in rs] for rs in (rows, lines)),
    ):
        assert list(times_ns[:20]) == list(arrays["timestamp_ns"][:20])
        assert killed_ns - times_ns[-1] < 10**9
    assert np.isfinite(arrays["points_mm"][-1]).all()


def test_a_replay_a_subscriber_and_a_batch_write_what_track_does(
    tracked, start, tmp_path, endpoint
):
    (clip,), expected = tracked[0].glob("=*.npz"), (tracked[0] / "a.csv").read_bytes()
    subscriber = start(
        *DEPTHMARK, "subscribe", endpoint, "--count", FRAMES, "--out", tmp_path / "s.csv"
    )
    outputs = ["--out", tmp_path / "l.csv", "--overlay", tmp_path / "l.mp4", "--max-faces", 2]
    live = ["live", "--replay", clip, "--publish", endpoint, "--wait-for-subscriber", *outputs]
    assert run(*live).returncode == subscriber.process.wait(20) == 0
    assert (
        run("track", clip, "--out-dir", tmp_path, "--format", "csv", "--max-faces", 2).returncode
        == 0
    )
    about = (tracked[0] / "a.csv.about.json").read_bytes()
    for name in ("l.csv", "s.csv", f"{clip.name}.csv"):
        assert (tmp_path / name).read_bytes() == expected
        assert (tmp_path / f"{name}.about.json").read_bytes() == about
    assert cv2.VideoCapture(str(tmp_path / "l.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == FRAMES
    assert_one_line_error(run(*live), "l.csv", "--overwrite")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("127.0.0.1:4242", "expected opentrack://"),
        ("osc://127.0.0.1:4242", "expected opentrack://"),
        ("opentrack://127.0.0.1:port", "malformed"),
        ("opentrack://127.0.0.1?flip=up", "x,y,z"),
        ("vmc://127.0.0.1?flip=x", "not 'flip'"),
        ("vmc://127.0.0.1?id=first", "malformed"),
    ],
)
def test_a_bad_address_names_its_fault(url, words):
    with pytest.raises(DepthmarkError, match=words), ExitStack() as stack:
        open_sender(url, ABOUT, stack)


def test_a_batch_does_not_take_its_own_npz_files_for_input(tmp_path):
    save_clip(tmp_path / "a.npz", 1)
    for summary in ("1 done, 0 done before", "0 done, 1 done before"):
        done = run("track", tmp_path, "--out-dir", tmp_path, "--format", "npz", "--mode", "depth")
        assert (done.returncode, done.stdout) == (0, f"{summary}, 0 failed\n")
    assert np.load(tmp_path / "a.npz.npz")["points_mm"].shape == (1, 68, 3)


def test_a_bad_live_output_gets_one_line(endpoint, tmp_path):
    live = ["live", "--camera", "demo", "--publish", endpoint]
    assert_one_line_error(run(*live, "--send", "osc://127.0.0.1:1"), "osc://")
    assert_one_line_error(run(*live, "--overlay", tmp_path / "a.txt"), ".mp4")
    assert_one_line_error(run(*live, "--out", tmp_path / "none" / "a.csv"), "folder")


def test_lab_streaming_layer_in_a_network_of_its_own(tracked):
    """It listens on every interface, so it runs only where loopback is the only one."""
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("needs `unshare` and `ip`, and the right to make a network namespace")
    (clip,) = tracked[0].glob("=*.npz")
    command = [*isolated, sys.executable, ROOT / "tests" / "lsl_receiver.py", clip, str(FRAMES)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    assert "open to the local network" in done.stderr
    samples, (face,) = json.loads(done.stdout), tracked[1][9].faces
    assert [samples[9][f"{axis}_30"] for axis in "XYZ"] == pytest.approx(face["nose_tip"])
    assert samples[9]["yaw_deg"] == pytest.approx(face.pose.yaw_deg)
    assert samples[9]["time"] - samples[0]["time"] == pytest.approx(0.3)
    assert np.isnan([samples[EMPTY]["face_id"], samples[EMPTY]["X_30"]]).all()


def test_the_csv_example_draws(tracked, tmp_path):
    example = [sys.executable, ROOT / "examples" / "plot_csv.py", tracked[0] / "a.csv"]
    subprocess.run([*example, tmp_path / "a.png"], check=True)
    picture = cv2.imread(str(tmp_path / "a.png"))
    assert (np.ptp(picture, axis=2) > 80).sum() > 2000, "coloured lines"
