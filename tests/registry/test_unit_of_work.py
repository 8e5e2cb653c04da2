"""Several repositories in one transaction, on both databases."""

import errno
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import exc, text

from app.core.errors import InvalidInputError, NotFoundError
from app.decisions.labels import apply_labels
from app.registry import snapshot
from app.registry.db.unit_of_work import StaleError
from app.registry.events import EventFilter
from app.registry.faults import is_disk_full
from app.registry.jobs import ClaimLostError
from app.tables.options import ReadOptions

ALL = EventFilter("model")


class AbortError(Exception):
    pass


@pytest.fixture
def settings(either_database):
    return either_database


def upload(registry, name):
    with registry.files.scratch() as folder:
        (folder / "upload").write_text("a,b\n1,2\n3,4\n")
        return registry.datasets.ingest(name, folder / "upload", ReadOptions())


def stored_files(registry):
    return {path.name for path in (registry.settings.data_dir / "files").iterdir()}


def counts(registry):
    return registry.datasets.page(0, 1)[1], len(registry.keys.all())


def test_changes_commit_together_at_the_end(registry):
    with registry.unit_of_work():
        dataset = upload(registry, "a")
        registry.keys.create("key", "read")
        assert counts(registry) == (0, 0)
    assert counts(registry) == (1, 1)
    assert stored_files(registry) == {dataset.file}


def test_an_open_unit_holds_up_nobody_and_is_stale_if_its_subject_changes(registry, new_model):
    record = new_model()

    def overtake():
        record({"a": 1.0})
        registry.keys.create("other", "read")
        registry.models.set_alias("model", "first", 1)

    def be_overtaken():
        with registry.unit_of_work(), ThreadPoolExecutor(1) as other_thread:
            registry.keys.create("key", "read")
            registry.models.set_alias("model", "second", 1)
            other_thread.submit(overtake).result(timeout=5)

    with pytest.raises(StaleError):
        be_overtaken()
    assert registry.models.registered("model").aliases == {"live": 1, "first": 1}
    assert [key.name for key in registry.keys.all()] == ["other"]


def test_simultaneous_changes_to_one_subject_all_happen_in_some_order(registry, new_model):
    for _ in range(4):
        new_model()
    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(lambda _: upload(registry, "a").version, range(8)))
        list(pool.map(lambda number: registry.models.set_alias("model", "moving", 1 + number % 4), range(16)))
    assert sorted(versions) == list(range(1, 9))
    moves = [change for change in registry.models.history("model", 0, 100)[0] if change.alias == "moving"]
    assert [move.previous for move in moves] == [None, *(move.version for move in moves[:-1])]
    assert registry.models.registered("model").aliases["moving"] == moves[-1].version


def test_a_job_that_is_cancelled_just_before_its_commit_publishes_nothing(registry, submit, publish, monkeypatch):
    job = submit()
    claim = registry.jobs.claim()
    commit = registry.database.commit

    def cancel_first(*writes, **options):
        monkeypatch.undo()
        registry.jobs.cancel(job.id)
        return commit(*writes)

    monkeypatch.setattr(registry.database, "commit", cancel_first)
    with pytest.raises(ClaimLostError):
        publish(claim)
    assert registry.models.page(0, 1) == ([], 0)
    assert stored_files(registry) == {registry.datasets.get("table").file}


def test_text_stays_text_in_a_commit(registry):
    name = "'); DROP TABLE api_keys; -- \\' %s %(name)s :name $1 é"
    registry.keys.create(name, "read")
    assert [key.name for key in registry.keys.all()] == [name]


def test_changes_roll_back_together_and_the_files_are_as_before(registry):
    kept = upload(registry, "kept")
    with suppress(AbortError), registry.unit_of_work():
        upload(registry, "a")
        registry.keys.create("key", "read")
        registry.datasets.delete("kept")
        raise AbortError
    assert counts(registry) == (1, 0)
    assert stored_files(registry) == {kept.file}
    assert upload(registry, "a").version == 1


