"""Walks every route that is not a GET. A new one must be called in `changes`, or be listed as changing nothing."""

import json
from datetime import UTC, datetime

import pytest

from tests.api.test_scopes import SCORING, TABLE
from tests.commands import command
from tests.samples import QUICK, payments
from tests.service import Server, bearer, csv_text, refused, succeeded

# A decision is its own record, in the event log.
CHANGE_NOTHING = {*SCORING, "/v1/models/{ref}/evaluate", "/console/models/{ref}/try"}
CHANGE_NOTHING |= {"/console/sign-in", "/console/sign-out"}
PERSON = "ann@shop.example"
ROW = {"z": 123456.5, "a": 1}
RULES = {
    "rules": [{"name": "r", "when": [{"feature": "z", "operator": "==", "value": ROW["z"]}], "decision": "review"}]
}


def trail(server, **query):
    return succeeded(server.get("/v1/audit", params={"limit": 10_000, **query}))["items"]


def changes(server):
    """Yields each call, and the actions that it must record, in order. The walk makes it before this goes on."""
    table = csv_text(payments())
    training = {"name": "m", "dataset": "d", "target": "y", "algorithm": "logistic", **QUICK}
    yield "POST /v1/datasets?name=d", {"content": table}, "dataset.add"
    yield "POST /console/datasets", {"data": {"name": "e"}, "files": {"file": table}}, "dataset.add"
    yield "POST /v1/models?wait=60", {"json": training}, "job.submit version.publish alias.set"
    yield "PUT /v1/models/m/policy?preview=true", {"json": {"decline_at": 0.9}}, ""
    yield "PUT /v1/models/m/policy", {"json": {"decline_at": 0.9}}, "policy.set"
    yield "PUT /v1/models/m/labelling", {"json": {"legitimate_after": "1d"}}, "labelling.set"
    yield "PUT /v1/models/m/rules?preview=true", {"json": RULES}, ""
    yield "PUT /v1/models/m/rules", {"json": RULES}, "rules.set"
    yield "POST /v1/lists/l/items", {"json": {"items": [PERSON]}}, "list.add"
    yield "POST /v1/lists/l/items/remove", {"json": {"items": [PERSON]}}, "list.remove"
    yield "DELETE /v1/lists/l", {}, "list.delete"

    yield "POST /v1/models/m/decide", {"json": {"event_id": PERSON, "row": ROW}}, ""
    yield "POST /v1/models/m/reviews/claim", {}, "review.claim"
    yield f"DELETE /v1/models/m/reviews/{PERSON}/claim", {}, "review.release"
    yield f"POST /v1/models/m/reviews/{PERSON}", {"json": {"verdict": "fraud", "note": PERSON}}, "review.verdict"
    yield "POST /v1/models/m/labels", {"json": {"labels": [{"event_id": "unknown", "label": 1}]}}, ""
    yield "POST /v1/models/m/labels", {"json": {"labels": [{"event_id": PERSON, "label": 1}]}}, "labels.set"
    yield f"DELETE /v1/models/m/events/{PERSON}", {}, "event.erase"
    events = {"event_id": [f"{number}{PERSON}" for number in range(200)], **payments(seed=1)}
    yield "POST /v1/models/m/events", {"content": csv_text(events)}, "events.import"
    yield "POST /v1/models/m/events/export", {"json": {"dataset": "x"}}, "dataset.add"
    yield "POST /v1/models/m/retrain?wait=60", {}, "dataset.add job.submit version.publish alias.set"
    yield "POST /v1/erasures", {"json": {"field": "event_id", "value": f"0{PERSON}"}}, "value.erase"
    yield "POST /v1/retention/confirm-clock", {}, "retention.confirm_clock"

    promotion = {"data": {"alias": "live", "version": 2}}
    yield "POST /console/models/m", promotion, "policy.set alias.remove alias.set"
    yield "PUT /v1/models/m/aliases/old", {"json": {"version": 1}}, "alias.set"
    yield "DELETE /v1/models/m/aliases/old", {}, "alias.remove"
    yield "DELETE /v1/models/m@1", {}, "version.delete"
    yield "DELETE /v1/models/m?events=delete", {}, "model.delete"

    worker = server.worker()
    worker.suspend()  # so that the jobs stay queued
    try:
        for folder in ("v1", "console"):
            yield "POST /console/datasets/d/train", {"data": {"name": "n", "target": "y"}}, "job.submit"
            job = succeeded(server.get("/v1/jobs"))["items"][0]["id"]
            yield f"POST /{folder}/jobs/{job}/cancel", {}, "job.cancel"
        yield f"POST /v1/jobs/{job}/cancel", {}, ""
    finally:
        worker.resume()
    yield "DELETE /v1/datasets/d", {}, "dataset.delete"


@pytest.mark.slow
def test_every_change_leaves_a_record_that_names_its_key_and_holds_no_value(tmp_path):
    unproven = {
        (r.method, r.path): r.pattern for r in TABLE.routes if r.method != "GET" and r.path not in CHANGE_NOTHING
    }
    with Server(tmp_path) as server:
        keys = {name: command(server, "keys", "create", name, "--scope", "admin") for name in ("kim", "lee", "max")}
        for number, (call, arguments, actions) in enumerate(changes(server)):
            name = [*keys][number % len(keys)]  # in turn, so that no thread or process can get by with its last one
            known = len(trail(server))
            response = server.request(*call.split(), headers=bearer(keys[name]), **arguments)
            assert response.status_code < 400, (call, response.text)
            records = trail(server)[::-1][known:]
            assert [(r["key"], r["action"]) for r in records] == [(name, action) for action in actions.split()], call
            method, path = response.request.method, response.request.url.path
            if actions:
                route = next(r for r in TABLE.routes if r.method == method and r.pattern.match(path))
                unproven.pop((method, route.path), None)
        assert not unproven

        text = json.dumps(trail(server))
        assert not any(secret in text for secret in (PERSON, str(ROW["z"]), *keys.values()))
        derived, first = trail(server, subject="m", action="policy")  # they have outlived the model
        assert (first["before"], first["after"]) == (None, {"policy": 1, "version": 1, "decline_at": 0.9})
        assert derived["after"]["derived_from"] == 1
        promoted = trail(server, action="alias.set")[1]
        assert (promoted["before"]["version"], promoted["after"]) == (1, {"alias": "live", "version": 2})

        command(server, "keys", "revoke", keys["kim"].split("_")[1])
        assert [(r["key"], r["action"], r["subject"]) for r in trail(server, action="key")] == [
            ("command line", "key.revoke", "kim"),
            *(("command line", "key.create", name) for name in reversed(keys)),
            ("oddsmith", "key.create", "first start"),
        ]


def test_the_trail_is_paged_and_filtered_and_cannot_be_changed(server):
    started = datetime.now(UTC).isoformat()
    name = server.upload(payments(20))
    server.upload(payments(30), name=name)
    refused(server.delete(f"/v1/datasets/{name}@3"), 404)
    second, first = trail(server, subject=name, since=started, key="--no-auth", action="dataset")
    assert (first["after"], second["after"]) == ({"version": 1, "rows": 20}, {"version": 2, "rows": 30})
    assert server.get(f"/v1/audit?subject={name}&offset=1&limit=1").json() == {"items": [first], "total": 2}
    for nothing in ({"until": started}, {"since": "9999-12-31T23:00:00-05:00"}, {"key": "kim"}, {"action": "data"}):
        assert trail(server, subject=name, **nothing) == []
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        refused(server.request(method, "/v1/audit"), 405)
