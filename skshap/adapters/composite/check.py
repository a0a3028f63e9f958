"""The end-to-end check of a meta-estimator, through the public prediction of the user's outermost object."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from skshap.adapters.base import Adapter
from skshap.adapters.composite.program import Program
from skshap.adapters.model_check import ModelCheck
from skshap.adapters.model_comparison import Mismatch, Prediction, build_equivalent_array, find_first_outside
from skshap.inputs import RowReader
from skshap.paths import TreePaths
from skshap.utils.arrays import Array

_PREDICTION_METHODS = ("predict", "predict_proba", "decision_function")
# The smallest difference that counts. A float32 probability underflows below it.
_MIN_ERROR = 1e-37


class MemberProxy:
    """Takes the position of a tree model in a meta-estimator, and calls it as the member's own `check` does."""

    def __init__(self, check: ModelCheck) -> None:
        self.check = check

    def __reduce__(self) -> tuple[Any, ...]:
        return MemberProxy, (self.check,)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__sklearn_tags__":
            raise AttributeError(name)
        value = getattr(self.check.adapter.model, name)
        if name not in _PREDICTION_METHODS:
            return value
        return functools.update_wrapper(functools.partial(self.check.call_model, name), value, ["__name__"], [])

    def __sklearn_is_fitted__(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Reference:
    """What the trees of a composite are compared with.

    Attributes:
        model: A copy of the outermost object, with `proxies` in place of its tree models.
        method: The public method that is called.
        program: Computes the result of `method` from the margins.
        tolerance: The rounding error that the libraries may have in each margin.
        proxies: One proxy for each tree model.
        has_custom_prediction: Whether code from outside the libraries takes part in the prediction.
    """

    model: Any
    method: str
    program: Program
    tolerance: Array
    proxies: list[MemberProxy]
    has_custom_prediction: bool


class CompositeCheck(ModelCheck):
    def __init__(self, paths: TreePaths, adapter: Adapter, reference: Reference) -> None:
        super().__init__(paths, adapter, [reference.model])
        self.reference = reference
        self.checks_every_row = reference.has_custom_prediction

    def __reduce__(self) -> tuple[Any, ...]:
        return CompositeCheck, (self.paths, self.adapter, self.reference)

    def _iter_models(self) -> Iterator[Any]:
        yield self.reference.model
        for proxy in self.reference.proxies:
            proxy.check.restore_model()
        yield self.reference.model

    def _predict(self, model: Any, reader: RowReader, row_indices: Array) -> list[Prediction]:
        from joblib import parallel_config

        table = reader.take_native_rows(row_indices)
        if table is None:
            code_offset = self.reference.proxies[0].check.adapter.code_offset
            table = build_equivalent_array(*reader.take_cells(row_indices), self.paths.inputs, code_offset)
        # A meta-estimator warns about an array in place of a frame, which the readers have already accepted.
        with parallel_config("sequential"), warnings.catch_warnings(action="ignore", category=UserWarning):
            values = getattr(model, self.reference.method)(table)
        values = np.hstack(values) if isinstance(values, list) else values
        return [Prediction(self.reference.method, False, np.asarray(values, np.float64).reshape(len(row_indices), -1))]

    def _find_mismatch(self, margins: Array, predictions: list[Prediction]) -> Mismatch | None:
        reference = self.reference
        values, errors = reference.program.evaluate_with_error(margins.T, reference.tolerance[:, None])
        errors += _MIN_ERROR
        return find_first_outside(reference.method, (values - errors).T, (values + errors).T, predictions[0].values)
