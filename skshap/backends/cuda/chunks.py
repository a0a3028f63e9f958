"""Divides the work for a row into chunks of about equal cost, so that a few rows can still fill a GPU."""

from __future__ import annotations

import numpy as np

from skshap.utils.arrays import Array

# A chunk is a range of work items, such as trees, that belong to one output. One thread block runs it.
CHUNK = np.dtype(
    [
        ("first_item", "i8"),
        ("stop_item", "i8"),
        ("first_accumulator", "i4"),  # The range of that output's value accumulators.
        ("stop_accumulator", "i4"),
        ("parameter_offset", "i4"),  # A range of kernel parameters that all items of the chunk share.
        ("parameter_count", "i4"),
        ("partition", "i4"),  # Several chunks can have the same items, and divide another loop between them.
        ("partition_count", "i4"),
    ],
    align=True,
)


def create_unit_chunks(outputs: Array, accumulator_offsets: Array, item_offsets: Array | None = None) -> Array:
    """Return one chunk per entry of `outputs`. Each has a single item, unless `item_offsets` delimits more."""
    item_offsets = np.arange(len(outputs) + 1) if item_offsets is None else item_offsets
    chunks = np.zeros(len(outputs), CHUNK)
    chunks["first_item"] = item_offsets[:-1]
    chunks["stop_item"] = item_offsets[1:]
    chunks["first_accumulator"] = accumulator_offsets[outputs]
    chunks["stop_accumulator"] = accumulator_offsets[outputs + 1]
    return chunks


def merge_chunks(unit_chunks: Array, costs: Array, requested_count: int, max_partition_count: int) -> Array:
    """Merge consecutive chunks into about `requested_count` chunks. If there are too few, partition each.

    The chunks of an output are adjacent, so that its accumulators stay in the cache, with the most costly first.
    """
    cumulative_costs = np.cumsum(costs, dtype=np.float64)
    bins = ((cumulative_costs - costs / 2) * (requested_count / cumulative_costs[-1])).astype(np.int64)
    keys = np.stack([bins, unit_chunks["first_accumulator"], unit_chunks["parameter_offset"]])
    starts = np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0))
    chunks = unit_chunks[starts]
    chunks["stop_item"] = unit_chunks["stop_item"][np.append(starts[1:], len(costs)) - 1]
    chunks["partition_count"] = partition_count = min(max(requested_count // len(chunks), 1), max_partition_count)
    chunks = chunks[np.lexsort((-np.add.reduceat(costs, starts), chunks["first_accumulator"]))].repeat(partition_count)
    chunks["partition"] = np.arange(len(chunks)) % partition_count
    return chunks
