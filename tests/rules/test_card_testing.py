import random

import pytest

from tests.history import small_log
from tests.rules.test_rules import rule, set_rules, when
from tests.service import Server, succeeded

pytestmark = pytest.mark.slow

LIMIT = 10
CONNECTIONS = 4


def test_a_burst_through_two_processes_is_stopped_at_the_limit_as_its_preview_says(tmp_path):
    rng = random.Random(0)
    log = [row | {"ip": f"10.0.0.{rng.randrange(200)}"} for row in small_log.training_rows()]
    history = {"id": "id", "time": "time", "amount": "amount", "entities": ["card", "ip"], "label_delay": "3h"}
    rules = [
        rule("burst", when("ip.count.1h", ">=", LIMIT), when("amount", "<", 5)),
        rule("many cards", when("ip.distinct_card.1h", ">=", 20), shadow=True),
        rule("busy shop", when("shop.count.1h", ">=", 30), shadow=True),  # the model has no such entity
    ]
    with Server(tmp_path, "--workers", "2") as server:
        model = small_log.train(server, small_log.as_csv(log), history=history | {"features": ["card.count.2h"]})
        server.set_policy(model, decline_at=1)
        succeeded(set_rules(server, model, *rules))
        start = 100 * small_log.HOUR
        rows = [
            (f"b{n}", {"time": start, "card": f"c{n}", "ip": "6.6.6.6", "shop": "x", "amount": 1}) for n in range(200)
        ]
        answers = server.decide_all(model, rows, CONNECTIONS)
        approved = [answer for answer in answers.values() if answer["rule"] is None]
        assert LIMIT <= len(approved) < LIMIT + CONNECTIONS
        assert all(answer["decision"] == ("decline" if answer["rule"] else "approve") for answer in answers.values())
        assert server.decide(model, "other", rows[0][1] | {"ip": "10.0.0.1"})["decision"] == "approve"

        preview = succeeded(set_rules(server, model, *rules, preview=True))
        assert preview["decisions_changed"] == 0
        assert [own["matches"] for own in preview["rules"]] == [
            own["matches"] for own in server.monitor(model)["rules"]
        ]
        for previewed, expected in zip(preview["rules"], [190, 180, 171], strict=True):
            assert 0 <= expected - previewed["matches"] < CONNECTIONS

        anew = [rule("burst", when("ip.count.2h", ">=", LIMIT))]  # no event has this value stored
        assert succeeded(set_rules(server, model, *anew, preview=True))["rules"][0]["matches"] == 200 - LIMIT
