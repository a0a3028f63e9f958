import tracemalloc
from decimal import Decimal

import lightgbm as lgb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost as xgb
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

from skshap import Path, TreePaths, TreeShapExplainer
from tests.support.models import LGB, SHOPS, XGB, get_version, make_categorical_table, make_table
from tests.support.oracle import assert_allclose

COLUMN_NAMES = list("abcd")


def import_polars():
    return pytest.importorskip("polars")


@pytest.fixture(params=[0, 10**6], ids=["by column", "by cell"])
def frame_read_mode(request, monkeypatch):
    monkeypatch.setattr("skshap.inputs.tables.base.MAX_LISTED_CELLS", request.param)


def make_frame(X):
    return pd.DataFrame(X, columns=COLUMN_NAMES)


def make_unaligned(X):
    copy = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    copy[:] = X
    return copy


@pytest.fixture(scope="module")
def integer_problem():
    """Return a LightGBM model, small integers that every dtype represents, and the model's contribution function."""
    _, X, y = make_table()
    X = np.clip(np.round(2 * X + 3), 0, 9)
    X[:, 3] = X[:, 3] > 3
    model = lgb.LGBMRegressor(n_estimators=5, **LGB).fit(make_frame(X), y + 3 * X[:, 3])
    return model, X, lambda X: model.booster_.predict(X, pred_contrib=True)[:, :-1]


COMPLETE_CONTAINERS = {
    **{dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in ("f2", "f4", ">f8", "g", "i1", "u8", "O")},
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X[::-1], 2, 0), 3, 1)[::-2, ::3],
    "read-only": lambda X: np.frombuffer(X.tobytes()).reshape(X.shape),
    "unaligned": make_unaligned,
    "matrix": lambda X: sparse.csr_matrix(X).todense(),
    "tuples": lambda X: tuple(map(tuple, X)),
    "mixed columns": lambda X: make_frame(X).astype({"a": "int8", "b": "float32", "c": object, "d": bool}),
    "decimals": lambda X: make_frame(X).assign(a=[Decimal(int(x)) for x in X[:, 0]]),
    "numbered columns": pd.DataFrame,
    "pandas sparse": lambda X: make_frame(X).astype(pd.SparseDtype(float, 0)),
    "polars wide types": lambda X: (
        import_polars()
        .from_pandas(make_frame(X))
        .cast({"a": import_polars().Decimal(9, 2), "b": import_polars().Int128})
    ),
    "polars mixed": lambda X: import_polars().from_pandas(make_frame(X).astype({"a": "int8", "d": bool})),
    **{kind: getattr(sparse, kind) for kind in ("csr_matrix", "csc_array", "coo_array", "lil_matrix", "dok_array")},
}
NULLABLE_CONTAINERS = {
    "lists": lambda X: np.where(np.isnan(X), None, X).tolist(),
    "masked": lambda X: np.ma.array(np.nan_to_num(X, nan=7), mask=np.isnan(X)),
    "nullable": lambda X: make_frame(X).astype({"a": "Int64", "b": "Float32", "d": "boolean"}),
    "objects": lambda X: make_frame(X).astype("Int64").astype(object),
    "arrow-backed": lambda X: make_frame(X).convert_dtypes(dtype_backend="pyarrow"),
    "arrow": lambda X: pa.concat_tables([pa.table(make_frame(part).convert_dtypes()) for part in (X[:70], X[70:])]),
    "arrow rare types": lambda X: pa.table(make_frame(X)).cast(
        pa.schema(zip(COLUMN_NAMES, [pa.decimal128(9, 2), pa.float16(), pa.uint8(), pa.bool_()], strict=True))
    ),
    "polars": lambda X: import_polars().from_pandas(make_frame(X).convert_dtypes()),
}


@pytest.mark.parametrize("kind", [*COMPLETE_CONTAINERS, *NULLABLE_CONTAINERS])
def test_each_container_gives_the_lightgbm_contributions(kind, integer_problem, monkeypatch, frame_read_mode):
    model, X, compute_contributions = integer_problem
    if kind in NULLABLE_CONTAINERS:
        X = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    container = {**COMPLETE_CONTAINERS, **NULLABLE_CONTAINERS}[kind](X)
    explanation = TreeShapExplainer(model)(container)
    assert_allclose(explanation.values, compute_contributions(X))
    data = explanation.data.toarray() if sparse.issparse(explanation.data) else explanation.data
    np.testing.assert_array_equal(pd.DataFrame(data).fillna(np.nan).to_numpy(float), X)
    monkeypatch.setattr("skshap.inputs.reader.BATCH_BYTES", 4096)
    assert_allclose(
        TreeShapExplainer(model, container).shap_values(container), TreeShapExplainer(model, X).shap_values(X)
    )


