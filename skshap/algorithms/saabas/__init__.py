"""Saabas values: at each split on a row's own path, the split's player gets the change in the subtree's mean."""

from skshap.algorithms.saabas.algorithm import SaabasAlgorithm

__all__ = ["SaabasAlgorithm"]
