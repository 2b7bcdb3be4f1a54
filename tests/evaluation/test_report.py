"""The evaluation report's page, from made-up errors."""

import re

import cv2
import numpy as np
import pytest

from depthmark.datasets.base import IBUG, Point, Sample
from depthmark.datasets.photos import photo_set
from depthmark.evaluation import metrics, report


@pytest.fixture
def photo(tmp_path):
    cv2.imwrite(tmp_path / "a.png", np.full((100, 100, 3), 128, np.uint8))
    return tmp_path / "a.png"


def scored_with(photo, points):
    """Each label is 5 px from our point, which is 2.5 in the set's unit."""
    ours = np.random.default_rng(0).uniform(20, 80, (68, 2))
    labels = {p: ours[list(p.ibug_indices)].mean(axis=0) + (3, 4) for p in points}
    sample = Sample(photo, labels, {"pose": "frontal"}, unit=2)
    return metrics.score_sample("a.png", sample, [{"points": ours}], True)


def page_of(scored, pictures):
    about = {"dataset": "own", "depthmark": "1", "weights": "0", "unreadable": [], "unpaired": []}
    return report.page(about | metrics.results(photo_set([], ""), [scored]), [scored], pictures)


def test_points_are_named_and_every_table_and_axis_has_its_heading(photo):
    page = page_of(scored_with(photo, [IBUG[30], Point((31,), True), Point((*range(36, 42),))]), {})
    for name in ("30 nose_tip", "≈31 right_nostril_outer", "36-41 middle of right_eye"):
        assert f"<td>{name}</td>" in page
    # A browser repeats only a thead on each printed page. The first table has no header row.
    assert page.count("<thead>") == page.count("<table") - 1
    texts = re.findall(r"<text [^>]*>([^<]*)", page)
    assert {"Cumulative error distribution", "Share with at most this error"} <= set(texts)


def test_a_users_own_numbered_points_do_not_get_ibugs_names(photo):
    assert "<td>30</td>" in page_of(scored_with(photo, [Point((0,), own_name="30")]), {})


def test_a_worst_file_shows_its_error_as_a_figure_and_as_lines(photo):
    scored = scored_with(photo, [IBUG[0], IBUG[1]])
    png = report.picture("photo", scored)
    assert "<b>Error 2.50</b><br>a.png" in page_of(scored, {"a.png": png})
    blue, green, red = cv2.split(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR))
    is_yellow = (blue < 50) & (green > 200) & (red > 200)
    assert cv2.connectedComponents(is_yellow.astype(np.uint8))[0] - 1 == 2
