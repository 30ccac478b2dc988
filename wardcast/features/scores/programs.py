"""Compiles scores into a flat program of arrays, which `evaluation.py` runs for any number of patients.

A *series* is one patient's readings of one thing, in order of time. The first series are those of the facts, by their
variables' numbers. After them come the *derived* ones, each after all that it reads: a score that has `at`, or a dose
per kg, some of whose facts have yet to be divided by a weight.

An *instruction* works out one number at one moment, from a series or from the results of earlier instructions. A
*block* is the instructions that share their moments: there is one for each derived series, and one for the scores that
were asked for. Within a block, nothing is worked out twice.
"""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from wardcast.arrays import Floats, Ints, Mask
from wardcast.records.facts import whole_body_fact_name
from wardcast.spec.formulas import WINDOW_FUNCTIONS, Constant, Formula, Lookup, Operation
from wardcast.spec.schema import ModelSpec
from wardcast.spec.scores import has_readings

_OPERATORS = (
    "constant", "window", "own value", "+", "-", "*", "/", "<", "<=", ">", ">=", "==", "!=",
    "and", "or", "not", "if", "known", "either", "lowest", "highest",
)  # fmt: skip
"""Those of formulas, after three that fetch a number. "own value" is that of the reading that gives the moment."""
(
    CONSTANT, WINDOW, OWN_VALUE, ADD, SUBTRACT, MULTIPLY, DIVIDE, LESS, AT_MOST, GREATER, AT_LEAST, EQUAL, UNEQUAL,
    AND, OR, NOT, IF, IS_KNOWN, EITHER, LOWEST, HIGHEST,
) = range(len(_OPERATORS))  # fmt: skip

OPERATOR, FIRST, SECOND, THIRD = range(4)
"""The columns of `instructions`. An operand is an earlier instruction's number, with two exceptions.

`CONSTANT` has an index in `constants`. `WINDOW` has a series, an index in `WINDOW_FUNCTIONS` and a length in ms.
"""
FIRST_SOURCE, STOP_SOURCE, MERGED_SERIES, RESULT, FIRST_INSTRUCTION, STOP_INSTRUCTION = range(6)
"""The columns of `derivations`.

A derived series has a reading at each of those of its series in `sources`, whose value is that of the instruction
`RESULT`. A dose per kg also has the readings of `MERGED_SERIES` as they are. That is `NO_SERIES` for a score.
"""
NO_SERIES = -1


class ScoreProgram(NamedTuple):
    """All that is needed to work out some scores, or some series."""

    lookbacks: Floats  # by variable: infinity if it is read, and otherwise minus infinity
    constants: Floats
    instructions: Ints  # instruction x 4
    derivations: Ints  # derived series x 6
    sources: Ints
    last_block: int  # the first instruction of the scores that were asked for; they run to the end
    results: Ints  # the instruction that gives each of those
    series: Ints  # the number of each series that was asked for
    rows_for_a_fact: Ints  # by variable: the most readings that one fact can give, in all the series together

    def find_variables_read_in_full(self) -> Mask:
        """Return, for each variable, whether more of it is read than its last value at the moments asked for."""
        is_window = self.instructions[:, OPERATOR] == WINDOW
        is_last_value = self.instructions[:, SECOND] == WINDOW_FUNCTIONS.index("last")
        is_last_value[: self.last_block] = False
        summarised = self.instructions[is_window & ~is_last_value, FIRST]
        series = np.concatenate([summarised, self.sources, self.derivations[:, MERGED_SERIES], self.series])
        return np.isin(np.arange(len(self.lookbacks)), series)


