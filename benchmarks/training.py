"""Training in one thread, beside the fastest peer that gives the same answers.

A search is five folds of ten candidates and a refit of the best. Our time includes preparing the features;
peers get them standardised. Its answer is each candidate's held-out loss, which must be within
1% of a tight solver's. Peers are tried with each solver, at the loosest tolerance that manages that.
"""

from dataclasses import dataclass
from functools import partial

import faiss
import glum
import numpy as np
from scipy import stats
from sklearn import datasets, linear_model, metrics
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from app.core.algorithms.catalogue import CATALOGUE
from app.core.metrics.classification import ClassPredictions
from app.core.metrics.intervals import bootstrap
from app.core.model_selection.search import SearchConfig, tune
from app.core.model_selection.splits import StratifiedFolds
from app.core.sample import Split
from benchmarks.tables import header
from benchmarks.timing import Timed, gap, report, timed
from tests.samples import fit_one, sample_of

EQUAL = 0.01
STRENGTHS = np.geomspace(1, 1e-5, 10)


@dataclass(frozen=True)
class Fixed(StratifiedFolds):
    splits: tuple = ()

    def development_splits(self, sample, rng):
        return [Split(*split) for split in self.splits]


def tall(classes):
    if not classes:
        return datasets.make_regression(100_000, 30, n_informative=15, effective_rank=15, noise=1, random_state=0)
    weights = [0.98] if classes == 2 else None
    return datasets.make_classification(
        100_000, 30, n_informative=15, n_classes=classes, weights=weights, random_state=0
    )


def folds(x, y):
    splitter = KFold if y.dtype.kind == "f" else StratifiedKFold
    return tuple(splitter(5, shuffle=True, random_state=0).split(x, y))


def search(x, y, splits, name, **params):
    def run():
        recipe = SearchConfig(CATALOGUE[name], params, Fixed(splits=splits), calibrate=False)
        return [trial.result.losses[0] for trial in tune(sample, recipe, np.random.default_rng(0)).trials]

    sample = sample_of(x, y)
    return timed("Oddsmith", run)


def loosest(name, run, truth):
    for tolerance in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8):
        result = timed(f"{name}, tol {tolerance:g}", partial(run, tolerance))
        if gap(result.answer, truth) <= EQUAL:
            return result
    return Timed(name, np.inf, None)


def compare(title, ours, peers, truth, target):
    peer = min(peers, key=lambda peer: peer.seconds)
    report(title, ours, peer, target, f"loss off by {gap(ours.answer, truth):.2%} / {gap(peer.answer, truth):.2%}")


def logistic(title, load, target):
    x, y = load()
    x, splits = scale(x), folds(x, y)
    inverse = 1 / (STRENGTHS * len(splits[0][0]))

    def peer(solver, tolerance):
        options = {"scoring": "neg_log_loss", "l1_ratios": (0,), "max_iter": 10_000, "use_legacy_attributes": False}
        fitted = linear_model.LogisticRegressionCV(Cs=inverse, cv=splits, solver=solver, tol=tolerance, **options)
        return -fitted.fit(x, y).scores_.mean(axis=0).ravel()

    truth = peer("newton-cholesky", 1e-9)
    peers = [loosest(solver, partial(peer, solver), truth) for solver in ("lbfgs", "newton-cholesky", "newton-cg")]
    compare(title, search(x, y, splits, "logistic", strength=STRENGTHS.tolist()), peers, truth, target)


def l1_logistic(title):
    x, y = tall(2)
    x, splits, strengths = scale(x), folds(x, y), np.geomspace(1e-2, 1e-5, 10)

    def peer(dtype, tolerance):
        options = {"family": "binomial", "l1_ratio": 1, "alphas": strengths, "cv": splits, "gradient_tol": tolerance}
        fitted = glum.GeneralizedLinearRegressorCV(**options).fit(x.astype(dtype), y.astype(dtype))
        return fitted.deviance_path_.mean(axis=0).ravel() / 2

    truth = timed("tight", partial(peer, np.float64, 1e-7)).answer
    peers = [loosest(f"glum {dtype}", partial(peer, dtype), truth) for dtype in ("float32", "float64")]
    compare(title, search(x, y, splits, "logistic", penalty="l1", strength=strengths.tolist()), peers, truth, 2)


def ridge(title):
    x, y = tall(0)
    x, splits = scale(x), folds(x, y)
    alphas = STRENGTHS * len(splits[0][0])

    def peer():
        return linear_model.RidgeCV(alphas, cv=splits, scoring="neg_mean_squared_error").fit(x, y).best_score_

    ours, theirs = search(x, y, splits, "ridge", strength=STRENGTHS.tolist()), timed("RidgeCV", peer)
    report(title, ours, theirs, 8, f"best RMSE {min(ours.answer):.5f} / {np.sqrt(-theirs.answer):.5f}")
    shortcut = timed("RidgeCV", lambda: linear_model.RidgeCV(alphas).fit(x, y).best_score_)
    report(f"{title}; peer without folds, by leave-one-out", ours, shortcut, None, "")


def lasso(title):
    x, y = tall(0)
    x, splits, strengths = scale(x), folds(x, y), np.geomspace(0.3, 1e-4, 10)

    def by_descent(tolerance):
        fitted = linear_model.LassoCV(alphas=strengths, cv=splits, tol=tolerance).fit(x, y)
        return np.sqrt(fitted.mse_path_.mean(axis=1))

    def by_homotopy():
        fitted = linear_model.LassoLarsCV(cv=splits).fit(x, y)
        return np.sqrt(np.interp(strengths, fitted.cv_alphas_, fitted.mse_path_.mean(axis=1)))

    truth = by_descent(1e-10)
    ours = search(x, y, splits, "lasso", strength=strengths.tolist())
    compare(title, ours, [timed("LassoLarsCV", by_homotopy)], truth, 5)
    compare(title, ours, [loosest("LassoCV", by_descent, truth)], truth, 2)


