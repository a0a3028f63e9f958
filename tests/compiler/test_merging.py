import numpy as np
import pytest

from skshap import TreeShapExplainer
from skshap.compiler.duplicate_paths import merge_duplicate_paths
from tests.support import oracle
from tests.support.forests import Node, RandomForest
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.kernels

SHAPES = [{}, {"width": 3}, {"n_outputs": 3}, {"dtype": "float32"}]


@pytest.mark.parametrize("shape", [{}, {"width": 2}, {"n_outputs": 3, "dtype": "float32"}])
def test_merged_stumps_equal_enumeration(shape):
    forest = RandomForest(5, n_features=4, n_trees=400, depth=1, **shape)
    forest.trees[::90] = [forest.grow(4, 1.0) for _ in range(5)]
    X = forest.make_rows(40)
    background = forest.make_rows(5)
    paths = forest.paths()
    explainer = TreeShapExplainer(paths)
    coalition_values = forest.compute_coalition_values(X)
    assert_allclose(explainer.shap_values(X), oracle.compute_values(coalition_values))
    assert_allclose(explainer.shap_interaction_values(X), oracle.compute_interactions(coalition_values))
    assert_allclose(explainer.expected_value, coalition_values[0, 0])
    expected = oracle.compute_values(oracle.compute_coalition_values(forest.predict, X, background))
    assert_allclose(TreeShapExplainer(paths, background).shap_values(X), expected)


@pytest.mark.parametrize("seed", range(8))
def test_merged_duplicate_paths_equal_enumeration(seed):
    forest = RandomForest(seed, **{**SHAPES[seed % 4], "n_trees": 3, "depth": 5})
    forest.add_variants(60)
    X = forest.make_rows(40)
    background = forest.make_rows(5)
    paths = forest.paths()
    explainer = TreeShapExplainer(paths)
    interventional = TreeShapExplainer(paths, background)
    coalition_values = forest.compute_coalition_values(X)
    assert merge_duplicate_paths(paths, paths.n_trees, match_covers=True) is not paths
    assert_allclose(explainer.shap_values(X), oracle.compute_values(coalition_values))
    assert_allclose(explainer.shap_interaction_values(X), oracle.compute_interactions(coalition_values))
    assert_allclose(explainer.expected_value, coalition_values[0, 0])
    assert_allclose(
        interventional.shap_values(X),
        oracle.compute_values(oracle.compute_coalition_values(forest.predict, X, background)),
    )
    assert_allclose(interventional.expected_value, forest.predict(background).mean(axis=0))

    expected = 0
    for tree, output in list(zip(forest.trees, forest.outputs, strict=True))[:25]:
        forest.trees = [tree]
        forest.outputs = [output]
        expected += TreeShapExplainer(forest.paths()).shap_values(X, approximate=True)
    assert_allclose(explainer.shap_values(X, tree_limit=25, approximate=True), expected)


def test_merging_distinguishes_category_sets():
    forest = RandomForest(0, n_features=2)
    sets = [None, [], [0], [1], [32], [0, 32], [64], [65], [1, 64]] * 4
    forest.trees = [Node(1.0, feature=0, codes=codes) for codes in sets]
    forest.outputs = [0] * len(sets)
    for tree in forest.trees:
        tree.children = [forest.grow(0, 0.5), forest.grow(0, 0.5)]
    X = np.array([[code, 0.0] for code in (-1, 0, 1, 2, 32, 64, 65)])
    assert_allclose(
        TreeShapExplainer(forest.paths()).shap_values(X), oracle.compute_values(forest.compute_coalition_values(X))
    )


def test_merging_keeps_float32_precision_under_a_large_constant():
    forest = RandomForest(2, n_trees=2, depth=4)
    forest.add_variants(40)
    X = forest.make_rows(40)
    paths = forest.paths()
    explainer = TreeShapExplainer(forest.paths(value=paths.value + 1e6), dtype="float32")
    assert_allclose(explainer.shap_values(X), oracle.compute_values(forest.compute_coalition_values(X)), 1e-5)
