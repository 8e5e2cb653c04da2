"""Calls to the service, whose failures become messages that a person can act on."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import httpx

from app.cli.client.failure import CommandError, ExitCode
from app.cli.client.terminal import Document, progress_bar
from app.cli.key_file import KEY_FILE, read_key

CHUNK_BYTES = 1 << 18
TIMEOUT = httpx.Timeout(60, connect=10)
UPLOAD_TIMEOUT = httpx.Timeout(None, connect=10)  # the service reads a whole file before it answers
CHECK_TIMEOUT_SECONDS = 10
_EXIT_CODES = {401: ExitCode.NO_ACCESS, 403: ExitCode.NO_ACCESS, 503: ExitCode.NO_SERVICE}


def model_path(ref: str) -> str:
    return f"/v1/models/{quote(os.fsencode(ref), safe='@')}"


class Connection(httpx.Client):
    def __init__(self, url: str, key: str | None, data_dir: Path) -> None:
        base = _parse_url(url)
        self.address = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._key_advice = ""
        if not key:
            key, self._key_advice = _stored_key(base.host, data_dir)
        try:
            super().__init__(
                base_url=base,
                headers=_authorization(key),
                timeout=TIMEOUT,
                transport=httpx.HTTPTransport() if _is_local(base.host) else None,  # so no proxy is used
            )
        except (ImportError, ValueError, httpx.InvalidURL):
            raise CommandError(
                "The proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY cannot be used. Name an http:// proxy, or none.",
                ExitCode.NO_SERVICE,
            ) from None

    def check_service(self) -> None:
        """Finds a wrong address or key before any file is sent."""
        response = self.get("/v1/models", params={"limit": 0}, timeout=CHECK_TIMEOUT_SECONDS)
        if response.status_code == 403 and _problem(response):  # a key that may only score
            return
        if response.status_code == 404 or not {"items", "total"} <= _json(self._checked(response)).keys():
            raise self._not_oddsmith(response)

    def call(
        self, method: str, path: str, body: Document | None = None, timeout: httpx.Timeout = TIMEOUT, **query: Any
    ) -> Document:
        content = json.dumps(body) if body else None  # httpx's own encoder would raise on a number such as `inf`
        headers = {"Content-Type": "application/json"}
        response = self.request(method, path, params=query, content=content, headers=headers, timeout=timeout)
        return _json(self._checked(response))

    @contextmanager
    def download(self, path: str) -> Iterator[httpx.Response]:
        with self.stream("GET", path) as response:
            yield self._checked(response)

    def upload(self, path: str, file: BinaryIO, query: Document) -> httpx.Response:
        """Streams the file. The answer's body is left for the caller to read."""
        size = os.fstat(file.fileno()).st_size - file.tell() if file.seekable() else 0
        with progress_bar() as bar:
            task = bar.add_task("uploading", total=size or None)

            def chunks() -> Iterator[bytes]:
                while chunk := file.read(CHUNK_BYTES):
                    yield chunk
                    bar.advance(task, len(chunk))
                bar.remove_task(task)
                bar.add_task("reading the table", total=None)

            request = self.build_request("POST", path, params=query, content=chunks(), timeout=UPLOAD_TIMEOUT)
            return self._checked(self.send(request, stream=True))

    def network_error(self, error: httpx.RequestError) -> CommandError:
        cause = str(error).rstrip(".") or type(error).__name__
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            message = (
                f"No service answers at {self.address} ({cause}). "
                "Start one with `oddsmith serve`, or give its address in --url or ODDSMITH_URL."
            )
        else:
            message = f"No complete answer came from {self.address} ({cause}). Is Oddsmith running there?"
        return CommandError(message, ExitCode.NO_SERVICE)

    def _checked(self, response: httpx.Response) -> httpx.Response:
        """The response if it is a success. Otherwise raises `CommandError`."""
        if response.is_success:
            return response
        response.read()
        problem = _problem(response)
        if "detail" not in problem:
            raise self._not_oddsmith(response)
        detail = str(problem["detail"])
        if response.status_code == 401 and self._key_advice:
            detail = f"The service at {self.address} needs an API key. {self._key_advice}"
        fields = [error["field"] for error in problem.get("errors", [])] if "code" in problem else []
        raise CommandError(detail, _EXIT_CODES.get(response.status_code, ExitCode.REFUSED), fields)

    def _not_oddsmith(self, response: httpx.Response) -> CommandError:
        redirect = f", to {response.headers['Location']}" if response.has_redirect_location else ""
        return CommandError(
            f"Something answers at {self.address}, but it is not Oddsmith "
            f"(HTTP {response.status_code} {response.reason_phrase}{redirect}). Check --url or ODDSMITH_URL.",
            ExitCode.NO_SERVICE,
        )


def _parse_url(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        parsed = httpx.URL(url if "://" in url else f"http://{url}")
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16:
            return parsed
    raise CommandError("--url or ODDSMITH_URL must be an address such as http://127.0.0.1:8000.", ExitCode.NO_SERVICE)


def _stored_key(host: str, data_dir: Path) -> tuple[str, str]:
    """The data directory's key, which is only for a local service, and the advice to give if the answer is a 401."""
    if not _is_local(host):
        return "", "Set ODDSMITH_KEY, or pass --key. The key in a data directory is sent only to localhost."
    key = read_key(data_dir)
    path = data_dir.absolute() / KEY_FILE
    reason = f"The one in {path} is revoked, or another service's" if key else f"None could be read from {path}"
    return key, f"{reason}. Set ODDSMITH_KEY, or name the service's data directory in --data-dir or ODDSMITH_DATA_DIR."


def _authorization(key: str) -> dict[bytes, bytes]:
    key = key.strip()
    if not key:
        return {}
    if not key.isprintable():  # httpx would refuse it too, but with the key in its message
        raise CommandError("The API key holds a line break or another control character.", ExitCode.NO_ACCESS)
    return {b"Authorization": f"Bearer {key}".encode()}


def _is_local(host: str) -> bool:
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host == "localhost"


def _json(response: httpx.Response) -> Document:
    with suppress(ValueError):
        if isinstance(document := response.json(), dict):
            return document
    return {}


def _problem(response: httpx.Response) -> Document:
    return _json(response) if response.headers.get("Content-Type") == "application/problem+json" else {}
