"""The commands in the README and the docs, as they stand, in a folder that looks like a clone."""

import os
import re
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests.samples import payments
from tests.service import Server, csv_text

ROOT = Path(__file__).parents[2]
STRICT = 'set -e; curl() { command curl --silent --noproxy "*" --fail-with-body "$@"; }'

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("_curl")]


@pytest.fixture
def demo(tmp_path):
    with Server(tmp_path, "--demo") as server:
        (tmp_path / "oddsmith-data").symlink_to(server.data_dir)
        (tmp_path / ".venv").symlink_to(sys.prefix)
        yield server


def commands_in(page):
    return "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def run(server, commands):
    """Only the port differs from what a reader types."""
    script = f"{STRICT}\n{commands}".replace("localhost:8000", f"localhost:{server.port}")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ODDSMITH_")}
    environment["ODDSMITH_URL"] = str(server.base_url)
    result = subprocess.run(["sh", "-c", script], capture_output=True, text=True, cwd=server.folder, env=environment)
    assert result.returncode == 0, result.stdout[-500:] + result.stderr
    return result.stdout


def short_log(rows=200):
    return {
        "payment_id": [f"p-{row}" for row in range(rows)],
        "paid_at": [datetime(2025, 1, 1) + timedelta(hours=8 * row) for row in range(rows)],
        "card_id": [f"card-{row % 7}" for row in range(rows)],
        "terminal_id": [f"term-{row % 5}" for row in range(rows)],
        "amount": payments(rows)["z"],
        "fraud": payments(rows)["y"],
    }


def test_the_readme_runs_as_it_stands(demo):
    columns = payments(60)
    table = {"amount": columns["z"], "country": ["DE", "US"] * 30, "fraud": columns["y"]}
    (demo.folder / "payments.csv").write_text(csv_text(table))
    (demo.folder / "log.csv").write_text(csv_text(short_log()))
    output = run(demo, re.sub(r"(?m)^scripts/.*", "", commands_in("README.md")))
    assert "roc_auc" in output
    assert "History feature" in output
    assert '"predictions"' in output


def test_the_guides_run_as_they_stand(demo):
    [auth] = re.findall(r"(?m)^AUTH=.*", commands_in("README.md"))
    pages = "console", "protocols", "fraud-scoring", "history", "rules"
    commands = "".join(commands_in(f"docs/{page}.md") for page in pages)
    run(demo, f"URL={demo.base_url}\n{auth}\n{commands}")
    logged, exported = (demo.get(f"/v1/datasets/{name}").json()["rows"] for name in ("payments", "labelled"))
    assert exported == logged + 1
    assert demo.get("/v1/models/cards/policy").json()["version"] == 3
    assert demo.get("/v1/models/cards/events/old-1").json()["label"] == 0
