"""`background_sampling="per_tree"`. The expected values are enumerated for each tree against that tree's own rows."""

import copy
import io
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, RandomForestRegressor, VotingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skshap import OutputRules, Path, TreePaths, TreeShapExplainer
from skshap.algorithms import cost_model
from skshap.attribution import Background
from skshap.utils import progress
from tests.support import oracle
from tests.support.forests import RandomForest
from tests.support.oracle import assert_allclose

PER_TREE = {"background_sampling": "per_tree", "max_background": 5}
X = np.random.default_rng(0).normal(size=(60, 4))
Y = X[:, 0] * X[:, 1] + X[:, 2]
REGRESSOR = RandomForestRegressor(6, random_state=0).fit(X, Y)


def get_sampled_rows(explainer):
    """Return the (trees, max_background) indices into `data`."""
    sample = explainer._get_core().background
    return sample.row_indices[sample.rows.tree_samples]


def enumerate_coalitions(explainer, tree_predictors, rows, data, player_of=None):
    """Return the sum of the coalition values of leading trees, each against its own rows of `data`."""
    return sum(
        oracle.compute_coalition_values(predict, rows, data[indices], player_of=player_of)
        for predict, indices in zip(tree_predictors, get_sampled_rows(explainer), strict=False)
    )


def list_tree_predictors(forest):
    """Return functions that sum to the prediction of a `RandomForest`. The first has the offset."""
    predictors = []
    for index in range(len(forest.trees)):
        part = copy.copy(forest)
        part.trees = forest.trees[index : index + 1]
        part.outputs = forest.outputs[index : index + 1]
        part.offset = forest.offset * (index == 0)
        predictors.append(part.predict)
    return predictors


def list_scaled_predictors(trees, weight, method="predict"):
    return [lambda rows, tree=tree: weight * getattr(tree, method)(rows) for tree in trees]


@pytest.mark.kernels
@pytest.mark.parametrize(("seed", "shape"), [(0, {}), (1, {"width": 3}), (2, {"n_outputs": 2, "dtype": "float32"})])
def test_values_and_interactions_equal_enumeration_per_tree(seed, shape):
    forest = RandomForest(seed, n_features=5, **shape)
    rows, data = forest.make_rows(35), forest.make_rows(12)
    explainer = TreeShapExplainer(forest.paths(), data, background_weight=np.arange(12), **PER_TREE)
    predictors = list_tree_predictors(forest)
    coalition_values = enumerate_coalitions(explainer, predictors, rows, data)
    assert_allclose(explainer.expected_value, coalition_values[0, 0])
    assert_allclose(explainer.shap_values(rows), oracle.compute_values(coalition_values))
    assert_allclose(explainer.shap_values(rows[0]), oracle.compute_values(coalition_values)[0])
    assert_allclose(explainer.shap_values(rows, index="banzhaf"), oracle.compute_values(coalition_values, "banzhaf"))
    assert_allclose(explainer.shap_interaction_values(rows), oracle.compute_interactions(coalition_values))

    coalition_values = enumerate_coalitions(explainer, predictors[:3], rows, data)
    assert_allclose(explainer.shap_values(rows, tree_limit=3), oracle.compute_values(coalition_values))
    assert_allclose(explainer.base_values(rows, tree_limit=3), coalition_values[:, 0])
    base_margin = np.tile(forest.offset + 1, (len(rows), 1))
    assert_allclose(explainer.base_values(rows, tree_limit=3, base_margin=base_margin), coalition_values[:, 0] + 1)


@pytest.mark.kernels
@pytest.mark.parametrize(("row_count", "sample_size"), [(1, 650), (9, 128), (300, 650), (20_000, 1)])
def test_large_call_or_sample_equals_enumeration_per_tree(row_count, sample_size):
    forest = RandomForest(4, n_features=3, n_trees=3, depth=5)
    rows, data = forest.make_rows(row_count), forest.make_rows(900)
    explainer = TreeShapExplainer(forest.paths(), data, max_background=sample_size, background_sampling="per_tree")
    coalition_values = enumerate_coalitions(explainer, list_tree_predictors(forest), rows[-9:], data)
    assert_allclose(explainer.shap_values(rows)[-9:], oracle.compute_values(coalition_values))


@pytest.mark.kernels
@pytest.mark.parametrize("depth", [1, 3])
def test_trees_with_the_same_paths_keep_their_own_samples(depth):
    forest = RandomForest(1, n_features=4, n_trees=3, depth=depth)
    forest.add_variants(20)
    rows, data = forest.make_rows(9), forest.make_rows(40)
    explainer = TreeShapExplainer(forest.paths(), data, feature_groups={"a": [0, 3]}, **PER_TREE)
    coalition_values = enumerate_coalitions(explainer, list_tree_predictors(forest), rows, data, [0, 1, 2, 0])
    assert_allclose(explainer.shap_values(rows), oracle.compute_values(coalition_values))


