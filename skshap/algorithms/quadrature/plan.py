"""The passes and coefficients of the quadrature traversal. `skshap.algorithms.quadrature` states the formulas.

A *pass* traverses one tree at some of its points. In each pass, each split has a coefficient record:

    header (HEADER_FIELDS) | a(t) per point | b(t) per point | for interactions, per child: log derivative per point

The single-row kernel computes a and b faster than it could read them, so its records have only the header.
A terminal split folds its two leaves into the header: U = intercept + s * a(t), and value += s * sum of D * b(t).
Its residuals are multiplied by first_value - second_value, so its s includes U_first - U_second.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.quadrature.schedule import build_traversal_schedule
from skshap.attribution.quadrature import QuadratureRule, compute_rule, count_required_points
from skshap.compiler.accumulators import AccumulatorLayout, find_pair_accumulator
from skshap.compiler.records import CompiledTrees, get_child_stack_index
from skshap.jit import inline_helper, kernel
from skshap.utils.arrays import Array, compute_offsets

HEADER_FIELDS = (
    "first_residual",  # s for a row that goes first.
    "second_residual",  # s for a row that goes second.
    "intercept",  # z, or the mean of a terminal split's leaves.
    "second_value",  # The value of a second child that is a leaf; 0 in a terminal split.
    "radau_term",  # The term of the value's sum at t = 0, which is the same for all rows.
    "incoming_zero_fraction",
)
HEADER_SIZE = len(HEADER_FIELDS)
FIRST_RESIDUAL, SECOND_RESIDUAL, INTERCEPT, SECOND_VALUE, RADAU_TERM, INCOMING_ZERO_FRACTION = range(HEADER_SIZE)

# The columns of `QuadraturePlan.rules`. The last is the pair factor times the log derivative of a failed player.
RULE_SIZE = 4
RULE_POINT, RULE_WEIGHT, RULE_PAIR_FACTOR, RULE_FAILED_DERIVATIVE = range(RULE_SIZE)

TRAVERSAL_PASS = np.dtype(
    [
        ("tree", "i8"),
        ("record_offset", "i8"),  # The record of split i starts at record_offset + i * record_size.
        ("record_size", "i8"),
        ("first_point", "i8"),  # The first row of `rules`.
        ("point_count", "i8"),
        ("first_step", "i8"),
        ("stop_step", "i8"),
        ("radau_weight", "f8"),  # It is 0 in all but the first pass of a tree.
    ],
    align=True,
)
# Another player on a split's path: its last split, the stack index of that split's edge, and the pair's accumulator.
INTERACTION_TERM = np.dtype([("split", "u4"), ("stack_index", "u4"), ("accumulator", "u4")], align=True)
# Dividing by a smaller zero fraction could miss a product that has underflowed.
_MIN_DIVISOR = 1e-100


class InteractionTerms(NamedTuple):
    offsets: Array  # (splits + 1,) Split i has the terms offsets[i]:offsets[i + 1].
    terms: Array  # INTERACTION_TERM


class QuadraturePlan(NamedTuple):
    passes: Array  # TRAVERSAL_PASS
    steps: Array  # TRAVERSAL_STEP. It is empty for the single-row kernel.
    coefficients: Array  # The coefficient records, in the dtype of the arithmetic.
    rules: Array  # (points of all rules, RULE_SIZE)
    interactions: InteractionTerms | None
    max_point_count: int  # Of any pass.


def build_quadrature_plan(problem: AttributionProblem, max_points: int, *, is_single_row: bool) -> QuadraturePlan:
    """Return the plan with at most `max_points` points per pass."""
    ensemble = problem.ensemble
    index = problem.request.index
    dtype = np.dtype(problem.request.dtype)
    has_pairs = problem.accumulators.has_pairs

    # The next arrays have one entry per tree. A Radau rule's point t = 0 is free, but does not serve interactions.
    unique_depths = ensemble.get_root_field("subtree_max_unique_depth").astype(np.int64)
    required_counts = count_required_points(index, unique_depths, is_radau=not has_pairs)
    pass_counts = -(-required_counts // max_points)
    points_per_pass = -(-required_counts // pass_counts)
    point_counts = points_per_pass * pass_counts
    is_radau = point_counts < count_required_points(index, unique_depths)
    rule_keys, rule_indices = np.unique(2 * point_counts + is_radau, return_inverse=True)
    rules = [compute_rule(index, key // 2, is_radau=key % 2 == 1) for key in rule_keys.tolist()]
    steps, step_offsets = build_traversal_schedule(ensemble, is_empty=is_single_row)

    # The next arrays have one entry per pass.
    trees = np.repeat(np.arange(len(pass_counts)), pass_counts)
    pass_indices = np.arange(len(trees)) - compute_offsets(pass_counts)[trees]
    values_per_point = 0 if is_single_row else 4 if has_pairs else 2
    alignment = 16 // dtype.itemsize
    passes = np.empty(len(trees), TRAVERSAL_PASS)
    passes["tree"] = trees
    passes["point_count"] = points_per_pass[trees]
    passes["record_size"] = -(-(HEADER_SIZE + values_per_point * points_per_pass[trees]) // alignment) * alignment
    pass_offsets = compute_offsets(passes["record_size"] * ensemble.tree_sizes[trees])
    passes["record_offset"] = pass_offsets[:-1] - ensemble.trees.tree_offsets[trees] * passes["record_size"]
    passes["first_point"] = compute_offsets(rule_keys // 2)[rule_indices[trees]] + pass_indices * points_per_pass[trees]
    passes["first_step"] = step_offsets[trees]
    passes["stop_step"] = step_offsets[trees + 1]
    passes["radau_weight"] = np.array([rule.radau_weight for rule in rules])[rule_indices[trees]] * (pass_indices == 0)

    rule_table = np.concatenate([_tabulate_rule(rule) for rule in rules], dtype=dtype)
    coefficients = np.zeros(pass_offsets[-1], dtype)
    _fill_coefficients(ensemble.trees, passes, rule_table, values_per_point, np.ones(ensemble.stack_size), coefficients)
    interactions = _build_interaction_terms(problem) if has_pairs else None
    return QuadraturePlan(passes, steps, coefficients, rule_table, interactions, int(points_per_pass.max()))


def _tabulate_rule(rule: QuadratureRule) -> Array:
    return np.column_stack([rule.points, rule.weights, rule.pair_factors, -rule.pair_factors / (1 - rule.points)])


def _build_interaction_terms(problem: AttributionProblem) -> InteractionTerms:
    ensemble = problem.ensemble
    offsets = np.zeros(ensemble.split_count + 1, np.int64)
    terms = np.empty(int(ensemble.trees.nodes["unique_depth"].sum(dtype=np.int64)), INTERACTION_TERM)
    _list_interaction_terms(
        ensemble.trees, problem.accumulators, np.full(ensemble.max_unique_depth, -1), offsets, terms
    )
    return InteractionTerms(offsets, terms[: offsets[-1]])


@inline_helper
def compute_point_coefficients(incoming_zero_fraction: Any, t: Any, one: Any) -> tuple[Any, Any]:
    """Return a(t) and b(t), for one point or for a vector of points. `one` has the type of `t`."""
    inverse = one / ((one - t) * incoming_zero_fraction + t)
    return t * inverse, inverse * incoming_zero_fraction * inverse


@inline_helper
def _multiply_other_fractions(nodes: Array, split: int, reach_probability: float) -> float:
    """Return the product of the other players' zero fractions. `reach_probability` includes the split's player."""
    node = nodes[split]
    if node.incoming_zero_fraction > _MIN_DIVISOR:
        return reach_probability / node.incoming_zero_fraction
    product = 1.0
    child = node
    while child.parent >= 0 and product:
        parent = nodes[child.parent]
        if parent.path_index != node.path_index:
            product *= 1 - parent.cover_fraction if child.stack_index & 1 else parent.cover_fraction
        child = parent
    return product


@kernel
def _fill_coefficients(
    trees: CompiledTrees,
    passes: Array,
    rules: Array,
    values_per_point: int,
    reach_probabilities: Array,
    coefficients: Array,
) -> None:
    """Write the record of each split in each pass, as the module's docstring lays it out.

    `values_per_point` is 0, 2 or 4. `reach_probabilities` is (stack size,) scratch that starts with 1: the product of
    the cover fractions down to each edge.
    """
    for pass_index in range(len(passes)):
        traversal = passes[pass_index]
        point_count = traversal.point_count
        for split in range(trees.tree_offsets[traversal.tree], trees.tree_offsets[traversal.tree + 1]):
            node = trees.nodes[split]
            record = traversal.record_offset + split * traversal.record_size
            z = node.cover_fraction
            is_terminal = node.first_child < 0
            difference = node.first_value - node.second_value
            folded_difference = difference if is_terminal else 1.0
            folded_value = node.second_value if is_terminal else 0.0
            coefficients[record + FIRST_RESIDUAL] = (1 - z) * folded_difference
            coefficients[record + SECOND_RESIDUAL] = -z * folded_difference
            coefficients[record + INTERCEPT] = folded_value + z * folded_difference
            coefficients[record + SECOND_VALUE] = node.second_value - folded_value
            coefficients[record + INCOMING_ZERO_FRACTION] = node.incoming_zero_fraction
            if traversal.radau_weight:
                reach_probability = reach_probabilities[node.stack_index]
                child_index = get_child_stack_index(node.stack_index)
                reach_probabilities[child_index] = reach_probability * z
                reach_probabilities[child_index + 1] = reach_probability * (1 - z)
                weight = traversal.radau_weight * _multiply_other_fractions(trees.nodes, split, reach_probability)
                coefficients[record + RADAU_TERM] = weight * (1.0 if is_terminal else difference)
            for point in range(point_count if values_per_point else 0):
                t = rules[traversal.first_point + point, RULE_POINT]
                position = record + HEADER_SIZE + point
                coefficients[position], coefficients[position + point_count] = compute_point_coefficients(
                    coefficients[record + INCOMING_ZERO_FRACTION], t, coefficients.dtype.type(1)
                )
                for side in range(values_per_point - 2):
                    zero_fraction = node.incoming_zero_fraction * (1 - z if side else z)
                    log_derivative = (1 - zero_fraction) / (zero_fraction * (1 - t) + t)
                    pair_factor = rules[traversal.first_point + point, RULE_PAIR_FACTOR]
                    coefficients[position + (2 + side) * point_count] = pair_factor * log_derivative


@kernel
def _list_interaction_terms(
    trees: CompiledTrees, accumulators: AccumulatorLayout, last_seen: Array, offsets: Array, terms: Array
) -> None:
    """For each split, list the last edge of each other player on its path, if their pair has an accumulator.

    `last_seen` is (max unique depth,) scratch that starts at -1. `offsets` and `terms` are as in `InteractionTerms`.
    """
    nodes, conditions = trees.nodes, trees.conditions
    term_count = 0
    for split in range(len(nodes)):
        last_seen[nodes[split].path_index] = split
        child = split
        remaining_players = nodes[split].unique_depth - 1
        while remaining_players:
            parent = nodes[child].parent
            if last_seen[nodes[parent].path_index] != split:
                last_seen[nodes[parent].path_index] = split
                remaining_players -= 1
                accumulator = find_pair_accumulator(
                    accumulators, np.int64(conditions[split].accumulator), np.int64(conditions[parent].accumulator)
                )
                if accumulator >= 0:
                    term = terms[term_count]
                    term.split = parent
                    term.stack_index = nodes[child].stack_index
                    term.accumulator = accumulator
                    term_count += 1
            child = parent
        offsets[split + 1] = term_count
