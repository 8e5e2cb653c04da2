"""Drift alarms on simulated traffic, whose truth is known."""

import json
import sqlite3
import time
from contextlib import closing
from itertools import cycle, product
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from app.core.drift import Histogram, Rows
from app.core.model_selection.cross_validation import cross_validate
from app.features.history.history import History
from app.jobs import demo, demo_log
from app.monitoring.drift import NEWEST_ROWS, compare_with_training
from app.registry.documents.training_request import TrainingRequest
from app.registry.registry import Registry
from app.registry.storage.model_file import load_model
from app.scoring.predictor import Predictor
from app.settings import Settings
from app.tables.ingest import ingest
from app.tables.options import ReadOptions
from app.tables.table import Table
from app.training.data import load_evaluation_data, load_training_data
from app.training.packing import pack_predictor
from app.training.plan import make_plan
from tests.samples import QUICK
from tests.service import csv_text, new_name

NUMBERS = ["z", "amount", "refund", "tries", "rate"]
CATEGORIES = ["shop", "town", "country", "is_online"]
MIXED = NUMBERS + CATEGORIES
NO_FOLDS = {"method": "none"}  # folds only measure a model, and cost most of the time
ALGORITHMS = {
    "logistic": {"strength": 0.01},
    "naive_bayes": {},
    "c45": {},
    "ripper": {},
    "knn": {},
    "kstar": {},
    "forest": {"trees": 20},
    "boosting": {"trees": 30, "depth": 4},
}


def traffic(rows, seed, first=0):
    """Payments with every kind of column, one each ten minutes from number `first` on."""
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.25
    number = first + np.arange(rows)
    return {
        "at": np.datetime_as_string(np.datetime64("2026-01-05T00:00:00") + 600 * number, timezone="UTC"),
        "z": rng.normal(y * 1.5).round(3),
        "amount": ((1 + y) * rng.pareto(1.1, rows) * 20).round(2),
        "refund": np.where(rng.random(rows) < 0.92, 0, rng.lognormal(2, 1, rows).round(2)),
        "tries": 1 + rng.poisson(0.05 + 0.1 * y),
        "rate": np.where(rng.random(rows) < 0.2, None, rng.choice([0.19, 19 / 100 * 3 / 3, 0.07], rows)),
        "total": (number + rng.normal(0, 20, rows)).round(1),  # it only grows
        "shop": np.char.add("s", rng.integers(300, size=rows).astype(str)),
        "town": np.char.add("t", (rng.zipf(1.3, rows) % 10_000).astype(str)),
        "country": np.where(rng.random(rows) < 0.1 + 0.4 * y, "BR", rng.choice(["DE", "FR", "US"], rows)),
        "is_online": rng.random(rows) < 0.3 + 0.4 * y,
        "w": rng.lognormal(y * 1.0),
        "y": y.astype(int),
    }


def stored(folder, content):
    folder.mkdir(exist_ok=True)
    (folder / "upload").write_text(content if isinstance(content, str) else csv_text(content))
    parquet = folder / "table.parquet"
    return Table(parquet, ingest(folder / "upload", parquet, ReadOptions(), Settings()))


def trained(table, **fields):
    request = TrainingRequest(**{"name": "m", "dataset": "d", "target": "y", "algorithm": "logistic"} | fields)
    plan = make_plan(request, table.profile, Settings())
    data = load_training_data(table, plan, None)
    cv = cross_validate(data.sample, plan.search, request.seed)
    return pack_predictor(plan, data.prepared(cv.preparation), cv)


def cells_of(predictor, columns):
    features = predictor.schema.features
    return np.array([list(map(own.cell, np.array(columns[own.name]).tolist())) for own in features], float).T.copy()


def alarms(predictor, cells):
    """Each alarm's message by its column, for events that are given oldest first."""
    events = np.column_stack([cells, predictor.scores(cells)])[::-1]
    features, score = compare_with_training(predictor, events, events[:NEWEST_ROWS])
    return {column.feature: column.message for column in [*features, score] if column.drifted}


