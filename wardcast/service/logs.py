"""Logging that never holds patient data.

An exception's message may quote a patient's id or measurements. So an exception is logged as its type and its stack
trace, and never with its message. A command calls `start_logging` once. Other code uses `log` and `log_failure`.
"""

import json
import logging
import threading
import traceback

from wardcast.records.times import SECOND, format_instant

log = logging.getLogger("wardcast")

# Faust names a class's logger after its module, so Wardcast's subclasses of Faust's classes are listed too.
_KAFKA_LOGGERS = ("aiokafka", "faust", "kafka", "mode", "wardcast.service.kafka.faust_app")


def start_logging(service: str | None = None) -> None:
    """Log to standard error: as lines of JSON if a `service` is named, and otherwise as text.

    Wardcast logs from INFO up, and libraries from WARNING up. Python's warnings and the uncaught exceptions of threads
    go to the same log.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(service) if service else _TextFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    threading.excepthook = _log_thread_failure
    silence_kafka_loggers()


def is_logging_json() -> bool:
    """Return whether `start_logging` has started a service's log."""
    return any(isinstance(handler.formatter, _JsonFormatter) for handler in logging.getLogger().handlers)


def silence_kafka_loggers() -> None:
    """Turn off the logs of the Kafka client libraries.

    They log each retry, and some quote the Kafka message. Every failure that matters is also raised, and Wardcast
    logs it where it is caught.
    """
    for name in _KAFKA_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def log_failure(what: str, error: BaseException) -> None:
    """Log the sentence `what` as an error, with the exception's type and stack trace but not its message."""
    log.error("%s", what, extra={"failure": _describe_error(error)})


def _log_thread_failure(uncaught: threading.ExceptHookArgs) -> None:
    """Log a thread's uncaught exception, unless the thread was only cancelled or asked to exit."""
    if isinstance(uncaught.exc_value, Exception):
        log_failure("A thread failed.", uncaught.exc_value)


class _JsonFormatter(logging.Formatter):
    """Writes each record as one JSON object, for a log collector."""

    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": format_instant(int(record.created * SECOND)),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(entry | _failure_fields(record))


class _TextFormatter(logging.Formatter):
    """Writes each record as a line for a terminal, with any error's type and stack trace under it."""

    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {record.levelname} {record.getMessage()}"
        return "\n".join([line, *_failure_fields(record).values()])


def _failure_fields(record: logging.LogRecord) -> dict[str, str]:
    """Return a record's `error` and `trace`, if a library's `exc_info` or `log_failure` gave it an exception."""
    error = record.exc_info[1] if record.exc_info else None
    if error:
        return _describe_error(error)
    return getattr(record, "failure", {})


def _describe_error(error: BaseException) -> dict[str, str]:
    """Return an exception's type and where it was raised. Its message may quote a patient's data, so that stays out."""
    cause = getattr(error, "orig", None) or error  # SQLAlchemy keeps the database driver's exception in `orig`
    sqlite_code = getattr(cause, "sqlite_errorname", "")
    return {
        "error": f"{type(cause).__name__} {sqlite_code}".strip(),
        "trace": "".join(traceback.format_tb(error.__traceback__)),
    }
