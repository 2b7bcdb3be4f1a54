"""Wrong calibration gets one message. A cropped image, a child and an empty room get none."""

from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np
import pytest
from helpers import DEMO, demo_frame, shared_data

from depthmark import Tracker, open_source

both_modes = pytest.mark.parametrize("mode", ["auto", "depth"])
tracker = cache(Tracker)


@pytest.fixture
def messages(request, caplog):
    """Tracks frames as a source of their own, and returns all that was said about them."""

    def track(mode, frames, finds_a_face=False):
        for frame in frames:
            faces = tracker(mode).process(replace(frame, source=request.node.name)).faces
        assert not finds_a_face or faces[0].points_mm is not None
        return [message.removeprefix(request.node.name) for message in caplog.messages]

    return track


def demo(count=3, **changes):
    return [demo_frame(n, color=DEMO["color"][n], **changes) for n in range(count)]


def cropped(frame):
    """The principal point is then where intrinsics for 1.5 times the resolution would put it."""
    return replace(frame, depth=frame.depth[:180, :283], color=frame.color[:180, :283])


@both_modes
@pytest.mark.parametrize("ratio", [0.5, 1.5, 2])
def test_intrinsics_for_another_resolution_are_named(messages, mode, ratio):
    K = DEMO["K"] * [[ratio], [ratio], [1]] + [[0, 0, (ratio - 1) / 2]] * np.c_[[1, 1, 0]]
    (message,) = messages(mode, demo(K=K))
    assert f"intrinsics seem to be for an image of about {424 * ratio:.0f}x" in message
    assert "not 424x240" in message


@both_modes
@pytest.mark.parametrize("factor", [1 / 10, 1 / 4, 1 / 2, 2, 4, 10])
def test_a_unit_that_gives_an_impossible_face_is_named(messages, mode, factor):
    (message,) = messages(mode, demo(depth_scale=0.001 * factor))
    assert f"depth_scale {0.001 * factor:g} " in message
    assert "a face's eyes span" in message


@both_modes
@pytest.mark.parametrize("size", [0.7, 1])
@pytest.mark.parametrize("change", [replace, cropped])
def test_a_child_and_a_cropped_image_are_not_mistakes(messages, mode, size, change):
    assert messages(mode, map(change, demo(depth_scale=0.001 * size)), finds_a_face=True) == []


def test_someone_who_comes_late_is_checked_too(messages):
    wall = demo_frame(depth=np.full((240, 424), 1500, np.uint16), depth_scale=0.00025)
    (message,) = messages("depth", [wall] * 5 + demo(15, depth_scale=0.00025))
    assert "depth_scale 0.00025 seems wrong" in message


@both_modes
@pytest.mark.parametrize("clip", ["d400-aeroplane", "d435-no-face", "mannequin"])
def test_real_clips_with_their_own_calibration_get_no_message(messages, mode, clip):
    assert messages(mode, islice(open_source(shared_data(f"clips/{clip}.npz")), 3)) == []
