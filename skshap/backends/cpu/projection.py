"""Kernels that apply an `OutputProjection` to accumulators in SIMD lanes."""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.compiler.projection import OutputProjection
from skshap.jit import inline_helper, kernel, keyed_kernel
from skshap.jit.simd import (
    allocate_stack_vectors,
    fma,
    get_lane_count,
    get_scalar_pointer,
    get_vector_pointer,
    make_zero_vector,
    select,
    sum_lanes,
)
from skshap.utils.arrays import Array

# This many entries are computed together, so that each cache line of a row is written once.
_GROUP_SIZE = 16


@inline_helper
def _compute_entry(projection: OutputProjection, entry: int, accumulators: Any) -> Any:
    offsets = get_scalar_pointer(projection.offsets)
    sources = get_scalar_pointer(projection.sources)
    factors = get_scalar_pointer(projection.factors)
    total = make_zero_vector(accumulators)
    for term in range(offsets[entry], offsets[entry + 1]):
        total = fma(accumulators[sources[term]], factors[term], total)
    return total


@keyed_kernel
def project_rows(projection: OutputProjection, accumulators: Array, out: Array) -> None:
    """out[row, positions[i]] = the sum over the terms j of entry i of factors[j] * accumulators[row, sources[j]].

    `accumulators` is (row blocks, accumulators) vectors, and `out` is (rows, projection.size).
    """
    vectors = get_vector_pointer(accumulators)
    lane_count = get_lane_count(vectors)
    group = allocate_stack_vectors(_GROUP_SIZE, get_scalar_pointer(vectors), vectors)
    entry_count = len(projection.positions)
    for block in range(len(accumulators)):
        for first_entry in range(0, entry_count, _GROUP_SIZE):
            group_size = min(_GROUP_SIZE, entry_count - first_entry)
            positions = get_scalar_pointer(projection.positions) + first_entry
            for index in range(group_size):
                group[index] = _compute_entry(projection, first_entry + index, vectors + block * accumulators.shape[1])
            for lane in range(min(lane_count, len(out) - block * lane_count)):
                row = get_scalar_pointer(out) + (block * lane_count + lane) * out.shape[1]
                for index in range(group_size):
                    row[positions[index]] = get_scalar_pointer(group)[index * lane_count + lane]


@kernel
def add_absolute_values(projection: OutputProjection, accumulators: Array, row_count: int, sums: Array) -> None:
    """sums[i] += the sum over the rows of abs(entry i of the projection).

    `accumulators` is (row blocks, accumulators) vectors, and `sums` has one entry per position of the projection.
    """
    vectors = get_vector_pointer(accumulators)
    lane_count = get_lane_count(vectors)
    values = allocate_stack_vectors(1, get_scalar_pointer(vectors), vectors)
    for block in range(len(accumulators)):
        for entry in range(len(sums)):
            values[0] = _compute_entry(projection, entry, vectors + block * accumulators.shape[1])
            total = 0.0
            for lane in range(min(lane_count, row_count - block * lane_count)):
                total += abs(get_scalar_pointer(values)[lane])
            sums[entry] += total


@keyed_kernel
def sum_entries(projection: OutputProjection, accumulators: Array, row_count: int, sums: Array) -> None:
    """sums[i] = the sum over the rows of entry i of the projection. The shapes are those of `add_absolute_values`."""
    vectors = get_vector_pointer(accumulators)
    last_block = len(accumulators) - 1
    last_mask = ~np.uint64(0) >> np.uint64(64 - row_count + last_block * get_lane_count(vectors))
    for entry in range(len(sums)):
        total = select(last_mask, _compute_entry(projection, entry, vectors + last_block * accumulators.shape[1]), 0.0)
        for block in range(last_block):
            total = total + _compute_entry(projection, entry, vectors + block * accumulators.shape[1])
        sums[entry] = sum_lanes(total)
