import numpy as np
import pytest
from sklearn.datasets import make_blobs

from tests.service import succeeded

CENTRES = [[1000, 0], [1010, 0], [1000, 50]]


@pytest.fixture(scope="module")
def dataset(server):
    x, _ = make_blobs([300, 200, 100], centers=CENTRES, cluster_std=0.5, random_state=0)
    return server.upload(
        {"u": x[:, 0], "v": x[:, 1], "sum": x.sum(axis=1), "kind": np.where(x[:, 1] > 25, "far", "near")}
    )


def test_kmeans_finds_the_clusters_and_flags_an_outlier(server, dataset):
    name = server.train(dataset, algorithm="kmeans", target=None, exclude=["sum"])
    report = server.report(name)
    assert (report["task"], report["params"]["k"]) == ("clustering", 3)
    assert [cluster["rows"] for cluster in report["clusters"]] == [300, 200, 100]
    assert report["clusters"][2]["center"] == pytest.approx(
        {"u": 1000, "v": 50, "kind=far": 1, "kind=near": 0}, abs=0.2
    )
    inertias = [candidate["metrics"]["inertia"] for candidate in report["search"]]
    assert inertias == sorted(inertias, reverse=True)
    assert report["metrics"]["silhouette"]["value"] == max(candidate["score"] for candidate in report["search"])
    assert sum(fold["metrics"]["inertia"] for fold in report["folds"]) == pytest.approx(inertias[1], rel=0.1)

    usual, odd = server.predict(name, [[1010, 0, "near"], [1030, 0, "near"]])
    assert (usual["cluster"], odd["cluster"]) == (1, 1)
    assert usual["distance"] < report["curves"]["anomaly"]["score"][-1] < odd["distance"]
    assert server.evaluate(name, dataset)["metrics"]["inertia"]["value"] == pytest.approx(inertias[1])
    assert server.get(f"/v1/models/{name}/report/predictions.csv").text.startswith("row,fold,cluster,distance")


def test_pca_flags_a_row_that_breaks_the_pattern(server, dataset):
    name = server.train(dataset, algorithm="pca", target=None, exclude=["kind"], params={"components": 2})
    report, explanation = server.report(name), succeeded(server.get(f"/v1/models/{name}/explanation"))
    assert report["metrics"]["explained_variance"]["value"] == pytest.approx(
        sum(explanation["explained_variance_ratio"])
    )
    assert [component["loadings"] for component in report["components"]] == explanation["components"]
    usual, odd = server.predict(name, [[1005, 20, 1025], [1005, 20, 1000]])
    assert len(usual["components"]) == 2
    assert usual["reconstruction_error"] < 1e-6 < 0.5 < odd["reconstruction_error"]


@pytest.mark.parametrize(
    ("algorithm", "pca"), [("logistic", 1), ("c45", 0.4), ("knn", {"components": 1, "scale": False})]
)
def test_pca_is_a_step_before_any_model(server, payments_dataset, algorithm, pca):
    name = server.train(payments_dataset, algorithm=algorithm, pca=pca, learning_curve=True)
    assert server.report(name)["metrics"]["roc_auc"]["value"] > 0.8
    assert len(succeeded(server.get(f"/v1/models/{name}/explanation"))["components"]) == 1
