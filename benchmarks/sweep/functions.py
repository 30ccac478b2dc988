"""The Python functions' cases. Each names a function or a method under `wardcast`, and gives its arguments."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise, permutations
from pkgutil import resolve_name

import numpy as np
import pandas as pd

from benchmarks.sweep.cases import SAME_JOB, SQUARED, LocalCase
from benchmarks.sweep.inputs import SCALE, TARGET, Inputs
from benchmarks.sweep.simulations import draw_network, draw_table
from wardcast import api
from wardcast.bayes import Counts, DynamicNetwork, Network, Node, Structure, sensitivity, teaching
from wardcast.bayes.continuous import GaussianNode, HybridCounts, HybridNetwork, HybridStructure
from wardcast.bayes.core.averaged import AveragedNetwork
from wardcast.bayes.decisions import InfluenceDiagram
from wardcast.bayes.decisions.solving import list_observable_nodes
from wardcast.bayes.learning.arcs import SearchLimits
from wardcast.bayes.sampling import sample
from wardcast.bayes.sequences import SliceProcess, parse_plan
from wardcast.reasoning.subject import Subject


def _find_function(name: str) -> Callable[..., object]:
    """Return what a dotted name means. Where a package has a function and a module of one name, it is the function."""
    owner, _, attribute = name.rpartition(".")
    return getattr(resolve_name(f"wardcast.{owner}"), attribute)


def call(
    name: str, size: str, arguments: Callable[[Inputs], tuple[object, ...]], job_growth: int = SCALE, **options: object
) -> LocalCase:
    """Return the case of a function. A method's first argument is its object."""

    def prepare(inputs: Inputs) -> Callable[[], object]:
        return partial(_find_function(name), *arguments(inputs), **options)

    return LocalCase(name, size, job_growth, prepare)


def _question(inputs: Inputs) -> tuple[Network, str, dict[str, str]]:
    return inputs.network, TARGET, inputs.evidence


def _cohort(inputs: Inputs) -> tuple[api.RiskModel, pd.DataFrame]:
    return api.load(inputs.small.hazard_model), pd.read_csv(inputs.cohort)


def _few_patients(inputs: Inputs) -> tuple[api.RiskModel, pd.DataFrame]:
    return api.load(inputs.small.hazard_model), pd.read_csv(inputs.few_patients)


def _training_set(inputs: Inputs, *, is_fitted: bool = False) -> tuple[object, pd.DataFrame, pd.Series]:
    table = draw_table(1000 * inputs.scale, 10)
    died = table.pop("died")
    classifier = api.WardcastClassifier()
    return classifier.fit(table[:300], died[:300]) if is_fitted else classifier, table, died


def _subject(inputs: Inputs) -> tuple[Subject]:
    """Return a patient of the wide model, of whom every second number is known."""
    version = api.load(inputs.wide_model).source.fitted.version
    nodes = version.model.spec.nodes
    return (Subject.of(version, {name: version.model.discretiser.states[name][0] for name in list(nodes)[::2]}),)


def _search(inputs: Inputs) -> tuple[object, ...]:
    """Return the nodes, cases, weights and limits of a search over eight nodes."""
    nodes = Structure(Node(node.name, node.states) for node in inputs.small.network.structure.nodes[:8])
    cases = inputs.cases[:, :8].copy()
    return nodes, cases, np.ones(len(cases)), SearchLimits(set(permutations(nodes.names, 2)))


def _two_slices() -> Network:
    """Return a network in which n0 is the slice before's n1."""
    return draw_network(6)


def _series(inputs: Inputs) -> tuple[DynamicNetwork, np.ndarray]:
    cases = sample(_two_slices(), 1000 * inputs.scale)
    cases[:, :2] = -1
    return DynamicNetwork(_two_slices(), {"n0": "n1"}), cases


def _series_with_beliefs(inputs: Inputs) -> tuple[object, ...]:
    network, cases = _series(inputs)
    return network, cases, network.beliefs(cases)


