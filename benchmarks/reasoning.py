"""A live patient's explanation over HTTP, and value of information beside pyAgrum.

python benchmarks/reasoning.py hepar2.bif.gz
"""

import http.client
import json
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import numpy as np
import pyagrum

from tests.processes import Server
from wardcast import shipped
from wardcast.bayes import Network
from wardcast.bayes.information import value_of_information
from wardcast.bayes.sampling import sample
from wardcast.model.times import DAY
from wardcast.simulation.ward import START, Scenario, Ward


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


def over_http(folder: Path) -> None:
    spec, scenario = shipped.find("icu-sepsis").spec, Scenario.read(shipped.FOLDER / "icu-sepsis" / "ward.yaml")
    with Server("serve", "--model", "icu-sepsis", "--store", folder / "s.db", "--clock", "events") as server:
        entries = [{"resource": json.loads(event)} for event in Ward(spec, scenario).until(START + 2 * DAY)]
        for start in range(0, len(entries), 1000):
            bundle = {"resourceType": "Bundle", "type": "collection", "entry": entries[start : start + 1000]}
            server.http.post("/fhir", json=bundle).raise_for_status()
        patients = [one["patient"] for one in server.http.get("/worklist").json()["patients"] if one["status"] == "ok"]
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"))

        def get(path: str) -> None:
            connection.request("GET", path)
            assert b'"status":"ok"' in connection.getresponse().read()

        for route in ("risk", "explanation", "next-tests"):
            times = [milliseconds(lambda: get(f"/patients/{name}/{route}")) for name in patients * 20]  # noqa: B023
            p95 = quantiles(times, n=20)[-1]
            print(f"GET {route}, {len(patients)} patients: median {median(times):.2f} ms, p95 {p95:.2f} ms")


def information(source: Path, folder: Path, target: str = "Cirrhosis") -> None:
    (network := Network.read(source)).write(folder / "n.bifxml")
    theirs, draw, times, worst = pyagrum.loadBN(str(folder / "n.bifxml")), random.Random(0), [], 0.0
    nodes = [(i, node) for i, node in enumerate(network.structure.nodes) if node.name != target]
    value_of_information(network, target)

    def by_pyagrum(evidence: dict[str, str], names: list[str]) -> list[float]:
        """One propagation for each state of the target, which is faster than its InformationTheory."""
        engine, rows = pyagrum.LazyPropagation(theirs), []
        engine.setEvidence(evidence)
        prior = engine.posterior(target).toarray()
        for state in range(len(prior)):
            engine.updateEvidence({target: state})
            rows.append([prior[state] * engine.posterior(name).toarray() for name in names])
        joints = (np.array(own).clip(1e-300) for own in zip(*rows, strict=True))
        return [float((j * np.log2(j / np.outer(j.sum(1), j.sum(0)))).sum()) for j in joints]

    for case in sample(network, 20):
        evidence = {node.name: node.states[case[i]] for i, node in draw.sample(nodes, 5)}
        work = lambda: value_of_information(network, target, evidence)  # noqa: B023, E731
        first, again, names = milliseconds(work), milliseconds(work), [one.name for one in work()]
        times.append((first, again, milliseconds(lambda: by_pyagrum(evidence, names))))  # noqa: B023
        worst = max(
            worst, *(abs(one.bits - bits) for one, bits in zip(work(), by_pyagrum(evidence, names), strict=True))
        )
    print(
        "Every node's information, median ms: {:.2f} with compiling, {:.2f} compiled, {:.2f} pyAgrum".format(
            *np.median(times, axis=0)
        )
    )
    print(f"  the largest difference: {worst:.1g} bits")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        information(Path(sys.argv[1]), Path(name))
        over_http(Path(name))
