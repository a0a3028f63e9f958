"""The adapter interface."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Concatenate

import numpy as np

from skshap.adapters.conversion_check import check_conversion
from skshap.adapters.predictors import get_library_lock, overrides_prediction
from skshap.errors import UnsupportedModelError
from skshap.inputs import RowReader
from skshap.paths import OutputRules, TreePaths
from skshap.utils.arrays import Array
from skshap.utils.classes import copy_estimator, is_instance


class Adapter(ABC):
    """Converts one family of fitted models to `TreePaths`.

    A subclass sets `model_classes` or overrides `accepts`, implements `convert` and `raw_predict`, and is registered
    with `register_adapter`.

    Parameters
    ----------
    model : object
        The model to convert.

    Attributes
    ----------
    model_classes : tuple of str
        The classes that the adapter accepts, subclasses included, as "package.ClassName". They are matched by name,
        so that no library has to be imported.
    precision : float
        The relative rounding error of the library's own prediction.

    Examples
    --------
    >>> from skshap import Adapter, Condition, Path, TreePaths
    >>> class StepAdapter(Adapter):
    ...     def convert(self):
    ...         return TreePaths.from_paths([Path(1.0, [Condition(0, lower=self.model, cover=0.5)])], n_features=1)
    ...
    ...     def raw_predict(self, X):
    ...         return 1.0 * (X[:, 0] >= self.model)
    >>> StepAdapter(0.5).convert().predict([[0.0], [1.0]])
    array([0., 1.])
    """

    model_classes: ClassVar[tuple[str, ...]] = ()
    precision: float = 1e-12
    # Whether to count the trees that `shap.TreeExplainer` counts, where those differ from the model's own prediction.
    follows_shap = False
    # What is added to each category code in an array that is built for `raw_predict`.
    code_offset = 0.0
    # The model's `decision_function`, if it has one, is the raw output times this factor.
    decision_scale = 1
    # Whether `raw_predict` returned a prediction in `convert_and_check`.
    has_prediction = False
    # False if only `restore_model` can limit the library to one thread. OpenMP threads deadlock in a forked process.
    is_fork_safe = True

    def __init__(self, model: Any) -> None:
        self.model = model

    @classmethod
    def accepts(cls, model: Any) -> bool:
        """Return whether this adapter converts `model`."""
        return is_instance(model, *cls.model_classes)

    def is_fitted(self) -> bool:
        """Return whether the model is fitted."""
        return True

    @abstractmethod
    def convert(self) -> TreePaths:
        """Return the model's trees, or raise `UnsupportedModelError` for anything that is not understood."""

    @abstractmethod
    def raw_predict(self, X: Array) -> Array | None:
        """Return the library's own raw output for the array `X`, as (n,) or (n, K); None if it has none."""

    def reject(self, reason: str) -> UnsupportedModelError:
        """Return the error that says that the model cannot be explained, because of `reason`."""
        return UnsupportedModelError(f"Cannot explain this {type(self.model).__name__}: {reason}.")

    def reject_unknown(self, kind: str, actual: Iterable[Any], known: Iterable[Any]) -> None:
        """Raise `UnsupportedModelError` if `actual` has an item of this `kind` that is not among `known`."""
        if unknown := set(actual).difference(known):
            raise self.reject(
                f"it has the unrecognised {kind} {sorted(unknown, key=str)[0]!r}, which could change its "
                "predictions. A newer skshap may support it"
            )

    def convert_and_check(self) -> TreePaths:
        """Return `convert()`, after comparing it with `raw_predict` on rows that lie at the thresholds."""
        with get_library_lock():
            paths = self.convert()
            class_name = type(self.model).__name__
            with self.limit_threads():
                self.has_prediction = check_conversion(paths, self.raw_predict, self.precision, class_name)
        return paths

    def limit_threads(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context in which the library predicts the few rows of a check, if that needs one to be serial."""
        return contextlib.nullcontext()

    def owns_table(self, table: Any) -> bool:
        """Return whether `table` is a container that can be read only with the help of the model."""
        return False

    def create_table_reader(self, table: Any, paths: TreePaths, parameter: str) -> RowReader:
        """Return the reader of a `table` that `owns_table` accepts, for the converted trees `paths`."""
        raise NotImplementedError

    # The remaining methods serve the check of the user's rows. Their defaults call `raw_predict` on plain arrays.

    def detach_model(self) -> None:
        """Replace `model` by a copy that refitting cannot change. The copy may share a native handle."""
        if hasattr(self.model, "fit"):
            self.model = copy_estimator(self.model)

    def restore_model(self, thread_count: int | None = None) -> Any:
        """Return the model as it was converted, even if a native handle that it shares was changed since."""
        return self.model

    def can_read(self, table: Any) -> bool:
        """Return whether the library reads `table` as the container that it is, and without a warning."""
        return False

    def has_custom_prediction(self) -> bool:
        """Return whether code from outside the library takes part in the prediction."""
        return False

    def list_prediction_methods(self, output: OutputRules) -> list[str | None]:
        """Return the public methods to compare with the trees. None stands for `predict_margins`."""
        return [None]

    def prepare_model(self, model: Any, *, has_names: bool) -> Any:
        """Return `model`, or a shallow copy that predicts on one thread and without warnings about column names."""
        return model

    def predict_margins(self, model: Any, table: Any) -> Any:
        """Return the raw output of a `model` from `prepare_model`, for a table that it can read."""
        return self.raw_predict(table)

    def remove_missing_value(self, model: Any) -> Any:
        """Return `model` without its `InputRules.missing_value`, for a table that has its own."""
        return model

    def select_outputs(self, prediction: Array) -> Array:
        """Return the columns of a (rows, outputs) `prediction` of the library that the trees compute."""
        return prediction

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "model": self.restore_model()}


class EstimatorAdapter(Adapter):
    """The base of the built-in adapters, whose models have scikit-learn's prediction methods or are Boosters."""

    @abstractmethod
    def predict_margins(self, model: Any, table: Any) -> Any: ...

    def raw_predict(self, X: Array) -> Array:
        return self.select_outputs(
            np.reshape(self.predict_margins(self.prepare_model(self.model, has_names=False), X), (len(X), -1))
        )

    def get_prediction_method(self, output: OutputRules) -> str | None:
        """Return the public method that gives `output.link` of the margins, or None if there is none."""
        if output.link == "none" or not hasattr(self.model, "fit"):
            return None
        if hasattr(self.model, "predict_proba"):
            return "predict_proba"
        return None if output.link == "softmax" else "predict"

    def has_custom_prediction(self) -> bool:
        return overrides_prediction(self.model)

    def list_prediction_methods(self, output: OutputRules) -> list[str | None]:
        methods = [self.get_prediction_method(output)]
        if overrides_prediction(self.model, "decision_function") and output.link not in ("identity", "none"):
            methods.append("decision_function")
        return methods


def reject_corrupt_export[Self: Adapter, **P](
    read: Callable[Concatenate[Self, P], TreePaths],
) -> Callable[Concatenate[Self, P], TreePaths]:
    """Decorate a method that parses a library's export, so that a missing or mistyped field rejects the model."""

    @functools.wraps(read)
    def read_or_reject(adapter: Self, /, *args: P.args, **kwargs: P.kwargs) -> TreePaths:
        try:
            return read(adapter, *args, **kwargs)
        except UnsupportedModelError:  # It is a TypeError too, but already names its cause.
            raise
        except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise adapter.reject(f"its export is corrupt, or in a layout unknown to skshap ({error!r})") from error

    return read_or_reject
