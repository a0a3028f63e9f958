"""Adds a leaf's terms for the pairs that reach it. `cpu_traversal` finds those pairs, as classes of background rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms.pairwise.cpu_layout import (
    FAILURE_LANE_COUNT,
    FLUSH_ROWS,
    ROW_WORD_COUNT,
    SUM_LANE_COUNT,
    WORD_BITS,
    RowBatch,
    Scratch,
    count_member_words,
    get_output_weights,
)
from skshap.attribution.quadrature import BACKGROUND_WEIGHT, FOREGROUND_WEIGHT, LEAF_WEIGHT_COUNT, PAIR_WEIGHT
from skshap.jit import inline_helper
from skshap.jit.simd import (
    allocate_stack_vectors,
    broadcast,
    compare_nonzero,
    count_bits,
    find_lowest_bit,
    fma,
    get_lane_count,
    get_scalar_pointer,
    get_vector_pointer,
    make_zero_vector,
    select_from_bit,
)
from skshap.utils.arrays import Array

# The mode of a batch: a class has one weight, or one for each foreground row, or each pair keeps its own values.
_CLASS_WEIGHTS, _ROW_WEIGHTS, _PAIR_VALUES = range(3)


class _ClassVisit(NamedTuple):
    """One class at a leaf. Its arrays are pointers."""

    class_failures: Any  # (failure words,)
    row_words: Any  # The 64-bit words of the foreground rows that reach the leaf with this class.
    nonzero_words: Any  # One bit for each of those words that is not zero.
    row_failures: Any  # (failure words, failure_stride) The failure masks of all foreground rows.
    failure_stride: int
    leaf_weights: Any  # Those for a row that fails a players start at a * LEAF_WEIGHT_COUNT.
    factor: float  # The leaf's value, times the weight of the class if that is the same for all rows.
    members: Any
    member_count: int
    pair_weights: Any  # (rows or 1, background_count)
    background_count: int


@inline_helper
def _count_word_bits(words: Any, word_count: int, stride: int) -> int:
    count = 0
    for word in range(word_count):
        count += count_bits(words[word * stride])
    return count


@inline_helper
def _list_set_bits(words: Any, word_count: int, indices: Any) -> int:
    """Write the positions of the set bits of the 64-bit `words` to `indices`, and return their count."""
    count = 0
    for word in range(word_count):
        remaining = words[word]
        while remaining:
            indices[count] = 64 * word + find_lowest_bit(remaining)
            remaining &= remaining - np.uint64(1)
            count += 1
    return count


@inline_helper
def _sum_member_weights(weights: Any, members: Any, member_count: int) -> float:
    total = weights[members[0]]
    for index in range(1, member_count):
        total += weights[members[index]]
    return total


@inline_helper
def _compute_row_factor(visit: _ClassVisit, row: int, mode: int) -> float:
    """Return the leaf's value times the weight of the row's pairs with the class."""
    if mode != _ROW_WEIGHTS:
        return visit.factor
    weights = visit.pair_weights + row * visit.background_count
    return visit.factor * _sum_member_weights(weights, visit.members, visit.member_count)


@inline_helper
def _get_row_weights(visit: _ClassVisit, failures: Any, word_count: int) -> Any:
    """Return a pointer to the leaf weights for the class and the row whose failure mask is at `failures`."""
    return visit.leaf_weights + LEAF_WEIGHT_COUNT * _count_word_bits(failures, word_count, visit.failure_stride)


@inline_helper
def _add_values(visit: _ClassVisit, path_sums: Array, vector_count: int, mode: int) -> None:
    """Add the values to the first `vector_count` vectors of the `path_sums` of each row, or of each pair."""
    word_count = (vector_count * SUM_LANE_COUNT + WORD_BITS - 1) // WORD_BITS
    first_class_word = visit.class_failures[0]
    sums_per_row = visit.background_count if mode == _PAIR_VALUES else 1
    nonzero_words = visit.nonzero_words
    while nonzero_words:
        row_word = find_lowest_bit(nonzero_words)
        nonzero_words &= nonzero_words - np.uint64(1)
        word_failures = visit.row_failures + 64 * row_word
        word_sums = get_vector_pointer(path_sums) + 64 * row_word * sums_per_row
        remaining = visit.row_words[row_word]
        while remaining:
            row = find_lowest_bit(remaining)
            remaining &= remaining - np.uint64(1)
            failures = word_failures + row
            first_row_word = failures[0]
            weights = _get_row_weights(visit, failures, word_count)
            foreground_weight = weights[FOREGROUND_WEIGHT]
            background_weight = weights[BACKGROUND_WEIGHT]
            factor = broadcast(_compute_row_factor(visit, 64 * row_word + row, mode), word_sums)
            for vector in range(vector_count):
                word, first_bit = divmod(vector * SUM_LANE_COUNT, WORD_BITS)
                class_bits = visit.class_failures[word] if word else first_class_word
                row_bits = failures[word * visit.failure_stride] if word else first_row_word
                target = word_sums + (vector * path_sums.shape[1] + row * sums_per_row)
                sums = make_zero_vector(target) if mode == _PAIR_VALUES else target[0]
                sums = select_from_bit(class_bits, first_bit, fma(factor, foreground_weight, sums), sums)
                sums = select_from_bit(row_bits, first_bit, fma(factor, background_weight, sums), sums)
                if mode != _PAIR_VALUES:
                    target[0] = sums
                for index in range(visit.member_count if mode == _PAIR_VALUES else 0):
                    member = visit.members[index]
                    target[member] = fma(sums, visit.pair_weights[member], target[member])


@inline_helper
def _add_interactions(
    visit: _ClassVisit, row: int, word_count: int, factor: float, sums: Any, stride: int, scratch: Scratch
) -> None:
    """Add one row's interactions, times `factor`, to sums[accumulator * stride]."""
    path_indices = get_scalar_pointer(scratch.differing_players[0])
    is_from_background = get_scalar_pointer(scratch.differing_players[1])
    failures = visit.row_failures + row
    weights = _get_row_weights(visit, failures, word_count) + PAIR_WEIGHT
    count = 0
    for word in range(word_count):
        row_bits = failures[word * visit.failure_stride]
        remaining = np.uint64(row_bits | visit.class_failures[word])
        while remaining:
            bit = find_lowest_bit(remaining)
            remaining &= remaining - np.uint64(1)
            path_index = WORD_BITS * word + bit
            row_fails = np.int64(row_bits >> bit & 1)
            accumulators = get_scalar_pointer(scratch.pair_accumulators) + path_index * len(scratch.pair_accumulators)
            for earlier in range(count):
                term = factor * weights[row_fails + is_from_background[earlier]]
                sums[accumulators[path_indices[earlier]] * stride] += term
            path_indices[count] = path_index
            is_from_background[count] = row_fails
            count += 1


