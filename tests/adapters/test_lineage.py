"""Pipelines with steps of skrub, category_encoders, feature-engine and users, explained in their raw columns."""

import copy
import datetime
import pickle
import warnings

import pytest

for library in ("category_encoders", "feature_engine", "polars", "skrub"):
    pytest.importorskip(library)

# ruff: noqa: E402
import category_encoders as ce
import numpy as np
import pandas as pd
import polars as pl
import skrub
from category_encoders.wrapper import NestedCVWrapper, PolynomialWrapper
from feature_engine import (
    creation,
    discretisation,
    encoding,
    imputation,
    outliers,
    preprocessing,
    scaling,
    selection,
    text,
    transformation,
)
from feature_engine import datetime as dates
from feature_engine.pipeline import make_pipeline as make_filtering_pipeline
from feature_engine.timeseries import forecasting
from feature_engine.wrappers import SklearnTransformerWrapper
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor, VotingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PolynomialFeatures, StandardScaler

from skshap import SelfCheckError, TreeShapExplainer, partial_dependence, register_transformer
from skshap.adapters.wrappers.preprocessing import Preprocessing
from tests.support import oracle
from tests.support.oracle import assert_allclose

pytestmark = [pytest.mark.any_backend, pytest.mark.filterwarnings("error:Tracing to the input columns")]

ROW_COUNT = 60
RNG = np.random.default_rng(0)
# The names are prefixes of each other and of the encoded columns, so that lineage cannot be inferred from them.
TABLE = pd.DataFrame(
    {
        "a_b": RNG.uniform(0.1, 0.9, ROW_COUNT),
        "a": RNG.choice(["b_x", "red wine", "green tea", "milk|tea"], ROW_COUNT),
        "a_": RNG.integers(1, 30, ROW_COUNT),
        "a_b_": RNG.choice(["x", "y", "b"], ROW_COUNT),
        "a_date": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(20_000, size=ROW_COUNT), "h"),
    }
)
NUMBERS = pd.DataFrame(RNG.uniform(0.1, 0.9, (ROW_COUNT, 3)), columns=["a_b", "a", "a_"])
INCOMPLETE = NUMBERS.mask(RNG.random(NUMBERS.shape) < [0.3, 0, 0.3])
LABELS = TABLE.drop(columns="a_date")
TEXTS = ["a", "a_b_"]
Y = RNG.integers(2, size=ROW_COUNT)


def make_forest():
    """Return a model that splits on nearly every feature."""
    return ExtraTreesRegressor(3, max_features=1, random_state=0)


def fit_pipeline(steps, X, y=Y):
    steps = steps if isinstance(steps, list) else [steps]
    return make_pipeline(*copy.deepcopy(steps), make_forest()).fit(X, y)


def get_case_name(value):
    return "-".join(type(step).__name__ for step in (value if isinstance(value, list) else [value]))


def assert_matches_enumeration(model, frame, convert=lambda frame: frame):
    """Compare with the model's own predictions for all mixtures of raw columns. `convert` changes the container."""
    rows = frame[:4]
    background = frame[20:24]
    coalition_values = oracle.compute_coalition_values(lambda X: model.predict(convert(X)), rows, background)
    explanation = TreeShapExplainer(model, convert(background))(convert(rows))
    assert explanation.feature_names == list(frame)
    assert_allclose(explanation.values, oracle.compute_values(coalition_values))
    pd.testing.assert_frame_equal(pd.DataFrame(explanation.data, columns=list(frame)), rows, check_dtype=False)
    return explanation


def encode_labels():
    return skrub.ApplyToCols(OneHotEncoder(sparse_output=False), cols=skrub.selectors.string())


def make_lookup_table():
    return pd.DataFrame({"key": ["x", "y", "b", "b"], "size": [1.0, 5.0, 2.0, 4.0]})


def skip_polars_in_old_sklearn(convert):
    if convert is pl.from_pandas:
        pytest.importorskip("sklearn", "1.9", reason="this scikit-learn cannot fit the model on this polars")


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas], ids=["pandas", "polars"])
def test_tabular_pipeline_matches_enumeration_and_reports_raw_values(convert):
    skip_polars_in_old_sklearn(convert)
    pipeline = skrub.tabular_pipeline(
        HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=2, categorical_features="from_dtype")
    )
    explanation = assert_matches_enumeration(pipeline.fit(convert(TABLE), Y), TABLE, convert)
    assert list(map(type, explanation.data[0, :4])) == [float, str, int, str]
    assert isinstance(explanation.data[0, 4], datetime.datetime)


