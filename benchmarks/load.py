"""HTTP load from wrk."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
function init(args) wrk.body = io.open(args[1], "rb"):read("*a") end
"""


@dataclass(frozen=True)
class Load:
    url: str
    rows: list
    key: str = ""

    def requests_per_second(self, connections, seconds):
        with TemporaryDirectory() as folder:
            script, body = Path(folder, "post.lua"), Path(folder, "body.json")
            script.write_text(SCRIPT)
            body.write_text(json.dumps({"rows": self.rows}))
            flags = [
                "-t1",
                f"-c{connections}",
                f"-d{seconds}s",
                "-s",
                script,
                "-H",
                f"Authorization: Bearer {self.key}",
            ]
            output = subprocess.run(["wrk", *flags, self.url, "--", body], capture_output=True, text=True, check=True)
        assert not re.search("Non-2xx|Socket errors", output.stdout), output.stdout
        return float(re.search(r"Requests/sec:\s+([\d.]+)", output.stdout)[1])
