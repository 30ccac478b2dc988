"""The commands that serve: `serve` and `demo`."""

from contextlib import nullcontext
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from wardcast.app.signals import exit_on_signals
from wardcast.cli import options
from wardcast.cli.output import print_json

DEMO_MODEL = "icu-sepsis"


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
    from wardcast.app.wiring.embedded import start_embedded
    from wardcast.app.wiring.mllp import serve_mllp
    from wardcast.ingest.mapping.site_file import read_site
    from wardcast.service.auth.authenticator import Authenticator
    from wardcast.service.logs import start_logging
    from wardcast.service.settings import Settings
    from wardcast.service.web import listening
    from wardcast.shipped import load_model_source

    start_logging("serve")
    exit_on_signals()
    settings, sources = Settings.from_environment(), options.find_model_sources(models)
    access, wall = Authenticator(settings), clock == options.ClockKind.WALL
    beside = load_model_source(candidate) if candidate else None
    local = read_site(site, *(one.spec for one in (*sources, beside) if one))
    with (
        listening.open_listener(host, port, access, settings) as listener,
        start_embedded(
            sources, store, access, settings, use_wall_clock=wall, frozen=frozen, site=local, candidate=beside
        ) as run,
        serve_mllp(run.intake, host, mllp_port, settings) as more,
    ):
        url, versions = listening.listener_url(listener, settings), [one.version for one in run.updaters]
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
        listening.tune_interpreter_for_latency()
        listening.run_server(run.app, listener, settings)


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
    from wardcast.app.demo import drift_demo
    from wardcast.app.demo.simulated_feed import SimulatedFeed, with_revision_interval
    from wardcast.app.wiring.embedded import start_embedded
    from wardcast.service.auth.authenticator import Authenticator
    from wardcast.service.logs import log, start_logging
    from wardcast.service.settings import Settings
    from wardcast.service.web import listening
    from wardcast.shipped import SHIPPED_FOLDER, load_model_source
    from wardcast.simulation.ward import RESIDENT_PATIENT_ID, SimulatedWard, WardScenario
    from wardcast.updater.engine import alerting

    start_logging()
    exit_on_signals()
    settings, speed = Settings.from_environment(), speed or (4 if drift else 1)
    # A simulated patient's alert must never reach a real destination.
    access, settings = Authenticator(settings), settings.model_copy(update={"kafka": None, "webhooks": []})
    log.info("Admitting simulated patients. The first start also compiles the inference code.")
    if drift:
        scenario, source = drift_demo.load_scenario(), drift_demo.fit_demo_model(needs_approval=approve)
    else:
        scenario = WardScenario.read(SHIPPED_FOLDER / DEMO_MODEL / "ward.yaml")
        source = with_revision_interval(load_model_source(DEMO_MODEL), scenario.revise_every)
    feed = SimulatedFeed(SimulatedWard(source.spec, scenario, drift_start=drift_demo.CHANGE_TIME), speed)
    with (
        listening.open_listener("127.0.0.1", port, access, settings) as listener,
        TemporaryDirectory(prefix="wardcast-demo-") as folder,
        start_embedded(
            [source],
            store := f"{folder}/demo.db",
            access,
            settings,
            use_wall_clock=False,
            simulated_time=lambda: feed.now,
        ) as run,
        feed.run_in_background(run.intake),
        drift_demo.narrate_drift(run.updaters[0].store, run.updaters[0].stored_model) if drift else nullcontext(),
    ):
        url = listening.listener_url(listener, settings)
        with run.updaters[0].store.write() as connection:
            alerting.set_alerting(connection, run.updaters[0].stored_model, "the demo", enabled=True)
        if as_json:
            print_json(
                {
                    "url": url,
                    "model": source.spec.name,
                    "simulated": True,
                    "patient": RESIDENT_PATIENT_ID,
                    "store": store,
                }
            )
        else:
            print(f"A ward of {scenario.beds} simulated patients is live; an hour passes every {1 / speed:g} s.")
            print(f"Open {url}/{'pages/model' * drift} in a browser, or try:")
            paths = [
                "worklist?limit=3",
                f"patients/{RESIDENT_PATIENT_ID}/risk",
                f"patients/{RESIDENT_PATIENT_ID}/trajectory",
                "lessons",
            ]
            for path in ["drift", "decisions"] if drift else paths:
                print(f"  curl '{url}/{path}'")
            if drift:
                print(f"  wardcast model diff 1 --store {store}")
            print("Press Ctrl-C to stop.", flush=True)
        listening.tune_interpreter_for_latency()
        listening.run_server(run.app, listener, settings)
