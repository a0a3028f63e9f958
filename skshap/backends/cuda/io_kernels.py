"""The kernels of a tile itself: quantizing its rows, projecting its accumulators, and reducing the result."""

from __future__ import annotations

import numpy as np

from skshap.backends import moments
from skshap.backends.cuda.source import CudaKernel
from skshap.backends.cuda.structs import ArgumentStruct
from skshap.compiler import quantization
from skshap.jit import kernel
from skshap.utils.arrays import Array

QUANTIZE_ARGUMENTS = ArgumentStruct(
    "QuantizeArguments",
    matrix="const INPUT_TYPE*",  # (row_count, matrix_column_count)
    row_count="i64",
    matrix_column_count="i64",
    column_sources="const int*",  # This field and the next three are those of `FeatureQuantizer`.
    thresholds="const double*",
    threshold_offsets="const i64*",
    lowest_code="double",
    features="int*",  # (column_count, row_stride)
    column_count="i64",
    accumulators="u64*",  # (accumulator_count, row_stride)
    accumulator_count="i64",
    row_stride="i64",
)
_QUANTIZE_CONSTANTS = (
    "MISSING_LEFT",
    "ZERO_MISSING",
    "CATEGORY_CODES",
    "MODE_COUNT",
    "MISSING_SENTINEL",
    "MISSING_LEFT_CODE",
    "INVALID_CODE",
    "CODE_LIMIT",
    "ZERO_THRESHOLD",
)
QUANTIZE_KERNEL = CudaKernel(
    "quantize_rows",
    __package__,
    "kernels/quantize.cu",
    [QUANTIZE_ARGUMENTS],
    constants={name: getattr(quantization, name) for name in _QUANTIZE_CONSTANTS},
)

PROJECT_ARGUMENTS = ArgumentStruct(
    "ProjectArguments",
    positions="const i64*",  # This field and the next three are those of `OutputProjection`.
    offsets="const i64*",
    sources="const i64*",
    factors="const double*",
    entry_count="i64",
    accumulators="const ACCUMULATOR_TYPE*",  # (accumulators, row_stride)
    row_stride="i64",
    out="RESULT_TYPE*",  # (row_count, out_column_count)
    row_count="i64",
    out_column_count="i64",
)
PROJECT_KERNEL = CudaKernel("project_rows", __package__, "kernels/project.cu", [PROJECT_ARGUMENTS])

MOMENT_ARGUMENTS = ArgumentStruct(
    "MomentArguments",
    values="const double*",  # (rows, entry_count)
    entry_count="i64",
    row_order="const i64*",  # This field and the next are those of `RowSegments`.
    offsets="const i64*",
    segment_count="i64",
    moments="double*",  # (segment_count, MOMENT_COUNT, entry_count)
)
MOMENT_KERNEL = CudaKernel(
    "reduce_segments",
    __package__,
    "kernels/moments.cu",
    [MOMENT_ARGUMENTS],
    constants={name: getattr(moments, name) for name in ("ABSOLUTE_SUM", "MEAN", "SQUARED_DEVIATIONS", "MOMENT_COUNT")},
)


@kernel
def scatter_columns(packed: Array, positions: Array, out: Array) -> None:
    """out[row, positions[i]] = packed[row, i], on the host. `packed` is (rows, positions), `out` (rows, entries)."""
    for row in range(len(out)):
        for entry in range(len(positions)):
            out[row, np.uint64(positions[entry])] = packed[row, entry]
