import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy import sparse

from skshap import TreePaths, TreeShapExplainer, UnsupportedModelError
from tests.support.models import (
    XGB,
    assert_adds_up_to,
    assert_explains,
    get_version,
    make_categorical_table,
    make_edge_rows,
    make_missing_table,
    make_table,
    make_target,
    require_version,
)
from tests.support.oracle import assert_allclose

TOLERANCE = 3e-6
pytestmark = pytest.mark.filterwarnings("ignore:.*(dart|updater)")


def train_booster(X, y, round_count=6, **parameters):
    data = X if isinstance(X, xgb.DMatrix) else xgb.DMatrix(X, y, enable_categorical=True)
    return xgb.train({"max_depth": 4, "nthread": 1, **parameters}, data, round_count)


def make_predictor(booster, **options):
    return lambda X: booster.predict(xgb.DMatrix(X, enable_categorical=True), **options)


def assert_matches_xgboost(booster, X, compare_contributions=True):
    assert_explains(booster, make_predictor(booster, output_margin=True), X, TOLERANCE)
    if compare_contributions:
        expected = make_predictor(booster, pred_contribs=True)(X)
        assert_allclose(TreeShapExplainer(booster).shap_values(X), np.moveaxis(expected[..., :-1], 1, -1), TOLERANCE)


@pytest.mark.parametrize(
    ("objective", "kind", "model_output", "parameters"),
    [
        *[
            (f"reg:{name}error", "positive", "predict", {})
            for name in ("squared", "squaredlog", "pseudohuber", "absolute")
        ],
        ("reg:quantileerror", "real", "predict", {"quantile_alpha": 0.3}),
        pytest.param(
            "reg:expectileerror", "real", "predict", {"expectile_alpha": 0.3}, marks=require_version(xgb, 3, 3)
        ),
        pytest.param("reg:squaredlog1perror", "positive", "predict", {}, marks=require_version(xgb, 3, 5)),
        pytest.param("reg:normal", "real", None, {}, marks=require_version(xgb, 3, 5)),
        ("reg:squarederror", "targets", "predict", {}),
        *[(name, "positive", "predict", {}) for name in ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox")],
        ("reg:logistic", "fraction", "probability", {}),
        ("binary:logistic", "binary", "probability", {}),
        ("binary:logistic", "labels", "probability", {}),
        ("multi:softprob", "classes", "probability", {"num_class": 3}),
        ("multi:softmax", "classes", None, {"num_class": 3}),
        *[(name, "binary", None, {}) for name in ("binary:hinge", "binary:logitraw")],
        *[(f"rank:{name}", "binary", "predict", {}) for name in ("pairwise", "ndcg", "map")],
    ],
)
def test_each_objective_matches_xgboost(objective, kind, model_output, parameters):
    _, X, y = make_missing_table()
    booster = train_booster(X, make_target(y, kind), objective=objective, **parameters)
    assert_matches_xgboost(booster, make_edge_rows(booster))
    if model_output:
        assert_adds_up_to(booster, model_output, make_predictor(booster), X, TOLERANCE)


def test_accelerated_failure_time_matches_xgboost():
    _, X, y = make_table()
    bounds = {"label_lower_bound": np.exp(y / 4), "label_upper_bound": np.exp(y / 4) + 1}
    booster = train_booster(xgb.DMatrix(X, **bounds), None, objective="survival:aft")
    assert_matches_xgboost(booster, X)
    assert_adds_up_to(booster, "predict", make_predictor(booster), X, TOLERANCE)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]},
        pytest.param(
            {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.8]}, marks=require_version(xgb, 3, 3)
        ),
    ],
)
def test_ordered_outputs_are_explained_only_as_margins(options):
    _, X, y = make_table()
    booster = train_booster(X, y, **options)
    assert_matches_xgboost(booster, X)
    with pytest.raises(ValueError, match="not a known function"):
        TreeShapExplainer(booster, X, "predict").shap_values(X)


