"""Large label posts, the monitor and the export run in children of the API process, in flat memory."""

import gzip
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from tests.samples import QUICK, payments
from tests.service import Server, eventually, is_alive, refused, succeeded

pytestmark = pytest.mark.slow

ROW = {"z": 500, "a": 1}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("bulk")) as running:
        yield running
        left = children(running)
    assert not any(map(is_alive, left))


def new_model(server):
    server.set_policy(name := server.train(payments(), **QUICK), decline_at=0.5)
    return name


def children(server):
    """The processes that do bulk work."""
    found = psutil.Process(server.process.pid).children()
    spawned = [child for child in found if is_alive(child) and "--multiprocessing-fork" in child.cmdline()]
    return [child for child in spawned if child != server.worker()]


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@contextmanager
def flat_memory(server, child_mb):
    """Asserts that the API process hardly grows inside the block, and its children by less than `child_mb`."""
    limits = {server.process.pid: 15} | {child.pid: child_mb for child in children(server)}
    for pid in limits:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
    before = {pid: peak_mb(pid) for pid in limits}
    yield
    for pid, limit in limits.items():
        assert peak_mb(pid) - before[pid] < limit


def post_labels(server, model, pairs, form="csv"):
    if form == "json":
        content = json.dumps({"labels": [{"event_id": event_id, "label": label} for event_id, label in pairs]})
    else:
        content = "event_id,label\n" + "".join(f"{event_id},{label}\n" for event_id, label in pairs)
    return server.post(f"/v1/models/{model}/labels", content=content)


def label_of(server, model, event_id):
    return succeeded(server.get(f"/v1/models/{model}/events/{event_id}"))["label"]


@contextmanager
def long_label_post(server, model):
    """Yields the future of a post that has begun to store its labels, and has many more to go."""
    server.decide(model, "first", ROW)
    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(post_labels, server, model, [("first", 1), *((n, 1) for n in range(200_000))])
        eventually(lambda: label_of(server, model, "first"))
        yield response


def test_large_events_cost_the_monitor_and_the_export_no_memory(server):
    columns = payments(500, seed=1)
    rows = [{"z": z, "a": a} for z, a in zip(columns["z"].tolist(), columns["a"].tolist(), strict=True)]
    plain, padded = new_model(server), new_model(server)
    for model, extra in [(plain, {}), (padded, {"basket": "x" * 200_000})]:
        server.decide_all(model, ((index, row | extra) for index, row in enumerate(rows)))
        server.label(model, dict(enumerate(columns["y"])))

    def answers(model):
        monitor = server.monitor(model)
        assert server.get(f"/console/models/{model}/monitor").is_success
        exported = succeeded(server.post(f"/v1/models/{model}/events/export", json={"dataset": model}))
        return monitor["labelled"], monitor["drift"], monitor["metrics"]["roc_auc"]["value"], exported["rows"]

    expected = answers(plain)
    with flat_memory(server, child_mb=150):  # holding the 100 MB of events took three times that
        assert answers(padded) == expected
    assert expected[0] == 500


@pytest.mark.parametrize("form", ["csv", "json"])
def test_many_labels_are_all_checked_first_and_the_last_of_each_counts(server, form):
    model = new_model(server)
    server.decide_all(model, [("a", ROW), ("b", ROW)])
    unknown = [f"u{index}" for index in range(60_000)]
    pairs = [("a", 1), *((event_id, 1) for event_id in unknown), ("b", 1), ("u0", 0), ("a", 0)]

    refusal = post_labels(server, model, [*pairs, ("c", 7)], form)
    assert "'c'" in refused(refusal)
    assert refusal.json()["code"] == "invalid_label"
    assert [error["field"] for error in refusal.json()["errors"]] == [f"labels.{len(pairs)}.label"]
    assert label_of(server, model, "a") is None

    with flat_memory(server, child_mb=30):
        answer = succeeded(post_labels(server, model, pairs, form))
    assert answer == {"labelled": 2, "unknown": unknown[:1000], "unknown_count": len(unknown)}
    assert [label_of(server, model, event_id) for event_id in "ab"] == [0, 1]


def test_a_long_post_holds_up_nothing_and_its_killed_child_fails_nothing_else(server):
    model = new_model(server)
    with long_label_post(server, model) as response:
        [child] = children(server)
        child.suspend()
        assert server.monitor(model)["labelled"] == 1
        child.kill()
        assert "died" in refused(response.result(), 503)
    assert server.monitor(model)["labelled"] == 1

    for child in children(server):  # now while it is idle
        child.kill()
    eventually(lambda: server.get(f"/v1/models/{model}/monitor").is_success)


def test_a_small_post_needs_no_child_and_a_busy_child_ends_with_the_service(tmp_path):
    with Server(tmp_path) as server:
        model = new_model(server)
        for form in ("csv", "json"):
            succeeded(post_labels(server, model, [("a", 1)], form))
        assert not children(server)
        succeeded(server.post(f"/v1/models/{model}/labels", content=gzip.compress(b"event_id,label\na,1\n")))
        assert children(server)  # a compressed file may be of any size

        with long_label_post(server, model) as response:
            server.kill()  # which waits for the children to end
            assert isinstance(response.exception(), httpx.TransportError)
