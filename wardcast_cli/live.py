"""The commands that serve: `serve` and `demo`."""

from contextlib import nullcontext
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from wardcast_cli import options
from wardcast_cli.output import print_json
from wardcast_cli.signals import exit_on_signals

DEMO_MODEL = "icu-sepsis"


def serve(
    store: options.Store,
    models: options.Models = None,
    port: options.Port = 8000,
    host: options.Host = "127.0.0.1",
    clock: options.Clock = options.ClockKind.WALL,
    frozen: options.Frozen = False,
    site: options.Site = None,
    mllp_port: options.MllpPort = None,
    candidate: Annotated[str | None, Option(help="A changed MODEL to run beside it, until that is promoted.")] = None,
    as_json: options.Json = False,
) -> None:
    """Take events, serve risks and keep learning, in one process."""
    from ingest.site import read_site
    from wardcast.service import listening
    from wardcast.service.access import Access
    from wardcast.service.logs import start_logging
    from wardcast.service.settings import Settings
    from wardcast.shipped import find
    from wardcast_cli.embedded import embedded
    from wardcast_cli.receiving import mllp

    start_logging("serve")
    exit_on_signals()
    settings, sources = Settings.read(), options.sources(models)
    access, wall = Access(settings), clock == options.ClockKind.WALL
    beside = find(candidate) if candidate else None
    local = read_site(site, *(one.spec for one in (*sources, beside) if one))
    with (
        listening.listen(host, port, access, settings) as listener,
        embedded(sources, store, access, settings, wall=wall, frozen=frozen, site=local, candidate=beside) as run,
        mllp(run.intake, host, mllp_port, settings) as more,
    ):
        url, versions = listening.address(listener, settings), [one.version for one in run.updaters]
        if as_json:
            print_json(
                {
                    "url": url,
                    "model": versions[0].model.name,
                    "model_version": versions[0].number,
                    "models": [one.model.name for one in versions],
                    **more,
                }
            )
        else:
            told = "; ".join(f"{one.model.name}, version {one.number}" for one in versions)
            print(f"Serving {told}. The ward is at {url}/", flush=True)
        listening.shorten_pauses()
        listening.run(run.app, listener, settings)


def demo(
    port: options.Port = 8000,
    speed: Annotated[
        float | None, Option(min=0.001, max=24, help="Simulated hours to a second. By default 1, or 4 with --drift.")
    ] = None,
    drift: Annotated[bool, Option("--drift", help="Change the ward partway, and watch the model relearn.")] = False,
    approve: Annotated[bool, Option("--approve", help="With --drift, wait for you to approve the challenger.")] = False,
    as_json: options.Json = False,
) -> None:
    """Serve live sepsis risks for a simulated ward, while the model learns from it."""
    from updater import alerting
    from wardcast.service import listening
    from wardcast.service.access import Access
    from wardcast.service.logs import log, start_logging
    from wardcast.service.settings import Settings
    from wardcast.shipped import FOLDER, find
    from wardcast.simulation.ward import RESIDENT, Scenario, Ward
    from wardcast_cli import drifting
    from wardcast_cli.embedded import embedded
    from wardcast_cli.simulated import SimulatedFeed, with_schedule

    start_logging()
    exit_on_signals()
    settings, speed = Settings.read(), speed or (4 if drift else 1)
    # A simulated patient's alert must never reach a real destination.
    access, settings = Access(settings), settings.model_copy(update={"kafka": None, "webhooks": []})
    log.info("Admitting simulated patients. The first start also compiles the inference code.")
    if drift:
        scenario, source = drifting.scenario(), drifting.fitted_source(by_person=approve)
    else:
        scenario = Scenario.read(FOLDER / DEMO_MODEL / "ward.yaml")
        source = with_schedule(find(DEMO_MODEL), scenario.revise_every)
    feed = SimulatedFeed(Ward(source.spec, scenario, change=drifting.CHANGE), speed)
    with (
        listening.listen("127.0.0.1", port, access, settings) as listener,
        TemporaryDirectory(prefix="wardcast-demo-") as folder,
        embedded([source], store := f"{folder}/demo.db", access, settings, wall=False, latest=lambda: feed.now) as run,
        feed.running(run.intake),
        drifting.narrated(run.updaters[0].store, run.updaters[0].stored) if drift else nullcontext(),
    ):
        url = listening.address(listener, settings)
        with run.updaters[0].store.write() as connection:
            alerting.switch(connection, run.updaters[0].stored, "the demo", on=True)
        if as_json:
            print_json({"url": url, "model": source.spec.name, "simulated": True, "patient": RESIDENT, "store": store})
        else:
            print(f"A ward of {scenario.beds} simulated patients is live; an hour passes every {1 / speed:g} s.")
            print(f"Open {url}/{'pages/model' * drift} in a browser, or try:")
            paths = ["worklist?limit=3", f"patients/{RESIDENT}/risk", f"patients/{RESIDENT}/trajectory", "lessons"]
            for path in ["drift", "decisions"] if drift else paths:
                print(f"  curl '{url}/{path}'")
            if drift:
                print(f"  wardcast model diff 1 --store {store}")
            print("Press Ctrl-C to stop.", flush=True)
        listening.shorten_pauses()
        listening.run(run.app, listener, settings)
