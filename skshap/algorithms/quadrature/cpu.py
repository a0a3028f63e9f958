"""The quadrature traversal with rows in SIMD lanes. `skshap.algorithms.quadrature` states the formulas.

The stack has one frame per stack index: a vector per point, which holds D on the way down and U on the way up, and
then a vector for s. A step routes a whole row block, and then does its arithmetic in groups of lanes that fit the
registers. The groups are wider where few registers are needed: on the way down, and for interactions.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms.quadrature.plan import (
    FIRST_RESIDUAL,
    HEADER_SIZE,
    INTERCEPT,
    RADAU_TERM,
    RULE_FAILED_DERIVATIVE,
    RULE_SIZE,
    RULE_WEIGHT,
    SECOND_RESIDUAL,
    SECOND_VALUE,
    QuadraturePlan,
)
from skshap.algorithms.quadrature.schedule import (
    ENTER,
    ENTER_FORK,
    EXIT_FORK,
    EXIT_WITH_LEAF,
    EXIT_WITH_TERMINAL,
    STUMP,
    TERMINAL_AND_LEAF,
    TWO_TERMINALS,
)
from skshap.backends.cpu import CpuBackend, CpuTile
from skshap.compiler import CompiledEnsemble
from skshap.compiler.records import CompiledTrees, get_child_stack_index
from skshap.compiler.routing import route_rows
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import (
    allocate_vectors,
    broadcast,
    fma,
    get_lane_count,
    get_lane_group_pointer,
    get_scalar_pointer,
    get_vector_pointer,
    make_zero_vector,
    select_from_bit,
)
from skshap.utils.arrays import Array

# The preferred number of rows per vector.
LANE_COUNT = 64
# The kinds of child.
_LEAF, _TERMINAL, _INNER = range(3)
# For interactions, these frames below the stack hold the terms of a split's sum and those of its two children.
_TERM_FRAME_COUNT = 3


class QuadratureCpuStage:
    def __init__(self, ensemble: CompiledEnsemble, plan: QuadraturePlan, backend: CpuBackend) -> None:
        self._ensemble = ensemble
        self._plan = plan

    def run(self, tile: CpuTile) -> None:
        cancelled = tile.run_context.cancelled
        traverse_rows(self._ensemble, self._plan, tile.features, tile.row_count, tile.accumulators, cancelled)


def traverse_rows(
    ensemble: CompiledEnsemble,
    plan: QuadraturePlan,
    features: Array,
    row_count: int,
    accumulators: Array,
    cancelled: Array,
) -> None:
    """Add the rows' values to `accumulators`. The arrays are those of a `CpuTile`."""
    vector_count = (ensemble.stack_size + _TERM_FRAME_COUNT) * (plan.max_point_count + 1)
    frames = allocate_vectors((vector_count,), plan.coefficients.dtype, features.dtype["lanes"].shape[0], zeroed=False)
    satisfied_masks = np.empty(ensemble.stack_size, np.uint64)
    _traverse_trees(ensemble.trees, plan, features, row_count, accumulators, frames, satisfied_masks, cancelled)


class _PassState(NamedTuple):
    """One pass over a tree with one row block. Apart from `conditions`, its arrays are pointers."""

    conditions: Array
    category_sets: Any
    records: Any
    record_size: int
    point_count: int
    rule: Any
    block_row_count: int
    features: Any
    accumulators: Any
    stack: Any
    satisfied_masks: Any


@inline_helper
def _route_split(split: int, state: _PassState) -> tuple[Any, Any]:
    """Return, for each child, the rows that go there and satisfy the player's earlier conditions."""
    condition = state.conditions[np.uint64(split)]
    first_mask = route_rows(condition, state.features, state.category_sets)
    satisfied_mask = state.satisfied_masks[condition.previous_edge_index]
    return satisfied_mask & first_mask, satisfied_mask & ~first_mask


@inline_helper
def _select_residual(masks: tuple[Any, Any], lane: int, record: Any, zero: Any) -> Any:
    """Return s for the group of lanes that starts at `lane`."""
    otherwise = select_from_bit(masks[1], lane, record[SECOND_RESIDUAL], zero)
    return select_from_bit(masks[0], lane, record[FIRST_RESIDUAL], otherwise)


