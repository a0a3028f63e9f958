"""Out-of-fold explanations."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GroupKFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit, cross_val_predict
from sklearn.tree import DecisionTreeRegressor

from skshap import TreeShapExplainer, cross_val_shap, top_reasons
from tests.support.models import CAT, make_table, make_target
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend

RNG, ARRAY, Y = make_table()
X = pd.DataFrame(ARRAY, columns=list("abcd"), index=pd.date_range("2026-01-01", periods=300))
LABELS = make_target(Y, "binary")
TREE = DecisionTreeRegressor(max_depth=3, random_state=0)


def test_out_of_fold_values_add_up_to_out_of_fold_predictions():
    model = RandomForestClassifier(3, random_state=0)
    folds = {"cv": GroupKFold(3), "groups": np.arange(300) % 7}
    explanation = cross_val_shap(TreeShapExplainer(model, "fit"), X, LABELS, **folds)
    assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values,
        cross_val_predict(model, X, LABELS, method="predict_proba", **folds),
    )
    assert_allclose(explanation.data, ARRAY)
    assert len(np.unique(explanation.base_values[:, 0])) == 3


@pytest.mark.parametrize(
    "cv", [TimeSeriesSplit(3), RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), ShuffleSplit(3, random_state=0)]
)
def test_tested_rows_get_the_mean_over_their_folds(cv):
    folds = []
    for train, test in cv.split(X):
        model = clone(TREE).fit(X.iloc[train], Y[train])
        values = TreeShapExplainer(model).shap_values(X.iloc[test])
        folds.append(pd.DataFrame(values, test).assign(prediction=model.predict(X.iloc[test])))
    expected = pd.concat(folds).groupby(level=0).mean()
    explanation = cross_val_shap(TreeShapExplainer(TREE), X, Y, cv=cv)
    assert_allclose(explanation.values, expected.iloc[:, :4])
    assert_allclose(explanation.data, ARRAY[expected.index])
    reasons = top_reasons(explanation, 1)
    assert reasons["index"].tolist() == X.index[expected.index].tolist()
    assert_allclose(reasons["prediction"], expected["prediction"])
    sparse = cross_val_shap(TreeShapExplainer(TREE), scipy.sparse.csr_array(ARRAY), Y, cv=cv)
    assert sparse.index.tolist() == expected.index.tolist()
    assert_allclose(sparse.data.toarray(), explanation.data)


@pytest.mark.parametrize("is_routed", [False, True])
def test_params_are_split_with_the_rows(is_routed):
    params = {"sample_weight": RNG.random(300) ** 4}
    groups = {"groups": np.arange(300) % 5}
    expected = cross_val_predict(TREE, X, Y, cv=GroupKFold(3), params=params, **groups)
    with sklearn.config_context(enable_metadata_routing=is_routed):
        model = clone(TREE).set_fit_request(sample_weight=True) if is_routed else TREE
        arguments = {"params": params | groups} if is_routed else {"params": params, **groups}
        explanation = cross_val_shap(TreeShapExplainer(model), X, Y, cv=GroupKFold(3), **arguments)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, expected)


def test_invalid_arguments_are_rejected():
    for model, arguments, message in [
        (clone(TREE).fit(X, Y), {}, "never retrained"),
        (TREE, {"cv": [(np.arange(200), np.arange(199, 300))]}, "row 199 in both"),
        (TREE, {"cv": []}, "at least one row in a test set"),
        (TREE, {"params": [1]}, "params must be a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            cross_val_shap(TreeShapExplainer(model), X, Y, **arguments)


def test_catboost_with_a_list_of_categorical_columns_is_trained_on_each_fold():
    catboost = pytest.importorskip("catboost")
    frame = X.assign(d=np.where(X["d"] > 0, "high", "low"))
    model = catboost.CatBoostRegressor(iterations=3, cat_features=["d"], **CAT)
    explanation = cross_val_shap(TreeShapExplainer(model), frame, Y, cv=2)
    assert not model.is_fitted()
    expected = model.fit(frame[150:], Y[150:]).predict(frame[:150])
    assert_allclose((explanation.values.sum(axis=1) + explanation.base_values)[:150], expected)


def test_dask_rows_are_rejected_with_the_remedy():
    frame = pytest.importorskip("dask.dataframe").from_pandas(X, npartitions=2)
    with pytest.raises(TypeError, match=r"X must be in memory.*compute\(\)"):
        cross_val_shap(TreeShapExplainer(TREE), frame, Y, cv=2)
