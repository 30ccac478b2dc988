"""On Kafka under the events clock, a wrongly dated event is refused, and the clock can be set back."""

from tests.support.feeds import fhir
from tests.support.feeds.steady_ward import SteadyWard
from wardcast.store.feeds import dead_letters
from wardcast.store.records import patients
from wardcast.store.registry import models

IN_2072 = 48 * 365 * 24


def test_a_stray_is_refused_and_a_rewound_store_carries_on(cluster):
    stack = cluster(clock="events")
    ward = SteadyWard(["heart_rate"])
    services = stack.up("ingest", "updater")
    stack.publish([fhir.encoded(event) for event in ward.admissions() + ward.measurements(0, 6)])
    stack.drain()
    stack.publish([fhir.encoded(fhir.measured("heart_rate", 80, IN_2072, "p0"))])
    stack.drain()
    with stack.store.read() as connection:
        assert dead_letters.count(connection, models.load_by_name(connection, None).id) == 1
    assert stack.progress()[0].clock == fhir.at(5.5)

    stack.publish([fhir.encoded(fhir.measured("heart_rate", 80, 200, "p0"))])  # too near to be told from a pause
    stack.drain()
    assert stack.progress()[0].clock == fhir.at(200)
    for service in reversed(services):  # the updater first, so that watermarks of the wrong time are left waiting
        service.stop()
    stack.run("clock", "rewind", "--to", fhir.stamp(100))
    stack.up("ingest", "updater")
    stack.publish([fhir.encoded(event) for event in ward.measurements(6, 7)])
    stack.drain()
    assert stack.progress()[0].clock == fhir.at(6.5)
    with stack.store.read() as connection:
        assert len(list(patients.stream_in_care(connection, models.load_by_name(connection, None).id))) == len(
            ward.patients
        )
