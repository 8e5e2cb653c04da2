import csv
import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.marks import slow
from tests.samples import QUICK, payments
from tests.service import Server, csv_text, eventually, refused, succeeded
from tests.tables.files import parquet, saved_ways, workbook

ROWS = [
    {"city": "Zürich", "amount": 1234.5, "n": 3, "ok": True, "at": "2026-04-13T23:30:00Z", "zip": "02134"},
    {"city": "NA", "amount": None, "n": None, "ok": None, "at": None, "zip": "2134"},
    {"city": "=1+1", "amount": -0.25, "n": 1, "ok": False, "at": "2026-02-01T01:00:00+02:00", "zip": None},
]
ONE = ROWS[0]


@pytest.fixture(scope="module")
def model(server):
    """Trained on a file with decimal commas and the day first."""
    rng = np.random.default_rng(0)
    city, amount, day = rng.integers(3, size=300), rng.uniform(0, 3000, 300), rng.integers(1, 29, 300)
    is_fraud = city + amount / 1000 + day % 7 / 3 + rng.normal(size=300) > 4
    table = {
        "city": np.array(["Zürich", "NA", "=1+1"])[city],
        "amount": [f"{value:.2f}".replace(".", ",") for value in amount],
        "n": rng.integers(5, size=300),
        "ok": rng.random(300) < 0.5,
        "at": [f"{value:02}/04/2026 {value % 24:02}:30" for value in day],
        "zip": rng.choice(["02134", "2134"], 300),
        "y": np.where(is_fraud, "-fraud", "01"),
    }
    return server.train(table, **QUICK)


def post(server, model, content, **options):
    content = csv_text(content) if isinstance(content, dict) else content
    return server.post(f"/v1/models/{model}/predict-file", content=content, params=options)


def answers(response):
    assert response.status_code == 200, response.text
    return list(csv.DictReader(io.StringIO(response.text, newline="")))


def scores(response):
    return pytest.approx([float(row["score"]) for row in answers(response)], rel=1e-12)


def warnings(response):
    return {warning["code"]: warning["message"] for warning in json.loads(response.headers["oddsmith-warnings"])}


