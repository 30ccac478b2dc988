"""What the comparisons with pyAgrum and pgmpy share."""

import gc
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd
import pyagrum
from numpy.typing import ArrayLike

from benchmarks.bench import Bench
from wardcast.arrays import States
from wardcast.bayes import Network, Structure

_Result = TypeVar("_Result")


def shared_network(bench: Bench, name: str) -> Network:
    return Network.read(bench.data / "networks" / f"{name}.bif.gz")


def to_pyagrum(network: Network) -> pyagrum.BayesNet:
    """Copy the tables in memory, because pyAgrum's readers round them to single precision."""
    theirs = pyagrum.BayesNet()
    for node in network.structure.nodes:
        theirs.add(pyagrum.LabelizedVariable(node.name, "", list(node.states)))
    for node in network.structure.nodes:
        for parent in reversed(node.parents):
            theirs.addArc(parent, node.name)
        theirs.cpt(node.name).fillWith(network.table(node.name).ravel().tolist())
    return theirs


def lazy_engine(network: pyagrum.BayesNet) -> pyagrum.LazyPropagation:
    engine = pyagrum.LazyPropagation(network)
    engine.setNumberOfThreads(1)  # as every side has
    return engine


def frame(structure: Structure, cases: States) -> pd.DataFrame:
    columns = zip(structure.nodes, cases.T, strict=True)
    return pd.DataFrame({node.name: pd.Categorical.from_codes(own, list(node.states)) for node, own in columns})


def timed(work: Callable[[], _Result]) -> tuple[float, _Result]:
    """Return CPU seconds and the result. As in `timeit`, no side pays for collecting another's garbage."""
    gc.disable()
    began, result = time.process_time(), work()
    seconds = time.process_time() - began
    gc.enable()
    return seconds, result


def agree(theirs: ArrayLike, ours: ArrayLike) -> None:
    np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-9, err_msg="A peer's answer differs from Wardcast's.")
