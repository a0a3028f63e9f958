"""Meta-estimators equal enumeration through their own public prediction, over the raw columns."""

import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy.sparse import csr_array
from scipy.special import logit
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    BaggingRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, KFold, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor, RegressorChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PowerTransformer, StandardScaler

from skshap import (
    SelfCheckError,
    TreeExplainer,
    TreeShapExplainer,
    UnsupportedModelError,
    compare_models,
    cross_val_shap,
)
from tests.support.models import require_version
from tests.support.oracle import assert_allclose, compute_coalition_values, compute_interactions, compute_values

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(240, 4)) * [1, 1, 1, 50], columns=["a", "b", "c", "unit price"])
REAL = (2 * X["a"] - X["b"] + X["a"] * X["c"] + X["unit price"] / 50 + RNG.normal(size=len(X))).to_numpy()
TARGETS = {
    "real": REAL,
    "positive": np.exp(REAL / 3),
    "two real": np.column_stack([REAL, 3 * X["c"] - REAL]),
    "binary": (REAL > 0).astype(int),
    "text": np.where(REAL > 0, "yes", "no"),
    "classes": np.digitize(REAL, [-1, 1]),
    "multilabel": np.column_stack([REAL > 0, X["b"] > 0, X["c"] > 1]).astype(int),
    "two labels": np.column_stack([np.digitize(REAL, [-1, 1]), 1 + (X["b"] > 0)]),
}
CATEGORICAL = X.assign(c=pd.Categorical(np.digitize(X["c"], [-1, 0, 1]) * 10))
ROWS = slice(4)
BACKGROUND = slice(100, 107)

FOREST = RandomForestClassifier(4, max_depth=3, random_state=0)
BOOSTING = GradientBoostingClassifier(n_estimators=4, learning_rate=0.5, random_state=0)
XGBOOST = xgb.XGBClassifier(n_estimators=4, max_depth=3, n_jobs=1)
LIGHTGBM = lgb.LGBMClassifier(n_estimators=4, num_leaves=5, learning_rate=0.5, n_jobs=1, verbose=-1)
FOREST_REGRESSOR = RandomForestRegressor(4, max_depth=3, random_state=0)
BOOSTING_REGRESSOR = GradientBoostingRegressor(n_estimators=4, learning_rate=0.5, random_state=0)
XGBOOST_REGRESSOR = xgb.XGBRegressor(n_estimators=4, max_depth=3, n_jobs=1)
LIGHTGBM_REGRESSOR = lgb.LGBMRegressor(n_estimators=4, num_leaves=5, learning_rate=0.5, n_jobs=1, verbose=-1)


def name_members(*members):
    return [(f"member{index}", member) for index, member in enumerate(members)]


def add_scaler(model):
    return make_pipeline(StandardScaler(), model)


def make_voting(*members, **options):
    return VotingClassifier(name_members(*members), voting="soft", **options)


def make_calibration(model, method="sigmoid", ensemble=False):
    return CalibratedClassifierCV(model, method=method, cv=2, ensemble=ensemble)


def make_stack(*members, **options):
    return StackingClassifier(name_members(*members), cv=2, **options)


def make_regression_stack(*members, **options):
    return StackingRegressor(name_members(*members), cv=2, **options)


def make_log_target(model):
    return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)


def make_categorical_members():
    encoder = make_column_transformer((OneHotEncoder(), ["c"]), remainder="passthrough")
    return [
        clone(XGBOOST_REGRESSOR).set_params(enable_categorical=True),
        clone(LIGHTGBM_REGRESSOR).set_params(min_data_per_group=5),
        HistGradientBoostingRegressor(max_iter=3),
        make_pipeline(encoder, FOREST_REGRESSOR),
    ]


def fit_clone(model, target, table=X):
    return clone(model).fit(table, TARGETS[target])


def enumerate_values(predict, table=X, **options):
    coalition_values = compute_coalition_values(predict, table[ROWS], table[BACKGROUND], **options)
    values = compute_values(coalition_values)
    assert abs(values).max() > 1e-2
    return values, coalition_values[0, 0]


def assert_matches_enumeration(model, predict, model_output, table=X, tolerance=1e-5, **options):
    expected_values, expected_base_value = enumerate_values(predict, table)
    explainer = TreeShapExplainer(model, table[BACKGROUND], model_output, **options)
    assert_allclose(explainer.shap_values(table[ROWS]), expected_values, tolerance)
    assert_allclose(explainer.expected_value, expected_base_value, tolerance)


