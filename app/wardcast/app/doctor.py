"""The checks behind `wardcast doctor`: of the settings, the models, the store, Redis and Kafka.

Each result that is not OK names its cure. The checks create and alter no topic, and store nothing.

On Kafka, `ingest` reads the *events* topic (messages as they were sent) and writes the *facts* topic (the values read
from them), which `updater` applies to the store. The store, not Kafka, keeps how far each has read. A model's *clock*
is the time up to which it has processed its patients: it follows the machine's time (`wall`) or the events' own
(`events`).
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError
from redis import AuthenticationError, RedisError

from wardcast.app.model_sources import find_model_sources
from wardcast.errors import WardcastError, suggest_choice
from wardcast.ingest.mapping.imported_codes import import_codes
from wardcast.ingest.mapping.site_file import read_site
from wardcast.phrases import phrase_count
from wardcast.records.times import ALWAYS, DAY, SECOND, format_duration, format_instant, wall_clock_time
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.background.pipeline_lag import MAX_CLOCK_LEAD
from wardcast.service.kafka import recovery
from wardcast.service.kafka.topics import (
    MAX_MESSAGE_BYTES,
    REQUIRED_TOPIC_CONFIG,
    TopicAdmin,
    TopicMetadata,
    open_topic_admin,
)
from wardcast.service.settings import ENV_PREFIX, Settings
from wardcast.service.web.listening import check_exposure, create_tls_context
from wardcast.shipped import ModelSource
from wardcast.store.alerting import deliveries
from wardcast.store.caching import redis_cache
from wardcast.store.caching.cache import RISK_TTL_SECONDS
from wardcast.store.database import EmptyStoreError, Store, open_store
from wardcast.store.delivery import chart_rows
from wardcast.store.feeds import dead_letters
from wardcast.store.feeds.partitions import PartitionProgress, TopicKind
from wardcast.store.learning import holds, labels
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql import schema
from wardcast.updater.lifecycle.registration import would_replace_model
from wardcast.updater.lifecycle.shipped_upgrades import list_upgrade_notices

_OTHER_VARIABLES = ("model", "store", "host", "port", "clock", "frozen", "site", "mllp_port", "candidate", "test_data")
"""The WARDCAST_ variables that are not fields of `Settings`. Commands read most of them as options."""
_Port = Annotated[int, Field(ge=0, le=65535)]
_SHORTEST_RETENTION = 3 * DAY


class CheckStatus(StrEnum):
    """How a check ended. Only a problem makes `doctor` fail."""

    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


class CheckResult(NamedTuple):
    """One line of the report: what was checked, how that ended, and a sentence for the operator."""

    check: str
    verdict: CheckStatus
    detail: str


def run_checks(model_names: list[str] | None, location: str | None, host: str) -> Iterator[CheckResult]:
    """Yield the result of every check, for services that would run these models on this store and listen on `host`."""
    yield from _check_variable_names()
    try:
        settings = Settings.from_environment()
    except WardcastError as error:
        yield _problem("settings", str(error))
        return
    yield _attempt("settings", lambda: _check_settings(settings, location, host))

    sources = []
    try:
        sources = find_model_sources(model_names)
        yield _check_site_file(sources)
    except (WardcastError, OSError) as error:
        yield _problem("model", str(error))

    with ExitStack() as stack:
        store = None
        stored_models = []
        try:
            if not location:
                raise WardcastError("Set WARDCAST_STORE.")
            store = stack.enter_context(open_store(location, migrating=False))
            schema_result = _check_schema(store)
            yield schema_result
            if schema_result.verdict == CheckStatus.OK:
                yield from _check_deliveries(store)
                for source in sources:
                    if stored := _find_stored_model(store, source):
                        yield from _check_stored_model(store, source, stored)
                        stored_models.append(stored)
        except EmptyStoreError as error:
            yield _ok("store", str(error))
        except WardcastError as error:
            yield _problem("store", str(error))

        if redis_url := settings.redis:
            yield _attempt("redis", lambda: _check_redis(redis_url.get_secret_value()))
        if settings.kafka is not None:
            yield from _check_kafka(settings, store, stored_models)
        elif location and "://" in location and not location.startswith("sqlite"):
            yield _warning("kafka", "WARDCAST_KAFKA is not set. `wardcast run` needs it; `serve` does not.")


def _ok(check: str, detail: str) -> CheckResult:
    return CheckResult(check, CheckStatus.OK, detail)


def _warning(check: str, detail: str) -> CheckResult:
    return CheckResult(check, CheckStatus.WARNING, detail)


def _problem(check: str, detail: str) -> CheckResult:
    return CheckResult(check, CheckStatus.PROBLEM, detail)


def _attempt(check: str, run_check: Callable[[], str]) -> CheckResult:
    """Run a check that returns its sentence if all is well, and raises its problem if not."""
    try:
        return _ok(check, run_check())
    except WardcastError as error:
        return _problem(check, str(error))


def _read_variable(name: str) -> str:
    """Return the value of WARDCAST_`name`, which is empty if that is not set."""
    return os.environ.get(ENV_PREFIX + name, "")


def _check_variable_names() -> Iterator[CheckResult]:
    """Warn of each WARDCAST_ variable that nothing reads, since it is likely misspelt."""
    known = [ENV_PREFIX + name.upper() for name in (*Settings.model_fields, *_OTHER_VARIABLES)]
    for name in sorted(os.environ):
        if name.startswith(ENV_PREFIX) and name not in known:
            yield _warning("settings", f"{name} is not a setting. {suggest_choice(name, known)}")


def _check_settings(settings: Settings, location: str | None, host: str) -> str:
    """Raise the error that a service would start with. If there is none, say how requests are let in."""
    authenticator = Authenticator(settings)
    create_tls_context(settings)
    check_exposure(host, authenticator)
    if _read_variable("CLOCK").lower() not in ("", "wall", "events"):
        raise WardcastError("WARDCAST_CLOCK must be wall or events.")
    for name, expected_type, cure in (("FROZEN", bool, "true or false"), ("PORT", _Port, "a number up to 65535")):
        try:
            TypeAdapter(expected_type).validate_python(_read_variable(name) or 0)
        except ValidationError:
            raise WardcastError(f"{ENV_PREFIX}{name} must be {cure}.") from None
    if settings.kafka and location and "://" not in location.replace("sqlite://", ""):
        raise WardcastError("Services on Kafka share a PostgreSQL store. Set WARDCAST_STORE to a postgresql:// URL.")
    if authenticator.requires_authentication:
        return "Requests need a token."
    return "There are no tokens, so services listen on loopback."


def _check_site_file(sources: Sequence[ModelSource]) -> CheckResult:
    """Read any site file against the models, which raises if the two disagree."""
    readable = ", ".join(source.spec.name for source in sources)
    notices = []
    if site_file := _read_variable("SITE"):
        site = read_site(Path(site_file), *(source.spec for source in sources))
        notices = [notice for source in sources for notice in import_codes(source.spec, site).notices]
        readable += " and the site file"
    return _ok("model", " ".join([f"{readable} can be read.", *notices]))


def _check_schema(store: Store) -> CheckResult:
    with store.read() as connection:
        current = schema.current_revision(connection, store.name)
    newest = schema.known_revisions()[0]
    if current == newest:
        return _ok("store", f"{store.name} has the current schema, {current}.")
    return _warning(
        "store", f"The schema is {current}. Back the store up: the next service to start migrates it to {newest}."
    )


def _check_deliveries(store: Store) -> Iterator[CheckResult]:
    """Report the changes to alerts that a webhook or Kafka has not taken, and the risks that the chart has not."""
    with store.read() as connection:
        failing = deliveries.list_failed(connection)
        failing_rows = [row for row in chart_rows.list_waiting(connection) if row.attempts]
    if failing:
        destinations = " and ".join(sorted({delivery.destination for delivery in failing}))
        detail = f"Changes that have not reached {destinations}: {len(failing):,}. See `wardcast alerts undelivered`."
        yield _problem("alerts", detail)
    if failing_rows:
        detail = f"Entries that the chart has not taken: {len(failing_rows):,}. See `wardcast write-back undelivered`."
        yield _problem("write-back", detail)


def _find_stored_model(store: Store, source: ModelSource) -> StoredModel | None:
    """Return the store's newest model of the source's name, if it has one."""
    with store.read() as connection:
        lineage = models.load_lineage(connection, source.spec.name)
        return models.load(connection, lineage[-1]) if lineage else None


def _check_stored_model(store: Store, source: ModelSource, stored: StoredModel) -> Iterator[CheckResult]:
    """Report what starting `source` would change, and all that keeps the stored model from serving or learning.

    That is a clock of the wrong kind or in the future, a broken feed, training examples (lessons) that are held back
    because their labels look wrong, a better source of labels that is not in use, and refused events (dead letters).
    """
    if would_replace_model(source, stored):
        detail = f"{source.name} would take over from the store's model. Stop every service before you start it."
        yield _warning("model", detail)
    for notice in list_upgrade_notices(source, stored):
        yield _warning("model", notice)

    with store.read() as connection:
        progress = models.load_progress(connection, stored.id)
        ran_on_wall_clock = models.uses_wall_clock(connection, stored.id)
        active_holds = holds.list_active(connection, stored.id)
        label_reports = labels.report(connection, stored)
        dead_letter_count = dead_letters.count(connection, stored.id)
    wants_wall_clock = _read_variable("CLOCK").lower() != "events"
    if ran_on_wall_clock != wants_wall_clock:
        detail = f"The store last ran on the {'wall' if ran_on_wall_clock else 'events'} clock"
        yield _warning(
            "clock", f"{detail}, and WARDCAST_CLOCK differs. A service is refused while others run on that one."
        )
    if ran_on_wall_clock and progress.clock > wall_clock_time() + MAX_CLOCK_LEAD:
        detail = f"The store's clock reads {format_instant(progress.clock)}, in the future. Check the machines' times."
        yield _problem("clock", detail)
    if progress.outage_summary:
        yield _problem("feeds", f"{progress.outage_summary} See `wardcast feeds --help`.")
    for report in label_reports:
        yield _warning("labels", report.text) if report.better else _ok("labels", report.text)
    for hold in active_holds:
        yield _warning("lessons", f"{hold.reason} See `wardcast lessons --help`.")
    if dead_letter_count:
        yield _warning("dead letters", f"{dead_letter_count:,} are kept. See `wardcast dead-letters list`.")


def _check_redis(url: str) -> str:
    """Raise unless Redis answers, runs scripts, and keeps time well enough for cached risks to expire when due."""
    try:
        with redis_cache.create_redis_client(url) as client:
            client.eval("return 1", 0)
            redis_seconds, _ = client.time()
            skew_seconds = abs(redis_seconds - wall_clock_time() / SECOND)
    except AuthenticationError:
        raise WardcastError("Redis refuses the password. Check WARDCAST_REDIS.") from None
    except RedisError as error:
        cure = "Check WARDCAST_REDIS, and that the server runs and allows scripts. For now, the store answers."
        raise WardcastError(f"Redis failed with {type(error).__name__}. {cure}") from None
    if skew_seconds > RISK_TTL_SECONDS:
        raise WardcastError(f"Redis's clock is {skew_seconds:.0f} s from this machine's. Keep both on NTP.")
    return "It answers."


def _check_kafka(
    settings: Settings, store: Store | None, stored_models: Sequence[StoredModel]
) -> Iterator[CheckResult]:
    """Check the broker, each topic, and how far each model has read."""
    try:
        with open_topic_admin(settings) as topics:
            yield _ok("kafka", f"{settings.kafka} answers.")
            for topic in TopicKind:
                yield from _check_topic(topics, topic)
            if store:
                for stored in stored_models:
                    yield from _check_offsets(store, stored, topics, settings.patience)
    except WardcastError as error:
        yield _problem("kafka", str(error))


def _check_topic(topics: TopicAdmin, topic: TopicKind) -> Iterator[CheckResult]:
    """Warn of each setting with which the topic could lose or refuse messages."""
    name = topics.full_name(topic)
    metadata = topics.fetch_metadata(topic)
    if not metadata:
        yield _warning(name, "It does not exist. The first ingest or updater to start creates it.")
        return
    config = topics.fetch_config(topic)
    warnings = [
        f"It needs {key}={value}. The next ingest or updater to start sets that, if it is allowed to."
        for key, value in REQUIRED_TOPIC_CONFIG[topic].items()
        if config[key] != value
    ]
    if topic == TopicKind.EVENTS and "compact" in config["cleanup.policy"]:
        warnings.append("Compaction drops unread events that share a key. Set cleanup.policy=delete.")
    retention = int(config["retention.ms"])  # -1 keeps messages for ever
    if 0 <= retention < _SHORTEST_RETENTION:
        kept = format_duration(retention)
        warnings.append(f"It keeps messages for {kept}. Raise retention.ms above the age of your oldest backup.")
    if int(config["max.message.bytes"]) < MAX_MESSAGE_BYTES:
        warnings.append(f"Large Bundles will be refused. Raise max.message.bytes to {MAX_MESSAGE_BYTES}.")
    if metadata.replication_factor == 1 and config["flush.messages"] != "1":
        warnings.append("A power cut can lose acknowledged messages. Add replicas, or set flush.messages=1.")
    for warning in warnings:
        yield _warning(name, warning)
    if not warnings:
        yield _ok(name, f"Partitions: {len(metadata.end_offsets)}. Replicas: {metadata.replication_factor}.")


def _check_offsets(store: Store, stored: StoredModel, topics: TopicAdmin, patience: int) -> Iterator[CheckResult]:
    """Check that Kafka still holds what a model has yet to read, and that the model is within `patience` ms of now."""
    # Services may be reading meanwhile, so the store's offsets are taken both before and after Kafka's.
    with store.read() as connection:
        partitions_before = recovery.load_partitions(connection, stored.id)
    if not partitions_before[TopicKind.FACTS]:  # this model has never run on Kafka
        return
    fetched = {topic: topics.fetch_metadata(topic) for topic in TopicKind}
    metadata = {topic: topic_metadata for topic, topic_metadata in fetched.items() if topic_metadata}
    with store.read() as connection:
        partitions = recovery.load_partitions(connection, stored.id)
        applied_until = models.load_progress(connection, stored.id).applied_until

    if len(metadata) < len(TopicKind):
        yield _problem("offsets", "A topic that the store was reading is gone. Run `wardcast recover`.")
        return
    if faults := list(recovery.find_topic_faults(partitions_before, metadata, partitions)):
        for fault in faults:
            yield _problem("offsets", f"{recovery.describe_fault(topics, *fault)} Run `wardcast recover`.")
        return
    yield _ok("offsets", "Kafka holds every message that is yet to be read.")
    yield _check_lag(topics, metadata, partitions, applied_until, patience)


def _check_lag(
    topics: TopicAdmin,
    metadata: Mapping[TopicKind, TopicMetadata],
    partitions: Mapping[TopicKind, Sequence[PartitionProgress]],
    applied_until: int,
    patience: int,
) -> CheckResult:
    """Say whether the risks are up to date and, if they are not, which service is behind."""
    stale_before = wall_clock_time() - patience
    if applied_until >= stale_before:
        return _ok("pipeline", "The risks are up to date.")
    is_ingest_behind = min(partition.received_until for partition in partitions[TopicKind.EVENTS]) < stale_before
    topic = TopicKind.EVENTS if is_ingest_behind else TopicKind.FACTS
    service = "ingest" if is_ingest_behind else "updater"
    end_offsets = metadata[topic].end_offsets
    waiting = sum(max(0, end_offsets[partition.number] - partition.next_offset) for partition in partitions[topic])
    # `ALWAYS` is minus infinity: nothing has been applied yet.
    since = "" if applied_until == ALWAYS else f" since {format_instant(applied_until)}"
    return _problem(
        "pipeline",
        f"Every risk is stale: it is behind{since}, with {phrase_count(waiting, 'message')} "
        f"waiting in {topics.full_name(topic)}. Start `wardcast run {service}`, read its log, or add replicas.",
    )
