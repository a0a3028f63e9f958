"""Rows and thresholds as integers, so that a numeric split is one comparison and a categorical split one bit test.

Each mode in which splits read a feature has its own quantized column:

                  a value                             missing goes left     missing goes right, or no valid code
    float32       its bits, ordered like the value    -MISSING_SENTINEL     MISSING_SENTINEL
    float64       the number of thresholds below it   -MISSING_SENTINEL     MISSING_SENTINEL
    categorical   its code                            MISSING_LEFT_CODE     INVALID_CODE
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from skshap.attribution import Background
from skshap.jit import inline_helper, kernel, keyed_kernel
from skshap.jit.simd import (
    allocate_stack_vectors,
    allocate_vectors,
    get_lane_count,
    get_scalar_pointer,
    get_vector_pointer,
)
from skshap.paths.traversal import ZERO_THRESHOLD
from skshap.utils.arrays import Array, compute_offsets

# A column source is MODE_COUNT * (the column of the input matrix) + the sum of these mode flags.
MISSING_LEFT, ZERO_MISSING, CATEGORY_CODES = 1, 2, 4
MODE_COUNT = 8
MISSING_SENTINEL = 2**31 - 1
MISSING_LEFT_CODE, INVALID_CODE = -1, -2
CODE_LIMIT = 2.0**30
# With this many rows per vector, features have 16 bits where they fit, so that a vector fills one 512-bit register.
DEFAULT_LANE_COUNT = 32
_INT16_MISSING_SENTINEL = 2**15 - 1
_MAGNITUDE_BITS = 2**31 - 1
_BACKGROUND_BATCH_BYTES = 16 * 2**20


class FeatureQuantizer(NamedTuple):
    """Converts a matrix from a `RowReader` to the quantized features that the splits compare."""

    column_sources: Array  # (columns,)
    lowest_code: float  # See `TreePaths.lowest_code`.
    thresholds: Array | None  # For float64 input, the distinct thresholds of each column in increasing order.
    threshold_offsets: Array | None  # (columns + 1,)
    fits_int16: bool

    @property
    def column_count(self) -> int:
        return len(self.column_sources)

    @property
    def input_dtype(self) -> str:
        return "float32" if self.thresholds is None else "float64"

    def quantize(self, matrix: Array, lane_count: int) -> Array:
        """Return (row blocks, columns) vectors of `lane_count` rows. Lanes past the last row repeat that row."""
        is_int16 = lane_count == DEFAULT_LANE_COUNT and self.fits_int16
        shape = -(-len(matrix) // lane_count), len(self.column_sources)
        features = allocate_vectors(shape, np.int16 if is_int16 else np.int32, lane_count, zeroed=False)
        # Numba would compile separate kernels for read-only and writable input.
        matrix = np.ascontiguousarray(matrix).view()
        matrix.setflags(write=False)
        type_key = matrix.dtype, features.dtype, self.thresholds is None
        _quantize_rows(type_key, self, matrix, _INT16_MISSING_SENTINEL if is_int16 else MISSING_SENTINEL, features)
        return features

    def compute_codes(self, matrix: Array) -> Array:
        """Return the quantized features as a (columns, rows) int32 matrix."""
        return self.quantize(matrix, 1)["lanes"][:, :, 0].T.copy()

    def iter_background_batches(self, background: Background) -> Iterator[tuple[slice, Array]]:
        """Yield ranges of background rows of bounded size, each with its features in `DEFAULT_LANE_COUNT` lanes."""
        batch_rows = min(_BACKGROUND_BATCH_BYTES // (8 * self.column_count + 1), 2 * background.max_batch_rows)
        for rows in background.iter_slices(max(batch_rows, DEFAULT_LANE_COUNT)):
            yield rows, self.quantize(background.read(rows), DEFAULT_LANE_COUNT)


def quantize_thresholds(
    thresholds: Array, columns: Array, column_sources: Array, lowest_code: float, dtype: str
) -> tuple[Array, FeatureQuantizer]:
    """Return each split's quantized threshold, and the quantizer for rows of `dtype`.

    `thresholds` and `columns` have one entry per split.
    """
    if dtype == "float32":
        codes = np.empty(len(thresholds), np.int32)
        _floor_thresholds(thresholds, codes)
        return codes, FeatureQuantizer(column_sources, lowest_code, None, None, fits_int16=False)
    values, value_ranks = np.unique(thresholds, return_inverse=True)
    keys, key_ranks = np.unique(columns.astype(np.int64) << 32 | value_ranks, return_inverse=True)
    counts = np.bincount(keys >> 32, minlength=len(column_sources))
    offsets = compute_offsets(counts)
    fits_int16 = bool(counts.max(initial=0) <= _INT16_MISSING_SENTINEL and not (column_sources & CATEGORY_CODES).any())
    quantizer = FeatureQuantizer(column_sources, lowest_code, values[keys & 0xFFFFFFFF], offsets, fits_int16)
    return key_ranks - offsets[columns], quantizer


@inline_helper
def _order_float32(value: float) -> Any:
    """Return an integer that is ordered like `value` as a float32. Adjacent values give adjacent integers."""
    bits = np.float32(value).view(np.int32)
    return -(bits & _MAGNITUDE_BITS) if bits < 0 else bits


@kernel
def _floor_thresholds(thresholds: Array, codes: Array) -> None:
    """codes[i] = the code of the largest float32 that is not above thresholds[i]."""
    for index in range(len(codes)):
        codes[index] = _order_float32(thresholds[index]) - (np.float32(thresholds[index]) > thresholds[index])


@inline_helper
def _rank_values(values: Any, lane_count: int, thresholds: Array | None, offsets: Any, column: int, ranks: Any) -> None:
    """Write integers that compare with the column's quantized thresholds as `values` do with the original ones."""
    if thresholds is None:
        for lane in range(lane_count):
            ranks[lane] = _order_float32(values[lane])
    else:
        column_thresholds = get_scalar_pointer(thresholds) + offsets[column]
        remaining = offsets[column + 1] - offsets[column]
        for lane in range(lane_count):
            ranks[lane] = 0
        while remaining:  # This is a branch-free binary search in every lane.
            half = (remaining + 1) >> 1
            for lane in range(lane_count):
                ranks[lane] += half * ((column_thresholds + (remaining >> 1))[ranks[lane]] < values[lane])
            remaining >>= 1


