"""The functions of the Python interface. Each takes a `RiskModel`, or whatever `load` does, as its `model`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from wardcast.api import arguments
from wardcast.api.arguments import Columns, Data, Duration, FilePath
from wardcast.api.notices import note_left_out, warn_of_notes
from wardcast.api.results import ExplainedRisks, ReplaySummary, ValidationSummary
from wardcast.api.risk_model import RiskModel
from wardcast.api.treatment_plans import PlanSummary
from wardcast.app.notes import notify
from wardcast.app.questions.report_text import FoundPhrase, find_in_report
from wardcast.app.workflows.drafting import draft_model_file
from wardcast.app.workflows.fitting import fit_files
from wardcast.ingest.files.data_frames import format_heading, format_value
from wardcast.ingest.tables.sheets.model_draft import DraftOptions
from wardcast.method_names import StructureMethodOrAverage
from wardcast.shipped import ModelSource, add_included_definitions, load_model_source
from wardcast.spec.loading import parse_spec

ModelArgument = RiskModel | FilePath


def load(model: ModelArgument) -> RiskModel:
    """Return a shipped model by its name, or the model in a model file or a fitted folder.

    >>> patient = pd.DataFrame({"age": [67], "shape": [3], "margin": [5], "density": [3]})
    >>> load("mammography").predict(patient).columns.tolist()
    ['row', 'outcome', 'horizon', 'risk']
    """
    return model if isinstance(model, RiskModel) else RiskModel(load_model_source(arguments.to_name(model)))


def draft(
    data: Data,
    *,
    outcome: Columns = None,
    follow_up: str | None = None,
    horizon: Duration | list[Duration] | None = None,
    step: Duration | None = None,
    treatment: Columns = None,
    causal: bool = False,
    patient: str | None = None,
    visit: str | None = None,
    only: Mapping[str, object] | None = None,
    ignore: Columns = None,
    structure: StructureMethodOrAverage | None = None,
    bins: int | None = None,
    episode: str | None = None,
    name: str = "model",
    site: FilePath | None = None,
    encoding: str | None = None,
) -> RiskModel:
    """Draft a model from a cohort or from events, as `wardcast model init` does. It has yet to be fitted.

    `outcome` is "[NAME:]COLUMN[=VALUE]", or a list of those that compete. `follow_up` is a column with its unit, such
    as "time (days)". What is not given is guessed, and a warning says so.
    """
    arguments.check_count("bins", bins, 2, 20)
    arguments.check_choice("structure", structure, StructureMethodOrAverage)
    horizons = [] if horizon is None else horizon
    if not isinstance(horizons, list | tuple):
        horizons = [horizons]
    options = DraftOptions(
        outcomes=arguments.list_headings(outcome),
        follow_up=None if follow_up is None else format_heading(follow_up),
        patient=None if patient is None else format_heading(patient),
        visit=None if visit is None else format_heading(visit),
        only={format_heading(column): format_value(value) for column, value in (only or {}).items()},
        treatments=arguments.list_headings(treatment),
        ignored_columns=arguments.list_headings(ignore),
        horizons=sorted(set(map(arguments.to_milliseconds, horizons))),
        step=None if step is None else arguments.to_milliseconds(step),
        structure=structure,
        bins=bins and int(bins),
        causal=causal,
    )
    sources = arguments.to_sources(data)
    site_file = arguments.to_optional_path(site)
    with warn_of_notes() as notes:
        drafted = draft_model_file(sources, options, None, encoding, episode=episode, site_file=site_file, name=name)
        notify(*(note for note in drafted.notes if note not in drafted.comparison))
    text = add_included_definitions(drafted.text, Path(name))
    source = ModelSource(name, text, parse_spec(text, name), fitted=None, defers_to_store=False)
    return RiskModel(source, [*notes, *drafted.comparison], drafted.text)


def fit(
    model: ModelArgument,
    data: Data,
    *,
    first: Duration | None = None,
    like: ModelArgument | list[ModelArgument] | None = None,
    labels: str | None = None,
    site: FilePath | None = None,
    encoding: str | None = None,
) -> RiskModel:
    """Return the model fitted from its priors up, on a cohort or on events, as `wardcast fit` does.

    It uses only the `first` stretch of each patient's period at risk. `like` is an earlier fit whose cuts and
    interaction tables are kept, or a list of several hospitals' fits, whose own are joined.
    """
    # Without its parameters, a fitted folder opens even if its model file has been edited since.
    source = load_model_source(
        model.source if isinstance(model, RiskModel) else arguments.to_name(model), with_parameters=False
    )
    sources = arguments.to_sources(data)
    site_file = arguments.to_optional_path(site)
    templates = [] if like is None else like
    if not isinstance(templates, list):
        templates = [templates]
    with warn_of_notes() as notes:
        arguments.note_unread_columns(source.spec, sources, site_file, encoding)
        result = fit_files(
            source,
            sources,
            None,
            first=arguments.to_time_limit(first),
            like=[load(fitted).source for fitted in templates],
            labels=labels,
            site_file=site_file,
            encoding=encoding,
        )
        note_left_out(result.fitted.origin["left_out"], result.input_summary)
    label_notes = [report["text"] for report in result.fitted.origin.get("labels", ())]
    return RiskModel.from_fit(source, result.fitted, notes + label_notes)


def predict(model: ModelArgument, data: Data, **options: Any) -> pd.DataFrame:
    """Return the risks for each row of a cohort. `RiskModel.predict` lists the options."""
    return load(model).predict(data, **options)


def explain(model: ModelArgument, data: Data, **options: Any) -> ExplainedRisks:
    """Return why each row of a cohort has its risk. `RiskModel.explain` lists the options."""
    return load(model).explain(data, **options)


def rank_therapies(model: ModelArgument, data: Data, **options: Any) -> pd.DataFrame:
    """Return each row's therapies by expected utility. `RiskModel.rank_therapies` lists the preferences."""
    return load(model).rank_therapies(data, **options)