@require_version(xgb, 3, 2)
@pytest.mark.parametrize("label", [0, 1])
def test_base_score_of_zero_or_one_gives_the_xgboost_margin(label):
    _, X, _ = make_table()
    booster = train_booster(X, np.full(len(X), label), objective="binary:logistic")
    assert_allclose(
        TreeShapExplainer(booster).expected_value, make_predictor(booster, output_margin=True)(X).mean(), TOLERANCE
    )


@pytest.mark.filterwarnings("ignore:.*objective")
def test_custom_objective_matches_xgboost():
    _, X, y = make_table()
    model = xgb.XGBClassifier(
        objective=lambda y, margins: (margins - y, np.ones(len(y))), n_estimators=4, base_score=0.3, **XGB
    )
    assert_matches_xgboost(model.fit(X, y > 0).get_booster(), X)


@pytest.mark.parametrize("seed", range(12))
def test_random_training_options_match_xgboost(seed):
    rng, X, y = make_missing_table(seed)
    choices = {
        "tree_method": ["exact", "hist", "approx"],
        "gamma": [0, 8],
        "num_parallel_tree": [1, 2],
        "subsample": [1, 0.6],
        "max_depth": [1, 3, 9],
        "booster": ["gbtree", "dart"],
        "rate_drop": [0, 0.5],
    }
    options = {name: values[rng.integers(len(values))] for name, values in choices.items()}
    if options["booster"] == "gbtree" and get_version(xgb) < (3, 3):
        del options["rate_drop"]
    if seed % 2:
        y = make_target(y, "classes")
        options |= {"objective": "multi:softprob", "num_class": 3}
    booster = train_booster(X, y, **options)
    assert_matches_xgboost(
        booster,
        make_edge_rows(booster, seed=seed),
        compare_contributions=not options.get("rate_drop") or get_version(xgb) >= (3, 3),
    )


def test_pruned_trees_and_their_leaf_indices_match_xgboost():
    _, X, y = make_table()
    booster = train_booster(X, y + 5, 25, tree_method="exact", gamma=30, max_depth=6, base_score=0)
    paths = TreePaths.from_model(booster)
    assert not paths.reachable.all()
    assert paths.left[paths.tree_bounds[-2]] == -1
    assert_matches_xgboost(booster, X)
    assert np.array_equal(paths.apply(X), make_predictor(booster, pred_leaf=True)(X))


def test_random_forest_estimator_matches_xgboost():
    _, X, y = make_table()
    model = xgb.XGBRFRegressor(n_estimators=5, **XGB).fit(X, y)
    assert_explains(model, model.predict, X, TOLERANCE)


def test_zero_covers_after_a_refresh_match_xgboost():
    _, X, y = make_table()
    options = {"process_type": "update", "updater": "refresh", "refresh_leaf": 0}
    booster = xgb.train(options, xgb.DMatrix(X[:6], y[:6]), 6, xgb_model=train_booster(X, y))
    assert (TreePaths.from_model(booster).cover == 0).any()
    assert_matches_xgboost(booster, X, compare_contributions=get_version(xgb) >= (3, 5))


@pytest.mark.parametrize(
    ("kind", "parameters"), [("targets", {}), ("classes", {"objective": "multi:softprob", "num_class": 3})]
)
def test_vector_leaves_match_xgboost(kind, parameters):
    _, X, y = make_missing_table()
    booster = train_booster(X, make_target(y, kind), multi_strategy="multi_output_tree", **parameters)
    if get_version(xgb) >= (3, 2):
        assert_matches_xgboost(booster, make_edge_rows(booster), compare_contributions=get_version(xgb) >= (3, 3))
    else:  # Earlier releases store no covers for vector leaves.
        assert_adds_up_to(booster, "raw", make_predictor(booster, output_margin=True), X, TOLERANCE)
        with pytest.raises(ValueError, match="no covers"):
            TreeShapExplainer(booster).shap_values(X)


