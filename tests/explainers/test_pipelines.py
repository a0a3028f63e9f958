"""Pipelines, explained in their raw input columns."""

import tracemalloc

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy import sparse
from sklearn import preprocessing as steps
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.tree import DecisionTreeRegressor

from skshap import TreeShapExplainer, UnsupportedModelError, cross_val_shap
from skshap.adapters.wrappers.preprocessing import Preprocessing
from tests.support import oracle
from tests.support.models import LGB, XGB, make_categorical_table, make_table
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:X does not have valid feature names")


def make_forest():
    return RandomForestRegressor(4, max_depth=6, random_state=0)


def make_applicants():
    """Return a frame whose names are prefixes of each other, so that lineage cannot be inferred from names."""
    frame, y = make_categorical_table()
    frame.columns = ["shop_web", "shop", "shop_", "c"]
    frame.loc[y > 4, "shop_"] = np.nan
    return frame.astype({"shop": object}), y


def make_credit_steps(sparse_threshold=0.0):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), steps.StandardScaler())
    parts = [
        ("levels", steps.OneHotEncoder(drop="first", max_categories=5), ["shop"]),
        ("numbers", numbers, ["shop_", "shop_web"]),
        ("bins", steps.KBinsDiscretizer(3, strategy="uniform"), ["shop_web"]),
    ]
    return ColumnTransformer(parts, remainder="passthrough", sparse_threshold=sparse_threshold)


def assert_matches_enumeration(model, X, tolerance=1e-10):
    coalition_values = oracle.compute_coalition_values(model.predict, X[:5], X[20:30])
    explainer = TreeShapExplainer(model, X[20:30])
    assert_allclose(explainer.shap_values(X[:5]), oracle.compute_values(coalition_values), tolerance)
    assert_allclose(explainer.shap_interaction_values(X[:5]), oracle.compute_interactions(coalition_values), tolerance)


@pytest.mark.kernels
@pytest.mark.parametrize("sparse_threshold", [0.0, 1.0])
@pytest.mark.parametrize(
    "final", [make_forest(), xgb.XGBRegressor(n_estimators=5, **XGB), lgb.LGBMRegressor(n_estimators=5, **LGB)]
)
def test_tuned_pipeline_matches_enumeration_over_raw_columns(final, sparse_threshold):
    frame, y = make_applicants()
    pipeline = make_pipeline(make_credit_steps(sparse_threshold), final)
    search = GridSearchCV(pipeline, {f"{pipeline.steps[-1][0]}__max_depth": [2, 4]}, cv=2).fit(frame, y)
    assert_matches_enumeration(search, frame, 1e-6)
    explanation = TreeShapExplainer(FrozenEstimator(search))(frame)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, search.predict(frame), 1e-6)
    assert explanation.feature_names == list(frame)
    pd.testing.assert_frame_equal(
        pd.DataFrame(explanation.data, columns=list(frame)),
        frame.fillna({"shop": "nan"}).astype(object),
        check_dtype=False,
    )


@pytest.mark.parametrize(
    "step",
    [
        steps.QuantileTransformer(n_quantiles=20),
        steps.SplineTransformer(),
        steps.FunctionTransformer(np.tanh),
        SelectKBest(f_regression, k=2),
        make_union(steps.Binarizer(), make_pipeline(SelectKBest(f_regression, k=3), steps.MinMaxScaler())),
        make_column_transformer(
            (steps.PolynomialFeatures(3), [2]), (steps.FunctionTransformer(lambda x: np.c_[x, -x]), [0])
        ),
        make_column_transformer(("drop", [1]), ("passthrough", slice(2, 4)), remainder=steps.RobustScaler()),
        make_pipeline(steps.KBinsDiscretizer(4, encode="ordinal"), "passthrough", steps.TargetEncoder()),
    ],
    ids=lambda step: type(step).__name__,
)
def test_traced_step_matches_enumeration(step):
    _, X, y = make_table()
    assert_matches_enumeration(make_pipeline(step, make_pipeline(steps.MaxAbsScaler(), make_forest())).fit(X, y), X)


