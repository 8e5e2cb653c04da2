"""What `oddsmith serve` prints once it listens: a way in for a browser, and one for curl."""

import json
import os
import shlex
from datetime import timedelta
from functools import partial

from app.cli.key_file import KEY_FILE, read_key
from app.jobs import demo
from app.logs import log
from app.registry.keys import key_hash
from app.registry.registry import Registry
from app.registry.sign_ins import LINK_LIFETIME
from app.registry.storage.files import move_durably
from app.settings import Settings


def greet(registry: Registry, with_demo: bool) -> None:
    url = _url(registry.settings)
    log("serving", url=url, pid=os.getpid())
    lines = [f"Oddsmith's console is at {url}, and its API reference at {url}/docs"]
    curl = ["curl", f"{url}/v1/models/{demo.MODEL}/predict" if with_demo else f"{url}/v1/models"]
    if registry.settings.no_auth:
        lines += ["It asks for no key (--no-auth), so put no proxy in front of it."]
    else:
        hashed, key_in_shell, notes = _admin_key(registry)
        link = f"{url}/console/sign-in?token={registry.sign_ins.begin_link(hashed)}"
        minutes = LINK_LIFETIME // timedelta(minutes=1)
        lines += [f"This link signs you in to both. It works once, within {minutes} minutes:", link, *notes]
        curl += [f'-H "Authorization: Bearer {key_in_shell}"']
    if with_demo:
        lines += [f"The demo model `{demo.MODEL}` was trained on synthetic card payments. Score one:"]
        body = shlex.quote(json.dumps({"rows": [demo.SUSPICIOUS_PAYMENT]}))
        curl += [f"-H 'Content-Type: application/json' -d {body}"]
    else:
        lines += ["List the models:"]
    print(*lines, " ".join(curl), sep="\n\n", end="\n\n", flush=True)


def _url(settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return f"http://{f'[{host}]' if ':' in host else host}:{settings.port}"


def _admin_key(registry: Registry) -> tuple[str, str, list[str]]:
    """An admin key, made if there is none: its hash, how a shell command gets the key, and what to tell the user."""
    if given := registry.settings.admin_key:
        return key_hash(given.get_secret_value().encode()), "$ODDSMITH_ADMIN_KEY", []
    data_dir = registry.settings.data_dir.resolve()
    path = data_dir / KEY_FILE
    active = registry.keys.ensure_admin(partial(_save_key, registry))
    key = read_key(data_dir)
    hashed = key_hash(key.encode())
    if not active:
        return hashed, key, [f"Your new admin key is kept in {path}, and printed only this once: {key}"]
    if hashed in active:
        return hashed, f"$(cat {shlex.quote(str(path))})", []
    # The key is with its owner or another replica. Making one at every such start would pile up keys.
    create = f"oddsmith keys create me --scope admin --data-dir {shlex.quote(str(data_dir))}"
    note = f"There is no active admin key in {path}. Put yours in ODDSMITH_KEY, or make another:"
    return active[0], "$ODDSMITH_KEY", [note, f"export ODDSMITH_KEY=$({create})"]


def _save_key(registry: Registry, key: str) -> None:
    with registry.files.scratch() as folder:
        draft = folder / KEY_FILE
        draft.touch(0o600)
        draft.write_text(f"{key}\n")
        move_durably(draft, registry.settings.data_dir / KEY_FILE)
