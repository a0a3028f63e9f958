"""The reference predictor."""

import signal

import numpy as np
import pytest

from skshap import InputRules, TreePaths
from tests.support.forests import RandomForest, make_chain, make_stump
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(4))
def test_predict_matches_the_recursive_definition(seed, dtype):
    forest = RandomForest(seed, width=1 + seed % 2, n_outputs=3, dtype=dtype)
    X = forest.make_rows(200)
    assert_allclose(forest.paths().predict(X), forest.predict(X))


def test_predict_and_apply_resume_across_kernel_calls():
    """The job has about 10 million steps, and its calls end in the middle of a tree."""
    tree_count = 1500
    rng = np.random.default_rng(0)
    thresholds, low_values, high_values = rng.normal(size=(3, tree_count))
    paths = TreePaths(
        left=np.tile([1, -1, -1], tree_count),
        right=np.tile([2, -1, -1], tree_count),
        feature=np.zeros(3 * tree_count, int),
        threshold=np.repeat(thresholds, 3),
        value=np.column_stack([np.zeros(tree_count), low_values, high_values]).ravel(),
        cover=[],
        tree_bounds=3 * np.arange(tree_count + 1),
        offset=[7.0],
        inputs=InputRules(1),
    )
    X = rng.normal(size=(3001, 1))
    assert_allclose(paths.predict(X), 7 + np.where(thresholds >= X, low_values, high_values).sum(axis=1))
    np.testing.assert_array_equal(paths.apply(X), np.where(thresholds >= X, 1, 2))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_signal_handler_runs_before_the_traversal_finishes():
    paths = make_chain(100_000, 1)
    matrix = np.ones((20_000, 1))
    paths.predict(matrix[:1])
    margins = np.full((len(matrix), 1), np.nan)
    leaves = np.full((len(matrix), 1), -1, np.int32)
    previous_handler = signal.signal(signal.SIGPROF, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_PROF, 0.02)
            paths._predictor.route_rows(matrix, 1, margins, leaves)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)
    assert leaves[-1, 0] == -1


def test_recount_covers_sums_the_weights_of_all_batches():
    batches = [(np.array([[-1.0], [1.0]]), np.array([1.0, 2.0])), (np.array([[5.0]]), np.array([4.0]))]
    assert make_stump().recount_covers(iter(batches)).cover.tolist() == [7, 1, 6]


def test_empty_input_gives_empty_results():
    paths = make_stump()
    assert paths.predict(np.empty((0, 2))).shape == (0,)
    assert paths.apply(np.empty((0, 2))).shape == (0, 1)


@pytest.mark.parametrize("tree_limit", [0, -2, 1.0, True, "1"])
def test_invalid_tree_limit_is_rejected(tree_limit):
    with pytest.raises(ValueError, match=f"tree_limit .* not {tree_limit!r}"):
        make_stump().predict([[0, 0]], tree_limit)
