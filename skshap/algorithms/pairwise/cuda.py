"""The pairwise algorithm on a GPU: divides the leaves between the class kernels and the pair kernel."""

from __future__ import annotations

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.cost_model import get_cost_coefficients
from skshap.algorithms.pairwise.cost import count_min_class_rows, supports_gpu_classes
from skshap.algorithms.pairwise.cuda_classes import ClassLauncher
from skshap.algorithms.pairwise.cuda_pairs import PairLauncher
from skshap.algorithms.pairwise.plan import (
    CLASS_BLOCK_ROWS,
    MAX_CLASS_DEPTH,
    PairwisePlan,
    count_block_rows,
    iter_weighted_blocks,
)
from skshap.backends.cuda.backend import CudaBackend, CudaTile


class PairwiseCudaStage:
    """A call of at least `min_class_rows` uses the class kernels where they apply. None estimates that row count."""

    def __init__(
        self, problem: AttributionProblem, plan: PairwisePlan, min_class_rows: float | None, backend: CudaBackend
    ) -> None:
        self._problem = problem
        self._pair_launcher = PairLauncher(problem, plan, backend)
        self._class_launchers: list[ClassLauncher | PairLauncher] = []
        if supports_gpu_classes(problem):
            coefficients = get_cost_coefficients(backend.profile)
            self._min_class_rows = min_class_rows or count_min_class_rows(problem, plan.skipped_depth, coefficients)
            self._class_launchers.append(ClassLauncher(problem, plan, backend))
            if problem.ensemble.max_unique_depth > MAX_CLASS_DEPTH:
                deep_plan = plan._replace(skipped_depth=max(plan.skipped_depth, MAX_CLASS_DEPTH))
                self._class_launchers.append(PairLauncher(problem, deep_plan, backend))

    def run(self, tile: CudaTile) -> None:
        uses_classes = self._class_launchers and tile.run_context.row_count >= self._min_class_rows
        launchers = self._class_launchers if uses_classes else [self._pair_launcher]
        block_rows = CLASS_BLOCK_ROWS if uses_classes else count_block_rows(self._problem)
        for block in iter_weighted_blocks(self._problem, tile, block_rows):
            if block.first_row:  # A long queue of launches could not be interrupted.
                tile.synchronize()
            for launcher in launchers:
                launcher.run(tile, block)
