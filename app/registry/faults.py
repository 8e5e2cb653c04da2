"""Tells faults of the database, the storage and the disk from mistakes in the code."""

import errno
import sqlite3

from sqlalchemy import exc

from app.core.errors import UnavailableError

DISK_IS_FULL = "The disk is full, so nothing was stored. Free some space, and try again."
_DISK_FULL_SQLSTATE = "53100"


class StorageError(UnavailableError):
    """The bucket cannot be reached, or has refused a request."""

    code = "storage_unavailable"


# A lost connection, a lock timeout, a transaction that the server ended, or an exhausted connection pool.
TRANSIENT_ERRORS = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError, StorageError)


def may_have_committed(error: Exception) -> bool:
    """Whether the connection was lost, and with it the answer to a commit."""
    return isinstance(error, exc.DBAPIError) and error.connection_invalidated


def is_disk_full(error: BaseException) -> bool:
    match error:
        case OSError():
            return error.errno in (errno.ENOSPC, errno.EDQUOT)
        case exc.DBAPIError(orig=sqlite3.Error(sqlite_errorcode=code)):
            return code == sqlite3.SQLITE_FULL
        case exc.DBAPIError(orig=driver_error):
            return getattr(driver_error, "sqlstate", None) == _DISK_FULL_SQLSTATE
    return False
