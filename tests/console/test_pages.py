"""The console's pages and forms over plain HTTP. test_browser.py drives them in a browser."""

import re

import pytest

from tests.samples import QUICK, payments
from tests.service import csv_text, new_name, succeeded


def page(server, path):
    response = server.get(path)
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/html")
    return response.text


def submit(server, path, **request):
    """Posts a form, and returns the path that it redirects to."""
    response = server.post(path, **request)
    assert response.status_code == 303, response.text
    server.cookies.clear()  # other tests share this client
    return response.headers["location"]


def test_the_forms_lead_from_an_upload_to_a_promotion(server):
    name = new_name()
    dataset = submit(server, "/console/datasets", data={"name": name}, files={"file": csv_text(payments())})
    assert "200 rows and 3 columns" in page(server, dataset)
    job = submit(server, f"{dataset}/train", data={"name": name, "target": "y", "algorithm": "naive_bayes"})
    assert succeeded(server.get(job.replace("console", "v1"), params={"wait": 60}))["status"] == "succeeded"
    assert "Read the report" in page(server, job)

    server.train(name, name=name, **QUICK)
    submit(server, f"/console/models/{name}", data={"alias": "live", "version": 2})
    assert succeeded(server.try_predict(name, [[500, 1]]))["version"] == 2


def test_a_refused_form_says_why(server, payments_dataset):
    form = {"name": new_name(), "algorithm": "knn"}
    response = server.post(f"/console/datasets/{payments_dataset}/train", data=form)
    assert response.status_code == 422
    assert "Name the" in response.text
    assert form["name"] in response.text


@pytest.mark.parametrize("path", ["/", "/console/datasets", "/console/jobs"])
def test_each_list_opens(server, payments_model, path):
    assert re.search(r'<td.*href="/console/', page(server, path), re.DOTALL)


@pytest.mark.parametrize("tab", ["", "/report", "/try", "/boundary", "/monitor"])
def test_each_of_a_models_pages_opens(server, payments_model, tab):
    assert payments_model in page(server, f"/console/models/{payments_model}{tab}")
