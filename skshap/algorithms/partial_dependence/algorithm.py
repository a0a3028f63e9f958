"""The cost and the plan of ICE curves."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from skshap.algorithms import cost_model
from skshap.algorithms.base import AttributionProblem, CostEstimate, Plan, Step, Workload
from skshap.algorithms.partial_dependence.cpu import PartialDependenceCpuStage, traverse_rows
from skshap.algorithms.partial_dependence.cuda import PartialDependenceCudaStage
from skshap.algorithms.partial_dependence.plan import SegmentPlan, build_segment_plan
from skshap.algorithms.partial_dependence.tree_tables import build_tree_tables, look_up_rows
from skshap.attribution.links import InverseLink
from skshap.backends.base import TileOptions
from skshap.backends.cpu import CpuBackend
from skshap.compiler.projection import OutputProjection
from skshap.compiler.quantization import DEFAULT_LANE_COUNT
from skshap.utils.arrays import AnyArray, get_array_module
from skshap.utils.threads import ForEach


class _ComplementaryOutputs(InverseLink):
    """1 - m and m, for the single margin m."""

    mixes_outputs = True
    output_count = 2

    def apply(self, margins: AnyArray, labels: AnyArray) -> AnyArray:
        return get_array_module(margins).concatenate([1 - margins, margins])


class PartialDependenceAlgorithm:
    def supports(self, problem: AttributionProblem, workload: Workload) -> bool:
        return problem.request.grid is not None

    def estimate_cost(
        self, problem: AttributionProblem, workload: Workload, best_seconds: float, settings: Any = None
    ) -> CostEstimate:
        assert problem.request.grid is not None
        ensemble = problem.ensemble
        # A row visits its own path, and one path from each split on it.
        visit_counts = np.log2(ensemble.tree_sizes + 1) ** 2
        if workload.device.kind == "cpu":  # The rows of a block share their visits.
            visit_counts = np.minimum(visit_counts, ensemble.tree_sizes / DEFAULT_LANE_COUNT)
        entry_count = problem.request.grid.point_count * ensemble.output_count + ensemble.quantizer.column_count
        point_count = cost_model.DEPENDENCE_POINTS_PER_VISIT[workload.device.kind] * float(visit_counts.sum())
        point_count += cost_model.DEPENDENCE_POINTS_PER_ENTRY * entry_count
        row_seconds = point_count * workload.coefficients.quadrature_point
        return CostEstimate(None, row_seconds, workload.row_count * row_seconds, workload.row_count * row_seconds)

    def build_plan(self, problem: AttributionProblem, settings: Any, for_each: ForEach) -> Plan:
        assert problem.request.grid is not None
        ensemble = problem.ensemble
        plan = problem.cache.get_or_create("segments", partial(build_segment_plan, ensemble, problem.request.grid))
        # Of two outputs that sum to one, only the second is compiled.
        is_complementary = any(term.factor < 0 for term in problem.output_terms)
        link = _ComplementaryOutputs(1) if is_complementary else problem.inverse_link
        segment_count = len(plan.first_segments)
        # The link's outputs overwrite the margins.
        accumulator_count = segment_count * max(ensemble.output_count, link.output_count if link else 0)
        step = Step(
            cpu=partial(_create_cpu_stage, problem, plan, link),
            cuda=partial(PartialDependenceCudaStage, problem, plan, link),
        )
        # A GPU holds a copy of the curves, and the CPU may hold a table index for each tree.
        scratch_bytes = 8 * accumulator_count + 2 * len(ensemble.tree_sizes)
        options = TileOptions(scratch_bytes_per_row=scratch_bytes, min_rows=32, has_float_sums=True)
        projection = _build_projection(plan, link, problem.request.output_indices)
        return Plan((step,), options, projection=projection, accumulator_count=accumulator_count)


def _create_cpu_stage(
    problem: AttributionProblem, plan: SegmentPlan, link: InverseLink | None, backend: CpuBackend
) -> PartialDependenceCpuStage:
    tables = build_tree_tables(problem, plan)
    add_differences = (
        partial(traverse_rows, problem.ensemble, plan) if tables is None else partial(look_up_rows, tables)
    )
    return PartialDependenceCpuStage(problem.ensemble, plan, link, add_differences)


def _build_projection(plan: SegmentPlan, link: InverseLink | None, output_indices: tuple[int, ...]) -> OutputProjection:
    """Return the projection that copies each point's segment to the (points, outputs) result."""
    outputs = np.array(output_indices) if link and link.mixes_outputs else np.arange(len(output_indices))
    sources = (plan.point_segments[:, None] + len(plan.first_segments) * outputs).ravel()
    size = len(sources)
    return OutputProjection(size, np.arange(size), np.arange(size + 1), sources, np.ones(size))
