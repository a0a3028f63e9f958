"""What `set_params`, assignment, cloning and pickling retain and refresh, and what `repr` shows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import estimator_html_repr

from skshap import TreeExplainer, TreeShapExplainer
from tests.support import oracle
from tests.support.models import make_table
from tests.support.oracle import assert_allclose

_, X, Y = make_table()
FRAME = pd.DataFrame(X, columns=list("abcd"))
TREE = DecisionTreeRegressor(max_depth=4, random_state=0).fit(X, Y)
COPY_FUNCTIONS = {
    "same": lambda explainer: explainer,
    "clone": clone,
    "pickle": lambda explainer: pickle.loads(pickle.dumps(explainer)),
}


def enumerate_values(background, weights=None, player_of=None):
    return oracle.compute_values(oracle.compute_coalition_values(TREE.predict, X[:9], background, weights, player_of))


@pytest.mark.parametrize("copy_name", COPY_FUNCTIONS)
@pytest.mark.parametrize("params", [{"n_jobs": 1}, {"model_output": "predict"}, {"output": 0}, {"random_state": 1}])
def test_set_params_retains_the_copied_background(params, copy_name):
    background = X[20:30].copy()
    explainer = TreeShapExplainer(TREE, background)
    explainer.shap_values(X[:9])
    background[:] = 0
    explainer = COPY_FUNCTIONS[copy_name](explainer).set_params(**params)
    assert_allclose(explainer.shap_values(X[:9]), enumerate_values(X[20:30]))


@pytest.mark.parametrize("uses_fit_rows", [False, True])
def test_new_sampling_parameters_apply_to_the_copied_background(uses_fit_rows):
    background = X[20:30].copy()
    explainer = TreeShapExplainer(TREE, "fit" if uses_fit_rows else background).fit(background)
    background[:] = 0
    explainer.background_weight = np.arange(10)
    assert_allclose(explainer.shap_values(X[:9]), enumerate_values(X[20:30], np.arange(10)))


def test_larger_sample_and_new_data_are_read_again():
    explainer = TreeShapExplainer(TREE, X[20:30], max_background=2)
    explainer.shap_values(X[:9])
    assert_allclose(explainer.set_params(max_background=None).shap_values(X[:9]), enumerate_values(X[20:30]))
    assert_allclose(explainer.set_params(data=X[30:35]).shap_values(X[:9]), enumerate_values(X[30:35]))


def test_refit_reads_the_background_for_the_new_model():
    explainer = TreeShapExplainer(DecisionTreeRegressor(max_depth=4, random_state=0), X[20:30]).fit(X, X[:, 3])
    assert_allclose(explainer.fit(X, Y).shap_values(X[:9]), enumerate_values(X[20:30]))


@pytest.mark.parametrize("copy_name", ["same", "pickle"])
@pytest.mark.parametrize("params", [{"progress": False}, {"dtype": "float32"}, {"data": X[:5]}])
def test_set_params_retains_the_fitted_names(params, copy_name):
    explainer = COPY_FUNCTIONS[copy_name](TreeShapExplainer(TREE).fit(FRAME)).set_params(**params)
    assert list(explainer.get_feature_names_out()) == list("abcd")
    with pytest.raises(ValueError, match="out of order"):
        explainer.shap_values(FRAME[list("dcba")])


def test_reordered_numbered_columns_are_rejected_after_fit():
    frame = pd.DataFrame(X)
    for fitted, reordered in ((frame, frame[[1, 0, 2, 3]]), (frame[[1, 0, 2, 3]], frame)):
        with pytest.raises(ValueError, match="out of order"):
            TreeShapExplainer(TREE).fit(fitted).shap_values(reordered)


@pytest.mark.parametrize("copy_name", ["same", "pickle"])
@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_feature_importances_are_refreshed_after_set_params(method, copy_name):
    explainer = TreeShapExplainer(TREE)
    getattr(explainer, method)(X[:9].copy())
    explainer.set_params(data=X[20:30], feature_groups={"group": [0, 2]})
    expected = np.abs(enumerate_values(X[20:30], player_of=[0, 1, 0, 2])).mean(axis=0)
    assert_allclose(COPY_FUNCTIONS[copy_name](explainer).feature_importances_, expected)


def test_feature_importances_are_missing_if_they_cannot_be_refreshed():
    rows = X.copy()
    explainer = TreeShapExplainer(TREE).fit(rows)
    serialized = pickle.dumps(explainer)
    assert rows[5].tobytes() not in serialized
    rows[:] = 0
    assert_allclose(explainer.set_params(n_jobs=1).feature_importances_, explainer.importances(X))
    for each in (explainer, pickle.loads(serialized)):
        with pytest.raises(NotFittedError, match="Call fit again"):
            _ = each.set_params(data=X[:5]).feature_importances_


def test_new_model_discards_the_fit():
    explainer = TreeShapExplainer(TREE).fit(FRAME).set_params(model=DecisionTreeRegressor().fit(X[:, :2], Y))
    assert not any(hasattr(explainer, name) for name in ("model_", "feature_importances_", "feature_names_in_"))
    assert explainer.shap_values(X[:, :2]).shape == (300, 2)


@pytest.mark.any_backend
def test_repr_gives_the_model_type_the_unit_and_the_background_shape():
    explainer = TreeShapExplainer(TREE, FRAME, max_background=7)
    assert repr(explainer) == "TreeShapExplainer(model=DecisionTreeRegressor, unit='prediction', background=(300, 4))"
    assert repr(explainer.fit(FRAME)).endswith("background=(7, 4))")
    assert (
        repr(TreeExplainer(TREE, X))
        == "TreeExplainer(model=DecisionTreeRegressor, unit='prediction', background=(100, 4))"
    )
    assert repr(TreeShapExplainer(DecisionTreeRegressor())) == "TreeShapExplainer(model=DecisionTreeRegressor)"


@pytest.mark.any_backend
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, pd.DataFrame])
@pytest.mark.parametrize("format_estimator", [repr, estimator_html_repr])
def test_repr_never_shows_background_rows_or_weights(convert, format_estimator):
    explainer = TreeShapExplainer(TREE, convert(np.full((2, 4), 71717.0)), background_weight=[82828, 82828])
    pipeline = make_pipeline(explainer, Ridge()).fit(X, Y)
    for estimator in (explainer, pipeline, GridSearchCV(pipeline, {}), GridSearchCV(explainer, {})):
        text = format_estimator(estimator)
        assert "(2, 4)" in text
        assert "71717" not in text and "82828" not in text
    assert explainer.get_params()["data"] is explainer.data
