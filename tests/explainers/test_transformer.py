"""`TreeShapExplainer` as a scikit-learn transformer."""

import tracemalloc

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost as xgb
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_selection import RFE, RFECV, SelectFromModel
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from skshap import TreeShapExplainer
from tests.support.models import LGB, XGB, make_categorical_table, make_table, make_target, require_version
from tests.support.oracle import assert_allclose

_, X, Y = make_table(d=5)
FRAME = pd.DataFrame(X, columns=list("abcde"), index=np.arange(300)[::-1])


def make_forest():
    return RandomForestRegressor(5, max_depth=5, random_state=0)


@parametrize_with_checks(
    [
        TreeShapExplainer(DecisionTreeRegressor(random_state=0)),
        TreeShapExplainer(DecisionTreeClassifier(random_state=0), "fit"),
        TreeShapExplainer(GradientBoostingClassifier(n_estimators=5, random_state=0)),
    ]
)
def test_explainer_passes_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("kind", "names"), [("binary", ["a", "b"]), ("classes", ["a_0", "a_1", "a_2", "b_0"])])
def test_transform_returns_a_table(kind, names):
    explainer = TreeShapExplainer(RandomForestClassifier(3, random_state=0)).fit(FRAME, make_target(Y, kind))
    values = explainer.shap_values(FRAME)
    assert_allclose(explainer.transform(FRAME), values[..., 1] if kind == "binary" else values.reshape(300, 15))
    assert_allclose(explainer.feature_importances_, np.abs(values).mean(axis=(0, 2)))
    assert list(explainer.get_feature_names_out()[: len(names)]) == names
    assert explainer.unit_ == "probability"
    assert explainer.n_features_in_ == 5
    assert list(explainer.feature_names_in_) == list(FRAME)
    assert explainer.score(FRAME, make_target(Y, kind)) == explainer.model_.score(FRAME, make_target(Y, kind))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_set_output_selects_the_container(library):
    module = pytest.importorskip(library)
    explainer = clone(TreeShapExplainer(make_forest().fit(FRAME, Y)).set_output(transform=library))
    for result in (explainer.transform(FRAME), explainer.fit_transform(FRAME)):
        assert isinstance(result, module.DataFrame) and list(result.columns) == list(FRAME)
        assert library == "polars" or result.index.equals(FRAME.index)
        assert_allclose(result.to_numpy(), explainer.shap_values(FRAME))


@pytest.mark.parametrize(
    "model", [make_forest(), xgb.XGBRegressor(n_estimators=4, **XGB), lgb.LGBMRegressor(n_estimators=4, **LGB)]
)
def test_fitted_model_is_copied_and_never_retrained(model):
    explainer = TreeShapExplainer(model.fit(X, Y))
    predictions = model.predict(X)
    model.fit(X, -Y)
    cloned = clone(clone(explainer)).fit(X[:50], Y[:50] ** 2)
    for each in (explainer, cloned):
        assert_allclose(each.transform(X).sum(axis=1) + each.expected_value, predictions, 1e-6)
        assert_allclose(each.predict(X), predictions)
    with pytest.raises(ValueError, match="never retrained"):
        explainer.set_params(model__max_depth=2)


def test_unfitted_model_is_cloned_and_trained():
    model = make_forest()
    weights = np.arange(300) % 3
    explainer = TreeShapExplainer(model).fit(X, Y, sample_weight=weights)
    assert not hasattr(model, "estimators_")
    assert_allclose(
        explainer.transform(X).sum(axis=1) + explainer.expected_value, model.fit(X, Y, sample_weight=weights).predict(X)
    )


def test_failed_fit_changes_nothing():
    explainer = TreeShapExplainer(make_forest()).fit(X, Y)
    before = explainer.transform(X)
    with pytest.raises(ValueError):
        explainer.fit(X[:, :3], Y[:5])
    assert_allclose(explainer.transform(X), before, 0)


