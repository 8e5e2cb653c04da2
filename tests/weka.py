"""The public tables on which Weka's results were recorded, with its level order and folds."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from app.core.sample import Sample
from app.core.terms import Vocabulary

NAMES = [
    "breast-cancer",
    "credit-g",
    "diabetes",
    "glass",
    "hypothyroid",
    "ionosphere",
    "iris",
    "labor",
    "segment-challenge",
    "soybean",
    "vote",
]


@dataclass(frozen=True)
class WekaSet:
    folder: Path
    name: str
    sample: Sample  # its keys are the folds, where the set has any
    terms: Vocabulary

    def held_out(self, fit):
        """Each row's probabilities from the model that `fit` makes of the other folds."""
        output = np.empty((len(self.sample), self.sample.classes))
        for fold in np.unique(self.sample.keys):
            is_test = self.sample.keys == fold
            output[is_test] = fit(self.sample.take(np.flatnonzero(~is_test))).predict(self.sample.x[is_test])
        return output

    def weka_labels(self, algorithm):
        """For J48, PART or KStar."""
        rows = _read(self.folder / "weka_predictions" / f"{self.name}.csv")
        return np.array([int(row[f"{algorithm}_class"]) for row in rows])

    def weka_score(self, algorithm, metric):
        """`accuracy`, `log_loss` or `mean_model_size`."""
        rows = _read(self.folder / "weka_reference.csv")
        return next(float(row[metric]) for row in rows if (row["dataset"], row["algorithm"]) == (self.name, algorithm))

    def accuracy(self, output):
        return np.mean(output.argmax(axis=1) == self.sample.y)

    def log_loss(self, output):
        return -np.log(np.maximum(output[np.arange(len(output)), self.sample.y], 1e-15)).mean()


def load(reference, name, *, declared=True):
    """Unless `declared`, levels and classes are as after an upload: those that occur, sorted, and a spare code."""
    folder = Path(reference) / "weka"
    rows = _read(folder / "uci" / f"{name}.csv")
    schema = json.loads((folder / "uci" / f"{name}.schema.json").read_text())
    names = list(rows[0])
    levels = [
        () if schema[name] == "numeric" else schema[name] if declared else sorted({row[name] for row in rows} - {""})
        for name in names
    ]
    cells = np.array([[_cell(row[name], own) for name, own in zip(names, levels, strict=True)] for row in rows])
    folds = folder / "uci" / f"{name}.folds"
    classes, sizes = len(levels[-1]), np.array([len(own) and len(own) + (not declared) for own in levels[:-1]])
    positive, keys = 1 if classes == 2 else None, np.loadtxt(folds) if folds.exists() else None
    sample = Sample(cells[:, :-1].copy(), sizes, cells[:, -1].astype(int), np.ones(len(rows)), classes, positive, keys)
    return WekaSet(folder, name, sample, Vocabulary(names[:-1], levels[:-1], levels[-1], positive, names[-1]))


def _cell(text, levels):
    return np.nan if not text else float(levels.index(text) if levels else text)


def _read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
