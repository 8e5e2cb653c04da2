import random
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from app.registry.db.free_space import pages_with, zero_unused
from tests.history import small_log
from tests.samples import QUICK, payments
from tests.service import Server, refused, succeeded


def files_with(server, value):
    files = (path for path in server.data_dir.rglob("*") if path.is_file())
    return {str(path.relative_to(server.data_dir)) for path in files if value.encode() in path.read_bytes().lower()}


def erase(server, field, value):
    return succeeded(server.post("/v1/erasures", json={"field": field, "value": value}))


@pytest.mark.slow
def test_a_value_stays_only_in_the_files_that_the_answer_names(tmp_path):
    rng = random.Random(0)
    emails = [f"user{number}@example.org" for number in range(12)]
    with Server(tmp_path, "--no-auth") as server:
        model = small_log.train(server)
        other = server.train(
            payments() | {"email": [emails[0], "b@example.org"] * 100}, features=["z", "email"], **QUICK
        )
        rows = [
            (
                f"n{n}",
                small_log.payment(rng, f"n{n}", range(60, 90))
                | {"email": rng.choice(emails), "pad": "x" * rng.randrange(300)},
            )
            for n in range(1500)
        ]
        server.decide_all(model, rows)
        server.decide(model, "shouted", rows[0][1] | {"email": emails[1].upper()})
        server.decide(model, "gift", rows[0][1] | {"email": None, "recipient": emails[0]})
        server.label(model, {event_id: 0 for event_id, _ in rows})  # rows grow, and SQLite moves them
        server.post("/v1/lists/emails/items", json={"items": [emails[0]]})
        rule = {"name": "r", "when": [{"feature": "email", "operator": "==", "value": emails[0]}], "decision": "review"}
        succeeded(server.put(f"/v1/models/{model}/rules", json={"rules": [rule]}))

        for email in emails[1:]:
            answer = erase(server, "email", email)
            assert answer["erased"] == sum(row["email"] == email for _, row in rows) + (email == emails[1])
            assert answer["files"] == []
            assert server.database_url or files_with(server, email) == set()

        answer = erase(server, "email", emails[0])
        assert (answer["models"], answer["lists"], answer["rules"]) == ([f"{other}@1"], ["emails"], [f"{model}@1"])
        assert (len(answer["datasets"]), answer["other_events"]) == (1, {model: 1})
        assert files_with(server, emails[0]) <= set(answer["files"])

        assert erase(server, "id", "gift")["erased"] == 1
        [values] = small_log.explained(server, model, [rows[0][1] | {"id": "new", "card": "a", "time": 89 * 3600}])
        assert values["card.count.2h"] == 0
        assert "blank" in refused(server.post("/v1/erasures", json={"field": "email", "value": " "}))


@pytest.mark.parametrize(("page_size", "auto_vacuum"), [(512, 0), (4096, 0), (65_536, 0), (4096, 2)])
def test_zeroing_every_page_s_unused_space_changes_no_row(tmp_path, page_size, auto_vacuum):
    rng = random.Random(0)
    path = Path(tmp_path, "test.db")
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA page_size = {page_size}; PRAGMA auto_vacuum = {auto_vacuum}")
        database.executescript("CREATE TABLE t (a TEXT); CREATE INDEX i ON t (a)")
        texts = (
            f"{rng.random()} {rng.choice(['gone', 'kept'])}" + "\r" * rng.choice([0, 50, 5000]) for _ in range(3000)
        )
        database.execute("PRAGMA secure_delete = FAST")
        database.executemany("INSERT INTO t VALUES (?)", zip(texts))
        database.execute("UPDATE t SET a = a || 'more' WHERE rowid % 3 = 0")
        database.execute("DELETE FROM t WHERE a LIKE '%gone%'")
        database.commit()
        rows = database.execute("SELECT * FROM t").fetchall()
    before = path.read_bytes()
    with path.open("r+b") as file:
        for offset in pages_with(file.fileno(), re.compile(b"gone|kept|\r{100}")):
            zero_unused(file.fileno(), offset)
    assert (path.read_bytes() == before) == bool(auto_vacuum)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("SELECT * FROM t").fetchall() == rows


def test_an_entity_s_events_are_the_same_by_its_index_and_by_a_search(server):
    model = small_log.train(server)
    server.decide(model, "n1", {"time": 10**6, "card": "007", "shop": "x", "amount": 1, "copy": "a:b"})
    rows = [row for row in small_log.training_rows() if row["card"] == "007"]

    def found(where, **query):
        page = succeeded(server.get(f"/v1/models/{model}/events", params={"where": where, **query}))
        return [event["event_id"] for event in page["items"]], page["total"]

    newest_first = ["n1", *(row["id"] for row in sorted(rows, key=lambda row: row["time"])[::-1])]
    assert found("card:007", offset=1, limit=5) == (newest_first[1:6], len(newest_first))
    assert found("card:007", imported=False) == found("copy:a:b") == found("amount:1.0") == (["n1"], 1)
    assert found("id:n1") == (["n1"], 1)
    assert found("card:7") == found("nothing:a") == ([], 0)
    assert "FIELD:VALUE" in refused(server.get(f"/v1/models/{model}/events?where=card"))
