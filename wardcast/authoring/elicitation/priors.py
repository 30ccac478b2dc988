"""Pools to the Dirichlet rows of a model file."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from io import StringIO
from typing import NamedTuple

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from wardcast.authoring.elicitation.pools import ElicitedQuantity, OpinionPool
from wardcast.bayes import Structure
from wardcast.errors import WardcastError, suggest_choice
from wardcast.features.discretisation import MISSING
from wardcast.model.priors import row_keys
from wardcast.spec.schema import ModelSpec, PriorSpec
from wardcast.versions.model import Model

_LEAST = 1e-4


class DirichletRow(NamedTuple):
    node: str
    key: str  # the parents' states
    shares: dict[str, float]
    strength: float


def _structure(model: Model, node: str) -> Structure:
    for part in model.networks:
        if node in part.structure.names:
            return part.structure
    raise WardcastError(
        f'The model has no node "{node}". {suggest_choice(node, [*model.spec.nodes, *model.spec.outcomes])}'
    )


def _key(spec: ModelSpec, structure: Structure, quantity: ElicitedQuantity) -> str:
    """Take the parents' states in their order, or as `parent=state` in any. If they are clocks, none means all."""
    family = structure.families[structure.index(quantity.node)]
    if not quantity.given and all(
        name in spec.nodes and spec.nodes[name].elapsed for name in structure.nodes[family[-1]].parents
    ):
        return ""
    parts = [part.strip() for part in quantity.given.replace(";", ",").split(",")]
    named = {name.strip().casefold(): state.strip() for name, _, state in (part.partition("=") for part in parts)}
    parents = [structure.names[i].casefold() for i in family[:-1]]
    given = ", ".join([named[name] for name in parents] if named.keys() == set(parents) else parts)
    keys = {key.casefold(): key for key in row_keys(structure, family)}
    if given.casefold() not in keys:
        cure = (
            f"Give a state of: {', '.join(parents)}. {suggest_choice(given, keys.values())}"
            if parents
            else "Leave it empty: this table has one row."
        )
        raise WardcastError(f'{quantity.node} cannot be given "{quantity.given}". {cure}')
    return keys[given.casefold()]


def build_prior_rows(
    model: Model, pools: Sequence[OpinionPool], strength: float
) -> dict[ElicitedQuantity, DirichletRow]:
    """Return the row that each pool goes to.

    A distribution of values says nothing of its worth, so that is `strength`.
    """
    grouped, rows = defaultdict[tuple[str, str], list[OpinionPool]](list), dict[ElicitedQuantity, DirichletRow]()
    for pool in pools:
        grouped[pool.quantity.node, _key(model.spec, _structure(model, pool.quantity.node), pool.quantity)].append(pool)
    for (node, key), own in grouped.items():
        states = (structure := _structure(model, node)).nodes[structure.index(node)].states
        if all(pool.quantity.state for pool in own):
            shares, size = _dirichlet(node, states, own)
        else:
            shares, size = _integrated(model, node, states, own), strength
        row = DirichletRow(
            node,
            key,
            {state: float(f"{max(share, _LEAST):.5g}") for state, share in zip(states, shares, strict=True)},
            float(f"{size:.4g}"),
        )
        rows |= dict.fromkeys((pool.quantity for pool in own), row)
    return rows


def _integrated(model: Model, node: str, states: Sequence[str], pools: Sequence[OpinionPool]) -> list[float]:
    own = model.spec.nodes.get(node)
    if len(pools) > 1 or not (own and own.cuts) or MISSING in states:
        raise WardcastError(
            f'Name a state of {node} in each of its rows. Only a number with cuts and "missing: '
            f'unknown" can go without.'
        )
    low, high = (0, 125) if own.age else (own.last and model.spec.variables[own.last].range) or (-np.inf, np.inf)
    return list(pools[0].bin_probabilities([low, *np.clip(model.discretiser.cuts[node], low, high), high]).tolist())


