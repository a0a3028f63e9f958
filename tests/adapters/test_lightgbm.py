import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from skshap import TreePaths, TreeShapExplainer, UnsupportedModelError
from tests.support.models import (
    LGB,
    SHOPS,
    assert_adds_up_to,
    assert_explains,
    make_categorical_table,
    make_edge_rows,
    make_missing_table,
    make_table,
    make_target,
)
from tests.support.oracle import assert_allclose

ZERO_THRESHOLD = float(np.float32(1e-35))
SPECIAL_VALUES = [np.nan, np.inf, -np.inf, ZERO_THRESHOLD, -ZERO_THRESHOLD, 1e-36, -1e-36, 2e-35, -2e-35]
QUERY_GROUPS = {"group": np.full(3, 100, np.int32)}


def train_booster(X, y, round_count=6, dataset=None, **parameters):
    data = lgb.Dataset(X, y, **(dataset or {}))
    return lgb.train(
        {"num_leaves": 9, "min_data_in_leaf": 5, "min_data_per_group": 5, **LGB, **parameters}, data, round_count
    )


def assert_matches_lightgbm(booster, X, divisor=1):
    assert_explains(booster, lambda X: booster.predict(X, raw_score=True) / divisor, X)
    expected = booster.predict(X, pred_contrib=True).reshape(len(X), -1, X.shape[1] + 1)[..., :-1] / divisor
    assert_allclose(TreeShapExplainer(booster).shap_values(X), np.moveaxis(expected, 1, -1).squeeze())


