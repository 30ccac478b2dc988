"""`RiskModel`: a model file with any fitted parameters, and all that can be asked of it from Python."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from wardcast.api import arguments
from wardcast.api.arguments import Columns, Data, Duration, FilePath
from wardcast.api.display import Displayable, Overview
from wardcast.api.notices import note_left_out, warn, warn_of_notes
from wardcast.api.results import ExplainedRisks, ValidationSummary
from wardcast.api.tables import flatten_estimate, restore_id_types, tabulate_columns, tabulate_counts
from wardcast.api.treatment_plans import PlanSummary
from wardcast.app.notes import notify
from wardcast.app.questions.therapy_choice import TEXT_COLUMNS, rank_for_table
from wardcast.app.questions.treatment_plans import compare_plans
from wardcast.app.workflows.output_files import write_text
from wardcast.app.workflows.prediction.explanations import explain_table
from wardcast.app.workflows.prediction.risks import TablePredictions, predict_table
from wardcast.app.workflows.prediction.table_features import describe_rows_without_risk
from wardcast.app.workflows.validation import validate_files
from wardcast.errors import WardcastError
from wardcast.ingest.files.data_frames import format_value
from wardcast.method_names import ClassifierName
from wardcast.phrases import phrase_count
from wardcast.predictors.base import Predictor
from wardcast.reasoning.query import find_network_part, has_plain_posterior
from wardcast.reasoning.therapy_choice.preferences import Preferences
from wardcast.records.horizons import format_horizon
from wardcast.shipped import ModelSource
from wardcast.studies.audit.inputs import parse_score_request
from wardcast.studies.fitting.fit_report import report_standings
from wardcast.studies.validation.results import ATTRIBUTES
from wardcast.versions.fitted_folder import FittedModel, dump_parameters, write_folder
from wardcast.versions.model import Model
from wardcast.versions.serialisation import load_version

_MODEL_FILE_SUFFIXES = (".yaml", ".yml")


class RiskModel(Displayable):
    """A model, as `load`, `draft` and `fit` return it. It never changes.

    In each method, `site` is a site file with a hospital's local codes and units, and `encoding` is that of any files.
    Other options mean what they do in the command of the same name.

    Attributes:
        source: The model as the workflows take it.
        notes: What its draft guessed, or what its fit left out or found doubtful.

    """

    def __init__(self, source: ModelSource, notes: Sequence[str] = (), draft_text: str | None = None) -> None:
        self.source = source
        self._draft_text = draft_text  # which, unlike the source's, has no copies of the definitions that it includes
        self.notes = list(notes)

    @staticmethod
    def from_fit(source: ModelSource, fitted: FittedModel, notes: Sequence[str]) -> "RiskModel":
        """Return a new fit of a model, just as `load` would return it from its folder."""
        return _restore(replace(source, name=source.spec.name, defers_to_store=False), _save_fit(fitted), notes)

    @property
    def name(self) -> str:
        """The name in its model file."""
        return self.source.spec.name

    @property
    def text(self) -> str:
        """Its model file, as YAML."""
        return self._draft_text or self.source.text

    @property
    def is_fitted(self) -> bool:
        """Whether it has learned from data. If not, it has only the priors that its file states."""
        return self.source.fitted is not None

    @cached_property
    def inputs(self) -> pd.DataFrame:
        """A row for each `variable` that it reads, which is also a column's heading, with its allowed values."""
        spec = self.source.spec
        rows = []
        for name in dict.fromkeys(name for node in spec.nodes.values() for name in node.variables):
            variable = spec.variables[name]
            if variable.element == "birthDate":
                rows.append(("age", "years", "", False))
                continue
            if variable.categories:
                values = ", ".join(variable.categories)
            elif variable.range:
                values = "{:g} to {:g}".format(*variable.range)
            else:
                values = "no, yes, or a time" if variable.is_occurrence or variable.is_stay else ""
            rows.append((name, variable.unit or "", values, bool(variable.treatment)))
        return pd.DataFrame(rows, columns=["variable", "unit", "values", "treatment"])

    @cached_property
    def cross_validation(self) -> pd.DataFrame:
        """For each interval ahead, the training examples of its fit, and how that did on held-out patients."""
        rows = []
        for interval, counts in self._origin.get("intervals", {}).items():
            row = {"interval": interval, **counts}
            for name in ("auroc", "slope", "observed_expected"):
                estimate = self._origin.get("cross_validation", {}).get(interval, {}).get(name)
                row |= flatten_estimate(name, estimate and estimate.values())
            rows.append(row)
        return pd.DataFrame(rows)

    @cached_property
    def groups(self) -> pd.DataFrame:
        """For each group that it judges apart, the held-out AUROC, and whether it is given only its own rate."""
        return pd.DataFrame(
            {
                "outcome": standing["outcome"],
                "group": standing["group"],
                **dict(flatten_estimate("auroc", standing["auroc"] and standing["auroc"].values())),
                "falls_back": standing["falls_back"],
            }
            for standing in report_standings(self.source.first_version())
        )

    @cached_property
    def left_out(self) -> pd.DataFrame:
        """How many patients, rows or files its fit did not use, by reason."""
        return tabulate_counts(self._origin.get("left_out", {}))

    def predict(
        self,
        data: Data,
        *,
        ids: Columns = None,
        intervals: bool = False,
        curve: bool = False,
        reasons: bool = False,
        do: Mapping[str, object] | None = None,
        versus: Mapping[str, object] | None = None,
        site: FilePath | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Return the `row`, `outcome`, `horizon` and `risk` for each row of a cohort, as `wardcast predict` writes.

        `row` is a position from 0, as for `iloc`. A row that cannot be scored has the risk NaN, and a warning says why.
        If any risk must be shown with a `caution`, such as that it is only a group's rate, that is a column too.

        Args:
            data: A table with a row for each patient or visit.
            ids: Columns, or named levels of the index, to copy into the result.
            intervals: Add `low` and `high`, the 90% credible interval.
            curve: Give every time step up to the last horizon.
            reasons: Add `reason`, which says why a row has no risk.
            do: Set these treatments for everyone.
            versus: Add the difference from the risk under these treatments. By default, `intervals` adds that from
                the risk under each row's own.
            site: A site file.
            encoding: That of a file.

        """
        self._check_predictable()
        table = arguments.to_one_source(data)
        id_headings = arguments.list_headings(ids)
        site_file = arguments.to_optional_path(site)
        with warn_of_notes():
            arguments.note_unread_columns(self.source.spec, [table], site_file, encoding, id_headings)
            result = predict_table(
                self.source,
                table,
                treatments=arguments.to_assignments(do),
                versus=arguments.to_assignments(versus),
                every_step=curve,
                intervals=intervals,
                ids=id_headings,
                site_file=site_file,
                encoding=encoding,
            )
            _note_doubts(result)
        risks = tabulate_columns(result.tabulate())
        restore_id_types(risks, data, id_headings)
        if reasons:
            reason_by_row = {row.row: row.reason for row in result.rows_without_risk}
            risks["reason"] = [reason_by_row.get(row, "") for row in risks["row"].tolist()]
        if result.mean_differences:
            risks.attrs["mean_differences"] = [mean._asdict() for mean in result.mean_differences]
        return risks

    def explain(
        self,
        data: Data,
        *,
        outcome: str | None = None,
        horizon: str | None = None,
        ids: Columns = None,
        site: FilePath | None = None,
        encoding: str | None = None,
    ) -> ExplainedRisks:
        """Return what each variable adds to each row's risk: by default, of the first outcome at its first horizon."""
        self._check_predictable()
        table = arguments.to_one_source(data)
        id_headings = arguments.list_headings(ids)
        site_file = arguments.to_optional_path(site)
        with warn_of_notes() as notes:
            arguments.note_unread_columns(self.source.spec, [table], site_file, encoding, id_headings)
            result = explain_table(
                self.source,
                table,
                outcome=outcome,
                horizon=horizon,
                ids=id_headings,
                site_file=site_file,
                encoding=encoding,
            )
            notify(*describe_rows_without_risk(result.rows_without_risk, len(result.explanations), "`.risks`"))
        explained = ExplainedRisks.from_workflow(result, notes)
        restore_id_types(explained.risks, data, id_headings)
        restore_id_types(explained.contributions, data, id_headings)
        return explained

    def rank_therapies(
        self,
        data: Data,
        *,
        worth: Mapping[str, float] | None = None,
        burden: Mapping[str, Mapping[str, str]] | None = None,
        discount: float = 0.0,
        horizon: str | None = None,
        ids: Columns = None,
        site: FilePath | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Return each row's therapies, from the greatest expected utility down. Only a causal model can.

        `worth` says what time after each outcome is worth, from 0 to 1, as in `{"recurrence": 0.6}`. `burden` is the
        healthy time that the patient would give up to be spared a therapy, as in `{"rx": {"Lev": "20d"}}`. `discount`
        is a yearly rate. The result's `attrs` have the `unit` of time and the `assumption`.
        """
        self._check_predictable()
        table = arguments.to_one_source(data)
        id_headings = arguments.list_headings(ids)
        site_file = arguments.to_optional_path(site)
        preferences = Preferences(worth or {}, burden or {}, discount, horizon)
        with warn_of_notes():
            arguments.note_unread_columns(self.source.spec, [table], site_file, encoding, id_headings)
            result = rank_for_table(
                self.source, table, preferences, ids=id_headings, site_file=site_file, encoding=encoding
            )
            notify(*describe_rows_without_risk(result.rows_without_risk, len(result.rankings), "`summary`"))
        header, rows = result.tabulate()
        number_columns = [heading for heading in header if heading not in ("row", *TEXT_COLUMNS, *id_headings)]
        rankings = pd.DataFrame(rows, columns=header).astype(dict.fromkeys(number_columns, float) | {"rank": "Int64"})
        rankings = rankings.fillna(dict.fromkeys(TEXT_COLUMNS, ""))
        restore_id_types(rankings, data, id_headings)
        rankings.attrs["unit"] = result.question.unit
        rankings.attrs["assumption"] = next((ranking.assumption for ranking in result.rankings if ranking), None)
        return rankings

    def compare_plans(
        self,
        plans: str | Sequence[str],
        data: Data | None = None,
        *,
        versus: str = "natural",
        patient: object = None,
        evidence: Mapping[str, object] | None = None,
        outcome: str | None = None,
        horizon: str | None = None,
        site: FilePath | None = None,
        encoding: str | None = None,
    ) -> PlanSummary:
        """Return the risk over time under plans such as "drug=A for 2 steps, then drug=B", as `wardcast plans` does.

        It is the mean over the patients in `data`, which may have a row for each visit, from their first findings. Or
        it is for the one whose id is `patient`, from their latest. Or, with no data, it is for the `evidence`.
        Each plan's difference is from the plan `versus`. A risk that the data cannot support is NaN, with a warning.
        """
        self._check_predictable()
        sources = [] if data is None else arguments.to_sources(data)
        site_file = arguments.to_optional_path(site)
        with warn_of_notes():
            arguments.note_unread_columns(self.source.spec, sources, site_file, encoding)
            report = compare_plans(
                self.source,
                [plans] if isinstance(plans, str) else list(plans),
                sources,
                versus=versus,
                patient=None if patient is None else format_value(patient),
                evidence=arguments.to_assignments(evidence),
                outcome=outcome,
                horizon=horizon,
                site_file=site_file,
                encoding=encoding,
            )
            notify(*report.list_doubts())
        return PlanSummary(report)

    def validate(
        self,
        data: Data,
        *,
        folds: int | None = None,
        leave_out_site: Hashable = None,
        leave_out_input: bool = False,
        compare: Columns = None,
        threshold: float | None = None,
        at: Duration | None = None,
        first: Duration | None = None,
        resamples: int = 200,
        flat_priors: bool = False,
        two_level: ClassifierName | None = None,
        oversample: bool = False,
        labels: str | None = None,
        site: FilePath | None = None,
        encoding: str | None = None,
    ) -> ValidationSummary:
        """Judge a fitted model on other patients, or cross-validate one that is not fitted or is given `folds`.

        `leave_out_site` names a column, and judges each site in it by a fit of the others. `leave_out_input` does so
        with each table, file or folder of `data` as one site.

        `compare` names scores that are already in use, to judge beside it, and `threshold` is the risk at which the
        model is taken to alert. The risks that are judged are those given `at` this long into a period at risk.
        """
        arguments.check_count("folds", folds, 2, 100)
        arguments.check_count("resamples", resamples, 20, 10_000)
        arguments.check_choice("two_level", two_level, ClassifierName)
        sources = arguments.to_sources(data)
        site_columns = [] if leave_out_site is None else arguments.list_headings([leave_out_site])
        compared = arguments.list_headings(compare)
        site_file = arguments.to_optional_path(site)
        with warn_of_notes() as notes:
            audited = [*ATTRIBUTES, *site_columns, *(parse_score_request(score).name for score in compared)]
            arguments.note_unread_columns(self.source.spec, sources, site_file, encoding, audited)
            result = validate_files(
                self.source,
                sources,
                folds=folds and int(folds),
                leave_out_site=site_columns[0] if site_columns else None,
                leave_out_input=leave_out_input,
                compare=compared,
                threshold=threshold,
                landmark=None if at is None else arguments.to_milliseconds(at),
                first=arguments.to_time_limit(first),
                resamples=int(resamples),
                flat_priors=flat_priors,
                two_level=two_level,
                oversample=oversample,
                labels=labels,
                site_file=site_file,
                encoding=encoding,
            )
            note_left_out(result.report.left_out_reasons, result.input_summary)
            notify(*result.report.warnings)
        return ValidationSummary(result, notes + [report.text for report in result.report.labels])

    def save(self, path: FilePath) -> None:
        """Write a fitted model as a folder, or one that is not fitted as a .yaml file. Any command takes either."""
        path = arguments.to_path(path)
        names_model_file = path.suffix.lower() in _MODEL_FILE_SUFFIXES
        if self.source.fitted and not names_model_file:
            write_folder(self.source.fitted, path)
        elif self.source.fitted:
            raise WardcastError("A model file cannot hold a fit. Give a folder, or write `.text` for the file alone.")
        elif not names_model_file:
            raise WardcastError(f"{self.name} is not fitted. Fit it first, or save its model file as a .yaml.")
        elif path.exists():
            raise WardcastError(f"{path} exists, and may hold your edits. Choose another name.")
        else:
            write_text(path, self.text)

    def to_pgmpy(self, network: str | None = None, *, tables_only: bool = False) -> Any:
        """Return one of the model's networks as a pgmpy `DiscreteBayesianNetwork`: by default, the first.

        Many models work out a risk from more than their network: the weighted read-out has weights and interactions,
        and a regression has its coefficients. pgmpy's posterior of the outcome would then not be the model's risk, so
        that is refused. `tables_only` returns the tables even so, for studying how the inputs are distributed.
        """
        version = self.source.first_version()
        definition = find_network_part(version, set(), network)
        learned = version.learned[definition.name]
        if isinstance(learned, Predictor) and not tables_only:
            self._check_predictable()
            outcome = learned.interval.outcome_name
            if not has_plain_posterior(version, definition):
                raise WardcastError(
                    f"{self.name} uses {learned.describe_method()}, so its risk of {outcome} is not the posterior of "
                    "any network that pgmpy can hold. Use predict for risks, or tables_only=True for the tables alone."
                )
            if learned.interval.after or len(version.model.spec.outcomes[outcome].horizons) > 1 or definition.spec.step:
                warn([f"This network gives the chance of {outcome} only in {_describe_stretch(learned)}."])
        return learned.posterior.to_pgmpy()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it as a fitted folder is saved, without anything compiled."""
        fitted = self.source.fitted
        saved_fit = _save_fit(fitted) if fitted else None
        return _restore, (replace(self.source, fitted=None), saved_fit, self.notes, self._draft_text)

    @property
    def _origin(self) -> dict[str, Any]:
        return self.source.fitted.origin if self.source.fitted else {}

    def _check_predictable(self) -> None:
        if not self.is_fitted and self.source.first_version().unestimated_outcomes:
            raise WardcastError(f"{self.name} is not fitted, and states no prior. Call fit, and use what it returns.")

    def _describe(self) -> Overview:
        risks = "; ".join(
            f"{name} by {', '.join(map(format_horizon, outcome.horizons))}"
            for name, outcome in self.source.spec.outcomes.items()
        )
        state = "Fitted" if self.is_fitted else "Not fitted"
        if "episodes" in self._origin:
            state += f" on {phrase_count(self._origin['episodes'], 'episode')}"
        shown_figures = self.cross_validation.filter(regex="^(interval|lessons|positives|auroc.*|slope)$")
        tables = {"inputs": self.inputs, "cross_validation": shown_figures, "left_out": self.left_out}
        return Overview(f"{self.name}: the risk of {risks}. {state}.", self.notes, tables)


def _note_doubts(result: TablePredictions) -> None:
    """Send notes of the rows that have no risk, and of how far a risk with treatments set can be trusted."""
    notify(*describe_rows_without_risk(result.rows_without_risk, result.row_count, "reasons=True"))
    notify(*result.describe_cautions())
    if result.assumption and not result.model.spec.causal:
        notify(result.assumption)
    notify(*result.describe_unsupported_rows())


def _describe_stretch(predictor: Predictor) -> str:
    interval = predictor.interval
    if interval.after:
        return f"the time from {format_horizon(interval.after)} to {format_horizon(interval.until)}, given none before"
    return f"the next {format_horizon(interval.until)}, and leaves out any competing outcome. Use predict for risks"


class _SavedFit(NamedTuple):
    """What a fitted folder holds beside the model file."""

    cuts: dict[str, list[float]]
    parameters: bytes
    origin: dict[str, Any]
    training_set_filter: bytes
    start_parameters: bytes = b""


def _save_fit(fitted: FittedModel) -> _SavedFit:
    return _SavedFit(
        fitted.version.model.cuts,
        dump_parameters(fitted),
        fitted.origin,
        fitted.training_set_filter,
        fitted.start_parameters,
    )


def _restore(
    source: ModelSource, saved_fit: _SavedFit | None, notes: Sequence[str], draft_text: str | None = None
) -> RiskModel:
    if saved_fit:
        version = load_version(Model(source.text, source.name, saved_fit.cuts, source.spec), saved_fit.parameters)
        fitted = FittedModel(version, saved_fit.origin, saved_fit.training_set_filter, saved_fit.start_parameters)
        source = replace(source, fitted=fitted)
    return RiskModel(source, notes, draft_text)
