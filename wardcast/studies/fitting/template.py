"""Compiles a model file with the cuts of an earlier fit, the *template*, for `wardcast fit --like`.

A *node* is one feature, and its *cuts* are its bin edges. Two fits can be compared or pooled cell by cell only if their
nodes have the same states. An *interval* is a stretch ahead for which one network predicts one outcome.
"""

from collections.abc import Iterable, Sequence
from typing import NoReturn

import numpy as np

from wardcast.errors import WardcastError
from wardcast.features.discretisation import MISSING
from wardcast.phrases import list_first_few
from wardcast.spec.clinical import find_clinical_cuts
from wardcast.spec.schema import ModelSpec, Percentiles
from wardcast.versions.inheritance import inherit_version
from wardcast.versions.model import Model
from wardcast.versions.serialisation import compute_fit_digest
from wardcast.versions.version import ModelVersion

_NAMES_SHOWN = 10


def compile_like(text: str, source: str, spec: ModelSpec, template: Model) -> Model:
    """Return the model with the template's cuts in place of its percentiles.

    Raise unless the two then have the same nodes, states, intervals and read-outs.
    """
    if names := [name for name in spec.nodes if name not in template.spec.nodes]:
        _refuse(f"it lacks the nodes {_list_names(names)}")
    if names := [name for name in template.spec.nodes if name not in spec.nodes]:
        _refuse(f"it also has the nodes {_list_names(names)}")
    if list(spec.nodes) != list(template.spec.nodes):
        _refuse("its nodes are in another order")

    cuts = {
        name: template.discretiser.cuts[name] for name, node in spec.nodes.items() if isinstance(node.cuts, Percentiles)
    }
    if names := [name for name in cuts if not find_clinical_cuts(spec, name) <= set(cuts[name])]:
        _refuse(f"it lacks a cut that `also` or a stated effect needs for {_list_names(names)}")
    model = Model(text, source, cuts, spec)
    _check_same_networks(model, template)
    return model


def join_templates(text: str, source: str, spec: ModelSpec, fits: Sequence[ModelVersion]) -> ModelVersion:
    """Return one template that suits all the sites whose fits are given, in any order. Raise as `compile_like` does.

    Each node takes its cuts from the fit that has measured it most, and each predictor its structure from all.
    """
    for fitted in fits:
        compile_like(text, source, spec, fitted.model)
    if len(fits) == 1:
        return fits[0]
    fits = sorted(fits, key=compute_fit_digest)
    cuts = {
        name: max(fits, key=lambda fitted: _count_measured(fitted, name)).model.discretiser.cuts[name]
        for name, node in spec.nodes.items()
        if isinstance(node.cuts, Percentiles)
    }
    largest = max(fits, key=lambda fitted: fitted.predictors[0].total_counts.values.sum())
    template = inherit_version(Model(text, source, cuts, spec), largest)
    return template.with_networks(
        predictor.join_structures([fitted.predictors[number] for fitted in fits])
        for number, predictor in enumerate(template.predictors)
    )


def _count_measured(fitted: ModelVersion, node: str) -> float:
    """Return the most cases with a value of a node that any of a fit's networks has counted."""
    is_value = np.not_equal(fitted.model.discretiser.states[node], MISSING)
    networks = [network for network in fitted.learned.values() if node in network.definition.structure.names]
    return max((float(network.total_counts.by_state(node) @ is_value) for network in networks), default=0.0)


def _check_same_networks(model: Model, template: Model) -> None:
    """Raise unless two models, whose nodes have the same names, mean the same by them and predict alike."""
    interval_names = [interval.name for interval in model.intervals]
    template_names = [interval.name for interval in template.intervals]
    if interval_names != template_names:
        _refuse(f"it predicts {_list_names(template_names)}, and not {_list_names(interval_names)}")
    for interval, kept in zip(model.intervals, template.intervals, strict=True):
        if names := [name for name in model.spec.nodes if interval.node_meaning(name) != kept.node_meaning(name)]:
            _refuse(f"it has other cuts, states, units, windows or variables for {_list_names(names)}")
        if model.predictor_type(interval) is not template.predictor_type(kept):
            _refuse(f"it predicts {interval.name} by {template.predictor_type(kept).describe_method()}")
        if interval.structure.names != kept.structure.names:
            _refuse(f"its arcs join other nodes to {interval.outcome_name}")


def _refuse(difference: str) -> NoReturn:
    raise WardcastError(
        f"The fit after --like is of another model: {difference}. Give that fit as MODEL too, or leave out --like."
    )


def _list_names(names: Iterable[str]) -> str:
    """Return the first few names, and how many more there are."""
    return list_first_few(list(names), _NAMES_SHOWN)
