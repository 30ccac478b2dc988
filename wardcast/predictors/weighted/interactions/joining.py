"""Makes one set of interaction tables from those that several sites found, for all of them to fit again.

One hospital's tables miss what matters only at another, such as a test that it never orders. A table's *parents* group
the states of a few nodes. A *recipe* is how many tables are fitted, and how. A node's *cuts* are its bin edges.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wardcast.model.definitions import OutcomeInterval
from wardcast.predictors.weighted.interactions.layout import Parent
from wardcast.predictors.weighted.interactions.tables import InteractionTable, InteractionTables
from wardcast.predictors.weighted.interactions.tuning import Recipe


class FoundTables(NamedTuple):
    """What one site's fit chose. Its interval has the same nodes as any other's, and may have other cuts."""

    interval: OutcomeInterval
    tables: InteractionTables
    recipe: Recipe


def join_tables(interval: OutcomeInterval, sites: Sequence[FoundTables]) -> tuple[InteractionTables, Recipe]:
    """Return empty tables, taken evenly from each site's and no more than the model file allows, and their recipe.

    Their steps add up to those of the site that took most, since at any one site only some have much to do.
    """
    sites = [site for site in sites if len(site.tables)]
    kept_share = min(1.0, interval.outcome_spec.weights.most_tables / max(sum(len(site.tables) for site in sites), 1))
    placed_tables = []  # each with how far through its site's boosting it came
    for site in sites:
        for progress in np.linspace(0, 1, int(kept_share * len(site.tables)), endpoint=False).tolist():
            old_parents = site.tables.layout.parents[round(progress * len(site.tables))]
            parents = [_recut(parent, site.interval, interval) for parent in old_parents]
            if parents := [parent for parent in parents if len(parent.shares) > 1]:
                cells = np.zeros(np.prod([len(parent.shares) for parent in parents]))
                placed_tables.append((progress, InteractionTable(parents, cells, cells)))
    if not placed_tables:
        return InteractionTables.from_tables([]), Recipe()
    tables = [table for _, table in sorted(placed_tables, key=lambda placed: placed[0])]
    recipe = Recipe(
        base_share=min(site.recipe.base_share for site in sites),
        tests=max(site.recipe.tests for site in sites),
        table_count=len(tables),
        rate=max(site.recipe.rate * len(site.tables) for site in sites) / len(tables),
        slope=float(np.mean([site.recipe.slope for site in sites])),
    )
    return InteractionTables.from_tables(tables), recipe


def _recut(parent: Parent, old: OutcomeInterval, new: OutcomeInterval) -> Parent:
    """Return a parent under other cuts: each new state joins the group that had its middle. Its shares are all 0."""
    name = new.structure.names[parent.node]
    old_cuts = old.discretiser.cuts[name]
    cuts = new.discretiser.cuts[name]
    groups = parent.groups
    if cuts != old_cuts:
        edges = np.array([-np.inf, *cuts, np.inf])
        middles = (edges[:-1] + edges[1:]) / 2 if cuts else np.zeros(1)
        other_states = np.arange(len(old_cuts) + 1, len(groups))  # `missing`, if it has that
        groups = groups[np.append(np.searchsorted(old_cuts, middles), other_states)]
    kept_groups, renumbered = np.unique(groups, return_inverse=True)
    return Parent(parent.node, renumbered, np.zeros(len(kept_groups)))
