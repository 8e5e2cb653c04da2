"""From the six raw columns of the Fraud Detection Handbook's log to its test week, with default settings."""

import csv
import gzip
import io

from sklearn.metrics import average_precision_score

from tests.service import succeeded

FIRST_LATER_DAY = "2018-08-01"


def test_the_default_model_beats_the_books_and_its_report_does_not_flatter_it(server, reference):
    with gzip.open(reference / "data/fraud_handbook_raw.csv.gz", "rt") as file:
        header, *lines = (line.rpartition(",")[0] for line in file)  # the last column gives the label away
    earlier, later = (
        "\n".join([header, *(line for line in lines if (line.split(",")[1] >= FIRST_LATER_DAY) == is_later)])
        for is_later in (False, True)
    )
    with gzip.open(reference / "data/fraud_handbook_simulated.csv.gz", "rt") as file:
        truth = {row["TRANSACTION_ID"]: int(row["TX_FRAUD"]) for row in csv.DictReader(file) if row["split"] == "test"}

    history = {"entities": ["CUSTOMER_ID", "TERMINAL_ID"], "label_delay": "7d"}
    name = server.train(earlier, target="TX_FRAUD", algorithm="auto", history=history)
    succeeded(server.post(f"/v1/models/{name}/events", content=later))
    answer = server.post(f"/v1/models/{name}/predict-file?keep=TRANSACTION_ID", content=later)
    scores = {row["TRANSACTION_ID"]: float(row["score"]) for row in csv.DictReader(io.StringIO(answer.text))}
    reached = average_precision_score(list(truth.values()), [scores[event_id] for event_id in truth])
    promised = server.report(name)["metrics"]["average_precision"]["value"]
    print(f"average precision: {reached:.4f}, promised: {promised:.4f}")
    assert reached >= 0.73
    assert promised <= reached + 0.05