@pytest.mark.parametrize(
    ("steps", "frame"),
    [
        (skrub.TableVectorizer(), TABLE),
        (
            skrub.TableVectorizer(
                cardinality_threshold=4,
                high_cardinality=skrub.StringEncoder(n_components=2, random_state=0),
                numeric=skrub.SquashingScaler(),
                datetime=skrub.DatetimeEncoder(periodic_encoding="circular"),
                specific_transformers=[("drop", ["a_b"])],
            ),
            TABLE,
        ),
        (
            [
                skrub.Cleaner(drop_if_constant=True),
                skrub.ApplyToCols(skrub.MinHashEncoder(n_components=2), cols="a_b_"),
                skrub.ApplyToCols(skrub.GapEncoder(n_components=2, random_state=0), cols="a"),
            ],
            LABELS.assign(constant=1),
        ),
        (
            [
                skrub.DropCols("a_"),
                skrub.ApplyToCols(skrub.DatetimeEncoder(), allow_reject=True, keep_original=True),
                skrub.ApplyToCols(StandardScaler(), cols="a_b", keep_original=True, rename_columns="{}_scaled"),
                encode_labels(),
                skrub.DropCols(skrub.selectors.any_date()),
            ],
            TABLE,
        ),
        ([skrub.SelectCols(["a_", "a_b"]), skrub.SquashingScaler()], TABLE),
        ([skrub.DropSimilar(), encode_labels()], LABELS[TEXTS].assign(copy=LABELS["a"])),
        (
            make_column_transformer(
                (skrub.SimilarityEncoder(), TEXTS),
                (skrub.DatetimeEncoder(), ["a_date"]),
                (make_pipeline(skrub.DropCols("a_b"), StandardScaler()), ["a_b", "a_"]),
            ),
            TABLE,
        ),
    ],
    ids=get_case_name,
)
@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas], ids=["pandas", "polars"])
def test_skrub_steps_match_enumeration(steps, frame, convert):
    if isinstance(steps, ColumnTransformer):
        skip_polars_in_old_sklearn(convert)
    assert_matches_enumeration(fit_pipeline(steps, convert(frame)), frame, convert)


@pytest.mark.parametrize(
    "joiner",
    [
        skrub.AggJoiner(make_lookup_table(), "mean", main_key="a_b_", aux_key="key"),
        skrub.MultiAggJoiner([make_lookup_table()], [["max"]], main_keys=[["a_b_"]], aux_keys=[["key"]]),
        skrub.AggTarget("a", "mean"),
        skrub.Joiner(make_lookup_table()[:3], main_key="a_b_", aux_key="key", add_match_info=False),
        skrub.InterpolationJoiner(
            make_lookup_table().assign(key=[1, 9, 17, 25]), main_key="a_", aux_key="key", regressor=make_forest()
        ),
    ],
    ids=get_case_name,
)
def test_joined_columns_are_traced_to_their_key(joiner):
    assert_matches_enumeration(fit_pipeline([joiner, skrub.SelectCols(skrub.selectors.numeric())], LABELS), LABELS)


ENCODER_NAMES = [name for name in ce.__all__ if name not in ("HashingEncoder", "GLMMEncoder")]


@pytest.mark.parametrize("name", ENCODER_NAMES)
def test_category_encoder_matches_enumeration(name):
    assert_matches_enumeration(fit_pipeline(getattr(ce, name)(), LABELS), LABELS)


@pytest.mark.parametrize(
    "steps",
    [
        ce.OneHotEncoder(use_cat_names=True, handle_unknown="indicator", drop_invariant=True, return_df=False),
        ce.BaseNEncoder(cols=["a_b_", "a_", "a"], base=3, drop_invariant=True),
        [ce.HashingEncoder(cols=["a_b_"], max_process=1, drop_invariant=True), ce.HelmertEncoder()],
        ce.CountTargetEncoder(),
        [ce.GLMMEncoder(cols="a"), ce.OrdinalEncoder()],
        PolynomialWrapper(ce.TargetEncoder()),
        NestedCVWrapper(ce.TargetEncoder(), cv=2),
        make_column_transformer((ce.BinaryEncoder(), TEXTS), remainder="passthrough"),
        make_union(ce.SumEncoder(), ce.CountEncoder()),
        skrub.TableVectorizer(low_cardinality=ce.GrayEncoder()),
    ],
    ids=get_case_name,
)
def test_category_encoder_options_match_enumeration(steps):
    assert_matches_enumeration(fit_pipeline(steps, LABELS, np.arange(ROW_COUNT) % 3), LABELS)


