"""Values from lookup tables, with or without a background.

A row's *failure mask* at a node has one bit per player on the path, set if the row fails that player's conditions.
The row's values from a leaf depend only on its failure mask there, whatever the size of the background, so they can
be tabulated. A row then costs one vector addition per table.

- A *table* serves the leaves of a few connected splits, its *table splits*. Its index is the failure mask above its
  *root split*, followed by one *branch bit* per table split in preorder, set if the row goes to the second child.
  Each entry is one or more vectors of 8 lanes, and each lane belongs to one accumulator.
- A *group* is a set of nearby tables whose lanes belong to the same accumulators. A row sums its entries of a group
  before it adds them to its accumulators.
- A *block* is a cache-sized run of groups, with the *index steps* that compute their indices from the tree's root
  down. Blocks are independent of each other.

`whole_trees` gives a tree a single table instead, if its splits repeat a few conditions.
"""

from skshap.algorithms.tables.algorithm import TableLimits, TablesAlgorithm
from skshap.algorithms.tables.whole_trees import WholeTreeTablesAlgorithm

__all__ = ["TableLimits", "TablesAlgorithm", "WholeTreeTablesAlgorithm"]