def test_imputer_that_drops_an_empty_column_is_traced():
    _, X, y = make_table()
    X[:, 1] = np.nan
    with pytest.warns(UserWarning, match="without any observed"):
        assert_matches_enumeration(make_pipeline(SimpleImputer(), make_forest()).fit(X, y), X)


class ReversingScaler(steps.StandardScaler):
    def transform(self, X):
        return super().transform(X)[:, ::-1]


@pytest.mark.parametrize(
    ("step", "names"),
    [
        (PCA(2), ["pca0", "pca1"]),
        (make_column_transformer((PCA(1), ["a", "c"]), remainder="passthrough"), ["b", "d", "pca__pca0"]),
        (steps.Normalizer(), list("abcd")),
        (KNNImputer(), list("abcd")),
        (ReversingScaler(), list("abcd")),
        (steps.FunctionTransformer(lambda X: X.to_numpy()[:, ::-1]), [f"functiontransformer{i}" for i in range(4)]),
    ],
)
def test_mixing_steps_report_their_own_columns(step, names):
    _, X, y = make_table()
    frame = pd.DataFrame(X, columns=list("abcd"))
    pipeline = make_pipeline(step, make_forest()).fit(frame, y)
    explanation = TreeShapExplainer(pipeline)(frame)
    transformed = pipeline[0].transform(frame)
    order = [1, 2, 0] if len(names) == 3 else slice(None)
    assert_allclose(explanation.values, TreeShapExplainer(pipeline[-1]).shap_values(transformed)[:, order])
    assert explanation.feature_names == names
    assert_allclose(explanation.data, frame if names == list(frame) else transformed[:, order])


def test_feature_groups_select_model_columns_or_merge_inputs():
    frame, y = make_applicants()
    pipeline = make_pipeline(make_credit_steps(), make_forest()).fit(frame, y)
    explanation = TreeShapExplainer(pipeline, feature_groups=None)(frame)
    assert_allclose(explanation.values, TreeShapExplainer(pipeline[-1]).shap_values(pipeline[0].transform(frame)))
    assert explanation.feature_names == list(pipeline[0].get_feature_names_out())
    coalition_values = oracle.compute_coalition_values(
        pipeline.predict, frame[:5], frame[20:30], player_of=[0, 1, 2, 1]
    )
    assert_allclose(
        TreeShapExplainer(pipeline, frame[20:30], feature_groups={"g": ["shop", "c"]}).shap_values(frame[:5]),
        oracle.compute_values(coalition_values),
    )


def test_vectorized_texts_stay_sparse(monkeypatch):
    texts = ["good film", "bad film", "good plot", "a bad bad plot"] * 10
    y = [1, 0, 1, 0] * 10
    pipeline = make_pipeline(CountVectorizer(), make_forest()).fit(texts, y)
    monkeypatch.delattr(sparse._compressed._cs_matrix, "toarray")
    explanation = TreeShapExplainer(pipeline)(texts)
    assert explanation.feature_names == ["bad", "film", "good", "plot"] and sparse.issparse(explanation.data)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, pipeline.predict(texts))


def test_pipeline_is_copied_and_accepts_one_or_zero_rows():
    frame, y = make_applicants()
    pipeline = make_pipeline(make_credit_steps(), make_forest()).fit(frame, y)
    explainer = TreeShapExplainer(pipeline)
    expected = explainer.shap_values(frame)
    pipeline.fit(frame[:200], -y[:200])
    assert_allclose(explainer.shap_values(frame), expected)
    assert_allclose(explainer.shap_values(frame.iloc[3]), expected[3])
    assert explainer.shap_values(frame[:0]).shape == (0, 4)
    with pytest.raises(ValueError, match="out of order"):
        explainer.shap_values(frame.iloc[:, ::-1])


