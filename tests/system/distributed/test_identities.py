"""Merges cross partitions, and race with the facts of the patients whom they merge."""

import random

from deploy.native.server import free_ports
from tests.support.distributed.verifier import StoreSnapshot
from tests.support.feeds import fhir, hl7
from tests.support.reading import site


def test_v2_and_fhir_through_two_updaters_give_the_embedded_patients(cluster, pipeline, tmp_path):
    (path := tmp_path / "site.yaml").write_text("patients: {identifier: [GENERAL]}")
    stack = cluster(frozen=1, site=path)
    [port] = free_ports(1)
    events = []
    stack.start("ingest", WARDCAST_MLLP_PORT=str(port))
    *_, serving = stack.up("updater", "updater", "serving")
    for i in range(40):
        old = f"old{i}"
        new = f"new{i}"
        who = f"p{i}"
        events += [hl7.adt("A01", 0, who=old), hl7.merge(old, new, 9), *fhir.vitals(20, who, {"mean_bp": 60 + i})]
        events += [hl7.oru(hl7.obx("heart_rate", 80 + hour, hour), who=old, sent=hour) for hour in range(20)]
        events.append(fhir.patient(who) | {"identifier": [{"system": "GENERAL", "value": new}]})
    random.Random(0).shuffle(events)
    direct = [event for event in events[:60] if isinstance(event, str)]
    assert {ack["MSA"][1] for ack in hl7.send(port, *direct)} == {"AA"}
    stack.publish([fhir.encoded(event) for event in events if event not in direct], rate=400)
    stack.drain()

    (embedded := pipeline(site=site(patients={"identifier": "GENERAL"}), frozen=True)).send(events)
    distributed_counts = StoreSnapshot(stack.store).counted
    embedded_counts = StoreSnapshot(embedded.store).counted
    assert (
        distributed_counts["findings"] == embedded_counts["findings"]
        and +distributed_counts["labels"] == +embedded_counts["labels"]
    )
    answer = serving.http.get("/patients/mrn:old7/risk").json()
    assert (answer["patient"], answer["risks"][0]["probability"]) == ("p7", embedded.probabilities("p7")[0])
    assert serving.http.get("/worklist").json()["in_care"] == 40
