"""Files that earlier releases wrote. They must never be written again; tests/data/README.md describes them."""

import json
import pathlib

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from skshap import OutputRules, TreeExplainer, TreePaths, TreeShapExplainer
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend
DATA_DIRECTORY = pathlib.Path(__file__).parents[1] / "data"
CASES = json.loads((DATA_DIRECTORY / "format_1_cases.json").read_text())
FRAME = pd.DataFrame(CASES["rows"]).astype(
    {name: pd.CategoricalDtype(labels) for name, labels in CASES["categories"].items()}
)
CODES = np.column_stack([FRAME["net income"], FRAME["shop"].cat.codes, FRAME["size"].cat.codes])


def load_format_1(name):
    return TreeShapExplainer.load(DATA_DIRECTORY / f"format_1_{name}.skshap")


def assert_gives_contributions(explainer, X, name):
    contributions = np.array(CASES["contributions"][name])
    assert_allclose(explainer.shap_values(X), contributions[:, :-1], 1e-5)
    assert_allclose(explainer.base_values(X), contributions[:, -1], 1e-5)


def test_format_1_file_gives_the_lightgbm_contributions():
    paths = TreePaths.load(DATA_DIRECTORY / "format_1.skshap")
    X, contributions = np.hsplit(np.loadtxt(DATA_DIRECTORY / "format_1_contributions.csv", delimiter=","), [4])
    assert_allclose(TreeShapExplainer(paths).shap_values(X), contributions[:, :-1])
    assert_allclose(paths.predict(X), contributions.sum(axis=1))
    assert paths.inputs.feature_names == ("a", "shop", "b", "c")
    assert [encoder.labels for encoder in paths.inputs.ordered_encoders] == [("east", "north", "south", "web", "west")]
    assert paths.output == OutputRules("logistic", classes=("no", "yes"))


@pytest.mark.parametrize("name", ["catboost", "lightgbm", "xgboost"])
def test_format_1_labels_are_matched_in_any_order_and_after_saving_again(name, tmp_path):
    reordered = FRAME.assign(
        **{column: FRAME[column].cat.reorder_categories(labels[::-1]) for column, labels in CASES["categories"].items()}
    )
    load_format_1(name).save(tmp_path / "explainer.skshap")
    for explainer in (load_format_1(name), TreeShapExplainer.load(tmp_path / "explainer.skshap")):
        assert_gives_contributions(explainer, FRAME, name)
        assert_gives_contributions(explainer, reordered, name)


@pytest.mark.parametrize("name", ["catboost", "xgboost"])
def test_format_1_model_reads_dicts(name):
    assert_gives_contributions(load_format_1(name), FRAME.iloc[:, ::-1].to_dict("records"), name)


def test_format_1_lightgbm_reads_dicts_unless_numeric_labels_hide_the_categorical_columns():
    explainer = TreeShapExplainer.load(DATA_DIRECTORY / "format_1.skshap")
    assert_allclose(explainer.shap_values({"shop": "web", "a": 1, "b": 0, "c": 2}), explainer.shap_values([1, 3, 0, 2]))
    with pytest.raises(ValueError, match="Pass a frame with the training dtypes"):
        load_format_1("lightgbm").shap_values(FRAME.to_dict("records"))


def test_format_1_file_loads_as_a_tree_explainer():
    explainer = TreeExplainer.load(DATA_DIRECTORY / "format_1_xgboost.skshap")
    assert_allclose(explainer.shap_values(FRAME), np.array(CASES["contributions"]["xgboost"])[:, :-1], 1e-5)


def test_format_1_catboost_arrays_hold_labels():
    assert_gives_contributions(load_format_1("catboost"), FRAME.to_numpy(object), "catboost")


def test_format_1_xgboost_rejects_an_unseen_label_and_reads_implicit_entries_as_missing():
    explainer = load_format_1("xgboost")
    with pytest.raises(ValueError, match="has not seen"):
        explainer.shap_values({"net income": 0.0, "shop": "west", "size": 1})
    assert_allclose(explainer.shap_values(scipy.sparse.csr_array((1, 3))), explainer.shap_values([[np.nan] * 3]))


def test_format_1_lightgbm_names_match_with_spaces_or_underscores():
    explainer = load_format_1("lightgbm")
    assert_gives_contributions(explainer, FRAME.rename(columns={"net income": "net_income"}), "lightgbm")
    assert_gives_contributions(explainer, CODES, "lightgbm")
    assert explainer.model.inputs.zero_threshold == np.float32(1e-35)


def test_format_1_model_without_labels_uses_the_codes_of_the_frame():
    for X in (FRAME, CODES):
        assert_gives_contributions(load_format_1("own_codes"), X, "own_codes")


def test_format_1_model_with_lost_labels_reads_only_codes():
    explainer = load_format_1("lost_labels")
    assert_gives_contributions(explainer, CODES, "lost_labels")
    with pytest.raises(ValueError, match="labels that the model stores for .*shop.* are corrupt"):
        explainer.shap_values(FRAME)


def test_format_1_dense_only_model_rejects_sparse_rows():
    with pytest.raises((TypeError, ValueError), match="[Ss]parse"):
        load_format_1("dense_only").shap_values(scipy.sparse.csr_array(CODES))


def test_format_1_model_of_unknown_width_accepts_extra_columns():
    assert_allclose(load_format_1("open_width").shap_values([1, 0, 0]), [3, 0, 0])


def test_format_2_trees_give_the_xgboost_contributions():
    paths = TreePaths.load(DATA_DIRECTORY / "format_2_trees.skshap")
    assert_gives_contributions(TreeShapExplainer(paths), FRAME, "xgboost")


def test_format_2_tree_explainer_keeps_its_background():
    explainer = TreeExplainer.load(DATA_DIRECTORY / "format_2_tree_explainer.skshap")
    predictions = np.sum(CASES["contributions"]["xgboost"], axis=1)
    assert_allclose(explainer.expected_value, predictions[:4].mean(), 1e-5)
    assert_allclose(explainer.shap_values(FRAME).sum(axis=1), predictions - predictions[:4].mean(), 1e-5)
    assert explainer.data.tolist() == FRAME[:4].to_numpy().tolist()


def test_format_2_tree_shap_explainer_keeps_its_weights_groups_and_fit():
    explainer = TreeShapExplainer.load(DATA_DIRECTORY / "format_2_tree_shap_explainer.skshap")
    predictions = np.sum(CASES["contributions"]["xgboost"], axis=1)
    values = explainer.transform(FRAME)
    assert_allclose(values.sum(axis=1), predictions - np.average(predictions, weights=range(9)), 1e-5)
    assert_allclose(explainer.feature_importances_, abs(values).mean(axis=0))
    assert explainer.get_feature_names_out().tolist() == ["net income", "store"]
