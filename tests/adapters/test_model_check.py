"""The check of the user's rows against the user's own model."""

import itertools
import multiprocessing
from dataclasses import replace

import lightgbm as lgb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost as xgb
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

from skshap import (
    CategoryEncoder,
    SelfCheckError,
    TreeExplainer,
    TreePaths,
    TreeShapExplainer,
    register_adapter,
    registry,
)
from tests.support.models import CAT, LGB, XGB, get_version
from tests.support.oracle import assert_allclose

X = np.random.default_rng(0).normal(size=(200, 3))
Y = 3 * X[:, 0] + X[:, 1] * X[:, 2]
FRAME = pd.DataFrame(X, columns=list("abc"))
CODES = np.digitize(X[:, 0], [-0.5, 0.5])
LIBRARIES = ["xgboost", "lightgbm", "catboost", "histogram", "forest"]


def make_model(library, is_classifier=False, categorical=()):
    if library == "catboost":
        catboost = pytest.importorskip("catboost")
        model_class = catboost.CatBoostClassifier if is_classifier else catboost.CatBoostRegressor
        return model_class(iterations=4, depth=3, one_hot_max_size=9, cat_features=tuple(categorical) or None, **CAT)
    if library == "xgboost":
        model_class = xgb.XGBClassifier if is_classifier else xgb.XGBRegressor
        return model_class(n_estimators=4, max_depth=3, enable_categorical=True, **XGB)
    if library == "lightgbm":
        model_class = lgb.LGBMClassifier if is_classifier else lgb.LGBMRegressor
        return model_class(n_estimators=4, min_child_samples=3, min_data_per_group=3, cat_smooth=0, **LGB)
    if library == "histogram":
        return (HistGradientBoostingClassifier if is_classifier else HistGradientBoostingRegressor)(max_iter=4)
    return (RandomForestClassifier if is_classifier else RandomForestRegressor)(3, max_depth=4, random_state=0)


def make_subclass_instance(model, **methods):
    """Return the fitted `model` as an instance of a user's subclass that defines `methods`."""
    model.__class__ = type("UserModel", (type(model),), {"__module__": __name__, **methods})
    return model


COLUMNS = {
    "float64": lambda codes: codes + 0.5,
    "float32": lambda codes: (codes / 3).astype("float32"),
    "timestamps": lambda codes: 1_700_000_000 + 10 * codes,
    "bool": lambda codes: codes > 0,
    "nullable": lambda codes: pd.Series(codes, dtype="Int64").where(codes < 2),
    "text labels": lambda codes: pd.Categorical(np.array(["é", "b", "a"])[codes], ["é", "b", "a"]),
    "integer labels": lambda codes: pd.Categorical(np.array([2, 0, 1])[codes], [2, 0, 1]),
    "bool labels": lambda codes: pd.Categorical(codes > 0),
}
NAMINGS = {
    "text": list("abc"),
    "spaces": ["net income", "b", "c"],
    "numbered": [0, 1, 2],
    "permuted numbers": [2, 0, 1],
    "tuples": pd.MultiIndex.from_tuples([("a", "min"), ("a", "max"), ("b", "min")]),
}
CONTAINERS = {
    "pandas": lambda frame: frame,
    "reordered columns": lambda frame: frame.iloc[:, ::-1],
    "reordered categories": lambda frame: frame.apply(
        lambda column: (
            column.cat.reorder_categories(column.cat.categories[::-1]) if column.dtype == "category" else column
        )
    ),
    "polars": lambda frame: pytest.importorskip("polars").from_pandas(frame),
    "arrow": pa.table,
    "dicts": lambda frame: frame.iloc[:, ::-1].to_dict("records"),
    "array": lambda frame: frame.to_numpy(),
    "lists": lambda frame: frame.to_numpy().tolist(),
    "sparse": lambda frame: sparse.csr_matrix(frame.to_numpy(float)),
}
WRAPPERS = {
    "plain": lambda model, frame, y: model.fit(frame, y),
    "pipeline": lambda model, frame, y: make_pipeline(FunctionTransformer(), model).fit(frame, y),
    "frozen": lambda model, frame, y: FrozenEstimator(model.fit(frame, y)),
    "search": lambda model, frame, y: GridSearchCV(model, {}, cv=2, error_score="raise").fit(frame, y),
    "subclass": lambda model, frame, y: make_subclass_instance(model.fit(frame, y)),
}