@inline_helper
def _accumulate_split(
    split: int, total: Any, s: Any, terms: Any, lane: int, state: _PassState, interactions: Any
) -> None:
    """Add s * total to the split's accumulator, and its `terms` times each log derivative to those of its pairs."""
    accumulators = get_lane_group_pointer(state.accumulators, lane, interactions)
    accumulator = state.conditions[np.uint64(split)].accumulator
    accumulators[accumulator] = fma(total, s, accumulators[accumulator])
    if interactions is None:
        return
    point_count = state.point_count
    if_failed = make_zero_vector(terms)
    for point in range(point_count):
        if_failed = fma(terms[point], state.rule[RULE_SIZE * point + RULE_FAILED_DERIVATIVE], if_failed)
    for index in range(interactions.offsets[split], interactions.offsets[split + 1]):
        other = interactions.terms[np.uint64(index)]
        side = other.stack_index & 1
        log_derivatives = state.records + (other.split * state.record_size + HEADER_SIZE + (2 + side) * point_count)
        if_satisfied = make_zero_vector(terms)
        for point in range(point_count):
            if_satisfied = fma(terms[point], log_derivatives[point], if_satisfied)
        values = select_from_bit(state.satisfied_masks[other.stack_index], lane, if_satisfied, if_failed)
        accumulators[other.accumulator] = accumulators[other.accumulator] + values


@inline_helper
def _exit_split(step: Any, first_kind: int, second_kind: int, state: _PassState, interactions: Any) -> None:
    """Process the split's terminal children, accumulate its own value, and replace its D by its U."""
    split = np.int64(step.split)
    second_child = np.int64(step.second_child)
    stack_index = np.int64(step.stack_index)
    child_index = get_child_stack_index(stack_index)
    point_count = state.point_count
    frame_size = point_count + 1
    record = state.records + split * state.record_size
    first_record = record + state.record_size
    second_record = state.records + second_child * state.record_size
    masks = first_masks = second_masks = np.uint64(0), np.uint64(0)
    if first_kind == _TERMINAL:  # No step has entered this split.
        state.satisfied_masks[child_index], state.satisfied_masks[child_index + 1] = masks = _route_split(split, state)
        first_masks = _route_split(split + 1, state)
    if second_kind == _TERMINAL:
        second_masks = _route_split(second_child, state)

    # Only the type of `interactions` matters here: None selects narrow groups of lanes.
    for lane in range(0, state.block_row_count, get_lane_count(get_lane_group_pointer(state.stack, 0, interactions))):
        stack = get_lane_group_pointer(state.stack, lane, interactions)
        frame = stack + stack_index * frame_size
        child_frames = stack + child_index * frame_size
        terms = stack + -_TERM_FRAME_COUNT * frame_size
        first_s = second_s = zero = make_zero_vector(stack)
        total = broadcast(record[RADAU_TERM], stack)
        first_total = broadcast(first_record[RADAU_TERM], stack)
        second_total = broadcast(second_record[RADAU_TERM], stack) if second_kind == _TERMINAL else zero
        if first_kind == _TERMINAL:
            s = _select_residual(masks, lane, record, zero)
            first_s = _select_residual(first_masks, lane, first_record, zero)
        else:
            s = frame[point_count]
        if second_kind == _TERMINAL:
            second_s = _select_residual(second_masks, lane, second_record, zero)
        z = record[INTERCEPT]
        first_mean = first_record[INTERCEPT]
        second_mean = second_record[INTERCEPT] if second_kind == _TERMINAL else z
        leaf_value = record[SECOND_VALUE]
        for point in range(point_count):
            a = HEADER_SIZE + point  # These are the positions of a(t) and b(t) in a record.
            b = a + point_count
            down = frame[point]
            p = fma(s, record[a], z)
            first_down = down * p
            if first_kind == _TERMINAL:
                first_up = fma(first_s, first_record[a], first_mean)
                first_total = fma(first_down, first_record[b], first_total)
                if interactions is not None:
                    terms[frame_size + point] = first_down * first_record[b] * first_s
            else:
                first_up = child_frames[point]
            if second_kind == _TERMINAL:
                second_up = fma(second_s, second_record[a], second_mean)
                second_total = fma(down - first_down, second_record[b], second_total)
                if interactions is not None:
                    terms[2 * frame_size + point] = (down - first_down) * second_record[b] * second_s
            elif second_kind == _INNER:
                second_up = child_frames[frame_size + point]
            else:
                second_up = broadcast(leaf_value, stack)
            difference = first_up - second_up
            total = fma(down * difference, record[b], total)
            frame[point] = fma(p, difference, second_up)
            if interactions is not None:
                terms[point] = down * difference * record[b] * s
        if first_kind == _TERMINAL:
            _accumulate_split(split + 1, first_total, first_s, terms + frame_size, lane, state, interactions)
        if second_kind == _TERMINAL:
            _accumulate_split(second_child, second_total, second_s, terms + 2 * frame_size, lane, state, interactions)
        _accumulate_split(split, total, s, terms, lane, state, interactions)


