import json

import numpy as np
import pytest
from scipy import sparse

from skshap import TreePaths, TreeShapExplainer
from tests.support import oracle
from tests.support.models import (
    CAT,
    assert_adds_up_to,
    assert_explains,
    make_categorical_table,
    make_edge_rows,
    make_missing_table,
    make_table,
    make_target,
)
from tests.support.oracle import assert_allclose

catboost = pytest.importorskip("catboost")


def train_model(X, y, categorical=None, weight=None, **parameters):
    model = catboost.CatBoost({"iterations": 6, "depth": 3, "learning_rate": 0.4, **CAT, **parameters})
    return model.fit(catboost.Pool(X, y, cat_features=categorical, weight=weight))


def assert_matches_catboost(model, X, compare_contributions=True):
    assert_explains(model, model.predict, X)
    if compare_contributions:
        expected = model.get_feature_importance(
            catboost.Pool(X, cat_features=model.get_cat_feature_indices()), "ShapValues"
        )
        assert_allclose(TreeShapExplainer(model).shap_values(X), np.moveaxis(expected[..., :-1], 1, -1))


@pytest.mark.parametrize(
    ("loss", "kind", "model_output", "prediction_type"),
    [
        ("RMSE", "real", "predict", "RawFormulaVal"),
        ("MultiRMSE", "targets", "predict", "RawFormulaVal"),
        ("Poisson", "positive", "predict", "Exponent"),
        ("Tweedie:variance_power=1.5", "positive", "predict", "Exponent"),
        ("Logloss", "binary", "predict_proba", "Probability"),
        ("MultiClass", "classes", "probability", "Probability"),
        ("MultiClassOneVsAll", "classes", "probability", "Probability"),
        ("MultiLogloss", "labels", "probability", "Probability"),
        ("RMSEWithUncertainty", "real", None, None),
    ],
)
def test_each_loss_matches_catboost_predictions(loss, kind, model_output, prediction_type):
    rng, X, y = make_missing_table()
    model = train_model(X, make_target(y, kind), weight=0.1 + rng.random(300), loss_function=loss)
    assert_explains(
        model, lambda X: model.predict(X, "RawFormulaVal"), make_edge_rows(model, [np.nan, np.inf, -np.inf])
    )
    if model_output:
        assert_adds_up_to(model, model_output, lambda X: model.predict(X, prediction_type), X, 1e-6)
    else:
        with pytest.raises(ValueError, match="not a known function"):
            TreeShapExplainer(model, X, "predict").shap_values(X)


@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise", "Lossguide"])
@pytest.mark.parametrize(("nan_mode", "loss", "kind"), [("Min", "RMSE", "real"), ("Max", "MultiClass", "classes")])
def test_each_grow_policy_routes_missing_values_like_catboost(policy, nan_mode, loss, kind):
    _, X, y = make_missing_table()
    model = train_model(X, make_target(y, kind), grow_policy=policy, nan_mode=nan_mode, loss_function=loss, depth=2)
    assert_matches_catboost(model, make_edge_rows(model), compare_contributions=policy != "Lossguide")


@pytest.mark.parametrize("policy", ["Depthwise", "Lossguide"])
@pytest.mark.parametrize("seed", range(3))
def test_asymmetric_trees_match_enumeration(policy, seed, tmp_path):
    """CatBoost's own ShapValues often do not sum to its prediction for Lossguide, so they are not the reference."""
    _, X, y = make_missing_table()
    model = train_model(X, y, grow_policy=policy, depth=4, random_seed=seed)
    model.save_model(tmp_path / "model.json", format="json")
    document = json.loads((tmp_path / "model.json").read_text())
    rows = make_edge_rows(model)
    is_known = oracle.build_membership(X.shape[1])

    def evaluate_subtree(node):
        """Return the subtree's coalition values and its cover."""
        if "split" not in node:
            return node["value"], node["weight"]
        left_values, left_cover = evaluate_subtree(node["left"])
        right_values, right_cover = evaluate_subtree(node["right"])
        cover = left_cover + right_cover
        column = node["split"]["float_feature_index"]
        goes_right = rows[:, [column]].astype(np.float32) > node["split"]["border"]
        right_weight = np.where(is_known[:, column], goes_right, right_cover / (cover or 1))
        return left_values + right_weight * (right_values - left_values), cover

    assert_matches_catboost(model, rows, compare_contributions=False)
    coalition_values = sum(evaluate_subtree(tree)[0] for tree in document["trees"])
    assert_allclose(TreeShapExplainer(model).shap_values(rows), oracle.compute_values(coalition_values))


