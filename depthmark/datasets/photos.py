"""300-W, LFPW, HELEN, IMM and BioID, as they are distributed."""

from pathlib import Path

import numpy as np
from PIL import Image

from depthmark.capture.readers.image_file import IMAGE_SUFFIXES
from depthmark.datasets.base import (
    IBUG,
    Dataset,
    Point,
    Published,
    Sample,
    files,
    labelled,
    numbers,
    read_text,
    require,
    scheme,
)
from depthmark.datasets.w300 import photo_name, read_pts
from depthmark.errors import DepthmarkError, error_context

_GAO = "Gao et al. (2019)"
_GAO_DIFFERS = (
    "Trained on this set's own points, given a face box, and with an unstated normaliser."
)
_HELEN_194 = scheme(
    {144: 36, 134: 39, 114: 42, 124: 45, 58: 48, 64: 51, 71: 54, 79: 57, 86: 60, 93: 62, 99: 64,
     107: 66, 46: 31, 49: 33, 52: 35},
    {184: 17, 174: 21, 154: 22, 164: 26, 20: 8},
)  # fmt: skip
_IMM = scheme(
    {21: 36, 25: 39, 17: 42, 13: 45, 39: 48, 41: 51, 43: 54, 45: 57, 52: 33, 6: 8},
    {38: 17, 34: 21, 29: 22, 33: 26},
)
_IMM_SHOTS = {
    "1": {"pose": "frontal", "expression": "neutral"},
    "2": {"pose": "frontal", "expression": "smiling"},
    "3": {"pose": "turned", "expression": "neutral"},
    "4": {"pose": "turned", "expression": "neutral"},
    "5": {"pose": "frontal", "expression": "neutral", "light": "from the side"},
    "6": {"pose": "free", "expression": "free"},
}
# The 17 points of me17, which takes the nearest that a method has.
_BIOID = scheme(
    {2: 48, 3: 54, 4: 17, 5: 21, 6: 22, 7: 26, 9: 36, 10: 39, 11: 42, 12: 45, 14: 30, 15: 32,
     16: 34, 17: 51, 18: 57},
    {19: 8},
) | {0: Point(tuple(range(36, 42))), 1: Point(tuple(range(42, 48)))}  # fmt: skip
_SUBSETS = {
    "ibug": "challenging",
    "testset": "common",
    "01_indoor": "private",
    "02_outdoor": "private",
}
_TURNED_FRACTION, _OPEN_FRACTION = 0.2, 0.1  # of the distance between the outer eye corners


def photo_set(samples: list[Sample], split: str, *published: Published) -> Dataset:
    error = "NME, % of the distance between the outer eye corners"
    return Dataset("photo", samples, split, error, (4, 5, 8, 10), 8, published)


def photo_case(sample: Sample) -> Sample:
    """With its unit. Where its groups have no pose or expression, the labels show them."""
    at = {point.ibug_indices[0]: place for point, place in sample.labels.items()}
    across = at[45] - at[36] if {36, 45} <= at.keys() else np.zeros(2)
    if not (eyes_px := float(np.linalg.norm(across))):
        raise DepthmarkError(f"{sample.path}: its labels need both outer eye corners, 36 and 45")
    seen = {}
    if 33 in at:
        aside = abs((at[33] - (at[36] + at[45]) / 2) @ across) / eyes_px**2
        seen["pose"] = "turned" if aside > _TURNED_FRACTION else "frontal"
    if {62, 66} <= at.keys():
        is_open = np.linalg.norm(at[62] - at[66]) > _OPEN_FRACTION * eyes_px
        seen["expression"] = "mouth open" if is_open else "mouth closed"
    return sample._replace(groups=seen | sample.groups, unit=eyes_px / 100)


def _images(folder: Path) -> list[Path]:
    return files(folder, *(f"*{suffix}" for suffix in IMAGE_SUFFIXES))


def _pts_cases(folder: Path, subsets: dict[str, str] = _SUBSETS) -> list[Sample]:
    """By default of the test folders alone, since the colour weights learned from the others."""
    samples = []
    for image in _images(folder):
        subset = subsets.get(image.absolute().parent.name.lower())
        if subset and (labels := image.with_suffix(".pts")).exists():
            samples.append(photo_case(labelled(image, IBUG, read_pts(labels), {"subset": subset})))
    return samples