def read_report(model: ModelArgument, text: str, *, kind: str | None = None) -> pd.DataFrame:
    """Return a row for each of a model's phrases in a report's text, with what is asserted of it and its sentence.

    `attrs["findings"]` has the value that each variable gets. `kind` names the report's variable, if there are several.
    """
    reading = find_in_report(model.source if isinstance(model, RiskModel) else arguments.to_name(model), text, kind)
    phrases = pd.DataFrame(map(astuple, reading.phrases), columns=[field.name for field in fields(FoundPhrase)])
    phrases.attrs |= {"findings": reading.findings, "withheld": reading.withheld}
    return phrases


def validate(model: ModelArgument, data: Data, **options: Any) -> ValidationSummary:
    """Return how well a model predicts some patients. `RiskModel.validate` lists the options."""
    return load(model).validate(data, **options)


def compare_plans(
    model: ModelArgument, plans: str | Sequence[str], data: Data | None = None, **options: Any
) -> PlanSummary:
    """Return the risk over time under plans of treatment. `RiskModel.compare_plans` lists the options."""
    return load(model).compare_plans(plans, data, **options)


def replay(
    model: ModelArgument,
    data: Data,
    *,
    store: FilePath | None = None,
    frozen: bool = False,
    relearn: bool = False,
    first: Duration | None = None,
    labels: str | None = None,
    predictions: bool = True,
    site: FilePath | None = None,
    encoding: str | None = None,
) -> ReplaySummary:
    """Stream past events through the live pipeline, as `wardcast replay` does: each risk comes before its label.

    The model goes on learning, unless it is `frozen`. What it learns is kept in `store`, a SQLite file or a PostgreSQL
    URL, and by default is thrown away. `predictions=False` saves the memory that every recorded risk takes.
    """
    from wardcast.app.workflows.replay_files import replay_files  # only a replay needs the database libraries

    source = load(model).source
    sources = arguments.to_sources(data)
    site_file = arguments.to_optional_path(site)
    rows: list[list[object]] = []
    with warn_of_notes() as notes, TemporaryDirectory(prefix="wardcast-") as scratch_folder:
        arguments.note_unread_columns(source.spec, sources, site_file, encoding)
        [summary] = replay_files(
            [source],
            sources,
            str(Path(scratch_folder, "replay.db")) if store is None else arguments.to_name(store),
            frozen=frozen,
            relearn=relearn,
            first=arguments.to_time_limit(first),
            labels=labels,
            predictions=rows.append if predictions else None,
            site_file=site_file,
            encoding=encoding,
        )
        notify(*_describe_replay_faults(summary))
    return ReplaySummary.from_workflow(summary, rows, notes + [report.text for report in summary["labels"]])


def _describe_replay_faults(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for each thing in a replay's summary that bears on whether its figures can be trusted."""
    if alarms := summary["drift_alarms"]:
        yield f"Calibration drift alarms: {len(alarms)}, the first at {alarms[0]}."
    for outage in summary["outages"]:
        yield "The feed of {variable} was {kind} from {since}. Those lessons are {lessons}.".format(**outage)
    for hold in summary["holds"]:
        yield "Lessons are held since {since}. {reason}".format(**hold)
    yield from summary["undated"]
