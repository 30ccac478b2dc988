"""The names of the ways to learn a structure, apart from their code so that a command starts quickly."""

from typing import Literal

Score = Literal["bic", "bdeu", "k2", "mml"]
Method = Literal[Score, "naive", "tan", "pc", "mmhc", "sem", "exact"]
MOST_FOR_EXACT = 14
"""Nodes."""
