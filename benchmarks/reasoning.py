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

from benchmarks.bench import Bench, figure, table
from benchmarks.peers import agree, lazy_engine, shared_network, timed, to_pyagrum
from tests.support.processes import Server
from wardcast import shipped
from wardcast.bayes import Network
from wardcast.bayes.information import value_of_information
from wardcast.bayes.sampling import sample
from wardcast.records.times import DAY
from wardcast.simulation.ward import SIMULATION_START, SimulatedWard, WardScenario

TARGET, FINDINGS, CASES = "Cirrhosis", 5, 20


def by_pyagrum(engine: pyagrum.LazyPropagation, evidence: dict[str, str], names: list[str]) -> list[float]:
    """One propagation for each state of the target, which is faster than its InformationTheory."""
    engine.setEvidence(evidence)
    prior, rows = engine.posterior(TARGET).toarray(), []
    for state in range(len(prior)):
        engine.updateEvidence({TARGET: state})
        rows.append([prior[state] * engine.posterior(name).toarray() for name in names])
    joints = (np.array(own).clip(1e-300) for own in zip(*rows, strict=True))
    return [float((j * np.log2(j / np.outer(j.sum(1), j.sum(0)))).sum()) for j in joints]


def information(network: Network) -> str:
    engine, random, times = lazy_engine(to_pyagrum(network)), Random(0), []
    nodes = [(i, node) for i, node in enumerate(network.structure.nodes) if node.name != TARGET]
    value_of_information(network, TARGET)  # loads its machine code
    for case in sample(network, CASES):
        evidence = {node.name: node.states[case[i]] for i, node in random.sample(nodes, FINDINGS)}
        (first, worths), (again, _) = (timed(partial(value_of_information, network, TARGET, evidence)) for _ in "12")
        theirs, bits = timed(partial(by_pyagrum, engine, evidence, [one.name for one in worths]))
        agree(bits, [one.bits for one in worths])
        times.append((first, again, theirs))
    sides = "Wardcast, with new observed nodes", "Wardcast, with the same ones", "pyAgrum"
    rows = zip(sides, map(figure, 1000 * np.median(times, axis=0)), strict=True)
    return table(["every test's value on hepar2", "median ms"], rows)


def milliseconds(connection: http.client.HTTPConnection, path: str) -> float:
    began = time.perf_counter()
    connection.request("GET", path)
    assert b'"status":"ok"' in connection.getresponse().read()
    return 1000 * (time.perf_counter() - began)


def over_http(folder: Path) -> str:
    spec, scenario = (
        shipped.load_model_source("icu-sepsis").spec,
        WardScenario.read(shipped.SHIPPED_FOLDER / "icu-sepsis" / "ward.yaml"),
    )
    with Server("serve", "--model", "icu-sepsis", "--store", folder / "s.db", "--clock", "events") as server:
        entries = [
            {"resource": json.loads(event)}
            for event in SimulatedWard(spec, scenario).advance_to(SIMULATION_START + 2 * DAY)
        ]
        for start in range(0, len(entries), 1000):
            bundle = {"resourceType": "Bundle", "type": "collection", "entry": entries[start : start + 1000]}
            server.http.post("/fhir", json=bundle).raise_for_status()
        patients = [one["patient"] for one in server.http.get("/worklist").json()["patients"] if one["status"] == "ok"]
        connection, rows = http.client.HTTPConnection(server.url.removeprefix("http://")), []
        for route in ("explanation", "next-tests"):
            times = [milliseconds(connection, f"/patients/{name}/{route}") for name in patients * 20]
            rows.append([f"`GET /patients/{{id}}/{route}`", figure(median(times)), figure(quantiles(times, n=20)[-1])])
    return table([f"over {len(patients)} simulated patients", "median ms", "p95"], rows)


def measure(bench: Bench) -> str:
    with TemporaryDirectory() as folder:
        return f"{information(shared_network(bench, 'hepar2'))}\n\n{over_http(Path(folder))}"
