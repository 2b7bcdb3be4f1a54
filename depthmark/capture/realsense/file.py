"""Reads RealSense .bag and .db3 recordings.

The SDK plays them in a process of its own. On a damaged file it can crash or hang, or it takes
the damage for the end of the file and says so only in its log.
"""

import subprocess
import sys
from collections.abc import Generator
from pathlib import Path
from tempfile import TemporaryFile

import msgpack
import numpy as np

from depthmark.capture.base import Fields
from depthmark.errors import DepthmarkError

DAMAGED = "it is cut off, damaged or not a RealSense recording"
_LOGGED_DAMAGE = b"Failed to read next frame from file:"
_MAX_FRAME_BYTES = 2**27


def read_realsense_file(path: Path) -> Generator[Fields]:
    """Yield each depth frame once, with the colour and infrared images nearest to it in time.

    Raises:
        DepthmarkError: The SDK is missing, or the file is damaged from here on.
    """
    command = [sys.executable, "-m", "depthmark.capture.realsense.player", str(path)]
    with (
        TemporaryFile() as log,
        subprocess.Popen(command, 0, None, subprocess.DEVNULL, subprocess.PIPE, log) as player,
    ):
        try:
            for message in msgpack.Unpacker(player.stdout, max_buffer_size=_MAX_FRAME_BYTES):
                if isinstance(message, str):
                    raise DepthmarkError(message)
                yield {
                    name: np.frombuffer(data, dtype).reshape(shape).copy()
                    for name, (dtype, shape, data) in message.items()
                }
            if player.wait():
                raise DepthmarkError(f"{DAMAGED} (the SDK crashed or hung on it)")
        finally:
            player.kill()
        log.seek(0)
        for line in log:
            if cause := line.partition(_LOGGED_DAMAGE)[2].strip():
                raise DepthmarkError(f"{DAMAGED} ({cause.decode(errors='replace'):.160})")
