"""Algorithms on a network's arcs: ancestry, separation, layout, and the paths by which evidence flows."""
