"""Chooses between enumeration and sampling, and assembles the plan."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms import cost_model
from skshap.algorithms.base import Algorithm, AttributionProblem, CostEstimate, Plan, Step, Workload, select_algorithm
from skshap.algorithms.coalitions.cpu import CpuKernels
from skshap.algorithms.coalitions.cuda import CudaKernels
from skshap.algorithms.coalitions.enumeration import EnumerationStage, get_max_differing_players
from skshap.algorithms.coalitions.kernels import CoalitionKernels
from skshap.algorithms.coalitions.layout import UsedPlayers, build_result_layout, find_used_players
from skshap.algorithms.coalitions.rounds import count_samples
from skshap.algorithms.coalitions.sampling import SamplingStage
from skshap.algorithms.pairwise.cost import get_pairwise_work
from skshap.attribution.request import DEFAULT_LINK_RTOL
from skshap.backends.base import Stage, TileOptions
from skshap.compiler.projection import ProjectionTerms, create_projection
from skshap.utils.threads import ForEach

# "auto" enumerates if a row's tables and their mean are within these sizes, for the default `link_rtol`. A pair's
# traversal counts as further entries. The rule reads only the model and the background, so it is the same for every
# call.
_MAX_ENUMERATED_ENTRIES = 2**21
_MAX_ENUMERATED_TABLE_SIZE = 2**15
_TRAVERSAL_ENTRIES = 512
# The rows may differ from the background in more players than its rows differ from each other.
_MAX_SHARED_PLAYERS = 5
_COMPARED_ROW_COUNT = 256
_TILE_OPTIONS = TileOptions(preferred_rows=256, min_rows=32, has_float_sums=True)


class CoalitionSettings(NamedTuple):
    """The algorithm for the rescaled values that sampling corrects, and its settings; None for enumeration."""

    rescaling_algorithm: str | None = None
    rescaling_settings: Any = None


class CoalitionsAlgorithm:
    """
    Args:
        rescaling_algorithms: The algorithms that can compute the control variate.
    """

    def __init__(self, rescaling_algorithms: Mapping[str, Algorithm]) -> None:
        self._rescaling_algorithms = rescaling_algorithms

    def supports(self, problem: AttributionProblem, workload: Workload) -> bool:
        return problem.request.link_settings is not None

    def estimate_cost(
        self,
        problem: AttributionProblem,
        workload: Workload,
        best_seconds: float,
        settings: CoalitionSettings | None = None,
    ) -> CostEstimate:
        assert problem.request.link_settings is not None
        coefficients = workload.coefficients
        margin_count = problem.ensemble.output_count
        leaf_counts = get_pairwise_work(problem).pair_leaves
        traversal_seconds = leaf_counts[-1] / problem.background_row_count * coefficients.coalition_leaf
        table_size = problem.ensemble_cache.get_or_create("subset table size", partial(_estimate_table_size, problem))
        if settings == CoalitionSettings() or (settings is None and _is_enumerated(problem, table_size)):
            pair_seconds = traversal_seconds + margin_count * table_size * coefficients.coalition_entry
            row_seconds = problem.estimate_io_seconds(coefficients) + problem.background_row_count * pair_seconds
            seconds = workload.row_count * row_seconds
            return CostEstimate(CoalitionSettings(), row_seconds, seconds, seconds)

        name, rescaling_settings = settings or CoalitionSettings()
        algorithms = self._rescaling_algorithms if name is None else {name: self._rescaling_algorithms[name]}
        rescaling = select_algorithm(algorithms, _get_rescaling_problem(problem), workload, rescaling_settings)
        assert rescaling is not None
        lane_count = 2 * count_samples(problem.request.link_settings.rtol)
        entry_count = cost_model.ENTRIES_PER_PREFIX * margin_count * _get_used_players(problem).player_count
        lane_seconds = traversal_seconds * cost_model.PREFIX_LEAF_FRACTION + entry_count * coefficients.coalition_entry
        row_seconds = lane_count * lane_seconds
        seconds = rescaling.estimate.call_seconds + workload.row_count * row_seconds
        settings = CoalitionSettings(rescaling.algorithm, rescaling.estimate.settings)
        return CostEstimate(settings, rescaling.estimate.row_seconds + row_seconds, seconds, seconds)

    def build_plan(self, problem: AttributionProblem, settings: CoalitionSettings, for_each: ForEach) -> Plan:
        used = _get_used_players(problem)
        layout = build_result_layout(problem, used)
        result_size = math.prod(problem.request.shape)
        if settings.rescaling_algorithm is None:
            step = _create_step(problem, partial(EnumerationStage, problem, used, layout))
            projection = create_projection(result_size, layout.terms)
            return Plan((step,), _TILE_OPTIONS, projection=projection, accumulator_count=layout.size)

        algorithm = self._rescaling_algorithms[settings.rescaling_algorithm]
        plan = algorithm.build_plan(_get_rescaling_problem(problem), settings.rescaling_settings, for_each)
        first_accumulator = problem.accumulators.size * len(problem.pass_outputs)
        targets, sources, factors = layout.terms
        terms = [problem.projection.list_terms(), ProjectionTerms(targets, first_accumulator + sources, factors)]
        if problem.request.has_errors:
            error_sources = first_accumulator + layout.size + sources
            terms.append(ProjectionTerms(result_size // 2 + targets, error_sources, abs(factors)))
        step = _create_step(problem, partial(SamplingStage, problem, used, layout, first_accumulator))
        return plan._replace(
            steps=(*plan.steps, step),
            tile_options=_TILE_OPTIONS._replace(scratch_bytes_per_row=plan.tile_options.scratch_bytes_per_row),
            projection=create_projection(result_size, *terms),
            accumulator_count=first_accumulator + 2 * layout.size,
        )


def _get_used_players(problem: AttributionProblem) -> UsedPlayers:
    return problem.ensemble_cache.get_or_create("used players", partial(find_used_players, problem.ensemble))


def _get_rescaling_problem(problem: AttributionProblem) -> AttributionProblem:
    return replace(problem, request=problem.request._replace(link_settings=None, has_errors=False))


def _create_step(problem: AttributionProblem, create_stage: Callable[[CoalitionKernels], Stage]) -> Step:
    used = _get_used_players(problem)
    return Step(
        cpu=lambda backend: create_stage(CpuKernels(problem.ensemble, used)),
        cuda=lambda backend: create_stage(CudaKernels(problem, used, backend)),
    )


def _estimate_table_size(problem: AttributionProblem) -> float:
    """Return the mean number of subsets of a pair, from pairs of background rows."""
    background, used = problem.background, _get_used_players(problem)
    assert background is not None
    max_size = 2.0 ** min(used.player_count, get_max_differing_players(problem.ensemble.output_count))
    if background.row_count == 1:
        return max_size
    row_count = min(background.row_count, _COMPARED_ROW_COUNT, max(background.max_batch_rows, 2))
    matrix = background.take(np.arange(row_count) * background.row_count // row_count)
    codes = problem.ensemble.quantizer.compute_codes(matrix)
    counts = used.find_differences(codes, np.roll(codes, row_count // 2, axis=1)).sum(axis=0)
    return float(np.clip(np.exp2(np.minimum(counts, 64)).mean(), max_size / 2**_MAX_SHARED_PLAYERS, max_size))


def _is_enumerated(problem: AttributionProblem, table_size: float) -> bool:
    request = problem.request
    assert request.link_settings is not None
    if request.link_settings.method == "exact" or request.interactions or request.index != "shapley":
        return True
    if _get_used_players(problem).player_count > get_max_differing_players(problem.ensemble.output_count):
        return False
    # The cost of sampling grows with the inverse square of the tolerance.
    cost_ratio = max(DEFAULT_LINK_RTOL / request.link_settings.rtol, 1) ** 2
    entry_count = problem.background_row_count * (table_size + _TRAVERSAL_ENTRIES)
    return max(entry_count / _MAX_ENUMERATED_ENTRIES, table_size / _MAX_ENUMERATED_TABLE_SIZE) <= cost_ratio
