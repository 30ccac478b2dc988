"""Sets up `wardcast pull`: opens its destination, its state and the FHIR server, and runs the rounds."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event

from wardcast.app.model_sources import find_model_sources
from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import CLINICAL_RESOURCE_TYPES
from wardcast.ingest.pull.destinations import FolderDestination, KafkaDestination, PullDestination, ServiceDestination
from wardcast.ingest.pull.plan import PullPlan, choose_types
from wardcast.ingest.pull.rounds import Puller, PullSummary
from wardcast.ingest.pull.source import PullSource
from wardcast.ingest.pull.state import open_pull_state
from wardcast.progress import report_progress
from wardcast.records.times import format_instant
from wardcast.service.ehr.client import FhirClient
from wardcast.service.ehr.errors import EhrUnavailableError
from wardcast.service.logs import log
from wardcast.service.settings import Settings

KAFKA = "kafka"


def pull_from_server(
    url: str,
    plan: PullPlan,
    state_path: Path,
    *,
    to: str | None = None,
    models: Sequence[str] | None = None,
    site_file: Path | None = None,
    left_out: Sequence[str] = (),
    every: int | None = None,
    sleep: Callable[[float], object] | None = None,
) -> PullSummary:
    """Deliver what the FHIR server at `url` has. Then return or, given `every` in ms, follow it until a signal.

    `to` is the address of a running Wardcast, `KAFKA`, or a folder. The plan is narrowed to the resource types that
    the running Wardcast or else the `models` read, less those that are `left_out`.
    """
    settings = Settings.from_environment()
    to = _choose_destination(to, state_path, settings)
    FhirClient(url, settings, scopes="").close()  # a bad address or key is refused before anything is made
    with ExitStack() as stack:
        stopping = Event()  # wakes the threads that wait to send again
        stack.callback(stopping.set)
        sleep = sleep or stopping.wait
        if "://" in to:
            destination, types_read = _open_service(stack, to, settings, sleep)
        else:
            types_read = _list_types_read(models, site_file)
            destination = _open_kafka(stack) if to == KAFKA else FolderDestination(Path(to))
        plan = replace(plan, resource_types=choose_types(types_read, left_out))
        client = stack.enter_context(FhirClient(url, settings, scopes=plan.list_scopes(), sleep=sleep))
        state = stack.enter_context(open_pull_state(state_path, "/".join(filter(None, [client.base_url, plan.group]))))
        if checkpoints := state.load_checkpoints():
            resumed_from = format_instant(max(checkpoints.values()))
            log.info("Going on from %s. To fill a new store, give a new --state.", resumed_from)
        fetched_count = 0

        def report_fetched(count: int) -> None:
            nonlocal fetched_count
            fetched_count += count
            report_progress("Fetching", fetched_count)

        source = PullSource(client, state, plan, sleep, report_fetched)
        puller = Puller(source, destination, partial(report_progress, "Delivering"))
        if every is None:
            puller.catch_up()
        else:
            with suppress(SystemExit):  # a signal
                puller.follow(every)
        return puller.summary


def _choose_destination(to: str | None, state_path: Path, settings: Settings) -> str:
    """Return an address, `KAFKA` or a folder. A mistyped address must not become a folder of patients' data."""
    if not to:
        return KAFKA if settings.kafka else f"http://127.0.0.1:{os.environ.get('WARDCAST_PORT') or 8000}"
    if to.lower() == KAFKA:
        return KAFKA
    if "://" in to:
        return to
    if re.match(r"[\w.-]{2,}:", to):
        raise WardcastError(f"Give --to an address that starts with http:// or https://, or {KAFKA}, or a folder.")
    if Path(to).resolve() in state_path.resolve().parents:
        raise WardcastError("The folder must hold only what is to be replayed. Put --state outside it.")
    return to


def _open_kafka(stack: ExitStack) -> PullDestination:
    from wardcast.app.workflows.publishing import open_event_sender  # here, since Kafka's client is slow to load

    return KafkaDestination(stack.enter_context(open_event_sender()).send)


def _open_service(
    stack: ExitStack, address: str, settings: Settings, sleep: Callable[[float], object]
) -> tuple[PullDestination, set[str]]:
    """Connect to a running Wardcast. It gets its own token, and never the EHR's credentials."""
    own_settings = settings.model_copy(
        update={"ehr_client_id": None, "ehr_token": settings.pull_token, "ehr_origins": []}
    )
    base_url = address.rstrip("/").removesuffix("/fhir") + "/fhir"
    with FhirClient(base_url, own_settings, scopes="", attempts=3, sleep=sleep) as impatient_client:
        try:
            types_read = ServiceDestination(impatient_client).list_resource_types()
        except EhrUnavailableError as error:
            raise WardcastError(
                f"{error} Start `wardcast serve` there, or give --to its address, {KAFKA} or a folder."
            ) from None
    client = stack.enter_context(FhirClient(base_url, own_settings, scopes="", sleep=sleep))
    return ServiceDestination(client), types_read


def _list_types_read(models: Sequence[str] | None, site_file: Path | None) -> set[str]:
    """Return the resource types that the models, or those in WARDCAST_MODEL, read. With none, all that any could.

    But documents, which are every note in a chart, are pulled only for a model that is known to read them.
    """
    if not (models or os.environ.get("WARDCAST_MODEL")):
        return set(CLINICAL_RESOURCE_TYPES) - {"DocumentReference"}
    from wardcast.features.layout import Layout
    from wardcast.ingest.event_reader import EventReader
    from wardcast.ingest.mapping.site_file import read_site

    sources = find_model_sources(models)
    site = read_site(site_file, *(source.spec for source in sources))
    return {name for source in sources for name in EventReader(Layout(source.spec), site).resource_types}
