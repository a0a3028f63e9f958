"""Shapley values of a nonlinear function of the margins, against a background.

For a pair of a foreground row and a background row, a *coalition* is the set of players that take their values from
the foreground row. The margin of a coalition is a sum of sparse terms: a leaf adds its value to the coalitions that
contain the players that the background row fails, and exclude those that the foreground row fails. One traversal of
the trees therefore gives the margins of many coalitions, to which any function can then be applied.

- `enumeration` takes all subsets of the players in which the two rows differ. It is exact.
- `sampling` takes the prefixes of random permutations, and estimates the difference from the rescaled values.

Both are written once, on the arrays of either back end. `kernels` defines the loops that each back end provides.
"""

from skshap.algorithms.coalitions.algorithm import CoalitionsAlgorithm

__all__ = ["CoalitionsAlgorithm"]
