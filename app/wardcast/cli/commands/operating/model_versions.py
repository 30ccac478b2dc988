"""The `model` commands: list, show, diff and export."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from wardcast.cli import options
from wardcast.cli.output import print_json, print_result, print_table
from wardcast.errors import WardcastError
from wardcast.records.times import format_instant

if TYPE_CHECKING:
    from wardcast.versions.fitted_folder import FittedModel

app = Typer(help="See and compare versions; promote, roll back and relearn.", no_args_is_help=True)

OptionalStoreLocation = Annotated[str | None, Option(envvar="WARDCAST_STORE", help=options.STORE_HELP)]
StoredOrLocalModel = Annotated[str | None, Option("--model", help="A model in the store or, with no store, any MODEL.")]
VersionNumber = Annotated[int | None, Argument(metavar="[VERSION]", help="By default, the newest.")]


@app.command("list")
def list_versions(
    store: OptionalStoreLocation = None, model: options.StoredModelName = None, as_json: options.Json = False
) -> None:
    """List a store's versions or, with no store, the shipped models."""
    from wardcast import shipped
    from wardcast.store.database import open_store
    from wardcast.store.registry import models, versions

    rows: list[dict[str, object]] = []
    if store is None:
        rows = [
            {"model": n, "title": shipped.load_model_source(n, with_parameters=False).spec.title}
            for n in shipped.list_model_names()
        ]
    else:
        with open_store(store) as opened, opened.read() as connection:
            for name in [models.load_by_name(connection, model).model.name] if model else models.list_names(connection):
                for entry in (
                    e for own in models.load_lineage(connection, name) for e in versions.list_summaries(connection, own)
                ):
                    time = None if entry.time is None else format_instant(entry.time)
                    row = {"model": name, "version": entry.number, "time": time, "lessons": entry.lessons}
                    runs = ", ".join(f"{first}-{last}" for first, last in entry.revisions) or None
                    rows.append(row | {"revisions": entry.revisions if as_json else runs})
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), [list(row.values()) for row in rows])


@app.command()
def show(
    version: VersionNumber = None,
    store: OptionalStoreLocation = None,
    model: StoredOrLocalModel = None,
    as_json: options.Json = False,
) -> None:
    """Show a version's nodes, arcs and weights. --json adds every table and its counts."""
    from wardcast.versions.description import describe_version

    fitted = _find(store, model, version)
    shown = describe_version(fitted.version) | {"origin": fitted.origin}
    if as_json:
        print_json(shown)
        return
    print(f"{shown['model']}, version {shown['version']}. {fitted.version.model.spec.title}")
    for name, network in shown["networks"].items():
        print(f"\n{name}: {network['cases']:,.0f} cases from this store, {network['inherited_cases']:,.0f} inherited")
        nodes = network["nodes"].items()
        rows = [(own, ", ".join(node["parents"]), node["weight"], " | ".join(node["states"])) for own, node in nodes]
        print_table(["node", "parents", "weight", "states"], rows)
        if "regression" in network:
            print()
            print_table(["term", "odds ratio, and its later changes"], network["regression"]["odds_ratios"].items())


@app.command()
def diff(
    before: Annotated[int, Argument(help="A version's number.")],
    after: Annotated[int | None, Argument(help="By default, the newest.")] = None,
    store: OptionalStoreLocation = None,
    model: StoredOrLocalModel = None,
    as_json: options.Json = False,
) -> None:
    """Show the arcs that came and went between two versions, and the tables that changed most."""
    from wardcast.versions.description import diff_versions

    old, new = (_find(store, model, number).version for number in (before, after))
    found = diff_versions(old, new)
    if as_json:
        print_json({"model": new.model.name, "before": old.number, "after": new.number, "networks": found})
        return
    for name, network in found.items():
        print(f"\n{name}, from version {old.number} to {new.number}")
        if not network["comparable"]:
            print("  Its nodes or states differ. `wardcast model show` gives each version's.")
            continue
        arcs = [f"  {sign} {a} -> {b}" for sign, key in (("+", "added"), ("-", "removed")) for a, b in network[key]]
        print("\n".join(arcs) or "  The arcs are the same.")
        if tables := network["tables"]:
            print_table(["table", "change", "weight before", "weight after"], [list(t.values()) for t in tables[:15]])
        if len(tables) > 15:
            print(f"And {len(tables) - 15} more, which --json lists.")


@app.command()
def export(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    version: VersionNumber = None,
    store: OptionalStoreLocation = None,
    model: StoredOrLocalModel = None,
    as_json: options.Json = False,
) -> None:
    """Write a version as a folder that any command takes as MODEL. It holds no patient's facts."""
    from wardcast.versions.fitted_folder import write_folder

    write_folder(fitted := _find(store, model, version), output)
    name, number = fitted.version.model.name, fitted.version.number
    print_result(
        as_json,
        {"model": name, "version": number, "output": str(output)},
        f"Wrote {name}, version {number}, to {output}.",
    )


def _find(store: str | None, name: str | None, number: int | None) -> "FittedModel":
    from wardcast import shipped
    from wardcast.store.database import open_store
    from wardcast.store.registry import models, versions
    from wardcast.versions.fitted_folder import FittedModel

    if store is None:
        if name is None or number not in (None, 1):
            raise WardcastError(
                "Give --store for a stored version, or --model alone for a model that is not in a store."
            )
        source = shipped.load_model_source(name)
        return source.fitted or FittedModel(source.first_version())
    with open_store(store) as opened, opened.read() as connection:
        current = models.load_by_name(connection, name)
        for own in (current.id, *reversed(models.load_lineage(connection, current.model.name))):
            if number is None or number in [entry.number for entry in versions.list_summaries(connection, own)]:
                stored = current if own == current.id else models.load(connection, own)
                version = versions.load(connection, stored.id, stored.model, number)
                return FittedModel(version, stored.origin | {"exported_version": version.number})
    raise WardcastError(f"{current.model.name} has no version {number}. `wardcast model list` shows those it has.")