@inline_helper
def _visit_class(
    entry: int, node: Any, value: float, word_count: int, leaf_weights: Array, batch: RowBatch, scratch: Scratch
) -> _ClassVisit:
    _, weight_row_count, background_count = batch.pair_weights.shape
    weights = get_output_weights(batch, node.output)
    vectors = get_vector_pointer(scratch.classes) + entry * scratch.classes.shape[1]
    member_word_count = count_member_words(scratch)
    members = get_scalar_pointer(scratch.members)
    if batch.has_equal_weights:
        member_count = _count_word_bits(get_scalar_pointer(vectors), member_word_count, 1)
        factor = value * weights[0] * member_count
    else:
        member_count = _list_set_bits(get_scalar_pointer(vectors), (background_count + 63) >> 6, members)
        has_class_weight = weight_row_count == 1 and not len(batch.pair_values)
        factor = value * _sum_member_weights(weights, members, member_count) if has_class_weight else value
    failure_offset = entry * scratch.class_words.shape[1] + 2 * (member_word_count + ROW_WORD_COUNT)
    class_failures = get_scalar_pointer(scratch.class_words) + failure_offset
    weight_offset = _count_word_bits(class_failures, word_count, 1) * leaf_weights.shape[1] * LEAF_WEIGHT_COUNT
    _, max_word_count, vector_count = scratch.row_failures.shape
    depth = (node.stack_index >> 1) + 1
    row_failures = get_vector_pointer(scratch.row_failures) + depth * max_word_count * vector_count
    return _ClassVisit(
        class_failures=class_failures,
        row_words=get_scalar_pointer(vectors) + member_word_count,
        nonzero_words=compare_nonzero(vectors[0]) >> np.uint64(member_word_count) & np.uint64(2**ROW_WORD_COUNT - 1),
        row_failures=get_scalar_pointer(row_failures),
        failure_stride=vector_count * FAILURE_LANE_COUNT,
        leaf_weights=get_scalar_pointer(leaf_weights) + weight_offset,
        factor=factor,
        members=members,
        member_count=member_count,
        pair_weights=weights,
        background_count=background_count,
    )


