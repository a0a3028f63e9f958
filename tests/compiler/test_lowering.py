import dataclasses

import numpy as np
import pytest

from skshap import Condition, InputRules, Path, TreePaths, TreeShapExplainer
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("code_count", [0, 1, 32, 33, 256, 257, 700])
@pytest.mark.parametrize("missing", [False, True])
def test_category_sets_of_any_length_route_rows(code_count, missing):
    codes = frozenset(code for code in range(code_count) if code % 3 or code == code_count - 1)
    paths = TreePaths.from_paths([Path(1.0, [Condition(0, cover=0.25, missing=missing, categories=codes)])])
    X = np.array([np.nan, -2, -1, 1e9, 1e12, *range(code_count + 70)])[:, None]
    is_satisfied = np.isin(X, list(codes)) | (np.isnan(X) & missing)
    for explainer, base_value in ((TreeShapExplainer(paths), 0.25), (TreeShapExplainer(paths, [[-1]]), 0)):
        assert_allclose(explainer.shap_values(X), is_satisfied - base_value)
        assert_allclose(explainer.shap_values(X[:2]), is_satisfied[:2] - base_value)
    assert_allclose(TreeShapExplainer(paths, dtype="float32").shap_values(X), is_satisfied - 0.25, 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("threshold_count", [1, 2, 3, 8, 15])
def test_quantization_routes_values_at_and_next_to_each_threshold(threshold_count, dtype):
    """One stump per threshold, each with its own output."""
    tiny = float(np.finfo(dtype).smallest_subnormal)
    huge = float(np.finfo(dtype).max)
    edge_values = [0.0, np.inf, -np.inf, -0.0, tiny, -tiny, 0.1, 0.1, -0.1, huge, -huge, 1e-300, -1e-300, 1e300, -1e300]
    thresholds = np.array(edge_values[:threshold_count])
    missing_left = np.arange(threshold_count) % 3 == 1
    paths = TreePaths(
        left=np.tile([1, -1, -1], threshold_count),
        right=np.tile([2, -1, -1], threshold_count),
        feature=np.zeros(3 * threshold_count, int),
        threshold=thresholds.repeat(3),
        missing_left=missing_left.repeat(3),
        value=np.tile([0.0, 1.0, -1.0], threshold_count),
        cover=np.ones(3 * threshold_count),
        tree_bounds=3 * np.arange(threshold_count + 1),
        tree_output=np.arange(threshold_count),
        offset=np.zeros(threshold_count),
        inputs=InputRules(1, dtype=dtype),
    )
    with np.errstate(over="ignore"):
        exact_values = np.array([*edge_values, np.nan]).astype(dtype)
        X = np.concatenate([exact_values, np.nextafter(exact_values, np.inf), np.nextafter(exact_values, -np.inf)])[
            :, None
        ]
    expected = np.where(np.where(np.isnan(X), missing_left, X.astype(float) <= thresholds), 1.0, -1.0)
    assert_allclose(TreeShapExplainer(paths).shap_values(X).reshape(expected.shape), expected)


@pytest.mark.any_backend
@pytest.mark.parametrize("threshold_count", [2**15 - 1, 2**15])
def test_quantization_is_exact_at_the_int16_limit(threshold_count):
    missing_left = np.arange(threshold_count) % 3 == 1
    paths = TreePaths(
        left=np.tile([1, -1, -1], threshold_count),
        right=np.tile([2, -1, -1], threshold_count),
        feature=np.zeros(3 * threshold_count, int),
        threshold=np.arange(threshold_count).repeat(3),
        missing_left=missing_left.repeat(3),
        value=np.tile([0.0, 1.0, 0.0], threshold_count),
        cover=np.ones(3 * threshold_count),
        tree_bounds=3 * np.arange(threshold_count + 1),
        inputs=InputRules(1),
    )
    X = np.array([-1, 0, 0.5, threshold_count - 2, threshold_count - 1, threshold_count, np.nan])[:, None]
    left_counts = np.where(np.isnan(X), missing_left, np.arange(threshold_count) >= X).sum(axis=1)
    assert_allclose(
        TreeShapExplainer(paths, X[2:4], device="cpu").shap_values(X)[:, 0], left_counts - left_counts[2:4].mean()
    )


def test_model_without_splits_has_zero_values():
    for paths in (TreePaths.from_paths([Path(2.5)], n_features=3), TreePaths.from_paths([], n_features=3, offset=2.5)):
        for data in (None, np.ones((2, 3))):
            explainer = TreeShapExplainer(paths, data)
            assert explainer.expected_value == 2.5
            assert_allclose(explainer.shap_values(np.ones((200, 3))), np.zeros((200, 3)))
            assert_allclose(explainer.shap_interaction_values(np.ones((2, 3))), np.zeros((2, 3, 3)))
            assert_allclose(explainer.importances(np.ones((2, 3))), np.zeros(3))


def test_covers_whose_sum_overflows_give_their_ratio():
    paths = TreePaths.from_paths([Path(4.0, [(0, 0.5, None, 0.5)])])
    cover = np.where(paths.value[:, 0] == 4.0, 0.5e308, 1.5e308)
    explainer = TreeShapExplainer(dataclasses.replace(paths, cover=cover))
    assert_allclose(explainer.expected_value, 1.0)
    assert_allclose(explainer.shap_values([[1.0], [0.0]]), [[3.0], [-1.0]])
