import functools

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax

from skshap import OutputRules, Path, TreePaths, TreeShapExplainer
from skshap.algorithms.tables.interpolation import find_interpolation_nodes
from skshap.attribution import links
from skshap.engine import override_execution
from tests.support import oracle
from tests.support.algorithms import INTERVENTIONAL, create_algorithm_fixture
from tests.support.forests import RandomForest
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.kernels
algorithm = create_algorithm_fixture(INTERVENTIONAL)
create_explainer = functools.partial(TreeShapExplainer, link_method="rescale")

LINKS = {
    "logistic": ("probability", lambda m: expit(0.7 * m)),
    "exp": ("predict", lambda m: np.exp(0.7 * m)),
    "expm1": ("predict", lambda m: np.expm1(0.7 * m)),
    "softplus": ("predict", lambda m: np.logaddexp(0, 0.7 * m)),
    "signed_square": ("predict", lambda m: 0.49 * m * abs(m)),
}


@pytest.mark.parametrize("link", LINKS)
def test_linked_values_are_margin_values_times_the_secant(link):
    forest = RandomForest(1, n_features=5, n_outputs=2, n_trees=8)
    (model_output, function) = LINKS[link]
    X = forest.make_rows(20)
    background = forest.make_rows(6)
    expected = 0
    for background_row in background[:, None]:
        a = forest.predict(X)
        b = forest.predict(background_row)
        secant = np.where(
            a == b, (function(a + 1e-5) - function(a - 1e-5)) / 2e-5, (function(a) - function(b)) / (a - b + (a == b))
        )
        expected += (
            oracle.compute_values(oracle.compute_coalition_values(forest.predict, X, background_row))
            * secant[:, None]
            / len(background)
        )
    explainer = create_explainer(forest.paths(output=OutputRules(link, 0.7)), background, model_output)
    assert_allclose(explainer.shap_values(X), expected, 1e-9)
    assert_allclose(explainer.expected_value, function(forest.predict(background)).mean(axis=0))
    assert_allclose(explainer.shap_interaction_values(X).sum(axis=2), expected, 1e-9)
    assert_allclose(explainer.set_params(output=1).shap_values(X), expected[..., 1], 1e-9)


@pytest.mark.parametrize("distance", [0, 2e-16, 1e-12])
def test_equal_margins_are_rescaled_by_the_derivative(distance):
    leaves = [Path(1.0, [(0, 0.5, None, 0.5)]), Path(distance - 1.0, [(1, 0.5, None, 0.5)], tree=1)]
    paths = TreePaths.from_paths(leaves, offset=0.3, output=OutputRules("logistic"))
    slope = expit(0.3) * expit(-0.3)
    assert_allclose(create_explainer(paths, [[0, 0]], "probability").shap_values([[1, 1]]), np.array([[slope, -slope]]))


def test_softmax_adds_up_and_is_the_logistic_rule_for_two_classes():
    forest = RandomForest(2, n_outputs=4, n_trees=12)
    X = forest.make_rows(40)
    background = forest.make_rows(600)
    paths = forest.paths(output=OutputRules("softmax", classes=tuple("abcd")))
    explainer = create_explainer(paths, background, "probability")
    values = explainer.shap_values(X)
    assert_allclose(values.sum(axis=1) + explainer.expected_value, softmax(forest.predict(X), axis=1), 1e-13)
    assert_allclose(values.sum(axis=2), np.zeros(X.shape), 1e-13)
    assert_allclose(explainer.set_params(output="c").shap_values(X), values[..., 2])

    binary = RandomForest(3, width=2)
    two_margins = binary.paths(output=OutputRules("softmax", classes=(0, 1)))
    one_margin = binary.paths(
        value=np.diff(two_margins.value),
        offset=np.diff(two_margins.offset),
        output=OutputRules("logistic", classes=(0, 1)),
    )
    assert_allclose(
        *(
            create_explainer(model, background[:20], "predict_proba").shap_values(X)
            for model in (two_margins, one_margin)
        )
    )
    y = np.arange(40) % 2
    assert_allclose(
        *(create_explainer(model, background[:20], "log_loss").shap_values(X, y) for model in (two_margins, one_margin))
    )


