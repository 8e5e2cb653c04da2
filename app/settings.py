"""The service's settings. Each is also an environment variable: `ODDSMITH_` and its name in capitals."""

from ipaddress import ip_address
from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

MEGABYTE = 1 << 20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ODDSMITH_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    workers: PositiveInt = 1
    data_dir: Path = Path("oddsmith-data")
    database_url: SecretStr | None = None
    admin_key: SecretStr | None = None

    event_retention_days: PositiveFloat | None = None

    max_upload_mb: PositiveInt = 4096
    max_workbook_mb: PositiveInt = 1024  # unpacked; unlike other files, a sheet is held in memory
    max_rows: PositiveInt = 100_000_000
    max_columns: PositiveInt = 10_000
    max_request_mb: PositiveInt = 64
    max_batch_rows: PositiveInt = 100_000
    max_explained_rows: PositiveInt = 10_000
    max_classes: int = Field(200, ge=2, le=30_000)
    max_candidates: PositiveInt = 200

    @property
    def is_local(self) -> bool:
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
