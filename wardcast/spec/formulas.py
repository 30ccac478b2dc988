"""Parses the formulas in which a model file writes its scores, such as `min(platelets, 24h) < 150`.

A formula has Python's arithmetic and comparisons, and Python's parser reads it. It is never run as Python: only the
few forms below are accepted, and they become a small tree that `features/scores/` evaluates.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import nan

from wardcast.errors import WardcastError, suggest_choice
from wardcast.records.times import parse_duration

MAX_FORMULA_LENGTH = 400

WINDOW_FUNCTIONS = ("last", "min", "max", "mean", "sum", "count", "hourly")
"""Each summarises the readings of one variable in a window of time."""
_VALUE_FUNCTIONS = ("either", "lowest", "highest", "known")
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.And: "and", ast.Or: "or",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip
_LAST_ARGUMENT_DURATION = re.compile(r",\s*(\d[\d.]* ?[a-z]+)\s*\)")


@dataclass(frozen=True)
class Constant:
    """A number, NaN for `unknown`, or the name of a category."""

    value: float | str


@dataclass(frozen=True)
class Lookup:
    """A variable or a score by name, perhaps inside one of the `WINDOW_FUNCTIONS` and perhaps with a window in ms."""

    name: str
    function: str | None = None
    window: int | None = None


@dataclass(frozen=True)
class Operation:
    """An operator, or a function of values. The operands of "if" are the test and then the two results."""

    operator: str
    operands: tuple["Formula", ...]


Formula = Constant | Lookup | Operation


def parse_formula(text: object) -> Formula:
    """Return a formula's tree, or raise an error that says what is not allowed in it.

    >>> parse_formula("max(lactate, 1s) > 2").operands
    (Lookup(name='lactate', function='max', window=1000), Constant(value=2.0))
    """
    source = " ".join(str(text).split())
    if len(source) > MAX_FORMULA_LENGTH:
        raise WardcastError(f"A formula may have {MAX_FORMULA_LENGTH} characters. Make a part of it a score.")
    try:
        return _convert(ast.parse(_LAST_ARGUMENT_DURATION.sub(r', "\1")', source), mode="eval").body)
    except SyntaxError as error:
        raise WardcastError(f"This is not a formula: {error.msg}") from None


def walk_formula(formula: Formula) -> Iterator[Formula]:
    """Yield a formula and all its parts."""
    yield formula
    if isinstance(formula, Operation):
        for operand in formula.operands:
            yield from walk_formula(operand)


def _convert(node: ast.expr) -> Formula:
    match node:
        case ast.Constant(value=str(category)):
            return Constant(category)
        case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
            return Constant(float(number))
        case ast.Name(id="unknown"):
            return Constant(nan)
        case ast.Name(id=name):
            return Lookup(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return Operation("-", (Constant(0.0), _convert(operand)))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return Operation("not", (_convert(operand),))
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            return Operation(_OPERATORS[type(operator)], (_convert(left), _convert(right)))
        case ast.BoolOp(op=connective, values=operands):
            return Operation(_OPERATORS[type(connective)], tuple(map(_convert, operands)))
        case ast.Compare(ops=operators) if all(type(operator) in _OPERATORS for operator in operators):
            pairs = pairwise(map(_convert, [node.left, *node.comparators]))
            tests = [Operation(_OPERATORS[type(test)], pair) for test, pair in zip(operators, pairs, strict=True)]
            return tests[0] if len(tests) == 1 else Operation("and", tuple(tests))
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            return Operation("if", (_convert(test), _convert(body), _convert(otherwise)))
        case ast.Call(func=ast.Name(id=function), args=arguments, keywords=[]):
            return _convert_call(function, arguments)
    raise WardcastError(f'"{ast.unparse(node)}" is not allowed in a formula.')


def _convert_call(function: str, arguments: list[ast.expr]) -> Formula:
    if function in _VALUE_FUNCTIONS:
        if not arguments or (function == "known") != (len(arguments) == 1):
            raise WardcastError(f"{function} takes {'one value' if function == 'known' else 'two values or more'}.")
        return Operation(function, tuple(map(_convert, arguments)))
    if function not in WINDOW_FUNCTIONS:
        suggestion = suggest_choice(function, WINDOW_FUNCTIONS + _VALUE_FUNCTIONS)
        raise WardcastError(f'There is no function "{function}". {suggestion}')
    match arguments:
        case [ast.Name(id=name)]:
            return Lookup(name, function)
        case [ast.Name(id=name), ast.Constant(value=str(window))] if parse_duration(window):
            return Lookup(name, function, parse_duration(window))
    raise WardcastError(
        f"{function} takes a name and perhaps a window, as in {function}(lactate, 6h). "
        "To compare values with each other, use lowest or highest."
    )
