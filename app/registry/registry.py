"""Everything that is stored, in one place to pass around."""

from app.registry.database import Database
from app.registry.datasets import Datasets
from app.registry.events import Events
from app.registry.files import Files
from app.registry.jobs import Jobs
from app.registry.keys import Keys
from app.registry.models import Models
from app.registry.policies import Policies
from app.registry.sign_ins import SignIns
from app.settings import Settings


class Registry:
    """Expects `migrate` to have run."""

    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings)
        self.files = Files(settings)
        self.datasets = Datasets(self.database, self.files)
        self.jobs = Jobs(self.database, settings.max_queued_jobs)
        self.events = Events(self.database)
        self.models = Models(self.database, self.files, self.events)
        self.policies = Policies(self.database)
        self.keys = Keys(self.database)
        self.sign_ins = SignIns(self.database)

    def close(self) -> None:
        self.database.close()
