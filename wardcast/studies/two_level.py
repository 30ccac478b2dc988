"""The two-level framework, which ranks therapies for an outcome that has a shorter and a longer horizon.

1. A classifier predicts from a patient's covariates whether they will get past the longer horizon without the outcome.
2. That chooses one of two Bayesian networks, one for each horizon, which gives the risk under each therapy.

It is fitted from a cohort when a command asks for it, beside the model whose nodes it borrows, and is never served.
That model's *findings* are its discretised features: a state's number for each node.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from wardcast.arrays import MAX_STATES, UNOBSERVED, Floats, Ints, States
from wardcast.bayes import Counts, Network, Node, Structure
from wardcast.bayes.causal import apply_intervention, intervention
from wardcast.bayes.estimation import estimate
from wardcast.bayes.evidence import Evidence
from wardcast.bayes.learning.arcs import SearchLimits, arcs_allowed_by_tiers
from wardcast.bayes.search import learn
from wardcast.bayes.sensitivity import target_gradients
from wardcast.bayes.uncertainty import row_sizes, table_loadings
from wardcast.distinct_rows import find_distinct_rows
from wardcast.errors import WardcastError
from wardcast.evaluation.survival import FollowUp
from wardcast.features.discretisation import MISSING
from wardcast.method_names import ClassifierName
from wardcast.predictors.paired_risks import LinearisedRisk, RiskDifference, compare_risks
from wardcast.progress import report_progress
from wardcast.versions.model import Model

THERAPY_NODE = "therapy given"

_EARLY_EVENT, _LATE_EVENT, _NO_EVENT = range(3)
"""The classifier's classes: an event by the first horizon, by the second, or by neither."""
_UNKNOWN_CLASS = -1
_PRIOR_ROW_SIZE = 2
_OUTCOME_COLUMN = 0
_FIRST_COVARIATE_COLUMN = 2
"""A network's case has the outcome, the therapy, and then the covariates."""


class TherapyOption(NamedTuple):
    """One combination of treatments, with the patient's risk if it were given."""

    therapy: str
    risk: float
    unsupported: list[str]  # a sentence for each way in which the data cannot support that risk
    versus_first: RiskDifference | None = None  # from the first in the ranking; None for it, or if unsupported


def assign_horizon_classes(follow_up: FollowUp, horizons: list[int]) -> Ints:
    """Return each episode's class: 0 for an event by the first horizon, 1 by the second, 2 for none, -1 if censored."""
    first_horizon, second_horizon = horizons
    by_first, _ = follow_up.labels_and_weights_at(first_horizon)
    by_second, weights = follow_up.labels_and_weights_at(second_horizon)
    return np.where(weights > 0, _NO_EVENT - by_first - by_second, _UNKNOWN_CLASS).astype(np.int64)


class TwoLevelEncoder:
    """Turns a model's findings into the inputs of the two levels, with all its treatments joined into one node.

    Attributes:
        horizons: The outcome's two, in ms.
        structure: The networks' nodes, with no arcs: the outcome, `THERAPY_NODE`, and then the covariates.

    """

    def __init__(self, model: Model, outcome: str) -> None:
        spec = model.spec
        states = model.discretiser.states
        self.horizons = spec.outcomes[outcome].horizons
        graph = next(interval.graph for interval in model.intervals if interval.graph.names[0] == outcome)
        inputs = [name for name in graph.names[1:] if not spec.nodes[name].elapsed]
        treatment_variables = {name for name, variable in spec.variables.items() if variable.treatment}
        treatments = [name for name in inputs if treatment_variables.intersection(spec.nodes[name].variables)]
        covariates = [name for name in inputs if name not in treatments]

        choices = [[f"{name}={state}" for state in states[name] if state != MISSING] for name in treatments]
        self._choice_counts = list(map(len, choices))
        if len(self.horizons) != 2 or not treatments or np.prod(self._choice_counts) > MAX_STATES:
            raise WardcastError(
                f"Two levels need an outcome with two horizons, and treatments with up to {MAX_STATES} combinations."
            )
        node_names = list(spec.nodes)
        self._covariate_columns = [node_names.index(name) for name in covariates]
        self._treatment_columns = [node_names.index(name) for name in treatments]
        therapy = Node(THERAPY_NODE, tuple(map(", ".join, product(*choices))))
        self.structure = Structure(
            [Node(outcome, ("no", "yes")), therapy, *(Node(name, states[name]) for name in covariates)]
        )

    def encode_cases(self, findings: States) -> States:
        """Return a case of `structure` for each row of the model's findings, with the outcome unobserved.

        The therapy is unobserved too, unless every treatment is known.
        """
        treatments = findings[:, self._treatment_columns]
        is_known = ((treatments != UNOBSERVED) & (treatments < self._choice_counts)).all(axis=1)
        combinations = np.ravel_multi_index(tuple(treatments.T), self._choice_counts, mode="clip")
        therapies = np.where(is_known, combinations, UNOBSERVED)
        outcomes = np.full(len(findings), UNOBSERVED)
        return np.column_stack([outcomes, therapies, findings[:, self._covariate_columns]]).astype(np.int8)

    def encode_covariates(self, findings: States) -> Floats:
        """Return the classifier's inputs: each covariate, one-hot encoded. It does not see the therapy."""
        columns = findings[:, self._covariate_columns].T
        sizes = self.structure.sizes[_FIRST_COVARIATE_COLUMN:]
        one_hot = [column[:, None] == np.arange(size) for column, size in zip(columns, sizes, strict=True)]
        return np.hstack(one_hot).astype(np.float64)


