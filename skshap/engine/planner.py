"""`RequestPlanner`: selects an algorithm for one request, and builds its plan for a back end."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from skshap.algorithms import ALGORITHMS
from skshap.algorithms.base import AttributionProblem, CostEstimate, Plan, Selection, Step, Workload, select_algorithm
from skshap.algorithms.cost_model import get_cost_coefficients
from skshap.attribution import AttributionRequest
from skshap.backends.base import Backend, DeviceProfile, Stage, TileLayout
from skshap.compiler.accumulators import build_accumulator_layout
from skshap.compiler.projection import build_interaction_projection, build_value_projection
from skshap.engine.additivity import AdditivityCheck
from skshap.engine.outputs import OutputSelection
from skshap.engine.override import UnsupportedRequestError
from skshap.utils.cache import CacheScope, PlanCache
from skshap.utils.threads import ForEach, run_in_threads

# All that a call contributes to the selection of an algorithm on one device: the row count, whether there are base
# margins, and the forced algorithm and settings. Earlier calls can change only the device that "auto" selects.
type SelectionKey = tuple[int, bool, str | None, object]


class ExecutionPlan(NamedTuple):
    """An algorithm's `Plan`, prepared for one back end."""

    backend: Backend
    layout: TileLayout
    stages: tuple[Stage, ...]
    streamed_steps: tuple[Callable[[ForEach], Step], ...]
    batch_rows: int


class RequestPlanner:
    """Everything that it derives is stored in `cache`, which is the request's scope of the plan cache."""

    def __init__(self, outputs: OutputSelection, request: AttributionRequest, cache: CacheScope) -> None:
        ensemble, terms = outputs.ensemble, outputs.output_terms
        pairs = None if request.pairs is None else np.array(request.pairs, np.int64)
        accumulators = build_accumulator_layout(ensemble, request.interactions, pairs)
        if request.interactions:
            projection = build_interaction_projection(ensemble, terms, accumulators, request.player_count, pairs)
        else:
            projection = build_value_projection(ensemble, terms, ensemble.accumulator_players, request.player_count)
        self.problem = AttributionProblem(
            request=request,
            ensemble=ensemble,
            accumulators=accumulators,
            projection=projection._replace(size=math.prod(request.shape)),
            output_terms=terms,
            pass_outputs=outputs.pass_outputs,
            background=outputs.background,
            inverse_link=outputs.inverse_link,
            background_margins=None if outputs.inverse_link is None else outputs.get_background_margins(),
            context_encoder=outputs.context_encoder,
            cache=cache,
            ensemble_cache=outputs.cache,
        )
        self.additivity_check = AdditivityCheck(outputs, request) if request.is_additive else None
        self._cache = cache

    def get_selection(self, device: DeviceProfile, key: SelectionKey) -> Selection | None:
        """Return the cheapest algorithm on `device`, or None if no algorithm supports the call there."""
        # Calls of one size tend to follow each other, so the latest selection for each device is cached.
        return self._cache.get_or_create(device, lambda: self._select_algorithm(device, key), key)

    def prepare(
        self, backend: Backend, key: SelectionKey, n_jobs: int | None, plan_cache: PlanCache
    ) -> tuple[Selection, ExecutionPlan]:
        """Return the selection on `backend` and its plan. A plan that is not cached is built on `n_jobs` threads."""
        return self._cache.get_or_create(backend, lambda: self._prepare(backend, key, n_jobs, plan_cache), key)

    def _prepare(
        self, backend: Backend, key: SelectionKey, n_jobs: int | None, plan_cache: PlanCache
    ) -> tuple[Selection, ExecutionPlan]:
        selection = self.get_selection(backend.profile, key)
        if selection is None:
            _, _, forced_name, _ = key
            subject = f"algorithm={forced_name!r} does not support" if forced_name else "No algorithm supports"
            raise UnsupportedRequestError(f"{subject} {self.problem.request} on device={backend.profile.kind!r}.")

        def build_plan() -> ExecutionPlan:
            plan = self._build_execution_plan(backend, selection, partial(run_in_threads, n_jobs))
            plan_cache.enforce_budget()
            return plan

        settings = selection.estimate.settings
        plan_key = backend, selection.algorithm, None if selection.estimate.replaces_plan else settings
        return selection, self._cache.get_or_create(plan_key, build_plan, settings)

    def _select_algorithm(self, device: DeviceProfile, key: SelectionKey) -> Selection | None:
        row_count, has_base_margin, forced_name, forced_settings = key
        workload = Workload(row_count, device, get_cost_coefficients(device), has_base_margin)
        if not self.problem.ensemble.split_count and self.problem.request.grid is None:  # All attributions are zero.
            row_seconds = self.problem.estimate_io_seconds(workload.coefficients)
            seconds = row_count * row_seconds
            return Selection(None, CostEstimate(None, row_seconds, seconds, seconds))
        algorithms = {name: algorithm for name, algorithm in ALGORITHMS.items() if forced_name in (None, name)}
        return select_algorithm(algorithms, self.problem, workload, forced_settings)

    def _build_execution_plan(self, backend: Backend, selection: Selection, for_each: ForEach) -> ExecutionPlan:
        problem = self.problem
        plan = Plan(())
        if selection.algorithm is not None:
            plan = ALGORITHMS[selection.algorithm].build_plan(problem, selection.estimate.settings, for_each)
        accumulator_count = plan.accumulator_count or problem.accumulators.size * len(problem.pass_outputs)
        layout = TileLayout(
            ensemble=problem.ensemble,
            projection=plan.projection or problem.projection,
            accumulator_count=accumulator_count + 1,
            options=plan.tile_options,
            row_seconds=selection.estimate.row_seconds,
            cache=self._cache,
            is_streamed=bool(plan.streamed_steps),
        )
        stages = tuple(step.get_stage(backend) for step in plan.steps)
        return ExecutionPlan(backend, layout, stages, plan.streamed_steps, plan.batch_rows)
