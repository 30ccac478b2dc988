"""The value of every test beside pyAgrum's, and the time to explain a simulated patient's risk over HTTP."""

import http.client
import json
import time
from functools import partial
from pathlib import Path
from random import Random
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import numpy as np
import pyagrum

from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.harness.peers import check_agreement, create_pyagrum_engine, load_network, time_cpu, to_pyagrum
from benchmarks.harness.workspace import Workspace
from tests.support.processes import Server
from wardcast import shipped
from wardcast.bayes import Network
from wardcast.bayes.information import value_of_information
from wardcast.bayes.sampling import sample
from wardcast.records.times import DAY
from wardcast.simulation.ward import SIMULATION_START, SimulatedWard, WardScenario
from wardcast.store.sql.bulk import batched

TARGET = "Cirrhosis"
OBSERVED_NODES = 5
CASES = 20
REQUESTS_A_PATIENT = 20


def compute_bits_with_pyagrum(
    engine: pyagrum.LazyPropagation, evidence: dict[str, str], test_nodes: list[str]
) -> list[float]:
    """Return each test's mutual information with the target, in bits.

    It propagates once for each state of the target, which is faster than pyAgrum's own `InformationTheory`.
    """
    engine.setEvidence(evidence)
    joint_rows: dict[str, list[object]] = {name: [] for name in test_nodes}
    for state, probability in enumerate(engine.posterior(TARGET).toarray()):
        engine.updateEvidence({TARGET: state})
        for name in test_nodes:
            joint_rows[name].append(probability * engine.posterior(name).toarray())
    bits = []
    for rows in joint_rows.values():
        joint = np.array(rows).clip(1e-300)  # target's state x test's state
        independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
        bits.append(float((joint * np.log2(joint / independent)).sum()))
    return bits


def time_value_of_information(network: Network) -> str:
    """Return a table of the time to value every unobserved node as a test, given a few random findings."""
    engine = create_pyagrum_engine(to_pyagrum(network))
    random = Random(0)
    other_nodes = [(number, node) for number, node in enumerate(network.structure.nodes) if node.name != TARGET]
    value_of_information(network, TARGET)  # loads its machine code
    seconds_by_case = []
    for case in sample(network, CASES):
        evidence = {node.name: node.states[case[number]] for number, node in random.sample(other_nodes, OBSERVED_NODES)}
        first_seconds, tests = time_cpu(partial(value_of_information, network, TARGET, evidence))
        repeat_seconds, _ = time_cpu(partial(value_of_information, network, TARGET, evidence))
        test_nodes = [test.name for test in tests]
        pyagrum_seconds, pyagrum_bits = time_cpu(partial(compute_bits_with_pyagrum, engine, evidence, test_nodes))
        check_agreement(pyagrum_bits, [test.bits for test in tests])
        seconds_by_case.append((first_seconds, repeat_seconds, pyagrum_seconds))
    sides = ("Wardcast, with new observed nodes", "Wardcast, with the same ones", "pyAgrum")
    medians = map(format_figure, 1000 * np.median(seconds_by_case, axis=0))
    return format_table(["every test's value on hepar2", "median ms"], zip(sides, medians, strict=True))


def time_request(connection: http.client.HTTPConnection, path: str) -> float:
    """Return the milliseconds that one GET takes. Its answer must have a risk."""
    began = time.perf_counter()
    connection.request("GET", path)
    body = connection.getresponse().read()
    assert b'"status":"ok"' in body
    return 1000 * (time.perf_counter() - began)


def time_routes(folder: Path) -> str:
    """Return a table of the time that two reasoning routes take, two days into the simulated ward."""
    scenario = WardScenario.read(shipped.SHIPPED_FOLDER / "icu-sepsis" / "ward.yaml")
    ward = SimulatedWard(shipped.load_model_source("icu-sepsis").spec, scenario)
    with Server("serve", "--model", "icu-sepsis", "--store", folder / "s.db", "--clock", "events") as server:
        for events in batched(ward.advance_to(SIMULATION_START + 2 * DAY), 1000):
            entries = [{"resource": json.loads(event)} for event in events]
            bundle = {"resourceType": "Bundle", "type": "collection", "entry": entries}
            server.http.post("/fhir", json=bundle).raise_for_status()
        worklist = server.http.get("/worklist").json()["patients"]
        patient_ids = [entry["patient"] for entry in worklist if entry["status"] == "ok"]

        connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
        rows = []
        for route in ("explanation", "next-tests"):
            paths = [f"/patients/{patient_id}/{route}" for patient_id in patient_ids]
            milliseconds = [time_request(connection, path) for path in paths * REQUESTS_A_PATIENT]
            p95 = quantiles(milliseconds, n=20)[-1]
            rows.append([f"`GET /patients/{{id}}/{route}`", format_figure(median(milliseconds)), format_figure(p95)])
    return format_table([f"over {len(patient_ids)} simulated patients", "median ms", "p95"], rows)


def measure(workspace: Workspace) -> str:
    """Return both tables."""
    with TemporaryDirectory() as folder:
        return f"{time_value_of_information(load_network(workspace, 'hepar2'))}\n\n{time_routes(Path(folder))}"
