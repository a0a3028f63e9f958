"""The kernels of `skshap.algorithms.coalitions.kernels` on the CPU.

One foreground row traverses each tree together with a *group* of lanes. Each lane has two integers that describe the
coalitions which reach the current node:

                 present                                      absent
    prefixes     the highest rank of a required player        the lowest rank of an excluded player
    subsets      the bits of the required players             the bits of the excluded players

Where a lane's background row takes the other child than the foreground row, the foreground row's child requires the
player, and the other child excludes it. A lane is dropped once no coalition remains. The foreground
row's child is visited first, so a lane reaches its leaves from the longest prefix to the shortest.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms.coalitions.kernels import (
    MIN_SUBSET_PLAYERS,
    STRATUM_LANES,
    VECTOR_SIZE,
    PairBatch,
    PrefixOutputs,
)
from skshap.algorithms.coalitions.layout import UsedPlayers
from skshap.backends.cpu import CpuTile
from skshap.compiler import CompiledEnsemble
from skshap.compiler.records import CompiledTrees
from skshap.compiler.routing import route_rows
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import (
    allocate_vectors,
    compare_less_equal,
    compare_nonzero,
    count_bits,
    find_lowest_bit,
    fma,
    get_scalar_pointer,
    get_vector_pointer,
    make_zero_vector,
    select,
    shift_pointer,
    sum_lanes,
    view_vectors,
)
from skshap.utils.arrays import Array

_WORD_LANES = 64
_GROUP_WORDS = 2
_GROUP_LANES = _GROUP_WORDS * _WORD_LANES
_BLOCK_LANES = 8 * STRATUM_LANES
_UNREACHED = -1
_LEAF = -2
_MAX_INT8 = 127
_PRESENT, _ABSENT = 0, _GROUP_WORDS
_SUPERSET_LANES = 0x80C0A0F088CCAAFF  # Bit j of byte i is set if j & i == i.
_DISJOINT_LANES = 0x0103050F113355FF  # Bit j of byte i is set if j & i == 0.


class _Traversal(NamedTuple):
    is_prefix: bool
    used_index_by_accumulator: Array  # See `UsedPlayers`.
    scale: Array  # (margins,) See `CompiledEnsemble`.
    # The remaining fields are scratch.
    row_codes: Array  # (columns,) vectors of one lane
    group_codes: Array  # (_GROUP_WORDS, columns) vectors
    group_keys: Array  # (used players, _GROUP_WORDS) vectors
    splits: Array  # (stack size,) The split of each stack entry, `_LEAF` or `_UNREACHED`.
    leaf_values: Array  # (stack size,) The value of each `_LEAF` entry.
    previous_values: Array  # (_GROUP_LANES,) For prefixes, the value of each lane's latest leaf.
    lane_masks: Array  # (stack size, _GROUP_WORDS) The lanes that reach the entry.
    states: Array  # (stack size, 2 * _GROUP_WORDS) vectors, at `_PRESENT` and `_ABSENT`


class CpuKernels:
    # The tables and the link's temporary arrays stay in the second-level cache.
    batch_entries = 2**16
    min_batch_pairs = 0

    def __init__(self, ensemble: CompiledEnsemble, used: UsedPlayers) -> None:
        self._ensemble = ensemble
        self._used = used

    def quantize(self, tile: CpuTile, matrix: Array) -> Array:
        return self._ensemble.quantizer.compute_codes(matrix)

    def compute_prefix_margins(self, tile: CpuTile, batch: PairBatch) -> None:
        self._add_leaves(tile, batch, is_prefix=True)
        _sum_prefixes(batch.tables.reshape(-1, self._used.player_count + 1, batch.lane_codes.shape[1]))

    def sum_contributions(self, tile: CpuTile, prefixes: PrefixOutputs, offsets: Array) -> Array:
        sums = np.zeros((len(offsets) - 1, 3, len(prefixes.outputs), self._used.player_count))
        for range_sums, (first_lane, stop_lane) in zip(sums, itertools.pairwise(STRATUM_LANES * offsets), strict=True):
            _sum_contributions(prefixes, first_lane, stop_lane, range_sums)
        return sums

    def compute_subset_margins(self, tile: CpuTile, batch: PairBatch) -> None:
        self._add_leaves(tile, batch, is_prefix=False)
        _sum_subsets(view_vectors(batch.tables, VECTOR_SIZE), batch.table_offsets)

    def sum_derivatives(self, tile: CpuTile, outputs: Array, offsets: Array, weights: Array, out: Array) -> None:
        _sum_derivatives(view_vectors(outputs, VECTOR_SIZE), offsets, view_vectors(weights, VECTOR_SIZE), out)

    def _add_leaves(self, tile: CpuTile, batch: PairBatch, *, is_prefix: bool) -> None:
        ensemble = self._ensemble
        column_count = ensemble.quantizer.column_count
        stack_size = ensemble.max_depth + 2
        key_dtype = np.int8 if is_prefix and self._used.player_count <= _MAX_INT8 else np.int32
        traversal = _Traversal(
            is_prefix=is_prefix,
            used_index_by_accumulator=self._used.used_index_by_accumulator,
            scale=ensemble.scale,
            row_codes=allocate_vectors((column_count,), np.int32, 1),
            group_codes=allocate_vectors((_GROUP_WORDS, column_count), np.int32, _WORD_LANES),
            group_keys=allocate_vectors((self._used.player_count, _GROUP_WORDS), key_dtype, _WORD_LANES),
            splits=np.empty(stack_size, np.int64),
            leaf_values=np.empty(stack_size),
            previous_values=np.empty(_GROUP_LANES),
            lane_masks=np.empty((stack_size, _GROUP_WORDS), np.uint64),
            states=allocate_vectors((stack_size, 2 * _GROUP_WORDS), key_dtype, _WORD_LANES, zeroed=False),
        )
        _add_leaves(ensemble.trees, batch, traversal, tile.run_context.cancelled)


@inline_helper
def _load_group(batch: PairBatch, row: int, first_lane: int, lane_count: int, traversal: _Traversal) -> None:
    """Copy the codes and keys of a row and of `lane_count` lanes to the scratch vectors."""
    column_count = len(batch.codes)
    for column in range(column_count):
        get_scalar_pointer(get_vector_pointer(traversal.row_codes))[column] = batch.codes[column, row]
        for word in range(_GROUP_WORDS):
            source = get_scalar_pointer(batch.lane_codes) + (column * batch.lane_codes.shape[1] + first_lane)
            target = get_scalar_pointer(get_vector_pointer(traversal.group_codes) + (word * column_count + column))
            for lane in range(min(lane_count - word * _WORD_LANES, _WORD_LANES)):
                target[lane] = source[word * _WORD_LANES + lane]
    player_count, key_row_count, all_lane_count = batch.keys.shape
    for player in range(player_count):
        key_row = player * key_row_count + row * (key_row_count > 1)
        source = get_scalar_pointer(batch.keys) + (key_row * all_lane_count + first_lane)
        target = get_scalar_pointer(get_vector_pointer(traversal.group_keys) + player * _GROUP_WORDS)
        for lane in range(lane_count):
            target[lane] = source[lane]


@inline_helper
def _divide_lanes(condition: Any, category_sets: Any, goes_first: Any, entry: int, traversal: _Traversal) -> None:
    """Replace a stack entry with the child that the foreground row does not take, and put the other one above it."""
    lane_masks = get_scalar_pointer(traversal.lane_masks) + entry * _GROUP_WORDS
    states = get_vector_pointer(traversal.states) + entry * 2 * _GROUP_WORDS
    next_states = states + 2 * _GROUP_WORDS
    player = get_scalar_pointer(traversal.used_index_by_accumulator)[condition.accumulator]
    for word in range(_GROUP_WORDS):
        codes = get_vector_pointer(traversal.group_codes) + word * traversal.group_codes.shape[1]
        # These lanes take the other child than the foreground row. Negating a bit copies it to all lanes.
        diverging_mask = route_rows(condition, codes, category_sets) ^ (np.uint64(0) - goes_first)
        keys = get_vector_pointer(traversal.group_keys)[player * _GROUP_WORDS + word]
        present, absent = states[_PRESENT + word], states[_ABSENT + word]
        if traversal.is_prefix:
            cannot_require = compare_less_equal(absent, keys)
            cannot_exclude = compare_less_equal(keys, present)
            next_states[_PRESENT + word] = select(diverging_mask & ~cannot_exclude, keys, present)
            states[_ABSENT + word] = select(cannot_require, absent, keys)
        else:
            cannot_require = compare_nonzero(absent & keys)
            cannot_exclude = compare_nonzero(present & keys)
            next_states[_PRESENT + word] = select(diverging_mask, present | keys, present)
            states[_ABSENT + word] = absent | keys
        next_states[_ABSENT + word] = absent
        lane_masks[_GROUP_WORDS + word] = lane_masks[word] & ~(diverging_mask & cannot_require)
        lane_masks[word] &= diverging_mask & ~cannot_exclude


@inline_helper
def _add_prefix_leaf(value: float, entry: int, steps: Any, step_size: int, traversal: _Traversal) -> None:
    """Add the change from a leaf to each lane's previous one, which starts after the prefix of length `absent`."""
    absent = get_scalar_pointer(get_vector_pointer(traversal.states) + (entry * 2 * _GROUP_WORDS + _ABSENT))
    previous_values = get_scalar_pointer(traversal.previous_values)
    for word in range(_GROUP_WORDS):
        remaining = get_scalar_pointer(traversal.lane_masks)[entry * _GROUP_WORDS + word]
        while remaining:
            lane = word * _WORD_LANES + find_lowest_bit(remaining)
            remaining &= remaining - np.uint64(1)
            steps[(absent[lane] + 1) * step_size + lane] += previous_values[lane] - value
            previous_values[lane] = value


