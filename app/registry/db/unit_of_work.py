"""One transaction that several repositories share, with what must follow its commit or its rollback."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

Action = Callable[[], object]


class UnitOfWork:
    """The transaction begins with the first session, so slow work before that holds up no other writer."""

    def __init__(self, writer: Engine) -> None:
        self.after_commit: list[Action] = []
        self.after_rollback: list[Action] = []
        self._writer = writer
        self._transaction = ExitStack()
        self._connection: Connection | None = None
        self._error: Exception | None = None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commits all that the sessions inside the block have written, or none of it."""
        with self._transaction:
            yield
            self._raise_if_failed()

    @contextmanager
    def failing_on(self, error_type: type[Exception]) -> Iterator[None]:
        """Such an error inside the block fails the whole unit, even if a caller catches it."""
        try:
            yield
        except error_type as error:
            self._error = error
            raise

    @contextmanager
    def session(self) -> Iterator[Session]:
        self._raise_if_failed()
        with self.failing_on(SQLAlchemyError):  # the database may have rolled back already
            if self._connection is None:
                self._connection = self._transaction.enter_context(self._writer.begin())
            with Session(self._connection, join_transaction_mode="rollback_only") as session:
                yield session
                session.flush()

    def _raise_if_failed(self) -> None:
        if self._error:
            raise self._error


def run_all(actions: list[Action]) -> None:
    """Runs them in order. If one raises, the rest still run."""
    with ExitStack() as stack:
        for action in reversed(actions):
            stack.callback(action)
