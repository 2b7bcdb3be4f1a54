"""Works out which images in a folder are depth, colour and infrared, and which belong together.

Names and headers decide. Where they allow two readings, the result is an error and never a guess.
"""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from depthmark.capture.readers.depth_image import read_header
from depthmark.capture.readers.image_file import IMAGE_SUFFIXES
from depthmark.errors import DepthmarkError
from depthmark.utils.folders import visible_entries

# A "preview" is named depth but has 8 bits. An "auxiliary" is a colour map, a mask or the like.
type Role = Literal["depth", "color", "infrared", "preview", "auxiliary", "unnamed"]

NUMBER = re.compile(r"\d+(?:\.\d+)?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ROLES_OF_WORDS: dict[Role, re.Pattern[str]] = {
    "auxiliary": re.compile(
        r".*(colou?r(map|i[sz]ed|ed)|heatmap|preview|confidence|disparity).*"
        r"|cmap|jet|vi[sz]|visuali.*|conf|masks?|labels?|seg|segmentation|normals?|disp"
    ),
    "depth": re.compile(r".*depth.*"),
    "infrared": re.compile(r"n?ir|infra|infrared.*|amplitude"),
    "color": re.compile(r".*(colou?r|rgb).*"),
}
_SHORT_FOR_DEPTH = {"d", "z", "dep", "dpt", "range"}
_JPEG = (".jpg", ".jpeg")
_NEVER_DEEP = (*_JPEG, ".bmp", ".webp")


@dataclass
class Layout:
    """The images of one depth sequence, each list in natural order.

    Attributes:
        depth: The depth images.
        partners: The colour and the infrared images, if any, by their `Frame` field.
        files: All that the sequence accounts for, which includes its colour maps and masks.
    """

    depth: list[Path]
    partners: dict[str, list[Path]]
    files: list[Path]


@dataclass
class _Series:
    """The images of one folder whose names differ only in their numbers."""

    files: list[Path]
    is_deep: bool
    role: Role


def role_of(name: str, is_deep: bool) -> Role:
    """Return what images are, by their file's or folder's name and whether they are deep.

    The last word that names a stream decides, since the words before it may name the session.
    """
    name = re.sub(r"(?<=[a-z])2(?=[A-Za-z])", "_to_", name)
    name = re.sub(r"(?i)colou?r[_ -]?map", "_colormap", name)
    words = [word.lower() for word in _WORD.findall(name)]
    roles = [_role_of_word(word, is_deep) for word in words]
    if "to" in words and set(roles[: words.index("to")]) != {"unnamed"}:
        roles = roles[: words.index("to")]  # "color_aligned_to_depth" is colour.
    named = [role for role in roles if role != "unnamed"]
    if not named:
        return "color" if not is_deep and "image" in name.lower() else "unnamed"
    if named[-1] == "infrared" and "right" in words:
        return "auxiliary"  # A stereo camera's depth is in the pixels of its left image.
    is_colored_depth = ["depth", "color"] in [roles[n : n + 2] for n in range(len(roles))]
    return "preview" if not is_deep and (named[-1] == "depth" or is_colored_depth) else named[-1]


def _role_of_word(word: str, is_deep: bool) -> Role:
    if is_deep and word in _SHORT_FOR_DEPTH:
        return "depth"
    role: Role = next((r for r, p in _ROLES_OF_WORDS.items() if p.fullmatch(word)), "unnamed")
    return "unnamed" if is_deep and role == "color" else role


def find_layout(folder: Path) -> Layout | None:
    """Return the depth sequence in a folder and its subfolders, or None if it holds none.

    Raises:
        DepthmarkError: The images can be read in more than one way, or depth has only 8 bits.
    """
    entries = visible_entries(folder)
    loose = _series(entries)
    below = {entry: series for entry in entries if (series := _stream_folder(entry))}
    place, depth = _find_depth(folder, loose, below)
    if not depth:
        return None
    depth_files = _merged(depth, "depth")
    beside = loose if place == folder else below[place]
    # A subfolder that holds other depth is an input of its own.
    near = beside + [
        series
        for subfolder, listed in below.items()
        if subfolder != place and not _having(listed, "depth")
        for series in listed
    ]
    jpegs = [s for s in _having(beside, "unnamed") if s.files[0].suffix.lower() in _JPEG]
    found = {"color": _having(near, "color") or jpegs, "infrared": _having(near, "infrared")}
    partners = {field: _merged(series, field) for field, series in found.items() if series}

    extras = [s for s in _having(near, "preview", "auxiliary") if len(s.files) == len(depth_files)]
    used = [*depth, *found["color"], *found["infrared"], *extras]
    files = [file for series in used for file in series.files]
    taken = set(files)
    for other in loose + beside:
        if other.files[0] not in taken and len(other.files) == len(depth_files) > 1:
            raise _ambiguous(f"it is unclear how {_name(other.files[0])} goes with the depth")
    return Layout(depth_files, partners, files)


