"""The working memory stays within the 256 MB that the manual promises."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.special import log_softmax

from skshap import InputRules, OutputRules, TreePaths, TreeShapExplainer
from skshap.utils.memory import get_available_bytes
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend

MAX_BYTES = 256 * 2**20


def call_within_bound(function):
    tracemalloc.start()
    try:
        result = function()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < MAX_BYTES
    return result


def make_stumps(features, feature_count, **overrides):
    """Return one stump per entry of `features`, with the value 1 where that feature exceeds 0.5."""
    count = len(features)
    return TreePaths(
        left=np.tile([1, -1, -1], count),
        right=np.tile([2, -1, -1], count),
        feature=np.repeat(features, 3),
        threshold=np.full(3 * count, 0.5),
        value=np.tile([0.0, 0.0, 1.0], count),
        cover=np.ones(3 * count),
        tree_bounds=3 * np.arange(count + 1),
        inputs=InputRules(feature_count),
        **overrides,
    )


@pytest.mark.parametrize("feature_perturbation", ["interventional", "tree_path_dependent"])
def test_sparse_background_is_not_made_dense(feature_perturbation):
    """Dense, it would take 480 MB."""
    background = sparse.random_array((20_000, 3000), density=0.002, format="csr", rng=0)
    paths = make_stumps(np.arange(3000), 3000)
    X = background[:4].toarray()
    means = np.asarray((background > 0.5).mean(axis=0)).ravel()

    def explain(data):
        explainer = TreeShapExplainer(paths, data, feature_perturbation=feature_perturbation, device="cpu", n_jobs=1)
        return explainer.expected_value, explainer.shap_values(X)

    explain(background[:50])
    expected_value, values = call_within_bound(lambda: explain(background))
    assert_allclose(expected_value, means.sum())
    assert_allclose(values, (X > 0.5) - means)


def test_tree_limit_does_not_enlarge_the_input_of_a_tile():
    X = sparse.random_array((20_000, 3000), density=0.002, format="csr", rng=0)
    explainer = TreeShapExplainer(make_stumps(np.arange(3000), 3000), device="cpu", n_jobs=1)
    explainer.shap_interaction_values(X[:100], tree_limit=1, pairs=[(0, 0)])
    values = call_within_bound(lambda: explainer.shap_interaction_values(X, tree_limit=1, pairs=[(0, 0)]))
    assert_allclose(values, (X[:, [0]].toarray() > 0.5) - 0.5)


def test_class_labels_are_not_expanded_for_all_rows_at_once():
    """One-hot, they would take 320 MB."""
    class_count = 200
    rules = OutputRules("softmax", classes=tuple(range(class_count)))
    paths = make_stumps([0], 1, offset=np.linspace(0, 1, class_count), output=rules)
    X = np.ones((200_000, 1))
    y = np.arange(len(X)) % class_count
    explainer = TreeShapExplainer(paths, np.zeros((1, 1)), "log_loss", device="cpu", n_jobs=1)
    explainer.importances(X[:100], y[:100])
    base_losses = -log_softmax(paths.offset)
    losses = -log_softmax(paths.offset + (np.arange(class_count) == 0))
    assert_allclose(call_within_bound(lambda: explainer.base_values(X, y)), base_losses[y])
    assert_allclose(call_within_bound(lambda: explainer.importances(X, y)), [abs(losses - base_losses).mean()])


CGROUP_V2 = {
    "proc/self/cgroup": "0::/jobs/worker\n",
    "sys/fs/cgroup/jobs/worker/memory.max": "max\n",
    "sys/fs/cgroup/jobs/memory.max": "5000\n",
    "sys/fs/cgroup/jobs/memory.current": "3000\n",
    "sys/fs/cgroup/jobs/memory.stat": "anon 2500\nactive_file 200\ninactive_file 300\n",
}
CGROUP_V1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "3000\n",
    "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 500\n",
}


@pytest.mark.parametrize("files", [CGROUP_V1, CGROUP_V2], ids=["v1", "v2"])
def test_available_memory_follows_the_cgroup_limit(files, tmp_path):
    assert get_available_bytes(tmp_path) > 10**6
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert get_available_bytes(tmp_path) == 2500