def test_encoded_column_with_the_name_of_another_input_is_traced_by_index():
    frame = LABELS.set_axis(["a_3_", "a", "b", "a_1"], axis=1)
    assert_matches_enumeration(fit_pipeline(ce.OneHotEncoder(), frame), frame)


@pytest.mark.parametrize(
    ("steps", "frame"),
    [
        (encoding.OneHotEncoder(variables=TEXTS[::-1], drop_last=True), LABELS),
        (encoding.StringSimilarityEncoder(), LABELS),
        ([encoding.RareLabelEncoder(0.25, 2), encoding.OrdinalEncoder(variables="a"), encoding.WoEEncoder()], LABELS),
        ([encoding.CountFrequencyEncoder(variables="a"), encoding.MeanEncoder()], LABELS),
        (
            [
                preprocessing.MatchCategories(),
                encoding.DecisionTreeEncoder(regression=False, scoring="accuracy", param_grid={"max_depth": [2]}),
            ],
            LABELS,
        ),
        ([imputation.CategoricalImputer(), text.TextFeatures(TEXTS, drop_original=True)], LABELS),
        (
            [
                imputation.AddMissingIndicator(),
                imputation.MeanMedianImputer(variables="a_b"),
                imputation.EndTailImputer(variables="a_"),
                imputation.ArbitraryNumberImputer(),
            ],
            INCOMPLETE,
        ),
        (
            [
                transformation.ArcsinTransformer(),
                transformation.ReciprocalTransformer(),
                transformation.LogCpTransformer(),
                transformation.YeoJohnsonTransformer(),
                scaling.MeanNormalizationScaler(),
                outliers.ArbitraryOutlierCapper({"a": 0.2}),
                discretisation.EqualWidthDiscretiser("a"),
                discretisation.EqualFrequencyDiscretiser("a_"),
            ],
            NUMBERS,
        ),
        (outliers.Winsorizer("quantiles", "both", 0.2, add_indicators=True, variables=["a_", "a"]), NUMBERS),
        (creation.CyclicalFeatures(["a_", "a_b"], drop_original=True), NUMBERS),
        (
            creation.DecisionTreeFeatures(
                features_to_combine=1, regression=False, scoring="accuracy", param_grid={"max_depth": [2]}
            ),
            NUMBERS,
        ),
        (
            [
                dates.DatetimeOrdinal("a_date", drop_original=False),
                dates.DatetimeFeatures("a_date"),
                selection.DropFeatures(TEXTS),
            ],
            TABLE,
        ),
        ([selection.DropConstantFeatures(), selection.DropDuplicateFeatures()], NUMBERS.assign(b=1, c=NUMBERS["a"])),
        (
            [
                SklearnTransformerWrapper(StandardScaler(), ["a_", "a_b"]),
                SklearnTransformerWrapper(OneHotEncoder(sparse_output=False), TEXTS[::-1]),
                SklearnTransformerWrapper(SelectKBest(k=1), ["a_", "a_b"]),
                SklearnTransformerWrapper(FunctionTransformer(np.negative), ["a_b__y", "a_b_x"]),
            ],
            LABELS,
        ),
        (make_column_transformer((encoding.OneHotEncoder(), TEXTS), (creation.CyclicalFeatures(), ["a_"])), LABELS),
    ],
    ids=get_case_name,
)
def test_feature_engine_steps_match_enumeration(steps, frame):
    assert_matches_enumeration(fit_pipeline(steps, frame), frame)


@pytest.mark.parametrize(
    "step",
    [ce.BinaryEncoder(cols=[1], return_df=False), creation.CyclicalFeatures(), skrub.Cleaner()],
    ids=get_case_name,
)
def test_step_fitted_on_an_array_matches_enumeration(step):
    X = NUMBERS.to_numpy().round(1)
    pipeline = fit_pipeline(step, X)
    expected = oracle.compute_values(oracle.compute_coalition_values(pipeline.predict, X[:4], X[20:24]))
    assert_allclose(TreeShapExplainer(pipeline, X[20:24]).shap_values(X[:4]), expected)


