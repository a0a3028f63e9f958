"""`SummaryMixin`: the methods of `TreeShapExplainer` that reduce the values over the rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from skshap.backends.moments import ABSOLUTE_SUM, MEAN, SQUARED_DEVIATIONS
from skshap.engine import ExecutionOptions
from skshap.explainers.core import ExplainerCore
from skshap.explainers.dask_collections import get_table_metadata
from skshap.explainers.importances import compute_mean_absolute_values
from skshap.explainers.options import check_positive_integer
from skshap.explainers.outputs import squeeze_result
from skshap.explainers.statistics import compute_absolute_sums, compute_cohort_moments
from skshap.explainers.tables import Table, create_table
from skshap.utils.arrays import AnyArray, to_host


class SummaryMixin:
    """Each method streams the rows, and reduces them on the device or the Dask worker that explains them."""

    _get_core: Callable[[], ExplainerCore]
    _get_execution: Callable[[], ExecutionOptions]

    def summarize(self, X: Any, y: Any = None, *, by: Any = None) -> Table:
        """Tabulate each feature's values over the rows or by cohort, without holding the values of all rows.

        Parameters
        ----------
        X : table of shape (n, n_features)
            As for `shap_values`.
        y : array-like of shape (n,) or (n, K), optional
            As for `shap_values`. Under a loss, a feature with a positive `mean` makes the predictions worse.
        by : column name or array-like of shape (n,), optional
            The cohort of each row. A data frame may have this column in addition to the model's. Rows with a missing
            label form one cohort. With a Dask `X`, an array must be a Dask collection with the same partitions.

        Returns
        -------
        pandas.DataFrame
            The columns `mean_abs`, `mean` and `std` (with the divisor n), and the unit in `attrs["unit"]`. The index
            is the feature, strongest first within each cohort. `by` adds an outer level of sorted labels, and several
            outputs the inner level `output`. If pandas is not installed, a NumPy record array.

        Raises
        ------
        ValueError
            If `X` has no rows or does not have the model's columns, or `by` is not a column and does not have one
            label per row. A series with the index of `X` in another order is rejected as ambiguous.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> explainer = TreeShapExplainer(DecisionTreeRegressor().fit(X, [0, 1, 4, 5]), feature_names=["debt", "age"])
        >>> explainer.summarize(X, by=["east", "east", "west", "west"])
                        mean_abs  mean  std
        cohort feature
        east   debt          2.0  -2.0  0.0
               age           0.5   0.0  0.5
        west   debt          2.0   2.0  0.0
               age           0.5   0.0  0.5
        """
        core = self._get_core()
        reader, (cohort_name, cohort_labels, counts, moments) = compute_cohort_moments(
            core, X, y, by, self._get_execution()
        )
        feature_names = np.array(core.list_player_names(reader), object)
        output_labels = [core.outputs.labels[index] for index in core.outputs.indices]
        shape = (len(counts), len(feature_names), len(output_labels))
        statistics = {
            "mean_abs": moments[:, ABSOLUTE_SUM] / counts[:, None],
            "mean": moments[:, MEAN],
            "std": np.sqrt(moments[:, SQUARED_DEVIATIONS] / counts[:, None]),
        }
        order = np.argsort(-statistics["mean_abs"].reshape(shape).sum(axis=2), axis=1, kind="stable")
        cohort_indices = np.arange(len(counts))
        index = {"feature": feature_names[order].repeat(len(output_labels))}
        if len(output_labels) > 1:
            index["output"] = output_labels * order.size
        if by is not None:
            is_usable = isinstance(cohort_name, str) and cohort_name not in ("", "feature", "output", *statistics)
            labels = cohort_labels[cohort_indices.repeat(moments.shape[2])]
            index = {str(cohort_name) if is_usable else "cohort": labels} | index
        columns = {
            name: each.reshape(shape)[cohort_indices[:, None], order].ravel() for name, each in statistics.items()
        }
        return create_table(columns, index, core.unit)

    def top_interactions(self, X: Any, k: int = 10, *, y: Any = None) -> Table:
        """List the `k` pairs of features that interact most, without holding the values of all rows.

        Parameters
        ----------
        X : table of shape (n, n_features)
            As for `shap_values`.
        k : int, default=10
            The maximum number of pairs. A pair whose interaction values are all zero is never listed.
        y : array-like of shape (n,) or (n, K), optional
            As for `shap_values`.

        Returns
        -------
        pandas.DataFrame
            One row per pair, strongest first, with the columns `feature_1`, `feature_2` and `mean_abs`, and the unit
            in `attrs["unit"]`. `mean_abs` is the pair's entry in `interaction_importances`, averaged over the outputs.
            If pandas is not installed, a NumPy record array.

        Raises
        ------
        ValueError
            If `k` is not a positive integer, or `X` has no rows or does not have the model's columns.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> explainer = TreeShapExplainer(DecisionTreeRegressor().fit(X, [0, 0, 0, 4]), feature_names=["debt", "age"])
        >>> explainer.top_interactions(X)
          feature_1 feature_2  mean_abs
        0      debt       age       0.5
        """
        check_positive_integer("k", k)
        core = self._get_core()
        reader = core.create_reader(get_table_metadata(X))
        request = core.create_request(reader, interactions=True)
        row_count, positions, sums = compute_absolute_sums(core, X, y, reader, request, self._get_execution())
        # Only the pairs that share a path have a position, so a wide model needs no matrix of all pairs.
        player_count, _, output_count = request.shape
        pair_keys, pair_indices = np.unique(positions // output_count, return_inverse=True)
        means = np.bincount(pair_indices, to_host(sums), len(pair_keys)) / (row_count * output_count)
        first, second = np.divmod(pair_keys, player_count)
        candidates = np.flatnonzero((first < second) & (means > 0))
        top = candidates[np.argsort(-means[candidates], kind="stable")[:k]]
        names = np.array(core.list_player_names(reader), object)
        columns = {"feature_1": names[first[top]], "feature_2": names[second[top]], "mean_abs": means[top]}
        return create_table(columns, unit=core.unit)

    def importances(self, X: Any, y: Any = None) -> AnyArray:
        """Compute each feature's mean absolute value, without holding the values of all rows.

        `summarize` gives the same numbers with the features' names.

        Parameters
        ----------
        X : table of shape (n, n_features)
            As for `shap_values`.
        y : array-like of shape (n,) or (n, K), optional
            As for `shap_values`.

        Returns
        -------
        ndarray of shape (F,) or (F, K)
            The means over the rows.

        Raises
        ------
        ValueError
            If `X` has no rows, or does not have the model's columns.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> TreeShapExplainer(DecisionTreeRegressor().fit(X, [0, 1, 4, 5])).importances(X)
        array([2. , 0.5])
        """
        return self._compute_importances(X, y, interactions=False)

    def interaction_importances(self, X: Any, y: Any = None) -> AnyArray:
        """Compute each pair's mean absolute interaction value, without holding the values of all rows.

        `top_interactions` gives the largest of them with the features' names.

        Parameters
        ----------
        X : table of shape (n, n_features)
            As for `shap_values`.
        y : array-like of shape (n,) or (n, K), optional
            As for `shap_values`.

        Returns
        -------
        ndarray of shape (F, F) or (F, F, K)
            The means over the rows.

        Raises
        ------
        ValueError
            If `X` has no rows, or does not have the model's columns.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeShapExplainer
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> TreeShapExplainer(DecisionTreeRegressor().fit(X, [0, 0, 0, 4])).interaction_importances(X)
        array([[1. , 0.5],
               [0.5, 1. ]])
        """
        return self._compute_importances(X, y, interactions=True)

    def _compute_importances(self, X: Any, y: Any, *, interactions: bool) -> AnyArray:
        core = self._get_core()
        reader = core.create_reader(get_table_metadata(X))
        request = core.create_request(reader, interactions=interactions)
        return squeeze_result(compute_mean_absolute_values(core, X, y, reader, request, self._get_execution()))
