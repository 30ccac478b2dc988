"""Runs the compiled programs of `programs.py`, which explains the words, on the facts of one patient or of many.

A *score* is a formula over variables and other scores (`spec/formulas.py`). One with `at` has a *reading* at each
reading of those variables, as the PaO2/FiO2 ratio has at each blood gas. A reading uses only what was known by the time
that it became known itself, so a later fact never changes what an earlier moment saw.

A value that is not known is NaN. Arithmetic on it is unknown too, and a comparison with it is false. A test is 1 if it
holds, and otherwise 0.
"""

import numpy as np

from wardcast.arrays import Floats, Ints, inlined, kernel
from wardcast.features.readings import copy_reading, group_by_variable, sort_readings
from wardcast.features.scores.programs import (
    ADD,
    AND,
    AT_LEAST,
    AT_MOST,
    CONSTANT,
    DIVIDE,
    EITHER,
    EQUAL,
    FIRST,
    FIRST_INSTRUCTION,
    FIRST_SOURCE,
    GREATER,
    HIGHEST,
    IF,
    IS_KNOWN,
    LESS,
    LOWEST,
    MERGED_SERIES,
    MULTIPLY,
    NO_SERIES,
    NOT,
    OPERATOR,
    OR,
    OWN_VALUE,
    RESULT,
    SECOND,
    STOP_INSTRUCTION,
    STOP_SOURCE,
    SUBTRACT,
    THIRD,
    UNEQUAL,
    WINDOW,
    ScoreProgram,
)
from wardcast.features.scores.windows import Moments, Readings, summarise_at
from wardcast.records.facts import EFFECTIVE, KNOWN, VALUE, VARIABLE
from wardcast.records.times import ALWAYS

_ROUNDING_SCALE = 1e8
"""Rounding to 8 decimals makes a result that equals a threshold fall on the same side however it was summed."""


def evaluate_scores(
    program: ScoreProgram, facts: Floats, first_facts: Ints, stop_facts: Ints, moments: Moments, moment_offsets: Ints
) -> Floats:
    """Return moment x score, for many patients.

    Patient p has the rows of `facts` from `first_facts[p]` to `stop_facts[p]`, and the moments from `moment_offsets[p]`
    to `moment_offsets[p + 1]`.
    """
    scores = np.empty((len(moments.times), len(program.results)))
    row_count = _count_most_rows(facts, first_facts, stop_facts, program.rows_for_a_fact)
    readings, offsets, values = _allocate_scratch(program, row_count)
    _evaluate_patients(
        facts,
        first_facts,
        stop_facts,
        moments.times,
        moments.known_by,
        moment_offsets,
        program.lookbacks,
        program.constants,
        program.instructions,
        program.derivations,
        program.sources,
        program.last_block,
        program.results,
        readings,
        offsets,
        values,
        scores,
    )
    return scores


def find_series(program: ScoreProgram, facts: Floats) -> list[Readings]:
    """Return one patient's readings of each series that a program was compiled for."""
    readings, offsets, values = _allocate_scratch(program, _count_rows(facts, program.rows_for_a_fact))
    _fill_series(
        facts,
        program.lookbacks,
        program.constants,
        program.instructions,
        program.derivations,
        program.sources,
        readings,
        offsets,
        values,
    )
    columns = readings[: offsets[-2]].T.copy()
    spans = [slice(offsets[series], offsets[series + 1]) for series in program.series.tolist()]
    return [Readings(columns[VALUE, rows], columns[EFFECTIVE, rows], columns[KNOWN, rows]) for rows in spans]


def _allocate_scratch(program: ScoreProgram, row_count: int) -> tuple[Floats, Ints, Floats]:
    """Return room for a patient's readings, for where each series starts among them, and for instructions' values."""
    readings = np.empty((row_count, 4))
    offsets = np.empty(len(program.lookbacks) + len(program.derivations) + 2, np.int64)
    return readings, offsets, np.empty(len(program.instructions))


@kernel
def _count_rows(facts: Floats, rows_for_a_fact: Ints) -> int:
    """Return the most readings that one patient's series can have between them."""
    row_count = 0
    for fact in range(len(facts)):
        row_count += rows_for_a_fact[int(facts[fact, VARIABLE])]
    return row_count


@kernel
def _count_most_rows(facts: Floats, first_facts: Ints, stop_facts: Ints, rows_for_a_fact: Ints) -> int:
    most_rows = 0
    for patient in range(len(first_facts)):
        most_rows = max(most_rows, _count_rows(facts[first_facts[patient] : stop_facts[patient]], rows_for_a_fact))
    return most_rows


@kernel
def _evaluate_patients(
    facts: Floats,
    first_facts: Ints,
    stop_facts: Ints,
    times: Floats,
    known_by: Floats,
    moment_offsets: Ints,
    lookbacks: Floats,
    constants: Floats,
    instructions: Ints,
    derivations: Ints,
    sources: Ints,
    last_block: int,
    results: Ints,
    readings: Floats,
    offsets: Ints,
    values: Floats,
    scores: Floats,
) -> None:
    """Fill `scores`, as `evaluate_scores` describes."""
    block = instructions[last_block:]
    for patient in range(len(first_facts)):
        patient_facts = facts[first_facts[patient] : stop_facts[patient]]
        _fill_series(patient_facts, lookbacks, constants, instructions, derivations, sources, readings, offsets, values)
        for moment in range(moment_offsets[patient], moment_offsets[patient + 1]):
            _run_block(block, constants, readings, offsets, times[moment], known_by[moment], np.nan, values)
            for column in range(len(results)):
                scores[moment, column] = values[results[column]]


