import numpy as np
import pytest
from sklearn import metrics as sk

from app.core.metrics.regression import RegressionPredictions


@pytest.mark.parametrize("offset", [0, 1e9])
def test_metrics_agree_with_scikit_learn(offset):
    rng = np.random.default_rng(0)
    y, weights = rng.normal(offset, 2, 300), rng.uniform(0.1, 3, 300)
    values = y + rng.normal(size=300)
    predictions = RegressionPredictions(values[:, None], y, weights)
    references = {"rmse": sk.root_mean_squared_error, "mae": sk.mean_absolute_error, "r2": sk.r2_score}
    assert predictions.metrics() == pytest.approx(
        {name: of(y, values, sample_weight=weights) for name, of in references.items()}
    )
    assert predictions.baseline().metrics()["r2"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(("rows", "level"), [(9, 0.8), (39, 0.95), (199, 0.95)])
def test_intervals_cover_what_they_state_even_for_few_skewed_residuals(rows, level):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        interval = RegressionPredictions(np.ones((rows, 1)), rng.exponential(size=rows), np.ones(rows)).interval(0.95)
        covered.append(np.exp(-1 - interval.below) - np.exp(-1 - interval.above))
    assert interval.level == level
    assert np.mean(covered) == pytest.approx(level, abs=0.01)
