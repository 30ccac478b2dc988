"""Turns experts' opinions into a model's priors, for `wardcast elicit`.

Each expert gives limits and quartiles for a quantity. A distribution is fitted to each answer, the experts are pooled,
and each pool becomes the prior of one row of a probability table, or of a continuous node.
`wardcast.authoring.elicitation` has the method.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from wardcast.app.notes import notify
from wardcast.app.workflows.input_files import read_sheet
from wardcast.app.workflows.output_files import write_text
from wardcast.app.workflows.study_data import open_study_data
from wardcast.authoring.elicitation import priors
from wardcast.authoring.elicitation.pools import ElicitedQuantity, OpinionPool, pool_answers
from wardcast.errors import WardcastError
from wardcast.ingest.tables.sheets.expert_answers import read_expert_answers
from wardcast.reports import render_report
from wardcast.shipped import ModelSource, load_model_source
from wardcast.studies.prior_comparison import PriorComparison, compare_priors
from wardcast.versions.model import Model


@dataclass(frozen=True)
class ElicitationResult:
    """The pooled opinions, and what was made of them."""

    pools: list[OpinionPool]
    left_out: list[str]  # why each unusable answer was left out
    prior_rows: dict[ElicitedQuantity, priors.PriorRow]  # empty without a model
    comparison: list[PriorComparison]  # empty without a cohort


def elicit_priors(
    answers: Path,
    *,
    model: str | None = None,
    output: Path | None = None,
    report: Path | None = None,
    family: str = "best",
    strength: float = 10,
    cohort: Path | None = None,
    encoding: str | None = None,
) -> ElicitationResult:
    """Pool the answers in a table. Write the model file with its new priors to `output`, and HTML to `report`.

    `family` is the distribution to fit to every answer, or "best" for each one's best. `strength` is how many cases a
    prior is worth if the experts described a measurement's values, and not a probability. On a `cohort`, the model is
    fitted with and without the priors, to compare risks.
    """
    if (output or cohort) and not model:
        raise WardcastError("--output and --cohort need --model. For the report, use --report.")
    pools, left_out = pool_answers(read_expert_answers(read_sheet(answers, encoding)), family.casefold())
    notify(*(f"Left out: {reason}" for reason in left_out))
    if not pools:
        raise WardcastError("No answer is complete.")

    prior_rows = {}
    comparison = []
    if model:
        source = load_model_source(model)
        original = source.first_version().model
        prior_rows = priors.build_prior_rows(original, pools, strength)
        text = priors.render_model_with_priors(original, prior_rows)
        informed = Model(text, "the model with its priors", original.cuts)
        if cohort:
            informed_source = replace(source, text=informed.text, spec=informed.spec)
            comparison = _compare_with_flat_priors(informed_source, cohort, encoding)
        if output:
            write_text(output, informed.text, protected_paths=[answers])
    if report:
        page = render_report("elicitation.html", pools=pools, left_out=left_out, rows=prior_rows, comparison=comparison)
        write_text(report, page, protected_paths=[answers])
    return ElicitationResult(pools, left_out, prior_rows, comparison)


def _compare_with_flat_priors(source: ModelSource, cohort: Path, encoding: str | None) -> list[PriorComparison]:
    """Fit the model on a cohort with its priors and without them, and return how far the risks differ."""
    with open_study_data(source, [cohort], None, encoding) as study:
        patients = study.load_patients()
        flat_study = replace(study, source=replace(source, spec=priors.remove_outcome_priors(study.source.spec)))
        return compare_priors(study.fit(patients).version, flat_study.fit(patients).version, patients, study.now)
