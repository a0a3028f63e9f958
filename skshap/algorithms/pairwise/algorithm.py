"""The pairwise algorithm, for all leaves or for those above some unique depth."""

from __future__ import annotations

from functools import partial
from typing import Any

from skshap.algorithms.base import AttributionProblem, CostEstimate, Plan, Step, Workload
from skshap.algorithms.pairwise.cost import estimate_pairwise_seconds
from skshap.algorithms.pairwise.cpu import PairwiseCpuStage
from skshap.algorithms.pairwise.cpu_layout import MAX_BATCH_ROWS
from skshap.algorithms.pairwise.cuda import PairwiseCudaStage
from skshap.algorithms.pairwise.plan import PairwisePlan, count_block_rows, keeps_pair_values
from skshap.attribution.quadrature import compute_leaf_weights
from skshap.backends.base import TileOptions
from skshap.utils.threads import ForEach

# The secant slopes and their temporaries take this much for each margin of each pair.
_BYTES_PER_SLOPE = 64
_SAMPLING_HINT = (
    "The time of this call is proportional to the number of background rows. For a fast, unbiased estimate, pass "
    'background_sampling="per_tree" and a smaller max_background to TreeShapExplainer.'
)


class PairwiseAlgorithm:
    """Its settings are the `min_class_rows` of `PairwiseCudaStage`."""

    def supports(self, problem: AttributionProblem, workload: Workload) -> bool:
        return (
            problem.background is not None
            and problem.request.index != "saabas"
            and problem.request.link_settings is None
        )

    def estimate_cost(
        self, problem: AttributionProblem, workload: Workload, best_seconds: float, settings: Any = None
    ) -> CostEstimate:
        io_seconds = problem.estimate_io_seconds(workload.coefficients)
        row_seconds, call_seconds = estimate_pairwise_seconds(problem, 0, workload)
        call_seconds += workload.row_count * io_seconds
        return CostEstimate(settings, io_seconds + row_seconds, call_seconds, call_seconds)

    def build_plan(self, problem: AttributionProblem, settings: Any, for_each: ForEach) -> Plan:
        return build_pairwise_plan(problem, 0, settings)


def build_pairwise_plan(problem: AttributionProblem, skipped_depth: int, min_class_rows: int | None = None) -> Plan:
    """Return the plan for the leaves whose unique depth exceeds `skipped_depth`."""
    leaf_weights = compute_leaf_weights(problem.request.index, problem.ensemble.max_unique_depth)
    plan = PairwisePlan(skipped_depth, leaf_weights, problem.accumulators)
    step = Step(
        cpu=partial(PairwiseCpuStage, problem, plan), cuda=partial(PairwiseCudaStage, problem, plan, min_class_rows)
    )
    # The rows of a tile share the work for each class, so tiles are as large as the threads allow.
    if problem.inverse_link is None:
        hint = "" if problem.has_tree_samples else _SAMPLING_HINT
        return Plan((step,), TileOptions(preferred_rows=None, min_rows=MAX_BATCH_ROWS, slow_call_hint=hint))
    pair_bytes = _BYTES_PER_SLOPE * problem.ensemble.output_count
    if keeps_pair_values(problem):
        pair_bytes += 16 * (problem.ensemble.output_count * len(problem.pass_outputs) + problem.accumulators.size)
    scratch_bytes = pair_bytes * min(problem.background_row_count, count_block_rows(problem))
    return Plan((step,), TileOptions(preferred_rows=None, scratch_bytes_per_row=scratch_bytes, has_float_sums=True))
