"""Times a call for each frame. Run as a script by the peer's own Python, it times MediaPipe.

MediaPipe pins NumPy, so it lives in another environment, and this file imports nothing of ours.
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np

type Timing = dict[str, float]

_WARM_UP_CALLS = 15


def time_calls(call: Callable[[int], int], calls: int, period_s: float) -> Timing:
    """Return the calls' mean and 99th percentile, their CPU time, and the faces found in each.

    Args:
        call: Handles the frame with the given number, and returns how many faces it found.
        calls: How many calls are timed, after a few that are not.
        period_s: The time from the start of one call to the next, or 0 for a loop.

    The CPU time is that of all the process's threads, also between the calls.
    """
    for number in range(_WARM_UP_CALLS):
        call(number)
    times_ms, found, cpu_start_s = [], 0, time.process_time()
    for number in range(_WARM_UP_CALLS, _WARM_UP_CALLS + calls):
        start_s = time.perf_counter()
        found += call(number)
        elapsed_s = time.perf_counter() - start_s
        times_ms.append(elapsed_s * 1000)
        if period_s > elapsed_s:
            time.sleep(period_s - elapsed_s)
    return {
        "mean_ms": float(np.mean(times_ms)),
        "p99_ms": float(np.percentile(times_ms, 99)),
        "cpu_ms": (time.process_time() - cpu_start_s) * 1000 / calls,
        "found": found / calls,
    }


def _time_mediapipe(kind: str, images_path: str, calls: int, period_s: float) -> Timing:
    import mediapipe

    images = np.load(images_path)
    options = {"max_num_faces": 1, "refine_landmarks": kind == "refined"}
    with mediapipe.solutions.face_mesh.FaceMesh(**options) as mesh:
        return time_calls(
            lambda n: bool(mesh.process(images[n % len(images)]).multi_face_landmarks),
            calls,
            period_s,
        )


if __name__ == "__main__":
    print(
        json.dumps(_time_mediapipe(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4])))
    )