def bind_positive_probability(model):
    return lambda rows: model.predict_proba(rows)[:, 1]


def skip_unknown_method(model):
    if "temperature" not in CalibratedClassifierCV.__doc__ and getattr(model, "method", None) == "temperature":
        pytest.skip("needs scikit-learn 1.8")


CLASSIFIERS = {
    **{
        f"{method} {name} {target} {ensemble=}": (make_calibration(model, method, ensemble), target)
        for method in ("sigmoid", "isotonic", "temperature")
        for name, model, target, ensemble in [
            ("xgboost", XGBOOST, "binary", True),
            ("lightgbm", LIGHTGBM, "classes", False),
            ("forest", RandomForestClassifier(3, random_state=0), "classes", True),
            ("forest", RandomForestClassifier(3, random_state=0), "text", False),
        ]
    },
    "fixed threshold": (FixedThresholdClassifier(add_scaler(XGBOOST), threshold=0.9), "binary"),
    "tuned threshold": (TunedThresholdClassifierCV(make_calibration(BOOSTING), cv=2, thresholds=3), "text"),
    "one vs rest": (OneVsRestClassifier(XGBOOST), "classes"),
    "one vs rest of forests": (OneVsRestClassifier(FOREST), "classes"),
    "binary one vs rest": (OneVsRestClassifier(LIGHTGBM), "text"),
    "multilabel one vs rest": (OneVsRestClassifier(BOOSTING), "multilabel"),
    "voting": (make_voting(XGBOOST, "drop", add_scaler(FOREST), LIGHTGBM, weights=[1, 5, 2, 3]), "classes"),
    "voting of forest pipelines": (make_voting(add_scaler(FOREST), FOREST), "text"),
    "bagging": (BaggingClassifier(BOOSTING, 3, max_features=3, bootstrap_features=True, random_state=0), "binary"),
    "bagging of pipelines": (BaggingClassifier(add_scaler(FOREST), 3, max_features=3, random_state=0), "classes"),
    "stack": (make_stack(XGBOOST, "drop", FOREST), "text"),
    "stack with passthrough": (make_stack(LIGHTGBM, FOREST, passthrough=True), "binary"),
    "multiclass stack with passthrough": (
        make_stack(BOOSTING, final_estimator=add_scaler(LogisticRegression()), passthrough=True),
        "classes",
    ),
    "stack of decision functions": (
        make_stack(BOOSTING, AdaBoostClassifier(n_estimators=3), stack_method="decision_function"),
        "classes",
    ),
    "stack with one-vs-rest final estimator": (
        make_stack(FOREST, final_estimator=SGDClassifier("log_loss", alpha=0.1, random_state=0)),
        "classes",
    ),
    "nested": (
        add_scaler(
            FixedThresholdClassifier(
                make_calibration(make_voting(GridSearchCV(XGBOOST, {"max_depth": [2]}, cv=2), make_stack(BOOSTING)))
            )
        ),
        "binary",
    ),
}
REGRESSORS = {
    "scaled target": (TransformedTargetRegressor(XGBOOST_REGRESSOR, transformer=StandardScaler()), "two real"),
    "log target": (make_log_target(add_scaler(LIGHTGBM_REGRESSOR)), "positive"),
    "power target": (TransformedTargetRegressor(BOOSTING_REGRESSOR, transformer=PowerTransformer()), "positive"),
    "square root target": (
        TransformedTargetRegressor(FOREST_REGRESSOR, func=np.sqrt, inverse_func=np.square),
        "positive",
    ),
    "multi-output": (MultiOutputRegressor(LIGHTGBM_REGRESSOR), "two real"),
    "multi-output of pipelines": (MultiOutputRegressor(add_scaler(XGBOOST_REGRESSOR)), "two real"),
    "voting with links": (
        VotingRegressor(
            name_members(
                clone(XGBOOST_REGRESSOR).set_params(objective="count:poisson"),
                make_log_target(VotingRegressor(name_members(FOREST_REGRESSOR, LIGHTGBM_REGRESSOR))),
            )
        ),
        "positive",
    ),
    "bagging": (BaggingRegressor(add_scaler(XGBOOST_REGRESSOR), 3, max_features=2, random_state=0), "real"),
    "stack": (make_regression_stack(FOREST_REGRESSOR, XGBOOST_REGRESSOR), "real"),
    "stack with passthrough": (add_scaler(make_regression_stack(LIGHTGBM_REGRESSOR, passthrough=True)), "real"),
    "stack with a log link": (
        make_regression_stack(FOREST_REGRESSOR, final_estimator=PoissonRegressor(), passthrough=True),
        "positive",
    ),
    "log target of a stack": (
        make_log_target(make_regression_stack(FOREST_REGRESSOR, final_estimator=Ridge(), passthrough=True)),
        "positive",
    ),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier_values_are_those_of_predict_proba(name):
    skip_unknown_method(CLASSIFIERS[name][0])
    model = fit_clone(*CLASSIFIERS[name])
    assert_matches_enumeration(model, model.predict_proba, "predict_proba")


@pytest.mark.parametrize("name", REGRESSORS)
def test_regressor_values_are_those_of_predict(name):
    model = fit_clone(*REGRESSORS[name])
    assert_matches_enumeration(model, model.predict, "predict")


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ["isotonic forest classes ensemble=True", "stack with passthrough"])
def test_composed_links_run_on_every_back_end(name, dtype):
    model = fit_clone(*CLASSIFIERS[name])
    tolerance = 1e-9 if dtype == "float64" else 1e-6
    assert_matches_enumeration(model, model.predict_proba, "predict_proba", tolerance=tolerance, dtype=dtype)