@dataclass(frozen=True, eq=False)
class TwoLevelModel:
    """A fitted classifier and its two networks. Every method takes findings as the model's own nodes have them."""

    encoder: TwoLevelEncoder
    classifier: Any  # scikit-learn's
    networks: list[Network]  # for each horizon
    counts: list[Floats]  # for each network, how many cases each cell of its tables saw

    @classmethod
    def fit(
        cls, encoder: TwoLevelEncoder, findings: States, follow_up: FollowUp, kind: ClassifierName, *, oversample: bool
    ) -> "TwoLevelModel":
        """Fit both levels. To `oversample` is to repeat patients of the rarer classes until all are of one size.

        Give it training patients only: a copy of a test patient would flatter the classifier.
        """
        classes = assign_horizon_classes(follow_up, encoder.horizons)
        rows = _choose_classifier_rows(classes, oversample=oversample)
        classifier = _build_classifier(kind).fit(encoder.encode_covariates(findings[rows]), classes[rows])

        # Covariates may cause the therapy, and both may cause the outcome. The therapy always has an arc to it.
        names = encoder.structure.names
        outcome, _, *covariates = names
        allowed_arcs = arcs_allowed_by_tiers(names, [covariates, [THERAPY_NODE], [outcome]])
        limits = SearchLimits(allowed_arcs, {(THERAPY_NODE, outcome)})
        networks = []
        counts = []
        for horizon in encoder.horizons:
            labels, weights = follow_up.labels_and_weights_at(horizon)
            is_known = weights > 0
            cases = encoder.encode_cases(findings)
            cases[:, _OUTCOME_COLUMN] = labels
            cases = cases[is_known]
            weights = weights[is_known] / weights[is_known].mean()
            structure = learn("mml", encoder.structure, cases, weights, limits)
            networks.append(estimate(structure, cases, "em", weights, row_size=_PRIOR_ROW_SIZE))
            counts.append(Counts.zeros(structure).add(cases).values)
        return cls(encoder, classifier, networks, counts)

    def predict_classes(self, findings: States) -> Ints:
        """Return the classifier's guess of each row's class, numbered as in `assign_horizon_classes`."""
        return np.asarray(self.classifier.predict(self.encoder.encode_covariates(findings)), np.int64)

    def predict_risks(self, findings: States) -> Floats:
        """Return row x horizon: each network's risk under the therapy that was given."""
        cases = self.encoder.encode_cases(findings)
        return np.column_stack([network.run([_OUTCOME_COLUMN], cases).marginals[:, 1] for network in self.networks])

    def rank_therapies(self, findings: States) -> list[tuple[int, list[TherapyOption]]]:
        """Return the horizon for each row of findings, and the therapies from the lowest risk to the highest.

        It is the longer horizon if the classifier expects no event by then. Unsupported therapies come last.
        """
        if not len(findings):
            return []
        distinct = find_distinct_rows(len(findings), findings.T)
        examples = findings[distinct.examples]
        rankings = []
        for done, predicted_class in enumerate(self.predict_classes(examples)):
            report_progress("Ranking therapies", done, len(examples))
            rankings.append(self._rank_at_level(examples[done], level=1 if predicted_class == _NO_EVENT else 0))
        return [rankings[group] for group in distinct.groups]

    def _rank_at_level(self, findings: States, level: int) -> tuple[int, list[TherapyOption]]:
        outcome, therapy_node, *covariates = self.encoder.structure.nodes
        [case] = self.encoder.encode_cases(findings[None])
        evidence = {
            node.name: node.states[state]
            for node, state in zip(covariates, case[_FIRST_COVARIATE_COLUMN:], strict=True)
            if state != UNOBSERVED
        }
        options = []
        for therapy in therapy_node.states:
            effect = intervention(
                self.networks[level], outcome.name, {THERAPY_NODE: therapy}, evidence, self.counts[level]
            )
            options.append(TherapyOption(therapy, effect.probability, effect.unsupported))
        options.sort(key=lambda option: (bool(option.unsupported), option.risk))
        first = self._linearise_risk(level, options[0].therapy, evidence)
        for rank, option in enumerate(options):
            if rank and not option.unsupported:
                risk = self._linearise_risk(level, option.therapy, evidence)
                options[rank] = option._replace(versus_first=compare_risks(risk, first))
        return self.encoder.horizons[level], options

    def _linearise_risk(self, level: int, therapy: str, evidence: Evidence) -> LinearisedRisk:
        """Return one network's risk under a therapy, with the doubt about its tables. Its arcs are taken as known."""
        network = apply_intervention(self.networks[level], {THERAPY_NODE: therapy})
        risk, gradient, _ = target_gradients(network, network.structure.names[_OUTCOME_COLUMN], evidence)
        sizes = row_sizes(network.structure, self.counts[level]) + _PRIOR_ROW_SIZE
        return LinearisedRisk(risk, {"tables": table_loadings(network, gradient, sizes)})


def _choose_classifier_rows(classes: Ints, *, oversample: bool) -> Ints:
    """Return the rows to train the classifier on: those whose class is known, and any repeats."""
    rows_by_class = [np.flatnonzero(classes == label) for label in (_EARLY_EVENT, _LATE_EVENT, _NO_EVENT)]
    rows_by_class = [rows for rows in rows_by_class if len(rows)]
    if len(rows_by_class) < 2:
        raise WardcastError("Too few patients are followed to the second horizon to tell the classes apart.")
    repeats = []
    if oversample:
        random = np.random.default_rng(0)
        largest = max(map(len, rows_by_class))
        repeats = [random.choice(rows, largest - len(rows)) for rows in rows_by_class]
    return np.concatenate([*rows_by_class, *repeats])


def _build_classifier(kind: ClassifierName) -> Any:
    # scikit-learn is slow to import, and most commands never need it.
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
