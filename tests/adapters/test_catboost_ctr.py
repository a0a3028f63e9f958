"""CatBoost's CTR splits and pools. Expected values are CatBoost's own, or are enumerated through its prediction."""

import functools
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skshap import SelfCheckError, TreeExplainer, TreePaths, TreeShapExplainer, UnsupportedModelError
from skshap.explainers import combinations
from tests.support import oracle
from tests.support.models import CAT
from tests.support.oracle import assert_allclose

catboost = pytest.importorskip("catboost")

CATEGORICAL = ["region", "shop", "plan"]


def make_frame(row_count=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": rng.normal(size=row_count),
            "region": rng.choice(list("uvwxyz"), row_count),
            "b": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count)),
            "shop": rng.integers(5, size=row_count),
            "plan": rng.choice(["free", "paid"], row_count),
        }
    )
    y = frame["a"] * (frame["region"] < "x") + 2 * ((frame["region"] < "w") ^ (frame["shop"] < 2))
    return frame, (y + (frame["plan"] == "paid") * (frame["shop"] == 0) + frame["b"].fillna(2)).to_numpy()


FRAME, Y = make_frame()
ROWS = FRAME[:12]
BACKGROUND = FRAME[100:108]
TARGETS = {"RMSE": Y, "Logloss": (Y > 1) * 1, "MultiClass": np.digitize(Y, [0.5, 2])}


@functools.cache
def train_model(loss="RMSE", **parameters):
    """By default the model has CTRs that combine region and shop."""
    cls = catboost.CatBoostRegressor if loss == "RMSE" else catboost.CatBoostClassifier
    parameters = {"iterations": 25, "depth": 4, "learning_rate": 0.3, "max_ctr_complexity": 4, **CAT, **parameters}
    return cls(loss_function=loss, cat_features=CATEGORICAL, **parameters).fit(FRAME, TARGETS[loss])


def make_pool(frame, loss="RMSE", **parameters):
    return catboost.Pool(frame, TARGETS[loss][frame.index], cat_features=CATEGORICAL, **parameters)


def compute_catboost_values(model, pool, **parameters):
    values = model.get_feature_importance(pool, "ShapValues", thread_count=1, **parameters)
    return np.moveaxis(values[..., :-1], 1, -1)


def enumerate_coalitions(model):
    def predict(cells):
        return model.predict(catboost.Pool(cells, cat_features=[1, 3, 4]), "RawFormulaVal", thread_count=1)

    return oracle.compute_coalition_values(predict, ROWS.to_numpy(), BACKGROUND.to_numpy())


@pytest.mark.kernels
@pytest.mark.parametrize("loss", TARGETS)
def test_ctr_values_equal_catboost_with_and_without_background(loss):
    model = train_model(loss)
    assert any(len(columns) > 1 for columns in TreePaths.from_model(model).inputs.derived_features.column_sets)
    rows = ROWS.assign(region=["unseen", *ROWS["region"][1:]])
    pool = make_pool(rows, loss)
    assert_allclose(TreeShapExplainer(model).shap_values(rows), compute_catboost_values(model, pool))
    expected = compute_catboost_values(model, pool, reference_data=make_pool(BACKGROUND, loss))
    assert_allclose(TreeShapExplainer(model, BACKGROUND).shap_values(rows), expected)


@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise", "Lossguide"])
def test_single_column_ctrs_equal_enumeration_over_raw_columns(policy):
    model = train_model(grow_policy=policy, max_ctr_complexity=1)
    coalition_values = enumerate_coalitions(model)
    explainer = TreeShapExplainer(model, BACKGROUND)
    assert TreePaths.from_model(model).inputs.derived_features.column_sets
    assert_allclose(explainer.shap_values(ROWS), oracle.compute_values(coalition_values))
    assert_allclose(explainer.shap_interaction_values(ROWS), oracle.compute_interactions(coalition_values))


@pytest.mark.kernels
@pytest.mark.parametrize("background", [None, BACKGROUND], ids=["paths", "background"])
def test_interactions_of_combinations_are_symmetric_and_sum_to_values(background):
    explainer = TreeShapExplainer(train_model(), background)
    interactions = explainer.shap_interaction_values(ROWS)
    assert_allclose(interactions, interactions.swapaxes(1, 2))
    assert_allclose(interactions.sum(axis=2), explainer.shap_values(ROWS))
    pairs = list(itertools.product(range(5), repeat=2))
    assert_allclose(explainer.shap_interaction_values(ROWS, pairs=pairs), interactions.reshape(len(ROWS), -1))


