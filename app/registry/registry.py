"""Everything that is stored, in one place to pass around."""

import secrets
from contextlib import AbstractContextManager
from functools import cache

from app.core.errors import ConflictError
from app.registry.datasets import Datasets
from app.registry.db.database import Database
from app.registry.db.unit_of_work import UnitOfWork
from app.registry.events import Events
from app.registry.feed import Feed
from app.registry.jobs import Jobs
from app.registry.keys import Keys
from app.registry.lists import Lists
from app.registry.models import Models
from app.registry.orm import Counter
from app.registry.policies import Policies
from app.registry.retention import Retention
from app.registry.reviews import Reviews
from app.registry.rules import Rules
from app.registry.search import Search
from app.registry.sign_ins import SignIns
from app.registry.storage.files import Files, MissingFileError
from app.settings import Settings

STORAGE_MARKER = "storage"


class Registry:
    """The repositories, over one database and one file store. Expects `migrate` to have run."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.files = Files(settings, self.database)
        self.datasets = Datasets(self.database, self.files, settings)
        self.jobs = Jobs(self.database, settings.max_queued_jobs)
        self.events = Events(self.database)
        self.search = Search(self.database)
        self.reviews = Reviews(self.database)
        self.feed = Feed(self.database)
        self.models = Models(self.database, self.files, self.events)
        self.policies = Policies(self.database)
        self.rules = Rules(self.database)
        self.lists = Lists(self.database)
        self.retention = Retention(self.database, self.events, settings.event_retention_days)
        self.keys = Keys(self.database)
        self.sign_ins = SignIns(self.database)

    def unit_of_work(self) -> AbstractContextManager[UnitOfWork]:
        """Makes all that the repositories write inside the block commit together at its end, or not at all.

        Reads do not see those writes. It belongs to the calling thread, so the block must not `await`. It raises
        `StaleError` if another change came between: see `retry_if_stale`. A write that fails undoes everything, even if
        its error is caught.
        """
        return self.database.unit_of_work()

    def check_storage(self) -> None:
        """Raises unless this process has the file store that belongs to the database.

        A process that shared the database but not the files would strand all that it stored. So the first to start
        leaves the same random number in both, and every later one looks for it.
        """
        self.files.check()
        with self.database.reading() as session:
            marker = session.get(Counter, STORAGE_MARKER)
        key = f"storage-{(marker or self._mark_storage()).value}"
        try:
            self.files.path(key)
        except MissingFileError:
            raise ConflictError(
                f"The files of {self.database} are kept elsewhere. Give every process the same ODDSMITH_STORAGE_URL "
                f"or --data-dir. To go on without those files, put an empty one named {key} in their place.",
                code="storage_mismatch",
            ) from None

    def _mark_storage(self) -> Counter:
        with self.database.exclusive() as session, self.files.scratch() as folder:
            marker = session.get(Counter, STORAGE_MARKER)
            if marker is None:
                marker = Counter(name=STORAGE_MARKER, value=secrets.randbits(31))
                session.add(marker)
                (folder / "marker").touch()
                self.files.put(f"storage-{marker.value}", folder / "marker")
        return marker

    def close(self) -> None:
        self.database.close()


@cache
def process_registry(settings: Settings) -> Registry:
    """For a pool's process, which keeps its connections from one call to the next."""
    return Registry(settings)
