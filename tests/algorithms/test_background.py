from dataclasses import replace

import numpy as np
import pytest

from skshap import Path, TreePaths, TreeShapExplainer
from tests.support import oracle, reference
from tests.support.algorithms import INTERVENTIONAL, create_algorithm_fixture
from tests.support.forests import RandomForest, make_chain
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.kernels
algorithm = create_algorithm_fixture(INTERVENTIONAL)

SHAPES = [{}, {"width": 3}, {"n_outputs": 2, "dtype": "float32"}]


@pytest.mark.parametrize("seed", range(6))
def test_values_equal_enumeration(seed, algorithm):
    forest = RandomForest(seed, **SHAPES[seed % 3])
    X = forest.make_rows(37)
    background = forest.make_rows(9)
    weights = np.arange(9.0)
    explainer = TreeShapExplainer(forest.paths(), background, background_weight=weights)
    coalition_values = oracle.compute_coalition_values(forest.predict, X, background, weights)
    assert_allclose(explainer.shap_values(X), oracle.compute_values(coalition_values))
    assert_allclose(explainer.shap_values(X, index="banzhaf"), oracle.compute_values(coalition_values, "banzhaf"))
    assert_allclose(explainer.expected_value, coalition_values[0, 0])


@pytest.mark.parametrize(("seed", "index"), [(0, "shapley"), (1, "taylor"), (2, "banzhaf")])
def test_interactions_equal_enumeration(seed, index, algorithm):
    forest = RandomForest(seed, n_features=7, **SHAPES[seed])
    X = forest.make_rows(11)
    background = forest.make_rows(7)
    explainer = TreeShapExplainer(forest.paths(), background)
    expected = oracle.compute_interactions(oracle.compute_coalition_values(forest.predict, X, background), index)
    assert_allclose(explainer.shap_interaction_values(X, index=index), expected)
    assert_allclose(
        explainer.shap_interaction_values(X, index=index, pairs=[(4, 2), (1, 1)]), expected[:, [4, 1], [2, 1]]
    )


def test_group_is_one_player(algorithm):
    forest = RandomForest(1)
    X = forest.make_rows(20)
    background = forest.make_rows(8)
    explainer = TreeShapExplainer(forest.paths(), background, feature_groups={"a": [0, 3], "b": [2, 4]})
    coalition_values = oracle.compute_coalition_values(forest.predict, X, background, player_of=[0, 1, 2, 0, 2, 3])
    assert_allclose(explainer.shap_values(X), oracle.compute_values(coalition_values))
    assert_allclose(explainer.shap_interaction_values(X), oracle.compute_interactions(coalition_values))


@pytest.mark.parametrize(("row_count", "background_row_count"), [(3, 128), (3, 129), (3, 1100), (1300, 3)])
def test_large_foreground_or_background_equals_enumeration(row_count, background_row_count, algorithm):
    forest = RandomForest(3, n_features=4)
    X = forest.make_rows(row_count)
    background = forest.make_rows(background_row_count)
    expected = oracle.compute_values(oracle.compute_coalition_values(forest.predict, X, background))
    explainer = TreeShapExplainer(forest.paths(), background)
    assert_allclose(explainer.shap_values(X), expected)
    assert_allclose(explainer.importances(X), np.abs(expected).mean(axis=0))
    assert_allclose(explainer.expected_value, forest.predict(background).mean())


@pytest.mark.parametrize("algorithm", ["cached"], indirect=True)
def test_background_of_several_batches_counts_every_row(algorithm):
    paths = TreePaths.from_paths([Path(1.0, [(0, 0.5, None, 0.5)])])
    background = np.zeros((3_000_000, 1))
    background[::100_000] = 1
    explainer = TreeShapExplainer(paths, background)
    assert_allclose(explainer.expected_value, 1e-5)
    assert_allclose(explainer.shap_values([[1], [0]]), np.array([[1 - 1e-5], [-1e-5]]))


def test_constant_feature_gets_exactly_zero(algorithm):
    forest = RandomForest(1, n_trees=8)
    X = forest.make_rows(40)
    background = forest.make_rows(30)
    X[:, 3] = background[:, 3] = 0.25
    explainer = TreeShapExplainer(forest.paths(), background)
    assert not explainer.shap_values(X)[:, 3].any()
    assert not explainer.shap_interaction_values(X)[:, 3].any()


