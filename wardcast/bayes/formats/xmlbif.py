"""Reads and writes XMLBIF 0.3, as JavaBayes, Weka and pyAgrum save it."""

from html import escape
from typing import Any

from wardcast.arrays import Floats
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.formats.declarations import build_structure, format_numbers, parse_row_major_tables
from wardcast.bayes.formats.xml_parsing import child_texts, child_words
from wardcast.errors import WardcastError


def read(root: Any) -> tuple[Structure, dict[str, Floats]]:
    """Return the structure and each node's table, given the root element of an XMLBIF file."""
    states = []
    parents = []
    table_words = {}
    for element in root.iter():
        tag = str(element.tag).lower()
        if tag == "variable":
            name = "".join(child_texts(element, "name"))
            if element.get("TYPE", "nature").lower() not in ("nature", "chance", "discrete"):
                raise WardcastError(f"{name} is not a discrete chance node.")
            states.append((name, child_texts(element, "outcome", "value")))
        elif tag in ("definition", "probability"):
            name = "".join(child_texts(element, "for"))
            parents.append((name, child_texts(element, "given")))
            table_words[name] = child_words(element, "table")
    structure = build_structure(states, parents)
    return structure, parse_row_major_tables(structure, table_words)


def write(structure: Structure, tables: Floats) -> str:
    """Return a network, given its flat tables, as XMLBIF, which keeps every name as it is."""
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<BIF VERSION="0.3">', "<NETWORK>", "<NAME>unnamed</NAME>"]
    for node in structure.nodes:
        states = (f"  <OUTCOME>{escape(state)}</OUTCOME>" for state in node.states)
        lines += ['<VARIABLE TYPE="nature">', f"  <NAME>{escape(node.name)}</NAME>", *states, "</VARIABLE>"]
    for node in structure.nodes:
        lines += [
            "<DEFINITION>",
            f"  <FOR>{escape(node.name)}</FOR>",
            *(f"  <GIVEN>{escape(parent)}</GIVEN>" for parent in node.parents),
            f"  <TABLE>{format_numbers(structure.table(tables, node.name))}</TABLE>",
            "</DEFINITION>",
        ]
    return "\n".join([*lines, "</NETWORK>", "</BIF>\n"])
