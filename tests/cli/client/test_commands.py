import csv
import gzip
import io
import json
import os
import pkgutil
import pty
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import typer

from app.cli import client
from app.cli.client.arguments import column_names, history_of, name_from, params_of, validation_of
from app.cli.client.connection import Connection
from app.cli.client.report_text import print_report
from tests.commands import invoke
from tests.history.small_log import as_csv, training_rows
from tests.samples import payments
from tests.service import ODDSMITH, Server, csv_text, eventually, free_port, new_name

KEY = "a-secret-admin-key"
HOSTILE = "[red]\x1b]0;x\x07:smile:[/]"
QUICK = ("--target", "y", "--algorithm", "logistic")
HEAVY = {"numpy", "sqlalchemy", "fastapi", "duckdb", "pydantic_settings"}


def start(url, *arguments, env=None, **streams):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ODDSMITH_")}
    return subprocess.Popen(
        [ODDSMITH, *arguments, "--url", str(url)],
        env=environment | {"TERM": "xterm", "COLUMNS": "120"} | (env or {}),
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams,
    )


def run(url, *arguments, code=0, env=None):
    """Runs the command in this process, and returns its standard output and standard error."""
    result = invoke(*arguments, "--url", url, env=env)
    assert result.exit_code == code, result.stderr
    return result.stdout, result.stderr


def run_process(url, *arguments, code=0, stdin="", env=None):
    """Like `run`, but in a real process."""
    with start(url, *arguments, env=env) as process:
        out, err = process.communicate(stdin, timeout=60)
    assert process.returncode == code, err
    assert "Traceback" not in err
    return out, err


def on_a_terminal(url, *arguments):
    screen, device = pty.openpty()
    shown = b""
    with start(url, *arguments, stdout=device, stderr=device) as process, os.fdopen(screen, "rb", 0) as reader:
        os.close(device)
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := reader.read(4096):
                shown += chunk
    assert process.returncode == 0, shown
    return shown.decode()


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / f"{new_name()}.csv").write_text(csv_text(payments()))
    return path


@pytest.fixture(scope="module")
def model(server, payments_dataset):
    return server.train(payments_dataset)


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """It needs a key, and its jobs stay queued."""
    with Server(tmp_path_factory.mktemp("locked"), "--no-worker", admin_key=KEY) as running:
        yield running


def test_train_names_the_model_after_the_file_and_prints_its_report(server, tmp_path):
    name = new_name()
    (path := tmp_path / f"{name} (é).csv.gz").write_bytes(
        gzip.compress(csv_text(payments() | {"c": [1] * 200}).encode())
    )
    out, err = run_process(server.base_url, "train", path, *QUICK)
    report, words = server.report(f"{name}-e"), " ".join(out.split())
    assert " ".join(report["verdict"]) in words
    assert "roc_auc {value:.3g} {low:.3g} to {high:.3g} 0.5".format_map(report["metrics"]["roc_auc"]) in words
    assert report["warnings"][0]["message"] in words
    assert "<html" in server.get(out.split()[-1]).text
    assert f"{name}-e@1 is live" in err
    assert "\x1b" not in out + err


def test_train_reads_standard_input_and_passes_its_flags_on(server, model):
    flags = "--param strength=0.1,0.01 --features z --time t --gap 5 --folds 2 --positive-label 0 --seed 7 --json"
    rows = csv_text(payments() | {"t": range(200)})
    out, _ = run_process(server.base_url, "train", "-", "--name", model, *QUICK, *flags.split(), stdin=rows)
    report = json.loads(out)
    assert (report["version"], report["job"]["live"], report["positive_label"]) == (2, False, 0)
    assert (
        server.get(f"/v1/models/{model}@2").json()["lineage"]["request"].items()
        >= {
            "dataset": f"{model}@1",
            "params": {"strength": [0.1, 0.01]},
            "features": ["z"],
            "validation": {"method": "time", "column": "t", "folds": 2, "gap": 5},
            "seed": 7,
        }.items()
    )


def test_a_raw_log_is_trained_on_and_scored_with_history(server, table):
    table.write_text(as_csv(training_rows()))
    train = ["train", table, "--target", "fraud", "--algorithm", "logistic"]
    flags = "--entity card --entity card+shop"
    assert "use `--time`" in run(server.base_url, *train, *flags.split(), code=1)[1]
    flags += " --time time"
    assert "use `--label-delay`" in run(server.base_url, *train, *flags.split(), code=1)[1]  # the log is too short
    flags += " --gap 3h --folds 2 --history-features card+shop.count.5h"
    out, _ = run(server.base_url, *train, *flags.split())
    assert "card+shop.count.5h payments on this card and shop in the last 5 hours" in " ".join(out.split())
    history = server.report(table.stem)["history"]
    assert (history["entities"], history["label_delay"]) == (["card", ["card", "shop"]], "3h")
    out, _ = run(server.base_url, "predict", table.stem, table)
    scores = [float(row["score"]) for row in csv.DictReader(out.splitlines())]
    assert scores == pytest.approx(server.scores(table.stem, training_rows()))


