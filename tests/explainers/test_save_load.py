"""`save` and `load` of both explainer classes."""

import dataclasses
import doctest
import hashlib
import io
import json
import pickle
import struct
import subprocess
import sys

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost as xgb
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from skshap import Condition, Path, TreeExplainer, TreePaths, TreeShapExplainer, UnsupportedModelError
from skshap.explainers.options import ExplainerOptions
from tests.support.models import CAT, LGB, XGB, make_categorical_table, make_table
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend
for_both_classes = pytest.mark.parametrize("explainer_class", [TreeShapExplainer, TreeExplainer])
FRAME, TARGET = make_categorical_table(n=200)
LABELS = np.where(TARGET > 1, "yes", "no")
_, X, Y = make_table(n=200)
TREE = DecisionTreeRegressor(max_depth=4, random_state=0).fit(X, Y)
CLASSIFIER = lgb.LGBMClassifier(n_estimators=4, num_leaves=6, **LGB).fit(FRAME, LABELS)


def save_to_bytes(explainer):
    stream = io.BytesIO()
    explainer.save(stream)
    return stream.getvalue()


def reload(explainer):
    return type(explainer).load(io.BytesIO(save_to_bytes(explainer)))


def assert_same_explanation(actual_explainer, expected_explainer, rows, y=None):
    actual = actual_explainer(rows, y)
    expected = expected_explainer(rows, y)
    for name in ("values", "base_values", "feature_names", "output_names"):
        assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)


def fit_model(library):
    if library == "catboost":
        catboost = pytest.importorskip("catboost")
        model = catboost.CatBoostRegressor(3, depth=3, cat_features=["shop"], one_hot_max_size=9, **CAT)
        frame = FRAME.assign(shop=FRAME["shop"].cat.add_categories("none").fillna("none"))
        return model.fit(frame, TARGET), frame
    if library == "forest":
        return RandomForestClassifier(3, max_depth=4, random_state=0).fit(X, np.digitize(Y, [-1, 1])), X
    model = {
        "xgboost": xgb.XGBRegressor(n_estimators=3, max_depth=3, enable_categorical=True, **XGB),
        "lightgbm": lgb.LGBMRegressor(n_estimators=3, num_leaves=6, **LGB),
        "histogram": HistGradientBoostingRegressor(max_iter=3, max_depth=3),
    }[library]
    return model.fit(FRAME, TARGET), FRAME


@for_both_classes
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost", "histogram", "forest"])
def test_loaded_explainer_gives_identical_results(explainer_class, library):
    model, rows = fit_model(library)
    for explainer in (explainer_class(model), explainer_class(model, rows[:9])):
        loaded = reload(explainer)
        assert_array_equal(loaded.expected_value, explainer.expected_value, strict=True)
        assert_same_explanation(loaded, explainer, rows)
        assert_array_equal(loaded.expected_value, explainer.expected_value, strict=True)
        assert_same_explanation(pickle.loads(pickle.dumps(loaded)), explainer, rows)
        assert save_to_bytes(loaded) == save_to_bytes(explainer)


@pytest.mark.parametrize(
    "options",
    [
        {"data": FRAME[:20], "model_output": "probability", "output": "no"},
        {"data": FRAME[:20], "model_output": "log_loss", "background_weight": pd.Series(range(20))},
        {"data": FRAME, "feature_perturbation": "tree_path_dependent"},
        {"data": FRAME, "max_background": 7, "random_state": None},
        {"data": FRAME, "max_background": 7, "random_state": np.random.default_rng(1)},
        {"data": FRAME, "max_background": 7, "random_state": np.random.RandomState(1)},
        {"feature_groups": {1: ["a", 2], "$type": "shop"}, "dtype": np.float32},
        {"feature_names": pd.Index(list("wxyz"))},
    ],
    ids=lambda options: "-".join(options),
)
def test_options_survive_loading_and_cloning(options):
    explainer = TreeShapExplainer(CLASSIFIER, **options)
    loaded = reload(explainer)
    for duplicate in (loaded, clone(loaded), reload(loaded)):
        assert_same_explanation(duplicate, explainer, FRAME[:20], LABELS[:20])
        assert_array_equal(duplicate.get_feature_names_out(), explainer.get_feature_names_out())


def test_every_parameter_is_saved():
    explainer = TreeShapExplainer(
        TREE, feature_names=list("abcd"), device="cpu", n_jobs=1, progress=False, feature_groups={"g": ["a", "b"]}
    )
    assert reload(explainer).get_params() | {"model": TREE} == explainer.get_params(deep=False)
    header = read_header(save_to_bytes(explainer))
    assert list(header["options"]) == [item.name for item in dataclasses.fields(ExplainerOptions)]
    assert {"model", "data", *header["options"], *header["attributes"]["params"]} == set(explainer.get_params(False))


