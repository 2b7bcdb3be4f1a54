"""What the live page is told, and who may ask, without a browser."""

import http.client
import json
import socket
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from helpers import demo_frame
from made_up import FRAME, face_at, free_port, publish
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from depthmark import Frame, Result
from depthmark.viewing.advice import advise
from depthmark.viewing.drawing import GAZE_RGB, draw, gaze_px
from depthmark.viewing.events import EventLog
from depthmark.viewing.page import Page, PageRequest
from depthmark.viewing.server import PageServer


@pytest.fixture
def page():
    return Page(EventLog((), []), None)


@pytest.fixture
def server(page):
    with closing(PageServer(page, free_port())) as serving:
        yield serving


def open_socket(server, origin=None, host=None):
    """Whatever the headers name, the connection goes to the test's own server."""
    own = socket.create_connection(("127.0.0.1", server.port))
    return connect(f"ws://{host or f'127.0.0.1:{server.port}'}/updates", sock=own, origin=origin)


def get(server, path="/", host="127.0.0.1"):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("GET", path, headers={"Host": host})
        return connection.getresponse()


def test_only_its_own_page_may_connect(server):
    port = server.port
    hosts = (f"127.0.0.1:{port}", "localhost:9000", f"a.test:{port}")  # ssh may change the port.
    assert [get(server, host=host).status for host in hosts] == [200, 200, 403]
    assert [get(server, path).status for path in ("/page.js", "/../page.py")] == [200, 404]
    policy = get(server).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy

    with open_socket(server, server.url) as own:
        own.send("{}")
        assert json.loads(own.recv(5))["state"] == "no frames"
    for origin in ("http://a.test", "null", f"http://127.0.0.1:{port + 1}"):
        with pytest.raises(InvalidStatus, match="403"):
            open_socket(server, origin)
    with pytest.raises(InvalidStatus, match="403"):  # This name was pointed at loopback.
        open_socket(server, f"http://a.test:{port}", f"a.test:{port}")


@pytest.mark.parametrize("message", ["[", '{"face_id": "1"}', '{"mark": "erase"}', " " * 5000])
def test_a_malformed_request_ends_only_its_own_connection(server, message):
    with open_socket(server) as bad, open_socket(server) as good:
        bad.send(message)
        with pytest.raises(ConnectionClosedError):
            bad.recv(5)
        good.send("{}")
        assert good.recv(5)


def test_a_port_that_is_taken_gives_way_to_a_later_one(page, server):
    with closing(PageServer(page, server.port)) as second:
        assert second.port > server.port
        assert get(second).status == 200


def test_no_frame_is_asked_for_until_a_page_watches(page):
    publish(page, 0)
    assert page.next_frame_source() is None
    page.has_news(PageRequest())
    assert "camera" in [page.next_frame_source() for _ in range(3)]
    assert page.next_frame_source() is None, "at most 15 a second"


def test_a_result_that_waited_in_a_queue_is_not_live(page):
    publish(page, 0, face_at(), frame=FRAME, age_s=5)
    update = page.update(PageRequest())
    assert (update["state"], "image" in update, "face" in update) == ("no frames", False, False)
    publish(page, 5, face_at())
    update = page.update(PageRequest())
    assert (update["state"], "image" in update) == ("tracking", False)


def test_the_nearest_person_is_kept_until_gone_and_then_the_plots_start_anew(page):
    def shown():
        update = page.update(PageRequest())
        yaws = update["plots"]["charts"][0]["curves"]["yaw"]
        return update["state"], update["face_id"], np.isfinite(yaws).sum()

    near, far = face_at([0, 0, 500], id=1), face_at([0, 0, 900], id=2)
    publish(page, 0, far, near)
    publish(page, 1, far)
    assert shown() == ("tracking", 1, 1)
    publish(page, 2, far)
    publish(page, 3, far)
    assert shown() == ("tracking", 2, 4)


def test_a_silent_camera_is_named_and_one_that_was_chosen_stays_chosen(page):
    publish(page, 0, face_at(), source="side", age_s=5)
    publish(page, 0, face_at(), source="front")
    update = page.update(PageRequest())
    assert (update["source"], update["advice"]) == ("front", ["The camera side sends no frames."])
    assert page.update(PageRequest(run_id="run", source="side"))["state"] == "no frames"
    assert page.update(PageRequest(run_id="earlier", source="side"))["source"] == "front"


def wall(mm, grey=128):
    return demo_frame(depth=np.full((240, 424), mm, np.uint16), color=FRAME.color * 0 + grey)


COLOR_ONLY, DARK = Frame(color=FRAME.color), replace(FRAME, color=FRAME.color // 10)


@pytest.mark.parametrize(
    ("frame", "face", "words"),
    [
        (FRAME, face_at(), []),
        (FRAME, None, []),
        (demo_frame(), face_at(route="depth"), []),
        (COLOR_ONLY, face_at(metric=False), []),
        (wall(600, grey=60), face_at(), []),
        (wall(160), None, ["Too near"]),
        (wall(180), face_at([0, -35, 180]), ["Too near", "partly out"]),
        (wall(0), face_at([0, -35, 280], metric=False), ["Too near for the camera"]),
        (wall(0), None, ["too near or too far"]),
        (wall(2200), None, ["2.2 m away"]),
        (wall(2200), face_at([0, 0, 2200]), ["Too far"]),
        (wall(0), face_at([0, 0, 2200], metric=False), ["Too far for millimetres"]),
        (COLOR_ONLY, face_at([0, 0, 1200], metric=False), ["Too far"]),
        (wall(600), face_at(metric=False), ["Is it a picture?"]),
        (DARK, face_at(route="depth"), ["Too dark"]),
        (DARK, None, ["Too dark"]),
        (wall(600), face_at([350, 0, 600]), ["partly out of the frame"]),
        (wall(600), face_at([3500, 0, 600]), ["Too far", "partly out of the frame"]),
        (FRAME, face_at(visible=np.arange(68) < 30), ["covered"]),
    ],
)
def test_the_advice_names_what_is_wrong(frame, face, words):
    advice = advise(frame, face)
    assert len(advice) == len(words), advice
    assert all(each in sentence for each, sentence in zip(words, advice, strict=True)), advice


def test_the_gaze_is_drawn_from_the_iris_and_not_for_a_shut_eye():
    face = face_at()  # Its right eye looks along +x and +y, and its left eye has no gaze.
    (iris, target), (_, missing) = gaze_px(FRAME, face)
    assert iris == pytest.approx(face.iris_px[0])
    assert (target - iris > 10).all()
    assert np.isnan(missing).all()

    def gaze_pixels(drawn_face):
        image = draw(FRAME, Result("run", "camera", 0, 0, 0, [drawn_face]))
        return (np.abs(image - np.array(GAZE_RGB)).max(axis=-1) < 60).sum()

    assert gaze_pixels(face) > 10
    assert gaze_pixels(face_at(iris_px=None, iris_mm=None, gaze_by_eye=None)) == 0