@pytest.mark.parametrize("depth", [7, 40])
def test_softmax_rescales_all_classes_in_one_traversal_as_it_does_each_alone(depth):
    forest = RandomForest(2, n_features=6, n_outputs=3, n_trees=9)
    paths, X, background = (
        forest.paths(output=OutputRules("softmax", classes=(0, 1, 2))),
        *map(forest.make_rows, (35, 140)),
    )
    if depth > 32:  # A path's players then need several words.
        paths = TreePaths.from_paths(
            [
                Path(index + 1.0, [(j, -0.2 * index - 1.5, None, 0.5) for j in range(depth)], tree=index, output=index)
                for index in range(3)
            ],
            output=paths.output,
        )
        X, background = (forest.rng.normal(size=(row_count, depth)) for row_count in (3, 20))
    together = create_explainer(paths, background, "probability")
    for output in range(3):
        alone = create_explainer(paths, background, "probability", output=output)
        assert_allclose(together.shap_values(X)[..., output], alone.shap_values(X), 1e-13)
    assert_allclose(together.shap_interaction_values(X)[..., 2], alone.shap_interaction_values(X), 1e-13)
    pairs = [(1, 2), (3, 3)]
    assert_allclose(
        together.shap_interaction_values(X, pairs=pairs)[..., 2], alone.shap_interaction_values(X, pairs=pairs), 1e-13
    )


@pytest.mark.parametrize("link_scale", [1, 500])
def test_softmax_loss_adds_up_even_where_probabilities_underflow(link_scale):
    forest = RandomForest(4, n_outputs=3, n_trees=9)
    X = forest.make_rows(30)
    background = forest.make_rows(10)
    y = np.arange(30) % 3
    paths = forest.paths(output=OutputRules("softmax", link_scale, classes=(0, 1, 2)))
    losses, background_losses = (
        logsumexp(m, axis=1, keepdims=True) - m for m in (link_scale * forest.predict(rows) for rows in (X, background))
    )
    explainer = create_explainer(paths, background, "log_loss")
    assert_allclose(explainer.base_values(X, y), background_losses.mean(axis=0)[y])
    assert_allclose(explainer.shap_values(X, y).sum(axis=1), losses[range(30), y] - background_losses.mean(axis=0)[y])
    assert_allclose(explainer.expected_value(2), background_losses[:, 2].mean())


def test_base_margin_shifts_both_rows_of_each_pair():
    forest = RandomForest(5)
    X = forest.make_rows(20)
    background = forest.make_rows(10)
    margin = np.linspace(-30, 30, 20)
    explainer = create_explainer(forest.paths(output=OutputRules("exp")), background, "predict")
    base_values = explainer.base_values(X, base_margin=margin)
    np.testing.assert_allclose(
        base_values, np.exp(margin[:, None] + forest.predict(background) - forest.offset).mean(axis=1)
    )
    total = explainer.shap_values(X, base_margin=margin).sum(axis=1) + base_values
    np.testing.assert_allclose(total, np.exp(margin + forest.predict(X) - forest.offset), rtol=1e-10)


SMOOTH_LINKS = ["logistic", "exp", "softplus"]


def compute_rescaled_values(forest, function, X, background, weights, compute_index=oracle.compute_values):
    """`function` takes margins as (rows, 1)."""
    total = 0
    a = forest.predict(X).reshape(-1, 1)
    for background_row, weight in zip(background[:, None], weights / weights.sum(), strict=True):
        b = np.full_like(a, forest.predict(background_row).item())
        secant = (function(a) - function(b)) / (a - b + (a == b))
        secant = np.where(a == b, (function(a + 1e-5) - function(a - 1e-5)) / 2e-5, secant)
        total += (
            weight
            * (compute_index(oracle.compute_coalition_values(forest.predict, X, background_row)).T * secant[:, 0]).T
        )
    return total


