"""The positions of the tables, and the order in which a row computes their indices.

An index step tests one split, either to pass failure masks down or to add a branch bit to a table's index. Masks and
indices are held in numbered *registers*, premultiplied by the 8 lanes of an entry.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.tables.table_splits import (
    MAX_TABLE_PLAYERS,
    TABLE_ASSIGNMENT,
    DepthRange,
    assign_tables,
    get_parent_unique_depth,
    has_tabulated_leaf,
)
from skshap.compiler.accumulators import AccumulatorLayout, find_pair_accumulator
from skshap.compiler.records import CompiledTrees, get_child_stack_index
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import get_scalar_pointer
from skshap.utils.arrays import Array, compute_offsets

# The first registers hold table indices. The others hold the failure mask at each stack index.
INDEX_REGISTER_COUNT = 64
MAX_GROUP_TABLES = 16
VECTOR_BYTES = 64
_BLOCK_VECTORS = 2**13
_MAX_TABLE_ACCUMULATORS = MAX_TABLE_PLAYERS * (MAX_TABLE_PLAYERS + 1) // 2

# registers[target] = registers[source], with `bit` set if the row goes second.
# If `has_sibling`, registers[target + 1] is the same with `bit` set if the row goes first.
INDEX_STEP = np.dtype(
    [("split", "u4"), ("source", "u4"), ("target", "u4"), ("bit", "u2"), ("has_sibling", "u2")], align=True
)
LOOKUP_TABLE = np.dtype(
    [
        ("entry_offset", "i8"),  # Vector v of entry i is at entry_offset + v * entry_count + i.
        ("stop_step", "i8"),  # The `split_count` steps before this one are those of the table splits.
        ("entry_count", "i4"),
        ("split_count", "i4"),
        ("index_register", "i4"),
        ("group", "i4"),
    ],
    align=True,
)
TABLE_GROUP = np.dtype(
    [(name, "i8") for name in ("first_table", "table_count", "first_lane", "vector_count", "used_lanes")], align=True
)
# A block ends where the next one starts.
TABLE_BLOCK = np.dtype(
    [(name, "i8") for name in ("first_step", "first_table", "first_group", "entry_offset", "output")], align=True
)


class TableLayout(NamedTuple):
    steps: Array
    tables: Array
    groups: Array
    blocks: Array  # (blocks + 1,) The last record marks the end.
    lane_accumulators: Array  # The accumulator of each lane of each group. Unused lanes have the spare accumulator.
    depth_range: DepthRange
    accumulators: AccumulatorLayout


class _LayoutScratch(NamedTuple):
    path_splits: Array  # (max depth,) The splits whose children's failure masks are in the registers.
    path_accumulators: Array  # (MAX_TABLE_PLAYERS,) The accumulator at each path index.
    table_accumulators: Array  # The accumulators of the current table.
    pending_splits: Array
    group_masks: Array  # (accumulators + 1,) One bit for each open group that has a lane for the accumulator.


def get_table_layout(problem: AttributionProblem, depth_range: DepthRange) -> TableLayout:
    """Return the layout of the tables for the leaves in `depth_range`."""

    def build_layout() -> TableLayout:
        assignments = assign_tables(problem.ensemble.trees.nodes, depth_range)
        is_root_split = (assignments["root_split"] == np.arange(len(assignments))) & (assignments["split_count"] > 0)
        return _build_layout(problem, depth_range, assignments, np.flatnonzero(is_root_split), np.zeros(0, bool))

    return problem.cache.get_or_create(("table layout", depth_range), build_layout)


def build_tree_layout(problem: AttributionProblem, has_branch_bit: Array, bit_count: int) -> TableLayout:
    """Return the layout of one table of `bit_count` bits per tree. `has_branch_bit` is (splits,)."""
    roots = problem.ensemble.trees.tree_offsets[:-1]
    assignments = np.zeros(len(has_branch_bit), TABLE_ASSIGNMENT)
    assignments["split_count"][roots] = bit_count
    return _build_layout(problem, DepthRange(0, MAX_TABLE_PLAYERS), assignments, roots, has_branch_bit)


def partition_blocks(blocks: Array, max_bytes: int) -> list[Array]:
    """Divide `blocks` into runs whose tables take about `max_bytes`. Each run also ends with an end record."""
    partitions = (blocks["entry_offset"][:-1] - blocks["entry_offset"][0]) * VECTOR_BYTES // max_bytes
    offsets = [*np.flatnonzero(np.diff(partitions, prepend=-1)).tolist(), len(partitions)]
    return [blocks[start : stop + 1] for start, stop in pairwise(offsets)]


def _build_layout(
    problem: AttributionProblem, depth_range: DepthRange, assignments: Array, root_splits: Array, has_branch_bit: Array
) -> TableLayout:
    ensemble, accumulators = problem.ensemble, problem.accumulators
    table_count = len(root_splits)
    max_lanes_per_table = _MAX_TABLE_ACCUMULATORS + 8 if accumulators.has_pairs else 16
    layout = TableLayout(
        # A split is tested once for an index and once for failure masks. At most 4 steps in 5 repeat a path.
        steps=np.empty(10 * ensemble.split_count + ensemble.max_depth, INDEX_STEP),
        tables=np.empty(table_count, LOOKUP_TABLE),
        groups=np.empty(table_count, TABLE_GROUP),
        blocks=np.empty(table_count + 1, TABLE_BLOCK),
        lane_accumulators=np.empty(table_count * max_lanes_per_table, np.int32),
        depth_range=depth_range,
        accumulators=accumulators,
    )
    scratch = _LayoutScratch(
        path_splits=np.empty(ensemble.max_depth, np.int64),
        path_accumulators=np.empty(MAX_TABLE_PLAYERS, np.int64),
        table_accumulators=np.empty(_MAX_TABLE_ACCUMULATORS, np.int64),
        pending_splits=np.empty(_MAX_TABLE_ACCUMULATORS, np.int64),
        group_masks=np.zeros(accumulators.size + 1, np.int64),
    )
    step_count, group_count, block_count, lane_count = _fill_layout(
        ensemble.trees, assignments, root_splits, has_branch_bit, scratch, layout
    )
    tables = layout.tables[np.argsort(layout.tables["group"], kind="stable")]
    groups = layout.groups[:group_count]
    groups["first_table"] = compute_offsets(groups["table_count"])[:-1]
    tables["entry_offset"] = compute_offsets(tables["entry_count"] * groups["vector_count"][tables["group"]])[:-1]
    return layout._replace(
        steps=layout.steps[:step_count].copy(),
        tables=tables,
        groups=groups,
        blocks=layout.blocks[: block_count + 1],
        lane_accumulators=layout.lane_accumulators[:lane_count],
    )


@inline_helper
def _write_step(step: Any, split: int, source: int, target: int, bit_index: int) -> None:
    step.split = split
    step.source = source
    step.target = target
    step.bit = 8 << bit_index
    step.has_sibling = target >= INDEX_REGISTER_COUNT


@inline_helper
def _append_path_steps(
    trees: CompiledTrees, root_split: int, known_depth: int, scratch: _LayoutScratch, steps: Array, step_count: int
) -> int:
    """Append the steps that compute the failure mask at `root_split`, and return the new step count.

    They start where its path leaves the first `known_depth` entries of `scratch.path_splits`.
    """
    nodes, path_splits = trees.nodes, scratch.path_splits
    depth = nodes[root_split].stack_index // 2
    shared_depth = depth
    split = nodes[root_split].parent
    while shared_depth and (shared_depth > known_depth or path_splits[shared_depth - 1] != split):
        shared_depth -= 1
        path_splits[shared_depth] = split
        split = nodes[split].parent
    for level in range(shared_depth, depth):
        split = path_splits[level]
        stack_index = nodes[split].stack_index
        path_index = np.int64(nodes[split].path_index)
        target = INDEX_REGISTER_COUNT + get_child_stack_index(stack_index)
        _write_step(steps[step_count], split, INDEX_REGISTER_COUNT + stack_index, target, path_index)
        scratch.path_accumulators[path_index] = trees.conditions[split].accumulator
        step_count += 1
    return step_count


@inline_helper
def _append_table_steps(
    nodes: Array, assignments: Array, root_split: int, register: int, pending: Any, steps: Array, step_count: int
) -> int:
    """Append one step for each split of a table, in preorder, and return the new step count."""
    bit_index = get_parent_unique_depth(nodes, root_split)
    source = INDEX_REGISTER_COUNT + nodes[root_split].stack_index
    pending[0] = root_split
    pending_count = 1
    while pending_count:
        pending_count -= 1
        split = pending[pending_count]
        _write_step(steps[step_count], split, source, register, bit_index)
        step_count += 1
        bit_index += 1
        source = register
        for child in (nodes[split].second_child, nodes[split].first_child):
            if child >= 0 and assignments[child].root_split == root_split:
                pending[pending_count] = child
                pending_count += 1
    return step_count


@inline_helper
def _append_tree_steps(
    has_branch_bit: Array, root: int, stop: int, register: int, steps: Array, step_count: int
) -> int:
    """Append one step for each split of `root:stop` that has a branch bit, and return the new step count."""
    first_step = step_count
    for split in range(root, stop):
        if has_branch_bit[split]:
            source = register if split > root else np.int64(INDEX_REGISTER_COUNT)
            _write_step(steps[step_count], split, source, register, step_count - first_step)
            step_count += 1
    return step_count


@inline_helper
def _add_path_accumulators(path: Any, unique_depth: int, layout: AccumulatorLayout, listed: Any, count: int) -> int:
    """Extend `listed[:count]` by the accumulators of a path's players and pairs that it lacks. Return the new count."""
    for path_index in range(unique_depth):
        for other_index in range(0 if len(layout.pair_keys) else path_index, path_index + 1):
            accumulator = path[path_index]
            if other_index != path_index:
                accumulator = find_pair_accumulator(layout, path[path_index], path[other_index])
            is_new = accumulator >= 0
            for position in range(count):
                is_new &= listed[position] != accumulator
            if is_new:
                listed[count] = accumulator
                count += 1
    return count


