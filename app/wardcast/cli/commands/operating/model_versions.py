"""The `model` commands that read versions: `list`, `show`, `diff` and `export`.

A *version* is one immutable set of a model's parameters. Most are made by a *revision*: a numbered, incremental update.
"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from wardcast.cli import options
from wardcast.cli.output import print_dicts, print_json, print_result, print_table

app = Typer(help="See and compare versions; promote, roll back and relearn.", no_args_is_help=True)

OptionalStoreLocation = Annotated[str | None, Option(envvar="WARDCAST_STORE", help=options.STORE_HELP)]
StoredOrLocalModel = Annotated[str | None, Option("--model", help="A model in the store or, with no store, any MODEL.")]
VersionNumber = Annotated[int | None, Argument(metavar="[VERSION]", help="By default, the newest.")]
_TABLES_SHOWN = 15


@app.command("list")
def list_versions(
    store: OptionalStoreLocation = None, model: options.StoredModelName = None, as_json: options.Json = False
) -> None:
    """List a store's versions or, with no store, the shipped models."""
    from wardcast.app.operations import model_versions

    rows: list[dict[str, Any]]
    if store is None:
        rows = [{"model": name, "title": title} for name, title in model_versions.list_shipped_titles().items()]
    else:
        rows = [version._asdict() for version in model_versions.list_versions(store, model)]
        if not as_json:
            for row in rows:
                row["revisions"] = ", ".join(f"{first}-{last}" for first, last in row["revisions"]) or None
    if as_json:
        print_json(rows)
    elif rows:
        print_dicts(rows)


@app.command()
def show(
    version: VersionNumber = None,
    store: OptionalStoreLocation = None,
    model: StoredOrLocalModel = None,
    as_json: options.Json = False,
) -> None:
    """Show a version's nodes, arcs and weights. --json adds every table and its counts."""
    from wardcast.app.operations.model_versions import describe_fitted_model, load_version

    fitted = load_version(store, model, version)
    description = describe_fitted_model(fitted)
    if as_json:
        print_json(description)
        return
    print(f"{description['model']}, version {description['version']}. {fitted.version.model.spec.title}")
    for name, network in description["networks"].items():
        print(f"\n{name}: {network['cases']:,.0f} cases from this store, {network['inherited_cases']:,.0f} inherited")
        rows = [
            (node_name, ", ".join(node["parents"]), node["weight"], " | ".join(node["states"]))
            for node_name, node in network["nodes"].items()
        ]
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
    from wardcast.app.operations.model_versions import compare_versions

    comparison = compare_versions(store, model, before, after)
    if as_json:
        print_json(comparison)
        return
    for name, changes in comparison["networks"].items():
        print(f"\n{name}, from version {comparison['before']} to {comparison['after']}")
        _print_network_changes(changes)


def _print_network_changes(changes: dict[str, Any]) -> None:
    if not changes["comparable"]:
        print("  Its nodes or states differ. `wardcast model show` gives each version's.")
        return
    arcs = [f"  + {parent} -> {child}" for parent, child in changes["added"]]
    arcs += [f"  - {parent} -> {child}" for parent, child in changes["removed"]]
    print("\n".join(arcs) or "  The arcs are the same.")
    if tables := changes["tables"]:
        rows = [list(table.values()) for table in tables[:_TABLES_SHOWN]]
        print_table(["table", "change", "weight before", "weight after"], rows)
    if len(tables) > _TABLES_SHOWN:
        print(f"And {len(tables) - _TABLES_SHOWN} more, which --json lists.")


@app.command()
def export(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    version: VersionNumber = None,
    store: OptionalStoreLocation = None,
    model: StoredOrLocalModel = None,
    as_json: options.Json = False,
) -> None:
    """Write a version as a folder that any command takes as MODEL. It holds no patient's facts."""
    from wardcast.app.operations.model_versions import export_version

    exported = export_version(store, model, version, output)
    print_result(
        as_json,
        {"model": exported.model.name, "version": exported.number, "output": str(output)},
        f"Wrote {exported.model.name}, version {exported.number}, to {output}.",
    )
