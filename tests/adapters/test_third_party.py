"""Models of the libraries in the dependency group "third-party". Each test is skipped without its library.

Expected values are enumerated through the model's own prediction, or are the library's own contributions.
"""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor, IsolationForest, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skshap import SelfCheckError, TreeExplainer, TreeShapExplainer, UnsupportedModelError
from tests.support import oracle
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4))
Y = 2 * X[:, 0] - X[:, 1] + 1.5 * X[:, 0] * X[:, 2] + 0.3 * RNG.normal(size=len(X))
X_MISSING = np.where(RNG.random(X.shape) < 0.15, np.nan, X)
FRAME = pd.DataFrame(X, columns=list("abcd"))
CATEGORICAL_FRAME = FRAME.assign(d=pd.Categorical(np.array(list("uvwxy"))[np.argsort(X[:, 0]).argsort() * 7 // 840]))
GROUPS = np.array(["control", "email", "phone"])[RNG.integers(3, size=len(X))]
SURVIVAL = np.rec.fromarrays([RNG.random(len(X)) < 0.8, 1 + RNG.exponential(np.exp(-0.5 * Y))], names="event,time")
FOREST = {"n_estimators": 4, "max_depth": 3, "random_state": 0}
BOOSTER = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}


def assert_matches_enumeration(model, predict, table=X, explainer_class=TreeShapExplainer, tolerance=1e-9, **options):
    rows, background = table[:5], table[100:108]
    coalition_values = oracle.compute_coalition_values(predict, rows, background)
    expected = oracle.compute_values(coalition_values)
    assert abs(expected).max() > 1e-3
    explainer = pickle.loads(pickle.dumps(explainer_class(model, background, **options)))
    assert_allclose(explainer.shap_values(rows), expected, tolerance)
    assert_allclose(np.ravel(explainer.expected_value), np.ravel(coalition_values[0, 0]), tolerance)


def assert_adds_up(model, expected, table=X, tolerance=1e-9, **options):
    explanation = TreeShapExplainer(model, **options)(table)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, expected, tolerance)


def compute_mean_path_length(forest, rows):
    count = forest.max_samples_
    return -np.log2(-forest.score_samples(rows)) * (2 * (np.log(count - 1) + np.euler_gamma) - 2 * (count - 1) / count)


def train_ngboost(class_name, target, table=X, **parameters):
    cls = getattr(pytest.importorskip("ngboost"), class_name)
    return cls(n_estimators=5, learning_rate=0.3, verbose=False, random_state=0, **parameters).fit(table, target)


@pytest.mark.parametrize("table", [X, X_MISSING], ids=["complete", "missing"])
def test_ngboost_outputs_are_the_distribution_parameters(table):
    model = train_ngboost("NGBRegressor", Y, table, col_sample=0.75)
    assert_matches_enumeration(model, model.pred_param, table)
    assert_matches_enumeration(model, model.predict, table, output=0)


def test_ngboost_model_output_selects_a_parameter_as_in_shap():
    model = train_ngboost("NGBRegressor", Y, FRAME)
    assert_matches_enumeration(model, model.predict, FRAME, TreeExplainer)
    assert_matches_enumeration(model, lambda rows: model.pred_param(rows)[:, 1], X, TreeExplainer, model_output=1)
    assert_allclose(TreeExplainer(model, model_output=0).model.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="model_output must be .* below 2, not 2"):
        TreeExplainer(model, model_output=2)


@pytest.mark.parametrize("class_count", [2, 3])
def test_ngboost_classifier_adds_up_to_its_probabilities(class_count):
    distribution = pytest.importorskip("ngboost.distns").k_categorical(class_count)
    model = train_ngboost("NGBClassifier", np.digitize(Y, [0, 1][: class_count - 1]), Dist=distribution)
    assert_adds_up(model, model.predict_proba(X[:9]), X[:9], data=X[-9:], model_output="predict_proba")
    assert_matches_enumeration(model, lambda rows: model.pred_param(rows)[:, 0], X, TreeExplainer, model_output=0)


def test_ngboost_with_linear_base_learner_is_rejected():
    with pytest.raises(UnsupportedModelError, match="base learner is Ridge"):
        TreeShapExplainer(train_ngboost("NGBRegressor", Y, Base=Ridge()))


def test_ngboost_in_a_pipeline_is_explained_in_the_raw_columns():
    ngboost = pytest.importorskip("ngboost")
    model = make_pipeline(StandardScaler(), ngboost.NGBRegressor(n_estimators=5, learning_rate=0.3, verbose=False))
    with pytest.raises(NotFittedError):
        TreeExplainer(model)
    assert_matches_enumeration(model.fit(FRAME, Y), model.predict, FRAME, output=0)


@pytest.mark.parametrize("table", [X_MISSING, CATEGORICAL_FRAME], ids=["missing", "categories"])
@pytest.mark.parametrize("has_random_effects", [False, True])
def test_gpboost_values_equal_its_own_contributions(table, has_random_effects):
    gpboost = pytest.importorskip("gpboost")
    gp_model = (
        gpboost.GPModel(group_data=np.arange(len(X)) % 10, num_parallel_threads=1) if has_random_effects else None
    )
    parameters = {"objective": "regression", "num_leaves": 6, "num_threads": 1, "verbose": -1}
    model = gpboost.train(parameters, gpboost.Dataset(table, Y), num_boost_round=5, gp_model=gp_model)
    expected = model.predict(table, pred_contrib=True, ignore_gp_model=True)
    explainer = pickle.loads(pickle.dumps(TreeShapExplainer(model)))
    assert_allclose(explainer.shap_values(table), expected[:, :-1])
    assert_allclose(explainer.expected_value, expected[0, -1])
    assert explainer.unit_ == ("fixed effect" if has_random_effects else "prediction")


def test_gpboost_estimator_adds_up_to_its_probability():
    gpboost = pytest.importorskip("gpboost")
    model = gpboost.GPBoostClassifier(**BOOSTER, verbose=-1).fit(X, Y > 0)
    assert_adds_up(model, model.predict_proba(X[:9])[:, 1], X[:9], data=X[-9:], model_output="probability")


def test_pyod_iforest_has_the_values_of_its_mean_path_length():
    model = pytest.importorskip("pyod.models.iforest").IForest(n_estimators=4, max_features=3, random_state=0).fit(X)
    assert_matches_enumeration(model, lambda rows: compute_mean_path_length(model.detector_, rows))


@pytest.mark.parametrize("class_name", ["RandomForestRegressor", "ExtraTreesRegressor"])
def test_skopt_forest_has_the_values_of_its_mean(class_name):
    model = getattr(pytest.importorskip("skopt.learning"), class_name)(**FOREST).fit(X, Y)
    assert_matches_enumeration(model, model.predict)


def test_econml_regression_forest_and_its_trees_have_the_values_of_predict():
    model = pytest.importorskip("econml.grf").RegressionForest(**FOREST, n_jobs=1).fit(X, np.c_[Y, X[:, 3]])
    assert_matches_enumeration(model, model.predict)
    assert_matches_enumeration(model[0], model[0].predict)
    assert_adds_up(model, model.predict(FRAME), FRAME)


def test_econml_causal_forest_is_rejected_but_not_its_trees():
    treatment = GROUPS != "control"
    model = pytest.importorskip("econml.grf").CausalForest(**FOREST, n_jobs=1).fit(X, treatment, Y * treatment)
    with pytest.raises(UnsupportedModelError, match="moment equation"):
        TreeShapExplainer(model)
    assert_matches_enumeration(model[0], lambda rows: model[0].predict(rows)[:, 0])


@pytest.mark.parametrize("class_name", ["CausalTreeRegressor", "CausalRandomForestRegressor"])
def test_causalml_outputs_are_the_outcomes_of_the_groups(class_name):
    cls = getattr(pytest.importorskip("causalml.inference.tree"), class_name)
    parameters = {"n_estimators": 4, "n_jobs": 1} if "Forest" in class_name else {}
    model = cls(
        control_name="control", max_depth=3, min_samples_leaf=10, min_group_samples=2, random_state=0, **parameters
    )
    model.fit(X=X, treatment=GROUPS, y=X[:, 3] + Y * (GROUPS == "email"))
    assert_matches_enumeration(model, lambda rows: model.predict(rows, with_outcomes=True)[:, :3])
    explanation = TreeShapExplainer(model)(X)
    assert list(explanation.output_names) == ["control", "email", "phone"]
    outcomes = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(outcomes[:, 1:] - outcomes[:, :1], model.predict(X))


def test_causalml_uplift_models_have_the_values_of_the_response_rates():
    module = pytest.importorskip("causalml.inference.tree")
    data = {"X": X, "treatment": GROUPS, "y": (Y * (GROUPS == "email") + X[:, 3] > 0) * 1}
    parameters = {"control_name": "control", "max_depth": 3, "min_samples_leaf": 30, "random_state": 0}
    tree = module.UpliftTreeClassifier(**parameters)
    tree.fit(**data)
    assert_matches_enumeration(tree, tree.predict)
    forest = module.UpliftRandomForestClassifier(n_estimators=3, n_jobs=1, **parameters)
    forest.fit(**data)
    assert_matches_enumeration(
        forest, lambda rows: forest.predict(rows, full_output=True)[["control", "email", "phone"]]
    )


@pytest.mark.parametrize("low_memory", [False, True])
@pytest.mark.parametrize("class_name", ["RandomSurvivalForest", "ExtraSurvivalTrees"])
def test_survival_forest_and_its_trees_have_the_values_of_the_risk_score(class_name, low_memory):
    cls = getattr(pytest.importorskip("sksurv.ensemble"), class_name)
    table = X_MISSING if class_name == "RandomSurvivalForest" else X
    frame = pd.DataFrame(table, columns=list("abcd"))
    model = cls(**FOREST, low_memory=low_memory).fit(frame, SURVIVAL)
    assert_matches_enumeration(model, model.predict, frame)
    assert_matches_enumeration(model[0], model[0].predict, table)


@pytest.mark.parametrize("parameters", [{}, {"dropout_rate": 0.3}, {"loss": "squared"}, {"loss": "ipcwls"}], ids=str)
def test_survival_boosting_adds_up_to_predict(parameters):
    cls = pytest.importorskip("sksurv.ensemble").GradientBoostingSurvivalAnalysis
    model = cls(**FOREST, **parameters).fit(X, SURVIVAL)
    assert_matches_enumeration(
        model, lambda rows: np.log(model.predict(rows)) if "loss" in parameters else model.predict(rows)
    )
    assert_adds_up(model, model.predict(X[:9]), X[:9], data=X[-9:], model_output="predict")


def test_quantile_forest_is_not_explained_as_a_mean():
    model = pytest.importorskip("quantile_forest").RandomForestQuantileRegressor(**FOREST).fit(X, Y)
    with pytest.raises(SelfCheckError, match="differs from the model's own prediction"):
        TreeShapExplainer(model)


@pytest.fixture
def treelite():
    return pytest.importorskip("treelite")


def assert_matches_treelite(treelite, model, table=X_MISSING, model_output="predict"):
    """Compare the margins with enumeration, and `model_output` with Treelite's postprocessed prediction."""

    def predict(rows, pred_margin=True):
        return treelite.gtil.predict(model, rows, nthread=1, pred_margin=pred_margin).squeeze()

    assert_matches_enumeration(model, predict, table, TreeExplainer, 1e-5)
    if model_output:
        assert_adds_up(model, predict(table[:9], False), table[:9], 1e-5, data=table[-9:], model_output=model_output)


@pytest.mark.parametrize(
    ("class_name", "parameters", "target", "model_output"),
    [
        ("XGBRegressor", {"objective": "count:poisson"}, abs(Y), "predict"),
        ("XGBRegressor", {}, np.c_[Y, X[:, 3]], "predict"),
        ("XGBRegressor", {"multi_strategy": "multi_output_tree"}, np.c_[Y, X[:, 3]], "predict"),
        ("XGBClassifier", {}, Y > 0, "probability"),
        ("XGBClassifier", {}, np.digitize(Y, [-1, 1]), "probability"),
    ],
)
def test_treelite_model_from_xgboost_matches_treelite(treelite, class_name, parameters, target, model_output):
    original = getattr(pytest.importorskip("xgboost"), class_name)(**BOOSTER, **parameters).fit(X_MISSING, target)
    model = treelite.frontend.from_xgboost(original.get_booster())
    assert_matches_treelite(treelite, model, model_output=model_output)
    for rows in (X_MISSING, sparse.csr_matrix(np.maximum(X, 0))):
        assert_allclose(TreeShapExplainer(model).shap_values(rows), TreeShapExplainer(original).shap_values(rows), 1e-6)


def test_treelite_model_matches_categories_by_label(treelite):
    xgboost = pytest.importorskip("xgboost")
    target = Y + 9 * CATEGORICAL_FRAME["d"].isin(["v", "y"])
    original = xgboost.XGBRegressor(**BOOSTER, enable_categorical=True).fit(CATEGORICAL_FRAME, target)
    rows = CATEGORICAL_FRAME.assign(d=CATEGORICAL_FRAME["d"].cat.reorder_categories(list("yxwvu")))
    assert_adds_up(treelite.frontend.from_xgboost(original.get_booster()), original.predict(rows), rows, 1e-5)


def test_treelite_model_from_lightgbm_matches_treelite(treelite):
    table = np.c_[X_MISSING[:, :3], CATEGORICAL_FRAME["d"].cat.codes]
    original = pytest.importorskip("lightgbm").LGBMClassifier(**BOOSTER, sigmoid=2, verbose=-1)
    original.fit(table, Y + 4 * (table[:, 3] == 1) > 0, categorical_feature=[3])
    model = treelite.frontend.from_lightgbm(original.booster_)
    assert_matches_treelite(treelite, model, table, "probability")
    assert_allclose(TreeShapExplainer(model).shap_values(table), original.predict(table, pred_contrib=True)[:, :-1])


def test_treelite_models_from_sklearn_match_treelite(treelite):
    import_model = treelite.sklearn.import_model
    assert_matches_treelite(treelite, import_model(RandomForestClassifier(**FOREST).fit(X, Y > 0)), X, "probability")
    assert_matches_treelite(treelite, import_model(HistGradientBoostingRegressor(max_iter=3).fit(X_MISSING, Y)))
    assert_matches_treelite(treelite, import_model(IsolationForest(n_estimators=3, random_state=0).fit(X)), X, None)
    forest = RandomForestClassifier(**FOREST).fit(X, np.c_[Y > 0, np.digitize(Y, [-1, 1])])
    assert_adds_up(import_model(forest), np.hstack(forest.predict_proba(X)))


def test_treelite_model_from_sklearn_rounds_its_input_only_as_in_shap(treelite):
    forest = RandomForestClassifier(1, bootstrap=False).fit([[3.0], [5.0]], [0, 1])
    model = treelite.sklearn.import_model(forest)
    rows = np.array([[4 + 1e-8]])
    assert_adds_up(model, [[0, 1]], rows)
    assert_allclose(TreeExplainer(model).model.predict(rows), forest.predict_proba(rows))


def build_treelite_stump(operator):
    from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

    metadata = Metadata(1, "kRegressor", False, 1, [1], (1, 1))
    builder = ModelBuilder(
        threshold_type="float32",
        leaf_output_type="float32",
        metadata=metadata,
        tree_annotation=TreeAnnotation(1, [0], [0]),
        postprocessor=PostProcessorFunc("identity"),
        base_scores=[0.0],
    )
    builder.start_tree()
    builder.start_node(0)
    builder.numerical_test(0, 0.5, default_left=True, opname=operator, left_child_key=1, right_child_key=2)
    builder.end_node()
    for key in (1, 2):
        builder.start_node(key)
        builder.leaf(float(key))
        builder.end_node()
    builder.end_tree()
    return builder.commit()


@pytest.mark.parametrize(
    ("operator", "expected"), [("<", [1, 2, 2, 1]), ("<=", [1, 1, 2, 1]), (">", [2, 2, 1, 1]), (">=", [2, 1, 1, 1])]
)
def test_treelite_operators_route_the_threshold_and_missing_values(treelite, operator, expected):
    rows = np.array([[0], [0.5], [1], [np.nan]])
    assert_adds_up(build_treelite_stump(operator), expected, rows, data=rows)


def test_treelite_equality_split_is_rejected(treelite):
    with pytest.raises(UnsupportedModelError, match="comparison operator"):
        TreeShapExplainer(build_treelite_stump("=="), [[0.0]])
