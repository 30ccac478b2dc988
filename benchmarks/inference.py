"""One query through the public API, beside pgmpy's variable elimination.

python benchmarks/inference.py NETWORK.bif.gz...
"""

import sys
from functools import partial
from pathlib import Path
from random import Random
from statistics import median
from timeit import timeit

from pgmpy.inference import VariableElimination

from wardcast.bayes import Network

for path in map(Path, sys.argv[1:]):
    network, random = Network.read(path), Random(0)
    peer, ours, theirs, gap = VariableElimination(network.to_pgmpy()), [], [], 0.0
    for _ in range(20):
        target, *seen = random.sample(network.structure.names, 5)
        evidence: dict[str, str] = {}
        for node in seen:
            posterior = network.query([node], evidence)[node]
            evidence[node] = random.choices(list(posterior), list(posterior.values()))[0]
        own, other = (
            partial(network.query, [target], evidence),
            partial(peer.query, [target], evidence, show_progress=False),
        )
        gap = max(gap, abs(other().values - list(own()[target].values())).max())  # also compiles the query
        ours.append(timeit(own, number=100) / 100)
        theirs.append(timeit(other, number=3) / 3)
    print(
        f"{path.name}: {1e6 * median(ours):.0f} us, pgmpy {1e6 * median(theirs):.0f} us, largest difference {gap:.0e}"
    )
