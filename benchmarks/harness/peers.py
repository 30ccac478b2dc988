"""Gives pyAgrum and pgmpy the same networks and cases as Wardcast, times each side, and checks that they agree."""

import gc
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd
import pyagrum
from numpy.typing import ArrayLike

from benchmarks.harness.workspace import Workspace
from wardcast.arrays import States
from wardcast.bayes import Network, Structure

_Result = TypeVar("_Result")


def load_network(workspace: Workspace, name: str) -> Network:
    """Read one of bnlearn's reference networks, such as "alarm"."""
    return Network.read(workspace.data / "networks" / f"{name}.bif.gz")


def to_pyagrum(network: Network) -> pyagrum.BayesNet:
    """Return the network as pyAgrum's. It is copied in memory, since pyAgrum's readers round to single precision."""
    converted = pyagrum.BayesNet()
    for node in network.structure.nodes:
        converted.add(pyagrum.LabelizedVariable(node.name, "", list(node.states)))
    for node in network.structure.nodes:
        for parent in reversed(node.parents):  # pyAgrum's first axis is the one that varies fastest
            converted.addArc(parent, node.name)
        converted.cpt(node.name).fillWith(network.table(node.name).ravel().tolist())
    return converted


def create_pyagrum_engine(network: pyagrum.BayesNet) -> pyagrum.LazyPropagation:
    """Return pyAgrum's exact inference engine, on one thread as every side is."""
    engine = pyagrum.LazyPropagation(network)
    engine.setNumberOfThreads(1)
    return engine


def to_data_frame(structure: Structure, cases: States) -> pd.DataFrame:
    """Return cases, given as case x node state numbers, with a categorical column for each node."""
    columns = {
        node.name: pd.Categorical.from_codes(state_numbers, list(node.states))
        for node, state_numbers in zip(structure.nodes, cases.T, strict=True)
    }
    return pd.DataFrame(columns)


def time_cpu(work: Callable[[], _Result]) -> tuple[float, _Result]:
    """Return a call's CPU seconds and its result. As in `timeit`, no side pays for collecting another's garbage."""
    gc.disable()
    began = time.process_time()
    result = work()
    seconds = time.process_time() - began
    gc.enable()
    return seconds, result


def check_agreement(peer_answer: ArrayLike, wardcast_answer: ArrayLike) -> None:
    """Raise unless two answers are within 1e-9 of each other."""
    message = "A peer's answer differs from Wardcast's."
    np.testing.assert_allclose(np.asarray(peer_answer), np.asarray(wardcast_answer), rtol=0, atol=1e-9, err_msg=message)
