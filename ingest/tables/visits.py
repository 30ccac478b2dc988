"""A cohort's rows, in order, to be scored."""

from collections import defaultdict
from pathlib import Path

from ingest.files import file_events, find_files
from ingest.items import refusal_of, resources_of
from ingest.reader import Reader
from ingest.tables.cells import is_flag
from ingest.tables.cohorts import Cohort
from ingest.tables.headings import heading_of
from ingest.tables.rows import ROW_START, decode_row, encode_row
from wardcast.errors import WardcastError
from wardcast.model.chart import as_array
from wardcast.model.events import DeadLetter
from wardcast.model.facts import Fact
from wardcast.studies.predict import Visit


def read_visits(reader: Reader, path: Path, encoding: str | None) -> tuple[list[Visit], list[str]]:
    """Also return the variables that the model reads and the table has no column for. One bad row refuses them all."""
    spec, rows, facts, headings = reader.layout.spec, [], defaultdict[str, list[Fact]](list), set[str]()
    cohort, dated_columns = Cohort(spec), set[str]()
    for piece in (piece for chunk in file_events(find_files([path]), lambda *_: None, encoding) for piece in chunk):
        if isinstance(piece, DeadLetter):
            raise WardcastError(f"{piece.refusals[0].where}: {piece.refusals[0].reason}")
        if not piece.body.startswith(ROW_START) or (row := decode_row(piece.body)).layout != "wide":
            raise WardcastError(
                f"{path} is not a table with a column for each variable. To score events, "
                f"use `wardcast replay --predictions`."
            )
        headings.update(heading_of(cohort.variable_of(heading))[0] for heading in (*row.row, *row.blank))
        try:
            row = cohort.translated(row, outcomes=False) or row
        except WardcastError as error:
            raise WardcastError(f"{piece.where}: This row {error}") from None
        [item] = reader.read(encode_row(row), piece.where)
        if refusal := refusal_of(item):
            raise WardcastError(f"{refusal.where}: {refusal.reason}")
        # Only dated rows are one patient's visits. Any other is scored alone, whatever its id.
        own = [((row.dated and one.patient) or piece.where, fact) for one in resources_of(item) for fact in one.facts]
        for heading, cell in row.row.items():
            dated_columns.update([heading_of(heading)[0]] * (not is_flag(cell)))
        for patient, fact in own:
            facts[patient].append(fact)
        times = [
            fact.effective
            for _, fact in own
            if row.dated and spec.variables[fact.variable.removesuffix(".end")].resource == "Observation"
        ]
        rows.append((piece.where, own[0][0] if own else "", max(times, default=None), row.blank))
    if not rows:
        raise WardcastError(f"{path} has no rows under its headings.")
    arrays = {patient: as_array(reader.layout, set(facts[patient])) for _, patient, *_ in rows}
    found = {fact.variable for own in facts.values() for fact in own}
    found |= {
        name
        for name, own in spec.variables.items()
        if ("age" if own.element == "birthDate" else name.casefold()) in headings
    }
    read = dict.fromkeys(name for node in spec.nodes.values() for name in node.variables)
    # Among dates, an empty cell says that it never happened. Among yes and no, it says that nobody knows.
    flags = {
        name.casefold(): name
        for name in read
        if spec.variables[name].is_occurrence and name.casefold() not in dated_columns
    }
    visits = [
        Visit(
            where,
            arrays[patient],
            time,
            [flags[key] for h in blank if (key := heading_of(h)[0]) in flags and time is None],
        )
        for where, patient, time, blank in rows
    ]
    return visits, [name for name in read if name not in found]
