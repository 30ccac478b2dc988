"""Discrete Bayesian networks: counts, exact inference and filtering. Nothing here knows of patients.

`core` has the types, and is the place to start reading. `inference` is the exact engine under them, `learning` has
counts and structure scores, `graphs` has algorithms on the arcs, and `formats` reads and writes network files.
Each module beside those folders answers one kind of question about a network, such as `explanation` or `causal`.
"""

from wardcast.bayes.core.dynamic import DynamicNetwork
from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Node, Structure
from wardcast.bayes.inference.propagation import ImpossibleEvidenceError
from wardcast.bayes.learning.counts import Counts

__all__ = ["Counts", "DynamicNetwork", "ImpossibleEvidenceError", "Network", "Node", "Structure"]
