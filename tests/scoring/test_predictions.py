import asyncio

import httpx
import numpy as np
import pytest

from tests.samples import payments
from tests.service import refused, succeeded

ROW = {"z": 900, "a": 1, "plan": "3", "vip": True, "at": "13/04/2026 10:00"}


@pytest.fixture(scope="module")
def model(server):
    table, rng = payments(400), np.random.default_rng(1)
    table["a"] = ["", *table["a"][1:]]
    table["plan"] = rng.choice(["1", "2", "3", "gold"], 400)
    table["vip"] = ["", *rng.choice(["true", "false"], 399)]
    table["at"] = [f"{day}/04/2026 {hour}:00" for day, hour in rng.integers([1, 0], [30, 24], (400, 2))]
    return server.train(table, params={"strength": 0.001})


def test_the_answer_has_the_contracts_shape_on_both_lanes(server):
    name = server.train(payments())
    first, second = (server.try_predict(name, [{"z": 900, "a": 4}]) for _ in range(2))  # loading; then loaded
    score = first.json()["predictions"][0]["score"]
    assert first.json() == {
        "model": name,
        "version": 1,
        "warnings": [],
        "predictions": [{"label": 1, "score": score, "probabilities": {"0": pytest.approx(1 - score), "1": score}}],
    }
    assert (first.content, first.headers["content-type"]) == (second.content, second.headers["content-type"])


def test_every_spelling_of_a_row_scores_alike(server, model):
    rows = [
        ROW,
        dict(reversed(ROW.items())),
        list(ROW.values()),
        ROW | {"extra": {"ignored": [1]}},
        ROW | {"a": 1.0},
        ROW | {"plan": 3},
        ROW | {"plan": 3.0},
        ROW | {"plan": " 3 "},
        ROW | {"at": "2026-04-13T12:00:00+02:00"},
    ]
    answer = succeeded(server.try_predict(model, rows))
    assert len({prediction["score"] for prediction in answer["predictions"]}) == 1
    assert answer["warnings"] == []


def test_each_feature_counts(server, model):
    changes = [
        {},
        {"z": 600},
        {"a": None},
        {"plan": "gold"},
        {"vip": False},
        {"at": "2026-04-13T11:00Z"},
        {"at": "2026-04-14T10:00Z"},
    ]
    assert len(set(server.scores(model, [ROW | change for change in changes]))) == len(changes)


def test_null_is_a_missing_value(server, model):
    assert 0 < server.scores(model, [dict.fromkeys(ROW)])[0] < 1


def test_an_unseen_category_is_scored_with_a_warning(server, model):
    answer = succeeded(server.try_predict(model, [ROW | {"plan": "platinum"}]))
    [warning] = answer["warnings"]
    assert warning["code"] == "unseen_category"
    assert "'platinum' in 'plan'" in warning["message"]
    assert 0 < answer["predictions"][0]["score"] < 1


def test_a_large_batch_scores_as_its_rows_do_alone(server, model):
    rows = [ROW | {"z": z} for z in range(5000)]
    assert server.scores(model, rows)[::1000] == [server.scores(model, [row])[0] for row in rows[::1000]]


def test_simultaneous_requests_each_get_their_own_answer(server, model):
    requests = [[ROW | {"z": 10 * caller + row} for row in range(1 + caller % 3)] for caller in range(100)]

    async def call_all():
        async with httpx.AsyncClient(base_url=server.base_url, trust_env=False) as client:
            calls = (client.post(f"/v1/models/{model}/predict", json={"rows": rows}) for rows in requests)
            return [response.json()["predictions"] for response in await asyncio.gather(*calls)]

    assert asyncio.run(call_all()) == [server.predict(model, rows) for rows in requests]


GOOD = '[900, 1, "3", true, null]'


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ('{"z": NaN, "a": 1, "plan": "3", "vip": true, "at": null}', "'z'"),
        ('[1e999, 1, "3", true, null]', "'z'"),
        ('[-Infinity, 1, "3", true, null]', "'z'"),
        (f'[{"9" * 400}, 1, "3", true, null]', "'z'"),
        ('[true, 1, "3", true, null]', "'z'"),
        ('[900, "abc", "3", true, null]', "'a'"),
        ('[900, "2", "3", true, null]', "'a'"),
        ("[900, 1, NaN, true, null]", "'plan'"),
        ("[900, 1, [3], true, null]", "'plan'"),
        ('[900, 1, "3", "abc", null]', "'vip'"),
        ('[900, 1, "3", NaN, null]', "'vip'"),
        ('[900, 1, "3", true, "soon"]', "'at'"),
        ('{"z": 900, "plan": "3", "vip": true, "at": null}', "'a'"),
        ('[900, 1, "3"]', "'vip'"),
        ('[900, 1, "3", true, null, 6]', "6 values"),
        ("7", "object"),
    ],
)
def test_a_bad_value_is_a_422_that_names_row_and_field(server, model, row, named):
    detail = refused(server.post(f"/v1/models/{model}/predict", content=f'{{"rows": [{GOOD}, {row}]}}'))
    assert "Row 1" in detail
    assert named in detail


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b'{"rows": []}', b'{"rows": {}}', b'{"rows": [], "explian": 1}', b"\xff\xfe\xfd"],
    ids=range(7),
)
def test_a_bad_body_is_a_422_that_shows_the_right_one(server, model, body):
    assert '{"rows": [...]}' in refused(server.post(f"/v1/models/{model}/predict", content=body))


def test_unknown_models_and_options_are_named(server, model):
    assert "no model 'nope'" in refused(server.try_predict("nope", [ROW]), 404)
    assert "no version 2" in refused(server.try_predict(f"{model}@2", [ROW]), 404)
    assert "'explian'" in refused(server.try_predict(model, [ROW], params={"explian": 1}))


def test_hostile_names_stay_text(server):
    names = ["<script>", "=1+1", 'a"; drop', "$x$", "back\\slash"]
    table = {name: [name, "other"] * 10 for name in names} | {"y": names[2:4] * 10}
    dataset = server.upload(table, skip_rows=0)  # the names are values too, so the header looks like data
    [prediction] = server.predict(server.train(dataset), [{name: name for name in names}])
    assert prediction["label"] == 'a"; drop'
    assert set(prediction["probabilities"]) == {'a"; drop', "$x$"}
