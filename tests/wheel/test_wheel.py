"""The installed wheel holds every kernel that a call needs. `tox -e wheel` runs this, with compiling made an error."""

import functools
import itertools
import os
import pickle
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from scipy import sparse
from sklearn import ensemble
from sklearn.tree import DecisionTreeRegressor

import skshap
from skshap import TreeExplainer, TreePaths, TreeShapExplainer
from skshap.engine import override_execution

ROW_COUNTS = (1, 8, 5000)
RNG = np.random.default_rng(0)
X = RNG.integers(9, size=(5000, 24)).astype(np.float64)
Y = X[:, 0] * X[:, 1] - 4 * X[:, 2] + X[:, 3:].sum(axis=1) / 4 + RNG.normal(size=len(X))
BINARY = (np.median(Y) < Y).astype(int)
CLASSES = np.digitize(Y, np.quantile(Y, [0.3, 0.7]))
FEW_TREES = {"n_estimators": 4, "random_state": 0}
LIGHTGBM = {**FEW_TREES, "verbose": -1, "n_jobs": 1}


def fit_catboost():
    catboost = pytest.importorskip("catboost")
    return catboost.CatBoostClassifier(4, depth=4, verbose=False, allow_writing_files=False).fit(X, BINARY)


MODEL_FACTORIES = {
    "xgboost": lambda: xgboost.XGBClassifier(**FEW_TREES, n_jobs=1).fit(X, BINARY),
    "xgboost-multiclass": lambda: xgboost.XGBClassifier(**FEW_TREES, max_depth=3, n_jobs=1).fit(X, CLASSES),
    "lightgbm": lambda: lightgbm.LGBMClassifier(**LIGHTGBM).fit(X, BINARY),
    "lightgbm-categorical": lambda: lightgbm.LGBMRegressor(**LIGHTGBM).fit(X, Y, categorical_feature=[0, 1]),
    "catboost": fit_catboost,
    "tree": lambda: DecisionTreeRegressor(random_state=0).fit(X[:600], Y[:600]),
    "forest": lambda: ensemble.RandomForestClassifier(**FEW_TREES).fit(X[:300], CLASSES[:300]),
    "multi-target": lambda: ensemble.ExtraTreesRegressor(**FEW_TREES).fit(X[:200], X[:200, :5] + Y[:200, None]),
    "isolation-forest": lambda: ensemble.IsolationForest(**FEW_TREES).fit(X),
    "gradient-boosting": lambda: ensemble.GradientBoostingRegressor(**FEW_TREES).fit(X, Y),
    "histogram-boosting": lambda: ensemble.HistGradientBoostingClassifier(max_iter=4).fit(X, BINARY),
    "adaboost": lambda: ensemble.AdaBoostClassifier(**FEW_TREES).fit(X, BINARY),
    "bagging": lambda: ensemble.BaggingRegressor(**FEW_TREES).fit(X[:100], Y[:100]),
    "voting": lambda: ensemble.VotingRegressor([("tree", DecisionTreeRegressor(max_depth=3))]).fit(X, Y),
    "shap-dict": lambda: {
        "trees": [
            {
                "children_left": np.array([1, -1, -1]),
                "children_right": np.array([2, -1, -1]),
                "children_default": np.array([1, -1, -1]),
                "features": np.array([23, -1, -1]),
                "thresholds": np.array([3.5, 0, 0]),
                "values": np.array([[0.0], [1.0], [2.0]]),
                "node_sample_weight": np.array([3.0, 1.0, 2.0]),
            }
        ]
    },
}


def name_columns(rows):
    return {f"x{index}": column for index, column in enumerate(rows.T)}