@pytest.mark.parametrize("generator", [np.random.default_rng(1), np.random.RandomState(1)], ids=["new", "legacy"])
def test_generator_keeps_its_state(generator):
    loaded = reload(TreeShapExplainer(TREE, X, max_background=5, random_state=generator))
    assert loaded.random_state.random() == generator.random()


def test_column_labels_keep_their_types():
    frame = pd.DataFrame(X, columns=[3, 2, ("a", 1), pd.Timestamp("2020-01-01")])
    explainer = TreeShapExplainer(TREE, frame[:5], feature_groups={"g": [3, frame.columns[3]], "h": ("a", 1)})
    assert_same_explanation(reload(explainer), explainer, X)


def test_fitted_attributes_are_restored():
    estimator = lgb.LGBMClassifier(n_estimators=3, **LGB)
    explainer = TreeShapExplainer(estimator, "fit", max_background=9).set_output(transform="pandas").fit(FRAME, LABELS)
    loaded = reload(explainer)
    for name in ("n_features_in_", "feature_names_in_", "feature_importances_", "classes_", "unit_", "data"):
        assert_array_equal(getattr(loaded, name), getattr(explainer, name))
    pd.testing.assert_frame_equal(loaded.transform(FRAME), explainer.transform(FRAME), check_exact=True)
    assert loaded.model_ is loaded.model
    assert not hasattr(loaded, "predict")
    assert_array_equal(clone(loaded).fit(FRAME).feature_importances_, explainer.feature_importances_)


def test_explainer_that_was_not_fitted_loads_without_fitted_attributes():
    loaded = reload(TreeShapExplainer(TREE))
    assert not any(hasattr(loaded, name) for name in ("model_", "n_features_in_", "feature_importances_"))


def test_set_params_on_a_loaded_explainer_matches_the_original():
    explainer = TreeShapExplainer(CLASSIFIER, FRAME[:30])
    loaded = reload(explainer)
    assert_same_explanation(TreeShapExplainer(**loaded.get_params()), explainer, FRAME)
    for params in (
        {"model_output": "probability"},
        {"max_background": 5},
        {"max_background": None, "background_weight": np.arange(30)},
        {"model": CLASSIFIER},
        {"data": FRAME[50:80]},
    ):
        assert_same_explanation(loaded.set_params(**params), explainer.set_params(**params), FRAME[:20])


def test_loaded_background_rejects_rows_that_were_not_saved_and_other_models():
    loaded = reload(TreeShapExplainer(TREE, X, max_background=10))
    assert repr(loaded) == "TreeShapExplainer(model=TreePaths, unit='prediction', background=(10, 4))"
    with pytest.raises(ValueError, match="holds 10 of its 200 rows"):
        clone(loaded).set_params(max_background=11).shap_values(X)
    with pytest.raises(ValueError, match="encoded for another model"):
        loaded.set_params(model=CLASSIFIER).shap_values(FRAME)


@pytest.mark.parametrize("data", [FRAME[:9], FRAME[:9].assign(shop=None), FRAME], ids=["text", "missing", "sampled"])
def test_tree_explainer_keeps_shap_attributes(data):
    explainer = TreeExplainer(CLASSIFIER, data, "probability")
    loaded = reload(explainer)
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.data), pd.DataFrame(explainer.data))
    for name in ("data_feature_names", "model_output", "feature_perturbation", "feature_names"):
        assert getattr(loaded, name) == getattr(explainer, name)
    assert repr(loaded) == repr(explainer)
    assert_allclose(loaded.model.predict(FRAME), CLASSIFIER.predict_proba(FRAME)[:, 1])


@pytest.mark.parametrize("table_class", [scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_tree_explainer_keeps_sparse_data(table_class):
    explainer = TreeExplainer(TREE, table_class(X[:9].clip(0)))
    loaded = reload(explainer)
    assert type(loaded.data) is type(explainer.data)
    assert_array_equal(loaded.data.toarray(), X[:9].clip(0))
    assert_array_equal(loaded.shap_values(X), explainer.shap_values(X))


def test_large_sparse_background_is_saved_sparse():
    column_count = 500
    paths = TreePaths.from_paths([Path(1.0, [Condition(column, lower=0.5)]) for column in range(column_count)])
    data = scipy.sparse.random_array((9000, column_count), density=0.002, format="csr", rng=0)
    explainer = TreeShapExplainer(paths, data)
    assert len(save_to_bytes(explainer)) < 1e6
    values = reload(explainer).shap_values(np.ones(column_count))
    assert_array_equal(values, explainer.shap_values(np.ones(column_count)))
    assert_allclose(values, 1 - (data > 0.5).sum(axis=0) / 9000)


def test_service_needs_neither_the_model_library_nor_pandas(tmp_path):
    for explainer_class in (TreeShapExplainer, TreeExplainer):
        explainer_class(CLASSIFIER, FRAME[:9]).save(tmp_path / explainer_class.__name__)
    row = {"shop": "web", "a": 1.0, "b": None, "c": -1}
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["lightgbm", "pandas", "shap"]))
import skshap
for name in ("TreeShapExplainer", "TreeExplainer"):
    explanation = getattr(skshap, name).load(name)({row})
    print(explanation.values.tolist(), skshap.top_reasons(explanation, 1).feature[0])
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    values = TreeShapExplainer(CLASSIFIER, FRAME[:9]).shap_values(row)
    assert output == 2 * f"{values.tolist()} {FRAME.columns[abs(values).argmax()]}\n"


