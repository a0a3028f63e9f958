"""Small training tables, boundary rows, and the assertions that the adapters' tests share."""

import numpy as np
import pandas as pd
import pytest

from skshap import TreePaths, TreeShapExplainer
from tests.support import oracle
from tests.support.oracle import assert_allclose

# Estimator parameters that make training seeded, silent and single-threaded.
XGB = {"n_jobs": 1, "random_state": 0}
LGB = {"n_jobs": 1, "random_state": 0, "verbose": -1}
CAT = {"thread_count": 1, "random_seed": 0, "verbose": False, "allow_writing_files": False}
SHOPS = ["east", "north", "south", "web", "west"]


def make_table(seed=0, n=300, d=4):
    """Return a generator, `n` rows of `d` normal features, and a target that depends on the first three."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    y = 2 * X[:, 0] - X[:, 1] + 1.5 * X[:, 0] * X[:, 2] + 0.3 * rng.normal(size=n)
    return rng, X, y


def make_missing_table(seed=0, n=300):
    """Return `make_table` with informative missing values in column 0, and zeros in column 1."""
    rng, X, y = make_table(seed, n)
    X[(y > 1) & (rng.random(n) < 0.5), 0] = np.nan
    X[rng.random(n) < 0.3, 1] = 0
    return rng, X, y


def make_categorical_table(seed=0, n=500, shops=SHOPS):
    """Return a frame whose second column, "shop", is categorical with missing values, and a target."""
    rng, X, y = make_table(seed, n, 3)
    codes = rng.integers(-1, len(shops), size=n)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame.insert(1, "shop", pd.Categorical.from_codes(codes, shops))
    return frame, y + 4 * np.isin(codes, [0, 3]) - 3 * (codes == -1)


def make_target(y, kind):
    """Derive a target of the given kind from the real-valued `y`."""
    return {
        "real": y,
        "positive": np.exp(y / 4),
        "fraction": 1 / (1 + np.exp(-y)),
        "binary": (y > 0.5).astype(int),
        "classes": np.digitize(y, [-1, 1]),
        "targets": np.column_stack([y, np.abs(y)]),
        "labels": np.column_stack([y > 0, np.abs(y) > 2]).astype(int),
    }[kind]


def make_edge_rows(model, special_values=(np.nan,), row_count=300, seed=0):
    """Return rows of thresholds, their float32 and float64 neighbours, signed zeros and `special_values`."""
    paths = TreePaths.from_model(model)
    rng = np.random.default_rng(seed)
    X = np.empty((row_count, paths.n_features))
    for column in range(paths.n_features):
        thresholds = paths.threshold[(paths.left >= 0) & (paths.feature == column) & (abs(paths.threshold) < 1e30)]
        neighbours = [
            np.nextafter(thresholds.astype(dtype), dtype(direction))
            for dtype in (np.float32, np.float64)
            for direction in (-np.inf, np.inf)
        ]
        X[:, column] = rng.choice(np.concatenate([thresholds, *neighbours, [0.0]]), row_count)
    is_special = rng.random(X.shape) < 0.15
    X[is_special] = rng.choice([0.0, -0.0, *special_values], is_special.sum())
    return X


def assert_explains(model, predict, X, tolerance=1e-10, **options):
    """Assert that the conversion, the sums and the enumerated interventional values match the library's `predict`."""
    expected = predict(X)
    explainer = TreeShapExplainer(model, **options)
    assert_allclose(TreePaths.from_model(model).predict(X), expected, tolerance)
    assert_allclose(explainer.shap_values(X).sum(axis=1) + explainer.expected_value, expected, tolerance)
    if hasattr(X, "iloc") or isinstance(X, np.ndarray):
        rows = X[:3]
        background = X[3:8]
        expected_values = oracle.compute_values(oracle.compute_coalition_values(predict, rows, background))
        assert_allclose(TreeShapExplainer(model, background, **options).shap_values(rows), expected_values, tolerance)


def assert_adds_up_to(model, model_output, predict, X, tolerance=1e-10):
    """Assert that the base value is the background's mean of `predict`, and that the values sum to the rest."""
    rows = X[:20]
    background = X[20:35]
    explainer = TreeShapExplainer(model, background, model_output)
    assert_allclose(explainer.shap_values(rows).sum(axis=1) + explainer.expected_value, predict(rows), tolerance)
    assert_allclose(explainer.expected_value, predict(background).mean(axis=0), tolerance)


def get_version(module):
    return tuple(map(int, module.__version__.split(".")[:2]))


def require_version(module, *min_version):
    return pytest.mark.skipif(get_version(module) < min_version, reason=f"needs {module.__name__} {min_version}")