@inline_helper
def _add_subset_leaf(value: float, entry: int, table: Any, offsets: Any, traversal: _Traversal) -> None:
    """Add a leaf to the Moebius coefficients of the subsets."""
    for word in range(_GROUP_WORDS):
        states = get_vector_pointer(traversal.states) + (entry * 2 * _GROUP_WORDS + word)
        present, absent = get_scalar_pointer(states + _PRESENT), get_scalar_pointer(states + _ABSENT)
        remaining = get_scalar_pointer(traversal.lane_masks)[entry * _GROUP_WORDS + word]
        while remaining:
            lane = find_lowest_bit(remaining)
            remaining &= remaining - np.uint64(1)
            coefficients = table + (offsets[word * _WORD_LANES + lane] + present[lane])
            coefficients[0] += value
            # The product of (1 - x) over the excluded players has one term for each of their subsets.
            excluded = subset = np.int64(absent[lane])
            while subset:
                coefficients[subset] += value * (1 - 2 * (count_bits(subset) & 1))
                subset = (subset - 1) & excluded


@kernel
def _add_leaves(trees: CompiledTrees, batch: PairBatch, traversal: _Traversal, cancelled: Array) -> None:
    """For each pair and each leaf that some coalition reaches, add the leaf to the table of its margin."""
    category_sets = get_scalar_pointer(trees.category_sets)
    splits = get_scalar_pointer(traversal.splits)
    lane_masks = get_scalar_pointer(traversal.lane_masks)
    states = get_vector_pointer(traversal.states)
    leaf_values = get_scalar_pointer(traversal.leaf_values)
    previous_values = get_scalar_pointer(traversal.previous_values)
    all_lane_count = batch.lane_codes.shape[1]
    pair_count = len(batch.table_offsets) - 1
    pair = 0
    while pair < pair_count and not cancelled[0]:
        row, first_lane = divmod(batch.first_pair + pair, all_lane_count)
        lane_count = min(all_lane_count - first_lane, pair_count - pair, _GROUP_LANES)
        _load_group(batch, row, first_lane, lane_count, traversal)
        offsets = get_scalar_pointer(batch.table_offsets) + pair
        pair += lane_count
        for root in trees.tree_offsets[:-1]:
            output = trees.nodes[root].output
            table = get_scalar_pointer(batch.tables) + output * batch.tables.shape[1]
            steps = table + offsets[0]
            scale = traversal.scale[output]
            is_foreground_leaf = True
            for word in range(_GROUP_WORDS):
                word_lanes = min(lane_count - word * _WORD_LANES, _WORD_LANES)
                lane_masks[word] = ~np.uint64(0) >> np.uint64(64 - word_lanes) if word_lanes > 0 else np.uint64(0)
                states[_PRESENT + word] = -1 if traversal.is_prefix else 0
                states[_ABSENT + word] = len(batch.keys) if traversal.is_prefix else 0
            splits[0] = root
            top = 0
            while top >= 0:
                node, condition = trees.nodes[np.uint64(splits[top])], trees.conditions[np.uint64(splits[top])]
                goes_first = route_rows(condition, get_vector_pointer(traversal.row_codes), category_sets) & np.uint64(
                    1
                )
                _divide_lanes(condition, category_sets, goes_first, top, traversal)
                for entry in range(top, top + 2):
                    is_first = (entry - top) == goes_first
                    child = node.first_child if is_first else node.second_child
                    reaching_lanes = np.uint64(0)
                    for word in range(_GROUP_WORDS):
                        reaching_lanes |= lane_masks[entry * _GROUP_WORDS + word]
                    splits[entry] = (child if child >= 0 else _LEAF) if reaching_lanes else _UNREACHED
                    leaf_values[entry] = node.first_value if is_first else node.second_value
                top += 1
                while top >= 0 and splits[top] < 0:
                    if splits[top] == _LEAF:
                        value = scale * leaf_values[top]
                        if not traversal.is_prefix:
                            _add_subset_leaf(value, top, table, offsets, traversal)
                        elif is_foreground_leaf:  # Every lane reaches it with the longest prefix.
                            for lane in range(_GROUP_LANES):
                                previous_values[lane] = value
                            is_foreground_leaf = False
                        else:
                            _add_prefix_leaf(value, top, steps, all_lane_count, traversal)
                    top -= 1
            if traversal.is_prefix:  # Each lane's last leaf is that of the empty prefix.
                for lane in range(lane_count):
                    steps[lane] += previous_values[lane]


