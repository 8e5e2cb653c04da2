import numpy as np
import pytest

from tests.samples import QUICK, payments
from tests.service import csv_text, eventually, new_name, refused, succeeded

ROW = {"z": 500, "a": 1, "country": "DE", "card_id": "aB1", "present": True, "at": "2026-03-02T14:00:00Z"}


def table(rows=300):
    rng = np.random.default_rng(0)
    return payments(rows) | {
        "country": rng.choice(["DE", "US", "FR"], rows),
        "card_id": [f"c{number}" for number in range(rows)],
        "present": rng.choice(["true", "false"], rows),
        "at": [f"2026-01-{1 + number % 28:02}T{number % 24:02}:00:00Z" for number in range(rows)],
    }


def when(feature, operator, value, **more):
    return {"feature": feature, "operator": operator, "value": value, **more}


def rule(name, *conditions, decision="decline", **more):
    return {"name": name, "when": conditions, "decision": decision, **more}


def set_rules(server, model, *rules, **query):
    return server.put(f"/v1/models/{model}/rules", json={"rules": rules}, params=query)


@pytest.fixture(scope="module")
def dataset(server):
    return server.upload(table())


@pytest.fixture
def model(server, dataset):
    server.set_policy(name := server.train(dataset, **QUICK), decline_at=1, amount_column="z", false_decline_cost=100)
    return name


def matched(server, model, row):
    server.decide(model, event_id := new_name(), row)
    return set(succeeded(server.get(f"/v1/models/{model}/events/{event_id}"))["matched_rules"])


def test_each_operator_on_each_type(server, model):
    server.decide(model, "extras", ROW | {"email": "a@b.c", "tries": 1})
    server.post(f"/v1/lists/{model}/items", json={"items": ["aB1", "BOB@x.org", 500]})
    true = [
        *(when("z", *pair) for pair in [("==", 500), ("<=", 500), (">", 499.5), ("in", [1, 500.0]), ("!=", 3)]),
        *(when("country", *pair) for pair in [("==", "de"), ("not_in", ["US"]), ("not_in_list", model)]),
        *(when(field, "in_list", model) for field in ("card_id", "email", "z")),
        when("present", "==", True),
        when("at", ">", "2026-03-01"),
        when("at (hour)", "in", [14, 15]),
        when("at (hour)", ">", 13),
        when("event_id", "!=", "other"),
        when("at (weekday)", "==", "Monday"),
        when("score", "<", 1),
        when("tries", ">", 5, if_missing=True),
    ]
    false = [when("z", "<", 500), when("card_id", "==", "ab1"), when("tries", "!=", 1), when("present", "!=", "yes")]
    succeeded(set_rules(server, model, *(rule(str(c), c, shadow=True) for c in true + false)))
    assert matched(server, model, ROW | {"email": "bob@X.org"}) == set(map(str, true))


def test_the_first_rule_decides_and_a_retry_keeps_its_answer(server, model, dataset):
    rules = [
        rule("watch", when("z", ">", 0), shadow=True),
        rule("trusted", when("country", "==", "FR"), decision="approve"),
        rule("large", when("z", ">", 600), when("present", "==", True)),
    ]
    assert succeeded(set_rules(server, model, *rules))["revision"] == 1
    rows = {"plain": ROW, "french": ROW | {"z": 700, "country": "FR"}, "large": ROW | {"z": 700}}
    answers = server.decide_all(model, rows.items())
    assert {name: (answer["decision"], answer["rule"]) for name, answer in answers.items()} == {
        "plain": ("approve", None),
        "french": ("approve", "trusted"),
        "large": ("decline", "large"),
    }
    server.label(model, {"plain": 0, "french": 0, "large": 1})
    results = [(r["name"], r["matches"], r["decided"], r["fraud"], r["amount"]) for r in server.monitor(model)["rules"]]
    assert results == [("watch", 3, 0, 1, 1900), ("trusted", 1, 1, 0, 700), ("large", 2, 1, 1, 1400)]

    server.train(dataset, name=model, promote=True, **QUICK)
    assert server.decide(model, "later", rows["large"])["rule"] == "large"
    emptied = server.get(f"/v1/models/{model}/rules").json() | {"rules": []}
    assert succeeded(server.put(f"/v1/models/{model}/rules", json=emptied))["revision"] == 2
    assert server.decide(model, "large", rows["large"]) == answers["large"]
    assert server.decide(model, "last", rows["large"])["rule"] is None
    revisions = [server.get(f"/v1/models/{model}/events/{name}").json()["rules_revision"] for name in ("large", "last")]
    assert revisions == [1, 2]


