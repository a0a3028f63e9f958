"""The algorithms that compute attributions. `skshap.algorithms.base` defines their protocol."""

from skshap.algorithms.base import Algorithm
from skshap.algorithms.coalitions import CoalitionsAlgorithm
from skshap.algorithms.pairwise import PairwiseAlgorithm
from skshap.algorithms.partial_dependence import PartialDependenceAlgorithm
from skshap.algorithms.quadrature import QuadratureAlgorithm
from skshap.algorithms.saabas import SaabasAlgorithm
from skshap.algorithms.tables import TablesAlgorithm, WholeTreeTablesAlgorithm

# The engine estimates costs in this order, so an algorithm whose estimate is slow to compute comes last.
ALGORITHMS: dict[str, Algorithm] = {
    "saabas": SaabasAlgorithm(),
    "quadrature": QuadratureAlgorithm(),
    "pairwise": PairwiseAlgorithm(),
    "whole_tree_tables": WholeTreeTablesAlgorithm(),
    "tables": TablesAlgorithm(),
}
ALGORITHMS["coalitions"] = CoalitionsAlgorithm(rescaling_algorithms=dict(ALGORITHMS))
ALGORITHMS["partial_dependence"] = PartialDependenceAlgorithm()

__all__ = ["ALGORITHMS", "Algorithm"]
