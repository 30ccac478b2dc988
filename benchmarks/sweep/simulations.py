"""Seeded random networks, cohorts and hospitals, of any size. Every patient is made up."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd

from wardcast.bayes import Network, Node, Structure
from wardcast.records.times import HOUR
from wardcast.simulation.hospital.admissions import SimulatedHospital
from wardcast.simulation.hospital.schema import load_hospital_scenario
from wardcast.simulation.ward import SIMULATION_START

_NEIGHBOURHOOD = 6  # a node's parents are this near it, so that exact inference stays linear in the nodes


def draw_network(node_count: int) -> Network:
    """Return a connected network of the yes-or-no nodes n0, n1 and so on, each with one or two parents."""
    random = np.random.default_rng(node_count)
    nodes = []
    tables = {}
    for number in range(node_count):
        nearby = random.permutation(range(max(0, number - _NEIGHBOURHOOD), number))
        parents = tuple(f"n{parent}" for parent in sorted({*nearby[:1], *range(number)[-1:]}))
        nodes.append(Node(f"n{number}", ("no", "yes"), parents))
        tables[f"n{number}"] = random.uniform(0.1, 1, [2] * (len(parents) + 1)) ** 2
    return Network.from_tables(Structure(nodes), tables)


def draw_table(row_count: int, column_count: int) -> pd.DataFrame:
    """Return numbers x0, x1 and so on, a twentieth of them missing, and `died`, which rests on the first four."""
    random = np.random.default_rng([row_count, column_count])
    values = random.normal(size=(row_count, column_count)).round(2)
    died = random.logistic(size=row_count) < values[:, :4] @ [0.8, -0.6, 0.4, 0.3] - 1
    values[random.random(values.shape) < 0.05] = np.nan
    return pd.DataFrame(values).add_prefix("x").assign(died=died.astype(int))


def simulate_hospitals(hospital_count: int, hours: int) -> Iterator[list[bytes]]:
    """Yield each hour's FHIR events from some hospitals like the demo's. The first's patients are sim-0-1 and so on."""
    scenario = load_hospital_scenario()
    hospitals = [
        SimulatedHospital(scenario.model_copy(update={"seed": 100 + number}), SIMULATION_START, f"sim-{number}-")
        for number in range(hospital_count)
    ]
    for hour in range(1, hours + 1):
        yield list(chain.from_iterable(hospital.advance_to(SIMULATION_START + hour * HOUR) for hospital in hospitals))
