"""`TreeShapExplainer`: the explainer that is also a scikit-learn transformer."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, TransformerTags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from skshap.adapters.converted_model import ConvertedModel, convert_model, is_fitted
from skshap.adapters.wrappers.unwrap import unwrap_model
from skshap.attribution import AttributionRequest
from skshap.attribution.request import DEFAULT_LINK_RTOL
from skshap.backends.devices import use_device
from skshap.engine import ExecutionOptions
from skshap.explainers import dask
from skshap.explainers.background import BackgroundSample, SavedBackground, read_background, resample_background
from skshap.explainers.core import ExpectedValue, ExplainerCore
from skshap.explainers.dask_collections import get_table_metadata, is_dask_collection
from skshap.explainers.explanation import Explanation, compute_explanation, convert_explanation
from skshap.explainers.formatting import describe_table, format_explainer, get_table_shape
from skshap.explainers.importances import FitImportances, average_absolute_values, compute_feature_importances
from skshap.explainers.options import (
    BackgroundSampling,
    ExplainerOptions,
    FeatureGroups,
    FeaturePerturbation,
    LinkMethod,
    ModelOutput,
    RandomState,
    ResultDtype,
    create_execution_options,
    is_dtype,
    reject_value,
)
from skshap.explainers.outputs import flatten_to_table, get_unit, squeeze_result
from skshap.explainers.readers import create_model_reader, create_prediction_input, get_input_rules
from skshap.explainers.schema import TableColumns
from skshap.explainers.serialization import SerializationMixin
from skshap.explainers.summaries import SummaryMixin
from skshap.explainers.training import check_trainable, train_clone
from skshap.inputs import RowReader, is_records
from skshap.utils.arrays import AnyArray, Array, to_host
from skshap.utils.fixes import (
    clone_model,
    enable_set_output,
    get_set_output_arguments,
    is_called_for_display,
    wrap_output,
)

if TYPE_CHECKING:
    import shap

_OPTION_NAMES = tuple(field.name for field in dataclasses.fields(ExplainerOptions))
_SAMPLING_NAMES = ("max_background", "background_sampling", "background_weight", "random_state")
_FIT_ATTRIBUTES = ("model_", "n_features_in_", "feature_names_in_", "_trained_model", "_fit_columns", "_importances")
# For each parameter, the attributes that an assignment to it outdates.
_OUTDATED_ATTRIBUTES = {
    **dict.fromkeys(_OPTION_NAMES, ("_core",)),
    **dict.fromkeys(_SAMPLING_NAMES, ("_core", "_is_background_current")),
    **dict.fromkeys(("device", "n_jobs", "progress"), ("_execution",)),
    "data": ("_core", "_background"),
    "model": ("_core", "_background", *_FIT_ATTRIBUTES),
}


def _require_model_method(name: str) -> Any:
    """Return a decorator that hides a method unless the model is an estimator with the method `name`."""
    return available_if(lambda self: hasattr(self.model, "fit") and hasattr(getattr(self, "model_", self.model), name))


@enable_set_output
class TreeShapExplainer(SummaryMixin, SerializationMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=()):  # type: ignore[call-arg]
    """Exact SHAP values for a tree ensemble.

    The explainer of a fitted model can be used directly after construction. It is also a scikit-learn transformer
    whose output is the values.

    In the shapes below, n is the number of rows, F the number of features or groups, and K the number of outputs. The
    K axis is omitted for a single output, and the n axis for a single row given as a 1-D array, a Series or a dict.

    Parameters
    ----------
    model : object
        A supported model, a `TreePaths`, shap's dict of trees, or a `Pipeline`, search object, `FrozenEstimator` or
        supported meta-estimator around supported models. A fitted model is copied at construction and is never
        retrained. An unfitted one is cloned and trained by `fit`.
    data : table of shape (n_background, n_features), shap masker or "fit", optional
        The background rows, all of which are used; "fit" takes the rows given to `fit`. They are copied at first use.
    model_output : {"raw", "probability", "predict_proba", "predict", "log_loss"}, default="raw"
        What the values add up to. An output that is not linear in the trees needs `data`.
    feature_perturbation : {"auto", "interventional", "tree_path_dependent"}, default="auto"
        How an absent feature is treated. "auto" is "interventional" if there is `data`.
    feature_names : sequence of str, optional
        Names for the input columns.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N", or "auto" for the GPU when the call is large enough to gain from it.
    dtype : {"float64", "float32"}, default="float64"
        The dtype of the values. Rows are routed through the trees identically for both.
    n_jobs : int, optional
        The number of threads. None is every usable core, within OpenMP, joblib and container limits.
    progress : bool or "auto", default="auto"
        Whether to show a progress bar. "auto" shows one on a terminal or in a notebook after two seconds.
    feature_groups : dict, "auto" or None, default="auto"
        `{name: columns}` makes each group one player. A column is given by its label or name, or else by its index.
        "auto" groups a pipeline's columns by the input column they are computed from; None groups nothing.
    output : class label or int, optional
        The only output to explain. For a classifier it is a label, or else an index into `classes_`. The first class
        of a binary model with one margin has the negated margin, or the probability 1 - p.
    max_background : int, optional
        Use a uniform sample of at most this many of the rows of `data` that have a positive weight.
    background_sampling : {"shared", "per_tree"}, default="shared"
        With `max_background`, whether all trees share one sample, or each tree has its own sample of that size.
        "per_tree" is an unbiased estimate of the values against all of `data`, and has a much smaller error for a
        forest. `expected_value` is then the sum of the trees' own means. The output must be linear in the trees.
    background_weight : array-like of shape (n_background,), optional
        A non-negative weight for each row of `data`.
    random_state : int, RandomState, Generator or None, default=0
        The seed of the sample of `max_background`, and of sampled values. 0 with `max_background=100` selects the
        rows that shap does.
    link_method : {"auto", "exact", "rescale"}, default="auto"
        How to explain a `model_output` that is nonlinear in the trees, such as a booster's probability. "exact" gives
        its Shapley values by enumeration, or raises if that is too large. "auto" gives the same values: exact where
        that is cheap, which includes 10 players with 256 background rows, and otherwise sampled. "rescale" scales
        the margin's values to add up to the output, as shap does; those are not its Shapley values.
    link_rtol : float, default=0.02
        The relative RMS error of a row's sampled values. `Explanation.error_std` holds their standard errors.

    Attributes
    ----------
    model_ : object
        The explained model. Set by `fit`.
    n_features_in_ : int
        The number of columns of the table given to `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they are all strings.

    Raises
    ------
    UnsupportedModelError
        If `model` is fitted but has no exact tree explanation. The other parameters are validated at first use.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from skshap import TreeShapExplainer
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> model = DecisionTreeRegressor().fit(X, [0, 0, 0, 4])
    >>> explainer = TreeShapExplainer(model)
    >>> explainer.shap_values([1, 1])
    array([1.5, 1.5])
    >>> TreeShapExplainer(model, data=[[0, 1]]).shap_values([1, 1])
    array([4., 0.])
    """

    _file_kind = "TreeShapExplainer"
    _fitted_model: ConvertedModel | None  # This is the copy of `model`, if that was fitted when it was assigned.
    _trained_model: ConvertedModel | None = None  # This is the copy of `model_`.
    _fit_columns: TableColumns | None = None
    _importances: FitImportances | None = None
    # These are created at first use, and deleted according to `_OUTDATED_ATTRIBUTES`.
    _background: BackgroundSample | None = None
    _is_background_current = False
    _core: ExplainerCore | None = None
    _execution: ExecutionOptions | None = None

    def __init__(
        self,
        model: Any,
        data: Any = None,
        model_output: ModelOutput = "raw",
        feature_perturbation: FeaturePerturbation = "auto",
        feature_names: Iterable[str] | None = None,
        *,
        device: str = "auto",
        dtype: ResultDtype = "float64",
        n_jobs: int | None = None,
        progress: bool | Literal["auto"] = "auto",
        feature_groups: FeatureGroups = "auto",
        output: Hashable = None,
        max_background: int | None = None,
        background_sampling: BackgroundSampling = "shared",
        background_weight: Any = None,
        random_state: RandomState = 0,
        link_method: LinkMethod = "auto",
        link_rtol: float = DEFAULT_LINK_RTOL,
    ) -> None:
        self.model = model
        self.data = data
        self.model_output = model_output
        self.feature_perturbation = feature_perturbation
        self.feature_names = feature_names
        self.device = device
        self.dtype = dtype
        self.n_jobs = n_jobs
        self.progress = progress
        self.feature_groups = feature_groups
        self.output = output
        self.max_background = max_background
        self.background_sampling = background_sampling
        self.background_weight = background_weight
        self.random_state = random_state
        self.link_method = link_method
        self.link_rtol = link_rtol

    # Explaining

    @property
    def expected_value(self) -> ExpectedValue:
        """The base value that a row's values are added to: a float, or an array of shape (K,).

        With `model_output="log_loss"` it is a function of the label. No call changes it.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> print(TreeShapExplainer(DecisionTreeRegressor().fit([[0], [1]], [0, 4])).expected_value)
        2.0
        """
        return self._get_core().compute_expected_value()

    @property
    def unit_(self) -> str:
        """The unit of the values, such as "log-odds", "probability" or "prediction".

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> from skshap import TreeShapExplainer
        >>> TreeShapExplainer(DecisionTreeClassifier().fit([[0], [1]], [0, 1])).unit_
        'probability'
        """
        return self._get_core().unit

    def shap_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        approximate: bool = False,
        check_additivity: bool = True,
        *,
        index: Literal["shapley", "banzhaf"] = "shapley",
        base_margin: Any = None,
    ) -> AnyArray:
        """Compute each feature's contribution to each row's output.

        Parameters
        ----------
        X : table of shape (n, n_features), or one row
            An array, a data frame, a sparse matrix, a list of rows, dict rows, a device array or a Dask collection.
        y : array-like of shape (n,) or (n, K), optional
            The labels, in the order of the rows. Only `model_output="log_loss"` reads them.
        tree_limit : int, optional
            Explain only this many leading trees. -1 also includes the trees after the best iteration of early stopping.
        approximate : bool, default=False
            Return Saabas values, which follow only the row's own path.
        check_additivity : bool, default=True
            Check on a sample of the rows that the values add up to the output.
        index : {"shapley", "banzhaf"}, default="shapley"
            The attribution index. Banzhaf values do not add up to the output.
        base_margin : array-like of shape (n,) or (n, K), optional
            Per-row margins that replace the model's constant offset. The default is those of a DMatrix `X`.

        Returns
        -------
        ndarray of shape (n, F) or (n, F, K)
            The values. A device array gives a CuPy array, and a Dask collection a Dask array.

        Raises
        ------
        ValueError
            If a parameter is invalid, or `X` does not have the model's columns.
        SelfCheckError
            If the values do not add up to the model's output.
        ResultTooLargeError
            If the result does not fit in the free memory.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> explainer = TreeShapExplainer(DecisionTreeRegressor().fit(X, [0, 0, 0, 4]))
        >>> explainer.shap_values([[0, 1], [1, 1]])
        array([[-1.5,  0.5],
               [ 1.5,  1.5]])
        """
        core = self._core or self._get_core()
        reader = core.create_reader(get_table_metadata(X))
        request = core.create_request(reader, tree_limit, index, approximate)
        return self._compute_values(core, X, reader, request, y, base_margin, check_additivity)

    def shap_interaction_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        *,
        index: Literal["shapley", "taylor", "banzhaf"] = "shapley",
        pairs: Iterable[Sequence[Hashable]] | None = None,
    ) -> AnyArray:
        """Compute each row's symmetric matrix of interaction values, with half of a pair's effect on each side.

        Parameters
        ----------
        X : table of shape (n, n_features), or one row
            As for `shap_values`.
        y : array-like of shape (n,) or (n, K), optional
            As for `shap_values`.
        tree_limit : int, optional
            As for `shap_values`.
        index : {"shapley", "taylor", "banzhaf"}, default="shapley"
            The interaction index. With "shapley" each row of a matrix sums to that feature's SHAP value.
        pairs : list of (column, column), optional
            Return only these P entries. A column is given by its label or name, or else by its index.

        Returns
        -------
        ndarray of shape (n, F, F) or (n, F, F, K)
            The matrices; with `pairs`, their entries, of shape (n, P) or (n, P, K).

        Raises
        ------
        ValueError
            If a parameter is invalid, or `X` does not have the model's columns.
        SelfCheckError
            If the values do not add up to the model's output.
        ResultTooLargeError
            If the result does not fit in the free memory.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> explainer = TreeShapExplainer(DecisionTreeRegressor().fit(X, [0, 0, 0, 4]))
        >>> explainer.shap_interaction_values([1, 1])
        array([[1. , 0.5],
               [0.5, 1. ]])
        """
        core = self._get_core()
        reader = core.create_reader(get_table_metadata(X))
        request = core.create_request(reader, tree_limit, index, interactions=True, pairs=pairs)
        return self._compute_values(core, X, reader, request, y, None, True)

    def _compute_values(
        self,
        core: ExplainerCore,
        X: Any,
        reader: RowReader,
        request: AttributionRequest,
        y: Any,
        base_margin: Any,
        check_additivity: bool,
    ) -> AnyArray:
        execution = self._execution or self._get_execution()
        if not reader.row_count and is_dask_collection(X):
            task = dask.create_partition_task(core, request, execution, check_additivity)
            return dask.create_dask_array(dask.PartitionTask.compute_values, task, X, y, base_margin)
        context = core.read_context(reader, y, base_margin)
        values = core.compute_values(reader, request, context, execution, check_additivity)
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
            As for `shap_values`, but not a Dask collection.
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
            The fields `values`, `base_values`, `data`, `feature_names` and `output_names`, on the host, and `index`:
            the pandas index of `X`, or else the rows' positions. If shap is not installed, a dataclass with them.

        Raises
        ------
        TypeError
            If `X` is a Dask collection. The other errors are those of `shap_values`.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> explainer = TreeShapExplainer(DecisionTreeRegressor().fit(X, [0, 0, 0, 4]), feature_names=["a", "b"])
        >>> explanation = explainer({"b": 1, "a": 0})
        >>> explanation.feature_names, explanation.values
        (['a', 'b'], array([-1.5,  0.5]))
        """
        if is_dask_collection(X):
            raise TypeError(
                f"An Explanation is held in memory, but X is a Dask {type(X).__name__}. "
                "Use shap_values or transform, or pass X.compute()."
            )
        core = self._get_core()
        reader = core.create_reader(X)
        request = core.create_request(reader, approximate=approximate, interactions=interactions)
        explanation = compute_explanation(core, X, reader, request, self._get_execution(), y, check_additivity)
        result = convert_explanation(explanation)
        return result[0] if reader.is_single_row else result

    def base_values(self, X: Any, y: Any = None, tree_limit: int | None = None, base_margin: Any = None) -> AnyArray:
        """Compute each row's base value for a call of `shap_values` with the same arguments.

        Parameters
        ----------
        X : table of shape (n, n_features), or one row
            As for `shap_values`.
        y : array-like of shape (n,) or (n, K), optional
            As for `shap_values`.
        tree_limit : int, optional
            As for `shap_values`.
        base_margin : array-like of shape (n,) or (n, K), optional
            As for `shap_values`.

        Returns
        -------
        ndarray of shape (n,) or (n, K)
            The base values, in the kind of array that `shap_values` returns for `X`.

        Raises
        ------
        ValueError
            If a parameter is invalid, or `X` does not have the model's columns.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> explainer = TreeShapExplainer(DecisionTreeRegressor().fit([[0], [1]], [0, 4]))
        >>> explainer.base_values([[0], [1]], base_margin=[10, 20])
        array([12., 22.])
        """
        core = self._get_core()
        reader = core.create_reader(get_table_metadata(X))
        request = core.create_request(reader, tree_limit)
        if is_dask_collection(X):
            task = dask.create_partition_task(core, request, self._get_execution())
            return dask.create_dask_array(dask.PartitionTask.compute_base_values, task, X, y, base_margin)
        base_values = core.compute_base_values(reader, request, core.read_context(reader, y, base_margin))
        with use_device(reader.device) as array_module:
            return squeeze_result(array_module.asarray(base_values), reader.is_single_row)

    # The transformer

    def fit(self, X: Any, y: Any = None, **fit_params: Any) -> Self:
        """Train a clone of the model unless it is fitted, and compute `feature_importances_` on `X`.

        Parameters
        ----------
        X : table of shape (n, n_features)
            The rows. They become the background only with `data="fit"`.
        y : array-like of shape (n,) or (n, K), optional
            The targets, for training and for `model_output="log_loss"`.
        **fit_params : dict
            Passed to the model's `fit`. With metadata routing enabled, they are routed to it.

        Returns
        -------
        TreeShapExplainer
            This explainer.

        Raises
        ------
        ValueError
            If a parameter is invalid, or `fit_params` are given for a fitted model. The explainer is then unchanged.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> TreeShapExplainer(DecisionTreeRegressor()).fit(X, [0, 1, 4, 5]).model_
        DecisionTreeRegressor()
        """
        model, core = self._train_core(X, y, fit_params)
        self._store_fit(model, core, X, y, compute_feature_importances(core, X, y, self._get_execution()))
        return self

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Call `fit` and `transform`, explaining the rows only once.

        Parameters
        ----------
        X : table of shape (n, n_features)
            As for `fit`.
        y : array-like of shape (n,) or (n, K), optional
            As for `fit`.
        **fit_params : dict
            As for `fit`.

        Returns
        -------
        table of shape (n, F) or (n, F * K)
            As for `transform`.

        Raises
        ------
        ValueError
            As for `fit`.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> TreeShapExplainer(DecisionTreeRegressor()).fit_transform([[0], [1]], [0, 4])
        array([[-2.],
               [ 2.]])
        """
        if is_dask_collection(X):
            return self.fit(X, y, **fit_params)._create_dask_table(X, y)
        model, core = self._train_core(X, y, fit_params)
        reader = core.create_reader(X)
        values = self._compute_table_values(core, reader, y)
        self._store_fit(model, core, X, y, to_host(average_absolute_values(values)).mean(axis=1))
        return self._wrap_table(values, X, reader)

    def transform(self, X: Any) -> Any:
        """Compute the values as a table, in the container that `set_output` selects.

        Parameters
        ----------
        X : table of shape (n, n_features)
            As for `shap_values`. A dict of scalars is a table of one row.

        Returns
        -------
        table of shape (n, F) or (n, F * K)
            One column per feature for a single output, and for the second class of a binary classifier; otherwise
            one per feature and output. A Dask data frame gives a Dask data frame with the same index.

        Raises
        ------
        ValueError
            If `X` has one dimension, or does not have the model's columns.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> from skshap import TreeShapExplainer
        >>> TreeShapExplainer(DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"])).transform([[0], [1]])
        array([[-0.5],
               [ 0.5]])
        """
        if is_dask_collection(X):
            return self._create_dask_table(X, None)
        reader = self._create_table_reader(X)
        return self._wrap_table(self._compute_table_values(self._get_core(), reader, None), X, reader)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """Return the column names of `transform`: "feature", or "feature_output" for several outputs.

        Parameters
        ----------
        input_features : sequence of str, optional
            The names of the input columns. They must equal `feature_names_in_` if that is set.

        Returns
        -------
        ndarray of shape (F,) or (F * K,)
            The names, as objects.

        Raises
        ------
        ValueError
            If `input_features` does not match the columns given to `fit`.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> from skshap import TreeShapExplainer
        >>> model = DecisionTreeClassifier().fit([[0], [1], [2]], ["a", "b", "c"])
        >>> TreeShapExplainer(model).get_feature_names_out(["age"])
        array(['age_a', 'age_b', 'age_c'], dtype=object)
        """
        core = self._get_core()
        names = core.list_player_names()
        if input_features is not None:
            if not np.array_equal(getattr(self, "feature_names_in_", input_features), input_features):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if core.is_one_to_one and len(input_features) != len(names):
                raise ValueError(
                    f"input_features should have length equal to the number of features ({len(names)}), "
                    f"not {len(input_features)}."
                )
            names = list(input_features) if core.is_one_to_one else names
        return np.array(core.list_table_names(names), object)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's mean absolute value on the rows given to `fit`, averaged over the outputs; shape (F,).

        After a parameter has changed they are computed again, from a reference to those rows. If the rows have been
        modified since, or the explainer has been unpickled, the attribute is missing until the next `fit`.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> explainer = TreeShapExplainer(DecisionTreeRegressor()).fit(X, [0, 1, 4, 5])
        >>> explainer.feature_importances_
        array([2. , 0.5])
        >>> explainer.set_params(feature_groups={"both": [0, 1]}).feature_importances_
        array([2.])
        """
        importances = self._importances
        if importances is None:
            raise NotFittedError("feature_importances_ is computed on the rows given to fit. Call fit first.")
        if importances.core is not self._get_core():
            importances = importances.recompute(self._get_core(), self._get_execution())
            if importances is None:
                raise NotFittedError(
                    "A parameter has changed since fit, and the rows given to fit are gone or modified. "
                    "Call fit again to compute feature_importances_."
                )
            self._importances = importances
        return importances.values

    def _train_core(self, X: Any, y: Any, fit_params: dict[str, Any]) -> tuple[Any, ExplainerCore]:
        """Return the model and the core that `fit` would store. The explainer is not changed."""
        model = self.model
        converted_model = self._fitted_model
        if converted_model is None:
            model = train_clone(model, X, y, self._route_params("fit", "model", fit_params))
            converted_model = convert_model(model)
        elif fit_params:
            raise ValueError(f"Cannot use {sorted(fit_params)}: the model is fitted, and is never retrained.")
        options = self._create_options()
        table = get_table_metadata(X)
        _check_two_dimensions(converted_model, table)
        background: BackgroundSample | None
        if self._uses_fit_rows:
            background = read_background(converted_model, X, options, "X")
        else:
            background = self._read_background(converted_model, options)
        record_keys = (background and background.columns.names) or options.feature_names
        reader = create_model_reader(converted_model, table, "X", record_keys)
        _check_row_axis(table, reader)
        if not reader.row_count and table is X:
            raise ValueError("Found 0 samples in X, but fit needs at least one.")
        return model, ExplainerCore(converted_model, options, background, TableColumns.from_reader(reader))

    def _store_fit(self, model: Any, core: ExplainerCore, X: Any, y: Any, importances: Array) -> None:
        validate_data(self, get_table_metadata(X), skip_check_array=True)
        if core.fit_columns and is_records(X) and get_input_rules(core.model):
            self.n_features_in_ = core.fit_columns.column_count
            if core.fit_columns.names:
                self.feature_names_in_ = np.array(core.fit_columns.names, object)
        self.model_ = model
        self._trained_model = core.model
        self._fit_columns = core.fit_columns
        self._importances = FitImportances(importances, core, X, y)
        self._store_core(core)

    def _create_table_reader(self, X: Any) -> RowReader:
        """Validate `X` as scikit-learn's estimators do, and return its reader."""
        core = self._get_core()
        if hasattr(self, "model_") and len(getattr(X, "shape", ())) == 2:
            validate_data(self, X, skip_check_array=True, reset=False)
        _check_two_dimensions(core.model, X)
        reader = core.create_reader(X)
        _check_row_axis(X, reader)
        return reader

    def _compute_table_values(self, core: ExplainerCore, reader: RowReader, y: Any) -> AnyArray:
        request = core.create_table_request(reader)
        return core.compute_values(reader, request, core.read_context(reader, y), self._get_execution())

    def _wrap_table(self, values: AnyArray, X: Any, reader: RowReader) -> Any:
        core = self._get_core()

        def get_column_names() -> Array:
            # The labels of `X` may decide which columns `feature_groups` or the first step refers to.
            if core.has_table_players:
                return np.array(core.list_table_names(core.list_player_names(reader)), object)
            return self.get_feature_names_out()

        return wrap_output(self, flatten_to_table(values), X, get_column_names)

    def _create_dask_table(self, X: Any, y: Any) -> Any:
        core = self._get_core()
        request = core.create_table_request(core.create_reader(get_table_metadata(X)))
        return dask.create_dask_table(dask.create_partition_task(core, request, self._get_execution()), X, y)

    # The model's own methods

    @property
    def classes_(self) -> Array:
        """The model's class labels.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> from skshap import TreeShapExplainer
        >>> TreeShapExplainer(DecisionTreeClassifier().fit([[0], [1]], [3, 7])).classes_
        array([3, 7])
        """
        model = self._get_converted_model()
        if model.adapter is None and model.paths.output.classes is not None:
            return np.array(model.paths.output.classes)
        return model.estimator.classes_

    @_require_model_method("predict")
    def predict(self, X: Any) -> Any:
        """Return the model's own prediction.

        Parameters
        ----------
        X : table of shape (n, n_features)
            As for `transform`.

        Returns
        -------
        ndarray of shape (n,) or (n, K)
            The result of the model's `predict`.

        Raises
        ------
        ValueError
            If `X` has one dimension, or does not have the model's columns.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> TreeShapExplainer(DecisionTreeRegressor().fit([[0], [1]], [0, 4])).predict([[1]])
        array([4.])
        """
        return self._call_model("predict", X)

    @_require_model_method("predict_proba")
    def predict_proba(self, X: Any) -> Any:
        """Return the model's own class probabilities.

        Parameters
        ----------
        X : table of shape (n, n_features)
            As for `transform`.

        Returns
        -------
        ndarray of shape (n, n_classes)
            The result of the model's `predict_proba`.

        Raises
        ------
        ValueError
            If `X` has one dimension, or does not have the model's columns.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> from skshap import TreeShapExplainer
        >>> TreeShapExplainer(DecisionTreeClassifier().fit([[0], [1]], [0, 1])).predict_proba([[1]])
        array([[0., 1.]])
        """
        return self._call_model("predict_proba", X)

    @_require_model_method("score")
    def score(self, X: Any, y: Any, **score_params: Any) -> float:
        """Return the model's own score.

        Parameters
        ----------
        X : table of shape (n, n_features)
            As for `transform`.
        y : array-like of shape (n,) or (n, K)
            The true targets.
        **score_params : dict
            Passed to the model's `score`. With metadata routing enabled, they are routed to it.

        Returns
        -------
        float
            The result of the final estimator's `score`.

        Raises
        ------
        ValueError
            If `X` has one dimension, or does not have the model's columns.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> TreeShapExplainer(DecisionTreeRegressor().fit([[0], [1]], [0, 4])).score([[0], [1]], [0, 4])
        1.0
        """
        return self._call_model("score", X, y, **self._route_params("score", "final_model", score_params))

    def _call_model(self, method: str, X: Any, *args: Any, **kwargs: Any) -> Any:
        model = self._get_core().model
        model_input = create_prediction_input(model, X, self._create_table_reader(X))
        return getattr(model.estimator, method)(model_input, *args, **kwargs)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the router that passes metadata such as `sample_weight` to the model's `fit` and `score`."""
        router = MetadataRouter(owner=type(self).__name__)
        if self._fitted_model is None:
            fit_mapping = MethodMapping().add(caller="fit", callee="fit").add(caller="fit_transform", callee="fit")
            router.add(model=self.model, method_mapping=fit_mapping)
        score_mapping = MethodMapping().add(caller="score", callee="score")
        return router.add(final_model=unwrap_model(self.model)[1], method_mapping=score_mapping)

    def _route_params(self, method: str, recipient: str, params: dict[str, Any]) -> dict[str, Any]:
        if not get_config()["enable_metadata_routing"]:
            return params
        return process_routing(self, method, **params)[recipient][method]

    # Derived state

    @property
    def _uses_fit_rows(self) -> bool:
        return isinstance(self.data, str) and self.data == "fit"

    def _get_converted_model(self) -> ConvertedModel:
        converted_model = self._fitted_model or self._trained_model
        if converted_model is None:
            raise NotFittedError(
                f"This {type(self.model).__name__} is not fitted. Fit it first, or call the explainer's fit(X, y)."
            )
        return converted_model

    def _get_execution(self) -> ExecutionOptions:
        execution = self._execution or create_execution_options(self.device, self.n_jobs, self.progress)
        self._execution = execution
        return execution

    def _get_core(self) -> ExplainerCore:
        core = self._core
        if core is None:
            if self._fitted_model is None and self._trained_model is None:
                check_trainable(self.model)
            model = self._get_converted_model()
            options = self._create_options()
            core = ExplainerCore(model, options, self._read_background(model, options), self._fit_columns)
            self._store_core(core)
        return core

    def _store_core(self, core: ExplainerCore) -> None:
        self._background = core.background
        self._is_background_current = True
        self._core = core

    def _create_options(self) -> ExplainerOptions:
        if isinstance(self.data, str) and not self._uses_fit_rows:
            reject_value("data", "background rows, None or 'fit'", self.data)
        return ExplainerOptions(**{name: getattr(self, name) for name in _OPTION_NAMES})

    def _read_background(self, model: ConvertedModel, options: ExplainerOptions) -> BackgroundSample | None:
        """Return the background of `model`. `data` is read only if the existing copy lacks some of the rows."""
        if self.data is None:
            return None
        sample = self._background if model is (self._fitted_model or self._trained_model) else None
        if sample is not None and not self._is_background_current:
            sample = resample_background(sample, model.paths, options)
        if sample is not None:
            return sample
        if not self._uses_fit_rows:
            return read_background(model, self.data, options)
        if self._importances is None or self._importances.X is None:
            raise NotFittedError("With data='fit' the background is the X given to fit. Call fit first.")
        return read_background(model, self._importances.X, options, "X")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "model":
            self._fitted_model = convert_model(value) if is_fitted(value) else None
        for outdated_name in _OUTDATED_ATTRIBUTES.get(name, ()):
            self.__dict__.pop(outdated_name, None)
        super().__setattr__(name, value)

    # Saving and loading

    def _export_state(self) -> tuple[ExplainerCore, dict[str, Any]]:
        core = self._get_core()
        params = self.get_params(deep=False)
        return core, {
            "params": {name: params[name] for name in params if name not in ("model", "data", *_OPTION_NAMES)},
            "uses_fit_rows": self._uses_fit_rows,
            "set_output": get_set_output_arguments(self),
            "fitted": {
                name: vars(self)[name] for name in ("n_features_in_", "feature_names_in_") if name in vars(self)
            },
            "importances": getattr(self, "feature_importances_", None),
        }

    @classmethod
    def _restore_state(cls, core: ExplainerCore, attributes: dict[str, Any]) -> Self:
        paths = core.model.paths
        data = "fit" if attributes["uses_fit_rows"] else core.background and SavedBackground(core.background, paths)
        options = {name: getattr(core.options, name) for name in _OPTION_NAMES}
        options["feature_names"] = options["feature_names"] and list(options["feature_names"])
        explainer = cls(paths, data).set_params(**options, **attributes["params"])
        explainer.set_output(**attributes["set_output"])
        explainer._fitted_model = core.model
        if core.fit_columns is not None:
            explainer.__dict__.update(attributes["fitted"], model_=paths, _fit_columns=core.fit_columns)
        if attributes["importances"] is not None:
            explainer._importances = FitImportances(attributes["importances"], core, None, None)
        explainer._store_core(core)
        return explainer

    # The estimator protocol

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name; with `deep`, also those of the model, as "model__name"."""
        params = super().get_params(deep)
        if is_called_for_display():
            for name in ("data", "background_weight"):
                if not isinstance(params.get(name), str | None):
                    params[name] = describe_table(params[name])
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. The columns given to `fit` and the copied background are kept.

        A new `data` replaces the background, and a new `model` also discards the result of `fit`.

        Parameters
        ----------
        **params : dict
            Parameters of the explainer, or of an unfitted model as "model__name".

        Returns
        -------
        TreeShapExplainer
            This explainer.

        Raises
        ------
        ValueError
            If a name is unknown, or is that of a parameter of a fitted model.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> from skshap import TreeShapExplainer
        >>> explainer = TreeShapExplainer(DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"]))
        >>> explainer.set_params(output="no").shap_values([1])
        array([-0.5])
        """
        nested_names = [name for name in params if name.startswith("model__")]
        if nested_names and (is_fitted(params["model"]) if "model" in params else self._fitted_model is not None):
            raise ValueError(
                f"Cannot set {nested_names[0]}: the model is fitted, and is never retrained. "
                "Pass an unfitted one to tune it."
            )
        return super().set_params(**params)

    def __getstate__(self) -> dict[str, Any]:
        importances = self._importances
        if importances is None or importances.X is None:
            return dict(super().__getstate__())
        # The rows given to `fit` are not pickled, so whatever a changed parameter needs from them is computed now.
        with contextlib.suppress(ValueError, TypeError):
            self.feature_importances_  # noqa: B018
        stripped = dataclasses.replace(self._importances or importances, X=None, y=None)
        return {**super().__getstate__(), "_importances": self._importances if self._uses_fit_rows else stripped}

    def __sklearn_clone__(self) -> Self:
        # Neither a fitted model nor the background is ever modified, so a clone shares them.
        shared = {"data": self.data}
        if self._fitted_model is not None:
            shared.update(model=self.model, _fitted_model=self._fitted_model)
            if self._background is not None and not self._uses_fit_rows:
                shared.update(_background=self._background, _is_background_current=self._is_background_current)
        else:
            shared["model"] = clone_model(self.model)
        template: Any = object.__new__(type(self))
        vars(template).update(vars(self), **dict.fromkeys(shared))
        clone = BaseEstimator.__sklearn_clone__(template)
        vars(clone).update(shared)
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_") or (self._fitted_model is not None and not self._uses_fit_rows)

    def __sklearn_tags__(self) -> Tags:
        if isinstance(self.model, BaseEstimator) and hasattr(self.model, "predict"):
            tags = copy.deepcopy(get_tags(self.model))
        else:
            tags = super().__sklearn_tags__()
            tags.input_tags.allow_nan = True
            tags.input_tags.sparse = True
        dtype = "float32" if is_dtype(self.dtype, "float32") else "float64"
        tags.transformer_tags = TransformerTags(preserves_dtype=[dtype])
        tags.array_api_support = False
        if self._fitted_model is not None:
            tags.target_tags.required = False
            tags.requires_fit = self._uses_fit_rows
        return tags

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        model = self._fitted_model or self._trained_model
        background_shape = None if self.data is None else "fit" if self._uses_fit_rows else get_table_shape(self.data)
        if self._background is not None and self._is_background_current:
            background_shape = self._background.shape
        unit = None if model is None else get_unit(model.paths.output, str(self.model_output))
        return format_explainer(self, type(self.model).__name__, unit, background_shape)


_ONE_DIMENSION_MESSAGE = (
    "X must be a 2D table, but it has one dimension. Reshape your data, or use shap_values for a single row."
)


def _check_two_dimensions(model: ConvertedModel, X: Any) -> None:
    """Raise for a 1-D array of any length, as scikit-learn does, unless the model reads texts or similar items."""
    if len(getattr(X, "shape", ())) == 1 and get_input_rules(model) is not None and not is_records(X):
        raise ValueError(_ONE_DIMENSION_MESSAGE)


def _check_row_axis(X: Any, reader: RowReader) -> None:
    """Raise for a flat list, which could be a row or a column. A row that carries names is not ambiguous."""
    if reader.is_single_row and not is_records(X):
        raise ValueError(_ONE_DIMENSION_MESSAGE)
