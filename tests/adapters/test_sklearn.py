import lightgbm as lgb
import numpy as np
import pytest
import sklearn
import xgboost as xgb
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from skshap import TreePaths, TreeShapExplainer, UnsupportedModelError
from tests.support.models import (
    LGB,
    SHOPS,
    XGB,
    assert_adds_up_to,
    assert_explains,
    make_categorical_table,
    make_edge_rows,
    make_missing_table,
    make_table,
    make_target,
    require_version,
)
from tests.support.oracle import assert_allclose

FOREST_FAMILIES = ["DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees"]


def make_estimator(family, kind, **options):
    name = family + ("Classifier" if kind in ("binary", "classes", "labels") else "Regressor")
    if hasattr(tree, name):
        return getattr(tree, name)(random_state=0, **options)
    return getattr(ensemble, name)(**{"max_iter" if "Hist" in name else "n_estimators": 4}, random_state=0, **options)


def get_predict_function(model):
    if not is_classifier(model):
        return model.predict
    return lambda X: np.hstack(result) if isinstance(result := model.predict_proba(X), list) else result


@pytest.mark.parametrize("kind", ["real", "targets", "binary", "classes", "labels"])
@pytest.mark.parametrize("family", FOREST_FAMILIES)
def test_trees_and_forests_match_their_predictions_and_leaves(family, kind):
    rng, X, y = make_missing_table()
    y = (
        np.column_stack([make_target(y, "binary"), make_target(y, "classes")])
        if kind == "labels"
        else make_target(y, kind)
    )
    model = make_estimator(family, kind, ccp_alpha=rng.choice([0, 0.002])).fit(X, y, sample_weight=rng.random(300))
    rows = make_edge_rows(model)
    assert_explains(model, get_predict_function(model), rows)
    assert np.array_equal(TreePaths.from_model(model).apply(rows).squeeze(), model.apply(rows))


def test_covers_use_sample_weights():
    rng, X, y = make_table()
    weights = rng.random(300) ** 3
    model = make_estimator("DecisionTree", "real", max_depth=4).fit(X, y, sample_weight=weights)
    assert_allclose(TreeShapExplainer(model).expected_value, np.average(y, weights=weights))
    explainer = TreeShapExplainer(model, X, feature_perturbation="tree_path_dependent", background_weight=weights)
    assert_allclose(explainer.shap_values(X), TreeShapExplainer(model).shap_values(X))


def test_implicit_sparse_entries_are_zeros():
    _, X, y = make_table()
    X[np.abs(X) < 0.7] = 0
    model = make_estimator("RandomForest", "real").fit(X, y)
    assert_explains(model, model.predict, sparse.csr_matrix(X))


def test_sparse_input_is_rejected_for_hist_gradient_boosting():
    _, X, y = make_table()
    with pytest.raises(TypeError, match="sparse"):
        TreeShapExplainer(make_estimator("HistGradientBoosting", "real").fit(X, y)).shap_values(sparse.csr_matrix(X))


@pytest.mark.parametrize(
    ("family", "kind", "options"),
    [
        *[
            ("GradientBoosting", "real", {"loss": loss})
            for loss in ("squared_error", "absolute_error", "huber", "quantile")
        ],
        ("GradientBoosting", "real", {"init": "zero", "subsample": 0.5}),
        ("GradientBoosting", "real", {"n_iter_no_change": 1, "tol": 9}),
        ("GradientBoosting", "binary", {"loss": "exponential"}),
        *[
            (family, kind, {})
            for family in ("GradientBoosting", "HistGradientBoosting")
            for kind in ("binary", "classes")
        ],
        *[("HistGradientBoosting", "positive", {"loss": loss}) for loss in ("absolute_error", "poisson", "gamma")],
        ("HistGradientBoosting", "real", {"loss": "quantile", "quantile": 0.2, "early_stopping": True}),
        *[
            ("AdaBoost", kind, {"estimator": tree.DecisionTreeClassifier(max_depth=2)})
            for kind in ("binary", "classes")
        ],
    ],
)
def test_each_boosting_loss_matches_the_model(family, kind, options):
    rng, X, y = make_missing_table() if "Hist" in family else make_table()
    model = make_estimator(family, kind, **options).fit(X, make_target(y, kind), sample_weight=0.1 + rng.random(300))

    def predict_margin(X):
        if is_classifier(model):
            return model.decision_function(X)
        return np.log(model.predict(X)) if options.get("loss") in ("poisson", "gamma") else model.predict(X)

    assert_explains(model, predict_margin, make_edge_rows(model, [np.nan, np.inf, -np.inf] if "Hist" in family else []))
    assert_adds_up_to(model, "predict_proba" if is_classifier(model) else "predict", get_predict_function(model), X)


@pytest.mark.parametrize("shops", [SHOPS, [40, 10, 30, 7, 25]])
@pytest.mark.parametrize(
    "family",
    [
        "HistGradientBoosting",
        *[pytest.param(family, marks=require_version(sklearn, 1, 10)) for family in FOREST_FAMILIES],
    ],
)
def test_categories_are_matched_by_label(family, shops):
    frame, y = make_categorical_table(shops=shops)
    model = make_estimator(family, "real", categorical_features=["shop"], max_depth=5).fit(frame, y)
    assert len(TreePaths.from_model(model).category_words)
    renamed = frame["shop"].cat.rename_categories({shops[0]: shops[0] * 2})
    for shop in (frame["shop"], renamed.cat.reorder_categories(renamed.cat.categories[::-1])):
        assert_explains(model, model.predict, frame.assign(shop=shop))


