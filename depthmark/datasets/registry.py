"""Lists the data sets that can be read, by name."""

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
    """Return the key in `DATASETS` that the text means, ignoring case and dashes, or None."""
    return {name.replace("-", ""): name for name in DATASETS}.get(typed.lower().replace("-", ""))


def read_dataset(
    name: str, folder: Path, any_scheme: bool, allow_unpaired: bool = False
) -> Dataset:
    """Read a data set.

    Args:
        name: A key of `DATASETS`.
        folder: The folder that holds the set, at any depth.
        any_scheme: Whether a labels.csv may have other points than iBUG's.
        allow_unpaired: Whether the caller itself reports the files whose labels are missing.

    Raises:
        DepthmarkError: The set is not there, or its labels are malformed or incomplete.
    """
    read = DATASETS[name]
    dataset = custom.own(folder, any_scheme) if read is custom.own else read(folder)
    if not allow_unpaired:
        dataset.check_paired()
    return dataset
