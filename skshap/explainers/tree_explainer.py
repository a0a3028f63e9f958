"""`TreeExplainer`: shap's signature, defaults and attributes on skshap's engine."""

from __future__ import annotations

import copy
import logging
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from skshap.adapters.converted_model import convert_model, is_fitted
from skshap.attribution import AttributionRequest
from skshap.engine import ExecutionOptions
from skshap.errors import SelfCheckError
from skshap.explainers.background import is_shap_summary, read_background, sample_indices, unpack_background
from skshap.explainers.core import ExpectedValue, ExplainerCore
from skshap.explainers.dask_collections import compute_if_dask
from skshap.explainers.explanation import Explanation, compute_explanation, convert_explanation
from skshap.explainers.formatting import format_explainer
from skshap.explainers.options import ExplainerOptions, FeaturePerturbation, ModelOutput
from skshap.explainers.outputs import get_unit, squeeze_result
from skshap.explainers.row_context import read_matrix
from skshap.explainers.serialization import SerializationMixin, export_table, restore_table
from skshap.explainers.shap_attributes import BackgroundAttributesMixin
from skshap.explainers.shap_model import ShapModelView, resolve_model_output
from skshap.inputs import RowReader
from skshap.inputs.raw_values import copy_raw_values
from skshap.utils.arrays import AnyArray, Array
from skshap.utils.classes import is_instance

if TYPE_CHECKING:
    import shap

_SHAP_MAX_BACKGROUND = 100
_UNSET: Any = object()
_EXECUTION = ExecutionOptions()


class _RepeatedScalar(np.ndarray):
    """A base value in one of shap's shapes, (1,) or (features,), that `float` and shap's plots also accept."""

    def __float__(self) -> float:
        return float(self.item(0))

    def __format__(self, format_spec: str) -> str:
        return format(self.item(0), format_spec) if format_spec else str(self)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)


