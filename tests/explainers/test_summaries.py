"""`summarize` and `top_interactions`, against the same statistics of the values."""

import sys
import tracemalloc

import lightgbm as lgb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost as xgb
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from skshap import Condition, Path, TreePaths, TreeShapExplainer
from tests.support.models import CAT, LGB, XGB, make_categorical_table, make_table, make_target
from tests.support.oracle import assert_allclose
from tests.support.polars import convert_to_polars, create_polars_series

RNG, ARRAY, Y = make_table(n=700)
X = pd.DataFrame(ARRAY, columns=list("abcd"), index=RNG.permutation(700))
CODES = RNG.integers(3, size=700)
BINARY = make_target(Y, "binary")
FOREST = RandomForestRegressor(3, max_depth=4, random_state=0).fit(X, Y)
BOOSTER = lgb.LGBMClassifier(n_estimators=4, num_leaves=8, **LGB).fit(X, BINARY)
EXPLAINER = TreeShapExplainer(FOREST)
SHOP_FRAME, SHOP_Y = make_categorical_table(n=700)


def assert_summarizes(table, values, names, tolerance=1e-12):
    """Assert that `table` has the statistics of the (rows, features[, outputs]) `values`, strongest feature first."""
    values = np.atleast_3d(values).astype(float)
    order = [names.index(name) for name in table.index.get_level_values("feature")[:: values.shape[2]]]
    assert sorted(order) == list(range(len(names)))
    assert (np.diff(abs(values).mean(axis=(0, 2))[order]) <= tolerance).all()
    assert list(table) == ["mean_abs", "mean", "std"]
    for name, expected in zip(table, (abs(values).mean(axis=0), values.mean(axis=0), values.std(axis=0)), strict=True):
        assert_allclose(table[name], expected[order].ravel(), tolerance)


def assert_summarizes_cohorts(table, values, names, codes, tolerance=1e-12):
    """Assert that the cohorts of `table` are, in order, the rows with each of the sorted `codes`."""
    size = values[0].size
    assert len(table) == size * len(set(codes))
    for index, code in enumerate(np.unique(codes)):
        assert_summarizes(table.iloc[index * size : (index + 1) * size], values[codes == code], names, tolerance)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (FOREST, {}),
        (FOREST, {"dtype": "float32"}),
        (FOREST, {"feature_groups": {"ab": ["a", "b"]}}),
        (BOOSTER, {"output": 0}),
        (BOOSTER, {"data": X[:9], "model_output": "log_loss", "link_method": "rescale"}),
        (BOOSTER, {"data": X[:9], "model_output": "predict_proba", "link_method": "rescale"}),
    ],
)
def test_summary_equals_the_statistics_of_the_values(model, options):
    explainer = TreeShapExplainer(model, **options)
    explanation = explainer(X, BINARY)
    tolerance = 1e-6 if "dtype" in options else 1e-12
    table = explainer.summarize(X, BINARY)
    assert_summarizes(table, explanation.values, explanation.feature_names, tolerance)
    assert table.attrs["unit"] == explainer.unit_
    table = explainer.summarize(X, BINARY, by=CODES)
    assert_summarizes_cohorts(table, explanation.values, explanation.feature_names, CODES, tolerance)


def test_summary_labels_several_outputs_with_their_classes():
    model = RandomForestClassifier(2, max_depth=3, random_state=0).fit(X, 10 * make_target(Y, "classes") + 10)
    explainer = TreeShapExplainer(model)
    table = explainer.summarize(X, by=pd.Series(CODES, X.index, name="region"))
    assert table.index.names == ["region", "feature", "output"]
    assert_allclose(table.loc[(2, "b", 20), "mean"], explainer.shap_values(X)[CODES == 2, 1, 1].mean())