def test_explainer_works_in_a_cached_pipeline_under_a_search(tmp_path):
    fitted = make_forest().fit(X, Y)
    pipeline = make_pipeline(TreeShapExplainer(fitted), Ridge(), memory=str(tmp_path))
    search = GridSearchCV(pipeline, {"ridge__alpha": [0.1, 1e4]}, cv=2, error_score="raise").fit(X, Y)
    assert_allclose(search.best_estimator_[0].transform(X), TreeShapExplainer(fitted).shap_values(X))
    other = make_forest().fit(X, -Y)
    assert_allclose(
        pipeline.set_params(treeshapexplainer__model=other).fit(X, Y)[0].transform(X),
        TreeShapExplainer(other).shap_values(X),
    )
    search = GridSearchCV(TreeShapExplainer(make_forest()), {"model__max_depth": [1, 6]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"model__max_depth": 6}


def test_explainer_works_in_a_column_transformer():
    fitted = make_forest().fit(FRAME[["a", "b"]], Y)
    column_transformer = make_column_transformer((TreeShapExplainer(fitted), ["a", "b"]), remainder="passthrough")
    result = column_transformer.set_output(transform="pandas").fit_transform(FRAME, Y)
    assert_allclose(result.iloc[:, :2], TreeShapExplainer(fitted).shap_values(FRAME[["a", "b"]]))
    assert list(result)[:2] == ["treeshapexplainer__a", "treeshapexplainer__b"]


@pytest.mark.parametrize(
    "selector",
    [
        SelectFromModel(TreeShapExplainer(make_forest()), threshold=-np.inf, max_features=3),
        RFE(TreeShapExplainer(make_forest()), n_features_to_select=3),
        RFECV(TreeShapExplainer(make_forest()), min_features_to_select=3, cv=3),
    ],
)
def test_feature_selectors_retain_the_informative_features(selector):
    assert list(selector.fit(FRAME, Y).get_feature_names_out()) == ["a", "b", "c"]


@pytest.mark.parametrize("method", ["fit", "fit_transform", "pipeline"])
def test_metadata_is_routed_to_the_model(method):
    weights = np.where(X[:, 0] > 0, 1.0, 1e-3)
    with sklearn.config_context(enable_metadata_routing=True):
        tree = (
            DecisionTreeRegressor(max_depth=2).set_fit_request(sample_weight="w").set_score_request(sample_weight="w")
        )
        explainer = TreeShapExplainer(tree)
        if method == "pipeline":
            make_pipeline(explainer, Ridge()).fit(X, Y, w=weights)
        else:
            getattr(explainer, method)(X, Y, w=weights)
        assert explainer.score(X, Y, w=weights) == explainer.model_.score(X, Y, sample_weight=weights)
    assert explainer.model_.tree_.weighted_n_node_samples[0] == pytest.approx(weights.sum())


def test_metadata_is_not_routed_to_a_fitted_model():
    with sklearn.config_context(enable_metadata_routing=True):
        explainer = TreeShapExplainer(make_forest().fit(X, Y))
        ridge = Ridge().set_fit_request(sample_weight=True)
        make_pipeline(explainer, ridge).fit(X, Y, sample_weight=np.abs(Y))
    assert_allclose(ridge.coef_, Ridge().fit(explainer.transform(X), Y, sample_weight=np.abs(Y)).coef_)


@pytest.mark.any_backend
def test_fit_transform_holds_one_copy_of_the_result():
    rows = np.zeros((100_000, 100), np.float32)
    rows[:300, :5] = X
    explainer = TreeShapExplainer(DecisionTreeRegressor(max_depth=3).fit(rows[:300], Y), n_jobs=1, device="cpu")
    explainer.fit_transform(rows)
    tracemalloc.start()
    try:
        table = explainer.fit_transform(rows)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.5 * table.nbytes
    assert_allclose(explainer.feature_importances_, np.abs(table).mean(axis=0))


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(
            xgb.XGBRegressor(n_estimators=4, enable_categorical=True, **XGB), marks=require_version(xgb, 3, 1)
        ),
        lgb.LGBMRegressor(n_estimators=4, **LGB),
        HistGradientBoostingRegressor(max_iter=4),
    ],
    ids=lambda model: type(model).__name__,
)
def test_dict_rows_are_accepted_by_every_method(model):
    frame, y = make_categorical_table()
    explainer = TreeShapExplainer(model.fit(frame, y))
    records = frame[:30].iloc[:, ::-1].to_dict("records")
    predictions = model.predict(frame[:30])
    assert_allclose(explainer.predict(records), predictions)
    assert_allclose(explainer.fit_transform(records).sum(axis=1) + explainer.expected_value, predictions, 1e-6)
    assert_allclose(explainer.transform(records[3]), explainer.transform(frame[3:4]))
    assert_allclose(
        explainer.predict({**records[3], "shop": None}),
        model.predict(frame[3:4].assign(shop=frame["shop"].where(frame["a"] > 99))),
    )
    explanation = explainer(records[3])
    assert explanation.feature_names == list(frame)
    assert explanation.data[0] == frame["a"][3]