def columns(*rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def test_every_way_of_saving_gives_the_scores_of_predict(server, model):
    expected = server.scores(model, ROWS)
    noted = {"title": "title_rows", "total row": "total_row", "blank rows": "blank_rows", "cp1252": "encoding"}
    for way, content in saved_ways(ROWS).items():
        response = post(server, model, content)
        assert scores(response) == expected, way
        assert way not in noted or list(warnings(response)) == [noted[way]]


def test_the_answer_has_rows_kept_columns_and_safe_cells(server, model):
    table = {"=ref": ["007", "-1.5", "@SUM(A1)"], "label": ['a,"b"\nc', "", " -2+3"]} | columns(*ROWS[::-1])
    response = server.post(
        f"/v1/models/{model}/predict-file",
        params={"keep": ["=ref", "label", "amount"]},
        files={"file": csv_text(dict(reversed(table.items())))},
    )
    rows, predictions = answers(response), server.predict(model, ROWS[::-1])
    assert list(rows[0]) == ["row", "'=ref", "kept_label", "amount", "label", "score", "p_-fraud", "p_01"]
    assert [list(row.values())[:4] for row in rows] == [
        ["0", "007", 'a,"b"\nc', "-0.25"],
        ["1", "-1.5", "", ""],
        ["2", "'@SUM(A1)", "' -2+3", "1234.5"],
    ]
    assert [row["label"] for row in rows] == [p["label"].replace("-", "'-") for p in predictions]
    assert (response.headers["oddsmith-model"], list(warnings(response))) == (f"{model}@1", ["renamed_column"])
    assert response.headers["content-type"].startswith("text/csv")


@pytest.mark.parametrize(
    ("name", "text", "value", "options"),
    [
        ("amount", "1.234", 1234, {}),  # as in training
        ("amount", "1,234", 1.234, {}),
        ("amount", "1.234", 1.234, {"decimal": "."}),
        ("amount", "1,234.50", 1234.5, {}),  # as the file proves
        ("amount", " $12.00 ", 12, {}),
        ("amount", "12%", 0.12, {}),
        ("amount", "n/a", None, {}),
        ("amount", "#DIV/0!", None, {}),
        ("amount", "-inf", None, {}),
        ("at", "2026-04-14 13:05 IST", "2026-04-14T07:35", {"zones": "IST:+05:30"}),
        ("n", "3.0", 3, {}),
        ("n", "007", 7, {}),
        ("ok", "0", False, {}),
        ("zip", "2134.0", 2134, {}),
        ("at", "01/02/2026", "2026-02-01", {}),
        ("at", "01/02/2026", "2026-01-02", {"date_order": "mdy"}),
        ("at", "4/14/2026 1:05 PM", "2026-04-14T13:05", {}),
    ],
)
def test_the_model_settles_what_one_row_leaves_open(server, model, name, text, value, options):
    row = ONE | {"amount": 5}
    assert scores(post(server, model, columns(row | {name: text}), **options)) == server.scores(
        model, [row | {name: value}]
    )


def test_other_columns_are_ignored_whatever_they_hold(server, model):
    header, line = csv_text(columns(ONE)).splitlines()
    content = f"{header},x,x,,y\n{line},01/02/2026,$1,1,?\n{line},A17,€2,,maybe\n"
    assert scores(post(server, model, content)) == server.scores(model, [ONE, ONE])


def test_a_name_in_another_case_binds_only_where_the_exact_one_is_lacking(server, model):
    shouted = post(server, model, {name.upper(): values for name, values in columns(ONE).items()})
    both = post(server, model, columns({"Amount": 7} | ONE))
    assert scores(shouted) == server.scores(model, [ONE]) == scores(both)
    assert (list(warnings(shouted)), warnings(both)) == (["column_names"], {})


def test_errors_are_counted_and_an_unsaved_formula_matters_only_in_a_feature(server, model):
    rows = [[*ONE, "note"], [*(ONE | {"amount": "#DIV/0!"}).values(), "=1+1"]]
    assert list(warnings(post(server, model, workbook(formulas=True, data=rows)))) == ["error_values"]
    assert "cell G2" in refused(post(server, model, workbook(formulas=True, data=rows), keep="note"))


def test_a_file_without_a_header_trains_and_is_scored(server):
    lines = csv_text(payments()).partition("\n")[2]
    name = server.train(server.upload(lines, header=False), target="column_3", **QUICK)
    assert scores(post(server, name, "500,1\n700,2\n", header=False)) == server.scores(name, [[500, 1], [700, 2]])


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("2023-{:02}", {}),
        slow("{:02}:30:00", {}),
        slow("2026-03-01 {:02}:00:00 PST", {}),
        slow("Sun Mar 01 {:02}:00:00 +0100 2026", {}),
        ("2026-03-01 {:02}:00:00 IST", {"zones": "IST:+05:30"}),
        ("3.{}.26", {"date_order": "dmy"}),
    ],
)
def test_a_date_is_read_alike_in_training_and_scoring(server, form, options):
    texts = [form.format(number) for number in range(1, 13)]
    dataset = server.upload({"v": texts * 10, "y": ["yes", "no", "no"] * 40}, **options)
    name, stored = server.train(dataset, **QUICK), server.get(f"/v1/datasets/{dataset}/rows?limit=12").json()["items"]
    expected = server.scores(name, [[row["v"]] for row in stored])
    assert stored[0]["v"].endswith("Z")
    assert len(set(expected)) > 1
    assert scores(post(server, name, {"v": texts})) == server.scores(name, [[text] for text in texts]) == expected
    server.evaluate(name, server.upload({"v": texts, "y": ["yes", "no", "no"] * 4}, **options))


def test_a_model_that_took_months_as_categories_goes_on_doing_so(server):
    months = ["2023-01", "2023-02", "2023-03"]
    name = server.train(server.upload({"v": months * 40, "y": ["yes", "no", "no"] * 40}, types="v:category"), **QUICK)
    response = post(server, name, {"v": months})
    assert (scores(response), warnings(response)) == (server.scores(name, [[month] for month in months]), {})
    later = {"v": months * 9, "y": ["yes", "no", "no"] * 9}
    as_text, as_dates = server.upload(later, types="v:category"), server.upload(later)
    assert server.evaluate(name, as_dates)["metrics"] == server.evaluate(name, as_text)["metrics"]


def test_a_time_of_day_is_no_date(server, model):
    assert "is not a date" in refused(post(server, model, columns(ONE | {"at": "14:30"})))
    assert "expected a date" in refused(server.try_predict(model, [ONE | {"at": "14:30"}]))


