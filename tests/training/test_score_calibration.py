import numpy as np
import pytest

from depthmark.training.score import fit_logit


def rows_with(constant, per_log_sigma, per_hidden):
    rng = np.random.default_rng(0)
    log_sigma, hidden = rng.normal(1, 0.5, 20_000), rng.random(20_000)
    is_good = rng.logistic(size=20_000) < constant + per_log_sigma * log_sigma + per_hidden * hidden
    return np.c_[log_sigma, hidden, np.where(is_good, 1.0, 9.0)]


def test_the_fit_recovers_a_known_logit():
    assert fit_logit(rows_with(6, -5, -2)) == pytest.approx([6, -5, -2], abs=0.25)


def test_hiding_points_never_raises_the_score():
    assert fit_logit(rows_with(4, -5, 2))[2] == 0
