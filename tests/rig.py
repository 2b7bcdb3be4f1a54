"""The live system with stand-ins: `python rig.py CONTROL_FOLDER OPTIONS_AS_JSON`.

serials: software cameras to use instead of the demo.
engine_s: what each frame costs the engine on top.
warm_up_s: the same for warming up.
Anything else is a setting.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

from depthmark.config import Settings
from depthmark.runtime.live import openers, run_live
from depthmark.runtime.track import make_tracker
from depthmark.utils.console import reporting_errors, start_logging


def open_software_camera(control, serial, state):
    from software_camera import Port

    from depthmark.capture.realsense.camera import RealSenseCamera

    return RealSenseCamera(serial, wait=state.restarts > 0, devices=Port(control, serial).devices)


def slow_tracker(engine_s, warm_up_s, settings, **run):
    tracker = make_tracker(settings, **run)
    process = tracker.process_many
    tracker.process_many = lambda frames: time.sleep(engine_s) or process(frames)
    time.sleep(warm_up_s)
    return tracker


if __name__ == "__main__":
    control, options = Path(sys.argv[1]), json.loads(sys.argv[2])
    cameras = [partial(open_software_camera, control, s) for s in options.pop("serials", [])]
    new_tracker = partial(slow_tracker, options.pop("engine_s", 0), options.pop("warm_up_s", 0))
    start_logging()
    with reporting_errors():
        run_live(Settings(**options), cameras or openers(Settings(**options)), new_tracker)
