"""Results go to standard output and all else to standard error. Users' text stays text on both."""

import json
import re
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

Document = dict[str, Any]

# Control characters, and those that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Writes the characters that a terminal would obey as escapes, such as `\\x1b`."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


class LiteralConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        """Every string that Rich prints comes through here, table cells too. None is read as markup."""
        printable = escape_controls(text).encode(self.encoding, "backslashreplace").decode(self.encoding)
        return Text(printable, style=options.get("style", ""))

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


stdout = LiteralConsole()
stderr = LiteralConsole(stderr=True)


def print_message(message: str, style: str | None = None) -> None:
    stderr.print(message, style=style, soft_wrap=True)


def print_warnings(warnings: Iterable[Document]) -> None:
    for warning in warnings:
        print_message(f"Warning: {warning['message']}", "yellow")


def print_json(document: Document) -> None:
    print(json.dumps(document, indent=2), flush=True)


def table(headers: Iterable[str], rows: Iterable[Iterable[str]], *, left: Iterable[int] = (0,)) -> Table:
    """The columns whose indexes are in `left` are aligned left, and the others right."""
    columns = [
        Column(header, justify="left" if index in left else "right", overflow="fold")
        for index, header in enumerate(headers)
    ]
    result = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        result.add_row(*row)
    return result


def progress_bar() -> Progress:
    """Drawn only on a terminal, and gone once it ends."""
    return Progress(
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=stderr,
        transient=True,
        redirect_stdout=False,
        disable=not stderr.is_interactive,
    )