def test_interactions_equal_catboost_outside_the_combined_columns():
    model = train_model()
    expected = model.get_feature_importance(make_pool(ROWS), "ShapInteractionValues", thread_count=1)[:, :-1, :-1]
    assert_allclose(TreeShapExplainer(model).shap_interaction_values(ROWS)[:, [0, 2]], expected[:, [0, 2]])


def test_probability_and_loss_add_up_to_the_model():
    model = train_model("Logloss")
    probabilities = model.predict_proba(ROWS)
    explanation = TreeShapExplainer(model, BACKGROUND, "probability")(ROWS)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, probabilities[:, 1])
    labels = TARGETS["Logloss"][: len(ROWS)]
    explanation = TreeShapExplainer(model, BACKGROUND, "log_loss")(ROWS, labels)
    expected = -np.log(probabilities[np.arange(len(ROWS)), labels])
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, expected)


def test_group_absorbs_the_combinations_of_its_columns():
    """With every column that CTRs depend on in one group, the game is that of the raw columns."""
    model = train_model(max_ctr_complexity=1)
    groups = {"store": ["region", "shop"]}
    explainer = TreeShapExplainer(model, BACKGROUND, feature_groups=groups)

    def predict(cells):
        return model.predict(catboost.Pool(cells, cat_features=[1, 3, 4]), thread_count=1)

    coalitions = oracle.compute_coalition_values(predict, ROWS.to_numpy(), BACKGROUND.to_numpy(), None, [0, 1, 2, 1, 3])
    assert_allclose(explainer.shap_values(ROWS), oracle.compute_values(coalitions))
    model = train_model()
    explainer = TreeShapExplainer(model, BACKGROUND, feature_groups={"all": list(FRAME)})
    assert_allclose(explainer.shap_values(ROWS)[:, 0], model.predict(ROWS) - model.predict(BACKGROUND).mean())


@pytest.mark.any_backend
def test_containers_give_the_values_of_a_frame():
    model = train_model()
    explainer = TreeShapExplainer(model)
    expected = compute_catboost_values(model, make_pool(ROWS))
    records = ROWS.to_dict("records")
    categorical_frame = ROWS.astype(dict.fromkeys(CATEGORICAL, "category"))
    polars_frame = pytest.importorskip("polars").from_pandas(ROWS)
    for rows in (records, ROWS.to_numpy(), ROWS.to_numpy().tolist(), categorical_frame, polars_frame, make_pool(ROWS)):
        assert_allclose(explainer.shap_values(rows), expected)
    assert_allclose(explainer.shap_values(records[3]), expected[3])
    assert explainer.shap_values(ROWS[:0]).shape == (0, 5)
    assert_allclose(pickle.loads(pickle.dumps(explainer)).shap_values(ROWS), expected)
    with pytest.raises(ValueError, match="missing value in column 'region' of X"):
        explainer.shap_values({**records[0], "region": None})


@pytest.mark.any_backend
def test_explanation_transform_and_importances_report_the_input_columns(monkeypatch):
    monkeypatch.setattr(combinations, "_MAX_BATCH_ENTRIES", 32)
    model = train_model()
    expected = compute_catboost_values(model, make_pool(ROWS))
    explainer = TreeShapExplainer(model)
    explanation = explainer(ROWS)
    assert explanation.feature_names == list(FRAME)
    assert explanation.data[:, 1].tolist() == ROWS["region"].tolist()
    table = explainer.set_output(transform="pandas").transform(ROWS)
    assert list(table) == list(FRAME)
    assert_allclose(table, expected)
    assert_allclose(explainer.importances(ROWS), abs(expected).mean(axis=0))
    assert explainer.set_params(dtype="float32").shap_values(ROWS).dtype == np.float32


@pytest.mark.any_backend
def test_dask_frame_gives_the_values_of_a_frame():
    dask_frame = pytest.importorskip("dask.dataframe").from_pandas(ROWS, npartitions=3)
    values = TreeShapExplainer(train_model()).shap_values(dask_frame).compute(scheduler="threads")
    assert_allclose(values, compute_catboost_values(train_model(), make_pool(ROWS)))


@pytest.mark.any_backend
def test_pipeline_reports_combinations_in_the_raw_columns():
    steps = make_column_transformer(
        (StandardScaler(), ["b", "a"]), remainder="passthrough", verbose_feature_names_out=False
    ).set_output(transform="pandas")
    model = make_pipeline(steps, catboost.CatBoostRegressor(**train_model().get_params())).fit(FRAME, Y)
    transformed = steps.transform(ROWS)
    expected = pd.DataFrame(compute_catboost_values(model[-1], make_pool(transformed)), columns=list(transformed))
    assert_allclose(TreeShapExplainer(model).shap_values(ROWS), expected[list(FRAME)])


