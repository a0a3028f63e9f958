"""Values against a background, for each pair of a foreground row and a background row.

A row's *failure mask* at a node has one bit per player on the path, set if the row fails that player's conditions.
A pair can reach a leaf only if its two failure masks are disjoint. The players that the background row fails must then
take their values from the foreground row, and the reverse. Each such player gets

    weight of the pair * leaf value * leaf_weights[players that the background row fails, players that the row fails]

The weight of a pair is that of its background row, times the secant slope of the inverse link if there is one. A
softmax has other slopes for each class, so the kernel keeps each pair's values, and the slopes are applied afterwards.

Background rows with the same failure mask form a *class*, whose pairs with a row differ only in their weights. Each
back end has kernels that share the work of a class, and one for the calls that would gain nothing from that:

            classes                       no classes
    CPU     cpu_traversal, cpu_leaves     cpu_single_row
    CUDA    cuda_classes                  cuda_pairs
"""

from skshap.algorithms.pairwise.algorithm import PairwiseAlgorithm

__all__ = ["PairwiseAlgorithm"]
