"""Solves where each of the user's points lies among the network's 68, by ridge regression."""

from typing import NamedTuple

import numpy as np

from depthmark.errors import DepthmarkError
from depthmark.models.scheme import Scheme
from depthmark.models.spec import NUM_LANDMARKS

_STIFFNESSES = (0.1, 1, 10, 100, 1e5)  # The last leaves only the nearest point and an offset.
_NEIGHBOURHOOD_MM = 15.0
_OFFSET_STIFFNESS = 1e-3  # Photos of frontal faces say nothing of an offset in depth.


class Seen(NamedTuple):
    """The network's estimates for some examples, beside their labels, in crop coordinates.

    Attributes:
        points: The (E, 68, 3) estimated points.
        rotations: The (E, 3, 3) estimated rotations from the head's frame to the crop's.
        labels: The (E, N, 3 or 2) labels, with NaN where there is none.
    """

    points: np.ndarray
    rotations: np.ndarray
    labels: np.ndarray

    def of_point(self, number: int) -> Seen:
        """Return the examples in which one point is labelled, with only the axes of the labels."""
        known, axes = np.isfinite(self.labels[:, number, 0]), self.labels.shape[2]
        return Seen(
            self.points[known, :, :axes], self.rotations[known, :axes], self.labels[known, number]
        )


def _equations(seen: Seen, nearest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return an equation for each coordinate. The unknowns are 68 weights and then the offset."""
    start = seen.points[:, nearest].astype(float)
    terms = np.concatenate([(seen.points - start[:, None]).swapaxes(1, 2), seen.rotations], axis=2)
    return terms.reshape(-1, NUM_LANDMARKS + 3), (seen.labels - start).ravel()


def fit_scheme(names: tuple[str, ...], training: Seen, validation: Seen) -> Scheme:
    """Return each named point as a weighted sum of our points plus an offset.

    A weight's penalty grows with its point's distance. The validation set chooses the strength.

    Raises:
        DepthmarkError: A point has no label in the training set.
    """
    nearest, solutions, squares = [], [], np.zeros(len(_STIFFNESSES))
    for number, name in enumerate(names):
        seen = training.of_point(number)
        if not len(seen.labels):
            raise DepthmarkError(f"point {name!r} has no label among the people who are trained on")
        gaps_mm = np.linalg.norm(seen.points - seen.labels[:, None], axis=2).mean(axis=0)
        nearest.append(gaps_mm.argmin())
        terms, wanted = _equations(seen, nearest[-1])
        normal, moments = terms.T @ terms / len(terms), terms.T @ wanted / len(terms)
        costs = 1 + (gaps_mm / _NEIGHBOURHOOD_MM) ** 2
        penalties = (np.r_[each * costs, [_OFFSET_STIFFNESS] * 3] for each in _STIFFNESSES)
        solutions.append([np.linalg.solve(normal + np.diag(each), moments) for each in penalties])
        terms, wanted = _equations(validation.of_point(number), nearest[-1])
        squares += ((solutions[-1] @ terms.T - wanted) ** 2).sum(axis=1)
    best: np.ndarray = np.array(solutions)[:, squares.argmin()]
    blend, offsets_mm = best[:, :NUM_LANDMARKS], best[:, NUM_LANDMARKS:]
    blend[np.arange(len(names)), nearest] += 1 - blend.sum(axis=1)
    return Scheme(names, blend, offsets_mm, np.array(nearest), 1.0, ())
