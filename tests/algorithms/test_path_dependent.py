import json
import pathlib

import numpy as np
import pytest

from skshap import Path, TreePaths, TreeShapExplainer
from tests.support import oracle, reference
from tests.support.algorithms import PATH_DEPENDENT, create_algorithm_fixture, force_algorithm
from tests.support.forests import RandomForest, make_chain
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.kernels
algorithm = create_algorithm_fixture(PATH_DEPENDENT)

PUBLISHED = json.loads((pathlib.Path(__file__).parents[1] / "data" / "published_values.json").read_text())
SHAPES = [{}, {"width": 3}, {"n_outputs": 3, "n_trees": 7}, {"dtype": "float32"}]


@pytest.mark.parametrize("seed", range(12))
def test_values_equal_enumeration(seed, algorithm):
    forest = RandomForest(seed, **SHAPES[seed % 4])
    X = forest.make_rows(70)
    explainer = TreeShapExplainer(forest.paths())
    coalition_values = forest.compute_coalition_values(X)
    assert_allclose(explainer.shap_values(X), oracle.compute_values(coalition_values))
    assert_allclose(explainer.shap_values(X, index="banzhaf"), oracle.compute_values(coalition_values, "banzhaf"))
    assert_allclose(explainer.expected_value, coalition_values[0, 0])


@pytest.mark.parametrize("index", ["shapley", "taylor", "banzhaf"])
@pytest.mark.parametrize("seed", range(4))
def test_interactions_equal_enumeration(seed, index, algorithm):
    forest = RandomForest(seed, **SHAPES[seed])
    X = forest.make_rows(40)
    matrices = TreeShapExplainer(forest.paths()).shap_interaction_values(X, index=index)
    assert_allclose(matrices, oracle.compute_interactions(forest.compute_coalition_values(X), index))
    assert (matrices == matrices.swapaxes(1, 2)).all()
    assert_allclose(
        matrices.sum(axis=2),
        oracle.compute_values(forest.compute_coalition_values(X), "banzhaf" if index == "banzhaf" else "shapley"),
    )


@pytest.mark.parametrize("seed", range(3))
def test_group_is_one_player(seed, algorithm):
    forest = RandomForest(seed)
    X = forest.make_rows(40)
    explainer = TreeShapExplainer(forest.paths(), feature_groups={"a": [0, 3], "b": [2, 4]})
    coalition_values = forest.compute_coalition_values(X, [0, 1, 2, 0, 2, 3])
    assert_allclose(explainer.shap_values(X), oracle.compute_values(coalition_values))
    assert_allclose(explainer.shap_interaction_values(X), oracle.compute_interactions(coalition_values))


@pytest.mark.parametrize(
    ("player_count", "algorithm"),
    [(8, "cached"), (9, "cached"), (12, "cached"), (17, "quadrature")],
    indirect=["algorithm"],
)
def test_long_paths_equal_enumeration(player_count, algorithm):
    """The game of a single path is a product, so its coalition values are known."""
    rng = np.random.default_rng(0)
    cover_fractions = rng.uniform(0.5, 1, player_count)
    X = (rng.random((3, player_count)) < 0.9).astype(float)
    paths = TreePaths.from_paths([Path(2.0, [(j, 0.5, None, fraction) for j, fraction in enumerate(cover_fractions)])])
    explainer = TreeShapExplainer(paths)
    coalition_values = 2 * np.where(oracle.build_membership(player_count), X[:, None], cover_fractions).prod(axis=2)
    assert_allclose(explainer.shap_values(X), oracle.compute_values(coalition_values))
    assert_allclose(explainer.shap_values(X, index="banzhaf"), oracle.compute_values(coalition_values, "banzhaf"))
    assert_allclose(explainer.shap_interaction_values(X), oracle.compute_interactions(coalition_values))
    assert_allclose(
        explainer.shap_interaction_values(X, index="taylor"), oracle.compute_interactions(coalition_values, "taylor")
    )


@pytest.mark.parametrize("feature_count", [3, 5])
def test_cover_fractions_whose_product_underflows_equal_enumeration(feature_count):
    def skew_covers(node):
        for child, cover in zip(node.children, forest.rng.permutation([1e-90, 1.0]), strict=False):
            child.cover = cover
            skew_covers(child)

    forest = RandomForest(2, feature_count, depth=10)
    for tree in forest.trees:
        skew_covers(tree)
    X = forest.make_rows(30)
    assert_allclose(
        TreeShapExplainer(forest.paths()).shap_values(X), oracle.compute_values(forest.compute_coalition_values(X))
    )