def w300(folder: Path) -> Dataset:
    differs = "Given a face box, and trained on all 3,148 photos."
    return photo_set(
        require(_pts_cases(folder), folder, "labelled photos in a testset or ibug folder"),
        "The test folders, with our own detector.",
        Published("HRNet", "2.91 common, 5.11 challenging", differs),
        Published("STAR", "2.52 common, 4.32 challenging", differs),
    )


def lfpw(folder: Path) -> Dataset:
    return photo_set(
        require(_pts_cases(folder), folder, "labelled photos in a testset folder"),
        "The test set with iBUG's 68 points, with our own detector.",
        Published(_GAO, "83.9% of photos under 8", _GAO_DIFFERS),
    )


def helen(folder: Path) -> Dataset:
    published = Published(_GAO, "81.1% of photos under 8", _GAO_DIFFERS)
    if samples := _pts_cases(folder):
        return photo_set(
            samples, "The test set with iBUG's 68 points, with our own detector.", published
        )
    samples = _helen_194_cases(folder, "test")
    require(samples, folder, "labelled photos in a folder whose name starts with test")
    return photo_set(
        samples, "The test photos with their 194 points, with our own detector.", published
    )


def _helen_194_cases(folder: Path, prefix: str) -> list[Sample]:
    images = {
        p.stem: p for p in _images(folder) if p.absolute().parent.name.lower().startswith(prefix)
    }
    labels = (read_text(p, _parse_helen) for p in files(folder, "*.txt") if p.stem.isdecimal())
    return [
        photo_case(labelled(images[name], _HELEN_194, points, {}))
        for name, points in labels
        if name in images
    ]


def training_photos(folder: Path) -> list[Sample]:
    """Of LFPW or HELEN. They name no people, but the faces of one photo stay together."""
    samples = _pts_cases(folder, {"trainset": "training"}) or _helen_194_cases(folder, "train")
    require(samples, folder, "labelled photos in a trainset folder")
    return [sample._replace(person=photo_name(sample.path)) for sample in samples]


def _parse_helen(text: str) -> tuple[str, np.ndarray]:
    name, *values = text.replace(",", " ").split()
    return Path(name).stem, numbers(values, 194, 2)


def _parse_asf(text: str) -> np.ndarray:
    rows = [line.split() for line in text.splitlines() if line.strip() and line[0] != "#"]
    points = numbers((value for row in rows[1:59] for value in row[2:4]), 58, 2)
    for first, side in ((21, 1), (13, -1)):  # a few files start an eye at its other corner
        eye = points[first : first + 8]
        if (eye[4, 0] - eye[0, 0]) * side < 0:
            eye[:] = np.roll(eye, 4, axis=0)
    return points


def imm(folder: Path) -> Dataset:
    samples = []
    for image in _images(folder):
        if (labels := image.with_suffix(".asf")).exists():
            with error_context(image), Image.open(image) as opened:
                points = read_text(labels, _parse_asf) * opened.size
            groups, person = _IMM_SHOTS.get(image.stem[3:4], {}), image.stem[:2]
            samples.append(photo_case(labelled(image, _IMM, points, groups, person)))
    return photo_set(
        require(samples, folder, "photos with .asf files"),
        "Every photo, with our own detector. None was trained on.",
        Published(_GAO, "81.5% of photos under 4", _GAO_DIFFERS),
    )


def bioid(folder: Path) -> Dataset:
    samples, images = [], {path.stem.lower(): path for path in files(folder, "bioid_*.pgm")}
    for labels in files(folder, "bioid_*.pts"):
        points = read_pts(labels, 20)
        image = images.get(labels.stem.lower(), labels.with_suffix(".pgm"))
        pupils_px = float(np.linalg.norm(points[0] - points[1]))
        samples.append(labelled(image, _BIOID, points, {})._replace(unit=pupils_px / 100))
    return Dataset(
        "photo",
        require(samples, folder, "bioid_NNNN.pts files"),
        "Every labelled image, with our own detector. None was trained on.",
        "me17, % of the distance between the pupils",
        (4, 5, 10, 15),
        15,
        (Published(_GAO, "78.1% of photos under 4", _GAO_DIFFERS),),
    )