def test_shap_arguments_are_accepted(tmp_path):
    with open(tmp_path / "saved", "wb") as stream:
        TreeExplainer(TREE).save(stream, model_saver=".save", masker_saver=".save")
    with open(tmp_path / "saved", "rb") as stream:
        loaded = TreeExplainer.load(stream, model_loader=None, masker_loader=None, instantiate=True)
    assert_array_equal(loaded.shap_values(X), TreeExplainer(TREE).shap_values(X))
    with pytest.raises(ValueError, match="instantiate must be True"):
        TreeExplainer.load(tmp_path / "saved", instantiate=False)


@pytest.mark.parametrize("method", [TreeExplainer.save, TreeExplainer.load])
def test_docstring_example_of_the_inherited_method_gives_its_output(method, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (test,) = doctest.DocTestFinder().find(method, globs={})
    assert doctest.DocTestRunner().run(test).failed == 0


class ClippedTree(DecisionTreeRegressor):
    def predict(self, X):
        return super().predict(X).clip(-100, 100)


@for_both_classes
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(StandardScaler(), DecisionTreeRegressor(max_depth=2)), "needs its library to run"),
        (ClippedTree(max_depth=2), "overrides its library's prediction"),
    ],
    ids=["pipeline", "override"],
)
def test_model_that_is_more_than_its_trees_is_rejected(explainer_class, model, message, tmp_path):
    explainer = explainer_class(model.fit(X, Y))
    with pytest.raises(UnsupportedModelError, match=message):
        explainer.save(tmp_path / "saved")
    assert list(tmp_path.iterdir()) == []


def test_wrappers_without_steps_are_saved():
    assert_same_explanation(reload(TreeShapExplainer(FrozenEstimator(make_pipeline(TREE)))), TreeShapExplainer(TREE), X)


def test_explainer_of_an_unfitted_model_is_not_saved():
    with pytest.raises(NotFittedError):
        save_to_bytes(TreeShapExplainer(DecisionTreeRegressor()))


@pytest.mark.parametrize(
    ("saving_class", "loading_class"),
    [(TreeShapExplainer, TreeExplainer), (TreeExplainer, TreeShapExplainer), (TreeShapExplainer, TreePaths)],
)
def test_file_of_another_class_names_that_class(saving_class, loading_class):
    with pytest.raises(ValueError, match=f"not a {loading_class.__name__}. Read it with {saving_class.__name__}.load"):
        loading_class.load(io.BytesIO(save_to_bytes(saving_class(TREE))))


@for_both_classes
def test_corrupt_file_is_rejected(explainer_class):
    content = save_to_bytes(explainer_class(TREE, X[:9]))
    for corrupt_content, message in [
        (content[:-40], "truncated"),
        (content[:-40] + bytes([content[-40] ^ 1]) + content[-39:], "altered"),
        (content[:8] + b"\3" + content[9:], "has format 3, newer"),
        (pickle.dumps(TREE), "not a file written by skshap"),
    ]:
        with pytest.raises(ValueError, match=message):
            explainer_class.load(io.BytesIO(corrupt_content))
    with pytest.raises(ValueError, match="Raise max_bytes"):
        explainer_class.load(io.BytesIO(content), max_bytes=len(content) - 1)


def read_header(content):
    return json.loads(content[16 : 16 + struct.unpack_from("<I", content, 12)[0]])


def replace_header(content, header):
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    body = (
        content[:12]
        + struct.pack("<I", len(text))
        + text
        + content[16 + struct.unpack_from("<I", content, 12)[0] : -32]
    )
    return body + hashlib.sha256(body).digest()


@pytest.mark.parametrize(
    ("edit_header", "message"),
    [
        (lambda header: header["options"].update(future=1), "option 'future'.*Upgrade skshap"),
        (lambda header: header["options"].update(dtype="int8"), "dtype must be"),
        (lambda header: header.pop("attributes"), "KeyError"),
        (lambda header: header["arrays"][0].__setitem__(0, "|O"), "array of dtype object"),
        (lambda header: header["arrays"].pop(), "its header describes"),
        (lambda header: header["background"]["rows"].update(weights=header["trees"]["offset"]), "do not fit"),
    ],
)
def test_inconsistent_header_with_a_valid_checksum_is_rejected(edit_header, message):
    content = save_to_bytes(TreeShapExplainer(TREE, X[:9]))
    header = read_header(content)
    edit_header(header)
    with pytest.raises(ValueError, match=f"corrupt or incompatible: .*{message}"):
        TreeShapExplainer.load(io.BytesIO(replace_header(content, header)))
