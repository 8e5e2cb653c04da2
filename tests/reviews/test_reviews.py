"""The review queue, on both databases."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from sqlalchemy import select

from app.core.errors import ConflictError
from app.registry.orm import AuditRecord
from tests.history import small_log
from tests.marks import slow
from tests.registry.stored import registry_of
from tests.samples import QUICK, payments
from tests.service import Server, eventually, repeating, succeeded

REVIEW_ALL = {"review_at": 0, "decline_at": 1}


@pytest.fixture(scope="module", params=["shared", slow("postgres")])
def service(request, tmp_path_factory):
    if request.param == "shared":
        yield request.getfixturevalue("server")
        return
    url = request.getfixturevalue("postgres").new_database()
    with Server(tmp_path_factory.mktemp("reviews"), "--no-auth", database_url=url) as running:
        yield running


@pytest.fixture(scope="module")
def dataset(service):
    return service.upload(payments(labels=("ok", "bad")))


@pytest.fixture
def queue(service, dataset):
    name = service.train(dataset, **QUICK)
    service.set_policy(name, **REVIEW_ALL, amount_column="z", false_decline_cost=100)
    return Queue(service, name)


class Queue:
    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.model = f"/v1/models/{name}"
        self.since = None

    def fill(self, count):
        """Returns the ids, largest expected loss first."""
        ids = [f"order/{number}" for number in range(count)]
        self.server.decide_all(self.name, [(id_, {"z": 700 - place, "a": 1}) for place, id_ in enumerate(ids)], 4)
        return ids

    def page(self, **query):
        return succeeded(self.server.get(f"{self.model}/reviews", params=query))

    def open_ids(self, **query):
        return [item["event_id"] for item in self.page(**query)["items"]]

    def poll(self, **query):
        page = self.page(status="closed", **query, **{"since": self.since} if self.since else {})
        self.since = page["next_since"]
        return [(item["event_id"], item["outcome"]) for item in page["items"]]

    def claim(self, **body):
        return self.server.post(f"{self.model}/reviews/claim", json=body or None)

    def release(self, event_id):
        return self.server.delete(f"{self.model}/reviews/{event_id}/claim")

    def verdict(self, event_id, verdict, **body):
        return self.server.post(f"{self.model}/reviews/{event_id}", json={"verdict": verdict, **body})

    def label(self, labels):
        return self.server.label(self.name, labels)

    def audit_trail(self):
        query = select(AuditRecord.action, AuditRecord.subject, AuditRecord.before, AuditRecord.after)
        query = query.where(AuditRecord.subject.startswith(self.name), AuditRecord.action.startswith("review."))
        with registry_of(self.server) as registry:
            return registry.database.query(query.order_by(AuditRecord.id))


def at_once(call, count=20):
    barrier = Barrier(count)

    def run(number):
        barrier.wait()
        return call(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def problem(response):
    return response.status_code, response.json()["code"]


def test_the_largest_expected_loss_comes_first_and_not_the_largest_score(queue):
    rows = {"likely": {"z": 600, "a": 30}, "small": {"z": 300, "a": 0}, "large": {"z": 900, "a": 1}}
    answers = {event_id: queue.server.decide(queue.name, event_id, row) for event_id, row in rows.items()}
    assert answers["likely"]["score"] > answers["large"]["score"]
    page = queue.page(limit=1)
    assert page["total"] == 3
    assert page["items"][0].items() >= (answers["large"] | {"row": rows["large"], "claimed_by": None}).items()
    assert page["items"][0]["expected_loss"] == pytest.approx(900 * answers["large"]["score"])
    assert queue.open_ids(offset=1) == ["likely", "small"]

    queue.server.set_policy(queue.name, decline_at=1)
    queue.server.decide(queue.name, "approved", rows["small"])
    assert queue.page()["total"] == 3
    assert succeeded(queue.verdict("approved", "fraud"))["verdict"] == "fraud"
    queue.label({"approved": "ok"})
    assert queue.poll() == []
    assert problem(queue.verdict("nothing", "fraud")) == (404, "event_not_found")
    assert problem(queue.server.get("/v1/models/nothing/reviews")) == (404, "model_not_found")
    for response in (
        queue.verdict("large", "bad"),
        queue.verdict("large", "fraud", note="\0"),
        queue.claim(duration="0s"),
        queue.claim(duration="2d"),
        queue.server.get(f"{queue.model}/reviews?since=2026-01-01"),
    ):
        assert response.status_code == 422


def test_twenty_claims_at_once_never_get_the_same_review(queue):
    ids = queue.fill(18)
    answers = at_once(lambda _: queue.claim())
    assert sorted(answer.status_code for answer in answers) == [200] * 18 + [204] * 2
    assert {answer.json()["event_id"] for answer in answers if answer.content} == set(ids)
    assert len(queue.audit_trail()) == 18


def test_a_claim_that_is_abandoned_or_given_back_returns_to_the_queue(queue):
    first, second = queue.fill(2)
    assert succeeded(queue.claim()).items() >= {"event_id": first, "claimed_by": "--no-auth"}.items()
    abandoned = succeeded(queue.claim(duration="0.2s"))
    assert abandoned["event_id"] == second
    eventually(lambda: [item["claimed_by"] for item in queue.page()["items"]] == ["--no-auth", None])
    assert succeeded(queue.claim())["event_id"] == second
    assert queue.claim().status_code == 204
    assert [queue.release(first).status_code for _ in range(2)] == [204, 204]
    assert succeeded(queue.claim())["event_id"] == first
    assert [record.action for record in queue.audit_trail()] == [
        *["review.claim"] * 3,
        "review.release",
        "review.claim",
    ]


def test_an_analyst_cannot_give_back_anothers_claim(queue):
    [event_id] = queue.fill(1)
    with registry_of(queue.server) as registry:
        registry.reviews.claim(queue.name, "ann", 60)
        with pytest.raises(ConflictError, match="claimed by 'ann'"):
            registry.reviews.release(queue.name, event_id, "bob", of_anyone=False)
        registry.reviews.release(queue.name, event_id, "ann", of_anyone=False)
    assert succeeded(queue.claim())["event_id"] == event_id


def test_of_racing_verdicts_one_wins_and_only_replace_changes_it(queue):
    [event_id] = queue.fill(1)
    answers = at_once(lambda number: queue.verdict(event_id, "fraud", note=f"note {number}"), 8)
    [winner] = [number for number, answer in enumerate(answers) if answer.is_success]
    assert {problem(answer) for answer in answers if not answer.is_success} == {(409, "verdict_exists")}
    assert queue.page(status="closed")["items"][0]["verdict_note"] == f"note {winner}"
    replaced = succeeded(queue.verdict(event_id, "legitimate", replace=True))
    assert (replaced["verdict"], replaced["verdict_note"], replaced["label"]) == ("legitimate", None, None)
    fraud, legitimate = ({"verdict": verdict, "by": "--no-auth"} for verdict in ("fraud", "legitimate"))
    assert queue.audit_trail() == [
        ("review.verdict", queue.name, None, fraud),
        ("review.verdict", queue.name, fraud, legitimate),
    ]


def test_the_feed_has_each_new_outcome_whatever_gave_it(queue):
    a, b, c, d = queue.fill(4)
    assert queue.poll() == []
    queue.verdict(b, "fraud")
    queue.verdict(a, "legitimate")
    assert queue.poll() == [(b, "fraud"), (a, "legitimate")]
    queue.verdict(b, "legitimate", replace=True)
    assert "replaced" not in queue.label({c: "bad"})
    succeeded(queue.server.post(f"{queue.model}/events", content=f"event_id,z,a,y\n{d},697,1,ok\n"))
    assert queue.poll() == [(b, "legitimate"), (c, "fraud"), (d, "legitimate")]
    assert queue.open_ids() == []

    assert "replaced" not in queue.label({a: "bad", b: "ok", c: "bad"})
    assert queue.poll() == [(a, "fraud")]
    assert queue.label({a: None, c: None, d: "ok"})["replaced"] == 2
    assert queue.poll() == [(a, "legitimate")]
    assert queue.open_ids() == [c]
    assert queue.poll() == []


def test_a_closing_that_read_the_clock_first_but_commits_last_is_not_behind_the_poller(queue, monkeypatch):
    late, quick = queue.fill(2)
    started = time.time_ns()
    succeeded(queue.verdict(quick, "fraud"))
    assert queue.poll() == [(quick, "fraud")]
    queue.server.delete(f"{queue.model}/events/{quick}").raise_for_status()
    monkeypatch.setattr(time, "time_ns", lambda: started)
    with registry_of(queue.server) as registry:
        registry.events.label(queue.name, {late: "ok"})
    assert queue.poll() == [(late, "legitimate")]


@pytest.mark.slow
def test_a_poller_misses_nothing_while_verdicts_and_labels_race(queue):
    ids = queue.fill(60)

    def close(number):
        first, second, *labelled = ids[number::10]
        succeeded(queue.verdict(first, "fraud"))
        queue.label(dict.fromkeys(labelled, "bad"))
        succeeded(queue.verdict(second, "fraud"))

    with repeating(lambda: queue.poll(limit=3)) as pages:
        at_once(close, 10)
    while page := queue.poll(limit=3):
        pages.append(page)
    assert sorted(item for page in pages for item in page) == sorted((event_id, "fraud") for event_id in ids)


@pytest.mark.slow
def test_a_verdict_stands_in_for_the_label_until_that_arrives(service):
    queue = Queue(service, small_log.train(service))
    service.set_policy(queue.name, **REVIEW_ALL)
    row = small_log.payment(random.Random(0), "held", range(100, 101)) | {"card": "new", "amount": 5}
    service.decide(queue.name, "held", row)
    later = row | {"id": "later", "time": row["time"] + small_log.DELAY + 60}

    def seen():
        """Its frauds by history, by the monitor and by the export, and whether it is listed as labelled."""
        monitor = service.monitor(queue.name)
        exported = succeeded(service.post(f"{queue.model}/events/export", json={"dataset": queue.name}))
        [target] = [column for column in exported["columns"] if column["name"] == "fraud"]
        listed = succeeded(service.get(f"{queue.model}/events?labelled=true&imported=false"))["total"]
        [values] = small_log.explained(service, queue.name, [later])
        return values["card.frauds.2h"], monitor["labelled"], round(target["mean"] * 301) - trained_frauds, listed

    trained_frauds = sum(row["fraud"] for row in small_log.training_rows())
    assert small_log.explained(service, queue.name, [later])[0]["card.frauds.2h"] == 0
    succeeded(queue.verdict("held", "fraud", note="Rang the holder."))
    assert seen() == (1, 1, 1, 1)
    queue.label({"held": 0})
    assert seen() == (0, 1, 0, 1)
    shown = {"label": 0, "verdict": "fraud", "verdict_note": "Rang the holder.", "verdict_by": "--no-auth"}
    assert succeeded(service.get(f"{queue.model}/events/held")).items() >= shown.items()