def test_tree_limit_and_early_stopping_select_the_xgboost_iteration_range():
    rng, X, y = make_table()
    y = make_target(y + 2 * rng.normal(size=300), "classes")
    model = xgb.XGBClassifier(n_estimators=40, learning_rate=0.7, early_stopping_rounds=5, **XGB)
    booster = model.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False).get_booster()
    assert model.best_iteration + 1 < booster.num_boosted_rounds()
    # As in XGBoost's own `predict`, only the estimator stops at the best iteration. A count of 0 means all rounds.
    for source, default_round_count in ((model, model.best_iteration + 1), (booster, 0)):
        explainer = TreeShapExplainer(source)
        for tree_limit, round_count in ((None, default_round_count), (-1, 0), (6, 2), (10**6, 0)):
            values = explainer.shap_values(X, tree_limit=tree_limit)
            expected = make_predictor(booster, output_margin=True, iteration_range=(0, round_count))(X)
            assert_allclose(values.sum(axis=1) + explainer.base_values(X, tree_limit=tree_limit), expected, TOLERANCE)


@pytest.mark.parametrize("sentinel", [-999.0, 0.0, 0.1])
def test_missing_sentinel_is_compared_in_float32(sentinel):
    _, X, y = make_missing_table()
    model = xgb.XGBRegressor(n_estimators=5, missing=sentinel, **XGB).fit(np.nan_to_num(X, nan=sentinel), y)
    assert_explains(model, model.predict, make_edge_rows(model, [np.nan, sentinel, sentinel + 1e-12]), TOLERANCE)


def test_infinite_values_are_compared_with_thresholds():
    _, X, y = make_missing_table()
    model = xgb.XGBRegressor(n_estimators=5, **XGB).fit(X, y)
    assert_explains(model, model.predict, make_edge_rows(model, [np.inf, -np.inf, np.nan]), TOLERANCE)


def test_implicit_sparse_entries_are_missing_but_stored_zeros_are_not():
    _, X, y = make_missing_table()
    booster = train_booster(X, y)
    matrix = sparse.csr_matrix(np.nan_to_num(X))
    matrix.data[::5] = 0
    assert_matches_xgboost(booster, matrix)
    assert_allclose(
        TreeShapExplainer(booster).shap_values(xgb.DMatrix(matrix)), TreeShapExplainer(booster).shap_values(matrix)
    )


def test_base_margin_replaces_the_offset():
    rng, X, y = make_table()
    booster = train_booster(X, y + 7)
    margin = rng.normal(size=300)
    explainer = TreeShapExplainer(booster)
    matrix = xgb.DMatrix(X, base_margin=margin)
    expected = booster.predict(matrix, pred_contribs=True)
    assert_allclose(explainer.shap_values(X, base_margin=margin), expected[:, :-1], TOLERANCE)
    assert_allclose(explainer.base_values(X, base_margin=margin), expected[:, -1], TOLERANCE)
    assert_allclose(explainer(matrix).base_values, expected[:, -1], TOLERANCE)


def test_interactions_and_saabas_values_match_xgboost():
    _, X, y = make_missing_table()
    booster = train_booster(X, y)
    explainer = TreeShapExplainer(booster)
    assert_allclose(
        explainer.shap_interaction_values(X), make_predictor(booster, pred_interactions=True)(X)[:, :-1, :-1], TOLERANCE
    )
    expected = make_predictor(booster, pred_contribs=True, approx_contribs=True)(X)
    assert_allclose(explainer.shap_values(X, approximate=True), expected[:, :-1], TOLERANCE)


@pytest.mark.parametrize("max_one_hot_size", [1, 10])
def test_valid_and_invalid_category_codes_match_xgboost(max_one_hot_size):
    frame, y = make_categorical_table()
    booster = train_booster(frame, y, max_cat_to_onehot=max_one_hot_size)
    assert_matches_xgboost(booster, frame)
    X = make_edge_rows(booster)
    X[:, 1] = np.resize([0, 1, 2, 3, 4, 2.7, 3.2, -0.5, -1, 5, 77, np.nan], len(X))
    assert_explains(booster, lambda X: booster.inplace_predict(X, validate_features=False), X, TOLERANCE)


