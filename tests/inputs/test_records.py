"""Rows that carry names, rows that mix labels and numbers, and masked or complex values."""

import subprocess
import sys
import tracemalloc
from types import MappingProxyType

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

from skshap import TreePaths, TreeShapExplainer
from tests.support.models import CAT, LGB, XGB, get_version, require_version
from tests.support.oracle import assert_allclose

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"month": rng.integers(1, 13, 600), "trip miles": rng.normal(size=600), "carrier": rng.choice(["AA", "DL"], 600)}
).astype({"month": "category", "carrier": "category"})
Y = (10.0 * FRAME["month"].astype(int) + 3 * (FRAME["carrier"] == "DL") + FRAME["trip miles"]).to_numpy()


def fit_model(library):
    if library == "catboost":
        options = {"iterations": 9, "one_hot_max_size": 20, "cat_features": ["month", "carrier"], **CAT}
        return pytest.importorskip("catboost").CatBoostRegressor(**options).fit(FRAME, Y)
    if library == "xgboost" and get_version(xgb) < (3, 1):
        pytest.skip("XGBoost stores labels from 3.1 on")
    models = {
        "xgboost": xgb.XGBRegressor(n_estimators=9, enable_categorical=True, **XGB),
        "lightgbm": lgb.LGBMRegressor(n_estimators=9, min_data_per_group=5, **LGB),
        "sklearn": HistGradientBoostingRegressor(max_iter=9),
    }
    return models[library].fit(FRAME, Y)


def compute_totals(explainer, rows):
    return explainer.shap_values(rows).sum(axis=-1) + explainer.expected_value


RECORDS = {
    "dicts": lambda frame: frame.iloc[:, ::-1].to_dict("records"),
    "mappings": lambda frame: [MappingProxyType(row) for row in frame.to_dict("records")],
    "dict of lists": lambda frame: frame.iloc[:, ::-1].to_dict("list"),
    "dict of Series": lambda frame: frame.to_dict("series"),
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
    "structured array": lambda frame: frame.iloc[:, ::-1].to_records(index=False),
    "Series": lambda frame: [row for _, row in frame.iloc[:, ::-1].iterrows()],
}


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "sklearn", "catboost"])
def test_records_are_matched_by_name_and_label(library):
    model = fit_model(library)
    explainer = TreeShapExplainer(model)
    frame = FRAME[:20]
    for kind, convert in RECORDS.items():
        records = convert(frame)
        assert_allclose(compute_totals(explainer, records), model.predict(frame), 1e-6)
        assert_allclose(explainer.shap_values(records), explainer.shap_values(frame))
        if not kind.startswith("dict of") and kind != "Series":
            assert_allclose(explainer.shap_values(records[3]), explainer.shap_values(frame)[3])
    assert_allclose(explainer.shap_values(frame.iloc[3]), explainer.shap_values(frame)[3])
    assert explainer(RECORDS["dicts"](frame)).data.tolist() == frame.to_numpy().tolist()
    with_background = TreeShapExplainer(model, RECORDS["dicts"](frame))
    assert_allclose(with_background.expected_value, model.predict(frame).mean(), 1e-6)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "sklearn"])
@pytest.mark.parametrize("column", FRAME.columns)
def test_none_in_a_dict_is_missing(library, column):
    model = fit_model(library)
    frame = FRAME[:1].assign(**{column: FRAME[column][:1].where([False])})
    row = {**FRAME.iloc[0].to_dict(), column: None}
    assert_allclose(compute_totals(TreeShapExplainer(model), row), model.predict(frame)[0], 1e-6)


def test_lightgbm_ordered_categories_are_located_in_dicts():
    frame = FRAME.assign(month=FRAME["month"].cat.as_ordered())
    model = lgb.LGBMRegressor(n_estimators=9, **LGB).fit(frame, Y)
    assert_allclose(compute_totals(TreeShapExplainer(model), frame[:9].to_dict("records")), model.predict(frame[:9]))


