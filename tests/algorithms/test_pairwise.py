"""The limits at which the pairwise kernels change their layout. A GPU is forced to use its class kernels."""

from dataclasses import replace

import numpy as np
import pytest

from skshap import TreeShapExplainer
from skshap.algorithms.pairwise import cuda_classes
from skshap.algorithms.tables import TableLimits
from skshap.engine import override_execution
from tests.support import oracle, reference
from tests.support.forests import RandomForest, make_chain
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.kernels


@pytest.fixture
def class_kernels():
    with override_execution("pairwise", 1) as reports:
        yield
    assert {(report.algorithm, report.settings) for report in reports} == {("pairwise", 1)}


@pytest.mark.parametrize("background_row_count", [1, 33, 128, 300])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_classes_of_several_outputs_equal_enumeration(background_row_count, is_weighted, class_kernels):
    forest = RandomForest(2, n_features=5, width=2)
    X, background = forest.make_rows(7), forest.make_rows(background_row_count)
    weights = 1 + np.arange(background_row_count) % 3 * is_weighted
    explainer = TreeShapExplainer(forest.paths(), background, background_weight=weights)
    coalition_values = oracle.compute_coalition_values(forest.predict, X, background, weights)
    for index in ("shapley", "banzhaf"):
        assert_allclose(explainer.shap_values(X, index=index), oracle.compute_values(coalition_values, index))


@pytest.mark.parametrize("player_count", [12, 40, 70])
def test_over_64_classes_at_each_depth_equal_reference(player_count, class_kernels):
    paths = make_chain(player_count, player_count)
    rng = np.random.default_rng(0)
    X = np.where(rng.random((4, player_count)) < 1.5 / player_count, -1.0, 1.0)
    background = np.where(rng.random((130, player_count)) < 3 / player_count, -1.0, 1.0)
    expected = reference.compute_interventional_values(paths, X, background)
    assert_allclose(TreeShapExplainer(paths, background).shap_values(X), expected)


def test_tree_whose_stack_exceeds_local_memory_equals_enumeration(class_kernels):
    paths = replace(make_chain(1500, 5), threshold=np.arange(3001) / 3000)
    rng = np.random.default_rng(0)
    X, background = rng.uniform(0.7, 1.1, (2, 5)), rng.uniform(0.7, 1.1, (70, 5))
    expected = oracle.compute_values(oracle.compute_coalition_values(paths.predict, X, background))
    assert_allclose(TreeShapExplainer(paths, background).shap_values(X), expected)


def test_segments_that_divide_trees_equal_enumeration(class_kernels, monkeypatch):
    monkeypatch.setattr(cuda_classes, "_MAX_SEGMENT_BYTES", 2**17)
    forest = RandomForest(2, n_features=5)
    X, background = forest.make_rows(9), forest.make_rows(6)
    expected = oracle.compute_values(oracle.compute_coalition_values(forest.predict, X, background))
    assert_allclose(TreeShapExplainer(forest.paths(), background).shap_values(X), expected)


@pytest.mark.parametrize("settings", [("pairwise", None), ("tables", TableLimits(2, 2))])
def test_rows_of_several_batches_equal_enumeration(settings):
    forest = RandomForest(2, n_features=5)
    X, background = forest.make_rows(700), forest.make_rows(20)
    rows = [0, 63, 64, 319, 320, 639, 640, 699]
    expected = oracle.compute_values(oracle.compute_coalition_values(forest.predict, X[rows], background))
    with override_execution(*settings):
        assert_allclose(TreeShapExplainer(forest.paths(), background, n_jobs=1).shap_values(X)[rows], expected)


@pytest.mark.any_backend
@pytest.mark.parametrize("player_count", [16, 17, 32, 33])
@pytest.mark.parametrize("row_count", [1, 7])
def test_weighted_background_at_each_sum_width_equals_reference(player_count, row_count):
    paths = make_chain(player_count, player_count)
    X, background = np.where(np.random.default_rng(0).random((2, 7, player_count)) < 0.1, -1.0, 1.0)
    repeats = np.arange(1, 8)
    expected = reference.compute_interventional_values(paths, X[:row_count], background.repeat(repeats, axis=0))
    explainer = TreeShapExplainer(paths, background, device="cpu", background_weight=repeats)
    with override_execution("pairwise"):
        assert_allclose(explainer.shap_values(X[:row_count]), expected)


def test_row_has_the_same_bits_in_any_batch(class_kernels):
    forest = RandomForest(1, n_features=5, n_trees=12)
    X = forest.make_rows(400)
    explain = TreeShapExplainer(forest.paths(), forest.make_rows(40)).shap_values
    assert np.array_equal(explain(X), explain(X[::-1])[::-1])
