"""Listing the paths of a model, and building a model from paths."""

import numpy as np
import pytest

from skshap import Condition, Path, TreePaths, TreeShapExplainer
from tests.support import oracle
from tests.support.forests import RandomForest, make_chain
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend


def test_conditions_on_a_repeated_feature_are_merged():
    paths = make_chain(3, 1)
    (condition,) = list(paths.iter_paths())[-1].conditions
    assert (condition.feature, condition.lower, condition.upper) == (0, 5e-324, None)
    assert condition.cover == pytest.approx(np.prod(1 / (1 + paths.cover[1::2])))


@pytest.mark.parametrize("seed", range(6))
def test_listed_paths_rebuild_the_model(seed):
    forest = RandomForest(seed, width=1 + seed % 2, n_outputs=3, depth=5)
    X = forest.make_rows(60)
    rebuilt = TreePaths.from_paths(forest.paths().iter_paths(), n_features=6, offset=forest.offset)
    assert_allclose(rebuilt.predict(X), forest.predict(X))
    expected = oracle.compute_values(forest.compute_coalition_values(X))
    assert_allclose(TreeShapExplainer(rebuilt).shap_values(X), expected)


def test_path_applies_only_where_all_its_conditions_hold():
    conditions = [Condition(0, lower=1, upper=3, cover=0.5), Condition(1, categories=frozenset([4]), cover=0.25)]
    paths = TreePaths.from_paths([Path(2.0, conditions)])
    assert_allclose(paths.predict([[1, 4], [3, 4], [2, 3], [np.nan, 4]]), [2, 0, 0, 0])
    assert_allclose(TreeShapExplainer(paths).expected_value, 0.25)


def test_empty_path_list_gives_a_constant_model():
    assert_allclose(TreePaths.from_paths([], n_features=1, offset=3.0).predict([[0], [1]]), [3, 3])


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([Path(1.0, [Condition(0, cover=1.5)])], "cover must be between 0 and 1, not 1.5"),
        ([Path(1.0, [Condition(-1)])], "feature index is out of range: -1"),
        ([Path(1.0, [Condition(0, categories=frozenset([2**24]))])], "codes .* not 16777216"),
        ([Path(1.0), Path([1.0, 2.0])], r"same number of values, but they have \[1, 2\]"),
    ],
)
def test_invalid_paths_are_rejected(paths, message):
    with pytest.raises(ValueError, match=message):
        TreePaths.from_paths(paths)
