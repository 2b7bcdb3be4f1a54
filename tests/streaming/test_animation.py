"""What an avatar, Unreal and Blender get: VMC, Live Link and .glb."""

import json
import math
import socket
import struct
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from helpers import damage, damaged, result_with, whole_face
from hypothesis import given
from pythonosc.osc_packet import OscPacket
from trimesh.transformations import quaternion_matrix

from depthmark import MESH_TRIANGLES, DepthmarkError, Pose, mesh
from depthmark.geometry import rigid_transform, rotation_from_angles
from depthmark.names import BLENDSHAPES, POINT_NAMES
from depthmark.streaming.gltf import GlbBuilder
from depthmark.streaming.outputs.base import RunMetadata
from depthmark.streaming.outputs.files import open_file
from depthmark.streaming.outputs.livelink import CURVES
from depthmark.streaming.outputs.senders import open_sender
from depthmark.streaming.vrm import read_avatar_bones

ABOUT = RunMetadata("0.4.0", "hash", {}, POINT_NAMES)
HEAD = rotation_from_angles(30, -20, 10)  # to the subject's right, and up
EYE = rotation_from_angles(-15, 5, 0)  # within the head: to the subject's left, and down
GAZE = HEAD @ EYE @ (0, 0, -1)
FACE = whole_face(
    pose=Pose.from_matrix(rigid_transform(HEAD, np.array([10, 20, 600]))),
    gaze=GAZE,
    gaze_by_eye=np.stack([GAZE, GAZE * np.nan]),
    blendshapes={name: (n + 1) / 64 for n, name in enumerate(BLENDSHAPES)}
    | {"eyeLookOutLeft": 0.25, "eyeLookInRight": 0.75},
)
NODES = [{"translation": [0.01, 0.09, 0.02]}, {"translation": [0.03, 0.05, -0.04]}]
BONES = {"head": {"node": 0}, "rightEye": {"node": 1}, "leftEye": {"node": 1}}
VRM_0 = {"VRM": {"humanoid": {"humanBones": [{"bone": k} | v for k, v in BONES.items()]}}}
VRM_1 = {"VRMC_vrm": {"humanoid": {"humanBones": BONES}}}


def sent(url, *faces):
    """The packets for one result with each face."""
    packets = []
    with ExitStack() as stack:
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        sender = open_sender(url.format("{}:{}".format(*udp.getsockname())), ABOUT, stack)
        for index, face in enumerate(faces):
            sender.write(result_with(*filter(None, [face]), index=index + 45))
        with suppress(BlockingIOError):
            while True:
                packets.append(udp.recv(2**16))
    return packets


def vmc_messages(url):
    packets = sent(url, FACE)
    assert max(map(len, packets)) < 1400
    messages = [timed.message for packet in packets for timed in OscPacket(packet).messages]

    def named(address):
        return {m.params[0]: m.params[1:] for m in messages if m.address == f"/VMC/Ext/{address}"}

    return named("Bone/Pos"), named("Blend/Val"), named("Set/Eye")


def rotation_of(x, y, z, w):
    return quaternion_matrix([w, x, y, z])[:3, :3]


def test_vmc_sends_every_shape_and_the_gaze_but_moves_no_eye_that_it_cannot_place():
    bones, shapes, targets = vmc_messages("vmc://{}")
    assert list(bones) == ["Head"]
    assert rotation_of(*bones["Head"][3:]) == pytest.approx(HEAD, abs=1e-6)
    assert targets[1] == pytest.approx(EYE @ (0, 0, 1), abs=1e-6)
    assert targets[1][0] < 0 and targets[1][1] < 0, "Unity's left, and down"
    assert shapes["LookLeft"] == [0.5]
    for name, weight in FACE.blendshapes.items():
        assert shapes[name[0].upper() + name[1:]] == [weight]


@pytest.mark.parametrize(("extensions", "to_unity"), [(VRM_0, (1, 1, -1)), (VRM_1, (-1, 1, 1))])
def test_vmc_leaves_an_avatar_s_bones_where_they_are(tmp_path, extensions, to_unity):
    avatar = tmp_path / "my avatar.vrm"
    avatar.write_bytes(GlbBuilder().pack({"nodes": NODES, "extensions": extensions}))
    bones, *_ = vmc_messages(f"vmc://{{}}?avatar={avatar}")
    assert list(bones) == ["Head", "RightEye"], "the left eye is shut"
    for values, node, rotation in zip(bones.values(), NODES, (HEAD, EYE), strict=True):
        assert values[:3] == pytest.approx(np.multiply(node["translation"], to_unity))
        assert rotation_of(*values[3:]) == pytest.approx(rotation, abs=1e-6)


@given(damage)
def test_any_bytes_give_an_avatar_or_a_clear_error(tmp_path, harm):
    avatar = tmp_path / "a.vrm"
    avatar.write_bytes(damaged(GlbBuilder().pack({"nodes": NODES, "extensions": VRM_0}), *harm))
    try:
        assert np.isfinite(read_avatar_bones(avatar)["Head"]).all()
    except DepthmarkError as error:
        assert "a.vrm" in str(error)


