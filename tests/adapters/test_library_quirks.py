"""Labels, names and parameters are read as each library reads them. The model's own prediction is the oracle."""

import enum
import pickle
import threading
import warnings

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn.ensemble import BaggingRegressor, HistGradientBoostingRegressor, RandomForestRegressor, VotingRegressor
from sklearn.tree import DecisionTreeRegressor

from skshap import TreeExplainer, TreePaths, TreeShapExplainer, UnsupportedModelError
from tests.support.models import CAT, LGB, XGB, get_version, require_version
from tests.support.oracle import assert_allclose

X = np.random.default_rng(0).normal(size=(200, 3))
Y = 3 * X[:, 0] + X[:, 1] * X[:, 2]
FRAME = pd.DataFrame(X, columns=list("abc"))
CODES = np.digitize(X[:, 0], [-0.5, 0.5])
CATBOOST = {"iterations": 5, "depth": 3, "learning_rate": 0.5, **CAT}
XGBOOST = {"n_estimators": 5, "max_depth": 3, **XGB}
LIGHTGBM = {"n_estimators": 5, "learning_rate": 0.5, "min_child_samples": 3, **LGB}


@pytest.fixture
def catboost():
    return pytest.importorskip("catboost")


def assert_additive(model, rows, expected, *arguments, explainer_class=TreeShapExplainer):
    explainer = explainer_class(model, *arguments)
    assert_allclose(explainer.shap_values(rows).sum(axis=1) + explainer.expected_value, expected, 2e-6)


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


@pytest.mark.parametrize("dtype", [bool, object, "category", "boolean", "enum"])
def test_catboost_hashes_booleans_as_integers(catboost, dtype):
    flags = FRAME["a"] > 0
    frame = FRAME.assign(
        a=pd.Series([Level(flag) for flag in flags], dtype=object) if dtype == "enum" else flags.astype(dtype)
    )
    model = catboost.CatBoostRegressor(**CATBOOST, cat_features=["a"]).fit(frame, Y)
    assert_additive(model, frame, model.predict(frame))
    assert_additive(model, frame.to_numpy(), model.predict(frame))


def test_catboost_keeps_its_columns_after_drop_unused_features(catboost):
    frame = FRAME.assign(constant=0.0, last=0.0)[["a", "constant", "b", "c", "last"]]
    model = catboost.CatBoostRegressor(**CATBOOST).fit(frame, Y)
    model.drop_unused_features()
    assert_additive(model, frame, model.predict(frame))
    assert_additive(model, frame.to_numpy(), model.predict(frame))
    with pytest.raises(ValueError, match="order"):
        TreeShapExplainer(model).shap_values(frame[["b", "constant", "a", "c", "last"]])


def test_catboost_explains_the_declared_classes_that_have_rows(catboost):
    model = catboost.CatBoostClassifier(**CATBOOST, loss_function="MultiClass", class_names=list("wxyz"))
    model.fit(X, np.array(list("wxz"))[CODES])
    assert_additive(model, X, model.predict(X, "RawFormulaVal")[:, [0, 1, 3]])
    assert list(TreeShapExplainer(model)(X).output_names) == list("wxz")


def test_catboost_focal_loss_has_probabilities(catboost):
    model = catboost.CatBoostClassifier(**CATBOOST, loss_function="Focal:focal_alpha=0.3;focal_gamma=2").fit(X, Y > 0)
    assert_additive(model, X, model.predict_proba(X)[:, 1], X[:5], "probability")


