import numpy as np
import pytest

from skshap import TreePaths, TreeShapExplainer
from skshap.algorithms import cost_model
from skshap.engine import override_execution
from tests.support import oracle, reference
from tests.support.forests import RandomForest, make_chain
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend


@pytest.fixture
def uncompiled(monkeypatch):
    """Force the uncompiled traversals, and assert that they ran. Small models take their base values from them too."""
    monkeypatch.setattr(cost_model, "UNCOMPILED_MIN_VALUES", 0)
    monkeypatch.setattr(cost_model, "UNCOMPILED_MIN_LEAF_VALUES", 1)
    with override_execution("uncompiled") as reports:
        yield
    assert {report.algorithm for report in reports} == {"uncompiled"}


@pytest.fixture(params=[0, 9], ids=["covers", "background"])
def background_row_count(request):
    return request.param


def create_explainer(forest, background_row_count, paths=None, **options):
    """Return an explainer, and a function that enumerates the coalitions' values of some rows."""
    paths = paths or forest.paths()
    if not background_row_count:
        return TreeShapExplainer(paths, **options), forest.compute_coalition_values
    background, weights = forest.make_rows(background_row_count), np.arange(float(background_row_count))

    def compute_coalition_values(X, player_of=None):
        return oracle.compute_coalition_values(forest.predict, X, background, weights, player_of=player_of)

    return TreeShapExplainer(paths, background, background_weight=weights, **options), compute_coalition_values


@pytest.mark.parametrize("seed", range(8))
def test_values_equal_enumeration(seed, background_row_count, uncompiled):
    shapes = [{}, {"width": 3, "n_outputs": 5}, {"n_outputs": 3, "n_trees": 7}, {"dtype": "float32", "width": 2}]
    forest = RandomForest(seed, **shapes[seed % 4])
    X = forest.make_rows(40)
    explainer, compute_coalition_values = create_explainer(forest, background_row_count)
    coalition_values = compute_coalition_values(X)
    assert_allclose(explainer.shap_values(X), oracle.compute_values(coalition_values))
    assert_allclose(explainer.shap_values(X, index="banzhaf"), oracle.compute_values(coalition_values, "banzhaf"))
    assert_allclose(explainer.expected_value, coalition_values[0, 0])


def test_groups_of_one_output_in_float32_equal_enumeration(background_row_count, uncompiled):
    forest = RandomForest(1, width=3)
    X = forest.make_rows(10)
    options = {"feature_groups": {"a": [0, 3], "b": [2, 4]}, "output": 1, "dtype": "float32"}
    explainer, compute_coalition_values = create_explainer(forest, background_row_count, **options)
    actual = explainer.shap_values(X)
    assert actual.dtype == np.float32
    assert_allclose(actual, oracle.compute_values(compute_coalition_values(X, [0, 1, 2, 0, 2, 3]))[..., 1], 1e-6)


def test_tree_limit_equals_enumeration(background_row_count, uncompiled):
    forest = RandomForest(2)
    X = forest.make_rows(10)
    explainer, compute_coalition_values = create_explainer(forest, background_row_count)
    actual = explainer.shap_values(X, tree_limit=3)
    forest.trees, forest.outputs = forest.trees[:3], forest.outputs[:3]
    assert_allclose(actual, oracle.compute_values(compute_coalition_values(X)))


def test_complementary_outputs_equal_enumeration(background_row_count, uncompiled):
    forest = RandomForest(2)
    arguments = forest.paths().get_arguments()
    offset = forest.offset[0]
    paths = TreePaths(**arguments | {"value": arguments["value"] * [-1, 1], "offset": [1 - offset, offset]})
    X = forest.make_rows(10)
    explainer, compute_coalition_values = create_explainer(forest, background_row_count, paths)
    expected = oracle.compute_values(compute_coalition_values(X))
    assert_allclose(explainer.shap_values(X), np.stack([-expected, expected], axis=2))


@pytest.mark.parametrize(("depth", "feature_count"), [(16, 16), (17, 17), (32, 32), (33, 33), (70, 70), (3000, 5)])
def test_deep_tree_equals_reference_in_every_call(depth, feature_count, uncompiled):
    paths = make_chain(depth, feature_count)
    X = np.where(np.random.default_rng(0).random((3, feature_count)) < 1 / feature_count, -1.0, 1.0)
    explainer = TreeShapExplainer(paths)
    actual = explainer.shap_values(X)
    assert_allclose(actual, reference.compute_path_dependent_values(paths, X))
    assert np.array_equal(explainer.shap_values(X), actual)


@pytest.mark.parametrize(
    ("depth", "feature_count", "background_row_count"),
    [(16, 16, 5), (17, 17, 5), (53, 53, 5), (3000, 5, 5), (5, 5, 1024)],
)
def test_deep_tree_with_background_equals_reference(depth, feature_count, background_row_count, uncompiled):
    paths = make_chain(depth, feature_count)
    draws = np.random.default_rng(0).random((3 + background_row_count, feature_count))
    X, background = np.split(np.where(draws < 1 / feature_count, -1.0, 1.0), [3])
    actual = TreeShapExplainer(paths, background).shap_values(X)
    assert_allclose(actual, reference.compute_interventional_values(paths, X, background))


def test_base_values_do_not_depend_on_the_first_row(background_row_count, uncompiled):
    explainers = [create_explainer(RandomForest(3), background_row_count)[0] for _ in range(2)]
    explainers[0].shap_values(RandomForest(3).make_rows(1))
    assert explainers[0].expected_value == explainers[1].expected_value


@pytest.mark.parametrize(
    ("paths", "background_row_count", "options", "expected"),
    [
        (make_chain(300, 20), 100, {}, True),
        (make_chain(300, 20), 1000, {}, False),
        (make_chain(300, 54), 100, {}, False),
        (make_chain(300, 20), 100, {"background_sampling": "per_tree", "max_background": 10}, False),
    ],
)
def test_only_a_small_shared_background_skips_compiling(paths, background_row_count, options, expected, monkeypatch):
    monkeypatch.setattr(cost_model, "UNCOMPILED_MIN_VALUES", 200)
    background = np.random.default_rng(0).normal(size=(background_row_count, paths.n_features))
    with override_execution() as reports:
        TreeShapExplainer(paths, background, device="cpu", **options).shap_values(background[0])
    assert (reports[0].algorithm == "uncompiled") == expected


@pytest.mark.parametrize(
    ("paths", "row_count", "expected"),
    [
        (make_chain(300, 20), 3, "uncompiled"),
        (make_chain(300, 20), 4, "quadrature"),
        (make_chain(300, 6), 1, "quadrature"),
        (make_chain(100, 20), 1, "quadrature"),
        (RandomForest(1, width=10, n_trees=2, depth=2).paths(), 1, "quadrature"),
        (RandomForest(1, width=10).paths(), 5, "uncompiled"),
        (RandomForest(1, width=10).paths(), 6, "quadrature"),
    ],
)
def test_only_few_rows_of_large_trees_or_vector_leaves_skip_compiling(paths, row_count, expected, monkeypatch):
    monkeypatch.setattr(cost_model, "UNCOMPILED_MIN_VALUES", 200)
    with override_execution() as reports:
        TreeShapExplainer(paths, device="cpu").shap_values(np.ones((row_count, paths.n_features)))
    assert [report.algorithm for report in reports] == [expected]