@kernel
def _sum_prefixes(tables: Array) -> None:
    """Replace (tables, steps, lanes) with its cumulative sum over the steps."""
    table_count, step_count, lane_count = tables.shape
    for table in range(table_count):
        for step in range(step_count - 1):
            previous = get_scalar_pointer(tables) + (table * step_count + step) * lane_count
            for lane in range(lane_count):
                previous[lane_count + lane] += previous[lane]


@inline_helper
def _sum_directions(table: Any, ranks: Any, lane: int, lane_count: int) -> float:
    """Return the sum of the steps at `ranks` in `lane` and in the next lane, which has the reverse permutation."""
    forward = table + (ranks[lane] * lane_count + lane)
    backward = table + (ranks[lane + 1] * lane_count + lane + 1)
    return (forward[lane_count] - forward[0]) + (backward[lane_count] - backward[0])


@kernel
def _sum_contributions(prefixes: PrefixOutputs, first_lane: int, stop_lane: int, sums: Array) -> None:
    """Add the result of `CoalitionKernels.sum_contributions` for one range of lanes to `sums`."""
    row_count, step_count, lane_count = prefixes.outputs.shape
    for row in range(row_count):
        outputs = get_scalar_pointer(prefixes.outputs) + row * step_count * lane_count
        rescaled = get_scalar_pointer(prefixes.rescaled) + row * step_count * lane_count
        # The steps of a block of lanes stay in the first-level cache while all players read them.
        for start in range(first_lane, stop_lane, _BLOCK_LANES):
            for player in range(step_count - 1):
                ranks = get_scalar_pointer(prefixes.ranks) + player * lane_count
                difference_sum = variance = value_sum = 0.0
                for lane in range(start, min(start + _BLOCK_LANES, stop_lane), STRATUM_LANES):
                    first_value = _sum_directions(outputs, ranks, lane, lane_count)
                    second_value = _sum_directions(outputs, ranks, lane + 2, lane_count)
                    first = first_value - _sum_directions(rescaled, ranks, lane, lane_count)
                    second = second_value - _sum_directions(rescaled, ranks, lane + 2, lane_count)
                    difference_sum += first + second
                    variance += (first - second) * (first - second)
                    value_sum += first_value + second_value
                sums[0, row, player] += difference_sum / 2
                sums[1, row, player] += variance / 4
                sums[2, row, player] += value_sum / 2


