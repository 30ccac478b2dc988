"""The commands that run everything in one process: `serve` and `demo`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from wardcast.cli import options
from wardcast.cli.output import print_json
from wardcast.cli.signals import exit_on_signals
from wardcast.progress import report_progress
from wardcast.service.logs import start_logging

if TYPE_CHECKING:
    from wardcast.app.demo.demo_server import RunningDemo


def serve(
    store: options.StoreLocation,
    models: options.ModelNamesOrPaths = None,
    port: options.Port = 8000,
    host: options.Host = "127.0.0.1",
    clock: options.Clock = options.ClockKind.WALL,
    frozen: options.Frozen = False,
    site: options.SiteFile = None,
    mllp_port: options.MllpPort = None,
    candidate: Annotated[str | None, Option(help="A changed MODEL to run beside it, until that is promoted.")] = None,
    as_json: options.Json = False,
) -> None:
    """Take events, serve risks and keep learning, in one process."""
    start_logging("serve")
    report_progress("Starting")
    from wardcast.app.wiring.embedded import start_embedded_server

    exit_on_signals()
    with start_embedded_server(
        models,
        store,
        host=host,
        port=port,
        mllp_port=mllp_port,
        use_wall_clock=clock == options.ClockKind.WALL,
        frozen=frozen,
        site_file=site,
        candidate_model=candidate,
    ) as (server, pipeline):
        versions = [updater.version for updater in pipeline.updaters]
        if as_json:
            mllp = {"mllp_port": server.mllp_port} if server.mllp_port else {}
            print_json(
                {
                    "url": server.url,
                    "model": versions[0].model.name,
                    "model_version": versions[0].number,
                    "models": [version.model.name for version in versions],
                    **mllp,
                }
            )
        else:
            served = "; ".join(f"{version.model.name}, version {version.number}" for version in versions)
            print(f"Serving {served}. The ward is at {server.url}/", flush=True)
        server.run()


def demo(
    port: options.Port = 8000,
    models: Annotated[
        list[str] | None, Option("--model", help="Run this model in place of the four. Repeat it for several.")
    ] = None,
    speed: Annotated[
        float | None, Option(min=0.001, max=24, help="Simulated hours to a second. By default 1, or 4 with --drift.")
    ] = None,
    drift: Annotated[bool, Option("--drift", help="Change the ward partway, and watch the model relearn.")] = False,
    approve: Annotated[bool, Option("--approve", help="With --drift, wait for you to approve the challenger.")] = False,
    as_json: options.Json = False,
) -> None:
    """Serve live risks for a simulated hospital, while its four models learn from it."""
    start_logging()
    report_progress("Starting")
    from wardcast.app.demo.demo_server import start_demo

    exit_on_signals()
    hours_a_second = speed or (4 if drift else 1)
    with start_demo(port, hours_a_second, models=models, drift=drift, needs_approval=approve) as running:
        if as_json:
            print_json(
                {
                    "url": running.server.url,
                    "model": running.model_names[0],
                    "models": running.model_names,
                    "simulated": True,
                    "patient": running.example_patient_id,
                    "store": running.store_path,
                }
            )
        else:
            _print_things_to_try(running, hours_a_second, drift=drift)
        running.server.run()


def _print_things_to_try(running: "RunningDemo", hours_a_second: float, *, drift: bool) -> None:
    url = running.server.url
    if drift:
        page = "pages/model"
        paths = ["drift", "decisions"]
    else:
        page = ""
        patient = f"patients/{running.example_patient_id}"
        paths = ["worklist?limit=3", f"{patient}/risk", f"{patient}/trajectory", "lessons"]
        paths += [f"worklist?limit=3&model={name}" for name in running.model_names[1:]]
    place = "ward" if drift else "hospital"
    print(f"A simulated {place} of {running.beds} beds is live; an hour passes every {1 / hours_a_second:g} s.")
    print(f"It runs {', '.join(running.model_names)}.")
    print(f"Open {url}/{page} in a browser, or try:")
    for path in paths:
        print(f"  curl '{url}/{path}'")
    if drift:
        print(f"  wardcast model diff 1 --store {running.store_path}")
    print("Press Ctrl-C to stop.", flush=True)