@pytest.mark.any_backend
def test_sparse_background_of_several_batches_equals_the_mean_per_tree():
    feature_count = 3000
    paths = TreePaths.from_paths([Path(1.0, [(j, 0.5, None, 0.5)]) for j in range(feature_count)])
    data = scipy.sparse.random_array((2000, feature_count), density=0.05, format="csr", rng=0)
    explainer = TreeShapExplainer(paths, data, **PER_TREE)
    means = (data.toarray()[get_sampled_rows(explainer), np.arange(feature_count)[:, None]] >= 0.5).mean(axis=1)
    assert_allclose(explainer.shap_values(np.ones(feature_count)), 1 - means)


@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_probabilities_equal_enumeration_per_tree(class_count):
    model = RandomForestClassifier(4, random_state=0).fit(X, np.argsort(Y) % class_count)
    explainer = TreeShapExplainer(model, X, "probability", **PER_TREE)
    predictors = list_scaled_predictors(model.estimators_, 1 / 4, "predict_proba")
    coalition_values = enumerate_coalitions(explainer, predictors, X[:6], X)
    assert_allclose(explainer.shap_values(X[:6]), oracle.compute_values(coalition_values))
    assert_allclose(explainer.expected_value, coalition_values[0, 0])


def test_pipeline_around_a_voting_ensemble_equals_enumeration_per_tree():
    members = [(name, RandomForestRegressor(2, random_state=seed)) for seed, name in enumerate("ab")]
    model = make_pipeline(StandardScaler(), VotingRegressor(members, weights=[1, 3])).fit(X, Y)
    explainer = TreeShapExplainer(model, X, **PER_TREE)
    first, second = model[-1].estimators_
    predictors = list_scaled_predictors(first, 1 / 8) + list_scaled_predictors(second, 3 / 8)
    scaled = model[0].transform(X)
    coalition_values = enumerate_coalitions(explainer, predictors, scaled[:6], scaled)
    assert_allclose(explainer.shap_values(X[:6]), oracle.compute_values(coalition_values))


@pytest.mark.any_backend
@pytest.mark.parametrize("weights", [None, [50, 0, 1, 1, 9, 2, 2]])
def test_mean_over_seeds_approaches_the_exact_values(weights):
    data = X[[0, 1, 2, 3, 4, 5, 5]]
    explainer = TreeShapExplainer(REGRESSOR, data, background_weight=weights, **PER_TREE | {"max_background": 2})
    estimates = np.array([explainer.set_params(random_state=seed).shap_values(X[7]) for seed in range(200)])
    expected = oracle.compute_values(oracle.compute_coalition_values(REGRESSOR.predict, X[7:8], data, weights))[0]
    assert (abs(estimates.mean(axis=0) - expected) < 4 * estimates.std(axis=0) / np.sqrt(len(estimates))).all()


@pytest.mark.any_backend
def test_error_of_a_forest_is_below_a_third_of_that_of_a_shared_sample():
    rows = np.random.default_rng(1).normal(size=(400, 4))
    model = RandomForestRegressor(60, random_state=0).fit(rows, rows[:, 0] * rows[:, 1] + rows[:, 2])
    explainer = TreeShapExplainer(model, rows, device="cpu")
    expected = explainer.shap_values(rows[:10])
    errors = {
        sampling: np.linalg.norm(
            [
                explainer.set_params(max_background=20, background_sampling=sampling, random_state=seed).shap_values(
                    rows[:10]
                )
                - expected
                for seed in range(4)
            ]
        )
        for sampling in ("shared", "per_tree")
    }
    assert errors["per_tree"] < errors["shared"] / 3


@pytest.mark.any_backend
def test_trees_of_each_output_use_all_rows_equally_often():
    model = GradientBoostingClassifier(n_estimators=6, max_depth=1).fit(X, np.argsort(Y) % 3)
    sampled_rows = get_sampled_rows(TreeShapExplainer(model, X[:15], **PER_TREE))
    for output in range(3):
        assert_array_equal(np.bincount(sampled_rows[output::3].ravel()), [2] * 15)


@pytest.mark.any_backend
def test_background_that_fits_max_background_gives_the_exact_values():
    weights = [1, 0, 3, 2, 0, 1, 1]
    explainer = TreeShapExplainer(REGRESSOR, X[:7], background_weight=weights, **PER_TREE)
    coalition_values = oracle.compute_coalition_values(REGRESSOR.predict, X, X[:7], weights)
    assert_allclose(explainer.shap_values(X), oracle.compute_values(coalition_values))


def test_values_depend_only_on_the_seed(monkeypatch):
    monkeypatch.setattr(cost_model, "MAX_INLINE_SECONDS", 0)
    rows = np.tile(X, (5, 1))
    expected = TreeShapExplainer(REGRESSOR, X, n_jobs=1, **PER_TREE).shap_values(rows)
    explainer = TreeShapExplainer(REGRESSOR, X, n_jobs=3, **PER_TREE)
    assert_array_equal(explainer.shap_values(rows), expected)
    assert_allclose(explainer.shap_values(rows[17]), expected[17], 1e-14)
    assert_allclose(explainer.set_params(device="cpu").shap_values(rows[::-7]), expected[::-7], 1e-14)
    assert not np.allclose(explainer.set_params(random_state=1).shap_values(rows), expected)


