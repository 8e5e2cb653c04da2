from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from app.core.algorithms import auto
from app.core.algorithms.linear.linear import RIDGE, RidgeSettings
from app.core.algorithms.root_target import RootTargetModel, has_skewed_target, on_root_target
from app.core.model_selection.search import SearchConfig, tune
from app.core.sample import Split
from app.core.terms import Vocabulary
from app.registry.storage.model_file import load_model, save_model
from tests.samples import fit_one, sample_of

NOISES = {
    "counts": lambda rng, means: rng.poisson(means).astype(float),
    "amounts": lambda rng, means: rng.gamma(2, means / 2),
    "half zeros": lambda rng, means: 2 * means * rng.integers(2, size=len(means)),
}


def skewed_sample(noise="counts", rows=20_000):
    """The target's mean is the square of the only feature."""
    rng = np.random.default_rng(0)
    x = rng.uniform(2, 6, (rows, 1))
    return sample_of(x, NOISES[noise](rng, x[:, 0] ** 2))


@pytest.mark.parametrize("noise", NOISES)
def test_it_predicts_the_mean_and_not_the_square_of_the_mean_root(noise):
    sample = skewed_sample(noise)
    model = fit_one(on_root_target(RIDGE), sample)
    assert model.predict(sample.x).mean() == pytest.approx(sample.y.mean())
    assert_allclose(model.predict(np.array([[4.0], [5.0]]))[:, 0], [16, 25], rtol=0.1)
    assert model.predict(np.array([[-50.0]])) == 0


def test_only_training_rows_count_and_by_their_weights():
    sample = skewed_sample("amounts", 400)
    sample = replace(sample, weights=1 + sample.y, y=np.where(np.arange(400) < 300, sample.y, 1e6))
    split = Split(np.arange(300), np.arange(300, 400))
    candidates = [RidgeSettings(1.0), RidgeSettings(0.01)]
    models = on_root_target(RIDGE).trainer(sample)(split, candidates, np.random.default_rng(0))
    training = sample.take(split.train)
    outputs = RootTargetModel.predict_together(models, training.x)
    assert_allclose(outputs, [model.predict(training.x) for model in models])
    assert_allclose(outputs[..., 0] @ training.weights, training.y @ training.weights)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([0.0, 0, 1, 9], True),
        ([-1.0, 0, 1, 9], False),
        ([1.0, 2, 3, 4], False),
        ([0.0] * 4, False),
        ([0, 0, 0, 1], False),
    ],
)
def test_only_a_number_with_a_right_tail_and_no_negative_value_is_skewed(y, expected):
    assert has_skewed_target(sample_of(np.zeros((4, 1)), y)) == expected


@pytest.mark.slow
def test_auto_gains_where_effects_multiply_and_can_be_stored(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 6))
    means = 100 * (8 + x.sum(axis=1)) ** 2
    sample = sample_of(x[:1000], rng.poisson(means[:1000]).astype(float))

    def fit():
        model = tune(sample, SearchConfig(auto.ALGORITHM), np.random.default_rng(0)).model
        return model, np.sqrt(np.mean((model.predict(x[1000:])[:, 0] - means[1000:]) ** 2))

    model, error = fit()
    monkeypatch.setattr(auto, "has_skewed_target", lambda sample: False)
    plain_error = fit()[1]
    assert error < plain_error
    save_model(model, tmp_path / "model.npz")
    assert_allclose(load_model(tmp_path / "model.npz", type(model)).predict(x), model.predict(x))


def test_the_explanation_says_how_a_root_becomes_a_prediction():
    model = fit_one(on_root_target(RIDGE), skewed_sample(rows=200))
    text = model.explain(Vocabulary(["size"], [()], [], None, "visits"))["text"]
    assert text.startswith("root of visits = ")
    assert text.endswith(f"visits = r * (r + {model.dispersion:.6g}).")
