import numpy as np
import pytest

from skshap import OutputRules, TreeShapExplainer
from skshap.algorithms import cost_model
from tests.support.algorithms import force_algorithm
from tests.support.forests import RandomForest, make_chain

CALLS = {
    "values": ({}, "shap_values"),
    "interactions": ({}, "shap_interaction_values"),
    "importances": ({}, "importances"),
    "background": ({"data": 30}, "shap_values"),
    "background interactions": ({"data": 30}, "shap_interaction_values"),
    "probability": ({"data": 5, "model_output": "probability"}, "shap_values"),
}


def make_call(name, **settings):
    forest = RandomForest(1, n_trees=12)
    options, method = CALLS[name]
    options = {**options, "data": forest.make_rows(options["data"]) if "data" in options else None}
    explain = getattr(TreeShapExplainer(forest.paths(output=OutputRules("logistic")), **options, **settings), method)
    X = forest.make_rows(3000)
    return lambda rows=slice(None): explain(X[rows])


@pytest.mark.parametrize("name", CALLS)
def test_repeated_calls_give_the_same_bits(name):
    run = make_call(name)
    assert len({run(slice(600)).tobytes() for _ in range(100)}) == 1


@pytest.mark.parametrize("name", CALLS)
def test_thread_count_does_not_change_the_bits(name, monkeypatch):
    monkeypatch.setattr(cost_model, "MAX_INLINE_SECONDS", 0)
    assert len({make_call(name, n_jobs=n_jobs)().tobytes() for n_jobs in (1, 2, 5, -1, None)}) == 1


@pytest.mark.any_backend
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("feature_count", "depth"), [(6, 1), (6, 7), (30, 11), (100, 100), (5, 3000), (3, 17_000)])
def test_quadrature_row_has_the_same_bits_alone_and_in_a_batch(feature_count, depth, dtype):
    forest = RandomForest(depth, feature_count, n_trees=12, depth=depth if depth < 100 else 0, width=2)
    paths = forest.paths() if depth < 100 else make_chain(depth, feature_count)
    X = forest.make_rows(40)
    explain = TreeShapExplainer(paths, device="cpu", dtype=dtype).shap_values
    with force_algorithm("quadrature"):
        assert np.array_equal(explain(X), np.concatenate([explain(part) for part in np.array_split(X, 25)]))