def test_a_rule_that_could_never_work_is_refused_with_every_fault(server, model):
    conditions = [
        when("contry", "==", "DE"),
        when("card_id", "in_list", "no-such-list"),
        when("z", "==", "high"),
        when("country", ">", "DE"),
        when("country", "==", 3),
        when("at", "<", "soon"),
        when("card_id.count.1h", ">", 1),
        when("y", "==", 1),
        when("score", ">", 80),
    ]
    response = set_rules(server, model, rule("r", *conditions))
    assert "'country'" in refused(response)
    fields = ["feature", "value", "value", "operator", "value", "value", "feature", "feature", "value"]
    assert [e["field"] for e in response.json()["errors"]] == [f"rules.0.when.{i}.{f}" for i, f in enumerate(fields)]
    assert "array" in refused(set_rules(server, model, rule("r", when("z", "in", 3))))
    assert server.get(f"/v1/models/{model}/rules").json()["revision"] == 0


def test_a_learnt_rule_matches_the_rows_that_it_covered_and_a_preview_prices_it(server):
    columns = table(600)
    hours = np.arange(600) % 24
    columns["y"] = (((columns["z"] > 550) & (columns["country"] == "US")) | (hours == 3)).astype(int)
    model = server.train(columns, algorithm="ripper", validation={"folds": 2})
    server.set_policy(model, decline_at=1, amount_column="z", false_decline_cost=100)
    learnt = succeeded(server.get(f"/v1/models/{model}/explanation"))["rules"][:-1]
    columns = columns | {"event_id": np.arange(600)}
    succeeded(server.post(f"/v1/models/{model}/events", content=csv_text(columns)))
    rules = [rule(f"r{number}", *own["conditions"]) for number, own in enumerate(learnt)]
    preview = succeeded(set_rules(server, model, *rules, preview=True))
    assert [own["decided"] for own in preview["rules"]] == [own["rows"] for own in learnt]
    assert preview["decisions_changed"] == preview["outcome"]["frauds_caught"] == columns["y"].sum()
    assert sum(own["money_saved"] for own in preview["rules"]) == pytest.approx(columns["z"] @ columns["y"])
    assert server.get(f"/v1/models/{model}/rules").json()["revision"] == 0


def test_a_list_changes_at_once_and_its_items_expire(server, model):
    path = f"/v1/lists/{model}/items"
    succeeded(server.post(path, json={"items": []}))
    succeeded(set_rules(server, model, rule("blocked", when("card_id", "in_list", model))))
    assert not matched(server, model, ROW)
    succeeded(server.post(path, json={"items": [{"value": "aB1", "reason": "stolen"}]}))
    assert matched(server, model, ROW)
    assert not matched(server, model, ROW | {"card_id": "ab1"})
    assert succeeded(server.post(f"{path}/remove", json={"items": [{"value": "aB1"}, {"value": "x"}]}))["removed"] == 1
    assert not matched(server, model, ROW)

    assert "header=false" in refused(server.post(path, content="aB1\n007\n"))
    assert "column_2" in refused(server.post(f"{path}?header=false", content="Doe, John\nRoe, Jane\n"))
    assert "expires_in" in refused(server.post(path, content="value,expires_at\na,2030-01-01\n"))
    assert "30d" in refused(server.post(path, content="value,expires_in\na,1d\nb,soon\n"))
    file = 'Value;Reason;Expires in\r\n007;it\'s "gone";\r\naB1;;1s\r\n;;\r\n'
    assert succeeded(server.post(path, content=file.encode("utf-16"), params={"reason": "leak"}))["added"] == 2
    eventually(lambda: not matched(server, model, ROW))
    [item] = succeeded(server.get(path))["items"]
    assert (item["value"], item["reason"], item["expires_at"]) == ("007", 'it\'s "gone"', None)
    assert {"name": model, "items": 1}.items() <= next(
        own for own in server.get("/v1/lists").json()["items"] if own["name"] == model
    ).items()

    assert model in refused(server.delete(f"/v1/lists/{model}"), 409)
    succeeded(set_rules(server, model))
    assert server.delete(f"/v1/lists/{model}").status_code == 204
    refused(server.get(path), 404)


def test_a_rule_on_the_hour_outlives_a_version_that_reads_no_date(server, model, dataset):
    succeeded(set_rules(server, model, rule("afternoon", when("at (hour)", "==", "14"))))
    server.train(dataset, name=model, features=["z"], promote=True, **QUICK)
    assert matched(server, model, ROW) == {"afternoon"}
