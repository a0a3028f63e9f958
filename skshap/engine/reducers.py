"""Reducers: statistics over the rows, computed a tile at a time on the device that holds the tile."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from skshap.backends.base import Tile
from skshap.backends.moments import MOMENT_COUNT, RowSegments, compute_segment_moments, merge_moments, split_segments
from skshap.utils.arrays import AnyArray, Array, get_array_module


class Reducer:
    """The statistics of one call. Any thread may reduce some rows; the caller's thread adds those in row order.

    Attributes:
        positions: The entries of a row's flattened result that have statistics. All other entries are zero.
    """

    positions: Array

    def reset(self, positions: Array, xp: Any = np) -> None:
        """Set the statistics to those of no rows. `xp` is the array module of the input."""
        raise NotImplementedError

    def reduce_tile(self, tile: Tile, rows: slice) -> Any:
        """Return the partial result of a tile that holds the call's `rows`."""
        raise NotImplementedError

    def reduce_values(self, values: Array, rows: slice) -> Any:
        """Return the partial result of the call's `rows`, from their (rows, positions) values on the host."""
        raise NotImplementedError

    def add(self, partial_result: Any) -> None:
        """Add a partial result to the statistics."""
        raise NotImplementedError


class SumReducer(Reducer):
    """Sums the values, or with `is_absolute` their absolute values.

    Attributes:
        sums: The (positions,) sums, on the device of the input.
    """

    sums: AnyArray

    def __init__(self, *, is_absolute: bool) -> None:
        self._is_absolute = is_absolute

    def reset(self, positions: Array, xp: Any = np) -> None:
        self.positions = positions
        self.sums = xp.zeros(len(positions))

    def reduce_tile(self, tile: Tile, rows: slice) -> AnyArray:
        return tile.sum_absolute_values() if self._is_absolute else tile.sum_values()

    def reduce_values(self, values: Array, rows: slice) -> Array:
        return (abs(values) if self._is_absolute else values).sum(axis=0)

    def add(self, partial_result: AnyArray) -> None:
        self.sums += partial_result


def unpack_entries(positions: Array, packed: AnyArray, shape: tuple[int, ...]) -> AnyArray:
    """Return an array of `shape` that has `packed` at the flat `positions`, and otherwise zeros."""
    entries = get_array_module(packed).zeros(math.prod(shape))
    entries[positions] = packed
    return entries.reshape(shape)


class MomentReducer(Reducer):
    """Computes the statistics of `skshap.backends.moments`. `cohort_indices` has the cohort of each row.

    Attributes:
        counts: The number of rows in each cohort.
        moments: The (cohorts, MOMENT_COUNT, positions) moments, on the host.
    """

    counts: Array
    moments: Array

    def __init__(self, cohort_indices: Array, cohort_count: int) -> None:
        self._cohort_indices = cohort_indices
        self._cohort_count = cohort_count

    def reset(self, positions: Array, xp: Any = np) -> None:
        self.positions = positions
        self.counts = np.zeros(self._cohort_count, np.int64)
        self.moments = np.zeros((self._cohort_count, MOMENT_COUNT, len(positions)))

    def reduce_tile(self, tile: Tile, rows: slice) -> tuple[RowSegments, Array]:
        segments = split_segments(self._cohort_indices[rows])
        return segments, tile.compute_moments(segments)

    def reduce_values(self, values: Array, rows: slice) -> tuple[RowSegments, Array]:
        segments = split_segments(self._cohort_indices[rows])
        return segments, compute_segment_moments(np.ascontiguousarray(values), segments)

    def add(self, partial_result: tuple[RowSegments, Array]) -> None:
        segments, moments = partial_result
        merge_moments(self.counts, self.moments, segments.cohorts, np.diff(segments.offsets), moments)
