"""Picks the cells of a predictor's tables that a risk is most sensitive to, for a tornado plot.

A *cell* is one probability in a conditional probability table, and is named by its place in the flat `network.tables`.
"""

from collections.abc import Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes import Network
from wardcast.bayes.sensitivity import apply_proportional_covariation, describe_cell, find_mirror_cells
from wardcast.predictors.abilities import TunableParameter
from wardcast.predictors.base import Predictor

_NEGLIGIBLE = 1e-13

_Predictor = TypeVar("_Predictor", bound=Predictor)


def list_influential_cells(
    predictor: _Predictor, gradient: Floats, limit: int
) -> Iterator[TunableParameter[_Predictor]]:
    """Yield up to `limit` cells, the most influential first, given the risk's `gradient` in every cell.

    When a cell moves, the rest of its row moves in proportion, so that the row still adds up to 1.
    """
    network = predictor.network
    row_of_cell = network.structure.rows

    def set_cell(cell: int, probability: float) -> _Predictor:
        tables = network.tables.copy()
        tables[row_of_cell == row_of_cell[cell]] *= (1 - probability) / (1 - tables[cell])
        tables[cell] = probability
        return predictor.with_network(Network(network.structure, tables))

    room_to_move = np.minimum(network.tables, 1 - network.tables)
    influence = np.abs(apply_proportional_covariation(network, gradient)) * room_to_move
    influence[find_mirror_cells(network.structure)] = 0  # a row of two cells has one free parameter
    for cell in np.argsort(-influence)[:limit].tolist():
        if influence[cell] > _NEGLIGIBLE:
            yield TunableParameter(
                name=describe_cell(network, cell),
                value=float(network.tables[cell]),
                scale=float(room_to_move[cell]),
                set_to=partial(set_cell, cell),
            )
