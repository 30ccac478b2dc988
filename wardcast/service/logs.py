"""Logging that never holds patient data."""

import logging
import traceback

log = logging.getLogger("wardcast")


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    log.setLevel(logging.INFO)


def log_failure(what: str, error: BaseException) -> None:
    """Log an error's kind and where it was raised. Its message may quote a patient's data, so that stays out."""
    cause = getattr(getattr(error, "orig", None), "sqlite_errorname", "")
    log.error("%s: %s %s\n%s", what, type(error).__name__, cause, "".join(traceback.format_tb(error.__traceback__)))
