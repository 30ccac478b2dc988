"""Averages over the structures that could lie behind a table of cases, for `wardcast learn --structure mcmc`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wardcast.app.workflows.network_learning import ArcRules, read_learning_problem
from wardcast.app.workflows.output_files import write_text
from wardcast.bayes.core.averaged import AveragedNetwork
from wardcast.bayes.estimation import EstimationMethod
from wardcast.bayes.formats.averaged import AVERAGED_SUFFIX, serialise_averaged
from wardcast.bayes.learning.averaging import average_structures
from wardcast.bayes.learning.mcmc.sampler import SamplerSettings
from wardcast.bayes.learning.structure_scores import AVERAGING_SAMPLE_SIZE
from wardcast.errors import WardcastError
from wardcast.ingest.files.sources import DataSource
from wardcast.method_names import StructurePriorName, StructureScoreName
from wardcast.phrases import phrase_count


class ArcProbability(NamedTuple):
    """An arc's posterior probability, that of its reverse, and the Monte Carlo standard error of the first."""

    parent: str
    child: str
    probability: float
    reversed: float
    standard_error: float


class SamplerReport(NamedTuple):
    """How the graphs were sampled, and how far any chain put any arc's probability from the chains' mean."""

    score: str
    prior: str
    chains: int
    sweeps: int
    graphs: int  # how many different ones were drawn
    disagreement: float

    def describe(self) -> str:
        """Return the same in a sentence."""
        return (
            f"{self.chains} chains of {self.sweeps:,} sweeps drew {phrase_count(self.graphs, 'different graph')}, "
            f"by {self.score} with the {self.prior} prior.\n"
            f"On every arc, each chain is within {self.disagreement:.2f} of their mean."
        )


class AveragingSummary(NamedTuple):
    """The averaged network, every arc that was drawn with the likeliest first, and how they were found."""

    network: AveragedNetwork
    arcs: list[ArcProbability]
    sampler: SamplerReport
    case_count: int


def average_table(
    table: DataSource,
    output: Path | None,
    rules: ArcRules,
    *,
    score: StructureScoreName = "bdeu",
    sample_size: float = AVERAGING_SAMPLE_SIZE,
    prior: StructurePriorName = SamplerSettings.prior,
    sweeps: int = SamplerSettings.most_sweeps,
    seed: int = 0,
    estimator: EstimationMethod = "em",
    ignored_columns: Sequence[str] = (),
    bins: int = 4,
    encoding: str | None = None,
) -> AveragingSummary:
    """Sample graphs for a table, and write their average to any `output`. If the chains disagree, raise instead."""
    if output:
        _check_suffix(output)  # before the long wait
    nodes, cases, limits = read_learning_problem(table, rules, None, ignored_columns, bins, encoding)
    settings = SamplerSettings(prior=prior, most_sweeps=sweeps, seed=seed)
    network, run = average_structures(
        nodes, cases, np.ones(len(cases)), limits, settings, score, estimator, sample_size
    )
    if output:
        write_average(network, output, protected_paths=[table])
    probabilities = run.sample.arc_probabilities()
    arcs = [
        ArcProbability(*arc, probability, probabilities.get((arc[1], arc[0]), 0.0), run.standard_error(arc))
        for arc, probability in probabilities.items()
    ]
    report = SamplerReport(score, prior, settings.chains, run.sweeps, len(run.sample.graphs), run.disagreement)
    return AveragingSummary(network, arcs, report, len(cases))


def write_average(network: AveragedNetwork, output: Path, protected_paths: Sequence[DataSource] = ()) -> None:
    """Write a file that `wardcast query` takes."""
    _check_suffix(output)
    write_text(output, serialise_averaged(network), protected_paths=protected_paths)


def _check_suffix(output: Path) -> None:
    if output.suffix.lower() != AVERAGED_SUFFIX:
        raise WardcastError(f"End {output.name} with {AVERAGED_SUFFIX}. The other formats hold only one graph.")
