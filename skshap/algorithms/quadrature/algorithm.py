"""The cost of the quadrature traversal, and the choice of its kernel."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from skshap.algorithms import cost_model
from skshap.algorithms.base import AttributionProblem, CostEstimate, Plan, Step, Workload
from skshap.algorithms.quadrature.cpu import LANE_COUNT, QuadratureCpuStage
from skshap.algorithms.quadrature.cuda import create_cuda_stage
from skshap.algorithms.quadrature.plan import build_quadrature_plan
from skshap.algorithms.quadrature.single_row import SingleRowStage
from skshap.attribution import INTERACTION_INDICES
from skshap.attribution.quadrature import count_required_points
from skshap.backends.base import TileOptions
from skshap.backends.cpu.backend import MAX_SINGLE_LANE_ROWS
from skshap.utils.threads import ForEach

# A tree that requires more points is traversed in several passes, so that each pass fits the cache or the registers.
MAX_POINTS_PER_PASS = {"cpu": 16, "cuda": 6}


class QuadratureSettings(NamedTuple):
    max_points_per_pass: int
    is_single_row: bool  # Whether the CPU kernel has the points in its SIMD lanes, instead of rows.


class QuadratureAlgorithm:
    def supports(self, problem: AttributionProblem, workload: Workload) -> bool:
        is_path_dependent = problem.background is None and problem.inverse_link is None
        return is_path_dependent and problem.request.index in INTERACTION_INDICES

    def estimate_cost(
        self,
        problem: AttributionProblem,
        workload: Workload,
        best_seconds: float,
        settings: QuadratureSettings | None = None,
    ) -> CostEstimate:
        coefficients = workload.coefficients
        is_float32 = problem.request.dtype == "float32"
        point_seconds = coefficients.quadrature_point_float32 if is_float32 else coefficients.quadrature_point
        point_count = problem.cache.get_or_create("quadrature work", partial(count_quadrature_points, problem))
        row_seconds = problem.estimate_io_seconds(coefficients) + point_count * point_seconds
        total_seconds = workload.row_count * row_seconds
        latency_seconds = problem.ensemble.max_tree_size * coefficients.serial_split
        if settings is None:
            has_few_rows = workload.device.kind == "cpu" and workload.row_count <= MAX_SINGLE_LANE_ROWS
            is_single_row = has_few_rows and not problem.accumulators.has_pairs
            settings = QuadratureSettings(MAX_POINTS_PER_PASS[workload.device.kind], is_single_row)
        return CostEstimate(settings, row_seconds, max(total_seconds, latency_seconds), total_seconds)

    def build_plan(self, problem: AttributionProblem, settings: QuadratureSettings, for_each: ForEach) -> Plan:
        plan = build_quadrature_plan(problem, settings.max_points_per_pass, is_single_row=settings.is_single_row)
        if settings.is_single_row:
            step = Step(cpu=partial(SingleRowStage, problem.ensemble, plan))
        else:
            step = Step(
                cpu=partial(QuadratureCpuStage, problem.ensemble, plan), cuda=partial(create_cuda_stage, problem, plan)
            )
        options = TileOptions(
            problem.request.dtype, lane_count=LANE_COUNT, supports_single_lane=True, preferred_rows=256, min_rows=64
        )
        return Plan((step,), options)


def count_quadrature_points(problem: AttributionProblem) -> float:
    """Return the work for one row: the sum over the splits of their points, weighted for interactions."""
    request = problem.request
    unique_depths = problem.ensemble.get_root_field("subtree_max_unique_depth")
    interaction_factors = 1 + cost_model.INTERACTION_POINTS_PER_PLAYER * unique_depths if request.interactions else 1
    point_counts = count_required_points(request.index, unique_depths, is_radau=not request.interactions)
    points_per_split = point_counts + cost_model.QUADRATURE_OVERHEAD_POINTS
    return float((problem.ensemble.tree_sizes * points_per_split * interaction_factors).sum())
