"""Gives any read-out hidden parents: the risk is the read-out's own in each hidden state, averaged by the belief.

The read-out (method of prediction) works on the *completed* model, in which the hidden parents are ordinary findings.
To learn, each lesson is shared out over their *joint states* by its posterior given the label, which is the E step of
EM. That posterior comes from numbers that are stored with the lesson, so a negative copy takes it back exactly.

A *slice* is one time step of a patient, a *finding* is one node's state in it, and a *lesson* is a labelled slice. The
*belief* is the hidden nodes' distribution, and a slice's *history* is what earlier slices add to it: see
`wardcast.model.hidden.filtering`. The *hazard* is the probability of an onset in one step, given none before.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.bayes import Network
from wardcast.bayes.causal import Actions
from wardcast.bayes.continuous import ContinuousPosterior
from wardcast.bayes.evidence import Evidence
from wardcast.bayes.graphs.influence_paths import InfluencePath
from wardcast.errors import WardcastError
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.model.definitions import OutcomeInterval
from wardcast.model.hidden.completion import HiddenInterval
from wardcast.model.hidden.filtering import HiddenStateFilter
from wardcast.model.hidden.joint_states import complete_features, complete_lessons
from wardcast.model.learned_network import LearnedNetwork, NamedArrays
from wardcast.model.pooling import DisclosureLimit, SiteContribution
from wardcast.model.traits import ReadoutTraits
from wardcast.model.trajectory import LearnedTrajectory
from wardcast.predictors.abilities import (
    Explainable,
    Intervenable,
    QuestionSubject,
    RiskLoadings,
    SensitivityAnalysable,
    TunableParameter,
)
from wardcast.predictors.base import Predictor
from wardcast.predictors.held_out import estimate_hazards
from wardcast.predictors.registry import find_predictor_type

_COMPLETED_ROWS_AT_ONCE = 32_768
_SAVED_PREFIX = "completed_"
_TINY = 1e-300
_CANNOT_POOL = (
    "{} has a hidden parent, whose states need not mean the same at two sites, so it cannot be shared or merged. "
    "Remove that arc, or fit each site on its own."
)


@dataclass(frozen=True, eq=False)
class HiddenStateMixture(Predictor, Explainable, Intervenable, SensitivityAnalysable):
    """Predicts for an outcome that has hidden parents. Its own counts are of the observed nodes alone.

    Attributes:
        completed: The outcome's read-out, which takes the hidden parents as findings.
        trajectory: The hidden nodes' network in the same version. `beside` sets it.

    """

    completed: Predictor
    trajectory: LearnedTrajectory | None = field(default=None, kw_only=True)

    @property
    def interval(self) -> HiddenInterval:
        """The interval that it predicts for."""
        return cast(HiddenInterval, self.definition)

    @property
    def readout(self) -> str:  # type: ignore[override]
        """The name of the outcome's read-out."""
        return self.completed.readout

    @property
    def traits(self) -> ReadoutTraits:  # type: ignore[override]
        """The traits of the outcome's read-out."""
        return self.completed.traits

    @property
    def starting_shares(self) -> dict[str, float]:
        """The read-out's."""
        return self.completed.starting_shares

    @property
    def hidden_filter(self) -> HiddenStateFilter:
        """What turns findings and histories into beliefs."""
        assert self.trajectory  # a version sets it
        return self.trajectory.hidden_filter

    @property
    def needs_histories(self) -> bool:
        """Whether a slice's risk depends on the slices before it."""
        return self.interval.conditions_on_survival or bool(self.hidden_filter.carried_nodes)

    def beside(self, trajectory: LearnedTrajectory) -> Self:
        """Return the predictor that takes its beliefs from this trajectory."""
        return self if trajectory is self.trajectory else replace(self, trajectory=trajectory)

    @classmethod
    def describe_method(cls) -> str:
        """Return the method's name, as a phrase for a report."""
        return "an average over hidden states"

    # Parameters

    @classmethod
    def from_priors(cls, definition: OutcomeInterval) -> Self:
        """Return a predictor that has learned nothing."""
        readout, completed = _find_readout(definition)
        return cls(definition, cls.no_counts(definition), cls.no_counts(definition), readout.from_priors(completed))

    def save(self) -> NamedArrays:
        """Return the counts of the observed nodes, and all that the read-out has learned."""
        return {**super().save(), **{_SAVED_PREFIX + name: array for name, array in self.completed.save().items()}}

    @classmethod
    def load(cls, definition: OutcomeInterval, arrays: NamedArrays) -> Self:
        """Return the predictor whose `save` gave these arrays."""
        readout, completed = _find_readout(definition)
        names = [name for name in arrays if name.startswith(_SAVED_PREFIX)]
        completed_arrays = {name.removeprefix(_SAVED_PREFIX): arrays[name] for name in names}
        return replace(super().load(definition, arrays), completed=readout.load(completed, completed_arrays))

    @classmethod
    def inherit(cls, definition: OutcomeInterval, old: LearnedNetwork[Any]) -> Self:
        """Carry over what the read-out can. Hidden parents that are new to it start with no effect."""
        readout, completed = _find_readout(definition)
        old_readout = old.completed if isinstance(old, HiddenStateMixture) else old
        predictor = replace(cls.from_priors(definition), completed=readout.inherit(completed, old_readout))
        if not predictor.completed.total_counts.values.any():
            return predictor
        return replace(predictor, inherited_counts=LearnedNetwork.inherit(definition, old).inherited_counts)

    @classmethod
    def pool(cls, definition: OutcomeInterval, contributions: Sequence[SiteContribution[Self]]) -> Self:
        """Refuse: each site has learned its own meaning of the hidden states."""
        raise WardcastError(_CANNOT_POOL.format(definition.outcome_name))

    def withhold(self, start: Self, limit: DisclosureLimit) -> Self:
        """Refuse, since nothing could be pooled from it."""
        raise WardcastError(_CANNOT_POOL.format(self.interval.outcome_name))

    def with_definition(self, definition: OutcomeInterval) -> Self:
        """Return the same parameters under a definition that differs only in settings."""
        _, completed = _find_readout(definition)
        return replace(self, definition=definition, completed=self.completed.with_definition(completed))

    def count_bytes(self) -> bytes:
        """Return its own counts, followed by the read-out's."""
        return super().count_bytes() + self.completed.count_bytes()

    def describe(self) -> dict[str, Any]:
        """Add the read-out's own description, whose tables have the hidden parents, and list those as parents."""
        description = super().describe()
        outcome = description["nodes"][self.interval.outcome_name]
        outcome["parents"] = (*outcome["parents"], *self.interval.hidden_parents)
        return {"completed": self.completed.describe()} | description

    def age(self, *, inherited_share: float, recent_share: float, elapsed: int) -> Self:
        """Also age the read-out."""
        aged = super().age(inherited_share=inherited_share, recent_share=recent_share, elapsed=elapsed)
        completed = self.completed.age(inherited_share=inherited_share, recent_share=recent_share, elapsed=elapsed)
        return replace(aged, completed=completed)

    def as_inherited(self) -> Self:
        """Also mark the read-out's counts as inherited."""
        return replace(super().as_inherited(), completed=self.completed.as_inherited())

    # Learning

    @classmethod
    def fit(cls, interval: OutcomeInterval, lessons: LessonBatch) -> Self:
        """Take one M step: fit the read-out on lessons that have their beliefs. `learning.hidden_fit` repeats it."""
        readout, completed = _find_readout(interval)
        return cls._around(interval, readout.fit(completed, complete_lessons(interval.spec, lessons)), lessons)

    def fit_alike(self, interval: OutcomeInterval, lessons: LessonBatch) -> Self:
        """Take one M step that keeps any structure which the read-out has chosen."""
        _, completed = _find_readout(interval)
        return self._around(interval, self.completed.fit_alike(completed, self._complete(lessons)), lessons)

    @classmethod
    def _around(cls, interval: OutcomeInterval, completed: Predictor, lessons: LessonBatch) -> Self:
        counts = cls.no_counts(interval).add(interval.to_cases(lessons.findings, lessons.labels), lessons.weights)
        return cls(interval, counts, cls.no_counts(interval), completed)

    def count(self, lessons: LessonBatch) -> Self:
        """Add lessons to the counts, each shared out over the hidden states. A negative weight takes one back."""
        return replace(super().count(lessons), completed=self.completed.count(self._complete(lessons)))

    def update(self, lessons: LessonBatch, served: LessonBatch, served_by: Callable[[int], Self]) -> Self:
        """Have the read-out learn the lessons, each shared out over the hidden states."""
        completed = self.completed.update(
            self._complete(lessons), self._complete(served), lambda number: served_by(number).completed
        )
        return replace(super().count(lessons), completed=completed)

    def refit(self, interval: OutcomeInterval, lessons: LessonBatch, served: LessonBatch) -> Self:
        """Return a challenger whose read-out is refitted, under the beliefs that the lessons have."""
        _, completed = _find_readout(interval)
        return replace(
            self,
            definition=interval,
            inherited_counts=self._warm_start_counts(interval),
            local_counts=self._around(interval, self.completed, lessons).inherited_counts,
            completed=self.completed.refit(completed, self._complete(lessons), self._complete(served)),
        )

    def extend(self, lessons: LessonBatch, served: LessonBatch) -> Self | None:
        """Return a challenger whose read-out has more structure, if it finds any."""
        completed = self.completed.extend(self._complete(lessons), self._complete(served))
        return replace(self, completed=completed) if completed else None

    def _complete(self, lessons: LessonBatch) -> LessonBatch:
        return complete_lessons(self.interval.spec, lessons)

    # Predicting

    def find_histories(self, features: FeatureBatch) -> Floats:
        """Return the slices' histories. Where none are given, nothing was measured before, and there was no onset."""
        if features.histories is not None:
            return features.histories
        hidden_filter = self.hidden_filter
        beliefs = np.tile(hidden_filter.initial, (len(features), 1))
        step_count = int(features.elapsed.max(initial=0)) if self.needs_histories else 0
        if step_count:
            from_start = replace(features, elapsed=np.zeros(len(features)))
            is_evidence = self.interval.conditions_on_survival
            hazards = _to_hazards(self._predict_states(from_start, step_count + 1)) if is_evidence else None
            for step in range(step_count):
                rows = features.elapsed > step
                beliefs[rows], _ = hidden_filter.network.advance(beliefs[rows])
                if hazards is not None:
                    beliefs[rows] = hidden_filter.condition(beliefs[rows], 1 - hazards[rows, :, step])
        return np.column_stack([beliefs, np.ones(len(features))])

    def find_beliefs(self, features: FeatureBatch) -> Floats:
        """Return each slice's belief, from its findings and its history."""
        return self.hidden_filter.believe(features.findings, self.find_histories(features))

    def predict_state_hazards(self, features: FeatureBatch, *, quickly: bool = False) -> Floats:
        """Return the hazard of the first step, as slice x joint state. `quickly` allows an estimate, for a fit."""
        if quickly:
            return self._ask_each_state(features, partial(estimate_hazards, self.completed))
        return self._predict_states(features, 1)[..., 0]

    def predict_given_states(self, features: FeatureBatch, step_count: int) -> Floats:
        """Return the risks if the present hidden state were known, as slice x joint state x step."""
        curves = self._predict_states(features, step_count)
        if step_count == 1:
            return curves
        beliefs = self.find_beliefs(features)
        each_state = np.eye(self.hidden_filter.state_count)
        risks = [self._mix(self.hidden_filter.condition(beliefs, state), curves) for state in each_state]
        return np.stack(risks, axis=1)

    def predict(self, features: FeatureBatch, step_count: int = 1) -> Floats:
        """Return the probability of an onset by the end of each step, as slice x step."""
        return self._mix(self.find_beliefs(features), self._predict_states(features, step_count))

    def predict_hazards(self, features: FeatureBatch) -> Floats:
        """Return the probability of an onset in the first step, for slices that were stored as lessons."""
        hazards = self._ask_each_state(features, self.completed.predict_hazards)
        mean_hazards: Floats = (self.hidden_filter.marginalise(self.find_beliefs(features)) * hazards).sum(axis=1)
        return mean_hazards

    def predict_with_variances(self, features: FeatureBatch, steps: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the risks, and their variances from the read-out and from the hidden nodes' tables.

        The read-out's errors in all the states are taken to go the same way, which makes up for its taking the states
        as seen. The tables are varied for this slice and the forecast, and not for the history.
        """
        answers = self._ask_each_state(
            features, lambda batch: np.hstack(self.completed.predict_with_variances(batch, steps))
        )
        curves, variances = np.split(answers, [steps[-1] + 1], axis=2)
        histories = self.find_histories(features)
        beliefs = self.hidden_filter.believe(features.findings, histories)
        risks = self._mix(beliefs, curves)
        assert self.trajectory
        drawn_risks = [
            self._mix(drawn.believe(features.findings, histories), curves, drawn)[:, steps]
            for drawn in self.trajectory.drawn_filters
        ]
        probabilities = self.hidden_filter.marginalise(beliefs)[..., None]
        deviations = (probabilities * np.sqrt(variances)).sum(axis=1)
        risks_if_states_held = (probabilities * curves[..., steps]).sum(axis=1)
        from_readout = (deviations * risks[:, steps] / np.maximum(risks_if_states_held, _TINY)) ** 2
        return risks, from_readout + np.var(drawn_risks, axis=0, ddof=1)

    def input_variances(self, features: FeatureBatch, steps: Sequence[int]) -> Floats:
        """Return how much the risk varies over the unobserved findings: the read-out's, and a latent class's.

        Doubt about the hidden state that no finding could lift is part of the risk itself, and is not counted.
        """
        histories = self.find_histories(features)
        probabilities = self.hidden_filter.marginalise(self.hidden_filter.believe(features.findings, histories))
        within_states = self._ask_each_state(features, lambda batch: self.completed.input_variances(batch, steps))
        variances: Floats = (probabilities[..., None] * within_states).sum(axis=1)
        columns = self.hidden_filter.standing_columns
        rows = np.flatnonzero((features.findings[:, columns] == UNOBSERVED).any(axis=1))
        if len(rows):
            incomplete = replace(features, histories=histories).select(rows)
            state_risks = self.predict_given_states(incomplete, steps[-1] + 1)[..., steps]
            one_by_one = sum(self._vary_finding(incomplete, column, state_risks) for column in columns)
            # Findings that repeat each other would add up to more than knowing the state itself could.
            variances[rows] += np.minimum(one_by_one, _weigh_variances(probabilities[rows], state_risks))
        return variances

    def _vary_finding(self, features: FeatureBatch, column: int, state_risks: Floats) -> Floats:
        """Return the variance of each slice's risks over one node's states, given its risks in each joint state."""
        chances, probabilities = self._try_each_finding(features, column)
        return _weigh_variances(chances, probabilities @ state_risks)

    def _try_each_finding(self, features: FeatureBatch, column: int) -> tuple[Floats, Floats]:
        """Return how likely each state of a hidden node's evidence is, and the joint states' probabilities after it.

        They are slice x state, and slice x state x joint state. If the node is observed, each state stands for that.
        """
        state_count = len(list(self.interval.discretiser.states.values())[column])
        rows = np.repeat(np.arange(len(features)), state_count)
        findings = features.findings[rows]
        is_unobserved = findings[:, column] == UNOBSERVED
        findings[is_unobserved, column] = np.tile(np.arange(state_count), len(features))[is_unobserved]
        beliefs, log_evidence = self.hidden_filter.believe_with_evidence(findings, self.find_histories(features)[rows])
        log_evidence = log_evidence.reshape(-1, state_count)
        likelihoods = np.exp(log_evidence - log_evidence.max(axis=1, keepdims=True))
        probabilities = self.hidden_filter.marginalise(beliefs).reshape(len(features), state_count, -1)
        return likelihoods / likelihoods.sum(axis=1, keepdims=True), probabilities

    def infer_evidence_node(self, features: FeatureBatch, name: str) -> Floats:
        """Return the distribution of one of the interval's `evidence_nodes` in the first slice."""
        column = list(self.interval.spec.nodes).index(name)
        chances, _ = self._try_each_finding(features, column)
        state = features.findings[0, column]
        distribution: Floats = chances[0] if state == UNOBSERVED else np.eye(chances.shape[1])[state]
        return distribution

    @property
    def input_marginals(self) -> Mapping[str, ContinuousPosterior]:
        """The read-out's, since no continuous node depends on a hidden one."""
        return self.completed.input_marginals

    def infer_node(self, features: FeatureBatch, name: str, label: int = UNOBSERVED) -> Floats | ContinuousPosterior:
        """Return an input's distribution. One that is no evidence of the hidden nodes is the same in each state."""
        if name in self.interval.evidence_nodes:
            return self.infer_evidence_node(features, name)
        completions = complete_features(self.interval.spec, features, with_values=True)
        return self.completed.infer_node(completions.select(np.array([0])), name, label)

    def check_query_evidence(self, evidence: Evidence) -> None:
        """Refuse the outcome as evidence: `network` lacks the hidden nodes, through which it would act."""
        if self.interval.outcome_name in evidence:
            raise WardcastError(f"{self.interval.outcome_name} has a hidden parent, so it cannot be evidence.")

    def with_network(self, network: Network) -> Self:
        """Return the predictor as it is: its risks never come from the tables of the observed nodes."""
        return self

    def _predict_states(self, features: FeatureBatch, step_count: int) -> Floats:
        """Return the read-out's risks if each joint state held for ever, as slice x joint state x step."""
        return self._ask_each_state(features, lambda batch: self.completed.predict(batch, step_count))

    def _ask_each_state(self, features: FeatureBatch, ask: Callable[[FeatureBatch], Floats]) -> Floats:
        """Return the read-out's answers for every slice in every joint state, with those as the first two axes."""
        state_count = self.hidden_filter.state_count
        chunk_count = 1 + len(features) * state_count // _COMPLETED_ROWS_AT_ONCE
        answers = np.concatenate(
            [
                ask(complete_features(self.interval.spec, features.select(rows), self.traits.reads_values))
                for rows in np.array_split(np.arange(len(features)), chunk_count)
            ]
        )
        return answers.reshape(len(features), state_count, *answers.shape[1:])

    def _mix(self, beliefs: Floats, curves: Floats, drawn: HiddenStateFilter | None = None) -> Floats:
        """Return the risks as slice x step, while the hidden states move on, given what `_predict_states` returns."""
        hidden_filter = drawn or self.hidden_filter
        hazards = _to_hazards(curves)
        mean_hazards = np.empty((len(beliefs), curves.shape[2]))
        for step in range(curves.shape[2]):
            if step and self.interval.conditions_on_survival:
                beliefs = hidden_filter.condition(beliefs, 1 - hazards[..., step - 1])
            if step:
                beliefs, _ = hidden_filter.network.advance(beliefs)
            mean_hazards[:, step] = (hidden_filter.marginalise(beliefs) * hazards[..., step]).sum(axis=1)
        risks: Floats = 1 - np.cumprod(1 - mean_hazards, axis=1)
        return risks

    # Abilities

    def trace_paths(self, subject: QuestionSubject, nodes: Sequence[str]) -> Mapping[str, list[InfluencePath]]:
        """Return the path through each hidden parent of a node. Its strength is how far the node can move the risk."""
        spec = self.interval.spec
        outcome = self.interval.outcome_name
        paths: dict[str, list[InfluencePath]] = {}
        for node in set(nodes).intersection(self.interval.evidence_nodes):
            states = range(len(self.interval.discretiser.states[node]))
            risks = subject.predict_risks(subject.build_feature_batch([{node: state} for state in states]))
            paths[node] = [
                InfluencePath([node, hidden_node, outcome], (hidden_node, node), float(np.ptp(risks)))
                for hidden_node in self.interval.hidden_parents
                if any(arc.parent == hidden_node and node in arc.children for arc in spec.arcs)
            ]
        return paths

    def measure_conflict(self, evidence: Evidence) -> float:
        """Return 0: how likely the findings are together depends on the history, which this is not told."""
        return 0.0

    def joint_with_result(self, subject: QuestionSubject, node: str, results: list[int], risk: float) -> Floats:
        """Weigh the risk after each result by how likely that result is: under the belief, if it tells of that."""
        unmeasured = subject.build_feature_batch([{node: UNOBSERVED}])
        if node in self.interval.evidence_nodes:
            weights = self.infer_evidence_node(unmeasured, node)[results]
        else:
            weights = self.network.joint([node], self.interval.to_cases(unmeasured.findings)[0])[results]
        risks = subject.predict_risks(subject.build_feature_batch([{node: result} for result in results]))
        joint: Floats = np.array([1 - risks, risks]) * weights / weights.sum()
        return joint

    def intervene(self, actions: Actions) -> Self:
        """Set treatments in the read-out. They change the hazard in each hidden state, and not the state."""
        if not isinstance(self.completed, Intervenable):  # then it reads no treatment
            return self
        return replace(self, completed=self.completed.intervene(actions))

    def find_risk_loadings(self, features: FeatureBatch, step: int) -> RiskLoadings:
        """Return the read-out's loadings, averaged over the first row's present hidden states."""
        assert isinstance(self.completed, Intervenable)  # only then has the outcome a treatment to compare
        loadings: dict[Hashable, Floats] = {}
        for probability, completion in self._list_completions(features):
            for block, values in self.completed.find_risk_loadings(completion, step).items():
                loadings[block] = loadings.get(block, 0.0) + probability * values
        return loadings

    def find_unsupported(self, actions: Actions, evidence: Evidence, findings: States) -> list[str]:
        """Return the read-out's reasons, with the hidden parents unobserved."""
        assert isinstance(self.completed, Intervenable)
        known = {name: finding for name, finding in evidence.items() if name in self.completed.interval.graph.names}
        unknown_states = np.full(len(self.hidden_filter.parents), UNOBSERVED, np.int8)
        return self.completed.find_unsupported(actions, known, np.append(findings, unknown_states))

    def list_influential_parameters(
        self, features: FeatureBatch, step: int, limit: int
    ) -> Iterator[TunableParameter[Self]]:
        """Yield the read-out's parameters that bear most on the first row's risk in each hidden state."""
        if not isinstance(self.completed, SensitivityAnalysable):
            raise WardcastError(f"The read-out of {self.interval.outcome_name} has no parameters to vary.")

        parameters = {
            parameter.name: parameter
            for _, completion in self._list_completions(features)[:limit]
            for parameter in self.completed.list_influential_parameters(completion, step, limit)
        }
        for parameter in parameters.values():
            yield TunableParameter(parameter.name, parameter.value, parameter.scale, partial(self._tune, parameter))

    def _tune(self, parameter: TunableParameter[Any], value: float) -> Self:
        return replace(self, completed=parameter.set_to(value))

    def _list_completions(self, features: FeatureBatch) -> list[tuple[float, FeatureBatch]]:
        """Return the first row in each joint state, with that state's probability, the likeliest first."""
        first_row = features.select(np.array([0]))
        [probabilities] = self.hidden_filter.marginalise(self.find_beliefs(first_row))
        completions = complete_features(self.interval.spec, first_row, self.traits.reads_values)
        return [(probabilities[state], completions.select(np.array([state]))) for state in np.argsort(-probabilities)]


def _find_readout(interval: OutcomeInterval) -> tuple[type[Predictor], OutcomeInterval]:
    """Return the class of an outcome's read-out, and the interval that it works on."""
    assert isinstance(interval, HiddenInterval)
    return find_predictor_type(interval.completed.spec, interval.outcome_name), interval.completed


def _weigh_variances(chances: Floats, risks: Floats) -> Floats:
    """Return the variance of risks that are slice x possibility x step, given each possibility's chance."""
    means = (chances[..., None] * risks).sum(axis=1, keepdims=True)
    variances: Floats = (chances[..., None] * (risks - means) ** 2).sum(axis=1)
    return variances


def _to_hazards(curves: Floats) -> Floats:
    """Turn risks by the end of each step, along the last axis, into the hazard of each step."""
    hazards = curves.copy()
    hazards[..., 1:] = np.diff(curves) / np.maximum(1 - curves[..., :-1], _TINY)
    return hazards.clip(0, 1)
