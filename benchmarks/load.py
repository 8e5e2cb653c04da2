"""HTTP load from wrk."""

import json
import os
import re
import secrets
import signal
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from tests.service import eventually

# Each request's body gets a new random id in place of @ID, and the Unix time in place of "@TIME".
SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
function init(args)
  wrk.body = io.open(args[1], "rb"):read("*a")
  math.randomseed(tonumber(args[2]))
  local before, after = wrk.body:match("^(.-)@ID(.*)$")
  local same = wrk.format()
  local count = 0
  request = function()
    if not before then return same end
    count = count + 1
    local id = string.format("%08x%08x", math.random(2^30), math.random(2^30))
    local rest = after:gsub('"@TIME"', string.format("%d.%06d", os.time(), count))
    return wrk.format(nil, nil, nil, before .. id .. rest)
  end
end
function request() end
"""


@dataclass(frozen=True)
class Load:
    url: str
    body: dict | bytes
    key: str = ""
    headers: dict = field(default_factory=dict)

    def requests_per_second(self, connections, seconds):
        with TemporaryDirectory() as folder:
            script, body = Path(folder, "post.lua"), Path(folder, "body")
            script.write_text(SCRIPT)
            body.write_bytes(self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode())
            flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "-s", script]
            for name, value in ({"Authorization": f"Bearer {self.key}"} | self.headers).items():
                flags += ["-H", f"{name}: {value}"]
            output = subprocess.run(
                ["wrk", *flags, self.url, "--", body, str(secrets.randbelow(2**30))],
                capture_output=True,
                text=True,
                check=True,
            )
        assert not re.search("Non-2xx|Socket errors", output.stdout), output.stdout
        return float(re.search(r"Requests/sec:\s+([\d.]+)", output.stdout)[1])


def median_rates(loads, connections, rounds=3, seconds=1):
    """Taking turns spreads the machine's slow spells over every contender."""
    turns = [[load.requests_per_second(connections, seconds) for load in loads.values()] for _ in range(rounds)]
    return dict(zip(loads, map(median, zip(*turns, strict=True)), strict=True))


@contextmanager
def listening(command, port, **options):
    """Runs a peer until the block ends."""

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, start_new_session=True, **options) as peer:
        try:
            eventually(is_listening, 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(peer.pid, signal.SIGTERM)  # some peers leave their children behind
