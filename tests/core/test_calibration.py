import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from app.core.calibration import calibrate

ROWS = 20_000


def stated_and_actual(distort):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-1, 1.5, ROWS)
    return expit(np.outer(distort(log_odds), [-1, 1])), (rng.random(ROWS) < expit(log_odds)).astype(int)


def test_honest_probabilities_are_left_alone():
    assert calibrate(*stated_and_actual(lambda z: z), np.ones(ROWS)) is None


def test_two_classes_agree_with_platt_scaling():
    stated, y = stated_and_actual(lambda z: 2 * z + 1)
    log_odds = np.log(stated[:, 1:] / stated[:, :1])
    expected = LogisticRegression(C=1e9, tol=1e-9).fit(log_odds, y).predict_proba(log_odds)
    assert_allclose(calibrate(stated, y, np.ones(ROWS)).apply(stated), expected, atol=1e-3)


def test_many_classes_recover_their_temperature():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(ROWS, 4))
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    assert calibrate(softmax(2 * scores, axis=1), y, np.ones(ROWS)).slope == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("distort", [lambda z: 30 * z, lambda z: -z])
def test_the_order_of_scores_is_kept_strictly(distort):
    stated, y = stated_and_actual(distort)
    ladder = expit(np.outer(np.linspace(-200, 200, 401), [-1, 1]))
    assert (np.diff(calibrate(stated, y, np.ones(ROWS)).apply(ladder)[:, 1]) > 0).all()
