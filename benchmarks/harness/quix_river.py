"""The peer of the section on Kafka: a Quix Streams app that keeps each patient's last values and scores them in River.

    PYTHON benchmarks/harness/quix_river.py BROKER EVENTS_TOPIC RISKS_TOPIC STATE_FOLDER

It imports nothing of Wardcast's, since Quix Streams needs an environment of its own. Run it once for each core. It
produces one risk for each event, in a consumer group with the same name as the topic of risks.

The events are not keyed by patient, so they are cut down to their values and regrouped first. The state is Quix's
default: RocksDB with a changelog topic, committed every five seconds, at least once.
"""

import random
import sys
from typing import Any

from quixstreams import Application, State
from quixstreams.models import TopicConfig
from river import compose, linear_model, preprocessing

USUAL_VALUES = {"8867-4": 80, "8478-0": 80, "9279-1": 16, "59408-5": 96}
"""By LOINC code: heart rate, mean blood pressure, respiratory rate and oxygen saturation."""


def train_model() -> compose.Pipeline:
    """Return a logistic regression that has learned from made-up cases. Only its speed matters."""
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    generator = random.Random(0)
    for _ in range(1000):
        values = {code: generator.gauss(usual, usual / 10) for code, usual in USUAL_VALUES.items()}
        model.learn_one(values, values["8867-4"] > 90)
    return model


def extract_values(resource: dict[str, Any]) -> dict[str, Any]:
    """Return a FHIR resource's patient, and its quantities by code."""
    if resource["resourceType"] == "Patient":
        return {"patient": resource["id"], "values": {}}
    values = {
        measured["code"]["coding"][0]["code"]: measured["valueQuantity"]["value"]
        for measured in (resource, *resource.get("component", ()))
        if "valueQuantity" in measured
    }
    return {"patient": resource["subject"]["reference"].removeprefix("Patient/"), "values": values}


def main(broker: str, events_topic: str, risks_topic: str, state_folder: str) -> None:
    """Run the app until it is stopped."""
    model = train_model()

    def score(event: dict[str, Any], state: State) -> dict[str, Any]:
        last_values = state.get("last_values", {}) | event["values"]
        state.set("last_values", last_values)
        return {"patient": event["patient"], "risk": model.predict_proba_one(last_values)[True]}

    app = Application(
        broker,
        consumer_group=risks_topic,
        auto_offset_reset="earliest",
        state_dir=state_folder,
        producer_extra_config={"linger.ms": 50},
        loglevel="WARNING",
    )
    events = app.dataframe(app.topic(events_topic))
    risks = app.topic(risks_topic, config=TopicConfig(num_partitions=6, replication_factor=1))
    events.apply(extract_values).group_by("patient").apply(score, stateful=True).to_topic(risks)
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
