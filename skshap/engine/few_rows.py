"""The values of calls that have too few rows to pay for compiling the trees."""

from __future__ import annotations

import contextlib

import numpy as np

from skshap.attribution import VALUE_INDICES, AttributionRequest, RowContext
from skshap.backends.cpu import CPU
from skshap.engine.additivity import AdditivityCheck
from skshap.engine.options import ExecutionOptions
from skshap.engine.outputs import OutputSelection
from skshap.engine.override import OVERRIDE_STACK, UNCOMPILED, ExecutionReport
from skshap.inputs import RowReader
from skshap.utils.arrays import Array
from skshap.utils.progress import ProgressBar


def has_few_rows(
    outputs: OutputSelection, request: AttributionRequest, row_count: int, options: ExecutionOptions
) -> bool:
    """Return whether `explain_few_rows` can compute a call on host rows, and is forced or faster than compiling."""
    if request.interactions or request.index not in VALUE_INDICES:
        return False
    override = OVERRIDE_STACK[-1]
    if override.algorithm is not None:
        return override.algorithm == UNCOMPILED and outputs.uncompiled is not None
    may_use_cpu = options.device == "cpu" or (options.device == "auto" and override.backend in (None, CPU))
    traversal = outputs.preferred_uncompiled if may_use_cpu else None
    return traversal is not None and traversal.is_faster_than_compiling(row_count)


def explain_few_rows(
    outputs: OutputSelection,
    request: AttributionRequest,
    reader: RowReader,
    context: RowContext,
    options: ExecutionOptions,
    is_checked: bool,
) -> Array:
    """Return the (rows, *request.shape) values, for a call that `has_few_rows`."""
    traversal = outputs.uncompiled
    assert traversal is not None
    matrix = reader.read_host_matrix()
    _, margin_positions, factors, _ = map(np.array, zip(*outputs.output_terms, strict=True))
    values = np.zeros((len(matrix), *request.shape), request.dtype)
    with contextlib.closing(ProgressBar(options.progress, len(matrix))) as progress:
        for row_index, row in enumerate(matrix):
            row_values = traversal.compute_values(row, request.index)[:, margin_positions] * factors
            values[row_index, traversal.players] = row_values + 0.0  # This turns each -0.0 into 0.0.
            progress.update(row_index + 1)
    if is_checked and request.is_additive:
        check = AdditivityCheck(outputs, request)
        check.verify(values.reshape(len(values), -1), check.compute_expected(matrix, context), len(values))
    for reports in OVERRIDE_STACK[-1].report_lists:
        reports.append(ExecutionReport(UNCOMPILED, None, CPU, 0.0))
    return values