@pytest.mark.parametrize("kind", ["pipeline", "calibrated", "catboost"])
def test_summary_reports_the_input_columns_of_composite_models(kind):
    frame = SHOP_FRAME.assign(shop=SHOP_FRAME["shop"].astype(object).fillna("none"))
    encode = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    model = make_pipeline(encode, RandomForestClassifier(2, max_depth=3, random_state=0))
    options = {}
    if kind == "calibrated":
        model = CalibratedClassifierCV(model, cv=2)
        options = {"data": frame[:5], "model_output": "probability"}
    elif kind == "catboost":
        frame["b"] = (frame["b"] // 0.5).astype(str)
        model = pytest.importorskip("catboost").CatBoostClassifier(40, depth=4, cat_features=["shop", "b"], **CAT)
    explainer = TreeShapExplainer(model.fit(frame, SHOP_Y > 1), **options)
    table = explainer.summarize(frame, by="shop")
    assert_summarizes_cohorts(table, explainer.shap_values(frame), list(frame), frame["shop"].to_numpy())
    expected = np.atleast_3d(abs(explainer.shap_interaction_values(frame[:20])).mean(axis=0)).mean(axis=2)
    assert_allclose(explainer.top_interactions(frame[:20], 1)["mean_abs"], [np.triu(expected, 1).max()])


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("labels", "container"),
    [
        (["a", "b", None], list),
        (["b", 1, np.nan], list),  # Labels that cannot be compared are sorted by their repr.
        ([3, 9, 200], lambda labels: np.array(labels, np.uint8)),
        ([-3, 9, 200], np.array),
        ([(1, "a"), (1, "b"), (2, "a")], pd.MultiIndex.from_tuples),
        ([0.5, 2.0, np.nan], np.array),
        ([False, True, None], pd.Series),
        ([3, 2**60 + 1, None], lambda labels: pd.array(labels, "Int64")),
        ([2**60, 2**60 + 1, None], create_polars_series),
        (["a", "b", None], lambda labels: pa.chunked_array([labels])),
        (["a", "b", "c"], create_polars_series),
        (["low", "high", None], lambda labels: pd.Categorical(labels, ["unused", "low", "high"])),
        ([pd.Period("2026-09"), pd.Period("2026-10"), None], pd.PeriodIndex),
        ([pd.Timestamp("2026", tz="Asia/Tokyo"), pd.Timestamp("2027", tz="Asia/Tokyo"), None], pd.Series),
        ([np.datetime64("2026-01-01"), np.datetime64("2026-01-02"), np.datetime64("NaT", "D")], np.array),
    ],
)
def test_cohorts_are_sorted_with_missing_labels_last(labels, container):
    frame = X.reset_index(drop=True)
    table = EXPLAINER.summarize(frame, by=container([labels[code] for code in CODES]))
    assert_summarizes_cohorts(table, EXPLAINER.shap_values(X), list(X), CODES)
    actual = table.index.get_level_values(0)[::4]
    assert list(actual[:2]) == labels[:2] and pd.isna(actual[2]) == pd.isna(labels[2])


@pytest.mark.any_backend
@pytest.mark.parametrize("convert", [pd.DataFrame, convert_to_polars, pa.Table.from_pandas])
def test_by_may_name_a_column_that_the_model_does_not_take(convert):
    frame = X.reset_index(drop=True)
    frame.insert(1, "month", CODES)
    unnamed = TreeShapExplainer(RandomForestRegressor(3, max_depth=4, random_state=0).fit(ARRAY, Y))
    for explainer in (EXPLAINER, unnamed):
        table = explainer.summarize(convert(frame), by="month")
        assert table.index.names == ["month", "feature"]
        assert_summarizes_cohorts(table, EXPLAINER.shap_values(X), list(X), CODES)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    "convert", [np.array, scipy.sparse.csr_array, xgb.DMatrix, lambda rows: dict(zip("abcd", rows.T, strict=True))]
)
def test_by_may_name_a_feature_of_any_table(convert):
    rows = np.column_stack([ARRAY[:, :3], CODES + 1])
    explainer = TreeShapExplainer(xgb.XGBRegressor(n_estimators=2, **XGB).fit(rows, Y), feature_names=list("abcd"))
    for by in ("d", 3):
        assert_summarizes_cohorts(
            explainer.summarize(convert(rows), by=by), explainer.shap_values(rows), list(X), CODES
        )


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("rows", "by", "message"),
    [
        (X, "month", "by names the unknown column 'month'"),
        (X, CODES[:5], "by has 5 labels, but X has 700 rows"),
        (X, np.zeros((700, 2)), "by must be a column name or have one label per row"),
        (X, 0.5, "by must be a column name or have one label per row, not 0.5"),
        (X, pd.Series(CODES), "index of X in another order"),
        (X[:0], None, "X has none"),
        (X.assign(month=1, other=2), "month", "Unexpected columns: 'other'"),
    ],
)
def test_summary_rejects_invalid_arguments(rows, by, message):
    with pytest.raises(ValueError, match=message):
        EXPLAINER.summarize(rows, by=by)