@inline_helper
def _accumulate_values(
    node: Any, value: float, vector_count: int, mode: int, leaf_weights: Array, batch: RowBatch, scratch: Scratch
) -> None:
    depth = (node.stack_index >> 1) + 1
    word_count = (vector_count * SUM_LANE_COUNT + WORD_BITS - 1) // WORD_BITS
    for entry in range(scratch.class_offsets[depth], scratch.class_offsets[depth + 1]):
        visit = _visit_class(entry, node, value, word_count, leaf_weights, batch, scratch)
        _add_values(visit, scratch.path_sums, vector_count, mode)


@inline_helper
def _accumulate_interactions(
    node: Any, value: float, mode: int, leaf_weights: Array, batch: RowBatch, scratch: Scratch
) -> None:
    depth = (node.stack_index >> 1) + 1
    word_count = (node.unique_depth + WORD_BITS - 1) // WORD_BITS
    lane_count = get_lane_count(get_vector_pointer(batch.accumulators))
    _, row_count, background_count = batch.pair_values.shape
    rows = get_scalar_pointer(scratch.rows)
    for entry in range(scratch.class_offsets[depth], scratch.class_offsets[depth + 1]):
        visit = _visit_class(entry, node, value, word_count, leaf_weights, batch, scratch)
        for position in range(_list_set_bits(visit.row_words, ROW_WORD_COUNT, rows)):
            row = rows[position]
            if mode != _PAIR_VALUES:
                block = get_vector_pointer(batch.accumulators) + row // lane_count * batch.accumulators.shape[1]
                sums = get_scalar_pointer(block) + row % lane_count
                factor = _compute_row_factor(visit, row, mode)
                _add_interactions(visit, row, word_count, factor, sums, lane_count, scratch)
            for index in range(visit.member_count if mode == _PAIR_VALUES else 0):
                member = visit.members[index]
                sums = get_scalar_pointer(batch.pair_values) + (row * background_count + member)
                factor = value * visit.pair_weights[member]
                _add_interactions(visit, row, word_count, factor, sums, row_count * background_count, scratch)


