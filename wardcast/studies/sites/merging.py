"""Pools the fits of several sites into one, for `wardcast model merge`.

Each fit is split into *blocks* of evidence: what its site learned, and the start that it learned on. The merge picks
blocks that hold the latest of every source exactly once, and has each network pool them. `ledger` explains *sources*.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

from wardcast.errors import WardcastError
from wardcast.model.pooling import SiteContribution
from wardcast.phrases import list_first_few
from wardcast.studies.sites.ledger import Ledger, count_patients, describe_ledger, read_ledger, read_start
from wardcast.studies.sites.sharing import count_onsets
from wardcast.versions.fitted_folder import FittedModel
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

DEFAULT_BORROWED_ONSETS = 200.0
"""How many of a site's own onsets all the other sites are worth at most, in that site's own model."""
_NAMES_SHOWN = 5


class SiteFit(NamedTuple):
    """One of the fits to merge."""

    name: str  # for messages
    fitted: FittedModel
    is_public: bool  # whether it was shipped or made to be shared
    is_own: bool = False  # whether the merged model is for its site


class MergedPart(NamedTuple):
    """One block of evidence in a merged model. The fields are keys of `wardcast model merge --json`."""

    name: str
    patients: int
    onsets: int  # of the first outcome, within its first interval
    share: float


class MergeResult(NamedTuple):
    """A merged fit, with what went into it."""

    fitted: FittedModel
    parts: list[MergedPart]
    covered: list[str]  # the fits given whose evidence came in through another, and was not counted again
    private: list[str]  # the fits given that were not made to be shared, and so nor is this one


@dataclass(frozen=True, eq=False)
class _Block:
    """The evidence of some sources, which is what `version` holds beyond `start`."""

    name: str
    ledger: Ledger
    version: ModelVersion
    start: ModelVersion
    share: float = 1.0

    @property
    def onsets(self) -> float:
        return count_onsets(self.version.predictors[0], self.start.predictors[0])


def merge_fits(fits: Sequence[SiteFit], borrowed_onsets: float = DEFAULT_BORROWED_ONSETS) -> MergeResult:
    """Return the fit that has all the evidence of some others, each piece of it once, and the first's model file.

    If any `is_own`, the result is that site's model, by partial pooling. Its own evidence counts in full, and all else
    is scaled down until it is worth less than `borrowed_onsets`. So a small site leans on the pool, and a large one
    mostly on itself.
    """
    if len(fits) < 2:
        raise WardcastError("Give two or more fits to merge.")
    model = fits[0].fitted.version.model
    for fit in fits[1:]:
        _require_same_networks(fits[0], fit)
    own_blocks, start_blocks = zip(*map(_split_into_blocks, fits), strict=True)
    _refuse_repeats(own_blocks)
    blocks = _choose_blocks([*own_blocks, *filter(None, start_blocks)])
    if model.spec.learning.half_life:
        blocks = [_forget_as_sites_have(block, start_blocks) for block in blocks]
    else:
        blocks = [replace(block, share=1.0) for block in blocks]
    ledger = frozenset().union(*(block.ledger for block in blocks))
    chosen_ledgers = [block.ledger for block in blocks]
    covered = [block.name for block in own_blocks if block.ledger not in chosen_ledgers]

    if site_blocks := [block for block, fit in zip(own_blocks, fits, strict=True) if fit.is_own]:
        blocks, ledger = _favour_site(blocks, ledger, site_blocks, borrowed_onsets)
        covered = [name for name in covered if name not in [block.name for block in site_blocks]]
    try:
        version = _pool_blocks(model, blocks)
    except WardcastError as error:
        raise WardcastError(
            f"Cannot merge {list_first_few([fit.name for fit in fits], _NAMES_SHOWN)}. {error}"
        ) from None

    private = [fit.name for fit in fits if not fit.is_public]
    origin: dict[str, Any] = {"episodes": count_patients(ledger), "evidence": describe_ledger(ledger)}
    if not private:
        limits = [fit.fitted.origin.get("shared", {}).get("min_cell") for fit in fits]
        origin["shared"] = {"min_cell": min(filter(None, limits), default=None)}
    site_ledgers = [block.ledger for block in site_blocks]
    parts = [
        MergedPart(
            name=block.name,
            patients=count_patients(block.ledger),
            onsets=round(block.onsets),
            share=1.0 if block.ledger in site_ledgers else block.share,
        )
        for block in blocks
    ]
    return MergeResult(FittedModel(version, origin), parts, covered, private)


def _require_same_networks(first: SiteFit, other: SiteFit) -> None:
    """Raise unless the two fits' counts mean the same, cell by cell."""
    model = first.fitted.version.model
    other_model = other.fitted.version.model
    refit = f"Fit that site again with `wardcast fit {first.name} FILES --like {first.name} -o FOLDER`."
    problem = f"Cannot merge {other.name} with {first.name}"
    if model.fingerprint != other_model.fingerprint:
        cuts = model.discretiser.cuts
        other_cuts = other_model.discretiser.cuts
        if list(cuts) == list(other_cuts) and (names := [name for name in cuts if cuts[name] != other_cuts[name]]):
            raise WardcastError(f"{problem}: it has other cuts for {list_first_few(names, _NAMES_SHOWN)}. {refit}")
        raise WardcastError(f"{problem}: its model file has other variables, nodes, arcs, priors or horizons. {refit}")
    for network, other_network in zip(model.networks, other_model.networks, strict=True):
        if network.structure != other_network.structure:
            raise WardcastError(
                f"{problem}: one of them has relearned the arcs of {network.name}. Take a version from before that, or "
                "fit that site's events with `wardcast fit --like FIT`."
            )


