"""Ad hoc queries on a model version's networks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from wardcast.bayes import Network, diagnosis
from wardcast.bayes.causal import Actions, apply_intervention, check_actions, find_positivity_violations
from wardcast.bayes.core.network import Posteriors
from wardcast.bayes.evidence import Evidence, drop_evidence
from wardcast.bayes.graphs.algorithms import descendants
from wardcast.errors import WardcastError, suggest_choice
from wardcast.reasoning.subject import Subject, check_outcomes_estimable
from wardcast.reasoning.treatments import TreatedSubject, check_treatments, treatment_assumption
from wardcast.versions.model import NetworkDefinition, OutcomeInterval
from wardcast.versions.version import ModelVersion

RankingKind = Literal["joint", "differential", "most_probable"]


class NetworkQuery:
    """Evidence on one of a version's networks: the one named, or the first that has every node.

    `known` is a patient's findings, which the evidence overrules.
    """

    def __init__(
        self,
        version: ModelVersion,
        targets: Sequence[str],
        evidence: Evidence,
        network: str | None = None,
        do: Actions | None = None,
        known: Evidence | None = None,
        unknown: tuple[str, ...] = (),
    ) -> None:
        """`known` holds a patient's findings, and `unknown` the variables of which an outage withholds some."""
        self._unknown = unknown
        check_treatments(version.model, do := do or {})
        check_actions(do, evidence)
        names = [target.partition("=")[0].strip() for target in targets]
        self.part = part = find_network_part(version, {*names, *evidence, *do}, network)
        self._version, self._targets, structure = version, targets, part.structure
        self._outcome = structure.names[0] if isinstance(part, OutcomeInterval) else ""
        check_outcomes_estimable(version, self._outcome)
        if known is not None and not self._outcome:
            raise WardcastError("A patient's hidden states depend on their history. Ask for their trajectory.")
        later = [structure.names[node] for node in descendants(structure, map(structure.index, do))]
        if known is None:  # an episode's start, unless the time is given or asked for
            known = drop_evidence(Subject.from_evidence(version, {}).evidence, *names) if self._outcome else {}
        own = drop_evidence({name: state for name, state in known.items() if name in structure.names}, *later)
        self.evidence: Evidence = {**own, **evidence}
        if part.sparse_parents and self._outcome in evidence:
            raise WardcastError(f"{self._outcome} has a regression, so it cannot be evidence.")
        self.network, counts = (
            apply_intervention(version.networks[part.name], do),
            version.learned[part.name].total_counts.values,
        )
        gaps = (
            find_positivity_violations(version.networks[part.name], name, do, self.evidence, counts)
            for name in names or structure.names[:1]
            if do
        )
        self.unsupported_reasons = list(dict.fromkeys(reason for own in gaps for reason in own))
        if do and part.sparse_parents:
            self.unsupported_reasons = TreatedSubject.from_treatments(
                Subject.from_evidence(version, self.evidence, self._outcome), do
            ).find_unsupported_reasons()
        self.assumption = treatment_assumption(version.model) if do else None
        self._do, self._own = (
            do,
            has_plain_posterior(version, part) or isinstance(self.evidence.get(self._outcome), str),
        )

    def posteriors(self) -> Posteriors:
        found, outcome = self.network.query(self._targets, self.evidence), self._outcome
        if self._own or outcome not in found:
            return found
        subject = replace(
            Subject.from_evidence(self._version, {**self.evidence, **self._do}, outcome),
            withheld_variables=self._unknown,
        )
        subject.check_predictable()
        [readout] = [replace(one, network=self.network) for one in self._version.readouts if one.interval is self.part]
        hazard = float(readout.risks(subject.build_feature_batch())[0, 0])
        return found | {outcome: dict(zip(found[outcome], (1 - hazard, hazard), strict=True))}

    def rank_possibilities(self, kind: RankingKind) -> list[diagnosis.StateCombination]:
        if not self._own:
            raise WardcastError(f"{self._outcome} is weighted or has a regression, so it has no joint distribution.")
        return rank_network_possibilities(self.network, kind, self._targets, self.evidence)


def has_plain_posterior(version: ModelVersion, part: NetworkDefinition) -> bool:
    """Whether a network's own posterior of its outcome is the model's. A weighted one's is far too sure."""
    return not (
        version.learned[part.name].weights
        or part.sparse_parents
        or part.structure.names[0] in version.unestimated_outcomes
    )


def rank_network_possibilities(
    network: Network, kind: RankingKind, targets: Sequence[str], evidence: Evidence
) -> list[diagnosis.StateCombination]:
    if kind == "most_probable":
        return [diagnosis.most_probable(network, evidence)]
    return (diagnosis.joint if kind == "joint" else diagnosis.differential)(network, targets, evidence)


def find_network_part(version: ModelVersion, names: set[str], network: str | None) -> NetworkDefinition:
    parts: Mapping[str, NetworkDefinition] = {part.name: part for part in version.model.networks}
    if network is not None:
        if network not in parts:
            raise WardcastError(f'The model has no network "{network[:100]}". {suggest_choice(network, parts)}')
        return parts[network]
    known = {name for part in parts.values() for name in part.structure.names}
    if unknown := sorted(names - known):
        raise WardcastError(f'The model has no node "{unknown[0][:100]}". {suggest_choice(unknown[0], sorted(known))}')
    for part in parts.values():
        if names <= set(part.structure.names):
            return part
    raise WardcastError(f"No one network has all of these nodes. `wardcast model show` lists them: {', '.join(parts)}.")