@inline_helper
def _find_best_group(groups: Array, first_group: int, stop_group: int, masks: Array, listed: Any, count: int) -> int:
    """Return the open group that needs the fewest new lanes for `listed[:count]`; `stop_group` if none has room."""
    best_group = stop_group
    min_new_lanes = count + 1
    for index in range(first_group, stop_group):
        group = groups[index]
        new_lanes = count
        for position in range(count):
            new_lanes -= masks[listed[position]] >> (index - first_group) & 1
        # The group's entries must not have more vectors than this table needs.
        has_room = group.used_lanes + new_lanes <= 8 * group.vector_count < count + 8
        if new_lanes < min_new_lanes and group.table_count < MAX_GROUP_TABLES and has_room:
            best_group = index
            min_new_lanes = new_lanes
    return best_group


@inline_helper
def _assign_lanes(group: Any, group_bit: int, listed: Any, count: int, masks: Array, lane_accumulators: Array) -> None:
    for position in range(count):
        accumulator = listed[position]
        if not masks[accumulator] & group_bit:
            masks[accumulator] |= group_bit
            lane_accumulators[group.first_lane + group.used_lanes] = accumulator
            group.used_lanes += 1


@inline_helper
def _write_block(block: Any, step: int, table: int, group: int, entry_offset: int, output: int) -> None:
    block.first_step = step
    block.first_table = table
    block.first_group = group
    block.entry_offset = entry_offset
    block.output = output


