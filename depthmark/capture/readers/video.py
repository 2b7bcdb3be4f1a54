"""Reads a video file, with each frame's own time."""

import os
from collections.abc import Generator
from pathlib import Path

import cv2

from depthmark.capture.base import Fields
from depthmark.errors import DepthmarkError

# A sound track may outlast the picture a little.
_MAX_MISSING_S, _MAX_MISSING_FRACTION = 0.5, 0.1


def silence_opencv() -> None:
    """We say what is wrong in one line of our own."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def read_video(path: Path) -> Generator[Fields, None, None]:
    silence_opencv()
    with path.open("rb") as file:  # OpenCV takes some names for patterns or addresses
        video = cv2.VideoCapture(file, cv2.CAP_FFMPEG, [])  # type: ignore[call-overload]
        try:
            if not video.isOpened():
                raise DepthmarkError("it is cut off, damaged or not a video")
            video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            period_s = 1 / max(video.get(cv2.CAP_PROP_FPS), 1e-3)
            stated_count = video.get(cv2.CAP_PROP_FRAME_COUNT)
            count, time_s = 0, 0.0
            while (bgr := video.read()[1]) is not None:
                count, time_s = count + 1, video.get(cv2.CAP_PROP_POS_MSEC) / 1000
                color = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
                yield {"color": color, "timestamp_ns": round(time_s * 1e9)}
        finally:
            video.release()
    stated_s = stated_count * period_s
    missing_s = stated_s - time_s - period_s
    if count < stated_count and missing_s > max(_MAX_MISSING_S, _MAX_MISSING_FRACTION * stated_s):
        raise DepthmarkError(f"it is cut off or damaged at {time_s:.1f} s of {stated_s:.1f} s")
