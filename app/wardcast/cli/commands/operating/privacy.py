"""The commands for whoever answers for patients' data: `token`, `audit`, `erase` and `prune`."""

import secrets
import sys
from contextlib import ExitStack, closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wardcast.app.stores import get_user_name
from wardcast.app.workflows.output_files import replace_atomically
from wardcast.cli import options
from wardcast.cli.output import print_note, print_result
from wardcast.records.times import ALWAYS, NEVER, parse_duration, parse_time_range, to_datetime, wall_clock_time


class ScopeChoice(StrEnum):
    PUBLISH = "publish"
    READ = "read"
    ADMIN = "admin"
    MONITOR = "monitor"


def token(
    name: Annotated[str, Argument(help="Whose it is, for the audit trail.")],
    scope: Annotated[list[ScopeChoice], Option(case_sensitive=False, help="Repeatable.")],
    lasts: Annotated[str | None, Option(help="Such as 90d. By default it does not expire.")] = None,
    as_json: options.Json = False,
) -> None:
    """Make a token, and the entry for WARDCAST_TOKENS that holds its hash."""
    from wardcast.service.auth.static_tokens import format_token_entry

    secret, last_day = (
        secrets.token_hex(24),
        to_datetime(wall_clock_time() + parse_duration(lasts)).date() if lasts else None,
    )
    entry = format_token_entry(secret, name, dict.fromkeys(scope), last_day)
    print_result(
        as_json,
        {"token": secret, "entry": entry},
        f"Give this to {name}. It is not kept:\n  {secret}\nAdd this to WARDCAST_TOKENS, and restart:\n  {entry}",
    )


def audit(
    store: options.StoreLocation,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The NDJSON file to write. By default it is printed.")
    ] = None,
    patient: Annotated[str | None, Option(help="Only this patient, under all their ids.")] = None,
    since: Annotated[
        str | None, Option("--from", help="An ISO 8601 date or time, in UTC unless it says otherwise.")
    ] = None,
    until: Annotated[str | None, Option(help="Included, as --from is.")] = None,
    as_json: options.Json = False,
) -> None:
    """Export who read which patient, and who changed the model, as FHIR AuditEvents."""
    import msgspec

    from wardcast.serving.routes.audit_events import build_audit_event
    from wardcast.store.database import open_store
    from wardcast.store.privacy import audit as trail

    span = parse_time_range(since)[0] if since else ALWAYS, parse_time_range(until)[1] if until else NEVER
    with open_store(store) as opened, opened.read() as connection, ExitStack() as stack:
        file = (
            stack.enter_context(
                stack.enter_context(replace_atomically(output, protected_paths=[Path(store)])).open("wb")
            )
            if output
            else sys.stdout.buffer
        )
        names, after, count = trail.find_patient_ids(connection, patient) if patient else [], 0, 0
        is_array = as_json and not output
        file.write(b"[" * is_array)
        while page := trail.read_page(connection, after, 5000, names, *span):
            for after, entry in page:
                file.write(
                    b"," * (is_array and count > 0) + msgspec.json.encode(build_audit_event(after, entry)) + b"\n"
                )
                count += 1
        file.write(b"]\n" * is_array)
    if not count:
        print_note("No entry matches.")
    if output:
        print_result(as_json, {"events": count, "output": str(output)}, f"Wrote {count:,} events to {output}.")


def erase(
    patient: Annotated[str, Argument(help="Any id that the API takes, such as p1 or mrn:700003.")],
    store: options.StoreLocation,
    unseen: Annotated[bool, Option("--unseen", help="Bar the id even if the store holds nothing under it.")] = False,
    allow_again: Annotated[bool, Option("--allow-again", help="Take an erased patient's events again.")] = False,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """Erase a patient from every model for good, take back their lessons, and drop their events from now on."""
    from wardcast.service.settings import Settings
    from wardcast.store.caching.cache import NoCache, RiskCache
    from wardcast.store.caching.redis_cache import RedisCache
    from wardcast.store.database import open_store
    from wardcast.updater.privacy import erasure

    with open_store(store) as opened, ExitStack() as stack:
        if allow_again:
            erasure.lift_erasure_block(opened, patient, by or get_user_name())
            return print_result(as_json, {"allowed": True}, "Their events are taken again. What was erased stays so.")
        cache: RiskCache = NoCache()
        if url := Settings.from_environment().redis:
            cache = stack.enter_context(closing(RedisCache(url.get_secret_value())))
        done = erasure.erase_patient(opened, cache, patient, by or get_user_name(), allow_unseen=unseen)._asdict()
    print_note("Kafka, backups and exported models keep what they had.")
    told = "Erased. Ids: {names}. Lessons: {lessons:,}, in {versions:,} versions. Dead letters: {dead_letters:,}."
    return print_result(as_json, done, told.format(**done))


def prune(
    store: options.StoreLocation,
    keep: Annotated[str, Option(envvar="WARDCAST_RETENTION", help="How long to keep what has ended, such as 90d.")],
    model: options.StoredModelName = None,
    as_json: options.Json = False,
) -> None:
    """Delete ended episodes and old versions now, as a running service does with WARDCAST_RETENTION."""
    from wardcast.store.database import open_store
    from wardcast.store.registry import models
    from wardcast.updater.privacy import retention

    with open_store(store) as opened:
        with opened.read() as connection:
            chosen = [
                models.load_by_name(connection, name).model
                for name in ([model] if model else models.list_names(connection))
            ]
        print_note(*retention.describe_extended_retention(chosen, parse_duration(keep)))
        for one in chosen:
            retention.apply_retention(opened, one.name, parse_duration(keep))
    names = [one.name for one in chosen]
    print_result(as_json, {"pruned": names}, f"Pruned {', '.join(names)}. The freed space will be used again.")
