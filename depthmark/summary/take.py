"""Picks one person out of one camera's results, and says which frames and points are usable."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from depthmark.errors import DepthmarkError
from depthmark.geometry import rotation_from_angles
from depthmark.names import GROUPS
from depthmark.streaming.outputs.table import NO_FACE
from depthmark.summary import signals
from depthmark.summary.results import Rows

# A face that returns with a new id is taken for the same person if it is this near and this alike.
_SAME_PLACE_MM, _SAME_SIZE_FRACTION = 250.0, 0.06
_MAX_PEOPLE = 16
_DEFAULT_PERIOD_S = 1 / 30
_MAX_PLAUSIBLE_MM = 1000.0
_USUAL_NOISE_MM = 0.2


class Status(IntEnum):
    """Says whether a frame shows the person well enough to measure, and if not, why not."""

    GOOD = 0
    NO_FACE = 1
    NO_DEPTH = 2
    LOW_SCORE = 3


@dataclass(frozen=True)
class Take:
    """One person before one camera, with a row for each of the N frames in the results.

    Attributes:
        source: The name of the camera or the file that was tracked.
        face_ids: The ids that the person had.
        other_faces: How many other ids the results have.
        time_s: The (N,) increasing times.
        period_s: The usual time between two frames.
        status: The (N,) `Status` of each frame.
        points_mm: The (N, 68, 3) points in the head's frame. NaN marks each that is not usable.
        sigma_mm: The (N, 68) standard deviations that the tracker gave them.
        iris_mm: The (N, 2, 3) centres of the right and the left iris in the head's frame, or NaN.
        is_depth_only: Whether no frame had an image, without which lids and brows are not seen.
    """

    source: str
    face_ids: tuple[int, ...]
    other_faces: int
    time_s: np.ndarray
    period_s: float
    status: np.ndarray
    points_mm: np.ndarray
    sigma_mm: np.ndarray
    iris_mm: np.ndarray
    is_depth_only: bool

    @property
    def end_s(self) -> float:
        """The time at which the last frame ends."""
        return float(self.time_s[-1]) + self.period_s

    def between(self, start_s: float, end_s: float) -> slice:
        """Return the frames from `start_s` up to, but without, `end_s`."""
        # The margin keeps a frame on the same side, however its format has rounded its time.
        return slice(*np.searchsorted(self.time_s, np.array([start_s, end_s]) - 1e-5).tolist())


def takes_in(rows: Rows, min_score: float, face_ids: list[int] | None) -> Iterator[Take]:
    """Yield a take for each source in a file of results.

    Args:
        rows: The file's rows.
        min_score: The least score of a usable frame.
        face_ids: The ids of the person to measure. By default, that is the nearest of the people
            who are there for most of the time.

    Raises:
        DepthmarkError: A source's clock runs backwards, so that events could not be placed on it.
    """
    sources, which = np.unique(rows.source, return_inverse=True)
    for source, index in zip(sources, _groups(which), strict=True):
        its_rows = rows if len(sources) == 1 else rows.at(index)
        if (back := np.flatnonzero(np.diff(its_rows.time_s) < 0)).size:
            at_s = its_rows.time_s[back[0]]
            raise DepthmarkError(f"the clock of {source} runs backwards after {at_s:.3f} s")
        yield _make_take(str(source), its_rows, min_score, face_ids or _main_person(its_rows))


def _groups(keys: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the rows that have each key, in the order of the keys."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


@dataclass
class _Person:
    ids: list[int]
    times_s: set[float]
    position_mm: np.ndarray
    eye_span_mm: float

    def could_be(self, other: _Person) -> bool:
        """Return whether two tracks never share a frame, and agree in place and in size."""
        is_near = np.linalg.norm(self.position_mm - other.position_mm) < _SAME_PLACE_MM
        differs = abs(other.eye_span_mm - self.eye_span_mm) > _SAME_SIZE_FRACTION * self.eye_span_mm
        return bool(is_near) and not differs and self.times_s.isdisjoint(other.times_s)


def _main_person(rows: Rows) -> list[int]:
    """Return the ids of the nearest person who is seen at least half as long as anyone."""
    spans_mm = np.linalg.norm(rows.points_head_mm[:, 36] - rows.points_head_mm[:, 45], axis=1)
    people: list[_Person] = []
    for index in sorted(_groups(rows.face_id), key=len, reverse=True):
        if (face_id := int(rows.face_id[index[0]])) == NO_FACE:
            continue
        measured_mm = spans_mm[index][np.isfinite(spans_mm[index])]
        track = _Person(
            [face_id],
            set(rows.time_s[index].tolist()),
            np.median(rows.position_mm[index], axis=0),
            float(np.median(measured_mm)) if measured_mm.size else np.nan,
        )
        if same := next((person for person in people if person.could_be(track)), None):
            same.ids += track.ids
            same.times_s |= track.times_s
        elif len(people) < _MAX_PEOPLE:
            people.append(track)
    longest = max((len(person.times_s) for person in people), default=0)
    present = [person for person in people if 2 * len(person.times_s) >= longest]
    return min(present, key=lambda person: person.position_mm[2]).ids if present else []


def _make_take(source: str, rows: Rows, min_score: float, face_ids: list[int]) -> Take:
    is_theirs = np.isin(rows.face_id, face_ids)
    others = len(set(rows.face_id[~is_theirs].tolist()) - {NO_FACE})
    order = np.lexsort((~is_theirs, rows.time_s))  # Each frame's first row is then the person's.
    time_s, first = np.unique(rows.time_s[order], return_index=True)
    rows, is_theirs = rows.at(order[first]), is_theirs[order[first]]

    has_mm = (np.abs(rows.points_head_mm) < _MAX_PLAUSIBLE_MM).all(axis=2)
    status = np.select(
        [~is_theirs, ~has_mm.any(axis=1), ~(rows.score >= min_score)],
        [Status.NO_FACE, Status.NO_DEPTH, Status.LOW_SCORE],
        Status.GOOD,
    )
    is_good, has_image = status == Status.GOOD, rows.route != "depth"
    usable = is_good[:, None] & has_mm & (rows.visible > 0)
    # Depth hardly sees a brow or a lid move, so its reading would pass for a paralysis.
    usable[:, GROUPS["brows"]] &= has_image[:, None]
    # The tracker leaves out the opening of an eye that the image missed. Before 0.3.0 it gave none.
    has_opening = np.isfinite(rows.eye_openings_mm)
    lids_seen = has_image[:, None] & (has_opening if has_opening.any() else True)
    usable[:, [[37, 38, 40, 41], [43, 44, 46, 47]]] &= lids_seen[..., None]
    return Take(
        source=source,
        face_ids=tuple(sorted(set(rows.face_id[is_theirs].tolist()))),
        other_faces=others,
        time_s=time_s,
        period_s=_period_s(time_s),
        status=status,
        points_mm=np.where(usable[..., None], rows.points_head_mm, np.nan),
        sigma_mm=rows.sigma_mm,
        iris_mm=_irises_in_head(rows, is_good),
        is_depth_only=bool(is_good.any() and not has_image[is_good].any()),
    )


def _period_s(time_s: np.ndarray) -> float:
    """Return the mean time between frames, without the gaps. Timestamps may be coarse or uneven."""
    if not (steps_s := np.diff(time_s)).size:
        return _DEFAULT_PERIOD_S
    return max(float(steps_s[steps_s <= 1.6 * np.median(steps_s)].mean()), 1e-3)


def _irises_in_head(rows: Rows, is_good: np.ndarray) -> np.ndarray:
    iris_mm = np.full(rows.iris_mm.shape, np.nan)
    index = np.flatnonzero(is_good & np.isfinite(rows.iris_mm).any(axis=(1, 2)))
    index = index[np.isfinite(rows.angles_deg[index]).all(axis=1)]
    rotations = [rotation_from_angles(*angles) for angles in rows.angles_deg[index].tolist()]
    offsets_mm = rows.iris_mm[index] - rows.position_mm[index, None]
    iris_mm[index] = offsets_mm @ np.reshape(rotations, (-1, 3, 3))
    return iris_mm


class Rest:
    """The frames of a take from which movement is measured.

    Args:
        take: The take.
        spans: The frames of its events called "rest". Without any, the whole take stands in, and
            its median is taken for the face at rest.

    Attributes:
        is_marked: Whether the take has such an event.
        duration_s: How long the frames last.
    """

    def __init__(self, take: Take, spans: list[slice]) -> None:
        self.is_marked = bool(spans)
        self._frames = np.full(len(take.time_s), not spans)
        for span in spans:
            self._frames[span] = True
        self.duration_s = self._frames.sum() * take.period_s

    def median(self, values: np.ndarray) -> np.ndarray:
        """Return the median of (N, ...) values at rest, or NaN where too few are usable."""
        return signals.median(values[self._frames], signals.MIN_FRAMES)

    def noise_mm(self, values_mm: np.ndarray) -> float:
        """Return the standard deviation at rest of (N,) or (N, 3) values, along one axis."""
        noise_mm = float(np.sqrt(np.mean(signals.spread(values_mm[self._frames]) ** 2)))
        # Without a marked rest, the spread is mostly movement.
        is_noise = self.is_marked and np.isfinite(noise_mm)
        return noise_mm if is_noise else float(np.fmin(noise_mm, _USUAL_NOISE_MM))
