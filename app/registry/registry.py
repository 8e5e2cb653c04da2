"""Everything that is stored, in one place to pass around."""

import secrets

from app.core.errors import ConflictError
from app.registry.datasets import Datasets
from app.registry.db.database import Database
from app.registry.events import Events
from app.registry.jobs import Jobs
from app.registry.keys import Keys
from app.registry.models import Models
from app.registry.orm import Counter
from app.registry.policies import Policies
from app.registry.retention import Retention
from app.registry.sign_ins import SignIns
from app.registry.storage.files import Files, MissingFileError
from app.settings import Settings

STORAGE_MARK = "storage"


class Registry:
    """Expects `migrate` to have run."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.files = Files(settings)
        self.datasets = Datasets(self.database, self.files, settings)
        self.jobs = Jobs(self.database, settings.max_queued_jobs)
        self.events = Events(self.database)
        self.models = Models(self.database, self.files, self.events)
        self.policies = Policies(self.database)
        self.retention = Retention(self.database, self.events, settings.event_retention_days)
        self.keys = Keys(self.database)
        self.sign_ins = SignIns(self.database)

    def check_storage(self) -> None:
        """A process that shared the database but not the files would strand all that it stored.

        So the first to start leaves the same random number in both, and every later one looks for it.
        """
        self.files.check()
        with self.database.writing() as session, self.files.scratch() as folder:
            if not (mark := session.get(Counter, STORAGE_MARK)):
                session.add(mark := Counter(name=STORAGE_MARK, value=secrets.randbits(31)))
                (folder / "mark").touch()
                self.files.put(f"storage-{mark.value}", folder / "mark")
        try:
            self.files.path(key := f"storage-{mark.value}")
        except MissingFileError:
            raise ConflictError(
                f"The files of {self.database} are kept elsewhere. Give every process the same ODDSMITH_STORAGE_URL "
                f"or --data-dir. To go on without those files, put an empty one named {key} in their place."
            ) from None

    def close(self) -> None:
        self.database.close()
