"""openapi-python-client makes a working client from the OpenAPI document, and warns of nothing."""

import subprocess
from pathlib import Path

import pytest

from tests.service import ODDSMITH, Server

GENERATOR = ODDSMITH.parents[1] / "peers/client-generator"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (GENERATOR / "installed").exists(), reason="scripts/install-client-generator has not run"),
]


def test_a_generated_client_gets_typed_answers_and_problems(tmp_path):
    def run(program, *arguments):
        environment = {"PATH": str(GENERATOR / "bin"), "PYTHONPATH": str(tmp_path)}  # so, with no proxy
        command = [GENERATOR / "bin" / program, *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    with Server(tmp_path / "service", "--no-auth", max_open_requests=1) as server:
        (tmp_path / "openapi.json").write_bytes(server.get("/openapi.json").content)
        flags = "--path openapi.json --output-path generated --meta none --fail-on-warning"
        run("openapi-python-client", "generate", *flags.split())
        run("python", Path(__file__).with_name("generated_client_calls.py"), str(server.base_url))
