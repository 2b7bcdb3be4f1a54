"""The data sets that can be read, by name."""

from collections.abc import Callable
from pathlib import Path

from depthmark.datasets import biwi, custom, photos, scans
from depthmark.datasets.base import Dataset

DATASETS: dict[str, Callable[[Path], Dataset]] = {
    "bosphorus": scans.bosphorus,
    "bu-3dfe": scans.bu3dfe,
    "frgc": custom.own,
    "texas": scans.texas,
    "biwi": biwi.biwi,
    "300-w": photos.w300,
    "lfpw": photos.lfpw,
    "helen": photos.helen,
    "imm": photos.imm,
    "bioid": photos.bioid,
    "own": custom.own,
}


def dataset_name(typed: str) -> str | None:
    return {name.replace("-", ""): name for name in DATASETS}.get(typed.lower().replace("-", ""))


def read_dataset(name: str, folder: Path, any_scheme: bool) -> Dataset:
    return (
        custom.own(folder, any_scheme) if DATASETS[name] is custom.own else DATASETS[name](folder)
    )
