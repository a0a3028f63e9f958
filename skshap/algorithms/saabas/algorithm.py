"""The cost and the plan of Saabas values."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from skshap.algorithms import cost_model
from skshap.algorithms.base import AttributionProblem, CostEstimate, Plan, Step, Workload
from skshap.algorithms.saabas.cpu import SaabasCpuStage
from skshap.algorithms.saabas.cuda import create_cuda_stage
from skshap.algorithms.saabas.plan import build_saabas_nodes
from skshap.backends.base import DEFAULT_ACCUMULATOR_BOUND, TileOptions
from skshap.compiler import CompiledEnsemble
from skshap.utils.cache import CacheScope
from skshap.utils.threads import ForEach


class SaabasAlgorithm:
    def supports(self, problem: AttributionProblem, workload: Workload) -> bool:
        return problem.request.index == "saabas"

    def estimate_cost(
        self, problem: AttributionProblem, workload: Workload, best_seconds: float, settings: Any = None
    ) -> CostEstimate:
        coefficients = workload.coefficients
        is_float32 = problem.request.dtype == "float32"
        point_seconds = coefficients.quadrature_point_float32 if is_float32 else coefficients.quadrature_point
        point_count = problem.ensemble_cache.get_or_create(
            "saabas work", partial(count_saabas_points, problem.ensemble)
        )
        row_seconds = problem.estimate_io_seconds(coefficients) + point_count * point_seconds
        return CostEstimate(None, row_seconds, workload.row_count * row_seconds, workload.row_count * row_seconds)

    def build_plan(self, problem: AttributionProblem, settings: Any, for_each: ForEach) -> Plan:
        return build_saabas_plan(problem.ensemble, problem.ensemble_cache)


def count_saabas_points(ensemble: CompiledEnsemble) -> float:
    """Return the work for one row in units of quadrature points, assuming balanced trees."""
    return float(cost_model.SAABAS_POINTS_PER_LEVEL * np.log2(ensemble.tree_sizes + 1).sum())


def build_saabas_plan(ensemble: CompiledEnsemble, ensemble_cache: CacheScope) -> Plan:
    saabas_nodes, max_value = ensemble_cache.get_or_create("saabas nodes", partial(build_saabas_nodes, ensemble))
    # Unlike a Shapley value, a Saabas value can grow with the depth.
    accumulator_bound = max(max_value, DEFAULT_ACCUMULATOR_BOUND)
    step = Step(
        cpu=partial(SaabasCpuStage, ensemble, saabas_nodes),
        cuda=partial(create_cuda_stage, ensemble, ensemble_cache, accumulator_bound),
    )
    return Plan((step,), TileOptions(supports_single_lane=True, accumulator_bound=accumulator_bound))