def test_branch_of_one_column_is_traced_through_a_step_without_a_column_count():
    vectorizer = make_pipeline(FunctionTransformer(lambda texts: texts.str.upper()), CountVectorizer())
    step = make_column_transformer((vectorizer, "a"), ("passthrough", ["a_"]))
    assert_matches_enumeration(fit_pipeline(step, LABELS), LABELS)


def test_members_with_steps_of_different_libraries_match_enumeration():
    members = [
        ("skrub", make_pipeline(skrub.DropCols("a_"), encode_labels(), make_forest())),
        ("encoders", make_pipeline(ce.BinaryEncoder(), make_forest())),
    ]
    assert_matches_enumeration(VotingRegressor(members).fit(LABELS, Y), LABELS)


def test_step_that_records_no_inputs_reports_the_columns_of_each_table():
    pipeline = fit_pipeline(skrub.SelectCols(["a_", "a_b"]), TABLE)
    explainer = TreeShapExplainer(pipeline)
    expected = TreeShapExplainer(pipeline[-1]).shap_values(TABLE[["a_", "a_b"]])
    assert_allclose(explainer.shap_values(TABLE)[:, [2, 0]], expected)
    assert_allclose(explainer.shap_values(TABLE[["a", "a_", "a_b"]]), np.c_[np.zeros(ROW_COUNT), expected])
    assert list(explainer.set_output(transform="pandas").transform(LABELS)) == list(LABELS)
    assert list(explainer.fit(TABLE).get_feature_names_out()) == list(TABLE)


@pytest.mark.parametrize(
    ("steps", "convert"),
    [
        (skrub.TableVectorizer(), pd.DataFrame),
        ([skrub.DropCols("a_"), skrub.TableVectorizer()], pl.from_pandas),
        (ce.OneHotEncoder(), pd.DataFrame),
        ([imputation.CategoricalImputer(), encoding.OneHotEncoder()], pd.DataFrame),
    ],
    ids=get_case_name,
)
def test_dict_with_a_missing_label_equals_the_row_of_a_frame(steps, convert):
    frame = LABELS.copy()
    frame.loc[0, "a"] = None
    explainer = TreeShapExplainer(fit_pipeline(steps, convert(frame)))
    row = frame.iloc[0].to_dict() | {"a": None}
    assert_allclose(explainer.shap_values(row), explainer.shap_values(convert(frame))[0])


class MixingEncoder(ce.OrdinalEncoder):
    def _transform(self, X):
        return super()._transform(X).cumsum(axis=1)


class RenamedEncoder(ce.BinaryEncoder):
    def fit(self, X, y=None):
        return super().fit(X, y)


def test_subclass_that_keeps_transform_is_traced():
    assert_matches_enumeration(fit_pipeline(RenamedEncoder(), LABELS), LABELS)


@pytest.mark.parametrize(
    ("step", "frame", "class_name", "names"),
    [
        (MixingEncoder(), LABELS, "MixingEncoder", list(LABELS)),
        (ce.HashingEncoder(n_components=2, max_process=1), LABELS, "HashingEncoder", ["a_b", "a_", "col_0", "col_1"]),
        (ce.TargetEncoder(composite_cols=[tuple(TEXTS)]), LABELS, "TargetEncoder", ["a_b", "a_", "a|a_b_"]),
        (skrub.ApplyToCols(PCA(1), cols=["a", "a_"]), NUMBERS, "PCA", ["a_b", "pca0"]),
        (creation.MathFeatures(["a", "a_"], "sum"), NUMBERS, "MathFeatures", [*NUMBERS, "sum_a_a_"]),
        (
            creation.RelativeFeatures(["a"], ["a_"], ["sub"], drop_original=True),
            NUMBERS,
            "RelativeFeatures",
            ["a_b", "a_sub_a_"],
        ),
        (
            SklearnTransformerWrapper(PolynomialFeatures(include_bias=False), ["a", "a_"]),
            NUMBERS,
            "PolynomialFeatures",
            [*NUMBERS, "a a_"],
        ),
        (creation.CyclicalFeatures("a"), NUMBERS.add_suffix("_sin").assign(a=0.5), "CyclicalFeatures", None),
        (forecasting.LagFeatures("a"), NUMBERS, "LagFeatures", [*NUMBERS, "a_lag_1"]),
        (forecasting.WindowFeatures("a"), NUMBERS, "WindowFeatures", [*NUMBERS, "a_window_3_mean"]),
        (
            dates.DatetimeFeatures("index", ["month"]),
            NUMBERS.set_index(TABLE["a_date"]),
            "DatetimeFeatures",
            [*NUMBERS, "month"],
        ),
    ],
    ids=get_case_name,
)
def test_untraced_columns_are_reported_with_one_warning(step, frame, class_name, names):
    pipeline = fit_pipeline(step, frame)
    with warnings.catch_warnings(record=True, action="always") as records:
        explainer = TreeShapExplainer(pipeline)
        explanation = explainer(frame)
        explainer.shap_values(frame)
    (warning,) = [record for record in records if "Tracing" in str(record.message)]
    assert f"stops at {class_name}," in str(warning.message) and "register_transformer" in str(warning.message)
    assert warning.filename == __file__
    assert explanation.feature_names == (names or list(pipeline[-1].feature_names_in_))
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, pipeline.predict(frame))
    assert TreeShapExplainer(pipeline, feature_groups=None).shap_values(frame).shape[1] == pipeline[-1].n_features_in_