CONVERTERS = {
    "float32": lambda rows: rows.astype(np.float32),
    "int64": lambda rows: rows.astype(np.int64),
    "fortran": np.asfortranarray,
    "strided": lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
    "read-only": lambda rows: np.frombuffer(rows.tobytes()).reshape(rows.shape),
    "unaligned": lambda rows: np.frombuffer(b"\0" + rows.tobytes(), offset=1).reshape(rows.shape),
    "masked": np.ma.masked_invalid,
    "list": np.ndarray.tolist,
    "csr": sparse.csr_array,
    "pandas": pd.DataFrame,
    "polars": lambda rows: pl.DataFrame(name_columns(rows)),
    "arrow": lambda rows: pa.table(name_columns(rows)),
    "records": lambda rows: pd.DataFrame(name_columns(rows)).to_dict("records"),
}


@functools.cache
def get_model(name):
    return MODEL_FACTORIES[name]()


def assert_sums_equal(values, expected, dtype="float64"):
    np.testing.assert_allclose(values, expected, atol=1e-8 if dtype == "float64" else 1e-3)


@pytest.mark.parametrize(("column_count", "y"), [(24, BINARY), (24, CLASSES), (9, CLASSES)])
@pytest.mark.parametrize("has_background", [False, True])
def test_one_row_of_a_large_forest_runs(column_count, y, has_background):
    rows = X[:, :column_count]
    model = ensemble.ExtraTreesClassifier(20, max_features=1, random_state=0).fit(rows, y)
    with override_execution() as reports:
        explanation = TreeShapExplainer(model, rows[:20] if has_background else None)(rows[:1])
    assert [report.algorithm for report in reports] == ["uncompiled"]
    assert_sums_equal(explanation.values.sum(axis=1) + explanation.base_values, model.predict_proba(rows[:1]))


