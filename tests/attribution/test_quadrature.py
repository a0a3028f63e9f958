from math import comb

import numpy as np
import pytest
import scipy.special

from skshap.attribution.quadrature import (
    BACKGROUND_WEIGHT,
    FOREGROUND_WEIGHT,
    compute_leaf_weights,
    compute_rule,
    count_required_points,
    find_roots,
)

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize("is_radau", [False, True])
@pytest.mark.parametrize("unique_depth", [1, 2, 3, 8, 9, 41])
def test_rule_integrates_polynomials_below_the_unique_depth(unique_depth, is_radau):
    point_count = int(count_required_points("shapley", np.array(unique_depth), is_radau=is_radau))
    rule = compute_rule("shapley", point_count, is_radau=is_radau)
    for degree in range(unique_depth):
        integral = rule.weights @ rule.points**degree + rule.radau_weight * (degree == 0)
        assert integral == pytest.approx(1 / (degree + 1), rel=1e-12)


@pytest.mark.parametrize(("b", "a"), [(1, 1), (3, 2), (1, 11), (6, 6)])
def test_leaf_weights_equal_the_shapley_weights(b, a):
    weights = compute_leaf_weights("shapley", 12)[b, a]
    assert weights[FOREGROUND_WEIGHT] == pytest.approx(1 / ((a + b) * comb(a + b - 1, a)), rel=1e-12)
    assert weights[BACKGROUND_WEIGHT] == pytest.approx(-1 / ((a + b) * comb(a + b - 1, b)), rel=1e-12)


@pytest.mark.parametrize("is_radau", [False, True])
def test_stored_and_computed_roots_equal_scipy(is_radau):
    for point_count in range(1, 30):
        expected = scipy.special.roots_jacobi(point_count, 0, int(is_radau))
        np.testing.assert_allclose(find_roots(point_count, is_radau=is_radau), expected, rtol=0, atol=1e-13)
