"""Chooses which leaves get tables, and assembles the plan."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from skshap.algorithms import cost_model
from skshap.algorithms.base import AttributionProblem, CostEstimate, Plan, Step, Workload
from skshap.algorithms.pairwise.algorithm import build_pairwise_plan
from skshap.algorithms.pairwise.cost import estimate_pairwise_seconds
from skshap.algorithms.tables.cost import TableWork, count_scatter_lookups, get_table_work
from skshap.algorithms.tables.cpu import TablesCpuStage
from skshap.algorithms.tables.cuda import TablesCudaStage
from skshap.algorithms.tables.interpolation import InterpolationNode, get_interpolation_nodes
from skshap.algorithms.tables.layout import TableLayout, get_table_layout, partition_blocks
from skshap.algorithms.tables.plan import QuantizedBackground, build_table_plan
from skshap.algorithms.tables.table_splits import MAX_SHARED_INDEX_BITS, MAX_TABLE_PLAYERS, DepthRange
from skshap.attribution import INTERACTION_INDICES
from skshap.backends.base import TileOptions
from skshap.utils.threads import ForEach


class TableLimits(NamedTuple):
    """The method for each leaf, by its unique depth. Leaves beyond both limits are left to the pairwise algorithm.

    Attributes:
        max_cached_players: Leaves up to this unique depth have tables that are built once.
        max_streamed_players: Further leaves up to this unique depth have tables that are built for each batch.
        partition_bytes: The size of the streamed tables that are built at once. They should fit the last cache.
        batch_bytes: The size of the features and accumulators of a batch.
    """

    max_cached_players: int
    max_streamed_players: int
    partition_bytes: int = 12 * 2**20
    batch_bytes: int = 96 * 2**20


class TablesAlgorithm:
    def supports(self, problem: AttributionProblem, workload: Workload) -> bool:
        request = problem.request
        if request.index not in INTERACTION_INDICES or request.link_settings is not None or problem.has_tree_samples:
            return False
        if problem.background is None:  # No other algorithm could take only the deeper leaves.
            return problem.inverse_link is None and problem.ensemble.max_unique_depth <= MAX_TABLE_PLAYERS
        # Interpolation nodes do not hold for margins that each row shifts.
        return problem.inverse_link is None or not workload.has_base_margin

    def estimate_cost(
        self, problem: AttributionProblem, workload: Workload, best_seconds: float, settings: TableLimits | None = None
    ) -> CostEstimate | None:
        if problem.background is None:
            return _estimate_cover_tables(problem, workload, best_seconds, settings)
        if problem.inverse_link is None:
            return _estimate_background_tables(problem, workload, best_seconds, settings)
        return _estimate_link_tables(problem, workload, best_seconds, settings)

    def build_plan(self, problem: AttributionProblem, settings: TableLimits, for_each: ForEach) -> Plan:
        cached_depth, streamed_depth = settings.max_cached_players, settings.max_streamed_players

        def build_cached_steps() -> tuple[Step, ...]:
            builders = _list_step_builders(problem, DepthRange(0, cached_depth), cost_model.MAX_CACHED_TABLE_BYTES)
            return tuple(build_step(for_each) for build_step in builders)

        steps = problem.cache.get_or_create("cached tables", build_cached_steps, cached_depth)
        builders = _list_step_builders(problem, DepthRange(cached_depth, streamed_depth), settings.partition_bytes)
        options = TileOptions(has_float_sums=problem.inverse_link is not None)
        if streamed_depth < problem.ensemble.max_unique_depth:
            pairwise_plan = build_pairwise_plan(problem, streamed_depth)
            steps += pairwise_plan.steps
            options = pairwise_plan.tile_options
        # Each tile reads all tables from memory once, so tiles are as large as the threads allow.
        return Plan(steps, options._replace(preferred_rows=None), tuple(builders), _get_batch_rows(problem, settings))


def _get_batch_rows(problem: AttributionProblem, limits: TableLimits) -> int:
    row_bytes = 8 * (problem.accumulators.size + problem.ensemble.quantizer.column_count + 1)
    return max(32, limits.batch_bytes // row_bytes)


def _estimate_limits(
    problem: AttributionProblem, workload: Workload, work: TableWork, limits: TableLimits
) -> CostEstimate:
    """Return the cost of `limits`, without the time to build the cached tables."""
    max_depth = min(problem.ensemble.max_unique_depth, MAX_TABLE_PLAYERS)
    cached_depth = min(limits.max_cached_players, max_depth)
    streamed_depth = min(max(limits.max_streamed_players, cached_depth), max_depth)
    if problem.background is None:
        streamed_depth = max_depth
    coefficients = workload.coefficients
    table_seconds = work.estimate_lookup_seconds(streamed_depth, coefficients)
    pairwise_row_seconds, pairwise_seconds = estimate_pairwise_seconds(problem, streamed_depth, workload)
    row_seconds = problem.estimate_io_seconds(coefficients) + table_seconds
    batch_count = -(-workload.row_count // _get_batch_rows(problem, limits))
    seconds = workload.row_count * row_seconds + batch_count * work.estimate_build_seconds(cached_depth, streamed_depth)
    seconds += pairwise_seconds
    row_seconds += pairwise_row_seconds
    return CostEstimate(TableLimits(cached_depth, streamed_depth, *limits[2:]), row_seconds, seconds, seconds)


def _fits_cache(work: TableWork, unique_depth: int) -> bool:
    return work.get_table_bytes(unique_depth) <= cost_model.MAX_CACHED_TABLE_BYTES


def _estimate_cover_tables(
    problem: AttributionProblem, workload: Workload, best_seconds: float, limits: TableLimits | None
) -> CostEstimate | None:
    """Each estimate here is closer than the one before, and slower to compute. The tables must pay off in this call."""
    ensemble, coefficients, row_count = problem.ensemble, workload.coefficients, workload.row_count
    io_seconds = row_count * problem.estimate_io_seconds(coefficients)
    min_split_seconds = coefficients.table_index_step + coefficients.table_lookup / MAX_SHARED_INDEX_BITS
    min_seconds = max(row_count * ensemble.split_count * min_split_seconds, cost_model.COVER_TABLE_MIN_SECONDS)
    is_small = row_count < cost_model.COVER_TABLE_MIN_ROWS and best_seconds < math.inf
    if is_small or best_seconds - io_seconds < min_seconds:
        return None

    work = get_table_work(problem)
    depth = ensemble.max_unique_depth
    limits = limits or TableLimits(depth if _fits_cache(work, depth) else 0, depth)
    estimate = _estimate_limits(problem, workload, work, limits)
    seconds = estimate.call_seconds - io_seconds + work.estimate_build_seconds(0, min(limits.max_cached_players, depth))
    if io_seconds + cost_model.COVER_TABLE_MIN_SPEEDUP * seconds >= best_seconds:
        return None

    layout = get_table_layout(problem, DepthRange(0, depth))
    seconds += row_count * count_scatter_lookups(problem, layout) * coefficients.table_lookup
    return estimate._replace(selection_seconds=io_seconds + cost_model.COVER_TABLE_MIN_SPEEDUP * seconds)


def _estimate_background_tables(
    problem: AttributionProblem, workload: Workload, best_seconds: float, limits: TableLimits | None
) -> CostEstimate | None:
    """The tables must pay off in this call, or in several such calls if they are small and serve every leaf."""
    if limits is not None:
        return _estimate_limits(problem, workload, get_table_work(problem), limits)
    ensemble = problem.ensemble
    complete_call_count = max(cost_model.COMPLETE_TABLE_LIFETIME_ROWS / workload.row_count, 1)
    max_call_count = complete_call_count if ensemble.max_unique_depth <= MAX_TABLE_PLAYERS else 1
    # Even choosing the tables takes about as long as filling two entries per split.
    if max_call_count * best_seconds < 2 * ensemble.split_count * cost_model.BACKGROUND_ENTRY_SECONDS:
        return None
    work = get_table_work(problem)
    depths = range(min(MAX_TABLE_PLAYERS, ensemble.max_unique_depth) + 1)
    max_cached_depth = max(depth for depth in depths if _fits_cache(work, depth))

    def estimate_with_building(depth: int) -> CostEstimate:
        cached_depth = min(depth, max_cached_depth)
        estimate = _estimate_limits(problem, workload, work, TableLimits(cached_depth, depth))
        is_small = work.vectors[depth] <= cost_model.COMPLETE_TABLE_MAX_VECTORS_PER_SPLIT * ensemble.split_count
        call_count = complete_call_count if is_small and cached_depth == ensemble.max_unique_depth else 1
        build_seconds = work.estimate_build_seconds(0, cached_depth)
        return estimate._replace(
            selection_seconds=estimate.call_seconds + build_seconds / call_count, replaces_plan=True
        )

    return min(map(estimate_with_building, depths[1:]), key=lambda estimate: estimate.selection_seconds)


def _estimate_link_tables(
    problem: AttributionProblem, workload: Workload, best_seconds: float, limits: TableLimits | None
) -> CostEstimate | None:
    """Each interpolation node has its own tables, so all tables must pay off in this call."""
    if best_seconds <= cost_model.LINK_TABLE_MIN_SECONDS or not (nodes := get_interpolation_nodes(problem)):
        return None
    work = get_table_work(problem).repeat(len(nodes))
    max_depth = min(MAX_TABLE_PLAYERS, problem.ensemble.max_unique_depth)

    def estimate_with_building(candidate: TableLimits) -> CostEstimate:
        estimate = _estimate_limits(problem, workload, work, candidate)
        seconds = estimate.call_seconds + work.estimate_build_seconds(0, min(candidate.max_cached_players, max_depth))
        return estimate._replace(selection_seconds=cost_model.LINK_TABLE_MIN_SPEEDUP * seconds)

    if limits is not None:
        return estimate_with_building(limits)
    candidates = [TableLimits(max_depth, max_depth)] if _fits_cache(work, max_depth) else []
    candidates += [TableLimits(0, depth) for depth in range(1, max_depth + 1)]
    return min(map(estimate_with_building, candidates), key=lambda estimate: estimate.selection_seconds)


def _list_step_builders(
    problem: AttributionProblem, depth_range: DepthRange, partition_bytes: int
) -> list[Callable[[ForEach], Step]]:
    """Return a function for each partition of the tables and each interpolation node, which builds that step."""
    if depth_range.upper <= depth_range.lower:
        return []
    layout = get_table_layout(problem, depth_range)
    partitions = [layout._replace(blocks=blocks) for blocks in partition_blocks(layout.blocks, partition_bytes)]
    nodes: list[InterpolationNode | None] = [None]
    if problem.inverse_link is not None:
        nodes = list(get_interpolation_nodes(problem))
    background = None
    if problem.background is not None:
        is_reused = len(partitions) * len(nodes) > 1
        background = QuantizedBackground(problem.ensemble.quantizer, problem.background, is_reused=is_reused)
    return [partial(_build_step, problem, partition, background, node) for node in nodes for partition in partitions]


def _build_step(
    problem: AttributionProblem,
    layout: TableLayout,
    background: QuantizedBackground | None,
    node: InterpolationNode | None,
    for_each: ForEach,
) -> Step:
    plan = build_table_plan(problem, layout, background, node, for_each)
    return Step(cpu=partial(TablesCpuStage, problem, plan), cuda=partial(TablesCudaStage, problem, plan))
