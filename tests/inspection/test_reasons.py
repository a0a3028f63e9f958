"""Reason codes: their ranking, their outputs, and storing and joining them."""

import copy
import pickle
import sys

import lightgbm as lgb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import shap
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder

from skshap import TreeExplainer, TreeShapExplainer, top_reasons
from skshap.explainers.explanation import Explanation
from tests.support.models import LGB, make_table, make_target
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend

RNG, ARRAY, Y = make_table(n=120)
X = pd.DataFrame(ARRAY, columns=list("abcd"), index=RNG.permutation(120))
FOREST = RandomForestRegressor(3, random_state=0).fit(X, Y)
BINARY = make_target(Y, "binary") + 1
CLASSES = make_target(Y, "classes") + 1
DAYS = pd.date_range("2026-01-01", periods=120)


def test_reasons_are_the_largest_nonzero_contributions():
    data = np.array([["web", 2, 3], ["east", 5, 6]], object)
    explanation = Explanation(np.array([[0.25, -1, 0.5], [0, 2, 0]]), np.ones(2), data, ["shop", "b", "c"], None)
    assert top_reasons(explanation, 2).to_dict("list") == {
        "row": [0, 0, 1],
        "index": [0, 0, 1],
        "rank": [1, 2, 1],
        "feature": ["b", "c", "b"],
        "value": ["2", "3", "5"],
        "contribution": [-1, 0.5, 2],
        "base_value": [1, 1, 1],
        "prediction": [0.75, 0.75, 3],
    }
    assert top_reasons(explanation, 9, direction="positive")["value"].tolist() == ["3", "web", "5"]
    for exclude in ("b", 1, ["b"], np.array([1])):
        reasons = top_reasons(explanation, 1, exclude=exclude)
        assert reasons[["rank", "feature", "prediction"]].to_numpy().tolist() == [[1, "c", 0.75]]
    assert explanation.values[0, 1] == -1


@pytest.mark.parametrize(
    "index",
    [
        X.index,
        pd.Index([f"id {number // 2}" for number in range(120)]),
        pd.Index([*range(119), "last"]),
        DAYS.tz_localize("Europe/Oslo"),
        DAYS.to_period("D"),
        pd.MultiIndex.from_arrays([["east", "west"] * 60, DAYS], names=["region", "day"]),
        pd.MultiIndex.from_arrays([["east", "west"] * 60, X.index], names=["rank", None]),
    ],
)
def test_reasons_with_mixed_types_round_trip_through_parquet_and_join(index, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "text": rng.choice(np.array(["web", "east", None]), 120),
            "category": pd.Categorical(rng.choice(["x", "y"], 120)),
            "count": rng.integers(9, size=120),
            "flag": rng.random(120) < 0.5,
            "date": DAYS.where(rng.random(120) < 0.8),
            "amount": np.where(Y > 2, np.nan, Y),
        }
    ).set_axis(index)
    encode = make_column_transformer(
        (OrdinalEncoder(), ["text", "category"]),
        (FunctionTransformer(lambda dates: dates.isna()), ["date"]),
        remainder="passthrough",
    )
    model = make_pipeline(encode, RandomForestRegressor(3, random_state=0)).fit(frame, rng.normal(size=120))
    reasons = top_reasons(TreeShapExplainer(model)(frame), 6)
    reasons.to_parquet(tmp_path / "reasons.parquet")
    stored = pd.read_parquet(tmp_path / "reasons.parquet")
    pd.testing.assert_frame_equal(stored, reasons)
    assert set(stored["feature"]) == set(frame)
    cells = [frame[feature].iloc[row] for row, feature in zip(stored["row"], stored["feature"], strict=True)]
    assert stored["value"].fillna("").tolist() == ["" if pd.isna(cell) else str(cell) for cell in cells]
    assert_allclose(stored["prediction"], model.predict(frame)[stored["row"]])
    keys = {"region": ["region", "day"], "rank": ["index_0", "index_1"]}.get(index.names[0], "index")
    positions = pd.Series(range(120), index.astype(str) if index.dtype == object and keys == "index" else index)
    joined = stored.join(positions.rename("position"), on=keys)
    assert (joined["position"] == joined["row"]).sum() == len(stored)


def test_text_columns_without_entries_are_stored_as_text():
    explanation = Explanation(np.array([[1.0, 0]]), np.zeros(1), np.array([[np.nan, "web"]], object), None, None)
    for direction in ("positive", "negative"):
        schema = pa.Schema.from_pandas(top_reasons(explanation, direction=direction))
        assert schema.field("feature").type == schema.field("value").type == pa.large_string()


