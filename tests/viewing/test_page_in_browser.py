"""The live page in a real browser. Most tests publish made-up results; the last two run `live`."""

import csv
import re
import shutil
import threading
import time
from urllib.parse import urlsplit

import cv2
import numpy as np
import psutil
import pytest
from helpers import DEMO, DEPTHMARK, STARTING_S, fresh_result, posix_only, wait_until
from made_up import DEMO_HEAD_MM, FRAME, face_at, free_port, publish
from playwright.sync_api import expect, sync_playwright

from depthmark.models.weight_files import route_folders
from depthmark.viewing.drawing import GAZE_RGB, VISIBLE_RGB
from depthmark.viewing.events import EventLog
from depthmark.viewing.maps import AttributeMaps
from depthmark.viewing.page import Page
from depthmark.viewing.server import PageServer

pytestmark = pytest.mark.alone

STARTING_MS = 1000 * STARTING_S
# This gives the number of a canvas's pixels that have a colour, or any, and their mean place.
FIND_PIXELS = """(canvas, rgb) => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0, x = 0, y = 0;
    for (let i = 0; i < width * height; i++) {
        if (!data[4 * i + 3] || rgb?.some((level, n) => Math.abs(data[4 * i + n] - level) > 30)) continue;
        count++, x += (i % width) / width, y += i / width / height;
    }
    return [count, x / count, y / count];
}"""  # noqa: E501


class MadeUpRun:
    """A viewer that is sent `faces` 30 times a second, or nothing while they are None."""

    def __init__(self, maps, port=None, frame=FRAME, events=None, run_id="run"):
        self.faces, self._frame, self._run_id = [face_at()], frame, run_id
        self.page = Page(events or EventLog((), []), maps)
        self.server = PageServer(self.page, port or free_port())
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._publish)
        self._thread.start()

    def _publish(self):
        start_s = time.monotonic()
        while not self._ended.wait(1 / 30):
            if (faces := self.faces) is not None:
                frame = None if self.page.next_frame_source() is None else self._frame
                time_s = time.monotonic() - start_s
                publish(self.page, time_s, *faces, frame=frame, run_id=self._run_id)

    def close(self):
        if not self._ended.is_set():
            self._ended.set()
            self._thread.join()
            self.server.close()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def tab(browser):
    """Every test also checks that the page raises no error, and asks no other host."""
    tab, asked, errors = browser.new_page(viewport={"width": 1000, "height": 650}), [], []
    tab.on("request", lambda request: asked.append(request.url))
    tab.on("websocket", lambda socket: asked.append(socket.url))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    yield tab
    own = urlsplit(tab.url).netloc
    tab.close()
    assert {urlsplit(url).netloc for url in asked} == {own}
    assert errors == []


@pytest.fixture(scope="module")
def maps():
    maps = AttributeMaps(route_folders(None)["depth"] / "landmarker.onnx")
    Page(EventLog((), []), maps).warm_up()
    return maps


@pytest.fixture
def made_up_run(maps):
    runs = []

    def begin(**options):
        runs.append(MadeUpRun(maps, **options))
        return runs[-1]

    yield begin
    for run in runs:
        run.close()


def await_state(tab, state, timeout_ms=5000):
    expect(tab.locator("#state")).to_have_text(state, timeout=timeout_ms)


def open_tracking(tab, url, timeout_ms=5000):
    tab.goto(url)
    await_state(tab, "Tracking", timeout_ms)
    wait_until(lambda: pixels(tab, "#image", VISIBLE_RGB)[0], 5)


def pixels(tab, canvas, rgb=None):
    return tab.locator(canvas).first.evaluate(FIND_PIXELS, rgb)


def assert_shows_no_face(tab):
    assert [pixels(tab, canvas)[0] for canvas in ("#image", "#cloud", "#maps canvas")] == [0, 0, 0]
    assert tab.locator("#distance").text_content() == "–"  # noqa: RUF001


def curve(tab, title="Mouth, mm"):
    """The pieces of a plot's first curve, each as the (N, 2) places of its samples."""
    path = tab.evaluate(
        "title => document.querySelector(`[aria-label='${title}'] .curve`).getAttribute('d')", title
    )
    pieces = (re.findall(r"([\d.]+) ([\d.]+)", piece) for piece in path.split("M")[1:])
    return [np.array(piece, float) for piece in pieces]


