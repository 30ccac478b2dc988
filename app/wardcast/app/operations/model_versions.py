"""Lists, describes, compares and exports a model's versions.

A version is one immutable set of parameters. Changing a model file makes a new stored model of the same name, and the
version numbers run on through that lineage. Where `location` is None, `model_name` is a shipped model, a model file or
a fitted folder, which has only version 1. Where a version's `number` is None, it is the newest.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wardcast import shipped
from wardcast.errors import WardcastError
from wardcast.reasoning.learned_effects import describe_version_with_effects, diff_versions_with_effects
from wardcast.records.times import format_instant
from wardcast.store.database import open_store
from wardcast.store.registry import models, versions
from wardcast.versions.fitted_folder import FittedModel, write_folder
from wardcast.versions.version import ModelVersion


class ListedVersion(NamedTuple):
    """One version in a store. The fields are the keys of `wardcast model list --json`."""

    model: str
    version: int
    time: str | None  # the model's clock when it was made, if that had started
    lessons: int | None  # training examples in the one revision (incremental update) that made it, if one did
    revisions: Sequence[Sequence[int]]  # the first and last number of each run of revisions that it has learned


def list_shipped_titles() -> dict[str, str | None]:
    """Return the title of each shipped model, by its name."""
    return {
        name: shipped.load_model_source(name, with_parameters=False).spec.title for name in shipped.list_model_names()
    }


def list_versions(location: str, model_name: str | None) -> list[ListedVersion]:
    """Return the versions of one model in a store or, for None, of every model."""
    listed = []
    with open_store(location) as store, store.read() as connection:
        names = (
            [models.load_by_name(connection, model_name).model.name] if model_name else models.list_names(connection)
        )
        for name in names:
            for model_id in models.load_lineage(connection, name):
                for summary in versions.list_summaries(connection, model_id):
                    time = None if summary.time is None else format_instant(summary.time)
                    listed.append(ListedVersion(name, summary.number, time, summary.lesson_count, summary.revisions))
    return listed


def load_version(location: str | None, model_name: str | None, number: int | None) -> FittedModel:
    """Return a version, with the record of what its model was first fitted on."""
    if location is None:
        if model_name is None or number not in (None, 1):
            raise WardcastError(
                "Give --store for a stored version, or --model alone for a model that is not in a store."
            )
        source = shipped.load_model_source(model_name)
        return source.fitted or FittedModel(source.first_version())
    with open_store(location) as store, store.read() as connection:
        in_service = models.load_by_name(connection, model_name)
        lineage = models.load_lineage(connection, in_service.model.name)
        for model_id in (in_service.id, *reversed(lineage)):
            if number is None or number in [entry.number for entry in versions.list_summaries(connection, model_id)]:
                stored = in_service if model_id == in_service.id else models.load(connection, model_id)
                version = versions.load(connection, stored.id, stored.model, number)
                return FittedModel(version, stored.origin | {"exported_version": version.number})
    raise WardcastError(f"{in_service.model.name} has no version {number}. `wardcast model list` shows those it has.")


def describe_fitted_model(fitted: FittedModel) -> dict[str, Any]:
    """Return a version's effects, nodes, arcs, tables and origin, ready to be encoded as JSON."""
    return describe_version_with_effects(fitted.version) | {"origin": fitted.origin}


def compare_versions(location: str | None, model_name: str | None, before: int, after: int | None) -> dict[str, Any]:
    """Return how each network's effects, arcs and tables differ between two versions, ready to be encoded as JSON."""
    old = load_version(location, model_name, before).version
    new = load_version(location, model_name, after).version
    networks = diff_versions_with_effects(old, new)
    return {"model": new.model.name, "before": old.number, "after": new.number, "networks": networks}


def export_version(location: str | None, model_name: str | None, number: int | None, output: Path) -> ModelVersion:
    """Write a version as a fitted folder, which holds no patient's facts, and return it."""
    fitted = load_version(location, model_name, number)
    write_folder(fitted, output)
    return fitted.version
