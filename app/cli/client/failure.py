"""How a command ends when it cannot do its work."""

from enum import IntEnum


class ExitCode(IntEnum):
    """Typer adds 2 for a wrong command line, and 130 for Ctrl-C."""

    REFUSED = 1
    NO_SERVICE = 3
    NO_ACCESS = 4
    JOB_FAILED = 5
    CLOSED_PIPE = 141  # what a shell reports for SIGPIPE


class CommandError(Exception):
    def __init__(self, message: str, code: ExitCode = ExitCode.REFUSED) -> None:
        super().__init__(message)
        self.code = code