def test_a_last_row_that_starts_with_a_level_is_no_total(server):
    name = server.train({"operation": ["sum", "mean"] * 100} | payments(), **QUICK)
    assert len(answers(post(server, name, "operation,z,a\nmean,500,1\nsum,600,2\n"))) == 2


def test_one_column_of_decimal_commas_is_one_column(server, model):
    single = server.train(payments(), features=["z"], **QUICK)
    assert scores(post(server, single, "z\n700,5\n512,25\n")) == server.scores(single, [[700.5], [512.25]])


@pytest.mark.parametrize(
    ("name", "text"), [("amount", "A17"), ("amount", "1e999"), ("n", "true"), ("ok", "abc"), ("at", "2026-02-30")]
)
def test_a_bad_cell_at_the_end_is_refused_before_any_output(server, model, name, text):
    detail = refused(post(server, model, columns(*[ONE] * 5000, ONE | {name: text})))
    assert f"{name!r}, {text!r} on line 5002" in detail


def test_a_file_that_does_not_fit_the_model_is_refused(server, model):
    good = csv_text(columns(ONE, ONE))
    for content, options, named in [
        (good.replace("amount", "amounts"), {}, "'amount', which the file lacks. Did you mean 'amounts'?"),
        (good, {"keep": "ref"}, "`keep` names the column 'ref'"),
        (good, {"kep": "zip"}, "'keep'"),
        (good, {"types": "n:category"}, "`types` cannot change 'n'"),
        (good + "a,b\n", {}, "line 4 has 2"),
        (good.replace("\r\n", ",n\r\n"), {}, "repeats the column 'n'"),
        (good.splitlines()[0], {}, "no rows"),
        ("", {}, "empty"),
    ]:
        assert named in refused(post(server, model, content, **options))
    refused(post(server, "nothing", good), 404)


def test_unseen_categories_are_scored_and_the_header_stays_small(server):
    names = [f"größe {number}" for number in range(40)]
    wide = server.train(
        payments(50) | {name: ["a", "b"] * 25 for name in names}, params={"strength": 1}, validation={"method": "none"}
    )
    row = {"z": 600, "a": 1} | dict.fromkeys(names, "新" * 20)
    response = post(server, wide, columns(row))
    assert scores(response) == server.scores(wide, [row])
    assert list(warnings(response)) == ["unseen_category", "more_warnings"]
    assert "新" in warnings(response)["unseen_category"]
    assert response.headers["oddsmith-warnings"].isascii()
    assert len(response.headers["oddsmith-warnings"]) < 3500


GAMES = {"z": ["a", "b", "c"] * 20, "a": ["b", "c", "a"] * 20, "y": [1, 1, 0] * 20, "neutral": [0, 1] * 30}


@pytest.mark.parametrize(
    ("table", "request_", "header"),
    [
        (payments(labels=(False, True)), {}, ["label", "score", "p_false", "p_true"]),
        (payments(90) | {"y": [-1, 0, 1] * 30}, {}, ["label", "p_-1", "p_0", "p_1"]),
        (payments(90) | {"y": np.arange(90) / -7}, {"algorithm": "ridge"}, ["value", "low", "high"]),
        (payments(), {"algorithm": "kmeans", "target": None, "exclude": ["y"]}, ["cluster", "distance"]),
        (
            payments(),
            {"algorithm": "pca", "target": None, "exclude": ["y"], "params": {"components": 1}},
            ["component_1", "reconstruction_error"],
        ),
        (GAMES, {"algorithm": "elo", "params": {"first": "z", "second": "a", "neutral": "neutral"}}, ["probability"]),
    ],
)
def test_each_task_answers_as_predict_does(server, table, request_, header):
    name = server.train(table, validation=None if table is GAMES else {"folds": 2}, **request_)
    rows = {"z": list(table["z"][:9]), "a": list(table["a"][:9])}
    got = answers(post(server, name, rows))
    assert list(got[0]) == ["row", *header]
    sent = [{"z": z, "a": a} for z, a in zip(*(np.array(values).tolist() for values in rows.values()), strict=True)]
    for row, prediction in zip(got, server.predict(name, sent), strict=True):
        prediction |= {f"p_{label}": p for label, p in prediction.get("probabilities", {}).items()}
        prediction["component_1"] = prediction.get("components", [None])[0]
        assert [json.loads(row[name]) for name in header] == pytest.approx([prediction[name] for name in header])


