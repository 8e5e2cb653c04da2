"""The admin key that `serve` makes, and the ways in that it prints."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import timedelta

import pytest

from app.cli.greeting import greet
from app.registry.db.migrate import migrate
from app.registry.orm import now
from app.registry.registry import Registry
from app.settings import Settings
from tests.marks import slow
from tests.service import ODDSMITH, Server, refused


@pytest.fixture
def registry(tmp_path, database_url):
    migrate(settings := Settings(data_dir=tmp_path, database_url=database_url(tmp_path)))
    with closing(Registry(settings)) as opened:
        yield opened


@pytest.fixture
def start(registry, capsys):
    """The keys that a start prints."""

    def printed_keys():
        greet(registry, with_demo=False)
        return set(re.findall(r"odd_[\w-]+", capsys.readouterr().out))

    return printed_keys


def run_printed_commands(server):
    latest = server.output.rpartition("Oddsmith's console")[2]
    script = "\n".join(re.findall(r"(?m)^(?:export|curl) .*", latest))
    environment = os.environ | {"no_proxy": "*", "PATH": f"{ODDSMITH.parent}:{os.environ['PATH']}"}
    environment["ODDSMITH_DATABASE_URL"] = server.database_url or ""
    return json.loads(subprocess.run(script, shell=True, capture_output=True, env=environment).stdout)


@pytest.mark.slow
@pytest.mark.usefixtures("_curl")
def test_every_start_prints_a_way_in_and_only_the_first_prints_the_key(tmp_path):
    with Server(tmp_path / "Ann's $HOME", "--no-worker") as server:
        file = server.data_dir / "admin.key"
        key = file.read_text().strip()
        assert file.stat().st_mode & 0o777 == 0o600
        assert key in server.output
        assert key not in server.link + server.log
        stored = [path for path in server.data_dir.rglob("*") if path.is_file()]
        assert [path for path in stored if key.encode() in path.read_bytes()] == [file]
        assert run_printed_commands(server)["total"] == 0

        for is_lost in (False, True):
            server.stop()
            printed = len(server.output)
            if is_lost:
                file.unlink()
            server.start()
            assert "odd_" not in server.output[printed:]
            assert run_printed_commands(server)["total"] == 0
            assert server.get(server.link).status_code == 303

        server.cookies.clear()
        server.cli("keys", "revoke", key.split("_")[1])
        refused(server.get("/v1/models"), 401)


def test_a_revoked_key_is_replaced_and_never_revived(registry, start, tmp_path):
    registry.keys.create("checkout", "score")
    [first] = start()
    registry.keys.revoke(first.split("_")[1])
    (file := tmp_path / "admin.key").chmod(0o644)
    [second] = start()
    assert first != second == file.read_text().strip()
    assert file.stat().st_mode & 0o777 == 0o600
    assert [bool(key.revoked_at) for key in registry.keys.all()] == [False, True, False]


def test_a_stale_file_is_not_offered_while_another_admin_key_is_active(registry, start, capsys):
    [first] = start()
    registry.keys.create("mine", "admin")
    registry.keys.revoke(first.split("_")[1])
    greet(registry, with_demo=False)
    assert "Bearer $ODDSMITH_KEY" in capsys.readouterr().out
    assert len(registry.keys.all()) == 2


def test_a_crash_between_file_and_database_leaves_no_key_that_nobody_has(registry, start, tmp_path):
    def save_and_crash(key):
        (tmp_path / "admin.key").write_text(key)
        raise SystemExit

    with pytest.raises(SystemExit):
        registry.keys.ensure_admin(save_and_crash)
    assert registry.keys.all() == []
    assert start() == {(tmp_path / "admin.key").read_text().strip()}


def test_no_key_is_made_or_shown_when_one_is_given(tmp_path, capsys):
    migrate(settings := Settings(data_dir=tmp_path, admin_key="my-own"))
    with closing(Registry(settings)) as registry:
        greet(registry, with_demo=False)
        assert registry.keys.all() == []
    output = capsys.readouterr().out
    assert "Bearer $ODDSMITH_ADMIN_KEY" in output
    assert "my-own" not in output
    assert not (tmp_path / "admin.key").exists()


def test_replicas_that_start_together_make_one_key(tmp_path, postgres):
    url = postgres.new_database()
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        replicas = []
        for name in "abcd":
            migrate(settings := Settings(data_dir=tmp_path / name, database_url=url))
            replicas.append(stack.enter_context(closing(Registry(settings))))
        list(pool.map(greet, replicas, [False] * 4))
        assert len(replicas[0].keys.all()) == len(list(tmp_path.glob("*/admin.key"))) == 1


def test_a_link_expires_and_is_no_cookie(registry, monkeypatch):
    sign_ins, keys = registry.sign_ins, ["a hash"]
    link, late, cookie = sign_ins.begin_link(*keys), sign_ins.begin_link(*keys), sign_ins.begin(*keys)
    assert sign_ins.find_key_hash(link, keys) is None
    assert sign_ins.use_link(cookie, keys) is None
    assert sign_ins.use_link(link, ["another hash"]) is None
    assert [sign_ins.use_link(link, keys) for _ in range(2)] == ["a hash", None]
    monkeypatch.setattr("app.registry.sign_ins.now", lambda: now() + timedelta(minutes=16))
    assert sign_ins.use_link(late, keys) is None


@pytest.mark.parametrize(
    ("flags", "variables"),
    [(["--no-auth", "--host", "0.0.0.0"], {}), slow([], {"ODDSMITH_NO_AUTH": "1", "ODDSMITH_HOST": "::"})],
)
def test_no_auth_is_refused_beyond_loopback(tmp_path, flags, variables):
    with closing(Server(tmp_path, variables=variables, no_auth=bool(variables))) as unstarted:
        result = unstarted.try_cli("serve", *flags)
    assert result.returncode == 1
    assert "loopback only" in result.stderr
