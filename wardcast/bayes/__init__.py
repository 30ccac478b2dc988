"""Discrete Bayesian networks: counts, exact inference and filtering. Arrays in, arrays out."""

from wardcast.bayes.counts import Counts
from wardcast.bayes.dynamic import DynamicNetwork
from wardcast.bayes.network import Network
from wardcast.bayes.propagation import ImpossibleEvidenceError
from wardcast.bayes.structure import Node, Structure

__all__ = ["Counts", "DynamicNetwork", "ImpossibleEvidenceError", "Network", "Node", "Structure"]
