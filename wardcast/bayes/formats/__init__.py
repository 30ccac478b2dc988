"""Network files: BIF, XMLBIF, Hugin NET and GeNIe XDSL."""

import gzip
import re
import zlib
from pathlib import Path

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes.core.structure import Structure
from wardcast.bayes.formats import bif, net, xdsl, xmlbif
from wardcast.bayes.formats.declarations import with_identifiers
from wardcast.bayes.formats.xml_parsing import parse_xml
from wardcast.errors import WardcastError

MAX_FILE_BYTES = 64 * 2**20
ROW_TOLERANCE = 0.02
"""How far a row of a file may sum from 1 through rounding. Further off, it is a typing mistake."""
_CHANGES_SHOWN = 10
WRITERS = {".bif": bif.write, ".xmlbif": xmlbif.write, ".bifxml": xmlbif.write, ".xml": xmlbif.write}
WRITERS |= {".net": net.write, ".hugin": net.write, ".xdsl": xdsl.write}


def read(path: Path) -> tuple[Structure, dict[str, Floats]]:
    """The content tells the format."""
    if not path.is_file():
        raise WardcastError(f"There is no file {path}. Give a network in BIF, XMLBIF, NET or XDSL format.")
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1).removeprefix(b"\xef\xbb\xbf").lstrip()
        if len(content) > MAX_FILE_BYTES - 3:
            raise WardcastError(f"it is over the limit of {MAX_FILE_BYTES // 2**20} MiB.")
        if content.startswith(b"<"):
            root = parse_xml(content)
            structure, tables = (xdsl if root.tag == "smile" else xmlbif).read(root)
        else:
            text = content.decode(errors="replace")  # Hugin saves labels, which are not used, in the system's code page
            structure, tables = (net if re.search(r"\bpotential\s*\(", text) else bif).read(text)
        if not structure.nodes:
            raise WardcastError("it declares no variables. Give BIF, XMLBIF, NET or XDSL.")
        if any("\ufffd" in word for node in structure.nodes for word in (node.name, *node.states)):
            raise WardcastError("a name or a state is not UTF-8 text. Save it as UTF-8.")
        for name, table in tables.items():
            if not (np.abs(table.sum(-1) - 1) <= ROW_TOLERANCE).all() or table.min() < 0:
                raise WardcastError(f"a row of {name}'s table is absent, has a negative number, or does not sum to 1.")
    except (WardcastError, OSError, EOFError, zlib.error) as error:
        raise WardcastError(f"Cannot read {path}: {error}") from None
    return structure, tables


def is_network_file(path: Path) -> bool:
    return Path(path.name.lower().removesuffix(".gz")).suffix in WRITERS


def serialise_network(path: Path, structure: Structure, tables: Floats) -> str:
    if not (write := WRITERS.get(path.suffix.lower())):
        raise WardcastError(f"End {path.name} with .bif, .xmlbif, .net or .xdsl, to say which format to write.")
    return write(structure, tables)


def describe_renamed_identifiers(path: Path, structure: Structure) -> str | None:
    """Return a sentence that lists the names which `text_for` changes, or None if the format holds them all."""
    write = WRITERS.get(path.suffix.lower())
    if write is xmlbif.write:
        return None
    respelled = with_identifiers(structure, states=write is not net.write)
    changes = {
        f"{before} as {after}": None
        for node, written in zip(structure.nodes, respelled.nodes, strict=True)
        for before, after in zip((node.name, *node.states), (written.name, *written.states), strict=True)
        if before != after
    }
    if not changes:
        return None
    more = f", and {len(changes) - _CHANGES_SHOWN:,} more" if len(changes) > _CHANGES_SHOWN else ""
    listed = ", ".join(list(changes)[:_CHANGES_SHOWN])
    return f"This format cannot hold every name, so {path.name} has {listed}{more}. An .xmlbif file keeps them all."
