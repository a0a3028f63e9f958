import dataclasses

import numpy as np
import pytest

from skshap import TreeShapExplainer
from skshap.engine import override_execution
from tests.support.forests import RandomForest, make_chain
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.kernels


def test_saabas_values_follow_the_rows_own_path():
    forest = RandomForest(5)
    X = forest.make_rows(40)
    none_known = np.zeros((1, 6), bool)
    expected = np.zeros(X.shape)
    for row, x in enumerate(X):
        for node in forest.trees:
            while node.children:
                child = node.children[not node.goes_left(x[node.feature])]
                expected[row, node.feature] += (child.expect(X[:1], none_known) - node.expect(X[:1], none_known)).item()
                node = child
    for rows in (slice(None), slice(1), slice(3)):
        assert_allclose(TreeShapExplainer(forest.paths()).shap_values(X[rows], approximate=True), expected[rows])


@pytest.mark.parametrize("depth", [40, 2000])
def test_saabas_values_can_exceed_the_range_of_the_leaves(depth):
    """Along the chain the mean alternates between about +1 and -1, and each feature gets the changes of one sign."""
    level = np.arange(depth)
    value = np.zeros(2 * depth + 1)
    value[2 * level + 1] = (-1.0) ** level
    cover = np.ones(2 * depth + 1)
    cover[2 * level + 1] = 99.0
    paths = dataclasses.replace(make_chain(depth, 2), value=value, cover=cover)
    means = np.zeros(depth + 1)
    for index in reversed(level):
        means[index] = 0.99 * (-1.0) ** index + 0.01 * means[index + 1]
    expected = np.bincount(level % 2, np.diff(means))
    assert abs(expected).min() > 0.9 * depth
    with override_execution() as reports:
        assert_allclose(
            TreeShapExplainer(paths).shap_values(np.ones((5, 2)), approximate=True), np.tile(expected, (5, 1))
        )
    assert [report.algorithm for report in reports] == ["saabas"]
