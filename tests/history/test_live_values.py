"""Live, file and training values equal their brute-force definition, whatever happens to the log."""

import csv
import io
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.history.small_log import TRAINING_HOURS, as_csv, defined, explained, labelled, payment, train, training_rows
from tests.service import Server, succeeded

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def processes(request, tmp_path_factory):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else ""
    folder = tmp_path_factory.mktemp("history")
    settings = {"database_url": url, "admin_key": "key"}
    with Server(folder, **settings) as first, Server(folder, "--no-worker", **settings) as second:
        yield first, second


def served(server, name, event_id):
    return succeeded(server.get(f"/v1/models/{name}/events/{event_id}"))["features"]


def test_under_ties_late_events_retries_labels_erasures_and_a_restart(processes):
    rng = random.Random(1)
    name = train(processes[0])
    log = {row["id"]: row for row in training_rows()}
    answers = {}
    for step in range(160):
        server, other = rng.sample(processes, 2)
        now = TRAINING_HOURS + step // 8
        recent = rng.choice([event for event in log.values() if event["time"] > (now - 8) * 3600])
        action = rng.choice(["decide"] * 4 + ["retry", "label", "label", "erase", "predict"])
        if step == 80:
            processes[1].kill()
            processes[1].start()
        elif step in (40, 120):
            rows = [labelled(rng, payment(rng, f"i{step}-{number}", range(now - 6, now))) for number in range(10)]
            succeeded(server.post(f"/v1/models/{name}/events", content=as_csv(rows)))
            log |= {row["id"]: row for row in rows}
        elif action == "decide":
            row = payment(rng, f"d{step}", range(now - rng.choice([1, 1, 6]), now))
            answers[row["id"]] = server.decide(name, row["id"], row), row
            assert served(other, name, row["id"]) == pytest.approx(defined(row, list(log.values())))
            log[row["id"]] = row
        elif action == "retry" and recent["id"] in answers:
            answer, row = answers[recent["id"]]
            assert server.decide(name, row["id"], row) == answer
        elif action == "label":
            label = rng.choice([1, 1, 0, None])
            server.label(name, {recent["id"]: label})
            log[recent["id"]] = recent | {"fraud": label}
        elif action == "erase":
            assert server.delete(f"/v1/models/{name}/events/{recent['id']}").is_success
            del log[recent["id"]]
        elif action == "predict":
            new = [payment(rng, f"p{number}", range(now - 2, now)) for number in range(4)]
            rows = [*new[:2], recent, *new[2:]]
            for row, values in zip(rows, explained(server, name, rows), strict=True):
                assert values == pytest.approx(defined(row, [*log.values(), *new]))

    # A file's scores are those of its rows as JSON, whose values were checked above.
    rows = [payment(rng, f"f{number}", range(now - 4, now + 4)) for number in range(40)]
    rows += [{column: event[column] for column in rows[0]} for event in rng.sample(list(log.values()), 20)]
    scored = csv.DictReader(io.StringIO(server.post(f"/v1/models/{name}/predict-file", content=as_csv(rows)).text))
    assert [float(row["score"]) for row in scored] == pytest.approx(other.scores(name, rows))


def test_a_burst_counts_each_payment_once_and_all_that_were_ahead_of_it(processes):
    server = processes[0]
    name = train(server)
    row = {"time": 100 * 3600, "card": "burst", "shop": "x", "amount": 1}
    events = [(number // 2, row) for number in range(200)]  # each is sent twice
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda event: server.decide(name, *event), events))
    items = succeeded(server.get(f"/v1/models/{name}/events?imported=false&limit=200"))["items"]
    assert [event["features"]["card.count.2h"] for event in reversed(items)] == list(range(100))
