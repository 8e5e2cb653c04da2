import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.samples import payments
from tests.service import Server

pytestmark = pytest.mark.slow


def test_the_main_job_runs_from_a_built_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[2], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)  # the service starts in this folder, so this copy is the one imported
    launch = "import app.cli.main as main; print(main.__file__); main.cli()"
    with Server(tmp_path, command=(sys.executable, "-c", launch)) as server:
        assert server.predict(name := server.train(payments()), [[900, 5]])[0]["label"] == 1
        assert all(server.get(path).is_success for path in (f"/console/models/{name}", "/console/assets/page.css"))
        assert server.output.startswith(str(tmp_path))
