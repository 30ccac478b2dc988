"""Names with spaces, brackets and signs, in each format of network file."""

import numpy as np
import pytest
from typer.testing import CliRunner

from wardcast.bayes import Network, Node, Structure
from wardcast.cli.main import app
from wardcast.errors import WardcastError


def two_nodes(states, parent="marker"):
    structure = Structure([Node(parent, states), Node("ill", ("no", "yes"), (parent,))])
    return Network.from_tables(structure, {parent: [0.5, 0.5], "ill": [[0.9, 0.1], [0.3, 0.7]]})


@pytest.mark.parametrize(
    "states",
    [
        ("within range", "far too high"),
        ("[0,2]", "(2,40]"),
        ("(0.5, 2]", "(2, 40]"),
        ("[low]", "high (over 4)"),
        ("<2 mmol/L", ">=2 mmol/L"),
        ('"low, or absent"', '"high; very"'),
    ],
)
def test_a_bif_file_keeps_names_as_they_are_written(tmp_path, states):
    low, high = states
    path = tmp_path / "n.bif"
    path.write_text(f"""
        network unknown {{ }}
        variable blood marker {{ type discrete [ 2 ] {{ {low}, {high} }}; property weight = None; }}
        variable old {{ type discrete[2] {{ no yes }}; }}  // with no commas
        variable ill {{ type discrete [ 2 ] {{ no, yes }}; }}
        probability ( blood marker ) {{ table 0.5, 0.5; }}
        probability ( old ) {{ table 0.5 0.5; }}
        probability ( ill | blood marker, old ) {{
          ({low}, no) 0.9, 0.1; ({low}, yes) 0.8, 0.2;
          ({high}, no) 0.3, 0.7; /* the worst */ ({high}, yes) 0.1, 0.9;
        }}""")
    network = Network.read(path)
    assert network.structure.nodes[0].states == (low.strip('"'), high.strip('"'))
    assert network.query(["ill"], {"blood marker": high.strip('"'), "old": "no"})["ill"]["yes"] == pytest.approx(0.7)


def test_a_list_that_cannot_be_split_into_its_number_of_states_is_refused(tmp_path):
    path = tmp_path / "n.bif"
    path.write_text("variable a { type discrete [ 4 ] { very low, high }; }")
    with pytest.raises(WardcastError, match="a needs type discrete"):
        Network.read(path)


@pytest.mark.parametrize("writer", ["BIFWriter", "NETWriter", "XDSLWriter"])
def test_pgmpys_files_with_spaces_in_states_are_read(tmp_path, writer):
    from pgmpy import readwrite

    network = two_nodes(("not raised", "very high"))
    path = tmp_path / "n.txt"
    getattr(readwrite, writer)(network.to_pgmpy()).write(str(path))
    assert Network.read(path).query(["ill"], {"marker": "very high"})["ill"]["yes"] == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("suffix", "written"),
    [
        (".bif", ("ER_minus", "ER_plus")),
        (".xdsl", ("ER_minus", "ER_plus")),
        (".net", ("ER-", "ER+")),
        (".xmlbif", ("ER-", "ER+")),
    ],
)
def test_a_respelled_state_keeps_its_sign_and_the_user_is_warned(tmp_path, suffix, written):
    network = two_nodes(("ER-", "ER+"))
    source = tmp_path / "source.xmlbif"
    network.write(source)
    path = tmp_path / f"n{suffix}"
    done = CliRunner().invoke(app, ["network", "convert", str(source), "-o", str(path)])
    copy = Network.read(path)
    assert copy.structure.nodes[0].states == written
    np.testing.assert_allclose(copy.tables, network.tables)
    assert ("ER+ as ER_plus" in done.stderr) == (written[1] != "ER+")