def stepwise(title):
    x, y = (part[:10_000] for part in tall(0))
    splits = folds(x, y)
    selector = SequentialFeatureSelector(linear_model.LinearRegression(), n_features_to_select=10, cv=splits)
    ours = search(x, y, splits, "stepwise", max_features=list(range(1, 11)))
    theirs = timed("SequentialFeatureSelector", lambda: selector.fit(x, y).support_)
    chosen = fit_one(CATALOGUE["stepwise"], sample_of(x, y), max_features=10).affine.slopes[0] != 0
    report(title, ours, theirs, 100, f"{np.sum(chosen & theirs.answer)} of 10 columns the same")


def naive_bayes(title):
    x, y = tall(2)
    sample = sample_of(x, y)
    fits = (
        timed("Oddsmith", lambda: fit_one(CATALOGUE["naive_bayes"], sample)),
        timed("GaussianNB", lambda: GaussianNB().fit(x, y)),
    )
    ours, theirs = (
        timed("Oddsmith", lambda: fits[0].answer.predict(x)),
        timed("GaussianNB", lambda: fits[1].answer.predict_proba(x)),
    )
    report(f"{title}, fit", *fits, 3, f"probabilities within {np.abs(ours.answer - theirs.answer).max():.0e}")
    report(f"{title}, predict", ours, theirs, None, "")


def knn(title):
    x, y = tall(2)
    x, queries, y = x[:50_000], x[50_000:55_000], y[:50_000]
    sample = sample_of(x, y)

    def by_faiss():
        index = faiss.IndexFlatL2(x.shape[1])
        index.add(x.astype(np.float32))
        return y[index.search(queries.astype(np.float32), 5)[1]].mean(axis=1)

    ours = timed("Oddsmith", lambda: fit_one(CATALOGUE["knn"], sample, k=5, scale=False).predict(queries)[:, 1])
    by_scikit_learn = timed("scikit-learn", lambda: KNeighborsClassifier(5).fit(x, y).predict_proba(queries)[:, 1])
    for theirs, target in [(by_scikit_learn, 2), (timed("faiss", by_faiss), 1)]:
        report(title, ours, theirs, target, f"{np.mean(np.isclose(ours.answer, theirs.answer)):.2%} the same")


def kmeans(title):
    x = tall(5)[0]
    sample = sample_of(x, np.zeros(len(x)))
    ours = timed("Oddsmith", lambda: fit_one(CATALOGUE["kmeans"], sample, k=8, scale=False))
    inertia = np.sum(ours.answer.predict(x)[:, 1] ** 2)
    for starts, target in [(1, 1), (10, None)]:
        theirs = timed(f"KMeans, n_init={starts}", partial(KMeans(8, n_init=starts, random_state=0).fit, x))
        report(title, ours, theirs, target, f"inertia {inertia:.5g} / {theirs.answer.inertia_:.5g}")


def pca(title):
    x = tall(5)[0]
    sample = sample_of(x, np.zeros(len(x)))
    ours = timed("Oddsmith", lambda: fit_one(CATALOGUE["pca"], sample, components=10, scale=False).shares)
    theirs = timed("PCA", lambda: PCA(10).fit(x).explained_variance_ratio_)
    report(title, ours, theirs, 1, f"shares within {gap(ours.answer, theirs.answer):.0e}")


def intervals(title, share):
    rng = np.random.default_rng(0)
    y = (rng.random(100_000) < share).astype(int)
    scores = stats.logistic.cdf(rng.normal(2 * y - 2))
    output = np.column_stack([1 - scores, scores])

    def peer():
        options = {"paired": True, "vectorized": False, "n_resamples": 1000, "method": "percentile", "batch": 10}
        return stats.bootstrap((y, scores), metrics.roc_auc_score, rng=rng, **options).confidence_interval

    ours = timed("Oddsmith", lambda: bootstrap(ClassPredictions(output, y, np.ones(len(y)), 1))["roc_auc"][1:])
    theirs = timed("SciPy, AUC alone", peer)
    report(
        title, ours, theirs, 50, " / ".join(f"{low:.4f} to {high:.4f}" for low, high in (ours.answer, theirs.answer))
    )


ROWS = {
    "Logistic search, breast cancer": partial(
        logistic, load=partial(datasets.load_breast_cancer, return_X_y=True), target=5
    ),
    "Logistic search, tall": partial(logistic, load=partial(tall, 2), target=4),
    "Softmax search, wine": partial(logistic, load=partial(datasets.load_wine, return_X_y=True), target=2),
    "Softmax search, digits": partial(logistic, load=partial(datasets.load_digits, return_X_y=True), target=2),
    "Softmax search, tall, 5 classes": partial(logistic, load=partial(tall, 5), target=4),
    "L1 logistic search, tall": l1_logistic,
    "Ridge search, tall": ridge,
    "Lasso search, tall": lasso,
    "Stepwise search, 10 of 30 columns, 10,000 rows": stepwise,
    "Naive Bayes, tall": naive_bayes,
    "kNN, 5,000 queries on 50,000 rows": knn,
    "k-means, tall, 8 clusters": kmeans,
    "PCA, tall": pca,
    "Bootstrap of all metrics, 100,000 rows, 1% positive": partial(intervals, share=0.01),
    "Bootstrap of all metrics, 100,000 rows, balanced": partial(intervals, share=0.5),
}


def main(word):
    header("Work", "Oddsmith, s", "Fastest peer, s", "Ratio", "Target", "Answers, ours / theirs")
    for title, run in ROWS.items():
        if word.lower() in title.lower():
            run(title)
