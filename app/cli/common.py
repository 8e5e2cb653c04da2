"""What the commands share: settings from flags and the environment, and plain error messages."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from app.core.errors import OddsmithError

if TYPE_CHECKING:
    from app.registry.registry import Registry
    from app.settings import Settings

DataDir = Annotated[Path | None, typer.Option(help="Where everything is stored.", show_default="oddsmith-data")]


@contextmanager
def load_settings(*, may_create: bool = True, **flags: Any) -> Iterator["Settings"]:
    """Reads the settings and migrates the registry. A flag that was given wins over the environment.

    An error here or inside the block ends the command with a plain message.
    """
    from pydantic import ValidationError
    from sqlalchemy.exc import SQLAlchemyError

    from app.registry.db.migrate import migrate
    from app.settings import Settings

    try:
        settings = Settings(**{name: value for name, value in flags.items() if value is not None})
        if not (may_create or settings.model_fields_set & {"data_dir", "database_url"} or settings.data_dir.exists()):
            fail(f"There is no data directory {settings.data_dir.resolve()}. Name the service's with --data-dir.")
        migrate(settings)
        yield settings
    except ValidationError as error:
        fail("; ".join(f"ODDSMITH_{str(item['loc'][0]).upper()}: {item['msg']}" for item in error.errors()))
    except SQLAlchemyError as error:
        fail(f"The registry's database cannot be used: {getattr(error, 'orig', error)}")
    except (OddsmithError, OSError) as error:
        fail(str(error))


@contextmanager
def open_registry(data_dir: Path | None, *, may_create: bool = False) -> Iterator["Registry"]:
    from app.registry.registry import Registry

    with load_settings(may_create=may_create, data_dir=data_dir) as settings, closing(Registry(settings)) as registry:
        yield registry


def fail(message: str) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)
