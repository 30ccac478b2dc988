"""The names of the ways to learn, apart from their code so that a command starts quickly."""

from typing import Literal

StructureScoreName = Literal["bic", "bdeu", "k2", "mml"]
StructureMethodName = Literal[StructureScoreName, "naive", "tan", "pc", "mmhc", "sem", "exact"]
ClassifierName = Literal["logistic", "forest", "svm", "neural", "naive-bayes"]
MAX_NODES_FOR_EXACT_SEARCH = 14
"""Nodes."""