@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise", "Lossguide"])
def test_scale_bias_and_leaf_indices_match_catboost(policy):
    _, X, y = make_table()
    model = train_model(X, y, grow_policy=policy)
    model.set_scale_and_bias(2.5, [-7.0])
    assert_matches_catboost(model, X, compare_contributions=False)
    assert_explains(model, model.predict, sparse.csr_matrix(X * (X > 0)))
    assert np.array_equal(TreePaths.from_model(model).apply(X), model.calc_leaf_indexes(X))


def test_trees_without_splits_match_catboost():
    _, X, y = make_table()
    model = train_model(X, y + 3, depth=0)
    assert_matches_catboost(model, X, compare_contributions=False)


@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise"])
@pytest.mark.parametrize("shops", [["e", "Köln", "x" * 13, "y" * 40, "z" * 200], [40, -10, 30, 7, 2**40]])
def test_one_hot_splits_match_catboost_for_seen_and_unseen_labels(policy, shops):
    frame, y = make_categorical_table(shops=shops)
    frame["shop"] = frame["shop"].fillna(shops[1])
    model = train_model(frame, y, ["shop"], one_hot_max_size=9, grow_policy=policy, depth=2)
    assert len(TreePaths.from_model(model).category_words)
    assert_matches_catboost(model, frame)
    unseen_frame = frame.assign(shop=frame["shop"].cat.rename_categories({shops[0]: shops[0] * 2}).astype(object))
    assert_matches_catboost(model, unseen_frame)
    assert_allclose(
        TreeShapExplainer(model).shap_values(unseen_frame.to_numpy()),
        TreeShapExplainer(model).shap_values(unseen_frame),
    )
    with pytest.raises(ValueError, match="missing value in column 'shop'"):
        TreeShapExplainer(model).shap_values(frame.assign(shop=frame["shop"].where(frame["a"] > 0)))


def test_reloaded_classifier_keeps_its_link_and_classes(tmp_path):
    _, X, y = make_table()
    catboost.CatBoostClassifier(iterations=3, **CAT).fit(X, np.where(y > 0, "yes", "no")).save_model(tmp_path / "model")
    model = catboost.CatBoostClassifier().load_model(tmp_path / "model")
    assert_adds_up_to(model, "predict_proba", model.predict_proba, X)
    assert list(TreeShapExplainer(model, X, "predict_proba")(X).output_names) == ["no", "yes"]


@pytest.mark.parametrize("file_format", [None, "cbm", "json"])
def test_sum_of_classifiers_keeps_its_link(file_format, tmp_path):
    _, X, y = make_table()
    members = [train_model(X[part::2], 1 * (y[part::2] > 0), loss_function="Logloss") for part in range(2)]
    model = catboost.sum_models(members, weights=[0.5, 0.5])
    if file_format:
        model.save_model(str(tmp_path / "model"), file_format)
        model = catboost.CatBoost().load_model(str(tmp_path / "model"), file_format)
    assert_adds_up_to(model, "predict_proba", lambda X: model.predict(X, "Probability"), X)


def test_classifier_from_onnx_matches_its_own_probabilities(tmp_path):
    _, X, y = make_missing_table()
    train_model(X, 1 * (y > 0), loss_function="Logloss", nan_mode="Max").save_model(str(tmp_path / "model"), "onnx")
    model = catboost.CatBoostClassifier().load_model(str(tmp_path / "model"), "onnx")
    assert_adds_up_to(model, "predict_proba", model.predict_proba, X)
