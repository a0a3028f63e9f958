"""`partial_dependence`, against scikit-learn's brute-force method and against predictions on modified tables."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import inspection
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingRegressor,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from skshap import ResultTooLargeError, SelfCheckError, UnsupportedModelError, partial_dependence, register_transformer
from skshap.engine import override_execution
from tests.support.models import (
    CAT,
    LGB,
    XGB,
    get_version,
    make_categorical_table,
    make_missing_table,
    make_table,
    make_target,
)

lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")

FEW = {"n_estimators": 4, "max_depth": 4}
TREE = {"max_depth": 5, "random_state": 0}
ROW_COUNT = 40
RESOLUTION = 4
FLOAT32_TOLERANCE = 2e-6


def make_booster(kind="Regressor", **parameters):
    return getattr(lightgbm, f"LGBM{kind}")(**FEW, **LGB, **parameters)


def make_catboost(kind="Regressor", **parameters):
    return getattr(pytest.importorskip("catboost"), f"CatBoost{kind}")(**CAT, **parameters)


def assert_equals_sklearn(model, X, tolerance=1e-11, categorical_features=None, **options):
    """Assert that the mean curves alone, and then both kinds of curve, equal those of scikit-learn."""
    options = {"grid_resolution": RESOLUTION, **options}
    averages = partial_dependence(model, X, **options)
    results = partial_dependence(model, X, kind="both", **options)
    assert list(results) == list(getattr(X, "columns", range(X.shape[1])))
    if options.pop("model_output", None):
        options["response_method"] = "decision_function"
    for feature, actual in results.items():
        if get_version(sklearn) < (1, 10) and np.any(X != X):  # Its percentiles count NaN as the greatest value.
            options["custom_values"] = {feature: actual["grid_values"][0]}
        expected = inspection.partial_dependence(
            model, X, [feature], kind="both", method="brute", categorical_features=categorical_features, **options
        )
        assert actual.keys() == expected.keys()
        np.testing.assert_array_equal(actual["grid_values"], expected["grid_values"], strict=True)
        for key, values in [*actual.items(), ("average", averages[feature]["average"])][1:]:
            assert values.shape == expected[key].shape
            np.testing.assert_allclose(values, expected[key], rtol=tolerance, atol=tolerance)


def assert_equals_predictions(results, predict, X, tolerance=1e-11):
    """Assert that each ICE curve of a model with one output equals `predict` on copies of the frame or array `X`."""
    for feature, result in results.items():
        copies = []
        for value in result["grid_values"][0]:
            copies.append(X.copy())
            if isinstance(X, np.ndarray):
                copies[-1][:, feature] = value
            else:
                dtype = float if X[feature].dtype.kind == "i" and isinstance(value, float) else X[feature].dtype
                copies[-1][feature] = pd.Series([value] * len(X), X.index, dtype)
        expected = predict(np.concatenate(copies) if isinstance(X, np.ndarray) else pd.concat(copies))
        np.testing.assert_allclose(result["individual"][0].T.ravel(), expected, rtol=tolerance, atol=tolerance)


MODELS = {
    "xgboost": (lambda: xgboost.XGBRegressor(**FEW, **XGB), "real"),
    "xgboost binary": (lambda: xgboost.XGBClassifier(**FEW, **XGB), "binary"),
    "xgboost softmax": (lambda: xgboost.XGBClassifier(**FEW, **XGB), "classes"),
    "xgboost targets": (lambda: xgboost.XGBRegressor(**FEW, **XGB, multi_strategy="multi_output_tree"), "targets"),
    "lightgbm poisson": (lambda: make_booster(objective="poisson"), "positive"),
    "lightgbm softmax": (lambda: make_booster("Classifier"), "classes"),
    "catboost": (lambda: make_catboost(**FEW), "real"),
    "catboost binary": (lambda: make_catboost("Classifier", **FEW), "binary"),
    "histogram binary": (lambda: HistGradientBoostingClassifier(max_iter=4), "binary"),
    "forest binary": (lambda: RandomForestClassifier(2, random_state=0), "binary"),
    "forest classes": (lambda: RandomForestClassifier(2, random_state=0), "classes"),
    "forest targets": (lambda: RandomForestRegressor(2, random_state=0), "targets"),
}


@pytest.mark.kernels
@pytest.mark.parametrize("name", MODELS)
def test_library_model_equals_sklearn(name):
    _, X, y = make_missing_table()
    create_model, target_kind = MODELS[name]
    model = create_model().fit(X, make_target(y, target_kind))
    assert_equals_sklearn(model, X[:ROW_COUNT], FLOAT32_TOLERANCE if "xgboost" in name else 1e-11)


META_ESTIMATORS = {
    "sigmoid": (lambda: CalibratedClassifierCV(make_booster("Classifier"), cv=2), "binary"),
    "isotonic": (lambda: CalibratedClassifierCV(DecisionTreeClassifier(**TREE), method="isotonic", cv=2), "classes"),
    "target": (lambda: TransformedTargetRegressor(make_booster(), func=np.log, inverse_func=np.exp), "positive"),
    "bagging": (lambda: BaggingRegressor(n_estimators=2, max_features=3, random_state=0), "real"),
    "adaboost": (lambda: AdaBoostClassifier(n_estimators=4, random_state=0), "classes"),
    "one against rest": (lambda: OneVsRestClassifier(make_booster("Classifier")), "classes"),
    "voting": (
        lambda: VotingClassifier(
            [("a", make_booster("Classifier")), ("b", make_pipeline(StandardScaler(), DecisionTreeClassifier(**TREE)))],
            voting="soft",
        ),
        "binary",
    ),
    "stacking": (
        lambda: StackingClassifier([("a", make_booster("Classifier")), ("b", DecisionTreeClassifier(**TREE))], cv=2),
        "binary",
    ),
    "mixed member": (
        lambda: VotingRegressor([("a", make_booster()), ("b", make_pipeline(PCA(2), DecisionTreeRegressor(**TREE)))]),
        "real",
    ),
}


@pytest.mark.parametrize("name", META_ESTIMATORS)
def test_meta_estimator_equals_sklearn(name):
    _, X, y = make_table()
    create_model, target_kind = META_ESTIMATORS[name]
    assert_equals_sklearn(create_model().fit(X, make_target(y, target_kind)), X[:ROW_COUNT], 1e-9)


@pytest.mark.parametrize("target_kind", ["binary", "classes"])
def test_raw_output_equals_the_decision_function(target_kind):
    _, X, y = make_table()
    model = GradientBoostingClassifier(**FEW).fit(X, make_target(y, target_kind))
    assert_equals_sklearn(model, X[:ROW_COUNT], model_output="raw", percentiles=(0.3, 1))


@pytest.mark.kernels
def test_two_targets_that_sum_to_one_equal_sklearn():
    _, X, y = make_table()
    assert_equals_sklearn(DecisionTreeRegressor(**TREE).fit(X, np.column_stack([y > 0, y <= 0])), X[:ROW_COUNT])


@pytest.mark.kernels
def test_model_without_splits_has_constant_curves():
    _, X, _ = make_table()
    assert_equals_sklearn(DecisionTreeRegressor().fit(X, np.full(len(X), 3.0)), X[:ROW_COUNT])


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(**FEW, **XGB, enable_categorical=True),
        make_booster(min_data_per_group=5),
        HistGradientBoostingRegressor(max_iter=4),
    ],
    ids=["xgboost", "lightgbm", "histogram"],
)
def test_native_categories_have_their_labels_as_the_grid(model):
    X, y = make_categorical_table()
    model.fit(X, y)
    results = partial_dependence(model, X[:ROW_COUNT], kind="individual", grid_resolution=3)
    assert results["shop"]["grid_values"][0].tolist() == ["east", "north", "south", "web", "west", np.nan]
    assert_equals_predictions(results, model.predict, X[:ROW_COUNT], FLOAT32_TOLERANCE)


@pytest.mark.parametrize("container", ["frame", "integer array", "voting"])
def test_catboost_ctr_splits_equal_its_predictions(container):
    rng = np.random.default_rng(0)
    X = rng.integers([7, 5, 50, 50], size=(400, 4))
    y = np.sin(X[:, 0] * X[:, 1]) + (X[:, 2] > 25) * (X[:, 0] % 3) + X[:, 3] / 50
    columns = (0, 1) if container == "voting" else [0, 1]  # CatBoost can be cloned only with a tuple.
    model = make_catboost(n_estimators=30, depth=4, learning_rate=0.5, cat_features=columns, max_ctr_complexity=3)
    if container == "voting":
        model = VotingRegressor([("a", model), ("b", DecisionTreeRegressor(**TREE))])
    table = X if container == "integer array" else pd.DataFrame(X, columns=list("abcd"))
    results = partial_dependence(model.fit(table, y), table[:ROW_COUNT], kind="individual", grid_resolution=RESOLUTION)
    assert [len(result["grid_values"][0]) for result in results.values()] == [7, 5, RESOLUTION, RESOLUTION]
    assert_equals_predictions(results, model.predict, (X.astype(object) if table is X else table)[:ROW_COUNT])


def center_columns(X):
    return X - X.mean(axis=0)


def transform_each_column(first_function, second_function):
    return make_column_transformer(
        (FunctionTransformer(first_function), [0]), (FunctionTransformer(second_function), [1])
    )


@pytest.mark.parametrize(
    ("label_step", "number_step", "is_one_pass"),
    [
        (OneHotEncoder(), StandardScaler(), True),
        (TargetEncoder(), SplineTransformer(), True),
        (OneHotEncoder(), PolynomialFeatures(), False),
        (OneHotEncoder(), transform_each_column(center_columns, lambda X: (X * X).cumsum() % 2), False),
    ],
    ids=["one-hot", "not monotone", "products", "other rows"],
)
def test_pipeline_equals_sklearn_in_raw_columns(label_step, number_step, is_one_pass):
    X, y = make_categorical_table()
    X["shop"] = X["shop"].astype(object).fillna("other")
    steps = make_column_transformer((label_step, ["shop"]), (number_step, ["a", "c"]))
    model = make_pipeline(steps, DecisionTreeRegressor(max_depth=7, random_state=0)).fit(X, y)
    assert_equals_sklearn(model, X[:ROW_COUNT], categorical_features=["shop"], grid_resolution=3)
    with override_execution() as reports:
        partial_dependence(model, X[:ROW_COUNT], grid_resolution=3)
    assert (len(reports) == 2) == is_one_pass  # One pass over the rows follows one over the checked rows.


@pytest.mark.any_backend
def test_numeric_labels_of_an_encoder_or_of_categorical_features_are_the_grid():
    X = np.random.default_rng(0).integers(9, size=(200, 3)) * 10
    steps = make_column_transformer((make_pipeline(SimpleImputer(), OneHotEncoder()), [1]), remainder="passthrough")
    model = make_pipeline(steps, DecisionTreeRegressor(**TREE)).fit(X, X.sum(axis=1))
    for categorical_features in ([2], [False, False, True]):
        results = partial_dependence(
            model, X, kind="both", grid_resolution=3, categorical_features=categorical_features
        )
        assert [len(result["grid_values"][0]) for result in results.values()] == [3, 9, 9]
    assert_equals_predictions(results, model.predict, X.astype(float))


def extract_date_parts(frame):
    return np.column_stack([frame["day"].dt.month, frame["day"].dt.day])


@pytest.mark.any_backend
@pytest.mark.parametrize("time_zone", [None, "Asia/Tokyo"])
def test_date_grid_has_dates_of_the_column(time_zone):
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=101, tz=time_zone).insert(7, pd.NaT)})
    model = make_pipeline(FunctionTransformer(extract_date_parts), DecisionTreeRegressor()).fit(X, np.arange(102))
    results = partial_dependence(model, X, kind="individual", grid_resolution=3)
    expected = pd.to_datetime(["2020-01-06", "2020-02-20", "2020-04-05"]).tz_localize(time_zone)
    assert list(results["day"]["grid_values"][0]) == list(expected)
    assert_equals_predictions(results, model.predict, X)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_grid_value_is_rounded_as_its_column_and_the_library_round_it(dtype):
    # The fourth grid value is 1 + 3.6 * step. As a float32 it rounds up, across the threshold of each model.
    step = 2**-23
    rows = (1 + step * np.arange(7)[:, None]).astype(dtype)
    training_rows = np.repeat([[1 + 3.4 * step], [1 + 4.2 * step]], 20, axis=0)
    for model in (make_booster(min_child_samples=1), xgboost.XGBRegressor(**FEW, **XGB)):
        model.fit(training_rows, np.repeat([0.0, 1.0], 20))
        results = partial_dependence(model, rows, kind="individual", grid_resolution=6, percentiles=(0, 1))
        assert_equals_predictions(results, model.predict, rows, FLOAT32_TOLERANCE)
        is_rounded = dtype == "float32" or isinstance(model, xgboost.XGBRegressor)
        assert (results[0]["individual"][0, 0, 3] > 0.5) == is_rounded


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_integer_columns_are_set_to_fractions_without_rounding(container):
    _, X, y = make_table()
    X = (3 * X).astype(int)
    model = make_booster().fit(X, y)
    expected = partial_dependence(model, X.astype(float), grid_resolution=8)
    actual = partial_dependence(model, container(X), kind="both", grid_resolution=8)
    assert_equals_predictions(actual, model.predict, X.astype(float))
    for column, result in actual.items():
        np.testing.assert_array_equal(result["grid_values"], expected[column]["grid_values"])


@pytest.mark.any_backend
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_small_integer_column_keeps_a_float32_pipeline_in_float32(library):
    # XGBoost's thresholds are scaled training values, so a scaler in float64 would move rows across them.
    _, X, y = make_table(d=3)
    X = pd.DataFrame(X.round(1), columns=list("abc"), dtype="float32").assign(c=(100 * X[:, 2]).astype("int16"))
    model = make_pipeline(StandardScaler(), xgboost.XGBRegressor(**FEW, **XGB)).fit(X, y)
    convert = pytest.importorskip(library).DataFrame
    results = partial_dependence(model, convert(X), kind="individual", grid_resolution=80)
    assert_equals_predictions(
        results, lambda rows: model.predict(convert(rows)), X.astype("float32"), FLOAT32_TOLERANCE
    )


@pytest.mark.any_backend
def test_grid_handles_missing_infinite_constant_and_mostly_constant_columns():
    X = np.zeros((50, 4))
    X[:2, 0] = np.nan, 1
    X[:, 1] = [np.inf, *range(49)]
    X[:2, 2] = -2, 4
    model = make_booster(min_child_samples=1).fit(X, np.arange(50.0))
    results = partial_dependence(model, X, [2, 3], kind="individual", grid_resolution=3)
    results |= partial_dependence(model, X, 1, kind="individual", grid_resolution=3, percentiles=(0.5, 1))
    results |= partial_dependence(model, X, 0, kind="individual")
    for column, expected in enumerate([[0, 1, np.nan], [24, 36, 48], [-2, 1, 4], [0]]):
        np.testing.assert_allclose(results[column]["grid_values"][0], expected)
    assert_equals_predictions(results, model.predict, X)


@pytest.mark.any_backend
@pytest.mark.parametrize("container", ["polars", "pyarrow", "records", "nullable", "duplicate index"])
def test_container_gives_the_result_of_a_pandas_frame(container):
    X, y = make_categorical_table()
    X = X.assign(b=X["b"].mask(X["b"] > 1), c=(5 * X["c"]).astype(int))
    model = make_booster(min_data_per_group=5).fit(X, y)
    table = {
        "polars": lambda: pytest.importorskip("polars").from_pandas(X),
        "pyarrow": lambda: pytest.importorskip("pyarrow").Table.from_pandas(X),
        "records": lambda: X.to_dict("records"),
        "nullable": X.convert_dtypes,
        "duplicate index": lambda: X.set_axis([0] * len(X)),
    }[container]()
    expected = partial_dependence(model, X, grid_resolution=9)
    actual = partial_dependence(model, table, grid_resolution=9)
    assert list(actual) == list(expected)
    for feature, result in actual.items():
        assert list(map(str, result["grid_values"][0])) == list(map(str, expected[feature]["grid_values"][0]))
        np.testing.assert_allclose(result["average"], expected[feature]["average"], atol=1e-12)


@pytest.mark.parametrize("matrix_class", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("model", [make_booster(), xgboost.XGBRegressor(**FEW, **XGB)], ids=["lightgbm", "xgboost"])
def test_sparse_rows_do_not_store_a_grid_value_of_zero(model, matrix_class):
    _, X, y = make_table()
    X = np.maximum(X, 0)
    model.fit(sparse.csr_matrix(X), y)
    results = partial_dependence(model, matrix_class(X[:ROW_COUNT]), kind="individual", grid_resolution=RESOLUTION)
    assert results[0]["grid_values"][0][0] == 0
    assert_equals_predictions(
        results, lambda rows: model.predict(sparse.csr_matrix(rows)), X[:ROW_COUNT], FLOAT32_TOLERANCE
    )


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["average", "both"])
def test_gpu_array_gives_the_result_of_a_host_array(kind):
    import cupy

    _, X, y = make_missing_table()
    model = make_booster("Classifier").fit(X, y > 0)
    expected = partial_dependence(model, X, kind=kind, device="cpu")
    for column, result in partial_dependence(model, cupy.asarray(X), kind=kind).items():
        for key, values in result.items():
            np.testing.assert_allclose(values, expected[column][key], atol=1e-12)


def test_average_over_many_tiles_is_the_mean_of_the_curves_for_any_thread_count():
    _, X, y = make_table(n=5003)
    model = make_booster("Classifier").fit(X, y > 0)
    expected = partial_dependence(model, X, kind="individual")
    serial, parallel = (partial_dependence(model, X, n_jobs=n_jobs) for n_jobs in (1, 3))
    for column, result in serial.items():
        np.testing.assert_allclose(result["average"], expected[column]["individual"].mean(axis=1), atol=1e-13)
        np.testing.assert_array_equal(result["average"], parallel[column]["average"])


@pytest.mark.any_backend
def test_average_needs_less_memory_than_the_curves_of_all_rows():
    _, X, y = make_table(n=40_000)
    model = DecisionTreeRegressor(max_depth=10).fit(X[:2000], y[:2000])
    partial_dependence(model, X[:100], device="cpu")
    tracemalloc.start()
    try:
        partial_dependence(model, X, device="cpu", n_jobs=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 40_000 * 400 * 8 / 8


@pytest.fixture(scope="module")
def fitted():
    _, X, y = make_table()
    frame = pd.DataFrame(X, columns=list("abcd"))
    return DecisionTreeClassifier(**TREE).fit(frame, np.where(y > 0, "yes", "no")), frame


@pytest.mark.any_backend
def test_result_has_the_requested_keys_and_survives_pickling(fitted):
    model, X = fitted
    original = X.copy()
    assert list(partial_dependence(model, X, ["c", 0])) == ["c", 0]
    assert partial_dependence(model, X, []) == {}
    assert list(partial_dependence(model, X, "b", kind="individual")["b"]) == ["grid_values", "individual"]
    result = pickle.loads(pickle.dumps(partial_dependence(model, X.to_numpy(), "b")["b"]))
    assert list(result) == ["grid_values", "average"]
    assert (result.feature_name, result.outputs, result.unit) == ("b", ("yes",), "probability")
    pd.testing.assert_frame_equal(X, original)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "mean"}, "kind must be one of .* not 'mean'"),
        ({"grid_resolution": 1}, "grid_resolution must be .* not 1"),
        ({"percentiles": (5, 95)}, r"percentiles must be .* not \(5, 95\)"),
        ({"percentiles": 0.5}, "percentiles must be .* not 0.5"),
        ({"model_output": "log_loss"}, "model_output must be .* not 'log_loss'"),
        ({"model_output": "predict"}, "model_output='predict' is not available"),
        ({"features": ["e"]}, "features names the unknown column 'e'"),
        ({"features": [-1]}, "features names column -1"),
        ({"features": [("a", "b")]}, "two-way partial dependence"),
        ({"categorical_features": [4]}, "categorical_features names column 4"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"X": np.zeros((0, 4))}, "at least one row"),
        ({"X": np.zeros((2, 3))}, "X has 3 features"),
    ],
)
def test_invalid_argument_is_named(fitted, arguments, message):
    model, X = fitted
    with pytest.raises(ValueError, match=message):
        partial_dependence(model, **{"X": X} | arguments)


@pytest.mark.any_backend
def test_unsupported_model_container_and_result_size_are_rejected():
    _, X, y = make_table()
    with pytest.raises(UnsupportedModelError, match="LinearRegression"):
        partial_dependence(LinearRegression().fit(X, y), X)
    with pytest.raises(TypeError, match="X is a DMatrix"):
        partial_dependence(xgboost.XGBRegressor(**FEW, **XGB).fit(X, y), xgboost.DMatrix(X))
    rows = np.arange(400_000.0)[:, None]
    with pytest.raises(ResultTooLargeError, match="kind='average'"):
        partial_dependence(DecisionTreeRegressor().fit(X[:, :1], y), rows, kind="individual", grid_resolution=400_000)


class ColumnSwap(BaseEstimator):
    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X):
        return X[:, ::-1]


@pytest.mark.any_backend
@pytest.mark.parametrize("kind", ["average", "individual"])
def test_registered_step_takes_one_pass_and_a_wrong_lineage_is_rejected(kind):
    _, X, y = make_table(d=3)
    model = make_pipeline(ColumnSwap(), DecisionTreeRegressor(**TREE)).fit(X, y)
    register_transformer(ColumnSwap, lambda step: [2, 1, 0])
    assert_equals_sklearn(model, X[:ROW_COUNT])
    with override_execution() as reports:
        partial_dependence(model, X, kind=kind, grid_resolution=9)
    assert len(reports) == 1 + 3  # One point of each column is checked.
    register_transformer(ColumnSwap, lambda step: [0, 1, 2])
    with pytest.raises(SelfCheckError, match="right lineage of ColumnSwap with skshap.register_transformer"):
        partial_dependence(model, X, kind=kind, grid_resolution=9)


class InteractionOverride(DecisionTreeRegressor):
    def predict(self, X):
        return super().predict(X) + (X[:, 0] - X[:, 1] == 100)


@pytest.mark.any_backend
def test_model_that_differs_from_its_trees_only_at_grid_values_is_rejected():
    X = np.array([[1000.0, 1000], [1100, 1100]] * 20)
    with pytest.raises(SelfCheckError, match="X with grid values"):
        partial_dependence(InteractionOverride().fit(X, X[:, 0]), X)


@pytest.mark.any_backend
def test_default_output_rejects_a_model_without_a_known_link():
    _, X, _ = make_table()
    model = IsolationForest(n_estimators=3, random_state=0).fit(X)
    with pytest.raises(ValueError, match="model_output='raw' for curves in path length"):
        partial_dependence(model, X)
    assert partial_dependence(model, X, [0], model_output="raw")[0].unit == "path length"
