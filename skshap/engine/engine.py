"""`Engine`: attributions and base values for rows that a `RowReader` provides."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from skshap.adapters.composite.output import ComposedOutputRules
from skshap.algorithms.uncompiled import is_slow_to_compile
from skshap.attribution import AttributionRequest, Background, RowContext
from skshap.attribution.composed_links import select_composed_link
from skshap.attribution.links import InverseLink, select_inverse_link
from skshap.backends.cpu import CPU
from skshap.backends.devices import get_gpu_backend, use_device
from skshap.engine.device_selection import select_backend
from skshap.engine.executor import Executor
from skshap.engine.few_rows import explain_few_rows, has_few_rows
from skshap.engine.options import ExecutionOptions
from skshap.engine.outputs import OutputSelection
from skshap.engine.override import OVERRIDE_STACK, UNCOMPILED, ExecutionReport
from skshap.engine.planner import RequestPlanner
from skshap.engine.reducers import Reducer, SumReducer, unpack_entries
from skshap.errors import DeviceError, ResultTooLargeError
from skshap.inputs import RowReader
from skshap.paths import TreePaths
from skshap.utils.arrays import AnyArray, Array, copy_read_only
from skshap.utils.cache import PlanCache
from skshap.utils.memory import get_available_bytes

MAX_CACHE_BYTES = 2**30
# A result with up to this many entries is allocated without checking the free memory.
_MAX_UNCHECKED_SIZE = 2**25
_SIZE_REMEDY = (
    "Explain fewer rows at a time, choose pairs=[...] or one output=, or stream the means with importances() or "
    "interaction_importances()."
)


class Engine:
    """Explains one model against one background. It is thread-safe, and its pickle holds no cached state.

    Args:
        paths: The model.
        feature_players: The player of each feature.
        background: The background rows; None for path-dependent values.
        model_output: One of `MODEL_OUTPUTS`.

    Attributes:
        inverse_link: The function from the raw outputs to `model_output`; None for the identity.
        has_complement_output: Whether a single probability p is returned as the two outputs 1 - p and p.
        output_count: The number of outputs that a request can select from.
        cache: The compiled trees, plans and device arrays of recent requests.
    """

    def __init__(
        self, paths: TreePaths, feature_players: Array, background: Background | None, model_output: str
    ) -> None:
        self.paths = paths
        self.feature_players = copy_read_only(feature_players, np.int64)
        self.background = background
        self.model_output = model_output
        select_link: Any = (
            select_composed_link if isinstance(paths.output, ComposedOutputRules) else select_inverse_link
        )
        self.inverse_link: InverseLink | None = select_link(model_output, paths.output, paths.n_outputs)
        link_output_count = self.inverse_link.output_count if self.inverse_link else paths.n_outputs
        self.has_complement_output = model_output == "predict_proba" and link_output_count == 1
        self.output_count = 2 if self.has_complement_output else link_output_count
        self._may_skip_compiling = is_slow_to_compile(paths, paths.n_outputs)
        self.cache = PlanCache(MAX_CACHE_BYTES, excluded=(paths, background))

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.paths, self.feature_players, self.background, self.model_output)

    @property
    def requires_labels(self) -> bool:
        """Whether `model_output` is a loss, so that `RowContext` must hold `targets` or `class_indices`."""
        return self.inverse_link is not None and self.inverse_link.requires_labels

    def explain(
        self,
        reader: RowReader,
        request: AttributionRequest,
        context: RowContext,
        options: ExecutionOptions,
        check_additivity: bool,
    ) -> AnyArray:
        """Return the (rows, *request.shape) attributions, on the device that holds the rows."""
        shape = (reader.row_count, *request.shape)
        size = math.prod(shape)
        check_result_fits(shape, request.dtype, reader.device)
        if size and (self._may_skip_compiling or OVERRIDE_STACK[-1].algorithm == UNCOMPILED) and reader.device is None:
            outputs = self._get_outputs(request.tree_count, request.output_indices)
            if has_few_rows(outputs, request, reader.row_count, options):
                return explain_few_rows(outputs, request, reader, context, options, check_additivity)
        with use_device(reader.device) as xp:
            if not size:
                return xp.zeros(shape, request.dtype)
            return self._execute(reader, request, context, options, xp, None, check_additivity).reshape(shape)

    def sum_values(
        self, reader: RowReader, request: AttributionRequest, context: RowContext, options: ExecutionOptions
    ) -> AnyArray:
        """Return the sum over the rows of the values of `explain`, without holding them all."""
        check_result_fits(request.shape, "float64", reader.device)
        reducer = SumReducer(is_absolute=False)
        self.reduce(reader, request, context, options, reducer)
        with use_device(reader.device):
            return unpack_entries(reducer.positions, reducer.sums, request.shape)

    def reduce(
        self,
        reader: RowReader,
        request: AttributionRequest,
        context: RowContext,
        options: ExecutionOptions,
        reducer: Reducer,
    ) -> None:
        """Fill `reducer` with the statistics of the result of `explain`, without holding that result."""
        with use_device(reader.device) as xp:
            if reader.row_count and all(request.shape):
                self._execute(reader, request, context, options, xp, reducer, False)
            else:
                reducer.reset(np.empty(0, np.int64), xp)

    def compute_expected_value(self, tree_count: int, output_indices: tuple[int, ...]) -> Array:
        """Return the (outputs,) base values of rows without a context. The caller must not write to them."""
        return self._get_outputs(tree_count, output_indices).get_expected_value()

    def compute_base_values(
        self, tree_count: int, output_indices: tuple[int, ...], row_count: int, context: RowContext
    ) -> Array:
        """Return the (rows, outputs) base values on the host, under each row's label and base margin."""
        return self._get_outputs(tree_count, output_indices).compute_base_values(row_count, context)

    def compute_outputs(
        self, tree_count: int, output_indices: tuple[int, ...], margins: Array, context: RowContext
    ) -> Array:
        """Return `model_output` as (rows, outputs), from the (rows, raw outputs) margins of `TreePaths.predict`."""
        return self._get_outputs(tree_count, output_indices).compute_outputs(margins, context)

    def _get_outputs(self, tree_count: int, output_indices: tuple[int, ...]) -> OutputSelection:
        scope = self.cache.get_scope((tree_count, output_indices))

        def create_outputs() -> OutputSelection:
            self.cache.enforce_budget()
            return OutputSelection(
                self.paths,
                self.feature_players,
                self.background,
                self.inverse_link,
                self.has_complement_output,
                tree_count,
                output_indices,
                scope,
            )

        return scope.get_or_create("outputs", create_outputs)

    def _execute(
        self,
        reader: RowReader,
        request: AttributionRequest,
        context: RowContext,
        options: ExecutionOptions,
        xp: Any,
        reducer: Reducer | None,
        check_additivity: bool,
    ) -> AnyArray:
        """Return the flattened result of each row, or the filled `reducer` if there is one."""
        scope = self.cache.get_scope(request)
        planner = scope.get_or_create(
            "planner",
            lambda: RequestPlanner(self._get_outputs(request.tree_count, request.output_indices), request, scope),
        )
        override = OVERRIDE_STACK[-1]
        key = reader.row_count, context.base_margin is not None, override.algorithm, override.settings
        forced_backend = None if options.device == "cpu" else override.backend
        backend = forced_backend or select_backend(planner, key, options, reader.device, override.gpus)
        check = planner.additivity_check if check_additivity else None
        if check and reader.row_count == 1 and not check.is_due_for_single_row():
            check = None
        while True:
            try:
                (algorithm, estimate), plan = planner.prepare(backend, key, options.n_jobs, self.cache)
                projection = plan.layout.projection
                if reducer is None:
                    allocate = xp.empty if projection.is_dense else xp.zeros
                    result = allocate((reader.row_count, projection.size), request.dtype)
                else:
                    reducer.reset(projection.positions, xp)
                    result = reducer
                Executor(plan, reader, context, result, check).run(estimate.call_seconds, options)
                break
            except DeviceError:
                if forced_backend or backend is CPU or options.device != "auto" or reader.device is not None:
                    raise
                backend = CPU  # A GPU that was selected only for speed has failed, so the CPU repeats the call.
        for reports in override.report_lists:
            reports.append(ExecutionReport(algorithm, estimate.settings, backend, estimate.call_seconds))
        return result


def check_result_fits(shape: tuple[int, ...], dtype: str, device: int | None, remedy: str = _SIZE_REMEDY) -> None:
    """Raise `ResultTooLargeError` if an array of `shape` and `dtype` exceeds the free memory of `device`."""
    if math.prod(shape) <= _MAX_UNCHECKED_SIZE:
        return
    result_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    free_bytes = get_available_bytes() if device is None else get_gpu_backend(device).runtime.get_free_bytes()
    if result_bytes > free_bytes:
        raise ResultTooLargeError(
            f"A result of shape {shape} needs {result_bytes / 1e9:,.1f} GB, but {free_bytes / 1e9:,.1f} GB of "
            f"{'' if device is None else 'device '}memory is free. {remedy}"
        )
