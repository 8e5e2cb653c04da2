import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.samples import QUICK, payments, slow_request
from tests.service import ODDSMITH, Server, eventually, is_alive, refused, succeeded


def start_slow_job(server, seconds=2):
    job = succeeded(server.try_train(server.upload(payments(2000)), wait=0, **slow_request(seconds)))
    eventually(lambda: server.get(f"/v1/jobs/{job['id']}").json()["status"] == "running")
    return f"/v1/jobs/{job['id']}?wait=120"


@pytest.mark.slow
def test_models_labels_and_jobs_survive_kill_9(tmp_path):
    spellings = {
        (0, 1): (0, 1),
        ("false", "true"): (False, True),
        ("legit", "fraud"): ("legit", "fraud"),
        ("01", "1"): ("01", "1"),
    }
    rows = [[300, 0], [900, 5]]
    with Server(tmp_path) as server:
        names = {server.train(payments(labels=written)): list(labels) for written, labels in spellings.items()}
        before = {name: server.predict(name, rows) for name in names}
        job = start_slow_job(server)
        server.kill()
        server.start()
        for name, labels in names.items():
            predictions, report = server.predict(name, rows), server.report(name)
            assert predictions == before[name]
            assert json.dumps([prediction["label"] for prediction in predictions]) == json.dumps(labels)
            assert json.dumps([report["classes"], report["positive_label"]]) == json.dumps([sorted(labels), labels[1]])
            assert set(predictions[0]["probabilities"]) == {str(label).lower() for label in labels}
        assert server.get(job).json().items() >= {"status": "succeeded", "version": 1}.items()


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_its_job_finishes_once(tmp_path):
    with Server(tmp_path) as server:
        job = start_slow_job(server)
        worker = server.worker()
        [fit] = worker.children()
        eventually(lambda: fit.nice() > psutil.Process(server.process.pid).nice())  # it may still be importing
        worker.kill()
        assert server.get(job).json().items() >= {"status": "succeeded", "version": 1}.items()
        assert not is_alive(fit)


@pytest.mark.slow
def test_a_killed_fit_fails_its_job_with_a_reason(server):
    dataset = server.upload(payments())
    job = succeeded(server.try_train(dataset, wait=0, **slow_request()))
    eventually(lambda: "fold" in server.get(f"/v1/jobs/{job['id']}").json()["stage"])
    server.worker().children()[0].kill()
    assert "died" in server.get(f"/v1/jobs/{job['id']}?wait=60").json()["error"]
    server.train(payments())


@pytest.mark.slow
def test_sigterm_answers_waiting_callers_and_leaves_no_process_behind(tmp_path):
    with Server(tmp_path) as server, ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.try_train, server.upload(payments()), **slow_request())
        eventually(lambda: "job started" in server.log)
        children = server.descendants()
        server.process.terminate()
        assert waiting.result().status_code == 202
        server.process.wait()
    assert server.process.returncode == 0
    eventually(lambda: not any(map(is_alive, children)), 5)


@pytest.mark.slow
def test_a_separate_worker_serves_the_queue(tmp_path):
    with Server(tmp_path, "--no-worker") as server:
        job = server.try_train(server.upload(payments()), wait=0.3)
        assert job.json()["status"] == "queued"
        with subprocess.Popen([ODDSMITH, "worker", "--data-dir", server.data_dir]) as worker:
            status = server.get(job.headers["location"], params={"wait": 60}).json()["status"]
            worker.terminate()
        assert (status, worker.returncode) == ("succeeded", 0)


@pytest.mark.slow
def test_a_damaged_model_file_takes_no_other_model_down(tmp_path):
    with Server(tmp_path) as server:
        server.set_policy(damaged := server.train(payments(), name="damaged", **QUICK), decline_at=0.5)
        paths = list(server.data_dir.rglob("*.npz"))
        sound = server.train(payments(), name="sound", **QUICK)
        server.stop()  # a live version with a policy is in memory by now
        for path in paths:
            path.write_bytes(path.read_bytes()[:100])
        server.start()
        assert "damaged" in refused(server.try_predict(damaged, [[500, 1]]), 503)
        server.set_policy(sound, decline_at=0.5)
        server.decide(sound, "one", [500, 1])
        eventually(lambda: 'oddsmith_monitor_events{model="sound",window="1d"} 1.0' in server.get("/metrics").text)


@pytest.mark.slow
def test_a_killed_api_process_is_replaced_with_one_log_line(tmp_path):
    with Server(tmp_path, "--workers", "2", "--no-worker") as server:
        victim = next(child for child in server.descendants() if "--multiprocessing-fork" in child.cmdline())
        victim.kill()
        [line] = eventually(lambda: [line for line in server.log.splitlines() if f'"pid": {victim.pid},' in line])
        assert json.loads(line).items() >= {"event": "restarting an API process", "exit_code": -9}.items()
        assert httpx.get(server.base_url.join("/readyz"), timeout=30, trust_env=False).is_success


def test_a_taken_port_is_a_plain_error(server, tmp_path):
    command = [ODDSMITH, "serve", "--port", str(server.port), "--data-dir", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Cannot listen")


@pytest.mark.slow
def test_a_killed_fork_fails_its_job_and_a_cancelled_job_leaves_none(tmp_path):
    with Server(tmp_path, job_cores=2) as server:
        job = start_slow_job(server, None)
        [fit] = server.worker().children()
        [fork] = eventually(fit.children)
        server.post(job.replace("?wait=120", "/cancel"))
        eventually(lambda: not is_alive(fork))

        job = start_slow_job(server)
        [fork] = eventually(lambda: [own for fit in server.worker().children() for own in fit.children()])
        fork.kill()
        assert "died" in server.get(job).json()["error"]


def test_a_damaged_data_set_is_named_and_takes_nothing_else_down(server):
    before = set(server.data_dir.rglob("*.parquet"))
    name = server.train(dataset := server.upload(payments()), **QUICK)
    [path] = set(server.data_dir.rglob("*.parquet")) - before
    path.write_bytes(path.read_bytes()[:100])
    assert "damaged" in refused(server.get(f"/v1/datasets/{dataset}/rows"), 503)
    assert "damaged" in refused(server.try_train(dataset))
    path.unlink()
    assert "missing" in refused(server.get(f"/v1/datasets/{dataset}/rows"), 503)
    server.predict(name, [[500, 1]])
