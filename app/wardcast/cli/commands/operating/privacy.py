"""The commands for whoever answers for patients' data: `token`, `audit`, `erase` and `prune`.

In what `erase` prints, *lessons* are the patient's training examples, which are unlearned, and *dead letters* are their
refused events.
"""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wardcast.cli import options
from wardcast.cli.output import print_note, print_result
from wardcast.phrases import phrase_count
from wardcast.records.times import ALWAYS, NEVER, parse_duration, parse_time_range


class ScopeChoice(StrEnum):
    """What a token may be allowed to do."""

    PUBLISH = "publish"
    READ = "read"
    ADMIN = "admin"
    MONITOR = "monitor"


def token(
    name: Annotated[str, Argument(help="Whose it is, for the audit trail.")],
    scope: Annotated[list[ScopeChoice], Option(case_sensitive=False, help="What it allows. Repeatable.")],
    lasts: Annotated[str | None, Option(help="Such as 90d. By default it does not expire.")] = None,
    as_json: options.Json = False,
) -> None:
    """Make a token, and the entry for WARDCAST_TOKENS that holds its hash."""
    from wardcast.app.operations.tokens import issue_token

    issued = issue_token(name, scope, parse_duration(lasts) if lasts else None)
    print_result(
        as_json,
        issued._asdict(),
        f"Give this to {name}. It is not kept:\n  {issued.token}\n"
        f"Add this to WARDCAST_TOKENS, and restart:\n  {issued.entry}",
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
    from wardcast.app.operations.audit_export import export_audit_trail

    count = export_audit_trail(
        store,
        output or sys.stdout.buffer,
        patient_id=patient,
        since=parse_time_range(since)[0] if since else ALWAYS,  # `ALWAYS` and `NEVER` set no limit
        until=parse_time_range(until)[1] if until else NEVER,
        as_array=as_json and not output,  # --json promises one value on standard output
    )
    if not count:
        print_note("No entry matches.")
    if output:
        print_result(
            as_json, {"events": count, "output": str(output)}, f"Wrote {phrase_count(count, 'event')} to {output}."
        )


def erase(
    patient: Annotated[str, Argument(help="Any id that the API takes, such as p1 or mrn:700003.")],
    store: options.StoreLocation,
    unseen: Annotated[bool, Option("--unseen", help="Bar the id even if the store holds nothing under it.")] = False,
    allow_again: Annotated[bool, Option("--allow-again", help="Take an erased patient's events again.")] = False,
    by: options.DecidedBy = None,
    as_json: options.Json = False,
) -> None:
    """Erase a patient from every model for good, take back their lessons, and drop their events from now on."""
    from wardcast.app.operations.deletion import allow_patient_again, erase_patient

    if allow_again:
        allow_patient_again(store, patient, by)
        print_result(as_json, {"allowed": True}, "Their events are taken again. What was erased stays so.")
        return
    erased = erase_patient(store, patient, allow_unseen=unseen, by=by)
    print_note("Kafka, backups and exported models keep what they had.")
    print_result(
        as_json,
        erased._asdict(),
        f"Erased. Ids: {erased.names}. Lessons: {erased.lessons:,}, in {phrase_count(erased.versions, 'version')}. "
        f"Dead letters: {erased.dead_letters:,}. Events kept for unmapped codes: {erased.unmapped_events:,}.",
    )


def prune(
    store: options.StoreLocation,
    keep: Annotated[str, Option(envvar="WARDCAST_RETENTION", help="How long to keep what has ended, such as 90d.")],
    model: options.StoredModelName = None,
    as_json: options.Json = False,
) -> None:
    """Delete ended episodes and old versions now, as a running service does with WARDCAST_RETENTION."""
    from wardcast.app.operations.deletion import prune_store

    names = prune_store(store, model, parse_duration(keep))
    print_result(as_json, {"pruned": names}, f"Pruned {', '.join(names)}. The freed space will be used again.")