@inline_helper
def accumulate_leaf(node: Any, value: float, leaf_weights: Array, batch: RowBatch, scratch: Scratch) -> None:
    """Accumulate a leaf of the split `node` for each class below it."""
    mode = (
        _PAIR_VALUES if len(batch.pair_values) else _ROW_WEIGHTS if batch.pair_weights.shape[1] > 1 else _CLASS_WEIGHTS
    )
    vector_count = (node.unique_depth + SUM_LANE_COUNT - 1) // SUM_LANE_COUNT
    # The usual arguments are much faster as constants.
    if vector_count == 1 and mode == _PAIR_VALUES:
        _accumulate_values(node, value, np.int64(1), np.int64(_PAIR_VALUES), leaf_weights, batch, scratch)
    elif vector_count == 1 and mode == _ROW_WEIGHTS:
        _accumulate_values(node, value, np.int64(1), np.int64(_ROW_WEIGHTS), leaf_weights, batch, scratch)
    elif vector_count == 1:
        _accumulate_values(node, value, np.int64(1), np.int64(_CLASS_WEIGHTS), leaf_weights, batch, scratch)
    elif vector_count == 2 and mode == _CLASS_WEIGHTS:
        _accumulate_values(node, value, np.int64(2), np.int64(_CLASS_WEIGHTS), leaf_weights, batch, scratch)
    elif vector_count == 3 and mode == _CLASS_WEIGHTS:
        _accumulate_values(node, value, np.int64(3), np.int64(_CLASS_WEIGHTS), leaf_weights, batch, scratch)
    else:
        _accumulate_values(node, value, vector_count, np.int64(mode), leaf_weights, batch, scratch)
    if len(scratch.pair_accumulators):
        _accumulate_interactions(node, value, np.int64(mode), leaf_weights, batch, scratch)


@inline_helper
def _get_path_sum_pointer(path_sums: Array, path_index: int) -> Any:
    """Return a pointer to the first sum for `path_index`. The others follow at a stride of `SUM_LANE_COUNT`."""
    vector, lane = divmod(path_index, SUM_LANE_COUNT)
    return get_scalar_pointer(get_vector_pointer(path_sums) + vector * path_sums.shape[1]) + lane


@inline_helper
def _move_sums(source: Any, target: Any, count: int) -> None:
    for index in range(count):
        target[index] += source[index * SUM_LANE_COUNT]
        source[index * SUM_LANE_COUNT] = 0


@inline_helper
def flush_pair_sums(depth: int, path_index: int, accumulator: int, pair_values: Array, scratch: Scratch) -> None:
    """Move the sums for `path_index` of the pairs in the classes at `depth` to the `pair_values` of `accumulator`."""
    _, row_count, background_count = pair_values.shape
    source = _get_path_sum_pointer(scratch.path_sums, path_index)
    target = get_scalar_pointer(pair_values) + accumulator * row_count * background_count
    classes = get_vector_pointer(scratch.classes)
    for row in range(row_count):
        row_word, row_bit = divmod(64 * count_member_words(scratch) + row, 64)
        union = make_zero_vector(classes)
        for entry in range(scratch.class_offsets[depth], scratch.class_offsets[depth + 1]):
            vectors = classes + entry * scratch.classes.shape[1]
            union = union | vectors[0] & -(get_scalar_pointer(vectors)[row_word] >> np.uint64(row_bit) & np.uint64(1))
        words = allocate_stack_vectors(1, get_scalar_pointer(classes), classes)
        words[0] = union
        for word in range((background_count + 63) >> 6):
            remaining = get_scalar_pointer(words)[word]
            while remaining:
                pair = row * background_count + 64 * word + find_lowest_bit(remaining)
                remaining &= remaining - np.uint64(1)
                _move_sums(source + pair * SUM_LANE_COUNT, target + pair, np.int64(1))


@inline_helper
def flush_path_sums(path_index: int, accumulator: int, batch: RowBatch, path_sums: Array) -> None:
    """Move all rows' sums for `path_index` to `accumulator`."""
    lane_count = get_lane_count(get_vector_pointer(batch.accumulators))
    source = _get_path_sum_pointer(path_sums, path_index)
    # A loop over single rows would be vectorized with gathers and scatters, which are slower.
    for first_row in range(0, batch.row_count, FLUSH_ROWS):
        block, first_lane = divmod(np.uint64(first_row), np.uint64(lane_count))
        offset = np.int64(block) * batch.accumulators.shape[1] + accumulator
        target = get_scalar_pointer(get_vector_pointer(batch.accumulators) + offset) + first_lane
        _move_sums(source + first_row * SUM_LANE_COUNT, target, np.int64(FLUSH_ROWS))