def _process(inputs: Inputs) -> tuple[object, ...]:
    process = SliceProcess.from_network(_two_slices(), {"n0": "n1"}, ["n5"])
    return process, "n5", parse_plan("n2=yes"), 5 * inputs.scale, process.network.structure.encode([{"n0": "no"}])


def _hybrid_cases(inputs: Inputs) -> tuple[object, ...]:
    """Return empty counts for a chain of five Gaussian nodes, and 500 cases."""
    names = ["ill", *(f"x{number}" for number in range(5 * inputs.scale))]
    nodes = [GaussianNode(child, (parent,)) for parent, child in pairwise(names)]
    structure = HybridStructure([Node("ill", ("no", "yes")), *nodes])
    records = draw_table(500, len(nodes)).fillna(0).drop(columns="died").assign(ill="no").to_dict("records")
    return HybridCounts.zeros(structure), *structure.encode(records)


def _hybrid(inputs: Inputs) -> HybridNetwork:
    counts, *cases = _hybrid_cases(inputs)
    return counts.add(*cases).network()


def _counts(inputs: Inputs) -> Counts:
    return Counts.zeros(inputs.network.structure)


def _case(inputs: Inputs) -> np.ndarray:
    return inputs.network.structure.encode([inputs.evidence])


def _averaged(inputs: Inputs) -> AveragedNetwork:
    return AveragedNetwork((inputs.network,) * 4, np.full(4, 0.25))


def _unseen_nodes(inputs: Inputs) -> tuple[InfluenceDiagram, list[str]]:
    diagram = InfluenceDiagram.read(inputs.diagram)
    return diagram, list_observable_nodes(diagram, {})[:3]


def _review(inputs: Inputs) -> tuple[object, ...]:
    case = teaching.draw_case(inputs.network, TARGET)
    return inputs.network, case, 0.3, case.tests[0]


_API_CASES = [
    call("api.load", "columns", lambda given: (given.wide_model,)),
    call("api.draft", "rows", lambda given: (pd.read_csv(given.cohort),), outcome="death", follow_up="years (years)"),
    call("api.fit", "rows", _cohort),
    call("api.predict", "rows", _cohort),
    call("api.explain", "rows", _few_patients),
    call("api.validate", "rows", _cohort),
    call("api.rank_therapies", "rows", _few_patients),
    call("api.compare_plans", "patients", lambda given: (given.small.visits_model, "drug=no", given.visits)),
    call("api.replay", "rows", _few_patients),
    call("api.read_report", "sentences", lambda given: ("mammography", given.report.read_text())),
    call("api.average_structures", "rows", lambda given: (draw_table(500 * given.scale, 6),)),
    call("api.share", "columns", lambda given: (given.wide_model,)),
    call("api.merge", "rows", lambda given: ([given.small.hazard_model, given.site_model],)),
    call("api.RiskModel.save", "columns", lambda given: (api.load(given.wide_model), given.out / "model")),
    call("api.RiskModel.to_pgmpy", "columns", lambda given: (api.load(given.wide_model),), tables_only=True),
    call("api.WardcastClassifier.fit", "rows", _training_set),
    call("api.WardcastClassifier.partial_fit", "rows", partial(_training_set, is_fitted=True)),
    call("api.WardcastClassifier.predict_proba", "rows", lambda given: _training_set(given, is_fitted=True)[:2]),
]

