"""Logs are JSON lines on standard error. They never hold a feature's value."""

import json
import logging
import traceback
from datetime import UTC, datetime

logger = logging.getLogger("oddsmith")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage().strip(),
            **getattr(record, "details", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's message may quote users' data, so only its type and stack are kept.
            frames = traceback.extract_tb(error.__traceback__)
            entry["error"] = type(error).__name__
            entry["stack"] = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
        return json.dumps(entry)


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logger.setLevel(logging.INFO)


def log(event: str, **details: object) -> None:
    logger.info(event, extra={"details": details})


def log_failure(event: str, **details: object) -> None:
    """Logs the exception that is being handled."""
    logger.exception(event, extra={"details": details})
