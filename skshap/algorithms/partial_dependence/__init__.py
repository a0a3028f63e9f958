"""ICE curves: a row's output with one player set to each point of that player's grid, for all players at once.

Let v(n) be the value that a row gets from the subtree at node n. With player p set to the grid point g, a tree gives

    v(root) + the sum of v(child that g takes) - v(s), over the splits s on p that the modified row reaches.

The row reaches s if it satisfies the other players' conditions above s, and g satisfies those of p. So each edge adds
one term per row to a fixed set of points. That set consists of a few runs of the sorted grid, so the kernels add the
term at the boundaries of the runs, and a prefix sum gives the curve.
"""

from skshap.algorithms.partial_dependence.algorithm import PartialDependenceAlgorithm

__all__ = ["PartialDependenceAlgorithm"]