@inline_helper
def _enter_split(step: Any, is_fork: bool, state: _PassState) -> None:
    """Store the split's s and the first child's D, and at a fork the second child's D too."""
    point_count = state.point_count
    frame_size = point_count + 1
    stack_index = np.int64(step.stack_index)
    child_index = get_child_stack_index(stack_index)
    record = state.records + step.split * state.record_size
    z = record[INTERCEPT]
    masks = _route_split(np.int64(step.split), state)
    state.satisfied_masks[child_index], state.satisfied_masks[child_index + 1] = masks
    for lane in range(0, state.block_row_count, get_lane_count(get_lane_group_pointer(state.stack, 0, True))):
        stack = get_lane_group_pointer(state.stack, lane, True)
        frame = stack + stack_index * frame_size
        child_frames = stack + child_index * frame_size
        frame[point_count] = s = _select_residual(masks, lane, record, make_zero_vector(stack))
        for point in range(point_count):
            down = frame[point]
            child_frames[point] = first_down = down * fma(s, record[HEADER_SIZE + point], z)
            if is_fork:
                child_frames[frame_size + point] = down - first_down


@inline_helper
def _run_step(step: Any, state: _PassState, interactions: Any) -> None:
    # With one type for all kinds, Numba compiles `_exit_split` once, and LLVM specializes each call.
    leaf, terminal, inner = np.int64(_LEAF), np.int64(_TERMINAL), np.int64(_INNER)
    if step.kind == ENTER:
        _enter_split(step, np.bool_(False), state)
    elif step.kind == ENTER_FORK:
        _enter_split(step, np.bool_(True), state)
    elif step.kind == TWO_TERMINALS:
        _exit_split(step, terminal, terminal, state, interactions)
    elif step.kind == TERMINAL_AND_LEAF:
        _exit_split(step, terminal, leaf, state, interactions)
    elif step.kind == EXIT_FORK:
        _exit_split(step, inner, inner, state, interactions)
    elif step.kind == EXIT_WITH_TERMINAL:
        _exit_split(step, inner, terminal, state, interactions)
    elif step.kind == EXIT_WITH_LEAF:
        _exit_split(step, inner, leaf, state, interactions)
    elif step.kind == STUMP:  # The sum over t of D * b(t) is one, so the value is s.
        split = np.int64(step.split)
        accumulator = state.accumulators + state.conditions[split].accumulator
        record = state.records + split * state.record_size
        s = _select_residual(_route_split(split, state), np.int64(0), record, make_zero_vector(accumulator))
        accumulator[0] = accumulator[0] + s


@kernel
def _traverse_trees(
    trees: CompiledTrees,
    plan: QuadraturePlan,
    features: Array,
    row_count: int,
    accumulators: Array,
    frames: Array,
    satisfied_masks: Array,
    cancelled: Array,
) -> None:
    """accumulators[row, the split's player] += s * (r + sum over t of D * (U_first - U_second) * b(t)), per split.

    `features` is (row blocks, columns) vectors, and `accumulators` is (row blocks, accumulators) vectors.
    `frames` is scratch for the stack. `satisfied_masks` is (stack size,) scratch: for each edge, the lanes that
    satisfy all conditions of that edge's player down to the edge.
    """
    satisfied_masks[0] = ~np.uint64(0)
    lane_count = get_lane_count(get_vector_pointer(features))
    for pass_index in range(len(plan.passes)):
        if cancelled[0]:
            return
        traversal = plan.passes[pass_index]
        stack = get_vector_pointer(frames) + _TERM_FRAME_COUNT * (traversal.point_count + 1)
        rule = get_scalar_pointer(plan.rules) + RULE_SIZE * traversal.first_point
        for block in range(len(features)):
            state = _PassState(
                conditions=trees.conditions,
                category_sets=get_scalar_pointer(trees.category_sets),
                records=get_scalar_pointer(plan.coefficients) + traversal.record_offset,
                record_size=traversal.record_size,
                point_count=traversal.point_count,
                rule=rule,
                block_row_count=min(lane_count, row_count - block * lane_count),
                features=get_vector_pointer(features) + block * features.shape[1],
                accumulators=get_vector_pointer(accumulators) + block * accumulators.shape[1],
                stack=stack,
                satisfied_masks=get_scalar_pointer(satisfied_masks),
            )
            for point in range(traversal.point_count):
                stack[point] = rule[RULE_SIZE * point + RULE_WEIGHT]
            for position in range(traversal.first_step, traversal.stop_step):
                _run_step(plan.steps[np.uint64(position)], state, plan.interactions)
