"""Reads 300-W, LFPW, HELEN, IMM and BioID, in the layouts in which they are distributed."""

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
# These are the 17 points of the me17 error. It uses a method's nearest equivalent of each.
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
# These are fractions of the distance between the outer eye corners.
_TURNED_FRACTION, _OPEN_FRACTION = 0.2, 0.1


def photo_set(samples: list[Sample], split: str, *published: Published) -> Dataset:
    """Return a data set of photos that is scored by the normalised mean error (NME)."""
    error = "NME, % of the distance between the outer eye corners"
    return Dataset("photo", samples, split, error, (4, 5, 8, 10), 8, published)


def photo_sample(sample: Sample) -> Sample:
    """Return the sample with its unit of error, and the pose and expression that its labels show.

    Raises:
        DepthmarkError: The outer eye corners, whose distance is the unit, are not both labelled.
    """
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


def _folder_name(file: Path) -> str:
    return file.absolute().parent.name.lower()


def _pts_set(folder: Path, subsets: dict[str, str] = _SUBSETS) -> Dataset:
    """Return the photos with .pts files in the named folders, which by default are for testing."""
    images = [path for path in _images(folder) if _folder_name(path) in subsets]
    samples = []
    for image in images:
        if (labels := image.with_suffix(".pts")).exists():
            groups = {"subset": subsets[_folder_name(image)]}
            samples.append(photo_sample(labelled(image, IBUG, read_pts(labels), groups)))
    label_files = (path for path in files(folder, "*.pts") if _folder_name(path) in subsets)
    split = "The test folders with iBUG's 68 points, with our own detector."
    return photo_set(samples, split).with_unpaired(images, label_files)


def w300(folder: Path) -> Dataset:
    """Read the test folders of 300-W."""
    dataset = _pts_set(folder)
    require(dataset.samples, folder, "labelled photos in a testset or ibug folder")
    differs = "Given a face box, and trained on all 3,148 photos."
    published = (
        Published("HRNet", "2.91 common, 5.11 challenging", differs),
        Published("STAR", "2.52 common, 4.32 challenging", differs),
    )
    return dataset._replace(published=published)


def lfpw(folder: Path) -> Dataset:
    """Read LFPW's test set, with iBUG's labels."""
    dataset = _pts_set(folder)
    require(dataset.samples, folder, "labelled photos in a testset folder")
    return dataset._replace(published=(Published(_GAO, "83.9% of photos under 8", _GAO_DIFFERS),))


def helen(folder: Path) -> Dataset:
    """Read HELEN's test set, with iBUG's labels if they are there, and otherwise with its own."""
    if not (dataset := _pts_set(folder)).samples:
        dataset = _helen_194_set(folder, "test")
    require(dataset.samples, folder, "labelled photos in a folder whose name starts with test")
    return dataset._replace(published=(Published(_GAO, "81.1% of photos under 8", _GAO_DIFFERS),))


def _helen_194_set(folder: Path, prefix: str) -> Dataset:
    """Return the photos in folders that start with `prefix`. The label files name their photos."""
    images = {p.stem: p for p in _images(folder) if _folder_name(p).startswith(prefix)}
    labels = (read_text(p, _parse_helen) for p in files(folder, "*.txt") if p.stem.isdecimal())
    samples = [
        photo_sample(labelled(images[name], _HELEN_194, points, {}))
        for name, points in labels
        if name in images
    ]
    split = "The test photos with their 194 points, with our own detector."
    return photo_set(samples, split).with_unpaired(images.values())


def training_photos(folder: Path) -> list[Sample]:
    """Return the training photos of LFPW or HELEN.

    These sets name no people, so all the faces in one photo count as one person.
    """
    if not (dataset := _pts_set(folder, {"trainset": "training"})).samples:
        dataset = _helen_194_set(folder, "train")
    require(dataset.samples, folder, "labelled photos in a trainset folder")
    dataset.check_paired()
    return [sample._replace(person=photo_name(sample.path)) for sample in dataset.samples]


def _parse_helen(text: str) -> tuple[str, np.ndarray]:
    name, *values = text.replace(",", " ").split()
    return Path(name).stem, numbers(values, 194, 2)


def _parse_asf(text: str) -> np.ndarray:
    rows = [line.split() for line in text.splitlines() if line.strip() and line[0] != "#"]
    points = numbers((value for row in rows[1:59] for value in row[2:4]), 58, 2)
    for first, side in ((21, 1), (13, -1)):  # A few files start an eye at its other corner.
        eye = points[first : first + 8]
        if (eye[4, 0] - eye[0, 0]) * side < 0:
            eye[:] = np.roll(eye, 4, axis=0)
    return points


def imm(folder: Path) -> Dataset:
    """Read the IMM face database, whose labels are fractions of each photo's size."""
    samples = []
    for image in _images(folder):
        if (labels := image.with_suffix(".asf")).exists():
            with error_context(image), Image.open(image) as opened:
                points = read_text(labels, _parse_asf) * opened.size
            groups, person = _IMM_SHOTS.get(image.stem[3:4], {}), image.stem[:2]
            samples.append(photo_sample(labelled(image, _IMM, points, groups, person)))
    return photo_set(
        require(samples, folder, "photos with .asf files"),
        "Every labelled photo, with our own detector. None was trained on.",
        Published(_GAO, "81.5% of photos under 4", _GAO_DIFFERS),
    ).with_unpaired(_images(folder), files(folder, "*.asf"))


def bioid(folder: Path) -> Dataset:
    """Read BioID with its 20 points. Errors are relative to the distance between the pupils."""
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
    ).with_unpaired(images.values())
