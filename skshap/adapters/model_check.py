"""Checks rows of the user's table against the public prediction of the model as the user passed it.

The conversion check sees only the inner model and NumPy probes, and the additivity check compares skshap with itself.
This check closes the gap between them: the matrix that a call has read from the user's table, through any pipeline,
must give the prediction that the user's object gives for the same rows in the same container.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from skshap.adapters.base import Adapter
from skshap.adapters.conversion_check import compute_margin_tolerance
from skshap.adapters.model_comparison import Mismatch, Prediction, build_equivalent_array, find_mismatch
from skshap.adapters.predictors import ModelProxy, get_library_lock, overrides_prediction
from skshap.adapters.wrappers.snapshot import wrap_final_model
from skshap.errors import SelfCheckError
from skshap.inputs import RowReader
from skshap.inputs.sampling import SamplingReader
from skshap.paths import TreePaths
from skshap.utils.arrays import Array

# A call with a known schema is checked once the calls since the last check took this many times as long as a check.
_MIN_DURATION_RATIO = 25
_MIN_TIMED_ROWS = 8
_MAX_SCHEMA_KEYS = 2**16


class ModelCheck:
    """Decides which calls are checked, and obtains the model's own predictions. It may be shared between threads."""

    def __init__(self, paths: TreePaths, adapter: Adapter, wrappers: list[Any]) -> None:
        self.paths = paths
        self.adapter = adapter
        self.wrappers = wrappers
        # Code from outside the library can differ from the trees in any row, so no sample is enough.
        self.checks_every_row = adapter.has_custom_prediction() or any(map(overrides_prediction, wrappers))
        self._check_seconds = np.inf
        self._unchecked_seconds = 0.0
        self._process_id = os.getpid()
        self._schema_hashes: set[int] = set()
        self._restored_model: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelCheck, (self.paths, self.adapter, self.wrappers)

    def run[Result](self, consume: Callable[..., Result], reader: RowReader, *arguments: Any) -> Result:
        """Return `consume(reader, *arguments)`, and check a sample of the rows that it reads if a check is due."""
        schema = reader.get_schema()
        is_new = self.checks_every_row or not self._schema_hashes.issuperset(map(hash, schema))
        if reader.row_count < (1 if is_new else _MIN_TIMED_ROWS):
            return consume(reader, *arguments)
        verify = functools.partial(self._verify, reader, {})
        sampling_reader = SamplingReader(reader, verify, is_new, self.checks_every_row)
        start_time = time.perf_counter()
        result = consume(sampling_reader, *arguments)
        self._unchecked_seconds += time.perf_counter() - start_time
        if not (is_new or self._unchecked_seconds > _MIN_DURATION_RATIO * self._check_seconds):
            return result
        sampling_reader.finish()
        if sampling_reader.verify_seconds is not None:
            self._unchecked_seconds = 0.0
            self._check_seconds = min(self._check_seconds, sampling_reader.verify_seconds)
            if len(self._schema_hashes) > _MAX_SCHEMA_KEYS:
                self._schema_hashes.clear()
            self._schema_hashes.update(map(hash, schema))
        return result

    def verify_rows(self, reader: RowReader, matrix: Array) -> None:
        """Raise `SelfCheckError` unless `matrix`, which has all rows of `reader`, gives the model's prediction."""
        self._verify(reader, {}, np.arange(len(matrix)), matrix)

    def predict_margins(self, table: Any) -> Array:
        """Return the library's own (rows, outputs) raw output of the final model, for any `table` that skshap reads."""
        with get_library_lock():
            margins = np.asarray(self._call_after_steps(next(self._iter_models()), None, table), np.float64)
        return self.adapter.select_outputs(margins.reshape(len(margins), -1))

    def _verify(self, reader: RowReader, cache: dict[int, list[Prediction]], row_indices: Array, matrix: Array) -> None:
        """Raise `SelfCheckError` unless `matrix`, the rows `row_indices` of `reader`, gives the model's prediction.

        `cache` keeps the predictions for a whole table between the batches of one call.
        """
        margins = self.paths.predict_matrix(matrix, self.paths.n_active_trees)
        class_name = type(self.wrappers[0] if self.wrappers else self.adapter.model).__name__
        for predict in self._iter_attempts(reader, row_indices, cache):
            cause = None
            try:
                with get_library_lock(), self.adapter.limit_threads():
                    mismatch = self._find_mismatch(margins, predict())
            except Exception as error:  # The user's model can raise anything.
                message = f"The {class_name} cannot predict the rows of {reader.parameter}: it raises {error!r}."
                cause = error
                continue
            if mismatch is None:
                return
            message = (
                f"The trees give {mismatch.actual} for row {row_indices[mismatch.row]} of {reader.parameter}, but "
                f"{class_name}.{mismatch.method} gives {mismatch.expected}, so the explanation would be wrong."
            )
        raise SelfCheckError(f"{message} {self._describe_remedy()}") from cause

    def _find_mismatch(self, margins: Array, predictions: list[Prediction]) -> Mismatch | None:
        tolerance = compute_margin_tolerance(self.paths, self.adapter.precision)
        return find_mismatch(margins, tolerance, self.paths.output, predictions)

    def _iter_attempts(
        self, reader: RowReader, row_indices: Array, cache: dict[int, list[Prediction]]
    ) -> Iterator[Callable[[], list[Prediction]]]:
        """Yield ways to obtain the model's predictions, of which one must agree with the trees."""
        for model in self._iter_models():
            yield functools.partial(self._predict, model, reader, row_indices)
            if not reader.is_row_wise:  # A step that reads other rows needs the whole table.
                yield functools.partial(self._predict_whole_table, model, reader, row_indices, cache)

    def _describe_remedy(self) -> str:
        if self.checks_every_row:
            return (
                "The model overrides its library's prediction. To explain the trees without that code, pass "
                "TreePaths.from_model of the final estimator."
            )
        return "Pass rows like those that the model was trained on. If they are, please report this to skshap."

    def _iter_models(self) -> Iterator[Any]:
        """Yield the final model, and then its restored copy, in case the user has changed a shared native handle."""
        if self._restored_model is None and (self.adapter.is_fork_safe or os.getpid() == self._process_id):
            yield self.adapter.model
        yield self.restore_model()

    def restore_model(self) -> Any:
        """Return a copy of the final model that shares no native handle. Later checks use only this copy."""
        if self._restored_model is None:
            from threadpoolctl import threadpool_limits

            # XGBoost 2.1 loads a model on OpenMP's default threads, which deadlocks in a forked process.
            with threadpool_limits(1, "openmp"):
                self._restored_model = self.adapter.restore_model(thread_count=1)
        return self._restored_model

    def call_model(self, method: str, table: Any) -> Any:
        """Return the result of the final model's public `method` for any `table` that skshap reads."""
        return self._call_after_steps(next(self._iter_models()), method, table)

    def _predict_whole_table(
        self, model: Any, reader: RowReader, row_indices: Array, cache: dict[int, list[Prediction]]
    ) -> list[Prediction]:
        if id(model) not in cache:
            cache[id(model)] = self._predict(model, reader, np.arange(reader.row_count))
        return [prediction._replace(values=prediction.values[row_indices]) for prediction in cache[id(model)]]

    def _predict(self, model: Any, reader: RowReader, row_indices: Array) -> list[Prediction]:
        """Return what each public method of the wrapped `model` gives for some rows of `reader`."""
        predictions = []
        for method in self.adapter.list_prediction_methods(self.paths.output):
            method_name = method or "predict"
            table = reader.take_native_rows(row_indices)
            if reader.has_preprocessing:
                proxy = ModelProxy(model, method_name, functools.partial(self._call_after_steps, model, method))
                values = getattr(wrap_final_model(self.wrappers, proxy), method_name)(table)
            else:
                call = functools.partial(self._call_method, method, self.wrappers)
                values = self._call_with_readable_table(call, model, reader, row_indices, table)
            values = np.hstack(values) if isinstance(values, list) and np.ndim(values[0]) == 2 else values
            values = self.adapter.select_outputs(np.asarray(values, np.float64).reshape(len(row_indices), -1))
            predictions.append(Prediction(method_name, method in (None, "decision_function"), values))
        return predictions

    def _call_after_steps(self, model: Any, method: str | None, table: Any) -> Any:
        """Call the final model on the `table` that a pipeline's steps have returned."""
        reader = self.paths.create_reader(table)
        call = functools.partial(self._call_method, method, [])
        return self._call_with_readable_table(call, model, reader, np.arange(reader.row_count), table)

    def _call_with_readable_table(
        self, call: Callable[[Any, Any, bool], Any], model: Any, reader: RowReader, row_indices: Array, table: Any
    ) -> Any:
        """Return `call(model, table, has_names)`, with an equivalent array if the library cannot read `table`."""
        adapter = self.adapter
        if table is not None and adapter.can_read(table):
            # skshap reads more dtypes than any one library does, and each library raises its own exceptions.
            with contextlib.suppress(Exception):
                return call(model, table, reader.names is not None)
        if reader.rules.missing_value != self.paths.inputs.missing_value:
            model = adapter.remove_missing_value(model)
        array = build_equivalent_array(*reader.take_cells(row_indices), self.paths.inputs, adapter.code_offset)
        return call(model, array, False)

    def _call_method(self, method: str | None, wrappers: list[Any], model: Any, table: Any, has_names: bool) -> Any:
        model = self.adapter.prepare_model(model, has_names=has_names)
        if method is None:
            model = ModelProxy(model, "predict", functools.partial(self.adapter.predict_margins, model))
        return getattr(wrap_final_model(wrappers, model), method or "predict")(table)
