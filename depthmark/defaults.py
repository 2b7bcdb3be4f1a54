"""Holds the defaults that the command line needs without loading the code that uses them."""

from pathlib import Path

# The processes meet at these addresses unless they are told otherwise.
DEFAULT_PUBLISH = "tcp://127.0.0.1:5556"
DEFAULT_FRAMES = "tcp://127.0.0.1:5555"

DEMO_CLIP = Path(__file__).parent / "capture" / "demo.npz"
DEMO_DISTANCE_MM = 560.0  # This is how far the demo's face is from the camera, on average.

MIN_SCORE = 0.8  # A summary leaves out the frames whose face has a lower score.