_NETWORK_CASES = [
    call("bayes.Network.read", "nodes", lambda given: (given.network_file,)),
    call("bayes.Network.write", "nodes", lambda given: (given.network, given.out / "network.bif")),
    call("bayes.Network.to_pgmpy", "nodes", lambda given: (given.network,)),
    call("bayes.Network.from_pgmpy", "nodes", lambda given: (given.network.to_pgmpy(),)),
    call("bayes.Network.query", "nodes", _question),
    call("bayes.Network.joint", "nodes", lambda given: (given.network, ["n1", TARGET], _case(given)[0])),
    call("bayes.Network.expected_counts", "rows", lambda given: (given.small.network, given.incomplete_cases)),
    call("bayes.Structure", "nodes", lambda given: (given.network.structure.nodes,)),
    call(
        "bayes.Structure.encode",
        "rows",
        lambda given: (given.small.network.structure, [{"n1": "no"}] * 999 * given.scale),
    ),
    call("bayes.Counts.add", "rows", lambda given: (_counts(given.small), given.cases)),
    call("bayes.Counts.network", "nodes", lambda given: (_counts(given), 1.0)),
    call("bayes.DynamicNetwork.filter", "slices", _series),
    call("bayes.DynamicNetwork.beliefs", "slices", _series),
    call("bayes.DynamicNetwork.smooth", "slices", _series),
    call("bayes.DynamicNetwork.step", "beliefs", _series_with_beliefs),
    call("bayes.DynamicNetwork.expected_counts", "slices", _series_with_beliefs),
    call(
        "bayes.DynamicNetwork.forecast", "slices", lambda given: (_series(given)[0], np.full(2, 0.5), 99 * given.scale)
    ),
    call("bayes.DynamicNetwork.unroll", "slices", lambda given: (_series(given)[0], 20 * given.scale)),
    call(
        "bayes.core.averaged.AveragedNetwork.query", "nodes", lambda given: (_averaged(given), TARGET, given.evidence)
    ),
    call("bayes.continuous.HybridCounts.network", "nodes", lambda given: _hybrid_cases(given)[:1]),
    call(
        "bayes.continuous.HybridStructure.encode", "nodes", lambda given: (_hybrid(given).structure, [{"x1": 1}] * 500)
    ),
    call("bayes.continuous.HybridNetwork.sample", "nodes", lambda given: (_hybrid(given), 500)),
    call("bayes.continuous.HybridCounts.add", "nodes", _hybrid_cases),
    call("bayes.continuous.HybridNetwork.probabilities", "nodes", lambda given: (_hybrid(given), "ill", {"x4": 1})),
    call("bayes.continuous.HybridNetwork.posterior", "nodes", lambda given: (_hybrid(given), "x2", {"x4": 1})),
    call(
        "bayes.estimation.estimate", "rows", lambda given: (given.small.network.structure, given.incomplete_cases, "em")
    ),
    call("bayes.search.learn", "rows", lambda given: ("bic", *_search(given))),
    call("bayes.search.arc_confidence", "rows", lambda given: ("bic", *_search(given), 10)),
    call("bayes.learning.averaging.average_structures", "rows", _search),
    call("bayes.sequences.g_formula", "steps", _process),
    call("bayes.decisions.InfluenceDiagram.read", "nodes", lambda given: (given.diagram,)),
    call("bayes.decisions.solve", "nodes", lambda given: (InfluenceDiagram.read(given.diagram),)),
    call(
        "bayes.decisions.value_of_perfect_information",
        "nodes",
        _unseen_nodes,
    ),
]

_QUESTION_CASES = [
    call("bayes.diagnosis.joint", "nodes", lambda given: (given.network, ["n1", TARGET], given.evidence)),
    call("bayes.diagnosis.differential", "nodes", lambda given: (given.network, ["n1", TARGET], given.evidence)),
    call("bayes.diagnosis.most_probable", "nodes", lambda given: (given.network, given.evidence)),
    call("bayes.approximate.infer", "nodes", lambda given: (given.network, [TARGET], given.evidence, "loopy")),
    call("bayes.explanation.explain", "nodes and findings", _question, SQUARED),
    call(
        "bayes.explanation.changes",
        "nodes and findings",
        lambda given: (given.network, TARGET, {}, given.evidence),
        SQUARED,
    ),
    call("bayes.information.value_of_information", "nodes", _question),
    call("bayes.inputs.smallest_inputs", "nodes", lambda given: (given.network, TARGET, 0.5)),
    call("bayes.uncertainty.credible_interval", "nodes", lambda given: (given.network, 100, TARGET, given.evidence)),
    call(
        "bayes.robust.robust_bounds",
        "rows",
        lambda given: (given.small.network.structure, given.incomplete_cases, TARGET),
    ),
    call("bayes.sensitivity.derivatives", "nodes", _question),
    call("bayes.sensitivity.tornado", "nodes", _question),
    call("bayes.importance.importance", "nodes", _question),
    call("bayes.causal.supposition", "nodes", lambda given: (given.network, TARGET, {"n1": "no"}, given.evidence)),
    call("bayes.causal.intervention", "nodes", lambda given: (given.network, TARGET, {"n1": "no"}, given.evidence)),
    call(
        "bayes.counterfactuals.counterfactual",
        "nodes",
        lambda given: (given.network, TARGET, {"n1": "no"}, given.evidence),
    ),
    call("bayes.sampling.sample", "nodes", lambda given: (given.network, 1000)),
    call("bayes.teaching.draw_case", "nodes", lambda given: (given.network, TARGET)),
    call("bayes.teaching.review", "nodes", _review),
    call("bayes.drawing.network_svg", "nodes", lambda given: (given.network, given.evidence)),
    call("bayes.drawing.tornado_svg", "nodes", lambda given: (sensitivity.tornado(*_question(given)),), SAME_JOB),
    call("reasoning.explanation.explain", "columns", _subject),
    call("reasoning.information.next_tests", "columns", _subject),
    call("reasoning.sensitivity.tornado", "columns", _subject),
    call("reasoning.sensitivity.importance", "columns", _subject),
    call("reasoning.curves.curves", "columns", _subject),
    call("reasoning.what_if.what_if", "columns", lambda given: (*_subject(given), {"x0": 1.5})),
]

