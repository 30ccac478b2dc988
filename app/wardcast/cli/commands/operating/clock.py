"""The `clock` commands, by which an operator mends a store whose clock has jumped.

The *clock* is the time up to which a model has processed its patients. When it follows the events' own times, one event
with a wrong year moves it far ahead, and every real measurement then looks old.
"""

from typing import Annotated

from typer import Option, Typer

from wardcast.cli import options
from wardcast.cli.output import print_result
from wardcast.records.times import format_instant, parse_time_range, wall_clock_time

app = Typer(help="Mend a store whose clock has jumped ahead.", no_args_is_help=True)

_MOST_EVENTS = 50
"""To take out more needs `--yes`: the dates may be shifted on purpose, or the machine's own time may be wrong."""


@app.command()
def rewind(
    store: options.StoreLocation,
    to: Annotated[
        str | None, Option(metavar="TIME", help="Events after this time are wrongly dated. By default, now.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help=f"Go on even if over {_MOST_EVENTS} events would be taken out.")] = False,
    as_json: options.Json = False,
) -> None:
    """Take out events that are dated too far ahead, and set the clock back to the last of the rest."""
    from wardcast.app.operations.clock import rewind_clocks

    cutoff = parse_time_range(to)[1] if to else wall_clock_time()  # a date alone includes its whole day
    results = [
        {
            "model": rewound.model_name,
            "from": format_instant(rewound.old_clock),
            "to": format_instant(rewound.new_clock),
            "events": rewound.removed_events,
            "versions": rewound.undone_versions,
        }
        for rewound in rewind_clocks(store, cutoff, most_events=None if yes else _MOST_EVENTS)
    ]
    line = (
        "The clock of {model} is back from {from} to {to}. Wrongly dated events taken out: {events}. "
        "Model versions undone: {versions}."
    )
    nothing = f"No clock is past {format_instant(cutoff)}, so nothing was changed. To go further back, give --to."
    print_result(as_json, {"rewound": results}, "\n".join(line.format(**result) for result in results) or nothing)
