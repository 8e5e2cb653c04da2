import math

import numpy as np
import pytest

from tests.service import refused, succeeded

SIDES = {"first": "home", "second": "away"}
SCORES = {"first_score": "home_goals", "second_score": "away_goals"}


def league(games=600):
    """Side n scores n goals more, on average, than side 0."""
    rng = np.random.default_rng(0)
    home = rng.integers(6, size=games)
    away = (home + rng.integers(1, 6, size=games)) % 6
    return {
        "day": (np.datetime64("2020-01-01") + np.arange(games)).astype(str),
        "year": 2020 + np.arange(games) // 365,
        "home": [f"side {n}" for n in home],
        "away": [f"side {n}" for n in away],
        "home_goals": rng.poisson(3 + home),
        "away_goals": rng.poisson(2 + away),
    }


@pytest.fixture(scope="module")
def dataset(server):
    return server.upload(league())


def train(server, table, target=None, **params):
    return server.train(table, algorithm="elo", target=target, params=SIDES | params)


def ratings(server, name):
    return succeeded(server.get(f"/v1/models/{name}/explanation"))["ratings"]


def forecasts(server, name):
    return [line.split(",") for line in server.get(f"/v1/models/{name}/report/predictions.csv").text.splitlines()[1:]]


def test_a_worked_example(server):
    table = {"home": ["a", "b", "a"], "away": ["b", "c", "c"], "result": [1, 0.5, ""], "year": [1, 2, 2]}
    name = train(server, table, "result", k=32, advantage=0, season="year", reversion=0.5)
    tie = 32 * (0.5 - 1 / (1 + 10 ** (8 / 400)))  # b lost 16 points, and got 8 back between the seasons
    assert ratings(server, name) == pytest.approx({"a": 1516, "b": 1492 + tie, "c": 1500 - tie})
    rows = [{"home": "a", "away": "new"}, {"home": "a", "away": "new", "year": 2}]
    assert server.predict(name, rows) == [
        {"probability": pytest.approx(1 / (1 + 10 ** (-gap / 400)))} for gap in (16, 8)
    ]


def test_margins_and_neutral_ground(server):
    table = {"home": ["a"], "away": ["b"], "home_goals": [7], "away_goals": [0], "neutral": [1]}
    name = train(server, table, **SCORES, k=20, advantage=400, neutral="neutral")
    assert ratings(server, name)["a"] == pytest.approx(1500 + 10 * math.log(8))
    rows = [{"home": "x", "away": "y"}, {"home": "x", "away": "y", "neutral": True}]
    assert [row["probability"] for row in server.predict(name, rows)] == pytest.approx([10 / 11, 0.5])


def test_it_ranks_a_league_and_finds_the_advantage_in_any_file_order(server, dataset):
    name = train(server, dataset, **SCORES, season="year")
    report = server.report(name)
    assert list(ratings(server, name)) == [f"side {n}" for n in range(5, -1, -1)]
    assert report["params"]["advantage"] > 0
    assert report["metrics"]["brier"]["high"] < report["metrics"]["brier"]["baseline"]
    newest_first = train(server, {column: values[::-1] for column, values in league().items()}, **SCORES, season="year")
    assert ratings(server, newest_first) == ratings(server, name)
    assert [row[1:] for row in forecasts(server, newest_first)] == [row[1:] for row in forecasts(server, name)][::-1]


@pytest.mark.slow
def test_no_later_game_changes_a_forecast(server):
    changed = league()
    changed["home_goals"][330:] = 0
    before, after = (forecasts(server, train(server, table, **SCORES)) for table in (league(), changed))
    assert [row[3] for row in before[:331]] == [row[3] for row in after[:331]]


def test_evaluate_plays_on_from_the_served_ratings(server):
    fixed = {**SCORES, "k": 20, "advantage": 50}
    early, late = (
        {column: values[part] for column, values in league().items()} for part in (slice(540), slice(540, None))
    )
    evaluated = server.evaluate(train(server, early, **fixed), server.upload(late))
    last_fold = server.report(train(server, league(), **fixed))["folds"][-1]
    assert evaluated["metrics"]["brier"]["value"] == pytest.approx(last_fold["metrics"]["brier"])


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        ({"params": SIDES}, "first_score"),
        ({"params": SIDES | SCORES | {"season": "yaer"}}, "'year'"),
        ({"params": SIDES, "target": "home_goals"}, "0.5 for a tie"),
        ({"params": SIDES | SCORES, "validation": {"method": "kfold"}}, "forward"),
        ({"params": SIDES | SCORES | {"season": "home_goals"}}, "backwards"),
        ({"params": SIDES | SCORES | {"second_score": "home_goals"}}, "Every game is a tie"),
    ],
)
def test_mistakes_are_named(server, dataset, request_, named):
    assert named in refused(server.try_train(dataset, **{"algorithm": "elo", "target": None, **request_}))
