"""Every field of a face reaches every output, and what 0.3.0 wrote stays where it was."""

import csv
import dataclasses
import hashlib
import json
import math
from contextlib import closing

import msgpack
import numpy as np
import pytest
from helpers import result_with, whole_face

from depthmark import DepthmarkError, Face
from depthmark.names import ACTION_UNITS, BLENDSHAPES, POINT_NAMES
from depthmark.streaming import wire
from depthmark.streaming.fields import FIELDS
from depthmark.streaming.outputs.base import RunMetadata
from depthmark.streaming.outputs.files import open_file
from depthmark.streaming.outputs.table import Table

ABOUT = RunMetadata("0.4.0", "hash", {}, POINT_NAMES)
NEWER = ("iris_px", "iris_mm", "gaze", "gaze_by_eye", "mesh_coefficients")
WHOLE, BARE = whole_face(), whole_face(**dict.fromkeys(NEWER), action_units={})


def written(path):
    with closing(open_file(path, ABOUT)) as output:
        for index, faces in enumerate([[WHOLE], [BARE], []]):
            output.write(result_with(*faces, index=index))
    return path


def digest(labels):
    return hashlib.sha256(",".join(labels).encode()).hexdigest()[:12]


def test_every_field_of_a_face_is_declared():
    declared = {field.name for field in FIELDS} | {"id", "score", "route", "pose", "names"}
    assert declared == {field.name for field in dataclasses.fields(Face)}


@pytest.mark.parametrize("face", [WHOLE, BARE])
def test_the_wire_carries_every_field(face):
    decoded, _ = wire.decode_result(wire.encode_result(result_with(face), 0))
    np.testing.assert_equal(wire.result_map(decoded), wire.result_map(result_with(face)))


def test_an_engine_of_0_3_0_is_understood_and_an_older_one_is_not():
    message = msgpack.unpackb(wire.encode_result(result_with(WHOLE), 0).partition(b" ")[2])
    for name in (*NEWER, "action_units"):
        del message["faces"][0][name]
    (face,) = wire.decode_result(msgpack.packb(message))[0].faces
    assert (face.gaze, face.action_units, face.distances_mm) == (None, {}, WHOLE.distances_mm)
    del message["faces"][0]["distances_mm"]
    with pytest.raises(DepthmarkError, match="distances_mm"):
        wire.decode_result(msgpack.packb(message))


def test_the_csv_gains_openface_s_gaze_and_action_units_after_its_earlier_columns(tmp_path):
    with written(tmp_path / "a.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert digest(header[:735]) == "6d82d449fced", "the columns of 0.3.0 have moved"
    assert len(set(header)) == len(header) and set(BLENDSHAPES) < set(header)
    whole, bare, empty = (dict(zip(header, row, strict=True)) for row in rows)
    expected = {
        "gaze_0_x": 0.36,
        "gaze_0_z": -0.8,
        "gaze_y": 0.48,
        "gaze_angle_x": math.atan(0.36 / 0.8),
        "gaze_angle_y": math.atan(0.48 / 0.8),
        "right_iris_y": 190,
        "right_iris_X": -31,
        "AU12_r": 2.5,
        "AU01_r": 0.25,
        "mesh_13": 1.5,
    }
    assert {name: float(whole[name]) for name in expected} == pytest.approx(expected, abs=1e-5)
    assert (whole["AU12_c"], whole["AU01_c"]) == ("1", "0")
    assert {whole[name] for name in ("AU26_r", "AU26_c", "gaze_1_x", "left_iris_Z")} == {""}
    assert {row[name] for row in (bare, empty) for name in header[735:]} == {""}


def test_the_npz_and_json_lines_carry_every_field(tmp_path):
    arrays = np.load(written(tmp_path / "a.npz"))
    lines = list(map(json.loads, written(tmp_path / "a.jsonl").read_text().splitlines()))
    for name in NEWER:
        np.testing.assert_equal(arrays[name][0], getattr(WHOLE, name))
        np.testing.assert_equal(np.float32(lines[0]["faces"][0][name]), getattr(WHOLE, name))
        assert np.isnan(arrays[name][1:]).all() and lines[1]["faces"][0][name] is None
    assert tuple(arrays["action_unit_names"]) == ACTION_UNITS
    intensities = zip(ACTION_UNITS, arrays["action_units"][0], strict=True)
    assert {name: value for name, value in intensities if value >= 0} == WHOLE.action_units
    assert lines[0]["faces"][0]["action_units"] == WHOLE.action_units


def test_lab_streaming_layer_gains_channels_after_its_earlier_ones():
    from depthmark.streaming.outputs.lsl import channel_labels

    table = Table(POINT_NAMES)
    labels = channel_labels(table)
    assert digest(["face_id", *labels[:249]]) == "07e7c15efdba", "the channels of 0.3.0 have moved"
    values = table.values(table.rows(result_with(WHOLE)))[0, table.places(labels)]
    sample = dict(zip(labels, values, strict=True))
    names = ("confidence", "pose_Ty", "Z_30", "jawOpen", "right_iris_Z", "gaze_0_x", "AU12_r")
    expected = (0.75, 20, WHOLE.points_mm[30, 2], 0.5, 598, 0.36, 2.5)
    assert [sample[name] for name in names] == pytest.approx(expected)


def test_points_of_another_scheme_are_refused_rather_than_mislabelled():
    with pytest.raises(DepthmarkError, match="other points"):
        Table(POINT_NAMES[::-1]).rows(result_with(WHOLE))
