"""The overlay video: its sound, its times, a browser, a full disk and its permissions."""

import shutil
import stat
from contextlib import closing

import numpy as np
import pytest
from helpers import posix_only, result_with
from videos import BEEP_S, SMALL, read_sound, write_video

from depthmark import DepthmarkError, Frame, open_source
from depthmark.face import Result
from depthmark.viewing.overlay import Overlay

SUFFIXES = [".mp4", ".mov", ".mkv", ".webm", ".avi"]


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """Its picture lasts from 0.5 s to 1.5 s, and its sound from 0 to 3 s."""
    path = tmp_path_factory.mktemp("talk") / "talk.mov"
    return write_video(path, SMALL[:30, 20:40], sound_s=3, start_s=0.5)


def draw_all(video, path, keep=lambda index: True):
    with closing(Overlay(path)) as overlay:
        for frame in open_source(video):
            if keep(frame.index):
                result = Result("", "a", frame.index, 0, frame.timestamp_ns / 1e9, [])
                overlay.show(frame, result, video)
    return path


def times_s(path):
    return [frame.timestamp_ns / 1e9 for frame in open_source(path)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_sound_is_kept_in_step_with_the_picture(talk, tmp_path, suffix):
    path = draw_all(talk, tmp_path / f"a{suffix}", lambda index: index not in (12, 13))
    assert read_sound(path) == pytest.approx((BEEP_S, 3), abs=0.025)
    # The dropped frames are repeated. An AVI shows its first frame from the start.
    assert times_s(path)[1:] == pytest.approx(times_s(talk)[1:], abs=0.001)


def test_sound_that_starts_late_stays_late(tmp_path):
    video = write_video(tmp_path / "a.mkv", SMALL[:30, 20:40], sound_s=0.6, sound_start_s=0.4)
    assert read_sound(draw_all(video, tmp_path / "b.mp4"))[0] == pytest.approx(BEEP_S, abs=0.005)


def test_an_overlay_that_is_stopped_early_ends_its_sound_too(tmp_path):
    video = write_video(tmp_path / "a.mp4", SMALL[:, 20:40], sound_s=2.4)
    assert read_sound(draw_all(video, tmp_path / "b.mp4", lambda index: index < 6))[1] < 1.5


def test_a_browser_plays_it_with_sound(talk, tmp_path):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    play = """async name => {
        const video = Object.assign(document.createElement("video"), {src: name, muted: true});
        await video.play();
        video.playbackRate = 4;
        await new Promise((ended, failed) => [video.onended, video.onerror] = [ended, failed]);
        return [video.duration, video.videoWidth, video.webkitAudioDecodedByteCount > 0];
    }"""
    (tmp_path / "page.html").write_text("<!doctype html>")
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto((tmp_path / "page.html").as_uri())
        for name in ("a.mp4", "a.webm"):
            draw_all(talk, tmp_path / name)
            assert page.evaluate(play, name) == [pytest.approx(3, abs=0.05), 660, True]


@posix_only
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("room", [0.7, 0.999])
def test_on_a_full_disk_it_says_so_and_what_was_written_plays(tmp_path, suffix, room, capfd):
    import resource

    video = write_video(tmp_path / "in.mp4", SMALL[:, 20:30])
    whole_bytes = draw_all(video, tmp_path / f"whole{suffix}").stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(whole_bytes * room), limits[1]))
    try:
        with pytest.raises(DepthmarkError, match=rf"a\{suffix}: File too large, so it lacks"):
            draw_all(video, tmp_path / f"a{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    frames = []
    try:
        frames.extend(open_source(tmp_path / f"a{suffix}"))
    except DepthmarkError as error:
        assert "cut off" in str(error)
    assert len(frames) >= 30 * int(room * 72 / 30), "only the last second is lost"
    assert capfd.readouterr().err == ""


@posix_only
@pytest.mark.parametrize("earlier_mode", [None, 0o644, 0o600])
def test_only_its_owner_can_read_it(tmp_path, earlier_mode):
    path = tmp_path / "a.mp4"
    if earlier_mode:
        path.touch()
        path.chmod(earlier_mode)
    with closing(Overlay(path)) as overlay:
        overlay.show(Frame(color=np.zeros((9, 63, 3), np.uint8)), result_with())
    assert (stat.S_IMODE(path.stat().st_mode), len(times_s(path))) == (0o600, 1)