@pytest.mark.any_backend
def test_refitting_the_model_does_not_change_the_explainer():
    model = catboost.CatBoostRegressor(**train_model().get_params()).fit(FRAME, Y)
    explainer = TreeShapExplainer(model)
    expected = compute_catboost_values(model, make_pool(ROWS))
    model.fit(FRAME, Y[::-1])
    assert_allclose(explainer.shap_values(ROWS), expected)


@pytest.mark.any_backend
def test_model_check_detects_an_overridden_prediction():
    class ClippedRegressor(catboost.CatBoostRegressor):
        def predict(self, X):
            return super().predict(X).clip(max=1)

    model = ClippedRegressor(**train_model().get_params()).fit(FRAME, Y)
    for rows in (ROWS, make_pool(ROWS)):
        with pytest.raises(SelfCheckError, match="overrides"):
            TreeShapExplainer(model).shap_values(rows)


@pytest.mark.any_backend
def test_saving_a_ctr_model_is_rejected_with_the_reason(tmp_path):
    with pytest.raises(UnsupportedModelError, match="CTR splits, which only CatBoost can evaluate"):
        TreePaths.from_model(train_model()).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.any_backend
@pytest.mark.parametrize("policy", ["SymmetricTree", "Lossguide"])
@pytest.mark.parametrize("one_hot_max_size", [2, 10])
def test_pool_gives_the_values_of_its_frame(policy, one_hot_max_size):
    model = train_model(grow_policy=policy, one_hot_max_size=one_hot_max_size, nan_mode="Max")
    expected = TreeShapExplainer(model, BACKGROUND).shap_values(FRAME)
    explainer = TreeExplainer(model, make_pool(BACKGROUND))
    assert_allclose(explainer.shap_values(make_pool(FRAME)), expected)
    assert_allclose(explainer.shap_values(make_pool(FRAME, group_id=np.arange(len(FRAME)) // 8)), expected)
    assert np.isnan(explainer(make_pool(ROWS)).data).all()


@pytest.mark.any_backend
@pytest.mark.parametrize("loss", TARGETS)
def test_pool_baseline_is_part_of_the_base_values(loss):
    model = train_model(loss)
    baseline = np.random.default_rng(1).normal(size=(len(ROWS), 3 if loss == "MultiClass" else 1))
    pool = make_pool(ROWS, loss, baseline=baseline)
    explanation = TreeShapExplainer(model)(pool)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, model.predict(pool, "RawFormulaVal"))
    assert_allclose(pool.get_baseline(), baseline, 1e-6)


@pytest.mark.any_backend
def test_numeric_pool_reports_its_cells():
    numeric = FRAME[["a", "b"]].astype(np.float32)
    model = catboost.CatBoostRegressor(iterations=5, **CAT).fit(numeric, Y)
    pool = catboost.Pool(numeric, Y)
    explanation = TreeShapExplainer(model)(pool)
    assert_allclose(explanation.values, compute_catboost_values(model, pool))
    np.testing.assert_array_equal(explanation.data, numeric)


@pytest.mark.any_backend
@pytest.mark.parametrize("depths", [(0,), (0, 3, 0, 1), (1, 6)])
def test_pool_gives_the_values_of_its_frame_for_trees_of_unequal_depth(depths):
    numeric = FRAME[["a", "b"]]
    parameters = {"iterations": 8, "border_count": 4, **CAT}
    model = catboost.sum_models(
        [catboost.CatBoostRegressor(depth=depth, **parameters).fit(numeric, Y) for depth in depths]
    )
    explainer = TreeShapExplainer(model)
    assert_allclose(explainer.shap_values(catboost.Pool(numeric)), explainer.shap_values(numeric))


@pytest.mark.any_backend
def test_unreadable_pools_are_rejected_with_the_reason():
    explainer = TreeShapExplainer(train_model())
    with pytest.raises(ValueError, match="out of order"):
        explainer.shap_values(make_pool(ROWS.iloc[:, ::-1]))
    with pytest.raises(ValueError, match="cannot read the Pool X"):
        explainer.shap_values(catboost.Pool(np.zeros((2, 5))))
    with pytest.raises(ValueError, match="baseline of X has 2 columns"):
        explainer.shap_values(catboost.Pool(ROWS, cat_features=CATEGORICAL, baseline=np.zeros((len(ROWS), 2))))
    pool = make_pool(ROWS)
    pool.quantize()
    with pytest.raises(TypeError, match="quantized Pool"):
        explainer.shap_values(pool)
