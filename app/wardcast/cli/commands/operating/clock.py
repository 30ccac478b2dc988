"""The `clock` commands, by which an operator mends a store whose clock has jumped."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from wardcast.app.stores import get_user_name
from wardcast.cli import options
from wardcast.cli.output import print_result
from wardcast.errors import WardcastError
from wardcast.records.times import ALWAYS, format_instant, parse_time_range, wall_clock_time

if TYPE_CHECKING:
    from wardcast.updater.lifecycle.rewinding import RewindPlan

app = Typer(help="Mend a store whose clock has jumped ahead.", no_args_is_help=True)

_MOST_STRAYS = 50
"""With more, the dates may be shifted on purpose, or the machine's own time may be wrong."""


@app.command()
def rewind(
    store: options.StoreLocation,
    to: Annotated[
        str | None, Option(metavar="TIME", help="Events after this time are wrongly dated. By default, now.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help=f"Go on even if over {_MOST_STRAYS} events would be taken out.")] = False,
    as_json: options.Json = False,
) -> None:
    """Take out events that are dated too far ahead, and set the clock back to the last of the rest."""
    from wardcast.store.database import open_store, parse_store_location
    from wardcast.store.registry import models
    from wardcast.updater.lifecycle import rewinding

    cutoff = parse_time_range(to)[1] if to else wall_clock_time()
    if isinstance(place := parse_store_location(store), Path) and not place.is_file():
        raise WardcastError(f"There is no store at {place}.")
    with open_store(store, updating=True) as opened, opened.write() as connection:
        names = models.list_names(connection)
        running = [models.load_by_name(connection, name).id for name in names]
        running += filter(None, (models.find_candidate_id(connection, name) for name in names))
        plans = [
            rewinding.plan_rewind(connection, models.load(connection, model_id), cutoff)
            for model_id in running
            if models.load_progress(connection, model_id).clock > cutoff + 1
        ]
        for plan in plans:
            _check(plan, is_confirmed=yes)
        results = [_summary(plan, rewinding.apply_rewind(connection, plan, get_user_name())) for plan in plans]
    line = (
        "The clock of {model} is back from {from} to {to}. Wrongly dated events taken out: {events}. "
        "Model versions undone: {versions}."
    )
    nothing = f"No clock is past {format_instant(cutoff)}, so nothing was changed. To go further back, give --to."
    print_result(as_json, {"rewound": results}, "\n".join(line.format(**result) for result in results) or nothing)


def _check(plan: "RewindPlan", *, is_confirmed: bool) -> None:
    name, cutoff = plan.stored_model.model.name, format_instant(plan.cutoff)
    if plan.new_clock == ALWAYS:
        raise WardcastError(
            f"Every event of {name} is dated after {cutoff}, so nothing would be left. If its dates are shifted on "
            "purpose, serve it with --clock events, or give the end of its history as --to. Otherwise use a new store."
        )
    if len(plan.misdated_resources) > _MOST_STRAYS and not is_confirmed:
        raise WardcastError(
            f"{len(plan.misdated_resources):,} events of {name} are dated after {cutoff}, and would be taken out for good. "
            "Check this machine's time, and add --yes to go on."
        )


def _summary(plan: "RewindPlan", undone_versions: int) -> dict[str, object]:
    return {
        "model": plan.stored_model.model.name,
        "from": format_instant(plan.old_clock),
        "to": format_instant(plan.new_clock),
        "events": len(plan.misdated_resources),
        "versions": undone_versions,
    }
