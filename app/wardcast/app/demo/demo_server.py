"""Starts what `wardcast demo` serves: the embedded pipeline on a temporary store, fed by a simulated ward."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

from wardcast.app.demo import drift_demo
from wardcast.app.demo.simulated_feed import DEMO_MODEL, SimulatedFeed, load_sepsis_scenario
from wardcast.app.wiring.embedded import start_embedded
from wardcast.app.wiring.http_server import HttpServer
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.logs import log
from wardcast.service.settings import Settings
from wardcast.service.web.listening import open_listener
from wardcast.shipped import ModelSource, load_model_source
from wardcast.simulation.ward import RESIDENT_PATIENT_ID, SimulatedWard
from wardcast.updater.engine.alerting import set_alerting
from wardcast.versions.model import Model


@dataclass(frozen=True)
class RunningDemo:
    """A simulated ward that is live. It answers requests once `server.run()` is called."""

    server: HttpServer
    model_name: str
    store_path: str
    beds: int
    example_patient_id: str = RESIDENT_PATIENT_ID


@contextmanager
def start_demo(
    port: int, hours_a_second: float, *, drift: bool = False, needs_approval: bool = False
) -> Iterator[RunningDemo]:
    """Run the sepsis ward on loopback or, with `drift`, the ward of `drift_demo`. The store is deleted at the end.

    `hours_a_second` simulated hours pass in each real second. With `needs_approval`, the model that is relearned after
    the drift waits for a person to promote it.
    """
    settings = Settings.from_environment()
    authenticator = Authenticator(settings)
    # A simulated patient's alert must never reach a real destination.
    settings = settings.model_copy(update={"kafka": None, "webhooks": []})
    log.info("Admitting simulated patients. The first start also compiles the inference code.")
    if drift:
        scenario = drift_demo.load_scenario()
        source = drift_demo.fit_demo_model(needs_approval=needs_approval)
    else:
        scenario = load_sepsis_scenario()
        source = _replace_revision_interval(load_model_source(DEMO_MODEL), scenario.revise_every)
    feed = SimulatedFeed(SimulatedWard(source.spec, scenario, drift_start=drift_demo.CHANGE_TIME), hours_a_second)

    with ExitStack() as stack:
        listener = stack.enter_context(open_listener("127.0.0.1", port, authenticator, settings))
        folder = stack.enter_context(TemporaryDirectory(prefix="wardcast-demo-"))
        store_path = f"{folder}/demo.db"
        pipeline = stack.enter_context(
            start_embedded(
                [source], store_path, authenticator, settings, use_wall_clock=False, simulated_time=lambda: feed.now
            )
        )
        [updater] = pipeline.updaters
        stack.enter_context(feed.run_in_background(pipeline.intake))
        if drift:
            stack.enter_context(drift_demo.narrate_drift(updater.store, updater.stored_model))
        with updater.store.write() as connection:
            set_alerting(connection, updater.stored_model, "the demo", enabled=True)
        yield RunningDemo(HttpServer(pipeline.app, listener, settings), source.spec.name, store_path, scenario.beds)


def _replace_revision_interval(source: ModelSource, revise_every: int) -> ModelSource:
    """Return the source with a model that learns every `revise_every` ms, so that a viewer soon sees new versions."""
    learning = source.spec.learning.model_copy(update={"revise_every": revise_every})
    spec = source.spec.model_copy(update={"learning": learning})
    fitted = source.fitted
    if fitted:
        model = Model(source.text, source.name, fitted.version.model.cuts, spec)
        fitted = replace(fitted, version=fitted.version.with_model(model))
    return replace(source, spec=spec, fitted=fitted)