def test_history_flags_need_an_entity(table):
    assert "needs --entity" in run("localhost", "train", table, "--amount", "z", code=2)[1]
    assert history_of(['"a+b"', "a+b", ""]) == {"entities": ["a+b", ["a", "b"], ""]}


def test_a_terminal_gets_a_progress_bar_and_users_text_stays_text(server, table):
    columns = payments(labels=("fine", HOSTILE))
    table.write_text(csv_text({"z": columns["z"], HOSTILE: columns["y"]}))
    training = on_a_terminal(server.base_url, "train", table, "--target", HOSTILE, "--algorithm", "logistic")
    assert "━" in training
    for shown in (training, on_a_terminal(server.base_url, "predict", table.stem, table)):
        assert r"[red]\x1b]0;x\x07:smile:[/]" in shown
        assert "\x07" not in shown


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"algorithm": "ridge", "target": "z", "validation": {"method": "holdout"}}, "holds out 20%"),
        ({"algorithm": "naive_bayes", "target": "a", "validation": {"method": "group", "column": "z"}}, "Recall"),
        ({"algorithm": "kmeans", "target": None, "params": {"k": 2}}, "Cluster"),
        ({"algorithm": "pca", "target": None}, "Largest loadings"),
        ({"validation": {"method": "none"}}, "none"),
    ],
)
def test_each_kind_of_report_is_printed(server, payments_dataset, capsys, options, expected):
    print_report(server.report(server.train(payments_dataset, **options)) | {"url": ""})
    assert expected in capsys.readouterr().out


def test_a_mistyped_target_lists_the_columns_and_leaves_no_upload(server, table):
    out, err = run(server.base_url, "train", table, "--target", "label", "--json", code=1)
    assert out == ""
    assert "`--target`" in err
    assert "The file's columns are 'z', 'a', 'y'." in err
    assert server.get(f"/v1/datasets/{table.stem}").status_code == 404


def test_a_refusal_names_a_flag_that_settles_it(server, table):
    table.write_text("z;y\n" + "".join(f"{1 + row % 7},{101 + row};{row % 2}\n" for row in range(40)))
    assert "use `--decimal`" in run(server.base_url, "train", table, *QUICK, code=1)[1]
    out, _ = run(server.base_url, "train", table, *QUICK, "--decimal", ",", "--json")
    assert json.loads(out)["dataset"]["columns"][0]["min"] == 1.101


@pytest.mark.parametrize(("by_ctrl_c", "code"), [(True, 130), (False, 5)])
def test_a_cancelled_job_ends_the_command(locked, table, by_ctrl_c, code):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a run in the background passes on that it is ignored
    with start(locked.base_url, "train", table, *QUICK, "--key", KEY) as process:
        eventually(lambda: "Ctrl-C" in process.stderr.readline())
        job = f"/v1/jobs/{locked.get('/v1/jobs').json()['items'][0]['id']}"
        if by_ctrl_c:
            process.send_signal(signal.SIGINT)
        else:
            locked.post(f"{job}/cancel")
        assert "The job was cancelled." in process.stderr.read()
    assert (process.returncode, locked.get(job).json()["status"]) == (code, "cancelled")


def test_predict_gives_the_services_scores_as_csv_or_json(server, model):
    rows, scores = 'id,z,a\n007,300,0\n"two\nlines",900,5\n', server.scores(model, [[300, 0], [900, 5]])
    out, _ = run_process(server.base_url, "predict", model, "-", "--keep", "id", stdin=rows)
    answers = list(csv.DictReader(io.StringIO(out)))
    assert [float(answer["score"]) for answer in answers] == pytest.approx(scores)
    document = json.loads(run_process(server.base_url, "predict", model, "-", "--keep", "id", "--json", stdin=rows)[0])
    assert (document["model"], document["version"]) == (model, 1)
    assert [(item["row"], item["id"], item["label"], item["score"]) for item in document["predictions"]] == [
        (0, "007", 0, pytest.approx(scores[0])),
        (1, "two\nlines", 1, pytest.approx(scores[1])),
    ]


def test_the_output_file_changes_only_on_success(server, model, table, tmp_path):
    (output := tmp_path / "answers.csv").write_text("precious")
    output.chmod(0o600)
    run(server.base_url, "predict", model, table, "--keep", "absent", "-o", output, code=1)
    assert output.read_text() == "precious"
    assert run(server.base_url, "predict", model, table, "-o", output)[0] == ""
    assert (len(output.read_text().splitlines()), output.stat().st_mode & 0o777) == (201, 0o600)
    assert set(tmp_path.iterdir()) == {table, output}


