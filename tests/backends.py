"""A real PostgreSQL, PgBouncer and S3-compatible server, each on a free loopback port for the length of a block."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.service import eventually, free_port, new_name

SECRET = "only-for-this-test"


def program(name, *folders):
    """The path of a program in `folders` or on the PATH. Skips the test if there is none."""
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if not found:
        pytest.skip(f"{name} is not installed; .ci/run shows how to get it")
    return Path(found).resolve()


def _unprivileged(folder):
    """Options for a process that refuses to run as root."""
    options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    if os.geteuid() == 0:
        shutil.chown(folder, "nobody")
        options["user"] = "nobody"
    return options


@contextmanager
def frozen(pid):
    """Stops a process and its descendants for the length of a block. Their sockets stay open."""
    parent = psutil.Process(pid)
    parent.suspend()
    processes = [parent, *parent.children(recursive=True)]
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


class Postgres:
    """A new database cluster in `folder`. It can be started again after `crash`."""

    def __init__(self, folder):
        self._bin_dir = program("initdb", *Path("/usr/lib/postgresql").glob("*/bin")).parent
        self._port = free_port()
        self._process_options = _unprivileged(folder)
        self.url = self._url("postgres")
        flags = ["--no-sync", "--username", "test", "--encoding", "UTF8", "--no-locale"]
        subprocess.run([self._bin_dir / "initdb", *flags, "."], check=True, **self._process_options)

    def start(self):
        flags = ["-D", ".", "-h", "127.0.0.1", "-p", str(self._port), "-k", ""]
        self._process = subprocess.Popen([self._bin_dir / "postgres", *flags], **self._process_options)
        eventually(lambda: _accepts(self.url))

    def crash(self):
        """Stops at once, without a checkpoint."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def frozen(self):
        return frozen(self._process.pid)

    def new_database(self, encoding="UTF8"):
        """Creates an empty database, and returns its URL."""
        name = new_name()
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://test:{SECRET}@127.0.0.1:{self._port}/{database}"


def _accepts(url):
    with suppress(psycopg.OperationalError), psycopg.connect(url):
        return True


def with_port(url, port):
    return re.sub(r":\d+/", f":{port}/", url)


@contextmanager
def running_postgres():
    with TemporaryDirectory() as folder:
        postgres = Postgres(folder)
        postgres.start()
        try:
            yield postgres
        finally:
            postgres.crash()


@contextmanager
def running_pgbouncer(postgres):
    """Runs PgBouncer in transaction mode, and yields its port. It swaps server connections as often as it can."""
    pgbouncer = program("pgbouncer", "/usr/sbin")
    port = free_port()
    settings = {
        "listen_addr": "127.0.0.1",
        "listen_port": port,
        "unix_socket_dir": "",
        "auth_type": "any",
        "pool_mode": "transaction",
        "server_round_robin": 1,
        "min_pool_size": 3,
    }
    lines = ["[databases]", f"* = host=127.0.0.1 port={urlsplit(postgres.url).port} user=test", "[pgbouncer]"]
    lines += [f"{name} = {value}" for name, value in settings.items()]
    with TemporaryDirectory() as folder:
        Path(folder, "pgbouncer.ini").write_text("\n".join(lines))
        with subprocess.Popen([pgbouncer, "pgbouncer.ini"], **_unprivileged(folder)) as server:
            try:
                eventually(lambda: _accepts(with_port(postgres.url, port)))
                yield port
            finally:
                server.kill()


@contextmanager
def running_s3():
    """Runs SeaweedFS, and yields the AWS_* variables that reach it. The first write to a bucket creates it."""
    weed = program("weed", Path(sys.prefix, "peers/seaweedfs/bin"))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
    }
    variables = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": SECRET}
    variables["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{ports['s3.port']}"
    flags = ["-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    flags += ["-dir=.", "-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"]
    flags += ["-master.raftHashicorp", "-master.electionTimeout=200ms", "-master.heartbeatInterval=100ms"]
    flags += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    flags += [f"-{name}={port}" for name, port in ports.items()]

    def is_writable():
        with suppress(BaseError, OSError):
            config = {name.lower(): value for name, value in variables.items()}
            return S3Store("models", config=config, client_options={"allow_http": True}).put("ready", b"yes")

    with TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": variables | {"HOME": folder, "TMPDIR": folder}, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([weed, "server", *flags], **options) as server:
            try:
                eventually(is_writable, 90)
                yield variables
            finally:
                server.kill()
