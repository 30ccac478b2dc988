"""Learning across hospitals from Python: `share` and `merge`."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike

from wardcast.api import arguments
from wardcast.api.arguments import FilePath
from wardcast.api.functions import ModelArgument
from wardcast.api.notices import warn_of_notes
from wardcast.api.risk_model import RiskModel
from wardcast.errors import WardcastError
from wardcast.phrases import phrase_count
from wardcast.shipped import ModelSource
from wardcast.studies.sites.merging import MergedPart
from wardcast.versions.fitted_folder import FittedModel


def share(
    model: ModelArgument | None = None,
    *,
    store: FilePath | None = None,
    version: int | None = None,
    min_cell: int | None = None,
) -> RiskModel:
    """Return a copy of a fit that may leave the hospital, as `wardcast model share` does. `save` writes it.

    With a `store`, `model` is the name of one of its models, if it has several, and `version` is by default the newest.
    Counts of fewer than `min_cell` patients, by default 11, are rounded away. The result's `notes` say how many.
    """
    from wardcast.app.sites.pooling import share_version  # it needs the database libraries

    arguments.check_count("min_cell", min_cell, 1, 1000)
    if (store is None and version is not None) or (store is not None and isinstance(model, RiskModel)):
        raise WardcastError("Give a fitted model alone, or a store with any model's name and version.")
    location = None if store is None else arguments.to_name(store)
    source = None if model is None else _to_source(model)
    with warn_of_notes() as notes:
        shared = share_version(location, source, version, None, min_cell and int(min_cell))
    summaries = [
        "{network}: {changed_cells:,} of {cells:,} cells changed, which moved {moved_share:.0%} of the counts and "
        "{moved_onset_share:.0%} of the onsets.".format(**entry)
        for entry in shared.origin["shared"]["suppressed"]
    ]
    return _to_model(shared, notes + summaries)


def merge(
    models: Iterable[ModelArgument],
    *,
    for_site: ModelArgument | list[ModelArgument] | None = None,
    borrow: float | None = None,
) -> RiskModel:
    """Return the model that pools several hospitals' fits, as `wardcast model merge` does. `save` writes it.

    `for_site` is one hospital's fit, and asks for that hospital's own model, shrunk towards the pool. All the other
    evidence is then worth at most `borrow` onsets, by default 200. The result's `notes` list what went into it.
    """
    from wardcast.app.sites.pooling import merge_models

    if isinstance(models, str | PathLike | RiskModel):
        raise WardcastError("Give the fits in one list, as in merge([first, second]).")
    own_models = for_site if isinstance(for_site, list) else [for_site] if for_site else []
    with warn_of_notes() as notes:
        result = merge_models(
            [_to_source(model, f"fit {number}") for number, model in enumerate(models, start=1)],
            None,
            own_models=[_to_source(model, "the site's fit") for model in own_models],
            borrowed_onsets=borrow,
        )
    return _to_model(result.fitted, [*notes, *map(_describe_part, result.parts)])


def _to_source(model: ModelArgument, name: str | None = None) -> str | ModelSource:
    """Return a model as the workflows take it. One that is in memory is called `name` in their messages."""
    if not isinstance(model, RiskModel):
        return arguments.to_name(model)
    return replace(model.source, name=name or model.name)


def _to_model(fitted: FittedModel, notes: list[str]) -> RiskModel:
    model = fitted.version.model
    source = ModelSource(model.name, model.text, model.spec, fitted=None, defers_to_store=False)
    return RiskModel.from_fit(source, fitted, notes)


def _describe_part(part: MergedPart) -> str:
    evidence = f"{phrase_count(part.patients, 'patient')} and {phrase_count(part.onsets, 'onset')}"
    return f"From {part.name}: {evidence}, with a share of {part.share:.2f}."
