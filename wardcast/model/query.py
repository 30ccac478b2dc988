"""Ad hoc queries on a model version's networks."""

from collections.abc import Mapping, Sequence

import numpy as np

from wardcast.bayes.network import Posteriors
from wardcast.errors import WardcastError, suggest
from wardcast.model.model import Interval, Part
from wardcast.model.version import ModelVersion


def query(
    version: ModelVersion, targets: Sequence[str], evidence: Mapping[str, str], network: str | None = None
) -> tuple[str, Posteriors]:
    """Return the posteriors, and the network that gave them: the one named, or the first that has every node."""
    part = _part(version, {*targets, *evidence}, network)
    outcome = part.structure.names[0] if isinstance(part, Interval) else ""
    if outcome in version.ungrounded:
        raise WardcastError(f"The model has no stated prior for {outcome} and has seen no onset yet.")
    weights = version.learned[part.name].weights
    if not (weights and isinstance(part, Interval) and outcome in targets and outcome not in evidence):
        return part.name, version.networks[part.name].query(targets, evidence)

    # The network's own posterior is far too sure, and the weights are calibrated only for whole slices.
    if absent := [name for name in part.structure.names[1:] if name not in evidence]:
        raise WardcastError(
            f"{outcome} has a weighted read-out, which needs a state for every node. "
            f"{len(absent)} have none, such as {', '.join(absent[:3])}."
        )
    findings = np.zeros((1, len(version.model.spec.nodes)), np.int8)
    findings[0, part.columns[1:]] = part.structure.encode([evidence])[0, 1:]
    hazard = float(weights.hazards(version.terms(part, findings))[0])
    posteriors = version.networks[part.name].query(targets, evidence)
    return part.name, posteriors | {outcome: dict(zip(posteriors[outcome], (1 - hazard, hazard), strict=True))}


def _part(version: ModelVersion, names: set[str], network: str | None) -> Part:
    parts = {part.name: part for part in version.model.parts}
    if network is not None:
        if network not in parts:
            raise WardcastError(f'The model has no network "{network[:100]}". {suggest(network, parts)}')
        return parts[network]
    known = {name for part in parts.values() for name in part.structure.names}
    if unknown := sorted(names - known):
        raise WardcastError(f'The model has no node "{unknown[0][:100]}". {suggest(unknown[0], sorted(known))}')
    for part in parts.values():
        if names <= set(part.structure.names):
            return part
    raise WardcastError(f"No one network has all of these nodes. `wardcast model show` lists them: {', '.join(parts)}.")
