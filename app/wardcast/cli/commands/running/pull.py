"""The commands for reading from a FHIR server: `pull`, and `ehr-key` for signing in to one."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from wardcast.cli import options
from wardcast.cli.output import print_json, print_note, print_result
from wardcast.cli.signals import exit_on_signals
from wardcast.errors import WardcastError
from wardcast.phrases import phrase_count
from wardcast.records.times import DAY, SECOND, parse_duration, parse_time_range, wall_clock_time
from wardcast.service.logs import start_logging

if TYPE_CHECKING:
    from wardcast.ingest.pull.rounds import PullSummary


class BackfillMethod(StrEnum):
    """How the past is fetched."""

    AUTO = "auto"
    EXPORT = "export"
    SEARCH = "search"


class FollowMethod(StrEnum):
    """How changes are found."""

    AUTO = "auto"
    HISTORY = "history"
    SEARCH = "search"
    EXPORT = "export"


def pull(
    url: Annotated[str, Argument(help="The FHIR server's base URL. WARDCAST_EHR_* say how to sign in.")],
    to: Annotated[
        str | None,
        Option(
            help="The address of a running Wardcast, kafka, or a folder for replay. "
            "By default kafka if WARDCAST_KAFKA is set, and else `serve` on this machine."
        ),
    ] = None,
    state: Annotated[Path, Option(help="The file in which the pull keeps its place.")] = Path("wardcast-pull.db"),
    once: Annotated[bool, Option("--once", help="Stop once it has caught up.")] = False,
    group: Annotated[str | None, Option(help="Only the patients of this Group's id, or of List/ID.")] = None,
    since: Annotated[
        str | None, Option(help="Back-fill results and treatments only from a date, or for a length such as 90d.")
    ] = None,
    search: Annotated[
        list[str] | None, Option(help="Narrow a type, as in Observation?category=laboratory. Repeatable.")
    ] = None,
    without: Annotated[list[str] | None, Option(metavar="TYPE", help="Do not pull this type. Repeatable.")] = None,
    models: Annotated[
        list[str] | None, Option("--model", help="For kafka or a folder: only the types that this model reads.")
    ] = None,
    site: options.SiteFile = None,
    backfill: Annotated[BackfillMethod, Option(help="By default, export if the server can.")] = BackfillMethod.AUTO,
    follow: Annotated[FollowMethod, Option(help="By default, history if the server has it.")] = FollowMethod.AUTO,
    every: Annotated[str, Option(help="The pause between looks for changes.")] = "1min",
    overlap: Annotated[str, Option(help="How far back each look goes, for writes that commit late.")] = "5min",
    page_size: Annotated[int, Option(min=1, max=10_000, help="Resources to ask for in a page.")] = 500,
    allow_gaps: Annotated[
        bool, Option("--allow-gaps", help="Go on when the server says that an answer is incomplete.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Back-fill from a FHIR server, and then follow its changes. Run it again to resume."""
    start_logging(None if once else "pull")
    from wardcast.app.workflows.pulling import pull_from_server
    from wardcast.ingest.pull.plan import PullPlan, parse_group

    plan = PullPlan(
        group=parse_group(group) if group is not None else None,
        searches=tuple(search or ()),
        since=_parse_since(since) if since is not None else None,
        backfill=backfill,
        follow=follow,
        overlap=_parse_pause("--overlap", overlap),
        page_size=page_size,
        allows_gaps=allow_gaps,
    )
    pause = _parse_pause("--every", every)
    if not once:
        exit_on_signals()
    summary = pull_from_server(
        url,
        plan,
        state,
        to=to,
        models=models,
        site_file=site,
        left_out=without or (),
        every=None if once else pause,
    )
    print_result(as_json, summary, _describe_summary(summary))
    if once and summary.unread_patients:
        print_note(f"The server withheld {summary.unread_patients:,} of the charts. The next run asks for them again.")
        raise Exit(1)


def _parse_since(text: str) -> int:
    """Return the time that `--since` means. A length runs to the start of a day, so a rerun can resume the export."""
    now = wall_clock_time()
    try:
        since = (now - parse_duration(text)) // DAY * DAY if text[-1:].islower() else parse_time_range(text)[0]
    except ValueError:
        since = None
    if since is None or since > now:
        raise WardcastError("Give --since a date that has passed, such as 2025-01-31, or a length such as 90d.")
    return since


def _parse_pause(option: str, text: str) -> int:
    length = parse_duration(text)
    if length < SECOND:
        raise WardcastError(f"Give {option} at least 1s.")
    return length


def _describe_summary(summary: "PullSummary") -> str:
    sentence = (
        f"Delivered {phrase_count(summary.resources, 'resource')} and {phrase_count(summary.deletions, 'deletion')}"
    )
    if summary.checkpoint:
        sentence += f", up to {summary.checkpoint}"
    return sentence + (f"; {summary.refused:,} were refused." if summary.refused else ".")


def ehr_key(as_json: options.Json = False) -> None:
    """Print the public half of WARDCAST_EHR_KEY as a JSON Web Key Set, to register with the EHR."""
    from wardcast.service.ehr.signing_key import read_signing_key
    from wardcast.service.settings import Settings

    settings = Settings.from_environment()
    if not settings.ehr_key:
        raise WardcastError(
            "Name a private key's file in WARDCAST_EHR_KEY. Make one with `openssl genrsa -out ehr-key.pem 3072`."
        )
    print_json(read_signing_key(settings.ehr_key, settings.ehr_key_id).public_key_set())