def test_catboost_ranker_has_predictions(catboost):
    model = catboost.CatBoostRanker(**CATBOOST).fit(X, (Y > 0) * 1, group_id=np.arange(200) // 20)
    assert_additive(model, X, model.predict(X), X[:5], "predict")


def make_booster(library):
    if library == "catboost":
        return pytest.importorskip("catboost").CatBoostRegressor(**CATBOOST)
    return xgb.XGBRegressor(**XGBOOST) if library == "xgboost" else lgb.LGBMRegressor(**LIGHTGBM)


@pytest.mark.parametrize("library", ["xgboost", "catboost"])
def test_multiindex_columns_are_matched_as_the_library_spells_them(library):
    frame = FRAME.set_axis(pd.MultiIndex.from_tuples([("a", "min"), ("a", "max"), ("b", "min")]), axis=1)
    model = make_booster(library).fit(frame, Y)
    assert_additive(model, frame, model.predict(frame))
    with pytest.raises(ValueError, match="order"):
        TreeShapExplainer(model).shap_values(frame.iloc[:, ::-1])


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
@pytest.mark.parametrize(("training_order", "order"), [([2, 0, 1], [0, 1, 2]), ([0, 1, 2], [2, 0, 1])])
def test_numbered_columns_must_be_in_the_training_order(library, training_order, order):
    frame = pd.DataFrame(X)
    model = make_booster(library).fit(frame[training_order], Y)
    assert_additive(model, frame[training_order], model.predict(frame[training_order]))
    with pytest.raises(ValueError, match="order"):
        TreeShapExplainer(model).shap_values(frame[order])


@pytest.mark.parametrize("sentinel", [0, 1])
def test_xgboost_missing_applies_to_categories_as_in_the_library(sentinel):
    frame = FRAME.assign(a=pd.Categorical(np.array(list("xyz"))[CODES]), b=FRAME["b"].round())
    model = xgb.XGBRegressor(**XGBOOST, enable_categorical=True, missing=sentinel).fit(
        frame, Y + 2 * (frame["b"] == sentinel)
    )
    assert_additive(model, frame, model.predict(frame))
    codes = frame.assign(a=CODES).to_numpy()
    assert_additive(model, codes, model.predict(codes))
    if get_version(xgb) >= (3, 1):
        for rows in (frame.astype({"a": str}), frame.to_numpy(), frame.to_dict("records")):
            assert_additive(model, rows, model.predict(frame))


def test_xgboost_dmatrix_has_its_own_missing_value():
    rows = X.round()
    model = xgb.XGBRegressor(**XGBOOST, missing=1).fit(rows, Y)
    assert_additive(model, xgb.DMatrix(rows), model.get_booster().predict(xgb.DMatrix(rows)))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.int8])
def test_xgboost_reads_unsigned_labels(dtype):
    labels = np.array([1, np.iinfo(dtype).max - 9, np.iinfo(dtype).max], dtype)
    frame = FRAME.assign(a=pd.Categorical(labels[CODES]))
    model = xgb.XGBRegressor(**XGBOOST, enable_categorical=True).fit(frame, Y)
    assert_additive(model, frame, model.predict(frame))


@require_version(xgb, 3, 2)
def test_xgboost_poisson_accepts_a_base_score_of_zero():
    model = xgb.XGBRegressor(**XGBOOST, objective="count:poisson").fit(X, np.zeros(len(X)))
    assert_additive(model, X, model.predict(X, output_margin=True))


