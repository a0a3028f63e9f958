"""The common representation of tree ensembles."""

from skshap.paths.output import OutputRules
from skshap.paths.path_list import Condition, Path
from skshap.paths.traversal import ZERO_THRESHOLD
from skshap.paths.tree_arrays import ARRAY_TYPES, TreeArrays
from skshap.paths.tree_paths import TreePaths

__all__ = ["ARRAY_TYPES", "ZERO_THRESHOLD", "Condition", "OutputRules", "Path", "TreeArrays", "TreePaths"]
