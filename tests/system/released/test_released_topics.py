"""The release's services stop with messages waiting in both topics, and today's take over."""

import time

import psycopg

from tests.support.feeds import fhir
from tests.support.processes import wait_for
from tests.support.released import checks
from tests.support.released.contents import read_current, read_released
from tests.support.released.ward import DENSE, LAST_HOUR, UPGRADE_HOUR
from wardcast.records.times import wall_clock_time
from wardcast.service.kafka.topics import open_topic_admin
from wardcast.store.feeds.partitions import TopicKind
from wardcast.store.registry import models

UPDATER_STOPS = 80
INGEST_STOPS = 100


def test_waiting_facts_and_events_are_applied_once(release, ward, cluster, fresh_contents, tmp_path):
    services = cluster(partitions=2, patience="30s")
    store = services.env["WARDCAST_STORE"]

    def query_released(query):
        time.sleep(0.1)
        with psycopg.connect(store) as connection:
            return connection.execute(query).fetchone()[0]

    def waiting_messages(topic):
        with open_topic_admin(services.settings) as topics:
            published = sum(topics.fetch_metadata(topic).end_offsets)
        return published - query_released(f"SELECT sum(position) FROM partitions WHERE topic = '{topic.value}'")

    with release.serving("run", "ingest", **services.env) as ingest:
        with release.serving("run", "updater", **services.env):
            for body in ward.bodies(0, UPDATER_STOPS):
                ingest.post("/fhir", content=body).raise_for_status()
            sent = wall_clock_time()
            wait_for(lambda: query_released("SELECT applied FROM models") >= sent)
            wait_for(lambda: query_released("SELECT max(number) FROM versions") > 1)
        for body in ward.bodies(UPDATER_STOPS, INGEST_STOPS):
            ingest.post("/fhir", content=body).raise_for_status()
        wait_for(lambda: waiting_messages(TopicKind.EVENTS) == 0)
    release.run_json("publish", ward.write(tmp_path / "unread", INGEST_STOPS, UPGRADE_HOUR), **services.env)
    assert waiting_messages(TopicKind.FACTS) > 10
    assert waiting_messages(TopicKind.EVENTS) > 10
    released = read_released(store, "icu-sepsis")

    *_, serving = services.up("ingest", "updater", "serving")
    services.drain()
    services.publish(ward.bodies(UPGRADE_HOUR, LAST_HOUR))
    services.drain()

    upgraded = read_current(store, "icu-sepsis")
    checks.assert_history_is_kept(released, upgraded)
    checks.assert_no_lesson_is_doubled(upgraded)
    checks.assert_counts_match_lessons(services.run("model", "show"), upgraded)
    checks.assert_patients_in_care_teach_as_in(fresh_contents, upgraded)
    assert max(row.revision or 0 for row in upgraded.lessons) > max(row.revision or 0 for row in released.lessons)
    with services.store.read() as connection:
        checks.assert_reads_as_shipped(models.load_by_name(connection, "icu-sepsis").model)
    wait_for(lambda: serving.http.get(f"/patients/{DENSE}/risk").json()["status"] == "ok")
    latest_pulse = serving.http.get(f"/patients/{DENSE}/facts").json()["heart_rate"]
    assert (latest_pulse["value"], latest_pulse["effective"]) == (104, fhir.stamp(LAST_HOUR - 1 / 6))