@pytest.mark.slow
def test_labels_come_in_every_format(server):
    name = server.train(payments(labels=("01", "1")), **QUICK)
    server.set_policy(name, review_at=0.2, decline_at=0.8)
    labels = {"007": "01", "7": "1", "Zürich": "01"}
    for event_id in labels:
        server.decide(name, event_id, {"z": 500, "a": 1})
    for way, content in saved_ways([{"event_id": key, "label": label} for key, label in labels.items()]).items():
        server.label(name, {"7": "01"})
        answer = succeeded(server.post(f"/v1/models/{name}/labels", content=content))
        answer.pop("warnings", None)  # some ways have their encoding pointed out
        assert answer == {"labelled": 3, "replaced": 1, "unknown": [], "unknown_count": 0}, way
        assert server.get(f"/v1/models/{name}/events/7").json()["label"] == "1", way
    assert succeeded(server.post(f"/v1/models/{name}/labels?header=false", content="007,1\n"))["labelled"] == 1
    assert "'c'" in refused(server.post(f"/v1/models/{name}/labels", params={"sheet": "c"}, content=content))


@pytest.mark.slow
def test_a_large_workbook_is_scored_too(server, model):
    rows = [[*ONE, "note"], *([*ONE.values(), f"{n}" + "x" * 30_000] for n in range(200))]
    assert scores(post(server, model, workbook(data=rows))) == server.scores(model, [ONE]) * 200
    assert "'data'" in refused(post(server, model, workbook(data=rows), sheet="date"))


def large_file(rows):
    header = "note,ref,z,a," + ",".join(f"x{number}" for number in range(10))
    return "".join([f"{header}\n", *(f"{'x' * 60},r{n},{n % 900}.5,3{',0.25' * 10}\n" for n in range(rows))]).encode()


@pytest.mark.slow
def test_a_large_file_takes_no_more_memory_while_other_scoring_goes_on(tmp_path):
    with Server(tmp_path) as server, ThreadPoolExecutor(1) as pool:
        name = server.train(payments() | {f"x{number}": np.arange(200) % 7 / 4 for number in range(10)})
        process, rest = psutil.Process(server.process.pid), [3, *[0.25] * 10]
        expected, peaks, singles = server.scores(name, [[n + 0.5, *rest] for n in range(900)]), [], 0
        for rows in (250_000, 1_000_000):
            scoring, peaks = pool.submit(post, server, name, large_file(rows), keep="ref"), [*peaks, 0]
            while wait([scoring], 0.01).not_done:
                peaks[-1] = max(peaks[-1], process.memory_info().rss)
                if any(server.data_dir.glob("scratch/*/cells")):  # the file is being worked on
                    assert server.scores(name, [[0.5, *rest]]) == expected[:1]
                    singles += any(server.data_dir.glob("scratch/*/cells"))
        table_growth = 750_000 * 12 * 8
        assert peaks[1] - peaks[0] < table_growth * 0.75
        assert singles >= 5

        lines = scoring.result().text.splitlines()[1:]
        assert len(lines) == rows
        for n in range(0, rows, 997):
            row, ref, _, score, *_ = lines[n].split(",")
            assert (row, ref, float(score)) == (str(n), f"r{n}", pytest.approx(expected[n % 900]))
        counted = f'oddsmith_predictions_total{{model="{name}",version="1"}} '
        assert float(server.get("/metrics").text.split(counted)[1].split()[0]) > 1_250_000


@pytest.mark.parametrize("leaves", ["while sending", slow("while waiting"), slow("while receiving")])
def test_nothing_is_left_when_the_client_goes(server, payments_model, leaves):
    content = parquet("SELECT range::DOUBLE AS z, 1 AS a FROM range(400000)")
    scratch, process = server.data_dir / "scratch", psutil.Process(server.process.pid)
    head = f"POST /v1/models/{payments_model}/predict-file HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Content-Length: {len(content)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(head.encode() + (content[:1000] if leaves == "while sending" else content))
        if leaves == "while receiving":
            assert client.recv(12) == b"HTTP/1.1 200"
        else:
            eventually(lambda: any(scratch.glob("*/upload")))
    eventually(lambda: not any(scratch.iterdir()))
    if psutil.LINUX:  # a removed file takes room for as long as it is open
        eventually(
            lambda: not any("answer" in str(link.resolve()) for link in Path(f"/proc/{process.pid}/fd").iterdir())
        )