@pytest.mark.parametrize(
    ("model", "target", "unit", "compute_raw_output"),
    [
        (make_calibration(BOOSTING), "binary", "log-odds", lambda model, rows: logit(model.predict_proba(rows)[:, 1])),
        (OneVsRestClassifier(BOOSTING), "classes", "log-odds", lambda model, rows: model.decision_function(rows)),
        (
            make_stack(FOREST, final_estimator=RidgeClassifier()),
            "classes",
            "margin",
            lambda model, rows: model.decision_function(rows),
        ),
        (*REGRESSORS["log target"], "log prediction", lambda model, rows: np.log(model.predict(rows))),
        (*REGRESSORS["power target"], "transformed target", lambda model, rows: model.regressor_.predict(rows)),
        (*REGRESSORS["scaled target"], "prediction", lambda model, rows: model.predict(rows)),
        (*REGRESSORS["bagging"], "prediction", lambda model, rows: model.predict(rows)),
    ],
)
def test_linear_raw_output_needs_no_background(model, target, unit, compute_raw_output):
    model = fit_clone(model, target)
    assert_matches_enumeration(model, lambda rows: compute_raw_output(model, rows), "raw")
    explainer = TreeShapExplainer(model)
    assert explainer.unit_ == unit
    assert_allclose(explainer.shap_values(X).sum(axis=1) + explainer.expected_value, compute_raw_output(model, X), 1e-5)


def test_path_dependent_values_are_the_weighted_sum_of_the_members():
    model = fit_clone(make_regression_stack(add_scaler(FOREST_REGRESSOR), XGBOOST_REGRESSOR), "real")
    member_values = [TreeShapExplainer(member).shap_values(X) for member in model.estimators_]
    expected = np.tensordot(model.final_estimator_.coef_, member_values, 1)
    assert_allclose(TreeShapExplainer(model).shap_values(X), expected)


def test_binary_soft_voting_has_both_classes_and_their_loss():
    model = fit_clone(make_voting(XGBOOST, LIGHTGBM), "binary")
    assert_matches_enumeration(model, model.predict_proba, "raw")
    expected = enumerate_values(lambda rows: -np.log(model.predict_proba(rows)[:, 0]))[0]
    assert_allclose(TreeShapExplainer(model, X[BACKGROUND], "log_loss").shap_values(X[ROWS], [0] * 4), expected, 1e-5)


def test_nonlinear_decision_function_needs_a_background():
    model = fit_clone(*CLASSIFIERS["stack"])
    assert_matches_enumeration(model, model.decision_function, "raw")
    with pytest.raises(ValueError, match="needs a background"):
        TreeShapExplainer(model).shap_values(X)


@pytest.mark.parametrize(
    "name", ["isotonic forest text ensemble=False", "sigmoid xgboost binary ensemble=True", "one vs rest of forests"]
)
def test_raw_output_that_is_no_sum_of_trees_names_probability(name):
    with pytest.raises(ValueError, match="model_output='probability'"):
        TreeShapExplainer(fit_clone(*CLASSIFIERS[name]), X[BACKGROUND]).shap_values(X)


