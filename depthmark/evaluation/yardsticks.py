"""The accuracy yardsticks by name. Each goes through the public API, from the whole frame."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from depthmark.engine.tracker import Tracker
from depthmark.evaluation import clips, kinect, rendered
from depthmark.evaluation.stills import NewTracker

_YARDSTICKS: dict[str, Callable[[Path, NewTracker], dict[str, Any]]] = {
    "synthetic": rendered.synthetic,
    "response": rendered.response,
    "kinect": kinect.kinect,
    "clips": clips.clips,
}


def evaluate(name: str, folder: Path, weights: Path | None) -> dict[str, Any]:
    new_tracker = partial(Tracker, mode="depth", smooth=False, weights=weights)
    return {"weights": new_tracker().weights_hash} | _YARDSTICKS[name](folder, new_tracker)