def predict(model, rows):
    return model.predict_proba(rows)[:, 1] if hasattr(model, "predict_proba") else model.predict(rows)


@pytest.mark.any_backend
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("library", LIBRARIES)
def test_every_result_adds_up_to_the_prediction_of_the_users_model(library):
    """Crosses container, column dtype, naming and wrapper. A call may raise, but not on the training frame."""
    rng = np.random.default_rng(0)
    explained_count = 0
    for column, wrapper in zip([*COLUMNS] * 3, itertools.cycle(WRAPPERS), strict=False):
        naming = rng.choice(list(NAMINGS))
        is_classifier = rng.random() < 0.4
        frame = FRAME.assign(a=COLUMNS[column](CODES)).set_axis(NAMINGS[naming], axis=1)
        model = make_model(library, is_classifier, [0] if column.endswith("labels") else [])
        try:
            model = WRAPPERS[wrapper](model, frame, (Y > 0) * 1 if is_classifier else Y)
            frame = frame[:40]
            predict(model, frame)
        except Exception:  # The library itself does not support this combination.
            continue
        options = {"model_output": "probability", "output": 1} if is_classifier else {}
        for container, convert in CONTAINERS.items():
            try:
                rows = convert(frame)
            except (ValueError, TypeError):
                continue
            try:
                explainer = TreeShapExplainer(model, frame[:3], **options)
                totals = explainer.shap_values(rows).sum(axis=1) + explainer.expected_value
            except (ValueError, TypeError):
                has_lost_labels = column == "text labels" and library == "xgboost" and get_version(xgb) < (3, 4)
                assert container != "pandas" or has_lost_labels, (column, wrapper, naming)
                continue
            # XGBoost before 3.1 stores no labels, so its prediction depends on the container's own codes.
            uses_own_codes = library == "xgboost" and get_version(xgb) < (3, 1) and column.endswith("labels")
            is_unlabelled = uses_own_codes or container in ("array", "lists", "sparse")
            try:
                expected = predict(model, rows if is_unlabelled else frame)
            except Exception:
                if uses_own_codes:
                    continue
                expected = predict(model, frame)
            assert np.abs(totals - expected).max() < 1e-5, (column, wrapper, naming, container)
            explained_count += 1
    assert explained_count > 40


def replace_rules(**fields):
    return lambda paths: replace(paths, inputs=replace(paths.inputs, **fields))


def map_encoders(change):
    def change_paths(paths):
        rules = paths.inputs
        encoders = {column: change(encoder) for column, encoder in rules.encoders.items()}
        ordered = rules.ordered_encoders and tuple(map(change, rules.ordered_encoders))
        return replace_rules(encoders=encoders, ordered_encoders=ordered)(paths)

    return change_paths


def make_label_frame(labels, dtype=None):
    return FRAME.assign(a=pd.Categorical(np.array(labels, dtype)[CODES]))


