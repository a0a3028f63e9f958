"""`Background`: a private, weighted copy of the background rows."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skshap.inputs import RowReader
from skshap.paths import TreePaths
from skshap.utils.arrays import Array, compute_offsets

# A background up to this size is one dense matrix. A larger one is stored in segments, compressed if they are sparse.
_MAX_CONTIGUOUS_BYTES = 32 * 2**20
_BATCH_BYTES = 16 * 2**20


@dataclass(frozen=True, eq=False)
class _SparseSegment:
    """Rows in which most entries equal `fill_value`. Slicing by rows returns a dense matrix."""

    shape: tuple[int, ...]
    fill_value: float
    flat_indices: Array
    values: Array

    @property
    def nbytes(self) -> int:
        return self.flat_indices.nbytes + self.values.nbytes

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        column_count = self.shape[1]
        first, last = self.flat_indices.searchsorted([start * column_count, stop * column_count])
        matrix = np.full((stop - start, column_count), self.fill_value, self.values.dtype)
        matrix.ravel()[self.flat_indices[first:last] - start * column_count] = self.values[first:last]
        return matrix


type _Segment = Array | _SparseSegment


def _compress_segment(matrix: Array) -> _Segment:
    """Return `matrix` in sparse form if that is smaller. Sparse input is read with implicit zeros or NaN."""
    for fill_value, is_stored in ((0.0, matrix != 0), (np.nan, ~np.isnan(matrix))):
        if np.count_nonzero(is_stored) * (8 + matrix.itemsize) < matrix.nbytes:
            return _SparseSegment(matrix.shape, fill_value, np.flatnonzero(is_stored), matrix[is_stored])
    return matrix


def _require_writable(array: Array) -> Array:
    """A memory-mapped pickle holds read-only arrays, for which Numba would compile kernels again."""
    return np.require(np.asarray(array), requirements=["C", "W"])


class Background:
    """Background rows as the model reads them. Its memory is proportional to the number of stored entries.

    Attributes:
        weights: (rows,) positive weights that sum to one.
        row_count: The number of rows.
        column_count: The number of columns, one for each feature that the model uses.
        tree_samples: (trees, rows per tree) The indices of each tree's own rows, which have equal weights. It is None
            if all trees share all rows.
        rows_per_tree: The number of rows that each tree is explained against.
    """

    def __init__(self, segments: Sequence[_Segment], weights: Array, tree_samples: Array | None = None) -> None:
        self._segments = [
            _require_writable(segment) if isinstance(segment, np.ndarray) else segment for segment in segments
        ]
        self._offsets = compute_offsets([segment.shape[0] for segment in segments]).tolist()
        self.weights = _require_writable(weights)
        self.row_count = len(weights)
        self.column_count = segments[0].shape[1]
        self.tree_samples = None if tree_samples is None else _require_writable(tree_samples)
        self.rows_per_tree = self.row_count if tree_samples is None else tree_samples.shape[1]

    @classmethod
    def from_reader(
        cls, reader: RowReader, row_indices: Array, weights: Array, tree_samples: Array | None = None
    ) -> Background:
        """Copy some rows of `reader`.

        Args:
            reader: The table of background rows. It is read once, in batches.
            row_indices: The rows to copy, in increasing order. There must be at least one.
            weights: A positive weight for each of `row_indices`. They are divided by their sum.
            tree_samples: Each tree's own rows, as positions in `row_indices`.
        """
        is_small = len(row_indices) * len(reader.columns) * 8 <= _MAX_CONTIGUOUS_BYTES
        segments: list[Any] = []
        for rows, batch in reader.iter_host_batches():
            first, last = np.searchsorted(row_indices, [rows.start, rows.stop])
            if last > first:
                matrix = batch[row_indices[first:last] - rows.start]
                segments.append(matrix if is_small else _compress_segment(matrix))
        if is_small and len(segments) > 1:
            segments = [np.concatenate(segments)]
        return cls(segments, weights / weights.sum(), tree_samples)

    @classmethod
    def from_arrays(
        cls, segments: Sequence[Any], weights: Array, tree_samples: Array | None = None, *, paths: TreePaths
    ) -> Background:
        """Restore the result of `export_arrays` for the model `paths`."""
        column_count = len(paths.used_features)
        restored = [_SparseSegment(**segment) if isinstance(segment, dict) else segment for segment in segments]
        shapes = [segment.shape for segment in restored]
        # The kernels do not check their indices.
        if {shape[1:] for shape in shapes} != {(column_count,)} or weights.shape != (sum(s[0] for s in shapes),):
            raise ValueError(f"segments of the shapes {shapes} do not fit {weights.size} weights and the model.")
        if tree_samples is not None:
            has_model_shape = tree_samples.ndim == 2 and len(tree_samples) == paths.n_trees and tree_samples.size
            if not (has_model_shape and np.isin(tree_samples, np.arange(len(weights))).all()):
                raise ValueError(f"tree_samples do not fit {paths.n_trees} trees and {len(weights)} background rows.")
            tree_samples = tree_samples.astype(np.int64)
        return cls(restored, weights, tree_samples)

    def export_arrays(self) -> dict[str, Any]:
        """Return the arguments of `from_arrays` as arrays, and a sparse segment as a dict of its fields."""
        segments = tuple(segment if isinstance(segment, np.ndarray) else vars(segment) for segment in self._segments)
        return {"segments": segments, "weights": self.weights, "tree_samples": self.tree_samples}

    def __reduce__(self) -> tuple[Any, ...]:
        return Background, (self._segments, self.weights, self.tree_samples)

    @property
    def nbytes(self) -> int:
        return sum(segment.nbytes for segment in self._segments)

    @property
    def has_equal_weights(self) -> bool:
        return bool(self.weights.min() == self.weights.max())

    @property
    def max_batch_rows(self) -> int:
        """The number of rows that one `read` should cover to keep its result small."""
        return max(_BATCH_BYTES // (8 * self.column_count + 1), 1)

    def read(self, rows: slice) -> Array:
        """Return the dense (rows, columns) matrix of a non-empty range of rows. The caller must not write to it."""
        start, stop, _ = rows.indices(self.row_count)
        first = bisect.bisect_right(self._offsets, start) - 1
        last = bisect.bisect_left(self._offsets, stop)
        parts = [
            self._segments[index][max(start - self._offsets[index], 0) : stop - self._offsets[index]]
            for index in range(first, last)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def take(self, row_indices: Array) -> Array:
        """Return the dense matrix of the rows `row_indices`."""
        if len(self._segments) == 1 and isinstance(self._segments[0], np.ndarray):
            return self._segments[0][row_indices]
        return np.concatenate([self.read(slice(index, index + 1)) for index in row_indices.tolist()])

    def iter_slices(self, batch_rows: int) -> Iterator[slice]:
        """Yield consecutive ranges of at most `batch_rows` rows."""
        for start in range(0, self.row_count, batch_rows):
            yield slice(start, min(start + batch_rows, self.row_count))

    def recount_covers(self, paths: TreePaths) -> TreePaths:
        """Return the same trees, with the weight of the background rows that reach each node as its cover."""
        slices = self.iter_slices(self.max_batch_rows)
        return paths.recount_covers((self.read(rows), self.weights[rows]) for rows in slices)
