"""The moments of values by cohort: the absolute sum, the mean and the sum of squared deviations from that mean.

Rows are reduced in short segments, whose moments are then merged. No step subtracts two large sums of squares, so the
variance stays accurate where the mean is much larger than the spread. `cuda/kernels/moments.cu` is the GPU's kernel.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skshap.jit import kernel
from skshap.utils.arrays import Array

# These are the indices on the second axis of an array of moments.
ABSOLUTE_SUM, MEAN, SQUARED_DEVIATIONS = range(3)
MOMENT_COUNT = 3
_MAX_SEGMENT_ROWS = 256


class RowSegments(NamedTuple):
    """Segment i is the rows `row_order[offsets[i]:offsets[i + 1]]`, which all belong to the cohort `cohorts[i]`."""

    row_order: Array
    offsets: Array
    cohorts: Array


def split_segments(cohort_indices: Array) -> RowSegments:
    """Return the segments of rows with the given cohorts."""
    row_order = np.argsort(cohort_indices, kind="stable")
    sorted_indices = cohort_indices[row_order]
    is_boundary = np.ones(len(row_order) + 1, bool)
    np.not_equal(sorted_indices[1:], sorted_indices[:-1], out=is_boundary[1:-1])
    is_boundary[::_MAX_SEGMENT_ROWS] = True
    offsets = np.flatnonzero(is_boundary)
    return RowSegments(row_order, offsets, sorted_indices[offsets[:-1]].astype(np.int64))


def compute_segment_moments(values: Array, segments: RowSegments) -> Array:
    """Return the (segments, MOMENT_COUNT, entries) moments of C-contiguous float64 (rows, entries) `values`."""
    moments = np.zeros((len(segments.cohorts), MOMENT_COUNT, values.shape[1]))
    _reduce_segments(values, segments.row_order, segments.offsets, moments)
    return moments


@kernel
def _reduce_segments(values: Array, row_order: Array, offsets: Array, moments: Array) -> None:
    """Fill the zeroed `moments`. The sums are of the differences from a segment's first row, which are small."""
    for segment in range(len(moments)):
        first_row = values[row_order[offsets[segment]]]
        for position in range(offsets[segment], offsets[segment + 1]):
            row = values[row_order[position]]
            for entry in range(len(row)):
                difference = row[entry] - first_row[entry]
                moments[segment, ABSOLUTE_SUM, entry] += abs(row[entry])
                moments[segment, MEAN, entry] += difference
                moments[segment, SQUARED_DEVIATIONS, entry] += difference * difference
        for entry in range(len(first_row)):
            mean_difference = moments[segment, MEAN, entry] / (offsets[segment + 1] - offsets[segment])
            moments[segment, SQUARED_DEVIATIONS, entry] -= mean_difference * moments[segment, MEAN, entry]
            moments[segment, MEAN, entry] = first_row[entry] + mean_difference


@kernel
def merge_moments(counts: Array, moments: Array, cohorts: Array, added_counts: Array, added_moments: Array) -> None:
    """Merge `added_moments[i]`, of `added_counts[i]` > 0 rows, into `moments[cohorts[i]]`, and update `counts`."""
    for index in range(len(cohorts)):
        cohort = cohorts[index]
        previous_count = counts[cohort]
        counts[cohort] += added_counts[index]
        added_fraction = added_counts[index] / counts[cohort]
        for entry in range(moments.shape[2]):
            difference = added_moments[index, MEAN, entry] - moments[cohort, MEAN, entry]
            between_means = difference * difference * previous_count * added_fraction
            moments[cohort, ABSOLUTE_SUM, entry] += added_moments[index, ABSOLUTE_SUM, entry]
            moments[cohort, MEAN, entry] += difference * added_fraction
            moments[cohort, SQUARED_DEVIATIONS, entry] += (
                added_moments[index, SQUARED_DEVIATIONS, entry] + between_means
            )