def test_deep_tree_with_few_players_equals_enumeration(algorithm):
    paths = make_chain(3000, 5)
    rng = np.random.default_rng(0)
    paths = replace(paths, threshold=np.arange(6001) / 6000)
    X, background = rng.uniform(0.7, 1.1, (2, 6, 5))
    assert_allclose(
        TreeShapExplainer(paths, background).shap_values(X),
        oracle.compute_values(oracle.compute_coalition_values(paths.predict, X, background)),
    )


def test_trees_that_span_several_table_blocks_equal_enumeration(algorithm):
    forest = RandomForest(2, n_features=10, n_trees=2, depth=15)
    X = forest.make_rows(2)
    background = forest.make_rows(3)
    expected = oracle.compute_values(oracle.compute_coalition_values(forest.predict, X, background))
    assert_allclose(TreeShapExplainer(forest.paths(), background).shap_values(X), expected)


@pytest.mark.parametrize("depth", [70, 450])
def test_failure_masks_of_several_words_equal_enumeration(depth):
    """Players on which the two rows agree are dummies, so the few others can be enumerated."""
    paths = make_chain(depth, depth)
    differing = [0, 31, 32, 63, 64, depth - 2, depth - 1]
    X, background = np.ones((2, 2, depth))
    X[0, differing[4:6]] = -1
    X[1, differing[-1]] = -1
    background[0, differing[1:4]] = -1
    background[1, differing[0]] = -1

    def predict(columns):
        full = np.ones((len(columns), depth))
        full[:, differing] = columns
        return paths.value[np.where((full <= 0).any(axis=1), 2 * np.argmax(full <= 0, axis=1) + 1, 2 * depth), 0]

    coalition_values = oracle.compute_coalition_values(predict, X[:, differing], background[:, differing])
    expected = np.zeros((2, depth, depth))
    expected[np.ix_([0, 1], differing, differing)] = oracle.compute_interactions(coalition_values)
    explainer = TreeShapExplainer(paths, background)
    assert_allclose(explainer.shap_values(X), expected.sum(axis=2))
    assert_allclose(explainer.shap_interaction_values(X), expected)


@pytest.mark.parametrize("algorithm", ["pairwise"], indirect=True)
@pytest.mark.parametrize("player_count", [8, 9, 16, 17, 32, 33])
def test_leaf_value_is_divided_equally_at_each_vector_width(player_count, algorithm):
    paths = TreePaths.from_paths([Path(1.0, [(j, 0.5, None, 0.5) for j in range(player_count)])])
    values = TreeShapExplainer(paths, np.zeros((1, player_count))).shap_values(np.ones((3, player_count)))
    assert_allclose(values, np.full((3, player_count), 1 / player_count))


def test_leaf_value_is_divided_equally_among_100_players():
    paths = TreePaths.from_paths([Path(5.0, [(j, 0.5, None, 0.5) for j in range(100)])])
    assert_allclose(
        TreeShapExplainer(paths, np.zeros((1, 100))).shap_values(np.ones((1, 100))), np.full((1, 100), 0.05)
    )


@pytest.mark.parametrize("index", ["shapley", "taylor"])
def test_rows_that_differ_in_ten_players_equal_enumeration(index, algorithm):
    paths = make_chain(10, 10)
    rng = np.random.default_rng(0)
    X = np.vstack([np.ones(10), rng.choice([-1.0, 1.0], (7, 10))])
    background = np.vstack([-X[:4], X[4:]])
    explainer = TreeShapExplainer(paths, background)
    coalition_values = oracle.compute_coalition_values(paths.predict, X, background)
    assert_allclose(explainer.shap_values(X), oracle.compute_values(coalition_values))
    assert_allclose(
        explainer.shap_interaction_values(X, index=index), oracle.compute_interactions(coalition_values, index)
    )


def test_reference_recursion_equals_enumeration():
    forest = RandomForest(3, width=2, dtype="float32")
    X = forest.make_rows(6)
    background = forest.make_rows(4)
    expected = oracle.compute_values(oracle.compute_coalition_values(forest.predict, X, background))
    assert_allclose(reference.compute_interventional_values(forest.paths(), X, background), expected)


@pytest.mark.parametrize(("feature_count", "tree_count", "depth"), [(300, 12, 7), (40, 2, 17)])
def test_wide_or_deep_model_equals_reference(feature_count, tree_count, depth, algorithm):
    forest = RandomForest(1, feature_count, tree_count, depth)
    paths = forest.paths()
    X = forest.make_rows(5)
    background = forest.make_rows(4)
    expected = reference.compute_interventional_values(paths, X, background)
    assert_allclose(TreeShapExplainer(paths, background).shap_values(X), expected)