def _dirichlet(node: str, states: Sequence[str], pools: Sequence[OpinionPool]) -> tuple[list[float], float]:
    """Match the means, and the sum of the standard deviations. For one share of two, that is the Beta by moments."""
    places, moments = {state.casefold(): i for i, state in enumerate(states)}, {}
    for pool in pools:
        if (place := places.get(pool.quantity.state.casefold())) is None or place in moments:
            raise WardcastError(
                f'Ask once about each state of {node}, and not "{pool.quantity.state}". '
                f"{suggest_choice(pool.quantity.state, states)}"
            )
        moments[place] = pool.mean_and_variance()
    means, variances = np.array(list(moments.values())).T
    rest, total = len(states) - len(moments), means.sum()
    if rest > 1 or (total >= 1 if rest else abs(total - 1) > 0.25):
        raise WardcastError(
            f"The shares of {node} add up to {total:.2f}. Ask about all its states, or all but one, "
            f"so that they come to 1."
        )
    size = (np.sqrt(means * (1 - means)).sum() / np.sqrt(variances).sum()) ** 2 - 1
    return [moments[i][0] / (1 if rest else total) if i in moments else 1 - total for i in range(len(states))], max(
        size, 0.1
    )


def render_model_with_priors(model: Model, rows: Mapping[ElicitedQuantity, DirichletRow]) -> str:
    """Return the model file with those rows. Its comments and other rows stay."""
    yaml, text = YAML(pure=True), StringIO()
    yaml.width, yaml.preserve_quotes = 120, True
    content = yaml.load(model.text)
    for node in dict.fromkeys(row.node for row in rows.values()):
        structure, stated = _structure(model, node), model.spec.priors.get(node, PriorSpec())
        keys = row_keys(structure, structure.families[structure.index(node)])
        own = {r.key: r for r in rows.values() if r.node == node}
        own = dict.fromkeys(keys, own[""]) | own if "" in own else own
        if (absent := [key for key in keys if key not in own]) and not (stated.rows or stated.noisy):
            raise WardcastError(
                f'No answer is usable for {node} given "{absent[0]}". Ask for it, '
                f"or state rows for {node} in the model file."
            )
        means = next(
            part.structure.table(part.prior_means, node) for part in model.networks if part.structure is structure
        )
        table, sizes = {}, {}
        for key, mean in zip(keys, means.reshape(len(keys), -1).round(8).tolist(), strict=True):
            table[key] = CommentedSeq(own[key].shares.values() if key in own else mean)
            table[key].fa.set_flow_style()
            sizes[key] = (
                own[key].strength
                if key in own
                else stated.strength.get(key, stated.equivalent_sample_size)
                if isinstance(stated.strength, dict)
                else stated.equivalent_sample_size
            )
        prior = {key: value for key, value in content.setdefault("priors", {}).get(node, {}).items() if key != "noisy"}
        if stated.regression:  # the row is an average patient's first hazard, and its worth is the intercept's
            spread = ((own[""].strength + 1) * table[""][0] * table[""][1]) ** -0.5
            regression = dict(prior["regression"]) | {"intercept_sd": float(f"{spread:.3g}")}
            content["priors"][node] = prior | {"rows": table[""], "regression": regression}
        else:
            content["priors"][node] = prior | (
                {"rows": table, "strength": sizes} if keys[0] else {"rows": table[""], "strength": sizes[""]}
            )
    yaml.dump(content, text)
    return text.getvalue()


def remove_outcome_priors(spec: ModelSpec) -> ModelSpec:
    """Return a model without the stated priors of its outcomes' networks."""
    tracked = {*spec.hidden, *(child for arc in spec.arcs if arc.parent in spec.hidden for child in arc.children)}
    flat = {
        name: own if name in tracked else PriorSpec(regression=own.regression)
        for name, own in spec.priors.items()
        if name in tracked or own.regression
    }
    return spec.model_copy(update={"priors": flat})
