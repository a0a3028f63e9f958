"""ICE curves of random ensembles, against their prediction on modified rows."""

import numpy as np
import pytest

from skshap import partial_dependence
from skshap.inspection.partial_dependence import curves
from tests.support.forests import RandomForest, make_chain

pytestmark = pytest.mark.kernels


def assert_curves_equal(results, predict, X):
    for column, result in results.items():
        (values,) = result["grid_values"]
        copies = np.repeat(X, len(values), axis=0)
        copies[:, column] = np.tile(values, len(X))
        expected = predict(copies).reshape(len(X), len(values), -1).transpose(2, 0, 1)
        np.testing.assert_allclose(result["individual"], expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_curves_of_a_random_ensemble_equal_its_prediction(seed):
    width, output_count, dtype = [(1, 1, "float64"), (2, 3, "float32"), (1, 3, "float64")][seed % 3]
    forest = RandomForest(seed, n_features=4, width=width, n_outputs=output_count, dtype=dtype)
    forest.add_variants(3 * (seed % 2))
    X = forest.make_rows([1, 33, 70][seed // 2])
    results = partial_dependence(forest.paths(), X, kind="both")
    assert_curves_equal(results, forest.predict, X)
    for column, result in partial_dependence(forest.paths(), X, [3, 0]).items():
        np.testing.assert_allclose(result["average"], results[column]["average"], atol=1e-12)


@pytest.mark.parametrize("point_count", [32, 33, 65])
def test_curves_are_right_across_blocks_of_points(point_count):
    forest = RandomForest(7, n_features=3)
    X = np.random.default_rng(0).normal(size=(70, 3))
    X[:, 0] = np.arange(70) % point_count
    assert_curves_equal(
        partial_dependence(forest.paths(), X, kind="individual", grid_resolution=point_count), forest.predict, X
    )


@pytest.mark.parametrize(("depths", "options"), [([6, 1, 0, 5] * 9, {"n_outputs": 2}), ([9, 4], {"dtype": "float32"})])
def test_curves_of_symmetric_trees_equal_their_prediction(depths, options):
    forest = RandomForest(0, n_features=3, n_trees=len(depths), **options)
    forest.trees = [forest.grow_symmetric(depth) for depth in depths]
    X = forest.make_rows(40)
    assert_curves_equal(partial_dependence(forest.paths(), X, kind="individual"), forest.predict, X)


def test_curves_of_a_very_deep_tree_equal_its_prediction():
    paths = make_chain(500, 250)
    X = np.ones((3, 250))
    X[1, ::7] = X[2, 249] = -1
    assert_curves_equal(partial_dependence(paths, X, [0, 7, 100, 249], kind="individual"), paths.predict, X)


def test_curves_that_need_several_passes_equal_the_prediction(monkeypatch):
    monkeypatch.setattr(curves, "_MAX_PASS_ENTRIES", 64)
    forest = RandomForest(1, n_features=3, width=2)
    X = np.random.default_rng(0).normal(size=(40, 3))
    X[:, 0] = np.arange(40) % 5
    X[:, 2] = X[:, 2] > 0
    assert_curves_equal(partial_dependence(forest.paths(), X, kind="individual"), forest.predict, X)
