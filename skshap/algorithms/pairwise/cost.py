"""The expected work of the pairwise algorithm."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from skshap.algorithms import cost_model
from skshap.algorithms.base import AttributionProblem, Workload
from skshap.algorithms.cost_model import CostCoefficients
from skshap.algorithms.pairwise.cpu_layout import MAX_BATCH_ROWS
from skshap.algorithms.pairwise.plan import BLOCK_ROWS, CLASS_BLOCK_ROWS, MAX_CLASS_DEPTH, keeps_pair_values
from skshap.compiler.records import get_child_stack_index
from skshap.jit import kernel
from skshap.utils.arrays import Array


class PairwiseWork(NamedTuple):
    """A row's expected visits. Entry d of each list is the total for unique depths up to d."""

    edges: list[float]  # With any row of a block of background rows.
    pair_leaves: list[float]  # With each background row.
    class_leaves: list[float]  # With each class of background rows that have the same failure mask.


def get_pairwise_work(problem: AttributionProblem, block_rows: int = BLOCK_ROWS) -> PairwiseWork:
    """Return the work for a background that is divided into blocks of at most `block_rows`."""
    block_count = -(-problem.background_row_count // block_rows)
    create = partial(_compute_pairwise_work, problem, block_count)
    return problem.cache.get_or_create(("pairwise work", block_count), create)


def estimate_pairwise_seconds(
    problem: AttributionProblem, skipped_depth: int, workload: Workload
) -> tuple[float, float]:
    """Return the time per row of a large call, and the time of this call, for unique depths above `skipped_depth`."""
    if skipped_depth >= problem.ensemble.max_unique_depth:
        return 0.0, 0.0
    coefficients, row_count = workload.coefficients, workload.row_count
    if workload.device.kind == "cuda":
        row_seconds = _estimate_pair_seconds(problem, skipped_depth, coefficients)
        if not supports_gpu_classes(problem):
            return row_seconds, row_count * row_seconds
        class_seconds, setup_seconds = _estimate_gpu_class_seconds(problem, skipped_depth, coefficients)
        return min(row_seconds, class_seconds), min(row_count * row_seconds, row_count * class_seconds + setup_seconds)
    if problem.inverse_link is None:
        row_seconds = _estimate_class_seconds(get_pairwise_work(problem), skipped_depth, -1, coefficients)
    else:
        row_seconds = _estimate_pair_seconds(problem, skipped_depth, coefficients)
    # The rows of a batch share the work for each class, so a batch that is not full costs more per row.
    fill_fraction = min(max(row_count, 1) / MAX_BATCH_ROWS, 1)
    return row_seconds, row_count * row_seconds * fill_fraction ** (cost_model.PAIRWISE_BATCH_EXPONENT - 1)


def count_min_class_rows(problem: AttributionProblem, skipped_depth: int, coefficients: CostCoefficients) -> float:
    """Return the row count from which a GPU's class kernels are faster than its pair kernel. It may be infinite."""
    class_seconds, setup_seconds = _estimate_gpu_class_seconds(problem, skipped_depth, coefficients)
    saved_seconds = _estimate_pair_seconds(problem, skipped_depth, coefficients) - class_seconds
    return setup_seconds / saved_seconds if saved_seconds > 0 else math.inf


def supports_gpu_classes(problem: AttributionProblem) -> bool:
    """Return whether the class kernels apply: they compute values, with the same weights for all rows."""
    return problem.inverse_link is None and not problem.accumulators.has_pairs


def _estimate_pair_seconds(problem: AttributionProblem, skipped_depth: int, coefficients: CostCoefficients) -> float:
    """Return the time per row where each pair has work of its own."""
    edges, leaves, _ = get_pairwise_work(problem)
    seconds = (edges[-1] - edges[skipped_depth]) * coefficients.pairwise_edge
    seconds += (leaves[-1] - leaves[skipped_depth]) * coefficients.pairwise_leaf
    if problem.inverse_link is not None:
        seconds *= cost_model.PAIR_VALUE_COST_RATIO if keeps_pair_values(problem) else 1
        slope_count = problem.background_row_count * problem.ensemble.output_count * len(problem.pass_outputs)
        seconds += slope_count * cost_model.PAIRWISE_LEAVES_PER_SLOPE * coefficients.pairwise_leaf
    return seconds


def _estimate_class_seconds(work: PairwiseWork, lower: int, upper: int, coefficients: CostCoefficients) -> float:
    """Return the time per row for lower < unique depth <= upper, where the pairs of a class share their work."""
    seconds = (work.edges[upper] - work.edges[lower]) * coefficients.class_edge
    return seconds + (work.class_leaves[upper] - work.class_leaves[lower]) * coefficients.class_leaf


def _estimate_gpu_class_seconds(
    problem: AttributionProblem, skipped_depth: int, coefficients: CostCoefficients
) -> tuple[float, float]:
    """Return the time per row, with the pair kernel for the deepest leaves, and the time to list the classes."""
    class_depth = max(min(problem.ensemble.max_unique_depth, MAX_CLASS_DEPTH), skipped_depth)
    work = get_pairwise_work(problem, CLASS_BLOCK_ROWS)
    row_seconds = _estimate_class_seconds(work, skipped_depth, class_depth, coefficients)
    row_seconds += _estimate_pair_seconds(problem, class_depth, coefficients)
    block_count = -(-problem.background_row_count // CLASS_BLOCK_ROWS)
    return row_seconds, block_count * problem.ensemble.split_count * coefficients.class_listing


def _compute_pairwise_work(problem: AttributionProblem, block_count: int) -> PairwiseWork:
    ensemble = problem.ensemble
    block_rows = problem.background_row_count / block_count
    depths = np.arange(ensemble.max_unique_depth + 1)
    edges, leaves = np.zeros((2, len(depths)))
    _count_visits(ensemble.trees.nodes, block_rows, np.ones(ensemble.stack_size), edges, leaves)
    if problem.accumulators.has_pairs:
        leaves *= depths
    # A block has at most one class per row, and at most one per failure mask.
    class_leaves = leaves / (1 + block_rows * 0.5**depths)
    return PairwiseWork(*(block_count * np.cumsum([edges, leaves, class_leaves], axis=1)).tolist())


@kernel
def _count_visits(
    nodes: Array, block_rows: float, reach_probabilities: Array, edge_counts: Array, leaf_counts: Array
) -> None:
    """Add the expected visits with one block of background rows to the last two arrays, by unique depth.

    Players are taken as independent, and a zero fraction m as the probability that a row satisfies a player. A pair
    then passes that player with probability m (2 - m). `reach_probabilities` is (stack size,) scratch that starts
    with 1: the probability that a pair reaches each edge.
    """
    for split in range(len(nodes)):
        node = nodes[split]
        incoming = node.incoming_zero_fraction
        for side in range(2):
            fraction = 1 - node.cover_fraction if side else node.cover_fraction
            probability = reach_probabilities[node.stack_index] * fraction * (2 - incoming * fraction) / (2 - incoming)
            reach_probabilities[get_child_stack_index(node.stack_index) + side] = probability
            child = node.second_child if side else node.first_child
            value = node.second_value if side else node.first_value
            remaining = probability * block_rows
            if child >= 0:  # A row visits both edges below the child if any background row of the block remains.
                edge_counts[nodes[child].subtree_max_unique_depth] += 2 * remaining / (1 + remaining)
            elif value != 0:
                leaf_counts[node.unique_depth] += remaining
