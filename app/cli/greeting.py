"""What `oddsmith serve` prints once it listens: a way in for a browser, and one for curl."""

import json
import os
import shlex
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from app.cli.key_file import KEY_FILE, read_key
from app.jobs import demo
from app.jobs.demo_log import SUSPICIOUS_PAYMENT
from app.logs import log
from app.registry.keys import key_hash
from app.registry.registry import Registry
from app.registry.sign_ins import LINK_LIFETIME
from app.registry.storage.files import move_durably
from app.settings import Settings


class _AdminKey(NamedTuple):
    sha256: str
    in_shell: str  # how a shell command gets the key
    notes: list[str]  # what to tell the user about it


def greet(registry: Registry, with_demo: bool) -> None:
    url = _url(registry.settings)
    log("serving", url=url, pid=os.getpid())
    lines = [f"Oddsmith's console is at {url}, and its API reference at {url}/docs"]
    curl = ["curl", f"{url}/v1/models/{demo.MODEL}/predict" if with_demo else f"{url}/v1/models"]
    if registry.settings.no_auth:
        lines += ["It asks for no key (--no-auth), so put no proxy in front of it."]
    else:
        key = _admin_key(registry)
        link = f"{url}/console/sign-in?token={registry.sign_ins.begin_link(key.sha256)}"
        minutes = LINK_LIFETIME // timedelta(minutes=1)
        lines += [f"This link signs you in to both. It works once, within {minutes} minutes:", link, *key.notes]
        curl += [f'-H "Authorization: Bearer {key.in_shell}"']
    if with_demo:
        lines += [
            f"The demo model `{demo.MODEL}` was trained on a synthetic log of card payments. "
            "Score one that looks ordinary, but whose card was used several times just before:"
        ]
        body = shlex.quote(json.dumps({"rows": [SUSPICIOUS_PAYMENT], "explain": True}))
        curl += [f"-H 'Content-Type: application/json' -d {body}"]
    else:
        lines += ["List the models:"]
    print(*lines, " ".join(curl), sep="\n\n", end="\n\n", flush=True)


def _url(settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return f"http://{f'[{host}]' if ':' in host else host}:{settings.port}"


def _admin_key(registry: Registry) -> _AdminKey:
    """Finds an admin key, or makes one if there is none."""
    if configured := registry.settings.admin_key:
        return _AdminKey(key_hash(configured.get_secret_value().encode()), "$ODDSMITH_ADMIN_KEY", [])
    data_dir = registry.settings.data_dir.resolve()
    path = data_dir / KEY_FILE
    existing_hashes = registry.keys.ensure_admin(partial(_save_key, registry))
    key = read_key(data_dir)
    hashed = key_hash(key.encode())
    if not existing_hashes:
        return _AdminKey(hashed, key, [f"Your new admin key is kept in {path}, and printed only this once: {key}"])
    if hashed in existing_hashes:
        return _AdminKey(hashed, f"$(cat {shlex.quote(str(path))})", [])
    # The key is with its owner or another replica. Making one at every such start would pile up keys.
    create = f"oddsmith keys create me --scope admin --data-dir {shlex.quote(str(data_dir))}"
    note = f"There is no active admin key in {path}. Put yours in ODDSMITH_KEY, or make another:"
    return _AdminKey(existing_hashes[0], "$ODDSMITH_KEY", [note, f"export ODDSMITH_KEY=$({create})"])


def _save_key(registry: Registry, key: str) -> None:
    with registry.files.scratch() as folder:
        temporary = folder / KEY_FILE
        temporary.touch(0o600)
        temporary.write_text(f"{key}\n")
        move_durably(temporary, registry.settings.data_dir / KEY_FILE)
