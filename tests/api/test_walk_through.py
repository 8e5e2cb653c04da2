import re
import subprocess
from pathlib import Path

import pytest

from tests.service import Server


@pytest.mark.usefixtures("_curl")
def test_the_fraud_scoring_guide_runs_as_it_stands(tmp_path):
    guide = (Path(__file__).parents[2] / "docs/fraud-scoring.md").read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))
    with Server(tmp_path, "--demo") as server:
        strict_curl = 'curl() { command curl --silent --noproxy "*" --fail-with-body -H "$AUTH" "$@"; }'
        script = f"set -e; URL={server.base_url}; AUTH='Authorization: {server.headers['Authorization']}'; {strict_curl}\n{commands}"
        result = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-500:]
        assert server.get("/v1/datasets/labelled").json()["rows"] == 1
        assert server.get("/v1/models/cards/policy").json()["version"] == 2