@pytest.mark.parametrize(
    ("objective", "kind", "model_output", "parameters"),
    [
        *[
            (name, "real", "predict", {})
            for name in ("regression", "regression_l1", "huber", "fair", "quantile", "mape")
        ],
        *[(name, "real", "predict", {"reg_sqrt": True}) for name in ("regression", "huber")],
        *[(name, "positive", "predict", {}) for name in ("poisson", "gamma", "tweedie")],
        ("binary", "binary", "probability", {"sigmoid": 2.5}),
        ("cross_entropy", "fraction", "probability", {}),
        ("cross_entropy_lambda", "fraction", "predict", {}),
        ("multiclass", "classes", "probability", {"num_class": 3}),
        ("multiclassova", "classes", "probability", {"num_class": 3, "sigmoid": 0.5}),
        *[(name, "classes", "predict", {"dataset": QUERY_GROUPS}) for name in ("lambdarank", "rank_xendcg")],
        (lambda margins, data: (margins - data.get_label(), np.ones(len(margins))), "real", "predict", {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_objective_matches_lightgbm(objective, kind, model_output, parameters):
    _, X, y = make_missing_table()
    booster = train_booster(X, make_target(y, kind), objective=objective, **parameters)
    assert_matches_lightgbm(booster, make_edge_rows(booster, SPECIAL_VALUES))
    assert_adds_up_to(booster, model_output, booster.predict, X)


@pytest.mark.parametrize("seed", range(12))
def test_random_training_options_match_lightgbm(seed):
    rng, X, y = make_missing_table(seed)
    option_groups = [
        [{}, {"zero_as_missing": True}, {"use_missing": False}],
        [
            {},
            {"boosting": "dart", "drop_rate": 0.5},
            {"data_sample_strategy": "goss"},
            {"bagging_fraction": 0.5, "bagging_freq": 1},
        ],
        [{}, {"use_quantized_grad": True}, {"extra_trees": True}],
        [{}, {"dataset": {"weight": rng.random(300), "init_score": rng.random(300)}}],
    ]
    booster = train_booster(X, y, **{key: value for group in option_groups for key, value in rng.choice(group).items()})
    rows = make_edge_rows(booster, SPECIAL_VALUES, seed=seed)
    assert_matches_lightgbm(booster, rows)
    assert_matches_lightgbm(lgb.Booster(model_str=booster.model_to_string()), rows)
    assert np.array_equal(TreePaths.from_model(booster).apply(rows), booster.predict(rows, pred_leaf=True))


def test_sparse_values_near_zero_are_not_rounded():
    _, X, y = make_missing_table()
    booster = train_booster(X, y + 5 * (X[:, 1] < 0))
    matrix = sparse.csr_matrix(make_edge_rows(booster, [-ZERO_THRESHOLD, 1e-36, np.nan]))
    assert_explains(booster, booster.predict, matrix)


def test_integer_arrays_are_rounded_to_float32_but_frames_are_not():
    rng, X, y = make_table()
    X = np.column_stack([2**26 + rng.integers(40, size=300), (9 * X[:, :3]).astype(int)])
    booster = train_booster(X.astype(float), y + 9 * (X[:, 0] % 2))
    assert np.abs(booster.predict(X) - booster.predict(pd.DataFrame(X))).max() > 0.1
    for rows in (X, pd.DataFrame(X), X.astype(np.float32)):
        assert_explains(booster, booster.predict, rows)


@pytest.mark.parametrize("max_one_hot_size", [1, 99])
def test_valid_and_invalid_category_codes_match_lightgbm(max_one_hot_size):
    rng, X, y = make_table(n=1500)
    X[:, 2] = rng.integers(70, size=1500)
    y = y + 3 * rng.normal(size=70)[X[:, 2].astype(int)] + 9 * (X[:, 2] == 0)
    booster = train_booster(
        X, y, dataset={"categorical_feature": [2]}, max_cat_to_onehot=max_one_hot_size, cat_smooth=1
    )
    X[:, 2] = np.resize([*range(75), 2.7, -0.5, -1, -7, 1e6, np.nan, np.inf, -np.inf], 1500)
    assert_matches_lightgbm(booster, X)


@pytest.mark.parametrize("ordered", [False, True])
def test_categories_are_matched_by_label(ordered):
    frame, y = make_categorical_table()
    frame["shop"] = frame["shop"].cat.set_categories(SHOPS, ordered=ordered)
    booster = train_booster(frame, y)
    reordered_frame = frame.assign(
        shop=frame["shop"].cat.rename_categories({"web": "new"}).cat.reorder_categories(["west", "new", *SHOPS[:3]])
    )
    assert_matches_lightgbm(booster, reordered_frame)
    assert_matches_lightgbm(lgb.Booster(model_str=booster.model_to_string()), reordered_frame)
    with pytest.raises(ValueError, match="column 'shop' of X as categorical"):
        TreeShapExplainer(booster).shap_values(frame.assign(shop=1.0))


def test_model_trained_on_codes_reads_the_codes_of_a_frame():
    frame, y = make_categorical_table()
    X = frame.assign(shop=frame["shop"].cat.codes.replace(-1, np.nan)).to_numpy()
    booster = train_booster(X, y, dataset={"categorical_feature": [1]})
    assert_allclose(TreeShapExplainer(booster).shap_values(frame), booster.predict(X, pred_contrib=True)[:, :-1])


def test_feature_names_with_spaces_are_matched_and_preserved():
    _, X, y = make_table()
    frame = pd.DataFrame(X, columns=["net income", "b", "c", "d"])
    explainer = TreeShapExplainer(lgb.LGBMRegressor(n_estimators=3, **LGB).fit(frame, y))
    assert explainer(frame).feature_names == list(frame.columns)
    assert explainer.shap_interaction_values(X, pairs=[("net income", "b")]).shape == (len(X), 1)
    grouped = TreeShapExplainer(explainer.model, feature_groups={"both": ["net income", "c"]})
    assert grouped(frame).feature_names == ["both", "b", "d"]
    assert grouped.set_params(feature_groups={"both": ["b", "c"]})(frame).feature_names == ["net income", "both", "d"]
    with pytest.raises(ValueError, match="out of order"):
        explainer.shap_values(frame.iloc[:, ::-1])


def test_single_leaf_trees_match_lightgbm():
    _, X, y = make_table()
    for booster in (train_booster(X, 0 * y + 3), train_booster(X, (y > 0) * 1, objective="multiclass", num_class=3)):
        assert_explains(booster, lambda X, booster=booster: booster.predict(X, raw_score=True), X)


def test_random_forest_mode_averages_the_trees():
    _, X, y = make_table()
    booster = train_booster(X, y > 0, objective="binary", boosting="rf", bagging_fraction=0.6, bagging_freq=1)
    assert_matches_lightgbm(booster, X, divisor=6)
    assert_adds_up_to(booster, "probability", booster.predict, X)


def test_early_stopping_selects_the_best_iteration():
    rng, X, y = make_table()
    y = y + 3 * rng.normal(size=300)
    booster = lgb.train(
        {"learning_rate": 0.8, **LGB},
        lgb.Dataset(X[:200], y[:200]),
        50,
        valid_sets=[lgb.Dataset(X[200:], y[200:])],
        callbacks=[lgb.early_stopping(5, verbose=False)],
        keep_training_booster=True,
    )
    assert booster.best_iteration < booster.num_trees()
    assert_matches_lightgbm(booster, X)
    assert_allclose(TreePaths.from_model(booster).predict(X, tree_limit=-1), booster.predict(X, num_iteration=-1))


def test_class_labels_name_and_select_outputs():
    _, X, y = make_table()
    model = lgb.LGBMClassifier(n_estimators=3, **LGB).fit(
        X, np.array(["low", "mid", "high"])[make_target(y, "classes")]
    )
    assert list(TreeShapExplainer(model)(X).output_names) == ["high", "low", "mid"]
    assert_allclose(
        TreeShapExplainer(model, output="low").shap_values(X), TreeShapExplainer(model).shap_values(X)[..., 1]
    )


def test_linear_leaves_are_rejected():
    _, X, y = make_table()
    with pytest.raises(UnsupportedModelError, match="linear_tree"):
        TreeShapExplainer(train_booster(X, y, linear_tree=True))


@pytest.mark.parametrize("part_bytes", [100, 8000, 20_000])
def test_model_exported_in_parts_matches_lightgbm(part_bytes, monkeypatch):
    monkeypatch.setattr("skshap.adapters.lightgbm.adapter._EXPORT_PART_BYTES", part_bytes)
    _, X, y = make_table()
    booster = train_booster(X, np.digitize(y, np.quantile(y, [0.3, 0.7])), 23, objective="multiclass", num_class=3)
    assert TreePaths.from_model(booster).n_trees == 69
    assert_matches_lightgbm(booster, X)
