"""The rendered clip that ships with the package."""

from pathlib import Path

DEMO_CLIP = Path(__file__).parent / "capture" / "demo.npz"
DEMO_DISTANCE_MM = 560.0  # of its face, on average