def test_saturated_probabilities_follow_the_clipping_of_the_calibration():
    saturated = fit_clone(clone(XGBOOST).set_params(learning_rate=30, n_estimators=1), "binary")
    assert saturated.predict(X, output_margin=True).min() < -20
    model = CalibratedClassifierCV(FrozenEstimator(saturated)).fit(X, TARGETS["binary"])
    assert_matches_enumeration(model, bind_positive_probability(model), "probability", tolerance=1e-3)


@pytest.mark.parametrize(
    ("member", "target", "names"),
    [
        (XGBOOST, "multilabel", ["target0_1", "target1_1", "target2_1"]),
        (LIGHTGBM, "two labels", ["target0_0", "target0_1", "target0_2", "target1_2"]),
        (FOREST, "two labels", ["target0_0", "target0_1", "target0_2", "target1_1", "target1_2"]),
    ],
)
def test_multi_output_classifier_has_its_members_outputs_side_by_side(member, target, names):
    model = fit_clone(MultiOutputClassifier(member), target)
    all_names = [f"target{index}_{label}" for index, labels in enumerate(model.classes_) for label in labels]
    columns = [all_names.index(name) for name in names]
    assert_matches_enumeration(model, lambda rows: np.hstack(model.predict_proba(rows))[:, columns], "probability")
    assert list(TreeShapExplainer(model)(X[ROWS]).output_names) == names


@pytest.mark.filterwarnings("ignore:Label")
def test_one_vs_rest_label_without_examples_has_zero_values():
    model = OneVsRestClassifier(BOOSTING).fit(X, TARGETS["multilabel"] * [1, 0, 1])
    assert_matches_enumeration(model, model.predict_proba, "probability")
    assert_matches_enumeration(model, model.decision_function, "raw")


def test_bagged_members_that_missed_a_class_are_aligned():
    labels = np.where(np.arange(len(X)) < 6, 0, TARGETS["classes"] + 1)
    model = BaggingClassifier(add_scaler(BOOSTING), 4, max_samples=30, random_state=0).fit(X, labels)
    assert len({len(member.classes_) for member in model.estimators_}) == 2
    assert_matches_enumeration(model, model.predict_proba, "probability")


@pytest.mark.parametrize(
    "class_name",
    ["BalancedBaggingClassifier", "BalancedRandomForestClassifier", "EasyEnsembleClassifier", "RUSBoostClassifier"],
)
def test_imbalanced_learn_ensembles_have_the_values_of_predict_proba(class_name):
    model = getattr(pytest.importorskip("imblearn.ensemble"), class_name)(n_estimators=3, random_state=0)
    model.fit(X, REAL > 2)
    assert_matches_enumeration(model, model.predict_proba, "predict_proba")


@pytest.mark.parametrize("one_hot_max_size", [1, 10])
def test_catboost_members_have_their_own_categorical_splits(one_hot_max_size):
    catboost = pytest.importorskip("catboost")
    options = {"one_hot_max_size": one_hot_max_size, "max_ctr_complexity": 1, "allow_writing_files": False}
    member = catboost.CatBoostClassifier(6, 0.5, 3, cat_features=("c",), thread_count=1, verbose=0, **options)
    model = CalibratedClassifierCV(make_voting(member, LIGHTGBM), cv=2).fit(CATEGORICAL, TARGETS["binary"])
    assert_matches_enumeration(model, bind_positive_probability(model), "probability", CATEGORICAL)


@require_version(xgb, 3, 1)
@pytest.mark.parametrize("member_indices", [[0], [0, 1, 2, 3]])
def test_members_read_categories_in_frames_and_dicts(member_indices):
    members = [make_categorical_members()[index] for index in member_indices]
    model = fit_clone(make_regression_stack(*members, final_estimator=Ridge(100)), "real", CATEGORICAL)
    assert_matches_enumeration(model, model.predict, "raw", CATEGORICAL)
    explainer = TreeShapExplainer(model)
    records = CATEGORICAL.iloc[ROWS, ::-1].to_dict("records")
    assert_allclose(explainer.shap_values(records), explainer.shap_values(CATEGORICAL[ROWS]))
    assert_allclose(explainer(records[0]).data, CATEGORICAL.to_numpy(float)[0])
    assert_allclose(explainer.predict(records), model.predict(CATEGORICAL[ROWS]))