@pytest.mark.kernels
def test_summary_std_is_accurate_beside_a_large_mean():
    paths = [Path(1e8, [Condition(0, upper=5.0)]), Path(1.0, [Condition(0, upper=0.0)])]
    explainer = TreeShapExplainer(TreePaths.from_paths(paths), [[9.0]])
    rows = np.tile([[-1.0], [1.0]], (20_000, 1))
    assert_allclose(explainer.summarize(rows).loc["x0"] - [1e8, 1e8, 0], [0.5, 0.5, 0.5], 1e-6)
    assert explainer.summarize(rows, by=0)["std"].tolist() == [0, 0]


def test_summary_of_a_model_without_splits_is_zero():
    explainer = TreeShapExplainer(DecisionTreeRegressor().fit(X, np.ones(700)))
    assert explainer.summarize(X, by=CODES).to_numpy().tolist() == [[0, 0, 0]] * 12
    assert explainer.top_interactions(X).shape == (0, 3)


def test_summary_streams_and_does_not_depend_on_n_jobs():
    rows = np.random.default_rng(0).normal(size=(200_000, 40)).astype(np.float32)
    model = DecisionTreeRegressor(max_depth=7, random_state=0).fit(rows[:500], rows[:500].sum(axis=1))
    codes = np.arange(len(rows)) % 300
    explainer = TreeShapExplainer(model, n_jobs=1)
    values = explainer.shap_values(rows)
    tracemalloc.start()
    table = explainer.summarize(rows, by=codes)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 0.6 * values.nbytes
    assert_summarizes(table.loc[299], values[299::300], [f"x{index}" for index in range(40)])
    assert table.equals(explainer.set_params(n_jobs=2).summarize(rows, by=codes))


@pytest.mark.any_backend
def test_summary_without_pandas_is_a_record_array(monkeypatch):
    explainer = TreeShapExplainer(TreePaths.from_model(FOREST))
    expected = explainer.summarize(ARRAY, by=CODES).reset_index()
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert explainer.summarize(ARRAY, by=CODES).tolist() == list(expected.itertuples(index=False))


@pytest.mark.kernels
@pytest.mark.parametrize("options", [{}, {"data": X[:5], "model_output": "log_loss", "link_method": "rescale"}])
def test_top_interactions_ranks_the_mean_absolute_interaction_values(options):
    explainer = TreeShapExplainer(BOOSTER, **options)
    means = abs(explainer.shap_interaction_values(X, BINARY)).mean(axis=0)
    expected = sorted(((means[a, b], "abcd"[a], "abcd"[b]) for b in range(4) for a in range(b)), reverse=True)
    table = explainer.top_interactions(X, 2, y=BINARY)
    assert table[["feature_1", "feature_2"]].to_numpy().tolist() == [list(pair[1:]) for pair in expected[:2]]
    assert_allclose(explainer.top_interactions(X, y=BINARY)["mean_abs"], [pair[0] for pair in expected if pair[0]])
    with pytest.raises(ValueError, match="k must be a positive integer, not 0"):
        explainer.top_interactions(X, 0)


def test_top_interactions_needs_no_matrix_of_all_pairs():
    path = Path(4.0, [Condition(7, lower=0.5, cover=0.5), Condition(199_999, lower=0.5, cover=0.5)])
    table = TreeShapExplainer(TreePaths.from_paths([path])).top_interactions(scipy.sparse.csr_array((3, 200_000)))
    assert table.round(9).to_numpy().tolist() == [["x7", "x199999", 0.5]]


