"""Two API replicas and two workers that share nothing but PostgreSQL and S3."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle

import pytest

from tests.backends import SECRET
from tests.samples import payments, slow_request
from tests.service import Server, eventually, new_name, refused, succeeded

pytestmark = pytest.mark.slow

ROWS = [[500, 1]]


@pytest.fixture(scope="module")
def shared(postgres, s3):
    storage = f"s3://models/{new_name()}"
    return {"database_url": postgres.new_database(), "storage_url": storage, "variables": s3, "admin_key": "key"}


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, shared):
    first, second = (Server(tmp_path_factory.mktemp("replica"), "--no-worker", **shared) for _ in range(2))
    with first, second:
        yield first, second


@pytest.fixture(scope="module")
def workers(tmp_path_factory, replicas):
    folders = [tmp_path_factory.mktemp("worker") / "data" for _ in range(2)]
    with replicas[0].separate_worker(folders[0]) as first, replicas[0].separate_worker(folders[1]) as second:
        yield dict(zip(folders, [first, second], strict=True))


def jobs_started(folder):
    return [json.loads(line)["job"] for line in (folder / "log").read_text().splitlines() if "job started" in line]


def finished(replica, job):
    return succeeded(replica.get(f"/v1/jobs/{job['id']}?wait=120"))


def test_jobs_spread_over_the_workers_and_each_runs_once(replicas, workers):
    dataset = replicas[0].upload(payments(2000))
    jobs = [succeeded(replicas[n % 2].try_train(dataset, wait=0, name="spread")) for n in range(8)]
    assert sorted(finished(replicas[1], job)["version"] for job in jobs) == list(range(1, 9))
    first, second = map(jobs_started, workers)
    assert first
    assert second
    assert sorted(first + second) == sorted(job["id"] for job in jobs)
    assert replicas[0].predict("spread@8", ROWS) == replicas[1].predict("spread@8", ROWS)
    assert not any(list(replica.data_dir.glob("registry.db")) for replica in replicas)


def test_no_replica_answers_from_an_old_version_or_takes_a_revoked_key(replicas, workers):
    name = replicas[0].train(dataset := replicas[0].upload(payments()))
    replicas[1].train(dataset, name=name)
    for version, setter in zip([2, 1, 1, 2, 1, 2], cycle(replicas)):
        succeeded(setter.put(f"/v1/models/{name}/aliases/live", json={"version": version}))
        assert [succeeded(replica.try_predict(name, ROWS))["version"] for replica in replicas] == [version] * 2
    key = replicas[0].cli("keys", "create", "checkout", "--scope", "score")
    headers = {"Authorization": f"Bearer {key}"}
    assert all(replica.try_predict(name, ROWS, headers=headers).is_success for replica in replicas)
    replicas[1].cli("keys", "revoke", key.split("_")[1])
    for replica in replicas:
        refused(replica.try_predict(name, ROWS, headers=headers), 401)


def test_replicas_share_one_event_log_and_one_challenger(replicas, workers):
    name = replicas[0].train(dataset := replicas[0].upload(payments()))
    replicas[0].train(dataset, name=name, algorithm="naive_bayes")
    replicas[0].set_policy(name, decline_at=0.5)
    succeeded(replicas[0].put(f"/v1/models/{name}/aliases/challenger", json={"version": 2}))
    events = [(number, [number, 1]) for number in range(300)]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda replica: replica.decide_all(name, events), replicas)
    assert first == second
    eventually(lambda: replicas[1].monitor(name)["shadow"]["scored"] == 300)
    assert replicas[0].monitor(name)["events"] == 300


def test_a_lost_database_is_a_503_and_everything_goes_on_when_it_is_back(replicas, workers, postgres):
    replica = replicas[0]
    replica.set_policy(name := replica.train(dataset := replica.upload(payments())), decline_at=0.5)
    before = replica.decide(name, "before", ROWS[0])
    job = succeeded(replica.try_train(dataset, wait=0, **slow_request(2)))
    postgres.crash()
    try:
        time.sleep(0.3)
        for response in (replica.try_decide(name, "during", ROWS[0]), replica.get("/v1/jobs"), replica.get("/readyz")):
            assert SECRET not in refused(response, 503)
            assert response.headers["retry-after"]
        assert replica.get("/healthz").is_success
    finally:
        postgres.start()
    assert replica.decide(name, "before", ROWS[0]) == before
    assert finished(replica, job).items() >= {"status": "succeeded", "version": 1}.items()
    assert [worker.poll() for worker in workers.values()] == [None, None]


def test_a_killed_workers_job_finishes_once_on_the_other(replicas, workers):
    job = succeeded(replicas[0].try_train(replicas[1].upload(payments()), wait=0, **slow_request(2)))
    [holder] = eventually(lambda: [folder for folder in workers if job["id"] in jobs_started(folder)])
    workers[holder].send_signal(signal.SIGKILL)
    assert finished(replicas[1], job).items() >= {"status": "succeeded", "version": 1}.items()
    assert [jobs_started(folder).count(job["id"]) for folder in workers] == [1, 1]
    assert succeeded(replicas[0].get(f"/v1/models/{job['model']}"))["versions"] == [1]


def test_wrong_storage_settings_stop_the_start_and_say_why(shared, replicas, tmp_path):
    wrong = {"variables": shared["variables"] | {"AWS_SECRET_ACCESS_KEY": "wrong"}}
    with closing(Server(tmp_path, **shared | wrong)) as server:
        assert "SignatureDoesNotMatch" in server.try_cli("worker").stderr
    with closing(Server(tmp_path, **shared | {"storage_url": ""})) as server:
        assert "kept elsewhere" in server.try_cli("worker").stderr