@kernel
def _fill_series(
    facts: Floats,
    lookbacks: Floats,
    constants: Floats,
    instructions: Ints,
    derivations: Ints,
    sources: Ints,
    readings: Floats,
    offsets: Ints,
    values: Floats,
) -> None:
    """Fill `readings` with one patient's series, so that series s has the rows from `offsets[s]` to `offsets[s + 1]`.

    Of a variable's simultaneous readings the highest comes last, and so stands, as a new rate does beside a stop. Of a
    score's, the last to be known does, since it saw the most.
    """
    group_by_variable(facts, lookbacks, float(ALWAYS), readings, offsets)
    for number in range(len(derivations)):
        derivation = derivations[number]
        series = len(lookbacks) + number
        is_score = derivation[MERGED_SERIES] == NO_SERIES
        first_row = stop_row = offsets[series]
        for source in range(derivation[FIRST_SOURCE], derivation[STOP_SOURCE]):
            stop_row = _append_series(readings, offsets, sources[source], stop_row)
        if is_score:
            stop_row = _keep_distinct_moments(readings, first_row, stop_row)

        block = instructions[derivation[FIRST_INSTRUCTION] : derivation[STOP_INSTRUCTION]]
        free_row = first_row
        for row in range(first_row, stop_row):
            reading = readings[row]
            _run_block(block, constants, readings, offsets, reading[EFFECTIVE], reading[KNOWN], reading[VALUE], values)
            reading[VALUE] = values[derivation[RESULT]]
            if not np.isnan(reading[VALUE]):
                copy_reading(readings, row, readings, free_row)
                free_row += 1

        if not is_score:
            free_row = _append_series(readings, offsets, derivation[MERGED_SERIES], free_row)
            sort_readings(readings, first_row, free_row)
        offsets[series + 1] = free_row


@inlined
def _append_series(readings: Floats, offsets: Ints, series: int, free_row: int) -> int:
    """Copy a series to the rows from `free_row` on, and return the row after them."""
    for row in range(offsets[series], offsets[series + 1]):
        copy_reading(readings, row, readings, free_row)
        free_row += 1
    return free_row


@inlined
def _keep_distinct_moments(readings: Floats, first_row: int, stop_row: int) -> int:
    """Reduce some rows to one for each pair of effective and known times, in order. Return the row after them."""
    for row in range(first_row, stop_row):
        readings[row, VALUE] = 0.0
    sort_readings(readings, first_row, stop_row)
    free_row = min(first_row + 1, stop_row)
    for row in range(first_row + 1, stop_row):
        kept = readings[free_row - 1]
        if readings[row, EFFECTIVE] != kept[EFFECTIVE] or readings[row, KNOWN] != kept[KNOWN]:
            copy_reading(readings, row, readings, free_row)
            free_row += 1
    return free_row


@kernel
def _run_block(
    block: Ints,
    constants: Floats,
    readings: Floats,
    offsets: Ints,
    time: float,
    known_by: float,
    own_value: float,
    values: Floats,
) -> None:
    """Fill `values` with the result of each of a block's instructions at one moment."""
    for number in range(len(block)):
        operator = block[number, OPERATOR]
        first = block[number, FIRST]
        second = block[number, SECOND]
        third = block[number, THIRD]
        if operator == CONSTANT:
            values[number] = constants[first]
        elif operator == WINDOW:
            series = readings[offsets[first] : offsets[first + 1]]
            values[number] = _round(summarise_at(series, second, third, time, known_by))
        elif operator == OWN_VALUE:
            values[number] = own_value
        elif operator == IF:
            values[number] = values[second] if _is_true(values[first]) else values[third]
        else:
            values[number] = _apply_operator(operator, values[first], values[second])


@inlined
def _apply_operator(operator: int, left: float, right: float) -> float:
    """Return the result of an operator on one value or two."""
    result = np.nan
    if operator == ADD:
        result = _round(left + right)
    elif operator == SUBTRACT:
        result = _round(left - right)
    elif operator == MULTIPLY:
        result = _round(left * right)
    elif operator == DIVIDE:
        result = np.nan if right == 0 else _round(left / right)
    elif operator == EITHER:
        result = right if np.isnan(left) else left
    elif operator == LOWEST:
        result = right if np.isnan(left) or right < left else left
    elif operator == HIGHEST:
        result = right if np.isnan(left) or right > left else left
    else:
        result = 1.0 if _passes_test(operator, left, right) else 0.0
    return result


@inlined
def _passes_test(operator: int, left: float, right: float) -> bool:
    holds = False
    if operator == LESS:
        holds = left < right
    elif operator == AT_MOST:
        holds = left <= right
    elif operator == GREATER:
        holds = left > right
    elif operator == AT_LEAST:
        holds = left >= right
    elif operator == EQUAL:
        holds = left == right
    elif operator == UNEQUAL:
        holds = _is_true(left - right)
    elif operator == AND:
        holds = _is_true(left) and _is_true(right)
    elif operator == OR:
        holds = _is_true(left) or _is_true(right)
    elif operator == NOT:
        holds = not _is_true(left)
    elif operator == IS_KNOWN:
        holds = not np.isnan(left)
    return holds


@inlined
def _is_true(value: float) -> bool:
    return abs(value) > 0


@inlined
def _round(value: float) -> float:
    return float(np.rint(value * _ROUNDING_SCALE)) / _ROUNDING_SCALE