def test_value_is_numeric_if_every_feature_is():
    frame = X.assign(b=X["b"] > 0, c=(X["c"] * 9).round().astype("Int64").mask(Y > 1))
    reasons = top_reasons(TreeShapExplainer(FOREST)(frame), 4)
    expected = frame.astype(float).to_numpy()[reasons["row"], frame.columns.get_indexer(reasons["feature"])]
    assert reasons["value"].dtype == float
    np.testing.assert_array_equal(reasons["value"], expected)


@pytest.mark.parametrize("has_shap", [True, False])
@pytest.mark.parametrize("rows", [3, -1, slice(5, 20, 3), [4, 2], np.array([9, 1]), Y > 1])
def test_index_follows_the_selected_rows(rows, has_shap, monkeypatch):
    if not has_shap:
        monkeypatch.setitem(sys.modules, "shap", None)
    explanation = pickle.loads(pickle.dumps(copy.copy(TreeShapExplainer(FOREST)(X)[rows])))
    reasons = top_reasons(explanation, 1)
    assert reasons["index"].tolist() == np.atleast_1d(X.index[rows]).tolist()
    assert_allclose(reasons["prediction"], FOREST.predict(X.loc[reasons["index"]]))


@pytest.mark.parametrize("key", [3, slice(2, 5), (..., "b"), (slice(4), [2, 1]), (7, 1)])
def test_data_of_objects_is_sliced_as_in_shap(key):
    explanation = TreeShapExplainer(FOREST)(X.assign(b=X["b"] > 0))
    assert explanation.data.dtype == object
    plain = shap.Explanation(explanation.values, explanation.base_values, explanation.data, feature_names=list(X))
    np.testing.assert_array_equal(copy.copy(explanation)[key].data, plain[key].data, strict=True)


def test_index_and_prediction_follow_the_operations_of_shap():
    explanation = TreeShapExplainer(FOREST)(X)
    sample = explanation[explanation[:, "a"].argsort][10:].sample(7)
    assert_allclose(top_reasons(sample, 1)["prediction"], FOREST.predict(X.loc[sample.index]))
    assert list(explanation[5][:2].index) == [X.index[5]] and explanation[..., "b"].index.equals(X.index)
    assert explanation.abs.mean(0)[[1, 0]].index is None
    assert sample.metadata.unit == "prediction" and (100 * sample).metadata is None
    for features in (["b"], "b"):
        reasons = top_reasons(explanation[:, features])
        assert_allclose(reasons["contribution"], explanation.values[:, 1])
        assert reasons["prediction"].isna().all()


@pytest.mark.parametrize("explainer_class", [TreeShapExplainer, TreeExplainer])
@pytest.mark.parametrize("labels", [BINARY, CLASSES])
def test_one_row_in_any_container_has_the_reasons_of_the_table(explainer_class, labels):
    explainer = explainer_class(lgb.LGBMClassifier(n_estimators=5, **LGB).fit(X, labels))
    expected = top_reasons(explainer(X[:1]), output="predicted")
    pd.testing.assert_frame_equal(top_reasons(explainer(X.iloc[0]), output="predicted"), expected)
    sparse = scipy.sparse.csr_matrix(ARRAY)
    for explanation in (
        explainer(ARRAY[0]),
        explainer(X.iloc[0].to_dict()),
        explainer(sparse[:1]),
        explainer(sparse)[0],
    ):
        pd.testing.assert_frame_equal(top_reasons(explanation, output="predicted"), expected.assign(index=0))


@pytest.mark.parametrize("labels", [BINARY, CLASSES, np.array(["no", "yes", "maybe"])[CLASSES - 1]])
@pytest.mark.parametrize(
    "model", [RandomForestClassifier(4, random_state=0), lgb.LGBMClassifier(n_estimators=9, **LGB)]
)
def test_output_selects_a_class_by_label_index_or_prediction(model, labels):
    probabilities = model.fit(X, labels).predict_proba(X)
    explanation = TreeShapExplainer(model, X[:9], "probability", link_method="rescale")(X)
    predicted = probabilities.argmax(axis=1)
    for output, indices in [(model.classes_[1], 1), (0, 0), ("predicted", predicted), (model.predict(X), predicted)]:
        reasons = top_reasons(explanation, 4, output=output)
        indices = np.broadcast_to(indices, 120)[reasons["row"]]
        assert reasons["output"].tolist() == model.classes_[indices].tolist()
        assert_allclose(reasons["prediction"], probabilities[reasons["row"], indices])
        assert_allclose(reasons["base_value"], probabilities[:9].mean(axis=0)[indices])
        totals = reasons.groupby("row")["contribution"].transform("sum")
        assert_allclose(totals + reasons["base_value"], reasons["prediction"])
    reasons = top_reasons(TreeShapExplainer(model)(X), 1, output="predicted")
    assert reasons["output"].tolist() == model.predict(X).tolist()


