"""The same script gives the same results with shap and with skshap, wherever shap is right."""

import inspect
import logging

import lightgbm as lgb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shap
import xgboost as xgb
from sklearn import ensemble, tree
from sklearn.base import clone

import skshap
from tests.support.models import LGB, XGB, make_categorical_table, make_table, make_target, require_version
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.filterwarnings("ignore")
TOLERANCE = 1e-5
_, ARRAY, Y = make_table()
X = pd.DataFrame(ARRAY, columns=list("abcd"))
FAMILIES = {
    "tree": (tree.DecisionTreeRegressor, tree.DecisionTreeClassifier, {}),
    "forest": (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier, {"n_estimators": 4}),
    "extra": (ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier, {"n_estimators": 4}),
    "gradient": (ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier, {"n_estimators": 4}),
    # The penalty keeps pure leaves apart: shap's probability values are wrong where two rows' margins tie.
    "hist": (
        ensemble.HistGradientBoostingRegressor,
        ensemble.HistGradientBoostingClassifier,
        {"max_iter": 4, "l2_regularization": 1.0},
    ),
    "xgboost": (xgb.XGBRegressor, xgb.XGBClassifier, {"n_estimators": 4, **XGB}),
    "lightgbm": (lgb.LGBMRegressor, lgb.LGBMClassifier, {"n_estimators": 4, **LGB}),
}
CASES = [(family, kind) for family in FAMILIES for kind in ("real", "binary", "classes")]
CASES = [*(case for case in CASES if case != ("gradient", "classes")), ("forest", "targets"), ("xgboost", "targets")]


def fit_model(family, kind):
    regressor, classifier, options = FAMILIES[family]
    model = (regressor if kind in ("real", "targets") else classifier)(max_depth=4, **{"random_state": 0, **options})
    return model.fit(X, make_target(Y, kind))


def run_script(library, model, data):
    explainer = library.TreeExplainer(model, data)
    rows = X[:20] + 0.001  # On a threshold, shap's comparison differs from that of some libraries.
    yield explainer.shap_values(rows)
    yield explainer.expected_value
    yield explainer.model.predict(rows)
    explanation = explainer(rows)
    yield from (explanation.values, explanation.base_values, explanation.data)
    yield explanation.feature_names == list("abcd")
    yield explainer.feature_perturbation == "interventional"
    if data is None:
        yield explainer.shap_interaction_values(rows)
        yield explainer(rows, interactions=True).values
    else:
        yield explainer.data
        yield explainer.shap_values(rows.to_numpy()[0])


@pytest.mark.parametrize("data", [None, X + 0.002], ids=["paths", "background"])
@pytest.mark.parametrize(("family", "kind"), CASES)
def test_script_results_match_shap(family, kind, data):
    model = fit_model(family, kind)
    for actual, expected in zip(run_script(skshap, model, data), run_script(shap, model, data), strict=True):
        assert_allclose(actual, expected, TOLERANCE)


def test_isolation_forest_and_catboost_match_shap():
    models = [ensemble.IsolationForest(n_estimators=5, random_state=0).fit(X)]
    models.append(
        pytest.importorskip("catboost")
        .CatBoostClassifier(5, depth=2, verbose=0, allow_writing_files=False)
        .fit(X, Y > 0)
    )
    for model in models:
        actual, expected = (library.TreeExplainer(model)(X) for library in (skshap, shap))
        assert_allclose(actual.values, expected.values, TOLERANCE)
        assert_allclose(actual.base_values, expected.base_values.ravel(), TOLERANCE)


@pytest.mark.parametrize(
    ("family", "kind", "output"),
    [
        *[(family, "binary", "probability") for family in ("xgboost", "lightgbm", "gradient", "hist", "forest")],
        *[(family, "binary", "predict_proba") for family in ("xgboost", "hist")],
        *[(family, kind, "log_loss") for family in ("xgboost", "lightgbm") for kind in ("binary", "real")],
        ("hist", "real", "predict"),
    ],
)
def test_model_output_matches_shap(family, kind, output):
    model = fit_model(family, kind)
    rows = X[:20] + 0.001
    y = make_target(Y, kind)[:20]
    actual, expected = (library.TreeExplainer(model, X[50:90] + 0.002, output) for library in (skshap, shap))
    assert_allclose(actual.shap_values(rows, y), expected.shap_values(rows, y), TOLERANCE)
    assert_allclose(actual.model.predict(rows, y), expected.model.predict(rows, y), TOLERANCE)
    assert_allclose(
        *(each.expected_value(y[0]) if output == "log_loss" else each.expected_value for each in (actual, expected)),
        TOLERANCE,
    )


@pytest.mark.parametrize("family", ["forest", "gradient", "xgboost"])
def test_saabas_values_match_shap(family):
    model = fit_model(family, "binary")
    assert_allclose(
        *(library.TreeExplainer(model).shap_values(X, approximate=True) for library in (skshap, shap)), TOLERANCE
    )


def test_covers_recounted_from_data_match_shap():
    model = fit_model("gradient", "real")
    actual, expected = (
        library.TreeExplainer(model, X[:90], feature_perturbation="tree_path_dependent") for library in (skshap, shap)
    )
    assert_allclose(actual.shap_values(X[:90]), expected.shap_values(X[:90]), TOLERANCE)