@pytest.mark.any_backend
@pytest.mark.parametrize("table", [X, X.to_numpy()], ids=["frame", "array"])
def test_passthrough_columns_of_dicts_are_matched_by_name(table):
    model = fit_clone(make_regression_stack(LIGHTGBM_REGRESSOR, passthrough=True), "real", table)
    records = X.iloc[:, ::-1].to_dict("records")
    explainer = TreeShapExplainer(model, records[BACKGROUND], feature_names=X.columns)
    assert_allclose(explainer.shap_values(records[ROWS]), enumerate_values(model.predict, table)[0], 1e-9)


def test_sampled_values_of_a_composite_are_within_the_tolerance():
    table = np.random.default_rng(1).normal(size=(300, 24))
    members = [clone(member).set_params(n_estimators=30) for member in (XGBOOST, LIGHTGBM)]
    model = make_voting(*members).fit(table, (table.sum(axis=1) > 0).astype(int))
    actual, *member_explanations = (
        TreeShapExplainer(each, table[BACKGROUND], "predict_proba", link_rtol=rtol)(table[ROWS])
        for each, rtol in [(model, 0.02), *((member, 0.005) for member in model.estimators_)]
    )
    expected = np.mean([explanation.values for explanation in member_explanations], axis=0)
    assert actual.error_std.any()
    assert np.linalg.norm(actual.values - expected) < 0.03 * np.linalg.norm(expected)
    assert_allclose(actual.values.sum(axis=1) + actual.base_values, model.predict_proba(table[ROWS]), 1e-6)


@pytest.mark.parametrize("output", [0, 1])
def test_soft_voting_gives_one_selected_class(output):
    model = fit_clone(make_voting(BOOSTING, LIGHTGBM, weights=[1, 3]), "binary")
    expected = compute_values(compute_coalition_values(model.predict_proba, X[ROWS], X[BACKGROUND]))[..., output]
    assert_allclose(
        TreeShapExplainer(model, X[BACKGROUND], "probability", output=output).shap_values(X[ROWS]), expected
    )


def test_members_keep_their_own_reading_of_sparse_input():
    table = csr_array(X.where(X > 0, 0).to_numpy())
    model = fit_clone(make_voting(XGBOOST, FOREST), "binary", table)
    explainer = TreeShapExplainer(model, table[BACKGROUND], "probability")
    totals = explainer.shap_values(table[:50]).sum(axis=1) + explainer.expected_value
    assert_allclose(totals, model.predict_proba(table[:50]), 1e-6)


def test_interactions_weights_groups_and_output_apply_to_a_composite():
    model = fit_clone(*CLASSIFIERS["stack"])
    weights = np.arange(1.0, 8)
    coalition_values = compute_coalition_values(model.predict_proba, X[ROWS], X[BACKGROUND], weights, [0, 1, 0, 2])
    options = {"background_weight": weights, "feature_groups": {"ac": ["a", "c"]}, "output": "no"}
    explainer = TreeShapExplainer(model, X[BACKGROUND], "probability", **options)
    assert_allclose(explainer.shap_interaction_values(X[ROWS]), compute_interactions(coalition_values)[..., 0], 1e-6)
    assert_allclose(explainer.importances(X[ROWS]), abs(compute_values(coalition_values)[..., 0]).mean(axis=0), 1e-6)


@pytest.mark.parametrize("name", ["voting", "stack", "power target"])
def test_losses_are_those_of_the_outermost_prediction(name):
    estimator, target = (CLASSIFIERS | REGRESSORS)[name]
    model = fit_clone(estimator, target)
    labels = TARGETS[target][ROWS]

    def compute_losses(rows):
        """Return the loss of each row under each of `labels`."""
        if name in REGRESSORS:
            return (model.predict(rows)[:, None] - labels) ** 2
        return -np.log(model.predict_proba(rows)[:, model.classes_.searchsorted(labels)])

    values, base_values = enumerate_values(compute_losses)
    explanation = TreeShapExplainer(model, X[BACKGROUND], "log_loss")(X[ROWS], labels)
    assert_allclose(explanation.values, np.einsum("ifi->if", values), 1e-5)
    assert_allclose(explanation.base_values, base_values, 1e-5)


