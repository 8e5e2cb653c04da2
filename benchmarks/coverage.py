"""How often a report's 95% intervals hold the truth, in seeded simulations.

Each run draws a table, cross-validates it as a training job does, and takes as the truth what the served
model scores on a large fresh sample. For skewed targets, prediction intervals are also checked in each tenth of the
predictions.
"""

from collections import defaultdict

import numpy as np

from app.core.algorithms.catalogue import CATALOGUE
from app.core.conformal import prediction_interval
from app.core.metrics.intervals import across_folds, bootstrap
from app.core.metrics.tasks import make_predictions
from app.core.model_selection.cross_validation import cross_validate
from app.core.model_selection.search import SearchConfig
from app.core.model_selection.splits import GroupFolds, StratifiedFolds, TimeFolds
from benchmarks.tables import header, row
from tests.samples import sample_of

RUNS = 400
FRESH_ROWS = 200_000
SLOPES = np.array([1.2, -0.8, 0.5, 0.3, 0.0])


def two_classes(intercept, group_size=1):
    def draw(rng, rows):
        group = np.arange(rows) // group_size
        x = (rng.normal(size=(rows, 5))[group] + rng.normal(size=(rows, 5))) / np.sqrt(2)
        shared = rng.normal(size=rows)[group] * (group_size > 1)
        y = rng.logistic(size=rows) < x @ SLOPES + shared + intercept
        return sample_of(x, y.astype(int), keys=group * 1.0)

    return draw


def four_classes(rng, rows):
    x = rng.normal(size=(rows, 5))
    return sample_of(x, (1.5 * x[:, :4] + rng.gumbel(size=(rows, 4))).argmax(axis=1))


def skewed_values(rng, rows):
    x = rng.normal(size=(rows, 5))
    return sample_of(x, x @ SLOPES + rng.gamma(2, size=rows))


def daily_shocks(rng, rows):
    day, x = np.arange(rows) // 50, rng.normal(size=(rows, 5))
    return sample_of(x, x @ SLOPES + rng.normal(size=rows)[day] + rng.normal(size=rows), keys=day * 1.0)


SCENARIOS = {
    "Balanced, 500 rows": (two_classes(0), 500, StratifiedFolds()),
    "1% positive, 5,000 rows": (two_classes(-5.7), 5000, StratifiedFolds()),
    "1% positive, 20,000 rows": (two_classes(-5.7), 20_000, StratifiedFolds()),
    "100 groups of 20 rows": (two_classes(-2, 20), 2000, GroupFolds()),
    "Four classes, 1,000 rows": (four_classes, 1000, StratifiedFolds()),
    "Regression, 300 rows": (skewed_values, 300, StratifiedFolds()),
    "Regression, 100 days that each share a shock": (daily_shocks, 5000, TimeFolds()),
}


def amounts(rng, rows):
    """Log-normal, so the noise is in proportion to the value."""
    x = rng.normal(size=(rows, 5))
    return sample_of(x, np.exp(3 + 0.6 * x @ SLOPES + rng.normal(0, 0.5, rows)))


def counts(rng, rows):
    x = rng.normal(size=(rows, 5))
    return sample_of(x, rng.poisson(np.exp(1 + 0.5 * x @ SLOPES)) * 1.0)


def claims(rng, rows):
    """Mostly zero."""
    x = rng.normal(size=(rows, 5))
    return sample_of(x, rng.gamma(rng.poisson(np.exp(-1 + 0.5 * x @ SLOPES)), 1000))


# Each has its table, its rows, the algorithm and the number of runs.
SKEWED_SCENARIOS = {
    "Skewed amounts, 100 rows, `ridge`": (amounts, 100, "ridge", 100),
    "Skewed amounts, 300 rows, `ridge`": (amounts, 300, "ridge", 100),
    "Skewed amounts, 3,000 rows, `ridge`": (amounts, 3000, "ridge", 100),
    "Skewed counts, 3,000 rows, `ridge`": (counts, 3000, "ridge", 100),
    "Skewed claims, mostly zero, 3,000 rows, `ridge`": (claims, 3000, "ridge", 100),
    "Skewed amounts, 2,000 rows, `auto`": (amounts, 2000, "auto", 5),
}


def simulate(draw, rows, validation):
    """For each kind of interval and each metric, whether it held in each run that had one."""
    held = defaultdict(lambda: defaultdict(list))
    for seed in range(RUNS):
        rng = np.random.default_rng(seed)
        sample, fresh = draw(rng, rows), draw(rng, FRESH_ROWS)
        recipe = SearchConfig(CATALOGUE["logistic" if sample.classes else "ridge"], validation=validation)
        evaluation = cross_validate(sample, recipe, seed)
        on_fresh = make_predictions(evaluation.served.model.predict(fresh.x), fresh)
        groups = validation.groups(sample)
        estimates = bootstrap(evaluation.held_out, None if groups is None else groups[evaluation.rows])
        per_fold = [fold.predictions.metrics() for fold in evaluation.folds]
        for name, truth in on_fresh.metrics().items():
            spread = across_folds([metrics[name] for metrics in per_fold]).widened_to(*estimates[name][1:])
            for kind, (_, low, high) in [("bootstrap", estimates[name]), ("across folds", spread)]:
                if not np.isnan([low, truth]).any():
                    held[kind][name].append(low <= truth <= high)
        for level in [] if sample.classes else [0.8, 0.95]:
            held["prediction"][f"stated {level:.0%}"].append(
                on_fresh.coverage_of(prediction_interval(evaluation, sample, level), fresh.x)
            )
    return held


def coverage_by_tenth(draw, rows, algorithm, runs):
    """Shaped (runs, 10): the share of fresh rows that the 95% interval holds, from the lowest predictions up."""
    shares = []
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        sample, fresh = draw(rng, rows), draw(rng, FRESH_ROWS // 4)
        evaluation = cross_validate(sample, SearchConfig(CATALOGUE[algorithm]), seed)
        values = evaluation.served.model.predict(fresh.x)[:, 0]
        interval = prediction_interval(evaluation, sample, 0.95)
        low, high = interval.around(values, interval.scales(fresh.x))
        is_held = (low <= fresh.y) & (fresh.y <= high)
        shares.append(is_held[np.argsort(values, kind="stable")].reshape(10, -1).mean(axis=1))
    return np.array(shares)


def main(word):
    header("Scenario", "Interval", "Mean coverage", "Lowest")
    for title, scenario in SCENARIOS.items():
        if word.lower() in title.lower():
            for kind, outcomes in simulate(*scenario).items():
                shares = {name: np.mean(held) for name, held in outcomes.items()}
                lowest = ", ".join(f"{name} {shares[name]:.1%}" for name in sorted(shares, key=shares.get)[:3])
                row(title, kind, "" if kind == "prediction" else f"{np.mean(list(shares.values())):.1%}", lowest)
    print()
    header("Scenario", "All rows", "Worst tenth", "Top tenth", "Runs with every tenth at 90%")
    for title, scenario in SKEWED_SCENARIOS.items():
        if word.lower() in title.lower():
            shares = coverage_by_tenth(*scenario)
            tenths = shares.mean(axis=0)
            figures = tenths.mean(), tenths.min(), tenths[-1], np.mean(shares.min(axis=1) >= 0.9)
            row(title, *(f"{share:.1%}" for share in figures))
