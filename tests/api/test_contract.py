"""Requests generated from the OpenAPI document get no 500, and no answer that the document does not describe."""

import os
import subprocess

import pytest

from tests.service import ODDSMITH, Server

pytestmark = pytest.mark.slow

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Most generated names name nothing, so these lead it to the demo's.
CONFIGURATION = """
[dictionaries.models]
values = ["cards", "cards@1", "payments"]
[parameters]
"path.ref" = { dictionary = "models", probability = 0.8 }
"path.name" = { dictionary = "models", probability = 0.8 }
"query.wait" = 0
"""


def test_schemathesis_finds_nothing(tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIGURATION)
    examples = os.environ.get("ODDSMITH_FUZZ_EXAMPLES", "5")
    with Server(tmp_path, "--demo", "--no-worker", admin_key="key") as server:
        command = [ODDSMITH.with_name("schemathesis"), "run", f"{server.base_url}/openapi.json", "--checks", CHECKS]
        command += ["--header", "Authorization: Bearer key", "--seed", "1", "--max-examples", examples]
        command += ["--phases", "examples,fuzzing", "--suppress-health-check", "all", "--generation-database", "none"]
        for methods in ("--exclude-method", "--include-method"):  # deleting comes last
            result = subprocess.run([*command, methods, "DELETE"], cwd=tmp_path, capture_output=True, text=True)
            assert result.returncode == 0, result.stdout[-8000:] + result.stderr
