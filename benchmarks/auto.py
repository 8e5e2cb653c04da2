"""The default model over HTTP, from the training request to the report, and its loss on rows that it never saw.

The fraud tables are set beside AutoGluon's recorded results, which were timed on another machine. Other tables are
set beside default LightGBM, both trained on two thirds of the rows.
"""

import os
import time
import warnings
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import pandas as pd
from sklearn import datasets, metrics

from benchmarks.tables import header, row, verdict
from tests.service import Server

MIXED_TABLES = {
    "hotel": ("avg_price_per_room", 15.27),  # AutoGluon
    "salaries": ("current_annual_salary", 9516),  # CatBoost
    "noshow": ("no_show", 0.4526),  # AutoGluon
    "bikes": ("cnt", 122.9),  # skrub and LightGBM
}
WEKA_TABLES = ["credit-g", "diabetes", "hypothyroid", "segment-challenge", "soybean"]


def ours(server, train, test, target, **request):
    train_name, test_name = (server.upload(part.to_csv(index=False)) for part in (train, test))
    started = time.perf_counter()
    name = server.train(train_name, algorithm="auto", target=target, **request)
    report = server.report(name)
    return time.perf_counter() - started, report, server.evaluate(name, test_name)["metrics"]


def fraud_tables(server, data, word):
    header(
        "Table", "Log-loss", "AutoGluon", "Average precision", "AutoGluon", "Seconds", "AutoGluon", "Ratio", "Target"
    )
    ratios = []
    for peer in pd.read_csv(data / "baselines.csv").query("model == 'autogluon'").itertuples():
        if word in peer.file:
            table = pd.read_csv(data / peer.file)
            parts = (
                table[table.split == part].drop(columns=peer.dropped_columns.split()) for part in ("train", "test")
            )
            seconds, _, measured = ours(server, *parts, peer.target)
            loss, precision = (measured[name]["value"] for name in ("log_loss", "average_precision"))
            figures = f"{loss:.4f}", peer.log_loss, f"{precision:.3f}", f"{peer.average_precision:.3f}"
            row(
                peer.file.split(".")[0],
                *figures,
                f"{seconds:.1f}",
                f"{peer.fit_s:.1f}",
                *verdict(peer.fit_s / seconds, 2),
            )
            ratios.append(loss / peer.log_loss)
    if ratios:
        print(f"\nLog-loss over AutoGluon's: geometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}\n")


def mixed_tables(server, data, word):
    """With dates and text, given raw. The peers' losses were recorded once, on one thread."""
    header("Table", "Test loss", "The best peer's", "Ratio", "Seconds")
    ratios = []
    for name, (target, peer) in MIXED_TABLES.items():
        if word in f"mixed_{name}":
            table = pd.read_csv(data / f"mixed_{name}.csv.gz", dtype=str, keep_default_na=False)
            parts = (table[table.split == part].drop(columns="split") for part in ("train", "test"))
            seconds, _, measured = ours(server, *parts, target)
            loss = (measured.get("rmse") or measured["log_loss"])["value"]
            ratios.append(loss / peer)
            row(name, f"{loss:.4g}", peer, f"{ratios[-1]:.3f}", f"{seconds:.0f}")
    if ratios:
        print(f"\nOver the best peer's: geometric mean {geometric_mean(ratios):.3f} (target: 0.9)\n")


def other_tables(reference):
    for name in WEKA_TABLES:
        yield name, pd.read_csv(reference / f"weka/uci/{name}.csv")
    for name in ("breast_cancer", "digits", "diabetes"):
        yield f"scikit-learn {name}", getattr(datasets, f"load_{name}")(as_frame=True).frame
    yield (
        "scikit-learn friedman1",
        pd.DataFrame(np.column_stack(datasets.make_friedman1(4000, noise=1, random_state=0))),
    )


def by_lightgbm(train, test, is_regression):
    x, y = pd.concat([train, test]).iloc[:, :-1], pd.concat([train, test]).iloc[:, -1].to_numpy()
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category")).set_axis(range(x.shape[1]), axis=1)
    model = (lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier)(verbose=-1, n_jobs=1)
    with warnings.catch_warnings(action="ignore"):
        model.fit(x[: len(train)], y[: len(train)])
    if is_regression:
        return metrics.root_mean_squared_error(y[len(train) :], model.predict(x[len(train) :]))
    return metrics.log_loss(y[len(train) :], model.predict_proba(x[len(train) :]), labels=model.classes_)


def main(word):
    if not (reference := os.environ.get("ODDSMITH_REFERENCE_DIR")):
        print("Skipped: ODDSMITH_REFERENCE_DIR does not name the folder of public data sets.")
        return
    with TemporaryDirectory() as folder, Server(Path(folder)) as server:
        fraud_tables(server, Path(reference, "data"), word)
        mixed_tables(server, Path(reference, "data"), word)
        header("Table", "Rows", "Test loss", "Reported", "Default LightGBM", "Seconds")
        for name, table in other_tables(Path(reference)):
            if word in name:
                table = table.rename(columns=str).sample(frac=1, random_state=0)
                table = table.sort_values(table.columns[-1], kind="stable")  # so that every third row is stratified
                is_test = np.arange(len(table)) % 3 == 1
                train, test = table[~is_test], table[is_test]
                seconds, report, measured = ours(server, train, test, table.columns[-1])
                loss = "rmse" if report["task"] == "regression" else "log_loss"
                figures = (
                    measured[loss]["value"],
                    report["metrics"][loss]["value"],
                    by_lightgbm(train, test, loss == "rmse"),
                )
                row(name, f"{len(train):,}", *(f"{figure:.4g}" for figure in figures), f"{seconds:.1f}")
