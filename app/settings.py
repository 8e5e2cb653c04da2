"""The service's settings. Each is also an environment variable: `ODDSMITH_` and its name in capitals."""

import re
from ipaddress import ip_address
from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

MEGABYTE = 1 << 20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ODDSMITH_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    workers: PositiveInt = 1
    data_dir: Path = Path("oddsmith-data")
    database_url: SecretStr | None = None
    storage_url: str | None = Field(None, pattern="^s3://[^/]")
    admin_key: SecretStr | None = None
    no_auth: bool = False

    job_cores: PositiveInt | None = None
    dask_url: str | None = Field(None, pattern="^(tcp|tls)://[^/]")
    event_retention_days: PositiveFloat | None = None
    deadline_seconds: PositiveFloat = 1

    max_upload_mb: PositiveInt = 4096
    max_workbook_mb: PositiveInt = 1024  # unpacked; unlike other files, a sheet is held in memory
    max_rows: PositiveInt = 100_000_000
    max_columns: PositiveInt = 10_000
    max_request_mb: PositiveInt = 64
    max_event_kb: PositiveInt = 256
    max_batch_rows: PositiveInt = 100_000
    max_explained_rows: PositiveInt = 10_000
    max_classes: int = Field(200, ge=2, le=30_000)
    max_candidates: PositiveInt = 200
    max_json_depth: int = Field(32, ge=8, le=200)
    max_queued_jobs: PositiveInt = 1000
    max_job_seconds: PositiveFloat = 3600
    max_job_memory_mb: PositiveInt | None = None
    max_open_requests: PositiveInt = 4096
    max_open_uploads: PositiveInt = 32
    max_stall_seconds: PositiveFloat = 60
    max_model_cache_mb: PositiveInt | None = None

    @field_validator("database_url")
    @classmethod
    def _check_database(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not re.match(r"sqlite(\+\w+)?:///(?!:memory:).|postgres(ql)?(\+\w+)?://", url.get_secret_value()):
            raise ValueError("give postgresql://USER:PASSWORD@HOST/DATABASE, or sqlite:///PATH")
        return url

    @field_validator("no_auth")
    @classmethod
    def _check_no_auth(cls, no_auth: bool, info: ValidationInfo) -> bool:
        host = info.data["host"]
        if no_auth and not is_loopback(host):
            raise ValueError(f"--no-auth is for loopback only, not {host}. Leave it out, or listen on 127.0.0.1")
        return no_auth


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