def save_and_load(explainer):
    file = io.BytesIO()
    explainer.save(file)
    file.seek(0)
    return TreeShapExplainer.load(file)


@pytest.mark.any_backend
@pytest.mark.parametrize("random_state", [3, None, np.random.default_rng(0), np.random.RandomState(0)])
@pytest.mark.parametrize("duplicate", [clone, save_and_load, lambda explainer: pickle.loads(pickle.dumps(explainer))])
def test_copy_keeps_the_samples(duplicate, random_state):
    explainer = TreeShapExplainer(REGRESSOR, X, random_state=random_state, **PER_TREE)
    expected = explainer.shap_values(X)
    assert_array_equal(duplicate(explainer).set_params(feature_names=list("abcd")).shap_values(X), expected)


@pytest.mark.any_backend
def test_set_params_equals_a_new_explainer():
    other_model = RandomForestRegressor(9, max_depth=3, random_state=0).fit(X, Y)
    params = {"model": REGRESSOR, "data": X, "max_background": 5}
    explainer = TreeShapExplainer(**params)
    for change in (PER_TREE, {"max_background": 3}, {"model": other_model}, {"background_sampling": "shared"}):
        explainer.shap_values(X)
        params |= change
        assert_array_equal(explainer.set_params(**change).shap_values(X), TreeShapExplainer(**params).shap_values(X))


@pytest.mark.any_backend
def test_loaded_sample_is_not_resampled_from_too_few_rows():
    loaded = save_and_load(TreeShapExplainer(REGRESSOR, X, max_background=5))
    with pytest.raises(ValueError, match="holds 5 of its 60 rows.*background_sampling"):
        loaded.set_params(background_sampling="per_tree").shap_values(X)


@pytest.mark.any_backend
@pytest.mark.parametrize("tree_samples", [np.full((6, 2), 3), np.full((6, 2), -1), np.zeros((5, 2)), np.zeros((6, 0))])
def test_corrupt_tree_samples_are_rejected(tree_samples):
    with pytest.raises(ValueError, match="tree_samples do not fit 6 trees and 3 background rows"):
        Background.from_arrays([X[:3]], np.ones(3) / 3, tree_samples, paths=TreePaths.from_model(REGRESSOR))


@pytest.mark.any_backend
def test_fit_and_dask_use_the_same_samples():
    dask_array = pytest.importorskip("dask.array")
    expected = TreeShapExplainer(REGRESSOR, X, **PER_TREE).shap_values(X)
    explainer = TreeShapExplainer(clone(REGRESSOR), "fit", **PER_TREE).fit(X, Y)
    assert_allclose(explainer.transform(dask_array.from_array(X, (25, 4))).compute(), expected, 1e-14)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"background_sampling": "tree"}, "background_sampling must be one of .*'tree'"),
        ({"max_background": None}, "max_background must be .*'per_tree', not None"),
        ({"data": None}, "'per_tree' needs background rows"),
        ({"feature_perturbation": "tree_path_dependent"}, "feature_perturbation must be .*'per_tree'"),
        ({"model_output": "probability"}, "'per_tree' .*model_output='probability' is not linear"),
        ({"model_output": "log_loss", "link_method": "rescale"}, "'per_tree' .*model_output='log_loss' is not linear"),
    ],
)
def test_unsupported_combination_is_rejected(params, message):
    paths = RandomForest(0, n_features=4).paths(output=OutputRules("logistic"))
    with pytest.raises(ValueError, match=message):
        TreeShapExplainer(paths, **{"data": X, **PER_TREE, **params}).shap_values(X)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("params", "slow_seconds", "is_suggested"),
    [
        ({}, 0, True),
        ({}, 60, False),
        ({"progress": False}, 0, False),
        (PER_TREE, 0, False),
        ({"data": None}, 0, False),
        ({"model_output": "probability", "link_method": "rescale"}, 0, False),
    ],
)
def test_progress_display_suggests_sampling_for_a_slow_exact_call(
    params, slow_seconds, is_suggested, monkeypatch, capsys
):
    monkeypatch.setattr(progress, "SLOW_CALL_SECONDS", slow_seconds)
    deep_path = Path(1.0, [(j, 0.5, None, 0.5) for j in range(20)])
    paths = TreePaths.from_paths([deep_path], output=OutputRules("logistic"))
    rows = np.eye(20)
    TreeShapExplainer(paths, **{"data": rows, "progress": True, **params}).shap_values(rows)
    assert ('background_sampling="per_tree"' in capsys.readouterr().err) == is_suggested