def test_search_is_trained_if_unfitted_and_rejected_without_refit():
    frame, y = make_applicants()
    search = GridSearchCV(
        make_pipeline(make_credit_steps(), make_forest()), {"randomforestregressor__max_depth": [2]}, cv=2
    )
    explainer = TreeShapExplainer(search).fit(frame, y)
    assert_allclose(explainer.transform(frame).sum(axis=1) + explainer.expected_value, explainer.predict(frame))
    with pytest.raises(UnsupportedModelError, match="refit=False"):
        TreeShapExplainer(search.set_params(refit=False).fit(frame, y))


_, X, Y = make_table()
FRAME = pd.DataFrame(X, columns=list("abcd"))


def make_tree():
    return DecisionTreeRegressor(max_depth=4, random_state=0)


def compute_totals(model, rows):
    explainer = TreeShapExplainer(model)
    return explainer.shap_values(rows).sum(axis=1) + explainer.expected_value


def scale_in_place(rows):
    if sparse.issparse(rows):
        rows.data *= 10
    elif isinstance(rows, list):
        for row in rows:
            row[0] *= 10
    elif isinstance(rows, np.ndarray):
        rows[:, 0] *= 10
    elif isinstance(rows, pd.DataFrame):
        rows["a"] = 10 * rows["a"]
    else:
        rows.replace_column(0, 10 * rows["a"])
    return rows


TABLE_FACTORIES = {
    "array": X.copy,
    "list": X.tolist,
    "sparse": lambda: sparse.csr_array(X),
    "pandas": FRAME.copy,
    "polars": lambda: pytest.importorskip("polars").from_pandas(FRAME),
}


@pytest.mark.parametrize(
    ("container", "step"),
    [
        *[(container, steps.FunctionTransformer(scale_in_place)) for container in TABLE_FACTORIES],
        *[(container, steps.MaxAbsScaler(copy=False)) for container in ("array", "sparse", "pandas")],
    ],
)
def test_in_place_step_never_modifies_the_rows_of_the_caller(container, step):
    make_rows = TABLE_FACTORIES[container]
    rows = make_rows()
    unfitted = make_pipeline(step, make_tree())
    explainer = TreeShapExplainer(unfitted, rows).fit(rows, Y)
    predictions = make_pipeline(step, make_tree()).fit(make_rows(), Y).predict(make_rows())
    assert_allclose(explainer.expected_value, predictions.mean())
    assert_allclose(explainer.fit_transform(rows, Y).sum(axis=1) + explainer.expected_value, predictions)
    assert_allclose(explainer(rows).values.sum(axis=1) + explainer.expected_value, predictions)
    assert_allclose(explainer.predict(rows), predictions)
    assert_allclose(explainer.score(rows, predictions), 1)
    cross_val_shap(TreeShapExplainer(GridSearchCV(unfitted, {}, cv=2)), rows, Y, cv=2)
    assert_allclose(rows.toarray() if container == "sparse" else rows, X, 0)


class ReversingPipeline(Pipeline):
    def transform(self, X):
        return super().transform(X)[:, ::-1]

    def fit_transform(self, X, y=None):
        return self.fit(X, y).transform(X)


class ReversingSelector(SelectKBest):
    def transform(self, X):
        return super().transform(X)[:, ::-1]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (make_union(PCA(2), make_pipeline(steps.Normalizer(), "passthrough", SelectKBest(f_regression, k=1))), True),
        (make_column_transformer((steps.FunctionTransformer(np.tanh), [0]), remainder="passthrough"), True),
        (FrozenEstimator(steps.StandardScaler().fit(X)), True),
        (make_column_transformer(("drop", [0]), remainder=steps.FunctionTransformer(lambda rows: rows)), False),
        (make_union(PCA(2), make_pipeline(ReversingScaler())), False),
        (FrozenEstimator(ReversingScaler().fit(X)), False),
        (ReversingPipeline([("scale", steps.StandardScaler())]), False),
        (ReversingSelector(f_regression, k=2), False),
    ],
)
def test_is_row_wise_holds_only_for_known_steps(step, expected):
    assert Preprocessing([step.fit(X, Y)]).is_row_wise is expected


