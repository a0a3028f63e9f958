"""The additivity check: the values of a few rows must sum to the reference prediction minus the base value."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from skshap.attribution import AttributionRequest, RowContext
from skshap.engine.outputs import OutputSelection
from skshap.errors import SelfCheckError
from skshap.jit import keyed_kernel
from skshap.utils.arrays import Array

# The (rows, outputs) outputs, the (rows or 1, outputs) base values, and the tolerance.
type ExpectedSums = tuple[Array, Array, float]

# This many calls of one row are checked at first and after a failure, and then one in so many.
_SINGLE_ROW_PERIOD = 64


class AdditivityCheck:
    def __init__(self, selection: OutputSelection, request: AttributionRequest) -> None:
        self._selection = selection
        self._single_row_count = 0
        self._has_errors = request.has_errors
        split_count = len(selection.paths.left) // 2 * selection.paths.value.shape[1]
        self._relative_tolerance = 1e-10 if request.dtype == "float64" else 5e-7 * math.sqrt(split_count + 64)

    def is_due_for_single_row(self) -> bool:
        """Count a call of one row, and return whether to check it. A check would add up to a quarter to every call."""
        self._single_row_count += 1
        return self._single_row_count <= _SINGLE_ROW_PERIOD or not self._single_row_count % _SINGLE_ROW_PERIOD

    @cached_property
    def _default_base_values(self) -> Array:
        return np.ascontiguousarray(self._selection.get_expected_value()[None])

    def compute_expected(self, matrix: Array, context: RowContext) -> ExpectedSums:
        """Predict some rows with `TreePaths`, which shares no code with the algorithms."""
        selection = self._selection
        outputs = selection.compute_outputs(selection.paths.predict_matrix(matrix, selection.tree_count), context)
        if context.is_empty:
            base_values = self._default_base_values
        else:
            base_values = selection.compute_base_values(len(matrix), context)
        scale = selection.magnitude
        if selection.inverse_link is not None:
            scale = (1 + scale) * (abs(outputs) + abs(base_values)).max(initial=1)
        elif context.base_margin is not None:
            scale += abs(context.base_margin).max()
        return np.ascontiguousarray(outputs), base_values, self._relative_tolerance * scale

    def verify(self, values: Array, expected: ExpectedSums, stop_row: int) -> None:
        """Raise `SelfCheckError` unless the `values` of the last rows before `stop_row` have the expected sums."""
        if self._has_errors:
            values = values[:, : values.shape[1] // 2].copy()
        row, error = _find_first_violation(values.dtype, values, *expected)
        if row >= 0:
            self._single_row_count = 0
            raise SelfCheckError(
                f"The values of row {stop_row - len(values) + row} miss the model's output by {error:.3g}. "
                "This is an error in skshap or in the hardware; please report it."
            )


@keyed_kernel
def _find_first_violation(values: Array, outputs: Array, base_values: Array, tolerance: float) -> tuple[int, float]:
    """Return the first row with abs(base value + sum of values - output) > tolerance, and that error; else -1.

    `values` is (rows, entries * outputs). `ExpectedSums` gives the other shapes.
    """
    output_count = outputs.shape[1]
    for row in range(len(outputs)):
        for output in range(output_count):
            error = base_values[row % len(base_values), output] - outputs[row, output]
            for entry in range(output, values.shape[1], output_count):
                error += values[row, entry]
            if not abs(error) <= tolerance:
                return row, abs(error)
    return -1, 0.0
