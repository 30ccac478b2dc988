"""The sampler beside sumu's Gadget, with the same score, prior and limit on parents, on simulated cases of alarm.

    SUMU_PYTHON=PYTHON python -m benchmarks.averaging.peer --data DATA --work WORK

sumu needs an older Python than Wardcast's, so `SUMU_PYTHON` names one that has it. Build it with Cython 0.29.
"""

import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.averaging.recovery import run_sampler
from benchmarks.harness.markdown import format_table
from benchmarks.harness.peers import load_network, time_cpu
from benchmarks.harness.workspace import Workspace
from wardcast.bayes.learning.arcs import SearchLimits, arcs_allowed_by_tiers, with_arcs
from wardcast.bayes.sampling import sample

CASES = 1000


def measure(workspace: Workspace) -> str:
    """Return each side's CPU seconds, how well its four chains agree, and how far the two sides' arcs are apart."""
    network = load_network(workspace, "alarm")
    nodes = with_arcs(network.structure, ())
    cases = sample(network, CASES, 0)
    cases_file = workspace.work / "alarm.npy"
    result_file = workspace.work / "gadget.npz"
    np.save(cases_file, cases)
    script = Path(__file__).with_name("gadget.py")
    subprocess.run([os.environ["SUMU_PYTHON"], script, cases_file, result_file], check=True)
    gadget = np.load(result_file)

    run_sampler(nodes, cases[:10], SearchLimits(()))  # loads its machine code
    seconds, run = time_cpu(partial(run_sampler, nodes, cases, SearchLimits(arcs_allowed_by_tiers(nodes.names, []))))
    rows = []
    for side, side_seconds, chain_arcs in (
        ("Wardcast", seconds, run.chain_arcs),
        ("Gadget", gadget["seconds"], gadget["chain_arcs"]),
    ):
        pooled = chain_arcs.mean(axis=0)
        gaps = [np.abs(chain_arcs - pooled).max(), np.abs(pooled - run.sample.arc_matrix).max()]
        rows.append([side, f"{side_seconds:.0f}", *(f"{gap:.2f}" for gap in gaps)])
    return format_table(["sampler", "seconds", "disagreement", "largest difference from Wardcast's arcs"], rows)


if __name__ == "__main__":
    print(measure(Workspace.from_command_line()))
