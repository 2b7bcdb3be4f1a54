"""Lists the contents of folders in the order that people expect, and misses nothing."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from natsort import natsorted, ns

# From a folder and its entries to those entries that are still to be walked.
type Visit = Callable[[Path, list[Path]], list[Path]]


def visible_entries(folder: Path) -> list[Path]:
    """Return the entries in natural order, without dot files such as those that macOS leaves."""
    entries = [entry for entry in sorted(folder.iterdir()) if not entry.name.startswith(".")]
    # As floats, the times 1.25 and 1.5 in file names sort rightly too. The dot in
    # "depth.10" is no decimal point.
    order = ns.FLOAT | ns.NOEXP | ns.IGNORECASE
    return natsorted(entries, key=lambda entry: re.sub(r"(?<!\d)\.", "_", entry.stem), alg=order)


def walk_files(folder: Path, visit: Visit = lambda _, entries: entries) -> Iterator[Path]:
    """Yield every visible file below a folder, following links that do not lead in a circle.

    A broken link or an unreadable folder is yielded too, so that the caller can report it.
    `is_unreadable` tells those from files.

    Args:
        folder: Where to start.
        visit: Called with each folder and its entries. Only what it returns is walked.
    """

    def walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        if (target := folder.resolve()) in above:
            return
        try:
            entries = visit(folder, visible_entries(folder))
            are_folders = [entry.is_dir() for entry in entries]
        except OSError:
            yield folder
            return
        for entry, is_folder in zip(entries, are_folders, strict=True):
            yield from walk(entry, above | {target}) if is_folder else [entry]

    return walk(folder, frozenset())


def is_unreadable(path: Path) -> bool:
    """Return whether a path from `walk_files` is a broken link or a folder that it cannot list."""
    return path.is_dir() or not path.exists()