def test_step_that_reads_other_rows_transforms_the_whole_table_once():
    row_counts = []

    def compute_running_mean(rows):
        row_counts.append(len(rows))
        return rows.expanding().mean().set_axis(["mean"], axis=1)

    frame = pd.DataFrame({"a": np.linspace(0, 1, 100_000)})
    step = steps.FunctionTransformer(compute_running_mean)
    pipeline = make_pipeline(step, steps.StandardScaler(copy=False), make_tree()).fit(frame, frame["a"])
    predictions = pipeline.predict(frame)
    explainer = TreeShapExplainer(pipeline, feature_groups=None)
    row_counts.clear()
    explanation = explainer(frame)
    # The other calls are the model check's, which tries a few rows before the whole table.
    assert [count for count in row_counts if count > 100] == [100_000, 100_000]
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, predictions)
    assert_allclose(explanation.data, pipeline[:-1].transform(frame))
    assert_allclose(TreeShapExplainer(pipeline, frame).expected_value, predictions.mean())


@pytest.mark.parametrize(
    "step", [ReversingPipeline([("scale", steps.StandardScaler())]), ReversingSelector(f_regression, k=4)]
)
def test_subclass_that_overrides_transform_is_not_traced(step):
    pipeline = make_pipeline(step, make_tree()).fit(X, Y)
    expected = TreeShapExplainer(pipeline[-1]).shap_values(pipeline[0].transform(X))
    explainer = TreeShapExplainer(pipeline)
    assert_allclose(explainer.shap_values(X), expected)


class ResamplingScaler(steps.StandardScaler):
    def fit_resample(self, X, y):
        return X, y


def test_sklearn_pipeline_applies_a_step_that_has_fit_resample():
    pipeline = make_pipeline(ResamplingScaler(), make_tree()).fit(10 * X + 50, Y)
    assert_allclose(compute_totals(pipeline, 10 * X + 50), pipeline.predict(10 * X + 50))


@pytest.mark.parametrize("last_step", ["passthrough", steps.MinMaxScaler()])
def test_imblearn_pipelines_skip_only_their_samplers(last_step):
    imblearn = pytest.importorskip("imblearn")
    rows = 10 * X + 50
    sampler = imblearn.FunctionSampler(validate=False)
    nested = imblearn.pipeline.make_pipeline(sampler, steps.StandardScaler(), last_step)
    assert_matches_enumeration(make_pipeline(nested, make_tree()).fit(rows, Y), rows)
    outer = imblearn.pipeline.make_pipeline(sampler, steps.StandardScaler(), last_step, make_tree())
    assert_matches_enumeration(outer.fit(rows, Y), rows)


class Clipper(TransformerMixin, BaseEstimator):
    """Records neither the number nor the names of its input columns."""

    def fit(self, X, y=None):
        self.upper_ = 0.0
        return self

    def transform(self, X):
        return X.clip(upper=self.upper_)


@pytest.mark.parametrize("feature_groups", ["auto", None])
@pytest.mark.parametrize(
    "step",
    [
        steps.FunctionTransformer(lambda rows: rows.clip(upper=0.0)),
        steps.StandardScaler().set_output(transform="pandas"),
        Clipper(),
    ],
)
def test_column_with_an_input_name_reports_the_input_value(step, feature_groups):
    pipeline = make_pipeline(step, make_tree()).fit(FRAME, Y)
    explanation = TreeShapExplainer(pipeline, feature_groups=feature_groups)(FRAME)
    assert explanation.feature_names == list(FRAME)
    assert_allclose(explanation.data, X, 0)


def test_unnamed_model_columns_do_not_take_the_default_input_names():
    pipeline = make_pipeline(steps.FunctionTransformer(lambda rows: rows[:, :1:-1]), make_tree()).fit(X, Y)
    explanation = TreeShapExplainer(pipeline, feature_groups=None)(X)
    assert explanation.feature_names == ["functiontransformer0", "functiontransformer1"]
    assert_allclose(explanation.data, X[:, :1:-1], 0)


