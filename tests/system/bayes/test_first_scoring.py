"""A new process scores patients without first compiling the query planner to machine code."""

import subprocess
import sys

from tests.support.processes import environment


def test_scoring_does_not_wait_for_the_query_compilers_machine_code():
    program = """
from wardcast import shipped
from wardcast.bayes.inference import circuit
from wardcast.scoring.scored_runs import warm_up
for name in shipped.list_model_names():
    warm_up(shipped.load_model_source(name).first_version())
assert not circuit._plan.overloads
"""
    subprocess.run([sys.executable, "-c", program], env=environment(), check=True)