@pytest.mark.parametrize(
    ("step", "frame", "expected"),
    [
        (skrub.TableVectorizer(), TABLE, True),
        (ce.OneHotEncoder(), LABELS, True),
        (encoding.OneHotEncoder(), LABELS, True),
        (skrub.ApplyToCols(FunctionTransformer(pd.DataFrame.cumsum)), NUMBERS, False),
        (skrub.SessionEncoder("a_date"), TABLE, False),
        (forecasting.ExpandingWindowFeatures(), NUMBERS, False),
        (imputation.RandomSampleImputer(random_state=0), INCOMPLETE, False),
        (dates.DatetimeFeatures("a_date"), TABLE, False),
    ],
    ids=get_case_name,
)
def test_step_is_applied_to_batches_only_if_it_reads_one_row(step, frame, expected):
    assert Preprocessing([step.fit(frame, Y)]).is_row_wise is expected


def test_single_rows_of_a_table_vectorizer_give_the_values_of_the_whole_table():
    pipeline = skrub.tabular_pipeline(HistGradientBoostingRegressor(max_iter=5, categorical_features="from_dtype"))
    explainer = TreeShapExplainer(pipeline.fit(LABELS, Y))
    expected = explainer.shap_values(LABELS)
    assert_allclose(np.vstack([explainer.shap_values(LABELS[row : row + 1]) for row in range(3)]), expected[:3])


def test_step_that_deletes_rows_raises_only_if_it_deletes_one():
    pipeline = make_filtering_pipeline(imputation.DropMissingData(), make_forest()).fit(INCOMPLETE, pd.Series(Y))
    assert_matches_enumeration(pipeline, NUMBERS)
    with pytest.raises(ValueError, match="turned 60 rows of X into"):
        TreeShapExplainer(pipeline).shap_values(INCOMPLETE)


def test_step_that_sorts_rows_rejects_an_unsorted_frame():
    explainer = TreeShapExplainer(fit_pipeline(forecasting.LagFeatures(), NUMBERS), feature_groups=None)
    with pytest.raises(ValueError, match=r"LagFeatures sorts the rows .* X.sort_index\(\)"):
        explainer.shap_values(NUMBERS[::-1])


class Expansion(TransformerMixin, BaseEstimator):
    """Records nothing about its input. `inputs` is what its `get_input_columns` returns."""

    def __init__(self, inputs=None):
        self.inputs = inputs

    def fit(self, X, y=None):
        self.is_fitted_ = True
        return self

    def transform(self, X):
        return np.c_[X["a_"], np.sin(9 * X["a_"]), X["a_b"]]


class ReversedExpansion(Expansion):
    def transform(self, X):
        return super().transform(X)[:, ::-1]


class RunningSum(Expansion):
    def transform(self, X):
        return X.cumsum()


register_transformer(Expansion, lambda step: step.inputs)
register_transformer(RunningSum, lambda _: range(3))


@pytest.mark.parametrize("inputs", [np.array([2, 2, 0]), ["a_", "a_", "a_b"], [["a_"], (2, "a_"), {0}]], ids=str)
def test_registered_step_matches_enumeration(inputs):
    pipeline = fit_pipeline([Expansion(inputs), StandardScaler()], NUMBERS)
    explanation = assert_matches_enumeration(pipeline, NUMBERS)
    assert not explanation.values[:, 1].any()


class CountingExpansion(Expansion):
    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self


