"""The protocol of an algorithm.

The engine calls `supports` and `estimate_cost` on each registered algorithm, and `build_plan` on the cheapest. A
plan is a sequence of steps, and each step creates a stage for the back end that runs it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from skshap.algorithms.cost_model import CostCoefficients
from skshap.attribution import AttributionRequest, Background
from skshap.attribution.context import ContextEncoder
from skshap.attribution.links import InverseLink
from skshap.backends.base import Backend, DeviceProfile, Stage, TileOptions
from skshap.compiler import CompiledEnsemble
from skshap.compiler.accumulators import AccumulatorLayout
from skshap.compiler.projection import OutputProjection, OutputTerm
from skshap.utils.arrays import Array
from skshap.utils.cache import CacheScope
from skshap.utils.threads import ForEach


@dataclass(frozen=True, eq=False)
class AttributionProblem:
    """A request on a compiled model. It does not depend on the rows or on the device.

    Attributes:
        request: What is computed for each row.
        ensemble: The trees behind the requested outputs.
        accumulators: The accumulators of one pass.
        projection: The map from the accumulators of all passes to the result.
        output_terms: The map from the compiled outputs to the result's outputs, which `projection` includes.
        pass_outputs: The output of `inverse_link` for each *pass*, which is one set of the accumulators. Only a
            link that mixes outputs has several passes.
        background: The background rows; None for path-dependent values.
        inverse_link: The function from the compiled outputs to the explained outputs; None for the identity.
        background_margins: With `inverse_link`, the margins of the background as (compiled outputs, 1, rows).
        context_encoder: Converts a tile's labels and base margins to arguments of `inverse_link`.
        cache: The scope for values that depend on `request`.
        ensemble_cache: The scope for values that depend only on `ensemble`.
    """

    request: AttributionRequest
    ensemble: CompiledEnsemble
    accumulators: AccumulatorLayout
    projection: OutputProjection
    output_terms: Sequence[OutputTerm]
    pass_outputs: tuple[int, ...]
    background: Background | None
    inverse_link: InverseLink | None
    background_margins: Array | None
    context_encoder: ContextEncoder
    cache: CacheScope
    ensemble_cache: CacheScope

    @property
    def background_row_count(self) -> int:
        """The number of background rows of each tree."""
        return 0 if self.background is None else self.background.rows_per_tree

    @property
    def has_tree_samples(self) -> bool:
        """Whether each tree has its own background rows. Only the pairwise algorithm supports that."""
        return self.background is not None and self.background.tree_samples is not None

    def estimate_io_seconds(self, coefficients: CostCoefficients) -> float:
        """Return the time to read one row and write its result, which is the same for all algorithms."""
        return (len(self.projection.sources) + self.ensemble.quantizer.column_count + 1) * coefficients.io_entry


class Workload(NamedTuple):
    """The properties of one call that selection may depend on. Earlier calls never affect it."""

    row_count: int
    device: DeviceProfile
    coefficients: CostCoefficients
    has_base_margin: bool


class CostEstimate(NamedTuple):
    """
    Attributes:
        settings: The algorithm's choices, such as a table size. They are passed to `build_plan`.
        row_seconds: The time per row, which sizes tiles. It may depend on the workload only through `settings` and
            the device.
        call_seconds: The time for the call without building the cached plan, which selects the device and threads.
        selection_seconds: The time by which algorithms are compared. It may add the cost of building the plan, and
            a safety factor.
        replaces_plan: Whether the plan is so large that it replaces this algorithm's cached plan for other settings.
    """

    settings: Hashable
    row_seconds: float
    call_seconds: float
    selection_seconds: float
    replaces_plan: bool = False


@dataclass(frozen=True, eq=False)
class Step:
    """One kernel of a plan. Each attribute takes a back end of that kind, and returns the kernel's stage for it."""

    cpu: Callable[[Any], Stage] | None = None
    cuda: Callable[[Any], Stage] | None = None
    _stages: CacheScope = field(default_factory=CacheScope, init=False, repr=False)

    def get_stage(self, backend: Backend) -> Stage:
        """Plans for different row counts can share a step, whose stage may hold large device arrays."""
        return self._stages.get_or_create(backend, lambda: self.create_stage(backend))

    def create_stage(self, backend: Backend) -> Stage:
        with backend.activate():
            return getattr(self, backend.profile.kind)(backend)


class Plan(NamedTuple):
    """The work for each tile. It holds host arrays only.

    Attributes:
        steps: The steps whose stages are cached.
        tile_options: What the stages require of a tile.
        streamed_steps: Functions that build further steps, which are too large to cache. Each is called once for
            every `batch_rows` rows.
        batch_rows: The number of rows whose tiles are open while the streamed steps run.
        projection: Replaces the problem's projection, for an algorithm that has its own accumulators.
        accumulator_count: The number of accumulators that such a projection reads.
    """

    steps: tuple[Step, ...]
    tile_options: TileOptions = TileOptions()
    streamed_steps: tuple[Callable[[ForEach], Step], ...] = ()
    batch_rows: int = 0
    projection: OutputProjection | None = None
    accumulator_count: int | None = None


class Algorithm(Protocol):
    """An algorithm holds no state. The problem that it receives has at least one split, or else a grid."""

    def supports(self, problem: AttributionProblem, workload: Workload) -> bool:
        """Return whether this algorithm computes `problem` on the workload's device."""

    def estimate_cost(
        self, problem: AttributionProblem, workload: Workload, best_seconds: float, settings: Any = None
    ) -> CostEstimate | None:
        """Return the cost of `settings`, or for None the cost of the best settings.

        `best_seconds` is the least `selection_seconds` so far, and is infinite for the first or a forced algorithm.
        The result may be None as soon as it is clear that this algorithm is no faster.
        """

    def build_plan(self, problem: AttributionProblem, settings: Any, for_each: ForEach) -> Plan:
        """Return the plan for the `settings` of an estimate. `for_each` runs independent parts of that in parallel."""


class Selection(NamedTuple):
    algorithm: str | None  # None for a model without splits.
    estimate: CostEstimate


def select_algorithm(
    algorithms: Mapping[str, Algorithm], problem: AttributionProblem, workload: Workload, settings: Any = None
) -> Selection | None:
    """Return the algorithm with the least `selection_seconds`, or None if none of them supports `problem`."""
    best = None
    for name, algorithm in algorithms.items():
        if algorithm.supports(problem, workload):
            best_seconds = math.inf if best is None else best.estimate.selection_seconds
            estimate = algorithm.estimate_cost(problem, workload, best_seconds, settings)
            if estimate is not None and estimate.selection_seconds < best_seconds:
                best = Selection(name, estimate)
    return best