@keyed_kernel
def _quantize_rows(quantizer: FeatureQuantizer, matrix: Array, missing_sentinel: int, features: Array) -> None:
    """features[block, column][lane] = quantize(matrix[block * lanes + lane, the column's source]).

    `matrix` is (rows, used features), and `features` is (row blocks, columns) vectors.
    """
    sources = quantizer.column_sources
    vectors = get_vector_pointer(features)
    lane_count = get_lane_count(vectors)
    row_stride = matrix.shape[1]
    values = get_scalar_pointer(allocate_stack_vectors(1, matrix, vectors))
    codes = get_scalar_pointer(allocate_stack_vectors(1, sources, vectors))
    for block in range(len(features)):
        last_lane = len(matrix) - 1 - block * lane_count
        for column in range(len(sources)):
            mode = sources[column] % MODE_COUNT
            source = get_scalar_pointer(matrix) + (block * lane_count * row_stride + sources[column] // MODE_COUNT)
            target = get_scalar_pointer(vectors + (block * len(sources) + column))
            for lane in range(lane_count):
                values[lane] = source[min(lane, last_lane) * row_stride]
            if mode & CATEGORY_CODES:
                missing_code = MISSING_LEFT_CODE if mode & MISSING_LEFT else INVALID_CODE
                for lane in range(lane_count):
                    is_valid = quantizer.lowest_code <= values[lane] < CODE_LIMIT
                    codes[lane] = np.int32(values[lane] if is_valid else np.float64(INVALID_CODE))
            else:
                missing_code = -missing_sentinel if mode & MISSING_LEFT else missing_sentinel
                _rank_values(values, lane_count, quantizer.thresholds, quantizer.threshold_offsets, column, codes)
            # The comparison below is false for NaN, whatever the threshold.
            zero_threshold = ZERO_THRESHOLD if mode & ZERO_MISSING else -1.0
            for lane in range(lane_count):
                code = codes[lane]
                target[lane] = code if abs(values[lane]) > zero_threshold else missing_code
