"""Runs `oddsmith` commands in the test's own process, which saves about a second of imports on each.

It is not for `serve` or `worker`, nor for tests of signals, pipes and terminals: those need a real process.
"""

import os
from unittest.mock import patch

from typer.testing import CliRunner

from app.cli.main import cli


def invoke(*arguments, env=None, stdin=None):
    """Returns a result with `exit_code`, `stdout` and `stderr`. Of the ODDSMITH_* variables, only `env`'s are set."""
    unset = {name: None for name in os.environ if name.startswith("ODDSMITH_")}
    with patch("os.nice"):  # or this process, and every later service, would keep the lower priority
        return CliRunner().invoke(cli, list(map(str, arguments)), stdin, unset | (env or {}), catch_exceptions=False)


def try_command(server, *arguments):
    """Runs a command on a service's data directory, with that service's settings."""
    return invoke(*arguments, "--data-dir", server.data_dir, env=server.environment)


def command(server, *arguments):
    """Like `try_command`, but asserts success and returns the standard output."""
    result = try_command(server, *arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout.strip()
