import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from skshap import TreeShapExplainer
from skshap.algorithms.tables.cpu import TablesCpuStage
from skshap.attribution import AttributionRequest, RowContext
from skshap.engine import Engine, ExecutionOptions, override_execution
from skshap.utils.cache import PlanCache
from tests.support import oracle
from tests.support.forests import RandomForest
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend


def store_array(cache, key, array):
    cache.get_scope(key).get_or_create("value", lambda: ({"nested": array[1:]},))
    cache.enforce_budget()


def test_cache_evicts_the_least_recently_used_scope():
    cache = PlanCache(max_bytes=3500)
    for key in "abc":
        store_array(cache, key, np.zeros(1000, np.uint8))
    cache.get_scope("a")
    store_array(cache, "d", np.zeros(1000, np.uint8))
    assert [key for key in "abcd" if key in cache] == ["a", "c", "d"]


def test_cache_counts_a_shared_array_once():
    cache = PlanCache(max_bytes=1500)
    array = np.zeros(1000, np.uint8)
    for key in "abcd":
        store_array(cache, key, array)
    assert all(key in cache for key in "abcd")


def test_cache_keeps_the_scopes_of_the_current_call_whatever_their_size():
    cache = PlanCache(max_bytes=1)
    for key in "abc":
        store_array(cache, key, np.zeros(1000, np.uint8))
    assert [key for key in "abc" if key in cache] == ["b", "c"]


def test_cached_arrays_are_freed_without_a_garbage_collection():
    cache = PlanCache(max_bytes=1)
    scope = cache.get_scope("a")
    reference = weakref.ref(scope.get_or_create("cycle", lambda scope=scope: (scope, np.zeros(9)))[1])
    gc.disable()
    try:
        del cache, scope
        assert reference() is None
    finally:
        gc.enable()


def test_engine_is_correct_while_threads_evict_each_others_plans():
    forest = RandomForest(1, width=3)
    X = forest.make_rows(20)
    engine = Engine(forest.paths(), np.arange(6), None, "raw")
    engine.cache.max_bytes = 1
    coalition_values = forest.compute_coalition_values(X)
    requests = [AttributionRequest(5, (output,), 6, index) for output in range(3) for index in ("shapley", "banzhaf")]

    def explain(request):
        return engine.explain(engine.paths.create_reader(X), request, RowContext(), ExecutionOptions("cpu"), True)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(explain, requests * 10))
    for request, actual in zip(requests * 10, results, strict=True):
        assert_allclose(actual, oracle.compute_values(coalition_values, request.index)[..., request.output_indices])
    explain(AttributionRequest(4, (0,), 6))
    assert not any(request in engine.cache for request in requests)


def test_background_tables_of_one_call_size_replace_those_of_another():
    forest = RandomForest(3, n_features=30, n_trees=3, depth=14)
    explainer = TreeShapExplainer(forest.paths(), forest.make_rows(3000), device="cpu")
    X = forest.make_rows(3000)
    stage_counts = []
    with override_execution() as reports:
        for row_count in (30, 3000):
            explainer.shap_values(X[:row_count])
            gc.collect()
            stage_counts.append(sum(type(item) is TablesCpuStage for item in gc.get_objects()))
    assert reports[0].settings.max_cached_players < reports[1].settings.max_cached_players
    assert stage_counts[0] == stage_counts[1]
