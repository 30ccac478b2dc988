"""The recoveries that docs/operating/recovery.md describes."""

import signal
import subprocess
import time

from kafka import KafkaAdminClient, TopicPartition

from deploy.native.servers import postgres_program
from tests.support.distributed import faults
from tests.support.distributed.verifier import StoreSnapshot, verify
from tests.support.feeds import fhir
from tests.support.pipeline import source
from tests.support.processes import wait_for
from wardcast.service.kafka.topics import open_topic_admin
from wardcast.store.feeds.partitions import TopicKind


def expire(stack, topic):
    """Do what retention does."""
    with open_topic_admin(stack.settings) as topics, KafkaAdminClient(bootstrap_servers=stack.settings.kafka) as admin:
        ends = topics.fetch_metadata(topic).end_offsets
        admin.delete_records({TopicPartition(topics.full_name(topic), i): end for i, end in enumerate(ends) if end})


def refusal(stack, name, **env):
    service = stack.start(name, **env)
    assert service.process.wait(120) == 1
    return service.log().splitlines()[-1]


def problems(stack):
    return [check["detail"] for check in stack.run("doctor", ok=False)["checks"] if check["verdict"] == "problem"]


def test_a_database_restored_from_a_backup_catches_up_from_the_topics(cluster, feed, reference, tmp_path):
    stack = cluster()
    store = stack.env["WARDCAST_STORE"]
    backup = tmp_path / "wardcast.dump"
    workers = stack.up("ingest", "updater")
    stack.publish(feed[: len(feed) // 2])
    subprocess.run([postgres_program("pg_dump"), "--format=custom", "--file", backup, store], check=True)  # mid-flow
    stack.publish(feed[len(feed) // 2 :])
    stack.drain()
    assert [worker.stop() for worker in workers] == [0, 0]

    restore = [postgres_program("pg_restore"), "--clean", "--single-transaction", "--dbname", store, backup]
    subprocess.run(restore, check=True)
    assert sum(row.next_offset for row in stack.progress()[1][TopicKind.EVENTS]) < len(feed)
    stack.up("ingest", "updater")
    stack.drain()
    assert verify(stack, reference(False)).faults == {}


def test_facts_lost_to_retention_are_made_again_from_their_events(cluster, feed, reference):
    stack = cluster()
    ingest, updater = stack.up("ingest", "updater")
    stack.publish(feed[: len(feed) // 2])
    updater.stop()
    stack.publish(feed[len(feed) // 2 :])
    wait_for(lambda: sum(row.next_offset for row in stack.progress()[1][TopicKind.EVENTS]) == len(feed))
    expire(stack, TopicKind.FACTS)

    assert "wardcast recover" in refusal(stack, "updater")
    [problem] = problems(stack)
    assert "retention" in problem and "wardcast recover" in problem
    done = stack.run("recover")
    assert done["lost"] is None and done["reread"] >= len(feed) // 2
    assert ingest.process.wait(60) == 1  # its facts would be of the epoch that has ended
    stack.up("ingest", "updater")
    stack.drain()
    assert verify(stack, reference(False), tallies=False).faults == {}
    assert stack.run("recover")["faults"] == []


def test_lost_events_are_never_passed_over_in_silence(cluster):
    stack = cluster()
    lost = [*fhir.vitals(2, start=3), fhir.sepsis(4.7)]
    ingest, _ = stack.up("ingest", "updater")
    stack.publish(fhir.admitted(3))
    stack.drain()
    ingest.stop()
    stack.publish(lost)
    expire(stack, TopicKind.EVENTS)
    stack.publish(fhir.admitted(30, "later"))

    assert "wardcast recover" in refusal(stack, "ingest")
    assert "--accept-loss" in stack.run("recover", ok=False)["error"]
    assert "may be lost" in stack.run("recover", "--accept-loss")["lost"]
    [ingest] = stack.up("ingest")
    stack.drain()
    state = stack.run("lessons", "status")
    assert (state["lessons"]["learned"], "may be lost" in state["holds"][0]["reason"]) == (0, True)
    stack.publish(lost)
    stack.drain()
    assert stack.run("lessons", "release")["lessons"] > 0
    assert {key[4] for key in +StoreSnapshot(stack.store).counted["labels"] if key[0] == "p"} == {1}

    with KafkaAdminClient(bootstrap_servers=stack.settings.kafka) as admin:
        admin.create_partitions({f"{stack.settings.topics}.events": 5})
    assert ingest.process.wait(60) == 1
    assert "more partitions" in ingest.log()
    assert "number of partitions" in problems(stack)[0]
    assert stack.run("recover")["lost"] is None
    assert len(stack.progress()[1][TopicKind.EVENTS]) == 5


def test_a_topic_that_is_made_again_under_a_worker_is_not_read_from_the_old_offsets(cluster):
    stack = cluster(partitions=1, patience="20s")
    ingest, updater = stack.up("ingest", "updater")
    stack.publish(fhir.admitted(1))
    stack.drain()
    ingest.send(signal.SIGSTOP)
    with KafkaAdminClient(bootstrap_servers=stack.settings.kafka) as admin:
        admin.delete_topics([f"{stack.settings.topics}.events"])
    time.sleep(1)
    stack.run("publish", fhir.write(stack.folder / "later.ndjson", fhir.admitted(5, "later")))
    ingest.send(signal.SIGCONT)
    assert ingest.process.wait(60) == 1 and "wardcast recover" in ingest.log()
    assert stack.progress()[1][TopicKind.EVENTS][0].next_offset == 7
    stack.run("recover", "--accept-loss")
    updater.stop()
    stack.up("ingest", "updater")
    stack.drain()
    assert sum(patient == "later" for _, patient, _ in StoreSnapshot(stack.store).counted["resources"]) == 27


def test_a_new_model_waits_for_the_old_ones_services_and_then_reads_what_they_left(cluster, tmp_path):
    text = source("triage").text
    (old := tmp_path / "old.yaml").write_text(text)
    (new := tmp_path / "new.yaml").write_text(text.replace("unit: /min,", "unit: /s, units: {/min: 0.5},"))
    stack = cluster(model=old)
    ingest, updater = stack.up("ingest", "updater")
    stack.publish([fhir.patient(), fhir.stay()])
    stack.drain()
    faults.restart(stack, stack.stack.postgres)  # the services must take their locks again
    time.sleep(1)
    assert "same WARDCAST_FROZEN" in refusal(stack, "updater", WARDCAST_FROZEN="1")
    updater.stop()
    stack.publish([fhir.measured("heart_rate", 120, -1)])
    wait_for(lambda: ingest.metric("wardcast_messages_total") == 3)

    assert "stop them all first" in refusal(stack, "serving", WARDCAST_MODEL=str(new))
    assert "same WARDCAST_CLOCK" in refusal(stack, "serving", WARDCAST_CLOCK="wall")
    ingest.stop()
    *_, serving = stack.up("ingest", "updater", "serving", WARDCAST_MODEL=str(new))
    stack.drain()
    assert serving.http.get("/patients/p/facts").json()["heart_rate"]["value"] == 60
    answer = serving.http.get("/patients/p/risk").json()
    assert (answer["status"], answer["model_version"]) == ("ok", 2)