@pytest.mark.parametrize(
    "family", ["HistGradientBoosting", pytest.param("ExtraTrees", marks=require_version(sklearn, 1, 10))]
)
def test_numbers_in_a_categorical_column_are_labels(family):
    rng, X, y = make_table(n=2000)
    X[:, 2] = 3 * rng.integers(200 if "Hist" in family else 400, size=2000)
    model = make_estimator(family, "real", categorical_features=[2], max_depth=6).fit(X, y + 5 * (X[:, 2] % 2))
    X[::3, 2] = np.resize([1, -3, 2.5, 1e6, np.nan], 667)
    assert_explains(model, model.predict, X)


@pytest.mark.parametrize("max_features", [1.0, 3])
def test_isolation_forest_is_explained_as_path_length(max_features):
    _, X, _ = make_missing_table()
    model = ensemble.IsolationForest(n_estimators=5, max_samples=64, max_features=max_features, random_state=0).fit(X)
    average_path_length = 2 * (np.log(63) + np.euler_gamma) - 2 * 63 / 64
    assert_explains(
        model,
        lambda X: -np.log2(-model.score_samples(X)) * average_path_length,
        make_edge_rows(model, [np.nan, np.inf]),
    )
    assert TreeShapExplainer(model).unit_ == "path length"


@pytest.mark.parametrize("kind", ["real", "classes"])
@pytest.mark.parametrize("options", [{}, {"max_features": 3}, {"bootstrap_features": True}])
def test_bagging_with_feature_subsets_matches_the_model(kind, options):
    _, X, y = make_missing_table()
    model = make_estimator("Bagging", kind, **options).fit(X, make_target(y, kind))
    assert_explains(model, get_predict_function(model), make_edge_rows(model))


def test_bagging_members_without_a_class_match_predict_proba():
    _, X, y = make_table()
    labels = np.where(y > 6, "a rare one", np.where(y > 0, "high", "low"))
    member = make_pipeline("passthrough", tree.DecisionTreeClassifier())
    model = make_estimator("Bagging", "classes", estimator=member, max_samples=20).fit(X, labels)
    assert min(len(member.classes_) for member in model.estimators_) == 2
    assert_explains(model, model.predict_proba, X)


def test_voting_members_keep_their_own_rounding():
    _, X, y = make_missing_table()
    members = [
        ("forest", make_estimator("RandomForest", "real", max_depth=4)),
        ("dropped", "drop"),
        ("hist", make_estimator("HistGradientBoosting", "real")),
        ("xgboost", xgb.XGBRegressor(n_estimators=3, **XGB)),
        ("lightgbm", lgb.LGBMRegressor(n_estimators=3, **LGB)),
    ]
    model = ensemble.VotingRegressor(members, weights=[1, 50, 2, 3, 4]).fit(X, y)
    assert_explains(model, model.predict, make_edge_rows(model, [np.nan, 1e-36, -1e-36]), 1e-6)


def test_soft_voting_matches_predict_proba():
    _, X, y = make_table()
    members = [(family, make_estimator(family, "classes")) for family in FOREST_FAMILIES]
    model = ensemble.VotingClassifier(members, voting="soft").fit(X, np.array(list("zab"))[make_target(y, "classes")])
    assert_explains(model, model.predict_proba, X)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (make_estimator("AdaBoost", "real"), "AdaBoostRegressor.*median"),
        (make_estimator("GradientBoosting", "real", init=LinearRegression()), "init estimator"),
        (make_estimator("GradientBoosting", "binary", init=DummyClassifier(strategy="stratified")), "init estimator"),
        (make_estimator("Bagging", "real", estimator=LinearRegression()), "LinearRegression"),
        (ensemble.VotingClassifier([("a", make_estimator("DecisionTree", "binary"))]), "hard voting"),
        (LinearRegression(), "LinearRegression.*not a supported tree model"),
    ],
)
def test_unsupported_models_are_rejected_with_the_reason(model, reason):
    _, X, y = make_table()
    with pytest.raises(UnsupportedModelError, match=reason):
        TreeShapExplainer(model.fit(X, y > 0)).shap_values(X)


@pytest.mark.parametrize(
    "model", [make_estimator("RandomForest", "real"), xgb.XGBRegressor(), lgb.LGBMRegressor(), xgb.Booster()]
)
def test_unfitted_model_error_names_the_class(model):
    with pytest.raises(NotFittedError, match=f"{type(model).__name__} is not fitted"):
        TreeShapExplainer(model).shap_values(np.zeros((1, 4)))


@pytest.mark.parametrize(
    ("family", "value", "message"),
    [
        ("GradientBoosting", np.nan, "NaN"),
        ("AdaBoost", np.nan, "NaN"),
        ("RandomForest", np.inf, "infinity"),
        ("DecisionTree", 1e39, "too large"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_values_that_the_model_rejects_are_rejected(family, value, message):
    _, X, y = make_table()
    model = make_estimator(family, "binary").fit(X, y > 0)
    X[200, 3] = value
    with pytest.raises(ValueError, match=message):
        model.predict(X)
    with pytest.raises(ValueError, match=f"{message}.* column 3"):
        TreeShapExplainer(model).shap_values(X)
