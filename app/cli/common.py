"""What the commands share: settings from flags and the environment, and plain error messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.core.errors import OddsmithError

if TYPE_CHECKING:
    from app.settings import Settings

DataDir = Annotated[Path | None, typer.Option(help="Where everything is stored.", show_default="oddsmith-data")]


@contextmanager
def prepared(**flags: Any) -> Iterator["Settings"]:
    """Settings whose data directory is ready for use. A flag that was given wins over the environment."""
    from pydantic import ValidationError

    from app.registry.migrate import migrate
    from app.settings import Settings

    try:
        settings = Settings(**{name: value for name, value in flags.items() if value is not None})
        migrate(settings)
        yield settings
    except ValidationError as error:
        _fail("; ".join(f"setting {item['loc'][0]}: {item['msg']}" for item in error.errors()))
    except (OddsmithError, OSError) as error:
        _fail(str(error))


def _fail(message: str) -> None:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)