class _Block:
    """Instructions that are being compiled, numbered from 0."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[int, int, int, int], int] = {}
        self.by_score: dict[str, int] = {}

    def add(self, operator: int, first: int = 0, second: int = 0, third: int = 0) -> int:
        """Return the number of an instruction, which is added unless the block has it."""
        return self.numbers.setdefault((operator, first, second, third), len(self.numbers))


class ScorePrograms:
    """Compiles the programs of one model, each when it is first asked for."""

    def __init__(self, spec: ModelSpec, variable_numbers: Mapping[str, int]) -> None:
        self._spec = spec
        self._variable_numbers = variable_numbers
        self._programs: dict[tuple[tuple[str, ...], tuple[str, ...]], ScoreProgram] = {}

    def compile(self, scores: tuple[str, ...] = (), series: tuple[str, ...] = ()) -> ScoreProgram:
        """Return the program for some scores at any moments, and for the readings of some variables or scores."""
        program = self._programs.get((scores, series))
        if program is None:
            program = _Compiler(self._spec, self._variable_numbers).compile(scores, series)
            self._programs[scores, series] = program
        return program


class _Compiler:
    """Builds one program."""

    def __init__(self, spec: ModelSpec, variable_numbers: Mapping[str, int]) -> None:
        self._spec = spec
        self._variable_numbers = variable_numbers
        self._lookbacks = np.full(len(variable_numbers), -np.inf)
        self._constants: list[float] = []
        self._instructions: list[tuple[int, int, int, int]] = []
        self._derivations: list[tuple[int, ...]] = []
        self._sources: list[int] = []
        self._series_by_name: dict[str, int] = {}

    def compile(self, scores: tuple[str, ...], series: tuple[str, ...]) -> ScoreProgram:
        """Return what `ScorePrograms.compile` does."""
        block = _Block()
        results = [self._add_lookup(block, Lookup(name), self._spec.scores[name].over) for name in scores]
        series_numbers = [self._find_series(name) for name in series]
        last_block = len(self._instructions)
        self._instructions += block.numbers
        return ScoreProgram(
            lookbacks=self._lookbacks,
            constants=np.array(self._constants, np.float64),
            instructions=np.array(self._instructions, np.int64).reshape(-1, 4),
            derivations=np.array(self._derivations, np.int64).reshape(-1, 6),
            sources=np.array(self._sources, np.int64),
            last_block=last_block,
            results=np.array(results, np.int64),
            series=np.array(series_numbers, np.int64),
            rows_for_a_fact=self._count_rows_for_a_fact(),
        )

    def _count_rows_for_a_fact(self) -> Ints:
        """Return `ScoreProgram.rows_for_a_fact`. A series has at most one reading for each fact behind it."""
        rows = (self._lookbacks > 0).astype(np.int64)
        variables_by_series = [{variable} for variable in range(len(rows))]
        for derivation in self._derivations:
            copied = self._sources[derivation[FIRST_SOURCE] : derivation[STOP_SOURCE]]
            if derivation[MERGED_SERIES] != NO_SERIES:
                copied.append(derivation[MERGED_SERIES])
            for series in copied:
                rows[list(variables_by_series[series])] += 1
            variables_by_series.append(set().union(*(variables_by_series[series] for series in copied)))
        return rows

    def _find_series(self, name: str) -> int:
        """Return the number of the series of a variable or of a score that has `at`, compiling it if it is new."""
        if name not in self._series_by_name:
            is_score = name in self._spec.scores
            self._series_by_name[name] = self._derive_score(name) if is_score else self._read_variable(name)
        return self._series_by_name[name]

    def _read_facts(self, fact_name: str) -> int:
        number = self._variable_numbers[fact_name]
        self._lookbacks[number] = np.inf
        return number

    def _read_variable(self, name: str) -> int:
        series = self._read_facts(name)
        weight_score = self._spec.variables[name].per_kg
        if not weight_score:
            return series
        block = _Block()
        weight = self._add_lookup(block, Lookup(weight_score), self._spec.scores[weight_score].over)
        dose = block.add(DIVIDE, block.add(OWN_VALUE), weight)
        return self._add_derivation(block, dose, [self._read_facts(whole_body_fact_name(name))], series)

    def _derive_score(self, name: str) -> int:
        block = _Block()
        sources = [self._find_series(trigger) for trigger in self._spec.scores[name].at]
        return self._add_derivation(block, self._add_score(block, name), sources, NO_SERIES)

    def _add_derivation(self, block: _Block, result: int, sources: list[int], merged_series: int) -> int:
        """Add a finished block as a derived series, and return the series' number."""
        source_range = (len(self._sources), len(self._sources) + len(sources))
        instruction_range = (len(self._instructions), len(self._instructions) + len(block.numbers))
        self._sources += sources
        self._instructions += block.numbers
        self._derivations.append((*source_range, merged_series, result, *instruction_range))
        return len(self._variable_numbers) + len(self._derivations) - 1

    def _add_score(self, block: _Block, name: str) -> int:
        """Return the instruction that gives a score's formula, or the highest of its points whose test holds."""
        if name in block.by_score:
            return block.by_score[name]
        score = self._spec.scores[name]
        if score.formula:
            result = self._add_formula(block, score.formula, score.over)
        else:
            result = self._add_constant(block, 0.0)
            for points in sorted(score.points):
                test = self._add_formula(block, score.points[points], score.over)
                result = block.add(IF, test, self._add_constant(block, points), result)
        block.by_score[name] = result
        return result

    def _add_formula(self, block: _Block, formula: Formula, over: int) -> int:
        """Return the instruction that gives a formula whose default window is `over`."""
        match formula:
            case Lookup():
                return self._add_lookup(block, formula, over)
            case Constant(value):
                return self._add_constant(block, float(value))
            case Operation(operator, (Lookup(name) as lookup, Constant(str(category)))):
                index = list(self._spec.variables[name].categories).index(category)
                operands = [self._add_lookup(block, lookup, over), self._add_constant(block, index)]
            case Operation(operator, parts):
                operands = [self._add_formula(block, part, over) for part in parts]
        code = _OPERATORS.index(operator)
        if code in (NOT, IS_KNOWN, IF):
            return block.add(code, *operands)
        return reduce(lambda left, right: block.add(code, left, right), operands)

    def _add_lookup(self, block: _Block, lookup: Lookup, over: int) -> int:
        if not has_readings(lookup.name, self._spec.scores):
            return self._add_score(block, lookup.name)
        function = WINDOW_FUNCTIONS.index(lookup.function or "last")
        return block.add(WINDOW, self._find_series(lookup.name), function, lookup.window or over)

    def _add_constant(self, block: _Block, value: float) -> int:
        if value not in self._constants:
            self._constants.append(value)
        return block.add(CONSTANT, self._constants.index(value))