@pytest.mark.slow
def test_unchanged_traffic_hardly_ever_raises_an_alarm(tmp_path):
    requests = cycle(
        [
            {"features": MIXED},
            {"features": CATEGORIES},
            {"features": NUMBERS, "weight_column": "w"},
            {"features": MIXED, "base_rate": 0.02},
            {"features": ["z", "amount", "country", "at"], "validation": {"method": "time", "folds": 2}},
        ]
    )
    false_alarms = []
    for seed, rows in zip(range(25), cycle([100, 250, 400, 600]), strict=False):
        columns = traffic(rows, seed)
        table = stored(tmp_path / str(seed), columns)
        for index, (algorithm, params) in enumerate(ALGORITHMS.items()):
            request = {"algorithm": algorithm, "params": params, "validation": NO_FOLDS} | next(requests)
            predictor = trained(table, **request, seed=seed)
            fresh = cells_of(predictor, traffic([300, 1000, 1500][(seed + index) % 3], [seed, index, 1], rows))
            again = cells_of(predictor, columns)
            if (
                raised := alarms(predictor, fresh)
                | alarms(predictor, again)
                | alarms(predictor, np.vstack([again, fresh]))
            ):
                false_alarms.append((rows, request, raised))
    assert len(false_alarms) <= 4, false_alarms  # of 200


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    table = stored(tmp_path_factory.mktemp("drift"), traffic(2000, 0))
    return trained(table, features=MIXED, **QUICK)


@pytest.fixture(scope="module")
def unchanged(predictor):
    return cells_of(predictor, traffic(7000, 2))


def every(step, value):
    return lambda values: np.where(np.arange(len(values)) % step == 0, value, values)


SHIFTS = [
    ("shop", lambda shops: np.char.add("new", shops), "'shop' is a new level in 100% of"),
    ("shop", every(1, "s7"), "'shop' is 's7' in 100% of"),
    ("shop", every(10, "s7"), "'shop' is 's7' in 10"),
    ("town", lambda towns: np.char.add("new", towns), "'town' is a new level in 100% of"),
    ("country", every(25, "XX"), "'country' is a new level in 4% of"),
    ("refund", lambda refunds: refunds * 1000, "'refund' is above"),
    ("refund", every(1, 0), "'refund' is 0 in 100% of"),
    ("tries", every(29, 300), "against none in training. The median of those is 300."),
    ("amount", every(29, -5), "'amount' is below"),
    ("z", lambda z: z + 1, "'z' is a"),
    ("z", every(20, None), "'z' is missing in 5% of"),
    ("is_online", every(1, True), "'is_online' is 'true' in 100% of"),
]


@pytest.mark.parametrize(("name", "shift", "words"), SHIFTS)
@pytest.mark.parametrize("earlier", [0, 7000])
def test_a_shift_raises_an_alarm_within_1000_events(predictor, unchanged, name, shift, words, earlier):
    columns = traffic(1000, 1)
    shifted = cells_of(predictor, columns | {name: shift(columns[name])})
    raised = alarms(predictor, np.vstack([unchanged[:earlier], shifted]))
    assert raised.keys() - {"score"} == {name}
    assert (f"'{name}' is" if earlier else words) in raised[name]


def test_a_small_difference_raises_none_however_sure_it_is():
    rng = np.random.default_rng(0)
    histogram = Histogram.of([Rows(rng.normal(size=50_000), np.ones(50_000))], "quantiles")
    assert not histogram.drift(rng.normal(0.2, 1.1, 50_000), 1).alarm
    assert histogram.drift(rng.normal(0.6, 1, 1000), 1).alarm


def test_a_wide_small_table_raises_none():
    rng = np.random.default_rng(0)
    histograms = (Histogram.of([Rows(rng.normal(size=60), np.ones(60))], "quantiles") for _ in range(500))
    assert not any(histogram.drift(rng.normal(size=2000), 500).alarm for histogram in histograms)


def test_rounding_is_no_drift():
    scores = np.tile([0, 0.1, 0.7], 300)
    histogram = Histogram.of([Rows(scores, np.ones(900))], "quantiles")
    assert histogram.drift(scores * (1 - 1e-7) + 1e-16, 1).psi == 0


def test_clocks_and_rhythms_are_no_drift(tmp_path):
    def with_calendar(rows, first, per_day):
        days = (first + np.arange(rows)) / per_day
        calendar = {"hour": (days % 1 * 24).astype(int), "is_weekend": days % 7 >= 5}
        return traffic(rows, first, first) | calendar

    table = stored(tmp_path, with_calendar(4032, 0, 144))
    predictor = trained(table, features=["z", "total", "hour", "is_weekend"], params=QUICK["params"])
    sunday = with_calendar(6000, 6 * 6000, 6000)
    assert alarms(predictor, cells_of(predictor, sunday)).keys() <= {"score"}


