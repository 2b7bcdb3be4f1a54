import http.client
import re
import shutil
import socket
from contextlib import closing
from urllib.parse import urlsplit

import cv2
import numpy as np
import psutil
import pytest
import viser
from helpers import DEPTHMARK, STARTING_S, free_endpoint, fresh_result, posix_only, wait_until
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from depthmark.viewing.server import PrivateServer


def free_port():
    return int(free_endpoint().rpartition(":")[2])


def test_only_its_own_page_may_connect_and_nothing_is_shared(monkeypatch):
    def tunnel(*_):
        raise AssertionError("it asked for a share link")

    monkeypatch.setattr("viser._viser.ViserTunnel", tunnel)
    server = PrivateServer(free_port())
    port = server.get_port()

    def page(host):
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/", headers={"Host": host})
            return connection.getresponse()

    def first_message(origin, host=f"127.0.0.1:{port}"):
        options = {"origin": origin, "subprotocols": [f"viser-v{viser.__version__}"]}
        with connect(
            f"ws://{host}", sock=socket.create_connection(("127.0.0.1", port)), **options
        ) as ws:
            return ws.recv(5)

    try:
        assert [page(f"{name}:{port}").status for name in ("127.0.0.1", "localhost", "a.test")] == [
            200,
            200,
            403,
        ]
        assert "frame-ancestors 'none'" in page("localhost").headers["Content-Security-Policy"]
        assert first_message(f"http://127.0.0.1:{port}")
        for origin in ("http://a.test", "null", f"http://127.0.0.1:{port + 1}"):
            with pytest.raises(InvalidStatus, match="403"):
                first_message(origin)
        with pytest.raises(InvalidStatus, match="403"):  # a name that was pointed at loopback
            first_message(f"http://a.test:{port}", f"a.test:{port}")
        assert server.request_share_url() is None
    finally:
        server.stop()


@posix_only
@pytest.mark.alone
def test_the_page_shows_the_face_in_a_browser_and_never_holds_up_the_engine(
    start, endpoint, subscriber
):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    viewing = ["--view", "--view-port", free_port()]
    live = start(*DEPTHMARK, "live", "--camera", "demo", "--publish", endpoint, *viewing)
    url = wait_until(lambda: re.search(r"http://\S+", live.output), STARTING_S)[0]
    listening = [
        (connection.laddr, process)
        for process in live.family()
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert {place.ip for place, _ in listening} == {"127.0.0.1"}
    (viewer,) = (process for place, process in listening if place.port == urlsplit(url).port)

    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page(
            viewport={"width": 800, "height": 500}
        )
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url.removeprefix("blob:")))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        page.wait_for_function(
            "() => /id 0, fused/.test(document.querySelector('textarea')?.value)", timeout=60_000
        )
        assert page.locator(".uplot").count() == 3
        assert page.get_by_text("shape index").count() == 1

        def shows_landmarks_in_3d():
            png = page.screenshot(clip={"x": 0, "y": 0, "width": 400, "height": 500})
            blue, green, red = cv2.split(cv2.imdecode(np.frombuffer(png, np.uint8), 1).astype(int))
            return (green - np.maximum(red, blue) > 100).sum() > 100

        wait_until(shows_landmarks_in_3d, 60)
        assert all(each.startswith((url, "data:")) for each in asked)
        assert errors == []
        viewer.suspend()  # while it still wants frames

    first = fresh_result(subscriber, 5).frame_index
    indices = [subscriber.recv(1).frame_index for _ in range(30)]
    assert indices[-1] - first <= 35
