from contextlib import suppress

import msgpack
import numpy as np
import pytest
from helpers import DEMO, damage, damaged
from hypothesis import given, settings
from hypothesis import strategies as st

from depthmark import DepthmarkError, Frame, Result, Tracker, open_source
from depthmark.streaming import wire
from depthmark.streaming.sockets import checked_endpoint
from depthmark.streaming.status import SourceStatus, Status

FRAME = Frame(
    depth=DEMO["depth"][0, 100:104, 200:206],
    depth_scale=0.001,
    K=DEMO["K"],
    color=DEMO["color"][0, :5, :7],
    color_K=DEMO["K"] * [[2], [2], [1]],
    color_distortion=np.arange(5) / 100,
    depth_to_color=np.eye(4),
    infrared=np.ones((4, 6), np.uint8),
    timestamp_ns=2**60 + 1,
    source="café",
    index=7,
)
PARTS = [bytes(part) for part in wire.encode_frame_message(wire.FrameMessage(FRAME, 5, True))]
STATUS = Status("run", 1, "no face", 2, 3, {"a": SourceStatus("no face", 30.0, 2.0, 0, 4, 5)}, {})
anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def result():
    return Tracker().process(next(iter(open_source("demo"))))


def test_a_result_arrives_exactly(result):
    decoded, sequence = wire.decode_result(wire.encode_result(result, 9))
    assert sequence == 9
    np.testing.assert_equal(wire.result_map(decoded), wire.result_map(result))


def test_a_result_is_a_topic_and_plain_msgpack(result):
    topic, _, payload = wire.encode_result(result, 0).partition(b" ")
    message = msgpack.unpackb(payload)
    assert (topic, message["version"], message["source"]) == (b"result", 1, "demo")
    assert message["faces"][0]["points_mm"][30] == result.faces[0].points_mm[30].tolist()


def test_a_frame_and_a_status_arrive_exactly():
    np.testing.assert_equal(vars(wire.decode_frame_message(PARTS).frame), vars(FRAME))
    assert wire.decode_status(wire.encode_status(STATUS)) == STATUS


def test_a_later_version_is_refused_by_name():
    with pytest.raises(DepthmarkError, match="version 2"):
        wire.decode_result(wire.RESULT_TOPIC + msgpack.packb({"version": 2}))


@settings(max_examples=400)
@given(damage, st.binary())
def test_any_bytes_give_a_message_or_a_clear_error(result, harm, junk):
    for decode, data, kind in [
        (lambda data: wire.decode_result(data)[0], wire.encode_result(result, 0), Result),
        (wire.decode_status, wire.encode_status(STATUS), Status),
        (lambda data: wire.decode_frame_message([data, *PARTS[1:]]), PARTS[0], wire.FrameMessage),
        (
            lambda data: wire.decode_frame_message([PARTS[0], data, *PARTS[2:]]),
            PARTS[1],
            wire.FrameMessage,
        ),
    ]:
        for message in (damaged(data, *harm), junk):
            with suppress(DepthmarkError):
                assert isinstance(decode(message), kind)


@settings(max_examples=500)
@given(st.data(), anything)
def test_any_value_in_a_frames_header_gives_a_result_or_a_clear_error(tracker, data, value):
    header = msgpack.unpackb(PARTS[0])
    holder = data.draw(
        st.sampled_from([header, header["frame"], header["frame"], header["images"][0]])
    )
    holder[data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else [0, 1, 2]))] = (
        value
    )
    with suppress(DepthmarkError):
        frame_message = wire.decode_frame_message([msgpack.packb(header), *PARTS[1:]])
        assert (
            wire.decode_result(wire.encode_result(tracker.process(frame_message.frame), 0))[0].faces
            == []
        )


@pytest.fixture(scope="module")
def tracker():
    return Tracker()


@pytest.mark.parametrize("host", ["0.0.0.0", "*", "192.0.2.1", "[::]", "eth0", "127.0.0.1.example"])
def test_beyond_loopback_needs_keys(host):
    endpoint = f"tcp://{host}:5556"  # only checked: no socket is made
    assert checked_endpoint(endpoint, has_keys=True) == endpoint
    with pytest.raises(DepthmarkError, match="depthmark keys"):
        checked_endpoint(endpoint, has_keys=False)


@pytest.mark.parametrize(
    "endpoint", ["5556", "tcp://127.0.0.1", "tcp://127.0.0.1:70000", "ipc:///a"]
)
def test_a_malformed_endpoint_is_named(endpoint):
    with pytest.raises(DepthmarkError, match="is not an endpoint"):
        checked_endpoint(endpoint, has_keys=True)
