"""Backgrounds, outputs, groups and the other parameters."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import shap
import xgboost as xgb
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skshap import DeviceError, Path, ResultTooLargeError, TreePaths, TreeShapExplainer
from tests.conftest import has_gpu
from tests.support import oracle
from tests.support.models import LGB, XGB, make_table, make_target
from tests.support.oracle import assert_allclose

_, X, Y = make_table()
FOREST = RandomForestRegressor(4, max_depth=5, random_state=0).fit(X, Y)
CLASSIFIER = RandomForestClassifier(4, max_depth=3, random_state=0).fit(
    X, np.array(list("xyz"))[make_target(Y, "classes")]
)


def enumerate_values(background, weights=None, player_of=None):
    return oracle.compute_values(oracle.compute_coalition_values(FOREST.predict, X[:4], background, weights, player_of))


def test_background_weights_match_enumeration():
    weights = np.array([0, 1, 5, 0.25, 2])
    explainer = TreeShapExplainer(FOREST, X[9:14], background_weight=weights)
    assert_allclose(explainer.shap_values(X[:4]), enumerate_values(X[9:14], weights))
    assert_allclose(explainer.expected_value, np.average(FOREST.predict(X[9:14]), weights=weights))


def test_max_background_samples_the_rows_of_shap():
    assert_allclose(
        TreeShapExplainer(FOREST, X, max_background=100).shap_values(X[:4]),
        enumerate_values(shap.TreeExplainer(FOREST, X).data),
    )
    expected_values = [
        TreeShapExplainer(FOREST, X, max_background=9, random_state=seed).expected_value for seed in (1, 1, 2)
    ]
    assert expected_values[0] == expected_values[1] != expected_values[2]


def test_maskers_and_kmeans_summaries_match_enumeration():
    masker = shap.maskers.Independent(X, max_samples=30)
    summary = shap.kmeans(X, 5)
    assert_allclose(TreeShapExplainer(FOREST, masker).shap_values(X[:4]), enumerate_values(masker.data))
    assert_allclose(
        TreeShapExplainer(FOREST, summary).shap_values(X[:4]), enumerate_values(summary.data, summary.weights)
    )


def test_background_is_copied_at_first_use():
    background = X[9:14].copy()
    explainer = TreeShapExplainer(FOREST, background)
    explainer.expected_value  # noqa: B018
    background[:] = 0
    assert_allclose(explainer.shap_values(X[:4]), enumerate_values(X[9:14]))


def test_fit_rows_are_the_background_only_with_data_fit():
    assert_allclose(TreeShapExplainer(FOREST, "fit").fit(X[9:14]).transform(X[:4]), enumerate_values(X[9:14]))
    assert_allclose(
        TreeShapExplainer(FOREST).fit(X[9:14]).transform(X[:4]), TreeShapExplainer(FOREST).shap_values(X[:4])
    )


def test_groups_are_single_players():
    explainer = TreeShapExplainer(FOREST, X[9:14], feature_names=list("abcd"), feature_groups={"a and c": ["c", 0]})
    explanation = explainer(X[:4])
    assert_allclose(explanation.values, enumerate_values(X[9:14], player_of=[0, 1, 0, 2]))
    assert explanation.feature_names == ["a and c", "b", "d"]
    assert_allclose(explanation.data[:, 1:], X[:4, [1, 3]])
    assert_allclose(
        explainer.shap_interaction_values(X[:4], pairs=[("a and c", "b")]),
        explainer.shap_interaction_values(X[:4])[:, 0, 1:2],
    )


def test_output_selects_one_class():
    all_outputs = TreeShapExplainer(CLASSIFIER)
    for output in ("y", 1):
        assert_allclose(TreeShapExplainer(CLASSIFIER, output=output).shap_values(X), all_outputs.shap_values(X)[..., 1])
        assert_allclose(TreeShapExplainer(CLASSIFIER, output=output).expected_value, all_outputs.expected_value[1])


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (xgb.XGBClassifier(n_estimators=5, **XGB), "classes"),
        (lgb.LGBMClassifier(n_estimators=5, sigmoid=2, **LGB), "binary"),
        (GradientBoostingClassifier(n_estimators=5, loss="exponential"), "binary"),
        (RandomForestClassifier(5, max_depth=1, random_state=0), "binary"),
        (RandomForestRegressor(3, max_depth=4), "real"),
    ],
)
def test_loss_values_add_up_to_the_model_loss(model, kind):
    y = make_target(Y, kind)
    model.fit(X, y)

    def compute_losses(rows, label):
        return (model.predict(rows) - label) ** 2 if kind == "real" else -np.log(model.predict_proba(rows)[:, label])

    explainer = TreeShapExplainer(model, X[20:40], "log_loss")
    explanation = explainer(X[:9], y[:9])
    assert_allclose(explanation.base_values, [compute_losses(X[20:40], label).mean() for label in y[:9]], 1e-6)
    assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values,
        [compute_losses(X[[i]], y[i])[0] for i in range(9)],
        1e-6,
    )
    assert_allclose(explainer.expected_value(y[0]), explanation.base_values[0])
    assert_allclose(explainer.shap_interaction_values(X[:9], y[:9]).sum(axis=2), explanation.values)
    with pytest.raises(ValueError, match="pass y"):
        explainer.shap_values(X)


def test_expected_value_is_unchanged_by_calls():
    explainer = TreeShapExplainer(CLASSIFIER)
    before = explainer.expected_value.copy()
    explainer.shap_values(X, tree_limit=1)
    explainer.expected_value[:] = 0
    assert_allclose(explainer.expected_value, before, 0)
    assert isinstance(TreeShapExplainer(FOREST).expected_value, float)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"data": X[:0]}, {}, "empty"),
        ({"data": X[:, :3]}, {}, "^data has 3 features"),
        ({"data": "train"}, {}, "'fit'"),
        ({"data": "fit"}, {}, "Call fit"),
        *[
            ({"data": X[:2], "background_weight": weights}, {}, "background_weight")
            for weights in ([1], [1, -1], [0, 0], [1, np.nan], "ab")
        ],
        ({"background_weight": [1]}, {}, "needs background rows"),
        ({"data": X, "max_background": 0}, {}, "max_background"),
        ({"feature_perturbation": "interventional"}, {}, "needs background rows"),
        ({"feature_perturbation": "global"}, {}, "feature_perturbation"),
        ({"model_output": "margin"}, {}, "model_output"),
        ({"data": X, "model_output": "probability"}, {}, "does not predict probabilities"),
        ({"model_output": "log_loss"}, {}, "needs a background"),
        ({"feature_names": ["a"]}, {}, "1 names"),
        ({"device": "gpu"}, {}, "device must be"),
        ({"dtype": "float16"}, {}, "dtype"),
        ({"n_jobs": 0}, {}, "n_jobs"),
        ({"progress": "yes"}, {}, "progress"),
        ({"data": X, "max_background": 5, "random_state": "a"}, {}, "random_state"),
        ({"feature_names": "abcd"}, {}, "feature_names"),
        ({"data": X[:2], "background_weight": np.ma.masked_array([1, 2], [0, 1])}, {}, "^background_weight "),
        ({"output": 1}, {}, "output must be"),
        ({"feature_groups": {"g": ["age"]}}, {}, "unknown column 'age'"),
        ({"feature_groups": {"g": [4]}}, {}, "out of range"),
        ({"feature_groups": {"g": [0, 1], "h": [1]}}, {}, "overlap"),
        ({}, {"tree_limit": 0}, "tree_limit"),
        ({}, {"index": "taylor"}, "index"),
        ({}, {"approximate": True, "index": "banzhaf"}, "no meaning"),
        ({"data": X}, {"approximate": True}, "no meaning"),
        ({}, {"base_margin": [1.0]}, "base_margin"),
    ],
)
def test_invalid_option_error_names_the_cause(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        TreeShapExplainer(FOREST, **options).shap_values(X, **arguments)


def test_oversized_result_is_rejected_with_alternatives():
    paths = TreePaths.from_paths([Path(1.0, [(0, 0.5, None, 0.5)])], n_features=100_000)
    with pytest.raises(ResultTooLargeError, match=r"80,000.0 GB.*pairs=.*interaction_importances"):
        TreeShapExplainer(paths).shap_interaction_values(np.broadcast_to(0.0, (1000, 100_000)))


@pytest.mark.any_backend
@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_names_the_extra_to_install():
    with pytest.raises(DeviceError, match=r"skshap\[cu13\]"):
        TreeShapExplainer(FOREST, device="cuda").shap_values(X)


@pytest.mark.parametrize(
    "parameter",
    [
        "model_output",
        "feature_perturbation",
        "device",
        "dtype",
        "n_jobs",
        "progress",
        "feature_groups",
        "output",
        "max_background",
        "random_state",
    ],
)
def test_array_valued_option_error_names_the_parameter(parameter):
    with pytest.raises(ValueError, match=rf"^{parameter} must be .*array\(\[0, 0, 1\]\)"):
        TreeShapExplainer(CLASSIFIER, X[:9], **{parameter: np.array([0, 0, 1])}).shap_values(X)


def test_max_background_samples_only_rows_of_positive_weight():
    weights = np.zeros(300)
    weights[[4, 150, 299]] = 1, 2, 3
    explainer = TreeShapExplainer(FOREST, X, background_weight=weights, max_background=3)
    assert_allclose(explainer.shap_values(X[:4]), enumerate_values(X[[4, 150, 299]], [1, 2, 3]))
    weights[[4, 150]] = 0
    explainer = TreeShapExplainer(FOREST, X, background_weight=weights, max_background=2)
    assert_allclose(explainer.expected_value, FOREST.predict(X[299:])[0])


BINARY_MODELS = [
    GradientBoostingClassifier(n_estimators=3),
    RandomForestClassifier(3, max_depth=3, random_state=0),
    lgb.LGBMClassifier(n_estimators=3, **LGB),
]


@pytest.mark.parametrize("model", BINARY_MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("model_output", ["probability", "predict_proba"])
@pytest.mark.parametrize(
    ("classes", "output", "class_index"),
    [(("no", "yes"), 0, 0), (("no", "yes"), 1, 1), (("no", "yes"), "no", 0), ((1, 2), 1, 0), ((1, 2), 0, 0)],
)
def test_output_selects_the_same_class_in_every_model(model, model_output, classes, output, class_index):
    model.fit(X, np.array(classes)[make_target(Y, "binary")])
    probabilities = model.predict_proba(X)[:, class_index]
    explainer = TreeShapExplainer(model, X[:20], model_output, output=output)
    explanation = explainer(X)
    assert_allclose(explainer.expected_value, probabilities[:20].mean())
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, probabilities)
    assert_allclose(explainer.transform(X), explanation.values)


def test_first_class_of_a_one_margin_model_has_the_negated_margin():
    model = xgb.XGBClassifier(n_estimators=3, **XGB).fit(X, Y > 0)
    explainer = TreeShapExplainer(model, output=0)
    base_values = explainer.base_values(X, base_margin=Y)
    margins = model.predict(X, output_margin=True, base_margin=Y)
    assert_allclose(explainer.shap_values(X, base_margin=Y).sum(axis=1) + base_values, -margins, 1e-6)
    interactions = model.get_booster().predict(xgb.DMatrix(X), pred_interactions=True)[:, :-1, :-1]
    assert_allclose(explainer.shap_interaction_values(X), -interactions, 1e-5)


@pytest.mark.parametrize("labels", [[1, 2, 3, 4], [2, 0, 3, 1], [("a", 0), ("a", 1), ("b", 0), ("b", 1)]])
@pytest.mark.parametrize("wrapper", ["none", "pipeline"])
def test_column_label_in_groups_and_pairs_means_that_column(labels, wrapper):
    frame = pd.DataFrame(X, columns=pd.Index(labels))
    model = FOREST if wrapper == "none" else make_pipeline(FunctionTransformer().fit(X), FOREST)
    groups = {"group": [labels[0], labels[3]], "single": labels[1]}
    explanation = TreeShapExplainer(model, X[9:14], feature_groups=groups)(frame[:4])
    assert_allclose(explanation.values, enumerate_values(X[9:14], player_of=[0, 1, 2, 0]))
    assert explanation.feature_names[:2] == ["group", "single"]
    interactions = oracle.compute_interactions(oracle.compute_coalition_values(FOREST.predict, X[:4], X[9:14]))
    actual = TreeShapExplainer(model, X[9:14]).shap_interaction_values(frame[:4], pairs=[(labels[0], labels[2])])
    assert_allclose(actual[:, 0], interactions[:, 0, 2])


def test_integer_group_key_follows_the_stored_labels_and_names_the_output():
    frame = pd.DataFrame(X, columns=[1, 2, 3, 4])
    model = xgb.XGBRegressor(n_estimators=3, **XGB).fit(frame, Y)
    explainer = TreeShapExplainer(model, feature_groups={"group": [1, 2]})
    assert explainer(frame).feature_names == explainer(X).feature_names == ["group", "3", "4"]
    explainer = TreeShapExplainer(FOREST, feature_groups={"group": [1, 2]}).set_output(transform="pandas")
    assert list(explainer.transform(frame)) == ["group", "3", "4"]
    with pytest.raises(ValueError, match="part of a group"):
        explainer.shap_interaction_values(frame, pairs=[(1, 3)])


def test_integer_key_is_an_index_if_the_labels_are_text():
    frame = pd.DataFrame(X, columns=["1", "2", "3", "4"])
    assert TreeShapExplainer(FOREST, feature_groups={"group": [1, 2]})(frame).feature_names == ["1", "group", "4"]


def test_group_keys_and_names_use_the_spelling_of_the_frame():
    frame = pd.DataFrame(X, columns=["net income", "b", "c", "d e"])
    model = lgb.LGBMRegressor(n_estimators=3, **LGB).fit(frame, Y)
    explainer = TreeShapExplainer(model, feature_groups={"group": ["net income", "b"]})
    assert explainer(frame).feature_names == ["group", "c", "d e"]
    assert explainer.shap_values(X).shape == (300, 3)


INTEGERS = np.arange(9) % 3
CONTAINERS = {
    "list": INTEGERS.tolist(),
    "masked": np.ma.masked_array(INTEGERS, False),
    "nullable": pd.array(INTEGERS, "Int64"),
    "series": pd.Series(INTEGERS, index=np.arange(9)[::-1]),
    "categorical": pd.Series(INTEGERS, dtype="category"),
    "objects": INTEGERS.astype(object),
    "frame": pd.DataFrame({"y": INTEGERS}, dtype="Float64"),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_y_and_base_margin_are_read_by_position_from_any_container(container):
    explainer = TreeShapExplainer(FOREST, X[9:14], "log_loss")
    values = CONTAINERS[container]
    totals = explainer.shap_values(X[:9], values).sum(axis=1) + explainer.base_values(X[:9], values)
    assert_allclose(totals, (FOREST.predict(X[:9]) - INTEGERS) ** 2)
    base_values = TreeShapExplainer(FOREST, X[9:14]).base_values(X[:9], base_margin=values)
    assert_allclose(base_values, FOREST.predict(X[9:14]).mean() + INTEGERS)


@pytest.mark.parametrize(
    "values",
    [
        np.ma.masked_array([0, 1], [0, 1]),
        pd.array([0, None], "Int64"),
        [0, None],
        [0, "1"],
        [0, 1j],
        [[0], [1, 1]],
        [0],
    ],
    ids=["masked", "nullable", "none", "text", "complex", "ragged", "short"],
)
def test_invalid_y_or_base_margin_error_names_the_parameter(values):
    classifier = GradientBoostingClassifier(n_estimators=1).fit(X, make_target(Y, "binary"))
    for model in (FOREST, classifier):
        with pytest.raises(ValueError, match="^y "):
            TreeShapExplainer(model, X[:3], "log_loss").shap_values(X[:2], values)
    with pytest.raises(ValueError, match="^base_margin "):
        TreeShapExplainer(FOREST).base_values(X[:2], base_margin=values)