class TreeExplainer(BackgroundAttributesMixin, SerializationMixin):
    """A replacement for `shap.TreeExplainer`, with its signature, defaults, attributes and shapes.

    In the shapes below, n is the number of rows, F of features and K of outputs. The K axis is omitted for a single
    output, and the n axis for a single row.

    Parameters
    ----------
    model : object
        A fitted model that `TreeShapExplainer` supports.
    data : table of shape (n_background, n_features) or shap masker, optional
        The background rows. As in shap, a table is sampled to 100 rows, and a masker is used whole.
    model_output : {"raw", "probability", "predict_proba", "predict", "log_loss"} or int, default="raw"
        What the values add up to. An output that is not linear in the trees needs `data`. For NGBoost, an integer
        selects a parameter of the distribution, and "raw" means the first.
    feature_perturbation : {"auto", "interventional", "tree_path_dependent"}, default="auto"
        How an absent feature is treated. "auto" is "interventional" if there is `data`.
    feature_names : sequence of str, optional
        Names for the columns of an array.
    approximate : bool, optional
        Deprecated, and without effect. Pass it to `shap_values`.
    link : object, optional
        Accepted, and without effect.
    linearize_link : bool, optional
        Accepted, and without effect.
    enable_experimental : bool, default=False
        Accepted, and without effect.

    Attributes
    ----------
    expected_value : float, ndarray or callable
        The base value for the latest call, whose `tree_limit` it follows; for a loss, a function of the label. It also
        follows the base margins of a DMatrix, with one entry per row if they differ.
    model : object
        The converted model, with shap's attributes and `predict(X, y=None, output=None, tree_limit=None)`.
        Assigning its `tree_limit` sets the default of later calls.
    data : ndarray or None
        The background rows that are used.
    data_feature_names : list of str
        `feature_names`, or else the column names of `data`. It is absent if there are neither.
    output_names : list of str or None
        The names of the outputs in an `Explanation`. None stands for the model's own names.
    feature_perturbation : str
        "interventional" or "tree_path_dependent".

    Raises
    ------
    UnsupportedModelError
        If `model` has no exact tree explanation.
    ValueError
        If another parameter is invalid.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from skshap import TreeExplainer
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> explainer = TreeExplainer(DecisionTreeRegressor().fit(X, [0, 0, 0, 4]))
    >>> explainer.shap_values([[1, 1]]), float(explainer.expected_value)
    (array([[1.5, 1.5]]), 1.0)
    """

    expected_value: ExpectedValue
    output_names: list[str] | None = None
    enable_experimental = False
    _file_kind = "TreeExplainer"

    def __init__(
        self,
        model: Any,
        data: Any = None,
        model_output: ModelOutput | int = "raw",
        feature_perturbation: FeaturePerturbation = "auto",
        feature_names: Iterable[str] | None = None,
        approximate: bool = _UNSET,
        link: Any = None,
        linearize_link: bool | None = None,
        enable_experimental: bool = False,
    ) -> None:
        if approximate is not _UNSET:
            warnings.warn("approximate has no effect here; pass it to shap_values.", DeprecationWarning, stacklevel=2)
        max_background = None if is_shap_summary(data) else _SHAP_MAX_BACKGROUND
        output_kind, parameter_index = resolve_model_output(model, model_output)
        options = ExplainerOptions(
            output_kind,
            feature_perturbation,
            feature_names,
            output=parameter_index,
            max_background=max_background,
            link_method="rescale",
        )
        if feature_perturbation == "interventional" and data is None:
            message = "feature_perturbation='interventional' needs data; using 'tree_path_dependent'."
            warnings.warn(message, FutureWarning, stacklevel=2)
            options = replace(options, feature_perturbation="tree_path_dependent")
        converted_model = convert_model(model, follow_shap=True)
        if converted_model.is_composite:  # shap rejects meta-estimators, so it has no rescaled values to match.
            options = replace(options, link_method="auto")
        data = compute_if_dask(data)
        background = None if data is None else read_background(converted_model, data, options)
        self._store_core(model, ExplainerCore(converted_model, options, background), feature_names)
        if data is not None:
            self._store_data(unpack_background(data)[0], max_background)
        self.enable_experimental = enable_experimental
        if is_instance(data, "shap.Masker"):
            self.masker = data

    def _store_core(self, model: Any, core: ExplainerCore, feature_names: Iterable[str] | None) -> None:
        """Set the attributes that a new and a loaded explainer have alike."""
        self._core = core
        self._model_name = type(model).__name__
        self.model = ShapModelView(model, core)
        self.model_output = core.options.model_output
        self.feature_names = feature_names
        if core.options.feature_names is not None:
            self.data_feature_names = list(core.options.feature_names)
        self.feature_perturbation = "interventional" if core.is_interventional else "tree_path_dependent"
        self.data: Any = None
        self._set_expected_value(core.compute_expected_value(), is_scalar=False)

    def _store_data(self, table: Any, max_background: int | None) -> None:
        """Set `data` to the sampled rows in shap's order, and `data_feature_names` to their names."""
        reader = self._core.create_reader(table, "data")
        row_indices = sample_indices(reader.row_count, max_background, 0)
        if len(row_indices) < reader.row_count:
            logging.getLogger("skshap").warning(
                "The background has %d rows, of which %d are sampled, as in shap. To use all of them, "
                "call skshap.TreeShapExplainer(model, data).",
                reader.row_count,
                len(row_indices),
            )
        sample = None if isinstance(reader.source, np.ndarray) else reader.take_native_rows(row_indices)
        sample_reader = copy.copy(reader)
        sample_reader.source = reader.source[row_indices] if sample is None else sample
        sample_reader.row_count = len(row_indices)
        self.data = copy_raw_values(sample_reader.source, sample_reader)
        if reader.names is not None and self.feature_names is None:
            self.data_feature_names = list(reader.names)

    def _set_expected_value(self, value: ExpectedValue, is_scalar: bool) -> None:
        # shap's path-dependent base value has the shape (1,), until a call on a booster makes it a scalar.
        is_array = not self._core.is_interventional and not (is_scalar and self.model.model_type != "internal")
        self.expected_value = (
            np.array([value]).view(_RepeatedScalar) if is_array and isinstance(value, float) else value
        )

    def _update_expected_value(self, reader: RowReader, request: AttributionRequest, is_scalar: bool) -> None:
        """Set `expected_value` to the base value of a call, as shap does."""
        core = self._core
        if reader.base_margin is None or not reader.row_count:
            value = core.compute_expected_value(request.tree_count or None)
        else:
            base_margin = read_matrix(reader.base_margin, (reader.row_count, core.paths.n_outputs), "base_margin")
            value = core.compute_margin_expected_value(request.tree_count, base_margin)
        self._set_expected_value(value, is_scalar)

    def shap_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        approximate: bool = False,
        check_additivity: bool = True,
        from_call: bool = False,
    ) -> AnyArray:
        """Compute each feature's contribution to each row's output, and update `expected_value`.

        Parameters
        ----------
        X : table of shape (n, n_features), or one row
            The rows. A Dask collection is computed first.
        y : array-like of shape (n,) or (n, K), optional
            The labels, for `model_output="log_loss"`.
        tree_limit : int, optional
            Explain only this many leading trees. -1 also includes the trees after the best iteration of early stopping.
        approximate : bool, default=False
            Return Saabas values, which follow only the row's own path.
        check_additivity : bool, default=True
            Check on a sample of the rows that the values add up to the output.
        from_call : bool, default=False
            Accepted, and without effect.

        Returns
        -------
        ndarray of shape (n, F) or (n, F, K)
            The values.

        Raises
        ------
        ValueError
            If a parameter is invalid, or `X` does not have the model's columns.
        SelfCheckError
            If the values do not add up to the model's output.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeExplainer
        >>> TreeExplainer(DecisionTreeRegressor().fit([[0], [1]], [0, 4])).shap_values([[1]])
        array([[2.]])
        """
        core = self._core
        reader = core.create_reader(compute_if_dask(X))
        request = core.create_request(reader, self.model.select_tree_limit(tree_limit), approximate=approximate)
        values = core.compute_values(reader, request, core.read_context(reader, y), _EXECUTION, check_additivity)
        self._update_expected_value(reader, request, is_scalar=True)
        return squeeze_result(values, reader.is_single_row)

    def shap_interaction_values(self, X: Any, y: Any = None, tree_limit: int | None = None) -> AnyArray:
        """Compute each row's symmetric matrix of interaction values, and update `expected_value`.

        Parameters
        ----------
        X : table of shape (n, n_features), or one row
            As for `shap_values`.
        y : array-like of shape (n,) or (n, K), optional
            As for `shap_values`.
        tree_limit : int, optional
            As for `shap_values`.

        Returns
        -------
        ndarray of shape (n, F, F) or (n, F, F, K)
            The matrices. Each of their rows sums to that feature's SHAP value.

        Raises
        ------
        ValueError
            If a parameter is invalid, or `X` does not have the model's columns.
        ResultTooLargeError
            If the result does not fit in the free memory.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeExplainer
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> TreeExplainer(DecisionTreeRegressor().fit(X, [0, 0, 0, 4])).shap_interaction_values([1, 1])
        array([[1. , 0.5],
               [0.5, 1. ]])
        """
        core = self._core
        reader = core.create_reader(compute_if_dask(X))
        request = core.create_request(reader, self.model.select_tree_limit(tree_limit), interactions=True)
        values = core.compute_values(reader, request, core.read_context(reader, y), _EXECUTION)
        # For LightGBM, shap leaves the type of the base value as it is.
        is_scalar = self.model.model_type != "lightgbm" or np.ndim(self.expected_value) == 0  # type: ignore[arg-type]
        self._update_expected_value(reader, request, is_scalar)
        return squeeze_result(values, reader.is_single_row)

    def __call__(
        self,
        X: Any,
        y: Any = None,
        interactions: bool = False,
        check_additivity: bool = True,
        approximate: bool = False,
    ) -> shap.Explanation | Explanation:
        """Compute the values together with their base values, the rows' own values and the names.

        Parameters
        ----------
        X : table of shape (n, n_features), or one row
            As for `shap_values`.
        y : array-like of shape (n,) or (n, K), optional
            As for `shap_values`.
        interactions : bool, default=False
            Compute interaction values.
        check_additivity : bool, default=True
            As for `shap_values`.
        approximate : bool, default=False
            As for `shap_values`.

        Returns
        -------
        shap.Explanation
            As for `TreeShapExplainer`. For a single row, `base_values` repeats the row's base value as in shap, with
            the shape (F,) or (F, K), so `base_values[0]` is that base value.

        Raises
        ------
        ValueError
            As for `shap_values`.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeExplainer
        >>> explanation = TreeExplainer(DecisionTreeRegressor().fit([[0], [1]], [0, 4]))([[0], [1]])
        >>> explanation.values[:, 0] + explanation.base_values
        array([0., 4.])
        """
        core = self._core
        X = compute_if_dask(X)
        reader = core.create_reader(X)
        tree_limit = self.model.select_tree_limit(None)
        request = core.create_request(reader, tree_limit, approximate=approximate, interactions=interactions)
        explanation = compute_explanation(core, X, reader, request, _EXECUTION, y, check_additivity)
        explanation.error_std = None
        self._update_expected_value(reader, request, is_scalar=True)
        if explanation.output_names and self.output_names is not None:
            explanation.output_names = list(self.output_names)
        if not reader.is_single_row:
            return convert_explanation(explanation)
        base_values = np.repeat(explanation.base_values, request.player_count, axis=0)
        if base_values.ndim == 1:
            base_values = base_values.view(_RepeatedScalar)
        return convert_explanation(replace(explanation[0], base_values=base_values))

    def assert_additivity(self, phi: Any, model_output: Array) -> None:
        """Check that values and `expected_value` add up to a model output, within shap's tolerance of 0.01.

        Parameters
        ----------
        phi : ndarray of shape (n, F) or (n, F, K), or list of K arrays of shape (n, F)
            The values.
        model_output : ndarray of shape (n,) or (n, K)
            The output that they should add up to.

        Raises
        ------
        SelfCheckError
            If they do not.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeExplainer
        >>> explainer = TreeExplainer(DecisionTreeRegressor().fit([[0], [1]], [0, 4]))
        >>> explainer.assert_additivity(explainer.shap_values([[0], [1]]), [0, 4])
        """
        values = np.stack(phi, axis=-1) if isinstance(phi, list) else np.asarray(phi)
        totals = values.sum(axis=1) + np.asarray(self.expected_value)
        expected = np.reshape(model_output, totals.shape)
        if not np.allclose(totals, expected, rtol=0.01, atol=0.01):
            raise SelfCheckError(
                f"The sum of phi and expected_value differs from model_output by {abs(totals - expected).max():.3g}."
            )

    @staticmethod
    def supports_model_with_masker(model: Any, masker: Any) -> bool:
        """Return whether this class can explain `model` with `masker`, as `shap.Explainer` asks.

        Parameters
        ----------
        model : object
            Any model.
        masker : shap masker or None
            The masker.

        Returns
        -------
        bool
            True for a fitted, supported model without a masker or with `shap.maskers.Independent`.

        Examples
        --------
        >>> from sklearn.linear_model import Ridge
        >>> from skshap import TreeExplainer
        >>> TreeExplainer.supports_model_with_masker(Ridge().fit([[0], [1]], [0, 4]), None)
        False
        """
        if masker is not None and not is_instance(masker, "shap.Independent"):
            return False
        try:
            return is_fitted(model) and convert_model(model, follow_shap=True) is not None
        except ValueError:
            return False

    def _export_state(self) -> tuple[ExplainerCore, dict[str, Any]]:
        return self._core, {
            "model_name": self._model_name,
            "model_type": self.model.model_type,
            "output_names": self.output_names,
            "tree_limit": self.model.select_tree_limit(None),
            "data": export_table(self.data),
            "data_feature_names": getattr(self, "data_feature_names", None),
        }

    @classmethod
    def _restore_state(cls, core: ExplainerCore, attributes: dict[str, Any]) -> Self:
        explainer = object.__new__(cls)
        feature_names = core.options.feature_names
        explainer._store_core(core.model.paths, core, feature_names and list(feature_names))
        explainer._model_name = attributes["model_name"]
        explainer.model.model_type = attributes["model_type"]
        explainer.output_names = attributes.get("output_names")
        if attributes.get("tree_limit") is not None:
            explainer.model.tree_limit = attributes["tree_limit"]
        explainer.data = restore_table(attributes["data"])
        if attributes["data_feature_names"] is not None:
            explainer.data_feature_names = attributes["data_feature_names"]
        return explainer

    def __repr__(self) -> str:
        core = self._core
        unit = get_unit(core.paths.output, core.options.model_output)
        return format_explainer(self, self._model_name, unit, core.background and core.background.shape)