@kernel
def _sum_subsets(tables: Array, offsets: Array) -> None:
    """table[s] = the sum of table[t] over all subsets t of s. `tables` is (margins, entries / VECTOR_SIZE) vectors."""
    for margin in range(len(tables)):
        for pair in range(len(offsets) - 1):
            table = get_vector_pointer(tables) + (margin * tables.shape[1] + offsets[pair] // VECTOR_SIZE)
            vector_count = (offsets[pair + 1] - offsets[pair]) // VECTOR_SIZE
            for index in range(vector_count):
                total = make_zero_vector(table)
                for lane in range(VECTOR_SIZE):
                    supersets = np.uint64(_SUPERSET_LANES) >> np.uint64(8 * lane)
                    total = select(supersets, total + get_scalar_pointer(table + index)[lane], total)
                table[index] = total
            bit = 1
            while bit < vector_count:
                index = bit
                while index < vector_count:
                    table[index] = table[index] + table[index - bit]
                    index = (index + 1) | bit
                bit *= 2


@inline_helper
def _sum_derivative(table: Any, size: int, first_bit: int, second_bit: int, weights: Any) -> float:
    """Return the weighted sum of the derivative in `first_bit`, and in `second_bit` unless that is 0.

    The sum is over the subsets without these bits. A low bit shifts the loads by less than a vector.
    """
    bits = first_bit | second_bit
    high_bits = bits >> MIN_SUBSET_PLAYERS
    lane_mask = np.uint64(_DISJOINT_LANES) >> np.uint64(8 * (bits & (VECTOR_SIZE - 1)))
    total = make_zero_vector(table)
    index = 0
    while index < size >> MIN_SUBSET_PLAYERS:
        derivative = shift_pointer(table, first_bit)[index] - table[index]
        if second_bit:
            derivative = shift_pointer(table, bits)[index] - shift_pointer(table, second_bit)[index] - derivative
        total = fma(derivative, weights[count_bits(index)], total)
        index = ((index | high_bits) + 1) & ~high_bits
    return sum_lanes(select(lane_mask, total, 0.0))


@kernel
def _sum_derivatives(outputs: Array, offsets: Array, weights: Array, out: Array) -> None:
    """See `CoalitionKernels.sum_derivatives`. `outputs` and the last axis of `weights` are vectors."""
    has_interactions = out.shape[3] > 1
    for pair in range(len(out)):
        size = offsets[pair + 1] - offsets[pair]
        bit_count = find_lowest_bit(size)
        value_weights = get_vector_pointer(weights) + bit_count * weights.shape[2]
        interaction_weights = value_weights + weights.shape[1] * weights.shape[2]
        for output in range(out.shape[1]):
            table = get_vector_pointer(outputs) + (output * offsets[-1] + offsets[pair]) // VECTOR_SIZE
            for first in range(bit_count):
                diagonal = first * has_interactions
                out[pair, output, first, diagonal] = _sum_derivative(table, size, 1 << first, 0, value_weights)
                for second in range(diagonal):
                    interaction = _sum_derivative(table, size, 1 << first, 1 << second, interaction_weights)
                    out[pair, output, first, second] = out[pair, output, second, first] = interaction
