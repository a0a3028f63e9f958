"""`Explainer`, and the attributes that scripts read from or assign to shap's explainers."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

from skshap import Explainer, TreeExplainer, UnsupportedModelError
from tests.support.oracle import assert_allclose

shap = pytest.importorskip("shap")
xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.any_backend

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(120, 3)), columns=list("abc")).mask(RNG.random((120, 3)) < 0.1)
Y = (FRAME["a"].fillna(1) * FRAME["b"].fillna(0) > 0) * 1


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(3, max_depth=3, random_state=0).fit(FRAME, Y)


def reload_explainer(explainer):
    file = io.BytesIO()
    explainer.save(file)
    file.seek(0)
    return type(explainer).load(file)


@pytest.mark.parametrize("masker", [None, FRAME[:30]], ids=["paths", "background"])
def test_explainer_equals_shap(forest, masker):
    actual = Explainer(forest, masker)(FRAME[:5])
    expected = shap.Explainer(forest, masker)(FRAME[:5])
    assert_allclose(actual.values, expected.values, 1e-6)
    assert_allclose(actual.base_values, expected.base_values, 1e-6)


def test_explainer_passes_on_keywords_and_reports_output_names(forest):
    explainer = Explainer(forest, FRAME[:30], output_names=["no", "yes"], feature_perturbation="tree_path_dependent")
    assert explainer.feature_perturbation == "tree_path_dependent"
    assert list(reload_explainer(explainer)(FRAME[:2]).output_names) == ["no", "yes"]


def test_explainer_rejects_what_needs_another_algorithm(forest):
    with pytest.raises(UnsupportedModelError, match="the function predict_proba"):
        Explainer(forest.predict_proba, FRAME)
    with pytest.raises(ValueError, match="algorithm must be .* not 'permutation'"):
        Explainer(forest, FRAME, algorithm="permutation")
    with pytest.raises(ValueError, match="output_names must be one name for each of the 2 outputs"):
        Explainer(forest, output_names=["yes"])


@pytest.mark.parametrize("feature_names", [None, list("xyz")])
def test_background_attributes_equal_shap(forest, feature_names):
    actual = TreeExplainer(forest, FRAME, feature_names=feature_names)
    expected = shap.TreeExplainer(forest, FRAME, feature_names=feature_names)
    assert type(actual.masker) is type(expected.masker)
    np.testing.assert_array_equal(actual.masker.data, expected.masker.data)
    np.testing.assert_array_equal(actual.data_missing, expected.data_missing)
    assert actual.data_feature_names == expected.data_feature_names
    assert actual.output_names is expected.output_names is None


def test_masker_is_the_one_passed_or_none(forest):
    masker = shap.maskers.Independent(FRAME, max_samples=len(FRAME))
    assert TreeExplainer(forest, masker).masker is masker
    assert TreeExplainer(forest).masker is None
    assert TreeExplainer(forest).data_missing is None


def test_masker_without_shap_is_a_missing_attribute(forest, monkeypatch):
    monkeypatch.setitem(sys.modules, "shap.maskers", None)
    with pytest.raises(AttributeError, match="shap is not installed"):
        _ = TreeExplainer(forest, FRAME[:5]).masker


def test_assigned_tree_limit_is_the_default_of_later_calls():
    model = xgboost.XGBRegressor(n_estimators=6, max_depth=2, n_jobs=1).fit(FRAME, Y)
    explainer = TreeExplainer(model)
    assert explainer.model.tree_limit == shap.TreeExplainer(model).model.tree_limit == 6
    explainer.model.tree_limit = 2
    expected = model.predict(FRAME, iteration_range=(0, 2))
    explanation = explainer(FRAME)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, expected, 1e-6)
    assert_allclose(explainer.shap_values(FRAME), explanation.values)
    assert_allclose(explainer.shap_interaction_values(FRAME).sum(axis=2), explanation.values)
    assert_allclose(reload_explainer(explainer).model.predict(FRAME), expected, 1e-6)
    assert_allclose(explainer.model.predict(FRAME, tree_limit=6), model.predict(FRAME), 1e-6)
    explainer.model.tree_limit = None
    assert_allclose(explainer.model.predict(FRAME), model.predict(FRAME), 1e-6)


def test_stacked_tree_arrays_equal_shap(forest):
    actual = TreeExplainer(forest).model
    expected = shap.TreeExplainer(forest).model
    is_split = expected.children_left >= 0
    for name in ("children_left", "children_right", "threshold_types", "node_sample_weight"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
    for name in ("children_default", "features", "thresholds"):
        np.testing.assert_array_equal(getattr(actual, name)[is_split], getattr(expected, name)[is_split])
    assert_allclose(actual.values[~is_split], expected.values[~is_split])