@pytest.mark.slow
@pytest.mark.parametrize("features", [demo.TRAINING["history"]["features"], None], ids=["named", "chosen"])
def test_history_raises_none_as_the_log_ages_but_does_on_a_burst(tmp_path, features):
    demo_log.write_payments(tmp_path / "log")
    header, *lines = (tmp_path / "log").read_text().splitlines()
    request = demo.TRAINING | {"history": demo.TRAINING["history"] | {"features": features}, "validation": NO_FOLDS}
    predictor = trained(stored(tmp_path / "early", "\n".join([header, *lines[:7000]])), **request)

    def later_cells(lines):
        table = stored(tmp_path / new_name(), "\n".join([header, *lines]))
        data = load_evaluation_data(table, predictor, TrainingRequest(**request), None, None, History.table_values)
        return predictor.schema.cells([data.columns[name] for name in predictor.schema.names])[7000:]

    unlabelled = [*lines[:7000], *(line[:-1] + "0" for line in lines[7000:])]
    for cells, size in product(map(later_cells, [lines, unlabelled]), [220, 1000, 5000]):  # from a day to weeks
        for start in range(0, len(cells), size):
            assert not alarms(predictor, cells[start : start + size])
    if features:
        burst = [f"x{n},{lines[7999].partition(',')[2]}" for n in range(60)]
        assert "card_id.count.1h" in alarms(predictor, later_cells([*lines[:8000], *burst]))


def test_a_released_model_raises_alarms_on_its_features_but_not_on_its_folds_scores(tmp_path):
    with ZipFile(Path(__file__).parents[1] / "releases/0.1.0.zip") as archive:
        archive.extractall(tmp_path)
    with closing(sqlite3.connect(tmp_path / "registry.db")) as database:
        [(file,)] = database.execute("SELECT file FROM model_versions WHERE name = 'cards' AND version = 1")
    predictor = load_model(tmp_path / "files" / file, Predictor)
    cells = np.tile(predictor.background_rows, (10, 1))
    events = np.column_stack([cells, np.full(len(cells), 0.123)])
    features, score = compare_with_training(predictor, events, events[:NEWEST_ROWS])
    assert score.psi > 1
    assert not any(column.drifted for column in [*features, score])
    home = predictor.schema.names.index("home")
    cells[::2, home] = predictor.schema.features[home].unseen
    assert alarms(predictor, cells)["home"].startswith("'home' is a new level in 50% of events")


@pytest.mark.slow
def test_a_shift_in_the_newest_events_of_a_busy_window_shows(server):
    server.set_policy(name := server.train(traffic(1000, 0), features=NUMBERS, **QUICK), decline_at=0.5)
    columns = traffic(7000, 1)
    columns["tries"][-1000::29] = 300
    rows = [
        dict(zip(NUMBERS, row, strict=True)) for row in zip(*(columns[own].tolist() for own in NUMBERS), strict=True)
    ]
    common = {
        "model": name,
        "version": 1,
        "policy": 1,
        "decision": "approve",
        "label": None,
        "grounds": "{}",
        **dict.fromkeys(["features", "rules_revision", "rule", "matches", "expected_loss"]),
    }
    events = [
        common | {"event_id": str(n), "at": time.time() - 7000 + n, "row": json.dumps(row), "score": score}
        for n, (row, score) in enumerate(zip(rows, server.scores(name, rows), strict=True))
    ]
    registry = Registry(Settings(data_dir=server.data_dir, database_url=server.database_url))
    with closing(registry):  # deciding them would take ten times as long
        registry.events.record(name, events)
    [moved] = [column for column in server.monitor(name)["drift"] if column["drifted"]]
    assert "% of the newest 1,000 events, against none in training" in moved["message"]


def test_the_monitor_says_what_moved_and_gives_the_bins(server):
    columns = traffic(600, 0)
    name = server.train(columns, algorithm="c45", features=MIXED, validation={"folds": 2})
    server.set_policy(name, decline_at=0.5)
    rows = [list(row) for row in zip(*(columns[own].tolist() for own in MIXED), strict=True)]
    server.decide_all(name, enumerate(rows[:250]))
    monitor = server.monitor(name)
    assert not any(column["drifted"] or column["message"] for column in [*monitor["drift"], monitor["score_drift"]])
    assert monitor["score_drift"]["psi"] < 0.1

    server.decide_all(name, enumerate(([*row[:3], 300, *row[4:]] for row in rows[250:275]), 250))
    [moved] = [column for column in server.monitor(name)["drift"] if column["drifted"]]
    assert moved["message"].endswith("in 9.1% of events, against none in training. The median of those is 300.")
    assert moved["bins"][0].items() >= {"label": "1", "training_share": np.mean(columns["tries"] == 1)}.items()
    assert moved["bins"][-1] == {"label": "above 4", "training_share": 0, "live_share": pytest.approx(25 / 275)}