def test_tree_limit_updates_the_expected_value():
    actual, expected = (library.TreeExplainer(fit_model("xgboost", "classes")) for library in (skshap, shap))
    assert_allclose(actual.shap_values(X, tree_limit=6), expected.shap_values(X, tree_limit=6), TOLERANCE)
    assert_allclose(actual.expected_value, expected.expected_value, TOLERANCE)


@require_version(shap, 0, 55)
@pytest.mark.parametrize("method", ["__init__", "shap_values", "shap_interaction_values", "__call__"])
def test_signatures_match_shap(method):
    actual, expected = (
        inspect.signature(getattr(library.TreeExplainer, method)).parameters for library in (skshap, shap)
    )
    assert list(actual) == list(expected)
    assert all(actual[name].default == expected[name].default for name in actual if name != "approximate")


def test_warnings_and_attributes_follow_shap(caplog):
    model = fit_model("forest", "real")
    with caplog.at_level(logging.WARNING):
        explainer = skshap.TreeExplainer(model, X)
    assert "100 are sampled" in caplog.text and explainer.data_feature_names == list("abcd")
    assert len(skshap.TreeExplainer(model, shap.maskers.Independent(X, max_samples=200)).data) == 200
    with pytest.warns(FutureWarning):
        explainer = skshap.TreeExplainer(model, feature_perturbation="interventional")
    assert explainer.expected_value[0] == float(explainer.expected_value)
    assert_allclose(explainer.model.trees[0].thresholds, shap.TreeExplainer(model).model.trees[0].thresholds)
    explainer.assert_additivity(explainer.shap_values(X), model.predict(X))
    with pytest.raises(skshap.SelfCheckError):
        explainer.assert_additivity(explainer.shap_values(X), model.predict(X) + 1)
    assert skshap.TreeExplainer.supports_model_with_masker(model, None)
    assert not skshap.TreeExplainer.supports_model_with_masker(clone(model), None)


PLOTS = {
    "bar": shap.plots.bar,
    "beeswarm": shap.plots.beeswarm,
    "heatmap": shap.plots.heatmap,
    "waterfall": lambda explanation, show: shap.plots.waterfall(explanation[0], show=show),
    "scatter": lambda explanation, show: shap.plots.scatter(
        explanation[:, "shop"], color=explanation[:, "a"], show=show
    ),
    "force": lambda explanation, show: shap.plots.force(explanation[0], matplotlib=True, show=show),
}


@pytest.mark.any_backend
@pytest.mark.parametrize("plot", PLOTS)
def test_shap_plots_show_raw_values(plot):
    frame, y = make_categorical_table(n=150)
    frame.loc[0, "shop"] = "web"
    model = lgb.LGBMRegressor(n_estimators=9, min_data_per_group=5, min_child_samples=5, **LGB).fit(frame, y)
    PLOTS[plot](skshap.TreeShapExplainer(model)(frame), show=False)
    plt.gcf().canvas.draw()
    texts = " ".join(text.get_text() for text in plt.gcf().findobj(plt.Text))
    plt.close("all")
    assert "shop" in texts and (plot in ("bar", "beeswarm", "heatmap") or "web" in texts)


@pytest.mark.parametrize("kind", ["real", "binary", "classes"])
@pytest.mark.parametrize("interactions", [False, True])
def test_single_row_explanation_has_the_shapes_of_shap(kind, interactions):
    model = fit_model("forest", kind)
    actual, expected = (library.TreeExplainer(model)(ARRAY[0], interactions=interactions) for library in (skshap, shap))
    assert_allclose(actual.values, expected.values, TOLERANCE)
    assert_allclose(actual.base_values, expected.base_values, TOLERANCE)
    assert_allclose(actual.data, expected.data)


@pytest.mark.any_backend
def test_single_row_explanation_can_be_plotted():
    explanation = skshap.TreeExplainer(fit_model("forest", "real"))(X.iloc[0])
    axes = shap.plots.waterfall(explanation, show=False)
    labels = [label.get_text() for label in axes.figure.findobj(plt.Text)]
    plt.close("all")
    assert any(f"{explanation.base_values[0]:.3f}".lstrip("-").rstrip("0") in label for label in labels)


def test_expected_loss_follows_tree_limit():
    model = fit_model("gradient", "real")
    explainer = skshap.TreeExplainer(model, X[:3], model_output="log_loss")
    explainer.shap_values(X[:2], Y[:2], tree_limit=1)
    assert_allclose(explainer.expected_value(0.0), (next(model.staged_predict(X[:3])) ** 2).mean())


@pytest.mark.parametrize("base_margin", [np.full(300, 2.0), Y], ids=["constant", "varying"])
def test_dmatrix_base_margin_reaches_every_base_value(base_margin):
    booster = fit_model("xgboost", "binary").get_booster()
    matrix = xgb.DMatrix(X, base_margin=base_margin)
    margins = booster.predict(matrix, output_margin=True)
    explainer = skshap.TreeExplainer(booster)
    assert_allclose(explainer.shap_values(matrix).sum(axis=1) + explainer.expected_value, margins, TOLERANCE)
    assert np.ndim(explainer.expected_value) == (np.ptp(base_margin) > 0)
    assert_allclose(explainer.model.predict(matrix), margins, TOLERANCE)
    explanation = explainer(matrix)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, margins, TOLERANCE)
    totals = explainer.shap_values(X).sum(axis=1) + explainer.expected_value
    assert_allclose(totals, booster.predict(xgb.DMatrix(X), output_margin=True), TOLERANCE)
