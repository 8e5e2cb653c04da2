import gzip
from urllib.parse import quote

import pytest

from tests.samples import QUICK, payments
from tests.service import new_name, refused, succeeded

CSV = b"amount,zip,ok,at\n12.5,10115,true,2026-03-01\n,10115,false,2026-03-02\n7,75001,,\n"


@pytest.mark.parametrize(
    "body",
    [
        {"content": CSV, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"content": gzip.compress(CSV)},
        {"content": [CSV[:20], CSV[20:]]},
        {"files": {"file": ("table.csv", CSV)}},
    ],
)
def test_an_upload_is_typed_and_profiled(server, body):
    response = server.post("/v1/datasets", params={"name": new_name(), "types": "zip:category"}, **body)
    dataset = response.json()
    assert (response.status_code, dataset["version"], dataset["rows"], dataset["warnings"]) == (201, 1, 3, [])
    assert [(c["name"], c["type"], c["missing"], c["distinct"]) for c in dataset["columns"]] == [
        ("amount", "number", 1, 2),
        ("zip", "category", 0, 2),
        ("ok", "boolean", 1, 2),
        ("at", "datetime", 1, 2),
    ]
    assert server.get(f"/v1/datasets/{dataset['name']}").json() == dataset
    assert server.get(f"/v1/datasets/{dataset['name']}/rows?offset=1&limit=1").json() == {
        "items": [{"amount": None, "zip": "10115", "ok": False, "at": "2026-03-02T00:00:00Z"}],
        "total": 3,
    }


def test_versions_are_immutable_and_their_numbers_never_return(server):
    name = server.upload(payments(10))
    server.upload(payments(20), name=name)
    assert [server.get(f"/v1/datasets/{ref}").json()["rows"] for ref in (f"{name}@1", f"{name}@2", name)] == [
        10,
        20,
        20,
    ]
    assert server.delete(f"/v1/datasets/{name}@2").status_code == 204
    assert server.get(f"/v1/datasets/{name}").json()["version"] == 1
    server.delete(f"/v1/datasets/{name}")
    refused(server.get(f"/v1/datasets/{name}"), 404)
    assert succeeded(server.try_upload(payments(10), name=name))["version"] == 3


def test_a_refused_upload_stores_nothing(server):
    before = set(server.data_dir.glob("*/*"))
    assert "line 3" in refused(server.try_upload("a,b\n1,2\n3\n4,5\n", name="broken"))
    refused(server.get("/v1/datasets/broken"), 404)
    assert set(server.data_dir.glob("*/*")) == before


@pytest.mark.parametrize("name", ["eu/cards", "a%2Fb", "..", "m ", "m\n", "", "a@1", "é", "x" * 65])
def test_bad_names_are_refused(server, name):
    assert "letter" in refused(server.try_upload(CSV, name=name))
    assert "letter" in refused(server.try_train("any", name=name))


@pytest.mark.parametrize("name", ["7", "a..b", "x.", "report", "predict", "A-b_c.csv", "x" * 64])
def test_every_accepted_name_can_be_fetched_and_deleted(server, name):
    server.train(server.upload(payments(20), name=name), name=name, **QUICK)
    for path in (f"/v1/models/{quote(name)}", f"/v1/datasets/{quote(name)}"):
        assert server.get(path).json()["name"] == name
        assert server.delete(path).status_code == 204
        refused(server.get(path), 404)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"typs": "zip:category"}, "'types'"),
        ({"types": "zip:string"}, "COLUMN:TYPE"),
        ({"types": "zap:category"}, "'zip'"),
        ({"types": "at:number"}, "line 2"),
        ({"encoding": "hex"}, "encoding"),
    ],
)
def test_bad_options_are_named(server, options, named):
    assert named in refused(server.try_upload(CSV, **options))


def test_a_form_needs_the_field_file(server):
    assert "`file`" in refused(server.post("/v1/datasets?name=form", files={"data": ("table.csv", CSV)}))


def test_dates_saved_as_day_counts_are_pointed_out(server):
    [warning] = server.try_upload("paid_at,salary\n46082,46082\n46090.5,51000\n").json()["warnings"]
    assert warning["code"] == "day_counts"
    assert "'paid_at'" in warning["message"]
    assert "salary" not in warning["message"]
