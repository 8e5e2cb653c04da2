"""Precision at k for each day and entity: the Fraud Detection Handbook's card precision.

Each day, investigators check the k entities with the highest score, leaving out those already caught on an
earlier day. The day's precision is the share of them that had a positive row that day.
"""

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.core.metrics.intervals import RESAMPLES, SEED, Estimate, percentile_interval


def precision_at_k(scores: Floats, is_positive: Bools, days: Floats, entities: Ints, k: int) -> tuple[Estimate, float]:
    """Returns the mean daily precision, with an interval from resampling days, and that of picking at random.

    Every array is shaped (rows,). Rows whose day is NaN are left out.
    """
    is_caught = np.zeros(entities.max() + 1, dtype=bool)
    order = np.lexsort((entities, -scores, days))  # by day, then from the highest score down
    order = order[~np.isnan(days[order])]
    daily = []
    for day_rows in np.split(order, np.flatnonzero(np.diff(days[order])) + 1):
        rows = day_rows[~is_caught[entities[day_rows]]]
        if not len(rows):
            continue
        candidates, best_rank = np.unique(entities[rows], return_index=True)
        has_positive = np.isin(candidates, entities[rows[is_positive[rows]]])
        top_k = np.argsort(best_rank)[:k]
        is_caught[candidates[top_k]] = has_positive[top_k]
        daily.append((has_positive[top_k].mean(), has_positive.mean()))
    precisions, base_rates = np.array(daily or [(np.nan, np.nan)]).T
    rng = np.random.default_rng(SEED)
    resampled = np.array([rng.choice(precisions, len(precisions)).mean() for _ in range(RESAMPLES)])
    return percentile_interval(float(precisions.mean()), resampled, len(precisions)), float(base_rates.mean())