@require_version(xgb, 3, 1)
@pytest.mark.parametrize("shops", [["east", "north", "south", "web", "west"], [40, 10, 30, 7, 25]])
def test_categories_are_matched_by_label(shops):
    frame, y = make_categorical_table(shops=shops)
    booster = train_booster(frame, y)
    explainer = TreeShapExplainer(booster)
    reordered_frame = frame.assign(shop=frame["shop"].cat.reorder_categories(shops[::-1]))
    assert_matches_xgboost(booster, reordered_frame)
    expected = make_predictor(booster, pred_contribs=True)(frame)[:, :-1]
    for X in (reordered_frame, xgb.DMatrix(reordered_frame, enable_categorical=True)):
        assert_allclose(explainer.shap_values(X), expected, TOLERANCE)
    with pytest.raises(ValueError, match="'shop' of X, which the model has not seen"):
        explainer.shap_values(frame.assign(shop=frame["shop"].cat.rename_categories({shops[0]: shops[0] * 2})))
    with pytest.raises(ValueError, match="'shop' of X as categorical"):
        explainer.shap_values(frame.assign(shop=frame["shop"].cat.codes))


@require_version(xgb, 3, 1)
def test_non_ascii_labels_match_xgboost_where_it_stores_them():
    frame, y = make_categorical_table(shops=["Köln", "東京", "south", "web", "é"])
    booster = train_booster(frame, y)
    if get_version(xgb) >= (3, 4):
        assert_matches_xgboost(
            booster, frame.assign(shop=frame["shop"].cat.reorder_categories(sorted(frame["shop"].cat.categories)))
        )
    else:  # Earlier releases corrupt these labels in their export.
        with pytest.raises(ValueError, match="non-ASCII"):
            TreeShapExplainer(booster).shap_values(frame)


def test_model_trained_on_codes_reads_the_codes_of_a_frame():
    frame, y = make_categorical_table()
    X = frame.assign(shop=frame["shop"].cat.codes.replace(-1, np.nan)).to_numpy()
    booster = train_booster(xgb.DMatrix(X, y, feature_types=list("qcqq"), enable_categorical=True), None)
    assert_allclose(
        TreeShapExplainer(booster).shap_values(frame), make_predictor(booster, pred_contribs=True)(X)[:, :-1], TOLERANCE
    )


def test_named_model_without_stored_labels_rejects_dicts():
    frame, y = make_categorical_table()
    X = frame.assign(shop=frame["shop"].cat.codes.clip(0)).to_numpy()
    matrix = xgb.DMatrix(X, y, feature_names=list(frame), feature_types=list("qcqq"), enable_categorical=True)
    with pytest.raises(ValueError, match="could be a label or a code"):
        TreeShapExplainer(train_booster(matrix, None)).shap_values(dict(zip(frame, X[0], strict=True)))


def test_linear_booster_is_rejected():
    _, X, y = make_table()
    with pytest.raises(UnsupportedModelError, match="gblinear"):
        TreeShapExplainer(xgb.XGBRegressor(booster="gblinear", n_estimators=2).fit(X, y))


def test_incompatible_dmatrix_is_rejected():
    _, X, y = make_table()
    explainer = TreeShapExplainer(train_booster(pd.DataFrame(X, columns=list("abcd")), y))
    with pytest.raises(ValueError, match="3 features"):
        explainer.shap_values(xgb.DMatrix(X[:, :3]))
    with pytest.raises(ValueError, match="out of order"):
        explainer.shap_values(xgb.DMatrix(X, feature_names=list("bacd")))
    with pytest.raises(TypeError, match="binned"):
        explainer.shap_values(xgb.QuantileDMatrix(X))