def _split_into_blocks(fit: SiteFit) -> tuple[_Block, _Block | None]:
    """Return what a fit's own site learned, and any fit that it started from."""
    start = read_start(fit.fitted, fit.name)
    own_block = _Block(fit.name, read_ledger(fit.fitted, fit.name) - start.ledger, fit.fitted.version, start.age())
    if not any(network.total_counts.values.any() for network in fit.fitted.version.learned.values()):
        raise WardcastError(f"{fit.name} has learned nothing yet. Leave it out.")
    if not start.ledger:
        return own_block, None
    priors = ModelVersion.from_priors(start.version.model)
    return own_block, _Block(f"the start of {fit.name}", start.ledger, start.version, priors, start.recent_share)


def _refuse_repeats(own_blocks: Sequence[_Block]) -> None:
    """Raise if two of the fits that were given are of the same patients."""
    for block, other in combinations(own_blocks, 2):
        if block.ledger == other.ledger:
            raise WardcastError(
                f"{block.name} and {other.name} hold the same evidence, which would count twice. Give it once."
            )
        if len(block.ledger) == 1 and _list_ids(block.ledger) == _list_ids(other.ledger):
            raise WardcastError(
                f"{block.name} and {other.name} are of the same patients, or two versions from one store, so their "
                "evidence would count twice. Give only the later."
            )


def _choose_blocks(blocks: Sequence[_Block]) -> list[_Block]:
    """Return blocks that between them hold the latest version of every source once, in the order that they came."""
    sources = sorted(source for block in blocks for source in block.ledger)
    latest = {source.id: source.version for source in sources}  # of one id's entries, the last has the highest
    usable = [
        block
        for block in blocks
        if all(source.share == 1 and source.version == latest[source.id] for source in block.ledger)
    ]
    for prefers_large in (True, False):
        chosen = []
        missing_ids = set(latest)
        for block in sorted(usable, key=lambda block: len(block.ledger), reverse=prefers_large):
            if _list_ids(block.ledger) <= missing_ids:
                chosen.append(block)
                missing_ids -= _list_ids(block.ledger)
        if not missing_ids:
            return [block for block in blocks if block in chosen]

    tangled = next(block for block in blocks if _list_ids(block.ledger) & missing_ids)
    if any(source.share != 1 for source in tangled.ledger):
        raise WardcastError(
            f"Cannot merge {tangled.name}: it is one site's own model, which holds only a part of the others' "
            "evidence. Also give the folders that it was merged from, or their merge without --for."
        )
    raise WardcastError(
        f"Cannot merge {tangled.name}: it is an earlier merge, and another folder holds some of the same evidence, "
        "which would count twice. Also give the other folders that it was merged from."
    )


def _forget_as_sites_have(block: _Block, start_blocks: Sequence[_Block | None]) -> _Block:
    """Return a block with the most that any site's half-life has left of it, if sites started from it."""
    shares = [start.share for start in start_blocks if start and start.ledger == block.ledger]
    return replace(block, share=max(shares, default=1.0))


def _favour_site(
    blocks: Sequence[_Block], ledger: Ledger, site_blocks: Sequence[_Block], borrowed_onsets: float
) -> tuple[list[_Block], Ledger]:
    """Return the blocks and the ledger of one site's model, in which the other sites' evidence counts for less.

    The share is that of a hierarchical model, in which sites differ as much as samples of `borrowed_onsets` would.
    """
    site_ledger = frozenset().union(*(block.ledger for block in site_blocks))
    if not site_ledger <= ledger or len(site_ledger) < sum(len(block.ledger) for block in site_blocks):
        names = list_first_few([block.name for block in site_blocks], _NAMES_SHOWN)
        raise WardcastError(f"Another folder holds the same site's evidence as {names}, or more. Give that to --for.")
    other_onsets = sum(block.share * block.onsets for block in blocks) - sum(block.onsets for block in site_blocks)
    share = borrowed_onsets / (borrowed_onsets + max(other_onsets, 0.0))

    site_ledgers = [block.ledger for block in site_blocks]
    other_blocks = [replace(block, share=block.share * share) for block in blocks if block.ledger not in site_ledgers]
    in_other_blocks = frozenset().union(*(block.ledger for block in other_blocks))
    # A block that an earlier merge holds has come in with that, and needs only the rest of its share.
    own_blocks = [replace(block, share=1 - share if block.ledger <= in_other_blocks else 1.0) for block in site_blocks]
    return [*own_blocks, *other_blocks], site_ledger | {source._replace(share=share) for source in ledger - site_ledger}


def _pool_blocks(model: Model, blocks: Sequence[_Block]) -> ModelVersion:
    networks = []
    for definition in model.networks:
        name = definition.name
        contributions = [
            SiteContribution(block.version.learned[name], block.start.learned[name], block.share) for block in blocks
        ]
        networks.append(model.learner_type(definition).pool(definition, contributions))
    return ModelVersion.from_networks(model, networks)


def _list_ids(ledger: Ledger) -> set[str]:
    return {source.id for source in ledger}