def listener(live, address):
    """The process that listens at an address, if any does yet. All must keep to loopback."""
    listening = {
        connection.laddr: process
        for process in live.family()
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert {place.ip for place in listening} == {"127.0.0.1"}
    return listening.get(("127.0.0.1", urlsplit(address).port))


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_tracked_face_is_shown_whole_and_stays_in_the_3d_view_when_it_is_turned(tab, made_up_run):
    open_tracking(tab, made_up_run().server.url)
    assert tab.title() == "Tracking – depthmark"  # noqa: RUF001
    expect(tab.locator("#fps")).to_have_text(re.compile(r"^(2\d|30) fps"))
    assert tab.locator("#distance").text_content() == f"{np.linalg.norm(DEMO_HEAD_MM) / 1e3:.2f} m"
    assert tab.locator("#advice").text_content() == "The face is well placed."
    assert tab.locator("#maps figcaption").count() == 5
    assert pixels(tab, "#maps canvas", (0, 0, 0))[0] < 0.8 * pixels(tab, "#maps canvas")[0]
    labels = tab.locator("[aria-label='Head pose, degrees'] text").all_text_contents()
    assert {"0", "20", "0 s"} <= set(labels)

    for canvas in ("#image", "#cloud"):
        assert pixels(tab, canvas, GAZE_RGB)[0] > 4
    with_mesh = tab.locator("#image").screenshot()
    tab.get_by_label("Mesh").uncheck()
    wait_until(lambda: tab.locator("#image").screenshot() != with_mesh, 5)

    box, before = tab.locator("#cloud").bounding_box(), pixels(tab, "#cloud", VISIBLE_RGB)
    tab.mouse.move(box["x"] + 200, box["y"] + 20)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 20, box["y"] + 60, steps=3)
    after = pixels(tab, "#cloud", VISIBLE_RGB)
    assert after != before
    assert after[1:] == pytest.approx([0.5, 0.5], abs=0.1)


def test_a_stopped_camera_removes_the_face_and_leaves_a_gap_that_a_reload_keeps(tab, made_up_run):
    run = made_up_run()
    run.faces = []  # The oldest samples are then missing values, which must not blank the plot.
    tab.goto(run.server.url)
    await_state(tab, "No face")
    run.faces = [face_at()]
    wait_until(lambda: sum(map(len, curve(tab))) > 5, 5)
    run.faces = None
    await_state(tab, "No frames")
    assert_shows_no_face(tab)
    assert tab.locator("#fps").text_content() == "0 fps"

    run.faces = [face_at()]
    open_tracking(tab, run.server.url)
    pieces, second_px = curve(tab), tab.locator("#plots svg").first.bounding_box()["width"] / 12
    assert max(np.diff(piece[:, 0]).max(initial=0) for piece in pieces) < 0.2 * second_px
    assert np.diff(np.concatenate(pieces)[:, 0]).max() > 0.9 * second_px


def test_the_plots_are_of_one_named_person_who_can_be_chosen(tab, made_up_run):
    near = face_at([-130, 0, 600], id=4, distances_mm={"mouth_width": 40.0})
    far = face_at([170, 0, 800], id=7, distances_mm={"mouth_width": 60.0})
    run, whose = made_up_run(), tab.locator("#whose")
    run.faces = [far, near]
    open_tracking(tab, run.server.url)
    width = tab.locator("#plots figure", has_text="Mouth, mm").locator("output").first
    expect(whose).to_have_text("The plots are of person 4.")
    expect(width).to_have_text("40.0")

    image = tab.locator("#image").bounding_box()
    tab.mouse.click(image["x"] + 0.665 * image["width"], image["y"] + 0.53 * image["height"])
    expect(whose).to_have_text("The plots are of person 7.")
    expect(width).to_have_text("60.0")

    run.faces = [near]
    expect(tab.locator("#advice")).to_have_text("Person 7 is not in view.")
    await_state(tab, "Tracking")
    assert np.ptp(np.concatenate(curve(tab))[:, 1]) == 0, "no curve joins two people"
    tab.get_by_role("button", name="Person 4").click()
    expect(width).to_have_text("40.0")


def test_the_page_says_when_it_is_disconnected_and_finds_the_next_run(tab, made_up_run):
    run = made_up_run()
    open_tracking(tab, run.server.url)
    tab.get_by_role("button", name="Person 0").click()
    with run.page._lock:  # The server now hangs, with its connection still open.
        await_state(tab, "Disconnected")
        assert_shows_no_face(tab)
    await_state(tab, "Tracking")

    run.close()
    await_state(tab, "Disconnected")
    assert_shows_no_face(tab)
    made_up_run(port=run.server.port, run_id="next").faces = [face_at(id=5)]
    expect(tab.locator("#whose")).to_have_text("The plots are of person 5.", timeout=10_000)