def test_single_rows_and_empty_tables_keep_their_shapes(integer_problem):
    model, X, compute_contributions = integer_problem
    explainer = TreeShapExplainer(model)
    for row in (X[5], X[5].tolist(), make_frame(X).astype({"d": bool}).iloc[5]):
        assert_allclose(explainer.shap_values(row), compute_contributions(X)[5])
        assert explainer.shap_interaction_values(row).shape == (4, 4)
        assert_allclose(explainer(row).base_values, explainer.expected_value)
    for empty in (X[:0], make_frame(X)[:0], sparse.csr_matrix(X[:0]), pa.table(make_frame(X)[:0])):
        assert explainer.shap_values(empty).shape == explainer.transform(empty).shape == (0, 4)
        assert explainer.shap_interaction_values(empty).shape == (0, 4, 4)


LABEL_CONTAINERS = {
    "reordered": lambda frame: frame.assign(shop=frame["shop"].cat.set_categories(["unused", *SHOPS[::-1]])),
    "objects": lambda frame: frame.astype({"shop": object}),
    "strings": lambda frame: frame.astype({"shop": "string"}),
    "arrow dictionary": pa.table,
    "many unused categories": lambda frame: frame.assign(
        shop=frame["shop"].cat.set_categories([*map(str, range(5000)), *SHOPS])
    ),
    "arrow strings": lambda frame: pa.table(frame.astype({"shop": "string"})),
    "arrow chunks": lambda frame: pa.concat_tables(
        pa.table(part.astype({"shop": object}).astype({"shop": "category"})) for part in (frame[:9], frame[9:])
    ),
    "arrow-backed": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars categorical": lambda frame: import_polars().from_pandas(frame),
    "polars strings": lambda frame: import_polars().from_pandas(frame.astype({"shop": "string"})),
    "polars enum": lambda frame: LABEL_CONTAINERS["polars strings"](frame).cast(
        {"shop": import_polars().Enum(SHOPS[::-1])}
    ),
}


@pytest.mark.parametrize("kind", LABEL_CONTAINERS)
def test_each_kind_of_label_column_adds_up_to_predict(kind, frame_read_mode):
    frame, y = make_categorical_table()
    models = [lgb.LGBMRegressor(n_estimators=4, **LGB), HistGradientBoostingRegressor(max_iter=4)]
    models += [xgb.XGBRegressor(n_estimators=4, enable_categorical=True, **XGB)] * (get_version(xgb) >= (3, 1))
    for model in models:
        explainer = TreeShapExplainer(model.fit(frame, y))
        values = explainer.shap_values(LABEL_CONTAINERS[kind](frame))
        assert_allclose(values.sum(axis=1) + explainer.expected_value, model.predict(frame), 1e-6)
        assert_allclose(explainer.shap_values(frame.iloc[7]), values[7])
        # An object column with only a missing value is not recognized as categorical for LightGBM.
        for row in (7, int(frame["shop"].isna().argmax()))[: 1 + (kind != "objects")]:
            assert_allclose(explainer.shap_values(LABEL_CONTAINERS[kind](frame)[row : row + 1]), values[row : row + 1])


FRAME_CONVERTERS = {
    "pandas": lambda frame: frame,
    "arrow": pa.table,
    "polars": lambda frame: import_polars().from_pandas(frame),
}


@pytest.mark.parametrize("kind", FRAME_CONVERTERS)
@pytest.mark.parametrize("flag_type", [bool, float])
def test_large_integers_match_lightgbm_as_numbers_and_as_labels(kind, flag_type, frame_read_mode):
    rng = np.random.default_rng(0)
    codes = rng.integers(-1, 4, 300)
    large_integers = 2**60 + 2**40 * rng.integers(4, size=300) + 1
    frame = pd.DataFrame(
        {"id": pd.Categorical.from_codes(codes, 2**60 + np.arange(4)), "big": large_integers, "flag": codes > 1}
    )
    frame = frame.astype({"flag": flag_type})
    model = lgb.LGBMRegressor(n_estimators=4, **LGB).fit(frame, codes % 2 + (large_integers > 2**60 + 2**41))
    explainer = TreeShapExplainer(model)
    if kind == "polars":  # polars has only string categories.
        frame = frame[["big", "flag"]]
        explainer = TreeShapExplainer(model.fit(frame, large_integers > 2**60 + 2**41))
    expected = model.predict(frame, pred_contrib=True)[:, :-1]
    for rows in (slice(None), *(slice(row, row + 1) for row in range(8))):
        assert_allclose(
            explainer.shap_values(FRAME_CONVERTERS[kind](frame[rows].reset_index(drop=True))), expected[rows]
        )


