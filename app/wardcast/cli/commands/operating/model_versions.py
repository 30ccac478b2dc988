"""The `model` commands that read versions: `list`, `show`, `diff`, `export`, `share` and `merge`.

A *version* is one immutable set of a model's parameters. Most are made by a *revision*: a numbered, incremental update.
"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from wardcast.cli import options
from wardcast.cli.output import (
    print_arc_probabilities,
    print_dicts,
    print_json,
    print_result,
    print_table,
    sanitise_for_terminal,
)
from wardcast.phrases import phrase_count

app = Typer(help="See and compare versions; promote, roll back and relearn.", no_args_is_help=True)

OptionalStoreLocation = Annotated[str | None, Option(envvar="WARDCAST_STORE", help=options.STORE_HELP)]
StoredOrLocalModel = Annotated[str | None, Option("--model", help="A model in the store or, with no store, any MODEL.")]
VersionNumber = Annotated[int | None, Argument(metavar="[VERSION]", help="By default, the newest.")]
_TABLES_SHOWN = 15
_SENTENCES_SHOWN = 10
_CURVE_POINTS_SHOWN = 6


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
    """Show a version's effect curves, interactions, nodes and weights. --json adds every table and its counts."""
    from wardcast.app.operations.model_versions import describe_fitted_model, load_version
    from wardcast.studies.fitting.fit_report import describe_fallbacks

    fitted = load_version(store, model, version)
    description = describe_fitted_model(fitted)
    if as_json:
        print_json(description)
        return
    print(f"{description['model']}, version {description['version']}. {fitted.version.model.spec.title}")
    for sentence in describe_fallbacks(fitted.version):
        print(f"\n{sanitise_for_terminal(sentence)} So an effect of 1 does not show that a finding is unimportant.")
    # An outcome's later intervals have much the same effects as its first, so only --json gives theirs.
    first_intervals = [interval.name for interval in fitted.version.model.intervals if interval.after == 0]
    for name, network in description["networks"].items():
        cases = phrase_count(round(network["cases"]), "case")
        print(f"\n{name}: {cases} from this store, {network['inherited_cases']:,.0f} inherited")
        if name in first_intervals and network.get("effects"):
            _print_effects(network["effects"], network["interactions"])
        if "structures" in network:  # then no one graph gives the nodes' parents
            _print_structures(network)
            continue
        rows = [
            (node_name, ", ".join(node["parents"]), node["weight"], " | ".join(node["states"]))
            for node_name, node in network["nodes"].items()
        ]
        print_table(["node", "parents", "weight", "states"], rows)
        if network.get("continuous"):
            _print_continuous_nodes(network["continuous"])
        if "regression" in network:
            print()
            print_table(["term", "odds ratio, and its later changes"], network["regression"]["odds_ratios"].items())


def _print_structures(network: dict[str, Any]) -> None:
    """Print the nodes of a network that is averaged over graphs, and its arcs' probabilities."""
    print_table(["node", "states"], [(name, " | ".join(node["states"])) for name, node in network["nodes"].items()])
    print()
    print_arc_probabilities(network["structures"]["arcs"])
    if note := network["structures"]["note"]:
        print(note)


def _print_continuous_nodes(nodes: dict[str, Any]) -> None:
    """Print each continuous node's regression, for each combination of its discrete parents' states."""
    rows = []
    for name, node in nodes.items():
        for given, row in node["rows"].items():
            slopes = ", ".join(f"{parent} {slope:.3g}" for parent, slope in row["slopes"].items())
            rows.append((f"log {name}" if node["scale"] == "log" else name, given, row["mean"], row["sd"], slopes))
    print()
    print_table(["continuous node", "given", "mean", "SD", "slopes"], rows)


def _print_effects(curves: list[dict[str, Any]], interactions: list[dict[str, Any]]) -> None:
    _print_sentences("What counts most, in a patient who is otherwise typical:", curves)
    print()
    rows = [(curve["display"], curve["reference"]["text"], _format_curve(curve)) for curve in curves]
    print_table(["variable", "against", "values, with their odds ratios"], rows)
    for kind, scope in (("patient", "among the patient's own values"), ("care", "with the pattern of care")):
        of_kind = [interaction for interaction in interactions if interaction["kind"] == kind]
        _print_sentences(f"The strongest interactions {scope}:", of_kind)
    print()


def _format_curve(curve: dict[str, Any]) -> str:
    """Return every category of a curve, or a few evenly spaced numbers that include both its ends."""
    points = curve["points"]
    if curve["is_number"]:
        spacing = (len(points) - 1) / (_CURVE_POINTS_SHOWN - 1)
        points = [points[place] for place in sorted({round(step * spacing) for step in range(_CURVE_POINTS_SHOWN)})]
    labels = [f"{point['value']:g}" if curve["is_number"] else point["text"] for point in points]
    return " | ".join(f"{label} {_format_point(point)}" for label, point in zip(labels, points, strict=True))


