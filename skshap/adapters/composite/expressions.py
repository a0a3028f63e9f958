"""`Expression`: a vector of weighted sums of tree models' raw outputs and of functions of other expressions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skshap.adapters.composite.functions import Function
from skshap.adapters.conversion_check import build_probe_rows
from skshap.paths import TreePaths
from skshap.utils.arrays import Array

_SAMPLE_ROWS = 8


@dataclass(frozen=True, eq=False)
class TreeSource:
    """The raw outputs of one tree model.

    Attributes:
        paths: Its trees.
        steps: The transformers between the user's table and the model.
        precision: The relative rounding error of the model's own prediction.
    """

    paths: TreePaths
    steps: tuple[Any, ...]
    precision: float

    @property
    def size(self) -> int:
        return self.paths.n_outputs

    def sample_values(self) -> Array:
        """Return typical values, as (size, samples)."""
        return self.paths.predict(build_probe_rows(self.paths)[:_SAMPLE_ROWS]).reshape(_SAMPLE_ROWS, -1).T


@dataclass(frozen=True, eq=False)
class FunctionSource:
    """The result of `function` for `argument`."""

    function: Function
    argument: Expression

    @property
    def size(self) -> int:
        return self.argument.size

    def sample_values(self) -> Array:
        return self.function(self.argument.sample_values())


type Source = TreeSource | FunctionSource


@dataclass(frozen=True, eq=False)
class Expression:
    """The vector `offset` plus, for each source, its (size, source size) `weights` times the source's values."""

    weights: dict[Source, Array]
    offset: Array

    @classmethod
    def from_source(cls, source: Source) -> Expression:
        return cls({source: np.eye(source.size)}, np.zeros(source.size))

    @classmethod
    def from_constant(cls, values: ArrayLike) -> Expression:
        return cls({}, np.ravel(np.asarray(values, np.float64)))

    @property
    def size(self) -> int:
        return len(self.offset)

    @property
    def is_linear(self) -> bool:
        """Whether the expression is a sum of trees."""
        return all(isinstance(source, TreeSource) for source in self.weights)

    def scale(self, factor: float, offset: float = 0.0) -> Expression:
        """Return `factor` times the expression, plus `offset`."""
        factor = float(factor)
        weights = {source: factor * matrix for source, matrix in self.weights.items()}
        return Expression(weights, factor * self.offset + float(offset))

    def transform(self, matrix: Array, offset: Array | float = 0.0) -> Expression:
        """Return the product of `matrix` and the expression, plus `offset`."""
        weights = {source: matrix @ source_weights for source, source_weights in self.weights.items()}
        return Expression(weights, matrix @ self.offset + offset)

    def select(self, indices: Sequence[int]) -> Expression:
        """Return the entries at `indices`."""
        rows = list(indices)
        weights = {source: matrix[rows] for source, matrix in self.weights.items() if matrix[rows].any()}
        return Expression(weights, self.offset[rows])

    def apply(self, function: Function) -> Expression:
        """Return the result of `function` for the expression."""
        return Expression.from_source(FunctionSource(function, self))

    def sample_values(self) -> Array:
        """Return typical values, as (size, samples)."""
        terms = (matrix @ source.sample_values() for source, matrix in self.weights.items())
        return sum(terms, np.tile(self.offset[:, None], _SAMPLE_ROWS))


def add_expressions(expressions: Sequence[Expression], factors: Sequence[float] | Array) -> Expression:
    """Return the sum of `expressions`, which have one size, each times its entry of `factors`."""
    weights: dict[Source, Array] = {}
    offset = np.zeros(expressions[0].size)
    for expression, factor in zip(expressions, factors, strict=True):
        offset += factor * expression.offset
        for source, matrix in expression.weights.items():
            weights[source] = weights.get(source, 0) + factor * matrix
    return Expression(weights, offset)


def concatenate_expressions(expressions: Sequence[Expression]) -> Expression:
    """Return the entries of all `expressions`, in order."""
    offset = np.concatenate([expression.offset for expression in expressions])
    weights: dict[Source, Array] = {}
    start = 0
    for expression in expressions:
        for source, matrix in expression.weights.items():
            weights.setdefault(source, np.zeros((len(offset), source.size)))[start : start + expression.size] = matrix
        start += expression.size
    return Expression(weights, offset)


def prepend_complement(probability: Expression) -> Expression:
    """Return (1 - p, p) for a single `probability` p."""
    return concatenate_expressions([probability.scale(-1, 1), probability])
