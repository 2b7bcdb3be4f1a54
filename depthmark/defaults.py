"""Where the processes meet unless told otherwise, and the clip that ships with the package."""

from pathlib import Path

DEFAULT_PUBLISH = "tcp://127.0.0.1:5556"
DEFAULT_FRAMES = "tcp://127.0.0.1:5555"

DEMO_CLIP = Path(__file__).parent / "capture" / "demo.npz"
DEMO_DISTANCE_MM = 560.0  # of its face, on average
