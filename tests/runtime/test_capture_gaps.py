"""Every frame that a recording lacks is counted, whatever kept it out."""

import time

import numpy as np
import pytest
from helpers import save_clip

from depthmark import DepthmarkError, Frame, open_source
from depthmark.capture.base import Source
from depthmark.capture.recording import new_recording
from depthmark.config import Settings
from depthmark.runtime import live
from depthmark.runtime.capture_process import (
    CaptureState,
    CaptureTarget,
    resume_replay,
    run_capture,
)

SECOND_NS = 10**9


class Camera(Source):
    """Gives a frame for each own index and time in seconds, and then perhaps falls silent."""

    start_ns = time.time_ns() - 3600 * SECOND_NS

    def __init__(self, frames, stays=False):
        super().__init__("camera", live=True)
        self._times, self._stays = frames, stays

    def _frames(self):
        for index, time_s in self._times:
            timestamp_ns = self.start_ns + round(time_s * SECOND_NS)
            pixels = np.zeros((2, 2), np.uint8)
            yield Frame(infrared=pixels, source=self.name, index=index, timestamp_ns=timestamp_ns)
        while self._stays:
            yield None


def steady(first, stop, fps=30):
    return list(enumerate(np.arange(first, stop) / fps))


def record(folder, *spells, end_s, duration_s=float("inf")):
    """Each spell is one life of the capture process. Returns the indices, and the last words."""
    state, target = CaptureState(), CaptureTarget(record=folder, duration_s=duration_s)
    with new_recording(folder):
        for frames in spells:
            run_capture(state, lambda _, f=frames: Camera(f, duration_s < end_s), target)
    indices = [frame.index for frame in open_source(folder)] if state.saved else []
    try:
        live._report_recording(folder, [state], Camera.start_ns + end_s * SECOND_NS, duration_s)
    except DepthmarkError as error:
        return indices, str(error)
    return indices, ""


@pytest.mark.parametrize("fps", [6, 30, 90])
def test_a_restart_and_an_unplugged_camera_show_in_the_index(tmp_path, fps):
    expected = [*range(10), *range(10 + 3 * fps, 20 + 3 * fps)]
    restarted = steady(0, 10, fps), steady(expected[10], expected[-1] + 1, fps)
    unplugged = ([(n, index / fps) for n, index in enumerate(expected)],)
    for name, spells in ("restarted", restarted), ("unplugged", unplugged):
        indices, message = record(tmp_path / name, *spells, end_s=(expected[-1] + 1) / fps)
        assert indices == expected
        assert (
            f"{3 * fps} frames were lost, and 20 recorded: {3 * fps} because the camera" in message
        )


def test_frames_that_the_camera_says_it_dropped_are_counted(tmp_path):
    indices, message = record(tmp_path, [(n, n / 30) for n in (0, 1, 2, 5, 6)], end_s=0.2)
    assert indices == [0, 1, 2, 5, 6]
    assert "2 frames were lost" in message


def test_late_frames_and_a_webcam_that_slows_down_lose_nothing(tmp_path):
    steps_s = [0, 0.9, *[0.033] * 20, 0.3, *[0.001] * 8, *[0.133] * 20, *[0.033] * 5]
    frames = list(enumerate(np.cumsum(steps_s)))
    assert record(tmp_path, frames, end_s=sum(steps_s)) == (list(range(len(frames))), "")


def test_a_camera_that_never_comes_back_is_counted_to_the_end(tmp_path):
    assert "60 frames were lost" in record(tmp_path / "a", steady(0, 30), end_s=3)[1]
    assert "30 frames were lost" in record(tmp_path / "b", steady(0, 30), end_s=9, duration_s=2)[1]
    assert "gave no frame" in record(tmp_path / "c", [], end_s=3)[1]


def test_frames_that_died_with_the_process_are_counted_and_none_is_recorded_twice(tmp_path):
    settings, folder = Settings(replay=save_clip(tmp_path / "a.npz", 8)), tmp_path / "take"
    state = CaptureState(frames=2, captured=3, restarts=1)  # It was killed while holding three.
    with new_recording(folder):
        run_capture(
            state, lambda s: resume_replay(settings, False, s), CaptureTarget(record=folder)
        )
    assert [frame.index for frame in open_source(folder)] == [3, 4, 5, 6, 7]
    with pytest.raises(DepthmarkError, match=r"3 frames were lost, and 5 recorded.* process died"):
        live._report_recording(folder, [state], time.time_ns(), float("inf"))