@pytest.mark.parametrize("link", SMOOTH_LINKS)
def test_smooth_link_equals_rescaled_enumeration(link, algorithm):
    forest = RandomForest(1, n_trees=8)
    (model_output, function) = LINKS[link]
    X = forest.make_rows(37)
    background = forest.make_rows(9)
    weights = np.arange(1.0, 10)
    paths = forest.paths(output=OutputRules(link, 0.7))
    explainer = create_explainer(paths, background, model_output, background_weight=weights)
    expected = compute_rescaled_values(forest, function, X, background, weights)
    assert_allclose(explainer.shap_values(X), expected)
    assert_allclose(explainer.importances(X), abs(expected).mean(axis=0))
    expected = compute_rescaled_values(forest, function, X, background, weights, oracle.compute_interactions)
    assert_allclose(explainer.shap_interaction_values(X), expected)


@pytest.mark.parametrize("link", ["logistic", "identity"])
def test_loss_equals_rescaled_enumeration(link, algorithm):
    forest = RandomForest(2, n_trees=8)
    is_squared = link == "identity"
    X = forest.make_rows(37)
    background = forest.make_rows(9)
    y = np.linspace(-90, 90, 37) if is_squared else np.arange(37) % 2
    paths = forest.paths(output=OutputRules(link, classes=None if is_squared else (0, 1)))

    def compute_loss(margins):
        return (margins - y[:, None]) ** 2 if is_squared else np.logaddexp(0, margins) - y[:, None] * margins

    expected = compute_rescaled_values(forest, compute_loss, X, background, np.ones(9))
    assert_allclose(create_explainer(paths, background, "log_loss").shap_values(X, y), expected)


@pytest.mark.parametrize(
    ("rules", "model_output", "output_count", "base_margin"),
    [
        (OutputRules("logistic"), "probability", 1, np.linspace(-9, 9, 20)),
        (OutputRules("logistic"), "probability", 2, None),
        (OutputRules("logistic", 500), "probability", 1, None),
        (OutputRules("signed_square"), "predict", 1, None),
        (OutputRules("softmax", classes=(0, 1)), "probability", 2, None),
    ],
)
def test_tables_reject_links_that_they_cannot_interpolate(rules, model_output, output_count, base_margin):
    forest = RandomForest(3, n_outputs=output_count, n_trees=6)
    explainer = create_explainer(forest.paths(output=rules), forest.make_rows(30), model_output)
    with override_execution("tables"), pytest.raises(ValueError, match="algorithm='tables' does not support"):
        explainer.shap_values(forest.make_rows(20), base_margin=base_margin)


@pytest.mark.any_backend
@pytest.mark.parametrize("link_type", [links.Logistic, links.Exponential, links.Softplus, links.LogisticLoss])
def test_interpolation_nodes_reproduce_the_slopes_over_the_whole_margin_range(link_type):
    rng = np.random.default_rng(0)
    success_count = 0
    for trial in range(25):
        radius = 10 ** rng.uniform(-3, 2)
        center = rng.normal() * 4
        link = link_type(1, rng.uniform(0.3, 2))
        row_count = rng.integers(1, 300) if trial % 8 else 5000
        b = center + radius * np.clip(rng.standard_t(2, row_count) * rng.uniform(0, 0.1), -1, 1)
        weights = rng.dirichlet(np.full(row_count, 0.3))
        a = center + radius * rng.uniform(-1, 1, (200, 1))
        labels = rng.integers(2, size=(200, 1))
        if nodes := find_interpolation_nodes(link, (center - radius, center + radius), b, weights):
            expected = link.compute_secant_slopes(a, b, labels, 0) * weights
            actual = sum(
                link.compute_secant_slopes(a, node.margin, labels, 0) * node.scale * node.weights for node in nodes
            )
            assert (abs(actual - expected).sum(axis=1) <= 2e-12 * abs(expected).sum(axis=1)).all()
            success_count += 1
    assert success_count >= 15
