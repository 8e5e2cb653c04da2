"""Precision at k for each day and entity: the Fraud Detection Handbook's card precision.

Each day, investigators check the k entities with the highest score, leaving out those already caught on an
earlier day. The day's precision is the share of them that had a positive row that day.
"""

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.core.metrics.intervals import RESAMPLES, Estimate, percentiles


def precision_at_k(scores: Floats, is_positive: Bools, days: Floats, entities: Ints, k: int) -> tuple[Estimate, float]:
    """The mean over days, with an interval from resampling days, and what picking at random would score."""
    caught = np.zeros(entities.max() + 1, dtype=bool)
    order = np.lexsort((entities, -scores, days))
    order = order[~np.isnan(days[order])]
    daily = []
    for rows in np.split(order, np.flatnonzero(np.diff(days[order])) + 1):
        if len(rows := rows[~caught[entities[rows]]]):
            present, best_rank = np.unique(entities[rows], return_index=True)
            is_guilty = np.isin(present, entities[rows[is_positive[rows]]])
            checked = np.argsort(best_rank)[:k]
            caught[present[checked]] = is_guilty[checked]
            daily.append((is_guilty[checked].mean(), is_guilty.mean()))
    precisions, by_chance = np.array(daily or [(np.nan, np.nan)]).T
    rng = np.random.default_rng(0)
    resampled = np.array([rng.choice(precisions, len(precisions)).mean() for _ in range(RESAMPLES)])
    return percentiles(float(precisions.mean()), resampled, len(precisions)), float(by_chance.mean())
