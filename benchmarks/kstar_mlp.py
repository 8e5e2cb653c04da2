"""The neural network beside scikit-learn's, and K* beside Weka's, in one thread.

Both networks have 100 hidden units in float32, and the same batch size, step size and penalty. Ours runs as it does
by default: it prepares raw features, holds out rows and stops early. The peer gets prepared features and no early
stopping to pay for. It is timed up to the first epoch whose test log-loss is within 2% of ours, or up to its best
epoch if none is. A second row holds the work equal instead: four epochs on as many rows.
"""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

from app.core.algorithms.kstar import kstar
from app.core.algorithms.mlp import mlp
from app.core.algorithms.mlp.descent import MAX_BATCH_SIZE
from app.core.model_selection.search import SearchConfig, tune
from benchmarks.tables import header, row
from benchmarks.timing import Timed, report, timed
from benchmarks.weka import run_weka
from tests import weka
from tests.samples import fit_one, sample_of

REFERENCE = os.environ.get("ODDSMITH_REFERENCE_DIR")
EQUAL = 0.02
MAX_EPOCHS = 40
STRENGTH = 1e-4


def generated(rows, queries, **options):
    x, y = datasets.make_classification(rows + queries, 30, n_informative=15, random_state=0, **options)
    return x[:rows], y[:rows], x[rows:], y[rows:]


def network(title, **options):
    x, y, queries, truth = generated(100_000, 20_000, **options)
    sample, rate = sample_of(x, y), mlp.MlpSettings().learning_rate
    prepared, prepared_queries = (((part - x.mean(axis=0)) / x.std(axis=0)).astype(np.float32) for part in (x, queries))

    def ours(**params):
        return timed("Oddsmith", lambda: fit_one(mlp.ALGORITHM, sample, strength=STRENGTH, **params))

    def peer(epochs, rows):
        settings = {"alpha": STRENGTH * MAX_BATCH_SIZE, "batch_size": MAX_BATCH_SIZE, "learning_rate_init": rate}
        fitted, seconds = MLPClassifier(random_state=np.random.RandomState(0), **settings), 0.0
        for epoch in range(1, epochs + 1):
            started = time.perf_counter()
            fitted.partial_fit(prepared[:rows], y[:rows], classes=range(sample.classes))
            seconds += time.perf_counter() - started
            loss = log_loss(truth, fitted.predict_proba(prepared_queries))
            yield Timed(f"MLPClassifier, {epoch} epochs", seconds, loss)

    stopped, runs = ours(), []
    loss = log_loss(truth, stopped.answer.predict(queries))
    for run in peer(MAX_EPOCHS, len(y)):
        runs.append(run)
        if run.answer <= (1 + EQUAL) * loss:
            break
    best = min(runs, key=lambda run: run.answer)
    report(f"{title}, to equal log-loss", stopped, best, 3, f"log-loss {loss:.4f} / {best.answer:.4f}")

    short, (*_, theirs) = ours(epochs=4), peer(4, len(y) * 9 // 10)
    loss = log_loss(truth, short.answer.predict(queries))
    report(f"{title}, equal epochs", short, theirs, 3, f"log-loss {loss:.4f} / {theirs.answer:.4f}")


def kstar_speed(title, load):
    sample, queries = load()
    model, run = fit_one(kstar.ALGORITHM, sample), run_weka("lazy.KStar", sample, queries)
    theirs = Timed("Weka", run.predict_seconds / len(queries), run.probabilities)
    ways = {"in a batch": model.predict, "one at a time": lambda x: np.vstack([model.predict(one[None]) for one in x])}
    for way, predict in ways.items():
        ours = timed("Oddsmith", partial(predict, queries))
        same = np.mean(ours.answer.argmax(axis=1) == theirs.answer.argmax(axis=1))
        ours = Timed(ours.name, ours.seconds / len(queries), ours.answer)
        report(f"{title}, per row, {way}", ours, theirs, 2, f"{same:.1%} of labels the same")


def numbers():
    x, y, queries, _ = generated(5000, 100)
    return sample_of(x, y), queries


def mostly_categories():
    rng = np.random.default_rng(0)
    x, y, queries, _ = generated(5000, 500)
    both = np.vstack([x, queries])
    both[:, 5:] = np.digitize(both[:, 5:], [-2, -1, 0, 1, 2])
    both[:, :5] = both[:, :5].round(1)
    both[rng.random(both.shape) < 0.02] = np.nan
    return sample_of(both[: len(y)], y, [0] * 5 + [6] * 25), both[len(y) :]


def kstar_quality(title):
    if not REFERENCE:
        return row(title, "", "", "", "", "skipped: ODDSMITH_REFERENCE_DIR is not set")
    scores = []
    for name in weka.NAMES:
        table = weka.load(Path(REFERENCE), name)
        plain = table.held_out(partial(fit_one, kstar.ALGORITHM))
        tuned = table.held_out(lambda rows: tune(rows, SearchConfig(kstar.ALGORITHM), np.random.default_rng(0)).model)
        theirs = [table.weka_score("KStar", metric) for metric in ("accuracy", "log_loss")]
        scores.append(
            [table.accuracy(plain), table.log_loss(plain), table.accuracy(tuned), table.log_loss(tuned), *theirs]
        )
    plain, tuned, theirs = np.mean(scores, axis=0).reshape(3, 2)
    for way, ours in {"blend 0.2": plain, "tuned and calibrated": tuned}.items():
        answers = f"accuracy {ours[0]:.2%} / {theirs[0]:.2%}, log-loss {ours[1]:.3f} / {theirs[1]:.3f}"
        row(f"{title}, {way}", "", "", "", "", answers)
    return None


ROWS = {
    "MLP, tall, 2% positive": partial(network, weights=[0.98]),
    "MLP, tall, 5 classes": partial(network, n_classes=5),
    "K*, 5,000 rows of 30 numbers": partial(kstar_speed, load=numbers),
    "K*, 5,000 rows of 25 categories and 5 numbers": partial(kstar_speed, load=mostly_categories),
    "K*, mean over 11 public tables": kstar_quality,
}


def main(word):
    header("Work", "Oddsmith, s", "Fastest peer, s", "Ratio", "Target", "Answers, ours / theirs")
    for title, run in ROWS.items():
        if word.lower() in title.lower():
            run(title)
