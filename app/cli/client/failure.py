"""How a command ends when it cannot do its work."""

from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    """Typer adds 2 for a wrong command line, and 130 for Ctrl-C."""

    REFUSED = 1
    NO_SERVICE = 3
    NO_ACCESS = 4
    JOB_FAILED = 5
    CLOSED_PIPE = 141  # what a shell reports for SIGPIPE


class CommandError(Exception):
    """`fields` are the fields of the request that the service found at fault."""

    def __init__(self, message: str, exit_code: ExitCode = ExitCode.REFUSED, fields: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.fields = list(fields)