@pytest.mark.parametrize("step", [steps.FunctionTransformer(), steps.FunctionTransformer(np.asarray)])
def test_masked_entries_are_missing_with_and_without_a_pipeline(step):
    rows = np.ma.masked_array(X, X > 1)
    tree = make_tree().fit(rows.filled(np.nan), Y)
    for model in (tree, make_pipeline(step.fit(X), tree)):
        assert_allclose(compute_totals(model, rows), tree.predict(rows.filled(np.nan)))
        assert_allclose(TreeShapExplainer(model).predict(rows), tree.predict(rows.filled(np.nan)))
    trained = TreeShapExplainer(make_pipeline(step, make_tree())).fit(rows, Y)
    assert_allclose(trained.predict(rows), tree.predict(rows.filled(np.nan)))


@pytest.mark.parametrize("step", [steps.StandardScaler(), Clipper()])
def test_lazy_frame_error_names_the_type_and_the_parameter(step):
    lazy_frame = pytest.importorskip("polars").from_pandas(FRAME).lazy()
    pipeline = make_pipeline(step, make_tree()).fit(FRAME, Y)
    with pytest.raises(TypeError, match="^X must be .* not LazyFrame"):
        TreeShapExplainer(pipeline).shap_values(lazy_frame)
    with pytest.raises(TypeError, match="^data must be .* not LazyFrame"):
        TreeShapExplainer(pipeline, lazy_frame).shap_values(FRAME)


def test_dict_rows_are_matched_with_the_pipeline_columns_by_name():
    frame, y = make_applicants()
    pipeline = make_pipeline(make_credit_steps(), make_forest()).fit(frame, y)
    records = frame.iloc[:, ::-1].to_dict("records")
    coalition_values = oracle.compute_coalition_values(pipeline.predict, frame[:5], frame[20:30])
    explainer = TreeShapExplainer(pipeline, records[20:30])
    assert_allclose(explainer.transform(records[:5]), oracle.compute_values(coalition_values))
    assert_allclose(explainer(records[2]).values, oracle.compute_values(coalition_values)[2])
    assert_allclose(explainer.shap_values(frame.iloc[2]), oracle.compute_values(coalition_values)[2])
    assert_allclose(explainer.predict(records), pipeline.predict(frame))


def test_dict_vectorizer_receives_the_dicts():
    records = FRAME.to_dict("records")
    pipeline = make_pipeline(DictVectorizer(), make_tree()).fit(records, Y)
    assert_allclose(compute_totals(pipeline, records), pipeline.predict(records))
    assert TreeShapExplainer(pipeline).shap_values(records[0]).shape == (4,)


@pytest.mark.any_backend
@pytest.mark.parametrize("layout", ["flat", "nested", "after_unknown_step"])
def test_wide_one_hot_pipeline_stays_within_the_memory_bound(layout):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"postcode": rng.integers(2000, size=20_000), "size": rng.normal(size=20_000)})
    encoder = steps.OneHotEncoder(categories=[np.arange(2000)], sparse_output=False)
    if layout == "nested":
        encoder = make_pipeline(encoder, PCA(2, random_state=0))
    first_step = steps.FunctionTransformer(lambda rows: rows) if layout == "after_unknown_step" else "passthrough"
    columns = make_column_transformer((encoder, ["postcode"]), remainder="passthrough")
    pipeline = make_pipeline(first_step, columns, make_tree()).fit(frame[:500], frame["size"][:500])
    explainer = TreeShapExplainer(pipeline, n_jobs=1, device="cpu")
    explainer(frame[:100])
    tracemalloc.start()
    try:
        explanation = explainer(frame)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 256 * 2**20
    assert_allclose((explanation.values.sum(axis=1) + explanation.base_values)[::97], pipeline.predict(frame[::97]))
