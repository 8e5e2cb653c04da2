"""Trees and rules in one thread, beside scikit-learn and Weka, with everyone's default settings.

The time is one fit, and the answers are on 10,000 further rows. Where ODDSMITH_REFERENCE_DIR is set, the last
rows compare our tuned and calibrated models with Weka's recorded results on eleven public tables.
"""

import os
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.tree import DecisionTreeClassifier

from app.core.algorithms.catalogue import CATALOGUE
from app.core.model_selection.search import SearchConfig, tune
from benchmarks.tables import header, row
from benchmarks.timing import Timed, report, timed
from benchmarks.weka import run_weka
from tests import weka
from tests.samples import fit_one, sample_of

QUERIES = 10_000


def by_scikit_learn(sample, queries):
    fit = timed("scikit-learn", lambda: DecisionTreeClassifier(criterion="entropy").fit(sample.x, sample.y))
    return Timed(fit.name, fit.seconds, fit.answer.predict(queries))


def by_weka(classifier, sample, queries):
    run = run_weka(classifier, sample, queries)
    return Timed(f"Weka {classifier.partition('.')[2]}", run.fit_seconds, run.probabilities.argmax(axis=1))


def fit(title, name, rows, peers):
    x, y = datasets.make_classification(50_000 + QUERIES, 30, n_informative=15, random_state=0)
    sample, queries, truth = sample_of(x[:rows], y[:rows]), x[-QUERIES:], y[-QUERIES:]
    ours = timed("Oddsmith", lambda: fit_one(CATALOGUE[name], sample))
    labels = ours.answer.predict(queries).argmax(axis=1)
    for peer in peers:
        theirs = peer(sample, queries)
        accuracies = f"accuracy {np.mean(labels == truth):.2%} / {np.mean(theirs.answer == truth):.2%}"
        report(title, ours, theirs, 2, f"{accuracies}, {np.mean(labels == theirs.answer):.2%} the same")


def defaults(title, name, peer):
    def tuned(sample):
        return tune(sample, SearchConfig(CATALOGUE[name]), np.random.default_rng(0)).model

    if not (reference := os.environ.get("ODDSMITH_REFERENCE_DIR")):
        return
    scores = []
    for table in (weka.load(reference, table) for table in weka.NAMES):
        output = table.held_out(tuned)
        theirs = table.weka_score(peer, "log_loss"), table.weka_score(peer, "accuracy")
        scores.append((table.log_loss(output), theirs[0], table.accuracy(output), theirs[1]))
    quality = "mean log-loss {:.3f} / {:.3f}, accuracy {:.2%} / {:.2%}".format(*np.mean(scores, axis=0))
    row(title, "", f"Weka {peer}", "", "", quality)


ROWS = {
    "C4.5, 50,000 x 30": partial(fit, name="c45", rows=50_000, peers=[by_scikit_learn, partial(by_weka, "trees.J48")]),
    "PART, 50,000 x 30": partial(fit, name="part", rows=50_000, peers=[partial(by_weka, "rules.PART")]),
    # On all 50,000 rows, JRip takes over two minutes.
    "RIPPER, 10,000 x 30": partial(fit, name="ripper", rows=10_000, peers=[partial(by_weka, "rules.JRip")]),
    "C4.5 tuned, public tables": partial(defaults, name="c45", peer="J48"),
    "PART tuned, public tables": partial(defaults, name="part", peer="PART"),
    "RIPPER tuned, public tables": partial(defaults, name="ripper", peer="JRip"),
}


def main(word):
    header("Work", "Oddsmith, s", "Peer, s", "Ratio", "Target", "Answers, ours / theirs")
    for title, run in ROWS.items():
        if word.lower() in title.lower():
            run(title)