def _find_depth(
    folder: Path, loose: list[_Series], below: dict[Path, list[_Series]]
) -> tuple[Path, list[_Series]]:
    """Return the folder that holds the depth images, and their series."""
    for subfolder, series in below.items():
        if subfolder.name.lower() == "depth":
            return subfolder, _deep_enough(series)
    if _having(loose, "depth"):
        return folder, _having(loose, "depth")
    unnamed = [series for series in _having(loose, "unnamed") if series.is_deep]
    # A few 16-bit images among many others are photos, and so are those in a folder named "ir".
    is_infrared = _role_of_word(folder.name.lower(), True) == "infrared"
    if unnamed and not is_infrared and 5 * _count(unnamed) > _count(loose):
        return folder, unnamed
    subfolders = [subfolder for subfolder, series in below.items() if _having(series, "depth")]
    if len(subfolders) == 1:
        return subfolders[0], _having(below[subfolders[0]], "depth")
    if subfolders and len(below) > len(subfolders):
        raise _ambiguous(f"both {subfolders[0].name} and {subfolders[1].name} could be the depth")
    return folder, _deep_enough([s for s in loose if s.files[0].suffix.lower() not in _JPEG])


def _deep_enough(series: list[_Series]) -> list[_Series]:
    """Return the depth among the series. It is an error if there are only pictures of it."""
    depth, previews = _having(series, "depth"), _having(series, "preview")
    if previews and not depth:
        raise DepthmarkError(
            f"{_name(previews[0].files[0])} is not a 16-bit grey or float image, so it is only a "
            "picture of depth: save the raw values"
        )
    return depth


def _stream_folder(entry: Path) -> list[_Series]:
    """Return the series in a subfolder whose name says what they are, or else nothing."""
    if not entry.is_dir() or {role_of(entry.name, True), role_of(entry.name, False)} == {"unnamed"}:
        return []
    series = _series(visible_entries(entry))
    is_mixed = len(series) > 1 and any(each.is_deep for each in series)
    for each in series:
        role = role_of(entry.name, each.is_deep)
        if role == "auxiliary" and each.is_deep and "mask" in entry.name.lower():
            return []  # It may be a take of someone who wears a mask.
        # The folder's name outranks the files', unless they tell depth from what lies beside it.
        if role != "unnamed" and (each.role == "unnamed" or not is_mixed):
            each.role = role
    return [each for each in series if each.role != "unnamed"]


def _series(entries: list[Path]) -> list[_Series]:
    """Group a folder's images by name. A stack of frames in one file is an input of its own."""
    groups = defaultdict(list)
    for entry in entries:
        if entry.suffix.lower() in (*IMAGE_SUFFIXES, ".npy") and not entry.is_dir():
            groups[NUMBER.sub("#", entry.stem), entry.suffix.lower()].append(entry)
    series = []
    for (_, suffix), files in groups.items():
        is_deep = False if suffix in _NEVER_DEEP else _is_deep(files)
        if is_deep is not None:
            series.append(_Series(files, is_deep, role_of(files[0].stem, is_deep)))
    return series


def _is_deep(files: list[Path]) -> bool | None:
    """Return whether the first readable file is deep, or None if it is not one image."""
    for file in files:
        with suppress(DepthmarkError, OSError):
            header = read_header(file)
            return None if header is None or header.is_stack else header.is_deep
    return role_of(files[0].stem, True) == "depth" or files[0].parent.name.lower() == "depth"


def _merged(series: list[_Series], field: str) -> list[Path]:
    """Return the files of one stream in order. Two with the same number are two streams."""
    first = series[0].files[0]
    if len(series) == 1:
        return series[0].files
    seen: dict[object, Path] = {}
    for file in (file for each in series for file in each.files):
        rival = seen.setdefault(tuple(NUMBER.findall(file.stem)) or file.stem, file)
        rival = first if file.parent != first.parent else rival
        if rival != file:
            raise _ambiguous(f"both {_name(rival)} and {_name(file)} could be the {field} image")
    files = set(seen.values())
    return [entry for entry in visible_entries(first.parent) if entry in files]


def _having(series: list[_Series], *roles: Role) -> list[_Series]:
    return [each for each in series if each.role in roles]


def _count(series: list[_Series]) -> int:
    return sum(len(each.files) for each in series)


def _name(file: Path) -> str:
    return f"{file.parent.name}/{file.name}"


def _ambiguous(doubt: str) -> DepthmarkError:
    return DepthmarkError(
        f"{doubt}: keep one set of each kind in it, named depth, color or ir, or give a folder "
        "that holds the depth images alone"
    )
