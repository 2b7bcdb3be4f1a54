"""The table of cameras, and what a webcam is asked for."""

import cv2
import pytest

from depthmark import DepthmarkError, open_source
from depthmark.capture import cameras
from depthmark.capture.webcam import Webcam
from depthmark.config import Settings
from depthmark.runtime.capture_process import CaptureState
from depthmark.runtime.live import openers


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, r"either --camera \(realsense\[:SERIAL\], webcam\[:NUMBER\], demo\)"),
        ({"camera": "kinect"}, "should be one of"),
        ({"camera": "demo:2"}, "should be one of"),
        ({"camera": ["webcam", "webcam:1"]}, "name each once"),
        ({"camera": ["demo", "demo"]}, "name each once"),
        ({"camera": "webcam", "depth_scale": 0.001}, "depth_scale is for files, not for webcam"),
        ({"camera": "realsense", "mirrored": True}, "mirrored is for files and webcams"),
        ({"camera": "demo", "topic": "/depth"}, "topics is for files"),
    ],
)
def test_cameras_and_settings_that_do_not_fit_are_refused(settings, words):
    with pytest.raises(DepthmarkError, match=words):
        openers(Settings(**settings))


def test_one_row_adds_a_camera_and_a_restart_awaits_the_same_one(monkeypatch):
    requests = []

    def open_toy(request):
        requests.append((request.selector, request.profile, request.wait))
        source = cameras.CAMERAS["demo"].open(request)
        source.name = "toy:7"
        return source

    monkeypatch.setitem(cameras.CAMERAS, "toy", cameras.CameraKind(open_toy, "NUMBER"))
    with open_source("toy:3", profile="8x6@30") as source:
        assert next(iter(source)).depth is not None
    (opener,), state = openers(Settings(camera="toy")), CaptureState()
    opener(state), opener(state)
    assert requests == [("3", "8x6@30", False), ("", None, False), ("7", None, True)]


class Driver:
    """A webcam as DirectShow or Video4Linux shows it. Only MJPG has modes over 640 px wide."""

    def __init__(self, system):
        self.system, self.format, self.width = system, "YUYV", 640

    def set(self, setting, value):
        if setting == cv2.CAP_PROP_FOURCC:
            self.format = value.to_bytes(4, "little").decode()
        elif self.system == "DirectShow":
            self.format = "YUYV"
        if setting == cv2.CAP_PROP_FRAME_WIDTH:
            fits = self.format == "MJPG" or self.system == "DirectShow"
            self.width = value if fits else 640

    def isOpened(self):
        return True


@pytest.mark.parametrize("system", ["DirectShow", "Video4Linux"])
def test_a_webcam_keeps_mjpg_with_its_profile(system):
    driver = Driver(system)
    Webcam("0", "1280x720@30", None, open_device=lambda _: driver)
    assert (driver.format, driver.width) == ("MJPG", 1280)