TEXT_FRAME = make_label_frame(list("xyz"))
ROTATED_FRAME = TEXT_FRAME.assign(a=TEXT_FRAME["a"].cat.reorder_categories(list("yzx")))
TIMESTAMPS = np.column_stack([1_700_000_000 + 10 * np.arange(200), (9 * X[:, 1:]).astype(int)])
ZERO_ROWS = np.where(CODES[:, None] == 2, 0, X)
USE_FRAME_CODES = replace_rules(encoders={0: CategoryEncoder()}, ordered_encoders=None)
# Each case is (library, training rows, explained rows, a change to the conversion that disables one quirk).
QUIRKS = {
    "xgboost matches labels": ("xgboost", TEXT_FRAME, ROTATED_FRAME, USE_FRAME_CODES),
    "xgboost has unsigned labels": (
        "xgboost",
        make_label_frame([1, 65526, 65535], np.uint16),
        None,
        map_encoders(lambda encoder: CategoryEncoder((1, -10, -1))),
    ),
    "xgboost omits absent entries": (
        "xgboost",
        sparse.csr_matrix(ZERO_ROWS),
        None,
        replace_rules(implicit_value="zero"),
    ),
    "xgboost has a link": ("xgboost", X, None, lambda paths: replace(paths, output=replace(paths.output, link="exp"))),
    "lightgbm matches labels": ("lightgbm", TEXT_FRAME, ROTATED_FRAME, USE_FRAME_CODES),
    "lightgbm orders labels": (
        "lightgbm",
        TEXT_FRAME,
        None,
        map_encoders(lambda encoder: replace(encoder, labels=encoder.labels[::-1])),
    ),
    "lightgbm rounds integers": (
        "lightgbm",
        TIMESTAMPS.astype(float),
        TIMESTAMPS,
        replace_rules(integers_via_float32=False),
    ),
    "catboost hashes labels": (
        "catboost",
        make_label_frame([10, 11, 12]),
        None,
        map_encoders(lambda encoder: type(encoder)((0,) * len(encoder.labels))),
    ),
    "scikit-learn reads zeros": ("forest", sparse.csr_matrix(ZERO_ROWS), None, replace_rules(implicit_value="missing")),
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_disabled_quirk_passes_the_conversion_check_and_fails_the_model_check(quirk, monkeypatch):
    library, training_rows, rows, disable_quirk = QUIRKS[quirk]
    if library == "xgboost" and "labels" in quirk and get_version(xgb) < (3, 1):
        pytest.skip("XGBoost stores labels from 3.1 on")
    rows = training_rows if rows is None else rows
    targets = np.arange(200.0) if rows is TIMESTAMPS else Y
    model = make_model(library, categorical=[0]).fit(training_rows, targets)
    explainer = TreeShapExplainer(model)
    assert_allclose(explainer.shap_values(rows).sum(axis=1) + explainer.expected_value, model.predict(rows), 1e-6)

    class FaultyAdapter(type(registry.find_adapter(model))):
        def convert_and_check(self):
            return disable_quirk(super().convert_and_check())

    monkeypatch.setattr(registry, "_registered_adapters", [])
    register_adapter(FaultyAdapter)
    explainer = TreeShapExplainer(model)
    for call in (explainer.shap_values, explainer.importances, explainer.shap_values):
        with pytest.raises(SelfCheckError, match="for row .* of X, but .*predict gives"):
            call(rows)
    with pytest.raises(SelfCheckError, match="of data"):
        TreeShapExplainer(model, rows).shap_values(rows[:0])


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost", "histogram", "pipeline"])
@pytest.mark.parametrize("explainer_class", [TreeShapExplainer, TreeExplainer])
def test_overridden_predict_is_detected_in_any_row_of_any_call(library, explainer_class):
    model = Pipeline([("tree", DecisionTreeRegressor(max_depth=3))]) if library == "pipeline" else make_model(library)
    base_predict = type(model).predict
    expected = model.fit(X, Y).predict(X)
    make_subclass_instance(model, predict=lambda self, rows: base_predict(self, rows) + (rows[:, 0] == 77))
    explainer = explainer_class(model)
    assert_allclose(explainer.shap_values(X).sum(axis=1) + explainer.expected_value, expected, 1e-6)
    rows = X.copy()
    rows[101, 0] = 77
    for faulty_rows, index in ((rows, 101), (rows[101], 0)):
        with pytest.raises(SelfCheckError, match=f"row {index} of X, but UserModel.predict .* overrides"):
            explainer.shap_values(faulty_rows)


@pytest.mark.parametrize("method", ["predict_proba", "decision_function"])
def test_overridden_classifier_output_is_detected(method):
    model = make_model("histogram", is_classifier=True).fit(X, Y > 0)
    base_method = getattr(type(model), method)
    make_subclass_instance(model, **{method: lambda self, rows: base_method(self, rows) ** 2})
    with pytest.raises(SelfCheckError, match=method):
        TreeShapExplainer(model).shap_values(X)


def test_overridden_decision_threshold_is_accepted():
    model = GradientBoostingClassifier(n_estimators=3).fit(X, Y > 0)
    make_subclass_instance(model, predict=lambda self, rows: self.predict_proba(rows)[:, 1] > 0.9)
    explainer = TreeShapExplainer(model)
    assert_allclose(explainer.shap_values(X).sum(axis=1) + explainer.expected_value, model.decision_function(X))


def test_step_that_is_not_repeatable_is_detected():
    seeds = itertools.count()
    step = FunctionTransformer(lambda rows: rows + np.random.default_rng(next(seeds)).normal(size=3))
    model = make_pipeline(step, DecisionTreeRegressor(max_depth=4)).fit(X, Y)
    with pytest.raises(SelfCheckError, match="Pipeline.predict"):
        TreeShapExplainer(model).shap_values(X)


@pytest.fixture
def predicted_tables(monkeypatch):
    """The tables that HistGradientBoostingRegressor.predict receives."""
    tables = []
    base_predict = HistGradientBoostingRegressor.predict
    monkeypatch.setattr(
        HistGradientBoostingRegressor, "predict", lambda self, X: tables.append(X) or base_predict(self, X)
    )
    return tables


def test_each_schema_is_checked_once_in_its_own_container(predicted_tables):
    explainer = TreeShapExplainer(make_model("histogram").fit(TEXT_FRAME, Y))
    for frame in (TEXT_FRAME, ROTATED_FRAME, TEXT_FRAME.astype({"b": "float32"})):
        predicted_tables.clear()
        for row in range(5):
            explainer.shap_values(frame[row : row + 1])
        (table,) = predicted_tables
        pd.testing.assert_frame_equal(table, frame[:1])


def test_long_call_is_sampled_in_every_batch_and_at_the_last_row(predicted_tables, monkeypatch):
    monkeypatch.setattr("skshap.adapters.model_check._MIN_DURATION_RATIO", 0)
    rows = np.resize(X, (150_000, 3))
    rows[:, 2] = np.arange(len(rows))
    explainer = TreeShapExplainer(make_model("histogram").fit(X, Y))
    explainer.shap_values(X)
    predicted_tables.clear()
    explainer.shap_values(rows)
    sampled_rows = np.concatenate(predicted_tables)[:, 2]
    assert sampled_rows[-1] == len(rows) - 1
    assert np.diff(sampled_rows, prepend=0).max() < len(rows) / 16
    assert len(sampled_rows) < 100


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("training_rows", [X, FRAME], ids=["unnamed", "named"])
def test_check_emits_no_warnings_about_names(library, training_rows):
    model = make_model(library).fit(training_rows, Y)
    expected = TreePaths.from_model(model).predict(X)
    for rows in (X, FRAME, pd.DataFrame(X), X.tolist()):
        explainer = TreeShapExplainer(model)
        assert_allclose(explainer.shap_values(rows).sum(axis=1) + explainer.expected_value, expected)


@pytest.mark.any_backend
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "histogram"])
def test_check_does_not_deadlock_in_a_forked_process(library):
    model = clone(make_model(library))
    model = (model if library == "histogram" else model.set_params(n_jobs=2)).fit(X, Y)
    explainer = TreeShapExplainer(model, device="cpu")
    explainer.shap_values(X)
    process = multiprocessing.get_context("fork").Process(target=explainer.shap_values, args=(X.astype("float32"),))
    process.start()
    process.join(40)
    process.kill()
    assert process.exitcode == 0
