"""A classifier routes a patient to the network for a shorter or a longer horizon, which ranks the therapies."""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from wardcast.arrays import MAX_STATES, UNOBSERVED, Floats, Ints, States
from wardcast.bayes import Counts, Network, Node, Structure
from wardcast.bayes.causal import intervention
from wardcast.bayes.estimation import estimate
from wardcast.bayes.learning.arcs import SearchLimits, arcs_allowed_by_tiers
from wardcast.bayes.search import learn
from wardcast.errors import WardcastError
from wardcast.evaluation.survival import FollowUp
from wardcast.features.discretisation import MISSING
from wardcast.method_names import ClassifierName
from wardcast.versions.model import Model

THERAPY_NODE = "therapy given"


class TherapyOption(NamedTuple):
    therapy: str
    risk: float
    unsupported: list[str]


def _classifier(kind: ClassifierName) -> Any:
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.naive_bayes import BernoulliNB
    from sklearn.neural_network import MLPClassifier
    from sklearn.svm import SVC

    return {
        "logistic": LogisticRegression(max_iter=1000),
        "forest": RandomForestClassifier(200, min_samples_leaf=3, random_state=0),
        "svm": SVC(),
        "neural": MLPClassifier((32,), alpha=1.0, max_iter=2000, random_state=0),
        "naive-bayes": BernoulliNB(),
    }[kind]


def assign_horizon_classes(follow_up: FollowUp, horizons: list[int]) -> Ints:
    """0 for an event by the first horizon, 1 by the second, 2 for none, and -1 where censoring hides it."""
    (early, _), (late, weights) = map(follow_up.labels_and_weights_at, horizons)
    return np.where(weights > 0, 2 - early - late, -1).astype(np.int64)


class TwoLevelEncoder:
    """An outcome, its covariates, and all its treatments as one node."""

    def __init__(self, model: Model, outcome: str) -> None:
        spec, states = model.spec, model.discretiser.states
        self.horizons = spec.outcomes[outcome].horizons
        graph = next(one.graph for one in model.intervals if one.graph.names[0] == outcome)
        nodes = {name: spec.nodes[name] for name in graph.names[1:] if not spec.nodes[name].elapsed}
        treatments = [
            name for name, node in nodes.items() if any(spec.variables[own].treatment for own in node.variables)
        ]
        choices = [[f"{name}={state}" for state in states[name] if state != MISSING] for name in treatments]
        if len(self.horizons) != 2 or not treatments or np.prod([len(own) for own in choices]) > MAX_STATES:
            raise WardcastError(
                f"Two levels need an outcome with two horizons, and treatments with up to {MAX_STATES} combinations."
            )
        covariates, self._sizes = [name for name in nodes if name not in treatments], [len(own) for own in choices]
        self._covariates, self._treatments = (
            [list(spec.nodes).index(name) for name in own] for own in (covariates, treatments)
        )
        therapy = Node(THERAPY_NODE, tuple(map(", ".join, product(*choices))))
        self.structure = Structure(
            [Node(outcome, ("no", "yes")), therapy, *(Node(name, states[name]) for name in covariates)]
        )

    def encode_cases(self, findings: States) -> States:
        given = findings[:, self._treatments]
        known = ((given != UNOBSERVED) & (given < self._sizes)).all(axis=1)
        therapy = np.where(known, np.ravel_multi_index(tuple(given.T), self._sizes, mode="clip"), UNOBSERVED)
        return np.column_stack([np.full(len(findings), UNOBSERVED), therapy, findings[:, self._covariates]]).astype(
            np.int8
        )

    def encode_covariates(self, findings: States) -> Floats:
        """The classifier does not see the therapy."""
        pairs = zip(findings[:, self._covariates].T, self.structure.sizes[2:], strict=True)
        return np.hstack([column[:, None] == np.arange(size) for column, size in pairs]).astype(np.float64)


@dataclass(frozen=True, eq=False)
class TwoLevelModel:
    encoder: TwoLevelEncoder
    classifier: Any
    networks: list[Network]  # for each horizon
    counts: list[Floats]

    @classmethod
    def fit(
        cls, columns: TwoLevelEncoder, findings: States, follow_up: FollowUp, kind: ClassifierName, *, oversample: bool
    ) -> "TwoLevelModel":
        """Give it training patients only: a copy of a test patient would flatter the classifier."""
        classes, random = assign_horizon_classes(follow_up, columns.horizons), np.random.default_rng(0)
        groups = [rows for own in range(3) if len(rows := np.flatnonzero(classes == own))]
        if len(groups) < 2:
            raise WardcastError("Too few patients are followed to the second horizon to tell the classes apart.")
        more = [random.choice(own, max(map(len, groups)) - len(own)) for own in groups] if oversample else []
        rows = np.concatenate([*groups, *more])
        classifier = _classifier(kind).fit(columns.encode_covariates(findings[rows]), classes[rows])
        outcome, _, *covariates = names = columns.structure.names
        limits = SearchLimits(
            arcs_allowed_by_tiers(names, [covariates, [THERAPY_NODE], [outcome]]), {(THERAPY_NODE, outcome)}
        )
        networks, counts = [], []
        for labels, weights in map(follow_up.labels_and_weights_at, columns.horizons):
            cases = columns.encode_cases(findings)
            cases[:, 0] = labels
            cases, weights = cases[weights > 0], weights[weights > 0] / weights[weights > 0].mean()
            structure = learn("mml", columns.structure, cases, weights, limits)
            networks.append(estimate(structure, cases, "em", weights, row_size=2))
            counts.append(Counts.zeros(structure).add(cases).values)
        return cls(columns, classifier, networks, counts)

    def predict_classes(self, findings: States) -> Ints:
        return np.asarray(self.classifier.predict(self.encoder.encode_covariates(findings)), np.int64)

    def predict_risks(self, findings: States) -> Floats:
        """Return each network's risk under the therapy that was given."""
        return np.column_stack(
            [network.run([0], self.encoder.encode_cases(findings)).marginals[:, 1] for network in self.networks]
        )

    def rank_therapies(self, findings: States) -> tuple[int, list[TherapyOption]]:
        """Return one patient's horizon, the longer if they should pass it, and the therapies from best to worst."""
        level, (outcome, therapy, *covariates) = (
            int(self.predict_classes(findings[None])[0] == 2),
            self.encoder.structure.nodes,
        )
        [case] = self.encoder.encode_cases(findings[None])
        evidence = {
            node.name: node.states[state]
            for node, state in zip(covariates, case[2:], strict=True)
            if state != UNOBSERVED
        }
        found = {
            own: intervention(self.networks[level], outcome.name, {THERAPY_NODE: own}, evidence, self.counts[level])
            for own in therapy.states
        }
        options = [TherapyOption(own, one.probability, one.unsupported) for own, one in found.items()]
        return self.encoder.horizons[level], sorted(options, key=lambda one: (bool(one.unsupported), one.risk))