def test_tree_explainer_gives_shapley_values_of_a_composite():
    model = fit_clone(*CLASSIFIERS["voting"])
    explainer = TreeExplainer(model, X[BACKGROUND], "probability")
    assert_allclose(explainer.shap_values(X[ROWS]), enumerate_values(model.predict_proba)[0], 1e-6)
    assert_allclose(explainer.model.predict(X[ROWS]), model.predict_proba(X[ROWS]), 1e-6)


def test_rescaled_values_add_up_to_the_probability():
    model = fit_clone(*CLASSIFIERS["isotonic lightgbm classes ensemble=False"])
    explainer = TreeShapExplainer(model, X[BACKGROUND], "probability", link_method="rescale")
    assert_allclose(explainer.shap_values(X).sum(axis=1) + explainer.expected_value, model.predict_proba(X), 1e-8)


@pytest.mark.any_backend
def test_mixed_columns_of_the_same_name_are_one_player():
    model = fit_clone(make_pipeline(PCA(2), make_voting(XGBOOST, LIGHTGBM)), "binary")
    explanation = TreeShapExplainer(model, X[BACKGROUND], "probability")(X[ROWS])
    components = model[0].transform(X)
    assert explanation.feature_names == ["pca0", "pca1"]
    assert_allclose(explanation.data, components[ROWS])
    assert_allclose(explanation.values, enumerate_values(model[1].predict_proba, components)[0], 1e-6)


@pytest.mark.any_backend
def test_member_step_that_reads_other_rows_sees_the_whole_table():
    centering = FunctionTransformer(lambda rows: rows - rows.mean())
    model = fit_clone(make_regression_stack(make_pipeline(centering, FOREST_REGRESSOR), XGBOOST_REGRESSOR), "real")
    explainer = TreeShapExplainer(model)
    assert_allclose(explainer.shap_values(X[:99]).sum(axis=1) + explainer.expected_value, model.predict(X[:99]), 1e-6)


@pytest.mark.any_backend
def test_unfitted_composite_is_trained_and_keeps_its_decision_rule():
    estimator = add_scaler(FixedThresholdClassifier(make_voting(add_scaler(XGBOOST), LIGHTGBM), threshold=0.8))
    explainer = TreeShapExplainer(estimator, X[BACKGROUND], "probability", output=1)
    with pytest.raises(NotFittedError):
        explainer.shap_values(X)
    model = explainer.fit(X, TARGETS["binary"]).model_
    np.testing.assert_array_equal(explainer.predict(X), model.predict(X))
    assert_allclose(explainer.transform(X).sum(axis=1) + explainer.expected_value, model.predict_proba(X)[:, 1], 1e-6)
    explanation = cross_val_shap(clone(explainer), X, TARGETS["binary"], cv=KFold(2))
    fold_model = clone(estimator).fit(X[:120], TARGETS["binary"][:120])
    totals = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(totals[120:], fold_model.predict_proba(X[120:])[:, 1], 1e-6)


@pytest.mark.any_backend
def test_explainer_is_unchanged_by_refits_and_pickling():
    pipeline = fit_clone(add_scaler(XGBOOST), "binary")
    model = CalibratedClassifierCV(FrozenEstimator(pipeline), method="isotonic").fit(X, TARGETS["binary"])
    expected_values = enumerate_values(bind_positive_probability(model))[0]
    expected_probabilities = model.predict_proba(X)
    explainer = TreeShapExplainer(model, X[BACKGROUND], "probability")
    pipeline.fit(3 * X, 1 - TARGETS["binary"])
    model.fit(X, TARGETS["binary"])
    for each in (explainer, pickle.loads(pickle.dumps(explainer))):
        assert_allclose(each.shap_values(X[ROWS]), expected_values, 1e-5)
        assert_allclose(each.predict_proba(X), expected_probabilities)


@pytest.mark.any_backend
def test_dask_partitions_have_the_values_of_the_frame():
    dask_dataframe = pytest.importorskip("dask.dataframe")
    explainer = TreeShapExplainer(fit_clone(*CLASSIFIERS["voting"]), X[BACKGROUND], "probability")
    values = explainer.shap_values(dask_dataframe.from_pandas(X[:20], npartitions=2)).compute()
    assert_allclose(values, explainer.shap_values(X[:20]))


@pytest.mark.any_backend
def test_compare_models_uses_the_probability_of_composites():
    models = {
        name: fit_clone(CLASSIFIERS[name][0], "text") for name in ("stack", "isotonic forest text ensemble=False")
    }
    comparison = compare_models(models, X[ROWS], data=X[BACKGROUND])
    assert comparison.unit == "probability"
    for name, model in models.items():
        assert_allclose(comparison.values[name], enumerate_values(bind_positive_probability(model))[0], 1e-6)