@pytest.mark.skipif(get_version(xgb) < (3, 1), reason="XGBoost stores labels from 3.1")
@pytest.mark.parametrize("kind", FRAME_CONVERTERS)
@pytest.mark.parametrize("missing_value", [np.nan, None])
def test_entirely_missing_categorical_column_matches_xgboost(kind, missing_value, frame_read_mode):
    frame, y = make_categorical_table()
    model = xgb.XGBRegressor(n_estimators=4, enable_categorical=True, **XGB).fit(frame, y)
    explainer = TreeShapExplainer(model)
    missing_rows = frame[frame["shop"].isna()].reset_index(drop=True)
    matrix = xgb.DMatrix(missing_rows, enable_categorical=True)
    expected = model.get_booster().predict(matrix, pred_contribs=True)[:, :-1]
    assert_allclose(
        explainer.shap_values(FRAME_CONVERTERS[kind](missing_rows.assign(shop=missing_value))), expected, 1e-6
    )
    assert_allclose(explainer.shap_values(missing_rows.iloc[0]), expected[0], 1e-6)
    with pytest.raises(ValueError, match="labels or codes"):
        explainer.shap_values(
            FRAME_CONVERTERS[kind](missing_rows.assign(shop=[1.0, *[np.nan] * (len(missing_rows) - 1)]))
        )


@pytest.mark.parametrize(
    ("invalidate", "message"),
    [
        (lambda frame: frame[list("acbd")], "out of order: 'c', 'b'"),
        (lambda frame: frame.drop(columns="c"), "Missing columns: 'c'"),
        (lambda frame: frame.assign(id=1), "Unexpected columns: 'id'"),
        (lambda frame: frame[list("abcc")], "Duplicated columns: 'c'"),
        (lambda frame: pa.table(frame[list("acbd")]), "out of order"),
        (lambda frame: frame.iloc[0][list("acbd")], "out of order"),
        (lambda frame: frame.astype({"b": str}), "text .* in column 'b'"),
        (lambda frame: frame.assign(b=[1.0] * 299 + ["n/a"]), "'n/a' in column 'b'"),
        (lambda frame: frame.to_numpy().astype(str), "text .* in column 'a'"),
        (lambda frame: frame.assign(c=pd.Timestamp("2020-01-01")), "column 'c'"),
        (lambda frame: pa.table(frame.assign(c=pd.Timestamp("2020-01-01"))), "column 'c' .* timestamp"),
        (lambda frame: pa.table(frame.astype({"b": str})), "text .* in column 'b'"),
        (lambda frame: pa.table([[1.0]] * 4, names=list("abcc")), "Duplicated columns: 'c'"),
        (lambda frame: frame.assign(d=np.inf), "infinity .* column 'd'"),
        (lambda frame: sparse.csr_matrix(frame.assign(d=np.inf)), "infinity .* column 'd'"),
        (lambda frame: frame.to_numpy()[:, :3], "3 features"),
        (lambda frame: frame.to_numpy() * 1j, "Complex"),
        (lambda frame: frame.to_numpy()[None], "dimensions"),
        (lambda frame: [[1, 2, 3, 4], [1]], "same length"),
        (lambda frame: None, "NoneType"),
        (lambda frame: lgb.Dataset(frame), "Dataset"),
        (lambda frame: xgb.DMatrix(frame), "DMatrix"),
    ],
)
def test_invalid_table_error_names_the_cause(invalidate, message, frame_read_mode):
    _, X, y = make_table()
    model = RandomForestRegressor(2, max_depth=2, random_state=0).fit(make_frame(X), y)
    with pytest.raises((ValueError, TypeError), match=message):
        TreeShapExplainer(model).shap_values(invalidate(make_frame(X)))
    if message != "NoneType":
        with pytest.raises((ValueError, TypeError), match=message):
            TreeShapExplainer(model, invalidate(make_frame(X))).shap_values(X)


def test_background_column_names_are_required_for_an_unnamed_model():
    _, X, y = make_table()
    explainer = TreeShapExplainer(RandomForestRegressor(2).fit(X, y), make_frame(X))
    with pytest.raises(ValueError, match="out of order"):
        explainer.shap_values(make_frame(X).iloc[:, ::-1])


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_sparse_matrix_with_an_invalid_index_is_rejected(integer_problem, kind, index):
    model, X, _ = integer_problem
    matrix = kind(X)
    (matrix.row if kind is sparse.coo_matrix else matrix.indices)[9] = index
    with pytest.raises(ValueError, match="corrupt"):
        TreeShapExplainer(model).shap_values(matrix)


@pytest.mark.parametrize("kind", ["sparse", "dense"])
def test_unused_columns_are_not_copied(kind):
    paths = TreePaths.from_paths([Path(4.0, [(99_999, 0.5, None, 0.25)])], n_features=100_000)
    X = sparse.csr_matrix((np.ones(5000), (np.arange(5000), np.full(5000, 99_999))))
    X = X if kind == "sparse" else np.broadcast_to(X[0].toarray(), X.shape)
    explainer = TreeShapExplainer(paths)
    explainer.importances(X)
    tracemalloc.start()
    importances = explainer.importances(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert importances[-1] == importances.sum() == 3
    assert peak_bytes < 8e6
