"""The checks behind `doctor`. They create and alter no topic, and store nothing."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError
from redis import AuthenticationError, RedisError

from wardcast.cli import options
from wardcast.errors import WardcastError, suggest_choice
from wardcast.ingest.mapping.site_file import read_site
from wardcast.records.times import ALWAYS, DAY, MINUTE, SECOND, format_duration, format_instant, wall_clock_time
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.kafka import recovery
from wardcast.service.kafka.topics import MAX_MESSAGE_BYTES, REQUIRED_TOPIC_CONFIG, TopicAdmin, open_topic_admin
from wardcast.service.settings import ENV_PREFIX, Settings
from wardcast.service.web.listening import check_exposure, create_tls_context
from wardcast.shipped import ModelSource
from wardcast.store.alerting import deliveries
from wardcast.store.caching import redis_cache
from wardcast.store.caching.cache import RISK_TTL_SECONDS
from wardcast.store.database import EmptyStoreError, Store, open_store
from wardcast.store.feeds import dead_letters
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.learning import holds
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql import schema
from wardcast.updater.lifecycle.registration import would_replace_model
from wardcast.updater.lifecycle.shipped_upgrades import list_upgrade_notices

_OPTIONS = ("model", "store", "host", "port", "clock", "frozen", "site", "mllp_port", "candidate", "test_data")
_Port = Annotated[int, Field(ge=0, le=65535)]
_SHORTEST_RETENTION = 3 * DAY


class CheckStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


class CheckResult(NamedTuple):
    check: str
    verdict: CheckStatus
    detail: str


def run_checks(model_names: list[str] | None, location: str | None, host: str) -> Iterator[CheckResult]:
    known = [ENV_PREFIX + name.upper() for name in (*Settings.model_fields, *_OPTIONS)]
    for name in sorted(name for name in os.environ if name.startswith(ENV_PREFIX) and name not in known):
        yield CheckResult("settings", CheckStatus.WARNING, f"{name} is not a setting. {suggest_choice(name, known)}")
    try:
        settings = Settings.from_environment()
    except WardcastError as error:
        yield CheckResult("settings", CheckStatus.PROBLEM, str(error))
        return
    yield _judged("settings", lambda: _settings(settings, location, host))
    sources = []
    try:
        sources = options.find_model_sources(model_names)
        if site := os.environ.get(f"{ENV_PREFIX}SITE"):
            read_site(Path(site), *(one.spec for one in sources))
        names = ", ".join(one.spec.name for one in sources)
        yield CheckResult("model", CheckStatus.OK, f"{names}{' and the site file' * bool(site)} can be read.")
    except (WardcastError, OSError) as error:
        yield CheckResult("model", CheckStatus.PROBLEM, str(error))

    with ExitStack() as stack:
        store, held = None, list[StoredModel]()
        try:
            if not location:
                raise WardcastError("Set WARDCAST_STORE.")
            store = stack.enter_context(open_store(location, migrating=False))
            if (yield from _schema(store)):
                yield from _deliveries(store)
                for source in sources:
                    held += filter(None, [(yield from _store(store, source))])
        except EmptyStoreError as error:
            yield CheckResult("store", CheckStatus.OK, str(error))
        except WardcastError as error:
            yield CheckResult("store", CheckStatus.PROBLEM, str(error))
        if settings.redis:
            yield _judged("redis", lambda: _redis(settings))
        if location and settings.kafka is None and "://" in location and not location.startswith("sqlite"):
            yield CheckResult(
                "kafka", CheckStatus.WARNING, "WARDCAST_KAFKA is not set. `wardcast run` needs it; `serve` does not."
            )
        if settings.kafka is not None:
            try:
                with open_topic_admin(settings) as topics:
                    yield CheckResult("kafka", CheckStatus.OK, f"{settings.kafka} answers.")
                    for topic in TopicKind:
                        yield from _topic(topics, topic)
                    for stored in held:
                        yield from _progress(store, stored, topics, settings) if store else ()
            except WardcastError as error:
                yield CheckResult("kafka", CheckStatus.PROBLEM, str(error))


def _judged(check: str, test: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(check, CheckStatus.OK, test())
    except WardcastError as error:
        return CheckResult(check, CheckStatus.PROBLEM, str(error))


def _settings(settings: Settings, location: str | None, host: str) -> str:
    access = Authenticator(settings)
    create_tls_context(settings)
    check_exposure(host, access)
    if os.environ.get(f"{ENV_PREFIX}CLOCK", "").lower() not in ("", "wall", "events"):
        raise WardcastError("WARDCAST_CLOCK must be wall or events.")
    for name, kind, cure in (("FROZEN", bool, "true or false"), ("PORT", _Port, "a number up to 65535")):
        try:
            TypeAdapter(kind).validate_python(os.environ.get(ENV_PREFIX + name) or 0)
        except ValidationError:
            raise WardcastError(f"{ENV_PREFIX}{name} must be {cure}.") from None
    if settings.kafka and location and "://" not in location.replace("sqlite://", ""):
        raise WardcastError("Services on Kafka share a PostgreSQL store. Set WARDCAST_STORE to a postgresql:// URL.")
    return (
        "Requests need a token."
        if access.requires_authentication
        else "There are no tokens, so services listen on loopback."
    )


def _schema(store: Store) -> Generator[CheckResult, None, bool]:
    with store.read() as connection:
        current, newest = schema.current_revision(connection, store.name), schema.known_revisions()[0]
        if current != newest:
            detail = f"The schema is {current}. Back the store up: the next service to start migrates it to {newest}."
            yield CheckResult("store", CheckStatus.WARNING, detail)
            return False
    yield CheckResult("store", CheckStatus.OK, f"{store.name} has the current schema, {current}.")
    return True


def _store(store: Store, source: ModelSource) -> Generator[CheckResult, None, StoredModel | None]:
    with store.read() as connection:
        if not (lineage := models.load_lineage(connection, source.spec.name)):
            return None
        stored = models.load(connection, lineage[-1])
        if would_replace_model(source, stored):
            detail = f"{source.name} would take over from the store's model. Stop every service before you start it."
            yield CheckResult("model", CheckStatus.WARNING, detail)
        for notice in list_upgrade_notices(source, stored):
            yield CheckResult("model", CheckStatus.WARNING, notice)
        clock = models.load_progress(connection, stored.id).clock
        wall = models.uses_wall_clock(connection, stored.id)
        if wall == (os.environ.get(f"{ENV_PREFIX}CLOCK", "").lower() == "events"):
            detail = f"The store last ran on the {'wall' if wall else 'events'} clock, and WARDCAST_CLOCK differs."
            yield CheckResult(
                "clock", CheckStatus.WARNING, f"{detail} A service is refused while others run on that one."
            )
        if wall and clock > wall_clock_time() + MINUTE:
            detail = f"The store's clock reads {format_instant(clock)}, in the future. Check the machines' times."
            yield CheckResult("clock", CheckStatus.PROBLEM, detail)
        if outage := models.load_progress(connection, stored.id).outage:
            yield CheckResult("feeds", CheckStatus.PROBLEM, f"{outage} See `wardcast feeds --help`.")
        for hold in holds.list_active(connection, stored.id):
            yield CheckResult("lessons", CheckStatus.WARNING, f"{hold.reason} See `wardcast lessons --help`.")
        if letters := dead_letters.count(connection, stored.id):
            yield CheckResult(
                "dead letters", CheckStatus.WARNING, f"{letters:,} are kept. See `wardcast dead-letters list`."
            )
        return stored


def _deliveries(store: Store) -> Iterator[CheckResult]:
    with store.read() as connection:
        failing = deliveries.list_failed(connection)
    if failing:
        destinations = " and ".join(sorted({delivery.destination for delivery in failing}))
        detail = f"Changes that have not reached {destinations}: {len(failing):,}. See `wardcast alerts undelivered`."
        yield CheckResult("alerts", CheckStatus.PROBLEM, detail)


def _redis(settings: Settings) -> str:
    try:
        with redis_cache.create_redis_client(settings.redis.get_secret_value() if settings.redis else "") as client:
            client.eval("return 1", 0)
            skew = abs(client.time()[0] - wall_clock_time() / SECOND)
    except AuthenticationError:
        raise WardcastError("Redis refuses the password. Check WARDCAST_REDIS.") from None
    except RedisError as error:
        cure = "Check WARDCAST_REDIS, and that the server runs and allows scripts. For now, the store answers."
        raise WardcastError(f"Redis failed with {type(error).__name__}. {cure}") from None
    if skew > RISK_TTL_SECONDS:
        raise WardcastError(f"Redis's clock is {skew:.0f} s from this machine's. Keep both on NTP.")
    return "It answers."


def _topic(topics: TopicAdmin, topic: TopicKind) -> Iterator[CheckResult]:
    name = topics.full_name(topic)
    if not (contents := topics.fetch_metadata(topic)):
        yield CheckResult(
            name, CheckStatus.WARNING, "It does not exist. The first ingest or updater to start creates it."
        )
        return
    config, warnings = topics.fetch_config(topic), []
    warnings += [
        f"It needs {key}={value}. The next ingest or updater to start sets that, if it is allowed to."
        for key, value in REQUIRED_TOPIC_CONFIG[topic].items()
        if config[key] != value
    ]
    if topic == TopicKind.EVENTS and "compact" in config["cleanup.policy"]:
        warnings.append("Compaction drops unread events that share a key. Set cleanup.policy=delete.")
    if 0 <= int(config["retention.ms"]) < _SHORTEST_RETENTION:
        kept = format_duration(int(config["retention.ms"]))
        warnings.append(f"It keeps messages for {kept}. Raise retention.ms above the age of your oldest backup.")
    if int(config["max.message.bytes"]) < MAX_MESSAGE_BYTES:
        warnings.append(f"Large Bundles will be refused. Raise max.message.bytes to {MAX_MESSAGE_BYTES}.")
    if contents.replication_factor == 1 and config["flush.messages"] != "1":
        warnings.append("A power cut can lose acknowledged messages. Add replicas, or set flush.messages=1.")
    for warning in warnings:
        yield CheckResult(name, CheckStatus.WARNING, warning)
    if not warnings:
        yield CheckResult(
            name, CheckStatus.OK, f"Partitions: {len(contents.end_offsets)}. Replicas: {contents.replication_factor}."
        )


def _progress(store: Store, stored: StoredModel, topics: TopicAdmin, settings: Settings) -> Iterator[CheckResult]:
    with store.read() as connection:
        before = recovery.load_partitions(connection, stored.id)
    if not before[TopicKind.FACTS]:
        return
    contents = {topic: found for topic in TopicKind if (found := topics.fetch_metadata(topic))}
    with store.read() as connection:
        rows, applied = (
            recovery.load_partitions(connection, stored.id),
            models.load_progress(connection, stored.id).applied,
        )
    if len(contents) < len(TopicKind):
        yield CheckResult(
            "offsets", CheckStatus.PROBLEM, "A topic that the store was reading is gone. Run `wardcast recover`."
        )
        return
    found_faults = list(recovery.find_topic_faults(before, contents, rows))
    for pair in found_faults:
        yield CheckResult(
            "offsets", CheckStatus.PROBLEM, f"{recovery.describe_fault(topics, *pair)} Run `wardcast recover`."
        )
    if found_faults:
        return
    yield CheckResult("offsets", CheckStatus.OK, "Kafka holds every message that is yet to be read.")
    late = wall_clock_time() - settings.patience
    if applied >= late:
        yield CheckResult("pipeline", CheckStatus.OK, "The risks are up to date.")
        return
    waiting = {t: sum(max(0, contents[t].end_offsets[row.number] - row.position) for row in rows[t]) for t in TopicKind}
    topic = TopicKind.EVENTS if min(row.received for row in rows[TopicKind.EVENTS]) < late else TopicKind.FACTS
    service = "ingest" if topic == TopicKind.EVENTS else "updater"
    since = "" if applied == ALWAYS else f" since {format_instant(applied)}"
    yield CheckResult(
        "pipeline",
        CheckStatus.PROBLEM,
        f"Every risk is stale: it is behind{since}, with {waiting[topic]:,} messages waiting in {topics.full_name(topic)}. "
        f"Start `wardcast run {service}`, read its log, or add replicas.",
    )
