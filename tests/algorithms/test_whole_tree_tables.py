import numpy as np
import pytest

from skshap import TreeShapExplainer
from skshap.engine import override_execution
from tests.support import oracle, reference
from tests.support.algorithms import create_algorithm_fixture
from tests.support.forests import RandomForest, make_chain
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.kernels
algorithm = create_algorithm_fixture(["whole trees"])


def make_symmetric_forest(seed, depths, **options):
    forest = RandomForest(seed, n_trees=len(depths), **options)
    forest.trees = [forest.grow_symmetric(depth) for depth in depths]
    return forest


@pytest.mark.parametrize(
    ("depths", "options"),
    [
        ([6, 1, 0, 3, 6], {}),
        ([2] * 70 + [1] * 9, {"dtype": "float32"}),
        ([8, 4], {"width": 3}),
        ([5] * 7, {"n_outputs": 3}),
        ([9, 2], {"n_features": 9}),
    ],
)
def test_values_and_interactions_equal_enumeration(depths, options, algorithm):
    forest = make_symmetric_forest(len(depths), depths, **options)
    X = forest.make_rows(70 if forest.n_features == 6 else 9)
    explainer = TreeShapExplainer(forest.paths())
    coalition_values = forest.compute_coalition_values(X)
    assert_allclose(explainer.shap_values(X), oracle.compute_values(coalition_values))
    assert_allclose(explainer.shap_values(X, index="banzhaf"), oracle.compute_values(coalition_values, "banzhaf"))
    for index in ("shapley", "taylor"):
        expected = oracle.compute_interactions(coalition_values, index)
        assert_allclose(explainer.shap_interaction_values(X, index=index), expected)
    expected = oracle.compute_interactions(coalition_values)
    assert_allclose(explainer.shap_interaction_values(X, pairs=[(1, 2), (3, 3)]), expected[:, [1, 3], [2, 3]])


def test_groups_in_float32_equal_enumeration(algorithm):
    forest = make_symmetric_forest(0, [6, 6, 6])
    X = forest.make_rows(40)
    explainer = TreeShapExplainer(forest.paths(), feature_groups={"a": [0, 3], "b": [2, 4]}, dtype="float32")
    expected = oracle.compute_values(forest.compute_coalition_values(X, [0, 1, 2, 0, 2, 3]))
    assert_allclose(explainer.shap_values(X), expected, 1e-5)


def test_index_has_at_most_twelve_conditions(algorithm):
    X = np.where(np.random.default_rng(0).random((50, 13)) < 0.1, -1.0, 1.0)
    actual = TreeShapExplainer(make_chain(12, 13)).shap_values(X)
    assert_allclose(actual, reference.compute_path_dependent_values(make_chain(12, 13), X))
    with pytest.raises(ValueError, match="does not support"):
        TreeShapExplainer(make_chain(13, 13)).shap_values(X)


@pytest.mark.any_backend
@pytest.mark.parametrize(("row_count", "expected"), [(20, "quadrature"), (5000, "whole_tree_tables")])
def test_symmetric_trees_use_these_tables_in_a_long_call(row_count, expected):
    forest = make_symmetric_forest(0, [6] * 40)
    with override_execution() as reports:
        TreeShapExplainer(forest.paths(), device="cpu").shap_values(forest.make_rows(row_count))
    assert [report.algorithm for report in reports] == [expected]