def test_a_caught_error_fails_the_unit_unless_it_only_says_that_a_read_found_nothing(registry):
    def upload_then(step):
        with registry.unit_of_work():
            upload(registry, "a")
            with suppress(NotFoundError):
                step()

    with pytest.raises(NotFoundError):
        upload_then(lambda: registry.keys.revoke("unknown"))
    assert counts(registry) == (0, 0)
    assert stored_files(registry) == set()
    upload_then(lambda: registry.datasets.get("unknown"))
    assert counts(registry) == (1, 0)


def test_lease_waits_and_file_deletions_follow_the_commit(registry, monkeypatch):
    steps = []
    upload(registry, "old")
    monkeypatch.setattr(snapshot, "wait_for_leases", lambda: steps.append(("wait", counts(registry))))
    monkeypatch.setattr(registry.files, "delete", lambda *_: steps.append(("delete", counts(registry))))
    with registry.unit_of_work():
        registry.keys.create("one", "read")
        registry.keys.create("two", "read")
        registry.datasets.delete("old")
        assert steps == []
    assert steps == [("wait", (0, 2)), ("delete", (0, 2))]
    with suppress(AbortError), registry.unit_of_work():
        upload(registry, "new")
        raise AbortError
    assert steps[2:] == [("delete", (0, 2))]


def test_a_failure_after_the_commit_undoes_nothing_and_skips_nothing(registry):
    steps = []
    with suppress(ZeroDivisionError), registry.unit_of_work():
        dataset = upload(registry, "a")
        registry.database.after_commit(lambda: 1 / 0)
        registry.database.after_commit(lambda: steps.append("later"))
    assert steps == ["later"]
    assert stored_files(registry) == {dataset.file}


def test_a_model_and_its_events_go_only_with_the_commit(registry, new_model):
    new_model()({"a": 1.0, "b": 2.0})
    files = stored_files(registry)
    with suppress(AbortError), registry.unit_of_work():
        assert not registry.events.erase("model", "a")
        registry.models.delete("model", with_events=True)
        raise AbortError
    assert registry.events.count(ALL) == 2
    assert stored_files(registry) == files
    with registry.unit_of_work():
        registry.models.delete("model", with_events=True)
        assert stored_files(registry) == files
    assert registry.events.count(ALL) == 0
    assert stored_files(registry) == {registry.datasets.get("table").file}


def test_work_that_commits_in_chunks_refuses_to_join(registry):
    for bulk in (lambda: registry.events.label("model", {"a": "1"}), registry.events.purge, registry.retention.apply):
        with pytest.raises(RuntimeError, match="commits by itself"), registry.unit_of_work():
            bulk()


def test_nul_in_an_id_never_reaches_the_database(registry, new_model):
    new_model()({"a": 1.0})
    with pytest.raises(InvalidInputError, match="NUL") as refusal:
        apply_labels("model", [("a", 1), ("a\0", 1), ("a", 7)], registry)
    assert [error.field for error in refusal.value.errors] == ["labels.1.event_id", "labels.2.label"]
    assert registry.events.get("model", "a").label is None
    assert registry.events.find("model", "a\0") is None
    with pytest.raises(NotFoundError):
        registry.jobs.get("a\0")


def test_a_full_disk_is_known_by_its_code_and_not_by_its_words(registry, settings):
    if settings.database_url:
        fill = ["DO $$ BEGIN RAISE disk_full; END $$"]
    else:
        fill = ["PRAGMA max_page_count = 1", "INSERT INTO counters VALUES (hex(zeroblob(99999)), 0)"]

    def error_of(statements):
        with pytest.raises(exc.DBAPIError) as raised, registry.database.exclusive() as session:
            list(map(session.execute, map(text, statements)))
        return raised.value

    assert is_disk_full(error_of(fill))
    assert not is_disk_full(error_of(['SELECT * FROM "No space left on device"']))
    assert is_disk_full(OSError(errno.EDQUOT, ""))
    assert not is_disk_full(ValueError("No space left on device"))
