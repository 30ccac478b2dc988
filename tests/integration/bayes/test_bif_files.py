"""Reading BIF files, and the posteriors of the public benchmark networks against pgmpy's."""

import gzip
from random import Random

import pytest

from tests.support.sample_files import WET_GRASS_BIF
from wardcast.bayes import Network
from wardcast.errors import WardcastError


@pytest.mark.parametrize("name", ["asia", "insurance", "alarm", "hepar2", "pathfinder", "andes"])
def test_posteriors_match_pgmpy_on_the_benchmark_networks(data, name):
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    path = data / "networks" / f"{name}.bif.gz"
    pgmpy_model = BIFReader(string=gzip.decompress(path.read_bytes()).decode()).get_model()
    for cpd in pgmpy_model.get_cpds():
        cpd.normalize()
    network = Network.read(path)
    oracle = VariableElimination(pgmpy_model)
    random = Random(0)
    for size in [0, 1, 2, 3, 4, 5, 6, 6]:
        *seen, first, second = random.sample(network.structure.names, size + 2)
        evidence = {}
        for node in seen:
            posterior = network.query([node], evidence)[node]
            evidence[node] = random.choices(list(posterior), list(posterior.values()))[0]
        for target, posterior in network.query([first, second], evidence).items():
            factor = oracle.query([target], evidence, show_progress=False)
            assert posterior == pytest.approx(
                dict(zip(factor.state_names[target], factor.values, strict=True)), abs=1e-9
            )


@pytest.mark.parametrize(
    "text",
    [
        WET_GRASS_BIF,
        WET_GRASS_BIF.rstrip(),
        WET_GRASS_BIF.replace("\n", "\r\n"),
        "\ufeff" + WET_GRASS_BIF,
        WET_GRASS_BIF.replace("}\n", "}  \n\n"),
    ],
)
def test_a_bif_file_reads_however_it_was_saved(tmp_path, text):
    path = tmp_path / "wet.bif"
    path.write_bytes(text.encode())
    assert Network.read(path).query(["rain"], {"wet": "yes"})["rain"]["yes"] == pytest.approx(0.25 / 0.325)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "hello",
        WET_GRASS_BIF.replace("0.9, 0.1", "0.9, 0.9"),
        WET_GRASS_BIF.replace("  (no) 0.9, 0.1;\n", ""),
        WET_GRASS_BIF[:-40],
    ],
)
def test_a_broken_bif_file_is_refused(tmp_path, text):
    path = tmp_path / "wet.bif"
    path.write_text(text)
    with pytest.raises(WardcastError):
        Network.read(path)
