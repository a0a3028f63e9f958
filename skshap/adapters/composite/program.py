"""Compiles expressions to margins, which are sums of trees, and to programs that compute the rest from them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skshap.adapters.composite.expressions import Expression, FunctionSource, TreeSource
from skshap.adapters.composite.functions import FUNCTION_PRECISION, Function
from skshap.utils.arrays import AnyArray, Array, compute_offsets, get_array_module

# Two weighted sums of trees share a margin if their normalized weights agree to this many decimals.
_KEY_DECIMALS = 14


class Term(NamedTuple):
    """`weight` times entry `row` of an operand. Operand 0 is the margins, and operand i the result of call i - 1."""

    operand: int
    row: int
    weight: float


class LinearForm(NamedTuple):
    terms: tuple[Term, ...]
    offset: float


@dataclass(frozen=True, eq=False)
class Program:
    """A function from (margins, ...) arrays to (outputs, ...) arrays.

    Attributes:
        calls: Each function with its argument, in the order of evaluation.
        outputs: The result.
    """

    calls: tuple[tuple[Function, tuple[LinearForm, ...]], ...]
    outputs: tuple[LinearForm, ...]

    @cached_property
    def is_complementary(self) -> bool:
        """Whether the outputs are 1 - p and p."""
        if len(self.outputs) != 2:
            return False
        first, second = self.outputs
        negated_terms = tuple(term._replace(weight=-term.weight) for term in second.terms)
        return first == (negated_terms, 1 - second.offset)

    @cached_property
    def _overwritable_arguments(self) -> list[bool]:
        """For each call, whether its argument is a new array, or a result that nothing else reads."""
        arguments = [argument for _, argument in self.calls]
        read_counts = Counter(term[:2] for forms in (*arguments, self.outputs) for form in forms for term in form.terms)
        return [
            not _is_slice(forms) or all(terms[0].operand and read_counts[terms[0][:2]] == 1 for terms, _ in forms)
            for forms in arguments
        ]

    def evaluate(self, margins: AnyArray) -> AnyArray:
        """Return the outputs for NumPy or CuPy `margins`, which are left unchanged."""
        operands = [margins]
        for (function, argument), is_overwritable in zip(self.calls, self._overwritable_arguments, strict=True):
            x = _evaluate_forms(argument, operands)
            operands.append(function.apply_in_place(x) if is_overwritable else function(x))
        return _evaluate_forms(self.outputs, operands)

    def evaluate_with_error(self, margins: Array, tolerance: Array) -> tuple[Array, Array]:
        """Return the outputs, and their error in a model whose own `margins` are within `tolerance` of these."""
        operands = [margins]
        errors = [np.broadcast_to(tolerance, margins.shape)]
        for function, argument in self.calls:
            x = _evaluate_forms(argument, operands)
            x_error = _propagate_errors(argument, operands, errors)
            y = function(x)
            y_error = function.estimate_rounding_error(x, y)
            for row in range(len(x)):
                step = np.where(np.arange(len(x))[:, None] == row, x_error, 0.0)
                y_error += np.maximum(abs(function(x - step) - y), abs(function(x + step) - y))
            operands.append(y)
            errors.append(y_error)
        return _evaluate_forms(self.outputs, operands), _propagate_errors(self.outputs, operands, errors)


def _is_slice(forms: Sequence[LinearForm]) -> bool:
    """Return whether `forms` only select consecutive entries of one operand."""
    if not forms[0].terms:
        return False
    operand, start, _ = forms[0].terms[0]
    return all(form == (((operand, start + index, 1.0),), 0.0) for index, form in enumerate(forms))


def _evaluate_forms(forms: Sequence[LinearForm], operands: list[AnyArray]) -> AnyArray:
    if _is_slice(forms):
        operand, start, _ = forms[0].terms[0]
        return operands[operand][start : start + len(forms)]
    xp = get_array_module(operands[0])
    result = xp.empty((len(forms), *operands[0].shape[1:]))
    for out, (terms, offset) in zip(result, forms, strict=True):
        if not terms:
            out.fill(offset)
            continue
        # The sum is kept in units of the latest weight. That needs no temporary array, and one product for a mean.
        total = operands[terms[0].operand][terms[0].row]
        for previous, term in itertools.pairwise(terms):
            if previous.weight != term.weight:
                total = xp.multiply(total, previous.weight / term.weight, out=out)
            total = xp.add(total, operands[term.operand][term.row], out=out)
        xp.multiply(total, terms[-1].weight, out=out)
        if offset:
            out += offset
    return result


def _propagate_errors(forms: Sequence[LinearForm], operands: list[Array], errors: list[Array]) -> Array:
    result = np.empty((len(forms), *operands[0].shape[1:]))
    for out, (terms, offset) in zip(result, forms, strict=True):
        out.fill(FUNCTION_PRECISION * abs(offset))
        for operand, row, weight in terms:
            out += abs(weight) * (errors[operand][row] + FUNCTION_PRECISION * abs(operands[operand][row]))
    return result


class ProgramCompiler:
    """Collects the margins of several programs over the same `sources`."""

    def __init__(self, sources: Sequence[TreeSource]) -> None:
        offsets = compute_offsets([source.size for source in sources])
        self._span_by_source = {source: slice(*offsets[index : index + 2]) for index, source in enumerate(sources)}
        self._column_count = offsets[-1]
        self._margins: list[tuple[Array, float]] = []
        self._index_by_direction: dict[bytes, int] = {}

    def add_margins(self, expression: Expression) -> None:
        """Make each entry of a linear `expression` a margin."""
        for weights, offset in zip(self._gather_tree_weights(expression), expression.offset, strict=True):
            self._index_by_direction.setdefault(_get_direction(weights), len(self._margins))
            self._margins.append((weights, offset))

    def get_margins(self) -> Expression:
        """Return the margins of all programs so far. There is at least one, and every source has weights."""
        weights, offsets = zip(*(self._margins or [(np.zeros(self._column_count), 0.0)]), strict=True)
        matrix = np.array(weights)
        return Expression({source: matrix[:, span] for source, span in self._span_by_source.items()}, np.array(offsets))

    def compile_program(self, expression: Expression) -> Program:
        """Return the program of `expression`, and add the margins that it needs."""
        arguments: dict[FunctionSource, tuple[int, tuple[LinearForm, ...]]] = {}

        def compile_forms(vector: Expression) -> tuple[LinearForm, ...]:
            function_terms: list[list[Term]] = [[] for _ in range(vector.size)]
            for source, matrix in vector.weights.items():
                if isinstance(source, FunctionSource):
                    if source not in arguments:
                        argument = compile_forms(source.argument)
                        arguments[source] = (len(arguments) + 1, argument)
                    for index, row in np.argwhere(matrix).tolist():
                        function_terms[index].append(Term(arguments[source][0], row, float(matrix[index, row])))
            sums = map(self._compile_sum, self._gather_tree_weights(vector), vector.offset.tolist())
            return tuple(
                LinearForm((*form.terms, *terms), form.offset) for form, terms in zip(sums, function_terms, strict=True)
            )

        outputs = compile_forms(expression)
        return Program(tuple((source.function, argument) for source, (_, argument) in arguments.items()), outputs)

    def _gather_tree_weights(self, expression: Expression) -> Array:
        """Return the (size, raw outputs of all sources) weights."""
        weights = np.zeros((expression.size, self._column_count))
        for source, matrix in expression.weights.items():
            if isinstance(source, TreeSource):
                weights[:, self._span_by_source[source]] = matrix
        return weights

    def _compile_sum(self, weights: Array, offset: float) -> LinearForm:
        """Return a weighted sum of trees in terms of a margin that is proportional to it."""
        if not weights.any():
            return LinearForm((), offset)
        index = self._index_by_direction.setdefault(_get_direction(weights), len(self._margins))
        if index == len(self._margins):
            self._margins.append((weights, offset))
        margin_weights, margin_offset = self._margins[index]
        pivot = abs(weights).argmax()
        factor = float(weights[pivot] / margin_weights[pivot])
        return LinearForm((Term(0, index, factor),), float(offset - factor * margin_offset))


def _get_direction(weights: Array) -> bytes:
    """Return a key that proportional `weights` share."""
    columns = np.flatnonzero(weights)
    return columns.tobytes() + (weights[columns] / weights[columns[:1]]).round(_KEY_DECIMALS).tobytes()
