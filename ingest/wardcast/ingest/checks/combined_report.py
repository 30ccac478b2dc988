"""Joins several models' reports of `wardcast check` into one, of what the models read between them.

What one model reads is no fault of the feed in another's eyes. So an event counts as ignored, a code or a place as
unmapped and a variable as absent, only if that is so for every model. `dry_run.py` makes each model's report.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_
from typing import Any

from wardcast.ingest.checks.dry_run import build_check_report, summarise_survey
from wardcast.ingest.checks.site_stub import render_site_stub
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.files.summary import InputSummary, summarise_input
from wardcast.ingest.mapping.survey import MappingSurvey


def build_combined_report(
    readers: Sequence[EventReader], spools: Sequence[Spool]
) -> tuple[dict[str, Any], InputSummary]:
    """Return a report like `build_check_report`'s for all the readers, which filled the spools in one pass.

    `patients` and `episodes` are the first model's, and so are the facts of a variable that several have.
    """
    report = build_check_report(readers[0], spools[0])
    summary = summarise_input(spools[0])
    if len(readers) == 1:
        return report, summary
    for reader, spool in zip(readers[1:], spools[1:], strict=True):
        _add_report(report, build_check_report(reader, spool, listed_elsewhere=report["found"]))

    specs = [reader.layout.spec for reader in readers]
    variables = {name: variable for spec in reversed(specs) for name, variable in spec.variables.items()}
    combined_spec = specs[0].model_copy(update={"name": ", ".join(spec.name for spec in specs), "variables": variables})
    absent = [name for name in dict.fromkeys(report["absent"]) if name not in report["found"]]
    survey = _combine_surveys([reader.survey or MappingSurvey() for reader in readers])
    unused = dict(spools[0].unused_by_reason.most_common())
    summary = replace(summary, ignored_by_reason=unused, refused_count=len(report["refused"]))
    report |= {
        **summary.as_json(),
        "refused": report["refused"],
        "absent": absent,
        **summarise_survey(survey),
        "site_stub": render_site_stub(combined_spec, readers[0].site, survey, absent),
    }
    return report, summary


def _add_report(report: dict[str, Any], other: dict[str, Any]) -> None:
    """Add to `report`, in place, what only the `other` model found, refused or warned of."""
    report["facts"] += other["facts"]
    report["quotes"] += [quote for quote in other["quotes"] if quote["variable"] not in report["found"]]
    report["found"] |= {name: count for name, count in other["found"].items() if name not in report["found"]}
    report["absent"] += other["absent"]
    already_refused = {refusal["where"] for refusal in report["refused"]}
    report["refused"] += [refusal for refusal in other["refused"] if refusal["where"] not in already_refused]
    for key in ("undated", "warnings"):
        report[key] = list(dict.fromkeys([*report[key], *other[key]]))


def _combine_surveys(surveys: Sequence[MappingSurvey]) -> MappingSurvey:
    """Return the codes and places that no model knows, and the units and categories that any could not read."""
    locations: Counter[str] = reduce(and_, (survey.unmapped_locations() for survey in surveys))
    return MappingSurvey(
        unmapped_codes=reduce(and_, (survey.unmapped_codes for survey in surveys)),
        unknown_units=reduce(or_, (survey.unknown_units for survey in surveys)),
        unknown_categories=reduce(or_, (survey.unknown_categories for survey in surveys)),
        location_counts=locations,
        identifier_systems=reduce(or_, (survey.identifier_systems for survey in surveys)),
    )
