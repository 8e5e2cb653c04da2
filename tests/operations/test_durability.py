import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx
import pytest

from tests.samples import payments
from tests.service import Server, eventually

pytestmark = pytest.mark.slow


def test_every_answered_decision_survives_twenty_kills_once(tmp_path):
    with Server(tmp_path) as server:
        server.set_policy(name := server.train(payments()), decline_at=0.5)
    answered, ids = {}, count()

    def load(server):
        with suppress(httpx.TransportError):
            while True:
                event_id = next(ids)
                answered[str(event_id)] = server.decide(name, event_id, [event_id % 1000, 1])["score"]

    with Server(tmp_path, "--no-worker") as server, ThreadPoolExecutor(8) as pool:
        for round_ in range(20):
            callers, goal = [pool.submit(load, server) for _ in range(8)], len(answered) + 30
            eventually(lambda goal=goal: len(answered) > goal)
            time.sleep(round_ / 1000)
            server.kill()
            for caller in callers:
                caller.result()
            server.start()
        page = server.get(f"/v1/models/{name}/events?limit=10000").json()
    stored = {event["event_id"]: event["score"] for event in page["items"]}
    assert len(stored) == page["total"]
    assert answered.items() <= stored.items()