def test_lightgbm_dict_is_rejected_where_the_categorical_column_is_uncertain():
    frame = pd.DataFrame({"count": np.arange(600) % 12, "month": FRAME["month"].cat.as_ordered()})
    explainer = TreeShapExplainer(lgb.LGBMRegressor(n_estimators=3, **LGB).fit(frame, Y))
    with pytest.raises(ValueError, match="1 categorical columns, but X has 0"):
        explainer.shap_values({"count": 3, "month": 3})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"month": 5, "carrier": "DL"}, "Missing columns: 'trip miles'"),
        ({"month": 5, "trip miles": 0.0, "carrier": "DL", "id": 1}, "Unexpected columns: 'id'"),
        (
            [{"month": 5, "trip miles": 0.0, "carrier": "DL"}, {"month": 5, "carrier": "DL"}],
            "Rows 0 and 1 .* 'trip miles'",
        ),
        ([{"month": 5, "trip miles": 0.0, "carrier": "DL"}, [5, 0.0, "DL"]], "mixes rows"),
        ({"month": [5, 6], "trip miles": 0.0, "carrier": ["DL", "AA"]}, "'trip miles' has a scalar"),
        ({"month": 5, "trip miles": "1.5", "carrier": "DL"}, "text '1.5' in column 'trip miles'"),
        ({"month": "5", "trip miles": 0.0, "carrier": "DL"}, "'5' in column 'month'"),
        ({"month": 5, "trip miles": 1j, "carrier": "DL"}, "Complex .* 'trip miles'"),
        ({}, "Missing columns"),
    ],
)
def test_invalid_records_name_the_cause(rows, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TreeShapExplainer(fit_model("sklearn")).shap_values(rows)


def test_dict_needs_names_from_the_model_or_the_explainer():
    rows = rng.normal(size=(50, 2))
    model = DecisionTreeRegressor(max_depth=3).fit(rows, rows[:, 0])
    with pytest.raises(ValueError, match="no feature names"):
        TreeShapExplainer(model).shap_values({"b": 0.0, "a": 1.0})
    expected = model.predict([[1.0, 0.0]])[0]
    assert_allclose(compute_totals(TreeShapExplainer(model, feature_names=["a", "b"]), {"b": 0.0, "a": 1.0}), expected)
    assert_allclose(compute_totals(TreeShapExplainer(model), {1: 0.0, 0: 1.0}), expected)


@pytest.mark.any_backend
@require_version(xgb, 3, 1)
def test_dicts_are_read_without_pandas(tmp_path):
    model = fit_model("xgboost")
    TreePaths.from_model(model).save(tmp_path / "model.skshap")
    source = f"""
import sys
sys.modules["pandas"] = None
from skshap import TreePaths
print(TreePaths.load("model.skshap").predict({FRAME[:1].to_dict("records")})[0])
"""
    output = subprocess.run([sys.executable, "-c", source], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert_allclose(float(output.stdout), model.predict(FRAME[:1])[0], 1e-6)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_list_row_that_mixes_labels_and_numbers_is_ambiguous(library):
    model = fit_model(library)
    explainer = TreeShapExplainer(model)
    with pytest.raises(ValueError, match="'month' of X could be labels or codes"):
        explainer.shap_values([5, 0.0, "DL"])
    expected = model.predict(pd.DataFrame([[5, 0.0, "DL"]], columns=FRAME.columns).astype(FRAME.dtypes.to_dict()))
    assert_allclose(compute_totals(explainer, [4, 0.0, 1]), expected[0], 1e-6)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "sklearn", "catboost"])
def test_unhashable_label_is_named_with_its_column(library):
    explainer = TreeShapExplainer(fit_model(library))
    frame = pd.concat([FRAME, FRAME], ignore_index=True).astype({"carrier": object})
    frame.at[1, "carrier"] = ["DL"]
    array = np.array([[np.nan, 0.0, "AA"], [np.nan, 0.0, ["DL"]]], object)
    array[:, 0] = 1 if library == "catboost" else np.nan
    for rows in (frame, frame[:3], frame[:3].to_dict("list"), array):
        with pytest.raises((TypeError, ValueError), match=r"\['DL'\] in column 'carrier' of X"):
            explainer.shap_values(rows)


def test_masks_survive_in_lists_of_rows_and_in_arrays_of_labels():
    model = fit_model("sklearn")
    frame = FRAME[:9]
    mask = np.eye(9, 3, dtype=bool)
    masked = np.ma.masked_array(frame.to_numpy(), mask)
    for rows in (masked, list(masked), [list(row) for row in masked]):
        assert_allclose(compute_totals(TreeShapExplainer(model), rows), model.predict(frame.mask(mask)))


@pytest.mark.parametrize(
    "column",
    [np.full(600, 1j), pd.period_range("2020", periods=600, freq="D"), pd.interval_range(0, 600)],
    ids=["complex", "period", "interval"],
)
def test_column_that_holds_no_real_numbers_is_named(column):
    with pytest.raises((TypeError, ValueError), match="column 'trip miles' of data"):
        TreeShapExplainer(fit_model("sklearn"), FRAME.assign(**{"trip miles": column})).shap_values(FRAME)


def make_masked_rows():
    rows = np.ma.masked_array(np.zeros((20_000, 1500), np.int8), False)
    rows[0, 5] = np.ma.masked
    return rows


def make_skewed_sparse_rows():
    long_rows = sparse.csr_array(np.ones((4000, 1500), np.float32))
    return sparse.vstack([long_rows, sparse.csr_array((500_000, 1500), dtype=np.float32)], format="csr")


@pytest.mark.any_backend
@pytest.mark.parametrize("make_rows", [make_masked_rows, make_skewed_sparse_rows])
def test_working_memory_does_not_follow_the_unused_columns(make_rows):
    training_rows = np.pad(rng.normal(size=(50, 3)), ((0, 0), (0, 1497)))
    explainer = TreeShapExplainer(DecisionTreeRegressor(max_depth=3).fit(training_rows, training_rows[:, 0]), n_jobs=1)
    rows = make_rows()
    explainer.importances(rows[:100])
    tracemalloc.start()
    explainer.importances(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 64 * 2**20
