"""All constants by which algorithms and devices are selected. They affect speed and rounding, never correctness.

`python -m benchmarks.calibrate --write` measures the constants between the two markers and rewrites them. The
constants after the second marker are policies.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from skshap.backends.base import DeviceProfile


class CostCoefficients(NamedTuple):
    """Seconds per row for one unit of each kind of work, on one CPU core or on a whole GPU."""

    quadrature_point: float  # One split at one quadrature point.
    quadrature_point_float32: float
    table_index_step: float  # One split's contribution to the table indices.
    table_lookup: float  # Reading one vector from a table.
    pairwise_edge: float  # A row's visit to an edge, with one block of background rows.
    pairwise_leaf: float  # A row and a background row that reach a leaf together.
    class_edge: float  # The same two, where background rows with the same failure mask share their work.
    class_leaf: float
    coalition_leaf: float  # Adding a leaf to the table of subsets of one pair of rows.
    coalition_entry: float  # Summing, linking and weighting one entry of such a table.
    io_entry: float  # Reading one feature, or adding one term to the result.
    serial_split: float = 0.0  # This is not per row: it is the latency of a split, which bounds a call of few rows.
    class_listing: float = 0.0  # Nor is this: it is the time to list the classes of one split on a GPU.


# BEGIN MEASURED CONSTANTS
# Only the quadrature depends much on the width of the vector registers, which is the key in bytes.
CPU_QUADRATURE_POINT_SECONDS = {16: 8e-10, 32: 4.8e-10, 64: 1.9e-10}
CPU_FLOAT32_RATIO = 0.55
CPU_TABLE_INDEX_STEP_SECONDS = 8e-11
CPU_TABLE_LOOKUP_SECONDS = 6.5e-10
CPU_PAIRWISE_EDGE_SECONDS = 2.5e-9
CPU_PAIRWISE_LEAF_SECONDS = 3e-9
CPU_CLASS_EDGE_SECONDS = 2.1e-9
CPU_CLASS_LEAF_SECONDS = 2e-9
IO_ENTRY_SECONDS = 1e-9
# Tables are always built on the CPU.
COVER_ENTRY_SECONDS = 1.6e-8
BACKGROUND_ENTRY_SECONDS = 2.8e-8
# The next three are in units of another coefficient: quadrature points, quadrature points and pairwise leaves.
SAABAS_POINTS_PER_LEVEL = 8
INTERACTION_POINTS_PER_PLAYER = 0.18
PAIRWISE_LEAVES_PER_SLOPE = 15
# Up to a full batch, n rows take the pairwise kernel n ** PAIRWISE_BATCH_EXPONENT times as long as one.
PAIRWISE_BATCH_EXPONENT = 0.55
# n threads are n ** THREAD_SCALING_EXPONENT times as fast as one.
THREAD_SCALING_EXPONENT = 0.83
# The reference GPU is an H100. Other GPUs are scaled by their multiprocessor count.
GPU_MULTIPROCESSOR_COUNT = 132
GPU_QUADRATURE_POINT_SECONDS = 1.1e-12
GPU_QUADRATURE_POINT_FLOAT32_SECONDS = 6.5e-13
GPU_TABLE_INDEX_STEP_SECONDS = 2e-12
GPU_TABLE_LOOKUP_SECONDS = 1e-11
GPU_PAIRWISE_EDGE_SECONDS = 8e-11
GPU_PAIRWISE_LEAF_SECONDS = 7e-11
GPU_CLASS_EDGE_SECONDS = 1.5e-11
GPU_CLASS_LEAF_SECONDS = 4e-12
GPU_CLASS_LISTING_SECONDS = 1e-8
GPU_SERIAL_SPLIT_SECONDS = 4e-7
# Starting CUDA comprises importing CuPy, creating a context and loading cached kernels.
GPU_START_SECONDS = 0.3
GPU_CALL_SECONDS = 2e-4
# END MEASURED CONSTANTS

# Policy: a shorter call runs in the caller's thread. A longer one leaves that thread free to handle Ctrl-C.
MAX_INLINE_SECONDS = 0.002
# Policy: a short call uses fewer threads than it may, since starting and joining one takes about this long.
THREAD_START_SECONDS = 2e-4
# Policy: a thread is assumed to add speed only if it gets this many rows.
MIN_ROWS_PER_THREAD = 64
# Policy: a model with at least this many values in all its nodes is not compiled for a call of few rows, if its trees
# are this large and a path can have this many players, or if its leaves have this many values. For other models, a
# server's repeated calls would be much slower.
UNCOMPILED_MIN_VALUES = 2**16
UNCOMPILED_MIN_TREE_NODES = 512
UNCOMPILED_MIN_PLAYERS = 17
UNCOMPILED_MIN_LEAF_VALUES = 3
# Policy: what such a call costs per split and row, and what compiling costs per split and per value of its leaves.
# The unit is the uncompiled cost of one value. With a background, the cost per split grows with its rows.
UNCOMPILED_SPLIT_COST = 30
UNCOMPILED_PAIRWISE_SPLIT_COST = 10
UNCOMPILED_PAIR_COST = 0.2
COMPILE_SPLIT_COST = 80
COMPILE_VALUE_COST = 15
# Policy: tables up to this size are cached. Larger ones are built again for each batch of rows.
MAX_CACHED_TABLE_BYTES = 256 * 2**20
# Policy: a background's tables must pay off in the call that builds them. If they serve every leaf and are this
# small, they may instead pay off within this many rows. That keeps a server's single rows fast.
COMPLETE_TABLE_MAX_VECTORS_PER_SPLIT = 100
COMPLETE_TABLE_LIFETIME_ROWS = 256
# Policy: path-dependent values use tables only for a clear gain, which a smaller call never has.
COVER_TABLE_MIN_SPEEDUP = 1.15
COVER_TABLE_MIN_ROWS = 200
COVER_TABLE_MIN_SECONDS = 2e-3
# Policy: the same for tables under a link. A shorter call could not pay for finding the interpolation nodes.
LINK_TABLE_MIN_SPEEDUP = 1.4
LINK_TABLE_MIN_SECONDS = 0.02
# Policy, as a model of the caches: a lookup's cost grows by one for each so many entries of its table, up to a limit.
TABLE_ENTRIES_PER_CACHE_PENALTY = 512
MAX_LOOKUP_PENALTY = 3
# Policy, in the same way: adding a vector to its accumulators costs between these numbers of lookups, and grows by
# one for each so many accumulators.
MIN_SCATTER_LOOKUPS = 3
MAX_SCATTER_LOOKUPS = 16
ACCUMULATORS_PER_SCATTER_LOOKUP = 30
# Policy: a split's work that does not depend on the number of points counts as this many points.
QUADRATURE_OVERHEAD_POINTS = 0.5
# Policy: keeping each pair's values multiplies the cost of the pairwise traversal by this.
PAIR_VALUE_COST_RATIO = 2
# Policy: these constants select only the device and the tile size, since no other algorithm competes with coalitions.
CPU_COALITION_LEAF_SECONDS = 8e-9
CPU_COALITION_ENTRY_SECONDS = 6e-9
GPU_COALITION_LEAF_SECONDS = 8e-11
GPU_COALITION_ENTRY_SECONDS = 6e-11
# Policy: one permutation costs this fraction of a pair's leaves, and this many entries for each prefix.
PREFIX_LEAF_FRACTION = 0.25
ENTRIES_PER_PREFIX = 2
# Policy: these two are in quadrature points. They also select only the device and the tile size. Partial dependence
# costs the first for each split that a row visits, and the second for each grid point and margin.
DEPENDENCE_POINTS_PER_VISIT = {"cpu": 150, "cuda": 20}
DEPENDENCE_POINTS_PER_ENTRY = 10
# Policy: a GPU is limited by float64 arithmetic once that is this many times slower than float32.
MAX_HIDDEN_FLOAT64_SLOWDOWN = 4

REFERENCE_GPU = DeviceProfile("cuda", multiprocessor_count=GPU_MULTIPROCESSOR_COUNT, float64_slowdown=2)


@functools.cache
def get_cost_coefficients(device: DeviceProfile) -> CostCoefficients:
    if device.kind == "cpu":
        point_seconds = CPU_QUADRATURE_POINT_SECONDS[device.register_bytes]
        return CostCoefficients(
            quadrature_point=point_seconds,
            quadrature_point_float32=CPU_FLOAT32_RATIO * point_seconds,
            table_index_step=CPU_TABLE_INDEX_STEP_SECONDS,
            table_lookup=CPU_TABLE_LOOKUP_SECONDS,
            pairwise_edge=CPU_PAIRWISE_EDGE_SECONDS,
            pairwise_leaf=CPU_PAIRWISE_LEAF_SECONDS,
            class_edge=CPU_CLASS_EDGE_SECONDS,
            class_leaf=CPU_CLASS_LEAF_SECONDS,
            coalition_leaf=CPU_COALITION_LEAF_SECONDS,
            coalition_entry=CPU_COALITION_ENTRY_SECONDS,
            io_entry=IO_ENTRY_SECONDS,
        )
    size_ratio = GPU_MULTIPROCESSOR_COUNT / device.multiprocessor_count
    float64_ratio = max(device.float64_slowdown / MAX_HIDDEN_FLOAT64_SLOWDOWN, 1)
    return CostCoefficients(
        quadrature_point=GPU_QUADRATURE_POINT_SECONDS * size_ratio * float64_ratio,
        quadrature_point_float32=GPU_QUADRATURE_POINT_FLOAT32_SECONDS * size_ratio,
        table_index_step=GPU_TABLE_INDEX_STEP_SECONDS * size_ratio,
        table_lookup=GPU_TABLE_LOOKUP_SECONDS * size_ratio,
        pairwise_edge=GPU_PAIRWISE_EDGE_SECONDS * size_ratio,
        pairwise_leaf=GPU_PAIRWISE_LEAF_SECONDS * size_ratio,
        class_edge=GPU_CLASS_EDGE_SECONDS * size_ratio,
        class_leaf=GPU_CLASS_LEAF_SECONDS * size_ratio * float64_ratio,
        coalition_leaf=GPU_COALITION_LEAF_SECONDS * size_ratio,
        coalition_entry=GPU_COALITION_ENTRY_SECONDS * size_ratio * float64_ratio,
        io_entry=IO_ENTRY_SECONDS,
        serial_split=GPU_SERIAL_SPLIT_SECONDS,
        class_listing=GPU_CLASS_LISTING_SECONDS * size_ratio,
    )
