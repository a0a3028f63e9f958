"""Acceptance cases for situations in which tree explainers go wrong in practice.

The expected value never comes from an explainer: it is the model library's own
prediction or contribution output, or Shapley values enumerated through the
model's own predict.
"""

import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xgboost as xgb
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeRegressor

from skshap import TreeShapExplainer
from tests.support import oracle
from tests.support.models import CAT, LGB, XGB, make_table

# Relative to the largest expected magnitude (at least 1). XGBoost predicts in float32.
TOLERANCE = 1e-5


def assert_allclose(actual, expected):
    oracle.assert_allclose(actual, expected, TOLERANCE)


def assert_base_value(explainer, expected):
    """Compare expected_value; a scalar and a length-one array count as the same."""
    assert_allclose(np.ravel(explainer.expected_value), np.ravel(expected))


def assert_additivity(explainer, values, output):
    assert_allclose(values.sum(axis=1) + np.asarray(explainer.expected_value), output)


def enumerate_values(predict, X, background):
    """Interventional Shapley values and their base value, computed from the definition."""
    coalition_values = oracle.compute_coalition_values(predict, X, background)
    return oracle.compute_values(coalition_values), coalition_values[0, 0]


def assert_matches_enumeration(model, predict, X, background):
    expected, base_value = enumerate_values(predict, X, background)
    assert np.abs(expected).max() > 1e-2
    explainer = TreeShapExplainer(model, background)
    assert_allclose(explainer.shap_values(X), expected)
    assert_base_value(explainer, base_value)


def get_margin_function(model):
    return lambda X: model.predict(X, output_margin=True)


# Deep and large trees


def test_forest_deeper_than_80_features_adds_up():
    """Paths with over 80 distinct features still give values that add up to predict_proba."""
    rng = np.random.default_rng(1)
    X = (rng.random((400, 500)) < 0.006).astype(float)
    model = ExtraTreesClassifier(2, random_state=0).fit(X, rng.integers(2, size=400))
    assert min(tree.get_depth() for tree in model.estimators_) > 80
    rows = np.vstack([X[:9], np.zeros(500)])
    explainer = TreeShapExplainer(model)
    values = explainer.shap_values(rows)
    assert values.shape == (10, 500, 2)
    assert np.abs(values).max() <= 1
    assert_additivity(explainer, values, model.predict_proba(rows))
    assert_base_value(explainer, model.predict_proba(X).mean(axis=0))


def test_tree_with_more_than_32767_nodes_matches_enumeration():
    """A fully grown tree of about 40,000 nodes gives the brute-force values against a background."""
    _, X, y = make_table(2, n=20_000, d=3)
    model = DecisionTreeRegressor(random_state=0).fit(X, y)
    assert model.tree_.node_count > 2**15
    rows = X[np.argsort(model.apply(X))[[0, 10_000, -200, -1]]]
    assert_matches_enumeration(model, model.predict, rows, X[:6])


# The base value and the background


def test_expected_value_is_correct_before_the_first_call():
    """expected_value is XGBoost's own bias from the start and stays so; the values are float64."""
    _, X, y = make_table(3)
    model = xgb.XGBClassifier(n_estimators=15, max_depth=3, **XGB).fit(X, y > 1.5)
    expected = model.get_booster().predict(xgb.DMatrix(X[:8]), pred_contribs=True)
    explainer = TreeShapExplainer(model)
    assert_base_value(explainer, expected[0, -1])
    values = explainer.shap_values(X[:8])
    assert_allclose(values, expected[:, :-1])
    assert_base_value(explainer, expected[0, -1])
    assert values.dtype == np.float64


def test_log_link_objective_matches_enumeration():
    """A Tweedie model is explained on its log scale, intercept included."""
    rng, X, y = make_table(4)
    claims = rng.poisson(40 * np.exp(0.2 * y))
    model = xgb.XGBRegressor(objective="reg:tweedie", n_estimators=10, max_depth=3, **XGB)
    model.fit(X, claims)
    assert_matches_enumeration(model, get_margin_function(model), X[:5], X[100:115])


def test_every_background_row_is_used():
    """A background of 250 rows gives the values and base value of all 250, not of a sample."""
    _, X, y = make_table(5, d=3)
    model = RandomForestRegressor(5, max_depth=4, random_state=0).fit(X, y)
    assert_matches_enumeration(model, model.predict, X[:4], X[50:])


# Categorical features


