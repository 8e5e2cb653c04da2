import numpy as np
import pytest

from app.core.decisions import Costs
from app.core.truth import Payments, infer_truth
from app.monitoring.contest import judge
from app.monitoring.results import Results

COSTS = Costs(false_decline=25, review=0, least_saving=None)


def contest(seed, live_noise, challenger_noise, challenger_shift, labelled_share):
    """The verdict, and the challenger's expected cost over the live version's."""
    rng = np.random.default_rng(seed)
    count = 8000
    log_odds = rng.normal(-6, 3, count)
    amounts = rng.lognormal(3.5, 1, count)
    noise = rng.normal(size=(2, count)) * [[live_noise], [challenger_noise]]
    chances, live, challenger = 1 / (
        1 + np.exp(-np.array([log_odds, log_odds + noise[0], log_odds + noise[1] + challenger_shift]))
    )
    decisions = [COSTS.decide(scores, amounts) for scores in (live, challenger)]
    labels = np.where((decisions[0] == 0) & (rng.random(count) < labelled_share), rng.random(count) < chances, np.nan)
    order = np.arange(count)
    payments = Payments(order, order, order, decisions[0], live, labels, np.ones(count), challenger, amounts)
    truth = infer_truth(payments, None)
    judgement = judge(Results(payments, None if isinstance(truth, str) else truth, COSTS), decisions[1], has_costs=True)
    costs = [COSTS.realised_costs(own, chances, amounts).sum() for own in decisions]
    return judgement.preferred, costs[1] / costs[0]


@pytest.mark.parametrize("labelled_share", [1, 0.1])
def test_a_challenger_that_is_truly_worse_is_never_preferred(labelled_share):
    rng = np.random.default_rng(0)
    results = [contest(seed, *rng.uniform(0, 2, 2), rng.uniform(-2, 2), labelled_share) for seed in range(150)]
    worse = [preferred for preferred, ratio in results if ratio > 1.1]
    assert len(worse) > 50
    assert "challenger" not in worse
    assert "live" in worse
