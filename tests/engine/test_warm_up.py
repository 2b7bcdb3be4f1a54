"""Code that compiled only in mid-stream would stall the engine until it is taken for hung."""

import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
from helpers import DEMO, ROOT, demo_frame

from depthmark import Frame, Tracker
from depthmark.benchmarks.accuracy.real.robustness import seen_from_aside
from depthmark.engine.first_start.kernel_list import loaded_kernels
from depthmark.streaming.wire import FrameMessage, decode_frame_message, encode_frame_message


def test_no_kind_of_frame_compiles_anything_after_warming_up():
    command = [sys.executable, "-m", "engine.test_warm_up"]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def frames():
    lit = demo_frame(color=DEMO["color"][0], index=0, timestamp_ns=0)
    grey = cv2.cvtColor(lit.color, cv2.COLOR_RGB2GRAY)
    for frame in (lit, replace(seen_from_aside(lit), color_distortion=[0.01, 0, 0, 0, 0])):
        yield frame
        yield replace(frame, depth=frame.depth / 1000, depth_scale=1)
        yield replace(frame, depth=np.full_like(frame.depth, 560))
        yield replace(frame, depth=0 * frame.depth)
        for infrared in (grey, grey.astype(np.uint16)):
            yield replace(frame, color=0 * frame.color, infrared=infrared)
    yield replace(
        lit, depth=np.full_like(lit.depth, 2240), K=lit.K * [[4, 1, 1], [1, 4, 1], [1, 1, 1]]
    )
    yield Frame(color=lit.color[::-1, ::-1][::-1], index=0, timestamp_ns=0)


if __name__ == "__main__":
    tracker = Tracker()
    tracker.warm_up()
    before = set(loaded_kernels())
    assert len(before) > 20
    for frame in frames():
        sent = [bytes(part) for part in encode_frame_message(FrameMessage(frame, 0, True))]
        for each in (frame, decode_frame_message(sent).frame):
            tracker.reset()
            for step in range(2):
                assert tracker.process(replace(each, timestamp_ns=step * 10**7)).faces
    print(*set(loaded_kernels()) - before, end="")