CASES = [*_API_CASES, *_NETWORK_CASES, *_QUESTION_CASES]

REASONS_FOR_NO_CASE = {
    "Another of that name, or `predict_proba`, does the same work and has a case": [
        *(f"api.RiskModel.{name}" for name in ("compare_plans", "explain", "predict", "rank_therapies", "validate")),
        *(f"bayes.formats.{name}.{verb}" for name in ("bif", "net", "xdsl", "xmlbif") for verb in ("read", "write")),
        *("bayes.formats.pgmpy_conversion.from_pgmpy", "bayes.formats.pgmpy_conversion.to_pgmpy", "bayes.formats.read"),
        *("api.WardcastClassifier.predict", "reasoning.therapy_choice.ranking.rank_therapies"),
    ],
    "It does for each of its networks what a `Network` does": [
        *("bayes.core.averaged.AveragedNetwork.joint", "bayes.core.averaged.AveragedNetwork.marginals"),
        *("bayes.formats.averaged.read_averaged", "api.AveragedStructures.save"),
    ],
    "It is a look-up, or works on one line or one table": [
        *("bayes.Structure.state", "bayes.sequences.parse_plan", "bayes.evidence.from_classifier"),
        *("bayes.noisy.noisy_max", "bayes.noisy.noisy_or", "bayes.continuous.HybridNetwork.regression"),
        *(f"bayes.continuous.ContinuousPosterior.{name}" for name in ("probability_at_most", "quantile")),
    ],
    "It is one pass of arithmetic over the parameters or the beliefs": [
        *(f"bayes.Counts.{name}" for name in ("add_expected", "fade", "plus")),
        *(f"bayes.DynamicNetwork.{name}" for name in ("condition", "hold_states", "joint_probabilities", "posteriors")),
        *(f"bayes.continuous.HybridCounts.{name}" for name in ("fade", "plus")),
        *(f"bayes.continuous.HybridNetwork.{name}" for name in ("from_tables", "without_doubt")),
        *(f"bayes.continuous.GaussianStatistics.{name}" for name in ("add", "fade", "plus")),
        *(f"bayes.continuous.NormalGamma.{name}" for name in ("from_parameters", "predict", "without_doubt")),
    ],
    "It is a step of something that has a case": [
        *("api.ValidationSummary.as_json", "api.ValidationSummary.save", "bayes.Network.from_tables"),
        *("bayes.continuous.HybridNetwork.condition", "bayes.continuous.conditioning.condition"),
        *("bayes.sequences.StepHazard.predict", "bayes.sequences.TableHazard.predict", "reasoning.subject.Subject.of"),
        *("reasoning.details.recent_changes.changes", "reasoning.explanation.list_main_reasons"),
    ],
}
