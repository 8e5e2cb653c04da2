import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk

from app.core.evaluation.classification import ClassPredictions
from app.core.evaluation.intervals import bootstrap


@pytest.mark.parametrize(("rows", "share"), [(300, 0.3), (5000, 0.02), (5000, 0.5)])
@pytest.mark.parametrize(
    ("name", "metric"),
    [("roc_auc", sk.roc_auc_score), ("average_precision", sk.average_precision_score), ("log_loss", sk.log_loss)],
)
def test_intervals_agree_with_scipys_bootstrap(rows, share, name, metric):
    rng = np.random.default_rng(0)
    y = (rng.random(rows) < share).astype(int)
    scores = expit(rng.normal(size=rows) + 2 * y - 2)
    expected = stats.bootstrap(
        (y, scores), metric, paired=True, vectorized=False, n_resamples=400, method="percentile", rng=rng
    ).confidence_interval
    predictions = ClassPredictions(np.column_stack([1 - scores, scores]), y, np.ones(rows), 1)
    assert bootstrap(predictions, rng)[name] == pytest.approx(expected, abs=0.12 * (expected.high - expected.low))