def test_compiling_is_an_error_and_the_cache_is_empty():
    assert os.environ["SKSHAP_REQUIRE_COMPILED"] == "1"
    assert not list(Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*.nbc"))
    assert (Path(skshap.__file__).parent / "jit" / "precompiled").is_dir()


def test_wheel_tag_names_this_interpreter():
    abi = "cp{}{}".format(*sys.version_info)
    assert f"Tag: {abi}-{abi}" in metadata.distribution("skshap").read_text("WHEEL")


@pytest.mark.parametrize("background_row_count", [0, 20, 200])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("model_name", MODEL_FACTORIES)
def test_every_method_runs(model_name, dtype, background_row_count):
    model = get_model(model_name)
    explainer = TreeShapExplainer(model, X[-background_row_count:] if background_row_count else None, dtype=dtype)
    for row_count in ROW_COUNTS:
        rows = X[:row_count]
        expected = TreePaths.from_model(model).predict(rows) - explainer.base_values(rows)
        assert_sums_equal(explainer.shap_values(rows).sum(axis=1), expected, dtype)
        assert_sums_equal(explainer(rows).values.sum(axis=1), expected, dtype)
        for index in ("shapley", "taylor"):
            assert_sums_equal(explainer.shap_interaction_values(rows, index=index).sum(axis=(1, 2)), expected, dtype)
        if not background_row_count:
            assert_sums_equal(explainer.shap_values(rows, approximate=True).sum(axis=1), expected, dtype)
        results = [
            explainer.shap_values(rows, index="banzhaf"),
            explainer.shap_interaction_values(rows, index="banzhaf", pairs=[(0, 1)]),
            explainer.importances(rows),
            explainer.interaction_importances(rows),
            explainer.summarize(rows, by=np.arange(row_count) % 2)["std"],
        ]
        assert all(np.isfinite(result).all() for result in results)


@pytest.mark.parametrize("model_name", MODEL_FACTORIES)
def test_partial_dependence_runs(model_name):
    model_output = "raw" if model_name == "isolation-forest" else "auto"
    for row_count, kind in itertools.product(ROW_COUNTS, ["average", "both"]):
        results = skshap.partial_dependence(get_model(model_name), X[:row_count], kind=kind, model_output=model_output)
        assert all(np.isfinite(result["average"]).all() for result in results.values())


@pytest.mark.parametrize(("link_method", "column_count"), [("exact", 5), ("auto", 24), ("rescale", 24)])
@pytest.mark.parametrize("model_output", ["probability", "log_loss"])
@pytest.mark.parametrize(("library", "y"), [("xgboost", BINARY), ("lightgbm", CLASSES)], ids=["binary", "multiclass"])
def test_every_model_output_runs(library, y, model_output, link_method, column_count):
    table = X[:, :column_count]
    model = (
        xgboost.XGBClassifier(**FEW_TREES, n_jobs=1) if library == "xgboost" else lightgbm.LGBMClassifier(**LIGHTGBM)
    )
    model.fit(table, y)
    options = {"link_method": link_method, "link_rtol": 0.2}
    for dtype, row_count in itertools.product(["float64", "float32"], ROW_COUNTS):
        explainer = TreeShapExplainer(model, table[-20:], model_output, dtype=dtype, **options)
        rows = table[:row_count]
        labels = y[:row_count] if model_output == "log_loss" else None
        probabilities = model.predict_proba(rows)
        expected = probabilities[:, 1] if y is BINARY else probabilities
        if labels is not None:
            expected = -np.log(probabilities[np.arange(row_count), labels])
        expected = expected - explainer.base_values(rows, labels)
        assert_sums_equal(explainer(rows, labels).values.sum(axis=1), expected, "float32")
        if link_method != "auto":
            assert_sums_equal(explainer.shap_interaction_values(rows, labels).sum(axis=(1, 2)), expected, "float32")


@pytest.mark.parametrize("container", CONVERTERS)
@pytest.mark.parametrize("model_name", ["gradient-boosting", "lightgbm"])
def test_every_input_kind_runs(model_name, container):
    model, convert = get_model(model_name), CONVERTERS[container]
    names = list(name_columns(X))
    for background, row_count in itertools.product([None, X[-20:]], ROW_COUNTS):
        expected = TreeShapExplainer(model, background).shap_values(X[:row_count])
        explainer = TreeShapExplainer(model, None if background is None else convert(background), feature_names=names)
        assert_sums_equal(explainer.shap_values(convert(X[:row_count])), expected)


@pytest.mark.parametrize("algorithm", ["quadrature", "tables", "pairwise"])
@pytest.mark.parametrize("model_name", ["xgboost", "lightgbm", "lightgbm-categorical"])
def test_every_algorithm_runs_after_unpickling(model_name, algorithm):
    model = get_model(model_name)
    explainer = pickle.loads(pickle.dumps(TreeExplainer(model, X[-20:] if algorithm == "pairwise" else None)))
    for row_count in ROW_COUNTS:
        with override_execution(algorithm):
            values = explainer.shap_values(X[:row_count], tree_limit=np.int32(2))
        assert_sums_equal(values, explainer.shap_values(X[:row_count], tree_limit=2))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_model_with_many_players_and_outputs_runs(dtype):
    """Its accumulators exceed the size of a tile with the usual lane count."""
    rows = RNG.normal(size=(700, 150))
    model = DecisionTreeRegressor(splitter="random", max_features=1, random_state=0)
    model.fit(rows, RNG.normal(size=(len(rows), 1000)))
    for background, approximate in [(None, False), (None, True), (rows[-2:], False)]:
        explainer = TreeShapExplainer(model, background, dtype=dtype)
        values = explainer.shap_values(rows[:8], approximate=approximate)
        assert_sums_equal(values.sum(axis=1) + explainer.expected_value, model.predict(rows[:8]), dtype)


def test_first_process_writes_no_file():
    script = """
import os, sys

def reject_write(event, arguments):
    is_open_for_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and arguments[0] != os.devnull
    if is_open_for_writing or event == "os.mkdir":
        print(event, arguments)

sys.addaudithook(reject_write)
from skshap import Path, TreeExplainer, TreePaths
print(TreeExplainer(TreePaths.from_paths([Path(4.0, [(0, 0.5, None, 0.25)])])).shap_values([[1]]))
"""
    assert subprocess.check_output([sys.executable, "-B", "-P", "-c", script], text=True) == "[[3.]]\n"


def test_compile_command_finds_every_kernel_in_the_wheel():
    output = subprocess.check_output([sys.executable, "-P", "-m", "skshap", "compile"], text=True)
    assert output.startswith("Compiled 0 kernels")
