"""Reports, for the feeds page, which site file is in force and which events are kept for their unmapped codes."""

from typing import Any

from msgspec import Struct, structs
from sqlalchemy import Connection

from wardcast.records.events import UnmappedCode
from wardcast.records.times import format_duration, format_instant, wall_clock_time
from wardcast.scoring.patient_banner import join_display_text
from wardcast.store.feeds import site_states, unmapped_events

_MAX_CODES_LISTED = 200


class KeptEventsReport(Struct):
    """The events that are kept because no model binds one of their codes. They belong to the whole store."""

    keep_for: str | None  # a duration, or "off". This and the limit are None if nothing that reads events is running
    limit_bytes: int | None
    events: int
    bytes: int
    oldest: str | None  # when it was received
    dropped: int  # for the limit on size, in the last week
    is_recovering: bool
    codes: list[dict[str, Any]]  # the commonest, each with `until`, when its oldest event may go
    recovered: list[dict[str, Any]]  # in the last week


def describe_site_files(connection: Connection) -> list[dict[str, Any]]:
    """Return the state of the site file in each running process that reads it, those with a problem first."""
    processes = site_states.list_running(connection, wall_clock_time())
    processes.sort(key=lambda process: (not process.site_file.problem, process.service, process.host))
    return [
        {
            "service": process.service,
            "host": process.host,
            **structs.asdict(process.site_file),
            "loaded": _format_if_known(process.site_file.loaded),
            "problem_since": _format_if_known(process.site_file.problem_since),
        }
        for process in processes
    ]


def describe_kept_events(connection: Connection) -> KeptEventsReport:
    """Return what is kept, and what has lately been recovered or dropped. Where limits differ, the lowest holds."""
    keepers = [
        process.keeping for process in site_states.list_running(connection, wall_clock_time()) if process.keeping
    ]
    period = min((keeper.period for keeper in keepers), default=None)
    oldest = unmapped_events.find_oldest_receipt(connection)
    codes = []
    for count in unmapped_events.list_code_counts(connection, "code", _MAX_CODES_LISTED):
        since = max(count.first_hour, oldest or 0)
        until = None if period is None else format_instant(since + period)
        codes.append(
            {**_describe_code(count.code), "events": count.total, "since": format_instant(since), "until": until}
        )
    keep_for = None
    if period is not None:
        keep_for = format_duration(period) if period else "off"
    return KeptEventsReport(
        keep_for=keep_for,
        limit_bytes=min((keeper.max_bytes for keeper in keepers), default=None),
        events=unmapped_events.sum_counts(connection, "events"),
        bytes=unmapped_events.sum_counts(connection, "bytes"),
        oldest=_format_if_known(oldest),
        dropped=unmapped_events.sum_counts(connection, "dropped"),
        is_recovering=any(keeper.is_recovering for keeper in keepers),
        codes=codes,
        recovered=[
            {**_describe_code(count.code), "events": count.total, "at": format_instant(count.last_hour)}
            for count in unmapped_events.list_code_counts(connection, "recovered", _MAX_CODES_LISTED)
        ],
    )


def _describe_code(code: UnmappedCode) -> dict[str, str | None]:
    """Return a sender's texts, tidied for display as the last day's unmapped codes are."""
    return {field: join_display_text(text) for field, text in code._asdict().items()}


def _format_if_known(time: int | None) -> str | None:
    return None if time is None else format_instant(time)
