"""Logging that never holds patient data."""

import json
import logging
import threading
import traceback

from wardcast.records.times import format_instant

log = logging.getLogger("wardcast")


class _Json(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": format_instant(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(entry | _failure(record))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {record.levelname} {record.getMessage()}"
        return "\n".join([line, *_failure(record).values()])


def _failure(record: logging.LogRecord) -> dict[str, str]:
    error = record.exc_info and record.exc_info[1]
    return _described(error) if error else getattr(record, "failure", {})


def _described(error: BaseException) -> dict[str, str]:
    """Give an error's kind and where it was raised. Its message may quote a patient's data, so that stays out."""
    cause = getattr(error, "orig", None) or error
    code = getattr(cause, "sqlite_errorname", "")
    return {
        "error": f"{type(cause).__name__} {code}".strip(),
        "trace": "".join(traceback.format_tb(error.__traceback__)),
    }


def start_logging(service: str | None = None) -> None:
    """Log to standard error: as JSON for a `service`, and otherwise as text."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json(service) if service else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    threading.excepthook = _thread_failed
    silence_kafka_loggers()


def _thread_failed(failed: threading.ExceptHookArgs) -> None:
    if isinstance(failed.exc_value, Exception):  # not one that was cancelled or told to exit
        log_failure("A thread failed.", failed.exc_value)


def silence_kafka_loggers() -> None:
    """These log each retry, some with the message in hand. Every failure that matters is raised, and logged here."""
    for name in ("aiokafka", "faust", "kafka", "mode", "wardcast.service.kafka.faust_app"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def log_failure(what: str, error: BaseException) -> None:
    log.error("%s", what, extra={"failure": _described(error)})
