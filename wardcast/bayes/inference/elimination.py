"""The order in which to sum out variables, which decides how large the tables in between become."""

import numpy as np

from wardcast.arrays import Ints, inlined, jitable

_STALE, _MOST = -1, 2**31
_CHEAP = 400  # cells for each variable, below which a better order saves less time than it takes to find


@jitable
def elimination_order(scopes: Ints, members: Ints, starts: Ints, lengths: Ints, last: int) -> tuple[Ints, int]:
    """Order greedily by the size of each result. If that is costly, also try weighted fill-in, and take the better.

    Scope `s` holds `members[starts[s] : starts[s + 1]]`. A variable whose length is 1 is left out. The first try keeps
    the variable `last`, unless -1, to the end, which spares its posterior a backward pass.

    Return the order, and how many variables the widest clique has.
    """
    neighbours, work = np.empty((len(lengths), len(lengths)), np.int64), np.zeros((8, len(lengths)), np.int64)
    order, least, widest = work[0], 0, 0
    for by_fill in range(2):
        own = work[4 * by_fill :]
        count, cells, width = _eliminate(
            scopes, members, starts, lengths, -1 if by_fill else last, by_fill, neighbours, own
        )
        if not by_fill or cells * (1 + (last >= 0)) < least:
            order, least, widest = own[0][:count], cells, width
        if cells <= _CHEAP * count:
            break
    return order, widest


@inlined
def _eliminate(
    scopes: Ints, members: Ints, starts: Ints, lengths: Ints, last: int, by_fill: int, neighbours: Ints, work: Ints
) -> tuple[int, int, int]:
    """Put the order in `work[0]`. Return its length, the cells in all its cliques, and the widest one's variables."""
    # `beside[u] == v + 1` says that u is a neighbour of v. That stays true until one of them is eliminated.
    order, costs, degrees, beside = work[0], work[1], work[2], work[3]
    count = cells = widest = 0
    for scope in scopes:
        clique = members[starts[scope] : starts[scope + 1]]
        for v in clique:
            if lengths[v] > 1:
                if costs[v] != _STALE:
                    order[count], costs[v] = v, _STALE
                    count += 1
                degrees[v] = _join(v, neighbours[v], degrees[v], clique, lengths, beside)

    for done in range(count):
        best, least = done, 2 * _MOST * _MOST - 1
        for place in range(done, count):
            v = order[place]
            if costs[v] == _STALE:
                costs[v] = _size(neighbours[v], degrees[v], lengths)
                if by_fill:
                    costs[v] += _MOST * _fill(v, neighbours, degrees, lengths, beside)
            if costs[v] < least and v != last:
                best, least = place, costs[v]
                if degrees[v] < 2 or (by_fill and least < _MOST):  # it adds no arc, so no choice can be better
                    break
        chosen = order[best]
        order[best], order[done] = order[done], chosen
        clique = neighbours[chosen][: degrees[chosen]]
        cells += costs[chosen] % _MOST * lengths[chosen]
        widest = widest if widest > len(clique) else len(clique) + 1
        for v in clique:
            own, left = neighbours[v], degrees[v] - 1
            for i in range(left):
                if own[i] == chosen:
                    own[i] = own[left]
                    break
            degrees[v], costs[v] = _join(v, own, left, clique, lengths, beside), _STALE
            for i in range(left if by_fill and degrees[v] > left else 0):
                costs[own[i]] = _STALE
    return count, cells, widest


@inlined
def _join(v: int, own: Ints, degree: int, clique: Ints, lengths: Ints, beside: Ints) -> int:
    """Add the rest of a clique to a variable's own neighbours, and return how many it then has."""
    for i in range(degree):
        beside[own[i]] = v + 1
    for u in clique:
        if u != v and lengths[u] > 1 and beside[u] != v + 1:
            own[degree], beside[u] = u, v + 1
            degree += 1
    return degree


@inlined
def _size(own: Ints, degree: int, lengths: Ints) -> int:
    size = 1
    for i in range(degree):
        size *= lengths[own[i]]
        if size >= _MOST:
            return _MOST - 1
    return size


@inlined
def _fill(v: int, neighbours: Ints, degrees: Ints, lengths: Ints, beside: Ints) -> int:
    """Weigh the arcs that eliminating `v` would add, each by the product of its ends' lengths."""
    total = fill = 0
    for i in range(degrees[v]):
        beside[neighbours[v, i]] = v + 1
        total += lengths[neighbours[v, i]]
    for i in range(degrees[v]):
        u = neighbours[v, i]
        apart = total - lengths[u]
        for j in range(degrees[u]):
            apart -= lengths[neighbours[u, j]] * (beside[neighbours[u, j]] == v + 1)
        fill += lengths[u] * apart
    return fill if fill < _MOST else _MOST