def test_xgboost_ranker_ignores_the_qid_column():
    frame = FRAME.assign(qid=np.arange(200) // 20)
    model = xgb.XGBRanker(**XGBOOST).fit(frame, Y > 0)
    assert_additive(model, frame, model.predict(frame))
    explanation = TreeShapExplainer(model)(frame[["qid", "a", "b", "c"]])
    assert explanation.feature_names == list("abc")
    assert_allclose(explanation.data, X)


@pytest.mark.filterwarnings("ignore:.*logitraw")
def test_xgboost_logitraw_has_probabilities():
    model = xgb.XGBClassifier(**XGBOOST, objective="binary:logitraw").fit(X, Y > 0)
    assert_additive(model, X, 1 / (1 + np.exp(-model.predict(X, output_margin=True))), X[:5], "probability")


def test_xgboost_booster_counts_the_rounds_after_a_stale_best_iteration():
    parameters = {"max_depth": 3, "nthread": 1}
    matrix = xgb.DMatrix(X, Y)
    validation = [(xgb.DMatrix(X, -Y), "validation")]
    stopped = xgb.train(parameters, matrix, 50, evals=validation, early_stopping_rounds=2, verbose_eval=False)
    booster = xgb.train(parameters, matrix, 10, xgb_model=stopped)
    assert (booster.best_iteration, booster.num_boosted_rounds()) == (0, 13)
    assert_additive(booster, X, booster.predict(matrix))
    assert_additive(booster, X, booster.predict(matrix, iteration_range=(0, 1)), explainer_class=TreeExplainer)


def change_xgboost_estimator():
    model = xgb.XGBRegressor(**XGBOOST).fit(X, Y)
    other = xgb.XGBRegressor(**XGBOOST).fit(X, -Y).get_booster().save_raw()
    return model, model.predict(X), lambda: model.load_model(other)


def change_xgboost_booster():
    matrix = xgb.DMatrix(X, Y)
    booster = xgb.train({"nthread": 1}, matrix, 2)
    return booster, booster.predict(matrix), lambda: booster.update(matrix, 2)


def change_lightgbm_booster():
    booster = lgb.train({"verbose": -1, "num_threads": 1}, lgb.Dataset(X, Y), 2, keep_training_booster=True)
    return booster, booster.predict(X), booster.update


def change_lightgbm_estimator():
    model = lgb.LGBMRegressor(**LIGHTGBM).fit(FRAME, Y)
    return model, model.predict(FRAME), lambda: model.booster_.set_leaf_output(0, 0, 99.0)


def change_catboost():
    model = make_booster("catboost").fit(X, Y)
    return model, model.predict(X), lambda: model.set_scale_and_bias(2, [1])


def change_voting_member():
    model = VotingRegressor([("a", xgb.XGBRegressor(**XGBOOST)), ("b", DecisionTreeRegressor(max_depth=2))]).fit(X, Y)
    return model, model.predict(X), lambda: model.estimators_[0].get_booster().update(xgb.DMatrix(X, Y), 5)


def change_forest():
    model = RandomForestRegressor(2, warm_start=True).fit(X, Y)
    return model, model.predict(X), lambda: model.set_params(n_estimators=4).fit(X, -Y)


@pytest.mark.parametrize(
    "make_case",
    [
        change_xgboost_estimator,
        change_xgboost_booster,
        change_lightgbm_booster,
        change_lightgbm_estimator,
        change_catboost,
        change_voting_member,
        change_forest,
    ],
)
def test_model_that_changes_after_construction_does_not_affect_the_explainer(make_case):
    model, expected, change_model = make_case()
    explainer = TreeShapExplainer(model)
    change_model()
    rows = FRAME if hasattr(model, "feature_name_") else X
    for copy in (pickle.loads(pickle.dumps(explainer)), explainer):
        assert_allclose(copy.shap_values(rows).sum(axis=1) + copy.expected_value, expected, 1e-6)
        if hasattr(model, "fit"):
            assert_allclose(copy.predict(rows), expected)


def test_lightgbm_prediction_early_stopping_is_rejected():
    model = lgb.LGBMClassifier(**LIGHTGBM, pred_early_stop=True, pred_early_stop_freq=1, pred_early_stop_margin=1.0)
    model.fit(FRAME, Y > 0)
    assert not np.allclose(model.predict(FRAME, raw_score=True), model.booster_.predict(FRAME, raw_score=True))
    with pytest.raises(UnsupportedModelError, match="pred_early_stop"):
        TreeShapExplainer(model)
    model.set_params(pred_early_stop=False)
    assert_additive(model, FRAME, model.predict(FRAME, raw_score=True))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([2**53 + 1, 2**53 + 3, 2**60 + 7]),
        np.array(["2020", "2021", "2022"], "datetime64[ns]"),
        np.array(["2020", "2021", "2022"], "datetime64[s]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_scikit_learn_labels_need_not_fit_float64(labels):
    frame = FRAME.assign(a=pd.Categorical(labels[CODES]))
    model = HistGradientBoostingRegressor(max_iter=5, categorical_features=["a"]).fit(frame, Y)
    assert_additive(model, frame.to_dict("records"), model.predict(frame))
    assert_additive(model, frame, model.predict(frame))


@pytest.mark.parametrize("step", [1, -1], ids=["lightgbm last", "lightgbm first"])
def test_voting_accepts_spaces_in_names(step):
    frame = FRAME.rename(columns={"a": "net income"})
    members = [("tree", DecisionTreeRegressor(max_depth=3)), ("booster", lgb.LGBMRegressor(**LIGHTGBM))]
    model = VotingRegressor(members[::step]).fit(frame, Y)
    assert_additive(model, frame, model.predict(frame))


@pytest.mark.parametrize("member", [DecisionTreeRegressor(max_depth=3), xgb.XGBRegressor(**XGBOOST)])
def test_bagging_explains_several_targets(member):
    model = BaggingRegressor(member, 3, random_state=0).fit(X, X[:, :2])
    assert_additive(model, X, model.predict(X))


@pytest.mark.any_backend
def test_construction_in_threads_leaves_the_warning_filters_unchanged():
    model = RandomForestRegressor(20, max_depth=2).fit(FRAME, Y)
    TreeShapExplainer(model).shap_values(FRAME)
    expected = list(warnings.filters)

    def construct_and_explain():
        for _ in range(10):
            TreeShapExplainer(model).shap_values(FRAME)

    threads = [threading.Thread(target=construct_and_explain) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert warnings.filters == expected


@pytest.mark.any_backend
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_saved_rules_keep_the_library_encoders(library, tmp_path):
    frame = FRAME.assign(a=pd.Categorical(np.array(list("xyz"))[CODES])).rename(columns={"b": "net income"})
    options = {
        "xgboost": {"enable_categorical": True},
        "lightgbm": {},
        "catboost": {"cat_features": ["a"], "one_hot_max_size": 9},
    }
    model = make_booster(library).set_params(**options[library]).fit(frame, Y)
    paths = TreePaths.from_model(model)
    paths.save(tmp_path / "model.skshap")
    loaded = TreePaths.load(tmp_path / "model.skshap")
    assert loaded.inputs == paths.inputs
    assert_allclose(loaded.predict(frame), model.predict(frame), 1e-6)
