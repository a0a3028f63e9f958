"""Out-of-fold explanations."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.parallel import Parallel, delayed

from skshap.adapters.converted_model import is_fitted
from skshap.explainers.dask_collections import reject_dask
from skshap.explainers.explanation import Explanation, compute_explanation, convert_explanation
from skshap.explainers.explanation_metadata import get_row_index
from skshap.explainers.options import reject_value
from skshap.explainers.tree_shap_explainer import TreeShapExplainer
from skshap.utils.arrays import Array
from skshap.utils.fixes import select_fit_params, select_rows
from skshap.utils.tables import concatenate_rows, count_rows

if TYPE_CHECKING:
    import shap


class _Fold(NamedTuple):
    """The explanation of one test set, and the classes of the model behind it."""

    explanation: Explanation
    classes: tuple[Hashable, ...] | None


def cross_val_shap(
    explainer: TreeShapExplainer,
    X: Any,
    y: Any,
    *,
    cv: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    params: Mapping[str, Any] | None = None,
) -> shap.Explanation | Explanation:
    """Explain each row with the models that were trained without it.

    Parameters
    ----------
    explainer : TreeShapExplainer
        An explainer of an unfitted model. A clone is fitted on each fold.
    X : table of shape (n, n_features)
        The rows.
    y : array-like of shape (n,) or (n, K)
        Their targets.
    cv : int, splitter or iterable, optional
        As for `sklearn.model_selection.cross_validate`. A row that is in no test set, as with `TimeSeriesSplit`, is
        left out. A row that is in several, as with `RepeatedKFold`, gets the mean of its values and base values.
    groups : array-like of shape (n,), optional
        The group labels for `cv`.
    n_jobs : int, optional
        The number of folds to process in parallel.
    params : dict, optional
        Arguments for the model's `fit`. Those with one entry per row, such as `sample_weight`, are split with the
        rows. With metadata routing enabled, they are routed to the model and to `cv`.

    Returns
    -------
    shap.Explanation
        The values of the tested rows, of shape (n_tested, F) or (n_tested, F, K), in the order of `X`. Each row has
        the base value of its own folds. The attribute `index` has the rows' pandas index, or else their positions.

    Raises
    ------
    TypeError
        If `explainer` is not a `TreeShapExplainer`, or the rows are a Dask collection.
    ValueError
        If its model is fitted, a split of `cv` tests a row that it trains on, or the folds' models differ in their
        columns or classes.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from skshap import TreeShapExplainer, cross_val_shap
    >>> explainer = TreeShapExplainer(DecisionTreeRegressor())
    >>> explanation = cross_val_shap(explainer, [[0], [1], [0], [1]], [0, 4, 2, 8], cv=2)
    >>> explanation.values[:, 0], explanation.base_values
    (array([-3.,  3., -2.,  2.]), array([5., 5., 2., 2.]))
    """
    if not isinstance(explainer, TreeShapExplainer):
        raise TypeError(f"explainer must be a TreeShapExplainer, not {type(explainer).__name__}.")
    if is_fitted(explainer.model):
        raise ValueError(
            "The explainer's model is fitted and is never retrained, so no row would be out of fold. "
            "Use TreeShapExplainer(sklearn.base.clone(model))."
        )
    reject_dask(X=X, y=y, groups=groups)
    X, y, groups = indexable(X, y, groups)
    splitter = check_cv(cv, y, classifier=is_classifier(explainer))
    split_params, fit_params = _route_params(explainer, splitter, groups, params)
    row_count = count_rows(X)
    splits = _list_splits(splitter.split(X, y, **split_params), row_count)
    folds = Parallel(n_jobs=n_jobs, return_as="generator")(
        delayed(_explain_fold)(clone(explainer), X, y, fit_params, *split) for split in splits
    )
    tested_indices, test_counts = np.unique(np.concatenate([test for _, test in splits]), return_counts=True)
    fold_rows = (tested_indices.searchsorted(test) for _, test in splits)
    explanation = _average_folds(zip(fold_rows, folds, strict=True), test_counts)
    explanation.index = get_row_index(X, row_count)[tested_indices]
    return convert_explanation(explanation)


def _route_params(
    explainer: TreeShapExplainer, splitter: Any, groups: Any, params: Mapping[str, Any] | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arguments of the splitter's `split`, and those of the explainer's `fit`."""
    if not isinstance(params, Mapping | None):
        reject_value("params", "a dict of arguments for the model's fit", params)
    if not get_config()["enable_metadata_routing"]:
        return {"groups": groups}, dict(params or {})
    router = MetadataRouter(owner="cross_val_shap")
    router.add(splitter=splitter, method_mapping=MethodMapping().add(caller="fit", callee="split"))
    router.add(explainer=explainer, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
    routed = process_routing(router, "fit", **({} if groups is None else {"groups": groups}), **(params or {}))
    return routed["splitter"]["split"], routed["explainer"]["fit"]


def _list_splits(splits: Iterable[tuple[Any, Any]], row_count: int) -> list[tuple[Array, Array]]:
    """Return the training indices and the sorted test indices of each split that tests any rows."""
    row_indices = np.arange(row_count)
    index_pairs = [(row_indices[train], np.unique(row_indices[test])) for train, test in splits]
    for split_index, (train_indices, test_indices) in enumerate(index_pairs):
        if (is_trained := np.isin(test_indices, train_indices)).any():
            raise ValueError(
                f"Split {split_index} of cv has row {test_indices[is_trained][0]} in both its training and its test "
                "set, so that row would not be out of fold."
            )
    index_pairs = [pair for pair in index_pairs if len(pair[1])]
    if not index_pairs:
        raise ValueError("cv must put at least one row in a test set, but it has no such split.")
    return index_pairs


def _explain_fold(
    explainer: TreeShapExplainer, X: Any, y: Any, fit_params: dict[str, Any], train_indices: Array, test_indices: Array
) -> _Fold:
    """Explain the test rows with a model that is trained on the training rows."""
    y_train = None if y is None else select_rows(y, train_indices)
    y_test = None if y is None else select_rows(y, test_indices)
    fit_params = select_fit_params(X, fit_params, train_indices)
    # `fit` would also explain the training rows, for `feature_importances_`.
    _, core = explainer._train_core(select_rows(X, train_indices), y_train, fit_params)
    X_test = select_rows(X, test_indices)
    reader = core.create_reader(X_test)
    request = core.create_request(reader)
    explanation = compute_explanation(core, X_test, reader, request, explainer._get_execution(), y_test)
    return _Fold(explanation, core.paths.output.classes)


def _average_folds(folds: Iterable[tuple[Array, _Fold]], test_counts: Array) -> Explanation:
    """Return each row's mean over the `test_counts` folds that hold it. Each fold comes with its rows' indices."""
    first_fold = None
    # The folds share their seed, so their errors may be correlated. The mean of the errors bounds that of the mean.
    sums: dict[str, Any] = dict.fromkeys(("values", "base_values", "error_std"))
    data_parts = []
    data_rows = []
    has_data = np.zeros(len(test_counts), bool)
    for rows, fold in folds:
        first_fold = first_fold or fold
        if fold.explanation.feature_names != first_fold.explanation.feature_names:
            raise ValueError("The folds' models report different columns, so their values cannot be combined.")
        if fold.classes != first_fold.classes:
            raise ValueError("The folds' models saw different classes, so their values cannot be combined.")
        for name in sums:
            array = getattr(fold.explanation, name)
            if fold is first_fold:
                sums[name] = np.zeros((len(test_counts), *array.shape[1:]), array.dtype)
            sums[name][rows] += array
        is_new = ~has_data[rows]
        data_parts.append(fold.explanation.data[is_new])
        data_rows.append(rows[is_new])
        has_data[rows] = True
    for array in sums.values():
        np.divide(array.T, test_counts, out=array.T)
    data = concatenate_rows(data_parts)[np.argsort(np.concatenate(data_rows))]
    return replace(first_fold.explanation, data=data, compute_time=None, **sums)  # type: ignore[union-attr]
