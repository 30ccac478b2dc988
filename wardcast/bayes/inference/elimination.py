"""Chooses the order in which variable elimination sums out variables, which decides how large its tables become.

It works on the graph in which two variables are neighbours if they share a factor. Eliminating a variable joins all
its neighbours to each other; they and it are a *clique*. A variable's *length* is its number of states, or 1 if it
is observed. This code runs both under numba and as plain Python, so it uses only arrays and numbers.
"""

import numpy as np

from wardcast.arrays import Ints, inlined, jitable

NO_VARIABLE = -1

_STALE = -1  # a cost that must be worked out again
_COST_LIMIT = 2**31  # a cost holds two numbers, as fill-in * _COST_LIMIT + size
_CHEAP_CELLS = 400  # for each variable. Below this, a better order saves less time than it takes to find

# The rows of the scratch array of one attempt.
_ORDER, _COSTS, _DEGREES, _MARKS = range(4)
_SCRATCH_ROWS = 4


@jitable
def elimination_order(scopes: Ints, members: Ints, starts: Ints, lengths: Ints, last: int) -> tuple[Ints, int]:
    """Return an order in which to eliminate the variables, and how many variables its widest clique has.

    It orders greedily by the size of each result. If that is costly, it also tries weighted min-fill, and takes the
    better. `scopes` numbers the factors, and factor `s` is over the variables `members[starts[s] : starts[s + 1]]`.
    A variable whose length is 1 is left out. The first attempt keeps the variable `last`, unless `NO_VARIABLE`, to
    the end, which spares its posterior a backward pass.
    """
    neighbours = np.empty((len(lengths), len(lengths)), np.int64)
    scratch = np.zeros((2 * _SCRATCH_ROWS, len(lengths)), np.int64)
    best_order = scratch[_ORDER]
    best_cells = 0
    best_width = 0
    for by_fill in range(2):
        attempt = scratch[_SCRATCH_ROWS * by_fill :]
        kept_last = NO_VARIABLE if by_fill else last
        count, cells, width = _eliminate_greedily(
            scopes, members, starts, lengths, kept_last, by_fill, neighbours, attempt
        )
        passes = 1 + (last >= 0)  # the second attempt must also pay for the backward pass that the first spares
        if not by_fill or cells * passes < best_cells:
            best_order = attempt[_ORDER][:count]
            best_cells = cells
            best_width = width
        if cells <= _CHEAP_CELLS * count:
            break
    return best_order, best_width


@inlined
def _eliminate_greedily(
    scopes: Ints, members: Ints, starts: Ints, lengths: Ints, last: int, by_fill: int, neighbours: Ints, scratch: Ints
) -> tuple[int, int, int]:
    """Put an order in `scratch[_ORDER]`. Return its length, the cells in all its cliques, and the widest one's size.

    The neighbours of `v` are `neighbours[v, : degrees[v]]`. `marks[u] == v + 1` says that u is one of them, which
    stays true until either is eliminated.
    """
    order = scratch[_ORDER]
    costs = scratch[_COSTS]
    degrees = scratch[_DEGREES]
    marks = scratch[_MARKS]
    count = cells = widest = 0
    for scope in scopes:  # build the graph, and list each variable once
        clique = members[starts[scope] : starts[scope + 1]]
        for variable in clique:
            if lengths[variable] > 1:
                if costs[variable] != _STALE:
                    order[count] = variable
                    costs[variable] = _STALE
                    count += 1
                degrees[variable] = _connect(variable, neighbours[variable], degrees[variable], clique, lengths, marks)

    for done in range(count):
        best_position = done
        best_cost = 2 * _COST_LIMIT * _COST_LIMIT - 1
        for position in range(done, count):
            variable = order[position]
            if costs[variable] == _STALE:
                costs[variable] = _result_size(neighbours[variable], degrees[variable], lengths)
                if by_fill:
                    costs[variable] += _COST_LIMIT * _weighted_fill(variable, neighbours, degrees, lengths, marks)
            if costs[variable] < best_cost and variable != last:
                best_position = position
                best_cost = costs[variable]
                if degrees[variable] < 2 or (by_fill and best_cost < _COST_LIMIT):
                    break  # it adds no edge, so no choice can be better
        chosen = order[best_position]
        order[best_position] = order[done]
        order[done] = chosen
        clique = neighbours[chosen][: degrees[chosen]]
        cells += costs[chosen] % _COST_LIMIT * lengths[chosen]
        widest = widest if widest > len(clique) else len(clique) + 1
        for variable in clique:  # each neighbour loses the chosen variable, and gains the other neighbours
            adjacent = neighbours[variable]
            remaining = degrees[variable] - 1
            for i in range(remaining):
                if adjacent[i] == chosen:
                    adjacent[i] = adjacent[remaining]
                    break
            degrees[variable] = _connect(variable, adjacent, remaining, clique, lengths, marks)
            costs[variable] = _STALE
            if by_fill and degrees[variable] > remaining:  # a new edge changes the fill-in of those around it
                for i in range(remaining):
                    costs[adjacent[i]] = _STALE
    return count, cells, widest


@inlined
def _connect(variable: int, adjacent: Ints, degree: int, clique: Ints, lengths: Ints, marks: Ints) -> int:
    """Add the rest of a clique to `adjacent`, a variable's neighbours, and return how many it then has."""
    for i in range(degree):
        marks[adjacent[i]] = variable + 1
    for other in clique:
        if other != variable and lengths[other] > 1 and marks[other] != variable + 1:
            adjacent[degree] = other
            marks[other] = variable + 1
            degree += 1
    return degree


@inlined
def _result_size(adjacent: Ints, degree: int, lengths: Ints) -> int:
    """Return the cells in a table over a variable's neighbours, capped below `_COST_LIMIT`."""
    size = 1
    for i in range(degree):
        size *= lengths[adjacent[i]]
        if size >= _COST_LIMIT:
            return _COST_LIMIT - 1
    return size


@inlined
def _weighted_fill(variable: int, neighbours: Ints, degrees: Ints, lengths: Ints, marks: Ints) -> int:
    """Weigh the edges that eliminating a variable would add, each by the product of its ends' lengths."""
    total_length = fill = 0
    for i in range(degrees[variable]):
        marks[neighbours[variable, i]] = variable + 1
        total_length += lengths[neighbours[variable, i]]
    for i in range(degrees[variable]):
        neighbour = neighbours[variable, i]
        unconnected_length = total_length - lengths[neighbour]
        for j in range(degrees[neighbour]):
            other = neighbours[neighbour, j]
            unconnected_length -= lengths[other] * (marks[other] == variable + 1)
        fill += lengths[neighbour] * unconnected_length
    return fill if fill < _COST_LIMIT else _COST_LIMIT
