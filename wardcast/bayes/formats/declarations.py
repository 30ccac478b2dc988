"""What the formats share. An error's message continues "Cannot read FILE: "."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from math import prod

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.structure import Node, Structure
from wardcast.errors import WardcastError

MAX_FILE_CELLS = 2**25
_SIGNS = {
    r"<=|\u2264": "le_",
    r">=|\u2265": "ge_",
    r"<": "lt_",
    r">": "gt_",
    r"\.\.": "_to_",
    r"\+": "_plus",
    r"(?<![a-zA-Z0-9])-(?=[\d.])": "minus_",
    r"-(?=\W*$)": "_minus",
}
"""Spelled out, since they may be all that tells two states apart."""


def build_structure(
    states: Sequence[tuple[str, Sequence[str]]], parents: Sequence[tuple[str, Sequence[str]]]
) -> Structure:
    sizes, families = {name: len(own) for name, own in states}, dict(parents)
    if len(families) < len(parents):
        raise WardcastError("a variable has two tables.")
    for name in (*sizes, *families, *(parent for own in families.values() for parent in own)):
        if name not in sizes or name not in families:
            raise WardcastError(f"{name[:100]} {'has no table' if name in sizes else 'is used, but never declared'}.")
    if sum(prod(sizes[own] for own in (name, *families[name])) for name in sizes) > MAX_FILE_CELLS:
        raise WardcastError(f"its tables have over {MAX_FILE_CELLS:,} cells, which is the limit.")
    return Structure(Node(name, tuple(own), tuple(families[name])) for name, own in states)


def parse_table(name: str, words: Iterable[str], shape: Sequence[int]) -> Floats:
    try:
        values = np.array(list(words), np.float64)
    except ValueError as error:
        raise WardcastError(f"{name}'s table holds something other than numbers: {str(error)[:100]}.") from None
    if len(values) != prod(shape):
        raise WardcastError(f"{name}'s table has {len(values):,} numbers where {prod(shape):,} are needed.")
    return values.reshape(shape)


def parse_row_major_tables(structure: Structure, words: Mapping[str, Iterable[str]]) -> dict[str, Floats]:
    """Read tables in which the node's own state changes fastest, and its first parent's slowest."""
    return {
        name: parse_table(name, words[name], shape)
        for name, shape in zip(structure.names, structure.shapes, strict=True)
    }


def format_numbers(values: Floats, separator: str = " ") -> str:
    return separator.join(map(repr, values.ravel().tolist()))


def make_identifiers(names: Sequence[str], start: str = "s") -> list[str]:
    """Rename only what a format's identifiers cannot hold.

    >>> make_identifiers(["<=2", "-2..4", "high", "very high", "ER+", "ER-", "\u00e9lev\u00e9"])
    ['le_2', 'minus_2_to_4', 'high', 'very_high', 'ER_plus', 'ER_minus', 'eleve']
    """
    taken, found = set(names), []
    for name in names:
        own = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
        for sign, word in _SIGNS.items():
            own = re.sub(sign, word, own)
        own = re.sub(r"\W", "_", own, flags=re.ASCII)
        own = own if own[:1].isalpha() else start + own
        while own != name and own in taken:
            own += "_"
        taken.add(own)
        found.append(own)
    return found


def with_identifiers(structure: Structure, *, states: bool = True) -> Structure:
    names = dict(zip(structure.names, make_identifiers(structure.names, "n"), strict=True))
    return Structure(
        Node(
            names[node.name],
            tuple(make_identifiers(node.states)) if states else node.states,
            tuple(map(names.__getitem__, node.parents)),
        )
        for node in structure.nodes
    )