@kernel
def _fill_layout(
    trees: CompiledTrees,
    assignments: Array,
    root_splits: Array,
    has_branch_bit: Array,
    scratch: _LayoutScratch,
    layout: TableLayout,
) -> tuple[int, int, int, int]:
    """Fill `layout` for the tables with `root_splits` (tables,), apart from their order and their entry offsets.

    `assignments` is (splits,). `has_branch_bit` is too if each table serves a whole tree, and is otherwise empty. A
    group is open until the index registers are reused. Return the numbers of steps, groups, blocks and lanes.
    """
    nodes, steps, groups = trees.nodes, layout.steps, layout.groups
    path_accumulators = get_scalar_pointer(scratch.path_accumulators)
    listed = get_scalar_pointer(scratch.table_accumulators)
    pending = get_scalar_pointer(scratch.pending_splits)
    spare_accumulator = layout.accumulators.value_count + len(layout.accumulators.pair_keys)
    zero: Any = np.int64(0)  # A literal 0 has its own type, for which each helper would be compiled again.
    step_count = group_count = block_count = lane_count = vector_count = zero
    register = first_open_group = known_depth = zero
    is_whole_tree = len(has_branch_bit) > 0
    for table_index in range(len(root_splits)):
        root_split = root_splits[table_index]
        depth = nodes[root_split].stack_index // 2
        output = np.int64(nodes[root_split].output)
        block = layout.blocks[max(block_count - 1, 0)]
        is_full = register == INDEX_REGISTER_COUNT or vector_count - block.entry_offset >= _BLOCK_VECTORS
        # A new block repeats the path above its first table, which must stay a small part of the work.
        is_long = 4 * (step_count - block.first_step - depth) >= depth
        if not block_count or output != block.output or (is_full and is_long):
            _write_block(layout.blocks[block_count], step_count, table_index, group_count, vector_count, output)
            block_count += 1
            known_depth = 0
            register = INDEX_REGISTER_COUNT
        if register == INDEX_REGISTER_COUNT:
            for lane in range(groups[first_open_group].first_lane if group_count else 0, lane_count):
                scratch.group_masks[layout.lane_accumulators[lane]] = 0
            register = 0
            first_open_group = group_count

        first_table_step = _append_path_steps(trees, root_split, known_depth, scratch, steps, step_count)
        known_depth = depth
        if is_whole_tree:
            first, stop = root_split, trees.tree_offsets[table_index + 1]
            step_count = _append_tree_steps(has_branch_bit, first, stop, register, steps, first_table_step)
        else:
            step_count = _append_table_steps(nodes, assignments, root_split, register, pending, steps, first_table_step)
            first, stop = first_table_step, step_count
        listed_count = zero
        for position in range(first, stop):
            split = position if is_whole_tree else np.int64(steps[position].split)
            node = nodes[split]
            path_accumulators[node.path_index] = trees.conditions[split].accumulator
            if node.first_child < 0 if is_whole_tree else has_tabulated_leaf(node, layout.depth_range):
                listed_count = _add_path_accumulators(
                    path_accumulators, np.int64(node.unique_depth), layout.accumulators, listed, listed_count
                )

        group_index = _find_best_group(groups, first_open_group, group_count, scratch.group_masks, listed, listed_count)
        group = groups[group_index]
        if group_index == group_count:
            group.table_count = group.used_lanes = 0
            group.first_lane = lane_count
            group.vector_count = (listed_count + 7) // 8
            for _ in range(8 * group.vector_count):
                layout.lane_accumulators[lane_count] = spare_accumulator
                lane_count += 1
            group_count += 1
        group_bit = 1 << (group_index - first_open_group)
        _assign_lanes(group, group_bit, listed, listed_count, scratch.group_masks, layout.lane_accumulators)
        group.table_count += 1

        table = layout.tables[table_index]
        table.stop_step = step_count
        table.split_count = assignments[root_split].split_count
        table.entry_count = 1 << get_parent_unique_depth(nodes, root_split) + table.split_count
        table.index_register = register
        table.group = group_index
        register += 1
        vector_count += table.entry_count * group.vector_count
    _write_block(layout.blocks[block_count], step_count, len(root_splits), group_count, vector_count, np.int64(-1))
    return step_count, group_count, block_count, lane_count
