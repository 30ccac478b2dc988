"""Discrete Bayesian networks: counts, exact inference and filtering. Arrays in, arrays out."""

from wardcast.bayes.core.dynamic import DynamicNetwork
from wardcast.bayes.core.network import Network
from wardcast.bayes.core.structure import Node, Structure
from wardcast.bayes.inference.propagation import ImpossibleEvidenceError
from wardcast.bayes.learning.counts import Counts

__all__ = ["Counts", "DynamicNetwork", "ImpossibleEvidenceError", "Network", "Node", "Structure"]