def test_a_closed_pipe_ends_quietly(server, model, table):
    for arguments in (["predict", model, table], ["report", model]):
        with start(server.base_url, *arguments) as process:
            process.stdout.close()
            assert process.stderr.read() == ""
        assert process.returncode == 141


def test_report_saves_the_page(server, model, tmp_path):
    out, _ = run(server.base_url, "report", model, "--html", tmp_path / "page.html", "--json")
    assert json.loads(out).items() >= server.report(model).items()
    assert server.report(model)["verdict"][0] in (tmp_path / "page.html").read_text()


def test_models_are_listed_past_a_proxy_and_without_the_services_libraries(server, model):
    proxy = f"http://127.0.0.1:{free_port()}"
    env = {"http_proxy": proxy, "no_proxy": "", "NO_PROXY": "", "PYTHONPROFILEIMPORTTIME": "1"}
    out, err = run_process(server.base_url, "models", env=env)
    assert [model, "1"] in [line.split()[:2] for line in out.splitlines()]
    imported = {line.split()[-1] for line in err.splitlines()}
    assert "httpx" in imported
    assert imported.isdisjoint(HEAVY)


def test_no_client_module_imports_the_services_libraries():
    """Typer itself loads pydantic once it parses arguments, so only the imports can be held to that."""
    modules = ", ".join(f"app.cli.client.{module.name}" for module in pkgutil.iter_modules(client.__path__))
    script = f"import sys, app.cli.main, {modules}; print(*sys.modules)"
    assert set(subprocess.check_output([sys.executable, "-c", script], text=True).split()).isdisjoint(
        {*HEAVY, "pydantic"}
    )


def test_keys_are_asked_for_and_never_shown(locked):
    assert "Set ODDSMITH_KEY" in run(locked.base_url, "models", code=4)[1]
    for wrong in ("wrong-secret", "broken\nsecret"):
        assert "secret" not in "".join(run(locked.base_url, "models", "--key", wrong, code=4))
    out, _ = run(locked.base_url, "models", "--json", env={"ODDSMITH_KEY": KEY})
    assert json.loads(out) == {"items": [], "total": 0}


def test_the_key_is_found_in_the_data_directory(locked, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "oddsmith-data/admin.key"
    assert f"None could be read from {file}" in run(locked.base_url, "models", code=4)[1].replace("\n", "")
    file.parent.mkdir()
    file.write_text("stale")
    assert "is revoked, or another" in " ".join(run(locked.base_url, "models", code=4)[1].split())
    run(locked.base_url, "models", env={"ODDSMITH_KEY": KEY})
    file.write_text(f"{KEY}\n")
    run(locked.base_url, "models")
    moved = file.parent.rename(tmp_path / "moved")
    run(locked.base_url, "models", "--data-dir", moved)
    run(locked.base_url, "models", env={"ODDSMITH_DATA_DIR": str(moved)})


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("localhost:8000", True),
        ("http://[::1]:8000", True),
        ("https://shop.example", False),
        ("localhost.shop.example", False),
        ("http://127.0.0.1@shop.example", False),
        ("192.0.2.1:8000", False),
    ],
)
def test_the_stored_key_is_for_this_machine_only(tmp_path, url, is_sent):
    (tmp_path / "admin.key").write_text(KEY)
    with Connection(url, None, tmp_path) as unused:
        assert ("Authorization" in unused.build_request("GET", "/").headers) == is_sent


def test_no_service_and_another_service_are_told_apart(table, tmp_path):
    assert "oddsmith serve" in run(f"127.0.0.1:{free_port()}", "models", code=3)[1]
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as other:
        threading.Thread(target=other.handle_request, daemon=True).start()  # one request, so the file is not sent
        assert "is not Oddsmith" in run(f"127.0.0.1:{other.server_port}", "train", table, *QUICK, code=3)[1]


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("in/_Café sales (2026).CSV.GZ", "Cafe-sales-2026"),
        ("数据.csv", "table"),
        ("x" * 99, "x" * 64),
        ("<stdin>", "stdin"),
    ],
)
def test_default_names_are_valid(file, name):
    assert name_from(file) == name


def test_lists_and_settings_are_read_as_typed():
    assert column_names(["a, b", '"c,d"']) == ["a", "b", "c,d"]
    assert params_of(["penalty=l1,l2", "hidden=[[64,32]]", "scale=false", "first=home"]) == {
        "penalty": ["l1", "l2"],
        "hidden": [[64, 32]],
        "scale": False,
        "first": "home",
    }


@pytest.mark.parametrize(
    "flags", [{"group": "a", "time": "b"}, {"gap": "7d", "group": "a"}, {"folds": 3, "holdout": 0.2}]
)
def test_validation_flags_that_clash_are_refused(flags):
    with pytest.raises(typer.BadParameter):
        validation_of(
            **dict.fromkeys(["folds", "group", "time", "gap", "fold_column", "holdout"]) | flags, validate=True
        )
