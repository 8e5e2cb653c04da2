import pytest

from tests.marks import slow
from tests.samples import QUICK, payments
from tests.service import Server, refused, succeeded


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two API processes. Each request opens its own connection, so both get some."""
    with Server(tmp_path_factory.mktemp("pair"), "--workers", "2") as server:
        server.headers["Connection"] = "close"
        yield server


@pytest.fixture(params=["server", slow("pair")])
def service(request):
    return request.getfixturevalue(request.param)


def served(server, ref, times=30):
    return {succeeded(server.try_predict(ref, [[500, 1]]))["version"] for _ in range(times)}


def point(server, name, alias, version):
    return server.put(f"/v1/models/{name}/aliases/{alias}", json={"version": version})


def test_every_answer_after_a_promotion_is_the_new_versions(service):
    name = service.train(payments(), **QUICK)
    service.train(payments(seed=1), name=name, **QUICK)
    assert served(service, name) == {1}
    for version in (2, 1):
        succeeded(point(service, name, "live", version))
        assert served(service, name) == {version}
    service.train(payments(seed=2), name=name, promote=True, **QUICK)
    assert served(service, name) == {3}

    history = service.get(f"/v1/models/{name}/history").json()["items"]
    assert [(change["previous"], change["version"]) for change in history] == [(None, 1), (1, 2), (2, 1), (1, 3)]
    assert [change["at"] for change in history] == sorted(change["at"] for change in history)


def test_a_deleted_model_never_answers_again(service):
    name = service.train(payments(), **QUICK)
    served(service, name)
    service.delete(f"/v1/models/{name}")
    for _ in range(10):
        refused(service.try_predict(name, [[500, 1]]), 404)
    service.train(payments(labels=("ok", "bad")), name=name, **QUICK)
    assert served(service, name) == {2}
    assert service.predict(name, [[500, 1]])[0]["label"] == "ok"
    refused(service.try_predict(f"{name}@1", [[500, 1]]), 404)


@pytest.mark.slow
def test_metrics_add_up_over_processes(pair):
    name = pair.train(payments(), **QUICK)
    served(pair, name, times=40)
    assert f'oddsmith_predictions_total{{model="{name}",version="1"}} 40.0' in pair.get("/metrics").text


def test_a_version_that_an_alias_holds_cannot_be_deleted(server):
    dataset = server.upload(payments())
    name = server.train(dataset, **QUICK)
    server.train(dataset, name=name, **QUICK)
    assert succeeded(point(server, name, "challenger", 2))["aliases"] == {"live": 1, "challenger": 2}
    assert served(server, f"{name}@challenger", 2) == {2}
    assert "'challenger'" in refused(server.delete(f"/v1/models/{name}@2"), 409)
    refused(server.delete(f"/v1/models/{name}/aliases/live"), 409)
    refused(point(server, name, "live", 3), 404)
    refused(point(server, name, "12", 1))
    server.delete(f"/v1/models/{name}/aliases/challenger")
    assert server.delete(f"/v1/models/{name}@2").status_code == 204
    assert {"name": name, "versions": [1], "aliases": {"live": 1}} in server.get("/v1/models?limit=1000").json()[
        "items"
    ]


def test_a_version_knows_its_lineage_and_outlives_its_data(server):
    dataset = server.upload(payments())
    server.upload(payments(seed=1), name=dataset)
    name = server.train(f"{dataset}@1", seed=7, params={"strength": 0.5})
    sha256 = server.get(f"/v1/datasets/{dataset}@1").json()["sha256"]
    server.delete(f"/v1/datasets/{dataset}")
    model = server.get(f"/v1/models/{name}").json()
    expected = {"dataset": dataset, "dataset_version": 1, "dataset_sha256": sha256, "seed": 7}
    assert model["lineage"].items() >= expected.items()
    assert model["lineage"]["params"]["strength"] == 0.5
    assert server.post(f"/v1/models/{name}/predict", json=model["example"]).is_success
