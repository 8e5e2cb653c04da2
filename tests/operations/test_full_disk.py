"""On a real file system of a few megabytes, which only the service can see."""

import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.samples import payments
from tests.service import ODDSMITH, Server, eventually, refused, succeeded

pytestmark = pytest.mark.slow

ROW = [500, 1]


def test_a_full_disk_is_named_loses_nothing_and_passes(tmp_path):
    (tmp_path / "data").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=12m disk data && exec "$0" "$@"']
    if subprocess.run(["env", *mounted, "true"], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("this machine does not let a process mount a file system of its own")
    with Server(tmp_path, command=(*mounted, ODDSMITH), database_url="") as server:
        server.set_policy(name := server.train(dataset := server.upload(payments())), decline_at=0.5)
        answered = server.decide(name, "before", ROW)
        server.decide(name, "erased", ROW)
        spare = server.upload(payments())
        filler = Path(f"/proc/{server.process.pid}/cwd/data/filler")
        eventually(filler.with_name("registry.db-reserve").exists)

        def leave_free(size):
            with filler.open("wb", buffering=0) as file, suppress(OSError):
                while True:
                    file.write(bytes(4096))
            with filler.open("r+b") as file:
                file.truncate(filler.stat().st_size - size)

        for free in (400_000, 200_000, 100_000, 0):  # so that it fills at one step after another
            leave_free(free)
            assert "disk is full" in refused(server.try_upload(payments(30_000) if free else payments()), 503)
        # The write-ahead log has room of its own. Once it holds a row that cannot be copied back, that runs out too.
        large = {"z": 500, "a": 1, "note": "x" * 50_000}
        eventually(lambda: server.try_decide(name, "large", large).is_success)
        for attempt in (
            lambda number: server.try_decide(name, number, large),
            lambda number: server.try_decide(name, f"small {number}", ROW),
            lambda _: server.try_train(dataset, wait=0),
        ):
            refusal = next(response for response in map(attempt, range(200)) if not response.is_success)
            assert "disk is full" in refused(refusal, 503)
        assert "disk is full" in refused(server.get("/readyz"), 503)
        assert server.scores(name, [ROW]) == [answered["score"]]
        assert server.decide(name, "before", ROW) == answered

        server.get(server.link)  # this deletes a row too, but is no reason to spend the reserve
        assert filler.with_name("registry.db-reserve").exists()
        assert server.delete(f"/v1/models/{name}/events/erased").is_success
        assert "disk is full" in refused(server.try_decide(name, "on the reserve", ROW), 503)
        assert server.delete(f"/v1/datasets/{spare}").is_success
        refused(server.get(f"/v1/models/{name}/events/erased"), 404)

        filler.unlink()
        assert server.get("/readyz").is_success
        assert server.decide(name, "before", ROW) == answered
        assert succeeded(server.get("/v1/datasets"))["total"] == 1
        assert succeeded(server.try_train(dataset, name=name))["version"] == 2