@pytest.mark.parametrize(
    "first_step", ["passthrough", StandardScaler().set_output(transform="pandas")], ids=get_case_name
)
def test_registered_names_are_resolved_for_a_step_that_stores_only_its_column_count(first_step):
    pipeline = fit_pipeline([first_step, CountingExpansion(["a_", "a_", "a_b"])], NUMBERS)
    assert_matches_enumeration(pipeline, NUMBERS)
    assert TreeShapExplainer(pipeline)(NUMBERS).feature_names == list(NUMBERS)


def test_pickled_explainer_keeps_its_lineage_under_another_registration():
    pipeline = fit_pipeline(Expansion([2, 2, 0]), NUMBERS)
    explainer = TreeShapExplainer(pipeline)
    expected = explainer.shap_values(NUMBERS)
    saved = pickle.dumps(explainer)
    register_transformer(Expansion, lambda _: None)
    try:
        assert_allclose(pickle.loads(saved).shap_values(NUMBERS), expected)
    finally:
        register_transformer(Expansion, lambda step: step.inputs)


def test_registered_step_may_read_other_rows_of_its_column():
    pipeline = fit_pipeline(RunningSum(), NUMBERS)
    expected = TreeShapExplainer(pipeline[-1]).shap_values(NUMBERS.cumsum())
    assert_allclose(TreeShapExplainer(pipeline).shap_values(NUMBERS), expected)


def test_registration_does_not_apply_to_a_subclass_that_overrides_transform():
    with pytest.warns(UserWarning, match="stops at ReversedExpansion"):
        explanation = TreeShapExplainer(fit_pipeline(ReversedExpansion([2, 2, 0]), NUMBERS))(NUMBERS)
    assert explanation.feature_names == [f"reversedexpansion{index}" for index in range(3)]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
@pytest.mark.parametrize("inputs", [[2, 1, 0], [2, 2, 2], [0, 0, 2]], ids=str)
def test_wrong_registered_lineage_raises(inputs, convert):
    pipeline = fit_pipeline(Expansion(inputs), convert(NUMBERS))
    with pytest.raises(SelfCheckError, match="changes with another column of X.* of Expansion"):
        TreeShapExplainer(pipeline).fit_transform(convert(NUMBERS))


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        (None, TypeError, "one entry per output column, not None"),
        ([2, -1, 0], ValueError, "indices from 0, not -1"),
        ([2, 3, 0], ValueError, "the column 3, which is not one of the step's 3"),
        ([2, "b", 0], ValueError, "the column 'b'"),
        ([2, 0], ValueError, "2 entries, but the step has 3 output columns"),
    ],
)
def test_invalid_registered_lineage_names_the_class_and_the_value(inputs, error, message):
    with pytest.raises(error, match=f"get_input_columns of Expansion .*{message}"):
        TreeShapExplainer(fit_pipeline(Expansion(inputs), NUMBERS)).shap_values(NUMBERS)


def test_register_transformer_rejects_invalid_arguments():
    with pytest.raises(TypeError, match="cls must be a class"):
        register_transformer(Expansion(), list)
    with pytest.raises(TypeError, match=r"get_input_columns must be a function .* not \[0\]"):
        register_transformer(Expansion, [0])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def test_explanation_data_keeps_large_and_nullable_integers(convert):
    frame = NUMBERS.assign(key=2**60 + np.arange(ROW_COUNT), count=pd.array([None, *range(1, ROW_COUNT)], "Int64"))
    for columns in (list(frame), [*NUMBERS, "key"]):
        table = convert(frame[columns])
        data = TreeShapExplainer(fit_pipeline(skrub.SelectCols("a"), table))(table).data
        assert data[:, 3].tolist() == frame["key"].tolist()
        assert all(type(value) is int for value in data[1, 3:])


@pytest.mark.parametrize(
    "steps",
    [
        [ce.TargetEncoder(cols=["zip"])],
        [imputation.MeanMedianImputer(), encoding.MeanEncoder(variables=["zip"], ignore_format=True)],
        [discretisation.EqualWidthDiscretiser(variables=["size"]), ce.CountEncoder(cols=["size", "zip"])],
    ],
    ids=get_case_name,
)
def test_partial_dependence_grid_has_the_labels_of_encoded_integer_columns(steps):
    X = pd.DataFrame({"size": np.linspace(0, 1, ROW_COUNT), "zip": 10_000 + 37 * (np.arange(ROW_COUNT) % 12)})
    results = partial_dependence(fit_pipeline(steps, X), X, grid_resolution=5)
    assert results["zip"]["grid_values"][0].tolist() == sorted(set(X["zip"]))
    assert len(results["size"]["grid_values"][0]) == 5
