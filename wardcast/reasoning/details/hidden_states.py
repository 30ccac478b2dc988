"""Says how an outcome's hidden parents bear on a patient's risk, and what their earlier measurements add to it.

A hidden node, such as the state of an organ, is never observed. It is inferred from *findings*, which are the states of
observed nodes. A subject's *history* is what the findings of earlier time steps say of it.
"""

from dataclasses import dataclass, replace

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.explanation import format_percent
from wardcast.model.hidden.joint_states import list_joint_states
from wardcast.phrases import join_phrases
from wardcast.predictors.forecast import chain_intervals
from wardcast.predictors.hidden_mixture import HiddenStateMixture
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.wording import find_wordings
from wardcast.scoring.hidden_tracking import moves_with_each_fact
from wardcast.spec.display import name_hidden_node, uncapitalise

EARLIER_COURSE = "earlier course"
"""The name of the contribution that a history makes."""
_MAX_NAMED_SOURCES = 3


@dataclass(frozen=True)
class HiddenStateEffect:
    """What is believed of one hidden parent, and what each of its states would mean for the risk."""

    node: str
    display: str  # its name, as a clinician says it
    probabilities: dict[str, float]  # of each state, now
    risks: dict[str, float]  # the risk at the horizon if it were known to be in each state now
    text: str


def describe_hidden_states(subject: Subject) -> list[HiddenStateEffect]:
    """Return the effect of each of the outcome's hidden parents. Most outcomes have none."""
    mixture = subject.predictor
    if not isinstance(mixture, HiddenStateMixture):
        return []
    spec = subject.model.spec
    sources = _name_sources(subject, mixture)
    joint_probabilities = _find_joint_probabilities(subject, mixture)
    joint_risks = _predict_joint_risks(subject)
    effects = []
    for name in mixture.interval.hidden_parents:
        states = list_joint_states(spec)[:, spec.hidden_parents.index(name)]
        shares = np.bincount(states, joint_probabilities)
        state_risks = np.bincount(states, joint_probabilities * joint_risks) / np.maximum(shares, 1e-300)
        probabilities = dict(zip(spec.hidden[name].states, shares.tolist(), strict=True))
        risks = dict(zip(spec.hidden[name].states, state_risks.tolist(), strict=True))
        display = name_hidden_node(spec, name)
        likeliest = max(probabilities, key=probabilities.__getitem__)
        text = (
            f"{display} is not measured, but inferred from {sources[name]}: most likely {likeliest} "
            f"({format_percent(probabilities[likeliest])}). The risk would be "
            f"{join_phrases([f'{format_percent(risk)} if {state}' for state, risk in risks.items()])}."
        )
        effects.append(HiddenStateEffect(name, display, probabilities, risks, text))
    return effects


def list_carried_nodes(subject: Subject) -> list[str]:
    """Return the nodes whose findings go into the histories of later time steps. Without any, there is no course."""
    mixture = subject.predictor
    if not isinstance(mixture, HiddenStateMixture):
        return []
    return [name for name in mixture.hidden_filter.carried_nodes if name in mixture.interval.evidence_nodes]


def phrase_earlier_course(subject: Subject) -> str:
    """Return the name of what a history adds, as in "Earlier signs of circulation"."""
    assert isinstance(subject.predictor, HiddenStateMixture)
    names = [name_hidden_node(subject.model.spec, name) for name in subject.predictor.interval.hidden_parents]
    return f"Earlier signs of {join_phrases(list(map(uncapitalise, names)))}"


def phrase_hidden_change(subject: Subject, earlier: Subject) -> str:
    """Return how the likeliest hidden states have moved, as in "Circulation: failing 70% (was 10%)"."""
    phrases = []
    for now, then in zip(describe_hidden_states(subject), describe_hidden_states(earlier), strict=True):
        state = max(now.probabilities, key=now.probabilities.__getitem__)
        shares = [format_percent(effect.probabilities[state]) for effect in (now, then)]
        phrases.append(f"{now.display}: {state} {shares[0]} (was {shares[1]})")
    return "; ".join(phrases)


def enter_current_slice(subject: Subject) -> Subject:
    """Return the subject with the hidden nodes moved into the present time step, if a new fact would do that."""
    mixture = subject.predictor
    history = subject.history
    if history is None or history[-1] or not moves_with_each_fact(subject.model.layout.step):
        return subject
    carried = history[None, :-1]
    if isinstance(mixture, HiddenStateMixture) and mixture.interval.conditions_on_survival:
        hazards = mixture.predict_state_hazards(subject.build_feature_batch())
        carried = mixture.hidden_filter.condition(carried, 1 - hazards)
    return replace(subject, history=np.append(carried, 1))


def without_history(subject: Subject) -> Subject:
    """Return the subject as if nothing had been measured in any earlier time step."""
    return replace(subject, history=None)


def _find_joint_probabilities(subject: Subject, mixture: HiddenStateMixture) -> Floats:
    [probabilities] = mixture.hidden_filter.marginalise(mixture.find_beliefs(subject.build_feature_batch()))
    return np.asarray(probabilities)


def _predict_joint_risks(subject: Subject) -> Floats:
    """Return the risk at the horizon in each joint state of the hidden parents, allowing for competing events."""
    features = subject.build_feature_batch()
    interval_risks = []
    for forecast in subject.forecasts:
        step_count = forecast.reported_steps[-1] + 1
        curves = [
            predictor.predict_given_states(features, step_count)[0]
            if isinstance(predictor, HiddenStateMixture)
            else predictor.predict(features, step_count)
            for predictor in (forecast.predictor, *forecast.competitors)
        ]
        interval_risks.append(forecast.combine_lone_risks(np.broadcast_arrays(*curves)))
    return chain_intervals(subject.forecasts, interval_risks)[:, subject.horizon_index]


def _name_sources(subject: Subject, mixture: HiddenStateMixture) -> dict[str, str]:
    """Return, for each hidden parent, the first few of the quantities that it is inferred from."""
    spec = subject.model.spec
    wordings = find_wordings(subject.model)
    sources = {}
    for name in mixture.interval.hidden_parents:
        children = [child for arc in spec.arcs if arc.parent == name for child in arc.children if child in spec.nodes]
        nodes = children or mixture.interval.evidence_nodes
        displays = list(dict.fromkeys(uncapitalise(wordings[node].display) for node in nodes))
        if len(displays) > _MAX_NAMED_SOURCES + 1:
            displays[_MAX_NAMED_SOURCES:] = [f"{len(displays) - _MAX_NAMED_SOURCES} other findings"]
        sources[name] = join_phrases(displays)
    return sources