@pytest.mark.parametrize("case", PUBLISHED["cases"], ids=lambda case: f"{case['model']}-{case['kind']}")
@pytest.mark.parametrize("uses_tables", [False, True])
def test_values_equal_published_values(case, uses_tables):
    paths = TreePaths.from_paths(Path(**path) for path in PUBLISHED["models"][case["model"]])
    explainer = TreeShapExplainer(paths, case.get("background"))
    with force_algorithm("cached" if uses_tables else "pairwise" if case.get("background") else "quadrature"):
        if case["kind"] == "values":
            actual = explainer.shap_values(case["rows"])
        else:
            index = "taylor" if "taylor" in case["kind"] else "shapley"
            actual = explainer.shap_interaction_values(case["rows"], index=index)
    assert_allclose(actual, case["expected"], 1e-5)
    assert_allclose(explainer.expected_value, case["base"], 1e-5)


def test_selected_pairs_equal_matrix_entries(algorithm):
    forest = RandomForest(1, width=2)
    X = forest.make_rows(40)
    pairs = [(1, 2), (2, 1), (3, 3), (0, 5), (1, 2)]
    expected = oracle.compute_interactions(forest.compute_coalition_values(X))
    explainer = TreeShapExplainer(forest.paths(), feature_names=list("abcdef"))
    assert_allclose(
        explainer.shap_interaction_values(X, pairs=pairs), np.stack([expected[:, i, j] for i, j in pairs], axis=1)
    )
    assert_allclose(explainer.shap_interaction_values(X, pairs=[("b", "e")]), expected[:, [1], 4])
    assert explainer.shap_interaction_values(X, pairs=[]).shape == (40, 0, 2)


def test_importances_are_mean_absolute_values(algorithm):
    forest = RandomForest(2, width=3)
    X = forest.make_rows(700)
    explainer = TreeShapExplainer(forest.paths())
    coalition_values = forest.compute_coalition_values(X)
    assert_allclose(explainer.importances(X), np.abs(oracle.compute_values(coalition_values)).mean(axis=0))
    assert_allclose(
        explainer.interaction_importances(X), np.abs(oracle.compute_interactions(coalition_values)).mean(axis=0)
    )


def test_float32_arithmetic_does_not_change_routing(algorithm):
    forest = RandomForest(4)
    X = forest.make_rows(70)
    X[:, 2] = np.where(X[:, 2] == 0.5, np.nextafter(0.5, 1), X[:, 2])
    explainer = TreeShapExplainer(forest.paths(), dtype="float32")
    assert explainer.shap_values(X).dtype == np.float32
    assert_allclose(explainer.shap_values(X), oracle.compute_values(forest.compute_coalition_values(X)), 1e-5)
    assert_allclose(
        explainer.shap_interaction_values(X), oracle.compute_interactions(forest.compute_coalition_values(X)), 1e-5
    )


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_outputs_of_any_scale_keep_their_precision(scale, algorithm):
    forest = RandomForest(1, width=2)
    X = forest.make_rows(20)
    paths = forest.paths()
    scales = np.array([1.0, scale])
    scaled = forest.paths(value=paths.value * scales, offset=paths.offset * scales)
    assert_allclose(
        TreeShapExplainer(scaled).shap_values(X) / scales, oracle.compute_values(forest.compute_coalition_values(X))
    )


@pytest.mark.parametrize("row_count", [1, 2, 3, 4, 31, 32, 33, 257, 1500])
def test_any_row_count_equals_enumeration(row_count, algorithm):
    forest = RandomForest(7, n_features=4)
    X = forest.make_rows(row_count)
    expected = oracle.compute_values(forest.compute_coalition_values(X))
    assert_allclose(TreeShapExplainer(forest.paths()).shap_values(X), expected)


def test_reference_recursion_equals_enumeration():
    forest = RandomForest(3, width=2, dtype="float32")
    X = forest.make_rows(10)
    expected = oracle.compute_values(forest.compute_coalition_values(X))
    assert_allclose(reference.compute_path_dependent_values(forest.paths(), X), expected)


@pytest.mark.parametrize(
    ("depth", "feature_count", "algorithm"),
    [(70, 70, "quadrature"), (3000, 5, "quadrature"), (3000, 5, "cached"), (3000, 5, "streamed")],
    indirect=["algorithm"],
)
def test_deep_tree_equals_reference(depth, feature_count, algorithm):
    paths = make_chain(depth, feature_count)
    X = np.where(np.random.default_rng(0).random((4, feature_count)) < 1 / feature_count, -1.0, 1.0)
    X[0] = 1
    explainer = TreeShapExplainer(paths)
    expected = reference.compute_path_dependent_values(paths, X)
    assert_allclose(explainer.shap_values(X), expected)
    assert_allclose(explainer.shap_values(X[:1]), expected[:1])
    assert_allclose(explainer.shap_interaction_values(X).sum(axis=2), expected, 1e-9)


def test_wide_model_equals_reference(algorithm):
    """Its accumulators do not fit a GPU's shared memory."""
    forest = RandomForest(1, n_features=300, n_trees=12)
    X = forest.make_rows(6)
    explainer = TreeShapExplainer(forest.paths())
    expected = reference.compute_path_dependent_values(forest.paths(), X)
    assert_allclose(explainer.shap_values(X), expected)
    assert_allclose(explainer.shap_interaction_values(X).sum(axis=2), expected)