@pytest.mark.any_backend
def test_composite_is_saved_only_if_its_trees_reproduce_it(tmp_path):
    model = fit_clone(make_log_target(XGBOOST_REGRESSOR), "positive")
    TreeShapExplainer(model, X[BACKGROUND], "predict").save(tmp_path / "explainer")
    loaded = TreeShapExplainer.load(tmp_path / "explainer")
    assert_allclose(loaded.shap_values(X[ROWS]), enumerate_values(model.predict)[0], 1e-6)
    with pytest.raises(UnsupportedModelError, match="meta-estimator"):
        TreeShapExplainer(fit_clone(*REGRESSORS["power target"])).save(tmp_path / "explainer")


class ShiftedCalibration(CalibratedClassifierCV):
    def predict_proba(self, X):
        return super().predict_proba(X) + np.outer(np.asarray(X)[:, 0] > 2.5, [-1e-3, 1e-3])


@pytest.mark.any_backend
def test_overridden_prediction_fails_the_check_on_any_row():
    model = fit_clone(ShiftedCalibration(BOOSTING, cv=2), "binary")
    explainer = TreeShapExplainer(model, X[BACKGROUND], "probability")
    with pytest.raises(SelfCheckError, match=r"row 9 of X.*ShiftedCalibration\.predict_proba"):
        explainer.shap_values(X.assign(a=3.0 * (np.arange(len(X)) == 9)))


@pytest.mark.any_backend
def test_changed_final_estimator_fails_the_check(monkeypatch):
    explainer = TreeShapExplainer(fit_clone(*REGRESSORS["stack with passthrough"]), None, "raw")
    predict = StackingRegressor.predict
    monkeypatch.setattr(StackingRegressor, "predict", lambda self, rows: predict(self, rows) + 1e-3)
    with pytest.raises(SelfCheckError, match=r"Pipeline\.predict"):
        explainer.set_params(data=X[BACKGROUND]).shap_values(X)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("model", "target", "reason"),
    [
        (make_calibration(LogisticRegression()), "binary", r"LogisticRegression in its calibrated_classifiers_\[0\]"),
        (
            make_log_target(VotingRegressor(name_members(FOREST_REGRESSOR, add_scaler(LinearRegression())))),
            "positive",
            r"LinearRegression in its regressor_\.estimators_\[1\]",
        ),
        (make_stack(FOREST, final_estimator=BOOSTING), "binary", "final_estimator_, a GradientBoostingClassifier"),
        (make_stack(FOREST, stack_method="predict"), "binary", r"predict of its estimators_\[0\]"),
        (MultiOutputClassifier(VotingClassifier(name_members(FOREST))), "multilabel", r"estimators_\[0\]: hard voting"),
        (OneVsOneClassifier(FOREST), "classes", r"OneVsOneClassifier.*RandomForestClassifier in its estimators_\[0\]"),
        (RegressorChain(FOREST_REGRESSOR), "two real", r"RandomForestRegressor in its estimators_\[0\]"),
    ],
)
def test_rejection_names_the_part_at_fault(model, target, reason):
    with pytest.raises(UnsupportedModelError, match=reason):
        TreeShapExplainer(fit_clone(model, target)).shap_values(X)


@pytest.mark.any_backend
@pytest.mark.parametrize("arguments", [{"tree_limit": 2}, {"base_margin": np.zeros(len(X))}])
def test_tree_arguments_apply_only_to_one_unchanged_member(arguments):
    booster = fit_clone(XGBOOST, "binary")
    expected = TreeShapExplainer(booster).base_values(X, **arguments)
    assert_allclose(TreeShapExplainer(FixedThresholdClassifier(booster)).base_values(X, **arguments), expected)
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} has no meaning for a CalibratedClassifierCV"):
        TreeShapExplainer(fit_clone(make_calibration(BOOSTING), "binary")).shap_values(X, **arguments)


@pytest.mark.any_backend
def test_passthrough_value_outside_the_range_is_rejected():
    explainer = TreeShapExplainer(fit_clone(*REGRESSORS["stack with passthrough"]), X[BACKGROUND])
    with pytest.raises(ValueError, match="outside the supported range"):
        explainer.shap_values(X.assign(a=1e9))
