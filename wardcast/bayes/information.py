"""Value of information: ranks the tests that could be done next by what they would tell about a target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wardcast.arrays import Floats
from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.evidence import Evidence, encode_evidence, resolve_target
from wardcast.errors import WardcastError, suggest_choice


@dataclass(frozen=True)
class InformationValue:
    """What one test, which is the observing of one node, is worth."""

    name: str
    bits: float  # mutual information with the target
    gain: float  # in expected utility, from acting on its result
    cost: float
    net_gain: float  # the gain less the cost


def net_benefit(threshold: float) -> Floats:
    """Return the utilities under which it pays to treat above a `threshold` of probability (Vickers 2006).

    The rows are to wait and to treat, and the columns are well and ill. The unit is one true positive.
    """
    if not 0 < threshold < 1:
        raise WardcastError("A threshold is a probability between 0 and 1.")
    return np.array([[0, 0], [-threshold / (1 - threshold), 1]])


def rank_tests(
    names: Sequence[str], joint: Floats, sizes: Sequence[int], utilities: Floats, costs: Mapping[str, float]
) -> list[InformationValue]:
    """Value each test, and rank them by information or, given any costs, by net gain.

    `joint` has a row for each of the target's classes. Its columns are the first test's results, then the second's,
    and so on, with `sizes` giving how many each has. `utilities` has the shape (actions, classes).
    """
    if not names:
        return []
    starts = np.cumsum([0, *sizes[:-1]])
    prior = joint[:, : sizes[0]].sum(axis=1)
    if_independent = prior[:, None] * joint.sum(axis=0)
    ratios = np.divide(joint, if_independent, out=np.ones_like(joint), where=(joint > 0) & (if_independent > 0))
    mutual_information = np.add.reduceat((joint * np.log2(ratios)).sum(axis=0), starts).clip(0)
    # With a test, the best action is chosen for each result. Without it, one action serves for all.
    utility_with_test = np.add.reduceat((utilities @ joint).max(axis=0), starts)
    utility_without = (utilities @ prior).max()
    gains = (utility_with_test - utility_without).clip(0).round(14)

    values = []
    for name, bits, gain in zip(names, mutual_information.tolist(), gains.tolist(), strict=True):
        cost = costs.get(name, 0.0)
        values.append(InformationValue(name=name, bits=bits, gain=gain, cost=cost, net_gain=gain - cost))
    return sorted(values, key=lambda value: (-value.net_gain if costs else 0, -value.bits))


def check_costs(costs: Mapping[str, float], names: Sequence[str]) -> None:
    """Raise a `WardcastError` unless each cost is for one of the named tests, and is finite and not negative."""
    for name, cost in costs.items():
        if name not in names:
            raise WardcastError(f'There is no test "{name[:100]}". {suggest_choice(name, names)}')
        if not 0 <= cost < np.inf:
            raise WardcastError(f"The cost of {name} must be a number of 0 or more.")


def target_classes(structure: Structure, target: str, *, one_state: bool) -> tuple[int, Floats]:
    """Return the target's node, and a 0/1 matrix of shape (classes, states) that groups its states into classes.

    For a bare node, each state is a class. For `node=state`, or with `one_state`, there are two: the rest, then it.
    """
    if target in structure.names and not one_state:
        node = structure.index(target)
        return node, np.eye(structure.sizes[node])
    node, state = resolve_target(structure, target)
    is_named_state = np.eye(structure.sizes[node])[state]
    return node, np.array([1 - is_named_state, is_named_state])


def value_of_information(
    network: Network,
    target: str,
    evidence: Evidence | None = None,
    tests: Sequence[str] | None = None,
    *,
    costs: Mapping[str, float] | None = None,
    threshold: float | None = None,
    utilities: ArrayLike | None = None,
) -> list[InformationValue]:
    """Rank the `tests`, by default all the unobserved nodes, by what each would add to the evidence (Howard 1966).

    `utilities` has a row for each action, and a column for each of the target's states, or for the rest and then
    the one that is named. By default a right call is worth 1. A treatment `threshold` sets them by `net_benefit`.
    `costs` are in the same unit.
    """
    structure = network.structure
    evidence = evidence or {}
    costs = costs or {}
    target_node, classes = target_classes(structure, target, one_state=threshold is not None)
    check_costs(costs, structure.names)
    if threshold is not None:
        utilities = net_benefit(threshold)
    utility_table = np.eye(len(classes)) if utilities is None else np.asarray(utilities, np.float64)
    if utility_table.ndim != 2 or utility_table.shape[1] != len(classes):
        raise WardcastError(f"Utilities need a row for each action, and {len(classes)} columns.")

    unobserved = [name for name in tests or structure.names if not isinstance(evidence.get(name), str)]
    test_nodes = sorted(set(map(structure.index, unobserved)) - {target_node})
    return rank_tests(
        names=[structure.names[node] for node in test_nodes],
        joint=classes @ _joint_with_each_test(network, target_node, test_nodes, evidence),
        sizes=[structure.sizes[node] for node in test_nodes],
        utilities=utility_table,
        costs=costs,
    )


def _joint_with_each_test(network: Network, target_node: int, test_nodes: list[int], evidence: Evidence) -> Floats:
    """Return the joint posterior of the target's state (rows) and each test's result (columns, test by test).

    It takes one pass for each state of the target, however many tests there are.
    """
    structure = network.structure
    name = structure.names[target_node]
    states = structure.nodes[target_node].states
    prior = np.array(list(network.query([name], evidence)[name].values()))
    possible = np.flatnonzero(prior)
    cases = [{**evidence, name: states[state]} for state in possible]
    marginals = network.run(test_nodes, *encode_evidence(structure, cases)).marginals
    joint = np.zeros((len(states), structure.state_count))
    joint[possible] = marginals * prior[possible, None]
    is_test_column = np.repeat(np.isin(np.arange(len(structure.nodes)), test_nodes), structure.sizes)
    return joint[:, is_test_column]
