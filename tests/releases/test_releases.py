"""What each release stored opens, whole, in this one."""

import json
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.marks import slow
from tests.releases.make import answer
from tests.service import Server, refused, succeeded


def assert_holds(now, then, place):
    """An answer may have gained fields. Prose may be reworded, and other processors round differently."""
    if isinstance(then, dict):
        for name in then.keys() - {"text", "verdict"}:
            assert_holds(now[name], then[name], f"{place}.{name}")
    elif isinstance(then, list):
        if place.endswith("reasons"):  # near ties can swap
            now, then = (sorted(reasons, key=lambda reason: reason["feature"]) for reasons in (now, then))
        for own, earlier in zip(now, then, strict=True):
            assert_holds(own, earlier, place)
    else:
        assert now == (pytest.approx(then, rel=1e-4, abs=1e-5) if isinstance(then, float) else then), place


@pytest.mark.parametrize("archive", sorted(Path(__file__).parent.glob("*.zip")), ids=lambda path: path.stem)
@pytest.mark.parametrize("way", ["as a data directory", slow("as a backup")])
def test_it_opens_and_answers_as_it_did(archive, way, tmp_path):
    with ZipFile(archive) as opened:
        expected = json.loads(opened.read("expected.json"))
        if way == "as a data directory":
            opened.extractall(tmp_path / "data")
        else:
            with closing(Server(tmp_path)) as unstarted:
                assert "Events erased since then are back" in unstarted.cli("restore", archive, "--keep-keys")
    with Server(tmp_path) as server:
        refused(server.get("/v1/models", headers={"Authorization": f"Bearer {expected['keys']['revoked']}"}), 401)
        server.headers["Authorization"] = f"Bearer {expected['keys']['valid']}"
        for call, then in expected["answers"]:
            if call[1].endswith("/monitor"):  # these now count unlabelled events too. The events are compared whole
                del then["metrics"], then["shadow"]["metrics"], then["warnings"]
            assert_holds(answer(server, *call), then, call[1])
        shouted = dict.fromkeys(["z", "a", "at", "away", "flag"]) | {"home": "ANN"}  # it matched levels exactly
        assert "never saw 'ANN'" in server.try_predict("cards", [shouted]).text
        assert server.get("/v1/models/cards/report.html").is_success
        assert succeeded(server.try_train("table", name="cards", exclude=["won"], promote=True))["version"] == 3