def test_tasks_are_marked_by_key_and_by_button_and_their_labels_stay_text(
    tab, made_up_run, tmp_path
):
    markup, path = "<img src=x onerror=alert(1)>", tmp_path / "take.events.csv"
    run = made_up_run(events=EventLog(["rest", markup, "=1+1"], [path]))
    open_tracking(tab, run.server.url)
    buttons, note = tab.locator("#task-buttons button"), tab.locator("#task-note")

    def await_under_way(label):
        expect(note).to_have_text(re.compile(f"{re.escape(label)}. has been .* (?!0.0)[0-9.]+ s"))

    tab.keyboard.press("1")
    await_under_way("rest")
    buttons.nth(1).click()  # This also ends the rest.
    await_under_way(markup)
    assert tab.locator("img").count() == 0
    tab.keyboard.press("2")
    expect(note).to_contain_text("is saved in take.events.csv")
    tab.keyboard.press("3")
    await_under_way("=1+1")
    rest, second, last = rows_of(path)
    assert [row["label"] for row in (rest, second, last)] == ["rest", markup, "'=1+1"]
    assert float(rest["start_s"]) < float(rest["end_s"]) == float(second["start_s"])
    assert last["end_s"] == ""

    tab.get_by_role("button", name="Remove the last event").click()
    wait_until(lambda: rows_of(path) == [rest, second], 5)
    run.faces = None
    expect(buttons.first).to_be_disabled()


def test_a_short_colour_video_waits_for_the_page_and_gives_its_image_the_room(
    tab, start, endpoint, tmp_path
):
    video = cv2.VideoWriter(tmp_path / "take.avi", cv2.VideoWriter.fourcc(*"MJPG"), 30, (424, 240))
    for image in DEMO["color"][:40]:
        video.write(image[..., ::-1])
    video.release()
    options = ["--replay", tmp_path / "take.avi", "--publish", endpoint]
    live = start(*DEPTHMARK, "live", *options, "--view", "--view-port", free_port())
    url = wait_until(lambda: re.search(r"http://\S+", live.output), STARTING_S)[0]
    wait_until(lambda: "the replay starts when that page is opened" in live.output, 5)
    engine = wait_until(lambda: listener(live, endpoint), STARTING_S)
    wait_until(lambda: engine.cpu_percent(0.5) < 3, STARTING_S)  # It has warmed up, and is idle.
    assert "publishing" not in live.output

    tab.goto(url)
    await_state(tab, "Tracking", STARTING_MS)
    expect(tab.locator("#advice")).to_contain_text("no millimetres")
    assert live.process.wait(20) == 0
    expect(tab.locator("#notice")).to_have_text("The replay has ended. This is not live.")
    await_state(tab, "Disconnected")
    assert pixels(tab, "#image", VISIBLE_RGB)[0] > 0, "the last frame stays, under that notice"
    image = tab.locator("#image").bounding_box()
    assert image["width"] * image["height"] > 0.45 * 1000 * 650
    assert tab.locator("#depth-panel").is_hidden()
    assert sum(map(len, curve(tab, "Head pose, degrees"))) == 40


@posix_only
def test_a_take_survives_restarts_and_kill_9_and_never_waits_for_its_viewer(
    tab, start, endpoint, subscriber, tmp_path
):
    out, events = tmp_path / "take.csv", tmp_path / "take.events.csv"
    options = ["--out", out, "--tasks", "rest, smile", "--view-port", free_port()]
    live = start(*DEPTHMARK, "live", "--camera", "demo", "--publish", endpoint, *options)
    url = wait_until(lambda: re.search(r"http://\S+", live.output), STARTING_S)[0]
    open_tracking(tab, url, STARTING_MS)
    expect(tab.locator("#route")).to_have_text("depth and image")
    tab.keyboard.press("1")
    wait_until(events.exists, 5)

    listener(live, endpoint).kill()
    await_state(tab, "No frames")
    assert_shows_no_face(tab)
    expect(tab.locator("#whose")).to_have_text("The plots are of person 1.", timeout=STARTING_MS)
    listener(live, url).kill()
    await_state(tab, "Disconnected")
    await_state(tab, "Tracking", STARTING_MS)
    tab.keyboard.press("2")
    wait_until(lambda: len(rows_of(events)) == 2, 5)

    listener(live, url).suspend()  # It still wants frames.
    first = fresh_result(subscriber, 5).frame_index
    assert [subscriber.recv(1).frame_index for _ in range(30)][-1] - first <= 35
    live.kill_all()
    await_state(tab, "Disconnected")
    rest, smile = rows_of(events)
    assert (rest["label"], smile["label"], smile["end_s"]) == ("rest", "smile", "")
    times_s = {float(row["timestamp"]) for row in rows_of(out)}
    assert {float(rest["start_s"]), float(rest["end_s"]), float(smile["start_s"])} <= times_s
