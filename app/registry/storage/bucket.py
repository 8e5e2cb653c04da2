"""Stored files in S3-compatible storage. Its address and credentials come from the usual AWS_* variables."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from app.registry.faults import StorageError


class Bucket:
    def __init__(self, url: str) -> None:
        self._url = url
        with self._translating_errors():
            self._store = S3Store.from_url(
                url,
                # The endpoint's own scheme decides on TLS. A large table takes a while, but keeps moving.
                client_options={"allow_http": True, "timeout": "1h", "read_timeout": "30s"},
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
            )

    def check(self) -> None:
        with self._translating_errors():
            self._store.put("probe", b"")

    def put(self, key: str, source: Path) -> None:
        with self._translating_errors():
            self._store.put(key, source, max_concurrency=4)

    def fetch(self, key: str, target: Path) -> None:
        """Raises `FileNotFoundError` if there is no such file."""
        with self._translating_errors(may_be_missing=True), target.open("wb") as file:
            file.writelines(self._store.get(key).stream())

    def delete(self, key: str) -> None:
        with self._translating_errors():
            self._store.delete(key)

    @contextmanager
    def _translating_errors(self, *, may_be_missing: bool = False) -> Iterator[None]:
        try:
            yield
        except (BaseError, FileNotFoundError) as error:  # the second is any 404
            # obstore has S3's error code only in its message.
            code = re.search(r"<Code>(\w+)</Code>", str(error))
            cause = code[1] if code else str(error).splitlines()[0][:300]
            if cause == "NoSuchBucket":
                cause += ". Create the bucket, or correct its name."
            elif isinstance(error, FileNotFoundError) and may_be_missing:
                raise
            raise StorageError(f"The storage at {self._url} (ODDSMITH_STORAGE_URL) failed: {cause}") from error