def test_dask_summaries_equal_those_in_memory():
    dd = pytest.importorskip("dask.dataframe")
    da = pytest.importorskip("dask.array")
    explainer = TreeShapExplainer(BOOSTER, X[:5], "log_loss", link_method="rescale")
    # Each partition lacks some of the labels, and the filter leaves some partitions empty.
    month = np.array(["May", "April", None])[np.sort(CODES)]
    frame = X.reset_index(drop=True).assign(month=pd.array(month, "string"), y=BINARY)
    distributed = dd.from_pandas(frame, npartitions=6).query("index >= 150 and index < 580")
    frame = frame[150:580]
    expected = explainer.summarize(frame[list(X)], frame["y"], by=frame["month"])
    for collection in (distributed, distributed.shuffle("a", npartitions=3)):
        for table in (
            explainer.summarize(collection.drop(columns="y"), collection["y"], by="month"),
            explainer.summarize(collection[list(X)], collection["y"], by=collection["month"]),
        ):
            pd.testing.assert_frame_equal(table, expected, check_index_type=False, rtol=1e-10)
    rows, labels, codes = (da.from_array(array, 300) for array in (ARRAY, BINARY, CODES))
    pd.testing.assert_frame_equal(explainer.summarize(rows, labels), explainer.summarize(X, BINARY))
    pd.testing.assert_frame_equal(explainer.summarize(rows, labels, by=codes), explainer.summarize(X, BINARY, by=CODES))
    pd.testing.assert_frame_equal(EXPLAINER.top_interactions(rows), EXPLAINER.top_interactions(X))
    with pytest.raises(ValueError, match="by must be a Dask collection"):
        EXPLAINER.summarize(rows, by=CODES)
    with pytest.raises(ValueError, match="by must have the same partitions"):
        EXPLAINER.summarize(rows, by=codes.rechunk(100))


@pytest.mark.any_backend
def test_dask_cohorts_are_matched_by_label_between_partitions():
    dd = pytest.importorskip("dask.dataframe")
    days = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(700) // 4, "D")
    frame = X.set_axis(days).assign(shop=np.array(["web", "east", "north"])[np.sort(CODES)])
    distributed = dd.from_pandas(frame, npartitions=5)
    for by, expected_by in [
        (distributed["shop"].astype("category"), frame["shop"]),
        (distributed.index.month, frame.index.month),
    ]:
        table = EXPLAINER.summarize(distributed[list(X)], by=by)
        assert_summarizes_cohorts(table, EXPLAINER.shap_values(X), list(X), expected_by.to_numpy())


@pytest.mark.gpu
def test_summaries_of_device_arrays_equal_those_of_host_arrays():
    import cupy

    rows = np.tile(np.column_stack([ARRAY[:, :3], CODES]), (300, 1))
    explainer = TreeShapExplainer(TreePaths.from_model(FOREST), device="cpu")
    expected = explainer.summarize(rows, by="d"), explainer.top_interactions(rows)
    explainer.set_params(device="cuda")
    device_rows = cupy.asarray(rows)
    pd.testing.assert_frame_equal(explainer.summarize(device_rows, by="d"), expected[0])
    assert_allclose(explainer.summarize(device_rows, by=device_rows[:, 3]), expected[0])
    pd.testing.assert_frame_equal(explainer.top_interactions(device_rows), expected[1])


@pytest.mark.any_backend
@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_ordered_categories_keep_their_order(library):
    _, X, y = make_table()
    levels = ["low", "medium", "high"]
    labels = pd.Categorical(["high", "low", None, "medium"] * 75, levels, ordered=True)
    by = pa.chunked_array([pa.array(labels)])
    if library == "polars":
        pl = pytest.importorskip("polars")
        by = pl.Series(by.to_pylist(), dtype=pl.Enum(levels))
    explainer = TreeShapExplainer(DecisionTreeRegressor(max_depth=2).fit(X, y))
    table = explainer.summarize(X, by=by)
    assert table.index.get_level_values(0).unique().tolist()[:3] == levels
    np.testing.assert_array_equal(table, explainer.summarize(X, by=pd.Series(labels)))