def test_lightgbm_string_categories_match_enumeration():
    """Native splits on a pandas column of string categories give the brute-force values."""
    rng, X, y = make_table(6, n=500, d=3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame["shop"] = pd.Categorical(rng.choice(["north", "east", "south", "west", "web"], 500))
    y = y + 4 * frame["shop"].isin(["east", "web"]).to_numpy()
    model = lgb.LGBMRegressor(n_estimators=10, num_leaves=8, min_data_per_group=5, **LGB)
    model.fit(frame, y)
    assert model.feature_importances_[3] > 0
    assert_matches_enumeration(model, model.predict, frame[:6], frame[100:112])


def test_hist_gradient_boosting_categories_match_enumeration():
    """A categorical last column with gaps in its codes is split by set and attributed to its own column index."""
    rng, X, y = make_table(7, n=400)
    X[:, 3] = rng.choice([2, 5, 11, 12, 30], 400)
    y = y + 5 * np.isin(X[:, 3], [5, 30])
    model = HistGradientBoostingRegressor(max_iter=8, max_depth=3, categorical_features=[3])
    model.fit(X, y)
    assert_matches_enumeration(model, model.predict, X[:6], X[100:112])
    explainer = TreeShapExplainer(model)
    assert_additivity(explainer, explainer.shap_values(X[:20]), model.predict(X[:20]))


def test_interactions_with_many_categories_sum_to_lightgbm_contributions():
    """With 90 category codes, interactions are symmetric and sum to LightGBM's own contributions."""
    rng, X, y = make_table(8, n=1500)
    X[:, 3] = rng.integers(90, size=1500)
    y = y + 3 * rng.normal(size=90)[X[:, 3].astype(int)]
    model = lgb.LGBMRegressor(n_estimators=6, num_leaves=8, min_data_per_group=5, cat_smooth=1, **LGB)
    model.fit(X, y, categorical_feature=[3])
    assert model.feature_importances_[3] > 0
    pairs = TreeShapExplainer(model).shap_interaction_values(X[:12])
    assert pairs.shape == (12, 4, 4)
    assert_allclose(pairs, pairs.transpose(0, 2, 1))
    assert_allclose(pairs.sum(axis=2), model.predict(X[:12], pred_contrib=True)[:, :-1])


# Missing values, sparse input and thresholds


def test_scikit_learn_forest_routes_nan_like_predict():
    """NaN follows the side each split learned, in the explained rows and in the background."""
    rng, X, y = make_table(9)
    X[(y > 1) & (rng.random(300) < 0.6), 0] = np.nan
    X[rng.random(300) < 0.25, 1] = np.nan
    model = RandomForestRegressor(4, max_depth=5, random_state=0).fit(X, y)
    rows = X[np.isnan(X).any(axis=1)][:8]
    assert_matches_enumeration(model, model.predict, rows, X[200:215])


def test_xgboost_missing_sentinel_is_a_missing_value():
    """A model built with missing=-999 treats -999 as missing, with or without a background."""
    rng, X, y = make_table(10)
    X[(y > 1) & (rng.random(300) < 0.7), 0] = -999
    model = xgb.XGBRegressor(n_estimators=10, max_depth=3, missing=-999, **XGB).fit(X, y)
    rows = np.vstack([X[X[:, 0] == -999][:4], X[:3]])
    explainer = TreeShapExplainer(model)
    assert_additivity(explainer, explainer.shap_values(rows), model.predict(rows))
    assert_matches_enumeration(model, model.predict, rows, X[200:215])


def test_xgboost_implicit_sparse_entries_are_missing_values():
    """Entries that a CSR matrix does not store count as missing, as they do in XGBoost's predict."""
    rng, X, y = make_table(11)
    X[rng.random(X.shape) < 0.5] = 0
    model = xgb.XGBRegressor(n_estimators=10, max_depth=3, **XGB)
    model.fit(sp.csr_matrix(X), y + 3 * (X[:, 1] == 0))
    expected, base_value = enumerate_values(lambda rows: model.predict(sp.csr_matrix(rows)), X[:6], X[100:112])
    explainer = TreeShapExplainer(model, sp.csr_matrix(X[100:112]))
    assert_allclose(explainer.shap_values(sp.csr_matrix(X[:6])), expected)
    assert_base_value(explainer, base_value)


def test_lightgbm_thresholds_are_compared_in_float64():
    """Timestamps a few seconds apart fall on the sides where LightGBM's float64 comparison puts them."""
    rng, X, y = make_table(12)
    second = rng.integers(60, size=300)
    X[:, 3] = 1_700_000_000 + second
    model = lgb.LGBMRegressor(n_estimators=10, num_leaves=8, **LGB).fit(X, y + 6 * (second > 30))
    assert model.feature_importances_[3] > 0
    assert_matches_enumeration(model, model.predict, X[:8], X[100:112])


# Which trees count, and with what weight


def test_xgboost_early_stopping_limits_the_trees():
    """An early-stopped classifier is explained up to its best round, as its own predict is."""
    rng, X, y = make_table(13)
    label = y + 2 * rng.normal(size=300) > 0
    model = xgb.XGBClassifier(n_estimators=60, learning_rate=0.6, early_stopping_rounds=8, **XGB)
    model.fit(X[:200], label[:200], eval_set=[(X[200:], label[200:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    explainer = TreeShapExplainer(model)
    assert_additivity(explainer, explainer.shap_values(X[:8]), get_margin_function(model)(X[:8]))
    assert_matches_enumeration(model, get_margin_function(model), X[:5], X[100:112])


@pytest.mark.filterwarnings("ignore:.*booster=dart")
def test_xgboost_dart_trees_keep_their_weights():
    """Each tree of a dropout model counts with the weight that predict gives it."""
    _, X, y = make_table(14)
    model = xgb.XGBRegressor(booster="dart", rate_drop=0.4, n_estimators=12, max_depth=3, **XGB)
    model.fit(X, y)
    explainer = TreeShapExplainer(model)
    assert_additivity(explainer, explainer.shap_values(X[:8]), model.predict(X[:8]))
    assert_matches_enumeration(model, model.predict, X[:5], X[100:112])


def test_lightgbm_random_forest_mode_adds_up_to_predict():
    """Values of a random-forest-mode regressor add up to predict, the mean of the trees, not their sum."""
    _, X, y = make_table(15)
    model = lgb.LGBMRegressor(
        boosting_type="rf", n_estimators=9, num_leaves=8, subsample=0.7, subsample_freq=1, **LGB
    ).fit(X, y + 10)
    explainer = TreeShapExplainer(model)
    assert_additivity(explainer, explainer.shap_values(X[:8]), model.predict(X[:8]))


# Several outputs, probabilities and losses


def test_multiclass_gradient_boosting_matches_enumeration():
    """Each class gets the brute-force values of its own decision_function column, classes last."""
    _, X, y = make_table(16)
    model = GradientBoostingClassifier(n_estimators=6, max_depth=2, random_state=0)
    model.fit(X, np.digitize(y, [-2, 0]))
    assert_matches_enumeration(model, model.decision_function, X[:5], X[100:112])


def test_reloaded_lightgbm_booster_adds_up_to_its_probability():
    """A booster read back from text, with its own sigmoid slope, adds up to its predicted probability."""
    _, X, y = make_table(17)
    params = {"objective": "binary", "sigmoid": 0.6, "num_leaves": 8, **LGB}
    text = lgb.train(params, lgb.Dataset(X, (y > 0.5).astype(int)), 15).model_to_string()
    model = lgb.Booster(model_str=text)
    explainer = TreeShapExplainer(model, X[100:130], model_output="probability")
    assert_additivity(explainer, explainer.shap_values(X[:8]), model.predict(X[:8]))
    assert_base_value(explainer, model.predict(X[100:130]).mean())


def test_log_loss_values_add_up_to_the_loss():
    """A row's values sum to its log loss minus the background's mean loss under the same label."""
    _, X, y = make_table(18)
    label = (y > 0).astype(int)
    model = xgb.XGBClassifier(n_estimators=8, max_depth=3, **XGB).fit(X, label)
    loss = -np.log(model.predict_proba(X[:10]))[range(10), label[:10]]
    base_loss = -np.log(model.predict_proba(X[100:130])).mean(axis=0)[label[:10]]
    values = TreeShapExplainer(model, X[100:130], model_output="log_loss").shap_values(X[:10], label[:10])
    assert values.shape == (10, 4)
    assert_allclose(values.sum(axis=1), loss - base_loss)


# Data frames


def test_reordered_columns_are_rejected():
    """A frame with its columns in another order raises ValueError, as in XGBoost's own predict."""
    _, X, y = make_table(19)
    frame = pd.DataFrame(X, columns=["a", "b", "c", "d"])
    model = xgb.XGBRegressor(n_estimators=8, max_depth=3, **XGB).fit(frame, y)
    expected = model.get_booster().predict(xgb.DMatrix(frame[:6]), pred_contribs=True)[:, :-1]
    explainer = TreeShapExplainer(model)
    assert_allclose(explainer.shap_values(frame[:6]), expected)
    with pytest.raises(ValueError, match="out of order"):
        explainer.shap_values(frame.iloc[:6, [2, 0, 3, 1]])


def test_nullable_pandas_columns_read_na_as_nan():
    """pd.NA in Int64 and Float64 columns is read as NaN, in the rows and in the background."""
    rng, X, y = make_table(20)
    X[:, 0] = np.round(3 * X[:, 0])
    X[rng.random(X.shape) < 0.2] = np.nan
    plain = pd.DataFrame(X, columns=["a", "b", "c", "d"])
    nullable = plain.astype({"a": "Int64", "b": "Float64"})
    model = RandomForestRegressor(4, max_depth=4, random_state=0).fit(plain, y)
    expected, base_value = enumerate_values(model.predict, plain[:8], plain[100:115])
    explainer = TreeShapExplainer(model, nullable[100:115])
    assert_allclose(explainer.shap_values(nullable[:8]), expected)
    assert_base_value(explainer, base_value)


def test_polars_frame_with_nulls_matches_enumeration():
    """A polars frame with nulls gives the brute-force values, and its column names reach the result."""
    pl = pytest.importorskip("polars")
    rng, X, y = make_table(21)
    X[rng.random(X.shape) < 0.15] = np.nan
    frame = pl.DataFrame(X, schema=["a", "b", "c", "d"], orient="row").fill_nan(None)
    model = xgb.XGBRegressor(n_estimators=8, max_depth=3, **XGB).fit(X, y)
    expected, base_value = enumerate_values(model.predict, X[:6], X[100:112])
    result = TreeShapExplainer(model, frame[100:112])(frame[:6])
    assert_allclose(result.values, expected)
    assert_allclose(result.base_values, np.full(6, base_value))
    assert list(result.feature_names) == ["a", "b", "c", "d"]


# Empty leaves, interactions and persistence


def test_catboost_leaves_with_zero_cover_add_up():
    """Rows that land in leaves no training row reached get finite values that add up to predict."""
    catboost = pytest.importorskip("catboost")
    _, X, y = make_table(22, n=70)
    model = catboost.CatBoostRegressor(iterations=6, depth=6, learning_rate=0.5, **CAT)
    model.fit(X[:40], y[:40])
    rows = X[40:]
    assert (model.get_leaf_weights()[model.calc_leaf_indexes(rows)[:, 0]] == 0).any()
    explainer = TreeShapExplainer(model)
    assert_additivity(explainer, explainer.shap_values(rows), model.predict(rows))
    assert_matches_enumeration(model, model.predict, rows[:8], X[:10])


def test_catboost_values_match_its_shap_values():
    """Without a background, values and interactions of a CatBoost regressor agree with CatBoost's own."""
    catboost = pytest.importorskip("catboost")
    _, X, y = make_table(26)
    model = catboost.CatBoostRegressor(iterations=6, depth=2, learning_rate=0.5, **CAT).fit(X, y + 3)
    expected = model.get_feature_importance(catboost.Pool(X[:6]), type="ShapValues", thread_count=1)
    explainer = TreeShapExplainer(model)
    assert_allclose(explainer.shap_values(X[:6]), expected[:, :-1])
    assert_allclose(explainer.shap_interaction_values(X[:6]).sum(axis=2), expected[:, :-1])
    assert_base_value(explainer, expected[0, -1])


def test_interactions_with_a_background_match_enumeration():
    """Interaction values against a background equal the brute-force Shapley interaction matrix."""
    _, X, y = make_table(23)
    model = xgb.XGBRegressor(n_estimators=10, max_depth=3, **XGB).fit(X, y)
    expected = oracle.compute_interactions(oracle.compute_coalition_values(model.predict, X[:5], X[100:112]))
    assert np.abs(expected[:, 0, 2]).max() > 0.05
    assert_allclose(TreeShapExplainer(model, X[100:112]).shap_interaction_values(X[:5]), expected)


def test_pickled_explainer_matches_enumeration():
    """An explainer pickled after use gives the brute-force values once loaded again."""
    _, X, y = make_table(24)
    model = lgb.LGBMRegressor(n_estimators=8, num_leaves=8, **LGB).fit(X, y)
    expected, base_value = enumerate_values(model.predict, X[:5], X[100:112])
    explainer = TreeShapExplainer(model, X[100:112])
    explainer.shap_values(X[5:7])
    result = pickle.loads(pickle.dumps(explainer))(X[:5])
    assert_allclose(result.values, expected)
    assert_allclose(result.base_values, np.full(5, base_value))