def test_output_reads_the_explanations_of_shap_and_sliced_ones():
    model = RandomForestClassifier(3, random_state=0).fit(X, CLASSES)
    explanation = TreeShapExplainer(model)(X)
    expected = top_reasons(explanation, output=3)
    pd.testing.assert_frame_equal(top_reasons(explanation[..., 2], output=3), expected)
    foreign = shap.Explanation(explanation.values, explanation.base_values, ARRAY, output_names=["1", "2", "3"])
    assert_allclose(top_reasons(foreign, output=3)["contribution"], expected["contribution"])
    with pytest.raises(ValueError, match=r"output=1 is not among the outputs \[3\]"):
        top_reasons(explanation[..., 2], output=1)


def test_explanation_with_assigned_values_keeps_working():
    explanation = TreeShapExplainer(RandomForestClassifier(3, random_state=0).fit(X, CLASSES))(X)
    expected = top_reasons(explanation, output=3)["contribution"]
    explanation.values = explanation.values[..., 2]
    reasons = top_reasons(explanation)
    assert_allclose(reasons["contribution"], expected)
    assert reasons["base_value"].isna().all()
    explanation.values = explanation.values[:5]
    assert explanation.index is None


def test_default_output_of_two_classes_is_the_second():
    model = RandomForestClassifier(3, random_state=0).fit(X, BINARY)
    assert_allclose(top_reasons(TreeShapExplainer(model)(X), 1)["prediction"], model.predict_proba(X)[:, 1])


def test_invalid_arguments_are_rejected():
    forest = RandomForestClassifier(2, random_state=0)
    threshold_model = FixedThresholdClassifier(forest, threshold=0.1).fit(X, BINARY)
    multiclass = TreeShapExplainer(forest.fit(X, CLASSES))(X)
    explainer = TreeShapExplainer(FOREST)
    for explanation, options, message in [
        (explainer(X), {"k": 0}, "k must be a positive integer"),
        (explainer(X), {"exclude": ["e"]}, "exclude names the unknown column 'e'"),
        (explainer(X), {"output": "predicted"}, "all classes of a classifier"),
        (explainer(X, interactions=True), {}, "one value per feature"),
        (explainer(ARRAY[0], interactions=True), {}, "one value per feature"),
        (multiclass, {}, r"has the outputs \[1, 2, 3\]"),
        (multiclass, {"output": 7}, "output must be one of"),
        (multiclass, {"output": [1, 2]}, "one label for each of the 120 rows"),
        (multiclass[:, :, :2], {"output": "predicted"}, "all classes of a classifier"),
        (TreeShapExplainer(threshold_model)(X), {"output": "predicted"}, "own decision threshold"),
    ]:
        with pytest.raises(ValueError, match=message):
            top_reasons(explanation, **options)
    assert top_reasons(explainer(X[:0])).shape == (0, 8)


def test_output_series_in_another_order_is_rejected():
    _, array, y = make_table()
    labels = pd.Series(make_target(y, "classes"))
    explanation = TreeShapExplainer(RandomForestClassifier(2, max_depth=2).fit(array, labels))(pd.DataFrame(array))
    assert top_reasons(explanation, k=1, output=labels)["output"].tolist() == labels.tolist()
    with pytest.raises(ValueError, match="output has the index of X in another order"):
        top_reasons(explanation, output=labels.sort_values())


def test_text_of_a_float32_value_has_its_own_digits():
    frame = pd.DataFrame({"rate": np.float32([0.1, 0.7]), "ratio": [1 / 3, 0.5], "shop": ["a", "b"]})
    encode = make_column_transformer((OrdinalEncoder(), ["shop"]), remainder="passthrough")
    model = make_pipeline(encode, RandomForestRegressor(30, max_features=1, bootstrap=False, random_state=0))
    reasons = top_reasons(TreeShapExplainer(model.fit(frame, [0, 1]))(frame[:1]))
    assert set(reasons["value"]) == {"0.1", str(1 / 3), "a"}