def test_live_link_packets_have_unreal_s_layout_and_hold_what_is_hidden():
    hidden = replace(FACE, blendshapes={"jawOpen": 1.0}, gaze=None, gaze_by_eye=None)
    packets = sent("livelink://{}?name=Ann&flip=roll", FACE, None, hidden)
    first, second = (struct.unpack(">Bi36si3sifiiB61f", packet) for packet in packets)
    assert (*first[:2], *first[3:10]) == (6, 36, 3, b"Ann", 90, 0.0, 60, 1, 61)
    values, weights = first[10:], FACE.blendshapes
    places = {"eyeBlinkLeft": 0, "eyeLookInRight": 9, "jawOpen": 17, "noseSneerRight": 50}
    assert [values[n] for n in places.values()] == [weights[name] for name in places]
    assert set(weights) <= set(CURVES[:52])
    expected_deg = [-30, 20, 10, 0, 0, 0, -15, 5, 0]
    assert list(map(math.degrees, values[52:])) == pytest.approx(expected_deg, abs=1e-4)
    assert second[10:] == (*values[:17], 1.0, *values[18:])


def read_glb(path):
    """The document, and a function that gives an accessor's floats."""
    data = path.read_bytes()
    total, size = struct.unpack_from("<II", data, 8)
    assert total == len(data)
    document = json.loads(data[20 : 20 + size])

    def floats(number):
        accessor = document["accessors"][number]
        view = document["bufferViews"][accessor["bufferView"]]
        values = np.frombuffer(data, "<f4", view["byteLength"] // 4, 28 + size + view["byteOffset"])
        return values.reshape(accessor["count"], -1)

    return document, floats


def write_glb(path, results):
    with closing(open_file(path, ABOUT)) as output:
        for result in results:
            output.write(result)
    return read_glb(path)


def test_a_glb_plays_the_person_s_own_mesh_in_metres_with_y_up(tmp_path):
    coefficients = FACE.mesh_coefficients.copy()
    jaw = mesh.WEIGHTS.start + mesh.load_mesh_model().shape_names.index("jawOpen")
    coefficients[jaw] = 0.5
    face = replace(FACE, blendshapes={"jawOpen": 0.5}, mesh_coefficients=coefficients)
    document, floats = write_glb(tmp_path / "a.glb", [result_with(face, index=30)])
    (head,), (animation,) = document["meshes"], document["animations"]
    (primitive,) = head["primitives"]
    position, rotation, weights = (floats(each["output"]) for each in animation["samplers"])
    assert floats(animation["samplers"][0]["input"]).tolist() == [[1.0]]
    assert head["extras"]["targetNames"][weights.argmax()] == "jawOpen"
    targets = np.array([floats(target["POSITION"]) for target in primitive["targets"]])
    shaped_m = floats(primitive["attributes"]["POSITION"]) + np.tensordot(weights[:, 0], targets, 1)
    played_m = shaped_m @ rotation_of(*rotation[0]).T + position
    expected_mm = mesh.head_mesh_mm(coefficients) @ HEAD.T + (10, 20, 600)
    assert played_m * (1000, -1000, -1000) == pytest.approx(expected_mm, abs=0.01)
    assert floats(primitive["attributes"]["NORMAL"])[:, 2].mean() > 0.3, "it faces the viewer"
    assert len(trimesh.load_mesh(tmp_path / "a.glb", process=False).faces) == len(MESH_TRIANGLES)


def test_a_glb_bridges_gaps_and_never_spins_or_runs_backwards(tmp_path):
    def face(roll_deg, **weights):
        pose = Pose.from_matrix(rigid_transform(rotation_from_angles(0, 0, roll_deg), np.ones(3)))
        return whole_face(pose=pose, blendshapes=weights, mesh_coefficients=None)

    faces = {0: [face(179, jawOpen=0.0)], 1: [face(-179)], 2: [], 4: [face(179, jawOpen=1.0)]}
    results = [result_with(*each, index=index) for index, each in faces.items()]
    document, floats = write_glb(tmp_path / "a.glb", [*results, replace(results[0], run_id="new")])
    samplers = document["animations"][0]["samplers"]
    assert floats(samplers[0]["input"])[:, 0] * 30 == pytest.approx([0, 1, 4, 5])
    rotations, weights = floats(samplers[1]["output"]), floats(samplers[2]["output"])
    assert (np.sum(rotations[1:] * rotations[:-1], axis=1) > 0.99).all()
    assert weights.reshape(4, -1).sum(axis=1) == pytest.approx([0, 0.25, 1, 0])


def test_a_glb_without_a_face_is_an_empty_scene(tmp_path):
    document, _ = write_glb(tmp_path / "a.glb", [result_with()])
    assert (document["scenes"], "meshes" in document) == ([{}], False)