def _format_point(point: dict[str, Any]) -> str:
    """Return a point's odds ratio, with any part of it that the model file states."""
    from wardcast.reasoning.wording import format_odds_ratio

    ratio = format_odds_ratio(point["odds_ratio"])
    stated = point["stated_odds_ratio"]
    return ratio if stated == 1 else f"{ratio} ({format_odds_ratio(stated)} stated)"


def _print_sentences(heading: str, entries: list[dict[str, Any]]) -> None:
    """Print the `text` of the first few entries under a heading, or nothing if there are none."""
    if entries:
        print(f"\n{heading}")
    for entry in entries[:_SENTENCES_SHOWN]:
        print(f"  {sanitise_for_terminal(entry['text'])}")


@app.command()
def diff(
    before: Annotated[int, Argument(help="A version's number.")],
    after: Annotated[int | None, Argument(help="By default, the newest.")] = None,
    store: OptionalStoreLocation = None,
    model: StoredOrLocalModel = None,
    as_json: options.Json = False,
) -> None:
    """Show how the effect curves and interactions changed between two versions, and then the arcs and tables."""
    from wardcast.app.operations.model_versions import compare_versions

    comparison = compare_versions(store, model, before, after)
    if as_json:
        print_json(comparison)
        return
    for name, changes in comparison["networks"].items():
        print(f"\n{name}, from version {comparison['before']} to {comparison['after']}")
        if "effects" in changes:
            _print_effect_changes(changes["effects"], changes["interactions"])
        _print_network_changes(changes)


def _print_effect_changes(curves: list[dict[str, Any]], interactions: list[dict[str, Any]]) -> None:
    if not curves and not interactions:
        print("  No effect curve or interaction has moved by 1% or more.")
        return
    _print_sentences("The effect curves that changed most:", curves)
    _print_sentences("The interactions that changed most:", interactions)
    print()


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
    """Write a version as a folder that any command takes as MODEL. To send one away, use `share`."""
    from wardcast.app.operations.model_versions import export_version

    exported = export_version(store, model, version, output)
    print_result(
        as_json,
        {"model": exported.model.name, "version": exported.number, "output": str(output)},
        f"Wrote {exported.model.name}, version {exported.number}, to {output}.",
    )


@app.command()
def share(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    version: VersionNumber = None,
    store: OptionalStoreLocation = None,
    model: StoredOrLocalModel = None,
    min_cell: Annotated[
        int | None, Option(min=1, max=1000, help="Round away counts of fewer patients: by default 11. 1 keeps all.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write a version for other hospitals to merge: with no patient's row, no dates and no small counts."""
    from wardcast.app.sites.pooling import share_version

    shared = share_version(store, model, version, output, min_cell)
    name = shared.version.model.name
    details = shared.origin["shared"]
    if as_json:
        print_json({"model": name, "output": str(output), **details})
        return
    if details["min_cell"] == 1:
        print(f"Wrote {name} to {output}, with no patient's row. No count was rounded, so one may be of one patient.")
        return
    print(f"Wrote {name} to {output}. Counts of fewer than about {details['min_cell']} patients were rounded away.")
    rows = [
        [
            entry["network"],
            entry["cells"],
            entry["changed_cells"],
            *(f"{entry[key]:.0%}" for key in ("moved_share", "moved_onset_share")),
        ]
        for entry in details["suppressed"]
    ]
    print_table(["network", "cells", "changed", "counts moved", "onsets moved"], rows)


@app.command()
def merge(
    folders: Annotated[list[str], Argument(metavar="FOLDER...", help="Fits that have the same cuts and tables.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    own_folders: Annotated[
        list[str] | None,
        Option("--for", metavar="FOLDER", help="Make this site's own model, shrunk towards the pool. Repeatable."),
    ] = None,
    borrow: Annotated[
        float | None,
        Option(metavar="ONSETS", help="With --for, the most that the other sites are worth: by default 200 onsets."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Pool the fits of several hospitals into one model. What they all started from counts once."""
    from wardcast.app.sites.pooling import merge_models

    result = merge_models(folders, output, own_models=own_folders or (), borrowed_onsets=borrow)
    name = result.fitted.version.model.name
    patient_count = result.fitted.origin["episodes"]
    parts = [part._asdict() for part in result.parts]
    if as_json:
        summary = {"model": name, "output": str(output), "patients": patient_count, "shareable": not result.private}
        print_json({**summary, "parts": parts, "covered": result.covered})
        return
    print(f"Merged {name} on {phrase_count(patient_count, 'patient')}, and wrote {output}.")
    print_table(["evidence", "patients", "onsets", "share"], result.parts)
