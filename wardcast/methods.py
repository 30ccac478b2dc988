"""The names of the ways to learn, apart from their code so that a command starts quickly."""

from typing import Literal

Score = Literal["bic", "bdeu", "k2", "mml"]
Method = Literal[Score, "naive", "tan", "pc", "mmhc", "sem", "exact"]
Classifier = Literal["logistic", "forest", "svm", "neural", "naive-bayes"]
MOST_FOR_EXACT = 14
"""Nodes."""
