from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, metrics
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

from app.core.algorithms.kmeans.kmeans import ALGORITHM
from app.core.metrics.tasks import make_predictions
from tests.samples import fit_one, sample_of


def unlabelled(x, **options):
    return replace(sample_of(x, np.zeros(len(x)), **options), special_task="clustering")


@pytest.mark.parametrize("offset", [0, 1e7])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("rows", [300, 20_000])
def test_it_agrees_with_scikit_learn(rows, scale, offset):
    x, _ = datasets.make_blobs(rows, 4, centers=5, cluster_std=1.5, random_state=0)
    z, weights = StandardScaler(with_std=scale), np.random.default_rng(0).uniform(0.5, 2, rows)
    expected = KMeans(5, n_init=10, random_state=0).fit(
        z := z.fit(x, sample_weight=weights).transform(x), sample_weight=weights
    )
    sample = unlabelled(x + offset, weights=weights)
    model = fit_one(ALGORITHM, sample, k=5, scale=scale)
    clusters, distances = model.predict(sample.x).T
    assert metrics.adjusted_rand_score(clusters, expected.labels_) > 0.999
    assert_allclose(distances, expected.transform(z).min(axis=1), atol=0.01)
    assert make_predictions(model.scoring_output(sample), sample).metrics()["inertia"] == pytest.approx(
        expected.inertia_, rel=1e-4
    )


def test_the_silhouette_agrees_with_scikit_learn():
    sample = unlabelled(np.vstack([datasets.load_iris().data, [[30, 0, 0, 0]]]))  # the last row is a cluster alone
    output = fit_one(ALGORITHM, sample, k=4, scale=False).scoring_output(sample)
    assert_allclose(output[:, 3], metrics.silhouette_samples(sample.x, output[:, 2]), atol=1e-7)


def test_hard_tables_reach_scikit_learns_inertia():
    sample = unlabelled(datasets.load_digits().data)
    inertia = make_predictions(fit_one(ALGORITHM, sample, k=10, scale=False).scoring_output(sample), sample).metrics()[
        "inertia"
    ]
    assert inertia < 1.005 * KMeans(10, n_init=10, random_state=0).fit(sample.x).inertia_


def test_there_are_never_more_clusters_than_distinct_rows():
    model = fit_one(ALGORITHM, unlabelled(np.array([[0.0], [0.0], [0.0], [5.0]])), k=3)
    assert_allclose(model.predict(np.array([[0.0], [5.0]])), [[0, 0], [1, 0]], atol=1e-12)
