"""A request's answer depends neither on its lane, nor on its route, nor on the requests that arrive with it."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from app.registry.db.database import Database
from app.registry.registry import Registry
from app.registry.snapshot import ModelKey
from app.scoring.predictor import Predictor
from app.scoring.scorer import Scorer
from app.settings import Settings
from tests.samples import QUICK, payments
from tests.service import refused, succeeded

ROW = {"z": 500, "a": 1, "shop": "x"}
INPUTS = [
    {"name": name, "shape": [1], "datatype": "BYTES" if name == "shop" else "FP64", "data": [value]}
    for name, value in ROW.items()
]


@pytest.fixture(scope="module")
def dataset(server):
    return server.upload(payments() | {"shop": ["x", "y"] * 100})


@pytest.fixture(scope="module")
def model(server, dataset):
    server.set_policy(name := server.train(dataset, **QUICK), decline_at=0.5)
    server.predict(name, [ROW])  # loads it, for the fast lane
    return name


@pytest.fixture
def settings(server):
    return Settings(data_dir=server.data_dir, database_url=server.database_url)


@pytest.mark.parametrize(
    ("path", "request_", "at_40"),
    [
        ("/v1/models/{}/predict", {"rows": [ROW | {"extra": "NEST"}]}, 200),
        ("/v1/models/{}/predict", {"rows": [ROW | {"shop": "NEST"}]}, 422),
        ("/v1/models/{}/decide", {"event_id": "deep", "row": ROW | {"extra": "NEST"}}, 422),
        ("/v1/models/{}/invocations", {"dataframe_records": [ROW | {"extra": "NEST"}]}, 200),
        ("/v2/models/{}/infer", {"inputs": INPUTS, "parameters": {"extra": "NEST"}}, 200),
        ("/v2/models/{}/infer", {"inputs": [INPUTS[0] | {"data": "NEST"}, *INPUTS[1:]]}, 422),
    ],
)
def test_deep_nesting_has_one_answer_in_both_lanes(server, model, path, request_, at_40):
    statuses = {}
    for depth in [40, *range(920, 1000, 3), 100_000]:  # parsers stop a little short of 1,000
        body = json.dumps(request_).replace('"NEST"', "[" * depth + "]" * depth)
        # The fast lane leaves any other spelling of a version to the routes.
        fast, routed = (server.post(path.format(f"{model}@{version}"), content=body) for version in ("1", "01"))
        assert (fast.status_code, fast.text) == (routed.status_code, routed.text), depth
        statuses[depth] = fast.status_code
    assert (statuses[40], statuses[100_000]) == (at_40, 422)
    assert set(statuses.values()) <= {200, 422}


@pytest.mark.parametrize(
    ("version", "status"),
    [("01", 200), ("0" * 60 + "1", 200), ("0", 404), ("02", 404), ("1.0", 404), ("9" * 60, 404), ("+1", 422)],
)
def test_a_version_resolves_alike_everywhere(server, dataset, model, version, status):
    ref = f"{model}@{version}"
    responses = [
        server.get(f"/v1/models/{ref}"),
        server.get(f"/v1/models/{ref}/policy"),
        server.try_predict(ref, [ROW]),
        server.try_decide(ref, "spelt", ROW),
        server.get(f"/v2/models/{ref}/ready"),
        server.post(f"/v2/models/{model}/versions/{version}/infer", json={"inputs": INPUTS}),
        server.get(f"/v1/datasets/{dataset}@{version}"),
        server.post(f"/v1/models/{model}/evaluate", json={"dataset": f"{dataset}@{version}"}),
    ]
    assert [response.status_code for response in responses] == [status] * len(responses)


@pytest.mark.parametrize(("given", "never"), [("decline_at", "review_at"), ("review_at", "decline_at")])
def test_a_threshold_that_is_never_reached_is_null(server, dataset, given, never):
    model = server.train(dataset, **QUICK)
    path = f"/v1/models/{model}/policy"
    policies = [
        succeeded(server.put(f"{path}?preview=true", json={given: 1})),
        server.set_policy(model, **{given: 0.5}),
    ]
    server.train(dataset, name=model, promote=True, **QUICK)
    policies += [server.get(path).json(), *server.get(f"/v1/models/{model}/policies").json()["items"]]
    for policy in policies:
        assert policy["rule"]["thresholds"][never] is None
        assert 0 < policy["rule"]["thresholds"][given] <= 1
    page = server.get(f"/console/models/{model}").text.lower()
    assert [name.replace("_", " ") in page for name in (given, never)] == [True, False]


def test_an_id_is_up_to_200_characters_also_as_a_number(server, model):
    assert server.decide(model, 10**199, ROW)["event_id"] == str(10**199)
    assert server.label(model, {10**199: 1})["labelled"] == 1
    for event_id in ("7" * 201, "1234567890" * 400, "9" * 5000, "-" + "1" * 200, f'"{"x" * 201}"'):
        body = f'{{"event_id": {event_id}, "row": {json.dumps(ROW)}}}'
        assert "event_id" in refused(server.post(f"/v1/models/{model}/decide", content=body))
        body = f'{{"labels": [{{"event_id": {event_id}, "label": 1}}]}}'
        refused(server.post(f"/v1/models/{model}/labels", content=body))


@pytest.mark.parametrize(
    ("value", "status"),
    [(r'"a\u0000b"', 200), ("9" * 4000, 200), ("1e308", 200), (r'"\ud800"', 422), ("9" * 5000, 422), ("1e999", 422)],
    ids=lambda value: str(value)[:10],
)
def test_an_odd_value_is_refused_or_can_be_read_back(server, model, value, status):
    for field in ("shop", "extra"):
        event_id, row = f"{field}{len(value)}", json.dumps(ROW | {field: "ODD"}).replace('"ODD"', value)
        response = server.post(f"/v1/models/{model}/decide", content=f'{{"event_id": "{event_id}", "row": {row}}}')
        assert response.status_code == status, response.text
        if response.is_success:
            assert succeeded(server.get(f"/v1/models/{model}/events/{event_id}"))["row"] == json.loads(row)
    for row in (f"[500, 1, {value}]", f'[{value}, 1, "x"]'):
        body = f'{{"rows": [{row}], "explain": true}}'
        assert server.post(f"/v1/models/{model}/predict", content=body).status_code in (status, 422)


def test_a_decision_that_cannot_be_stored_spares_its_batch(server, model, settings):
    ids = [f"batch{n}" for n in range(12)]
    ids.insert(6, "unstorable")
    add, drop = (
        (
            "ALTER TABLE events ADD CONSTRAINT picky CHECK (event_id != 'unstorable')",
            "ALTER TABLE events DROP CONSTRAINT",
        )
        if server.database_url
        else (
            "CREATE TRIGGER picky BEFORE INSERT ON events WHEN new.event_id = 'unstorable' "
            "BEGIN SELECT raise(ABORT, 'no'); END",
            "DROP TRIGGER",
        )
    )
    with closing(Database(settings)) as database, ThreadPoolExecutor(len(ids)) as pool:
        with database.exclusive() as session:  # the requests gather while this has the turn
            session.connection().exec_driver_sql(add)
            calls = {event_id: pool.submit(server.try_decide, model, event_id, ROW) for event_id in ids}
            time.sleep(0.5)
        failed = [event_id for event_id, call in calls.items() if not call.result().is_success]
        with database.exclusive() as session:
            session.connection().exec_driver_sql(f"{drop} picky")
    assert failed == ["unstorable"]


def test_a_row_that_cannot_be_scored_spares_its_batch(model, settings, monkeypatch):
    with closing(Registry(settings)) as registry:
        file = registry.models.get(model).file
        scorer = Scorer(ModelKey(model, 1, file), registry.files.load(file, Predictor), settings)
    output = Predictor.output

    def failing_on_13(predictor, cells):
        if 13 in cells:
            raise FloatingPointError
        return output(predictor, cells)

    async def together():
        bodies = [json.dumps({"rows": [ROW | {"z": z}]}).encode() for z in (12, 13, 14)]
        return await asyncio.gather(*map(scorer.answer, bodies), return_exceptions=True)

    expected = asyncio.run(together())
    monkeypatch.setattr(Predictor, "output", failing_on_13)
    before, failure, after = asyncio.run(together())
    assert (before, type(failure), after) == (expected[0], FloatingPointError, expected[2])
